"""Exact nearest-neighbour search, with ties in the gallery's order.

A k-d tree rules out the parts of the gallery that are too far from a query. The rest is screened by matrix
products in float32, with a margin for their rounding, and what passes is measured again in float64.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats, Ints, Keys

_DECIMALS = 9
"""Squared distances, in units of the gallery's size, that agree to this many places are a tie."""
_LEAF_ROWS = 512
"""Smaller leaves rule out more rows, but the calls then cost more than the products that they save."""
_CELLS = 2**21
"""About how many pairs a block of queries gives, which bounds its memory."""
_CACHED_CELLS = 2**17
"""Numbers that one step works on, so that they stay in the processor's cache."""


class Pairs(NamedTuple):
    """The gallery rows found for a block of queries, in no order.

    Attributes:
        block: the positions of those queries.
        asked, rows, squared: for each pair, a position in `block`, a gallery row and their squared distance.
    """

    block: Ints
    asked: Ints
    rows: Ints
    squared: Floats


def nearest(
    gallery: Floats,
    queries: Floats,
    k: int,
    *,
    patients: tuple[Keys, Keys] | None = None,
    advance: Callable[[int], None] | None = None,
) -> tuple[Ints, Floats]:
    """The k nearest gallery rows of each query: (q, k) positions, and their Euclidean distances.

    Args:
        gallery, queries: (n, d) and (q, d) points.
        patients: the patient keys of the gallery and of the queries; a query never finds its own patient.
        advance: called with the number of queries done, after each block.

    Returns:
        Where fewer than k rows can be found, position -1 at distance infinity.
    """
    positions = np.full((len(queries), k), -1)
    distances = np.full(positions.shape, np.inf)
    if not (len(gallery) and len(queries) and k):
        return positions, distances
    wanted = k
    if patients is not None:
        gallery_keys, query_keys = patients
        _, own_rows = np.unique(gallery_keys[np.isin(*patients)], return_counts=True)
        wanted += int(own_rows.max(initial=0))
    order, copies = identical_rows(gallery)
    # Of many identical rows, only the first few can be found.
    kept = np.sort(order[copies < wanted])
    tree = Tree(gallery, kept)
    for block, asked, rows, squared in tree.nearest(queries, wanted):
        if patients is not None:
            other = gallery_keys[rows] != query_keys[block][asked]
            asked = asked[other]
            rows = rows[other]
            squared = squared[other]
        # Sort the pairs by query, then by distance, then by row; and keep each query's first k.
        order = np.argsort(rows)
        rounded = (squared[order] / tree.unit**2).round(_DECIMALS)
        order = order[np.lexsort((rounded, asked[order]))]
        rank = np.arange(len(order)) - _starts(asked, len(block))[asked[order]]
        order = order[rank < k]
        cells = (block[asked[order]], rank[rank < k])
        positions[cells] = rows[order]
        distances[cells] = np.sqrt(squared[order])
        if advance:
            advance(len(block))
    positions[np.isinf(distances)] = -1
    return positions, distances


def identical_rows(points: Floats) -> tuple[Ints, Ints]:
    """An order that puts identical rows together, and for each place in it how many copies come before."""
    signature = np.einsum("nd,d->n", points, np.cos(np.arange(1.0, points.shape[1] + 1)))
    order = np.argsort(signature, kind="stable")
    copy = np.r_[False, signature[order[1:]] == signature[order[:-1]]]
    at = np.flatnonzero(copy)
    copy[at] = (points[order[at]] == points[order[at - 1]]).all(axis=1)
    place = np.arange(len(order))
    return order, place - np.maximum.accumulate(np.where(copy, 0, place))


@dataclass
class _Node:
    """A run of the tree's rows. Its two children lie below `left_end` and above `right_start` in `column`."""

    start: int
    stop: int
    column: int = 0
    left_end: float = 0.0
    right_start: float = 0.0
    children: tuple["_Node", ...] = ()


class Tree:
    """A k-d tree over one or more rows of a gallery, which finds the pairs that are close enough to matter.

    Attributes:
        unit: a power of two near the typical value. Dividing by it is exact, and keeps float32 in range.
    """

    def __init__(self, gallery: Floats, rows: Ints) -> None:
        self._gallery = gallery
        self._rows = rows.copy()
        sample = gallery[:: len(gallery) // 1024 + 1]
        typical = np.abs(sample).mean()
        self.unit = float(2.0 ** np.round(np.log2(typical))) if typical > 0 else 1.0
        points = self._single(gallery)
        self._root = self._split(points, 0, len(rows))
        # With a query's [q, 1], one product gives ‖g‖² − 2q·g.
        points = points.take(self._rows, axis=0)
        self._terms = np.column_stack([-2 * points, np.einsum("nd,nd->n", points, points)])

    def nearest(self, queries: Floats, k: int) -> Iterator[Pairs]:
        """Each query's k nearest rows, with any that tie with them and perhaps a few more."""
        k = min(k, len(self._rows))
        points = self._single(queries)
        # The k-th nearest of some nearby rows bounds the search. More rows cost more, but bound it better.
        enough = math.isqrt(k * len(self._rows)) // 2 + k
        limits = np.empty(len(points))
        order = []
        for start, stop, at in self._homes(self._root, points, np.arange(len(points)), enough):
            order.append(at)
            for part in _parts(at, 4 * _CACHED_CELLS // (stop - start)):
                rough = self._rough(_with_ones(points[part]), start, stop)
                rough.partition(k - 1)
                limits[part] = rough[:, k - 1]
        norms = _squared_norms(points)
        limits = self._widened(limits + norms, norms)
        for block in _parts(np.concatenate(order), _CELLS // enough):
            asked, rows, rough = self._screened(points[block], limits[block])
            # The bits of a float from 0 up sort as it does, so one sort of integers ranks every query's rows.
            ranked = np.sort(asked << 32 | rough.view(np.int32))
            kth = ranked[_starts(asked, len(block)) + k - 1]
            last = self._widened(kth.astype(np.int32).view(np.float32), norms[block])
            close = rough <= self._widened(last, norms[block])[asked]
            yield self._measured(queries, block, asked[close], rows[close])

    def within(self, queries: Floats, squared_radii: Floats, expected: int) -> Iterator[Pairs]:
        """The rows within each query's radius, of which there are about `expected`."""
        points = self._single(queries)
        homes = self._homes(self._root, points, np.arange(len(points)), 1)
        order = np.concatenate([at for *_, at in homes])
        for block in _parts(order, _CELLS // (4 * expected)):
            asked, rows, _ = self._screened(points[block], squared_radii[block] / self.unit**2)
            found = self._measured(queries, block, asked, rows)
            inside = found.squared <= squared_radii[block][asked]
            yield Pairs(block, asked[inside], found.rows[inside], found.squared[inside])

    def _split(self, points: np.ndarray, start: int, stop: int) -> _Node:
        """Cut the widest column at its mean, which parts the two values of a yes/no column."""
        rows = self._rows[start:stop]
        if len(rows) <= _LEAF_ROWS:
            return _Node(start, stop)
        sample = points[rows[:: len(rows) // 256]]
        column = int(sample.var(axis=0, dtype=np.float64).argmax())
        values = points[rows, column]
        left = values <= values.mean()
        if min(left.sum(), (~left).sum()) <= len(rows) // 32:  # the tree would grow deep
            half = len(rows) // 2
            left[:] = False
            left[np.argpartition(values, half)[:half]] = True
        rows[:] = np.concatenate([rows[left], rows[~left]])
        middle = start + int(left.sum())
        children = self._split(points, start, middle), self._split(points, middle, stop)
        return _Node(
            start,
            stop,
            column,
            float(values[left].max()),
            float(values[~left].min()),
            children,
        )

    def _homes(
        self, node: _Node, points: np.ndarray, at: Ints, size: int
    ) -> Iterator[tuple[int, int, Ints]]:
        """Runs of at least `size` rows, each with the queries that fall among them."""
        if not node.children or node.stop - node.start <= 2 * size:
            start = max(0, min(node.start, len(self._rows) - size))
            yield start, min(max(node.stop, start + size), len(self._rows)), at
            return
        left = points[at, node.column] <= (node.left_end + node.right_start) / 2
        for child, own in zip(node.children, (at[left], at[~left]), strict=True):
            if len(own):
                yield from self._homes(child, points, own, size)

    def _screened(self, points: np.ndarray, limits: Floats) -> tuple[Ints, Ints, np.ndarray]:
        """The pairs that may be within each query's squared limit, with their rough squared distances."""
        norms = _squared_norms(points)
        limits = self._widened(limits, norms)
        bars = (limits - norms).astype(np.float32)[:, None]
        terms = _with_ones(points)
        found = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.float32))]
        # Squared distances from each query to the node's cell, by column.
        gaps = np.zeros(points.shape[::-1])

        def visit(node: _Node, at: Ints, room: Floats) -> None:
            size = node.stop - node.start
            if not node.children or size * len(at) <= _CACHED_CELLS // 4:
                for part in _parts(at, _CACHED_CELLS // size):
                    rough = self._rough(terms[part], node.start, node.stop)
                    hits = np.flatnonzero(rough <= bars[part])
                    asked = hits // size
                    found.append(
                        (
                            part[asked],
                            hits - asked * size + node.start,
                            rough.take(hits),
                        )
                    )
                return
            values = points[at, node.column].astype(np.float64)
            before = gaps[node.column, at]
            child_gaps = (values - node.left_end, node.right_start - values)
            for child, gap in zip(node.children, child_gaps, strict=True):
                now = np.maximum(before, np.maximum(gap, 0) ** 2)
                gaps[node.column, at] = now
                left_over = room - (now - before)
                near = left_over >= 0
                if near.any():
                    visit(child, at[near], left_over[near])
            gaps[node.column, at] = before

        visit(self._root, np.arange(len(points)), limits)
        asked, rows, rough = map(np.concatenate, zip(*found, strict=True))
        found.clear()  # `visit` refers to itself, so it and this list would wait for the collector
        return asked, rows, np.maximum(rough + norms.astype(np.float32)[asked], 0)

    def _rough(self, terms: np.ndarray, start: int, stop: int) -> np.ndarray:
        """Squared distances to a run of rows in float32, less each query's own squared norm."""
        # All is finite, but BLAS now and then raises that flag anyway.
        with np.errstate(invalid="ignore"):
            product: np.ndarray = terms @ self._terms[start:stop].T
        return product

    def _widened(self, squared: Floats, norms: Floats) -> Floats:
        """The most that a true squared distance can be, given the rough one; or the rough, given the true.

        A row at distance r has a norm of at most ‖q‖ + r, which bounds the rounding of the product.
        """
        rounding = (self._terms.shape[1] + 8) * 2.0**-23
        return (squared + 3 * rounding * norms + 10.0**-_DECIMALS) * (1 + 4 * rounding)

    def _measured(self, queries: Floats, block: Ints, asked: Ints, rows: Ints) -> Pairs:
        """The pairs with their exact squared distances, and with the gallery's own row numbers."""
        rows = self._rows[rows]
        squared = np.empty(len(rows))
        own = queries[block]
        step = _CACHED_CELLS // (4 * queries.shape[1]) + 1
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            gaps = self._gallery.take(rows[part], axis=0)
            gaps -= own.take(asked[part], axis=0)
            np.einsum("pd,pd->p", gaps, gaps, out=squared[part])
        return Pairs(block, asked, rows, squared)

    def _single(self, values: Floats) -> np.ndarray:
        """The values in float32, bounded so that their squares are finite there."""
        single = np.empty(values.shape, np.float32)
        with np.errstate(over="ignore"):
            np.divide(values, self.unit, out=single, casting="same_kind")
        return np.clip(single, -1e16, 1e16, out=single)


def _squared_norms(points: np.ndarray) -> Floats:
    return np.einsum("qd,qd->q", points, points, dtype=np.float64)


def _with_ones(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points), np.float32)])


def _parts(positions: Ints, size: int) -> list[Ints]:
    size = max(size, 1)
    return [positions[start : start + size] for start in range(0, len(positions), size)]


def _starts(asked: Ints, n_queries: int) -> Ints:
    """Where each query's pairs start, once they are sorted by query."""
    counts = np.bincount(asked, minlength=n_queries)
    return np.cumsum(counts) - counts
