"""A scenario's events as steps on particular patients. Nothing here trains or sends a message."""

import heapq
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from pateraser_fl import Cohort, Federation, Settings
from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.determinism import draw, patient_keys
from simulations.scenarios.ledger import EventLog, Ledger
from simulations.scenarios.scenario import Event, Scenario
from simulations.scenarios.scenario_file import blaming
from simulations.scenarios.targets import Anchors, EventTargets, how_many, too_few

_SHARDS_SEARCHED_FOR_AN_ANCHOR = 20
"""Bounds the time that one request spends looking; it then takes any patient."""


@dataclass(frozen=True, eq=False)
class Step:
    """One thing for the federation to do.

    Attributes:
        action: "request" waits for the policy's batch, and "erase" runs at once.
        patients: those to erase, under one ticket.
        rows: those to add.
        requests: how many erasure requests that ticket stands for.
    """

    action: Literal["request", "erase", "add", "withdraw", "offline", "online"]
    event: Event
    patients: Sequence[PatientRef] = ()
    rows: Cohort | None = None
    requests: int = 1


_Script: TypeAlias = Iterator[float | Step]
"""An event yields a day in order to wait for it, and a step once it has updated who is present."""


class ScenarioTimeline:
    """Gives a scenario's steps in the order of their days, and of the file within a day.

    Args:
        cohort: everyone who ever takes part.

    Attributes:
        cohort: those rows with the faults of any bad data, and under validation without the test patients.
        spoiled: the rows of the patients who come as bad data.
        settings: with the scale, shards and mask levels of the unspoiled rows.
    """

    # Only a list of requests has these.
    matching = None
    plant = None

    def __init__(
        self,
        scenario: Scenario,
        cohort: Cohort,
        settings: Settings,
    ) -> None:
        self.settings = settings.with_sites(cohort)
        self._targets = EventTargets(scenario.events, cohort, self.settings)
        self._anchors: Anchors | None = None
        self.cohort = self._targets.cohort
        self.spoiled = self._targets.spoiled
        self.ledger = Ledger(self._targets.events, scenario.days, scenario)
        self.checkpoint_days = scenario.checkpoint_days()
        self._due: list[tuple[float, int, _Script]] = []
        for number, log in self.ledger.events.items():
            heapq.heappush(self._due, (log.event.day, number, self._script(log)))

    def start(
        self,
        federation: Federation,
        stops: Sequence[float],
    ) -> None:
        """Let requests aim at the anchors of that federation. `present` is known on any day."""
        self._anchors = Anchors(federation)

    @property
    def next_day(self) -> float:
        """The day of the next `advance`; infinite at the end."""
        return self._due[0][0] if self._due else math.inf

    @property
    def present(self) -> Bools:
        """The rows of `cohort` that should be in the federation now."""
        return self._targets.present

    @property
    def remaining(self) -> Bools:
        """The rows of the given cohort that are present now, or that no event can touch."""
        remaining = ~self._targets.taking_part
        remaining[self._targets.taking_part] = self.present
        return remaining

    def advance(self) -> Step | None:
        """Play what is due on `next_day` up to its next step, if it has one."""
        day, number, script = heapq.heappop(self._due)
        item = next(script, None)
        if isinstance(item, Step):
            heapq.heappush(self._due, (day, number, script))
            return item
        if item is not None:
            heapq.heappush(self._due, (item, number, script))
        return None

    def _script(self, log: EventLog) -> _Script:
        event = log.event
        targets = self._targets
        joins = event.kind == "join"
        if event.site is not None and targets.is_member(event.site) == joins:
            event.refuse(
                "day",
                f"is {event.day:g}, when site {event.site!r} is {'already' if joins else 'not'} in the "
                "federation; check the days on which it joins and withdraws.",
            )
        match event.kind:
            case "erase" if event.count or event.share:
                yield from self._picked_requests(log)
            case "erase":
                yield from self._named_requests(log)
            case "offline":
                yield Step("offline", event)
                yield event.until
                yield Step("online", event)
            case "join" | "withdraw":
                rows = targets.by_site[str(event.site)]
                targets.at_member[rows] = joins
                rows = rows[targets.arrived[rows] & ~targets.erased[rows]]
                log.patients = len(targets.patients(rows))
                yield Step("add" if joins else "withdraw", event, rows=self.cohort.take(rows))
            case _:
                yield from self._deliveries(log)

    def _deliveries(self, log: EventLog) -> _Script:
        """New patients arrive in equal deliveries. Bad data arrives at once, and is erased when found."""
        event = log.event
        targets = self._targets
        patients = targets.named[event.number]
        count = 1.0
        if event.kind == "new-patients":
            count += (event.until - event.day) // event.every
        delivery = np.arange(len(patients)) * count // len(patients)
        for number in np.unique(delivery).tolist():
            yield min(event.day + number * event.every, event.until)
            rows = targets.rows_of(patients[delivery == number])
            targets.arrived[rows] = True
            rows = rows[self.present[rows]]
            log.patients += len(targets.patients(rows))
            yield Step("add", event, rows=self.cohort.take(rows))
        if event.kind == "bad-data":
            yield event.until
            yield Step("erase", event, targets.erase(patients))

    def _named_requests(self, log: EventLog) -> _Script:
        """The listed patients, or all who meet the condition on the event's first day."""
        event = log.event
        targets = self._targets
        if event.ids:
            patients = targets.named[event.number]
        else:
            matching = targets.matching(event) & self.present
            patients = targets.patients(targets.in_order(event, matching))
        if not len(patients):
            event.refuse(
                "where", f"matches no patient who is present on day {event.day:g}; widen it."
            )
        for position, day in enumerate(self._filing_days(event, len(patients))):
            yield day
            erased = targets.erase(patients[[position]])
            if erased:
                log.patients += 1
                yield Step("request", event, erased)
            elif event.ids:
                event.refuse(
                    "ids",
                    f"names {event.ids[position]!r}, who on day {day:.4g} is already erased or whose site is "
                    "not in the federation; leave the id out, or move the event.",
                )

    def _picked_requests(self, log: EventLog) -> _Script:
        """Each request takes one of the training patients who are present on its day."""
        event = log.event
        targets = self._targets
        eligible = targets.matching(event) & targets.training & ~targets.reserved
        order = targets.in_order(event, eligible)
        candidates = order[self.present[order]]
        count = how_many(event, len(targets.patients(candidates)))
        if count > len(order):
            too_few(event, len(targets.patients(order)), count)
        for day in self._filing_days(event, count):
            yield day
            candidates = order[self.present[order]]
            if not len(candidates):
                too_few(event, log.patients, count)
            log.patients += 1
            yield Step("request", event, targets.erase(self._aim(log, candidates)))

    def _aim(self, log: EventLog, candidates: Ints) -> Ints:
        """The first candidate or, where anchors are the aim, an anchor of the first shard that has one."""
        if log.event.aim == "anchors" and self._anchors is not None:
            log.stand_ins = self._anchors.are_stand_ins
            for row in candidates[:_SHARDS_SEARCHED_FOR_AN_ANCHOR]:
                keys = self._anchors.beside(self._targets.patient(row))
                anchors = candidates[np.isin(self._targets.keys[candidates], keys)]
                if len(anchors):
                    log.anchors_hit += 1
                    return anchors[:1]
        return candidates[:1]

    def _filing_days(
        self,
        event: Event,
        count: int,
    ) -> list[float]:
        """Requests come at random times, as people would send them."""
        keys = patient_keys(map(str, range(count)), self.settings.seed)
        fractions = np.sort(draw(keys, f"days {event.number}"))
        days = event.day + (event.until - event.day) * fractions
        return np.minimum(days, event.until).tolist()


def check_scenario(
    scenario: Scenario,
    cohort: Cohort,
    settings: Settings,
) -> None:
    """Play the scenario without a federation, so that an impossible event is refused before any training."""
    with blaming(scenario.name):
        timeline = ScenarioTimeline(scenario, cohort, settings)
        while timeline.next_day < math.inf:
            timeline.advance()
