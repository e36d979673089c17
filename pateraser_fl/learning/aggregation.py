"""From the shards' metrics to one (Eq. 14)."""

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.errors import TrainingError


def vote_weights(class_counts: Floats, votes: Bools) -> Floats:
    """Each of k shards' rows outside its largest class; 0 for a shard without a vote."""
    return (class_counts.sum(axis=1) - class_counts.max(axis=1)) * votes


def gradient_weighted(metrics: Floats, scatters: Floats, ridges: Floats, weights: Floats) -> Floats:
    """Solve (Σ w_k H_k) M_A = Σ w_k H_k M_k (Eq. 14), where H_k = R_k + λ_k I.

    Takes (k, d, d) metrics and scatters, and (k,) ridges and weights. The M_k need not be symmetric.
    """
    n_columns = metrics.shape[1]
    curvature = np.tensordot(weights, scatters, 1) + (weights * ridges).sum() * np.eye(n_columns)
    pull = np.tensordot(weights, scatters @ metrics, 1) + np.tensordot(weights * ridges, metrics, 1)
    try:
        return np.linalg.solve(curvature, pull)
    except np.linalg.LinAlgError:
        raise TrainingError(
            "The shards' summed scatter is singular, so Eq. 14 has no single solution; "
            "drop constant or repeated columns."
        ) from None


def averaged(metrics: Floats, weights: Floats) -> Floats:
    """The weighted mean of (k, d, d) metrics: what Eq. 14 is compared with."""
    return np.tensordot(weights / weights.sum(), metrics, 1)
