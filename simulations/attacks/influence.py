"""An outsider who keeps every model smooths its movements, and sets them against a patient's influence.

A patient pulls a discriminant by their row times their residual, through the inverse covariance. Any metric
that stretches what separates the classes shows that pull.
"""

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.model import Model
from simulations.attacks.population import Population, unit
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.wiener import runs_of, smooth

_DRIFTS = (1e-4, 1e-3, 1e-2, 1e-1, 1e6)
"""Tried as the variance of a true change over that of the noise. The last stands for no noise."""
_RIDGE = 0.1  # keeps the covariance invertible


class Movement(NamedTuple):
    """One round.

    Attributes:
        series: equal for rounds that follow each other.
        change: (k,) `Influence.position` before less after.
        pulls, erased: (n, k) for each candidate, and which of them were erased.
    """

    series: Hashable
    change: Floats
    pulls: Floats
    erased: Bools


class Influence:
    """Pulls and positions in the coordinates of the first `model`, with a discriminant for each contrast."""

    def __init__(self, known: Population, model: Model) -> None:
        self.known = known
        self._model = model
        classes = np.unique(known.rows.labels)
        self._classes = classes[1:] if len(classes) == 2 else classes
        members = known.rows.labels[:, None] == self._classes
        self._shares = members.mean(axis=0)

        points = model.standardise(known.rows.features)
        self._mean = points.mean(axis=0)
        points -= self._mean
        self._covariance = points.T @ points / len(points) + _RIDGE * np.eye(len(self._mean))
        differences = points.T @ (members - self._shares) / len(points)
        self._slopes = np.linalg.solve(self._covariance, differences)
        self._differences = unit(differences.T)

    def pulls(self, features: Floats, labels: Ints) -> Floats:
        """(n, k) how each row moves `position`, up to one factor."""
        points = self._model.standardise(features) - self._mean
        residuals = (labels[:, None] == self._classes) - self._shares - points @ self._slopes
        return self._across(residuals[..., None] * points[:, None]).reshape(len(points), -1)

    def position(self, model: Model) -> Floats:
        """(k,) the discriminants that the model's metric stretches, times the covariance."""
        stretched = unit(self._slopes.T @ self.known.metric_of(model))
        return self._across(stretched @ self._covariance).ravel()

    def _across(self, vectors: Floats) -> Floats:
        """Without the part that only lengthens a discriminant, which a shaped metric does not show."""
        return vectors - self._differences * (vectors * self._differences).sum(axis=-1, keepdims=True)


def smoothed_rocs(rounds: Sequence[Movement], chosen: Bools) -> list[Roc]:
    """Who was erased in the `chosen` rounds. For each of `_DRIFTS`, by a product and by a cosine."""
    pulls = np.array([one.pulls for one in compress(rounds, chosen)])
    erased = np.array([one.erased for one in compress(rounds, chosen)])
    rocs = []
    for drift in _DRIFTS:
        changes = _smoothed(rounds, drift)[chosen]
        for left, right in ((pulls, changes), (unit(pulls), unit(changes))):
            rocs.append(measure_roc(np.einsum("tnk,tk->tn", left, right), erased))
    return rocs


def smoothed_weights(
    taught: Sequence[Movement], shadow: Bools, rounds: Sequence[Movement], known_pulls: Floats
) -> Floats | None:
    """(rounds, n) the probability that a round's one patient is each of n known ones.

    A smoothed change is taken to be a multiple of the pull, plus normal noise. The `shadow` rounds of
    `taught` give the multiple, the noise and the drift. None if the model does not follow their pulls.
    """
    from scipy.special import softmax
    from sklearn.covariance import ledoit_wolf

    pulls = np.array([one.pulls[one.erased][0] for one in compress(taught, shadow)])
    drift = max(_DRIFTS, key=lambda one: unit(_smoothed(taught, one)[shadow].ravel()) @ pulls.ravel())
    changes = _smoothed(taught, drift)[shadow]
    if np.vdot(changes, pulls) <= 0:
        return None
    factor = np.vdot(changes, pulls) / np.vdot(pulls, pulls)
    precision = np.linalg.pinv(ledoit_wolf(changes / factor - pulls)[0], hermitian=True)
    weighted = known_pulls @ precision
    fits = _smoothed(rounds, drift) / factor @ weighted.T - (weighted * known_pulls).sum(axis=1) / 2
    return np.asarray(softmax(fits, axis=1))


def _smoothed(rounds: Sequence[Movement], drift: float) -> Floats:
    changes = np.array([one.change for one in rounds])
    for run in runs_of([one.series for one in rounds]):
        changes[run] = smooth(changes[run], np.full(changes[run].shape, drift), 1.0)[0]
    return changes
