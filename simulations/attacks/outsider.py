"""An outsider's attacks on the published models.

The question is whether a candidate, whose row the outsider knows, was erased in a round or was never a
patient. With the models from before and after, a random forest learns the answer on the shadow erasures
(Chen et al. 2021, arXiv 2005.02205). Its features are cosines, so what it learns holds as the federation
shrinks.

With every model, the outsider smooths their movements and sets them against a candidate's pull. A patient
pulls a discriminant by their row times their residual, through the inverse covariance, and any metric that
stretches what separates the classes shows that.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pateraser_fl import Rows
from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.model import CLIP, Model
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.methods.exact.local import martingale_residuals
from simulations.attacks.population import class_means, ridged_covariance, unit
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.rounds import ErasureRound
from simulations.attacks.wiener import runs_of, smooth

_DRIFTS = (1e-4, 1e-3, 1e-2, 1e-1, 1e6)
"""Tried as the variance of a true change over that of the noise. The last stands for no noise."""


class Lineups(NamedTuple):
    """For each of t rounds, n candidates: first the erased patients, then strangers.

    Attributes:
        series: (t,) equal for rounds that follow each other.
        shadow: (t,) whether the outsider is told who was erased.
        change: (t, k) the model's position before, less after.
        erased: (t, n) the truth.
        rows: (t, n, d + c) in the form of a clue.
        pulls: (t, n, k) how each candidate moves that position.
        features: (t, n, f) for the forest.
    """

    series: Ints
    shadow: Bools
    change: Floats
    erased: Bools
    rows: Floats
    pulls: Floats
    features: Floats

    def smoothed(self, drift: float) -> Floats:
        """(t, k) the changes after a Wiener filter."""
        changes = self.change.copy()
        for run in runs_of(self.series):
            drifts = np.full_like(changes[run], drift)
            changes[run], _ = smooth(changes[run], drifts, 1.0)
        return changes


class Outsider:
    """Knows the decoder's population, and works in the coordinates of the first `model`."""

    def __init__(self, decoder: Decoder, model: Model, scale: Scale) -> None:
        known = decoder.known
        self._known = known
        self._decoder = decoder
        self._model = model
        self._scale = scale

        # A discriminant for each contrast between the classes.
        classes = np.unique(known.rows.labels)
        self._classes = classes[1:] if len(classes) == 2 else classes
        members = self._outcomes(known.rows)
        self._shares = members.mean(axis=0)
        points = model.standardise(known.rows.features)
        self._mean = points.mean(axis=0)
        points -= self._mean
        self._covariance = ridged_covariance(points)
        differences = points.T @ (members - self._shares) / len(points)
        self._slopes = np.linalg.solve(self._covariance, differences)
        self._differences = unit(differences.T)

    def line_up(
        self,
        played: ErasureRound,
        strangers: Rows,
        shadow: bool,
    ) -> tuple[object, ...]:
        """One round's entry in each field of `Lineups`. The `strangers` were never in the federation."""
        before, after = played.models
        values = np.vstack([played.erased.features, strangers.features])
        labels = np.append(played.erased.labels, strangers.labels)
        change = self._position(before) - self._position(after)
        pulls = np.vstack([self._pulls(played.erased), self._pulls(strangers)])
        features = self._change_features(before, after, values, labels)
        return (
            played.outsider.series[0],
            shadow,
            change,
            np.arange(len(labels)) < len(played.erased),
            np.vstack([self._decoder.truth(played.erased), self._decoder.truth(strangers)]),
            pulls,
            np.column_stack([*features, _cosine(pulls, change)]),
        )

    def with_likeness(self, lineups: Lineups, clues: Sequence[Clue]) -> Lineups:
        """One more feature: each candidate's likeness to the rebuilt row, so that an encoder counts."""
        likeness = []
        for rows, clue in zip(lineups.rows, clues, strict=True):
            candidates = np.nan_to_num(self._decoder.deviations(rows))
            rebuilt = np.nan_to_num(self._decoder.deviations(clue.values))
            likeness.append(_cosine(candidates.clip(-CLIP, CLIP), rebuilt))
        return lineups._replace(features=np.dstack([lineups.features, likeness]))

    def likeliest(self, taught: Lineups, lineups: Lineups) -> list[Clue]:
        """The smoothing attack's guess at each round's one patient: known patients, weighed by likelihood.

        A smoothed change is taken to be a multiple of the pull, plus normal noise. The shadow rounds of
        `taught` give the multiple, the noise and the drift. Empty if the model does not follow their pulls.
        """
        from scipy.special import softmax
        from sklearn.covariance import ledoit_wolf

        shadow = taught.shadow
        pulls = taught.pulls[shadow, 0]
        smoothed = {drift: taught.smoothed(drift)[shadow] for drift in _DRIFTS}
        drift = max(smoothed, key=lambda drift: np.vdot(unit(smoothed[drift].ravel()), pulls))
        changes = smoothed[drift]
        agreement = np.vdot(changes, pulls)
        if agreement <= 0:
            return []
        factor = agreement / np.vdot(pulls, pulls)
        noise, _ = ledoit_wolf(changes / factor - pulls)

        known = self._known.rows
        known_pulls = self._pulls(known)
        weighted = known_pulls @ np.linalg.pinv(noise, hermitian=True)
        fits = lineups.smoothed(drift) / factor @ weighted.T - np.vecdot(weighted, known_pulls) / 2
        return self._decoder.likeliest(softmax(fits, axis=1), known)

    def _outcomes(self, rows: Rows) -> Floats:
        """(n, c′) what a discriminant is fitted to: class indicators, or events less those expected."""
        if rows.times is None:
            return np.equal(rows.labels[:, None], self._classes).astype(float)
        return martingale_residuals(rows, self._scale)[:, None]

    def _pulls(self, rows: Rows) -> Floats:
        """(n, k) how each row moves `_position`, up to one factor."""
        points = self._model.standardise(rows.features) - self._mean
        residuals = self._outcomes(rows) - self._shares - points @ self._slopes
        pulls = _across(residuals[..., None] * points[:, None], self._differences)
        return pulls.reshape(len(points), -1)

    def _position(self, model: Model) -> Floats:
        """(k,) the discriminants that the model's metric stretches, times the covariance.

        What only lengthens a discriminant is left out, since a shaped metric does not show it.
        """
        stretched = unit(self._slopes.T @ self._known.metric_of(model))
        return _across(stretched @ self._covariance, self._differences).ravel()

    def _change_features(
        self,
        before: Model,
        after: Model,
        values: Floats,
        labels: Ints,
    ) -> list[Floats]:
        """For each candidate, how well the model's change points the way that losing them would move it."""
        known = self._known
        points = known.standardise(values)

        # The change in the scaling.
        shift, stretch = known.scaling_of(before) - known.scaling_of(after)
        offset = points - known.standardise(before.centre)
        offset[np.isnan(values)] = 0.0
        features = [_cosine(offset**2 - 1, stretch)]
        for columns in (known.binary, ~known.binary, shift != 0):
            variances, directions = np.linalg.eigh(known.covariance[columns][:, columns])
            whiten = directions / np.sqrt(variances)
            features.append(_cosine(offset[:, columns] @ whiten, shift[columns] @ whiten))

        # The change in the metric.
        own, rest = class_means(known.points, known.rows.labels, labels)
        change = known.metric_of(before) - known.metric_of(after)
        change /= np.linalg.norm(change) or 1.0
        for basis in (np.eye(len(change)), np.linalg.inv(known.covariance)):
            gap = unit((points - own) @ basis)
            towards = unit((own - rest) @ basis)
            pull = towards @ change
            for direction in (gap @ change, unit(pull), unit(_across(pull, towards))):
                features.append(np.vecdot(gap, direction))
        return features


def forest_roc(taught: Lineups, lineups: Lineups, seed: int) -> Roc:
    """Who was erased in the scored rounds of `lineups`, by a forest learned on the shadows of `taught`."""
    from sklearn.ensemble import RandomForestClassifier

    forest = RandomForestClassifier(60, min_samples_leaf=8, random_state=seed % 2**32)
    shadow = taught.shadow
    forest.fit(np.concatenate(taught.features[shadow]), taught.erased[shadow].ravel())
    scored = ~lineups.shadow
    erased = lineups.erased[scored]
    scores = forest.predict_proba(np.concatenate(lineups.features[scored]))
    return measure_roc(scores[:, 1].reshape(erased.shape), erased)


def smoothed_roc(taught: Lineups, lineups: Lineups) -> Roc:
    """The same from every model, by the drift and the kind of score that did best on those shadows."""

    def roc(
        rounds: Lineups,
        chosen: Bools,
        drift: float,
        by_cosine: bool,
    ) -> Roc:
        pulls = rounds.pulls[chosen]
        changes = rounds.smoothed(drift)[chosen]
        if by_cosine:
            pulls = unit(pulls)
            changes = unit(changes)
        return measure_roc(np.einsum("tnk,tk->tn", pulls, changes), rounds.erased[chosen])

    ways = [(drift, by_cosine) for drift in _DRIFTS for by_cosine in (False, True)]
    best = max(ways, key=lambda way: roc(taught, taught.shadow, *way).auc)
    return roc(lineups, ~lineups.shadow, *best)


def _across(vectors: Floats, directions: Floats) -> Floats:
    """The vectors without their part along those unit directions."""
    return vectors - directions * (vectors * directions).sum(axis=-1, keepdims=True)


def _cosine(vectors: Floats, direction: Floats) -> Floats:
    return unit(vectors) @ unit(direction)
