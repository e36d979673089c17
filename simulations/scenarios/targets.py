"""Which patients are present, and which of them a scenario's events apply to."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import NoReturn

import numpy as np

from pateraser_fl import Cohort, Federation, Method, Patient, Settings, ShardId
from pateraser_fl.arrays import Bools, Ints, Keys
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.learning.determinism import draw
from simulations.baselines.anchored import Anchored
from simulations.cohorts.conditions import matching_rows
from simulations.cohorts.untrained import Untrained
from simulations.experiment.held_out import rarest_event
from simulations.scenarios.faults import outlier_order, spoiled
from simulations.scenarios.scenario import Event

STAND_IN = Anchored()
"""Requests aimed at anchors take this method's anchors where the run's own method has none."""


class EventTargets:
    """Who should be in the federation, tracked apart from it, and whom each event names.

    A patient is named by the position of one of their rows. At first, those of day 0 are present.

    Attributes:
        taking_part: the rows of the given cohort that `cohort` has: under validation, no test patient's.
        cohort: with the faults of any bad data.
        arrived, erased, at_member: whether each row has reached its site, whether its patient has asked for
            erasure, and whether its site is in the federation.
        spoiled: the rows of the patients who come as bad data.
        reserved: the rows of listed and of spoiled patients, whom no other event picks at random.
        events: those given, each with its site's own name.
        named: by event number, the patients whom it lists or delivers.
    """

    def __init__(
        self,
        events: Sequence[Event],
        cohort: Cohort,
        settings: Settings,
    ) -> None:
        self.taking_part = np.ones(len(cohort), bool)
        if settings.validation:
            self.taking_part = replace(settings, validation=False).trains_on(
                settings.row_keys(cohort)
            )
            cohort = cohort.take(self.taking_part)
        self.cohort = cohort
        self.keys = settings.row_keys(cohort)
        self.training = settings.trains_on(self.keys)
        self.by_site = cohort.positions_by_site()
        self.arrived, self.at_member = np.ones((2, len(cohort)), bool)
        self.erased, self.spoiled, self.reserved = np.zeros((3, len(cohort)), bool)
        self.named: dict[int, Ints] = {}

        sizes = {site: len(self.patients(rows)) for site, rows in self.by_site.items()}
        by_size = sorted(sizes, key=lambda site: -sizes[site])
        self.events = [_with_site(event, by_size) for event in events]

        # A site's first move decides whether it is there on day 0.
        self._moves = [event for event in self.events if event.kind in ("join", "withdraw")]
        self._moves.sort(key=lambda event: event.day)
        for move in reversed(self._moves):
            self.at_member[self.by_site[str(move.site)]] = move.kind == "withdraw"

        # Listed patients are set aside first, then the spoiled, then the new.
        if any(event.ids for event in events):
            everyone = Federation.create(cohort, replace(settings, method=Untrained()))
            for event in self.events:
                self._reserve_listed(event, everyone)
        for kind in ("bad-data", "new-patients"):
            for event in self.events:
                if event.kind == kind:
                    self._hold_back(event)
        if events and not (self.present & self.training).any():
            raise InputError(
                "No training patient is present on day 0; let some be there from the start."
            )

    @property
    def present(self) -> Bools:
        """The rows that should be in the federation now."""
        return self.arrived & self.at_member & ~self.erased

    def is_member(self, site: str) -> bool:
        """Whether the site is in the federation now."""
        return bool(self.at_member[self.by_site[site][0]])

    def rows_of(self, patients: Ints) -> Ints:
        """Every row of those patients, at any site."""
        return np.flatnonzero(np.isin(self.keys, self.keys[patients]))

    def patients(self, rows: Ints) -> Ints:
        """The first of those rows for each patient, in their order."""
        _, first = np.unique(self.keys[rows], return_index=True)
        return rows[np.sort(first)]

    def patient(self, row: int) -> Patient:
        """That row's patient, as a federation names them."""
        return Patient(self.cohort.sites[row], self.cohort.ids[row])

    def erase(self, patients: Ints) -> list[Patient]:
        """Mark those patients at every site, and return the ones who were present."""
        rows = self.rows_of(patients)
        present = self.patients(rows[self.present[rows]])
        self.erased[rows] = True
        return [self.patient(row) for row in present]

    def matching(self, event: Event) -> Bools:
        """The rows at the event's site that meet its conditions, and have the event if it aims at those."""
        rows = self._at_sites(self._sites_of(event))
        if event.aim == "events":
            rows &= self.cohort.labels == rarest_event(self.cohort.labels, self.cohort.schema)
        for condition in event.where:
            try:
                rows &= matching_rows(self.cohort, condition)
            except InputError as error:
                event.refuse("where", str(error))
        return rows

    def in_order(self, event: Event, among: Bools) -> Ints:
        """Those rows in the order in which the event picks them: by hash, unless it aims at outliers."""
        if event.aim == "outliers":
            order = outlier_order(self.cohort, self.keys)
        else:
            order = np.argsort(draw(self.keys, f"event {event.number}"), kind="stable")
        return order[among[order]]

    def _sites_of(self, event: Event) -> list[str]:
        return list(self.by_site) if event.site is None else [event.site]

    def _at_sites(self, sites: list[str]) -> Bools:
        rows = np.zeros(len(self.keys), bool)
        for site in sites:
            rows[self.by_site[site]] = True
        return rows

    def _reserve_listed(self, event: Event, everyone: Federation) -> None:
        """An id is read as `--erase` reads it, among all who ever take part."""
        rows = []
        for id_ in event.ids:
            try:
                places = everyone.locate(id_ if event.site is None else Patient(event.site, id_))
            except InputError as error:
                event.refuse("ids", f"is wrong. {error}")
            key = next(keys[0] for slots in places.values() for keys in slots.values())
            rows.append(np.argmax(self.keys == key))
            self.reserved |= self.keys == key
        self.named[event.number] = np.array(rows)

    def _hold_back(self, event: Event) -> None:
        """Keep patients out of the first training, so that they can arrive: as they are, or spoiled."""
        is_bad = event.kind == "bad-data"
        last_day = event.day if is_bad else event.until
        sites = self._sites_of(event)
        members = [site for site in sites if self._stays(site, event.day, last_day)]
        if not members:
            event.refuse(
                "day", "falls where its site is not in the federation throughout; move the event."
            )
        eligible = self._at_sites(members)
        if is_bad:
            eligible &= self.training
        count = how_many(event, len(np.unique(self.keys[eligible])))
        available = self.in_order(event, eligible & self.arrived & ~self.reserved)
        patients = self.patients(available)[:count]
        if len(patients) < count:
            too_few(event, len(patients), count)
        self.named[event.number] = patients
        rows = self.rows_of(patients)
        self.arrived[rows] = False
        if is_bad:
            self.spoiled[rows] = True
            self.reserved[rows] = True
            rows = rows[eligible[rows]]
            self.cohort = spoiled(
                self.cohort,
                rows,
                self.keys[rows],
                event,
            )

    def _stays(
        self,
        site: str,
        first: float,
        last: float,
    ) -> bool:
        """Whether the site is in the federation from the first of those days to the last."""
        is_member = self.is_member(site)
        for move in self._moves:
            if move.site != site:
                continue
            if move.day < first or (move.day == first and move.kind == "join"):
                is_member = move.kind == "join"
            elif move.day < last:
                return False
        return is_member


class Anchors:
    """Finds the current anchor patients of a federation, for requests that aim at them."""

    def __init__(self, federation: Federation) -> None:
        self._federation = federation
        self._method = federation.settings.method

    @cached_property
    def are_stand_ins(self) -> bool:
        """Whether the method has no anchors, so that those of `STAND_IN` are taken."""
        anchors = (self._of(shard, self._method) for shard in self._federation.shards)
        return not any(map(len, anchors))

    def beside(self, patient: Patient) -> Keys:
        """The current anchors of the shards that hold that training patient."""
        method = STAND_IN if self.are_stand_ins else self._method
        shards = self._federation.shards_of(patient)
        return np.concatenate([self._of(shard, method) for shard in shards])

    def _of(self, name: ShardId, method: Method) -> Keys:
        site = self._federation.open_site(name.site)
        shard = site.shard(name.number)
        return shard.rows.keys[method.anchors(shard, site.task)]


def how_many(event: Event, patients: int) -> int:
    """The event's count, or its share of that many patients and at least one."""
    return event.count or max(1, round((event.share or 0) * patients))


def too_few(
    event: Event,
    found: int,
    count: int,
) -> NoReturn:
    """Refuse an event that asks for `count` patients, where only `found` are eligible."""
    event.refuse(
        "count" if event.count else "share",
        f"asks for {count:,} patients, but only {found:,} are left to choose from; ask for fewer.",
    )


def _with_site(event: Event, by_size: list[str]) -> Event:
    """The event with its site as the data spells it. `by_size` has the largest site first."""
    rank = event.site_rank
    if rank is not None:
        if not 1 <= abs(rank) <= len(by_size):
            event.refuse(
                "site_rank",
                f"is {rank}, but the number of sites is {len(by_size):,}; count from 1 (the largest) or "
                "-1 (the smallest), or simulate more sites with --sites N.",
            )
        return replace(event, site=by_size[rank - 1 if rank > 0 else rank])
    if event.site is None or event.site in by_size:
        return event
    alike = [site for site in by_size if fold(site) == fold(event.site)]
    if not alike:
        event.refuse(
            "site", f"names {event.site!r}, which is no site; {suggest(event.site, by_size)}"
        )
    return replace(event, site=alike[0])
