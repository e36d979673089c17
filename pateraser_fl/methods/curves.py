"""Method `curves`: `exact` on a wider basis, so that each number column gets a curve."""

from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.learning.curves import KNOTS, Hinges, WaveBasis, curves_matrix
from pateraser_fl.learning.discriminant import Discriminant
from pateraser_fl.learning.mask import Bounds, Codes, grid_points
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.pooling import Pooled
from pateraser_fl.learning.shard import Task
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import require_setting

_EVIDENT = 3.0
"""Deviations of the masks' noise above which a column is taken to have missing values."""


@dataclass(frozen=True, kw_only=True)
class Curves(Exact):
    """`exact`, with a piecewise linear curve and a missing indicator for each number column.

    A shard sends the arrays of `exact`, on the wider basis. The model has an encoder.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(self, "contrast", self.contrast == "evidence", "evidence under method curves")

    def basis(self, codes: Codes, task: Task) -> Floats:
        return WaveBasis(~task.binary).features(grid_points(codes, missing=np.nan))

    def feature_groups(self, task: Task) -> Ints:
        return WaveBasis(~task.binary).groups()

    def bounds(self, task: Task) -> Bounds:
        return Bounds.of(task, WaveBasis(~task.binary).wave_variance)

    def shaped(self, found: Discriminant, curvature: Floats, pooled: Pooled, task: Task) -> Model:
        numbers = ~task.binary
        slopes = WaveBasis(numbers).hinge_slopes(found.slopes, pooled.mean > _EVIDENT * pooled.mean_noise)
        matrix = curves_matrix(found._replace(slopes=slopes), numbers, curvature)
        return replace(
            task.euclidean(), matrix=matrix, encoder=Hinges(numbers.astype(np.float64), KNOTS, slopes)
        )
