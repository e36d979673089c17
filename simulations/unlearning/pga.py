"""Method `pga` (Halimi et al. 2022): the target ascends its loss within a ball around the others' model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import NotNegative, Positive
from simulations.unlearning.clients import FORGET, Client, Clients, Replies, client_codes
from simulations.unlearning.history import store_round, take_rounds
from simulations.unlearning.learner import Batches, Learner, Slope, cross_entropy_slope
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

    The ball's squared radius is a third of the mean squared distance to random starting weights. The server
    holds the last local models, not the clients, so that several can leave at once. Erased patients, and a
    site that the last round did not draw, have none to take out, so their ascent starts at the global model.

    Args:
        unlearning_epochs: the most that the ascent takes.
        stop: it ends once accuracy on the rows to forget is at most that multiple of 1 / classes, as in
            the paper.
        stop_distance: if above 0, it ends instead at that squared distance from the target's last local
            model, or from its start if there is none. The authors' code has 2.2, which suits their network.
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
    stop_distance: NotNegative = 0.0

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        memory.clear()
        store_round(memory, number, weights, updates)

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        memory = clients.server.memory
        more: dict[str, Any] = {"rate": self.rate_for(change)}
        last_round = take_rounds(memory, client_codes([]))
        for _, start, updates in last_round:
            leaving = np.isin(updates.codes, client_codes(change.withdrawn))
            others = updates.take(~leaving)
            weights = others.applied_to(start)
            if self.stop_distance and leaving.any():
                more["offset"] = others.mean - updates.take(leaving).mean
        ascent = clients.ask(FORGET, change.erased + change.withdrawn, weights, **more).mean
        for number, start, _ in last_round:  # so that the next request builds on this one
            self.record(memory, number, start + ascent, others)
        return weights + ascent

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step != FORGET:
            return super().local_step(step, arrays, client)
        learner = client.learner
        centre = arrays["weights"]
        starts = np.array([learner.initial(client.random) for _ in range(_RANDOM_STARTS)])
        gaps = learner.without_buffers(starts - centre)
        radius = np.sqrt(np.square(gaps).sum(axis=1).mean() / 3)
        watched = client.points[:_WATCHED_ROWS]
        labels = client.targets[:_WATCHED_ROWS].argmax(axis=1)
        batches = client.batches(self.unlearning_epochs, self.batch_size)
        for moved in ascent(learner, arrays, batches, radius=radius):
            if self.stop_distance:
                done = np.square(moved + arrays.get("offset", 0)).sum() > self.stop_distance
            else:
                predicted = learner.logits(centre + moved, watched).argmax(axis=1)
                done = np.mean(predicted == labels) <= self.stop / learner.n_classes
            if done:
                break
        return moved


def ascent(
    learner: Learner,
    arrays: Arrays,
    batches: Batches,
    loss: Slope = cross_entropy_slope,
    radius: float = np.inf,
) -> Iterator[Floats]:
    """After each batch, how far clipped steps at a message's `rate` have moved its `weights` up that loss."""
    start = arrays["weights"]
    moved, velocity = np.zeros((2, len(start)))
    for points, targets in batches:
        gradient = learner.gradient(start + moved, points, targets, loss)
        velocity = _MOMENTUM * velocity + _within(gradient, _LONGEST_GRADIENT)
        moved = _within(moved + arrays["rate"] * velocity, radius)
        yield moved


def _within(vector: Floats, radius: float) -> Floats:
    length = np.linalg.norm(vector)
    return vector * (radius / length) if length > radius else vector
