"""A method is a partition, a local update and an aggregation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple, TypeAlias

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints, Keys
from pateraser_fl.errors import InputError
from pateraser_fl.learning.hashing import draw_below
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows, grouped
from pateraser_fl.learning.update import Update, Updates, update_shapes

Event: TypeAlias = Literal["erase", "add", "join", "withdraw", "evaluate", "store", "deploy"]


class ShardId(NamedTuple):
    """A shard's name: its site and its number there, from 0."""

    site: str
    number: int

    def __str__(self) -> str:
        return f"{self.site}/{self.number}"


@dataclass(frozen=True, eq=False)
class Task:
    """The public facts that every party shares.

    Attributes:
        seed: the run's seed.
        n_classes: how many classes the schema names.
        binary: (d,) True for the columns that the schema declares to be 0/1.
        ranges: (2, d) the declared lowest and highest value of each column; NaN where there is none.
        names: (d,) the columns' names, for messages.
        shared: what the method's `prepare` fitted at set-up.
        simulated: True where no patient needs protecting, so that a method may draw its noise from the seed.
    """

    seed: int
    n_classes: int
    binary: Bools
    ranges: Floats
    names: tuple[str, ...]
    shared: Arrays = field(default_factory=dict)
    simulated: bool = False

    @property
    def n_columns(self) -> int:
        return len(self.binary)


@dataclass(frozen=True, eq=False)
class Part:
    """One shard of a partition: positions in the site's rows, and the shard's first memory."""

    positions: Ints
    memory: Arrays = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Shard:
    """What a client trains on.

    Attributes:
        id: the shard's name.
        rows: its rows now.
        memory: arrays that stay at the site between rounds; `local_update` may change them.
        removed: the rows that this round erased, for methods that unlearn approximately.
        occasion: "repeat" where the message carries out no request (the first training, or a repeated
            ticket); "replay" for a check that is neither saved nor sent.
    """

    id: ShardId
    rows: Rows
    memory: Arrays = field(default_factory=dict)
    removed: Rows | None = None
    occasion: Literal["change", "repeat", "replay"] = "change"


def shard_by_hash(keys: Keys, n_shards: int) -> Ints:
    """The shard that each patient's key points to."""
    return draw_below(keys, "shard", n_shards)


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Base of every method. The fields of a subclass are its settings (`--set KEY=VALUE`).

    Attributes:
        min_patients: a shard with fewer patients sends nothing, since its centre is nearly a row.
    """

    version: ClassVar[int] = 1
    """Raised whenever the same rows would give another update, so that versions are never mixed."""
    pools_sites: ClassVar[bool] = False
    """True for a reference that trains on all sites' rows as one shard."""
    refuses: ClassVar[frozenset[Event]] = frozenset()
    """The events that the method cannot handle."""
    given: ClassVar[tuple[str, ...]] = ()
    """The entries of a shard's memory that a replay keeps, such as the anchor that a partition chose."""
    default_shards: ClassVar[int | None] = None
    """The shards a site where the user names no number; None chooses it from the site's size."""

    min_patients: int = 5

    def __post_init__(self) -> None:
        if self.min_patients < 0:
            raise InputError(f"min_patients must be 0 or more, got {self.min_patients}.")

    @property
    def why_silent(self) -> str:
        """Why a shard may send no update, for messages."""
        return f"a shard needs {self.min_patients} training patients; use fewer shards or more patients"

    @property
    def keeps_choices(self) -> bool:
        """Whether a replay takes something from earlier training as given, and so is not a fresh run."""
        return bool(self.given) or self.overrides("partition") or self.overrides("prepare")

    def prepare(self, rows: Rows, task: Task) -> Arrays:
        """Fit arrays once, on all sites' first training rows, to be kept as `task.shared`.

        They remember those patients, so a method that has any cannot equal retraining.
        """
        return {}

    def partition(self, rows: Rows, n_shards: int, task: Task) -> list[Part]:
        """Split a site's training rows into at most `n_shards` shards: by default, by patient hash.

        Parts may overlap or leave rows out. Patients who are added later go to the shard of their hash.
        """
        return [Part(at) for at in grouped(shard_by_hash(rows.keys, n_shards), n_shards)]

    def check(self, task: Task) -> None:  # noqa: B027 (an optional hook)
        """Raise `InputError` if the method cannot run on this task."""

    def extra_shapes(self, task: Task) -> dict[str, tuple[int, ...]]:
        """The names and shapes of `Update.extra`. The strategy refuses a reply with any others."""
        return {}

    def update_shapes(self, task: Task) -> dict[str, tuple[int, ...]]:
        """The shape of every array in an update."""
        return update_shapes(task.n_columns, task.n_classes) | self.extra_shapes(task)

    def anchors(self, shard: Shard, task: Task) -> Ints:
        """The positions of the shard's anchor rows, for experiments that aim at them."""
        return np.empty(0, np.int64)

    @abstractmethod
    def local_update(self, shard: Shard, task: Task) -> Update | None:
        """Train one shard; None keeps it silent."""

    @abstractmethod
    def aggregate(self, updates: Updates, task: Task) -> Model:
        """Make the model from the current updates, or raise `TrainingError` saying why there is none."""

    def overrides(self, piece: Literal["prepare", "partition"]) -> bool:
        """Whether the method replaces the default of that piece."""
        return getattr(type(self), piece) is not getattr(Method, piece)
