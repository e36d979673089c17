"""Pairs of patients and their scatter (Eq. 4-7), without an array of all pairs."""

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Keys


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
