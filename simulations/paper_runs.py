"""What the paper's experiments and the ablation share: their data, their flags and one scored run."""

import argparse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pateraser_fl.cli.shell import at_least, comma_list, progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.learning.method import Method
from pateraser_fl.scoring import score
from pateraser_fl.settings import Settings
from simulations import paper_published as published
from simulations.comparison.intervals import Estimate, estimate, paired_difference
from simulations.datasets import DATA_VARIABLE, TABLES, find_table, load_dataset
from simulations.inputs import add_data_dir_flag
from simulations.outputs import add_output_flags

Record: TypeAlias = dict[str, Any]
"""One line of the results: what was run, and what was measured."""

SYNTHETIC = "paper-synthetic"


@dataclass
class Results:
    """Records, looked up by their entries."""

    records: list[Record] = field(default_factory=list)

    def where(self, **entries: Any) -> "Results":
        return Results([one for one in self.records if all(one.get(k) == v for k, v in entries.items())])

    def values(self, key: str) -> list[Any]:
        return [record[key] for record in self.records]

    def distinct(self, key: str) -> list[Any]:
        return list(dict.fromkeys(self.values(key)))

    def mean(self, key: str) -> Estimate | None:
        return estimate(self.values(key))

    def minus(self, other: "Results", key: str) -> Estimate | None:
        """The paired difference from records of the same seeds, in the same order."""
        return paired_difference(self.values(key), other.values(key))


def add_experiment_flags(parser: argparse.ArgumentParser, datasets: Sequence[str]) -> None:
    group = parser.add_argument_group("experiment")
    add_data_dir_flag(group)
    group.add_argument(
        "--datasets", type=comma_list, metavar="A,B", help=f"of {', '.join(datasets)} (default: all found)"
    )
    group.add_argument("--quick", action="store_true", help="fewer seeds, queries and points")
    group.add_argument("--seeds", type=at_least(1), metavar="N", help="the number of splits")
    group.add_argument("--max-queries", type=at_least(1), metavar="N", help="held-out rows scored a split")
    add_output_flags(parser)


def load_cohorts(args: argparse.Namespace, datasets: Sequence[str]) -> tuple[dict[str, Cohort], list[str]]:
    """The chosen data sets, or else those that are found; and notes on what is missing or differs."""
    if args.data_dir is not None and not args.data_dir.is_dir():
        raise InputError(f"--data-dir names {args.data_dir}, which is not a folder; check the path.")
    for name in args.datasets or ():
        if name not in (*datasets, SYNTHETIC):
            raise InputError(f"This experiment has no data set {name!r}; {suggest(name, datasets)}")
    missing = (
        [] if args.datasets else [n for n in datasets if n in TABLES and not find_table(n, args.data_dir)]
    )
    notes = [
        f"Skipped {name}: get {TABLES[name].files[-1]} from {TABLES[name].source}, and name its folder "
        f"with --data-dir or {DATA_VARIABLE}."
        for name in missing
    ]
    chosen = args.datasets or [name for name in datasets if name not in missing] or [SYNTHETIC]
    cohorts = {name: load_dataset(name, args.data_dir).cohort for name in dict.fromkeys(chosen)}
    notes += [
        f"This copy of {name} has {len(cohort):,} rows, and the paper's has {published.PATIENTS[name]:,}."
        for name, cohort in cohorts.items()
        if len(cohort) != published.PATIENTS.get(name, len(cohort))
    ]
    return cohorts, notes


def trained(
    cohort: Cohort, method: Method, seed: int = 0, shards: int = published.SHARDS, share: float = 0.8
) -> Federation:
    """A federation trained on `share` of the patients. Its shards run on one core, one after another."""
    settings = Settings(cohort.schema, method, seed, shards_per_site=shards, test_share=round(1 - share, 9))
    federation = Federation.create(cohort, settings, runtime=InProcessRuntime(workers=1))
    federation.train()
    return federation


def scores_of(federation: Federation, max_queries: int) -> Record:
    model, n_classes = federation.require_model(), len(federation.settings.schema.classes)
    gallery, queries = federation.training_rows(), federation.held_out_rows()
    scores = score(model, gallery, queries, n_classes, max_queries=max_queries)
    if scores is None:
        raise InputError("No patient is held out to score; use a data set with more patients.")
    return {
        **scores.headline(),
        "queries": scores.queries,
        "notes": " ".join(model.notes),
    }


def score_variants(
    cohorts: Mapping[str, Cohort], variants: Mapping[str, Method], seeds: int, max_queries: int
) -> Results:
    """Each named method on the same splits of each data set."""
    results = Results()
    with progress("Scoring methods", len(cohorts) * seeds * len(variants)) as advance:
        for dataset, cohort in cohorts.items():
            for seed in range(seeds):
                for name, method in variants.items():
                    scores = scores_of(trained(cohort, method, seed), max_queries)
                    results.records.append({"dataset": dataset, "method": name, "seed": seed} | scores)
                    advance(1)
    return results


def model_warnings(records: Iterable[Record]) -> list[str]:
    """What the models' notes say, once for each method and data set."""
    noted = (record for record in records if record.get("notes"))
    return list(dict.fromkeys(f"{one['method']} on {one['dataset']}: {one['notes']}" for one in noted))
