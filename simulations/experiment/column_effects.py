"""How much each column counts in a model."""

import math
from collections.abc import Sequence

import numpy as np

from pateraser_fl import Cohort, Model
from pateraser_fl.arrays import Floats
from pateraser_fl.learning.curves import Curve

_PERCENTILES = (1, 99)
"""A curve is shown between these, where there are patients to learn it from."""


def feature_weights(model: Model, names: Sequence[str]) -> dict[str, float]:
    """How far one standard deviation of each feature moves a patient under a linear model, heaviest first.

    The squares average 1, so that Euclidean distance gives every feature 1. An unused feature is left out.
    """
    used = np.flatnonzero(model.spread > 0)
    lengths = np.linalg.norm(model.matrix[used], axis=1)
    lengths /= np.sqrt(np.square(lengths).mean()) or 1.0
    order = np.argsort(-lengths, kind="stable")
    return {names[used[place]]: float(lengths[place]) for place in order}


def curve_effects(curve: Curve, values: Floats) -> Floats:
    """(values, classes): the log odds that the curve gives those values."""
    return np.column_stack(
        [np.interp(values, curve.values, effects) for effects in curve.effects.T]
    )


def curve_importance(curve: Curve, cohort: Cohort) -> float:
    """The variance of the curve's effect over the cohort's rows."""
    values = cohort.features[:, curve.column]
    effects = curve_effects(curve, values)
    effects[np.isnan(values)] = 0.0 if curve.missing is None else curve.missing
    return float(effects.var(axis=0).sum())


def curve_values(curve: Curve, cohort: Cohort) -> Floats:
    """A measurement's corners among the cohort's values. The ends are rounded, to be nobody's."""
    low, high = np.nanpercentile(cohort.features[:, curve.column], _PERCENTILES)
    if not low < high:
        low, high = curve.values[[0, -1]]
    digits = 1 - math.floor(math.log10(high - low))
    low = round(low, digits)
    high = round(high, digits)
    inside = (low < curve.values) & (curve.values < high)
    return np.r_[low, curve.values[inside], high]
