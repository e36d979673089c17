"""The two ends of a round: the clients as the server sees them, and one client's rows as its learner does."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Self

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints, Keys
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.rounds import Server
from simulations.unlearning.learner import Learner

TRAIN = "train"
FORGET = "forget"
"""The common steps. A client takes `FORGET` on the rows to forget, and any other on those that stay."""

_DIVERGED = 1e8
"""Rows are standardised, so useful weights are near 1. Far above this, distances would overflow."""


def client_codes(shards: Iterable[ShardId]) -> Ints:
    """A number for each shard, to seed its draws and stand for it in arrays. Its 48 bits survive float64."""
    digests = (blake2b(str(shard).encode("utf-8", "surrogatepass"), digest_size=6) for shard in shards)
    return np.array([int.from_bytes(one.digest(), "little") for one in digests], np.int64)


@dataclass(frozen=True, eq=False)
class Replies:
    """One round's answers from k clients: their codes, their numbers of rows, and (k, weights) vectors."""

    codes: Ints
    rows: Floats
    vectors: Floats

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def shares(self) -> Floats:
        return self.rows / self.rows.sum()

    @property
    def mean(self) -> Floats:
        """Weighted by rows; zeros if nobody answered."""
        return self.shares @ self.vectors

    def take(self, which: Bools) -> Self:
        return type(self)(self.codes[which], self.rows[which], self.vectors[which])


@dataclass(frozen=True, eq=False)
class Clients:
    """A server's rounds under one learner."""

    server: Server
    learner: Learner

    def ask(
        self, step: str, shards: Iterable[ShardId], weights: Floats, number: int = 0, **more: float
    ) -> Replies:
        """Send the weights, and any `more` numbers. The round's `number` seeds each client's draws."""
        message = self.message(weights, number) | {name: np.array(value) for name, value in more.items()}
        answers = self.server.ask(step, dict.fromkeys(shards, message))
        rows = np.array([float(one["rows"]) for one in answers.values()])
        vectors = np.array([one["vector"] for one in answers.values()]).reshape(len(answers), len(weights))
        return Replies(client_codes(answers), rows, bounded(vectors))

    def message(self, weights: Floats, number: int) -> Arrays:
        return {"weights": weights, "round": np.array(number)}

    def among(self, codes: Ints) -> list[ShardId]:
        """The remaining shards that have one of those codes."""
        shards = self.server.shards
        return [shards[at] for at in np.flatnonzero(np.isin(client_codes(shards), codes))]

    def model(self, weights: Floats) -> Model:
        """The network with those weights, on the schema's scale."""
        encoder = self.learner.encoder(bounded(weights))
        return replace(self.server.task.euclidean(), matrix=np.eye(self.learner.n_outputs), encoder=encoder)

    def trace(self, weights: Floats) -> None:
        self.server.trace(self.model(weights))


@dataclass(frozen=True, eq=False)
class Client:
    """Standardised rows with their one-hot `targets` and patient keys, and the draws of one round."""

    learner: Learner
    points: Floats
    targets: Floats
    keys: Keys
    random: np.random.Generator

    def batches(self, epochs: float, size: int) -> Iterator[tuple[Floats, Floats]]:
        """Points and targets, shuffled for each epoch. Part of an epoch is that share of its batches."""
        starts = range(0, len(self.points), size)
        for left in range(count_steps(len(self.points), epochs, size), 0, -len(starts)):
            order = self.random.permutation(len(self.points))[: left * size]
            points, targets = self.points.take(order, axis=0), self.targets.take(order, axis=0)
            for start in starts[:left]:
                yield points[start : start + size], targets[start : start + size]


def count_steps(n_rows: float, epochs: float, size: int) -> int:
    return math.ceil(epochs * math.ceil(n_rows / size))


def bounded(values: Floats) -> Floats:
    if not (np.abs(values) < _DIVERGED).all():
        raise TrainingError("The weights have diverged; lower the method's rates.")
    return values


def rescaled(vectors: Floats, like: Floats) -> Floats:
    """Each vector with the length of its fellow in `like`. One that is zero up to rounding becomes zero."""
    have, want = (np.linalg.norm(one, axis=-1, keepdims=True) for one in (vectors, like))
    return vectors * np.divide(want, have, out=np.zeros_like(have), where=have > 1e-10 * want)
