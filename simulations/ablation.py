"""Measure each point where `exact` departs from the paper, or with --readings where the paper is silent."""

import argparse
import sys
from collections.abc import Sequence

from pateraser_fl.cli.shell import Parser, run_command, warn
from simulations import paper_published as published
from simulations.ablation_variants import departures, readings
from simulations.comparison.formats import SCORE_TITLES, UNDEFINED, plus_minus
from simulations.comparison.tables import TextTable
from simulations.outputs import check_folder
from simulations.paper_output import deliver
from simulations.paper_runs import Results, add_experiment_flags, load_cohorts, score_variants
from simulations.paper_tables import scope

_RECALLS = ("recall_at_1", "recall_at_2")
_SEEDS, _MAX_QUERIES = 5, 4_000
_QUICK_SEEDS, _QUICK_QUERIES = 1, 1_000


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.ablation", description=__doc__)
    parser.add_argument("--readings", action="store_true", help="vary the settings of `paper` instead")
    add_experiment_flags(parser, tuple(published.RECALL))
    return run_command(parser, _run, argv)


def _run(args: argparse.Namespace) -> int:
    check_folder(args.out)
    seeds = args.seeds or (_QUICK_SEEDS if args.quick else _SEEDS)
    max_queries = args.max_queries or (_QUICK_QUERIES if args.quick else _MAX_QUERIES)
    cohorts, notes = load_cohorts(args, tuple(published.RECALL))
    warn(notes)
    results = score_variants(cohorts, readings() if args.readings else departures(), seeds, max_queries)
    tables = [_recalls(results)] if args.readings else []
    tables += [_changes(results, key) for key in ("auroc", "recall_at_1")]
    deliver(args, {"seeds": seeds, "max_queries": max_queries}, notes, results, tables)
    return 0


def distance_from_published(results: Results) -> float | None:
    """The mean absolute gap, in points, between one method's mean recalls and PatEraser's in Table III."""
    gaps = [
        abs(100 * measured.mean - printed)
        for dataset, methods in published.RECALL.items()
        for key, printed in zip(("recall_at_1", "recall_at_2"), methods["paper"], strict=True)
        if (measured := results.where(dataset=dataset).mean(key))
    ]
    return sum(gaps) / len(gaps) if gaps else None


def _recalls(results: Results) -> TextTable:
    datasets = results.distinct("dataset")
    printed = [published.RECALL.get(dataset, {}).get("paper", ()) for dataset in datasets]
    rows = [["published", *(" / ".join(f"{value:.2f}" for value in pair) for pair in printed), ""]]
    for method in results.distinct("method"):
        some = results.where(method=method)
        means = [[some.where(dataset=dataset).mean(key) for key in _RECALLS] for dataset in datasets]
        cells = [" / ".join(f"{100 * one.mean:.2f}" for one in pair if one) for pair in means]
        gap = distance_from_published(some)
        rows.append([method, *cells, UNDEFINED if gap is None else f"{gap:.2f}"])
    caption = "Mean Recall@1 / Recall@2, and their mean absolute gap to PatEraser in Table III"
    return TextTable(("Reading", *datasets, "Gap"), rows, caption)


def _changes(results: Results, key: str) -> TextTable:
    """The first method's score, and the others' paired differences from it."""
    first, *others = results.distinct("method")
    parts = [results.where(dataset=dataset) for dataset in results.distinct("dataset")]
    rows = [[first, *(plus_minus(part.where(method=first).mean(key)) for part in parts)]]
    for method in others:
        changes = [part.where(method=method).minus(part.where(method=first), key) for part in parts]
        rows.append([method, *(plus_minus(change, signed=True) for change in changes)])
    caption = f"{SCORE_TITLES[key]} of {first}, and each change from it: {scope(results)}"
    return TextTable(("Variant", *results.distinct("dataset")), rows, caption)


if __name__ == "__main__":
    sys.exit(main())
