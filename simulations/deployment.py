"""Start a SuperLink and three hospitals on loopback, train, erase a patient, and stop them all."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from pateraser_fl.cli.shell import json_text, printable
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.processes import interrupted_by_signals
from simulations.options.shared import OutputOptions
from simulations.studies.deployment import demonstrate


def main(argv: Sequence[str] | None = None) -> int:
    out = "keep the four folders and their logs there"
    return OutputOptions.run_command(
        "python -m simulations.deployment", __doc__, _demonstrate, argv, out=out
    )


def _demonstrate(options: OutputOptions) -> int:
    def say(line: str) -> None:
        print(printable(line), file=sys.stderr if options.json else sys.stdout, flush=True)

    with interrupted_by_signals(), ExitStack() as stack:
        root = options.out or Path(
            stack.enter_context(tempfile.TemporaryDirectory(prefix="pateraser-"))
        )
        require_unused(root)
        outcome = demonstrate(root, say)
    if options.json:
        sys.stdout.write(json_text(outcome))
    return int(not outcome["equals_retrain"])


if __name__ == "__main__":
    sys.exit(main())
