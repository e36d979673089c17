"""A shard's side of method `exact`: bounded sums of its rows, their mask, and the update that follows.

Sums over n patients vary by √n through sampling, while one patient moves them by 1. Noise between the two
hides the patient and costs little. Since the rows key the noise, the same rows always give the same sums.
The update, M_k and R_k = Σ⁺ − Σ⁻ (Eq. 6-8), is made from the masked sums alone, so it discloses no more.

Below, φ holds a row's m features: its d standardised columns, and any further functions of them. u is its
class indicator less the class's share, for each of c′ contrasts. ψ = φ² − 1 for its q number columns.
Functions that take an update also take the stacked updates of k shards, and their results then have a
further first axis.
"""

import hashlib
import math
from collections.abc import Callable
from functools import lru_cache, reduce
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pateraser_fl.arrays import Bools, Floats, Ints, Keys, Shapes
from pateraser_fl.learning.determinism import normal_draws
from pateraser_fl.learning.model import CLIP
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.learning.shard import Task
from pateraser_fl.learning.survival import expected_events
from pateraser_fl.learning.update import Update, Updates

Codes: TypeAlias = NDArray[np.int16]

_STEPS = 2**13
_MISSING = -(2**15)
_SLACK = 1.15
"""A row may be this many times as long as a typical one before it counts for less."""
_LEAST_VARIANCE = 0.15
"""What even the rarest 0/1 column adds to the squared length of a typical row."""
_BLOCK_ROWS = 2560
"""Rows are summed in blocks that stay in the processor's cache."""
SIMILAR_WEIGHT = 1.05
"""How much more the class difference counts in R_k than in the scatter within classes."""
_RIDGE_MARGIN = 1.2
"""λ_k exceeds what R_k + λ_k I needs to be positive definite by this factor."""
_RIDGE_A_PATIENT = 0.1
_CENTRING_DOUBT = 4.0
"""Times C and the level, this adds to the count that centres a shard: a tiny one's mean is mostly noise."""
_PLAUSIBLE_DEVIATIONS = 3.0
"""A class may be present unless its count lies this many deviations of the noise under 0."""
_ROUNDING = 1e-6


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
    """How far one patient can move the sums, and so how much noise hides them. It follows from the schema.

    Attributes:
        numbers: (d,) True for the number columns.
        shares: (c,) the schema's share p of each class.
        contrasts: the classes that are set against the rest: the second of two, or each of more.
        outcomes: (c′, c) u for a patient of each class.
        length: C, the length of φ beyond which a row counts for less.
        squares_length: D, the length to which ψ is shortened.
        noise: the standard deviation of each sum's noise at level 1, as arrays that broadcast over the sum.
            That of `products` is for the diagonal. The other entries have 1/√2 of it.
    """

    numbers: Bools
    shares: Floats
    contrasts: slice
    outcomes: Floats
    length: float
    squares_length: float
    noise: Sums

    @staticmethod
    @lru_cache(maxsize=16)
    def of(task: Task, further_variance: float = 0.0) -> "Bounds":
        """The bounds of a task, computed once.

        `further_variance` is what features beyond the d columns add to a typical row's squared length.
        """
        numbers = ~task.binary
        n_numbers = int(np.count_nonzero(numbers))
        prevalence = task.scale.centre[task.binary]
        variances = np.maximum(4 * prevalence * (1 - prevalence), _LEAST_VARIANCE)
        length = _SLACK * math.sqrt(n_numbers + variances.sum() + further_variance)
        squares_length = _SLACK * math.sqrt(2 * n_numbers)

        shares = task.scale.sides
        contrasts = slice(1 if len(shares) == 2 else 0, None)
        outcomes = (np.eye(len(shares)) - shares)[:, contrasts].T
        largest_outcome = np.maximum(shares, 1 - shares)[contrasts]
        noise = Sums(
            patients=np.array(4.0),
            outcomes=np.array(6.0),
            columns=np.array(2 * length),
            cross=largest_outcome * length,
            products=np.array(length**2),
            squares=np.array(4 * squares_length),
            cross_squares=largest_outcome * squares_length,
        )
        return Bounds(numbers, shares, contrasts, outcomes, length, squares_length, noise)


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


def martingale_residuals(rows: Rows, scale: Scale) -> Floats:
    """(n,) event − Λ(time) under the schema's baseline hazard Λ, with follow-up ended where Λ passes 1.

    That keeps it within ±1. Clipping would too, but would make a long follow-up look like a high risk.
    """
    assert rows.times is not None
    expected = expected_events(rows.times, scale.times, scale.hazard)
    return np.where(expected > 1, -1, rows.labels - expected)


def row_outcomes(rows: Rows, scale: Scale, bounds: Bounds) -> Floats:
    """(c′, n) u for each row. With times, its sums give one Newton step of a proportional-hazards model."""
    if rows.times is None:
        return bounds.outcomes.take(rows.labels, axis=1)
    return bounds.outcomes.max() * martingale_residuals(rows, scale)[None]


def true_sums(points: Floats, outcomes: Floats, keys: Keys, bounds: Bounds) -> Sums:
    """The sums of (n, m) features and (c′, n) u, sorted by key, before noise. They must never leave the site.

    Each of a patient's r rows has the weight min(1, C²/‖φ‖²)/r.
    """
    features = points.T
    lengths = np.einsum("mn,mn->n", features, features)
    limit = bounds.length**2
    weights = limit / np.maximum(lengths, limit) / _rows_of_patient(keys)
    roots = np.sqrt(weights)

    # One product of [1, u, φ] with itself holds the first five sums.
    first = 1 + len(outcomes)
    weighted = np.empty((first + len(features), len(roots)))
    weighted[0] = roots
    np.multiply(outcomes, roots, out=weighted[1:first])
    np.multiply(features, roots, out=weighted[first:])
    products = weighted @ weighted.T

    squares = features[bounds.numbers.nonzero()[0]]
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
    """A shard's `true_sums`, and a digest of all that they depend on: its patients, outcomes and values.

    `basis` makes the (n, m) features of `grid_codes`.
    """
    digest = hashlib.sha256(rows.keys.astype("<u8").data)
    digest.update(rows.labels.astype("<i2").data)
    if rows.times is not None:
        digest.update(rows.times.astype("<f8").data)
    outcomes = row_outcomes(rows, scale, bounds)
    # A patient's rows stay together.
    starts = rows.keys.searchsorted(rows.keys[_BLOCK_ROWS::_BLOCK_ROWS])
    parts = []
    for start, end in pairwise([0, *starts, len(rows)]):
        block = slice(start, end)
        codes = grid_codes(rows.features[block], scale)
        digest.update(codes.data)
        parts.append(true_sums(basis(codes), outcomes[:, block], rows.keys[block], bounds))
    return reduce(_added, parts), digest.digest()


def _added(first: Sums, second: Sums) -> Sums:
    return Sums(*map(np.add, first, second))


def masked(sums: Sums, bounds: Bounds, level: float, key: bytes) -> Sums:
    """The sums plus normal noise of `level` times `Bounds.noise`, drawn from `key`.

    The key must change whenever the sums do, or the difference of two results would be free of noise.
    """
    count = sum(part.size for part in sums)
    draws = level * normal_draws([key], count)[0]
    noisy = []
    for part, deviation in zip(sums, bounds.noise, strict=True):
        noise = deviation * draws[: part.size].reshape(part.shape)
        noisy.append(part + noise)
        draws = draws[part.size :]
    sums = Sums(*noisy)
    return sums._replace(products=(sums.products + sums.products.T) / 2)


def _rows_of_patient(keys: Keys) -> Ints | int:
    """For each row, how many rows its patient has."""
    starts_patient = keys[1:] != keys[:-1]
    if starts_patient.all():
        return 1
    patient = np.r_[0, np.cumsum(starts_patient)]
    return np.bincount(patient)[patient]


class Counts(NamedTuple):
    """What a shard's noisy class counts imply.

    Attributes:
        outcomes: (c′,) Σ u.
        centring: () n′, the count that divides the sums to centre them.
        precisions: (c′,) w = n₀n₁/n, at least ½: the precision of a difference of class means.
    """

    outcomes: Floats
    centring: Floats
    precisions: Floats

    @classmethod
    def of(cls, class_counts: Floats, level: Floats | float, bounds: Bounds) -> "Counts":
        """From (c,) class counts that were masked at that level."""
        total = class_counts.sum(axis=-1, keepdims=True)
        members = class_counts[..., bounds.contrasts]
        patients = np.maximum(total, 1)
        return cls(
            outcomes=members - total * bounds.shares[bounds.contrasts],
            centring=patients[..., 0] + _CENTRING_DOUBT * bounds.length * level,
            precisions=np.maximum(members * (patients - members) / patients, 0.5),
        )


def update_shapes(n_features: int, bounds: Bounds) -> Shapes:
    """The arrays of `local_update`, for m features."""
    n_contrasts = len(bounds.outcomes)
    return {
        "metric": (n_features, n_contrasts),
        "scatter": (n_features, n_features),
        "ridge": (),
        "votes": (),
        "class_counts": (len(bounds.shares),),
        "column_sums": (n_features,),
        "curvature": (1 + n_contrasts, int(np.count_nonzero(bounds.numbers))),
        "mask": (),
    }


def local_update(sums: Sums, bounds: Bounds, level: float, min_class_patients: int = 1) -> Update:
    """The update of a shard whose sums were masked at that level.

    With the centred sums T of φφᵀ and b of φuᵀ, R_k = T − 1.05 bbᵀ/w and M_k = (R_k + λ_k I)⁻¹ b. A class
    whose noisy count is under `min_class_patients` gets zeros in b. The shard votes if two classes remain.
    """
    class_counts = _class_counts(sums, bounds)
    counts = Counts.of(class_counts, level, bounds)
    noise = _PLAUSIBLE_DEVIATIONS * level * bounds.noise.outcomes
    least = min_class_patients - 1 if min_class_patients > 1 else -noise
    present = class_counts > least + _ROUNDING
    votes = bool(present.sum() >= 2)
    sent = present[bounds.contrasts] & votes

    # Centre the sums, and take the class difference out of the scatter (Eq. 6-7).
    mean = sums.columns[:, None] / counts.centring
    differences = (sums.cross - mean * counts.outcomes) * sent
    scatter = sums.products - mean * sums.columns
    scatter -= SIMILAR_WEIGHT * between_scatter(differences, counts.precisions)

    # Minimise Eq. 8, with a ridge that makes the Hessian positive definite.
    least_eigenvalue = float(np.linalg.eigvalsh(scatter)[0])
    ridge = _RIDGE_MARGIN * max(-least_eigenvalue, 0)
    ridge += _RIDGE_A_PATIENT * max(float(sums.patients), 1)
    hessian = scatter + ridge * np.eye(len(scatter))
    return Update.of(
        metric=np.linalg.solve(hessian, differences),
        scatter=scatter,
        ridge=ridge,
        votes=votes,
        class_counts=class_counts,
        column_sums=sums.columns,
        curvature=np.concatenate([sums.squares[None], (sums.cross_squares * sent).T]),
        mask=level,
    )


def between_scatter(differences: Floats, precisions: Floats) -> Floats:
    """The part of T that lies between the classes, Σ bbᵀ/w, from (m, c′) b and (c′,) w."""
    weights = contrast_overlap(precisions.shape[-1]) / precisions[..., None, :]
    return (differences * weights) @ differences.mT


def contrast_overlap(n_contrasts: int) -> float:
    """(c − 1)/c for c > 2 classes, whose c contrasts span only c − 1 directions; 1 for two classes."""
    return 1 - 1 / n_contrasts if n_contrasts > 1 else 1.0


def class_differences(update: Update | Updates) -> Floats:
    """b = (R_k + λ_k I) M_k, (m, c′): each contrast's difference of class means, times its precision w."""
    # R_k is symmetric, and this order is twice as fast.
    pulled = (update.metric.mT @ update.scatter).mT
    return pulled + update.ridge[..., None, None] * update.metric


def recovered_sums(update: Update | Updates, bounds: Bounds) -> Sums:
    """The masked sums that an update was made from: all that the server can know of the shard."""
    counts = Counts.of(update.class_counts, update.mask, bounds)
    columns = update.column_sums
    curvature = update.curvature
    mean = (columns / counts.centring[..., None])[..., :, None]
    differences = class_differences(update)
    centred = update.scatter + SIMILAR_WEIGHT * between_scatter(differences, counts.precisions)
    return Sums(
        patients=update.class_counts.sum(axis=-1),
        outcomes=counts.outcomes,
        columns=columns,
        cross=differences + mean * counts.outcomes[..., None, :],
        products=centred + mean * columns[..., None, :],
        squares=curvature[..., 0, :],
        cross_squares=curvature[..., 1:, :].mT,
    )


def _class_counts(sums: Sums, bounds: Bounds) -> Floats:
    """(c,) counts that add up to Σ 1. Noise can make one negative; raising it to 0 would bias their sum."""
    members = sums.outcomes + sums.patients * bounds.shares[bounds.contrasts]
    if len(members) == 1:
        return np.concatenate([sums.patients - members, members])
    return members + (sums.patients - members.sum()) / len(members)
