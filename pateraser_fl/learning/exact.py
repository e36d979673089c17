"""Method `exact`: a shard's update depends on its own rows alone, so erasure equals retraining."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.learning.aggregation import averaged, gradient_weighted, joint_minimiser, vote_weights
from pateraser_fl.learning.contrast import Evidence, chance_separation, evidence_contrast, fixed_contrast
from pateraser_fl.learning.curvature import local_curvature, pooled_curvature
from pateraser_fl.learning.method import Method, Shard, Task
from pateraser_fl.learning.mining import all_pairs_scatter, choose_anchors, in_common_classes, pair_scatter
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.moments import class_moments, weighted_sum
from pateraser_fl.learning.scaling import local_scaling, pooled_scaling, scaling_only
from pateraser_fl.learning.solvers import local_metric
from pateraser_fl.learning.update import Update, Updates


@dataclass(frozen=True, kw_only=True)
class Exact(Method):
    """Hashed shards, local scaling, a closed-form local metric and gradient-weighted aggregation.

    Attributes:
        min_class_patients: a class with fewer patients in a shard is left out of that shard's pairs.
        anchors_per_class: pair only that many lowest-hash patients of each class; None takes every pair.
        positive_share, negative_share: with anchors, the farthest share of its own class (Eq. 4) and the
            nearest share of the others (Eq. 5) that each anchor is paired with.
        aggregation: Eq. 14, or the weighted mean of the shards' metrics.
        contrast: how the aggregated matrix is shaped: by the evidence, to a fixed strength, or not at all.
        curvature: whether contrast by the evidence also weighs what class means miss.
    """

    min_class_patients: int = 1
    anchors_per_class: int | None = None
    positive_share: float = 1.0
    negative_share: float = 1.0
    aggregation: Literal["gradient", "mean"] = "gradient"
    contrast: Literal["evidence", "fixed", "off"] = "evidence"
    curvature: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.min_class_patients < 1:
            raise InputError(f"min_class_patients must be 1 or more, got {self.min_class_patients}.")
        if self.anchors_per_class is not None and self.anchors_per_class < 1:
            raise InputError(f"anchors_per_class must be 1 or more, got {self.anchors_per_class}.")
        for name in ("positive_share", "negative_share"):
            if not 0 < getattr(self, name) <= 1:
                raise InputError(f"{name} must be above 0 and at most 1, got {getattr(self, name)}.")
            if getattr(self, name) < 1 and self.anchors_per_class is None:
                raise InputError(f"{name} is a share of each anchor's pairs; set anchors_per_class too.")
        for name, choices in (
            ("aggregation", ("gradient", "mean")),
            ("contrast", ("evidence", "fixed", "off")),
        ):
            if getattr(self, name) not in choices:
                raise InputError(f"{name} must be one of {', '.join(choices)}, got {getattr(self, name)!r}.")

    def extra_shapes(self, task: Task) -> dict[str, tuple[int, ...]]:
        if self.contrast != "evidence":
            return {}
        shapes: dict[str, tuple[int, ...]] = {"positive_scatter": (task.n_columns, task.n_columns)}
        if self.curvature and (n_numeric := int(np.count_nonzero(~task.binary))):
            shapes["curvature"] = (task.n_classes - 1, n_numeric, n_numeric)
            shapes["curvature_noise"] = (n_numeric,)
        return shapes

    def anchors(self, shard: Shard, task: Task) -> Ints:
        return choose_anchors(shard.rows.labels, shard.rows.keys, self.anchors_per_class or 0)

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        labels, keys, shapes = shard.rows.labels, shard.rows.keys, self.extra_shapes(task)
        summary = local_scaling(shard.rows.features, task.binary)
        points = standardise(shard.rows.features, summary.centre, summary.spread)
        counts = np.bincount(labels, minlength=task.n_classes).astype(np.float64)
        if self.min_class_patients > 1:
            kept = in_common_classes(labels, keys, self.min_class_patients)
            points, labels, keys = points[kept], labels[kept], keys[kept]
        moments = class_moments(points, labels, task.n_classes)
        pairs, scatter = all_pairs_scatter(points, labels, keys, moments), None
        if pairs and self.anchors_per_class:
            anchors = choose_anchors(labels, keys, self.anchors_per_class)
            scatter = pair_scatter(points, labels, keys, anchors, self.positive_share, self.negative_share)
        elif pairs:
            scatter = pairs[0] - pairs[1]
        if pairs is None or scatter is None:
            identity, blank = np.eye(task.n_columns), {name: np.zeros(shapes[name]) for name in shapes}
            return Update(identity, 0 * identity, 0.0, False, counts, *summary, blank)
        extra: Arrays = {"positive_scatter": pairs[0]} if shapes else {}
        if "curvature" in shapes:
            found = local_curvature(points, labels, moments, ~task.binary)
            extra["curvature"], extra["curvature_noise"] = found
        metric, ridge = local_metric(scatter)
        return Update(metric, scatter, ridge, True, counts, *summary, extra)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        if self.min_class_patients > 1:
            counts = updates.class_counts
            updates = replace(updates, class_counts=counts * (counts >= self.min_class_patients))
        weights = vote_weights(updates.class_counts, updates.votes)
        if not weights.any():
            needed = "both two patients of one class and a patient of another"
            if self.min_class_patients > 1:
                needed = f"two classes of min_class_patients={self.min_class_patients} patients"
            raise TrainingError(f"No shard holds {needed}; use fewer shards or add patients.")
        centre, spread = pooled_scaling(updates.observed, updates.centre, updates.spread, task.binary)
        model, used = scaling_only(task, centre, spread), spread > 0
        try:
            with np.errstate(over="raise", invalid="raise"):
                shaped = self._shaped(updates, weights / weights.sum(), used, task)
        except (np.linalg.LinAlgError, FloatingPointError):
            raise TrainingError(
                "The updates hold a matrix that no rows could give; train every shard again."
            ) from None
        notes = model.notes
        if shaped is None:
            notes += ("No direction separates the classes, so the metric is Euclidean.",)
            shaped = np.eye(int(used.sum()))
        matrix = np.zeros_like(model.matrix)
        matrix[np.outer(used, used)] = shaped.ravel()
        return replace(model, matrix=matrix, notes=notes)

    def _joint(self, updates: Updates, shares: Floats) -> Floats:
        """M_A. A subclass's metrics need not be minimisers; where they are, it gets the same bits."""
        if self.aggregation == "mean":
            return averaged(updates.metric, shares)
        if type(self).local_update is Exact.local_update:
            return joint_minimiser(updates.scatter, updates.ridge, shares)
        joint = gradient_weighted(updates.metric, updates.scatter, updates.ridge, shares)
        short = joint_minimiser(updates.scatter, updates.ridge, shares)
        return short if np.allclose(joint, short, rtol=0, atol=1e-9) else joint

    def _shaped(self, updates: Updates, shares: Floats, used: Bools, task: Task) -> Floats | None:
        """The matrix for the columns in use; None where no direction helps."""
        joint = self._joint(updates, shares)[used][:, used]
        if self.contrast != "evidence":
            return fixed_contrast(joint) if self.contrast == "fixed" else joint
        extra, curvature = updates.extra, np.zeros(task.n_columns)
        if "curvature" in extra:
            curvature[~task.binary] = pooled_curvature(
                extra["curvature"], extra["curvature_noise"], shares, updates.class_counts, task.n_columns
            )
        evidence = Evidence(
            joint,
            float(shares @ updates.ridge),
            weighted_sum(shares, extra["positive_scatter"])[used][:, used] / 2,
            curvature[used],
            chance_separation(updates.class_counts, shares, len(joint)),
        )
        return evidence_contrast(evidence, task.n_classes)
