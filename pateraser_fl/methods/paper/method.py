"""Method `paper`: PatEraser as printed in "Patient Similarity Learning with Selective Forgetting"."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Ge, Interval

from pateraser_fl.arrays import Arrays, Floats, Ints
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Part, Shard, Task
from pateraser_fl.learning.update import Update, Updates
from pateraser_fl.methods.method import (
    Count,
    Method,
    Share,
)
from pateraser_fl.methods.paper.partition import deal_anchors, informative_shards, new_anchor
from pateraser_fl.methods.paper.scaling import Scaling, clip_of, fit_scaler, scaling_only
from pateraser_fl.methods.paper.training import Start, adam, anchor_scatter, combine, start_matrix


@dataclass(frozen=True, kw_only=True)
class AdamMethod(Method):
    """What `paper` shares with its baselines: a scaler, and Adam on the loss of Eq. 8.

    Args:
        scaling: the scaler; see `fit_scaler`.
        start: the matrix that Adam starts from; see `start_matrix`.
        rate, steps: Adam's learning rate, and its number of full-batch steps.
    """

    non_negative = ("ridge", "observed", "spread")

    scaling: Scaling = "robust"
    start: Start = "identity"
    rate: Annotated[float, Interval(gt=0, le=1000)] = 0.01
    steps: Count = 100

    def submodel(self, scatter: Floats, shard: Shard, task: Task) -> Floats:
        """M_k for the shard's R_k."""
        start = start_matrix(self.start, task.n_columns, task.seed, str(shard.id))
        return adam(scatter, start, self.rate, self.steps)

    def joined(self, metrics: Floats, scatters: Floats) -> tuple[Floats, list[str]]:
        """One matrix from the voting shards' (k, d, d) M_k and R_k, and any warnings: here their mean."""
        return metrics.mean(axis=0), []

    def model_of(self, updates: Updates, task: Task, centre: Floats, spread: Floats) -> Model:
        """The voting shards' joined matrix, on the columns that vary."""
        if not updates.votes.any():
            raise TrainingError(
                "No shard has both a pair of patients of one class and a pair of different classes; "
                "use fewer shards or add patients."
            )
        plain = scaling_only(task, centre, spread, clip_of(self.scaling))
        used = spread > 0
        voting = np.ix_(updates.votes, used, used)
        matrix = np.zeros_like(plain.matrix)
        joined, warnings = self.joined(updates.metric[voting], updates.scatter[voting])
        matrix[np.ix_(used, used)] = joined
        return replace(plain, matrix=matrix, notes=(*plain.notes, *warnings))


@dataclass(frozen=True, kw_only=True)
class Paper(AdamMethod):
    """One kept scaler, informative shards around one anchor each, Adam, and Eq. 14 with equal votes.

    The scaler and the partition remember every patient of the first training, so an erasure equals
    retraining only given those two.

    Args:
        positives, negatives: N⁺ and N⁻, in patients a shard.
        positive_share: without those, a shard has N/K patients, and this share of them are positives, as
            far as the sizes of the classes allow.
        overlap: let shards share patients, as Eq. 4-5 allow. An erasure may then reach several clients.
    """

    given = ("anchor",)
    refuses = frozenset({"deploy"})  # the scaler needs all rows in one place

    positives: Annotated[int | None, Ge(1)] = None
    negatives: Annotated[int | None, Ge(1)] = None
    positive_share: Share = 0.9
    overlap: bool = False

    def prepare(self, rows: Rows, task: Task) -> Arrays:
        _, centre, spread = fit_scaler(rows.features, task.binary, self.scaling)
        return {"centre": centre, "spread": spread}

    def partition(self, rows: Rows, n_shards: int, task: Task) -> list[Part]:
        """A patient is ranked by their first row and takes all their rows along.

        A small site makes only as many shards as it can fill with `min_patients`.
        """
        first = np.flatnonzero(rows.first_rows)
        labels = rows.labels[first]
        lengths = np.diff(first, append=len(rows))
        fillable = max(len(first) // max(self.min_patients, 1), 1)
        anchors = deal_anchors(labels, min(n_shards, fillable))
        shards = informative_shards(
            self._points(rows.features[first], task),
            labels,
            anchors,
            self.positives,
            self.negatives,
            positive_share=self.positive_share,
            overlap=self.overlap,
        )
        parts = []
        for members in shards:
            starts = first[members]
            positions = _runs(starts, lengths[members])
            parts.append(Part(positions, {"anchor": rows.keys[starts[:1]]}))
        return parts

    def anchors(self, shard: Shard, task: Task) -> Ints:
        """The first row of the remembered anchor; the choice of Eq. 9 if that patient is gone."""
        rows = shard.rows
        key = shard.memory.get("anchor")
        if key is not None and rows.holds(key).any():
            return rows.keys.searchsorted(key)
        if not len(rows):
            return np.empty(0, np.int64)
        points = self._points(rows.features, task)
        return np.array([new_anchor(points, rows.labels, rows.keys)])

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        rows = shard.rows
        anchor = self.anchors(shard, task)
        if not len(rows):
            shard.memory.clear()
            return None
        shard.memory["anchor"] = rows.keys[anchor]  # a key alone, so that no value outlives its row
        points = self._points(rows.features, task)
        other = rows.keys != rows.keys[anchor]
        alike = rows.labels == rows.labels[anchor]
        positives = points[other & alike]
        negatives = points[other & ~alike]
        votes = bool(len(positives) and len(negatives))
        scatter = np.zeros((task.n_columns, task.n_columns))
        if votes:
            scatter = anchor_scatter(points[anchor], positives) - anchor_scatter(
                points[anchor], negatives
            )
        return Update(
            metric=self.submodel(scatter, shard, task),
            scatter=scatter,
            ridge=0.0,
            votes=votes,
            class_counts=np.bincount(rows.labels, minlength=task.n_classes),
            observed=len(rows) - np.isnan(rows.features).sum(axis=0),
            centre=task.shared["centre"],
            spread=task.shared["spread"],
        )

    def joined(self, metrics: Floats, scatters: Floats) -> tuple[Floats, list[str]]:
        matrix, left_open = combine(metrics, scatters)
        warning = (
            f"The sum that Eq. 14 inverts is singular or ill-conditioned in {left_open} of {len(matrix)} "
            "directions, so there the model is the mean of the submodels."
        )
        return matrix, [warning] if left_open else []

    def aggregate(self, updates: Updates, task: Task) -> Model:
        return self.model_of(updates, task, task.shared["centre"], task.shared["spread"])

    def _points(self, features: Floats, task: Task) -> Floats:
        return standardise(
            features, task.shared["centre"], task.shared["spread"], clip_of(self.scaling)
        )


def _runs(starts: Ints, lengths: Ints) -> Ints:
    """The positions start, start + 1, ... of each run."""
    before = np.cumsum(lengths) - lengths
    return np.repeat(starts - before, lengths) + np.arange(lengths.sum())
