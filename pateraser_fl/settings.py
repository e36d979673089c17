"""The public inputs of a federation, fixed at set-up."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Keys, Shapes
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError, UnsupportedError
from pateraser_fl.learning.determinism import draw, patient_keys
from pateraser_fl.learning.rows import Rows, Selection
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.learning.shard import Task
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import Event, Method
from pateraser_fl.methods.registry import method_name, method_options, require

POOLED = "pooled"
"""The one site of a method that pools all rows."""
MAX_SHARDS = 50_000
MAX_UPDATE_BYTES = 4 * 2**30
_COPIES = 5
"""How often a round holds each update: as bytes, message and arrays, stacked, and in the aggregation."""
_LITTLE = 2**27
"""Bytes that any machine has to spare."""
_SHARD_STEPS = (1, 2, 5, 10, 20)
_PATIENTS_A_SHARD = 2000
_PATIENTS_AT_LEVEL_1 = 500


def default_shards(n_patients: int) -> int:
    """The most of 1, 2, 5, 10 and 20 shards that leaves 2,000 patients in each."""
    return max(step for step in _SHARD_STEPS if step == 1 or step * _PATIENTS_A_SHARD <= n_patients)


def default_mask_level(patients_a_shard: float, shares: Floats) -> float:
    """1, 1.5 or 2: the nearest to √(patients / 500), since a larger shard can afford more noise.

    The schema's (c,) class `shares` bend that rule. With a rare class, patients count for a quarter, since
    its few members hold the signal. With even classes 3 takes the place of 2: the outcome is then the
    hardest to guess, so a watcher gains the most, and the noise costs the least.
    """
    has_rare_class = shares.min() <= 0.05
    if has_rare_class:
        patients_a_shard /= 4
    level = round(2 * math.sqrt(patients_a_shard / _PATIENTS_AT_LEVEL_1)) / 2
    if level < 2:
        return max(level, 1.0)
    return 3.0 if np.ptp(shares) < 0.11 and not has_rare_class else 2.0


@dataclass(frozen=True)
class Settings:
    """All that two runs must share to give the same model.

    Args:
        schema: the columns and classes.
        method: the method, with its own settings.
        seed: the key of every hash.
        shards: the number of shards at each site; set-up fills in the sites that it lacks.
        shards_per_site: the number for those sites; None chooses it from each site's size.
        shared_ids: whether one id at two sites is one patient.
        test_share: the share of patients held out from training, to score the model.
        validation: hold out that share of the training patients instead, and leave the test patients out.
        simulated: see `Task`. It is never saved, so a stored or deployed federation is never simulated.
        mask_levels: how strongly each site masks its updates; set-up fills in the sites that it lacks. They
            stay fixed, since a level that followed a shard's size would disclose that size. A level counts
            only beside that site's entry in `shards`.

    Example:
        Settings(cohort.schema, load_method("curves"), seed=1, shards_per_site=4, test_share=0.2)
    """

    schema: Schema
    method: Method = field(default_factory=Exact)
    seed: int = 0
    shards: Mapping[str, int] = field(default_factory=dict)
    shards_per_site: int | None = None
    shared_ids: bool = False
    test_share: float = 0.0
    validation: bool = False
    simulated: bool = False
    mask_levels: Mapping[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not 0 <= self.test_share < 1:
            raise InputError(
                f"The test share must be at least 0 and below 1, got {self.test_share}."
            )
        if self.validation and not self.test_share:
            raise InputError("Validation needs a test share above 0.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, got {self.seed}.")
        counts = [
            *self.shards.values(),
            1 if self.shards_per_site is None else self.shards_per_site,
        ]
        if min(counts) < 1:
            raise InputError(f"Each site needs at least 1 shard, got {min(counts)}.")
        for site, level in self.mask_levels.items():
            if not 0 < level <= 1000:
                raise InputError(
                    f"The mask level of {site} must be above 0 and at most 1000, got {level}."
                )
        if self.schema.time and not self.method.takes_times:
            raise UnsupportedError(
                f"Method {method_name(self.method)} needs classes, and cannot learn from the times in "
                f"{self.schema.time!r}; use exact or curves."
            )
        self._require_within_limits(max(sum(self.shards.values()), counts[-1]))

    def _require_within_limits(self, n_shards: int) -> None:
        """The limits are the method's own: they follow from what its updates hold."""
        width = len(self.schema.feature_names)
        if width > (self.method.max_columns or width):
            raise InputError(
                f"The table has {width:,} encoded columns, and the limit of method "
                f"{method_name(self.method)} is {self.method.max_columns:,}; leave columns out."
            )
        limit = min(MAX_SHARDS, MAX_UPDATE_BYTES // max(self._update_bytes, 1))
        if n_shards > limit:
            raise InputError(
                f"{n_shards:,} shards in all is over the limit of {limit:,} for {width} columns; "
                "use fewer shards."
            )

    @cached_property
    def update_shapes(self) -> Shapes:
        """The method's `update_shapes` under these settings."""
        return self.method.update_shapes(self.task())

    @property
    def _update_bytes(self) -> int:
        return 8 * sum(map(math.prod, self.update_shapes.values()))

    @property
    def lacks_scale(self) -> bool:
        """Whether the method needs a scale that the schema does not yet have in full."""
        return self.method.uses_scale and not self.schema.scale.is_complete

    def require(self, event: Event) -> None:
        """Raise `UnsupportedError` if the method cannot handle that event."""
        if event in self.method.refuses:
            require(self.method, event)

    def check_method(self) -> None:
        """Run the method's `check` before set-up, with a stand-in for a scale that the sites will supply."""
        task = self.task()
        if self.lacks_scale:
            scale = Scale(*(np.nan_to_num(part, nan=0.5) for part in task.scale))
            task = replace(task, scale=scale)
        self.method.check(task)

    def require_memory(self) -> None:
        """Refuse a training in one process that this machine, or a limit on the process, cannot hold."""
        import psutil

        shards = 1 if self.method.pools_sites else sum(self.shards.values())
        needed = _COPIES * shards * self._update_bytes
        if needed < _LITTLE:
            return
        room = psutil.virtual_memory().total
        if hasattr(psutil, "RLIMIT_AS"):
            process = psutil.Process()
            limit, _ = process.rlimit(psutil.RLIMIT_AS)
            if limit > 0:
                room = min(room, limit - process.memory_info().vms)
        if needed > room:
            raise InputError(
                f"Training {shards:,} shards on {len(self.schema.feature_names):,} columns needs about "
                f"{needed / 1e9:.1f} GB of memory, and there are {room / 1e9:.1f}; use fewer shards or "
                "columns."
            )

    def with_sites(self, cohort: Cohort) -> "Settings":
        """These settings, with what set-up takes from the cohort and they lack.

        That is the schema's scale, and each new site's number of shards and mask level.
        """
        shards = dict(self.shards)
        levels = {site: level for site, level in self.mask_levels.items() if site in shards}
        schema = self.schema
        if self.lacks_scale and len(cohort):
            self._require_columns_of(cohort)
            schema = schema.with_scale(replace(cohort, schema=schema).observed_scale())
        for site, at in cohort.positions_by_site().items():
            if site in levels:
                continue
            patients = len(set(cohort.ids[at]))
            fixed = self.shards_per_site or self.method.default_shards
            shards.setdefault(site, fixed or default_shards(patients))
            if self.method.uses_scale:
                levels[site] = default_mask_level(patients / shards[site], schema.scale.sides)
        if (schema, shards, levels) == (self.schema, self.shards, self.mask_levels):
            return self
        return replace(
            self,
            schema=schema,
            shards=dict(sorted(shards.items())),
            mask_levels=dict(sorted(levels.items())),
        )

    def _require_columns_of(self, cohort: Cohort) -> None:
        theirs = cohort.schema
        if (
            theirs.feature_names != self.schema.feature_names
            or theirs.classes != self.schema.classes
            or (theirs.time, theirs.carried) != (self.schema.time, self.schema.carried)
        ):
            raise InputError(
                "These rows have other columns or classes; read them with the saved schema."
            )

    def store_name(self, site: str) -> str:
        """The site whose store keeps that site's rows: itself, unless the method pools them."""
        return POOLED if self.method.pools_sites else site

    def n_shards(self, store_name: str) -> int:
        """How many shards that store has."""
        return 1 if self.method.pools_sites else self.shards[store_name]

    def task(self) -> Task:
        """What a method is told of these settings."""
        schema = self.schema
        return Task(
            seed=self.seed,
            n_classes=len(schema.classes),
            binary=schema.binary,
            ranges=schema.ranges,
            names=tuple(schema.feature_names),
            scale=schema.scale,
            shape=schema.shape,
            simulated=self.simulated,
        )

    def keys(self, ids: Iterable[str], site: str) -> Keys:
        """The patient key of each id at that site."""
        return patient_keys(ids, self.seed, None if self.shared_ids else site)

    def row_keys(self, cohort: Cohort) -> Keys:
        """The patient key of each of the cohort's rows."""
        keys = np.empty(len(cohort), np.uint64)
        for site, at in cohort.positions_by_site().items():
            keys[at] = self.keys(cohort.ids[at], site)
        return keys

    def rows_by_store(self, cohort: Cohort) -> dict[str, Rows]:
        """The cohort's rows as each site keeps them."""
        return {name: selection.take() for name, selection in self.select_by_store(cohort).items()}

    def select_by_store(self, cohort: Cohort) -> dict[str, Selection]:
        """The same, before any row is copied."""
        self._require_columns_of(cohort)
        keys = self.row_keys(cohort)
        used = self._used(keys)
        groups = (
            {POOLED: np.arange(len(cohort))}
            if self.method.pools_sites
            else cohort.positions_by_site()
        )
        arrays = cohort.arrays | {"keys": keys}
        return {store_name: Selection(arrays, at[used[at]]) for store_name, at in groups.items()}

    def held_out(self, keys: Keys) -> Bools:
        """Which patients are scored instead of trained on."""
        return draw(keys, "validation" if self.validation else "test") < self.test_share

    def trains_on(self, keys: Keys) -> Bools:
        """Which patients are trained on."""
        return self._used(keys) & ~self.held_out(keys)

    def scores_on(self, keys: Keys) -> Bools:
        """Which patients are scored. Under validation, that is never a test patient."""
        return self._used(keys) & self.held_out(keys)

    def _used(self, keys: Keys) -> Bools:
        if self.validation:
            return draw(keys, "test") >= self.test_share
        return np.ones(len(keys), bool)

    def fingerprint(self, store_name: str) -> str:
        """A digest of what a site and the coordinator must agree on."""
        return f"{self._digest}-{self.n_shards(store_name)}"

    @cached_property
    def _digest(self) -> str:
        task = self.task()
        method = self.method
        agreed: list[object] = [
            [task.names, task.binary.tolist(), task.ranges.tolist(), self.schema.classes],
            [part.tolist() for part in task.scale if len(part)] if method.uses_scale else [],
            [method_name(method), method.version, method_options(method)],
            [self.seed, self.shared_ids, float(self.test_share), self.validation],
        ]
        if self.schema.carried:
            agreed.append(list(self.schema.carried))
        text = json.dumps(agreed, sort_keys=True, default=str)
        return hashlib.sha256(text.encode()).hexdigest()[:16]
