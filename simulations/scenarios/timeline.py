"""A scenario's events as steps on particular patients. Nothing here trains or sends a message."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Ints, Keys
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.learning.exact import Exact
from pateraser_fl.learning.hashing import draw, patient_keys
from pateraser_fl.settings import Settings
from simulations.scenarios.conditions import matching_rows
from simulations.scenarios.faults import outlier_order, spoiled
from simulations.scenarios.roster import Roster
from simulations.scenarios.scenario import Event, Scenario

AnchorFinder: TypeAlias = Callable[[Patient], Keys]
"""The current anchors of the shards that hold a patient."""

_SHARDS_SEARCHED_FOR_AN_ANCHOR = 20


@dataclass(frozen=True, eq=False)
class Step:
    """One thing for the federation to do.

    Attributes:
        action: "request" waits for the policy; "purge" erases bad data at once.
        rows: those that are added, or one of each patient who is erased.
    """

    action: Literal["request", "purge", "add", "withdraw", "offline", "online"]
    event: Event
    rows: Ints = field(default_factory=lambda: np.empty(0, np.int64))


_Script: TypeAlias = Iterator[float | Step]
"""An event yields a day in order to wait for it, and a step once it has changed the roster."""


class Timeline:
    """Plays the events in the order of their days, and of the file within a day.

    Attributes:
        events: the scenario's, each with its site's own name.
        anchors_hit: by event number, how many requests found an anchor.
    """

    def __init__(self, scenario: Scenario, cohort: Cohort, settings: Settings) -> None:
        if settings.validation:  # the test patients never reach the federation
            cohort = cohort.take(replace(settings, validation=False).trains_on(settings.row_keys(cohort)))
        self.roster, self._settings = Roster(cohort, settings), settings
        self.find_anchors: AnchorFinder | None = None
        self.anchors_hit = Counter[int]()
        by_size = self.roster.sites_by_size()
        self.events = tuple(_with_site(event, by_size) for event in scenario.events)
        self._moves = sorted(
            (event for event in self.events if event.kind in ("join", "withdraw")),
            key=lambda event: event.day,
        )
        for site, first in {event.site: event for event in reversed(self._moves)}.items():
            self.roster.at_member[self.roster.by_site[str(site)]] = first.kind == "withdraw"
        self._listed = self._find_listed(cohort)
        self._spoken_for = self.roster.mask(
            self.roster.rows_of(np.concatenate([[], *self._listed.values()]).astype(int))
        )
        self._held_back = {
            event.number: self._hold_back(event)
            for kind in ("bad-data", "new-patients")
            for event in self.events
            if event.kind == kind
        }
        if self.events and not (self.roster.present & self.roster.training).any():
            raise InputError("No training patient is present on day 0; let some be there from the start.")
        self._due = [(event.day, event.number, self._script(event)) for event in self.events]
        heapq.heapify(self._due)

    @property
    def next_day(self) -> float:
        return self._due[0][0] if self._due else math.inf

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
        roster = self.roster
        if event.site is not None:
            at_site = roster.by_site[event.site]
            if roster.at_member[at_site[0]] == (event.kind == "join"):
                state = "already" if event.kind == "join" else "not"
                event.refuse(
                    "day",
                    f"is {event.day:g}, when site {event.site!r} is {state} in the federation; "
                    "check the days on which it joins and withdraws.",
                )
        if event.kind == "erase":
            yield from self._requests(event)
        elif event.kind == "offline":
            yield from (Step("offline", event), event.until, Step("online", event))
        elif event.kind in ("join", "withdraw"):
            roster.at_member[at_site] = event.kind == "join"
            yield (
                Step("add", event, at_site[roster.present[at_site]])
                if event.kind == "join"
                else Step("withdraw", event)
            )
        else:
            yield from self._deliveries(event)

    def _deliveries(self, event: Event) -> _Script:
        roster, patients = self.roster, self._held_back[event.number]
        days = [event.day]
        if event.kind == "new-patients":
            days = (
                event.day + event.every * np.arange((event.until - event.day) // event.every + 1)
            ).tolist()
        for day, part in zip(days, np.array_split(patients, len(days)), strict=True):
            if len(part):
                yield min(day, event.until)
                rows = roster.rows_of(part)
                roster.arrived[rows] = True
                yield Step("add", event, rows[roster.present[rows]])
        if event.kind == "bad-data":
            yield event.until
            yield Step("purge", event, self._erase(patients))

    def _requests(self, event: Event) -> _Script:
        roster, wanted = self.roster, self._wanted(event)
        if event.count is None and event.share is None:
            named = (
                self._listed[event.number]
                if event.ids
                else roster.patients(self._in_order(event, wanted & roster.present))
            )
            if not len(named):
                event.refuse("where", f"matches no patient who is present on day {event.day:g}; widen it.")
            for day, at in zip(self._filing_days(event, len(named)), range(len(named)), strict=True):
                yield day
                if len(rows := self._erase(named[at : at + 1])):
                    yield Step("request", event, rows)
                elif event.ids:
                    event.refuse(
                        "ids",
                        f"names {event.ids[at]!r}, who on day {day:.4g} is already erased or whose site is "
                        "not in the federation; leave the id out, or move the event.",
                    )
            return
        order = self._in_order(event, wanted & roster.training & ~self._spoken_for)
        count = _how_many(event, len(roster.patients(order[roster.present[order]])))
        if count > len(order):
            _too_few(event, len(roster.patients(order)), count)
        for filed, day in enumerate(self._filing_days(event, count)):
            yield day
            if not len(left := order[roster.present[order]]):
                _too_few(event, filed, count)
            yield Step("request", event, self._erase(self._aimed(event, left)))

    def _aimed(self, event: Event, candidates: Ints) -> Ints:
        """The first candidate or, where anchors are the aim, an anchor of the first shard that has one."""
        if event.aim == "anchors" and self.find_anchors is not None:
            for row in candidates[:_SHARDS_SEARCHED_FOR_AN_ANCHOR]:
                anchors = self.find_anchors(self.roster.reference(row))
                if len(found := candidates[np.isin(self.roster.keys[candidates], anchors)]):
                    self.anchors_hit[event.number] += 1
                    return found[:1]
        return candidates[:1]

    def _erase(self, patients: Ints) -> Ints:
        """Mark them everywhere, and return a row of each of them who was present."""
        roster, rows = self.roster, self.roster.rows_of(patients)
        held = roster.patients(rows[roster.present[rows]])
        roster.erased[rows] = True
        return held

    def _wanted(self, event: Event) -> Bools:
        wanted = self.roster.at_sites(self.roster.by_site if event.site is None else [event.site])
        for condition in event.where:
            try:
                wanted &= matching_rows(self.roster.cohort, condition)
            except InputError as error:
                event.refuse("where", str(error))
        return wanted

    def _in_order(self, event: Event, among: Bools) -> Ints:
        keys = self.roster.keys
        if event.aim == "outliers":
            order = outlier_order(self.roster.cohort, keys)
            return order[among[order]]
        rows = np.flatnonzero(among)
        return rows[np.argsort(draw(keys[rows], f"event {event.number}"), kind="stable")]

    def _filing_days(self, event: Event, count: int) -> list[float]:
        """Requests come at random times, as people would send them."""
        chance = draw(patient_keys(map(str, range(count)), self._settings.seed), f"days {event.number}")
        return (event.day + (event.until - event.day) * np.sort(chance)).tolist()

    def _hold_back(self, event: Event) -> Ints:
        """Keep patients out of the first training, so that they can arrive: as they are, or spoiled."""
        roster, bad = self.roster, event.kind == "bad-data"
        last = event.day if bad else event.until
        sites = [event.site] if event.site else list(roster.by_site)
        sites = [site for site in sites if self._is_member(site, event.day, last)]
        if not sites:
            event.refuse("day", "is such that its site is not in the federation throughout; move the event.")
        among = roster.at_sites(sites) & (roster.training | (not bad))
        count = _how_many(event, len(roster.patients(np.flatnonzero(among))))
        patients = roster.patients(self._in_order(event, among & roster.arrived & ~self._spoken_for))[:count]
        if len(patients) < count:
            _too_few(event, len(patients), count)
        rows = roster.rows_of(patients)
        roster.arrived[rows] = False
        if bad:
            self._spoken_for[rows], own = True, rows[among[rows]]
            roster.cohort = spoiled(roster.cohort, own, roster.keys[own], event)
        return patients

    def _is_member(self, site: str, first: float, last: float) -> bool:
        member = bool(self.roster.at_member[self.roster.by_site[site][0]])
        for move in self._moves:
            if move.site == site and (move.day < first or (move.day == first and move.kind == "join")):
                member = move.kind == "join"
            elif move.site == site and move.day < last:
                return False
        return member

    def _find_listed(self, cohort: Cohort) -> dict[int, Ints]:
        """A row for each id, read as `--erase` reads it, among all the patients who ever take part."""
        events = [event for event in self.events if event.ids]
        if not events:
            return {}
        everyone = Federation.create(cohort, replace(self._settings, method=Exact()))
        return {
            event.number: np.array([self._row(everyone, event, one) for one in event.ids]) for event in events
        }

    def _row(self, everyone: Federation, event: Event, id_: str) -> int:
        patient: PatientRef = id_ if event.site is None else Patient(event.site, id_)
        try:
            (keys, *_) = (keys for slots in everyone.locate(patient).values() for keys in slots.values())
        except InputError as error:
            event.refuse("ids", f"is wrong: {error}")
        return int(np.argmax(self.roster.keys == keys[0]))


def _with_site(event: Event, by_size: list[str]) -> Event:
    if (rank := event.site_rank) is not None:
        if not 1 <= abs(rank) <= len(by_size):
            event.refuse(
                "site_rank",
                f"is {rank}, but the number of sites is {len(by_size):,}; count from 1 (the largest) or "
                "-1 (the smallest), or simulate more sites with --sites N.",
            )
        return replace(event, site=by_size[rank - (rank > 0)])
    if event.site is None or event.site in by_size:
        return event
    if (site := next((site for site in by_size if fold(site) == fold(event.site)), None)) is None:
        event.refuse("site", f"names {event.site!r}, which is no site; {suggest(event.site, by_size)}")
    return replace(event, site=site)


def _how_many(event: Event, patients: int) -> int:
    return event.count or max(1, round((event.share or 0) * patients))


def _too_few(event: Event, found: int, count: int) -> None:
    event.refuse(
        "count" if event.count else "share",
        f"asks for {count:,} patients, but only {found:,} are left to choose from; ask for fewer.",
    )
