"""What a shard sends, and the same for many shards at once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Self

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Shapes

_UNSENT: Any = None


@dataclass(frozen=True, eq=False)
class Update:
    """All that leaves a shard: the arrays that its method's `update_shapes` declares, and no others.

    The fields are the usual arrays, for d columns and c classes. One that is not sent is None.
    `Update.of(name=array, ...)` makes an update of any arrays.

    Attributes:
        metric: the local metric M_k; (d, c′) under method exact, for c′ contrasts.
        scatter: (d, d) R_k = Σ⁺ − Σ⁻.
        ridge: λ, so that H_k = R_k + λI.
        votes: False where the shard lacks the pairs to learn from, and sends only its summaries.
        class_counts: (c,) the size of each class. A masked count can be negative.
        observed, centre, spread: (d,) each column's count of values, centre and spread.
        extra: the arrays of other names.
    """

    metric: Floats = _UNSENT
    scatter: Floats = _UNSENT
    ridge: float = _UNSENT
    votes: bool = _UNSENT
    class_counts: Floats = _UNSENT
    observed: Floats = _UNSENT
    centre: Floats = _UNSENT
    spread: Floats = _UNSENT
    extra: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, **arrays: Any) -> Self:
        """An update of exactly these arrays."""
        return cls.from_arrays(arrays)

    @property
    def arrays(self) -> Arrays:
        """Everything in it, by name."""
        return _by_name(self)

    def to_arrays(self) -> Arrays:
        """The update as float64 arrays by name: its form in a message and in a store."""
        return {name: np.asarray(value, dtype=np.float64, order="C") for name, value in self.arrays.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `to_arrays`."""
        named = _by_field(arrays)
        for name, kind in (("ridge", float), ("votes", bool)):
            if name in named and not np.ndim(named[name]):
                named[name] = kind(named[name])
        return cls(**named)


FIELDS = tuple(item.name for item in fields(Update) if item.name != "extra")


def update_shapes(n_columns: int, n_classes: int) -> Shapes:
    """The shape of each field, for a method that declares no others."""
    square, line = (n_columns, n_columns), (n_columns,)
    return dict(zip(FIELDS, (square, square, (), (), (n_classes,), line, line, line), strict=True))


@dataclass(frozen=True, eq=False)
class Updates:
    """The updates of k shards, in the order of their names: `Update`'s arrays with a first axis of k.

    Silent shards are left out. Treat the arrays as read-only.
    """

    metric: Floats = _UNSENT
    scatter: Floats = _UNSENT
    ridge: Floats = _UNSENT
    votes: Bools = _UNSENT
    class_counts: Floats = _UNSENT
    observed: Floats = _UNSENT
    centre: Floats = _UNSENT
    spread: Floats = _UNSENT
    extra: Mapping[str, Floats] = field(default_factory=dict)

    @classmethod
    def stack(cls, updates: Sequence[Update]) -> Self:
        """Stack one or more updates."""
        each = [update.to_arrays() for update in updates]
        arrays = {name: np.stack([one[name] for one in each]) for name in each[0]}
        if "votes" in arrays:
            arrays["votes"] = arrays["votes"].astype(bool)
        return cls(**_by_field(arrays))

    @property
    def arrays(self) -> Arrays:
        """Everything in them, by name."""
        return _by_name(self)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def overwrite(self, position: int, update: Update) -> None:
        """Put a shard's new update in the place of its old one."""
        stacked = self.arrays
        for name, value in update.arrays.items():
            stacked[name][position] = value


def _by_name(held: Update | Updates) -> Arrays:
    return {name: value for name in FIELDS if (value := getattr(held, name)) is not None} | dict(held.extra)


def _by_field(arrays: Arrays) -> dict[str, Any]:
    extra = dict(arrays)
    return {name: extra.pop(name) for name in FIELDS if name in arrays} | {"extra": extra}
