"""Timing two jobs against each other, on federations of one table."""

import gc
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, Literal, TypeAlias

import numpy as np

from pateraser_fl import Cohort, Federation, InProcessRuntime, Round, Settings
from pateraser_fl.data.images import array_cohort
from simulations.experiment.erasure import erase_in_one_round
from simulations.options.inputs import random_patients
from simulations.studies.published import SHARDS, TEST_SHARE

Job: TypeAlias = Callable[[], object]

HEART_SHAPE = (253_680, 21)
CALLS = 10
"""How often a short job, such as an erasure, is called in its turn."""


def generated_table(n_rows: int) -> Cohort:
    """Synthetic rows as wide as the heart table, with about one positive in ten."""
    random = np.random.default_rng(0)
    features = random.normal(size=(n_rows, HEART_SHAPE[1]))
    risk = features[:, :3].sum(axis=1)
    return array_cohort(features, risk + random.logistic(size=n_rows) > 3)


@dataclass(frozen=True, eq=False)
class Workload:
    """A one-site table, and the sizes of the measurements on it.

    Attributes:
        scratch: a folder for their files.
        repeats: how many turns each side of a ratio takes.
        batch: the patients erased at once.
        queries: the held-out rows searched.
        nca_rows: the rows that NCA is fitted on.
        scale_rows: the smaller of the two generated tables whose cost is compared.
        images: those that the CNN trains on.
        sites: how many the larger of two stored federations has.
        site_rows, cluster_sites: the size and the number of the sites in the larger of two runs on Ray.
        hospitals: the keywords of `compare` for the sites at which methods erase a patient.
        comparison: those of the comparison that is run in one job and in two; by default, of all methods.
    """

    cohort: Cohort
    scratch: Path
    repeats: int = 15
    batch: int = 10_000
    queries: int = 10_000
    nca_rows: int = 2_500
    scale_rows: int = 250_000
    images: int = 5_000
    sites: int = 2_000
    site_rows: int = 1_250_000
    cluster_sites: int = 20
    hospitals: Mapping[str, Any] = field(default_factory=dict)
    comparison: Mapping[str, Any] = field(default_factory=dict)

    def settings(self, shards: int = SHARDS) -> Settings:
        """The paper's split, in that many shards."""
        return Settings(self.cohort.schema, shards_per_site=shards, test_share=TEST_SHARE)

    def trained(self, shards: int = SHARDS, workers: int = 1) -> Federation:
        """A federation of the table, in which that many `workers` train shards side by side."""
        runtime = InProcessRuntime(workers)
        federation = Federation.create(self.cohort, self.settings(shards), runtime=runtime)
        federation.train()
        return federation

    def erasing(self, federation: Federation) -> Callable[[], Round]:
        """A job, good for one measurement, that erases one more patient, from request to new model."""
        count = 2 + self.repeats * CALLS
        patients = iter(random_patients(self.cohort, federation.settings, count))
        return lambda: erase_in_one_round(federation, [next(patients)])


@dataclass(frozen=True)
class Ratio:
    """One measurement: `numerator / denominator`, both in `unit`."""

    name: str
    title: str
    numerator: float
    denominator: float
    unit: Literal["seconds", "bytes"] = "seconds"

    @property
    def value(self) -> float:
        """The ratio itself."""
        return self.numerator / self.denominator


def seconds(job: Job, clock: Callable[[], float] | None = None) -> float:
    """The time that one call takes: on the wall, unless another clock is given."""
    clock = clock or time.perf_counter
    started = clock()
    job()
    return clock() - started


def medians(
    first: Job,
    second: Job,
    repeats: int,
    calls: tuple[int, int] = (1, 1),
    clock: Callable[[], float] | None = None,
) -> tuple[float, float]:
    """The median seconds of a call to each job, after one warm-up call.

    The jobs take turns `repeats` times, with that many `calls` a turn, so that a busy spell slows both.
    """
    first()
    second()
    times: list[list[float]] = [[], []]
    for _ in range(repeats):
        for job, count, kept in zip((first, second), calls, times, strict=True):
            gc.collect()
            kept.extend(seconds(job, clock) for _ in range(count))
    return median(times[0]), median(times[1])
