"""Methods that leak where no special attack looks, each with a setting that stops the leak."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl import Method, Model, Update
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.private.moments import true_moments
from pateraser_fl.methods.rounds import RoundsMethod


def constant_model(task):
    return Model(np.eye(task.n_columns), np.zeros(task.n_columns), np.ones(task.n_columns))


@dataclass(frozen=True, kw_only=True)
class Hidden(Method):
    """Sends a random projection of its sums, or of its means, plus noise of that deviation."""

    noise: float = 0.0
    means: bool = False

    def update_shapes(self, task):
        return {"sketch": (3 * task.n_columns + 1,)}

    def local_update(self, shard, task):
        rows = shard.rows
        table = np.column_stack([np.nan_to_num(rows.features), rows.labels])
        projection = np.random.default_rng(7).normal(size=(table.shape[1], 3 * task.n_columns + 1))
        noise = np.random.default_rng(int(rows.keys.sum())).normal(
            0, self.noise, projection.shape[1]
        )
        return Update.of(
            sketch=table.sum(axis=0) @ projection / (len(rows) if self.means else 1) + noise
        )

    def aggregate(self, updates, task):
        return constant_model(task)


@dataclass(frozen=True, kw_only=True)
class Archive(RoundsMethod):
    """Retrains after each change, and if it `keeps` them, remembers the sums of its first training."""

    keeps: bool = True
    rounds: int = 1

    def train(self, server):
        for _ in range(self.rounds):
            answers = server.ask("sums", {shard: {} for shard in server.shards})
        sums = sum(answer["sums"] for answer in answers.values())
        server.memory["first"] = server.memory.get("first", sums) if self.keeps else sums
        return constant_model(server.task)

    def update(self, server, change):
        return self.train(server)

    def answer(self, step, arrays, shard, task):
        return {"sums": np.nan_to_num(shard.rows.features).sum(axis=0)}


@dataclass(frozen=True, kw_only=True)
class SitesOnly(Archive):
    refuses = frozenset({"erase"})
    rounds: int = 6


@dataclass(frozen=True, kw_only=True)
class ReusedNoise(Private):
    """As much noise as `private`, but the same in every release."""

    def _noisy(self, rows, task, memory):
        noise = self.deviations(task) * np.random.default_rng(0).normal(
            size=self.deviations(task).shape
        )
        return true_moments(rows, task).flat() + noise


def read_the_sketch(shadows, rows, views):
    """A researcher's attack on `Hidden`."""
    name = "0/reply/update/sketch"
    if views[0].party != "server":
        return None
    known, asked = (
        np.array([[*(one.before[name] - one.after[name]) / one.requests, 1] for one in part])
        for part in (shadows, views)
    )
    return asked @ np.linalg.lstsq(known, np.nan_to_num(rows), rcond=1e-9)[0]
