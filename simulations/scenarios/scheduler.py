"""Applying a timeline's steps to a federation, with erasure requests batched as the policy says."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage.records import Kind, Ticket
from simulations.experiment.erasure import check_model_survived, require_open_accounts
from simulations.scenarios.ledger import ErasureRequest, EventCost, LoggedRound
from simulations.scenarios.scenario import Event, Policy
from simulations.scenarios.targets import Presence
from simulations.scenarios.timeline import Step


class RequestScheduler:
    """Files each step with the federation, runs the rounds that are due, and logs them.

    Attributes:
        today: the simulated day, which is also the federation's clock.
        requests: by ticket.
    """

    def __init__(self, federation: Federation, presence: Presence, policy: Policy) -> None:
        self._federation, self._presence, self._policy = federation, presence, policy
        self.today = 0.0
        federation.coordinator.clock = lambda: self.today
        self.log: list[LoggedRound] = []
        self.requests: dict[str, ErasureRequest] = {}
        self._patients = Counter[int]()
        self._shards = defaultdict[int, set[ShardId]](set)
        self._members = set(presence.present_cohort().sites)
        self._events: dict[str, int] = {}
        self._filing_seconds: dict[str, float] = {}
        self._queued: list[str] = []
        self._outages: list[Event] = []
        self._held_up = defaultdict[int, set[str]](set)

    @property
    def next_batch_day(self) -> float:
        """When the oldest waiting request has waited as long as the policy allows."""
        if not self._queued or self._policy.batch_days is None:
            return math.inf
        return self.requests[self._queued[0]].filed + self._policy.batch_days

    def take(self, step: Step) -> None:
        if step.action in ("request", "purge"):
            self._erase(step)
        elif step.action == "add":
            self._add(step)
        elif step.action == "withdraw":
            self._withdraw(step)
        else:
            self._switch(step.event, offline=step.action == "offline")

    def run_batch(self) -> None:
        queued, self._queued = self._queued, []
        self._run(queued)

    def retry(self, site: str | None = None) -> None:
        """Run again what a round left pending, unless all that it waits for is at other sites."""
        tried = [ticket for ticket in self._federation.pending if ticket.id not in self._queued]
        self._run([one.id for one in tried if site is None or not one.waiting or _waits_for(one, site)])

    def cost(self, event: Event) -> EventCost:
        number = event.number
        served = [one for one in self.log if number in one.tickets]
        shares = [(one.round, one.tickets[number] / sum(one.tickets.values())) for one in served]
        named = self._shards[number]
        contacted = {
            shard for one, share in shares for shard in one.contacted if share == 1 or shard in named
        }
        counted = all(one.bytes_moved is not None for one, _ in shares)
        size = round(sum((one.bytes_moved or 0) * share for one, share in shares)) if counted else None
        seconds = sum(one.seconds * share for one, share in shares)
        return EventCost(event, self._patients[number], len(shares), len(contacted), size, seconds)

    def _erase(self, step: Step) -> None:
        if not len(step.rows):
            return
        patients, started = list(map(self._presence.reference, step.rows)), time.perf_counter()
        ticket = self._federation.file_erasure(*patients)
        self._note(ticket, step.event, started)
        self.requests[ticket.id] = ErasureRequest(step.event.number, ticket.shards, self.today)
        if step.action == "request":
            self._patients[step.event.number] += 1
        if step.action == "purge" or not ticket.shards:
            self._run([ticket.id])
        else:
            self._queued.append(ticket.id)
            if len(self._queued) >= (self._policy.batch or math.inf):
                self.run_batch()

    def _add(self, step: Step) -> None:
        rows, tickets = self._presence.cohort.take(step.rows), []
        known = np.array([site in self._members for site in rows.sites], bool)
        for which, add in ((known, self._federation.add_rows), (~known, self._federation.add_site)):
            if which.any():
                started = time.perf_counter()
                ticket = add(rows.take(which)).ticket
                assert ticket is not None  # only a dry run has none
                tickets.append(self._note(ticket, step.event, started))
        self._members |= set(rows.sites)
        self._patients[step.event.number] += len(self._presence.patients(step.rows))
        self._run(tickets)

    def _withdraw(self, step: Step) -> None:
        site, number = str(step.event.site), step.event.number
        self._members.discard(site)
        self._patients[number] = len(self._presence.patients(step.rows))
        if site in self._federation.sites:
            started = time.perf_counter()
            outcome = self._federation.withdraw_site(site)
            self._log("withdraw", replace(outcome, seconds=time.perf_counter() - started), {number: 1})

    def _switch(self, event: Event, *, offline: bool) -> None:
        runtime = self._federation.runtime
        assert isinstance(runtime, InProcessRuntime)
        (self._outages.append if offline else self._outages.remove)(event)
        runtime.offline = {str(outage.site) for outage in self._outages}
        if event.site not in runtime.offline:
            self.retry(event.site)

    def _note(self, ticket: Ticket, event: Event, started: float) -> str:
        self._filing_seconds[ticket.id], self._events[ticket.id] = time.perf_counter() - started, event.number
        self._shards[event.number].update(ticket.shards)
        return ticket.id

    def _run(self, tickets: Sequence[str]) -> None:
        if not tickets:
            return
        state = self._federation.coordinator.state
        kinds = {state.tickets[ticket].kind for ticket in tickets}
        outcome = self._federation.run_pending(tickets, leave_out=self._policy.unreachable == "leave-out")
        filing = sum(self._filing_seconds.pop(ticket, 0.0) for ticket in tickets)
        events = Counter(self._events[ticket] for ticket in tickets if ticket in self._events)
        kind = "erase" if "erase" in kinds else max(kinds)
        self._log(kind, replace(outcome, seconds=outcome.seconds + filing), events)

    def _log(self, kind: Kind, outcome: Round, tickets: dict[int, int]) -> None:
        self.log.append(LoggedRound(self.today, kind, outcome, tickets))
        check_model_survived(self._federation)
        require_open_accounts(self._federation, outcome)
        for receipt in outcome.receipts:
            if (request := self.requests.get(receipt.ticket)) is not None:
                request.completed = receipt.completed
                if request.out_of_model is None:
                    request.out_of_model = receipt.completed
        state = self._federation.coordinator.state
        self._queued = [ticket for ticket in self._queued if ticket in state.tickets]
        for ticket in outcome.pending:
            request = self.requests.get(ticket.id)
            left_out = ticket.waiting and not any(shard in state.updates for shard in ticket.waiting)
            if request is not None and request.out_of_model is None and left_out:
                request.out_of_model = self.today
            for outage in self._outages:
                if request is not None and _waits_for(ticket, outage.site):
                    self._held_up[outage.number].add(ticket.id)
                    self._patients[outage.number] = len(self._held_up[outage.number])


def _waits_for(ticket: Ticket, site: str | None) -> bool:
    return any(shard.site == site for shard in ticket.waiting)
