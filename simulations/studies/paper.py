"""The paper's experiments as trials. The label `experiment` names each one's table or figure."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.hashing import draw
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import load_method
from pateraser_fl.scoring import score
from pateraser_fl.settings import Settings
from simulations.cohorts.datasets import DATA_VARIABLE, TABLES, find_table, load_dataset
from simulations.experiment.measures import model_distance, retrain, same_model
from simulations.experiment.records import Measures
from simulations.experiment.schema_changes import schema_changes
from simulations.experiment.trial import Measure, RunningTrial, Trial
from simulations.options.inputs import random_patients
from simulations.studies import published

SYNTHETIC = "paper-synthetic"
SCORED: tuple[str, ...] = ("retrain", "average", "random", "paper", "exact")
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


QUICK = PaperPlan(1, 1_000, 1, 500, 3, 1, (0.8,), (2, 20, 100), (1, 100, 10_000), 26_000)


def load_cohorts(
    datasets: Sequence[str], asked: Sequence[str] | None, data_dir: Path | None
) -> tuple[dict[str, Cohort], list[str]]:
    """The data sets that are asked for, or else those that are found; and notes on what is amiss."""
    if data_dir is not None and not data_dir.is_dir():
        raise InputError(f"--data-dir names {data_dir}, which is not a folder; check the path.")
    for name in asked or ():
        if name not in (*datasets, SYNTHETIC):
            raise InputError(f"This experiment has no data set {name!r}; {suggest(name, datasets)}")
    missing = [] if asked else [n for n in datasets if n in TABLES and not find_table(n, data_dir)]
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
        sample = _sample(whole, plan)
        cells = [("table2", whole, SCORED, share, published.SHARDS) for share in plan.shares]
        cells += [("figure1a", sample, SHARDED, _USUAL_SHARE, shards) for shards in plan.shards]
        for experiment, cohort, methods, share, shards in cells:
            requests = random_patients(cohort, _settings(cohort, share=share), plan.requests)
            measures = [_erasure_time, _training_time] if experiment == "table2" else [_erasure_time]
            for method in methods:
                labels = _labels(experiment, dataset, method, share=share, shards=shards)
                yield _trial(labels, cohort, measures, requests=requests)
        erasures = _erasures(sample, 0, plan)
        for method, patients in product(("retrain", *SHARDED), erasures):
            labels = _labels("figure2a", dataset, method, erased=len(patients))
            yield _trial(labels, sample, [partial(_batch_time, patients, plan.batches)])


def scoring_trials(cohorts: Mapping[str, Cohort], plan: PaperPlan) -> Iterator[Trial]:
    """Table III, Figures 1 (b) and 2 (b), and the comparison of an erased model with retraining."""
    methods = {name: load_method(name) for name in (*SCORED, "euclidean")}
    yield from method_trials(cohorts, methods, plan.seeds, plan.max_queries, experiment="table3")
    for dataset, whole in cohorts.items():
        cohort = _sample(whole, plan)
        by_seed = [_erasures(cohort, seed, plan) for seed in range(plan.figure_seeds)]
        for method, (seed, erasures) in product(SHARDED, enumerate(by_seed)):
            for shards in plan.shards:
                labels = _labels("figure1b", dataset, method, seed=seed, shards=shards)
                yield _trial(labels, cohort, [_scores], max_queries=plan.figure_queries)
            for patients in erasures:
                labels = _labels("figure2b", dataset, method, seed=seed, erased=len(patients))
                erase: dict[str, Any] = {"requests": patients, "batch": len(patients)}
                yield _trial(labels, cohort, [_scores], max_queries=plan.figure_queries, **erase)
                if seed == 0 and patients in (erasures[0], erasures[-1]):
                    yield _trial(labels | {"experiment": "retraining"}, cohort, [_verdicts], **erase)


def method_trials(
    cohorts: Mapping[str, Cohort], methods: Mapping[str, Method], seeds: int, max_queries: int, **labels: str
) -> Iterator[Trial]:
    """Each named method, scored on the same splits of each data set."""
    for (dataset, cohort), seed, (name, method) in product(cohorts.items(), range(seeds), methods.items()):
        named = {**labels, "dataset": dataset, "method": name, "seed": seed}
        settings = replace(_settings(cohort, seed), method=method)
        yield Trial(named, cohort, settings, [_scores], max_queries=max_queries)


def _labels(experiment: str, dataset: str, method: str, **more: float) -> dict[str, Any]:
    return {"experiment": experiment, "dataset": dataset, "method": method, **more}


def _trial(labels: Mapping[str, Any], cohort: Cohort, measures: Sequence[Measure], **more: Any) -> Trial:
    """The trial with the seed, shards and training share of its labels, or else with the paper's."""
    given = {name: labels[name] for name in ("seed", "shards", "share") if name in labels}
    method = load_method(labels["method"])
    return Trial(labels, cohort, replace(_settings(cohort, **given), method=method), measures, **more)


def _settings(
    cohort: Cohort, seed: int = 0, shards: int = published.SHARDS, share: float = _USUAL_SHARE
) -> Settings:
    return Settings(cohort.schema, seed=seed, shards_per_site=shards, test_share=round(1 - share, 9))


def _sample(cohort: Cohort, plan: PaperPlan) -> Cohort:
    if plan.figure_rows is None:
        return cohort
    order = np.argsort(draw(np.arange(len(cohort), dtype=np.uint64), "figure"))
    return cohort.take(order[: plan.figure_rows])


def _erasures(cohort: Cohort, seed: int, plan: PaperPlan) -> list[list[PatientRef]]:
    """Whom to erase, for each planned count that leaves half of the training patients."""
    settings = _settings(cohort, seed)
    most = settings.trains_on(np.unique(settings.row_keys(cohort))).sum() // 2
    counts = [count for count in plan.erased if count <= most]
    patients = random_patients(cohort, settings, max(counts, default=0))
    return [patients[:count] for count in counts]


def _scores(running: RunningTrial) -> Measures:
    federation = running.federation
    model, n_classes = federation.require_model(), len(running.cohort.schema.classes)
    gallery, queries = federation.training_rows(), federation.held_out_rows()
    scores = score(model, gallery, queries, n_classes, max_queries=running.trial.max_queries)
    if scores is None:
        raise InputError("No patient is held out to score; use a data set with more patients.")
    running.notes += model.notes
    return {**scores.headline(), "queries": scores.queries}


def _verdicts(running: RunningTrial) -> Measures:
    federation = running.federation
    remaining = np.concatenate([federation.training_rows().keys, federation.held_out_rows().keys])
    cohort, settings = running.cohort, federation.settings
    stays = np.isin(settings.row_keys(cohort), remaining)
    rerun = retrain(cohort.take(stays), settings).model
    return {
        "equals_replay": same_model(federation.model, federation.replay()),
        "equals_retrain": same_model(federation.model, rerun),
        "distance_to_retrain": model_distance(federation.model, rerun),
        "same_schema": not schema_changes(cohort, stays, settings),
    }


def _erasure_time(running: RunningTrial) -> Measures:
    _, rounds = running.erased
    return {"seconds": median(one.seconds for one in rounds)}


def _training_time(running: RunningTrial) -> Measures:
    return {"training_seconds": running.federation.train().seconds}


def _batch_time(patients: Sequence[PatientRef], repeats: int, running: RunningTrial) -> Measures:
    """Those patients erased in one request, each time from the federation as first trained."""
    rounds, seconds = [], []
    for _ in range(repeats):
        federation = _copy(running.federation)
        started = time.perf_counter()
        rounds.append(federation.erase(*patients))
        seconds.append(time.perf_counter() - started)
    in_round = median(one.seconds for one in rounds)
    return {"seconds": median(seconds), "round_seconds": in_round, "clients": len(rounds[-1].contacted)}


def _copy(federation: Federation) -> Federation:
    """A connected copy that shares the stored rows, which nothing changes in place."""
    sites = map(federation.open_site, federation.stores.site_names())
    shared: dict[int, Any] = {id(rows): rows for site in sites for rows in map(site.store.rows, site.slots)}
    twin = copy.deepcopy(federation, shared)
    _ = twin.link
    return twin
