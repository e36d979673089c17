"""The encoder of method `curves`, a piecewise linear basis, and its curves in clinical units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.learning.encoder import Encoder
from pateraser_fl.learning.model import Model

KNOTS = np.array([-1.5, -0.75, 0.0, 0.75, 1.5])
"""Where a curve may bend, in spreads from the centre."""


def expand(points: Floats, numeric: Bools, knots: Floats) -> Floats:
    """The (n, m) basis of (n, d) standardised rows, NaN for missing.

    It holds the d columns, then the q numeric ones' hinge at each knot, then whether each of those is
    missing. A hinge opens away from the centre, so all is 0 there.
    """
    n_columns = points.shape[1]
    n_numbers = np.count_nonzero(numeric)
    n_added = len(knots) + 1
    basis = np.empty((n_columns + n_added * n_numbers, len(points)))
    plain = basis[:n_columns]
    added = basis[n_columns:].reshape(n_added, n_numbers, len(points))
    plain[:] = points.T
    missing = np.isnan(plain)
    plain[missing] = 0.0
    added[-1] = missing[numeric]
    columns = plain[numeric]
    for knot, hinge in zip(knots, added, strict=False):
        np.maximum(columns - knot if knot >= 0 else knot - columns, 0.0, out=hinge)
    return basis.T


@dataclass(frozen=True, eq=False)
class Hinges(Encoder):
    """The encoder of method `curves`: see `expand`.

    Attributes:
        numeric: (d,) 1 for a column that has hinges.
        knots: where they bend.
        slopes: (m, c′) each function's effect on the log odds. The model's matrix is built from them.
    """

    kind = "pateraser_fl.learning.curves:Hinges"
    sees_missing = True

    numeric: Floats
    knots: Floats
    slopes: Floats

    def transform(self, points: Floats) -> Floats:
        return expand(points, self.numeric > 0, self.knots)


class Curve(NamedTuple):
    """What a column adds to the approximate log odds, beside a patient at the column's centre.

    The effects are for c′ contrasts: the second of two classes against the first, or each of more classes
    against the rest. They are associations, given the other columns, and not causes.

    Attributes:
        column: its position among the schema's features.
        values: (p,) in the column's own units: 0 and 1, or the corners of a curve that is straight between
            them and flat outside. The outer ones may lie beyond any patient's value.
        effects: (p, c′) at those values.
        missing: (c′,) for a missing value; None where too few training values were missing to tell, or
            the column is 0/1.
    """

    column: int
    values: Floats
    effects: Floats
    missing: Floats | None


def column_curves(model: Model) -> list[Curve]:
    """The curve of each column that a model of method `curves` uses; none for any other model."""
    hinges = model.encoder
    curves = []
    if not isinstance(hinges, Hinges):
        return []
    for column in map(int, np.flatnonzero(model.spread)):
        values = np.array([0.0, 1.0])
        if hinges.numeric[column]:
            corners = np.r_[-model.clip, hinges.knots, model.clip]
            with np.errstate(over="ignore"):
                values = np.nan_to_num(model.centre[column] + model.spread[column] * corners)
        rows = np.tile(model.centre, (len(values) + 1, 1))
        rows[:, column] = np.r_[values, np.nan]
        effects = model.encode(rows) @ hinges.slopes
        missing = effects[-1] if effects[-1].any() else None
        curves.append(Curve(column, values, effects[:-1], missing))
    return curves
