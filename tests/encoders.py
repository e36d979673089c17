"""A method with an encoder of its own, and its twin that never unlearns."""

from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl import Encoder, Method, Model, Update


@dataclass(frozen=True, eq=False)
class Bends(Encoder):
    """Each column, and its distance from a knot: twice as many columns."""

    knots: np.ndarray

    def transform(self, points):
        return np.hstack([points, np.abs(points - self.knots)])


@dataclass(frozen=True, kw_only=True)
class Bent(Method):
    """All that it learns is in the encoder: the scaling and the matrix are constants."""

    def update_shapes(self, task):
        return {"knots": (task.n_columns,)}

    def local_update(self, shard, task):
        return Update.of(knots=np.tanh(np.nan_to_num(shard.rows.features)).mean(axis=0))

    def aggregate(self, updates, task):
        spread = np.resize([1.0, 100.0, 1000.0, 1.0], task.n_columns)
        encoder = Bends(updates.arrays["knots"].mean(axis=0))
        return Model(np.eye(2 * task.n_columns), 0 * spread, spread, encoder=encoder)


@dataclass(frozen=True, kw_only=True)
class Stubborn(Bent):
    def local_update(self, shard, task):
        return Update.of(
            knots=shard.memory.setdefault(
                "first", super().local_update(shard, task).arrays["knots"]
            )
        )


def with_model(change):
    """Method `Bent`, with its model changed."""

    class Changed(Bent):
        def aggregate(self, updates, task):
            return change(super().aggregate(updates, task))

    return Changed()


def with_encoder(encoder):
    return with_model(lambda model: replace(model, encoder=encoder))
