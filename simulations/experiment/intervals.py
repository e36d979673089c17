"""A mean over seeds with its 95% interval, and the same for paired differences."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean, stdev


@dataclass(frozen=True)
class Estimate:
    """The mean of `n` values and its 95% Student's t interval. One value gives no interval."""

    mean: float
    low: float | None
    high: float | None
    n: int

    @property
    def margin(self) -> float | None:
        """Half the interval's width, before any cut at zero."""
        return None if self.high is None else self.high - self.mean


def estimate(values: Iterable[float | None], *, never_negative: bool = False) -> Estimate | None:
    """The estimate from the values that are defined; None if there is none.

    Args:
        never_negative: the values are amounts, so their interval is cut off at zero.
    """
    from scipy.special import stdtrit

    known = [value for value in values if value is not None]
    if not known:
        return None
    mean = fmean(known)
    n = len(known)
    if n == 1:
        return Estimate(mean, None, None, 1)
    margin = float(stdtrit(n - 1, 0.975)) * stdev(known) / math.sqrt(n)
    low = max(mean - margin, 0.0) if never_negative and min(known) >= 0 else mean - margin
    return Estimate(mean, low, mean + margin, n)


def mean_of(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are defined; None if there is none."""
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def difference(value: float | None, reference: float | None) -> float | None:
    """value − reference; None if either is undefined."""
    return None if value is None or reference is None else value - reference


def paired_difference(
    values: Iterable[float | None], references: Iterable[float | None]
) -> Estimate | None:
    """The estimate of value − reference, where the two of a pair were measured on the same split."""
    return estimate(difference(*pair) for pair in zip(values, references, strict=True))
