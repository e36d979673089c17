"""Eq. 14 at the server: from the pooled sums to the slopes M_A, shrunk as far as the evidence is scarce.

The constants are the same for every table, and were chosen on validation patients.
"""

from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.learning.local_metric import contrast_overlap
from pateraser_fl.learning.pooling import Pooled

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
    variances = np.maximum(variances, _EIGENVALUE_FLOOR * np.sqrt(len(pull)) * pooled.covariance_noise + 1e-9)
    trusted = directions * (variances / (variances + precision * mask_variance))
    hessian = (trusted * (precision * variances)) @ directions.T
    slopes, clear = _shrunk(hessian, trusted @ (directions.T @ pull), groups)

    chance = _SAMPLING_MULTIPLE / precision + (_MASK_MULTIPLE if clear else _DROWNED_MULTIPLE) * mask_variance
    return Discriminant(slopes / scaling, pooled.precisions / pooled.precisions.sum(), chance, clear)


def _within_covariance(pooled: Pooled) -> Floats:
    """The covariance within classes, shrunk towards its diagonal as far as masks and few patients blur it."""
    covariance = pooled.covariance.copy()
    noise = pooled.covariance_noise**2
    variances = np.maximum(covariance.diagonal(), np.sqrt(2 * noise) + 1e-12)

    expected = _USUAL_CORRELATION**2 * np.outer(variances, variances)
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
        determined = pull.shape[1] * np.maximum(1 - ridges * np.einsum("ij,ij->j", root, root), 0)
        freedom = determined.sum()
        if step == 0:  # by chance alone, pull · slopes has mean `freedom` and at most twice that variance
            clear = bool(np.vdot(pull, slopes) > freedom + _CHANCE_DEVIATIONS * np.sqrt(2 * freedom))
        squares = np.einsum("mc,mc->m", slopes, slopes)
        common = (freedom + _COMMON_PRIOR) / (squares.sum() + _COMMON_PRIOR / _FIRST_RIDGE)
        own = np.bincount(groups, determined) + _OWN_PRIOR
        ridges = (own / (np.bincount(groups, squares) + _OWN_PRIOR / common))[groups] + _LEAST_RIDGE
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
