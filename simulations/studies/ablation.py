"""`exact` and `anchored` with one piece changed, and `paper` under each reading of the paper."""

from dataclasses import replace

import numpy as np

from pateraser_fl import Exact, Method, Part, Rows, Shard, Task, Update, Updates
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.paper.method import AdamMethod, Paper
from simulations.baselines.anchored import Anchored
from simulations.baselines.references import Euclidean


class InformativeShards(Exact):
    """`exact` on the shards of `paper`."""

    def partition(
        self,
        rows: Rows,
        n_shards: int,
        task: Task,
    ) -> list[Part]:
        paper = Paper(min_patients=self.min_patients)
        prepared = replace(task, shared=paper.prepare(rows, task))
        parts = paper.partition(rows, n_shards, prepared)
        return [Part(part.positions) for part in parts]


class AnchoredMean(Anchored):
    """`anchored` without Eq. 14."""

    def joined(self, updates: Updates, weights: Floats) -> Floats:
        return np.average(updates.metric, axis=0, weights=weights)


class AdamSolver(Anchored):
    """`anchored` with Adam on Eq. 8 and with Eq. 14, both as printed."""

    def local_update(
        self,
        shard: Shard,
        task: Task,
    ) -> Update | None:
        update = super().local_update(shard, task)
        if update is None:
            return None
        metric = Paper().submodel(update.scatter, shard, task)
        return Update.of(**{**update.arrays, "metric": metric})

    def joined(self, updates: Updates, weights: Floats) -> Floats:
        scatters = weights[:, None, None] * updates.scatter
        matrix, _ = Paper().joined(updates.metric, scatters)
        return matrix


class AdamAndMean(AnchoredMean, AdamSolver):
    """`anchored` with Adam, and without Eq. 14."""


class RandomShards(Paper):
    """`paper` on shards by hash, each with its lowest-hash patient as the anchor."""

    def partition(
        self,
        rows: Rows,
        n_shards: int,
        task: Task,
    ) -> list[Part]:
        parts = Method.partition(self, rows, n_shards, task)
        return [replace(one, memory={"anchor": rows.keys[one.positions[:1]]}) for one in parts]


class MeanOfSubmodels(Paper):
    """`paper` without Eq. 14."""

    def joined(
        self,
        metrics: Floats,
        scatters: Floats,
    ) -> tuple[Floats, list[str]]:
        return AdamMethod.joined(self, metrics, scatters)


class OneAnchorAverage(RandomShards, MeanOfSubmodels):
    """The other reading of the paper's Average: one anchor a shard, where `average` takes every pair."""


def departures() -> dict[str, Method]:
    """The first is the reference."""
    return {
        "exact": Exact(),
        "mask=0": Exact(mask=0.0),
        "partition: Eq. 4-5": InformativeShards(),
        "aggregation: mean": Exact(aggregation="mean"),
        "contrast: no curvature": Exact(curvature=False),
        "contrast: fixed": Exact(contrast="fixed"),
        "contrast: off": Exact(contrast="off"),
        "off; aggregation: mean": Exact(contrast="off", aggregation="mean"),
        "anchored: 8 a class": Anchored(),
        "anchored: 64 a class": Anchored(anchors_per_class=64),
        "anchored: hardest halves": Anchored(positive_share=0.5, negative_share=0.5),
        "anchored; aggregation: mean": AnchoredMean(),
        "anchored; solver: Adam": AdamSolver(),
        "anchored; Adam and mean": AdamAndMean(),
        "paper": Paper(),
        "euclidean": Euclidean(),
    }


def readings() -> dict[str, Method]:
    """The first is the reference: the default of `paper`."""
    return {
        "default": Paper(),
        **{
            f"positive_share={share}": Paper(positive_share=share)
            for share in (0.97, 0.75, 0.5, 0.25)
        },
        **{f"scaling={name}": Paper(scaling=name) for name in ("standard", "minmax", "none")},
        "scaling=standard, positive_share=0.5": Paper(scaling="standard", positive_share=0.5),
        **{f"start={name}": Paper(start=name) for name in ("random", "independent")},
        "overlap=true": Paper(overlap=True),
        "steps=0 (no learning)": Paper(steps=0),
        "random shards": RandomShards(),
        "mean of submodels": MeanOfSubmodels(),
        "random shards and mean": OneAnchorAverage(),
    }
