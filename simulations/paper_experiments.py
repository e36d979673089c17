"""The paper's experiments. Each returns records, and `experiment` in each names its table or figure."""

import copy
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from statistics import median
from typing import Any

import numpy as np

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.hashing import draw
from pateraser_fl.methods import load_method
from simulations import paper_published as published
from simulations.measures import model_distance, retrain, same_model
from simulations.paper_runs import Record, score_variants, scores_of, trained
from simulations.requests import random_patients
from simulations.trial import erase_in_one_round

SCORED = ("retrain", "average", "random", "paper", "exact")
SHARDED = ("average", "paper", "exact")
"""In the figures `random` would repeat the times of `average`."""


@dataclass(frozen=True)
class Plan:
    """How much to run.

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


QUICK = Plan(1, 1_000, 1, 500, 3, 1, (0.8,), (2, 20, 100), (1, 100, 10_000), 26_000)


def measure_times(cohorts: Mapping[str, Cohort], plan: Plan) -> list[Record]:
    """Table II and Figures 1 (a) and 2 (a), on the split of seed 0."""
    cells = [("table2", method, share, published.SHARDS) for share in plan.shares for method in SCORED]
    cells += [("figure1a", method, 0.8, shards) for shards in plan.shards for method in SHARDED]
    records = []
    with progress("Timing erasures", len(cohorts) * (len(cells) + len(SHARDED) + 1)) as advance:
        for dataset, cohort in cohorts.items():
            sample = _sample(cohort, plan)
            requests: dict[tuple[str, float], list[PatientRef]] = {}
            for experiment, method, share, shards in cells:
                used, key = cohort if experiment == "table2" else sample, (experiment, share)
                federation = trained(used, load_method(method), shards=shards, share=share)
                if key not in requests:
                    requests[key] = random_patients(used, federation.settings, plan.requests)
                times = [erase_in_one_round(federation, [one]).seconds for one in requests[key]]
                cell = {"share": share, "shards": shards, "seconds": median(times)}
                if experiment == "table2":
                    cell["training_seconds"] = federation.train().seconds
                records.append(_named(experiment, dataset, method) | cell)
                advance(1)
            for method in ("retrain", *SHARDED):
                records += [
                    _named("figure2a", dataset, method) | one for one in _batches(sample, method, plan)
                ]
                advance(1)
    return records


def measure_scores(cohorts: Mapping[str, Cohort], plan: Plan) -> list[Record]:
    """Table III, Figures 1 (b) and 2 (b), and the comparison of an erased model with retraining."""
    variants = {name: load_method(name) for name in (*SCORED, "euclidean")}
    table = score_variants(cohorts, variants, plan.seeds, plan.max_queries)
    records = [{"experiment": "table3"} | record for record in table.records]
    cells = list(product(cohorts, SHARDED, range(plan.figure_seeds)))
    with progress("Scoring the figures", len(cells)) as advance:
        for dataset, method, seed in cells:
            records += _figure_scores(_sample(cohorts[dataset], plan), dataset, method, seed, plan)
            advance(1)
    return records


def _figure_scores(cohort: Cohort, dataset: str, method: str, seed: int, plan: Plan) -> Iterator[Record]:
    for shards in plan.shards:
        scores = scores_of(trained(cohort, load_method(method), seed, shards), plan.figure_queries)
        yield _named("figure1b", dataset, method) | {"seed": seed, "shards": shards} | scores
    federation, done = trained(cohort, load_method(method), seed), 0
    counts, patients = _erasures(cohort, federation, plan)
    for count in counts:
        erase_in_one_round(federation, patients[done:count])
        done, cell = count, {"seed": seed, "erased": count}
        yield _named("figure2b", dataset, method) | cell | scores_of(federation, plan.figure_queries)
        if seed == 0 and count in (counts[0], counts[-1]):
            yield _named("retraining", dataset, method) | cell | _verdicts(cohort, federation)


def _verdicts(cohort: Cohort, federation: Federation) -> Record:
    remaining = np.concatenate([federation.training_rows().keys, federation.held_out_rows().keys])
    settings = federation.settings
    rerun = retrain(cohort.take(np.isin(settings.row_keys(cohort), remaining)), settings).model
    return {
        "equals_replay": same_model(federation.model, federation.replay()),
        "equals_retrain": same_model(federation.model, rerun),
        "distance_to_retrain": model_distance(federation.model, rerun),
    }


def _batches(cohort: Cohort, method: str, plan: Plan) -> Iterator[Record]:
    """Each number of patients erased in one request, from the federation as first trained."""
    original = trained(cohort, load_method(method))
    counts, patients = _erasures(cohort, original, plan)
    for count in counts:
        rounds, seconds = [], []
        for _ in range(plan.batches):
            federation = _copy(original)
            started = time.perf_counter()
            outcome = federation.erase(*patients[:count])
            seconds.append(time.perf_counter() - started)
            rounds.append(outcome.seconds)
        yield {
            "erased": count,
            "seconds": median(seconds),
            "round_seconds": median(rounds),
            "clients": len(outcome.contacted),
        }


def _erasures(cohort: Cohort, federation: Federation, plan: Plan) -> tuple[list[int], Sequence[PatientRef]]:
    """The planned counts that leave half of the training patients, and whom to erase, in order."""
    most = federation.training_rows().n_patients // 2
    counts = [count for count in plan.erased if count <= most]
    return counts, random_patients(cohort, federation.settings, max(counts))


def _copy(federation: Federation) -> Federation:
    """A connected copy that shares the stored rows, which nothing changes in place."""
    sites = map(federation.open_site, federation.stores.site_names())
    shared: dict[int, Any] = {id(rows): rows for site in sites for rows in map(site.store.rows, site.slots)}
    twin = copy.deepcopy(federation, shared)
    _ = twin.link
    return twin


def _sample(cohort: Cohort, plan: Plan) -> Cohort:
    if plan.figure_rows is None:
        return cohort
    return cohort.take(
        np.argsort(draw(np.arange(len(cohort), dtype=np.uint64), "figure"))[: plan.figure_rows]
    )


def _named(experiment: str, dataset: str, method: str) -> Record:
    return {"experiment": experiment, "dataset": dataset, "method": method}
