"""Applying a timeline's steps to a federation, with erasure requests batched as the policy says."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import TypeAlias, cast

import numpy as np

from pateraser_fl import Cohort, Federation, InProcessRuntime, InputError, Round, Ticket
from pateraser_fl.cli.shell import progress
from pateraser_fl.methods.method import Event as MethodEvent
from pateraser_fl.methods.registry import require
from simulations.experiment.erasure import check_round
from simulations.experiment.request_list import RequestTimeline
from simulations.scenarios.ledger import ErasureRequest, LoggedRound
from simulations.scenarios.scenario import Event
from simulations.scenarios.timeline import ScenarioTimeline, Step

Timeline: TypeAlias = RequestTimeline | ScenarioTimeline

_METHOD_MUST_HANDLE: dict[str, list[MethodEvent]] = {
    "erase": ["erase"],
    "new-patients": ["add"],
    "join": ["join"],
    "withdraw": ["withdraw"],
    "offline": [],
    "bad-data": ["add", "erase"],
}
_DAY_ROUNDING = 1e-9
"""Keeps a request of exactly 30 days on time: filed + 30 - filed may round to above 30."""


def present_cohort(timeline: Timeline) -> Cohort:
    """The rows that should be in the federation now. They are copied only if some are missing."""
    if timeline.present.all():
        return timeline.cohort
    return timeline.cohort.take(timeline.present)


class Scheduler:
    """Files each step with the federation, runs the rounds that are due, and fills the timeline's ledger.

    An event that the method or the runtime cannot handle is refused at once.

    Args:
        watch: gives a context manager that is entered around each step.
        after_round: called once a round is in the ledger.
    """

    def __init__(
        self,
        federation: Federation,
        timeline: Timeline,
        watch: Callable[[Step], AbstractContextManager[object]] = nullcontext,
        after_round: Callable[[], None] = lambda: None,
    ) -> None:
        self._federation = federation
        self._timeline = timeline
        self._watch = watch
        self._after_round = after_round
        self._ledger = timeline.ledger
        self._policy = timeline.ledger.policy
        self._today = 0.0
        self._members = set(federation.sites)
        self._queued: list[Ticket] = []
        # These three are by ticket.
        self._steps: dict[str, Step] = {}
        self._filing_seconds: dict[str, float] = {}
        self._requests: dict[str, ErasureRequest] = {}
        # For each current outage, the tickets that it has held up.
        self._outages: dict[Event, set[str]] = {}

        for log in self._ledger.events.values():
            for change in _METHOD_MUST_HANDLE[log.event.kind]:
                require(federation.settings.method, change)
        if self._ledger.of_kind("offline") and not isinstance(federation.runtime, InProcessRuntime):
            raise InputError(
                "Only the in-process runtime can take a site offline; leave --runtime out."
            )

    def run_until(self, stop: float) -> None:
        """Do all that is due by that day. On the last day, that includes whatever still waits."""
        with progress("Playing the timeline", int(stop) - int(self._today)) as advance:
            while (day := min(self._timeline.next_day, self._batch_day())) <= stop:
                advance(int(day) - int(self._today))
                self._today = day
                if day < self._timeline.next_day:
                    self._run_batch()
                elif step := self._timeline.advance():
                    with self._watch(step):
                        self._take(step)
        self._today = stop
        if stop == self._ledger.days:
            self._retry()
            self._run_batch()

    def _take(self, step: Step) -> None:
        match step.action:
            case "request" | "erase" if step.patients:
                self._erase(step)
            case "add":
                self._add(step)
            case "withdraw":
                self._withdraw(step.event)
            case "offline":
                self._outages[step.event] = set()
                self._apply_outages()
            case "online":
                del self._outages[step.event]
                if step.event.site not in self._apply_outages():
                    self._retry(step.event.site)

    def _erase(self, step: Step) -> None:
        started = time.perf_counter()
        ticket = self._federation.file_erasure(*step.patients)
        self._note_filed(ticket, step, started)
        request = ErasureRequest(step.event.number, ticket.shards, self._today)
        self._requests[ticket.id] = request
        self._ledger.requests.append(request)
        if step.action == "erase" or not ticket.shards:
            self._run([ticket])
            return
        self._queued.append(ticket)
        if len(self._queued) == self._policy.batch:
            self._run_batch()

    def _add(self, step: Step) -> None:
        """Rows at a site that is no member make it join."""
        rows = step.rows
        assert rows is not None
        at_member = np.isin(rows.sites, list(self._members))
        tickets = []
        for chosen, add in (
            (at_member, self._federation.add_rows),
            (~at_member, self._federation.add_site),
        ):
            if chosen.any():
                started = time.perf_counter()
                ticket = add(rows.take(chosen)).ticket
                assert ticket is not None  # only a dry run has none
                self._note_filed(ticket, step, started)
                tickets.append(ticket)
        self._members.update(rows.sites)
        self._run(tickets)

    def _withdraw(self, event: Event) -> None:
        site = str(event.site)
        self._members.discard(site)
        if site in self._federation.sites:
            started = time.perf_counter()
            outcome = self._federation.withdraw_site(site)
            seconds = time.perf_counter() - started
            self._log("withdraw", outcome, seconds, {event.number: []})

    def _apply_outages(self) -> Collection[object]:
        """Tell the runtime which sites are offline, and return them."""
        runtime = cast(InProcessRuntime, self._federation.runtime)
        runtime.offline = {str(outage.site) for outage in self._outages}
        return runtime.offline

    def _note_filed(self, ticket: Ticket, step: Step, started: float) -> None:
        self._filing_seconds[ticket.id] = time.perf_counter() - started
        self._steps[ticket.id] = step

    def _batch_day(self) -> float:
        """When the oldest waiting request has waited as long as the policy allows."""
        if not self._queued or self._policy.batch_days is None:
            return math.inf
        return self._requests[self._queued[0].id].filed + self._policy.batch_days

    def _run_batch(self) -> None:
        batch = self._queued
        self._queued = []
        self._run(batch)

    def _retry(self, site: str | None = None) -> None:
        """Run again what a round left pending, unless all that it waits for is at other sites."""
        queued = {ticket.id for ticket in self._queued}
        tickets = [ticket for ticket in self._federation.pending if ticket.id not in queued]
        if site is not None:
            tickets = [
                ticket for ticket in tickets if not ticket.waiting or _waits_for(ticket, site)
            ]
        self._run(tickets)

    def _run(self, tickets: Sequence[Ticket]) -> None:
        if not tickets:
            return
        ids = [ticket.id for ticket in tickets]
        started = time.perf_counter()
        outcome = self._federation.run_pending(
            ids, leave_out=self._policy.unreachable == "leave-out"
        )
        seconds = time.perf_counter() - started
        by_event = defaultdict(list)
        for ticket in tickets:
            seconds += self._filing_seconds.pop(ticket.id, 0)
            if ticket.id in self._steps:
                by_event[self._steps[ticket.id].event.number].append(ticket)
        kinds = {ticket.kind for ticket in tickets}
        self._log("erase" if "erase" in kinds else max(kinds), outcome, seconds, by_event)

    def _log(
        self, kind: str, outcome: Round, seconds: float, by_event: dict[int, list[Ticket]]
    ) -> None:
        check_round(outcome, may_wait=bool(self._outages))
        if self._federation.settings.method.approximate:
            # Without its model it would next train from scratch, and pass for exact.
            self._federation.require_model()
        outcome = replace(outcome, seconds=seconds)
        done = [receipt.ticket for receipt in outcome.receipts if receipt.ticket in self._requests]
        requests = sum(self._steps[ticket].requests for ticket in done)
        logged = LoggedRound(self._today, kind, outcome, sorted(by_event), requests)
        self._ledger.rounds.append(logged)
        self._after_round()
        self._charge(outcome, by_event)
        self._queued = [ticket for ticket in self._queued if ticket.id not in done]
        for id_ in done:
            self._note_done(self._requests[id_])
        for ticket in outcome.pending:
            if ticket.id in self._requests:
                self._note_waiting(ticket)

    def _charge(self, outcome: Round, by_event: dict[int, list[Ticket]]) -> None:
        """Divide a round's cost among its events, by their tickets."""
        for number, tickets in by_event.items():
            share = 1.0
            clients = set(outcome.contacted)
            if len(by_event) > 1:
                share = len(tickets) / sum(map(len, by_event.values()))
                clients &= {shard for ticket in tickets for shard in ticket.shards}
            log = self._ledger.events[number]
            log.rounds += 1
            log.clients |= clients
            log.seconds += share * outcome.seconds
            if log.bytes is None or outcome.bytes_moved is None:
                log.bytes = None
            else:
                log.bytes += share * outcome.bytes_moved

    def _note_done(self, request: ErasureRequest) -> None:
        request.completed = self._today
        request.late = self._today - request.filed > self._policy.deadline_days + _DAY_ROUNDING
        if request.out_of_model is None:
            request.out_of_model = self._today

    def _note_waiting(self, ticket: Ticket) -> None:
        request = self._requests[ticket.id]
        updates = self._federation.coordinator.state.updates
        left_out = ticket.waiting and not any(shard in updates for shard in ticket.waiting)
        if left_out and request.out_of_model is None:
            request.out_of_model = self._today
        for outage, held_up in self._outages.items():
            if _waits_for(ticket, outage.site):
                held_up.add(ticket.id)
                self._ledger.events[outage.number].patients = len(held_up)


def _waits_for(ticket: Ticket, site: str | None) -> bool:
    return any(shard.site == site for shard in ticket.waiting)
