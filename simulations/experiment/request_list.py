"""A list of erasure requests and withdrawals, as a timeline."""

import math
from collections import deque
from collections.abc import Sequence

import numpy as np

from pateraser_fl import Cohort, Federation, Settings
from pateraser_fl.arrays import Bools
from pateraser_fl.federation.patients import PatientRef
from simulations.experiment.deletion import rows_of
from simulations.scenarios.ledger import Ledger
from simulations.scenarios.scenario import Event
from simulations.scenarios.timeline import Step

_CHECKPOINTS = 5
"""The start, the end and the quarters: enough for a curve, and each costs a retraining."""


class RequestTimeline:
    """One step a day from day 1, in the way of a `ScenarioTimeline`.

    Args:
        batches: the patients to erase, each batch under one ticket and in one round.
        sites: those that then withdraw.

    Attributes:
        present: the cohort's rows that should be in the federation, as of the last of `start`'s stops.
    """

    def __init__(
        self,
        cohort: Cohort,
        settings: Settings,
        batches: Sequence[Sequence[PatientRef]],
        sites: Sequence[str] = (),
    ) -> None:
        self.cohort = cohort
        self.settings = settings
        self.present = np.ones(len(cohort), bool)
        self._present_on: dict[float, Bools] = {}
        self._steps = deque[Step]()
        for day, patients in enumerate(batches, 1):
            event = Event(day, "erase", day, day)
            self._steps.append(Step("erase", event, patients, requests=len(patients)))
        for day, site in enumerate(sites, len(batches) + 1):
            event = Event(day, "withdraw", day, day, site)
            self._steps.append(Step("withdraw", event))
        days = len(self._steps)
        self.ledger = Ledger([step.event for step in self._steps], days)
        quarters = np.linspace(0, days, _CHECKPOINTS)
        self.checkpoint_days = sorted({round(day) for day in quarters})

    def start(self, federation: Federation, stops: Sequence[float]) -> None:
        """Work out who is present on each of those days, the last among them. A wrong id is refused."""
        for stop in stops:
            done = [step for step in self._steps if step.event.day <= stop]
            patients = [patient for step in done for patient in step.patients]
            present = ~rows_of(patients, self.cohort, federation)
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


def batched(requests: Sequence[PatientRef], size: int) -> list[Sequence[PatientRef]]:
    """The requests in order, `size` to a batch."""
    return [requests[start : start + size] for start in range(0, len(requests), size)]
