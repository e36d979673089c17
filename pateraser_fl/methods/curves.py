"""Method `curves`: `exact` on a wider basis, so that each number column gets a curve."""

from dataclasses import dataclass
from functools import cache
from statistics import NormalDist

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.curves import KNOTS, Hinges, expand
from pateraser_fl.learning.model import CLIP, Model
from pateraser_fl.learning.shard import Task
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.exact.aggregation import Discriminant, Pooled, column_floor
from pateraser_fl.methods.exact.local import Bounds, Codes, grid_points
from pateraser_fl.methods.method import require_setting

_AMPLITUDES = (0.85, 0.3, 0.3)
"""Of the waves. A smaller one uses less of the mask's bound and is shrunk more, which keeps curves smooth."""
_MOST_NUMBERS = 50
"""An update grows with the square of the basis, so a table with more number columns gets one wave."""
_BOTH_ENDS = 0.3
_OWN_CURVE = 0.6
"""What each column's curve counts for beside their sum; it lets the neighbours' vote find interactions."""
_EVIDENT = 3.0
"""Deviations of the masks' noise above which a column is taken to have missing values."""


@dataclass(frozen=True, kw_only=True)
class Curves(Exact):
    """`exact`, with a piecewise linear curve and a missing indicator for each number column.

    A shard sends the arrays of `exact`, on the wider basis. The model has an encoder.
    The settings are those of `Exact`.
    """

    promises_equality = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(
            self, "contrast", self.contrast == "evidence", "evidence under method curves"
        )

    def basis(self, codes: Codes, task: Task) -> Floats:
        return WaveBasis(~task.binary).features(grid_points(codes, missing=np.nan))

    def feature_groups(self, task: Task) -> Ints:
        return WaveBasis(~task.binary).groups()

    def bounds(self, task: Task) -> Bounds:
        return Bounds.of(task, WaveBasis(~task.binary).wave_variance)

    def shaped(
        self, discriminant: Discriminant, curvature: Floats, pooled: Pooled, task: Task
    ) -> Model:
        numbers = ~task.binary
        is_evident = pooled.mean > _EVIDENT * pooled.mean_noise
        slopes = WaveBasis(numbers).hinge_slopes(discriminant.slopes, is_evident)
        matrix = curves_matrix(discriminant._replace(slopes=slopes), numbers, curvature)
        encoder = Hinges(numbers.astype(np.float64), KNOTS, slopes)
        return Model(matrix, task.scale.centre, task.scale.spread, encoder=encoder)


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
        """q, the number of number columns."""
        return int(np.count_nonzero(self.numbers))

    @property
    def n_waves(self) -> int:
        """How many waves each of them has."""
        return len(_AMPLITUDES) if self.n_numbers <= _MOST_NUMBERS else 1

    @property
    def wave_variance(self) -> float:
        """What the waves add to the squared length of a typical row."""
        return self.n_numbers * float(_waves()[1][: self.n_waves].sum())

    def groups(self) -> Ints:
        """(m,) a number for each set of slopes with one ridge: a column, its waves, or its indicator."""
        columns = np.arange(len(self.numbers))
        own = len(columns) + np.arange(self.n_numbers)
        return np.r_[columns, np.tile(own, self.n_waves), own + self.n_numbers]

    def features(self, points: Floats) -> Floats:
        """The (n, m) basis of (n, d) standardised rows, NaN for missing."""
        basis = expand(points, self.numbers, KNOTS)
        plain, hinges, missing = self._parts(basis.T, len(KNOTS))
        mixture = self._mixture
        waves = np.tensordot(mixture[2:], hinges, (0, 0))
        constant, trend = mixture[:2, :, None, None]
        waves += trend * plain[self.numbers] + constant
        return np.vstack([plain, *waves, missing]).T

    def hinge_slopes(self, slopes: Floats, is_evident: Bools) -> Floats:
        """The slopes on the basis of `expand` that give the same curves as (m, c′) slopes on this one.

        A missing indicator keeps its slope only where the (m,) `is_evident` says that values were missing.
        """
        plain, waves, _ = self._parts(slopes.copy(), self.n_waves)
        _, _, missing = self._parts(slopes * is_evident[:, None], self.n_waves)
        _, trend, *hinges = np.tensordot(self._mixture, waves, 1)
        plain[self.numbers] += trend
        return np.vstack([plain, *hinges, missing])

    @property
    def _mixture(self) -> Floats:
        return _waves()[0][:, : self.n_waves]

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
        basis = expand(values[:, None], np.array([True]), KNOTS)
        return np.column_stack([np.ones(len(values)), basis[:, :-1]])

    corners = np.r_[-CLIP, KNOTS, CLIP]
    angles = np.pi * (corners + CLIP) / (2 * CLIP)
    heights = _AMPLITUDES * np.cos(np.outer(angles, 2 + np.arange(len(_AMPLITUDES))))
    mixture = np.linalg.solve(design(corners), heights)
    quantiles = [NormalDist().inv_cdf((step + 0.5) / 200) for step in range(200)]
    normal = design(np.array(quantiles))
    mixture[:2] -= np.linalg.lstsq(normal[:, :2], normal @ mixture)[0]
    mixture = mixture.round(3) + 0.0
    return mixture, np.square(normal @ mixture).mean(axis=0).round(3)


def curves_matrix(discriminant: Discriminant, numbers: Bools, curvature: Floats) -> Floats:
    """The map to a patient's point: [Σ g_j, each curve g_j, a floor times each column].

    It starts from the basis of `expand`, on which `discriminant` has its slopes. The (d,) `curvature` raises
    a column's floor, so that the vote can tell the two ends of a U apart.
    """
    directions = discriminant.directions
    n_columns = len(numbers)
    floors = column_floor(directions[:n_columns], discriminant.chance) + _BOTH_ENDS * curvature
    added = np.tile(np.flatnonzero(numbers), len(KNOTS) + 1)
    columns = np.r_[np.arange(n_columns), added]  # the column of each function

    # A 0/1 column needs one dimension.
    flags = np.flatnonzero(~numbers)
    flat = np.zeros((len(columns), len(flags)))
    weights = _OWN_CURVE * np.square(directions[flags]).sum(axis=1) + floors[flags]
    flat[flags, np.arange(len(flags))] = np.sqrt(weights)

    # A number's curves and its floor span no more dimensions than it has functions, however many classes.
    functions = np.argsort(columns, kind="stable")
    functions = functions[numbers[columns[functions]]].reshape(-1, len(KNOTS) + 2)
    plain = np.sqrt(floors[numbers, None, None]) * np.eye(functions.shape[1], 1)
    blocks = np.concatenate([np.sqrt(_OWN_CURVE) * directions[functions], plain], axis=2)
    if blocks.shape[2] > blocks.shape[1]:
        blocks = np.asarray(np.linalg.qr(blocks.mT, mode="r")).mT
    rank = blocks.shape[2]
    curved = np.zeros((len(columns), rank * len(blocks)))
    dimensions = np.arange(curved.shape[1]).reshape(-1, 1, rank)
    curved[functions[:, :, None], dimensions] = blocks

    matrix = np.hstack([directions, flat, curved])
    return matrix * (np.sqrt(n_columns) / np.linalg.norm(matrix))
