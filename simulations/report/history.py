"""A run along its time axis: days in a scenario, erasure rounds otherwise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simulations.scenarios.ledger import LoggedRound, ScenarioRun
from simulations.scenarios.scenario import Event
from simulations.trial import Trial


@dataclass(frozen=True, eq=False)
class History:
    """The rounds after the first training, and the events behind them."""

    trial: Trial
    axis: str
    end: float
    rounds: Sequence[LoggedRound]
    events: Sequence[Event] = ()

    @classmethod
    def of(cls, run: Trial | ScenarioRun) -> "History":
        if isinstance(run, ScenarioRun):
            return cls(run.trial, "Day", run.scenario.days, run.rounds, [cost.event for cost in run.events])
        rounds = [LoggedRound(number, "erase", one, {}) for number, one in enumerate(run.erasures, 1)]
        return cls(run, "Erasure round", len(rounds), rounds)

    @property
    def erasures(self) -> list[LoggedRound]:
        """The erasure rounds that sent a message, answered or not."""
        return [one for one in self.rounds if one.kind == "erase" and one.round.contacted]

    def retraining_instead(self) -> tuple[float, float, float]:
        """Seconds, messages and bytes, had each erasure round that was answered been a full retraining.

        An estimate: each round is given the cost that was measured at the nearest checkpoint.
        """
        checkpoints = self.trial.checkpoints
        days = np.array([one.at for one in checkpoints])
        nearest = [
            checkpoints[int(np.abs(days - one.day).argmin())].retraining
            for one in self.erasures
            if len(one.round.failed) < len(one.round.contacted)
        ]
        return (
            sum(one.seconds for one in nearest),
            sum(one.clients_contacted for one in nearest),
            sum(one.bytes_moved for one in nearest),
        )
