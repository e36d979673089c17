"""The server side: it holds updates, the model, tickets and receipts, and never sees a site's store."""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import zip_longest
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.federation.link import Link, Traffic
from pateraser_fl.federation.messages import CHECK, BadReplyError, Header, pack, read_progress
from pateraser_fl.federation.privacy import ended_accounts
from pateraser_fl.federation.rounds import FlowerMethod, run_own_rounds
from pateraser_fl.federation.steps import StepServer
from pateraser_fl.federation.strategy import GradientWeightedStrategy, Order, checked_replies
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.registry import require
from pateraser_fl.methods.rounds import Change, RoundsMethod
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import Settings
from pateraser_fl.storage.memory import MemoryCoordinatorStore
from pateraser_fl.storage.records import REMOVING, Kind, Progress, Receipt, Ticket
from pateraser_fl.storage.stores import CoordinatorStore

_UNKNOWN_TO_SITES = ("train", "join")
RECOVERED: dict[str, Any] = {
    "recovered": True,
    "reason": "a store was restored from an older backup, and the model has yet to catch up with the sites",
    "notes": ("This request was carried out again after a store had been restored from an older backup.",),
}
"""The fields of a ticket that is filed a second time."""


@dataclass(frozen=True)
class Round:
    """What one call of `run` did.

    Attributes:
        contacted: the shards that were sent a message.
        failed: the reason, for each shard that gave no valid reply.
        receipts: the tickets that are done.
        pending: the tickets that were tried and are not done, each with its reason.
        bytes_moved: in both directions; None where the runtime does not count them.
        exchanges, messages: the communication rounds, and the messages sent in them all.
        models: in a simulation, what a `RoundsMethod` traced.
        exhausted: under `private`, the shards that carried out a request with no release left to spend.
    """

    contacted: tuple[ShardId, ...]
    failed: Mapping[ShardId, str]
    receipts: tuple[Receipt, ...]
    pending: tuple[Ticket, ...]
    bytes_moved: int | None
    seconds: float
    exchanges: int = 0
    messages: int = 0
    models: tuple[Model, ...] = ()
    exhausted: tuple[ShardId, ...] = ()


class Coordinator:
    """Files tickets and runs the rounds that complete them. Every change is saved whole or not at all."""

    def __init__(
        self, settings: Settings, store: CoordinatorStore, clock: Callable[[], float] = time.time
    ) -> None:
        self.settings, self.clock, self._store = settings, clock, store
        self.state = store.load()
        self.task = replace(settings.task(), shared=self.state.shared)

    def file(
        self, ticket: str, kind: Kind, shards: Iterable[ShardId], filed: float | None = None, **facts: Any
    ) -> Ticket:
        """Note that those shards must send a new update. Filing a pending ticket again adds its shards.

        `facts` are further fields of a new `Ticket`.
        """
        named = set(shards)
        if kind not in _UNKNOWN_TO_SITES and (unknown := named - self.state.shards):
            raise InputError(f"The federation has no shard {min(unknown)}; check the site and the number.")
        with self._saving(()):
            if kind in _UNKNOWN_TO_SITES:
                self.state.shards |= named
            old = self.state.tickets.get(ticket) or Ticket(
                ticket, kind, (), (), self.clock() if filed is None else filed, **facts
            )
            new = named - set(old.shards)
            self.state.tickets[ticket] = replace(
                old, shards=tuple(sorted({*old.shards, *new})), waiting=tuple(sorted({*old.waiting, *new}))
            )
        return self.state.tickets[ticket]

    def withdraw(self, ticket: str, site: str, *, gone: bool = True, **facts: Any) -> Ticket:
        """File a site's withdrawal. If its rows are `gone`, its shards and updates are dropped at once.

        Otherwise they stay for the rounds of a `RoundsMethod`, after which `run` has them deleted.
        """
        with self._saving(self._shards_at(site)):
            if gone:
                self._drop(site)
            self.state.tickets[ticket] = Ticket(ticket, "withdraw", (), (), self.clock(), site=site, **facts)
        return self.state.tickets[ticket]

    def run(
        self,
        link: Link,
        tickets: Collection[str] | None = None,
        *,
        leave_out: bool = False,
        delete_site: Callable[[str], None] = lambda site: None,
    ) -> Round:
        """One round for the pending tickets, or those named: one message to each shard that they wait for.

        A `RoundsMethod` first runs its own rounds; if they fail, nothing is deleted.

        Args:
            leave_out: a shard that fails to erase leaves the model until it answers. That removes the
                patient's influence at once; the ticket stays pending, because the rows are still at the site.
            delete_site: deletes a withdrawn site that was kept for a method's rounds.
        """
        started, state, traffic = time.perf_counter(), self.state, Traffic(link)
        named = state.tickets.keys() if tickets is None else set(tickets)
        due = [one for one in state.tickets.values() if one.id in named or not one.waiting]
        method, trouble, models = self.settings.method, "", list[Model]()
        if isinstance(method, RoundsMethod):
            trouble, models = self._learn(method, due, traffic)
            for site in [one.site for one in due if not trouble and self._shards_at(one.site)]:
                delete_site(site)
                with self._saving(self._shards_at(site)):
                    self._drop(site)
            due = [state.tickets[one.id] for one in due]
        orders = {} if trouble else _orders(due, self.completed())
        strategy = GradientWeightedStrategy(self.settings, self.task, link.nodes, state.updates)
        with self._saving(orders.keys()):
            if any(map(_reaches_model, due)):
                state.round += 1
                strategy.plan(orders, leave_out=leave_out)
                outgoing = strategy.configure_train(state.round, ArrayRecord(), ConfigRecord(), link.grid)
                strategy.aggregate_train(state.round, traffic.exchange(list(outgoing)))
                if not isinstance(method, RoundsMethod):
                    trouble = self._publish(strategy, traffic)
            receipts, pending = self._settle(due, strategy, trouble)
        for shard, progress in strategy.progress.items():
            pending += self.catch_up(shard, progress)
        cost = traffic.bytes(), time.perf_counter() - started, traffic.exchanges, traffic.messages
        exhausted = tuple(ended_accounts(method, state, receipts))
        contacted = traffic.contacted(orders)
        return Round(contacted, strategy.failed, receipts, pending, *cost, tuple(models), exhausted)

    def completed(self) -> dict[ShardId, tuple[str, ...]] | None:
        """By shard, the tickets that it has carried out since it joined. None where there are no backups."""
        if isinstance(self._store, MemoryCoordinatorStore):
            return None
        done: dict[ShardId, list[str]] = {}
        receipts = [(one.ticket, one.kind, one.shards, ()) for one in self.state.receipts]
        for ticket, kind, shards, waiting in [
            *receipts,
            *((one.id, one.kind, one.shards, one.waiting) for one in self.state.tickets.values()),
        ]:
            for shard in shards:
                if kind == "join":
                    done[shard] = []
                elif kind != "train" and shard not in waiting:
                    done.setdefault(shard, []).append(ticket)
        return {shard: tuple(dict.fromkeys(done.get(shard, ()))) for shard in self.state.shards}

    def knows(self, ticket: str) -> bool:
        return ticket in self.state.tickets or any(
            one.ticket == ticket for one in reversed(self.state.receipts)
        )

    def catch_up(self, shard: ShardId, progress: Progress) -> tuple[Ticket, ...]:
        """File again what a shard has carried out without this coordinator's knowing, as after a restore."""
        state, filed = self.state, []
        for ticket, (kind, time_filed) in sorted(progress.ahead.items(), key=lambda item: item[1][1]):
            same = [state.tickets.get(ticket), *(one for one in state.receipts if one.ticket == ticket)]
            if not any(one and shard in one.shards for one in same):
                filed.append(self.file(ticket, kind, [shard], time_filed or None, **RECOVERED))
        return tuple(filed)

    def check_progress(self, link: Link) -> dict[ShardId, Progress | str]:
        """Ask each shard which tickets it knows, and catch up. Text says why one gave no answer."""
        completed, failed = (
            self.completed() or {},
            dict.fromkeys(self.state.shards, "no node is connected for it"),
        )
        sent = {
            link.nodes[shard]: Header(shard, self.settings.fingerprint(shard.site), completed=tickets)
            for shard, tickets in completed.items()
            if shard in link.nodes
        }
        replies = Traffic(link).exchange([header.message(node, CHECK) for node, header in sent.items()])
        found: dict[ShardId, Progress] = {}
        for shard, reply in checked_replies(sent, replies, failed):
            try:
                found[shard] = read_progress(reply)
                self.catch_up(shard, found[shard])
            except BadReplyError as error:
                failed[shard] = str(error)
        return {**failed, **found}

    def evaluate(
        self, link: Link, model: Model, sites: Sequence[str], max_queries: int | None = None
    ) -> dict[str, Scores | None]:
        """Each site's scores on its own held-out patients. A site that does not answer is absent."""
        if not self.settings.simulated:
            require(self.settings.method, "evaluate")
        strategy = GradientWeightedStrategy(self.settings, self.task, link.nodes)
        scores: dict[str, Scores | None] = {}
        arrays = pack(model.to_arrays())
        by_store: dict[str, list[str]] = {}
        for site in sites:
            by_store.setdefault(self.settings.store_name(site), []).append(site)
        for turn in zip_longest(*by_store.values()):  # a node scores one site a round
            group = [site for site in turn if site is not None]
            config = ConfigRecord({"sites": group, "max_queries": max_queries or 0})
            outgoing = strategy.configure_evaluate(self.state.round, arrays, config, link.grid)
            strategy.aggregate_evaluate(self.state.round, Traffic(link).exchange(list(outgoing)))
            scores |= strategy.site_scores
        return scores

    def _shards_at(self, site: str) -> set[ShardId]:
        return {shard for shard in self.state.shards if shard.site == site}

    def _drop(self, site: str) -> None:
        state, gone = self.state, self._shards_at(site)
        state.shards -= gone
        for shard in gone if self.settings.method.forgets_sites else ():
            state.updates.drop(shard)
        for name, old in state.tickets.items():
            state.tickets[name] = replace(old, waiting=tuple(s for s in old.waiting if s not in gone))

    def _learn(self, method: RoundsMethod, due: list[Ticket], traffic: Traffic) -> tuple[str, list[Model]]:
        """Run the method's rounds, once for each ticket. Returns why they failed, and what they traced."""
        state, new = self.state, [one for one in due if _reaches_model(one) and not one.learned]
        if not new:
            return "", []
        leaving = tuple(sorted(shard for one in due for shard in self._shards_at(one.site)))
        server = StepServer(self.settings, self.task, traffic, sorted(state.shards - set(leaving)))
        server.completed = self.completed() or {}
        change = None
        if state.model is not None and all(map(self._rows_at_hand, new)):
            erasing = _orders([one for one in new if one.kind == "erase"])
            added = _orders([one for one in new if one.kind in ("add", "join")])
            change = Change(
                erased=tuple(shard for shard in erasing if shard not in leaving),
                withdrawn=tuple(shard for one in new for shard in sorted(self._shards_at(one.site))),
                added=tuple(shard for shard in added if shard not in leaving),
            )
            server.erasing, server.leaving = {shard: one.tickets for shard, one in erasing.items()}, leaving
            server.previous, server.memory = (
                state.model,
                {key: one.copy() for key, one in state.memory.items()},
            )
        try:
            model, why = server.run(method, change), ""
        except BadReplyError as error:
            return str(error), []
        except TrainingError as error:
            model, why, server.memory = None, str(error), {}
        with self._saving(()):
            state.model, state.why_no_model = model, why
            state.memory = {key: np.asarray(one) for key, one in server.memory.items()}
            state.tickets |= {one.id: replace(one, learned=True) for one in new}
        return "", server.models

    def _rows_at_hand(self, ticket: Ticket) -> bool:
        """Whether the sites still hold all the rows that a ticket is about."""
        if ticket.kind == "withdraw":
            return bool(self._shards_at(ticket.site))
        return (
            ticket.kind in ("erase", "add", "join")
            and not ticket.recovered
            and ticket.waiting == ticket.shards
        )

    def _publish(self, strategy: GradientWeightedStrategy, traffic: Traffic) -> str:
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
                notes = one.notes + (self.settings.method.caveats if one.kind in REMOVING else ())
                receipts.append(Receipt(one.id, one.kind, one.shards, one.filed, now, digest, notes))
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


def _reaches_model(ticket: Ticket) -> bool:
    """A ticket without shards is for patients whom no update holds, unless a site withdrew."""
    return bool(ticket.shards) or ticket.kind == "withdraw"


def _orders(
    due: list[Ticket], completed: Mapping[ShardId, tuple[str, ...]] | None = None
) -> dict[ShardId, Order]:
    by_shard: dict[ShardId, list[Ticket]] = {}
    for ticket in due:
        for shard in ticket.waiting:
            by_shard.setdefault(shard, []).append(ticket)
    return {
        shard: Order(
            tuple(ticket.id for ticket in tickets if ticket.kind not in _UNKNOWN_TO_SITES),
            any(ticket.kind in REMOVING for ticket in tickets),
            None if completed is None else completed[shard],
        )
        for shard, tickets in sorted(by_shard.items())
    }
