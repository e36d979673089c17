"""Method `fedquit` (Mora et al.): the target distils from a teacher that has lost the true class."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import Positive
from simulations.unlearning.adam import Adam
from simulations.unlearning.clients import FORGET, Client, Clients
from simulations.unlearning.learner import softmax
from simulations.unlearning.recovery import Stepping


def teacher(logits: Floats, targets: Floats) -> Floats:
    """The probabilities once each row's true logit is replaced by its smallest."""
    return softmax(np.where(targets > 0, logits.min(axis=1, keepdims=True), logits))


@dataclass(frozen=True, kw_only=True)
class FedQuit(Stepping):
    """Distillation on the rows to forget, from the global model's changed logits.

    With two classes, that `teacher` says 50:50 on every row that the model gets right.

    Args:
        unlearning_epochs: of the distillation, which uses Adam.
    """

    grid: ClassVar = {
        "site_rate": (0.0001, 0.001, 0.01, 0.1),
        "patient_rate": (0.001, 0.01, 0.03, 0.1),
        "unlearning_epochs": (1, 5),
    }

    site_rate: float = 0.01
    patient_rate: float = 0.1
    unlearning_epochs: Positive = 1.0

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        targets = change.erased + change.withdrawn
        return weights + clients.ask(FORGET, targets, weights, rate=self.rate_for(change)).mean

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step != FORGET:
            return super().local_step(step, arrays, client)
        learner = client.learner
        weights = arrays["weights"]
        adam = Adam(float(arrays["rate"]))
        logits = learner.logits(weights, client.points)
        student = replace(client, targets=teacher(logits, client.targets))
        for points, targets in student.batches(self.unlearning_epochs, self.batch_size):
            gradient = learner.gradient(weights, points, targets)
            weights = weights - adam.step(gradient, gradient)
        return weights - arrays["weights"]
