"""An outsider compares the models from before and after a round (Chen et al. 2021, arXiv 2005.02205).

The question is whether a candidate, whose row the outsider knows, was erased in it or was never a patient.
A random forest learns the answer on the shadow erasures. Every feature is a cosine, so that what it learns
holds as the federation shrinks. An outsider who keeps every model can first smooth their noise away.
"""

from collections.abc import Hashable, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.model import CLIP, Model
from pateraser_fl.learning.rows import Rows
from simulations.attacks.population import Population, class_means
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.rounds import ErasureRound
from simulations.attacks.wiener import runs_of, smooth

_FEWEST_STRANGERS = 5  # a round, so that even single erasures give enough non-members for a ROC
_DRIFTS = (
    1e-3,
    1e-2,
    1e-1,
    1e6,
)  # tried as the variance of a true change over the noise's; the last is no noise
_RIDGE = 0.1  # keeps the covariance invertible


class Candidates(NamedTuple):
    """One round's candidates.

    Attributes:
        features: (n, features) for the forest.
        erased, rows: which of them were erased, and the rows of those and of the strangers.
        pulls, movement: (n, k) and (k,), from `Influence`.
        series: equal for rounds that follow each other.
    """

    features: Floats
    erased: Bools
    rows: tuple[Rows, Rows]
    pulls: Floats
    movement: Floats
    series: Hashable


class Influence:
    """A patient pulls a discriminant by their row times their residual, through the inverse covariance.

    It works in the coordinates of the first `model`, and with one discriminant for each class.
    """

    def __init__(self, known: Population, model: Model) -> None:
        self.known = known
        self._standardise = model.standardise
        points = model.standardise(known.rows.features)
        members = known.rows.labels[:, None] == np.unique(known.rows.labels)
        self._classes = np.unique(known.rows.labels)
        self._mean = points.mean(axis=0)
        self._shares = members.mean(axis=0)
        points -= self._mean
        self._covariance = points.T @ points / len(points) + _RIDGE * np.eye(len(self._mean))
        differences = points.T @ (members - self._shares) / len(points)
        self._slopes = np.linalg.solve(self._covariance, differences)
        self._differences = _unit(differences.T)

    def pulls(self, features: Floats, labels: Ints) -> Floats:
        points = self._standardise(features) - self._mean
        residuals = (labels[:, None] == self._classes) - self._shares - points @ self._slopes
        return self._across(residuals[..., None] * points[:, None]).reshape(len(points), -1)

    def position(self, model: Model) -> Floats:
        """The discriminants that the model's metric stretches, times the covariance."""
        stretched = _unit(self._slopes.T @ self.known.metric_of(model))
        return self._across(stretched @ self._covariance).ravel()

    def _across(self, vectors: Floats) -> Floats:
        """Without the part that only lengthens a discriminant, which a shaped metric does not show."""
        return vectors - self._differences * (vectors * self._differences).sum(axis=-1, keepdims=True)


def round_candidates(
    one: ErasureRound, strangers: Rows, influence: Influence, random: np.random.Generator
) -> Candidates:
    """The round's patients, beside at least as many of the `strangers`, who were never in the federation."""
    count = min(max(len(one.erased), _FEWEST_STRANGERS), len(strangers))
    others = strangers.take(random.choice(len(strangers), count, replace=False))
    before = one.models[0]
    after = one.models[1] or before
    rows = np.vstack([one.erased.features, others.features]), np.r_[one.erased.labels, others.labels]
    pulls = influence.pulls(*rows)
    movement = influence.position(before) - influence.position(after)
    features = np.column_stack(
        [change_features(before, after, *rows, influence.known), _cosine(pulls, movement)]
    )
    erased = np.arange(len(features)) < len(one.erased)
    return Candidates(features, erased, (one.erased, others), pulls, movement, one.outsider.series)


def with_likeness(candidates: Candidates, clue: Clue | None, decoder: Decoder) -> Candidates:
    """One more feature: how like the rebuilt row each is. Through it, an encoder's own arrays count too."""
    rows = np.nan_to_num(decoder.deviations(np.vstack([decoder.truth(part) for part in candidates.rows])))
    rebuilt = np.zeros(rows.shape[1]) if clue is None else np.nan_to_num(decoder.deviations(clue.values))
    likeness = _cosine(rows.clip(-CLIP, CLIP), rebuilt)
    return candidates._replace(features=np.column_stack([candidates.features, likeness]))


def outsider_roc(shadow: Sequence[Candidates], real: Sequence[Candidates], seed: int) -> Roc:
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(60, min_samples_leaf=8, random_state=seed % 2**32)
    forest.fit(np.vstack([one.features for one in shadow]), np.concatenate([one.erased for one in shadow]))
    scores = forest.predict_proba(np.vstack([one.features for one in real]))[:, 1]
    return measure_roc(scores.reshape(len(real), -1), np.array([one.erased for one in real]))


def smoothed_rocs(rounds: Sequence[Candidates], chosen: Bools) -> list[Roc]:
    """Each pull against the smoothed movement, in the `chosen` rounds.

    There are two ways for each of `_DRIFTS`: by their product, and by their cosine.
    """
    movements = np.array([one.movement for one in rounds])
    pulls = np.array([one.pulls for one in compress(rounds, chosen)])
    erased = np.array([one.erased for one in compress(rounds, chosen)])
    rocs = []
    for drift in _DRIFTS:
        smoothed = np.empty(movements.shape)
        for run in runs_of([one.series for one in rounds]):
            smoothed[run] = smooth(movements[run], np.full(movements[run].shape, drift), 1.0)[0]
        for left, right in ((pulls, smoothed), (_unit(pulls), _unit(smoothed))):
            rocs.append(measure_roc(np.einsum("tnk,tk->tn", left, right[chosen]), erased))
    return rocs


def change_features(before: Model, after: Model, rows: Floats, labels: Ints, known: Population) -> Floats:
    """For each candidate, how well the model's change points the way that losing them would move it."""
    points = known.standardise(rows)
    shift, stretch = known.scaling_of(before) - known.scaling_of(after)
    offset = np.where(np.isnan(rows), 0.0, points - known.standardise(before.centre))
    features = [_cosine(np.square(offset) - 1, stretch)]
    for columns in (known.binary, ~known.binary, shift != 0):
        values, vectors = np.linalg.eigh(known.covariance[np.ix_(columns, columns)])
        whiten = vectors / np.sqrt(values)
        features.append(_cosine(offset[:, columns] @ whiten, shift[columns] @ whiten))

    own, rest = class_means(known.points, known.rows.labels, labels)
    change, precision = known.metric_of(before) - known.metric_of(after), np.linalg.inv(known.covariance)
    change /= np.linalg.norm(change) or 1.0
    for basis in (np.eye(len(change)), precision):
        gap, towards = _unit((points - own) @ basis), _unit((own - rest) @ basis)
        pull = towards @ change
        across = pull - towards * (pull * towards).sum(axis=1, keepdims=True)
        features += [(gap @ change * gap).sum(axis=1), (gap * _unit(pull)).sum(axis=1)]
        features.append((gap * _unit(across)).sum(axis=1))
    return np.column_stack(features)


def _unit(vectors: Floats) -> Floats:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


def _cosine(vectors: Floats, direction: Floats) -> Floats:
    return _unit(vectors) @ _unit(direction)
