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

_MOST_PROBES = 1024
_SURVEY = np.sinh(np.linspace(-8, 8, 160) + 0.01) / 50
"""Middles of the bins that find a score's centre and spread, in lengths of its direction."""
_MIDDLES = np.linspace(-6, 6, 61)
"""Those of the curve's bins, in that spread."""
_KNOTS = np.array([-1.5, -0.75, 0.0, 0.75, 1.5, 2.25, -2.25])
_RIDGES = np.r_[0.2, np.full(len(_KNOTS), 20.0)]
"""On the slope, and on its change at each knot."""
_LEAST_TRUST = 0.2
_DF = 1.0


class RiskCurve(NamedTuple):
    """For each of c classes, a score and the log odds along it, against the other classes.

    Attributes:
        directions: (k, c) turn a point into the scores.
        middles, shapes: (c, bins) scores, and what they add to the log odds.
        levels: (c, periods) what each period adds.
        counts: (periods, c) the rows that it was fitted to.
    """

    directions: Floats
    middles: Floats
    shapes: Floats
    levels: Floats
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
        middles = centre @ directions + length * _SURVEY[:, None]
        counts = count(directions, middles.T).sum(axis=2)
        shares = counts / counts[0].sum().clip(1)
        mean = np.einsum("rbc,br->r", shares, middles)
        gaps = middles - mean
        spread = np.sqrt(np.einsum("rbc,br->r", shares, gaps**2) + (length / 1000) ** 2)
        return mean[:, None], spread[:, None], np.einsum("rbc,br->rc", shares, gaps)

    # Each class mixes the axes as far as it differs along them.
    centre, axes, length = _main_axes(model, n_classes - 1)
    _, spread, covariances = survey(axes)
    directions = axes @ (covariances / spread**2)
    directions /= np.linalg.norm(directions, axis=0).clip(1e-300)

    mean, spread, _ = survey(directions)
    middles = mean + spread * _MIDDLES
    counts = count(directions, middles)
    outcomes = period_outcomes(counts)
    fits = [
        _fitted(own[..., label], own.sum(axis=2), len(model.centre))
        for label, own in enumerate(outcomes)
    ]
    shapes, levels = map(np.array, zip(*fits, strict=True))
    return RiskCurve(directions, middles, shapes, levels, counts[0].sum(axis=0))


def bin_edges(middles: Floats) -> Floats:
    """The (r, bins − 1) edges between (r, bins) middles."""
    return (middles[:, 1:] + middles[:, :-1]) / 2


def _main_axes(model: Model, count: int) -> tuple[Floats, Floats, float]:
    """The typical patient's point, the (k, count) axes that the model stretches most, and by how much.

    They come from made-up rows, each one spread from the centre in one column, so any model has them.
    """
    n_columns = len(model.centre)
    steps = np.eye(min(n_columns, _MOST_PROBES))[:, np.arange(n_columns) % _MOST_PROBES]
    points = model.transform(model.centre + model.spread * np.vstack([steps, -steps]))
    centre = points.mean(axis=0)
    _, lengths, axes = np.linalg.svd(points - centre, full_matrices=False)
    return centre, axes[:count].T, lengths[0] or 1.0


def _fitted(events: Ints, at_risk: Ints, n_columns: int) -> tuple[Floats, Floats]:
    """A (bins,) shape and (periods,) levels, by ridge logistic regression on (bins, periods) counts."""
    n_bins, n_periods = events.shape
    hinges = (np.subtract.outer(_MIDDLES, _KNOTS) * np.sign(_KNOTS + 0.1)).clip(0)
    basis = np.column_stack([_MIDDLES, hinges])
    design = np.hstack([np.tile(np.eye(n_periods), (n_bins, 1)), basis.repeat(n_periods, axis=0)])
    ridges = np.r_[np.full(n_periods, 0.002), _RIDGES]
    slopes = np.zeros(len(ridges))
    for _ in range(20):
        chances = _chance(design @ slopes)
        weights = at_risk.ravel() * chances * (1 - chances)
        pull = (events.ravel() - at_risk.ravel() * chances) @ design - ridges * slopes
        slopes += np.linalg.solve((design.T * weights) @ design + np.diag(ridges), pull)
    shape = basis @ slopes[n_periods:]

    # The score was learned from these rows, so it parts them better than new ones (Copas, 1983).
    rates = events.sum(axis=0) / at_risk.sum(axis=0).clip(1)
    evidence = shape @ (events - at_risk * rates).sum(axis=1)
    trust = max(1 - _DF * n_columns / max(evidence, 1), _LEAST_TRUST)
    middle = np.average(shape.repeat(n_periods), weights=weights + 1e-12)
    return middle + trust * (shape - middle), slopes[:n_periods]


def _chance(log_odds: Floats) -> Floats:
    return 1 / (1 + np.exp(-log_odds.clip(-30, 30)))
