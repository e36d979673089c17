"""A method is a partition, a local update and an aggregation."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Arrays, Ints, Shapes
from pateraser_fl.errors import InputError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows, grouped
from pateraser_fl.learning.shard import Part, Shard, Task, shard_by_hash
from pateraser_fl.learning.update import Update, Updates, update_shapes

if TYPE_CHECKING:
    from pateraser_fl.data.schema import Schema

Event: TypeAlias = Literal["erase", "add", "join", "withdraw", "evaluate", "store", "deploy"]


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
    uses_scale: ClassVar[bool] = True
    """False where set-up must infer nothing from the patients: neither the scale nor the mask levels."""
    approximate: ClassVar[bool] = False
    """True where an erasure is not meant to equal retraining. Simulations measure that either way."""
    keeps_history: ClassVar[bool] = False
    """True where the server's memory holds what was computed from patients who have since been erased."""
    forgets_sites: ClassVar[bool] = True
    """False for a control whose server keeps the updates of a site that has withdrawn."""

    min_patients: int = 5

    def __post_init__(self) -> None:
        require_setting(self, "min_patients", self.min_patients >= 0, "0 or more")

    @property
    def why_silent(self) -> str:
        """Why a shard may send no update, for messages."""
        return f"a shard needs {self.min_patients} training patients; use fewer shards or more patients"

    @property
    def keeps_choices(self) -> bool:
        """Whether a replay takes something from earlier training as given, and so is not a fresh run."""
        return bool(self.given) or self.overrides("partition") or self.overrides("prepare")

    @property
    def caveats(self) -> tuple[str, ...]:
        """What a receipt and `verify` must say about this method's erasures."""
        approximate = "The method is approximate: its model need not equal retraining without those rows."
        history = "The server keeps a history of earlier rounds, which was computed with those rows."
        return (approximate,) * self.approximate + (history,) * self.keeps_history

    def cautions(self, schema: "Schema") -> tuple[str, ...]:
        """Warnings for whoever uses the method under that schema. Every command prints them."""
        return ()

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

    def revise(self, shard: Shard, rows: Rows, task: Task) -> None:  # noqa: B027 (an optional hook)
        """At the site, before an addition or a removal (never an erasure) makes `rows` the shard's rows.

        Raise `InputError` to refuse the whole request. Changes to `shard.memory` are saved with the rows.
        """

    def extra_shapes(self, task: Task) -> Shapes:
        """The names and shapes of `Update.extra`. The strategy refuses a reply with any others."""
        return {}

    def update_shapes(self, task: Task) -> Shapes:
        """The name and shape of every array in an update: by default the usual fields and `extra_shapes`.

        A method that does not use those fields declares its own arrays here, and returns `Update.of(...)`.
        """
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


def require_setting(method: Method, name: str, holds: bool, wanted: str) -> None:
    """Refuse a setting for which a rule does not hold. `wanted` ends the sentence "NAME must be ..."."""
    if not holds:
        raise InputError(f"{name} must be {wanted}, got {getattr(method, name)!r}.")


def require_choice(method: Method, name: str, *choices: str) -> None:
    require_setting(method, name, getattr(method, name) in choices, f"one of {', '.join(choices)}")
