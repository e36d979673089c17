"""The server side: it holds updates, the model, tickets and receipts, and never sees a site's store."""

import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Message

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.messages import (
    SCORE,
    SCORES,
    BadReplyError,
    Cause,
    Header,
    Traffic,
    pack,
    unpack,
)
from pateraser_fl.federation.privacy import ended_accounts
from pateraser_fl.federation.rounds import RoundServer
from pateraser_fl.federation.strategy import GradientWeightedStrategy, Order
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.rounds import Change
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import POOLED, Settings
from pateraser_fl.storage.records import (
    REMOVING,
    TRAINING,
    Kind,
    Progress,
    Receipt,
    Ticket,
    new_ticket,
)
from pateraser_fl.storage.stores import CoordinatorStore


@dataclass(frozen=True)
class Round:
    """What one call of `run_pending` did.

    Attributes:
        contacted: the shards that were sent a message.
        failed: the reason, for each shard that gave no valid reply.
        receipts: the tickets that are done.
        pending: the tickets that were tried and are not done, each with its reason.
        bytes_moved: in both directions; None where the runtime does not count them.
        seconds: how long it took.
        exchanges, messages: the communication rounds, and the messages sent in them all.
        models: in a simulation, what a `RoundsMethod` traced.
        exhausted: under `private`, the shards that carried out a request with no release left to spend.
        causes: the codes of the reasons in `failed`.
        progress: in a deployment, how each shard's store compares with the coordinator's.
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
    causes: Mapping[ShardId, Cause] = field(default_factory=dict, repr=False)
    progress: Mapping[ShardId, Progress] = field(default_factory=dict, repr=False)


class Coordinator:
    """Files tickets and runs the rounds that complete them.

    After an error its state may be ahead of a store on disk, so its owner then makes a new one.

    Args:
        settings: the federation's.
        store: where its `state` is kept.
        clock: gives the times of tickets and receipts.
        deployed: the sites' stores can be restored apart from this one, so each message lists the tickets
            that its shard has completed.
    """

    def __init__(
        self,
        settings: Settings,
        store: CoordinatorStore,
        clock: Callable[[], float] = time.time,
        deployed: bool = False,
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.state = store.load()
        self.task = replace(settings.task(), shared=self.state.shared)
        self._store = store
        self._deployed = deployed
        self._caveats = settings.method.caveats

    def file(
        self,
        ticket: str,
        kind: Kind,
        shards: Iterable[ShardId],
        filed: float | None = None,
        **facts: Any,
    ) -> Ticket:
        """Note that those shards must send a new update; see `CoordinatorState.file`."""
        named = set(shards)
        if kind not in TRAINING and not named <= self.state.shards:
            unknown = min(named - self.state.shards)
            raise InputError(
                f"The federation has no shard {unknown}; check the site and the number."
            )
        self.state.file(ticket, kind, named, filed or self.clock(), **facts)
        self._store.save(self.state)
        return self.state.tickets[ticket]

    def withdraw(self, site: str, *, gone: bool) -> Ticket:
        """File a site's withdrawal. If its rows are `gone`, its shards and updates are dropped at once.

        Otherwise they stay for the method's rounds, after which `run` has them deleted. A withdrawal that
        is still waiting for those keeps its ticket.
        """
        ticket = self.state.leaving().get(site) or new_ticket()
        self.file(ticket, "withdraw", (), site=site, leaving=True)
        if gone:
            self._drop(site)
        return self.state.tickets[ticket]

    def run(
        self,
        link: Link,
        tickets: Collection[str] | None = None,
        *,
        leave_out: bool = False,
        delete_site: Callable[[str], None] = lambda site: None,
    ) -> Round:
        """One round: one message to each shard that the tickets wait for, then a new model and receipts.

        A method that needs the removed rows first runs its own rounds; if they fail, nothing is deleted.

        Args:
            link: to the nodes.
            tickets: by default, all that are pending.
            leave_out: see `Federation.run_pending`.
            delete_site: deletes a withdrawn site that was kept for the method's rounds.
        """
        started = time.perf_counter()
        state = self.state
        method = self.settings.method
        traffic = Traffic(link)
        named = state.tickets.keys() if tickets is None else set(tickets)
        due = [
            ticket for ticket in state.tickets.values() if ticket.id in named or not ticket.waiting
        ]
        completed = {}
        if self._deployed or any(ticket.recovered for ticket in due):
            completed = state.completed()

        failure = ""
        traced: list[Model] = []
        if method.needs_removed_rows:
            try:
                traced = self._learn(due, traffic, completed)
            except BadReplyError as error:
                failure = str(error)
            for ticket in due:
                if ticket.leaving and not failure:
                    delete_site(ticket.site)
                    self._drop(ticket.site)
            due = [state.tickets[ticket.id] for ticket in due]

        orders = {} if failure else _orders(due, completed)
        strategy = GradientWeightedStrategy(self.settings, self.task, link.nodes, state.updates)
        if any(map(_reaches_model, due)):
            state.round += 1
            strategy.plan(orders, leave_out=leave_out)
            outgoing = strategy.configure_train(
                state.round, ArrayRecord(), ConfigRecord(), link.grid
            )
            strategy.aggregate_train(state.round, traffic.exchange(list(outgoing)))
            if not method.needs_removed_rows:
                failure = self._publish(strategy, traffic)
        receipts, pending = self._settle(due, strategy, failure)
        self._store.save(state, orders)
        return Round(
            traffic.contacted(orders),
            strategy.failed,
            receipts,
            pending,
            traffic.bytes(),
            time.perf_counter() - started,
            traffic.exchanges,
            traffic.messages,
            tuple(traced),
            tuple(ended_accounts(method, state, receipts)) if method.has_budget else (),
            strategy.causes,
            strategy.accepted,
        )

    def evaluate(
        self,
        link: Link,
        model: Model,
        sites: Sequence[str],
        max_queries: int | None = None,
    ) -> dict[str, Scores | None]:
        """Each site's scores on its own held-out patients. A site that does not answer is absent."""
        settings = self.settings
        if not settings.simulated:
            settings.require("evaluate")
        scores: dict[str, Scores | None] = {}
        arrays = pack(model.to_arrays())
        # A node that pools all sites is asked for one at a time.
        for pooled in sites if settings.method.pools_sites else [""]:
            stores = [POOLED] if pooled else sites
            headers = [
                Header(ShardId(name, 0), settings.fingerprint(name), self.state.round)
                for name in stores
            ]
            asked = ConfigRecord({"site": pooled, "max_queries": max_queries or 0})
            answers = Traffic(link).ask(
                headers, SCORE, _read_scores, {}, model=arrays, scores=asked
            )
            scores |= {pooled or shard.site: answer for shard, answer in answers.items()}
        return scores

    def _drop(self, site: str) -> None:
        shards = self.state.shards_at(site)
        self.state.drop_site(site, updates=self.settings.method.forgets_sites)
        self._store.save(self.state, shards)

    def _learn(
        self,
        due: list[Ticket],
        traffic: Traffic,
        completed: Mapping[ShardId, tuple[str, ...]],
    ) -> list[Model]:
        """Run the method's rounds, once for each ticket. Returns the models that they traced."""
        state = self.state
        new = [ticket for ticket in due if _reaches_model(ticket) and not ticket.learned]
        if not new:
            return []
        leaving = self._leaving(due)
        server = RoundServer(
            self.settings, self.task, traffic, sorted(state.shards.difference(leaving))
        )
        server.completed = completed
        change = None
        if state.model is not None and all(map(_rows_at_hand, new)):
            erasing = _orders([ticket for ticket in new if ticket.kind == "erase"], {})
            added = _orders([ticket for ticket in new if ticket.kind in ("add", "join")], {})
            change = Change(
                erased=tuple(shard for shard in erasing if shard not in leaving),
                withdrawn=self._leaving(new),
                added=tuple(shard for shard in added if shard not in leaving),
            )
            server.erasing = {shard: order.tickets for shard, order in erasing.items()}
            server.leaving = leaving
            server.previous = state.model
            server.memory = {name: array.copy() for name, array in state.memory.items()}
        try:
            state.model = server.run(change)
            state.why_no_model = ""
            state.memory = {name: np.asarray(array) for name, array in server.memory.items()}
        except TrainingError as error:
            state.model = None
            state.why_no_model = str(error)
            state.memory = {}
        state.tickets |= {ticket.id: replace(ticket, learned=True) for ticket in new}
        self._store.save(state)
        return server.models

    def _leaving(self, tickets: list[Ticket]) -> tuple[ShardId, ...]:
        return tuple(
            shard for one in tickets if one.leaving for shard in self.state.shards_at(one.site)
        )

    def _publish(self, strategy: GradientWeightedStrategy, traffic: Traffic) -> str:
        """Replace the model. Returns why the round must not count, if it must not."""
        state = self.state
        training = (state.tickets[name] for name in state.pending("train"))
        if any(ticket.waiting - strategy.accepted.keys() for ticket in training):
            state.model = None
            state.why_no_model = "Training is not complete: some shards have not answered."
            return ""
        model = strategy.model
        if model is not None and self.settings.method.has_rounds:
            shards = state.updates.speaking
            server = RoundServer(
                self.settings, self.task, traffic, shards, previous=state.model, base=model
            )
            try:
                model = server.run(None)
            except (BadReplyError, TrainingError) as error:  # the old model must stay
                return str(error).rstrip(".")
        state.model = model
        state.why_no_model = strategy.why_no_model
        return ""

    def _settle(
        self, due: list[Ticket], strategy: GradientWeightedStrategy, failure: str
    ) -> tuple[tuple[Receipt, ...], tuple[Ticket, ...]]:
        """Write a receipt for each ticket whose shards have all answered, and a reason for each other."""
        state = self.state
        now = self.clock()
        digest = state.model_sha256
        receipts = []
        pending = []
        for ticket in due:
            waiting = tuple(
                shard for shard in ticket.waiting if failure or shard not in strategy.accepted
            )
            if waiting or failure:
                reason = _reasons(waiting, strategy.failed) or failure
                state.tickets[ticket.id] = replace(ticket, waiting=waiting, reason=reason)
                pending.append(state.tickets[ticket.id])
            else:
                del state.tickets[ticket.id]
                notes = ticket.notes + self._caveats if ticket.kind in REMOVING else ticket.notes
                request = (ticket.id, ticket.kind, ticket.shards, ticket.filed)
                receipts.append(Receipt(*request, now, digest, notes, ticket.site))
        state.receipts.extend(receipts)
        return tuple(receipts), tuple(pending)


def _read_scores(reply: Message) -> Scores | None:
    try:
        arrays = unpack(reply.content.get(SCORES))
        return Scores.from_arrays(arrays) if arrays else None
    except (KeyError, TypeError, ValueError):
        raise BadReplyError("its scores are malformed") from None


def _reaches_model(ticket: Ticket) -> bool:
    """A ticket without shards is for patients whom no update holds, unless a site withdrew."""
    return bool(ticket.shards) or ticket.kind == "withdraw"


def _rows_at_hand(ticket: Ticket) -> bool:
    """Whether the sites still hold all the rows that a ticket is about."""
    untouched = ticket.waiting == ticket.shards and not ticket.recovered
    return ticket.leaving or (ticket.kind in ("erase", "add", "join") and untouched)


def _reasons(waiting: Iterable[ShardId], failed: Mapping[ShardId, str]) -> str:
    reasons = [f"{shard}: {failed[shard]}" for shard in waiting if shard in failed]
    more = f" (and {len(reasons) - 3} more shards)" if len(reasons) > 3 else ""
    return "; ".join(reasons[:3]) + more


def _orders(
    due: list[Ticket], completed: Mapping[ShardId, tuple[str, ...]]
) -> dict[ShardId, Order]:
    by_shard: dict[ShardId, list[Ticket]] = {}
    for ticket in due:
        for shard in ticket.waiting:
            by_shard.setdefault(shard, []).append(ticket)
    return {
        shard: Order(
            tuple(ticket.id for ticket in tickets if ticket.kind not in TRAINING),
            any(ticket.kind in REMOVING for ticket in tickets),
            completed.get(shard),
        )
        for shard, tickets in sorted(by_shard.items())
    }
