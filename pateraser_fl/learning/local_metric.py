"""From a shard's masked sums to its update, M_k and R_k = Σ⁺ − Σ⁻ (Eq. 6-8), and back.

Nothing here sees a row, so the update discloses no more than the masked sums. Functions that take an update
also take the stacked updates of k shards, and their results then have a further first axis.
"""

from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats, Shapes
from pateraser_fl.learning.mask import Bounds, Sums
from pateraser_fl.learning.update import Update, Updates

SIMILAR_WEIGHT = 1.05
"""How much more the class difference counts in R_k than in the scatter within classes."""
_RIDGE_MARGIN = 1.2
"""λ_k exceeds what R_k + λ_k I needs to be positive definite by this factor."""
_RIDGE_A_PATIENT = 0.1
_CENTRING_DOUBT = 4.0
"""Times C and the level, this adds to the count that centres a shard: a tiny one's mean is mostly noise."""
_PLAUSIBLE_DEVIATIONS = 3.0
"""A class may be present unless its count lies this many deviations of the noise under 0."""
_ROUNDING = 1e-6


class Counts(NamedTuple):
    """What a shard's noisy class counts imply.

    Attributes:
        outcomes: (c′,) Σ u.
        centring: () n′, the count that divides the sums to centre them.
        precisions: (c′,) w = n₀n₁/n, at least ½: the precision of a difference of class means.
    """

    outcomes: Floats
    centring: Floats
    precisions: Floats

    @classmethod
    def of(cls, class_counts: Floats, level: Floats | float, bounds: Bounds) -> "Counts":
        total = class_counts.sum(axis=-1, keepdims=True)
        members = class_counts[..., bounds.contrasts]
        patients = np.maximum(total, 1)
        return cls(
            outcomes=members - total * bounds.shares[bounds.contrasts],
            centring=patients[..., 0] + _CENTRING_DOUBT * bounds.length * level,
            precisions=np.maximum(members * (patients - members) / patients, 0.5),
        )


def update_shapes(n_features: int, bounds: Bounds) -> Shapes:
    """The arrays of `local_update`, for m features."""
    n_contrasts = len(bounds.shares[bounds.contrasts])
    return {
        "metric": (n_features, n_contrasts),
        "scatter": (n_features, n_features),
        "ridge": (),
        "votes": (),
        "class_counts": (len(bounds.shares),),
        "column_sums": (n_features,),
        "curvature": (1 + n_contrasts, int(np.count_nonzero(bounds.numbers))),
        "mask": (),
    }


def local_update(sums: Sums, bounds: Bounds, level: float, min_class_patients: int = 1) -> Update:
    """The update of a shard whose sums were masked at that level.

    With the centred sums T of φφᵀ and b of φuᵀ, R_k = T − 1.05 bbᵀ/w and M_k = (R_k + λ_k I)⁻¹ b. A class
    whose noisy count is under `min_class_patients` gets zeros in b. The shard votes if two classes remain.
    """
    class_counts = _class_counts(sums, bounds)
    counts = Counts.of(class_counts, level, bounds)
    noise = _PLAUSIBLE_DEVIATIONS * level * bounds.deviations().outcomes
    least = min_class_patients - 1 if min_class_patients > 1 else -noise
    present = class_counts > least + _ROUNDING
    votes = bool(present.sum() >= 2)
    sent = present[bounds.contrasts] & votes

    mean = sums.columns / counts.centring
    differences = (sums.cross - np.outer(mean, counts.outcomes)) * sent
    scatter = sums.products - np.outer(mean, sums.columns)
    scatter -= SIMILAR_WEIGHT * between_scatter(differences, counts.precisions)

    least_eigenvalue = float(np.linalg.eigvalsh(scatter)[0])
    ridge = _RIDGE_MARGIN * max(-least_eigenvalue, 0) + _RIDGE_A_PATIENT * max(float(sums.patients), 1)
    metric = np.linalg.solve(scatter + ridge * np.eye(len(scatter)), differences)
    return Update.of(
        metric=metric,
        scatter=scatter,
        ridge=ridge,
        votes=votes,
        class_counts=class_counts,
        column_sums=sums.columns,
        curvature=np.vstack([sums.squares, (sums.cross_squares * sent).T]),
        mask=np.array(level),
    )


def between_scatter(differences: Floats, precisions: Floats) -> Floats:
    """The part of T that lies between the classes, Σ bbᵀ/w, from (m, c′) b and (c′,) w."""
    return (
        differences * (contrast_overlap(precisions.shape[-1]) / precisions[..., None, :])
    ) @ differences.mT


def contrast_overlap(n_contrasts: int) -> float:
    """(c − 1)/c for c > 2 classes, whose c contrasts span only c − 1 directions; 1 for two classes."""
    return 1 - 1 / n_contrasts if n_contrasts > 1 else 1.0


def class_differences(update: Update | Updates) -> Floats:
    """b = (R_k + λ_k I) M_k, (m, c′): each contrast's difference of class means, times its precision w."""
    pulled = (update.metric.mT @ update.scatter).mT  # R_k is symmetric, and this order is twice as fast
    return pulled + np.asarray(update.ridge)[..., None, None] * update.metric


def recovered_sums(update: Update | Updates, bounds: Bounds) -> Sums:
    """The masked sums that an update was made from: all that the server can know of the shard."""
    counts = Counts.of(update.class_counts, update.extra["mask"], bounds)
    columns = update.extra["column_sums"]
    curvature = update.extra["curvature"]
    mean = (columns / counts.centring[..., None])[..., :, None]
    differences = class_differences(update)
    centred = update.scatter + SIMILAR_WEIGHT * between_scatter(differences, counts.precisions)
    return Sums(
        patients=update.class_counts.sum(axis=-1),
        outcomes=counts.outcomes,
        columns=columns,
        cross=differences + mean * counts.outcomes[..., None, :],
        products=centred + mean * columns[..., None, :],
        squares=curvature[..., 0, :],
        cross_squares=curvature[..., 1:, :].mT,
    )


def _class_counts(sums: Sums, bounds: Bounds) -> Floats:
    """(c,) counts that add up to Σ 1. Noise can make one negative; raising it to 0 would bias their sum."""
    members = sums.outcomes + sums.patients * bounds.shares[bounds.contrasts]
    if len(members) == 1:
        return np.r_[sums.patients - members, members]
    return members + (sums.patients - members.sum()) / len(members)
