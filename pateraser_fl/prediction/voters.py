"""A site's side of a prediction: it answers each question with whole numbers that add up over sites."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.neighbours import Tree, identical_rows

LADDER = np.r_[2.0 ** (np.arange(-24 * 12 + 0.5, 8 * 12) / 12), np.inf]
"""Squared radii, relative to the model's matrix. Each radius is 3% above the last, and none is a round
number, at which rounding would decide whether rows of whole numbers lie inside."""
PERIODS = 25
"""Of follow-up: equal parts of the time before the horizon, and one for the rows that reach it."""


class Voters:
    """Rows under a model.

    A row's cell is its last period of follow-up and its class, where an event after the horizon is none.
    Below, `queries` are (q, d) encoded rows, and `directions` turn a point into r scores, which (r, bins − 1)
    `edges` cut into bins. Tallies are counts by cell, and for each score the sum of what the rows
    `expected`. That is (r, bins, cells) whole numbers, so the sums tell no more than counts by bin would.
    """

    QUESTIONS = ("by_score", "by_radius", "within_radius", "by_category", "by_value")

    def __init__(self, model: Model, rows: Rows, schema: Schema, horizon: float | None) -> None:
        self._model = model
        self._rows = rows
        self._schema = schema
        self._radii = LADDER * (np.square(model.matrix).sum() or 1.0)
        self._cells = rows.labels
        if rows.times is not None and horizon:
            periods = (rows.times / horizon).clip(0, 1) * (PERIODS - 1)
            self._cells = 2 * periods.astype(int) + rows.labels * (rows.times <= horizon)

    def answer(self, question: str, shape: Sequence[int], **arrays: Any) -> Ints:
        """The counts of one of the `QUESTIONS`, which have that shape."""
        counts = np.zeros(shape, np.int64)
        if len(self._rows):
            getattr(self, question)(counts, **arrays)
        return counts

    def by_score(self, counts: Ints, directions: Floats, edges: Floats) -> None:
        """(r, bins, cells) the rows in each bin of each score."""
        for own, bins in zip(counts, self._bins(directions, edges), strict=True):
            np.add.at(own, (bins, self._cells), 1)

    def by_radius(self, counts: Ints, queries: Floats, enough: Ints) -> None:
        """(q, radii) the rows within each radius, counting no further than `enough`."""
        points = self._model.transform(queries)
        sizes = np.bincount(self._first_copies)
        for block, asked, rows, squared in self._tree.nearest(points, int(enough)):
            cells = block[asked] * len(LADDER) + self._radii.searchsorted(squared)
            np.add.at(counts.ravel(), cells, sizes[rows])
        np.minimum(counts.cumsum(axis=1), int(enough), out=counts)

    def within_radius(
        self, counts: Ints, queries: Floats, enough: Ints, radii: Ints, **curve: Any
    ) -> None:
        """(q, cells + r) the tallies of the rows within each query's radius."""
        from scipy.sparse import coo_array

        tallies = np.zeros((len(self._rows), counts.shape[1]), np.int64)
        np.add.at(tallies, self._first_copies, self._tallies(**curve))
        points = self._model.transform(queries)
        squared = self._radii[radii.astype(int)]
        for block, asked, rows, _ in self._tree.within(points, squared, int(enough)):
            pairs = coo_array((np.ones_like(rows), (asked, rows)), (len(block), len(tallies)))
            counts[block] = pairs @ tallies

    def by_category(self, counts: Ints, categories: Ints, enough: Ints, **curve: Any) -> None:
        """(k, cells + r) the tallies of up to `enough` rows of each category: a feature and its value."""
        tallies = self._tallies(**curve)
        for at, (feature, value) in enumerate(categories.astype(int)):
            members = np.flatnonzero(self._rows.features[:, feature] == value)
            counts[at] = tallies[members[: int(enough)]].sum(axis=0)

    def by_value(self, counts: Ints, low: Floats, high: Floats, enough: Ints) -> None:
        """(columns, ...) the rows with a value from `low` to `high`, counting no further than `enough`."""
        for at, values in enumerate(np.sort(column_values(self._rows.features, self._schema))):
            counts[at] = values.searchsorted(high[at], "right") - values.searchsorted(low[at])
        counts.clip(0, int(enough), out=counts)

    def _tallies(self, directions: Floats, edges: Floats, expected: Ints) -> Ints:
        cells = self._cells[:, None]
        bins = np.transpose(self._bins(directions, edges))
        own = expected[np.arange(len(edges)), bins, cells]
        return np.hstack([cells == np.arange(expected.shape[2]), own.astype(np.int64)])

    def _bins(self, directions: Floats, edges: Floats) -> list[Ints]:
        return list(map(np.searchsorted, edges, (self._points @ directions).T))

    @cached_property
    def _points(self) -> Floats:
        return self._model.transform(self._rows.features)

    @cached_property
    def _first_copies(self) -> Ints:
        """For each row, the first that is identical to it. They are searched as one."""
        order, copies = identical_rows(self._points)
        first = np.empty_like(order)
        first[order] = order[np.arange(len(order)) - copies]
        return first

    @cached_property
    def _tree(self) -> Tree:
        return Tree(self._points, np.unique(self._first_copies))


def cell_shape(schema: Schema) -> tuple[int, int]:
    """How many periods and classes there are."""
    return PERIODS if schema.time else 1, len(schema.classes)


def column_values(features: Floats, schema: Schema) -> Floats:
    """(columns, n) each column's numbers, or a code of its category."""
    codes = [np.arange(span.stop - span.start) + 1 for _, span in schema.spans]
    starts = [span.start for _, span in schema.spans]
    return np.add.reduceat(features * np.concatenate(codes), starts, axis=1).T
