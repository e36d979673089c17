"""Exact nearest-neighbour search, in blocks, with ties in the gallery's order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import faiss
import numpy as np

from pateraser_fl.arrays import Floats, Ints, Keys

_CANDIDATES_A_BLOCK = 2**18
_DECIMALS = 9
"""Squared distances, in units of the gallery's size, that agree to this many places are a tie."""


def nearest(
    gallery: Floats,
    queries: Floats,
    k: int,
    *,
    patients: tuple[Keys, Keys] | None = None,
    advance: Callable[[int], None] | None = None,
) -> tuple[Ints, Floats]:
    """The k nearest gallery rows of each query: (q, k) positions, and their Euclidean distances.

    faiss proposes candidates in float32. They are ranked again in float64, and a query is searched again
    more widely until no row outside its candidates can be among the nearest, rounding included.

    Args:
        patients: the patient keys of the gallery and of the queries; a query never finds its own patient.
        advance: called with the number of queries done, after each block.

    Returns:
        Where fewer than k rows can be found, position -1 at distance infinity.
    """
    positions, squared = np.full((len(queries), k), -1), np.full((len(queries), k), np.inf)
    if not (len(gallery) and k):
        return positions, squared
    search = _Search(gallery, queries, k, patients)
    todo, width = np.arange(len(queries)), k + 8
    while len(todo):
        if width > 4 * (k + 8):
            search.drop_surplus_copies()
        width, unsure = min(width, len(search.rows)), []
        for block in np.array_split(todo, -(-len(todo) * width // _CANDIDATES_A_BLOCK)):
            found, distances, sure = search.block(block, width)
            positions[block, : found.shape[1]], squared[block, : found.shape[1]] = found, distances
            unsure.append(block[~sure])
            if advance:
                advance(int(sure.sum()))
        todo, width = np.concatenate(unsure), width * 4
    positions[np.isinf(squared)] = -1
    return positions, np.sqrt(squared) * search.unit


@contextmanager
def matrix_products(n_columns: int) -> Iterator[None]:
    """Have faiss use BLAS from 20 queries up. Its default waits for thousands, and is a third as fast."""
    default = faiss.cvar.distance_compute_blas_threshold
    faiss.cvar.distance_compute_blas_threshold = 20 * n_columns
    try:
        yield
    finally:
        faiss.cvar.distance_compute_blas_threshold = default


class _Search:
    def __init__(self, gallery: Floats, queries: Floats, k: int, patients: tuple[Keys, Keys] | None) -> None:
        self.gallery, self.queries, self.k, self.patients = gallery, queries, k, patients
        # A power of two near the typical value: scaling by it is exact, and keeps float32 in range.
        typical = np.abs(gallery[:: len(gallery) // 1024 + 1]).mean()
        self.unit = float(2.0 ** np.round(np.log2(typical))) if typical > 0 else 1.0
        self.rows = np.arange(len(gallery))
        self.single = _single(gallery, self.unit)
        self._thinned = False

    def block(self, which: Ints, width: int) -> tuple[Ints, Floats, np.ndarray]:
        """The best k of `width` candidates for those queries, and whether each answer is certain."""
        queries = self.queries[which]
        single = _single(queries, self.unit)
        with matrix_products(single.shape[1]):
            rough, found = faiss.knn(single, self.single, width)
        found = self.rows[np.sort(found, axis=1)]
        squared = np.empty(found.shape)
        step = max(1, 2**15 // (width * self.gallery.shape[1]) + 1)  # differences that fit the cache
        for start in range(0, len(which), step):
            gaps = self.gallery.take(found[start : start + step], axis=0)
            gaps -= queries[start : start + step, None]
            np.einsum("qkd,qkd->qk", gaps, gaps, out=squared[start : start + step])
        squared /= self.unit**2
        if self.patients is not None:
            squared[self.patients[0][found] == self.patients[1][which, None]] = np.inf
        order = np.argsort(squared.round(_DECIMALS), axis=1, kind="stable")[:, : self.k]
        found, squared = np.take_along_axis(found, order, 1), np.take_along_axis(squared, order, 1)
        # A row that matters has a norm of at most |query| + the k-th distance, which bounds faiss's error.
        norms = np.linalg.norm(single, axis=1)
        error = (single.shape[1] + 4) * 2.0**-23 * (norms**2 + (norms + np.sqrt(squared[:, -1])) ** 2)
        sure = rough[:, -1] - error > squared[:, -1] + 10.0**-_DECIMALS
        return found, squared, sure | (width == len(self.rows))

    def drop_surplus_copies(self) -> None:
        """Of many identical rows only the first few can be found; without the rest, ties stay small."""
        if self._thinned:
            return
        self._thinned = True
        own = 0 if self.patients is None else int(np.unique(self.patients[0], return_counts=True)[1].max())
        signature = self.gallery @ np.cos(np.arange(1.0, self.gallery.shape[1] + 1))
        order = np.argsort(signature, kind="stable")
        copy = np.r_[False, signature[order[1:]] == signature[order[:-1]]]
        at = np.flatnonzero(copy)
        copy[at] = (self.gallery[order[at]] == self.gallery[order[at - 1]]).all(axis=1)
        place = np.arange(len(order))
        rank = place - np.maximum.accumulate(np.where(copy, 0, place))
        self.rows = np.sort(order[rank < self.k + own])
        self.single = self.single[self.rows]


def _single(values: Floats, unit: float) -> np.ndarray:
    """The values in float32, bounded so that their squares are finite there."""
    single = np.empty(values.shape, np.float32)
    with np.errstate(over="ignore"):
        np.divide(values, unit, out=single, casting="same_kind")
    return np.clip(single, -1e17, 1e17, out=single)
