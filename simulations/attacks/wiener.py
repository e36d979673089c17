"""Filters that take the noise out of the changes between successive releases."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from pateraser_fl.arrays import Floats

_SHORTEST_SERIES = 8  # fewer rounds say too little about how their noise is related
_CHANCE = 4.0  # standard errors within which a correlation between rounds is taken to be none
_LEAST_VARIANCE = 0.01  # keeps the estimated correlations invertible


def runs_of(series: Iterable[Hashable]) -> list[list[int]]:
    """For each name in `series`, the positions that have it."""
    runs = defaultdict(list)
    for position, name in enumerate(series):
        runs[name].append(position)
    return list(runs.values())


def smooth(
    changes: Floats,
    drift: Floats,
    noise: float,
) -> tuple[Floats, Floats]:
    """A Wiener filter for releases that each have fresh noise of a known size.

    It takes out of each change what all the others tell about the noise of its two releases.

    Args:
        changes: (t, k) each release less the next, in k independent directions.
        drift: (t, k) the variance of the true changes, whose mean is 0.
        noise: the variance of one release's noise; above 0.

    Returns:
        Unbiased (t, k) estimates of the true changes, and the variance of their errors.
    """
    before, before_variance = _noise_from_the_past(changes, drift, noise)
    after, after_variance = _noise_from_the_past(-changes[::-1], drift[::-1], noise)
    estimates = changes - before + after[::-1]
    return estimates, before_variance + after_variance[::-1]


def without_shared_noise(changes: Floats, series: Sequence[Hashable]) -> Floats:
    """Each of the (t, m) changes, less what the others of its `series` predict of it, for unknown noise.

    Different patients are independent, so whatever other rounds predict is noise. Its covariance over time
    is estimated from all m columns, and the result is the best linear estimate under that covariance.
    """
    from scipy.linalg import toeplitz

    runs = runs_of(series)
    longest = max(map(len, runs), default=0)
    mean = changes.mean(axis=0)
    spread = changes.std(axis=0)
    if longest < _SHORTEST_SERIES or not spread.any():
        return changes

    # The correlation at each lag, through the power spectrum.
    scaled = (changes - mean) / np.where(spread > 0, spread, np.inf)
    spectra = (np.fft.rfft(scaled[run], 2 * longest, axis=0) for run in runs)
    power = sum(np.square(abs(spectrum)).sum(axis=1) for spectrum in spectra)
    lags = np.fft.irfft(power)[:longest]
    correlations = lags / lags[0]
    correlations[abs(correlations) < _CHANCE / np.sqrt(lags[0])] = 0.0

    result = np.empty(changes.shape)
    for run in runs:
        values, vectors = np.linalg.eigh(toeplitz(correlations[: len(run)]))
        precision = vectors / values.clip(_LEAST_VARIANCE) @ vectors.T
        weighted = precision @ (changes[run] - mean)
        result[run] = mean + weighted / np.diag(precision)[:, None]
    return result


def _noise_from_the_past(
    changes: Floats,
    drift: Floats,
    noise: float,
) -> tuple[Floats, Floats]:
    """The Kalman filter's mean and variance for the noise of the release that precedes each change."""
    mean = np.zeros(changes.shape)
    variance = np.full(changes.shape, noise)
    for step in range(len(changes) - 1):
        predicted = variance[step] + drift[step]
        gain = noise / (noise + predicted)
        mean[step + 1] = gain * (mean[step] - changes[step])
        variance[step + 1] = gain * predicted
    return mean, variance
