"""The sums that a `private` shard releases, their sensitivity, and what follows from the noisy sums.

A value is clipped to its public range and mapped to z in [−1, 1]. In each column a row then adds either
(z, 1 − z², 0) or, if the value is missing, (0, 0, 1) to the column's sum, slack and missing count. Both have
a norm of at most 1, so the variances and the missing values cost no more noise than the means alone would.
"""

from typing import NamedTuple, Self

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import BINARY_SPREAD
from pateraser_fl.learning.shard import Task

NUMBER_WEIGHT = 2.0
"""A number has this many times less noise than a 0/1 column, because it fills less of its range."""
COUNT_SHARE = 0.25
"""The class count's squared weight, as a share of all the columns'."""
_EVIDENT = 3.0
"""Deviations of noise above which a count is taken to be more than none."""


class BoundedSums(NamedTuple):
    """Sums over patients, for c classes and d columns. A patient with m rows counts each as 1/m.

    Attributes:
        counts: (c,) patients.
        sums: (c, d) of z.
        missing: (c, d) missing values.
        slack: (d,) of 1 − z², over all classes.
    """

    counts: Floats
    sums: Floats
    missing: Floats
    slack: Floats

    def flat(self) -> Floats:
        """All the sums as one vector."""
        return np.concatenate([part.ravel() for part in self])

    @classmethod
    def from_flat(cls, values: Floats, task: Task) -> Self:
        """The inverse of `flat`."""
        c = task.n_classes
        d = task.n_columns
        counts, sums, missing, slack = np.split(values, [c, c + c * d, c + 2 * c * d])
        return cls(counts, sums.reshape(c, d), missing.reshape(c, d), slack)


class Description(NamedTuple):
    """What noisy moments say about their patients.

    Attributes:
        counts: (c,) patients, none below 0.
        observed, centre, spread: (d,) each column's count of values, and its scaling in raw units.
        means: (c, d) each class's standardised mean, with a missing value at 0.
        errors: (c, d) the deviation of the noise in `means`.
        present: (c,) the classes whose count stands out from the noise.
    """

    counts: Floats
    observed: Floats
    centre: Floats
    spread: Floats
    means: Floats
    errors: Floats
    present: Bools


def true_moments(rows: Rows, task: Task) -> BoundedSums:
    """The sums before noise. They must never leave the site."""
    middle, half = _middle_and_half(task)
    missing = np.isnan(rows.features)
    within_range = rows.features.clip(*task.ranges)
    z = ((within_range - middle) / half).clip(-1, 1)
    z[missing] = 0.0
    patient = np.cumsum(rows.first_rows) - 1
    share = 1 / np.bincount(patient)[patient]
    by_class = (rows.labels == np.arange(task.n_classes)[:, None]) * share
    return BoundedSums(
        counts=by_class.sum(axis=1),
        sums=by_class @ z,
        missing=by_class @ missing,
        slack=share @ (1 - z * z - missing),
    )


def unit_deviations(task: Task) -> Floats:
    """A scale for each of `BoundedSums.flat()` in which one patient moves them by an L2 norm of at most 1.

    A row adds to one class count, and a vector of norm at most 1 for each column. A patient adds the mean
    of their rows' vectors, which is no longer than the longest.
    """
    weights = np.where(task.binary, 1.0, NUMBER_WEIGHT)
    columns = np.square(weights).sum()
    norm = np.sqrt((1 + COUNT_SHARE) * columns)
    by_class = np.tile(weights, (task.n_classes, 1))
    counts = np.full(task.n_classes, np.sqrt(COUNT_SHARE * columns))
    return norm / BoundedSums(counts, by_class, by_class, weights).flat()


def describe(noisy: BoundedSums, noise: BoundedSums, task: Task) -> Description:
    """Estimate the scaling and the class means from noisy moments and the deviations of their noise."""
    middle, half = _middle_and_half(task)
    counts = noisy.counts.clip(0)
    evident = noisy.missing.sum(axis=0) > _EVIDENT * np.linalg.norm(noise.missing, axis=0)
    observed = (counts[:, None] - noisy.missing * evident).clip(0, counts[:, None])
    total = observed.sum(axis=0)
    divisor = np.maximum(total, 1e-3)

    # Where the noise is large beside the count, the centre falls back to the middle of the range and the
    # spread to half its width. A spread that the noise made tiny would let its column swamp the others.
    shrinking = divisor**2 + 3 * np.square(noise.sums).sum(axis=0)
    mean = (noisy.sums.sum(axis=0) * total / shrinking).clip(-1, 1)
    variance = 1 - mean**2 - noisy.slack / divisor
    doubt = noise.slack / divisor
    variance = (variance + np.hypot(variance, 2 * doubt)) / 2
    variance = variance.clip(np.minimum(doubt, 1), 1)
    spread = np.where(task.binary, BINARY_SPREAD / half, np.sqrt(variance))

    scale = np.maximum(counts, 1)[:, None] * spread
    return Description(
        counts=counts,
        observed=total,
        centre=middle + half * mean,
        spread=half * spread,
        means=(noisy.sums - mean * observed) / scale,
        errors=np.hypot(noise.sums, mean * noise.counts[:, None]) / scale,
        present=counts > np.maximum(_EVIDENT * noise.counts, 0.5),
    )


def class_scatter(means: Floats) -> Floats:
    """R = Σ⁺ − Σ⁻ (Eq. 6-7) over all pairs, from the (c, d) means of two or more classes.

    With each class weighted equally the covariances cancel, which leaves minus the mean outer product of
    the differences between class means.
    """
    gaps = means - means.mean(axis=0)
    return -2 * gaps.T @ gaps / (len(means) - 1)


def _middle_and_half(task: Task) -> tuple[Floats, Floats]:
    low, high = task.ranges / 2
    return low + high, high - low
