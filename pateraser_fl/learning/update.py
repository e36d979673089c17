"""What a shard sends, and the same for many shards at once: float64 arrays by name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from pateraser_fl.arrays import Arrays, Floats

USUAL_NAMES = (
    "metric",
    "scatter",
    "ridge",
    "votes",
    "class_counts",
    "observed",
    "centre",
    "spread",
)
"""The arrays of the paper's update. As attributes, they are None where they are not sent."""


@dataclass(eq=False, init=False)
class _NamedArrays:
    """Arrays by name, each of which is also an attribute. `dataclasses.replace` takes any name."""

    arrays: Arrays

    def __init__(
        self,
        arrays: Mapping[str, Any] | None = None,
        extra: Mapping[str, Any] | None = None,
        **named: Any,
    ) -> None:
        given = {**(arrays or {}), **(extra or {}), **named}
        self.arrays = {}
        for name, value in given.items():
            if value is not None:
                self.arrays[name] = np.asarray(value, np.float64, order="C")

    def __getattr__(self, name: str) -> Any:
        arrays = vars(self).get("arrays", {})  # a copy under construction has none
        if name in arrays:
            return arrays[name][()]
        if name in USUAL_NAMES:
            return None
        raise AttributeError(f"The update has no array {name!r}.")

    @property
    def votes(self) -> Any:
        """The array `votes`: as booleans, to select shards by, if it holds only 0 and 1."""
        votes: Any = self.arrays.get("votes")
        flags = votes != 0
        return flags if np.array_equal(flags, votes) else votes

    @property
    def extra(self) -> Arrays:
        """The arrays whose names are not among the usual ones."""
        return {name: array for name, array in self.arrays.items() if name not in USUAL_NAMES}


class Update(_NamedArrays):
    """All that leaves a shard: the arrays that its method's `update_shapes` declares, and no others.

    Only the method gives a name its meaning. `arrays` holds each one as it was sent.

    Args:
        arrays, extra: arrays by name. Keywords name further ones.

    Example:
        >>> update = Update.of(votes=[3, 5], total=8)
        >>> update.arrays["votes"].tolist(), float(update.total)
        ([3.0, 5.0], 8.0)
    """

    @classmethod
    def of(cls, /, **arrays: Any) -> Self:
        """An update of exactly these arrays, whatever their names."""
        return cls(arrays)

    def to_arrays(self) -> Arrays:
        """The update's form in a message and in a store."""
        return dict(self.arrays)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `to_arrays`."""
        return cls(arrays)


class Updates(_NamedArrays):
    """The updates of k shards, in the order of their names: each array has a first axis of k.

    Silent shards are left out. Treat the arrays as read-only.
    """

    @classmethod
    def stack(cls, updates: Sequence[Update]) -> Self:
        """Stack one or more updates with the same names and shapes."""
        stacked = {}
        for name in updates[0].arrays:
            stacked[name] = np.stack([update.arrays[name] for update in updates])
        return cls(stacked)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def overwrite(self, position: int, update: Update) -> None:
        """Put a shard's new update in the place of its old one, at that position."""
        for name, array in update.arrays.items():
            self.arrays[name][position] = array
        own = Updates({name: array[position : position + 1] for name, array in self.arrays.items()})
        for function, result in self._results.items():
            result[position] = function(own)[0]

    def by_shard(self, function: Callable[["Updates"], Floats]) -> Floats:
        """`function(self)`, for a function that treats each shard by itself.

        The result is kept, so that an erasure computes it for one shard instead of all.
        """
        if function not in self._results:
            self._results[function] = function(self)
        return self._results[function]

    @cached_property
    def _results(self) -> dict[Callable[["Updates"], Floats], Floats]:
        return {}
