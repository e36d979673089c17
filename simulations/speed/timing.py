"""Timing two jobs against each other."""

import gc
import time
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Literal, TypeAlias

Job: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class Ratio:
    """One measurement: `numerator / denominator`, which should be at least or at most `target`."""

    name: str
    title: str
    numerator: float
    denominator: float
    bound: Literal["at least", "at most"]
    target: float
    unit: Literal["seconds", "bytes"] = "seconds"

    @property
    def value(self) -> float:
        return self.numerator / self.denominator

    @property
    def met(self) -> bool:
        return self.value >= self.target if self.bound == "at least" else self.value <= self.target


def seconds(job: Job) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


def medians(first: Job, second: Job, repeats: int, calls: tuple[int, int] = (1, 1)) -> tuple[float, float]:
    """The median seconds of a call to each job, after one warm-up call.

    The jobs take turns `repeats` times, with that many `calls` a turn, so that a busy spell slows both.
    """
    first(), second()
    times: tuple[list[float], list[float]] = ([], [])
    for _ in range(repeats):
        for job, count, kept in zip((first, second), calls, times, strict=True):
            gc.collect()
            kept.extend(seconds(job) for _ in range(count))
    return median(times[0]), median(times[1])
