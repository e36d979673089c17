"""What a shard sends, and the same for many shards at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Self

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats


@dataclass(frozen=True, eq=False)
class Update:
    """All that leaves a shard, for d columns and c classes.

    Attributes:
        metric: (d, d) the local metric M_k.
        scatter: (d, d) R_k = Σ⁺ − Σ⁻.
        ridge: λ, so that H_k = R_k + λI.
        votes: False where the shard lacks the pairs to learn from, and sends only its summaries.
        class_counts: (c,) rows per class.
        observed, centre, spread: (d,) each column's count of values, centre and spread.
        extra: further arrays, of the shapes that the method's `extra_shapes` declares.
    """

    metric: Floats
    scatter: Floats
    ridge: float
    votes: bool
    class_counts: Floats
    observed: Floats
    centre: Floats
    spread: Floats
    extra: Mapping[str, Floats] = field(default_factory=dict)

    def to_arrays(self) -> Arrays:
        """The update as float64 arrays by name: its form in a message and in a store."""
        named = {name: getattr(self, name) for name in FIELDS} | dict(self.extra)
        return {name: np.asarray(value, dtype=np.float64, order="C") for name, value in named.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        named = {name: arrays[name] for name in FIELDS if name not in ("ridge", "votes")}
        return cls(ridge=float(arrays["ridge"]), votes=bool(arrays["votes"]), extra=_extra(arrays), **named)


FIELDS = tuple(item.name for item in fields(Update) if item.name != "extra")


def update_shapes(n_columns: int, n_classes: int) -> dict[str, tuple[int, ...]]:
    """The shape of each of `Update.to_arrays()`, the method's extra ones aside."""
    square, line = (n_columns, n_columns), (n_columns,)
    return dict(zip(FIELDS, (square, square, (), (), (n_classes,), line, line, line), strict=True))


@dataclass(frozen=True, eq=False)
class Updates:
    """The updates of k shards, in the order of their names: `Update`'s fields with a first axis of k.

    Silent shards are left out. Treat the arrays as read-only.
    """

    metric: Floats
    scatter: Floats
    ridge: Floats
    votes: Bools
    class_counts: Floats
    observed: Floats
    centre: Floats
    spread: Floats
    extra: Mapping[str, Floats]

    @classmethod
    def stack(cls, updates: Sequence[Update]) -> Self:
        """Stack one or more updates."""
        each = [update.to_arrays() for update in updates]
        arrays = {name: np.stack([one[name] for one in each]) for name in each[0]}
        arrays["votes"] = arrays["votes"].astype(bool)
        return cls(extra=_extra(arrays), **{name: arrays[name] for name in FIELDS})

    def __len__(self) -> int:
        return len(self.ridge)

    def overwrite(self, position: int, update: Update) -> None:
        """Put a shard's new update in the place of its old one."""
        for name, value in update.to_arrays().items():
            (getattr(self, name) if name in FIELDS else self.extra[name])[position] = value


def _extra(arrays: Arrays) -> Arrays:
    return {name: value for name, value in arrays.items() if name not in FIELDS}
