"""Compare unlearning methods on the same splits and erasure requests, or repeat an experiment file."""

import sys
from argparse import Namespace
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from pateraser_fl.cli.shell import Parser, run_command, stdout_kept_clean
from simulations.api import run_comparison
from simulations.cohorts.datasets import DATASETS
from simulations.options.commands import CompareOptions
from simulations.report.output import show
from simulations.report.reproduce import reproducing_command
from simulations.studies.experiment_file import open_experiment

_PROG = "python -m simulations.compare"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command.

    The exit status is 1 if a run failed, none gave a result, or a repeated experiment gave other models.
    """
    parser = Parser(prog=_PROG, description=__doc__)
    parser.add_argument(
        "experiment", nargs="?", type=Path, metavar="FILE", help="an experiment.toml to repeat"
    )
    CompareOptions.add_flags(parser)
    return run_command(parser, partial(_run, reproducing_command(_PROG, argv)), argv)


def _run(command: str, args: Namespace) -> int:
    options = CompareOptions.from_flags(args)
    with stdout_kept_clean():
        options, experiment = open_experiment(args.experiment, options, vars(args))
        result = run_comparison(options, experiment, command)
    table = None if result.inputs.source in DATASETS else result.inputs.reading
    show(options, result.report, result.json(), table)
    statuses = set(result.runs["status"])
    return int("failed" in statuses or "ok" not in statuses or bool(result.differences))


if __name__ == "__main__":
    sys.exit(main())
