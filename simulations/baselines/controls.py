"""Controls that do not equal retraining, so that the equality check and the audit have something to catch."""

from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl import Exact, Rows, Shard, Task, Update
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.method import Count
from pateraser_fl.methods.paper.training import adam
from simulations.baselines.published import Retrain

_KEPT = "kept_"
_TRAINED_ROWS = _KEPT + "count"
"""In a shard's memory: how many rows gave its update, whose own counts are masked."""


@dataclass(frozen=True, kw_only=True)
class Finetune(Retrain):
    """Approximate unlearning: `retrain` at first; after a change, further steps from the old matrix.

    Args:
        further_steps: how many steps of Adam those are.
    """

    approximate = True

    further_steps: Count = 10

    def submodel(self, scatter: Floats, shard: Shard, task: Task) -> Floats:
        memory = shard.memory
        if "metric" not in memory:
            memory["metric"] = super().submodel(scatter, shard, task)
        elif not np.array_equal(
            scatter, memory["scatter"]
        ):  # a repeated ticket must change nothing
            memory["metric"] = adam(scatter, memory["metric"], self.rate, self.further_steps)
        memory["scatter"] = scatter
        return memory["metric"]


@dataclass(frozen=True, kw_only=True)
class Ignore(Exact):
    """`exact`, except that a shard keeps the rows that it is told to erase, and repeats its old update.

    The server likewise keeps the updates of a site that withdraws.

    Args:
        min_patients: 0, because a site would silence a shard that an erasure made thin.
        min_kept_patients: takes its place, and counts the erased patients too.
    """

    forgets_sites = False

    min_patients: int = 0
    min_kept_patients: int = Exact.min_patients

    @property
    def why_silent(self) -> str:
        return Exact(min_patients=self.min_kept_patients).why_silent

    @property
    def caveats(self) -> tuple[str, ...]:
        return (
            "Nothing was forgotten: this control keeps the rows of erased patients at their site, and the "
            "updates of a withdrawn site at the server.",
        )

    def local_update(self, shard: Shard, task: Task) -> Update | None:
        memory = shard.memory
        rows = replace(shard.rows, carried=None)
        kept = _kept_rows(shard)
        kept = kept.take(~rows.holds(kept.keys))  # a readmitted patient counts once
        if shard.removed is not None:
            kept = Rows.join([kept.take(~shard.removed.holds(kept.keys)), shard.removed])
        old = {name: value for name, value in memory.items() if not name.startswith(_KEPT)}
        n_rows = len(rows) + len(kept)
        same_rows = shard.removed is not None and memory.get(_TRAINED_ROWS) == n_rows
        memory.clear()
        memory[_TRAINED_ROWS] = np.array(float(n_rows))
        if len(kept):
            memory |= {
                _KEPT + name: part for name, part in kept.arrays.items() if part.dtype != object
            }
        if rows.n_patients + kept.n_patients < max(self.min_kept_patients, 1):
            return None
        update: Update | None
        if same_rows and old:
            update = Update(old)
        else:
            update = super().local_update(replace(shard, rows=Rows.join([rows, kept])), task)
        if update is not None:
            memory |= update.arrays
        return update


def _kept_rows(shard: Shard) -> Rows:
    """The erased rows in the shard's memory, with blank ids and sites."""
    if _KEPT + "keys" not in shard.memory:
        return Rows.empty(shard.rows.features.shape[1])
    features, labels, keys = (shard.memory[_KEPT + name] for name in ("features", "labels", "keys"))
    blank = np.full(len(keys), "", object)
    return Rows(features, labels, blank, blank, keys, times=shard.memory.get(_KEPT + "times"))
