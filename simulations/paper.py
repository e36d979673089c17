"""Repeat the experiments of the PatEraser paper, with its published figures beside the measured ones."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict, replace

from pateraser_fl.cli.shell import Parser, run_command, warn
from simulations.outputs import check_folder
from simulations.paper_experiments import QUICK, Plan, measure_scores, measure_times
from simulations.paper_figures import paper_figures
from simulations.paper_output import deliver
from simulations.paper_published import DATASETS
from simulations.paper_runs import Results, add_experiment_flags, load_cohorts
from simulations.paper_tables import paper_tables

_PARTS = {"times": measure_times, "scores": measure_scores}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.paper", description=__doc__)
    parser.add_argument(
        "--only",
        choices=_PARTS,
        help="times: Table II and Figures 1 (a), 2 (a); scores: Table III and Figures 1 (b), 2 (b)",
    )
    add_experiment_flags(parser, DATASETS)
    return run_command(parser, _run, argv)


def _run(args: argparse.Namespace) -> int:
    check_folder(args.out)
    plan = QUICK if args.quick else Plan()
    if args.seeds:
        plan = replace(plan, seeds=args.seeds, figure_seeds=args.seeds)
    if args.max_queries:
        plan = replace(plan, max_queries=args.max_queries, figure_queries=args.max_queries)
    cohorts, notes = load_cohorts(args, DATASETS)
    if plan.figure_rows:
        notes.append(
            f"With --quick, all but Tables II and III use at most {plan.figure_rows:,} rows a data set."
        )
    warn(notes)
    parts = [measure for name, measure in _PARTS.items() if args.only in (None, name)]
    results = Results([record for measure in parts for record in measure(cohorts, plan)])
    figures = paper_figures(results) if args.out else None
    deliver(args, asdict(plan), notes, results, paper_tables(results), figures)
    return 0


if __name__ == "__main__":
    sys.exit(main())
