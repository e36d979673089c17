"""What a method is given: the public task, and a shard of rows."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import Scale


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
        scale: the schema's centres, spreads and class shares.
        shared: what the method's `prepare` fitted at set-up.
        shape: (channels, height, width) where a row is an image, which is stored flat in that order; or ().
        simulated: True where no patient needs protecting, so that a method may draw its noise from the seed.
    """

    seed: int
    n_classes: int
    binary: Bools
    ranges: Floats
    names: tuple[str, ...]
    scale: Scale
    shared: Arrays = field(default_factory=dict)
    simulated: bool = False
    shape: tuple[int, ...] = ()

    @cached_property
    def n_columns(self) -> int:
        """d, the number of encoded columns."""
        return len(self.binary)

    def standardise(self, features: Floats) -> Floats:
        """(n, d) rows in the schema's scale, clipped to ±3, with 0 for a missing value."""
        return standardise(features, self.scale.centre, self.scale.spread)

    def euclidean(self) -> Model:
        """The model that has learned nothing: Euclidean distance in the schema's scale."""
        return Model(np.eye(self.n_columns), self.scale.centre, self.scale.spread)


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
        occasion: "change" as a rule; "repeat" where the message carries out no request (the first
            training, or a repeated ticket); "replay" for a check that is neither saved nor sent; "restored"
            where the site, put back from a backup, carries out a request for the second time.
        mask_level: its site's level of masking, fixed at set-up.
        secret: what a deployed hospital adds to the key of its mask; empty elsewhere.
    """

    id: ShardId
    rows: Rows
    memory: Arrays = field(default_factory=dict)
    removed: Rows | None = None
    occasion: Literal["change", "repeat", "replay", "restored"] = "change"
    mask_level: float = 1.0
    secret: bytes = field(default=b"", repr=False)
