"""Measure the quality of exact and curves on held-out patients, paired by seed."""

import sys
from collections.abc import Sequence
from dataclasses import asdict

from pateraser_fl.cli.options import list_option, option, options_class, switch
from pateraser_fl.cli.shell import at_least, warn
from pateraser_fl.errors import InputError, suggest
from simulations.cohorts.datasets import DATA_VARIABLE
from simulations.experiment.grid import run_grid
from simulations.options.shared import DataDirOptions, JobsOptions, JsonOptions
from simulations.report.output import show
from simulations.report.studies.measurements import quality_report
from simulations.studies.quality import GROUPS, CheckResult, is_at_hand, quality_trials

_SEEDS = 5
_QUICK_SEEDS = 2


@options_class
class _Options(JsonOptions, JobsOptions, DataDirOptions):
    only: tuple[str, ...] = list_option(f"some of {', '.join(GROUPS)}", "A,B", action="store")
    seeds: int | None = option(f"seeds 0 to N-1 (default {_SEEDS})", "N", at_least(1))
    quick: bool = switch("2 seeds, 1,000 queries, and NCA on 500 rows")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    return _Options.run_command("python -m simulations.quality", __doc__, _run, argv)


def _run(options: _Options) -> int:
    for name in options.only:
        if name not in GROUPS:
            raise InputError(f"There is no group {name!r}; {suggest(name, GROUPS)}")
    seeds = options.seeds or (_QUICK_SEEDS if options.quick else _SEEDS)
    wanted = {check: name for name in options.only or GROUPS for check in GROUPS[name]}
    tables = {check.case.table for check in wanted}
    skipped = sorted(table for table in tables if not is_at_hand(table, options.data_dir))
    checks = [check for check in wanted if check.case.table not in skipped]
    if skipped:
        missing = f"Not found: {', '.join(skipped)}; name their folder with --data-dir or {DATA_VARIABLE}."
        if not checks:
            raise InputError(missing)
        warn([missing])
    trials = quality_trials(checks, options.data_dir, seeds, quick=options.quick)
    records = run_grid(list(trials), "Measuring", workers=options.workers)
    groups: dict[str, list[CheckResult]] = {}
    for check in checks:
        groups.setdefault(wanted[check], []).append(check.result(records))
    json = {
        "seeds": seeds,
        "quick": options.quick,
        "skipped": skipped,
        "checks": [{"group": name} | asdict(result) for name in groups for result in groups[name]],
    }
    show(options, quality_report(groups), json)
    return 0


if __name__ == "__main__":
    sys.exit(main())
