"""The paper's submodel (Eq. 6-8) and aggregation (Eq. 14), as printed."""

from typing import Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.determinism import draw, patient_keys

Start: TypeAlias = Literal["identity", "random", "independent"]

MAX_CONDITION = 1e10
_MEAN_DECAY = 0.9
_SQUARE_DECAY = 0.999
_EPSILON = 1e-8


def anchor_scatter(anchor: Floats, points: Floats) -> Floats:
    """Σ (anchor − x)(anchor − x)ᵀ over (n, d) points: Σ⁺ of Eq. 6 or Σ⁻ of Eq. 7."""
    gaps = points - anchor
    return gaps.T @ gaps


def start_matrix(start: Start, n_columns: int, seed: int, shard: str) -> Floats:
    """The identity, or entries uniform within ±1/√d: alike at every shard (`random`) or not."""
    if start == "identity":
        return np.eye(n_columns)
    key = patient_keys([shard if start == "independent" else ""], seed)
    entries = draw(np.add(key, np.arange(n_columns**2, dtype=np.uint64)), "start")
    return (2 * entries.reshape(n_columns, n_columns) - 1) / np.sqrt(n_columns)


def adam(scatter: Floats, start: Floats, rate: float, steps: int) -> Floats:
    """M after full-batch Adam steps on Tr(MᵀRM) (Eq. 8), whose gradient is 2RM (Eq. 10)."""
    metric = start.copy()
    doubled = 2 * scatter
    mean = np.zeros_like(metric)
    square = np.zeros_like(metric)
    for step in range(1, steps + 1):
        gradient = doubled @ metric
        mean += (1 - _MEAN_DECAY) * (gradient - mean)
        square += (1 - _SQUARE_DECAY) * (gradient * gradient - square)
        size = np.sqrt(square / (1 - _SQUARE_DECAY**step)) + _EPSILON
        metric -= rate / (1 - _MEAN_DECAY**step) * mean / size
    return metric


def combine(metrics: Floats, scatters: Floats) -> tuple[Floats, int]:
    """Solve (Σ R_k) M_A = Σ R_k M_k (Eq. 14) for (k, d, d) inputs; and count the directions left open.

    The sum is indefinite, and may be singular. Along an eigenvector whose eigenvalue is `MAX_CONDITION`
    times smaller than the terms of the sum, M_A is the mean of the M_k.
    """
    mean = metrics.mean(axis=0)
    values, vectors = np.linalg.eigh(scatters.sum(axis=0))
    terms = np.linalg.norm(np.abs(scatters).sum(axis=0))
    firm = np.abs(values) * MAX_CONDITION > terms
    pull = (scatters @ (metrics - mean)).sum(axis=0)
    basis = vectors[:, firm]
    matrix = mean + (basis / values[firm]) @ (basis.T @ pull)
    return matrix, int(np.count_nonzero(~firm))
