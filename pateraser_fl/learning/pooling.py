"""The sums of Eq. 14: the voting shards' R_k and H_k M_k added up, with the noise that their masks leave."""

from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.local_metric import (
    SIMILAR_WEIGHT,
    Counts,
    class_differences,
    contrast_overlap,
)
from pateraser_fl.learning.mask import Bounds
from pateraser_fl.learning.update import Updates

_RATE_DEVIATION = 0.15
"""How far a shard's class shares are expected to lie from the federation's."""
_TYPICAL_VARIANCE = 0.7
"""Of a feature. It sets the size at which a shard's mask outweighs its sampling error."""
_LEAST_PRECISION = 0.25


class Pooled(NamedTuple):
    """Estimates from all voting shards, for m features, c′ contrasts and q number columns.

    Attributes:
        shares: (c′,) the share of the patients in each contrast's class.
        mean: (m,) of φ.
        covariance: (m, m) of φ within a shard, over all classes.
        differences: (m, c′) δ, each class's mean of φ less that of the rest.
        precisions: (c′,) the sampling error of δ is the covariance within classes over this.
        difference_noise: (c′,) the variance that the masks add to each entry of δ.
        covariance_noise: the deviation that they add to each entry of `covariance` off its diagonal.
        mean_noise: the deviation that they add to `mean`.
        curvatures: (q, c′) like δ, for ψ.
        curvature_noise: (c′,) like `difference_noise`, for those.
        mean_slopes: (m, c′) the weighted mean of the shards' own M_k, in log odds.
    """

    shares: Floats
    mean: Floats
    covariance: Floats
    differences: Floats
    precisions: Floats
    difference_noise: Floats
    covariance_noise: float
    mean_noise: float
    curvatures: Floats
    curvature_noise: Floats
    mean_slopes: Floats

    @property
    def is_mostly_mask(self) -> bool:
        """Whether the masks blur the class differences more than sampling does."""
        return bool((self.difference_noise * self.precisions).mean() > 1)


def pool(updates: Updates, bounds: Bounds) -> Pooled:
    """Add up the updates that have a vote, of which there must be one.

    Without a mask each counts in full. With one, a shard counts as far as its patients outweigh its noise.
    """
    votes = updates.votes.astype(np.float64)
    levels = updates.extra["mask"]
    noise = bounds.deviations()
    counts = Counts.of(updates.class_counts, levels, bounds)
    patients = np.maximum(updates.class_counts.sum(axis=1), 1)
    shares, precisions = _expected_precisions(updates, patients, bounds)

    # Σ H_k M_k, over Σ w_k.
    sent = class_differences(updates)
    cross_variances = np.square(levels[:, None] * noise.cross)
    weights = votes[:, None] * _reliability(_TYPICAL_VARIANCE * precisions, cross_variances)
    totals = np.maximum(np.einsum("kc,kc->c", weights, precisions), _LEAST_PRECISION)
    squared_weights = np.square(weights)
    sampling = np.maximum(np.einsum("kc,kc->c", squared_weights, precisions), _LEAST_PRECISION)

    # T = R_k + 1.05 bbᵀ/w: each shard's own class difference goes back in, to leave room for the pooled one.
    product_variances = np.square(levels * noise.products) / 2
    product_weights = votes * _reliability(_TYPICAL_VARIANCE**2 * patients, product_variances)
    counted = product_weights @ patients
    product_weights /= counted
    factors = product_weights[:, None] * (SIMILAR_WEIGHT * contrast_overlap(len(totals)) / counts.precisions)
    flat = sent.transpose(1, 0, 2).reshape(sent.shape[1], -1)
    covariance = weighted_sum(product_weights, updates.scatter) + (flat * factors.ravel()) @ flat.T

    # A tiny shard was centred only in part, and by column sums whose noise shrank its variances.
    mean = product_weights @ updates.extra["column_sums"]
    uncentred = product_weights @ (patients * (1 - patients / counts.centring))
    shrinkage = product_weights @ (np.square(levels * noise.columns) / counts.centring)
    covariance += shrinkage * np.eye(len(mean)) - uncentred * np.outer(mean, mean)

    curvature = updates.extra["curvature"]
    squares_mean = curvature[:, :1] / counts.centring[:, None, None]
    curved = curvature[:, 1:] - squares_mean * counts.outcomes[:, :, None]
    return Pooled(
        shares=shares,
        mean=mean,
        covariance=covariance,
        differences=np.einsum("kc,kmc->mc", weights, sent) / totals,
        precisions=totals**2 / sampling,
        difference_noise=np.einsum("kc,kc->c", squared_weights, cross_variances) / totals**2,
        covariance_noise=float(np.sqrt(np.square(product_weights) @ product_variances)),
        mean_noise=float(np.linalg.norm(product_weights * levels) * noise.columns),
        curvatures=np.einsum("kc,kcq->qc", weights, curved) / totals,
        curvature_noise=np.square(levels) @ squared_weights * np.square(noise.cross_squares) / totals**2,
        mean_slopes=np.einsum("kc,kmc->mc", weights * patients[:, None], updates.metric) / totals,
    )


def weighted_sum(weights: Floats, arrays: Floats) -> Floats:
    """Σ_k weights[k] · arrays[k], as one product."""
    return (weights @ arrays.reshape(len(weights), -1)).reshape(arrays.shape[1:])


def _expected_precisions(updates: Updates, patients: Floats, bounds: Bounds) -> tuple[Floats, Floats]:
    """The (c′,) pooled class shares, and each shard's (k, c′) w = n₀n₁/n.

    A small shard's noisy counts say little, so its shares are drawn towards the pooled ones.
    """
    members = updates.class_counts[:, bounds.contrasts]
    variances = np.square(updates.extra["mask"] * bounds.deviations().outcomes)
    weights = updates.votes * _reliability(patients / 4, variances)
    counted = weights @ patients
    least = min((np.sqrt(np.square(weights) @ variances) + 0.01) / counted, 0.5)
    shares = np.clip(weights @ members / counted, least, 1 - least)
    expected_spread = _RATE_DEVIATION**2 * 4 * shares * (1 - shares)
    trust = _reliability(expected_spread * np.square(patients[:, None]), variances[:, None])
    own = np.clip(shares + trust * (members / patients[:, None] - shares), 0, 1)
    return shares, patients[:, None] * own * (1 - own)


def _reliability(signal: Floats, noise: Floats) -> Floats:
    """signal / (signal + noise), for variances; 1 where there is no noise."""
    return 1 - noise / np.maximum(signal + noise, 1e-300)
