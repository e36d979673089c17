"""Which patients are present, and which of them a scenario's events apply to."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from pateraser_fl.arrays import Bools, Ints, Keys
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient
from pateraser_fl.learning.hashing import draw
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import Method
from pateraser_fl.settings import Settings
from simulations.baselines.anchored import Anchored
from simulations.cohorts.conditions import matching_rows
from simulations.scenarios.faults import outlier_order, spoiled
from simulations.scenarios.scenario import Event

STAND_IN = Anchored()
"""Requests aimed at anchors take this method's anchors where the run's own method has none."""


class Presence:
    """Who should be in the federation, tracked apart from it. A row's position names its patient.

    Attributes:
        arrived, erased, at_member: (n,) whether the row has reached its site, whether its patient has asked
            for erasure, and whether its site is in the federation.
    """

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort, self.keys, self.by_site = cohort, settings.row_keys(cohort), cohort.positions_by_site()
        self.training = settings.trains_on(self.keys)
        self.arrived, self.at_member = np.ones(len(cohort), bool), np.ones(len(cohort), bool)
        self.erased = np.zeros(len(cohort), bool)
        self._by_key = np.argsort(self.keys, kind="stable")
        self._sorted_keys = self.keys[self._by_key]

    @property
    def present(self) -> Bools:
        return self.arrived & self.at_member & ~self.erased

    def present_cohort(self) -> Cohort:
        return self.cohort.take(self.present)

    def sites_by_size(self) -> list[str]:
        """The largest first."""
        return sorted(self.by_site, key=lambda site: -len(np.unique(self.keys[self.by_site[site]])))

    def at_sites(self, sites: Iterable[str]) -> Bools:
        chosen = np.zeros(len(self.keys), bool)
        for site in sites:
            chosen[self.by_site[site]] = True
        return chosen

    def rows_of(self, patients: Ints) -> Ints:
        """Every row of those patients, at any site."""
        if len(patients) != 1:
            return np.flatnonzero(np.isin(self.keys, self.keys[patients]))
        key, ordered = self.keys[patients[0]], self._sorted_keys
        return self._by_key[ordered.searchsorted(key, "left") : ordered.searchsorted(key, "right")]

    def patients(self, rows: Ints) -> Ints:
        """The first of those rows for each patient, in their order."""
        return rows[np.sort(np.unique(self.keys[rows], return_index=True)[1])]

    def reference(self, row: int) -> Patient:
        return Patient(self.cohort.sites[row], self.cohort.ids[row])


class EventTargets:
    """Resolves the sites and patients that events name, and works out who is present on day 0.

    Attributes:
        events: those given, each with its site's own name.
        taking_part: which rows of the given cohort `presence` tracks.
        named: by event number, the patients whom it lists or delivers.
        reserved: the rows of listed and of spoiled patients, whom no other event picks at random.
    """

    def __init__(self, events: Sequence[Event], cohort: Cohort, settings: Settings) -> None:
        self.taking_part = np.ones(len(cohort), bool)
        if settings.validation:  # the test patients never reach the federation
            self.taking_part = replace(settings, validation=False).trains_on(settings.row_keys(cohort))
            cohort = cohort.take(self.taking_part)
        presence = self.presence = Presence(cohort, settings)
        by_size = presence.sites_by_size()
        self.events = tuple(_with_site(event, by_size) for event in events)
        moves = (event for event in self.events if event.kind in ("join", "withdraw"))
        self._moves = sorted(moves, key=lambda event: event.day)
        for move in reversed(self._moves):  # so that a site's first move decides
            presence.at_member[presence.by_site[str(move.site)]] = move.kind == "withdraw"
        self.named: dict[int, Ints] = {}
        self.reserved = np.zeros(len(cohort), bool)
        if listing := [event for event in self.events if event.ids]:
            everyone = Federation.create(cohort, replace(settings, method=Exact()))
            for event in listing:
                self.named[event.number] = np.array([self._row(everyone, event, one) for one in event.ids])
                self.reserved[presence.rows_of(self.named[event.number])] = True
        for kind in ("bad-data", "new-patients"):
            self.named |= {one.number: self._hold_back(one) for one in self.events if one.kind == kind}
        if events and not (presence.present & presence.training).any():
            raise InputError("No training patient is present on day 0; let some be there from the start.")

    def wanted(self, event: Event) -> Bools:
        """The rows at the event's site that meet its conditions."""
        wanted = self.presence.at_sites(self.presence.by_site if event.site is None else [event.site])
        for condition in event.where:
            try:
                wanted &= matching_rows(self.presence.cohort, condition)
            except InputError as error:
                event.refuse("where", str(error))
        return wanted

    def in_order(self, event: Event, among: Bools) -> Ints:
        """Those rows in the order in which the event picks them: by hash, unless it aims at outliers."""
        keys = self.presence.keys
        if event.aim == "outliers":
            order = outlier_order(self.presence.cohort, keys)
            return order[among[order]]
        rows = np.flatnonzero(among)
        return rows[np.argsort(draw(keys[rows], f"event {event.number}"), kind="stable")]

    def _hold_back(self, event: Event) -> Ints:
        """Keep patients out of the first training, so that they can arrive: as they are, or spoiled."""
        presence, bad = self.presence, event.kind == "bad-data"
        sites = presence.by_site if event.site is None else [event.site]
        members = [site for site in sites if self._stays(site, event.day, event.day if bad else event.until)]
        if not members:
            event.refuse("day", "falls where its site is not in the federation throughout; move the event.")
        among = presence.at_sites(members) & (presence.training | (not bad))
        count = how_many(event, len(presence.patients(np.flatnonzero(among))))
        patients = presence.patients(self.in_order(event, among & presence.arrived & ~self.reserved))[:count]
        if len(patients) < count:
            too_few(event, len(patients), count)
        rows = presence.rows_of(patients)
        presence.arrived[rows] = False
        if bad:
            self.reserved[rows], own = True, rows[among[rows]]
            presence.cohort = spoiled(presence.cohort, own, presence.keys[own], event)
        return patients

    def _stays(self, site: str, first: float, last: float) -> bool:
        """Whether the site is in the federation from the first of those days to the last."""
        member = bool(self.presence.at_member[self.presence.by_site[site][0]])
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
        return int(np.argmax(self.presence.keys == key))


class Anchors:
    """Finds the current anchor patients of a federation, for requests that aim at them."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation

    @cached_property
    def are_stand_ins(self) -> bool:
        method = self._federation.settings.method
        return not any(len(self._of(shard, method)) for shard in self._federation.shards)

    def beside(self, patient: Patient) -> Keys:
        """The current anchors of the shards that hold that patient."""
        method = STAND_IN if self.are_stand_ins else self._federation.settings.method
        found = (self._of(shard, method) for shard in self._federation.shards_of(patient))
        return np.concatenate([np.empty(0, np.uint64), *found])

    def _of(self, name: ShardId, method: Method) -> Keys:
        site = self._federation.open_site(name.site)
        shard = site.shard(name.number)
        return shard.rows.keys[method.anchors(shard, site.task)]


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
