"""The adapter that runs a Flower `Strategy` and `ClientApp` as a `RoundsMethod`."""

import logging
import random
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg, Strategy

from pateraser_fl.arrays import Arrays
from pateraser_fl.federation.messages import BadReplyError, pack, unpack
from pateraser_fl.federation.rounds import RoundServer
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import Shard, Task
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import MATRIX_COLUMNS
from pateraser_fl.methods.rounds import RoundsMethod

_SCALING = "pateraser-scaling"


@dataclass(frozen=True, kw_only=True)
class FlowerMethod(Exact, RoundsMethod):
    """A `RoundsMethod` whose rounds are those of your own Flower strategy and app.

    After each change, the round of `Exact`, whose settings it has, removes or adds the rows and gives a
    `base` model in the schema's scale. Then the strategy runs its rounds, and their result is the model.

    - Its `configure_train` and `aggregate_train` are called, and not its evaluation. Its messages have the
      plain type `train`.
    - Its grid lists only the shards that are not silent. `FedAvg`'s minimum number of nodes is lowered to
      that many, since no more will connect.
    - Replies arrive in the order of their shards, and Flower's sampling of nodes follows the seed, so that
      the same rows give the same bits.
    - A missing or failed reply leaves the request pending and the old model in place.

    docs/methods.md has an example.
    """

    approximate = False
    needs_removed_rows = False
    max_columns = MATRIX_COLUMNS

    @abstractmethod
    def strategy(self, task: Task) -> Strategy:
        """A new strategy, such as Flower's `FedAvg`, for each change."""

    @abstractmethod
    def client_app(self, shard: Shard, task: Task) -> ClientApp:
        """An app with an `@app.train()` function, which answers one message from that shard's rows."""

    @abstractmethod
    def rounds(self, previous: Model | None) -> int:
        """How many rounds to run. `previous` is the model before the change; None at first."""

    def start(self, base: Model, previous: Model | None) -> ArrayRecord:
        """The first round's arrays: by default `matrix`, the identity."""
        return pack({"matrix": base.euclidean().matrix})

    def finish(self, arrays: ArrayRecord, base: Model) -> Model:
        """The model from the last round's arrays: by default their `matrix` with the base's scaling."""
        matrix = unpack(arrays, {"matrix": base.matrix.shape})["matrix"]
        return replace(base, matrix=matrix, notes=())

    @staticmethod
    def scaling(message: Message) -> Model:
        """In the client: the base's scaling, which each message carries, as a model with the identity."""
        arrays = unpack(message.content[_SCALING])
        arrays["matrix"] = np.eye(len(arrays["centre"]))
        return Model.from_arrays(arrays)

    def train(self, server: Any) -> Model:
        """Run the strategy's rounds on a `RoundServer` that has a `base` model."""
        grid: Any = _ShardGrid(server, server.base)
        with _repeatable_and_quiet(server.task.seed):
            strategy = self.strategy(server.task)
            arrays = self.start(server.base, server.previous)
            _wait_for_nobody(strategy, len(server.shards))
            for number in range(1, self.rounds(server.previous) + 1):
                outgoing = strategy.configure_train(number, arrays, ConfigRecord(), grid)
                aggregated, _ = strategy.aggregate_train(number, grid.send_and_receive(outgoing))
                if aggregated is not None:
                    arrays = aggregated
            try:
                return self.finish(arrays, server.base)
            except BadReplyError as error:
                raise BadReplyError(
                    f"The result of the method's rounds is malformed: {error}"
                ) from None

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        """Nothing: the strategy's messages go to `client_app`."""
        return None


class _ShardGrid:
    """The grid as the method's strategy sees it: only the server's shards, in the order of their names."""

    def __init__(self, server: RoundServer, base: Model) -> None:
        self._shards = {server.node(shard): shard for shard in server.shards}
        self._traffic = server.traffic
        self._scaling = pack({"centre": base.centre, "spread": base.spread, "clip": base.clip})

    def __getattr__(self, name: str) -> Any:
        return getattr(self._traffic.link.grid, name)

    def get_node_ids(self) -> list[int]:
        return list(self._shards)

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        """All the replies, in the order of their shards so that their sum has the same bits each time."""
        outgoing = list(messages)
        for message in outgoing:
            if message.metadata.dst_node_id not in self._shards:
                raise BadReplyError(
                    "The method's strategy addressed a node that its grid does not list"
                )
            message.content[_SCALING] = self._scaling
        replies = self._traffic.exchange(outgoing)
        for reply in replies:
            if reply.has_error():
                sender = self._shards.get(reply.metadata.src_node_id, "A node")
                raise BadReplyError(f"{sender} failed in the method's rounds: {reply.error.reason}")
        asked = Counter(message.metadata.dst_node_id for message in outgoing)
        answered = Counter(reply.metadata.src_node_id for reply in replies)
        missing = asked - answered
        if missing:
            raise BadReplyError(
                f"{self._shards[min(missing)]} did not reply in time in the method's rounds"
            )
        if answered != asked:
            raise BadReplyError("More replies than messages came in the method's rounds")
        return sorted(replies, key=lambda reply: self._shards[reply.metadata.src_node_id])


def _wait_for_nobody(strategy: Strategy, n_nodes: int) -> None:
    """`FedAvg` and its subclasses wait for ever for their minimum of nodes, but no more will come."""
    while not isinstance(strategy, FedAvg) and hasattr(strategy, "strategy"):
        strategy = strategy.strategy  # Flower's privacy strategies wrap another
    if isinstance(strategy, FedAvg):
        strategy.min_train_nodes = min(strategy.min_train_nodes, n_nodes)
        strategy.min_available_nodes = min(strategy.min_available_nodes, n_nodes)


@contextmanager
def _repeatable_and_quiet(seed: int) -> Iterator[None]:
    """Flower's strategies sample nodes from Python's global generator, and log every round."""
    logger = logging.getLogger("flwr")
    level = logger.level
    state = random.getstate()
    logger.setLevel(logging.WARNING)
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
        logger.setLevel(level)
