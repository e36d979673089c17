"""Compare unlearning methods on the same splits and erasure requests."""

import sys
from collections.abc import Sequence
from functools import partial

from pateraser_fl.cli.shell import stdout_kept_clean
from simulations.api import run_comparison
from simulations.cohorts.datasets import DATASETS
from simulations.options.commands import CompareOptions
from simulations.report.output import show
from simulations.report.reproduce import reproducing_command

_PROG = "python -m simulations.compare"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command. The exit status is 1 if a run failed, or none gave a result."""
    return CompareOptions.run_command(
        _PROG, __doc__, partial(_run, reproducing_command(_PROG, argv)), argv
    )


def _run(command: str, options: CompareOptions) -> int:
    with stdout_kept_clean():
        result = run_comparison(options, command)
    table = None if result.inputs.source in DATASETS else result.inputs.reading
    show(options, result.report, result.json(), table)
    statuses = set(result.runs["status"])
    return int("failed" in statuses or "ok" not in statuses)


if __name__ == "__main__":
    sys.exit(main())
