"""An outsider compares the models from before and after a round (Chen et al. 2021, arXiv 2005.02205).

The question is whether a candidate, whose row the outsider knows, was erased in it or was never a patient.
A random forest learns the answer on the shadow erasures. Every feature is a cosine, so that what it learns
holds as the federation shrinks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.learning.model import CLIP, Model
from pateraser_fl.learning.rows import Rows
from simulations.attacks.influence import Influence, Movement
from simulations.attacks.population import Population, class_means, unit
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.rounds import ErasureRound

_FEWEST_STRANGERS = 5  # a round, so that even single erasures give enough non-members for a ROC


class Candidates(NamedTuple):
    """One round's candidates: their (n, features) features, their rows, and which of them were erased."""

    features: Floats
    rows: tuple[Rows, Rows]
    movement: Movement

    @property
    def erased(self) -> Bools:
        return self.movement.erased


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
    change = influence.position(before) - influence.position(after)
    features = np.column_stack(
        [change_features(before, after, *rows, influence.known), _cosine(pulls, change)]
    )
    erased = np.arange(len(features)) < len(one.erased)
    return Candidates(features, (one.erased, others), Movement(one.outsider.series, change, pulls, erased))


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
        gap, towards = unit((points - own) @ basis), unit((own - rest) @ basis)
        pull = towards @ change
        across = pull - towards * (pull * towards).sum(axis=1, keepdims=True)
        features += [(gap @ change * gap).sum(axis=1), (gap * unit(pull)).sum(axis=1)]
        features.append((gap * unit(across)).sum(axis=1))
    return np.column_stack(features)


def _cosine(vectors: Floats, direction: Floats) -> Floats:
    return unit(vectors) @ unit(direction)
