"""What one pass over a shard's standardised rows gives: each class's count, sum and sum of products."""

from itertools import product
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats, Ints

_BLOCK_ROWS = 2560


class Moments(NamedTuple):
    """By class: (c,) rows, (c, d) their sum, and (c, d, d) the sum of their outer products."""

    counts: Floats
    sums: Floats
    products: Floats


def row_blocks(n_rows: int) -> list[slice]:
    """Runs of rows whose temporary arrays stay in the cache, and in memory that the process already holds."""
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, n_rows, _BLOCK_ROWS)]


def class_moments(points: Floats, labels: Ints, n_classes: int) -> Moments:
    counts, n_columns = np.bincount(labels, minlength=n_classes), points.shape[1]
    sums, products = np.zeros((n_classes, n_columns)), np.zeros((n_classes, n_columns, n_columns))
    for block, label in product(row_blocks(len(points)), np.flatnonzero(counts)):
        members = points[block].compress(labels[block] == label, axis=0)
        sums[label] += np.ones(len(members)) @ members
        products[label] += members.T @ members
    return Moments(counts.astype(np.float64), sums, products)


def weighted_sum(weights: Floats, arrays: Floats) -> Floats:
    """Σ_k weights[k] · arrays[k], as one product."""
    return (weights @ arrays.reshape(len(weights), -1)).reshape(arrays.shape[1:])
