"""Method `fedavg`: federated averaging, trained again from the start after every change.

It is the reference, and the training on which the other methods build.
"""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from functools import lru_cache
from typing import ClassVar

import numpy as np

from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import Shard, Task
from pateraser_fl.methods.method import Method, require_setting
from pateraser_fl.methods.rounds import RoundsMethod, Server
from simulations.unlearning.clients import FORGET, TRAIN, Client, Clients, Replies, client_codes
from simulations.unlearning.learner import Learner, ProxyEncoder
from simulations.unlearning.networks import Linear, Mlp


@dataclass(frozen=True, kw_only=True)
class FedAvg(RoundsMethod):
    """Each round, every client trains the global model, and the server adds the updates' weighted mean.

    Attributes:
        learner: `mlp`, `linear`, or `module:factory` for a PyTorch module.
        hidden, outputs: the width of `mlp`'s ReLU layer, and of either NumPy learner's embedding.
        rounds, epochs, batch_size, rate, decay: of the training, whose local steps are SGD with weight decay.
        draw: another number gives other batches, samples and noise, from the same starting weights.
    """

    version: ClassVar[int] = 2
    approximate: ClassVar[bool] = False
    default_shards: ClassVar[int | None] = 1

    learner: str = "mlp"
    hidden: int = 32
    outputs: int = 8
    rounds: int = 20
    epochs: float = 2.0
    batch_size: int = 128
    rate: float = 0.1
    decay: float = 0.001
    draw: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("hidden", "outputs", "rounds", "epochs", "batch_size", "rate")
        self.require_not_negative("decay", "draw")
        if self.learner not in ("mlp", "linear"):
            require_setting(self, "learner", ":" in str(self.learner), "mlp, linear or module:factory")
            from simulations.unlearning.pytorch import encoder_class

            encoder_class(self.learner)  # a stored model is read before any training

    def require_positive(self, *names: str) -> None:
        for name in names:
            require_setting(self, name, getattr(self, name) > 0, "above 0")

    def require_not_negative(self, *names: str) -> None:
        for name in names:
            require_setting(self, name, getattr(self, name) >= 0, "0 or more")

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
        return _learner(self.learner, task.n_columns, task.n_classes, self.outputs, self.hidden)

    # At the server

    def train(self, server: Server) -> Model:
        clients = Clients(server, self.learner_for(server.task))
        weights = self.start(clients)
        clients.trace(weights)
        return clients.model(self.run_rounds(clients, weights, range(self.rounds)))

    def start(self, clients: Clients) -> Floats:
        return clients.learner.initial(np.random.default_rng(clients.server.task.seed))

    def resume(self, server: Server) -> tuple[Clients, Floats]:
        """The clients, and the previous model's weights."""
        model = server.previous
        assert model is not None and isinstance(model.encoder, ProxyEncoder)
        return Clients(server, self.learner_for(server.task)), model.encoder.weights

    def run_rounds(self, clients: Clients, weights: Floats, numbers: Iterable[int]) -> Floats:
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
        rows = shard.removed if step == FORGET else shard.rows
        if not rows:
            return None
        number = int(arrays["round"])
        random = np.random.default_rng([task.seed, self.draw, int(client_codes([shard.id])[0]), number])
        targets = np.eye(task.n_classes)[rows.labels]
        client = Client(self.learner_for(task), task.standardise(rows.features), targets, rows.keys, random)
        with np.errstate(over="ignore", invalid="ignore"):  # the server reports a divergence
            return {"vector": self.local_step(step, arrays, client), "rows": np.array(len(rows))}

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        """The vector that answers a step."""
        return self.descend(arrays["weights"], client.learner, client.batches(self.epochs, self.batch_size))

    def descend(self, start: Floats, learner: Learner, batches: Iterable[tuple[Floats, Floats]]) -> Floats:
        """How far the local optimiser moves the weights over those batches."""
        weights, kept = start, 1 - self.rate * self.decay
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
