"""Start a SuperLink and three hospitals on loopback, train, erase a patient, and stop them all."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict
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
    say(
        "Erasure messages received: "
        + ", ".join(f"{k} {n}" for k, n in outcome.erase_messages.items())
    )
    verdict = "the same model, bit for bit" if outcome.equals_retrain else "ANOTHER MODEL"
    say(
        f"Training in one process without that patient, with the hospitals' secrets, gives {verdict}."
    )
    if options.json:
        sys.stdout.write(json_text({**asdict(outcome), "equals_retrain": outcome.equals_retrain}))
    return int(not outcome.equals_retrain)


if __name__ == "__main__":
    sys.exit(main())
