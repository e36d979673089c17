"""Method `pga` (Halimi et al. 2022): the target ascends its loss within a ball around the others' model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import NotNegative, Positive
from simulations.unlearning.clients import FORGET, Client, Clients, Replies, client_codes
from simulations.unlearning.history import store_round, take_rounds
from simulations.unlearning.recovery import Stepping

# As in the authors' code
_MOMENTUM = 0.9
_LONGEST_GRADIENT = 5.0
_RANDOM_STARTS = 10

_WATCHED_ROWS = 256
"""The accuracy that stops the ascent is taken on that many rows: within 3 points, for four batches' cost."""


@dataclass(frozen=True, kw_only=True)
class Pga(Stepping):
    """Projected gradient ascent, from the last round's average without the leaving site.

    The ball's squared radius is a third of the mean squared distance to random starting weights. As in the
    paper, the ascent stops on accuracy; the authors' code stops on a distance that depends on the model. The
    server holds the last local models, not the clients, so that several can leave at once. Erased patients
    have no local model to take out, so for them the ascent starts at the global model.

    Args:
        unlearning_epochs: the most that the ascent takes.
        stop: it ends once accuracy on the rows to forget is at most that multiple of 1 / classes.
    """

    keeps_history = True

    grid: ClassVar = {
        "site_rate": (0.003, 0.01, 0.03, 0.1),
        "patient_rate": (0.01, 0.03, 0.1, 0.3),
        "stop": (0.6, 1.2),
    }

    site_rate: float = 0.03
    patient_rate: float = 0.1
    unlearning_epochs: Positive = 5.0
    stop: NotNegative = 0.6

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        memory.clear()
        store_round(memory, number, weights, updates)

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        memory = clients.server.memory
        for number, start, others in take_rounds(memory, client_codes(change.withdrawn)):
            weights = start + others.mean
            self.record(memory, number, start, others)
        targets = change.erased + change.withdrawn
        ascent = clients.ask(FORGET, targets, weights, rate=self.rate_for(change)).mean
        if memory:  # so that the next request builds on this one, also without recovery
            memory["0.weights"] = memory["0.weights"] + ascent
        return weights + ascent

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step != FORGET:
            return super().local_step(step, arrays, client)
        learner = client.learner
        centre = arrays["weights"]
        starts = np.array([learner.initial(client.random) for _ in range(_RANDOM_STARTS)])
        radius = np.sqrt(np.square(starts - centre).sum(axis=1).mean() / 3)
        watched = client.points[:_WATCHED_ROWS]
        labels = client.targets[:_WATCHED_ROWS].argmax(axis=1)
        moved, velocity = np.zeros((2, len(centre)))
        for points, targets in client.batches(self.unlearning_epochs, self.batch_size):
            gradient = learner.gradient(centre + moved, points, targets)
            velocity = _MOMENTUM * velocity + _within(gradient, _LONGEST_GRADIENT)
            moved = _within(moved + arrays["rate"] * velocity, radius)
            predicted = learner.logits(centre + moved, watched).argmax(axis=1)
            accuracy = np.mean(predicted == labels)
            if accuracy <= self.stop / learner.n_classes:
                break
        return moved


def _within(vector: Floats, radius: float) -> Floats:
    return vector * (radius / max(float(np.linalg.norm(vector)), radius))
