"""Method `scrub` (Kurmanji et al. 2023): leave the original model on the rows to forget, and only there."""

from collections import deque
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import NotNegative, Positive, PositiveCount
from simulations.unlearning.clients import FORGET, Client, Clients
from simulations.unlearning.learner import softmax
from simulations.unlearning.pga import ascent
from simulations.unlearning.recovery import Stepping

_CROSS_ENTROPY = 0.99  # as in the authors' code


@dataclass(frozen=True, kw_only=True)
class Scrub(Stepping):
    """The targets ascend the KL divergence from the original model, and rounds of distillation descend it.

    The method was published for one machine. Its ascent has no gradient while the student equals its
    teacher, so we put a round of distillation before each, and recover by such rounds too. Ascents are
    clipped as `pga`'s are, since they have no bound. Distillation takes the training's optimiser.

    Args:
        ascents: how many epochs of ascent there are.
        temperature: of both models in the divergence, which is multiplied by its square.
        distillation: the divergence's weight on the rows that stay, beside 0.99 of the cross-entropy.
    """

    grid: ClassVar = {
        "site_rate": (0.001, 0.003, 0.01, 0.03),
        "patient_rate": (0.01, 0.03, 0.1, 0.3),
        "ascents": (1, 2),
    }

    recovery: int = 2
    site_rate: float = 0.001
    patient_rate: float = 0.3
    ascents: PositiveCount = 2
    temperature: Positive = 4.0
    distillation: NotNegative = 0.001

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        targets = change.erased + change.withdrawn
        teacher = weights
        rate = self.rate_for(change)
        for number in self.further(self.ascents):
            weights = self.updates(clients, weights, number, teacher=teacher).applied_to(weights)
            moves = clients.ask(FORGET, targets, weights, number, teacher=teacher, rate=rate)
            weights = weights + moves.mean
        return weights

    def recover(self, clients: Clients, weights: Floats, number: int) -> Floats:
        _, teacher = self.resume(clients.server)
        updates = self.updates(clients, weights, number + self.ascents, teacher=teacher)
        weights = updates.applied_to(weights)
        clients.trace(weights)
        return weights

    def divergence_slope(self, probabilities: Floats, targets: Floats) -> Floats:
        """For targets that are the one-hot classes, and then the teacher's softened probabilities."""
        _, teacher = np.hsplit(targets, 2)
        softened = probabilities ** (1 / self.temperature)
        return self.temperature * (softened / softened.sum(axis=1, keepdims=True) - teacher)

    def distillation_slope(self, probabilities: Floats, targets: Floats) -> Floats:
        """For the same targets."""
        classes, _ = np.hsplit(targets, 2)
        divergence = self.divergence_slope(probabilities, targets)
        return _CROSS_ENTROPY * (probabilities - classes) + self.distillation * divergence

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if "teacher" not in arrays:
            return super().local_step(step, arrays, client)
        learner = client.learner
        teacher = softmax(learner.logits(arrays["teacher"], client.points) / self.temperature)
        student = replace(client, targets=np.hstack([client.targets, teacher]))
        if step == FORGET:
            steps = ascent(
                learner, arrays, student.batches(1, self.batch_size), self.divergence_slope
            )
            return deque(steps, maxlen=1).pop()
        batches = student.batches(self.epochs, self.batch_size)
        return learner.descend(arrays["weights"], batches, self.sgd, self.distillation_slope)
