"""Method `private`: all that a client sends is (ε, δ)-differentially private for each patient."""

import secrets
from dataclasses import dataclass
from hashlib import blake2b
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval
from numpy.typing import NDArray

from pateraser_fl.arrays import Arrays, Floats, Shapes
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.learning.determinism import normal_draws
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Shard, Task
from pateraser_fl.learning.update import Update, Updates
from pateraser_fl.methods.method import Method, metric_shapes, require_setting
from pateraser_fl.methods.paper.closed_form import local_metric
from pateraser_fl.methods.private.aggregation import from_metrics, from_moments
from pateraser_fl.methods.private.correlated import correlated_draw, noise_growth
from pateraser_fl.methods.private.moments import (
    BoundedSums,
    Description,
    class_scatter,
    describe,
    true_moments,
    unit_deviations,
)
from pateraser_fl.methods.private.noise import noise_multiplier, with_noise
from pateraser_fl.methods.private.versions import changed_patients, end_versions, ended_versions

_KEY_BYTES = 32
_PATIENTS_NAMED = 5
"""So many ids keep a refusal to a line or two."""

_SIMULATED = (
    "This simulation has no privacy guarantee: its noise follows from the seed and the rows. With the secret "
    "noise of a stored or deployed federation, erasure equals retraining in distribution, not bit for bit."
)
INFERRED_SCHEMA = (
    "Method private gives no guarantee under this schema, which was inferred from the patients: one patient "
    "can decide whether a rare diagnosis is a column. Write one from public knowledge, or review the "
    "settings.toml of `python -m simulations.run --out DIR` and set inferred = false in its [schema]; then "
    "set up with --settings, or with schema= in Python."
)
_UNLOCKS = (
    "The site's secret can still remove the correlated noise from updates that a server has kept."
)
_DROWNED = (
    "The noise hides any difference between the classes, so the metric is Euclidean; use fewer shards, "
    "columns or releases, or a larger epsilon."
)


@dataclass(frozen=True, kw_only=True)
class Private(Method):
    """Noisy class counts and moments within public ranges, from which R_k, M_k and the model follow.

    A shard's memory holds `spent`, the number of its releases so far, and for the latest one only: the noisy
    `moments`, the `key` of their noise, the `digest` of their rows and the method's `version`. Under
    correlated noise it also holds the `secret`, one key for each release so far, and the count of versions.

    Args:
        epsilon, delta: a patient's lifetime total.
        releases: how many updates a shard may send, the first training included. After that it is silent.
        sites_per_patient: at how many sites one person may have rows and still get that total.
        aggregation: "moments" adds up the shards' noisy moments; "gradient" is Eq. 14 on their R_k and M_k.
        noise: "correlated" over a shard's releases, or "independent" for each, which needs far more.
        versions: under correlated noise, how many different sets of rows a patient may have over time. The
            noise grows in proportion.

    Example:
        Settings(schema_with_public_ranges, Private(epsilon=2, releases=1000))
    """

    refuses = frozenset({"evaluate"})
    given = ("key", "digest", "secret", "spent")
    default_shards = 1  # a number chosen from the site's size would reveal that size
    uses_scale = False
    has_budget = True
    non_negative = ("ridge",)

    min_patients: int = 0
    epsilon: Annotated[float, Interval(ge=1e-3, le=1e9)] = 1.0
    delta: Annotated[float, Interval(ge=1e-12, le=0.1)] = 1e-5
    releases: Annotated[int, Interval(ge=1, le=10**6)] = 10_000
    sites_per_patient: Annotated[int, Interval(ge=1, le=1000)] = 1
    aggregation: Literal["moments", "gradient"] = "moments"
    noise: Literal["independent", "correlated"] = "correlated"
    versions: Annotated[int, Interval(ge=1, le=1000)] = 1

    def __post_init__(self) -> None:
        if self.min_patients:
            raise InputError(
                "Method private has no min_patients, since a shard's silence would reveal its true count; "
                "leave the setting out."
            )
        super().__post_init__()
        require_setting(
            self,
            "versions",
            self._correlated or self.versions == 1,
            "left out unless noise=correlated, since independent noise allows any number",
        )

    @property
    def _correlated(self) -> bool:
        return self.noise == "correlated"

    @property
    def total_deviation(self) -> float:
        """The deviation of the noise in each release, where one patient moves its sums by at most 1."""
        squared: float = self.releases
        if self._correlated:
            squared = (self.versions * noise_growth(self.releases)) ** 2
        return noise_multiplier(self.epsilon, self.delta, squared * self.sites_per_patient)

    def guarantee(self, schema: Schema, *, simulated: bool) -> dict[str, Any]:
        """For reports: the ε and δ that the noise is calibrated to, and whether they hold."""
        why_not = list(self.cautions(schema))
        if simulated:
            why_not.insert(0, _SIMULATED)
        return {
            "holds": not why_not,
            "why_not": why_not,
            "epsilon": self.epsilon,
            "delta": self.delta,
            "releases": self.releases,
            "mechanism": self.noise,
            "versions": self.versions if self._correlated else None,
            "noise": self.total_deviation,
        }

    @property
    def why_silent(self) -> str:
        cause = f"has sent its {self.releases:,} private updates"
        if self._correlated:
            cause += ", or was restored from a backup,"
        return f"a shard that {cause} is left out; a new federation can have more --releases"

    @property
    def caveats(self) -> tuple[str, ...]:
        return (*super().caveats, _UNLOCKS) if self._correlated else super().caveats

    def cautions(self, schema: Schema) -> tuple[str, ...]:
        return (INFERRED_SCHEMA,) if schema.inferred else ()

    def check(self, task: Task) -> None:
        unbounded = np.flatnonzero(np.isnan(task.ranges).any(axis=0))
        lacking = [task.names[column] for column in unbounded]
        if lacking:
            raise InputError(
                f"Method private needs a public range for {_first_few(lacking, 12)}; give "
                "--range COL=LOW:HIGH,... from what is clinically possible, never from the data."
            )

    def update_shapes(self, task: Task) -> Shapes:
        return metric_shapes(task) | self.extra_shapes(task)

    def extra_shapes(self, task: Task) -> Shapes:
        return {"moments": unit_deviations(task).shape, "releases_left": ()}

    def deviations(self, task: Task) -> Floats:
        """The deviation of the noise in each of a release's moments."""
        return self.total_deviation * unit_deviations(task)

    def revise(self, shard: Shard, rows: Rows, task: Task) -> None:
        """Count the versions that `rows` would end, and refuse one more than correlated noise can hide."""
        if "salt" not in shard.memory:  # independent noise, or no release yet, or none ever again
            return
        changed = changed_patients(shard.rows, rows)
        present = shard.rows.holds(changed)
        versions = ended_versions(shard.memory, changed) + present + 1
        over = changed[rows.holds(changed) & (versions > self.versions)]
        if len(over):
            ids = rows.ids[rows.keys.searchsorted(over)]
            named = _first_few(list(map(repr, ids)), _PATIENTS_NAMED)
            raise InputError(
                f"Correlated noise was set up for versions={self.versions} of each patient's rows, and these "
                f"would be a further one for {named} at shard {shard.id}; leave changed and readmitted "
                "patients out, or set up a new federation with more --set versions."
            )
        end_versions(shard.memory, changed[present])

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        self.check(task)
        moments = self._release(shard, task)
        if moments is None:
            return None
        estimates = self._describe(moments, 1, task)
        votes = np.count_nonzero(estimates.present) > 1
        scatter = np.zeros((task.n_columns, task.n_columns))
        if votes:
            scatter = class_scatter(estimates.means[estimates.present])
        metric, ridge = local_metric(scatter)
        return Update.of(
            metric=metric,
            scatter=scatter,
            ridge=ridge,
            votes=votes,
            class_counts=estimates.counts,
            moments=moments,
            releases_left=self.releases - shard.memory["spent"],
        )

    def aggregate(self, updates: Updates, task: Task) -> Model:
        estimates = self._describe(updates.moments.sum(axis=0), len(updates), task)
        is_gradient = self.aggregation == "gradient"
        matrix = from_metrics(updates) if is_gradient else from_moments(estimates, task.binary)
        notes = []
        if matrix is None:
            matrix = np.eye(task.n_columns)
            notes.append(_DROWNED)
        if task.simulated:
            notes.append(_SIMULATED)
        return Model(matrix, estimates.centre, estimates.spread, notes=tuple(notes))

    def _release(self, shard: Shard, task: Task) -> Floats | None:
        """The one step that reads the rows. Whether it draws new noise depends on the requests alone.

        Were it to depend on whether the rows changed, an update that stayed the same would say so.
        """
        memory = shard.memory
        if shard.occasion == "replay":
            unchanged = "key" in memory and memory["digest"].tobytes() == _digest(shard.rows)
            return self._noisy(shard.rows, task, memory) if unchanged else None
        if shard.occasion == "repeat" and memory.get("version") == self.version:
            return memory.get("moments")
        spent = self._spent(shard)
        if spent >= self.releases:
            memory.clear()
        else:
            self._draw_keys(shard, task)
            memory["moments"] = self._noisy(shard.rows, task, memory)
            if self._correlated and shard.removed is not None:
                end_versions(memory, np.unique(shard.removed.keys))
        memory["spent"] = np.array(min(spent + 1, self.releases), np.float64)
        memory["version"] = np.array(self.version, np.float64)
        return memory.get("moments")

    def _spent(self, shard: Shard) -> int:
        """The releases that count as sent.

        A restored shard has forgotten a release. Correlated noise cannot continue from one that is unknown,
        nor after another version of the method has changed what every patient adds to the sums.
        """
        restored = shard.occasion == "restored"
        if self._correlated and (
            restored or shard.memory.get("version", self.version) != self.version
        ):
            return self.releases
        return int(shard.memory.get("spent", 0)) + restored

    def _draw_keys(self, shard: Shard, task: Task) -> None:
        """Put the keys of the next release into the shard's memory.

        The secret grows by a new key each time. Were all derived from one, a store that was rolled back
        unnoticed would use a draw again with other rows, and the difference would show those rows.
        """
        memory = shard.memory
        digest = _digest(shard.rows)
        source = digest + f"{task.seed}@{shard.id}".encode(errors="replace")

        def new_key(purpose: bytes) -> NDArray[np.uint8]:
            if not task.simulated:
                return np.frombuffer(secrets.token_bytes(_KEY_BYTES), np.uint8)
            if not self._correlated:
                return np.frombuffer(source, np.uint8)
            derived = blake2b(
                source + earlier[-1:].tobytes(), digest_size=_KEY_BYTES, person=purpose
            )
            return np.frombuffer(derived.digest(), np.uint8)

        earlier = memory.get("secret", np.empty((0, _KEY_BYTES), np.uint8))
        memory["key"] = new_key(b"key")
        memory["digest"] = np.frombuffer(digest, np.uint8)
        if self._correlated:
            memory["secret"] = np.vstack([earlier, new_key(b"secret")])
            memory.setdefault("salt", new_key(b"salt"))

    def _noisy(self, rows: Rows, task: Task, memory: Arrays) -> Floats:
        deviations = self.deviations(task)
        normal = normal_draws([memory["key"].tobytes()], len(deviations))[0]
        if self._correlated:
            normal = correlated_draw(memory["secret"], normal, self.releases)
        return with_noise(true_moments(rows, task).flat(), deviations, normal)

    def _describe(self, moments: Floats, n_shards: int, task: Task) -> Description:
        noise = self.deviations(task) * np.sqrt(n_shards)
        return describe(
            BoundedSums.from_flat(moments, task), BoundedSums.from_flat(noise, task), task
        )


def _first_few(names: list[str], count: int) -> str:
    more = f" and {len(names) - count:,} more" if len(names) > count else ""
    return ", ".join(names[:count]) + more


def _digest(rows: Rows) -> bytes:
    digest = blake2b(digest_size=32)
    features = np.where(np.isnan(rows.features), np.nan, rows.features)  # NaN has many bit patterns
    for array in (rows.keys, rows.labels, features):
        digest.update(array.tobytes())
    return digest.digest()
