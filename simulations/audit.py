"""Measure what erasure removes from a model, what it reveals, and what the defences cost."""

import sys
from collections.abc import Sequence
from functools import partial

from pateraser_fl.cli.shell import console, json_text, stdout_kept_clean
from simulations.api import run_audit_options
from simulations.options.commands import AuditOptions
from simulations.report.render import print_report
from simulations.report.reproduce import reproducing_command

_PROG = "python -m simulations.audit"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command on `argv`, by default the process's. The status is 0 whatever the audit finds."""
    command = reproducing_command(_PROG, argv)
    return AuditOptions.run_command(_PROG, __doc__, partial(_audit, command), argv)


def _audit(command: str, options: AuditOptions) -> int:
    with stdout_kept_clean():
        result = run_audit_options(options, command)
    if options.json:
        sys.stdout.write(json_text(result.json()))
        return 0
    report = result.report()
    console().print(report.title, style="bold")
    print_report(report)
    if options.out is not None:
        console().print(f"Report: {options.out / 'report.html'}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
