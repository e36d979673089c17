"""A piecewise linear curve for each column: the basis, the metric on it, and the curves in clinical units."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist
from typing import ClassVar, NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.contrast import column_floor
from pateraser_fl.learning.discriminant import Discriminant
from pateraser_fl.learning.encoder import Encoder
from pateraser_fl.learning.model import CLIP, Model

KNOTS = np.array([-1.5, -0.75, 0.0, 0.75, 1.5])
"""Where a curve may bend, in spreads from the centre."""
_AMPLITUDES = (0.85, 0.3, 0.3)
"""Of the waves. A smaller one uses less of the mask's bound and is shrunk more, which keeps curves smooth."""
_MOST_NUMBERS = 50
"""An update grows with the square of the basis, so a table with more number columns gets one wave."""
_BOTH_ENDS = 0.3
_OWN_CURVE = 0.6
"""What each column's curve counts for beside their sum; it lets the neighbours' vote find interactions."""


def expand(points: Floats, numeric: Bools, knots: Floats) -> Floats:
    """The (n, m) basis of (n, d) standardised rows, NaN for missing.

    It holds the d columns, then the q numeric ones' hinge at each knot, then whether each of those is
    missing. A hinge opens away from the centre, so all is 0 there.
    """
    n_columns = points.shape[1]
    basis = np.empty((n_columns + (len(knots) + 1) * np.count_nonzero(numeric), len(points)))
    plain, added = basis[:n_columns], basis[n_columns:].reshape(len(knots) + 1, numeric.sum(), len(points))
    plain[:] = points.T
    missing = np.isnan(plain)
    plain[missing], added[-1] = 0.0, missing[numeric]
    columns = plain[numeric]
    for knot, hinge in zip(knots, added, strict=False):
        np.maximum(columns - knot if knot >= 0 else knot - columns, 0.0, out=hinge)
    return basis.T


@dataclass(frozen=True, eq=False)
class WaveBasis:
    """What a shard sums: the d columns, each wave of the q number columns, and whether those are missing.

    Hinges are long and much alike, so a mask would drown what tells them apart. The waves are short and
    nearly uncorrelated: cosines of 1, 1½ and 2 periods from −3 to 3, straight between the knots, less their
    linear trend. Any sum of them can be written as hinges.

    Attributes:
        numbers: (d,) True for the number columns.
    """

    numbers: Bools

    @property
    def n_numbers(self) -> int:
        return int(np.count_nonzero(self.numbers))

    @property
    def n_waves(self) -> int:
        return len(_AMPLITUDES) if self.n_numbers <= _MOST_NUMBERS else 1

    @property
    def wave_variance(self) -> float:
        """What the waves add to the squared length of a typical row."""
        return self.n_numbers * float(_waves()[1][: self.n_waves].sum())

    def groups(self) -> Ints:
        """(m,) a number for each set of slopes with one ridge: a column, its waves, or its indicator."""
        own = len(self.numbers) + np.arange(self.n_numbers)
        return np.r_[np.arange(len(self.numbers)), np.tile(own, self.n_waves), own + self.n_numbers]

    def features(self, points: Floats) -> Floats:
        """The (n, m) basis of (n, d) standardised rows, NaN for missing."""
        plain, hinges, missing = self._parts(expand(points, self.numbers, KNOTS).T, len(KNOTS))
        mixture = _waves()[0][:, : self.n_waves]
        waves = np.tensordot(mixture[2:], hinges, (0, 0))
        waves += mixture[1, :, None, None] * plain[self.numbers] + mixture[0, :, None, None]
        return np.vstack([plain, *waves, missing]).T

    def hinge_slopes(self, slopes: Floats, is_evident: Bools) -> Floats:
        """The slopes on the basis of `expand` that give the same curves as (m, c′) slopes on this one.

        A missing indicator keeps its slope only where the (m,) `is_evident` says that values were missing.
        """
        plain, waves, _ = self._parts(slopes.copy(), self.n_waves)
        _, _, missing = self._parts(slopes * is_evident[:, None], self.n_waves)
        _, trend, *hinges = np.tensordot(_waves()[0][:, : self.n_waves], waves, 1)
        plain[self.numbers] += trend
        return np.vstack([plain, *hinges, missing])

    def _parts(self, rows: Floats, n_functions: int) -> tuple[Floats, Floats, Floats]:
        """Split an array with a row for each feature into columns, their functions, and indicators."""
        plain, added = np.split(rows, [len(self.numbers)])
        added = added.reshape(n_functions + 1, self.n_numbers, rows.shape[1])
        return plain, added[:-1], added[-1]


@cache
def _waves() -> tuple[Floats, Floats]:
    """(2 + knots, waves) how a constant, a line and the hinges make each wave; and (waves,) their variances.

    Means, trends and variances are those under a normal column. Rounding makes them equal on all machines.
    """

    def design(values: Floats) -> Floats:
        return np.column_stack(
            [np.ones(len(values)), expand(values[:, None], np.array([True]), KNOTS)[:, :-1]]
        )

    corners = np.r_[-CLIP, KNOTS, CLIP]
    angles = np.pi * (corners + CLIP) / (2 * CLIP)
    heights = _AMPLITUDES * np.cos(np.outer(angles, 2 + np.arange(len(_AMPLITUDES))))
    mixture = np.linalg.solve(design(corners), heights)
    normal = design(np.array([NormalDist().inv_cdf((step + 0.5) / 200) for step in range(200)]))
    mixture[:2] -= np.linalg.lstsq(normal[:, :2], normal @ mixture)[0]
    mixture = mixture.round(3) + 0.0
    return mixture, np.square(normal @ mixture).mean(axis=0).round(3)


@dataclass(frozen=True, eq=False)
class Hinges(Encoder):
    """The encoder of method `curves`: see `expand`.

    Attributes:
        numeric: (d,) 1 for a column that has hinges.
        knots: where they bend.
        slopes: (m, c′) each function's effect on the log odds. The model's matrix is built from them.
    """

    kind: ClassVar[str] = "pateraser_fl.learning.curves:Hinges"
    sees_missing: ClassVar[bool] = True

    numeric: Floats
    knots: Floats
    slopes: Floats

    def transform(self, points: Floats) -> Floats:
        return expand(points, self.numeric > 0, self.knots)


def curves_matrix(found: Discriminant, numbers: Bools, curvature: Floats) -> Floats:
    """The map to a patient's point: [Σ g_j, each curve g_j, a floor times each column].

    It starts from the basis of `expand`, on which `found` has its slopes. The (d,) `curvature` raises a
    column's floor, so that the vote can tell the two ends of a U apart.
    """
    directions = found.directions
    n_columns = len(numbers)
    floors = column_floor(directions[:n_columns], found.chance) + _BOTH_ENDS * curvature
    columns = np.r_[np.arange(n_columns), np.tile(np.flatnonzero(numbers), len(KNOTS) + 1)]

    # A 0/1 column needs one dimension.
    flags = np.flatnonzero(~numbers)
    flat = np.zeros((len(columns), len(flags)))
    flat[flags, np.arange(len(flags))] = np.sqrt(
        _OWN_CURVE * np.square(directions[flags]).sum(axis=1) + floors[flags]
    )

    # A number's curves and its floor span no more dimensions than it has functions, however many classes.
    functions = np.argsort(columns, kind="stable")
    functions = functions[numbers[columns[functions]]].reshape(-1, len(KNOTS) + 2)
    plain = np.sqrt(floors[numbers, None, None]) * np.eye(functions.shape[1], 1)
    blocks = np.concatenate([np.sqrt(_OWN_CURVE) * directions[functions], plain], axis=2)
    if blocks.shape[2] > blocks.shape[1]:
        blocks = np.asarray(np.linalg.qr(blocks.mT, mode="r")).mT
    rank = blocks.shape[2]
    curved = np.zeros((len(columns), rank * len(blocks)))
    curved[functions[:, :, None], np.arange(curved.shape[1]).reshape(-1, 1, rank)] = blocks

    matrix = np.hstack([directions, flat, curved])
    return matrix * (np.sqrt(n_columns) / np.linalg.norm(matrix))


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
    hinges, curves = model.encoder, []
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
        curves.append(Curve(column, values, effects[:-1], effects[-1] if effects[-1].any() else None))
    return curves
