"""A Wiener filter for the changes between successive releases, each of which has fresh noise."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from pateraser_fl.arrays import Floats


def runs_of(series: Sequence[Hashable]) -> list[list[int]]:
    """For each series, the positions that belong to it."""
    runs = defaultdict(list)
    for position, name in enumerate(series):
        runs[name].append(position)
    return list(runs.values())


def smooth(changes: Floats, drift: Floats, noise: float) -> tuple[Floats, Floats]:
    """Take out of each change what all the others tell about the noise of its two releases.

    Args:
        changes: (t, k) each release less the next, in k independent directions.
        drift: (t, k) the variance of the true changes, whose mean is 0.
        noise: the variance of one release's noise; above 0.

    Returns:
        Unbiased (t, k) estimates of the true changes, and the variance of their errors.
    """
    before, before_variance = _noise_from_the_past(changes, drift, noise)
    after, after_variance = _noise_from_the_past(-changes[::-1], drift[::-1], noise)
    return changes - before + after[::-1], before_variance + after_variance[::-1]


def _noise_from_the_past(changes: Floats, drift: Floats, noise: float) -> tuple[Floats, Floats]:
    """The Kalman filter's mean and variance for the noise of the release that precedes each change."""
    mean = np.zeros(changes.shape)
    variance = np.full(changes.shape, noise)
    for step in range(len(changes) - 1):
        predicted = variance[step] + drift[step]
        gain = noise / (noise + predicted)
        mean[step + 1] = gain * (mean[step] - changes[step])
        variance[step + 1] = gain * predicted
    return mean, variance
