"""The mask: a shard's bounded sums, plus noise that is a function of its rows.

Sums over n patients vary by √n through sampling, while one patient moves them by 1. Noise between the two
hides the patient and costs little. Since the rows key the noise, the same rows always give the same sums.

Below, φ holds a row's m features: its d standardised columns, and any further functions of them. u is its
class indicator less the class's share, for each of c′ contrasts. ψ = φ² − 1 for its q number columns.
"""

import hashlib
import math
from collections.abc import Callable
from functools import reduce
from itertools import pairwise, starmap
from typing import NamedTuple, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pateraser_fl.arrays import Bools, Floats, Ints, Keys
from pateraser_fl.learning.hashing import normal_draws
from pateraser_fl.learning.model import CLIP
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.learning.shard import Task

Codes: TypeAlias = NDArray[np.int16]

_STEPS = 2**13
_MISSING = -(2**15)
_SLACK = 1.15
"""A row may be this many times as long as a typical one before it counts for less."""
_LEAST_VARIANCE = 0.15
"""What even the rarest 0/1 column adds to the squared length of a typical row."""
_BLOCK_ROWS = 2560
"""Rows are summed in blocks that stay in the processor's cache."""


class Sums(NamedTuple):
    """Weighted sums over a shard's rows. Those of k shards have a further first axis.

    Attributes:
        patients: () Σ 1.
        outcomes: (c′,) Σ u.
        columns: (m,) Σ φ.
        cross: (m, c′) Σ φuᵀ.
        products: (m, m) Σ φφᵀ.
        squares: (q,) Σ ψ.
        cross_squares: (q, c′) Σ ψuᵀ.
    """

    patients: Floats
    outcomes: Floats
    columns: Floats
    cross: Floats
    products: Floats
    squares: Floats
    cross_squares: Floats


class Bounds(NamedTuple):
    """How far one patient can move the sums. It follows from the schema alone.

    Attributes:
        numbers: (d,) True for the number columns.
        shares: (c,) the schema's share p of each class.
        length: C, the length of φ beyond which a row counts for less.
        squares_length: D, the length to which ψ is shortened.
    """

    numbers: Bools
    shares: Floats
    length: float
    squares_length: float

    @classmethod
    def of(cls, task: Task, further_variance: float = 0.0) -> Self:
        """`further_variance` is what features beyond the d columns add to a typical row's squared length."""
        numbers = ~task.binary
        n_numbers = int(np.count_nonzero(numbers))
        prevalence = task.scale.centre[task.binary]
        variances = np.maximum(4 * prevalence * (1 - prevalence), _LEAST_VARIANCE)
        length = _SLACK * math.sqrt(n_numbers + variances.sum() + further_variance)
        return cls(numbers, task.scale.shares, length, _SLACK * math.sqrt(2 * n_numbers))

    @property
    def contrasts(self) -> slice:
        """The classes that are set against the rest: the second of two, or each of more."""
        return slice(1 if len(self.shares) == 2 else 0, None)

    def deviations(self) -> Sums:
        """The standard deviation of each sum's noise at level 1, as arrays that broadcast over the sum.

        That of `products` is for the diagonal. The other entries have 1/√2 of it.
        """
        shares = self.shares[self.contrasts]
        largest_outcome = np.maximum(shares, 1 - shares)
        return Sums(
            patients=np.array(4.0),
            outcomes=np.array(6.0),
            columns=np.array(2 * self.length),
            cross=largest_outcome * self.length,
            products=np.array(self.length**2),
            squares=np.array(4 * self.squares_length),
            cross_squares=largest_outcome * self.squares_length,
        )


def grid_codes(features: Floats, scale: Scale) -> Codes:
    """(d, n) whole numbers for (n, d) raw rows: standardised, clipped to ±3, in steps of 1/8192.

    Both the sums and the key of their noise come from these, so neither can change without the other.
    """
    with np.errstate(over="ignore"):
        steps = np.subtract(features.T, scale.centre[:, None], order="C")
        steps /= scale.spread[:, None] / _STEPS
    steps.clip(-CLIP * _STEPS, CLIP * _STEPS, out=steps)
    np.fmax(steps, _MISSING, out=steps)
    return steps.astype("<i2")


def grid_points(codes: Codes, missing: float = 0.0) -> Floats:
    """The (n, d) standardised rows that `grid_codes` stand for, with that value for a missing one."""
    points: Floats = np.multiply(codes, 1 / _STEPS)
    np.copyto(points, missing, where=codes == _MISSING)
    return points.T


def true_sums(points: Floats, labels: Ints, keys: Keys, bounds: Bounds) -> Sums:
    """The sums of (n, m) features, sorted by key, before noise. They must never leave the site.

    Each of a patient's r rows has the weight min(1, C²/‖φ‖²)/r.
    """
    features = points.T
    lengths = np.einsum("mn,mn->n", features, features)
    roots = np.sqrt(bounds.length**2 / np.maximum(lengths, bounds.length**2) / _rows_of_patient(keys))

    # One product of [1, u, φ] with itself holds the first five sums.
    outcomes = (np.eye(len(bounds.shares)) - bounds.shares)[:, bounds.contrasts].T
    first = 1 + len(outcomes)
    weighted = np.empty((first + len(features), len(roots)))
    weighted[0] = roots
    np.multiply(outcomes.take(labels, axis=1), roots, out=weighted[1:first])
    np.multiply(features, roots, out=weighted[first:])
    products = weighted @ weighted.T

    squares = features[np.flatnonzero(bounds.numbers)]
    squares *= squares
    squares -= 1
    lengths = np.sqrt(np.einsum("qn,qn->n", squares, squares))
    shortening = bounds.squares_length / np.maximum(lengths, bounds.squares_length or 1.0)
    curved = squares @ (weighted[:first] * (roots * shortening)).T
    return Sums(
        patients=products[0, 0],
        outcomes=products[0, 1:first],
        columns=products[0, first:],
        cross=products[first:, 1:first],
        products=products[first:, first:],
        squares=curved[:, 0],
        cross_squares=curved[:, 1:],
    )


def summed_rows(
    rows: Rows, scale: Scale, basis: Callable[[Codes], Floats], bounds: Bounds
) -> tuple[Sums, bytes]:
    """A shard's `true_sums`, and a digest of all that they depend on: its patients, labels and values.

    `basis` makes the (n, m) features of `grid_codes`.
    """
    digest = hashlib.sha256(rows.keys.astype("<u8").tobytes() + rows.labels.astype("<i2").tobytes())
    starts = rows.keys.searchsorted(rows.keys[_BLOCK_ROWS::_BLOCK_ROWS])  # a patient's rows stay together
    parts = []
    for block in starmap(slice, pairwise([0, *starts, len(rows)])):
        codes = grid_codes(rows.features[block], scale)
        digest.update(codes.data)
        parts.append(true_sums(basis(codes), rows.labels[block], rows.keys[block], bounds))
    return Sums(*(reduce(np.add, blocks) for blocks in zip(*parts, strict=True))), digest.digest()


def masked(sums: Sums, bounds: Bounds, level: float, key: bytes) -> Sums:
    """The sums plus normal noise of `level` times `Bounds.deviations`, drawn from `key`.

    The key must change whenever the sums do, or the difference of two results would be free of noise.
    """
    draws = level * normal_draws([key], sum(part.size for part in sums))[0]
    noisy = []
    for part, deviation in zip(sums, bounds.deviations(), strict=True):
        noisy.append(part + deviation * draws[: part.size].reshape(part.shape))
        draws = draws[part.size :]
    found = Sums(*noisy)
    return found._replace(products=(found.products + found.products.T) / 2)


def _rows_of_patient(keys: Keys) -> Ints | int:
    """For each row, how many rows its patient has."""
    starts_patient = keys[1:] != keys[:-1]
    if starts_patient.all():
        return 1
    patient = np.r_[0, np.cumsum(starts_patient)]
    return np.bincount(patient)[patient]
