"""Method `fedavg`: federated averaging, trained again from the start after every change.

It is the reference, and the training on which the other methods build.
"""

import sys
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from itertools import compress
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Le, Lt

from pateraser_fl import (
    Method,
    Model,
    RoundsMethod,
    Rows,
    Schema,
    Server,
    Shard,
    ShardId,
    Task,
    TrainingError,
    UnsupportedError,
)
from pateraser_fl.arrays import Arrays, Bools, Floats
from pateraser_fl.learning.determinism import draw
from pateraser_fl.methods.method import Count, NotNegative, Positive, PositiveCount, require_setting
from simulations.unlearning.clients import (
    FORGET,
    TRAIN,
    Client,
    Clients,
    Replies,
    client_code,
    client_codes,
)
from simulations.unlearning.learner import Batches, Head, Learner, ProxyEncoder, Sgd
from simulations.unlearning.networks import Linear, Mlp

_SIZES = {"mlp": ("hidden", "outputs"), "linear": ("outputs",), "cnn": ("filters", "hidden")}
"""The built-in learners, with the settings that size them."""


@dataclass(frozen=True, kw_only=True)
class FedAvg(RoundsMethod):
    """Each round, the clients train the global model, and the server adds the updates' weighted mean.

    Updates are weighted by rows. A client is a hospital: one shard a site unless the user asks for more.

    Args:
        learner: `mlp`, `linear`, `cnn` for images, or `module:factory` for a PyTorch module.
        hidden: the width of `mlp`'s ReLU layer, and of `cnn`'s, which is its embedding.
        outputs: the width of `mlp`'s and `linear`'s embedding.
        filters: of `cnn`'s first convolution. Its second has twice as many.
        head: `proxies`, or `softmax` for a linear layer. Either is trained by cross-entropy.
        device: where `cnn` or a module trains.
        rounds, epochs, batch_size: of the training.
        rate, momentum, decay: of the local steps, which are SGD with weight decay.
        rate_decay: multiplies the rate after each round, and goes on doing so in recovery.
        fraction_train: each client's chance of training in a round. A fixed number of clients, as in
            Flower, would depend on a site whose patients are all erased, and so differ from retraining.
        draw: another number gives other batches, samples and noise, from the same starting weights. A
            client's draws depend on this, the seed, its name and the round alone.
        init: another number gives other starting weights.
        validation_share: each client keeps that share of its patients out of every step, chosen by hash.

    Attributes:
        cannot_take: the settings that a subclass would not obey. It declines to run if one is changed.
    """

    version = 2
    approximate = False
    default_shards = 1
    cannot_take: ClassVar[tuple[str, ...]] = ()

    learner: str = "mlp"
    hidden: PositiveCount = 32
    outputs: PositiveCount = 8
    filters: PositiveCount = 8
    head: Head = "proxies"
    device: Literal["cpu", "cuda"] = "cpu"
    rounds: PositiveCount = 20
    epochs: Positive = 2.0
    batch_size: PositiveCount = 128
    rate: Positive = 0.1
    momentum: Annotated[NotNegative, Lt(1)] = 0.0
    decay: NotNegative = 0.001
    rate_decay: Annotated[Positive, Le(1)] = 1.0
    fraction_train: Annotated[Positive, Le(1)] = 1.0
    draw: Count = 0
    init: Count = 0
    validation_share: Annotated[NotNegative, Lt(1)] = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.learner in ("mlp", "linear"):
            require_setting(self, "device", self.device == "cpu", "cpu for a learner in NumPy")
        elif self.learner != "cnn":
            wanted = "mlp, linear, cnn or module:factory"
            require_setting(self, "learner", ":" in str(self.learner), wanted)
            from simulations.unlearning.pytorch import encoder_class

            encoder_class(self.learner)  # a stored model is read before any training

    @property
    def sgd(self) -> Sgd:
        """The local optimiser. In a client, its rate is that of the round."""
        return Sgd(self.rate, self.momentum, self.decay)

    def rate_in(self, number: int) -> float:
        """The rate of the round with that number, from 0."""
        return max(self.rate * self.rate_decay**number, sys.float_info.min)

    @property
    def reference(self) -> Method:
        """The plainest method whose training from scratch gives this one's model, with the same messages."""
        return self

    def plain(self) -> "FedAvg":
        """`fedavg` with this method's training settings."""
        return FedAvg(**{item.name: getattr(self, item.name) for item in fields(FedAvg)})

    def check(self, task: Task) -> None:
        refused = " or ".join(self._changed(self.cannot_take))
        if refused:
            raise UnsupportedError(f"This method cannot take {refused}; give it the default.")
        if self.learner not in _SIZES:
            from simulations.unlearning.pytorch import torch_learner

            torch_learner.cache_clear()  # a notebook may have defined the module anew
        self.learner_for(task)

    def cautions(self, schema: Schema) -> tuple[str, ...]:
        used = _SIZES.get(self.learner, ())
        unused = self._changed({"filters", "hidden", "outputs"}.difference(used))
        return tuple(f"Learner {self.learner} has no use for {name}." for name in unused)

    def _changed(self, names: Iterable[str]) -> list[str]:
        return [name for name in sorted(names) if getattr(self, name) != getattr(FedAvg, name)]

    def learner_for(self, task: Task) -> Learner:
        """The learner that the settings name, for the task's columns and classes."""
        sizes = (task.n_columns, task.n_classes, self.outputs)
        if self.learner == "mlp":
            return Mlp(*sizes, self.hidden, head=self.head)
        if self.learner == "linear":
            return Linear(*sizes, head=self.head)
        from simulations.unlearning.pytorch import torch_learner

        return torch_learner(
            self.learner,
            task.shape or (task.n_columns,),
            (self.filters, self.hidden) if self.learner == "cnn" else (),
            task.n_classes,
            self.head,
            self.device,
        )

    # At the server

    def train(self, server: Server) -> Model:
        clients = Clients(server, self.learner_for(server.task))
        start = self.start(clients)
        clients.trace(start)
        weights = self.run_rounds(clients, start, range(self.rounds))
        if weights is start:
            raise TrainingError(
                f"No round drew a shard that can train. Raise fraction_train; also, {self.why_silent}."
            )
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
            if updates:
                self.record(clients.server.memory, number, weights, updates)
                weights = updates.applied_to(weights)
            clients.trace(weights)
        return weights

    def updates(self, clients: Clients, weights: Floats, number: int, **more: Any) -> Replies:
        """Each drawn client's local model, less the one that it received. A round may draw nobody."""
        drawn = self.drawn(clients.server.shards, clients.server.task.seed, number)
        updates = clients.ask(TRAIN, drawn, weights, number, **more)
        if not updates and self.fraction_train == 1:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        if not updates:
            clients.notes.append("Some rounds drew no client that can train, and changed nothing.")
        return updates

    def drawn(self, shards: list[ShardId], seed: int, number: int) -> list[ShardId]:
        """Those that train in that round. Each has its own lot, so one's leaving moves no other's."""
        lots = draw(client_codes(shards).astype(np.uint64), f"round {seed} {self.draw} {number}")
        return list(compress(shards, lots < self.fraction_train))

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        """Keep what a later unlearning needs of an ordinary round, which started from `weights`."""

    # In a client

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        rows = self.trained_rows(shard.removed if step == FORGET else shard.rows)
        if not rows:
            return None
        number = int(arrays["round"])
        method = self if self.rate_decay == 1 else replace(self, rate=self.rate_in(number))
        seed = [task.seed, self.draw, client_code(shard.id), number]
        client = Client(
            learner=self.learner_for(task),
            points=task.standardise(rows.features),
            targets=np.eye(task.n_classes)[rows.labels],
            random=np.random.default_rng(seed),
        )
        with np.errstate(over="ignore", invalid="ignore"):  # the server reports a divergence
            return {"vector": method.local_step(step, arrays, client), "rows": np.array(len(rows))}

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

    def descend(self, start: Floats, learner: Learner, batches: Batches) -> Floats:
        """How far the local optimiser moves the weights over those batches."""
        return learner.descend(start, batches, self.sgd)
