"""Method `exact`: a shard's masked update depends on its own rows alone, so erasure equals retraining."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated, Literal

import numpy as np
from annotated_types import Interval

from pateraser_fl.arrays import Floats, Ints, Shapes
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import Shard, Task
from pateraser_fl.learning.update import Update, Updates
from pateraser_fl.methods.exact import aggregation, local
from pateraser_fl.methods.exact.aggregation import Discriminant, Pooled
from pateraser_fl.methods.exact.local import Bounds, Codes
from pateraser_fl.methods.method import Method, PositiveCount

UNCLEAR = "No direction separates the classes by more than chance would, so expect no gain over Euclidean."
DROWNED = (
    "The shards are so small that their masks hide any difference between the classes, so the metric stays "
    "close to Euclidean distance; use fewer, larger shards or sites."
)


@dataclass(frozen=True, kw_only=True)
class Exact(Method):
    """Hashed shards, a closed-form local metric from masked sums, and gradient-weighted aggregation.

    The server learns from the update's arrays alone, so a subclass that changes M_k or R_k changes the model.

    Args:
        mask: multiplies each site's level of noise. 0 switches the mask off, for research: two updates of a
            shard then give an erased row away.
        min_class_patients: a shard withholds the mean of a class whose noisy count is smaller.
        aggregation: Eq. 14, or the weighted mean of the shards' metrics.
        contrast: how the aggregated matrix is shaped: by the evidence, to a fixed strength, or not at all.
        curvature: whether contrast by the evidence also weighs risk that rises at both ends of a column.

    Example:
        federation = Federation.create(cohort, Settings(cohort.schema, Exact(mask=2)))
    """

    version = 2
    non_negative = ("ridge",)
    promises_equality = True
    takes_times = True

    mask: Annotated[float, Interval(ge=0, le=1000)] = 1.0
    min_class_patients: PositiveCount = 1
    aggregation: Literal["gradient", "mean"] = "gradient"
    contrast: Literal["evidence", "fixed", "off"] = "evidence"
    curvature: bool = True

    @property
    def is_masked(self) -> bool:
        return self.mask > 0

    def check(self, task: Task) -> None:
        if not task.scale.is_complete:
            raise InputError(
                "The method needs each column's centre and spread and each class's share, and the schema "
                "lacks some; declare them, or take them from the patients with settings.with_sites(cohort)."
            )

    def features(self, rows: Floats, task: Task) -> Floats:
        """φ: the (n, m) features that a shard sums, of (n, d) raw rows."""
        return self.basis(local.grid_codes(rows, task.scale), task)

    def basis(self, codes: Codes, task: Task) -> Floats:
        """The same from `grid_codes`. Here they are the standardised columns, with 0 for a missing value."""
        return local.grid_points(codes)

    def feature_groups(self, task: Task) -> Ints:
        """(m,) a number for each feature; those with one number share a ridge at the server."""
        return np.arange(task.n_columns)

    def bounds(self, task: Task) -> Bounds:
        """How far one patient can move the sums of `features`."""
        return Bounds.of(task)

    def update_shapes(self, task: Task) -> Shapes:
        n_features = len(self.feature_groups(task))
        return local.update_shapes(n_features, self.bounds(task)) | self.extra_shapes(task)

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        bounds = self.bounds(task)
        basis = partial(self.basis, task=task)
        sums, digest = local.summed_rows(shard.rows, task.scale, basis, bounds)
        level = float(self.mask * shard.mask_level)
        if level:
            site, number = shard.id
            context = (int(task.seed), f"{site}/{number}", len(sums.columns), level, shard.secret)
            scale = np.concatenate(task.scale, dtype="<f8")
            key = repr(context).encode() + scale.tobytes() + digest
            sums = local.masked(sums, bounds, level, key)
        return local.local_update(sums, bounds, level, self.min_class_patients)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        if not updates.votes.any():
            raise TrainingError(
                f"No shard holds two classes of min_class_patients={self.min_class_patients} patients; "
                "use fewer shards or add patients."
            )
        try:
            with np.errstate(over="raise", invalid="raise", divide="raise"):
                pooled = aggregation.pool(updates, self.bounds(task))
                discriminant = aggregation.pooled_discriminant(pooled, self.feature_groups(task))
                if self.aggregation == "mean":
                    discriminant = discriminant._replace(slopes=pooled.mean_slopes)
                curvature = np.zeros(task.n_columns)
                is_clear = discriminant.clear or (
                    self.curvature and aggregation.curves_clearly(pooled)
                )
                if self.curvature and is_clear:
                    curvature[~task.binary] = aggregation.column_curvature(pooled)
                model = self.shaped(discriminant, curvature, pooled, task)
        except (np.linalg.LinAlgError, FloatingPointError):
            raise TrainingError(
                "The updates hold a matrix that no rows could give; train every shard again."
            ) from None
        if is_clear:
            return model
        note = DROWNED if pooled.is_mostly_mask else UNCLEAR
        return replace(model, notes=(note,))

    def shaped(
        self, discriminant: Discriminant, curvature: Floats, pooled: Pooled, task: Task
    ) -> Model:
        """The model from M_A and each column's (d,) curvature."""
        directions = discriminant.directions
        if self.contrast == "evidence":
            matrix = aggregation.evidence_metric(directions, curvature, discriminant.chance)
        else:
            matrix = aggregation.fixed_metric(directions, self.contrast)
        return Model(matrix, task.scale.centre, task.scale.spread)
