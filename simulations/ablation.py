"""Measure each point where `exact` departs from the paper, or with --readings where the paper is silent."""

import sys
from collections.abc import Sequence

from pateraser_fl.cli.options import options_class, switch
from pateraser_fl.cli.shell import warn
from simulations.experiment.grid import run_grid
from simulations.options.commands import StudyOptions
from simulations.report.output import deliver_study
from simulations.report.studies.paper import ablation_report
from simulations.studies.ablation import departures, readings
from simulations.studies.paper import load_cohorts, method_trials
from simulations.studies.published import RECALL


@options_class
class _Options(StudyOptions):
    readings: bool = switch("vary the settings of `paper` instead")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    datasets = f"of {', '.join(RECALL)} (default: all found)"
    return _Options.run_command(
        "python -m simulations.ablation", __doc__, _run, argv, datasets=datasets
    )


def _run(options: _Options) -> int:
    seeds = options.seeds or (1 if options.quick else 5)
    queries = options.max_queries or (1_000 if options.quick else 4_000)
    cohorts, notes = load_cohorts(tuple(RECALL), options.datasets, options.data_dir)
    warn(notes)
    methods = readings() if options.readings else departures()
    trials = list(method_trials(cohorts, methods, seeds, queries))
    records = run_grid(trials, "Scoring methods", workers=options.workers)
    report = ablation_report(records, notes, options.readings)
    deliver_study(options, report, records, {"seeds": seeds, "max_queries": queries}, notes)
    return 0


if __name__ == "__main__":
    sys.exit(main())
