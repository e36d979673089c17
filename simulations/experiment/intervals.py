"""A mean over seeds with its 95% interval, the same for paired differences, and their tests."""

import math
from collections.abc import Iterable, Sequence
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
        """Half the interval's width, unless it was cut at the top."""
        return None if self.high is None else self.high - self.mean


def estimate(
    values: Iterable[float | None], bounds: tuple[float, float] = (-math.inf, math.inf)
) -> Estimate | None:
    """The estimate from the values that are defined; None if there is none.

    Args:
        bounds: the range that the values can have, at which the interval is cut off.
    """
    known = [value for value in values if value is not None]
    if not known:
        return None
    mean = fmean(known)
    n = len(known)
    if n == 1:
        return Estimate(mean, None, None, 1)
    margin = t_quantile(n) * stdev(known) / math.sqrt(n)
    lowest = min(bounds[0], *known)
    highest = max(bounds[1], *known)
    return Estimate(mean, max(mean - margin, lowest), min(mean + margin, highest), n)


def t_quantile(n: int, level: float = 0.05) -> float:
    """How many standard errors the mean of n values strays by, in either direction, with that chance."""
    from scipy.special import stdtrit

    return float(stdtrit(n - 1, 1 - level / 2))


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


def p_value(differences: Iterable[float | None]) -> float | None:
    """Of the two-sided paired t test. None unless the differences vary."""
    from scipy.special import stdtr

    known = [value for value in differences if value is not None]
    if not known or math.isclose(min(known), max(known)):
        return None
    statistic = fmean(known) * math.sqrt(len(known)) / stdev(known)
    return 2 * float(stdtr(len(known) - 1, -abs(statistic)))


def holm(p_values: Sequence[float]) -> list[float]:
    """The p-values, corrected for their number by Holm's method.

    Example:
        >>> holm([0.25, 0.125, 0.75])
        [0.5, 0.375, 0.75]
    """
    corrected = list(p_values)
    highest = 0.0
    for rank, place in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        highest = max(highest, (len(p_values) - rank) * p_values[place])
        corrected[place] = min(highest, 1.0)
    return corrected
