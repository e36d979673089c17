"""The two ends of a round: the clients as the server sees them, and one client's rows as its learner does."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from hashlib import blake2b
from typing import Any, Self

import numpy as np

from pateraser_fl import Model, Server, ShardId, TrainingError
from pateraser_fl.arrays import Arrays, Bools, Floats, Ints
from simulations.unlearning.learner import Batches, Learner

TRAIN = "train"
FORGET = "forget"
"""The common steps. A client takes `FORGET` on the rows to forget, and any other on those that stay."""

_DIVERGED = 1e8
"""Rows are standardised, so useful weights are near 1. Far above this, distances would overflow."""


def client_code(shard: ShardId) -> int:
    """A number for a shard, to seed its draws and stand for it in arrays. Its 48 bits survive float64."""
    name = str(shard).encode("utf-8", "surrogatepass")
    return int.from_bytes(blake2b(name, digest_size=6).digest(), "little")


def client_codes(shards: Iterable[ShardId]) -> Ints:
    """The `client_code` of each shard."""
    return np.fromiter(map(client_code, shards), np.int64)


@dataclass(frozen=True, eq=False)
class Replies:
    """One round's answers from k clients.

    Attributes:
        codes, rows: each client's `client_code`, and its number of rows.
        vectors: (k, weights), with 0 for the buffers, so that no arithmetic on them can spoil one.
        buffers: (k, buffers), the values that each client's training left.
    """

    codes: Ints
    rows: Floats
    vectors: Floats
    buffers: Floats

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def shares(self) -> Floats:
        """Each client's share of the rows."""
        return self.rows / self.rows.sum()

    @property
    def mean(self) -> Floats:
        """Weighted by rows; zeros if nobody answered."""
        return self.shares @ self.vectors

    def applied_to(self, weights: Floats) -> Floats:
        """The weights after this round of training: with the `mean` added, and the clients' mean buffers."""
        weights = weights + self.mean
        if self:
            weights[len(weights) - self.buffers.shape[1] :] = self.shares @ self.buffers
        return weights

    def take(self, which: Bools) -> Self:
        """The answers of the clients that a mask names."""
        return type(self)(*(array[which] for array in vars(self).values()))


@dataclass(frozen=True, eq=False)
class Clients:
    """A server's rounds under one learner. `notes` are remarks for the model to carry."""

    server: Server
    learner: Learner
    notes: list[str] = field(default_factory=list)

    def ask(
        self, step: str, shards: Iterable[ShardId], weights: Floats, number: int = 0, **more: Any
    ) -> Replies:
        """Send the weights, and any `more` numbers. The round's `number` seeds each client's draws."""
        message = self.message(weights, number) | more
        return self.replies(self.server.ask(step, dict.fromkeys(shards, message)), weights)

    def replies(self, answers: dict[ShardId, Arrays], weights: Floats) -> Replies:
        """The answers of clients that were sent those weights."""
        rows = np.array([answer["rows"] for answer in answers.values()])
        vectors = np.array([answer["vector"] for answer in answers.values()])
        vectors = vectors.reshape(len(answers), len(weights))  # also where nobody answered
        moved = self.learner.buffers(bounded(vectors))
        buffers = self.learner.buffers(weights) + moved
        moved[:] = 0
        return Replies(client_codes(answers), rows, vectors, buffers)

    def message(self, weights: Floats, number: int) -> Arrays:
        """The arrays that every step sends: the weights and the round's number."""
        return {"weights": weights, "round": np.array(number)}

    def among(self, codes: Ints) -> list[ShardId]:
        """The remaining shards that have one of those codes."""
        return [shard for shard in self.server.shards if client_code(shard) in codes]

    def model(self, weights: Floats) -> Model:
        """The network with those weights, on the schema's scale."""
        encoder = self.learner.encoder(bounded(weights))
        centre, spread, *_ = self.server.task.scale
        matrix = np.eye(self.learner.n_outputs)
        notes = tuple(dict.fromkeys(self.notes))
        return Model(matrix, centre, spread, encoder=encoder, notes=notes)

    def trace(self, weights: Floats) -> None:
        """Let a simulation score the network with those weights."""
        self.server.trace(self.model(weights))


@dataclass(frozen=True, eq=False)
class Client:
    """Standardised rows with their one-hot `targets`, and the draws of one round."""

    learner: Learner
    points: Floats
    targets: Floats
    random: np.random.Generator

    def batches(self, epochs: float, size: int) -> Batches:
        """Points and targets, shuffled for each epoch. Part of an epoch is that share of its batches."""
        starts = range(0, len(self.points), size)
        for left in range(count_steps(len(self.points), epochs, size), 0, -len(starts)):
            order = self.random.permutation(len(self.points))[: left * size]
            points = self.points.take(order, axis=0)
            targets = self.targets.take(order, axis=0)
            for start in starts[:left]:
                yield points[start : start + size], targets[start : start + size]


def count_steps(n_rows: float, epochs: float, size: int) -> int:
    """How many batches of that size those epochs take."""
    return math.ceil(epochs * math.ceil(n_rows / size))


def bounded(values: Floats) -> Floats:
    """The values, or `TrainingError` if they have diverged."""
    if not (np.abs(values) < _DIVERGED).all():
        raise TrainingError("The weights have diverged; lower the method's rates.")
    return values


def rescaled(vectors: Floats, like: Floats) -> Floats:
    """Each vector with the length of its fellow in `like`. One that is zero up to rounding becomes zero."""
    have = np.linalg.norm(vectors, axis=-1, keepdims=True)
    want = np.linalg.norm(like, axis=-1, keepdims=True)
    return vectors * np.divide(want, have, out=np.zeros_like(have), where=have > 1e-10 * want)
