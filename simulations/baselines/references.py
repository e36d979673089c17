"""References for the scores: no learning, no sharding, and a standard metric learner."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from annotated_types import Interval

from pateraser_fl import Exact, Method, Model, Shard, Task, TrainingError, Update, Updates
from pateraser_fl.arrays import Shapes
from pateraser_fl.methods.method import PositiveCount


@dataclass(frozen=True, kw_only=True)
class Euclidean(Method):
    """The schema's scale, with the identity as the matrix. A shard says only that it is there."""

    version = 2
    takes_times = True

    def update_shapes(self, task: Task) -> Shapes:
        return {"votes": ()}

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        return Update.of(votes=True)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        return task.euclidean()


@dataclass(frozen=True, kw_only=True)
class Pooled(Exact):
    """`exact` on all sites' rows as one shard."""

    pools_sites = True
    refuses = frozenset({"deploy"})


@dataclass(frozen=True, kw_only=True)
class Nca(Method):
    """scikit-learn's neighbourhood components analysis on pooled rows, on the schema's scale.

    Args:
        subsample: it learns from one row each of that many lowest-hash patients; its cost is their square.
        steps: the most L-BFGS iterations, from the identity.
    """

    version = 2
    pools_sites = True
    refuses = frozenset({"deploy"})

    subsample: Annotated[int, Interval(ge=3, le=10_000)] = 2000
    steps: PositiveCount = 10

    def update_shapes(self, task: Task) -> Shapes:
        return {"metric": (task.n_columns, task.n_columns), "votes": (), "sampled": ()}

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        from sklearn.neighbors import NeighborhoodComponentsAnalysis

        rows = shard.rows
        sample = np.flatnonzero(rows.first_rows)[: self.subsample]
        labels = rows.labels[sample]
        if not 1 < len(np.unique(labels)) < len(labels):
            return Update.of(metric=np.eye(task.n_columns), votes=False, sampled=len(sample))
        learner = NeighborhoodComponentsAnalysis(init="identity", max_iter=self.steps)
        learner.fit(task.standardise(rows.features[sample]), labels)
        return Update.of(metric=learner.components_.T, votes=True, sampled=len(sample))

    def aggregate(self, updates: Updates, task: Task) -> Model:
        if not updates.votes[0]:
            raise TrainingError(
                "NCA's subsample lacks two patients of one class or a patient of another; "
                "raise subsample or add patients."
            )
        note = f"NCA learned from a subsample of at most {updates.sampled[0]:,.0f} patients."
        return replace(task.euclidean(), matrix=updates.metric[0].copy(), notes=(note,))
