"""The per-patient likelihood-ratio attack (Carlini et al. 2022, arXiv 2112.03570) on a published model.

A metric has no loss to read off, so each patient gets a few statistics of the model instead. Gaussians are
fitted to them over the shadow models with and without that patient, and the score is their log ratio.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pateraser_fl import Model
from pateraser_fl.arrays import Bools, Floats, Ints
from simulations.attacks.population import Population, centred, class_means

_MOST_ENTRIES = 4096  # of a wide matrix, so that the shadows' statistics fit in memory
_CLAMP = 4.0  # standard deviations, so that one extreme statistic cannot decide a score
_SHRINKAGE = 0.05  # keeps the covariance of correlated statistics invertible


class ModelStatistics(NamedTuple):
    """What the attack keeps of one model.

    Attributes:
        fit: (targets, statistics) how the model treats each target.
        matrix: the model's own numbers, from which the shadows teach one more statistic.
    """

    fit: Floats
    matrix: Floats


def model_statistics(model: Model, pool: Population, targets: Ints) -> ModelStatistics:
    """The statistics of a model for the pool's patients at the positions `targets`."""
    labels = pool.rows.labels
    mapped = centred(model.transform(pool.rows.features))
    mapped /= np.sqrt(np.mean(mapped**2)) or 1.0
    means = class_means(mapped, labels, labels[targets])
    to_own, to_rest = np.square(mapped[targets] - means).sum(axis=2)
    centre, spread = pool.scaling_of(model)
    fit = (
        np.log1p(to_own),
        np.log1p(to_rest),
        to_rest - to_own,
        pool.points[targets] @ np.linalg.solve(pool.covariance, centre),
        centred(pool.points**2)[targets] @ spread,
    )
    matrix = pool.metric_of(model)
    entries = matrix[np.triu_indices_from(matrix)] / (matrix.trace() or 1.0)
    step = 1 + len(entries) // _MOST_ENTRIES
    return ModelStatistics(np.column_stack(fit), entries[::step])


def log_likelihood_ratios(models: Sequence[ModelStatistics], member: Bools) -> Floats:
    """(trials, targets) scores, high for a member.

    Args:
        models: first the shadows, then the trials.
        member: (shadows, targets) which targets each shadow was trained with.
    """
    shadows = len(member)
    fit, matrix = map(np.array, zip(*models, strict=True))
    learned = _ridge(_scaled(matrix, shadows), member)
    statistics = _scaled(np.dstack([fit, learned]), shadows)
    known, asked = np.split(statistics, [shadows])

    # For each target, Fisher's discriminant between the shadows with and without them.
    inside = _mean_where(member, known)
    outside = _mean_where(~member, known)
    rest = known - np.where(member[..., None], inside, outside)
    covariance = np.einsum("wts,wtu->tsu", rest, rest) / shadows
    covariance += _SHRINKAGE * np.eye(rest.shape[2])
    direction = np.linalg.solve(covariance, (inside - outside)[..., None])
    return np.einsum("wts,ts->wt", asked - (inside + outside) / 2, direction[..., 0])


def _mean_where(chosen: Bools, statistics: Floats) -> Floats:
    """For each target, the mean of their (shadows, targets, s) statistics over the `chosen` shadows."""
    counts = chosen.sum(axis=0).clip(1)
    return np.einsum("wt,wts->ts", chosen, statistics) / counts[:, None]


def _scaled(numbers: Floats, shadows: int) -> Floats:
    """In the units of the first `shadows` rows. What varies only by rounding error becomes 0."""
    mean = numbers[:shadows].mean(axis=0)
    spread = numbers[:shadows].std(axis=0)
    spread[spread <= 1e-10] = np.inf
    return np.clip((numbers - mean) / spread, -_CLAMP, _CLAMP)


def _ridge(numbers: Floats, member: Bools) -> Floats:
    """Each target's membership regressed on a model's numbers. A shadow is left out of its own fit."""
    shadows = len(member)
    known, asked = np.split(numbers, [shadows])
    signs = member - 0.5
    kernel = known @ known.T
    penalty = max(kernel.trace() / shadows, 1.0)
    inverse = np.linalg.inv(kernel + penalty * np.eye(shadows))
    dual = inverse @ signs
    left_out = signs - dual / np.diag(inverse)[:, None]
    return np.vstack([left_out, asked @ known.T @ dual])
