"""Methods that bring their own Flower `Strategy` and `ClientApp`, for any number of rounds."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from pateraser_fl.federation.messages import BadReplyError, pack, unpack
from pateraser_fl.learning.exact import Exact
from pateraser_fl.learning.method import Shard, Task
from pateraser_fl.learning.model import Model


@dataclass(frozen=True, kw_only=True)
class FlowerMethod(Exact):
    """After each change, the usual round removes or adds the rows and gives a `base` model with the scaling.

    Then the method's own strategy runs its rounds of plain `train` messages, and its result is the model.
    """

    @abstractmethod
    def strategy(self, task: Task) -> Strategy:
        """A new strategy, such as Flower's `FedAvg`."""

    @abstractmethod
    def client_app(self, shard: Shard, task: Task) -> ClientApp:
        """An app with an `@app.train()` function, which answers one message from that shard's rows."""

    @abstractmethod
    def rounds(self, previous: Model | None) -> int:
        """How many rounds to run. `previous` is the model before the change; None at first."""

    def start(self, base: Model, previous: Model | None) -> ArrayRecord:
        """The first round's arrays: by default `matrix` (the identity), `centre`, `spread` and `clip`."""
        return pack(base.euclidean().to_arrays())

    def finish(self, arrays: ArrayRecord, base: Model) -> Model:
        """The model from the last round's arrays: by default their `matrix` with the base's scaling."""
        return replace(base, matrix=unpack(arrays)["matrix"], notes=())


def run_own_rounds(
    method: FlowerMethod,
    task: Task,
    models: tuple[Model, Model | None],
    grid: Grid,
    exchange: Callable[[list[Message]], list[Message]],
) -> Model:
    """Run the method's rounds from the (base, previous) models. Any failed reply raises `BadReplyError`."""
    base, previous = models
    strategy, arrays = method.strategy(task), method.start(base, previous)
    for number in range(1, method.rounds(previous) + 1):
        messages = list(strategy.configure_train(number, arrays, ConfigRecord(), grid))
        replies = exchange(messages)
        for reply in replies:
            if reply.has_error():
                raise BadReplyError(f"a node failed in the method's round {number}: {reply.error.reason}")
        if len(replies) < len(messages):
            raise BadReplyError(
                f"{len(messages) - len(replies)} replies to the method's round {number} are missing"
            )
        aggregated, _ = strategy.aggregate_train(number, replies)
        arrays = arrays if aggregated is None else aggregated
    model = method.finish(arrays, base)
    if not np.isfinite(model.matrix).all():
        raise BadReplyError("the method's rounds gave values that are not finite")
    return model
