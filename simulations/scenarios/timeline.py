"""A scenario's events as steps on particular patients. Nothing here trains or sends a message."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.learning.hashing import draw, patient_keys
from pateraser_fl.settings import Settings
from simulations.scenarios.scenario import Event, Scenario
from simulations.scenarios.targets import Anchors, EventTargets, how_many, too_few

_SHARDS_SEARCHED_FOR_AN_ANCHOR = 20
"""Bounds the time that one request spends looking; it then takes any patient."""


@dataclass(frozen=True, eq=False)
class Step:
    """One thing for the federation to do.

    Attributes:
        action: "request" waits for the policy; "purge" erases bad data at once.
        rows: those that are added or withdrawn, or one of each patient who is erased.
    """

    action: Literal["request", "purge", "add", "withdraw", "offline", "online"]
    event: Event
    rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))


_Script: TypeAlias = Iterator[float | Step]
"""An event yields a day in order to wait for it, and a step once it has updated who is present."""


class Timeline:
    """Plays the events in the order of their days, and of the file within a day.

    Attributes:
        anchors: set it once there is a federation; until then, a request for an anchor takes anyone.
        anchors_hit: by event number, how many requests found an anchor.
    """

    def __init__(self, scenario: Scenario, cohort: Cohort, settings: Settings) -> None:
        self._targets, self._seed = EventTargets(scenario.events, cohort, settings), settings.seed
        self.presence, self.events = self._targets.presence, self._targets.events
        self.anchors: Anchors | None = None
        self.anchors_hit = Counter[int]()
        self._due = [(event.day, event.number, self._script(event)) for event in self.events]
        heapq.heapify(self._due)

    @property
    def next_day(self) -> float:
        return self._due[0][0] if self._due else math.inf

    @property
    def remaining(self) -> Bools:
        """The rows of the given cohort that are present now, or that no event can touch."""
        taking_part = self._targets.taking_part
        remaining = ~taking_part
        remaining[taking_part] = self.presence.present
        return remaining

    def advance(self) -> Step | None:
        """Play what is due on `next_day` up to its next step, if it has one."""
        day, number, script = heapq.heappop(self._due)
        if (item := next(script, None)) is None:
            return None
        heapq.heappush(self._due, (day if isinstance(item, Step) else item, number, script))
        return item if isinstance(item, Step) else None

    def rehearse(self) -> None:
        """Play to the end without a federation, so that an impossible event is refused before any work."""
        while self._due:
            self.advance()

    def _script(self, event: Event) -> _Script:
        presence, joins = self.presence, event.kind == "join"
        if event.site is not None and presence.at_member[presence.by_site[event.site][0]] == joins:
            event.refuse(
                "day",
                f"is {event.day:g}, when site {event.site!r} is {'already' if joins else 'not'} in the "
                "federation; check the days on which it joins and withdraws.",
            )
        if event.kind == "erase":
            requests = self._picked_requests if event.count or event.share else self._named_requests
            yield from requests(event)
        elif event.kind == "offline":
            yield from (Step("offline", event), event.until, Step("online", event))
        elif event.kind in ("join", "withdraw"):
            rows = presence.by_site[str(event.site)]
            presence.at_member[rows] = joins
            held = rows[(presence.arrived & ~presence.erased)[rows]]
            yield Step("add" if joins else "withdraw", event, held)
        else:
            yield from self._deliveries(event)

    def _deliveries(self, event: Event) -> _Script:
        presence, patients = self.presence, self._targets.named[event.number]
        count = (event.until - event.day) // event.every + 1 if event.kind == "new-patients" else 1
        delivery = np.arange(len(patients)) * count // len(patients)
        for number in np.unique(delivery).tolist():
            yield min(event.day + number * event.every, event.until)
            rows = presence.rows_of(patients[delivery == number])
            presence.arrived[rows] = True
            yield Step("add", event, rows[presence.present[rows]])
        if event.kind == "bad-data":
            yield event.until
            yield Step("purge", event, self._erase(patients))

    def _named_requests(self, event: Event) -> _Script:
        """The listed patients, or all who meet the condition on the event's first day."""
        presence, targets = self.presence, self._targets
        if event.ids:
            patients = targets.named[event.number]
        else:
            patients = presence.patients(targets.in_order(event, targets.wanted(event) & presence.present))
        if not len(patients):
            event.refuse("where", f"matches no patient who is present on day {event.day:g}; widen it.")
        for at, day in enumerate(self._filing_days(event, len(patients))):
            yield day
            if len(rows := self._erase(patients[at : at + 1])):
                yield Step("request", event, rows)
            elif event.ids:
                event.refuse(
                    "ids",
                    f"names {event.ids[at]!r}, who on day {day:.4g} is already erased or whose site is "
                    "not in the federation; leave the id out, or move the event.",
                )

    def _picked_requests(self, event: Event) -> _Script:
        """Each request takes one of the training patients who are present on its day."""
        presence, targets = self.presence, self._targets
        order = targets.in_order(event, targets.wanted(event) & presence.training & ~targets.reserved)
        count = how_many(event, len(presence.patients(order[presence.present[order]])))
        if count > len(order):
            too_few(event, len(presence.patients(order)), count)
        for filed, day in enumerate(self._filing_days(event, count)):
            yield day
            if not len(left := order[presence.present[order]]):
                too_few(event, filed, count)
            yield Step("request", event, self._erase(self._aimed(event, left)))

    def _aimed(self, event: Event, candidates: Ints) -> Ints:
        """The first candidate or, where anchors are the aim, an anchor of the first shard that has one."""
        if event.aim == "anchors" and self.anchors is not None:
            for row in candidates[:_SHARDS_SEARCHED_FOR_AN_ANCHOR]:
                anchors = self.anchors.beside(self.presence.reference(row))
                if len(found := candidates[np.isin(self.presence.keys[candidates], anchors)]):
                    self.anchors_hit[event.number] += 1
                    return found[:1]
        return candidates[:1]

    def _erase(self, patients: Ints) -> Ints:
        """Mark them everywhere, and return a row of each of them who was present."""
        presence, rows = self.presence, self.presence.rows_of(patients)
        held = presence.patients(rows[presence.present[rows]])
        presence.erased[rows] = True
        return held

    def _filing_days(self, event: Event, count: int) -> list[float]:
        """Requests come at random times, as people would send them."""
        chance = draw(patient_keys(map(str, range(count)), self._seed), f"days {event.number}")
        return np.minimum(event.day + (event.until - event.day) * np.sort(chance), event.until).tolist()
