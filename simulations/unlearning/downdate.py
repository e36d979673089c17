"""Method `downdate` (after Quan, Wu and Montana): a ridge discriminant from sums that can be undone."""

from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl import (
    Change,
    Model,
    RoundsMethod,
    Rows,
    Server,
    Shard,
    ShardId,
    Task,
    TrainingError,
)
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import MATRIX_COLUMNS, Positive
from simulations.unlearning.clients import FORGET, TRAIN, client_code


def sums_of(rows: Rows, task: Task) -> Floats:
    """The upper triangle of ZᵀZ, then the number of rows. Z is the standardised rows and one-hot classes."""
    classes = np.eye(task.n_classes)[rows.labels]
    table = np.hstack([task.standardise(rows.features), classes])
    products = table.T @ table
    return np.r_[products[np.triu_indices(len(products))], len(rows)]


def discriminant(sums: Floats, task: Task, ridge: float) -> Floats:
    """(d, classes): the ridge regression, with an intercept, of the classes on the standardised columns."""
    d = task.n_columns
    size = d + task.n_classes
    moments = np.zeros((size, size))
    moments[np.triu_indices(size)] = sums[:-1] / sums[-1]
    moments += np.triu(moments, 1).T
    means = moments[:, d:].sum(axis=1)  # a row's one-hot classes add up to 1
    if np.count_nonzero(means[d:]) < 2:
        raise TrainingError("The shards that can train hold fewer than two classes; add patients.")
    covariance = moments - np.outer(means, means)
    hessian = covariance[:d, :d] + ridge * np.eye(d)
    return np.linalg.solve(hessian, covariance[:d, d:])


@dataclass(frozen=True, kw_only=True)
class Downdate(RoundsMethod):
    """The server keeps each shard's sums. A client sends those of its erased rows, which gives them away.

    There are no rounds and no learner. The server subtracts those sums and solves a ridge regression of the
    classes; the metric is the distance between its predictions.

    Args:
        ridge: added to the diagonal of the standardised columns' covariance.
    """

    version = 2
    default_shards = 1
    max_columns = MATRIX_COLUMNS

    ridge: Positive = 0.001

    @property
    def caveats(self) -> tuple[str, ...]:
        return (
            "The model equals retraining without those rows only up to rounding.",
            "The server was sent the sums of any erased rows, from which a single row can be read.",
        )

    def train(self, server: Server) -> Model:
        return self.update(server, Change(added=tuple(server.shards)))

    def update(self, server: Server, change: Change) -> Model:
        memory = server.memory
        afresh = list(change.added)
        erased = [shard for shard in change.erased if shard not in afresh]
        answers = server.ask(FORGET, {shard: {} for shard in erased})
        for shard in [*change.withdrawn, *afresh, *erased]:
            # A shard that does not answer has left, or is too small.
            sums = memory.pop(_key(shard), None)
            if shard in answers:
                answer = answers[shard]
                if sums is not None and sums[-1] - answer["sums"][-1] == answer["staying"]:
                    memory[_key(shard)] = sums - answer["sums"]
                else:  # its sums were taken while another request was waiting
                    afresh.append(shard)
        for shard, answer in server.ask(TRAIN, {shard: {} for shard in afresh}).items():
            memory[_key(shard)] = answer["sums"]
        if not memory:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        total = np.sum([memory[key] for key in sorted(memory)], axis=0)
        model = replace(
            server.task.euclidean(), matrix=discriminant(total, server.task, self.ridge)
        )
        server.trace(model)
        return model

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        rows = shard.removed if step == FORGET else shard.rows
        if not (rows and shard.rows):
            return None
        return {"sums": sums_of(rows, task), "staying": np.array(len(shard.rows))}


def _key(shard: ShardId) -> str:
    return str(client_code(shard))
