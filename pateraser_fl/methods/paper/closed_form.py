"""Eq. 8 with a ridge, which gives it a minimum in closed form, and Eq. 14 on such metrics."""

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.update import Updates

_RIDGE_MARGIN = 1.2
"""The ridge, as a multiple of the scatter's most negative eigenvalue. Above 1, Eq. 8 has a minimum."""
_LEAST_EIGENVALUE = 0.05
"""Takes that eigenvalue's place where the scatter has none as large."""


def local_metric(scatter: Floats) -> tuple[Floats, float]:
    """The minimiser M of Tr(MᵀRM) + λ‖M − I‖² for a symmetric (d, d) scatter R, and that λ.

    H = R + λI is positive definite, so M = λH⁻¹ and the gradient at M vanishes, as Eq. 10 assumes.
    """
    values, vectors = np.linalg.eigh(scatter)
    ridge = _RIDGE_MARGIN * max(-float(values[0]), _LEAST_EIGENVALUE)
    return (vectors * (ridge / (values + ridge))) @ vectors.T, ridge


def vote_weights(updates: Updates) -> Floats:
    """(k,) each shard's rows outside its largest class; 0 for a shard without a vote."""
    counts = updates.class_counts
    return (counts.sum(axis=1) - counts.max(axis=1)) * updates.votes


def gradient_weighted(updates: Updates, weights: Floats) -> Floats:
    """Solve (Σ w_k H_k) M_A = Σ w_k H_k M_k (Eq. 14) for (k,) weights, where H_k = R_k + λ_k I."""
    identity = np.eye(updates.scatter.shape[1])
    hessians = updates.scatter + updates.ridge[:, None, None] * identity
    hessians *= weights[:, None, None]
    pulls = hessians @ updates.metric
    return np.linalg.solve(hessians.sum(axis=0), pulls.sum(axis=0))
