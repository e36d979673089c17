"""Pairs of patients and their scatter (Eq. 4-7), without an array of all pairs."""

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Keys
from pateraser_fl.learning.moments import Moments, weighted_sum


def class_pair_weights(counts: Floats) -> Floats:
    """For counts (c, ...), the weight (c, c, ...) of each two different classes: 1 / √(1/n + 1/n′).

    That is the precision of the difference of their means, so a very rare class cannot drown the others.
    """
    weights = np.sqrt(counts[:, None] * counts / np.maximum(counts[:, None] + counts, 1))
    each = np.arange(len(counts))
    weights[each, each] = 0
    return weights


def all_pairs_scatter(
    points: Floats, labels: Ints, keys: Keys, moments: Moments
) -> tuple[Floats, Floats] | None:
    """Σ⁺ and Σ⁻ (Eq. 6-7) over every pair of two patients' rows, or None without pairs of both kinds.

    Two classes count by `class_pair_weights` in Σ⁻, and a class as much in Σ⁺ as in Σ⁻. The sums over pairs
    follow from the moments, less the pairs within one patient. The rows must be sorted by key.
    """
    counts = moments.counts
    same = keys[1:] == keys[:-1]
    repeats = _Repeats(points, labels, same, len(counts)) if same.any() else None
    pairs = np.outer(counts, counts) - np.diag(counts) - (repeats.pairs if repeats else 0)
    unlike, scatters = class_pair_weights(counts) * (pairs > 0), []
    for kind in (np.diag(unlike.sum(axis=1)) * (pairs > 0), unlike):
        if not kind.any():
            return None
        weights = kind / kind.sum() / np.maximum(pairs, 1)
        half = weighted_sum(weights @ counts, moments.products) - moments.sums.T @ weights @ moments.sums
        if repeats:
            half -= repeats.half_scatter(weights)
        scatters.append(half + half.T)
    return scatters[0], scatters[1]


class _Repeats:
    """The rows of the patients who have several; `same` marks each row whose patient has the next too."""

    def __init__(self, points: Floats, labels: Ints, same: Bools, n_classes: int) -> None:
        follows = np.r_[False, same]
        kept = follows | np.r_[same, False]
        self.points, self.labels = points[kept], labels[kept]
        self.starts, self.patient = np.flatnonzero(~follows[kept]), np.cumsum(~follows[kept]) - 1
        self.counts = np.add.reduceat(np.eye(n_classes)[self.labels], self.starts)
        self.pairs = self.counts.T @ self.counts - np.diag(self.counts.sum(axis=0))

    def half_scatter(self, weights: Floats) -> Floats:
        """Σ weight · z_i (z_i − z_j)ᵀ over the pairs within a patient, for (c, c) weights by class."""
        gaps = self.points * (self.counts @ weights)[self.patient, self.labels, None]
        for label in np.unique(self.labels):
            members = self.labels == label
            partners = np.add.reduceat(weights[label, self.labels, None] * self.points, self.starts)
            gaps[members] -= partners[self.patient[members]]
        return self.points.T @ gaps


def in_common_classes(labels: Ints, keys: Keys, least: int) -> Bools:
    """Which rows belong to a class of at least `least` patients. They must be sorted by key, then label."""
    first = np.ones(len(keys), bool)
    first[1:] = (keys[1:] != keys[:-1]) | (labels[1:] != labels[:-1])
    return np.bincount(labels[first])[labels] >= least


def choose_anchors(labels: Ints, keys: Keys, per_class: int) -> Ints:
    """The positions of one row each of the `per_class` lowest-key patients of every class.

    The rows must be sorted by key.
    """
    chosen = [np.empty(0, np.int64)]
    for label in np.flatnonzero(np.bincount(labels)):
        members = np.flatnonzero(labels == label)
        own = keys[members]
        chosen.append(members[np.r_[True, own[1:] != own[:-1]]][:per_class])
    return np.concatenate(chosen)


def pair_scatter(
    points: Floats,
    labels: Ints,
    keys: Keys,
    anchors: Ints,
    positive_share: float = 1.0,
    negative_share: float = 0.5,
) -> Floats | None:
    """R = Σ⁺ − Σ⁻ (Eq. 6-7) of standardised rows, or None without both a positive and a negative pair.

    Each anchor is paired with the farthest `positive_share` of the other patients' rows of its class (Eq. 4)
    and the nearest `negative_share` of those of other classes (Eq. 5). Each class of anchors counts equally.
    """
    centres, own = points[anchors], labels[anchors]
    distances = np.square(points).sum(axis=1) - 2 * centres @ points.T
    other = keys[anchors, None] != keys
    alike = own[:, None] == labels
    positive = _nearest(-distances, other & alike, positive_share)
    negative = _nearest(distances, other & ~alike, negative_share)
    if not (positive.any() and negative.any()):
        return None
    weights = _class_balanced(positive, own) - _class_balanced(negative, own)
    cross = centres.T @ (weights @ points)
    scatter = (points.T * weights.sum(axis=0)) @ points + (centres.T * weights.sum(axis=1)) @ centres
    scatter -= 2 * cross
    return (scatter + scatter.T) / 2


def _nearest(distances: Floats, allowed: Bools, share: float) -> Bools:
    if share == 1:
        return allowed
    last = np.maximum(np.ceil(share * allowed.sum(axis=1)).astype(np.int64) - 1, 0)
    ordered = np.sort(np.where(allowed, distances, np.inf), axis=1)
    return allowed & (distances <= ordered[np.arange(len(last)), last, None])


def _class_balanced(pairs: Bools, own: Ints) -> Floats:
    totals = np.bincount(own, pairs.sum(axis=1))
    return pairs / (np.maximum(totals, 1)[own, None] * np.count_nonzero(totals))
