"""What one pass over a shard's standardised rows gives: each class's count, sum and sum of products."""

from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats, Ints


class Moments(NamedTuple):
    """By class: (c,) rows, (c, d) their sum, and (c, d, d) the sum of their outer products."""

    counts: Floats
    sums: Floats
    products: Floats


def class_moments(points: Floats, labels: Ints, n_classes: int) -> Moments:
    counts, n_columns = np.bincount(labels, minlength=n_classes), points.shape[1]
    sums, products = np.zeros((n_classes, n_columns)), np.zeros((n_classes, n_columns, n_columns))
    for label in np.flatnonzero(counts):
        members = points.compress(labels == label, axis=0)
        sums[label], products[label] = np.ones(len(members)) @ members, members.T @ members
    return Moments(counts.astype(np.float64), sums, products)


def weighted_sum(weights: Floats, arrays: Floats) -> Floats:
    """Σ_k weights[k] · arrays[k], as one product."""
    return (weights @ arrays.reshape(len(weights), -1)).reshape(arrays.shape[1:])
