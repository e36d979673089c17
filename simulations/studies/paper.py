"""The paper's experiments as trials. The label `experiment` names each one's table or figure."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import fmean, median
from typing import Any

import numpy as np

from pateraser_fl import Cohort, Method, Settings, load_method, score
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.determinism import draw
from simulations.cohorts.datasets import DATA_VARIABLE, TABLES, find_table, load_dataset
from simulations.experiment.records import Measures, Records
from simulations.experiment.trial import Measure, RunningTrial, Trial, exactness
from simulations.options.inputs import random_patients
from simulations.studies import published

SYNTHETIC = "paper-synthetic"
SCORED = ("retrain", "average", "random", "paper", "exact")
SHARDED: tuple[str, ...] = ("average", "paper", "exact")
"""In the figures `random` would repeat the times of `average`."""
_USUAL_SHARE = 1 - published.TEST_SHARE
"""The training share of all but Table II."""


@dataclass(frozen=True)
class PaperPlan:
    """How much of the paper's experiments to run.

    Attributes:
        seeds, max_queries: for Table III.
        figure_seeds, figure_queries: the same for Figures 1 (b) and 2 (b).
        requests: single erasures, of which a time in Table II or Figure 1 (a) is the median.
        batches: the same for Figure 2 (a).
        figure_rows: the figures use a sample of that many rows; None for all.
    """

    seeds: int = 5
    max_queries: int = 6_000
    figure_seeds: int = 3
    figure_queries: int = 2_000
    requests: int = 9
    batches: int = 3
    shares: tuple[float, ...] = published.TRAINING_SHARES
    shards: tuple[int, ...] = (2, 5, 20, 50, 200)
    erased: tuple[int, ...] = (1, 10, 100, 1_000, 10_000)
    figure_rows: int | None = None


QUICK = PaperPlan(
    seeds=1,
    max_queries=1_000,
    figure_seeds=1,
    figure_queries=500,
    requests=3,
    batches=1,
    shares=(0.8,),
    shards=(2, 20, 100),
    erased=(1, 100, 10_000),
    figure_rows=26_000,
)


def load_cohorts(
    datasets: Sequence[str],
    asked: Sequence[str] | None,
    data_dir: Path | None,
) -> tuple[dict[str, Cohort], list[str]]:
    """The data sets that are asked for, or else those that are found; and notes on what is amiss."""
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"--data-dir names {data_dir}, which is not a folder; check the path.")
    for name in asked or ():
        if name not in (*datasets, SYNTHETIC):
            raise InputError(f"This experiment has no data set {name!r}; {suggest(name, datasets)}")
    missing = (
        []
        if asked
        else [name for name in datasets if name in TABLES and not find_table(name, data_dir)]
    )
    notes = [
        f"Skipped {name}: get {TABLES[name].files[-1]} from {TABLES[name].source}, and name its folder "
        f"with --data-dir or {DATA_VARIABLE}."
        for name in missing
    ]
    chosen = asked or [name for name in datasets if name not in missing] or [SYNTHETIC]
    cohorts = {name: load_dataset(name, data_dir).cohort for name in dict.fromkeys(chosen)}
    notes += [
        f"This copy of {name} has {len(cohort):,} rows, and the paper's has {published.PATIENTS[name]:,}."
        for name, cohort in cohorts.items()
        if len(cohort) != published.PATIENTS.get(name, len(cohort))
    ]
    return cohorts, notes


def timing_trials(cohorts: Mapping[str, Cohort], plan: PaperPlan) -> Iterator[Trial]:
    """Table II and Figures 1 (a) and 2 (a), on the split of seed 0."""
    for dataset, whole in cohorts.items():
        table = partial(_trial, "table2", dataset, whole, [_erasure_time, _training_time])
        for share in plan.shares:
            requests = random_patients(whole, _settings(whole, share=share), plan.requests)
            for method in SCORED:
                yield table(method, requests, share=share, shards=published.SHARDS)

        sample = _sample(whole, plan)
        figure = partial(_trial, "figure1a", dataset, sample, [_erasure_time])
        requests = random_patients(sample, _settings(sample), plan.requests)
        for shards, method in product(plan.shards, SHARDED):
            yield figure(method, requests, share=_USUAL_SHARE, shards=shards)

        figure = partial(_trial, "figure2a", dataset, sample, [partial(_batch_time, plan.batches)])
        for method, patients in product(("retrain", *SHARDED), _erasures(sample, 0, plan)):
            yield figure(method, patients, erased=len(patients))


def scoring_trials(cohorts: Mapping[str, Cohort], plan: PaperPlan) -> Iterator[Trial]:
    """Table III, Figures 1 (b) and 2 (b), and the comparison of an erased model with retraining."""
    methods = {name: load_method(name) for name in (*SCORED, "euclidean")}
    yield from method_trials(cohorts, methods, plan.seeds, plan.max_queries, experiment="table3")
    for dataset, whole in cohorts.items():
        cohort = _sample(whole, plan)
        for method, seed in product(SHARDED, range(plan.figure_seeds)):
            scored = partial(_trial, method=method, seed=seed, max_queries=plan.figure_queries)
            for shards in plan.shards:
                yield scored("figure1b", dataset, cohort, [_scores], shards=shards)
            erasures = _erasures(cohort, seed, plan)
            for patients in erasures:
                erasing = partial(scored, requests=patients, erased=len(patients))
                yield erasing("figure2b", dataset, cohort, [_scores])
                if seed == 0 and patients in (erasures[0], erasures[-1]):
                    yield erasing("retraining", dataset, cohort, [exactness])


def method_trials(
    cohorts: Mapping[str, Cohort],
    methods: Mapping[str, Method],
    seeds: int,
    max_queries: int,
    **labels: str,
) -> Iterator[Trial]:
    """Each named method, scored on the same splits of each data set. `labels` go into every record."""
    for dataset, seed, name in product(cohorts, range(seeds), methods):
        cohort = cohorts[dataset]
        named = {
            **labels,
            "dataset": dataset,
            "method": name,
            "seed": seed,
        }
        settings = replace(_settings(cohort, seed), method=methods[name])
        yield Trial(named, cohort, settings, [_scores], max_queries=max_queries)


def speed_ups(
    records: Records,
    dataset: str,
    share: float,
) -> dict[str, float]:
    """From Table II's records: an erasure against `retrain`, and against training all its own shards."""
    printed = published.seconds(dataset, share)
    times = {record["method"]: record for record in records.where(dataset=dataset, share=share)}
    ratios = {"Published": printed[0] / printed[1]}
    for method in ("paper", "exact"):
        erasure = times[method]["seconds"]
        ratios[f"{method} : retrain"] = times["retrain"]["seconds"] / erasure
        ratios[f"{method} : itself"] = times[method]["training_seconds"] / erasure
    return ratios


def distance_from_published(records: Records) -> float | None:
    """The mean absolute gap, in points, between one method's mean recalls and PatEraser's in Table III."""
    gaps = []
    for dataset, methods in published.RECALL.items():
        for recall, printed in zip(("recall_at_1", "recall_at_2"), methods["paper"], strict=True):
            measured = records.where(dataset=dataset).mean(recall)
            if measured is not None:
                gaps.append(abs(100 * measured - printed))
    return fmean(gaps) if gaps else None


def _trial(
    experiment: str,
    dataset: str,
    cohort: Cohort,
    measures: list[Measure],
    method: str,
    requests: Sequence[PatientRef] = (),
    max_queries: int | None = None,
    **point: Any,
) -> Trial:
    """The trial at that `point`: a seed, shards and a training share, which are otherwise the paper's.

    The patients that `erased` counts there are one request.
    """
    labels = {"experiment": experiment, "dataset": dataset, "method": method, **point}
    batch = point.pop("erased", 1)
    settings = replace(_settings(cohort, **point), method=load_method(method))
    return Trial(
        labels, cohort, settings, measures, requests=requests, batch=batch, max_queries=max_queries
    )


def _settings(
    cohort: Cohort,
    seed: int = 0,
    shards: int = published.SHARDS,
    share: float = _USUAL_SHARE,
) -> Settings:
    return Settings(
        cohort.schema,
        seed=seed,
        shards_per_site=shards,
        test_share=round(1 - share, 9),
    )


def _sample(cohort: Cohort, plan: PaperPlan) -> Cohort:
    if plan.figure_rows is None:
        return cohort
    keys = np.arange(len(cohort), dtype=np.uint64)
    order = np.argsort(draw(keys, "figure"))
    return cohort.take(order[: plan.figure_rows])


def _erasures(
    cohort: Cohort,
    seed: int,
    plan: PaperPlan,
) -> list[list[PatientRef]]:
    """Whom to erase, for each planned count that leaves half of the training patients."""
    settings = _settings(cohort, seed)
    most = settings.trains_on(np.unique(settings.row_keys(cohort))).sum() // 2
    counts = [count for count in plan.erased if count <= most]
    patients = random_patients(cohort, settings, max(counts, default=0))
    return [patients[:count] for count in counts]


def _scores(running: RunningTrial) -> Measures:
    federation = running.federation()
    model = federation.require_model()
    scores = score(
        model,
        federation.training_rows(),
        federation.held_out_rows(),
        federation.coordinator.task.n_classes,
        max_queries=running.trial.max_queries,
    )
    if scores is None:
        raise InputError("No patient is held out to score; use a data set with more patients.")
    running.notes += model.notes
    return {**scores.headline(), "queries": scores.queries}


def _erasure_time(running: RunningTrial) -> Measures:
    return {"seconds": median(erasure.seconds for erasure in running.rounds())}


def _training_time(running: RunningTrial) -> Measures:
    return {"training_seconds": running.federation().train().seconds}


def _batch_time(repeats: int, running: RunningTrial) -> Measures:
    """The trial's one request, each time to a federation as first trained."""
    erasures = [RunningTrial(running.trial).rounds()[0] for _ in range(repeats)]
    return {
        "seconds": median(erasure.seconds for erasure in erasures),
        "clients": len(erasures[0].contacted),
    }
