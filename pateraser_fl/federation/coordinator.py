"""The server side: it holds updates, the model, tickets and receipts, and never sees a site's store."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

from flwr.app import ArrayRecord, ConfigRecord, Message

from pateraser_fl.errors import InputError
from pateraser_fl.federation.custom import FlowerMethod, run_own_rounds
from pateraser_fl.federation.messages import BadReplyError, pack
from pateraser_fl.federation.runtime import Link
from pateraser_fl.federation.strategy import GradientWeightedStrategy, Order
from pateraser_fl.learning.method import ShardId
from pateraser_fl.learning.model import Model
from pateraser_fl.methods import require
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Kind, Receipt, Ticket
from pateraser_fl.storage.stores import CoordinatorStore

_UNKNOWN_TO_SITES = ("train", "join")
_REMOVING = ("erase", "withdraw")


@dataclass(frozen=True)
class Round:
    """What one call of `run` did.

    Attributes:
        contacted: the shards that were sent a message.
        failed: the reason, for each shard that gave no valid reply.
        receipts: the tickets that are done.
        pending: the tickets that were tried and are not done, each with its reason.
        bytes_moved: in both directions; None where the runtime does not count them.
    """

    contacted: tuple[ShardId, ...]
    failed: Mapping[ShardId, str]
    receipts: tuple[Receipt, ...]
    pending: tuple[Ticket, ...]
    bytes_moved: int | None
    seconds: float


class Coordinator:
    def __init__(
        self, settings: Settings, store: CoordinatorStore, clock: Callable[[], float] = time.time
    ) -> None:
        self.settings, self.clock, self._store = settings, clock, store
        self.state = store.load()
        self.task = replace(settings.task(), shared=self.state.shared)

    def file(self, ticket: str, kind: Kind, shards: Iterable[ShardId], filed: float | None = None) -> Ticket:
        """Note that those shards must send a new update. Filing a pending ticket again adds its shards."""
        named = set(shards)
        if kind not in _UNKNOWN_TO_SITES and (unknown := named - self.state.shards):
            raise InputError(f"The federation has no shard {min(unknown)}; check the site and the number.")
        with self._saving(()):
            if kind in _UNKNOWN_TO_SITES:
                self.state.shards |= named
            old = self.state.tickets.get(ticket) or Ticket(
                ticket, kind, (), (), self.clock() if filed is None else filed
            )
            new = named - set(old.shards)
            self.state.tickets[ticket] = replace(
                old, shards=tuple(sorted({*old.shards, *new})), waiting=tuple(sorted({*old.waiting, *new}))
            )
        return self.state.tickets[ticket]

    def withdraw(self, ticket: str, site: str) -> Ticket:
        """Drop a site's shards and updates. The next `run` aggregates without them, and needs no message."""
        state = self.state
        gone = {shard for shard in state.shards if shard.site == site}
        with self._saving(gone):
            state.shards -= gone
            for shard in gone:
                state.updates.drop(shard)
            for name, old in state.tickets.items():
                state.tickets[name] = replace(old, waiting=tuple(s for s in old.waiting if s not in gone))
            state.tickets[ticket] = Ticket(ticket, "withdraw", (), (), self.clock())
        return state.tickets[ticket]

    def run(self, link: Link, tickets: Collection[str] | None = None, *, leave_out: bool = False) -> Round:
        """One round for the pending tickets, or those named: one message to each shard that they wait for.

        With `leave_out`, a shard that fails to erase leaves the model until it answers. That removes the
        patient's influence at once; the ticket stays pending, because the rows are still at the site.
        """
        started, state, traffic = time.perf_counter(), self.state, _Traffic(link)
        named = state.tickets.keys() if tickets is None else set(tickets)
        due = [one for one in state.tickets.values() if one.id in named or not one.waiting]
        orders = _orders(due)
        strategy = GradientWeightedStrategy(self.settings, self.task, link.nodes, state.updates)
        trouble = ""
        with self._saving(orders.keys()):
            # A ticket without shards is for patients whom no update holds, unless a site withdrew.
            if any(one.shards or one.kind == "withdraw" for one in due):
                state.round += 1
                strategy.plan(orders, leave_out=leave_out)
                outgoing = strategy.configure_train(state.round, ArrayRecord(), ConfigRecord(), link.grid)
                strategy.aggregate_train(state.round, traffic.exchange(list(outgoing)))
                trouble = self._publish(strategy, traffic)
            receipts, pending = self._settle(due, strategy, trouble)
        seconds = time.perf_counter() - started
        return Round(traffic.contacted(orders), strategy.failed, receipts, pending, traffic.bytes(), seconds)

    def evaluate(
        self, link: Link, model: Model, sites: Sequence[str], max_queries: int | None = None
    ) -> dict[str, Scores | None]:
        """Each site's scores on its own held-out patients. A site that does not answer is absent."""
        if not self.settings.simulated:
            require(self.settings.method, "evaluate")
        strategy = GradientWeightedStrategy(self.settings, self.task, link.nodes)
        scores: dict[str, Scores | None] = {}
        arrays = pack(model.to_arrays())
        for group in [[site] for site in sites] if self.settings.method.pools_sites else [list(sites)]:
            config = ConfigRecord({"sites": group, "max_queries": max_queries or 0})
            outgoing = strategy.configure_evaluate(self.state.round, arrays, config, link.grid)
            strategy.aggregate_evaluate(self.state.round, _Traffic(link).exchange(list(outgoing)))
            scores |= strategy.site_scores
        return scores

    def _publish(self, strategy: GradientWeightedStrategy, traffic: "_Traffic") -> str:
        """Replace the model. Returns why the round must not count, if it must not."""
        state, method, model = self.state, self.settings.method, strategy.model
        training = (one for one in state.tickets.values() if one.kind == "train")
        if any(shard not in strategy.accepted for one in training for shard in one.waiting):
            state.model, state.why_no_model = None, "Training is not complete: some shards have not answered."
            return ""
        if model is not None and isinstance(method, FlowerMethod):
            try:
                model = run_own_rounds(
                    method, self.task, (model, state.model), traffic.link, state.updates, traffic.exchange
                )
            except BadReplyError as error:
                return str(error)
        state.model, state.why_no_model = model, strategy.why_no_model
        return ""

    def _settle(
        self, due: list[Ticket], strategy: GradientWeightedStrategy, trouble: str
    ) -> tuple[tuple[Receipt, ...], tuple[Ticket, ...]]:
        state, now, receipts, pending = self.state, self.clock(), [], []
        digest = None if state.model is None else state.model.sha256
        for one in due:
            waiting = tuple(shard for shard in one.waiting if trouble or shard not in strategy.accepted)
            if waiting or trouble:
                reasons = [
                    f"{shard}: {strategy.failed[shard]}" for shard in waiting if shard in strategy.failed
                ]
                more = f" (and {len(reasons) - 3} more shards)" if len(reasons) > 3 else ""
                state.tickets[one.id] = replace(
                    one, waiting=waiting, reason="; ".join(reasons[:3]) + more or trouble
                )
                pending.append(state.tickets[one.id])
            else:
                del state.tickets[one.id]
                receipts.append(Receipt(one.id, one.kind, one.shards, one.filed, now, digest))
        state.receipts.extend(receipts)
        return tuple(receipts), tuple(pending)

    @contextmanager
    def _saving(self, changed: Collection[ShardId]) -> Iterator[None]:
        """Save the changes made inside, or go back to what the store holds."""
        try:
            yield
            self._store.save(self.state, changed)
        except BaseException:
            self.state = self._store.load()
            raise


class _Traffic:
    """Sends messages over a link and counts them."""

    def __init__(self, link: Link) -> None:
        self.link = link
        self._nodes: set[int] = set()
        self._before = link.bytes_moved() if link.bytes_moved else 0

    def exchange(self, outgoing: list[Message]) -> list[Message]:
        self._nodes.update(message.metadata.dst_node_id for message in outgoing)
        return list(self.link.grid.send_and_receive(outgoing, timeout=self.link.timeout)) if outgoing else []

    def contacted(self, likely: Collection[ShardId]) -> tuple[ShardId, ...]:
        """The shards that got a message. All are searched only if `likely` does not account for them."""
        nodes = self.link.nodes
        shards = [shard for shard in likely if nodes.get(shard) in self._nodes]
        if len(shards) < len(self._nodes):
            shards = [shard for shard, node in nodes.items() if node in self._nodes]
        return tuple(sorted(shards))

    def bytes(self) -> int | None:
        return self.link.bytes_moved() - self._before if self.link.bytes_moved else None


def _orders(due: list[Ticket]) -> dict[ShardId, Order]:
    by_shard: dict[ShardId, list[Ticket]] = {}
    for ticket in due:
        for shard in ticket.waiting:
            by_shard.setdefault(shard, []).append(ticket)
    return {
        shard: Order(
            tuple(ticket.id for ticket in tickets if ticket.kind not in _UNKNOWN_TO_SITES),
            any(ticket.kind in _REMOVING for ticket in tickets),
        )
        for shard, tickets in sorted(by_shard.items())
    }
