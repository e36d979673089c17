"""Method `fedavg`: federated averaging, trained again from the start after every change.

It is the reference, and the training on which the other methods build.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import Annotated

import numpy as np
from annotated_types import Ge, Lt

from pateraser_fl import Method, Model, RoundsMethod, Rows, Server, Shard, Task, TrainingError
from pateraser_fl.arrays import Arrays, Bools, Floats
from pateraser_fl.learning.determinism import draw
from pateraser_fl.methods.method import Count, NotNegative, Positive, PositiveCount, require_setting
from simulations.unlearning.clients import FORGET, TRAIN, Client, Clients, Replies, client_code
from simulations.unlearning.learner import Learner, ProxyEncoder
from simulations.unlearning.networks import Linear, Mlp


@dataclass(frozen=True, kw_only=True)
class FedAvg(RoundsMethod):
    """Each round, every client trains the global model, and the server adds the updates' weighted mean.

    Updates are weighted by rows. A client is a hospital: one shard a site unless the user asks for more.

    Args:
        learner: `mlp`, `linear`, or `module:factory` for a PyTorch module.
        hidden, outputs: the width of `mlp`'s ReLU layer, and of either NumPy learner's embedding.
        rounds, epochs, batch_size, rate, decay: of the training, whose local steps are SGD with weight decay.
        draw: another number gives other batches, samples and noise, from the same starting weights. A
            client's draws depend on this, the seed, its name and the round alone.
        init: another number gives other starting weights.
        validation_share: each client keeps that share of its patients out of every step, chosen by hash.
    """

    version = 2
    approximate = False
    default_shards = 1

    learner: str = "mlp"
    hidden: PositiveCount = 32
    outputs: PositiveCount = 8
    rounds: PositiveCount = 20
    epochs: Positive = 2.0
    batch_size: PositiveCount = 128
    rate: Positive = 0.1
    decay: NotNegative = 0.001
    draw: Count = 0
    init: Count = 0
    validation_share: Annotated[float, Ge(0), Lt(1)] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learner not in ("mlp", "linear"):
            require_setting(
                self, "learner", ":" in str(self.learner), "mlp, linear or module:factory"
            )
            from simulations.unlearning.pytorch import encoder_class

            encoder_class(self.learner)  # a stored model is read before any training

    @property
    def reference(self) -> Method:
        """The plainest method whose training from scratch gives this one's model, with the same messages."""
        return self

    def plain(self) -> "FedAvg":
        """`fedavg` with this method's training settings."""
        return FedAvg(**{item.name: getattr(self, item.name) for item in fields(FedAvg)})

    def check(self, task: Task) -> None:
        self.learner_for(task)

    def learner_for(self, task: Task) -> Learner:
        """The learner that the settings name, for the task's columns and classes."""
        return _learner(self.learner, task.n_columns, task.n_classes, self.outputs, self.hidden)

    # At the server

    def train(self, server: Server) -> Model:
        clients = Clients(server, self.learner_for(server.task))
        weights = self.start(clients)
        clients.trace(weights)
        weights = self.run_rounds(clients, weights, range(self.rounds))
        return clients.model(weights)

    def start(self, clients: Clients) -> Floats:
        """The starting weights, which follow from the seed and `init` alone."""
        return clients.learner.initial(np.random.default_rng([clients.server.task.seed, self.init]))

    def resume(self, server: Server) -> tuple[Clients, Floats]:
        """The clients, and the previous model's weights."""
        model = server.previous
        assert model is not None and isinstance(model.encoder, ProxyEncoder)
        return Clients(server, self.learner_for(server.task)), model.encoder.weights

    def run_rounds(self, clients: Clients, weights: Floats, numbers: Iterable[int]) -> Floats:
        """The weights after ordinary rounds with those numbers."""
        for number in numbers:
            updates = self.updates(clients, weights, number)
            self.record(clients.server.memory, number, weights, updates)
            weights = weights + updates.mean
            clients.trace(weights)
        return weights

    def updates(self, clients: Clients, weights: Floats, number: int) -> Replies:
        """Each remaining client's local model, less the one that it received."""
        updates = clients.ask(TRAIN, clients.server.shards, weights, number)
        if not updates:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        return updates

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        """Keep what a later unlearning needs of an ordinary round, which started from `weights`."""

    # In a client

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        rows = self.trained_rows(shard.removed if step == FORGET else shard.rows)
        if not rows:
            return None
        seed = [task.seed, self.draw, client_code(shard.id), int(arrays["round"])]
        client = Client(
            learner=self.learner_for(task),
            points=task.standardise(rows.features),
            targets=np.eye(task.n_classes)[rows.labels],
            keys=rows.keys,
            random=np.random.default_rng(seed),
        )
        with np.errstate(over="ignore", invalid="ignore"):  # the server reports a divergence
            return {"vector": self.local_step(step, arrays, client), "rows": np.array(len(rows))}

    def validates(self, rows: Rows) -> Bools:
        """Which rows are in the `validation_share`."""
        return draw(rows.keys, "client validation") < self.validation_share

    def trained_rows(self, rows: Rows | None) -> Rows | None:
        """The rows outside that share."""
        return rows.take(~self.validates(rows)) if rows and self.validation_share else rows

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        """The vector that answers a step."""
        return self.train_locally(arrays["weights"], client, self.epochs)

    def train_locally(self, start: Floats, client: Client, epochs: float) -> Floats:
        """How far that many epochs on the client's rows move the weights."""
        return self.descend(start, client.learner, client.batches(epochs, self.batch_size))

    def descend(
        self, start: Floats, learner: Learner, batches: Iterable[tuple[Floats, Floats]]
    ) -> Floats:
        """How far the local optimiser moves the weights over those batches."""
        weights = start
        kept = 1 - self.rate * self.decay
        for points, targets in batches:
            weights = kept * weights - self.rate * learner.gradient(weights, points, targets)
        return weights - start


@lru_cache(maxsize=64)
def _learner(name: str, n_columns: int, n_classes: int, outputs: int, hidden: int) -> Learner:
    if name == "mlp":
        return Mlp(n_columns, n_classes, outputs, hidden)
    if name == "linear":
        return Linear(n_columns, n_classes, outputs)
    from simulations.unlearning.pytorch import torch_learner

    return torch_learner(name, n_columns, n_classes)
