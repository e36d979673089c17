"""A patient's risk, from the vote of the most similar patients, in steps that need only counts from a site.

First each site counts its rows within each radius of a public ladder. The smallest radius that holds enough
rows over all sites is chosen, and each site then counts its rows of each class within that one.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.neighbours import Tree, identical_rows

_LADDER = np.r_[2.0 ** (np.arange(-24 * 12 + 0.5, 8 * 12) / 12), np.inf]
"""Squared radii, relative to the model's matrix. Each radius is 3% above the last, and none is a round
number, at which rounding would decide whether rows of whole numbers lie inside."""
N_RADII = len(_LADDER)
_FEWEST_VOTERS = 50
"""With fewer, chance moves a risk by more than seven points."""
_QUERIES_A_BLOCK = 2**13
"""The counts by radius of so many queries take 25 MB."""


@dataclass(frozen=True, eq=False)
class Risks:
    """For q patients and c classes, the chance of each class, judged by the outcomes of similar patients.

    Attributes:
        votes: (q, c) how many of the similar rows have each class.
        class_rows: (c,) the same among all rows that could vote.
    """

    votes: Ints
    class_rows: Ints

    @property
    def probabilities(self) -> Floats:
        """(q, c) each class's share. One more vote, split as all rows are, keeps it off 0 and 1.

        It is NaN for a patient on whom nobody voted.
        """
        shares = self._smoothed / self._smoothed.sum(axis=1, keepdims=True)
        return np.where(self.votes.any(axis=1, keepdims=True), shares, np.nan)

    @property
    def interval(self) -> tuple[Floats, Floats]:
        """(q, c) the ends of Wilson's 95% interval of each share, widened to hold the probability."""
        low, high = wilson_interval(self.votes, self.votes.sum(axis=1, keepdims=True))
        return np.minimum(low, self.probabilities), np.maximum(high, self.probabilities)

    @property
    def _smoothed(self) -> Floats:
        return self.votes + self.class_rows / self.class_rows.sum()


def wilson_interval(events: Ints, total: Ints) -> tuple[Floats, Floats]:
    """The 95% interval of a share (Wilson, 1927); from 0 to 1 where the total is 0."""
    z = 1.96
    middle = (events + z**2 / 2) / (total + z**2)
    variance = events * (total - events) / np.maximum(total, 1)
    half = z * np.sqrt(variance + z**2 / 4) / (total + z**2)
    return np.maximum(middle - half, 0), np.minimum(middle + half, 1)


def enough_voters(class_rows: Ints) -> int:
    """2√(N / (4p(1 − p))) for N rows and the rarest class's share p; at least 50, and at most N/8.

    A rarer outcome needs more voters for the same precision, and more than N/8 are no longer similar.
    """
    total = int(class_rows.sum())
    rarest = min(class_rows[class_rows > 0].min() / total, 0.5)
    wanted = round(math.sqrt(total / (rarest * (1 - rarest))))
    wanted = max(wanted, _FEWEST_VOTERS)
    return max(1, min(wanted, total // 8))


def chosen_radii(counts: Ints, voters: int) -> Ints:
    """From the (q, radii) counts of all sites, each query's first radius that holds that many rows."""
    return np.minimum((counts < voters).sum(axis=1), N_RADII - 1)


class Voters:
    """One or more rows under a model, which answer queries of (q, d) encoded rows with counts."""

    def __init__(self, model: Model, rows: Rows, n_classes: int) -> None:
        self._model = model
        self._radii = _LADDER * (np.square(model.matrix).sum() or 1.0)
        points = model.transform(rows.features)
        order, copies = identical_rows(points)
        # Identical rows are searched as one, which holds the votes of all.
        self._votes = np.zeros((len(rows), n_classes))
        first_copy = order[np.arange(len(rows)) - copies]
        np.add.at(self._votes, (first_copy, rows.labels[order]), 1)
        self._tree = Tree(points, order[copies == 0])

    def count_by_radius(self, queries: Floats, voters: int) -> Ints:
        """(q, radii) how many rows lie within each radius, counting no further than `voters`."""
        points = self._model.transform(queries)
        counts = np.zeros((len(queries), N_RADII), np.int64)
        sizes = self._votes.sum(axis=1)
        for block, asked, rows, squared in self._tree.nearest(points, voters):
            cells = asked * N_RADII + self._radii.searchsorted(squared)
            counts[block] = np.bincount(cells, sizes[rows], len(block) * N_RADII).reshape(
                -1, N_RADII
            )
        return np.minimum(counts.cumsum(axis=1), voters)

    def count_by_class(self, queries: Floats, radii: Ints, voters: int) -> Ints:
        """(q, c) how many rows of each class lie within each query's radius, given by its place."""
        points = self._model.transform(queries)
        counts = np.zeros((len(queries), self._votes.shape[1]), np.int64)
        for block, asked, rows, _ in self._tree.within(points, self._radii[radii], voters):
            for number, votes in enumerate(self._votes.T):
                counts[block, number] = np.bincount(asked, votes[rows], len(block))
        return counts


def predict_risks(
    model: Model,
    gallery: Rows,
    queries: Floats,
    n_classes: int,
    advance: Callable[[int], None] | None = None,
) -> Risks:
    """The vote over rows at hand. Counts add up, so it equals the vote over sites that hold them.

    Args:
        model, gallery: the metric, and the rows that vote.
        queries: (q, d) encoded rows.
        n_classes: of the schema.
        advance: called with the number of queries done, after each block.
    """
    class_rows = np.bincount(gallery.labels, minlength=n_classes)
    voters = Voters(model, gallery, n_classes)
    wanted = enough_voters(class_rows)
    votes = np.zeros((len(queries), n_classes), np.int64)
    for start in range(0, len(queries), _QUERIES_A_BLOCK):
        block = queries[start : start + _QUERIES_A_BLOCK]
        radii = chosen_radii(voters.count_by_radius(block, wanted), wanted)
        votes[start : start + len(block)] = voters.count_by_class(block, radii, wanted)
        if advance:
            advance(len(block))
    return Risks(votes, class_rows)
