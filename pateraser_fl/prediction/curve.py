"""A smooth curve of risk over the score that a model has learned, fitted to counts by bin.

It reaches the extremes, where a vote cannot: most of an extreme patient's voters are less extreme.
The constants were chosen on validation patients.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.learning.model import Model
from pateraser_fl.outcomes import period_outcomes

Ask: TypeAlias = Callable[..., Ints]
"""Like `Voters.answer`, summed over the sites."""

_PROBE_CELLS = 2**21
"""Of the made-up rows that find a model's axes. Those of a wider table each move several columns."""
_SURVEY = np.sinh(np.linspace(-8, 8, 160) + 0.01) / 50
"""Middles of the bins that find a score's centre and spread, in lengths of its direction."""
_MIDDLES = np.linspace(-6, 6, 61)
"""Those of the curve's bins, in that spread."""
_KNOTS = np.linspace(-2.25, 2.25, 7)
_BASIS = np.c_[_MIDDLES, ((_MIDDLES[:, None] - _KNOTS) * np.copysign(1, _KNOTS)).clip(0)]
"""A line, and at each knot a hinge that opens away from the centre."""
_RIDGES = np.r_[0.2, np.full(len(_KNOTS), 5.0)]
_LEVEL_RIDGE = 0.002
"""It only keeps the level of a period without events finite, and that of one without rows usual."""
_MOST_WEIGHT = 0.85
"""The curve is flattened so far, since the voters follow the score too."""
_LEAST_TRUST = 0.5
"""Chance takes no more of a curve, since a method shrinks what it learns from few patients."""
_LEAST_STRETCH = 1.5
"""A model whose first axis weighs no more times its median one has no score; from twice that, it has."""


class RiskCurve(NamedTuple):
    """For each of c classes, a score and the log odds along it, against the other classes.

    Attributes:
        directions: (k, c) turn a point into the scores.
        middles, shapes: (c, bins) scores, and what they add to the log odds.
        levels: (c, periods) what each period adds.
        weight: how clearly the model has a score at all. At 0 the curve is flat.
        counts: (periods, c) the rows that it was fitted to.
    """

    directions: Floats
    middles: Floats
    shapes: Floats
    levels: Floats
    weight: float
    counts: Ints

    def hazards(self, points: Floats) -> Floats:
        """(n, periods, c) each class's chance within each period."""
        scores = (points @ self.directions).T
        shapes = np.array(list(map(np.interp, scores, self.middles, self.shapes)))
        return _chance(shapes.T[:, None] + self.levels.T)

    @property
    def expected(self) -> Floats:
        """(c, bins, periods) how often a row of that bin and last period should have had each class."""
        return _chance(self.shapes[:, :, None] + self.levels[:, None]).cumsum(axis=2)


def fit_curve(ask: Ask, model: Model, cells: tuple[int, int]) -> RiskCurve:
    """Three rounds of counts by score, of rows with that many periods and classes."""
    n_classes = cells[1]

    def count(directions: Floats, middles: Floats) -> Ints:
        shape = (*middles.shape, cells[0] * n_classes)
        counts = ask("by_score", shape, directions=directions, edges=bin_edges(middles))
        return counts.reshape(*middles.shape, *cells)

    def survey(directions: Floats) -> tuple[Floats, Floats, Floats]:
        """Each score's (r, 1) mean and spread, and (r, c) covariance with each class."""
        middles = centre @ directions + lengths[0] * _SURVEY[:, None]
        counts = count(directions, middles.T).sum(axis=2)
        shares = counts / counts[0].sum().clip(1)
        mean = np.einsum("rbc,br->r", shares, middles)
        gaps = middles - mean
        spread = np.sqrt(np.einsum("rbc,br->r", shares, gaps**2) + (lengths[0] / 1000) ** 2)
        return mean[:, None], spread[:, None], np.einsum("rbc,br->rc", shares, gaps)

    # Each class mixes the axes as far as it differs along them.
    centre, axes, lengths = _main_axes(model)
    axes = axes[:, : n_classes - 1]
    _, spread, covariances = survey(axes)
    directions = axes @ (covariances / spread**2)
    directions /= np.linalg.norm(directions, axis=0).clip(1e-300)

    mean, spread, _ = survey(directions)
    middles = mean + spread * _MIDDLES
    counts = count(directions, middles)
    outcomes = period_outcomes(counts)
    stretch = (lengths[0] / lengths[min(len(lengths), len(model.centre)) // 2]) ** 2
    weight = _MOST_WEIGHT * np.clip(stretch / _LEAST_STRETCH - 1, 0, 1)
    fits = [
        _fitted(own[..., label], own.sum(axis=2), len(model.centre), weight)
        for label, own in enumerate(outcomes)
    ]
    shapes, levels = map(np.array, zip(*fits, strict=True))
    return RiskCurve(directions, middles, shapes, levels, weight, counts[0].sum(axis=0))


def bin_edges(middles: Floats) -> Floats:
    """The (r, bins − 1) edges between (r, bins) middles."""
    return (middles[:, 1:] + middles[:, :-1]) / 2


def _main_axes(model: Model) -> tuple[Floats, Floats, Floats]:
    """The typical patient's point, the model's (k, r) main axes, and their lengths, longest first.

    They come from made-up rows, each two spreads from the centre in one column, so any model has them.
    """
    n_columns = len(model.centre)
    n_probes = min(n_columns, _PROBE_CELLS // n_columns)
    steps = np.eye(n_probes)[:, np.arange(n_columns) % n_probes]
    points = model.transform(model.centre + 2 * model.spread * np.vstack([steps, -steps]))
    (centre,) = model.transform(model.centre[None])
    _, lengths, axes = np.linalg.svd(points - centre, full_matrices=False)
    return centre, axes.T, lengths + 1e-100


def _fitted(events: Ints, at_risk: Ints, n_columns: int, weight: float) -> tuple[Floats, Floats]:
    """A (bins,) shape and (periods,) levels, by ridge logistic regression on (bins, periods) counts.

    The shape is flattened to that weight, and further as far as chance explains it.
    """
    n_bins, n_periods = events.shape
    periods = np.tile(np.eye(n_periods), (n_bins, 1))
    design = np.hstack([periods, _BASIS.repeat(n_periods, axis=0)])
    ridges = np.r_[np.full(n_periods, _LEVEL_RIDGE), _RIDGES]

    def regression(width: int, offsets: Floats) -> Floats:
        """Newton's method on the design's first columns, in steps too short to overshoot."""
        columns = design[:, :width]
        slopes = np.zeros(width)
        for _ in range(30):
            chances = _chance(columns @ slopes + offsets.repeat(n_periods))
            expected = at_risk.ravel() * chances
            hessian = (columns.T * expected * (1 - chances)) @ columns + np.diag(ridges[:width])
            pull = (events.ravel() - expected) @ columns - ridges[:width] * slopes
            step = np.linalg.solve(hessian, pull)
            slopes += step / max(np.abs(step).max(), 1)
            if np.abs(step).max() < 1e-4:
                break
        return slopes

    usual = np.log((events.sum() + 0.5) / ((at_risk - events).sum() + 0.5))
    shape = _BASIS @ regression(len(ridges), np.full(n_bins, usual))[n_periods:]

    # The score was learned from these rows, so it parts them better than new ones: by a χ² of about
    # one for each column.
    rates = events.sum(axis=0) / at_risk.sum(axis=0).clip(1)
    evidence = shape @ (events - at_risk * rates).sum(axis=1)
    shape *= weight * max(1 - n_columns / max(evidence, 1), _LEAST_TRUST)
    return shape, usual + regression(n_periods, usual + shape)


def _chance(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
