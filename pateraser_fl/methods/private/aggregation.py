"""The server's side of method `private`: a matrix from noisy class means. None where noise hides them."""

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.learning.update import Updates
from pateraser_fl.methods.exact.aggregation import symmetric_root
from pateraser_fl.methods.paper.closed_form import gradient_weighted, vote_weights
from pateraser_fl.methods.private.moments import Description, class_scatter

_LEAST_USEFUL = 0.9
"""M_A's largest eigenvalue falls below this only where no direction separates the classes."""
_FALSE_ALARMS = 0.01
"""How often noise alone is taken for a difference between the classes."""
_EFFECT_VARIANCES = np.geomspace(1e-3, 1, 7)
"""Of a class's standardised mean: from a column that hardly matters to one that separates the classes."""
_EM_STEPS = 20
"""Few enough that the mixture keeps some weight on every variance."""
_LEAST_VARIANCE = 0.1
"""A 0/1 column counts as at least this variable (a prevalence of 2.6%), since its prevalence is noisy."""
_FLOOR = 0.02
"""The share of the mean weight that every column keeps, even without noise."""


def from_metrics(updates: Updates) -> Floats | None:
    """Eq. 14 on the shards' R_k and M_k. A shard's weight is its patients outside its largest class."""
    weights = vote_weights(updates)
    if not weights.any():
        return None
    return fixed_contrast(gradient_weighted(updates, weights))


def from_moments(pooled: Description, binary: Bools) -> Floats | None:
    """The matrix for all shards' moments. Columns count as independent: noise would drown covariances.

    The matrix's square is the scatter of the shrunk class means, plus a diagonal of each column's expected
    squared effect and of its noise, below which an effect cannot be ruled out.
    """
    means = pooled.means[pooled.present]
    errors = pooled.errors[pooled.present]
    if len(means) < 2 or not _classes_differ(means, errors):
        return None
    binomial = np.maximum(4 * pooled.centre * (1 - pooled.centre), _LEAST_VARIANCE)
    variances = np.where(binary, binomial, 1.0)
    noise = np.square(errors).mean(axis=0)
    shrunk, squares = _posterior(means - means.mean(axis=0), noise, variances)
    weights = 2 * (squares + _FLOOR * squares.mean() + noise * variances)
    return symmetric_root(np.diag(weights) - class_scatter(shrunk))


def _posterior(gaps: Floats, noise: Floats, variances: Floats) -> tuple[Floats, Floats]:
    """The (c, d) mean and the (d,) mean square of the true gaps between class means, by empirical Bayes.

    A column's gaps are normal, with its variance times one of `_EFFECT_VARIANCES`; EM fits their mixture.
    """
    freedom = len(gaps) - 1
    prior = _EFFECT_VARIANCES[:, None] * variances
    observed = np.square(gaps).sum(axis=0) / freedom
    total = prior + noise
    log_likelihood = -freedom / 2 * (np.log(total) + observed / total)
    likelihood = np.exp(log_likelihood - log_likelihood.max(axis=0))
    mixture = np.ones((len(prior), 1))
    for _ in range(_EM_STEPS):
        chances = mixture * likelihood
        chances /= chances.sum(axis=0)
        mixture = chances.mean(axis=1, keepdims=True)
    kept = prior / total
    shrinkage = chances * kept
    squares = shrinkage * (kept * observed + noise)
    return gaps * shrinkage.sum(axis=0), squares.sum(axis=0)


def _classes_differ(means: Floats, errors: Floats) -> bool:
    """Whether the (c, d) class means differ by more than their noise explains, by a χ² test."""
    from scipy.special import chdtri

    precision = errors**-2
    freedom = (len(means) - 1) * means.shape[1]
    gaps = means - np.average(means, axis=0, weights=precision)
    statistic = (precision * np.square(gaps)).sum()
    return bool(statistic >= chdtri(freedom, _FALSE_ALARMS))


def fixed_contrast(matrix: Floats, largest: float = 2.0) -> Floats | None:
    """Rescale a symmetric matrix's eigenvalues to median 1, maximum `largest` and minimum 1 / `largest`.

    None where no direction helps, so that the step would only amplify noise.
    """
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    middle = np.median(values)
    if values[-1] < _LEAST_USEFUL or values[-1] - middle < 1e-9 or middle <= 0:
        return None
    power = np.log(largest) / np.log(values[-1] / middle)
    stretched = np.maximum(values / middle, 0.0) ** power
    return (vectors * np.maximum(stretched, 1 / largest)) @ vectors.T
