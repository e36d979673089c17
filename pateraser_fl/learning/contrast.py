"""The shaping: from the slopes M_A to a metric whose strength follows the evidence.

The constants are the same for every table, and were chosen on validation patients.
"""

from typing import Literal

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.pooling import Pooled

_FLOOR = 0.02
"""The weight that every column keeps, beside strong slopes."""
_CHANCE_FLOOR = 2.0
"""Raises that weight as the evidence nears chance."""
_COMMON_FLOOR = 60.0
"""Raises it where most columns curve."""
_CURVATURE = 3.0
"""What a column's curvature counts for, beside its squared slope."""
_NOISE_MULTIPLE = 3.0
"""Curvature counts only beyond this many times what chance gives."""
_CLEAR_MULTIPLE = 14.0
_FIXED_FLOORS = {"fixed": 1 / 3, "off": 1e-3}
"""Beside the strongest direction. Under "fixed", that one is stretched to twice the length of the rest."""


def column_curvature(pooled: Pooled, noise_multiple: float = _NOISE_MULTIPLE) -> Floats:
    """(q,) each number column's squared class difference in φ² − 1, beyond chance.

    It shows risk that rises at both ends of a column, which class means miss.
    """
    chance = 2 / pooled.precisions + pooled.curvature_noise
    excess = np.maximum(np.square(pooled.curvatures) - noise_multiple * chance, 0)
    return excess @ (pooled.precisions / pooled.precisions.sum())


def curves_clearly(pooled: Pooled) -> bool:
    """Whether some column curves by more than chance would show in any of them."""
    return bool(column_curvature(pooled, _CLEAR_MULTIPLE).any())


def column_floor(directions: Floats, chance: float) -> float:
    """The weight that every column keeps beside (d, c′) slopes. It grows as their evidence fades."""
    strength = float(np.vdot(directions, directions))
    return _FLOOR * strength / (1 + strength) + _CHANCE_FLOOR * chance


def evidence_metric(directions: Floats, curvature: Floats, chance: float) -> Floats:
    """The root of L + diag(L + curvature + floor), where L sums the (d, c′) directions' outer products.

    L orders patients by risk. Its diagonal keeps apart the columns that it mixes, which may interact.
    """
    # Where nearly every column curves, none can be given up, and a stretch only unbalances the vote.
    common = np.sort(curvature)[(len(curvature) - 1) // 4]
    floor = column_floor(directions, chance) + _COMMON_FLOOR * common
    linear = directions @ directions.T
    return _root(linear + np.diag(linear.diagonal() + _CURVATURE * curvature + floor))


def fixed_metric(directions: Floats, contrast: Literal["fixed", "off"]) -> Floats:
    """The root of L plus a floor that is a fixed share of its largest eigenvalue, whatever the evidence."""
    linear = directions @ directions.T
    largest = np.linalg.norm(directions, 2) ** 2 or 1.0
    return _root(linear + _FIXED_FLOORS[contrast] * largest * np.eye(len(linear)))


def _root(squared: Floats) -> Floats:
    """The symmetric root, scaled so that its square has the trace of the identity."""
    values, vectors = np.linalg.eigh(squared)
    matrix = (vectors * np.sqrt(values / values.mean())) @ vectors.T
    return (matrix + matrix.T) / 2
