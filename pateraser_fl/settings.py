"""The public inputs of a federation, fixed at set-up."""

import hashlib
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from pateraser_fl.arrays import Bools, Keys
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.learning.hashing import draw, patient_keys
from pateraser_fl.learning.rows import Rows, Selection
from pateraser_fl.learning.shard import Task
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import method_name, method_options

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


def default_mask_level(patients_a_shard: float) -> float:
    """1, 1.5 or 2: the nearest to √(patients / 500), since a larger shard can afford more noise."""
    level = round(2 * math.sqrt(patients_a_shard / _PATIENTS_AT_LEVEL_1)) / 2
    return min(max(level, 1.0), 2.0)


@dataclass(frozen=True)
class Settings:
    """All that two runs must share to give the same model.

    Attributes:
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
            stay fixed, since a level that followed a shard's size would disclose that size.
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
            raise InputError(f"The test share must be at least 0 and below 1, got {self.test_share}.")
        if self.validation and not self.test_share:
            raise InputError("Validation needs a test share above 0.")
        if self.seed < 0:
            raise InputError(f"The seed must be 0 or more, got {self.seed}.")
        counts = [*self.shards.values(), 1 if self.shards_per_site is None else self.shards_per_site]
        if min(counts) < 1:
            raise InputError(f"Each site needs at least 1 shard, got {min(counts)}.")
        for site, level in self.mask_levels.items():
            if not 0 < level <= 1000:
                raise InputError(f"The mask level of {site} must be above 0 and at most 1000, got {level}.")
        total, width = max(sum(self.shards.values()), counts[-1]), len(self.schema.feature_names)
        numbers = sum(map(math.prod, self.method.update_shapes(self.task()).values()))
        limit = min(MAX_SHARDS, MAX_UPDATE_BYTES // (8 * max(numbers, 1)))
        if total > limit:
            raise InputError(
                f"{total:,} shards in all is over the limit of {limit:,} for {width} columns; "
                "use fewer shards."
            )

    def require_memory(self) -> None:
        """Refuse a training in one process that this machine, or a limit on the process, cannot hold."""
        import psutil

        shards = 1 if self.method.pools_sites else sum(self.shards.values())
        needed = _COPIES * 8 * shards * sum(map(math.prod, self.method.update_shapes(self.task()).values()))
        if needed < _LITTLE:
            return
        room = psutil.virtual_memory().total
        if hasattr(psutil, "RLIMIT_AS") and (limit := psutil.Process().rlimit(psutil.RLIMIT_AS)[0]) > 0:
            room = min(room, limit - psutil.Process().memory_info().vms)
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
        for site, at in cohort.positions_by_site().items():
            if site in levels:
                continue
            patients = len(set(cohort.ids[at]))
            fixed = self.shards_per_site or self.method.default_shards
            shards.setdefault(site, fixed or default_shards(patients))
            if self.method.uses_scale:
                levels[site] = default_mask_level(patients / shards[site])
        if self.method.uses_scale and len(cohort) and not schema.scale.is_complete:
            self._require_columns_of(cohort)
            schema = schema.with_scale(replace(cohort, schema=schema).observed_scale())
        if (schema, shards, levels) == (self.schema, self.shards, self.mask_levels):
            return self
        return replace(
            self, schema=schema, shards=dict(sorted(shards.items())), mask_levels=dict(sorted(levels.items()))
        )

    def _require_columns_of(self, cohort: Cohort) -> None:
        if (cohort.schema.feature_names, cohort.schema.classes) != (
            self.schema.feature_names,
            self.schema.classes,
        ):
            raise InputError("These rows have other columns or classes; read them with the saved schema.")

    def store_name(self, site: str) -> str:
        """The site whose store keeps that site's rows: itself, unless the method pools them."""
        return POOLED if self.method.pools_sites else site

    def n_shards(self, store_name: str) -> int:
        return 1 if self.method.pools_sites else self.shards[store_name]

    def task(self) -> Task:
        schema, names = self.schema, tuple(self.schema.feature_names)
        return Task(
            self.seed,
            len(schema.classes),
            schema.binary,
            schema.ranges,
            names,
            schema.scale,
            {},
            self.simulated,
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
        groups = {POOLED: np.arange(len(cohort))} if self.method.pools_sites else cohort.positions_by_site()
        arrays = (cohort.features, cohort.labels, cohort.ids, cohort.sites, keys)
        return {store_name: Selection(arrays, at[used[at]]) for store_name, at in groups.items()}

    def held_out(self, keys: Keys) -> Bools:
        """Which patients are scored instead of trained on."""
        return draw(keys, "validation" if self.validation else "test") < self.test_share

    def trains_on(self, keys: Keys) -> Bools:
        return self._used(keys) & ~self.held_out(keys)

    def _used(self, keys: Keys) -> Bools:
        return draw(keys, "test") >= self.test_share if self.validation else np.ones(len(keys), bool)

    def fingerprint(self, store_name: str) -> str:
        """A digest of what a site and the coordinator must agree on."""
        return f"{self._digest}-{self.n_shards(store_name)}"

    @cached_property
    def _digest(self) -> str:
        task, method = self.task(), self.method
        agreed = [
            [task.names, task.binary.tolist(), task.ranges.tolist(), self.schema.classes],
            [part.tolist() for part in task.scale] if method.uses_scale else [],
            [method_name(method), method.version, method_options(method)],
            [self.seed, self.shared_ids, float(self.test_share), self.validation],
        ]
        return hashlib.sha256(json.dumps(agreed, sort_keys=True, default=str).encode()).hexdigest()[:16]
