"""Method `exact`: a shard's update depends on its own rows alone, so erasure equals retraining."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Ints
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.learning.aggregation import averaged, gradient_weighted, vote_weights
from pateraser_fl.learning.contrast import fixed_contrast
from pateraser_fl.learning.method import Method, Shard, Task
from pateraser_fl.learning.mining import choose_anchors, pair_scatter
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.scaling import local_scaling, pooled_scaling
from pateraser_fl.learning.solvers import local_metric
from pateraser_fl.learning.update import Update, Updates


@dataclass(frozen=True, kw_only=True)
class Exact(Method):
    """Hashed shards, local scaling, a closed-form local metric and gradient-weighted aggregation."""

    anchors_per_class: int = 8
    positive_share: float = 1.0
    negative_share: float = 0.5
    aggregation: str = "gradient"
    contrast: str = "fixed"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.anchors_per_class < 1:
            raise InputError(f"anchors_per_class must be 1 or more, got {self.anchors_per_class}.")
        for name in ("positive_share", "negative_share"):
            if not 0 < getattr(self, name) <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, got {getattr(self, name)}.")
        for name, choices in (("aggregation", ("gradient", "mean")), ("contrast", ("fixed", "off"))):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")

    def anchors(self, shard: Shard, task: Task) -> Ints:
        return choose_anchors(shard.rows.labels, shard.rows.keys, self.anchors_per_class)

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        rows = shard.rows
        observed, centre, spread = local_scaling(rows.features, task.binary)
        points = standardise(rows.features, centre, spread)
        anchors = self.anchors(shard, task)
        found = pair_scatter(
            points, rows.labels, rows.keys, anchors, self.positive_share, self.negative_share
        )
        scatter = np.zeros((task.n_columns, task.n_columns)) if found is None else found
        metric, ridge = local_metric(scatter)
        counts = np.bincount(rows.labels, minlength=task.n_classes).astype(np.float64)
        return Update(metric, scatter, ridge, found is not None, counts, observed, centre, spread)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        weights = vote_weights(updates.class_counts, updates.votes)
        if not weights.any():
            raise TrainingError(
                "No shard holds both two patients of one class and a patient of another; "
                "use fewer shards or add patients."
            )
        centre, spread = pooled_scaling(updates.observed, updates.centre, updates.spread, task.binary)
        used = spread > 0
        if not used.any():
            raise TrainingError("Every column is constant or empty; choose columns that vary.")
        notes = []
        if not used.all():
            names = ", ".join(task.names[at] for at in np.flatnonzero(~used))
            notes.append(f"Ignored because they are constant or empty: {names}.")
        if self.aggregation == "gradient":
            joint = gradient_weighted(updates.metric, updates.scatter, updates.ridge, weights)
        else:
            joint = averaged(updates.metric, weights)
        block = np.ix_(used, used)
        shaped = joint[block] if self.contrast == "off" else fixed_contrast(joint[block])
        if shaped is None:
            notes.append("No direction separates the classes, so the metric is Euclidean.")
            shaped = np.eye(np.count_nonzero(used))
        matrix = np.zeros_like(joint)
        matrix[block] = shaped
        return Model(matrix, centre, spread, notes=tuple(notes))
