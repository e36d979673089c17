"""The contract of a method: a partition, a local update and an aggregation, and what it says of itself."""

import operator
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, get_args, get_origin

import numpy as np
from annotated_types import Ge, Gt, Lt

from pateraser_fl.arrays import Arrays, Ints, Shapes
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.learning.determinism import shard_by_hash
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows, grouped
from pateraser_fl.learning.shard import Part, Shard, Task
from pateraser_fl.learning.update import Update, Updates

Event: TypeAlias = Literal["erase", "add", "join", "withdraw", "evaluate", "store", "deploy"]

# Types for settings. A method refuses a value outside the bounds or choices that a setting's type declares.
Count: TypeAlias = Annotated[int, Ge(0)]
PositiveCount: TypeAlias = Annotated[int, Ge(1)]
Positive: TypeAlias = Annotated[float, Gt(0)]
NotNegative: TypeAlias = Annotated[float, Ge(0)]
Share: TypeAlias = Annotated[float, Gt(0), Lt(1)]

MATRIX_COLUMNS = 2000
"""The most columns for a method that sends or inverts d × d matrices."""
_BOUNDS = {"gt": "above", "ge": "at least", "lt": "below", "le": "at most"}


@dataclass(frozen=True, kw_only=True)
class Method(ABC):
    """Base of every method. The fields of a subclass are its settings (`--set KEY=VALUE`).

    A setting is an `int`, `float`, `bool`, `str` or `Literal`, optionally `| None`, and a class that adds one
    needs the `@dataclass` line. Bounds declared as in `Annotated[int, Ge(1)]` are enforced. A package gives
    its methods short names by an entry point: see `registry.ENTRY_POINTS`.

    Class attributes say what kind of method it is. Those that a subclass often sets:

    - `refuses`: the events that it cannot handle, of "erase", "add" (rows), "join" and "withdraw" (a site),
      "evaluate" (sending a site's scores), "store" (on disk) and "deploy". A command that needs one stops
      before changing anything; a comparison marks the method as failed and goes on.
    - `version`: raise it whenever the same rows would give another update, so that versions are never mixed.
    - `approximate`, `keeps_history`, `caveats`: what receipts and `verify` say about it.

    Args:
        min_patients: a shard with fewer patients sends nothing, since its centre is nearly a row.

    Example:
        class Counting(Method):
            def update_shapes(self, task):
                return {"rows": ()}

            def local_update(self, shard, task):
                return Update.of(rows=len(shard.rows))

            def aggregate(self, updates, task):
                return task.euclidean()
    """

    version: ClassVar[int] = 1
    refuses: ClassVar[frozenset[Event]] = frozenset()
    max_columns: ClassVar[int | None] = MATRIX_COLUMNS
    """The most encoded columns that it takes; None for any number."""
    non_negative: ClassVar[tuple[str, ...]] = ()
    """The arrays of an update in which a negative value makes the strategy refuse the reply."""
    given: ClassVar[tuple[str, ...]] = ()
    """The entries of a shard's memory that a replay keeps, such as the anchor that a partition chose."""
    default_shards: ClassVar[int | None] = None
    """The shards a site where the user names no number; None chooses it from the site's size."""
    pools_sites: ClassVar[bool] = False
    """True for a reference that trains on all sites' rows as one shard."""
    uses_scale: ClassVar[bool] = True
    """False where set-up must infer nothing from the patients: neither the scale nor the mask levels."""
    takes_times: ClassVar[bool] = False
    """True where it learns from a time to event, `Rows.times`. The others need classes, and refuse one."""
    approximate: ClassVar[bool] = False
    """True where an erasure is not meant to equal retraining. Simulations measure that either way."""
    keeps_history: ClassVar[bool] = False
    """True where the server's memory holds what was computed from patients who have since been erased."""
    forgets_sites: ClassVar[bool] = True
    """False for a control whose server keeps the updates of a site that has withdrawn."""
    has_budget: ClassVar[bool] = False
    """True where each update spends part of a shard's differential privacy budget."""
    has_rounds: ClassVar[bool] = False
    """True where a change brings rounds of the method's own, which may go to any shard."""
    needs_removed_rows: ClassVar[bool] = False
    """True where those rounds run before the rows to forget are deleted."""

    # These follow from what a subclass defines.
    partitions_by_hash: ClassVar[bool]
    """Whether a patient's shard follows from their key alone."""
    fits_at_set_up: ClassVar[bool]
    """Whether the method has a `prepare`."""
    needs_all_rows: ClassVar[bool]
    """Whether all sites' rows must be in one place at set-up."""
    promises_equality: ClassVar[bool] = False
    """Whether a difference from retraining would be a fault of this library. It is not inherited."""

    min_patients: Count = 5

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.partitions_by_hash = cls.partition is Method.partition
        cls.fits_at_set_up = cls.prepare is not Method.prepare
        cls.needs_all_rows = cls.pools_sites or cls.fits_at_set_up
        cls.promises_equality = vars(cls).get("promises_equality", False)

    def __post_init__(self) -> None:
        # A subclass that only gives a setting another default keeps the bounds of its base.
        for base in type(self).__mro__:
            for name, setting in vars(base).get("__dataclass_fields__", {}).items():
                _require_declared(self, name, setting.type)

    @abstractmethod
    def local_update(self, shard: Shard, task: Task) -> Update | None:
        """In a client: train one shard from its rows. None keeps it silent."""

    @abstractmethod
    def aggregate(self, updates: Updates, task: Task) -> Model:
        """At the server: the model of the current updates, or `TrainingError` saying why there is none."""

    def update_shapes(self, task: Task) -> Shapes:
        """The name and shape of every array in an update. The strategy refuses a reply with any others.

        By default, the paper's arrays and `extra_shapes`: the local metric M_k, the scatter R_k = Σ⁺ − Σ⁻,
        the ridge λ of H_k = R_k + λI, whether the shard votes, its class counts, and each column's count of
        values, centre and spread.
        """
        columns = dict.fromkeys(("observed", "centre", "spread"), (task.n_columns,))
        return metric_shapes(task) | columns | self.extra_shapes(task)

    def extra_shapes(self, task: Task) -> Shapes:
        """The names and shapes of the arrays that a subclass adds to the update of its base."""
        return {}

    def partition(self, rows: Rows, n_shards: int, task: Task) -> list[Part]:
        """Split a site's training rows into at most `n_shards` shards: by default, by patient hash.

        Parts may overlap or leave rows out. Patients who are added later go to the shard of their hash.
        """
        numbers = shard_by_hash(rows.keys, n_shards)
        return [Part(positions) for positions in grouped(numbers, n_shards)]

    def prepare(self, rows: Rows, task: Task) -> Arrays:
        """Fit arrays once, on all sites' first training rows, to be kept as `task.shared`.

        They remember those patients, so a method that has any cannot equal retraining.
        """
        return {}

    def check(self, task: Task) -> None:  # noqa: B027 (an optional hook)
        """Raise `InputError` if the method cannot run on this task."""

    def revise(self, shard: Shard, rows: Rows, task: Task) -> None:  # noqa: B027 (an optional hook)
        """At the site, before an addition or a removal (never an erasure) makes `rows` the shard's rows.

        Raise `InputError` to refuse the whole request. Changes to `shard.memory` are saved with the rows.
        """

    def anchors(self, shard: Shard, task: Task) -> Ints:
        """The positions of the shard's anchor rows, for experiments that aim at them."""
        return np.empty(0, np.int64)

    def cautions(self, schema: Schema) -> tuple[str, ...]:
        """Warnings for whoever uses the method under that schema. Every command prints them."""
        return ()

    def guarantee(self, schema: Schema, *, simulated: bool) -> dict[str, Any] | None:
        """For reports: the method's privacy guarantee under that schema, or None if it claims none."""
        return None

    @property
    def is_masked(self) -> bool:
        """Whether its updates carry the mask of method `exact`."""
        return False

    @property
    def why_silent(self) -> str:
        """Why a shard may send no update, for messages."""
        return f"a shard needs {self.min_patients} training patients; use fewer shards or more patients"

    @property
    def keeps_choices(self) -> bool:
        """Whether a replay takes something from earlier training as given, and so is not a fresh run."""
        return bool(self.given) or self.fits_at_set_up or not self.partitions_by_hash

    @property
    def caveats(self) -> tuple[str, ...]:
        """What a receipt and `verify` must say about this method's erasures."""
        caveats = []
        if self.approximate:
            caveats.append(
                "The method is approximate: its model need not equal retraining without those rows."
            )
        if self.keeps_history:
            caveats.append(
                "The server keeps a history of earlier rounds, which was computed with those rows."
            )
        return tuple(caveats)


def metric_shapes(task: Task) -> Shapes:
    """The shapes of M_k, R_k, λ, the vote and the class counts, where both matrices are d × d."""
    square = (task.n_columns, task.n_columns)
    return {
        "metric": square,
        "scatter": square,
        "ridge": (),
        "votes": (),
        "class_counts": (task.n_classes,),
    }


def require_setting(method: Method, name: str, holds: bool, wanted: str) -> None:
    """Refuse the setting `name` unless a rule `holds`. `wanted` ends the sentence "NAME must be ..."."""
    if not holds:
        raise InputError(f"{name} must be {wanted}, got {getattr(method, name)!r}.")


def _require_declared(method: Method, name: str, hint: Any) -> None:
    """Refuse a setting that is not among the choices of a `Literal`, or within the bounds of `Annotated`."""
    value = getattr(method, name, None)
    if get_origin(hint) is Literal:
        choices = get_args(hint)
        require_setting(method, name, value in choices, f"one of {', '.join(map(str, choices))}")
    holds = True
    wanted = []
    for bound in getattr(hint, "__metadata__", ()):
        for comparison, words in _BOUNDS.items():
            limit = getattr(bound, comparison, None)
            if limit is not None and value is not None:
                holds &= getattr(operator, comparison)(value, limit)
                wanted.append(f"{words} {limit:,.10g}")
    require_setting(method, name, holds, " and ".join(wanted))
