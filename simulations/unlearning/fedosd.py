"""Method `fedosd` (Pan et al. 2025): unlearn along directions that no remaining client's gradient has."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change, Shard, Task
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import PositiveCount
from simulations.unlearning.clients import FORGET, Client, Clients, bounded, rescaled
from simulations.unlearning.learner import cross_entropy_slope
from simulations.unlearning.recovery import Stepping

GRADIENT = "gradient"


def unlearning_slope(probabilities: Floats, targets: Floats) -> Floats:
    """Of −log(1 − p/2), with p the true class's probability. This loss is bounded below."""
    true = (probabilities * targets).sum(axis=1, keepdims=True)
    return true / (2 - true) * (targets - probabilities)


def orthogonal(vectors: Floats, others: Floats) -> Floats:
    """The vectors without their part in the span of the rows of `others`, each at its old length."""
    along = np.linalg.lstsq(others.T, vectors.T, rcond=None)[0]
    return rescaled(vectors - along.T @ others, vectors)


@dataclass(frozen=True, kw_only=True)
class FedOsd(Stepping):
    """Orthogonal steepest descent, then a recovery that cannot move back towards the original model.

    The server steps along the target's gradient, projected off the span of the others' and restored to its
    length; if nothing is left, it stays. In recovery, each update loses its part along w − original w and
    regains its length, always, as in the authors' code. Our gradients are on all of a client's rows, where
    that code takes them from a local training, and our averages are weighted by rows. The authors recover
    at a rate of 10⁻⁶, against 0.05 in training; we recover at the training's rate.

    Args:
        unlearning_rounds: the number of unlearning steps.
    """

    grid: ClassVar = {
        "site_rate": (0.03, 0.1, 0.3, 1),
        "patient_rate": (0.03, 0.1, 0.3, 1),
        "unlearning_rounds": (5, 10),
    }

    unlearning_rounds: PositiveCount = 5
    site_rate: float = 0.1
    patient_rate: float = 0.3

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        shards = clients.server.shards
        targets = change.erased + change.withdrawn
        for _ in range(self.unlearning_rounds):
            # One round for both: a shard with erased patients answers for them and for the rest.
            message = clients.message(weights, 0)
            answers = clients.server.ask(
                GRADIENT, dict.fromkeys([*shards, *targets], message)
            ).values()
            leaving = [answer for answer in answers if FORGET in answer]
            if not leaving:
                break
            rows = [answer["rows"] for answer in leaving]
            target = np.average([answer[FORGET] for answer in leaving], axis=0, weights=rows)
            staying = [answer[GRADIENT] for answer in answers if GRADIENT in answer]
            others = np.array(staying).reshape(-1, len(weights))
            weights = weights - self.rate_for(change) * orthogonal(bounded(target), bounded(others))
        return weights

    def recover(self, clients: Clients, weights: Floats, number: int) -> Floats:
        _, original = self.resume(clients.server)
        updates = self.updates(clients, weights, number)
        projected = orthogonal(updates.vectors, (weights - original)[None])
        weights = weights + replace(updates, vectors=projected).mean
        clients.trace(weights)
        return weights

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if step != GRADIENT:
            return super().answer(step, arrays, shard, task)
        answer = {}
        staying = super().answer(GRADIENT, arrays, shard, task)
        if staying:
            answer[GRADIENT] = staying["vector"]
        leaving = super().answer(FORGET, arrays, shard, task)
        if leaving:
            answer |= {FORGET: leaving["vector"], "rows": leaving["rows"]}
        return answer

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step not in (GRADIENT, FORGET):
            return super().local_step(step, arrays, client)
        loss = unlearning_slope if step == FORGET else cross_entropy_slope
        return client.learner.gradient(arrays["weights"], client.points, client.targets, loss)
