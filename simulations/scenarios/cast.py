"""Whom a scenario's events concern, as far as that is settled before the first day."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NoReturn

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient
from pateraser_fl.learning.exact import Exact
from pateraser_fl.learning.hashing import draw
from pateraser_fl.settings import Settings
from simulations.scenarios.conditions import matching_rows
from simulations.scenarios.faults import outlier_order, spoiled
from simulations.scenarios.roster import Roster
from simulations.scenarios.scenario import Event


class Cast:
    """Sets the roster up for day 0: sites that join later, and patients who arrive later, are absent.

    Attributes:
        events: those given, each with its site's own name.
        named: by event number, the patients whom it lists or delivers.
        spoken_for: the rows of listed and of spoiled patients, whom no other event picks at random.
    """

    def __init__(self, events: Sequence[Event], cohort: Cohort, settings: Settings) -> None:
        if settings.validation:  # the test patients never reach the federation
            cohort = cohort.take(replace(settings, validation=False).trains_on(settings.row_keys(cohort)))
        roster = self.roster = Roster(cohort, settings)
        by_size = roster.sites_by_size()
        self.events = tuple(_with_site(event, by_size) for event in events)
        moves = (event for event in self.events if event.kind in ("join", "withdraw"))
        self._moves = sorted(moves, key=lambda event: event.day)
        for move in reversed(self._moves):  # so that a site's first move decides
            roster.at_member[roster.by_site[str(move.site)]] = move.kind == "withdraw"
        self.named: dict[int, Ints] = {}
        self.spoken_for = np.zeros(len(cohort), bool)
        if listing := [event for event in self.events if event.ids]:
            everyone = Federation.create(cohort, replace(settings, method=Exact()))
            for event in listing:
                self.named[event.number] = np.array([self._row(everyone, event, one) for one in event.ids])
                self.spoken_for[roster.rows_of(self.named[event.number])] = True
        for kind in ("bad-data", "new-patients"):
            self.named |= {one.number: self._hold_back(one) for one in self.events if one.kind == kind}
        if events and not (roster.present & roster.training).any():
            raise InputError("No training patient is present on day 0; let some be there from the start.")

    def wanted(self, event: Event) -> Bools:
        """The rows at the event's site that meet its conditions."""
        wanted = self.roster.at_sites(self.roster.by_site if event.site is None else [event.site])
        for condition in event.where:
            try:
                wanted &= matching_rows(self.roster.cohort, condition)
            except InputError as error:
                event.refuse("where", str(error))
        return wanted

    def in_order(self, event: Event, among: Bools) -> Ints:
        """Those rows in the order in which the event picks them: by hash, unless it aims at outliers."""
        keys = self.roster.keys
        if event.aim == "outliers":
            order = outlier_order(self.roster.cohort, keys)
            return order[among[order]]
        rows = np.flatnonzero(among)
        return rows[np.argsort(draw(keys[rows], f"event {event.number}"), kind="stable")]

    def _hold_back(self, event: Event) -> Ints:
        """Keep patients out of the first training, so that they can arrive: as they are, or spoiled."""
        roster, bad = self.roster, event.kind == "bad-data"
        sites = roster.by_site if event.site is None else [event.site]
        members = [site for site in sites if self._stays(site, event.day, event.day if bad else event.until)]
        if not members:
            event.refuse("day", "falls where its site is not in the federation throughout; move the event.")
        among = roster.at_sites(members) & (roster.training | (not bad))
        count = how_many(event, len(roster.patients(np.flatnonzero(among))))
        patients = roster.patients(self.in_order(event, among & roster.arrived & ~self.spoken_for))[:count]
        if len(patients) < count:
            too_few(event, len(patients), count)
        rows = roster.rows_of(patients)
        roster.arrived[rows] = False
        if bad:
            self.spoken_for[rows], own = True, rows[among[rows]]
            roster.cohort = spoiled(roster.cohort, own, roster.keys[own], event)
        return patients

    def _stays(self, site: str, first: float, last: float) -> bool:
        """Whether the site is in the federation from the first of those days to the last."""
        member = bool(self.roster.at_member[self.roster.by_site[site][0]])
        for move in (move for move in self._moves if move.site == site):
            if move.day < first or (move.day == first and move.kind == "join"):
                member = move.kind == "join"
            elif move.day < last:
                return False
        return member

    def _row(self, everyone: Federation, event: Event, id_: str) -> int:
        """A row of that patient. The id is read as `--erase` reads it, among all who ever take part."""
        try:
            places = everyone.locate(id_ if event.site is None else Patient(event.site, id_))
        except InputError as error:
            event.refuse("ids", f"is wrong. {error}")
        key = next(keys[0] for slots in places.values() for keys in slots.values())
        return int(np.argmax(self.roster.keys == key))


def how_many(event: Event, patients: int) -> int:
    """The event's count, or its share of that many patients and at least one."""
    return event.count or max(1, round((event.share or 0) * patients))


def too_few(event: Event, found: int, count: int) -> NoReturn:
    event.refuse(
        "count" if event.count else "share",
        f"asks for {count:,} patients, but only {found:,} are left to choose from; ask for fewer.",
    )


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
