"""Method `exact`: a shard's masked update depends on its own rows alone, so erasure equals retraining."""

from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Literal

import numpy as np

from pateraser_fl.arrays import Floats, Ints, Shapes
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning import local_metric
from pateraser_fl.learning.contrast import column_curvature, curves_clearly, evidence_metric, fixed_metric
from pateraser_fl.learning.discriminant import Discriminant, pooled_discriminant
from pateraser_fl.learning.mask import Bounds, Codes, grid_codes, grid_points, masked, summed_rows
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.pooling import Pooled, pool
from pateraser_fl.learning.shard import Shard, Task
from pateraser_fl.learning.update import Update, Updates
from pateraser_fl.methods.method import Method, require_choice, require_setting

UNCLEAR = "No direction separates the classes by more than chance would, so expect no gain over Euclidean."
DROWNED = (
    "The shards are so small that their masks hide any difference between the classes, so the metric stays "
    "close to Euclidean distance; use fewer, larger shards or sites."
)


@dataclass(frozen=True, kw_only=True)
class Exact(Method):
    """Hashed shards, a closed-form local metric from masked sums, and gradient-weighted aggregation.

    Attributes:
        mask: multiplies each site's level of noise. 0 switches the mask off, for research: two updates of a
            shard then give an erased row away.
        min_class_patients: a shard withholds the mean of a class whose noisy count is smaller.
        aggregation: Eq. 14, or the weighted mean of the shards' metrics.
        contrast: how the aggregated matrix is shaped: by the evidence, to a fixed strength, or not at all.
        curvature: whether contrast by the evidence also weighs risk that rises at both ends of a column.
    """

    version: ClassVar[int] = 2

    mask: float = 1.0
    min_class_patients: int = 1
    aggregation: Literal["gradient", "mean"] = "gradient"
    contrast: Literal["evidence", "fixed", "off"] = "evidence"
    curvature: bool = True

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(self, "mask", 0 <= self.mask <= 1000, "from 0 to 1000")
        require_setting(self, "min_class_patients", self.min_class_patients >= 1, "1 or more")
        require_choice(self, "aggregation", "gradient", "mean")
        require_choice(self, "contrast", "evidence", "fixed", "off")

    def features(self, rows: Floats, task: Task) -> Floats:
        """φ: the (n, m) features that a shard sums, of (n, d) raw rows."""
        return self.basis(grid_codes(rows, task.scale), task)

    def basis(self, codes: Codes, task: Task) -> Floats:
        """The same from `grid_codes`. Here they are the standardised columns, with 0 for a missing value."""
        return grid_points(codes)

    def feature_groups(self, task: Task) -> Ints:
        """(m,) a number for each feature; those with one number share a ridge at the server."""
        return np.arange(task.n_columns)

    def bounds(self, task: Task) -> Bounds:
        """How far one patient can move the sums of `features`."""
        return Bounds.of(task)

    def update_shapes(self, task: Task) -> Shapes:
        shapes = local_metric.update_shapes(len(self.feature_groups(task)), self.bounds(task))
        return shapes | self.extra_shapes(task)

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        bounds = self.bounds(task)
        level = float(self.mask * shard.mask_level)
        sums, digest = summed_rows(shard.rows, task.scale, partial(self.basis, task=task), bounds)
        if level:
            context = repr((int(task.seed), str(shard.id), len(sums.columns), level, shard.secret)).encode()
            scale = np.concatenate(task.scale).astype("<f8").tobytes()
            sums = masked(sums, bounds, level, context + scale + digest)
        return local_metric.local_update(sums, bounds, level, self.min_class_patients)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        if not updates.votes.any():
            raise TrainingError(
                f"No shard holds two classes of min_class_patients={self.min_class_patients} patients; "
                "use fewer shards or add patients."
            )
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                pooled = pool(updates, self.bounds(task))
                found = pooled_discriminant(pooled, self.feature_groups(task))
                if self.aggregation == "mean":
                    found = found._replace(slopes=pooled.mean_slopes)
                curvature = np.zeros(task.n_columns)
                if self.curvature:
                    curvature[~task.binary] = column_curvature(pooled)
                model = self.shaped(found, curvature, pooled, task)
        except (np.linalg.LinAlgError, FloatingPointError):
            raise TrainingError(
                "The updates hold a matrix that no rows could give; train every shard again."
            ) from None
        if found.clear or (self.curvature and curves_clearly(pooled)):
            return model
        return replace(model, notes=(DROWNED if pooled.is_mostly_mask else UNCLEAR,))

    def shaped(self, found: Discriminant, curvature: Floats, pooled: Pooled, task: Task) -> Model:
        """The model from M_A and each column's (d,) curvature."""
        if self.contrast == "evidence":
            matrix = evidence_metric(found.directions, curvature, found.chance)
        else:
            matrix = fixed_metric(found.directions, self.contrast)
        return replace(task.euclidean(), matrix=matrix)
