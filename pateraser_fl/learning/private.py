"""Method `private`: all that a client sends is (ε, δ)-differentially private for each patient."""

import secrets
from dataclasses import dataclass
from hashlib import blake2b
from typing import ClassVar

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.errors import InputError
from pateraser_fl.learning.aggregation import gradient_weighted, vote_weights
from pateraser_fl.learning.contrast import Evidence, evidence_contrast, fixed_contrast
from pateraser_fl.learning.method import Event, Method, Shard, Task
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.private_moments import (
    Description,
    Moments,
    class_scatter,
    denoised_means,
    describe,
    true_moments,
    unit_deviations,
)
from pateraser_fl.learning.private_noise import noise_multiplier, with_noise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.solvers import local_metric
from pateraser_fl.learning.update import Update, Updates

_SIMULATED = (
    "This is a simulation, so the noise comes from the seed and the rows and protects nobody. With the "
    "secret noise of a stored or deployed federation, erasure equals retraining in distribution, not bit "
    "for bit."
)
_DROWNED = (
    "The noise hides any difference between the classes, so the metric is Euclidean; use fewer shards, "
    "columns or releases, or a larger epsilon."
)


@dataclass(frozen=True, kw_only=True)
class Private(Method):
    """Noisy class counts and moments within public ranges, from which R_k, M_k and the model follow.

    A shard's memory holds `spent`, the number of its releases so far, and for the latest one only: the noisy
    `moments`, the `key` of their noise, the `digest` of their rows and the method's `version`.

    Attributes:
        epsilon, delta: a patient's lifetime total.
        releases: how many updates a shard may send, the first training included. After that it is silent.
        sites_per_patient: at how many sites one person may have rows and still get that total.
        aggregation: "moments" adds up the shards' noisy moments; "gradient" is Eq. 14 on their R_k and M_k.
    """

    refuses: ClassVar[frozenset[Event]] = frozenset({"evaluate"})
    given: ClassVar[tuple[str, ...]] = ("key", "digest")
    default_shards: ClassVar[int | None] = 1  # a number chosen from the site's size would reveal that size

    min_patients: int = 0
    epsilon: float = 1.0
    delta: float = 1e-5
    releases: int = 100
    sites_per_patient: int = 1
    aggregation: str = "moments"

    def __post_init__(self) -> None:
        if self.min_patients:
            raise InputError(
                "Method private has no min_patients, since a shard's silence would reveal its true count; "
                "leave the setting out."
            )
        for name, low, high in (
            ("epsilon", 1e-3, 1e9),
            ("delta", 1e-12, 0.1),
            ("releases", 1, 10**6),
            ("sites_per_patient", 1, 1000),
        ):
            if not low <= getattr(self, name) <= high:
                raise InputError(f"{name} must be from {low:g} to {high:g}, got {getattr(self, name)}.")
        if self.aggregation not in ("moments", "gradient"):
            raise InputError(f"aggregation must be one of moments, gradient, got {self.aggregation!r}.")

    @property
    def why_silent(self) -> str:
        return (
            f"a shard that has sent its {self.releases:,} private updates is left out; "
            "a new federation can have more --releases"
        )

    def check(self, task: Task) -> None:
        if lacking := [task.names[at] for at in np.flatnonzero(np.isnan(task.ranges).any(axis=0))]:
            more = f" and {len(lacking) - 12} more" if len(lacking) > 12 else ""
            raise InputError(
                f"Method private needs a public range for {', '.join(lacking[:12])}{more}; give "
                "--range COL=LOW:HIGH,... from what is clinically possible, never from the data."
            )

    def extra_shapes(self, task: Task) -> dict[str, tuple[int, ...]]:
        return {"moments": unit_deviations(task).shape}

    def deviations(self, task: Task) -> Floats:
        """The deviation of the noise in each of a release's moments."""
        multiplier = noise_multiplier(self.epsilon, self.delta, self.releases * self.sites_per_patient)
        return multiplier * unit_deviations(task)

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        self.check(task)
        moments = self._release(shard, task)
        if moments is None:
            return None
        found = self._describe(moments, 1, task)
        votes = np.count_nonzero(found.present) > 1
        scatter = class_scatter(found.means[found.present]) if votes else np.zeros((task.n_columns,) * 2)
        metric, ridge = local_metric(scatter)
        summaries = found.counts, found.observed, found.centre, found.spread
        return Update(metric, scatter, ridge, bool(votes), *summaries, {"moments": moments})

    def aggregate(self, updates: Updates, task: Task) -> Model:
        found = self._describe(updates.extra["moments"].sum(axis=0), len(updates), task)
        shaped = _from_metrics(updates) if self.aggregation == "gradient" else _from_moments(found)
        notes = (_DROWNED,) * (shaped is None) + (_SIMULATED,) * task.simulated
        matrix = np.eye(task.n_columns) if shaped is None else shaped
        return Model(matrix, found.centre, found.spread, notes=notes)

    def _release(self, shard: Shard, task: Task) -> Floats | None:
        """The one step that reads the rows. Whether it draws new noise depends on the requests alone.

        Were it to depend on whether the rows changed, an update that stayed the same would say so.
        """
        memory = shard.memory
        if shard.occasion == "replay":
            unchanged = "key" in memory and memory["digest"].tobytes() == _digest(shard.rows)
            return self._noisy(shard.rows, task, memory["key"].tobytes()) if unchanged else None
        if shard.occasion == "repeat" and memory.get("version") == self.version:
            return memory.get("moments")
        spent = int(memory.get("spent", 0))
        memory.clear()
        memory["spent"] = np.array(min(spent + 1, self.releases), np.float64)
        memory["version"] = np.array(self.version, np.float64)
        if spent >= self.releases:
            return None
        digest = _digest(shard.rows)
        key = (
            digest + f"{task.seed}@{shard.id}".encode(errors="replace")
            if task.simulated
            else secrets.token_bytes(32)
        )
        memory["key"], memory["digest"] = np.frombuffer(key, np.uint8), np.frombuffer(digest, np.uint8)
        memory["moments"] = self._noisy(shard.rows, task, key)
        return memory["moments"]

    def _noisy(self, rows: Rows, task: Task, key: bytes) -> Floats:
        return with_noise(true_moments(rows, task).flat(), self.deviations(task), key)

    def _describe(self, moments: Floats, n_shards: int, task: Task) -> Description:
        noise = self.deviations(task) * np.sqrt(n_shards)
        return describe(Moments.from_flat(moments, task), Moments.from_flat(noise, task), task)


def _from_moments(pooled: Description) -> Floats | None:
    """Eq. 8 solved once for all shards. The columns count as independent: noise would drown covariances."""
    means, errors = pooled.means[pooled.present], pooled.errors[pooled.present]
    if len(means) < 2 or (shrunk := denoised_means(means, errors)) is None:
        return None
    n_classes, n_columns = means.shape
    joint, ridge = local_metric(class_scatter(shrunk))
    chance = 2 * float(np.square(errors).sum()) / n_classes
    return evidence_contrast(
        Evidence(joint, ridge, np.eye(n_columns), np.zeros(n_columns), chance), n_classes
    )


def _from_metrics(updates: Updates) -> Floats | None:
    weights = vote_weights(updates.class_counts, updates.votes)
    if not weights.any():
        return None
    return fixed_contrast(gradient_weighted(updates.metric, updates.scatter, updates.ridge, weights))


def _digest(rows: Rows) -> bytes:
    digest = blake2b(digest_size=32)
    for array in (rows.keys, rows.labels, np.where(np.isnan(rows.features), np.nan, rows.features)):
        digest.update(array.tobytes())
    return digest.digest()
