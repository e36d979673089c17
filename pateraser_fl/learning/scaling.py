"""Robust scaling: each shard summarises its own columns, and the server pools the summaries."""

from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats

TAIL = 0.025
BINARY_SPREAD = 0.5
_LARGEST = np.finfo(np.float64).max


class Summary(NamedTuple):
    """Each column's count of values, centre and spread: (d,) for one shard, or (k, d) stacked."""

    observed: Floats
    centre: Floats
    spread: Floats


def local_scaling(features: Floats, binary: Bools) -> Summary:
    """Summarise (n, d) rows, NaN for missing, by mean and standard deviation within the 2.5% tails.

    A column whose two percentiles are equal is not clipped. A 0/1 column has its plain mean and spread 0.5.
    A constant column has that value and spread 0, and an empty one has 0 and 0.
    """
    n_rows, n_columns = features.shape
    if n_rows == 0:
        return Summary(*np.zeros((3, n_columns)))
    ordered = np.array(features.T, order="C")
    ordered.sort(axis=1)
    missing = np.isnan(ordered)
    observed = n_rows - np.count_nonzero(missing, axis=1)
    np.copyto(ordered, 0.0, where=missing)
    last, each = np.maximum(observed - 1, 0), np.arange(n_columns)
    least, most = ordered[:, 0].copy(), ordered[each, last]

    position = np.array([[TAIL], [1 - TAIL]]) * last
    below = position.astype(np.int64)
    under, over = ordered[each, below], ordered[each, np.minimum(below + 1, last)]
    low, high = 2 * (under / 2 + (position - below) * (over / 2 - under / 2))
    whole = binary | (low == high)
    low, high = np.where(whole, least, low), np.where(whole, most, high)

    # Working in a power of two near the column's size is exact, and keeps squares from overflowing.
    exponent = np.frexp(np.maximum(np.abs(low), np.abs(high)))[1]
    np.clip(ordered, low[:, None], high[:, None], out=ordered)
    np.ldexp(ordered, -exponent[:, None], out=ordered)
    np.copyto(ordered, 0.0, where=missing)
    mean = ordered.sum(axis=1) / (last + 1)
    ordered -= mean[:, None]
    np.copyto(ordered, 0.0, where=missing)
    deviation = np.sqrt(np.square(ordered, out=ordered).sum(axis=1) / (last + 1))
    with np.errstate(over="ignore"):
        centre = np.clip(np.ldexp(mean, exponent), least, most)
        spread = np.where(binary, BINARY_SPREAD, np.minimum(np.ldexp(deviation, exponent), _LARGEST))
    return Summary(observed.astype(np.float64), centre, np.where(least < most, spread, 0.0))


def pooled_scaling(
    observed: Floats, centres: Floats, spreads: Floats, binary: Bools
) -> tuple[Floats, Floats]:
    """Pool k shards' (k, d) summaries into one centre and spread; a spread of 0 marks an ignored column.

    Medians weighted by count keep one site's outliers or wrong units out of the result.
    """
    centre = weighted_median(centres, observed)
    with np.errstate(over="ignore"):
        reach = np.minimum(np.hypot(spreads, centres - centre), _LARGEST)
    spread = weighted_median(reach, observed * (reach > 0))
    coded = binary & (spread > 0)
    counts = observed[:, coded]
    centre[coded] = (counts / counts.sum(axis=0) * centres[:, coded]).sum(axis=0)
    spread[coded] = BINARY_SPREAD
    return centre, spread


def weighted_median(values: Floats, weights: Floats) -> Floats:
    """The lower weighted median of each column of (k, d) values; 0 where a column has no weight."""
    each = np.arange(values.shape[1])
    order = np.argsort(values.T, axis=1)
    passed = np.cumsum(weights.T[each[:, None], order], axis=1)
    middle = np.argmax(2 * passed >= passed[:, -1:], axis=1)
    return np.where(passed[:, -1] > 0, values[order[each, middle], each], 0.0)
