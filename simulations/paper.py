"""Repeat the experiments of the PatEraser paper, with its published figures beside the measured ones."""

import sys
from collections.abc import Sequence
from dataclasses import asdict, replace

from pateraser_fl.cli.options import option, options_class
from pateraser_fl.cli.shell import warn
from simulations.experiment.grid import run_grid
from simulations.options.commands import StudyOptions
from simulations.report.output import deliver_study
from simulations.report.studies.paper import paper_report
from simulations.studies.paper import QUICK, PaperPlan, load_cohorts, scoring_trials, timing_trials
from simulations.studies.published import DATASETS

_PARTS = {"times": timing_trials, "scores": scoring_trials}


@options_class
class _Options(StudyOptions):
    only: str | None = option(
        "times: Table II and Figures 1 (a), 2 (a); scores: Table III and Figures 1 (b), 2 (b)",
        choices=_PARTS,
    )


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    datasets = f"of {', '.join(DATASETS)} (default: all found)"
    return _Options.run_command(
        "python -m simulations.paper", __doc__, _run, argv, datasets=datasets
    )


def _run(options: _Options) -> int:
    plan = QUICK if options.quick else PaperPlan()
    if options.seeds:
        plan = replace(plan, seeds=options.seeds, figure_seeds=options.seeds)
    if options.max_queries:
        plan = replace(plan, max_queries=options.max_queries, figure_queries=options.max_queries)
    cohorts, notes = load_cohorts(DATASETS, options.datasets, options.data_dir)
    if plan.figure_rows:
        notes.append(
            f"With --quick, all but Tables II and III use at most {plan.figure_rows:,} rows each."
        )
    warn(notes)
    parts = [part for name, part in _PARTS.items() if options.only in (None, name)]
    trials = [trial for part in parts for trial in part(cohorts, plan)]
    records = run_grid(trials, "Measuring", workers=options.workers)
    deliver_study(options, paper_report(records, notes), records, asdict(plan), notes)
    return 0


if __name__ == "__main__":
    sys.exit(main())
