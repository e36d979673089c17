"""The server's side of method `exact`: Eq. 14, from the shards' updates to the model's matrix.

1. `pool` adds up the voting shards' R_k and H_k M_k, and the noise that their masks leave.
2. `pooled_discriminant` solves for the slopes M_A, shrunk as far as the evidence is scarce.
3. `evidence_metric` or `fixed_metric` shapes the slopes into a metric.

The constants are the same for every table, and were chosen on validation patients.
"""

from typing import Literal, NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.learning.update import Updates
from pateraser_fl.methods.exact.local import (
    SIMILAR_WEIGHT,
    Bounds,
    Counts,
    class_differences,
    contrast_overlap,
)

# Of the pooling
_RATE_DEVIATION = 0.15
"""How far a shard's class shares are expected to lie from the federation's."""
_TYPICAL_VARIANCE = 0.7
"""Of a feature. It sets the size at which a shard's mask outweighs its sampling error."""
_LEAST_PRECISION = 0.25

# Of the discriminant
_USUAL_CORRELATION = 0.05
"""Two features are expected to correlate by about this much, unless their covariance stands out."""
_EVIDENT = 3.0
"""A covariance stands out at this many deviations of the masks' noise."""
_EIGENVALUE_FLOOR = 0.2
"""Times √m and the noise in one covariance: the least variance that any direction is believed to have."""
_LEAST_WITHIN = 0.05
"""The share of a feature's variance that is left within the classes, however well it separates them."""
_PRECISION_A_FEATURE = 0.5
"""Covariances are halved at this much Σ w_k a feature: few patients fit them by chance."""
_FIRST_RIDGE = 30.0
"""Λ before the evidence is seen: a column is expected to move the log odds by about 1/√30 a spread."""
_LEAST_RIDGE = 10.0
"""Always added to Λ: where the classes barely overlap, the evidence would let the slopes grow unchecked."""
_STEPS = 3
"""How often the ridges are estimated again."""
_COMMON_PRIOR = 1.0
"""In well-determined slopes: how firmly the common ridge holds to the first."""
_OWN_PRIOR = 0.5
"""The same for a group's ridge, which holds to the common one."""
_CHANCE_DEVIATIONS = 2.5
"""Evidence counts as clear this many standard deviations above what chance gives."""
_SAMPLING_MULTIPLE = 3.0
"""The metric's floor allows for this many times the variance that sampling gives a class difference."""
_MASK_MULTIPLE = 0.6
"""The same for the masks."""
_DROWNED_MULTIPLE = 6.0
"""And where the evidence is not clear, so that the metric falls back towards Euclidean distance."""

# Of the shaping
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
    votes = updates.arrays["votes"]
    levels = updates.mask
    noise = bounds.noise
    counts = Counts.of(updates.class_counts, levels, bounds)
    patients = np.maximum(updates.class_counts.sum(axis=1), 1)
    shares, precisions = _expected_precisions(updates, patients, bounds)

    # Centring brings in the noise of the column sums, as far as a shard's classes stray from the schema's.
    imbalance = counts.outcomes / counts.centring[:, None]
    cross_variances = np.square(levels[:, None] * np.hypot(noise.cross, imbalance * noise.columns))
    curved_variances = np.square(
        levels[:, None] * np.hypot(noise.cross_squares, imbalance * noise.squares)
    )

    # Σ H_k M_k, over Σ w_k.
    sent = updates.by_shard(class_differences)
    weights = votes[:, None] * _reliability(_TYPICAL_VARIANCE * precisions, cross_variances)
    squared_weights = np.square(weights)
    totals = np.maximum(_over_shards(weights, precisions), _LEAST_PRECISION)
    sampling = np.maximum(_over_shards(squared_weights, precisions), _LEAST_PRECISION)
    squared_totals = totals**2

    # T = R_k + 1.05 bbᵀ/w: each shard's own class difference goes back in, to leave room for the pooled one.
    product_variances = np.square(levels * noise.products) / 2
    product_weights = votes * _reliability(_TYPICAL_VARIANCE**2 * patients, product_variances)
    product_weights /= product_weights @ patients
    between = SIMILAR_WEIGHT * contrast_overlap(len(totals)) / counts.precisions
    factors = product_weights[:, None] * between
    n_features = sent.shape[1]
    flat = sent.transpose(1, 0, 2).reshape(n_features, -1)
    scatter = product_weights @ updates.scatter.reshape(len(votes), -1)
    covariance = scatter.reshape(n_features, -1) + (flat * factors.ravel()) @ flat.T

    # A tiny shard was centred only in part, and by column sums whose noise shrank its variances.
    mean = product_weights @ updates.column_sums
    uncentred = product_weights @ (patients * (1 - patients / counts.centring))
    shrinkage = product_weights @ (np.square(levels * noise.columns) / counts.centring)
    covariance += shrinkage * np.eye(n_features) - uncentred * (mean[:, None] * mean)

    # The class differences in ψ, centred like those in φ.
    squares_mean = updates.curvature[:, :1] / counts.centring[:, None, None]
    curved = updates.curvature[:, 1:] - squares_mean * counts.outcomes[:, :, None]
    return Pooled(
        shares=shares,
        mean=mean,
        covariance=covariance,
        differences=np.einsum("kc,kmc->mc", weights, sent) / totals,
        precisions=squared_totals / sampling,
        difference_noise=_over_shards(squared_weights, cross_variances) / squared_totals,
        covariance_noise=float(np.sqrt(np.square(product_weights) @ product_variances)),
        mean_noise=float(np.linalg.norm(product_weights * levels) * noise.columns),
        curvatures=np.einsum("kc,kcq->qc", weights, curved) / totals,
        curvature_noise=_over_shards(squared_weights, curved_variances) / squared_totals,
        mean_slopes=np.einsum("kc,kmc->mc", weights * patients[:, None], updates.metric) / totals,
    )


def _over_shards(weights: Floats, values: Floats) -> Floats:
    """(c′,) the weighted sum of (k, c′) values."""
    return np.einsum("kc,kc->c", weights, values)


def _expected_precisions(
    updates: Updates, patients: Floats, bounds: Bounds
) -> tuple[Floats, Floats]:
    """The (c′,) pooled class shares, and each shard's (k, c′) w = n₀n₁/n.

    A small shard's noisy counts say little, so its shares are drawn towards the pooled ones.
    """
    members = updates.class_counts[:, bounds.contrasts]
    variances = np.square(updates.mask * bounds.noise.outcomes)
    weights = updates.arrays["votes"] * _reliability(patients / 4, variances)
    counted = weights @ patients
    least = min((np.sqrt(np.square(weights) @ variances) + 0.01) / counted, 0.5)
    shares = (weights @ members / counted).clip(least, 1 - least)

    sizes = patients[:, None]
    expected_spread = _RATE_DEVIATION**2 * 4 * shares * (1 - shares)
    trust = _reliability(expected_spread * np.square(sizes), variances[:, None])
    own = (shares + trust * (members / sizes - shares)).clip(0, 1)
    return shares, sizes * own * (1 - own)


def _reliability(signal: Floats, noise: Floats) -> Floats:
    """signal / (signal + noise), for variances; 1 where there is no noise."""
    return 1 - noise / np.maximum(signal + noise, 1e-300)


class Discriminant(NamedTuple):
    """The pooled discriminant of m features, for c′ contrasts.

    Attributes:
        slopes: (m, c′) M_A, which approximates each feature's effect on the log odds.
        shares: (c′,) each contrast's share of the weights, so that a very rare class cannot drown the rest.
        chance: the separation that noise may show in one feature.
        clear: whether the classes differ by more than chance would show.
    """

    slopes: Floats
    shares: Floats
    chance: float
    clear: bool

    @property
    def directions(self) -> Floats:
        """(m, c′) the slopes, weighted by their shares."""
        return self.slopes * np.sqrt(self.shares)


def pooled_discriminant(pooled: Pooled, groups: Ints) -> Discriminant:
    """M_A = (Σ R_k + Λ)⁻¹ Σ H_k M_k, with the server's ridges Λ for the shards'.

    Σ R_k enters as w times the covariance within classes, so that M_A is in log odds.

    Args:
        groups: (m,) features with one number share a ridge.
    """
    # So scaled, every contrast has the noise of one of typical precision, and one inverse serves them all.
    precision = float(pooled.precisions.mean())
    scaling = np.sqrt(pooled.precisions / precision)
    pull = precision * pooled.differences * scaling
    mask_variance = float((pooled.difference_noise * np.square(scaling)).mean())

    # Sampling error follows the covariance, but the masks blur all directions alike. So a direction in which
    # the patients hardly vary holds little but mask, and counts for less.
    variances, directions = np.linalg.eigh(_within_covariance(pooled))
    floor = _EIGENVALUE_FLOOR * np.sqrt(len(pull)) * pooled.covariance_noise + 1e-9
    variances = np.maximum(variances, floor)
    trusted = directions * (variances / (variances + precision * mask_variance))
    hessian = (trusted * (precision * variances)) @ directions.T
    slopes, clear = _shrunk(hessian, trusted @ (directions.T @ pull), groups)

    mask_multiple = _MASK_MULTIPLE if clear else _DROWNED_MULTIPLE
    return Discriminant(
        slopes=slopes / scaling,
        shares=pooled.precisions / pooled.precisions.sum(),
        chance=_SAMPLING_MULTIPLE / precision + mask_multiple * mask_variance,
        clear=clear,
    )


def _within_covariance(pooled: Pooled) -> Floats:
    """The covariance within classes, shrunk towards its diagonal as far as masks and few patients blur it."""
    covariance = pooled.covariance.copy()
    noise = pooled.covariance_noise**2
    variances = np.maximum(covariance.diagonal(), np.sqrt(2 * noise) + 1e-12)

    expected = _USUAL_CORRELATION**2 * (variances[:, None] * variances)
    expected += np.maximum(np.square(covariance) - _EVIDENT**2 * noise, 0)
    covariance *= expected / (expected + noise)
    np.fill_diagonal(covariance, variances)

    # Take the pooled class difference out, as far as it exceeds chance.
    differences = pooled.differences
    by_chance = variances.sum() / pooled.precisions + len(variances) * pooled.difference_noise
    real = 1 - by_chance / np.maximum(np.square(differences).sum(axis=0), by_chance)
    weights = real * pooled.shares * (1 - pooled.shares) * contrast_overlap(len(real))
    covariance -= (differences * weights) @ differences.T
    variances = np.maximum(covariance.diagonal(), _LEAST_WITHIN * variances)

    precision = pooled.precisions.mean()
    covariance *= precision / (precision + _PRECISION_A_FEATURE * len(variances))
    np.fill_diagonal(covariance, variances)
    return covariance


def _shrunk(hessian: Floats, pull: Floats, groups: Ints) -> tuple[Floats, bool]:
    """Solve (hessian + Λ) M = pull for a diagonal Λ that the evidence sets, and say if that beats chance.

    This is MacKay's evidence approximation, with one prior variance for each group of features: a group's
    ridge is the number of its slopes that the data determine, over their sum of squares. So features that
    show no more than noise shrink together, and strong ones are let go.
    """
    ridges = np.full(len(pull), _FIRST_RIDGE)
    for step in range(_STEPS + 1):
        root = _inverse_root(hessian, ridges)
        slopes = root.T @ (root @ pull)
        variances = np.einsum("ij,ij->j", root, root)
        determined = pull.shape[1] * np.maximum(1 - ridges * variances, 0)
        freedom = determined.sum()
        # By chance alone, pull · slopes has mean `freedom` and at most twice that variance.
        if step == 0:
            clear = bool(
                np.vdot(pull, slopes) > freedom + _CHANCE_DEVIATIONS * np.sqrt(2 * freedom)
            )
        if step == _STEPS:
            break
        squares = np.einsum("mc,mc->m", slopes, slopes)
        common = (freedom + _COMMON_PRIOR) / (squares.sum() + _COMMON_PRIOR / _FIRST_RIDGE)
        group_freedom = np.bincount(groups, determined) + _OWN_PRIOR
        group_squares = np.bincount(groups, squares) + _OWN_PRIOR / common
        ridges = (group_freedom / group_squares)[groups] + _LEAST_RIDGE
    return slopes, clear


def _inverse_root(hessian: Floats, ridges: Floats) -> Floats:
    """The triangular T for which TᵀT is the inverse of hessian + diag(ridges)."""
    from scipy.linalg.lapack import dpotrf, dtrtri  # a quarter of the cost of numpy's inverse

    matrix = hessian.copy()
    matrix.flat[:: len(matrix) + 1] += ridges
    factor, failed = dpotrf(matrix.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The covariance within classes is not positive definite.")
    return np.asarray(dtrtri(factor, lower=True, overwrite_c=True)[0])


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
    diagonal = linear.diagonal() + _CURVATURE * curvature + floor
    return symmetric_root(linear + np.diag(diagonal))


def fixed_metric(directions: Floats, contrast: Literal["fixed", "off"]) -> Floats:
    """The root of L plus a floor that is a fixed share of its largest eigenvalue, whatever the evidence."""
    linear = directions @ directions.T
    largest = np.linalg.norm(directions, 2) ** 2 or 1.0
    return symmetric_root(linear + _FIXED_FLOORS[contrast] * largest * np.eye(len(linear)))


def symmetric_root(squared: Floats) -> Floats:
    """The symmetric root of a (d, d) matrix, scaled so that its square has the identity's trace."""
    values, vectors = np.linalg.eigh(squared)
    matrix = (vectors * np.sqrt(values / values.mean())) @ vectors.T
    return (matrix + matrix.T) / 2
