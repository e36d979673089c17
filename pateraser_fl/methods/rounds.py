"""Methods that train and unlearn over many rounds, with a memory at the server."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

from pateraser_fl.arrays import Arrays, Shapes
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import Shard, ShardId, Task
from pateraser_fl.learning.update import Update, Updates
from pateraser_fl.methods.method import Method


@dataclass(frozen=True)
class Change:
    """What has happened since the last model, by shard. Several requests may come as one change.

    Attributes:
        erased: the shards at which patients are being erased.
        withdrawn: the shards of a site that is leaving. They still answer, but are not in `Server.shards`.
        added: the shards that got rows, or whose site has joined.
    """

    erased: tuple[ShardId, ...] = ()
    withdrawn: tuple[ShardId, ...] = ()
    added: tuple[ShardId, ...] = ()


class Server(Protocol):
    """What a `RoundsMethod` has at the coordinator.

    Attributes:
        shards: those that stay in the federation, in the order of their names.
        memory: arrays that are saved with the coordinator once the rounds have succeeded. A training from
            scratch, such as the one that checks an erasure, starts with none.
        previous: the model before the change; None in a training from scratch.
    """

    task: Task
    shards: list[ShardId]
    memory: Arrays
    previous: Model | None

    def ask(self, step: str, arrays: Mapping[ShardId, Arrays]) -> dict[ShardId, Arrays]:
        """One round: send each shard its arrays, as float64, and return the answers in the shards' order.

        A shard with too few patients, or that answers None, is absent. If one fails, the request waits.
        """

    def trace(self, model: Model) -> None:
        """Note the model after a stage, so that a simulation can score the course of a recovery."""


@dataclass(frozen=True, kw_only=True)
class RoundsMethod(Method):
    """A method whose server talks to the clients for as many rounds as it likes.

    The rows to forget stay at their site until `update` has returned. They are then deleted, and only then is
    the receipt written. Where rows have gone before the method could use them (bad rows that were removed, a
    damaged store, a restored backup), it is trained from scratch instead.

    Never copy rows into `shard.memory` or `server.memory`: both outlive the receipt, and nothing searches
    them. `simulations/unlearning/downdate.py` is a short example.
    """

    approximate = True
    has_rounds = True
    needs_removed_rows = True
    max_columns: ClassVar[int | None] = None

    @abstractmethod
    def train(self, server: Server) -> Model:
        """Train from scratch, or raise `TrainingError` saying why there is no model."""

    @abstractmethod
    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        """In a client: answer `Server.ask`. Changes to `shard.memory` are saved at the site.

        `shard.rows` are the rows that stay, and `shard.removed` those to forget: at a leaving site, all.
        """

    def update(self, server: Server, change: Change) -> Model:
        """The model after a change: by default, one trained from scratch."""
        server.memory.clear()
        server.previous = None
        return self.train(server)

    def update_shapes(self, task: Task) -> Shapes:
        return {"active": ()}

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        """Called as the erased rows are deleted. Extend it to clear what `shard.memory` holds of them."""
        return Update.of(active=1.0)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        raise TrainingError(
            "The model of this method comes from its rounds, not from the shards' updates."
        )
