"""The Flower strategy: it addresses shards, checks each reply and aggregates the current updates."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from pateraser_fl.errors import TrainingError
from pateraser_fl.federation import messages
from pateraser_fl.federation.messages import BadReplyError, Cause, Header, read_replies, unpack
from pateraser_fl.learning.determinism import one_blas_thread
from pateraser_fl.learning.model import Model, declared, is_finite
from pateraser_fl.learning.shard import ShardId, Task
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import method_name
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Progress, UpdateTable


@dataclass(frozen=True)
class Order:
    """What one shard is asked in a round.

    Attributes:
        tickets: those that its site must know.
        erases: whether the shard's old update holds rows that must go.
        completed: see `Header.completed`.
    """

    tickets: tuple[str, ...] = ()
    erases: bool = False
    completed: tuple[str, ...] | None = None


def aggregate(method: Method, updates: UpdateTable, task: Task) -> Model:
    """The method's model of the current updates, or `TrainingError` saying why there is none."""
    stacked = updates.stacked()
    if stacked is None:
        raise TrainingError(f"No shard sent an update: {method.why_silent}.")
    with one_blas_thread():
        return finite_model(method, method.aggregate(stacked, task))


def finite_model(method: Method, model: Model) -> Model:
    """A method's result, checked against the model contract."""
    model = declared(model)
    if not is_finite(model):
        raise TrainingError(
            f"Method {method_name(method)} gave a model that is not finite; check its settings."
        )
    return model


class GradientWeightedStrategy(Strategy):
    """Replaces the updates of the shards that answer, and aggregates all by the method's rule (Eq. 14).

    Unless `plan` says otherwise, a round trains every shard, so `start` works as for any Flower strategy.

    Args:
        settings, task: the federation's.
        nodes: the Flower node of each shard that is connected.
        updates: the current updates, which a round changes in place.

    Attributes:
        model, why_no_model: the outcome of the last training round.
        accepted: the shards whose update that round replaced, with what each said of its store.
        failed: the reason, for each shard that the last round asked in vain.
        causes: the same as a code, for those whose node refused to train.
    """

    def __init__(
        self,
        settings: Settings,
        task: Task,
        nodes: Mapping[ShardId, int],
        updates: UpdateTable | None = None,
    ) -> None:
        self.settings = settings
        self.task = task
        self.nodes = nodes
        self.updates = UpdateTable() if updates is None else updates
        self.model: Model | None = None
        self.why_no_model = ""
        self.accepted: dict[ShardId, Progress] = {}
        self.failed: dict[ShardId, str] = {}
        self.causes: dict[ShardId, Cause] = {}
        self._orders: Mapping[ShardId, Order] | None = None
        self._leave_out = False
        self._sent: dict[int, Header] = {}

    def plan(self, orders: Mapping[ShardId, Order], *, leave_out: bool = False) -> None:
        """Ask only those shards. With `leave_out`, one that fails to erase loses its old update."""
        self._orders = orders
        self._leave_out = leave_out

    def configure_train(
        self,
        server_round: int,
        arrays: ArrayRecord,
        config: ConfigRecord,
        grid: Grid,
    ) -> Iterable[Message]:
        """One message to each planned shard. It carries tickets, and no model."""
        orders = self._orders
        if orders is None:
            orders = dict.fromkeys(self.nodes, Order())
        self._sent = {}
        self.failed = {}
        outgoing = []
        for shard, order in orders.items():
            if shard not in self.nodes:
                self.failed[shard] = messages.NOT_CONNECTED
                continue
            node = self.nodes[shard]
            fingerprint = self.settings.fingerprint(shard.site)
            header = Header(shard, fingerprint, server_round, order.tickets, order.completed)
            self._sent[node] = header
            outgoing.append(
                header.message(node, messages.ERASE if order.erases else messages.TRAIN)
            )
        return outgoing

    def aggregate_train(
        self,
        server_round: int,
        replies: Iterable[Message],
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Take each valid reply's update in the place of the shard's old one, and aggregate."""
        replies = list(replies)
        answers = read_replies(self._sent, replies, self._read_update, self.failed)
        self.accepted = {}
        for shard, (update, progress) in answers.items():
            self.updates.put(shard, update)
            self.accepted[shard] = progress

        # Note why nodes refused, and take the shards that failed to erase out of the model if told to.
        for reply in replies:
            header = self._sent.get(reply.metadata.src_node_id)
            if header and reply.has_error() and reply.error.code in list(Cause):
                self.causes[header.shard] = Cause(reply.error.code)
        for shard in self.failed:
            if self._leave_out and self._orders and self._orders[shard].erases:
                self.updates.drop(shard)

        try:
            self.model = aggregate(self.settings.method, self.updates, self.task)
            self.why_no_model = ""
        except TrainingError as error:
            self.model = None
            self.why_no_model = str(error)
        metrics = MetricRecord({"accepted": len(self.accepted), "failed": len(self.failed)})
        if self.model is None or self._orders is not None:  # whoever plans a round reads `model`
            return None, metrics
        return messages.pack(self.model.to_arrays()), metrics

    def configure_evaluate(self, *_: Any, **__: Any) -> Iterable[Message]:
        """No message: sites score a model only when `Coordinator.evaluate` asks them."""
        return []

    def aggregate_evaluate(self, *_: Any, **__: Any) -> None:
        """Nothing was asked."""

    def summary(self) -> None:
        """Log the method and the number of shards, as Flower's strategies do."""
        name = method_name(self.settings.method)
        logging.getLogger("flwr").info("\t└──> Method %s on %d shards", name, len(self.nodes))

    def _read_update(self, reply: Message) -> tuple[Update | None, Progress]:
        try:
            progress = messages.read_progress(reply)
            record = reply.content.get(messages.UPDATE)
            if isinstance(record, ArrayRecord) and not record:  # a silent shard
                return None, progress
            arrays = unpack(record, self.settings.update_shapes)
            for name in self.settings.method.non_negative:
                if name in arrays and (arrays[name] < 0).any():
                    raise BadReplyError(f"{name} is negative")
        except BadReplyError as error:
            raise BadReplyError(f"its update is malformed: {error}") from None
        return Update(arrays), progress
