"""What a trial without a scenario forgets, as a timeline: listed patients, a condition, and whole sites."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pateraser_fl import Cohort, Federation, Settings
from pateraser_fl.arrays import Bools
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.patients import Patient, PatientRef
from simulations.cohorts.conditions import matching_rows
from simulations.cohorts.planted import Plant, planted
from simulations.cohorts.untrained import Untrained
from simulations.scenarios.ledger import Ledger
from simulations.scenarios.scenario import Event
from simulations.scenarios.timeline import Step

_CHECKPOINTS = 5
"""The start, the end and the quarters: enough for a curve, and each costs a retraining."""


@dataclass(frozen=True)
class Deletion:
    """What is forgotten after a trial's listed patients, in this order.

    Attributes:
        where: conditions; the training patients with a row that meets them all are erased in one round.
        sites: each withdraws, with its held-out patients.
        plant: the signal to put in all the training rows that will be forgotten.
    """

    where: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    plant: str | None = None

    def __bool__(self) -> bool:
        return bool(self.where or self.sites or self.plant)


class RequestTimeline:
    """One step a day from day 1, in the way of a `ScenarioTimeline`.

    A condition or a site that is wrong is refused at once.

    Args:
        requests: the patients to erase, `batch` under one ticket and in one round.
        deletion: what is forgotten after them.

    Attributes:
        cohort, settings: with the columns of the `plant`, if there is one.
        matching: the rows that meet the deletion's conditions, held-out ones included.
        spoiled: no row, since only a scenario has bad data.
        present: the cohort's rows that should be in the federation, as of the last of `start`'s stops.
    """

    matching: Bools | None = None
    plant: Plant | None = None

    def __init__(
        self,
        cohort: Cohort,
        settings: Settings,
        requests: Sequence[PatientRef],
        batch: int = 1,
        deletion: Deletion | None = None,
    ) -> None:
        self.cohort = cohort
        self.settings = settings
        self.present = np.ones(len(cohort), bool)
        self.spoiled = ~self.present
        self._present_on: dict[float, Bools] = {}
        self._steps = deque[Step]()
        for start in range(0, len(requests), batch):
            self._append("erase", requests[start : start + batch])
        if deletion:
            self._append_deletion(deletion, requests)
        days = len(self._steps)
        self.ledger = Ledger([step.event for step in self._steps], days)
        quarters = np.linspace(0, days, _CHECKPOINTS)
        self.checkpoint_days = sorted({round(day) for day in quarters})

    def start(self, federation: Federation, stops: Sequence[float]) -> None:
        """Work out who is present on each of those days, the last among them. A wrong id is refused."""
        for stop in stops:
            done = [step for step in self._steps if step.event.day <= stop]
            patients = [patient for step in done for patient in step.patients]
            present = ~self._rows_of(patients, federation)
            for step in done:
                log = self.ledger.events[step.event.number]
                log.patients = len(step.patients)
                if step.action == "withdraw":
                    leaving = present & (self.cohort.sites == step.event.site)
                    log.patients = len(set(self.cohort.ids[leaving]))
                    present &= ~leaving
            self._present_on[stop] = present

    @property
    def next_day(self) -> float:
        """The day of the next `advance`; infinite at the end."""
        return self._steps[0].event.day if self._steps else math.inf

    @property
    def remaining(self) -> Bools:
        """The same as `present`, since all rows take part."""
        return self.present

    def advance(self) -> Step:
        """The next step."""
        self.present = self._present_on.get(self.next_day, self.present)
        return self._steps.popleft()

    def _append(
        self,
        kind: Literal["erase", "withdraw"],
        patients: Sequence[PatientRef] = (),
        site: str | None = None,
    ) -> None:
        day = len(self._steps) + 1
        event = Event(day, kind, day, day, site)
        self._steps.append(Step(kind, event, patients, requests=len(patients)))

    def _append_deletion(self, deletion: Deletion, listed: Sequence[PatientRef]) -> None:
        """Add its steps, and plant its signal, which also goes in the rows of the `listed` patients."""
        cohort = self.cohort
        keys = self.settings.row_keys(cohort)
        training = self.settings.trains_on(keys)
        target = np.zeros(len(cohort), bool)
        if listed:
            target = self._rows_of(
                listed, Federation.create(cohort, replace(self.settings, method=Untrained()))
            )

        if deletion.where:
            self.matching = _matching(cohort, deletion.where)
            if not (self.matching & training).any():
                raise InputError("--erase-where matches no training patient; widen the condition.")
            rows = np.flatnonzero(self.matching & training & ~target)
            first = rows[np.unique(keys[rows], return_index=True)[1]]
            if len(first):
                self._append("erase", list(map(Patient, cohort.sites[first], cohort.ids[first])))
            target |= np.isin(keys, keys[first])
        for site in _site_names(deletion.sites, cohort):
            self._append("withdraw", site=site)
            target |= cohort.sites == site
        if not (training & ~target).any():
            raise InputError(
                "That would leave no training patient; forget fewer patients or sites."
            )

        if deletion.plant:
            # The scale is that of the rows without the signal.
            settings = self.settings.with_sites(cohort)
            cohort = replace(cohort, schema=settings.schema)
            self.cohort, self.plant = planted(cohort, keys, target & training, deletion.plant)
            self.settings = replace(settings, schema=self.cohort.schema)

    def _rows_of(self, patients: Sequence[PatientRef], federation: Federation) -> Bools:
        if not patients:
            return np.zeros(len(self.cohort), bool)
        places = federation.locate(*patients, distinct=True)
        keys = [keys for slots in places.values() for keys in slots.values()]
        return np.isin(self.settings.row_keys(self.cohort), np.concatenate(keys))


def _matching(cohort: Cohort, conditions: Sequence[str]) -> Bools:
    try:
        rows: Bools = np.all([matching_rows(cohort, one) for one in conditions], axis=0)
    except InputError as error:
        raise InputError(f"--erase-where {error}") from None
    return rows


def _site_names(given: Sequence[str], cohort: Cohort) -> list[str]:
    known = sorted(set(cohort.sites))
    folded = {fold(name): name for name in known}
    for name in given:
        if fold(name) not in folded:
            raise InputError(f"There is no site {name!r} to withdraw; {suggest(name, known)}")
    return list(dict.fromkeys(name if name in known else folded[fold(name)] for name in given))
