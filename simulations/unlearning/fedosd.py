"""Method `fedosd` (Pan et al. 2025): unlearn along directions that no remaining client's gradient has."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import PositiveCount
from simulations.unlearning.clients import FORGET, Client, Clients, rescaled
from simulations.unlearning.learner import cross_entropy_slope
from simulations.unlearning.recovery import Stepping
from simulations.unlearning.two_sided import STAY, TwoSided


def unlearning_slope(probabilities: Floats, targets: Floats) -> Floats:
    """Of −log(1 − p/2), with p the true class's probability. This loss is bounded below."""
    true = (probabilities * targets).sum(axis=1, keepdims=True)
    return true / (2 - true) * (targets - probabilities)


def orthogonal(vectors: Floats, others: Floats) -> Floats:
    """The vectors without their part in the span of the rows of `others`, each at its old length."""
    along = np.linalg.lstsq(others.T, vectors.T, rcond=None)[0]
    return rescaled(vectors - along.T @ others, vectors)


@dataclass(frozen=True, kw_only=True)
class FedOsd(Stepping, TwoSided):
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
        for number in self.further(self.unlearning_rounds):
            staying, leaving = self.ask_both(clients, change, weights, number)
            if not leaving:
                break
            weights = weights - self.rate_for(change) * orthogonal(leaving.mean, staying.vectors)
        return weights

    def recover(self, clients: Clients, weights: Floats, number: int) -> Floats:
        _, original = self.resume(clients.server)
        updates = self.updates(clients, weights, number)
        away = clients.learner.without_buffers(weights - original)
        projected = orthogonal(updates.vectors, away[None])
        weights = replace(updates, vectors=projected).applied_to(weights)
        clients.trace(weights)
        return weights

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step not in (STAY, FORGET):
            return super().local_step(step, arrays, client)
        loss = unlearning_slope if step == FORGET else cross_entropy_slope
        return client.learner.gradient(arrays["weights"], client.points, client.targets, loss)
