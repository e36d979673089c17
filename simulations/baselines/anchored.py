"""Baseline `anchored`: the paper's mining around anchors (Eq. 4-7), with a closed form for Eq. 8, and Eq. 14.

An anchor is in every one of its pairs, so no noise that leaves a metric could hide it. Nothing is masked.
"""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Interval

from pateraser_fl import Method, Model, Shard, Task, TrainingError, Update, Updates
from pateraser_fl.arrays import Bools, Floats, Ints, Keys, Shapes
from pateraser_fl.methods.method import PositiveCount, metric_shapes
from pateraser_fl.methods.paper.closed_form import gradient_weighted, local_metric, vote_weights


def choose_anchors(labels: Ints, keys: Keys, per_class: int) -> Ints:
    """The positions of one row each of the `per_class` lowest-key patients of every class.

    The rows must be sorted by key.
    """
    chosen = [np.empty(0, np.int64)]
    for label in np.flatnonzero(np.bincount(labels)):
        members = np.flatnonzero(labels == label)
        _, first_rows = np.unique(keys[members], return_index=True)
        chosen.append(members[first_rows[:per_class]])
    return np.concatenate(chosen)


def pair_scatter(
    points: Floats,
    labels: Ints,
    keys: Keys,
    anchors: Ints,
    positive_share: float,
    negative_share: float,
) -> Floats | None:
    """R = Σ⁺ − Σ⁻ (Eq. 6-7) of standardised rows, or None without both a positive and a negative pair.

    Each anchor is paired with the farthest `positive_share` of the other patients' rows of its class (Eq. 4)
    and the nearest `negative_share` of those of other classes (Eq. 5). Each class of anchors counts equally.
    """
    centres = points[anchors]
    own = labels[anchors]
    distances = np.square(points).sum(axis=1) - 2 * centres @ points.T
    other = keys[anchors, None] != keys
    alike = own[:, None] == labels
    positive = _nearest(-distances, other & alike, positive_share)
    negative = _nearest(distances, other & ~alike, negative_share)
    if not (positive.any() and negative.any()):
        return None
    weights = _class_balanced(positive, own) - _class_balanced(negative, own)
    scatter = (points.T * weights.sum(axis=0)) @ points
    scatter += (centres.T * weights.sum(axis=1)) @ centres
    scatter -= 2 * centres.T @ (weights @ points)
    return (scatter + scatter.T) / 2


def _nearest(distances: Floats, allowed: Bools, share: float) -> Bools:
    if share == 1:
        return allowed
    wanted = np.ceil(share * allowed.sum(axis=1)).astype(np.int64)
    last = np.maximum(wanted - 1, 0)
    ordered = np.sort(np.where(allowed, distances, np.inf), axis=1)
    return allowed & (distances <= ordered[np.arange(len(last)), last, None])


def _class_balanced(pairs: Bools, own: Ints) -> Floats:
    totals = np.bincount(own, pairs.sum(axis=1))
    return pairs / (np.maximum(totals, 1)[own, None] * np.count_nonzero(totals))


@dataclass(frozen=True, kw_only=True)
class Anchored(Method):
    """Hashed shards whose anchors are their lowest-hash patients, so that erasure equals retraining.

    Args:
        anchors_per_class: how many patients of each class are a shard's anchors.
        positive_share, negative_share: the farthest share of its own class (Eq. 4) and the nearest share of
            the others (Eq. 5) that each anchor is paired with.
    """

    non_negative = ("ridge",)

    anchors_per_class: PositiveCount = 8
    positive_share: Annotated[float, Interval(gt=0, le=1)] = 1.0
    negative_share: Annotated[float, Interval(gt=0, le=1)] = 1.0

    @property
    def caveats(self) -> tuple[str, ...]:
        return (
            "The updates are not masked: a server that kept the old one can learn of an erased row.",
        )

    def update_shapes(self, task: Task) -> Shapes:
        return metric_shapes(task)

    def anchors(self, shard: Shard, task: Task) -> Ints:
        return choose_anchors(shard.rows.labels, shard.rows.keys, self.anchors_per_class)

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        rows = shard.rows
        points = task.standardise(rows.features)
        anchors = self.anchors(shard, task)
        found = pair_scatter(
            points, rows.labels, rows.keys, anchors, self.positive_share, self.negative_share
        )
        scatter = np.zeros((task.n_columns, task.n_columns)) if found is None else found
        metric, ridge = local_metric(scatter)
        counts = np.bincount(rows.labels, minlength=task.n_classes)
        return Update.of(
            metric=metric,
            scatter=scatter,
            ridge=ridge,
            votes=found is not None,
            class_counts=counts,
        )

    def aggregate(self, updates: Updates, task: Task) -> Model:
        weights = vote_weights(updates)
        if not weights.any():
            raise TrainingError(
                "No shard holds both two patients of one class and a patient of another; "
                "use fewer shards or add patients."
            )
        return replace(task.euclidean(), matrix=self.joined(updates, weights))

    def joined(self, updates: Updates, weights: Floats) -> Floats:
        """One matrix from the shards' updates, with those weights."""
        return gradient_weighted(updates, weights)
