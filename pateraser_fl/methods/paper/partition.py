"""The paper's informative partition (Eq. 4-5) and its replacement for an erased anchor (Eq. 9)."""

import math
from collections.abc import Iterator

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Keys

_ANCHORS_A_BLOCK = 16


def deal_anchors(labels: Ints, count: int) -> Ints:
    """The positions of `count` anchors among patients in hash order: one of each class in turn.

    That is P of each class where count = P·C. A class that runs out leaves its turns to the others.
    """
    rank = np.empty(len(labels), np.int64)
    for label in np.unique(labels):
        members = labels == label
        rank[members] = np.arange(np.count_nonzero(members))
    return np.argsort(rank, kind="stable")[:count]


def informative_shards(
    points: Floats,
    labels: Ints,
    anchors: Ints,
    positives: int | None = None,
    negatives: int | None = None,
    *,
    positive_share: float = 0.5,
    overlap: bool = False,
) -> list[Ints]:
    """Each anchor, then its farthest patients of its class (Eq. 4) and its nearest of the others (Eq. 5).

    The anchors choose in turn, never another anchor, and ties go to the earlier patient.

    Args:
        points: (n, d) one for each patient.
        positives, negatives: N⁺ and N⁻. Without either, each shard has an equal part of the patients.
        positive_share: N⁺ as a share of that part.
        overlap: let an anchor take patients whom an earlier one took. Without it, a class that is too small
            to serve every anchor is rationed, and equal parts are filled up from the other classes.
    """
    free = np.ones(len(labels), bool)
    free[anchors] = False
    n_classes = len(np.unique(labels))
    shards = []
    for turn, distances in enumerate(_squared_distances(points, anchors)):
        same = labels == labels[anchors[turn]]
        alike = np.flatnonzero(free & same)
        unlike = np.flatnonzero(free & ~same)

        # How many of each this anchor gets, among the anchors that have yet to choose.
        waiting = same[anchors if overlap else anchors[turn:]]
        size = math.ceil((len(alike) + len(unlike)) / len(waiting))
        n_alike = max(min(round(positive_share * size), size - 1), min(size, 1))
        wanted = (positives or n_alike, negatives or size - n_alike)
        if not overlap:
            rationed = _rationed(wanted, (len(alike), len(unlike)), waiting, n_classes)
            if not (positives or negatives):
                n_alike = (
                    rationed[0] if rationed[0] < n_alike else min(size - rationed[1], len(alike))
                )
                rationed = (n_alike, size - n_alike)
            wanted = rationed

        far = _smallest(-distances[alike], wanted[0])
        near = _smallest(distances[unlike], wanted[1])
        shards.append(np.concatenate([anchors[turn : turn + 1], alike[far], unlike[near]]))
        if not overlap:
            free[shards[-1]] = False
    return shards


def new_anchor(points: Floats, labels: Ints, keys: Keys) -> int:
    """The position of the anchor that Eq. 9 picks, which may be of any class.

    It minimises the squared distances to the other classes less those to its own. The candidates are each
    patient's first row, and a patient's own rows do not count. The rows must be sorted by key.
    """
    first = np.r_[True, keys[1:] != keys[:-1]]
    candidates = np.flatnonzero(first)
    owner = np.cumsum(first) - 1
    norms = np.einsum("nd,nd->n", points, points)
    cost = np.empty(len(candidates))
    for label in np.unique(labels[candidates]):
        sign = np.where(labels == label, -1.0, 1.0)
        mine = labels[candidates] == label
        at = candidates[mine]
        cost[mine] = sign.sum() * norms[at] - 2 * points[at] @ (sign @ points) + sign @ norms
    if not first.all():
        lead = candidates[owner]
        sign = np.where(labels == labels[lead], -1.0, 1.0)
        cost -= np.bincount(owner, sign * np.square(points - points[lead]).sum(axis=1))
    return int(candidates[np.argmin(cost)])


def _squared_distances(points: Floats, anchors: Ints) -> Iterator[Floats]:
    """From each anchor to every point, less the anchor's own squared norm, which changes no ranking."""
    norms = np.einsum("nd,nd->n", points, points)
    for start in range(0, len(anchors), _ANCHORS_A_BLOCK):
        block = (-2 * points[anchors[start : start + _ANCHORS_A_BLOCK]]) @ points.T
        block += norms
        yield from block


def _rationed(
    wanted: tuple[int, int],
    supply: tuple[int, int],
    waiting: Bools,
    n_classes: int,
) -> tuple[int, int]:
    """N⁺ and N⁻ cut in proportion to what the waiting anchors (True: of this class) ask of each pool."""
    positives, negatives = wanted
    peers = int(np.count_nonzero(waiting))
    on_alike = positives * peers + negatives * (len(waiting) - peers) // max(n_classes - 1, 1)
    on_unlike = (positives + negatives) * len(waiting) - on_alike
    return (
        min(positives, math.ceil(positives * supply[0] / max(on_alike, 1))),
        min(negatives, math.ceil(negatives * supply[1] / max(on_unlike, 1))),
    )


def _smallest(values: Floats, count: int) -> Ints:
    """The positions of the `count` smallest values, the earlier of equal ones."""
    if not 0 < count < len(values):
        return np.arange(min(count, len(values)))
    bound = np.partition(values, count - 1)[count - 1]
    below = np.flatnonzero(values < bound)
    tied = np.flatnonzero(values == bound)
    return np.concatenate([below, tied])[:count]
