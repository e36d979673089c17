"""What a scenario is: a policy, and events on a clock that counts days from the first training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, TypeAlias

import numpy as np
from annotated_types import Ge, Gt, Le

from pateraser_fl.validation import OneOrMore, key_error

MOST_CHECKPOINTS = 12
"""Each checkpoint costs a training from scratch."""

EventKind: TypeAlias = Literal["erase", "new-patients", "join", "withdraw", "offline", "bad-data"]
Aim: TypeAlias = Literal["uniform", "anchors", "outliers", "events"]
Fault: TypeAlias = Literal["flipped-labels", "wrong-units", "outliers"]
Day: TypeAlias = Annotated[float, Ge(0), Le(36_500)]  # a century; more is taken for a mistake


@dataclass(frozen=True)
class Policy:
    """When erasure requests are run.

    Attributes:
        batch: run a round once that many requests wait; None for no such limit.
        batch_days: run a round once the oldest request has waited that long; None for no such limit.
        unreachable: "leave-out" drops a shard that does not answer from the model, until it does.
        deadline_days: a request that takes longer is late.
    """

    batch: Annotated[int, Ge(1)] | None = 1
    batch_days: Day | None = None
    unreachable: Literal["wait", "leave-out"] = "wait"
    deadline_days: Day = 30.0


@dataclass(frozen=True)
class Event:
    """One `[[event]]` of a scenario file, whose keys these are.

    Attributes:
        number: its place in the file, from 1.
        until: its last day; for bad data, the day on which it is found.
        site_rank: names a site by its number of patients: 1 is the largest and -1 the smallest.
    """

    number: int
    kind: EventKind
    day: Day
    until: Day
    site: str | None = None
    site_rank: int | None = None
    count: Annotated[int, Ge(1)] | None = None
    share: Annotated[float, Gt(0), Le(1)] | None = None
    aim: Aim = "uniform"
    ids: OneOrMore[str] = field(default=(), repr=False)
    where: OneOrMore[str] = ()
    every: Annotated[float, Ge(0.01), Le(36_500)] = 7.0
    fault: Fault | None = None
    columns: OneOrMore[str] = ()
    factor: Annotated[float, Ge(1e-9), Le(1e9)] = 10.0

    @property
    def fault_name(self) -> str:
        """The fault of bad data, in words."""
        return str(self.fault).replace("-", " ")

    def refuse(self, key: str, problem: str) -> NoReturn:
        """Raise an `InputError` that names that key of this event."""
        raise key_error(f"event[{self.number}].{key}", problem)


@dataclass(frozen=True)
class Scenario:
    """A checked scenario file.

    Attributes:
        name: the built-in's name, or the file's.
        days: the last day. Requests that still wait for their batch are run then.
        checkpoints: how often the scores and the cost of retraining are measured, at most.
        table: the file as it was read, for its `[data]`, `[cohort]` and `[settings]`.
        folder: what its paths are relative to.
    """

    name: str
    title: str
    description: str
    days: float
    events: tuple[Event, ...]
    policy: Policy = Policy()
    checkpoints: int = MOST_CHECKPOINTS
    table: Mapping[str, Any] = field(default_factory=dict, repr=False)
    folder: Path = Path()

    def checkpoint_days(self) -> list[float]:
        """The first and last day; as far as there is room, each large change's, the day before, and more."""
        changes = set()
        for event in self.events:
            is_sudden = event.day == event.until and not event.ids
            if is_sudden or event.kind in ("offline", "bad-data"):
                changes |= {event.day, event.until}
        eves = {day - 1 for day in changes if day > 1}
        even = set(np.linspace(0, self.days, self.checkpoints).round().clip(max=self.days).tolist())
        days = {0.0, self.days}
        for wanted in (changes, eves, even):
            new = sorted(wanted - days)
            room = min(len(new), self.checkpoints - len(days))
            # The middle one of each equal part.
            days.update(new[(2 * part + 1) * len(new) // (2 * room)] for part in range(room))
        return sorted(days)
