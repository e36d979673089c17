"""The coarse scale of a schema, and the robust summaries of each site from which it is taken."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.learning.survival import coarse_baseline

TAIL = 0.025
BINARY_SPREAD = 0.5
_LARGEST = np.finfo(np.float64).max
_SHARE_STEPS = 20
_STRAYS = 5
"""So many values at each end of a column can neither spoil the scale nor be read from it."""
_STRAY_DISTANCE = 3.0
"""They are left out if they lie beyond the others by this many times the others' range."""


class Scale(NamedTuple):
    """The units in which all sites see their rows, fixed at set-up. NaN marks what is not yet known.

    It is coarse, so that it says little about any one patient.

    Attributes:
        centre, spread: (d,) of each encoded column.
        shares: (c,) of each class.
        times, hazard: for a time to event, the pooled cumulative hazard at six times; otherwise empty.
    """

    centre: Floats
    spread: Floats
    shares: Floats
    times: Floats = np.empty(0)
    hazard: Floats = np.empty(0)

    @property
    def sides(self) -> Floats:
        """(c,) the shares of the classes that a metric tells apart.

        With times, those are patients who fare better and worse than expected. Events that come late count
        for the first, so the second is never the larger.
        """
        if len(self.times) and self.shares[1] > 0.5:
            return np.full(2, 0.5)
        return self.shares

    @property
    def is_complete(self) -> bool:
        return not any(np.isnan(part).any() for part in self)


class Summary(NamedTuple):
    """Each column's count of values, centre and spread: (d,) for one shard, or (k, d) stacked."""

    observed: Floats
    centre: Floats
    spread: Floats


def site_summary(features: Floats, binary: Bools) -> Summary:
    """The `local_scaling` of one site's (n, d) rows, without the few values that lie far from all others."""
    if not len(features):
        return local_scaling(features, binary)
    ordered = np.sort(features.T[~binary], axis=1)
    observed = np.count_nonzero(~np.isnan(ordered), axis=1)
    strays = np.minimum(observed // 10, _STRAYS)
    each = np.arange(len(ordered))
    low = ordered[each, strays]
    high = ordered[each, observed - 1 - strays]
    bounds = np.array([[-np.inf], [np.inf]]).repeat(len(binary), axis=1)
    with np.errstate(over="ignore", invalid="ignore"):
        margin = _STRAY_DISTANCE * (high - low)
        bounds[:, ~binary] = low - margin, high + margin
    is_stray = (features < bounds[0]) | (features > bounds[1])
    return local_scaling(
        np.where(is_stray, np.nan, features) if is_stray.any() else features, binary
    )


def coarse_scale(
    summaries: Sequence[Summary],
    outcome_counts: Floats,
    binary: Bools,
    whole: Summary | None = None,
) -> Scale:
    """The rounded scale of one or more sites: the median of their summaries, by patients.

    Args:
        summaries: the `site_summary` of each.
        outcome_counts: those of `Cohort.outcome_counts`, over all sites.
        whole: that of all rows together, for a column whose values are too scattered to vary at any one site.
    """
    observed, centres, spreads = map(np.array, zip(*summaries, strict=True))
    centre, spread = pooled_scaling(
        np.where(binary, observed, _site_weights(observed)), centres, spreads, binary
    )
    varying = (observed * ((spreads > 0) | (centres != centre))).sum(axis=0)
    spread[varying <= _STRAYS] = 0
    if whole is not None:
        spread = np.where(spread > 0, spread, whole.spread)
    too_few = observed.sum(axis=0) <= _STRAYS
    centre[too_few] = 0
    spread[too_few] = 0
    class_counts = outcome_counts.reshape(len(outcome_counts), -1).sum(axis=1)
    shares = class_counts / max(class_counts.sum(), 1)
    baseline = coarse_baseline(outcome_counts) if outcome_counts.ndim == 2 else ()
    return rounded(Scale(centre, spread, shares, *baseline), binary)


def _site_weights(observed: Floats) -> Floats:
    """The (k, d) counts, with the largest site's cut to just above the next, so that it cannot decide alone.

    A site with over two thirds of the values keeps its weight: another scale would fail most patients.
    """
    if len(observed) < 2:
        return observed
    second, largest = np.sort(observed, axis=0)[-2:]
    is_dominant = 3 * largest > 2 * observed.sum(axis=0)
    return np.minimum(observed, np.where(is_dominant, largest, second + 0.5))


def rounded(scale: Scale, binary: Bools) -> Scale:
    """Round a number's spread to a power of √2, and each centre to half a spread.

    A 0/1 column has the spread ½. A constant number takes its size as its spread, so that the centre does
    not give its value. Shares are rounded to 0.05, and never to 0 or 1.
    """
    size = np.where(scale.centre == 0, 1.0, np.abs(scale.centre))
    exponent = np.log2(np.where(scale.spread == 0, size, scale.spread)).clip(-1000, 1000)
    spread = _to_digits(np.exp2(np.round(2 * exponent) / 2), 3)
    spread[binary] = BINARY_SPREAD
    with np.errstate(over="ignore"):
        centre = _to_digits(np.round(scale.centre / (spread / 2)) * (spread / 2), 15)
    steps = np.round(scale.shares * _SHARE_STEPS).clip(1, _SHARE_STEPS - 1)
    centre = centre.clip(-_LARGEST, _LARGEST) + 0.0
    return scale._replace(centre=centre, spread=spread, shares=steps / _SHARE_STEPS)


def _to_digits(values: Floats, digits: int) -> Floats:
    """Values that read well in a settings file, and are the same on every machine."""
    return np.array([float(f"{value:.{digits}g}") for value in values])


def local_scaling(features: Floats, binary: Bools) -> Summary:
    """Summarise (n, d) rows, NaN for missing, by mean and standard deviation within the 2.5% tails.

    A column whose two percentiles are equal is not clipped. A 0/1 column has its plain mean and spread 0.5.
    A constant column has that value and spread 0, and an empty one has 0 and 0.
    """
    summary = np.zeros((3, features.shape[1]))
    if len(features):
        summary[:, binary] = _binary_summary(features[:, binary])
        summary[:, ~binary] = _numeric_summary(np.ascontiguousarray(features.T[~binary]))
    return Summary(*summary)


def _binary_summary(columns: Floats) -> Summary:
    observed = np.count_nonzero(~np.isnan(columns), axis=0).astype(np.float64)
    ones = np.count_nonzero(columns == 1, axis=0)
    varies = (ones > 0) & (ones < observed)
    return Summary(observed, ones / np.maximum(observed, 1), BINARY_SPREAD * varies)


def _numeric_summary(columns: Floats) -> Summary:
    """Overwrites the (q, n) columns."""
    columns.sort(axis=1)
    missing = np.isnan(columns)
    observed = np.count_nonzero(~missing, axis=1)
    columns[missing] = 0
    each = np.arange(len(columns))
    last = np.maximum(observed - 1, 0)
    least = columns[each, 0]
    most = columns[each, last]

    # The two percentiles, in halves so that no difference overflows.
    position = np.array([[TAIL], [1 - TAIL]]) * last
    below = position.astype(np.int64)
    under = columns[each, below] / 2
    over = columns[each, np.minimum(below + 1, last)] / 2
    bounds = 2 * (under + (position - below) * (over - under))
    bounds = np.where(bounds[0] == bounds[1], [least, most], bounds)
    columns.clip(*bounds[:, :, None], out=columns)

    # Working in a power of two near the column's size is exact, and keeps squares from overflowing.
    _, exponent = np.frexp(np.abs(bounds).max(axis=0))
    unit = np.ldexp(1.0, np.maximum(exponent - 1, -1022))
    columns *= (1 / unit)[:, None]
    columns[missing] = 0
    mean = columns.sum(axis=1) / (last + 1)
    columns -= mean[:, None]
    columns[missing] = 0
    deviation = np.sqrt(np.square(columns, out=columns).sum(axis=1) / (last + 1))
    with np.errstate(over="ignore"):
        centre = (mean * unit).clip(least, most)
        spread = np.minimum(deviation * unit, _LARGEST)
    return Summary(observed.astype(np.float64), centre, np.where(least < most, spread, 0.0))


def pooled_scaling(
    observed: Floats, centres: Floats, spreads: Floats, binary: Bools
) -> tuple[Floats, Floats]:
    """Pool k shards' (k, d) summaries into one centre and spread; a spread of 0 marks an ignored column.

    Medians weighted by count keep one site's outliers or wrong units out of the result.
    """
    centre, spread = np.zeros((2, len(binary)))
    numeric = ~binary
    counts = observed.T[numeric]
    own = centres.T[numeric]
    centre[numeric] = _weighted_median(own, counts)
    with np.errstate(over="ignore"):
        reach = np.minimum(np.hypot(spreads.T[numeric], own - centre[numeric, None]), _LARGEST)
    spread[numeric] = _weighted_median(reach, counts * (reach > 0))

    with np.errstate(over="ignore", invalid="ignore"):  # in the other columns
        ones = np.einsum("kd,kd->d", observed, centres)
    mean = (ones / np.maximum(np.ones(len(observed)) @ observed, 1))[binary]
    centre[binary] = mean
    spread[binary] = BINARY_SPREAD * ((mean > 0) & (mean < 1))
    return centre, spread


def _weighted_median(values: Floats, weights: Floats) -> Floats:
    """The lower weighted median of each row of (q, k) values; 0 where a row has no weight."""
    each = np.arange(len(values))
    order = values.argsort(axis=1) + (each * values.shape[1])[:, None]
    passed = weights.take(order).cumsum(axis=1)
    middle = (2 * passed >= passed[:, -1:]).argmax(axis=1)
    return np.where(passed[:, -1] > 0, values.take(order[each, middle]), 0.0)
