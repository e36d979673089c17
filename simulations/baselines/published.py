"""The paper's baselines. They use its loss and optimiser, with every patient as an anchor.

Each shard fits its own scaler and the server pools them, so all three equal retraining.
"""

from dataclasses import dataclass

import numpy as np

from pateraser_fl import Model, Shard, Task, Update, Updates
from pateraser_fl.arrays import Floats, Ints, Keys, Shapes
from pateraser_fl.learning.determinism import draw, patient_keys
from pateraser_fl.learning.model import standardise
from pateraser_fl.learning.scaling import Summary
from pateraser_fl.methods.paper.method import AdamMethod
from pateraser_fl.methods.paper.scaling import clip_of, fit_scaler, pool_scalers


def summed_pairs_scatter(points: Floats, labels: Ints, keys: Keys) -> Floats | None:
    """R = Σ⁺ − Σ⁻ summed over the pairs of Eq. 1, from class sums: O(n·d²), with no array of pairs.

    Two rows of one patient are no pair. None without both kinds of pair. The rows must be sorted by key.
    """
    partners, scatter = _signed_pairs(points, labels, np.zeros(len(labels), np.int64))
    owner = np.cumsum(np.r_[False, keys[1:] != keys[:-1]])
    if owner[-1] + 1 < len(owner):
        own_partners, own_scatter = _signed_pairs(points, labels, owner)
        partners = partners - own_partners
        scatter = scatter - own_scatter
    return scatter if partners.all() else None


def _signed_pairs(points: Floats, labels: Ints, groups: Ints) -> tuple[Ints, Floats]:
    """Over the pairs within each group: how many are (alike, unlike), and Σ ±(x − y)(x − y)ᵀ."""
    from scipy.sparse import csc_array

    def sums(codes: Ints) -> Floats:
        members = csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
        return members @ points

    cells = groups * (labels.max() + 1) + labels
    in_cell = np.bincount(cells)[cells]
    in_group = np.bincount(groups)[groups]
    by_cell = sums(cells)
    by_group = sums(groups)
    scatter = (points.T * (2 * in_cell - in_group)) @ points
    scatter -= 2 * by_cell.T @ by_cell
    scatter += by_group.T @ by_group
    partners = np.array([(in_cell - 1).sum(), (in_group - in_cell).sum()])
    return partners, (scatter + scatter.T) / 2


@dataclass(frozen=True, kw_only=True)
class Average(AdamMethod):
    """SISA: random shards, whose submodels are averaged."""

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        rows = shard.rows
        if not len(rows):
            return None
        observed, centre, spread = fit_scaler(rows.features, task.binary, self.scaling)
        points = standardise(rows.features, centre, spread, clip_of(self.scaling))
        found = summed_pairs_scatter(points, rows.labels, rows.keys)
        scatter = np.zeros((task.n_columns, task.n_columns)) if found is None else found
        return Update(
            metric=self.submodel(scatter, shard, task),
            scatter=scatter,
            ridge=0.0,
            votes=found is not None,
            class_counts=np.bincount(rows.labels, minlength=task.n_classes),
            observed=observed,
            centre=centre,
            spread=spread,
        )

    def aggregate(self, updates: Updates, task: Task) -> Model:
        summaries = Summary(updates.observed, updates.centre, updates.spread)
        return self.model_of(updates, task, *pool_scalers(summaries, task.binary, self.scaling))


@dataclass(frozen=True, kw_only=True)
class Retrain(Average):
    """One model on all patients, trained again from scratch on each erasure."""

    pools_sites = True
    refuses = frozenset({"deploy"})


@dataclass(frozen=True, kw_only=True)
class Random(Average):
    """Random shards, and the submodel of one of them: the voting shard whose name draws the lowest lot."""

    def extra_shapes(self, task: Task) -> Shapes:
        return {"lot": ()}

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        update = super().local_update(shard, task)
        (lot,) = draw(patient_keys([str(shard.id)], task.seed), "lot")
        return update and Update(update.arrays, lot=lot)

    def aggregate(self, updates: Updates, task: Task) -> Model:
        lots = np.where(updates.votes, updates.lot, np.inf)
        drawn = np.arange(len(updates)) == lots.argmin()
        return super().aggregate(Updates(updates.arrays, votes=updates.votes & drawn), task)
