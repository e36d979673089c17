"""What a scenario is: a policy, and events on a clock that counts days from the first training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NoReturn, TypeAlias

from simulations.checkpoints import MOST_CHECKPOINTS
from simulations.toml_table import refuse

EventKind: TypeAlias = Literal["erase", "new-patients", "join", "withdraw", "offline", "bad-data"]
Aim: TypeAlias = Literal["uniform", "anchors", "outliers"]
Fault: TypeAlias = Literal["flipped-labels", "wrong-units", "outliers"]


@dataclass(frozen=True)
class Policy:
    """When erasure requests are run.

    Attributes:
        batch: run a round once that many requests wait; None for no such limit.
        batch_days: run a round once the oldest request has waited that long; None for no such limit.
        unreachable: "leave-out" drops a shard that does not answer from the model, until it does.
        deadline_days: a request that takes longer is late.
    """

    batch: int | None = 1
    batch_days: float | None = None
    unreachable: Literal["wait", "leave-out"] = "wait"
    deadline_days: float = 30.0

    def __str__(self) -> str:
        limits = [f"{self.batch:,} wait"] if self.batch else []
        if self.batch_days is not None:
            limits.append(f"the oldest has waited {self.batch_days:g} days")
        when = "at once" if self.batch == 1 else f"in batches, when {' or '.join(limits)}"
        away = "is waited for" if self.unreachable == "wait" else "is left out of the model until it returns"
        return f"Requests run {when}. An unreachable client {away}."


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
    day: float
    until: float
    site: str | None = None
    site_rank: int | None = None
    count: int | None = None
    share: float | None = None
    aim: Aim = "uniform"
    ids: tuple[str, ...] = field(default=(), repr=False)
    where: tuple[str, ...] = ()
    every: float = 7.0
    fault: Fault | None = None
    columns: tuple[str, ...] = ()
    factor: float = 10.0

    def refuse(self, key: str, problem: str) -> NoReturn:
        refuse(f"event[{self.number}].{key}", problem)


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
