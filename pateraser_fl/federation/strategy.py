"""The Flower strategy: it addresses shards, checks each reply and aggregates the current updates."""

import logging
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from pateraser_fl.errors import TrainingError
from pateraser_fl.federation import messages
from pateraser_fl.federation.messages import BadReplyError, Header, pack, read_progress, unpack
from pateraser_fl.learning.model import Model, declared, is_finite
from pateraser_fl.learning.shard import ShardId, Task
from pateraser_fl.learning.threads import one_blas_thread
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import method_name
from pateraser_fl.scoring import Scores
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
    """The model of the current updates, or `TrainingError` saying why there is none."""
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

    Attributes:
        model, why_no_model: the outcome of the last training round.
        accepted: the shards whose update that round replaced.
        progress: what those shards said of their stores.
        failed: the reason, for each shard that the last round asked in vain.
        site_scores: the outcome of the last evaluation round; None for a site with nobody to score.
    """

    def __init__(
        self, settings: Settings, task: Task, nodes: Mapping[ShardId, int], updates: UpdateTable | None = None
    ) -> None:
        self.settings, self.task, self.nodes = settings, task, nodes
        self.updates = UpdateTable() if updates is None else updates
        self.model: Model | None = None
        self.why_no_model = ""
        self.progress: dict[ShardId, Progress] = {}
        self.accepted: set[ShardId] = set()
        self.failed: dict[ShardId, str] = {}
        self.site_scores: dict[str, Scores | None] = {}
        self._orders: Mapping[ShardId, Order] | None = None
        self._leave_out = False
        self._sent: dict[int, Header] = {}
        self._scored: dict[int, str] = {}

    def plan(self, orders: Mapping[ShardId, Order], *, leave_out: bool = False) -> None:
        """Ask only those shards. With `leave_out`, one that fails to erase loses its old update."""
        self._orders, self._leave_out = orders, leave_out

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        orders = dict.fromkeys(self.nodes, Order()) if self._orders is None else self._orders
        self._sent, self.failed = {}, {}
        return [
            self._header(shard, server_round, order).message(
                self.nodes[shard], messages.ERASE if order.erases else messages.TRAIN
            )
            for shard, order in orders.items()
            if self._reachable(shard)
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        shapes = self.settings.method.update_shapes(self.task)
        self.accepted = set()
        for shard, reply in self._checked(replies):
            try:
                self.progress[shard] = read_progress(reply)
                self.updates.put(shard, _read_update(reply, shapes))
                self.accepted.add(shard)
            except BadReplyError as error:
                self.failed[shard] = f"its update is malformed: {error}"
        for shard in self.failed:
            if self._leave_out and self._orders and self._orders[shard].erases:
                self.updates.drop(shard)
        try:
            self.model, self.why_no_model = aggregate(self.settings.method, self.updates, self.task), ""
        except TrainingError as error:
            self.model, self.why_no_model = None, str(error)
        metrics = MetricRecord({"accepted": len(self.accepted), "failed": len(self.failed)})
        wanted = self._orders is None  # by `start`; whoever plans a round reads `model`
        return pack(self.model.to_arrays()) if self.model is not None and wanted else None, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterable[Message]:
        """One message to the first node of each site in `config["sites"]`; each needs a node of its own."""
        self._sent, self._scored, self.failed = {}, {}, {}
        sites, outgoing = config.get("sites", []), []
        assert isinstance(sites, Collection)
        for site in map(str, sites):
            shard = ShardId(self.settings.store_name(site), 0)
            if self._reachable(shard):
                asked = ConfigRecord({"site": site, "max_queries": config.get("max_queries", 0)})
                records = {messages.MODEL: arrays, messages.SCORES: asked}
                self._scored[self.nodes[shard]] = site
                outgoing.append(
                    self._header(shard, server_round).message(self.nodes[shard], messages.SCORE, **records)
                )
        return outgoing

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord | None:
        self.site_scores = {}
        for shard, reply in self._checked(replies):
            try:
                arrays = unpack(reply.content.get(messages.SCORES))
                scores = Scores.from_arrays(arrays) if arrays else None
                self.site_scores[self._scored[self.nodes[shard]]] = scores
            except (BadReplyError, KeyError, TypeError, ValueError):
                self.failed[shard] = "its scores are malformed"
        return MetricRecord({"sites": len(self.site_scores), "failed": len(self.failed)})

    def summary(self) -> None:
        logging.getLogger("flwr").info(
            "\t└──> Method %s on %d shards", method_name(self.settings.method), len(self.nodes)
        )

    def _reachable(self, shard: ShardId) -> bool:
        if shard not in self.nodes:
            self.failed[shard] = "no node is connected for it"
        return shard in self.nodes

    def _header(self, shard: ShardId, server_round: int, order: Order | None = None) -> Header:
        order = order or Order()
        header = Header(
            shard, self.settings.fingerprint(shard.site), server_round, order.tickets, order.completed
        )
        self._sent[self.nodes[shard]] = header
        return header

    def _checked(self, replies: Iterable[Message]) -> Iterator[tuple[ShardId, Message]]:
        return checked_replies(self._sent, replies, self.failed)


def checked_replies(
    sent: Mapping[int, Header], replies: Iterable[Message], failed: dict[ShardId, str]
) -> Iterator[tuple[ShardId, Message]]:
    """The one valid reply of each node that was sent a header; the others' reasons go to `failed`.

    A reply from a node that was not asked is passed over.
    """
    by_node: dict[int, list[Message]] = {}
    for reply in replies:
        by_node.setdefault(reply.metadata.src_node_id, []).append(reply)
    for node, header in sent.items():
        answers = by_node.get(node, [])
        try:
            if len(answers) != 1:
                raise BadReplyError("it replied more than once" if answers else "no reply came in time")
            header.check(answers[0])
        except BadReplyError as error:
            failed[header.shard] = str(error)
        else:
            yield header.shard, answers[0]


def _read_update(reply: Message, shapes: dict[str, tuple[int, ...]]) -> Update | None:
    record = reply.content.get(messages.UPDATE)
    if isinstance(record, ArrayRecord) and not record:
        return None
    arrays = unpack(record, shapes)
    for name in ("ridge", "observed", "spread"):
        if name in arrays and (arrays[name] < 0).any():
            raise BadReplyError(f"{name} is negative")
    return Update.from_arrays(arrays)
