"""Method `federaser` (Liu et al. 2021): replay stored updates, each turned by a short training."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import Positive, PositiveCount
from simulations.unlearning.clients import Client, Clients, Replies, client_codes, rescaled
from simulations.unlearning.history import store_round, take_rounds
from simulations.unlearning.recovery import Continue

CALIBRATE = "calibrate"


@dataclass(frozen=True, kw_only=True)
class FedEraser(Continue):
    """From the starting weights, add each remaining client's new direction at its stored update's length.

    The first round's stored updates are added as they are. For each later stored round, its remaining clients
    train from the new model, and each new update gets the length of that client's stored one; some public
    code rescales the average instead. The calibrated updates replace the history, so that requests can follow
    each other.

    Args:
        interval: the server keeps the updates of one round in that many.
        calibration: the share of the local epochs that a calibrating client trains.
    """

    keeps_history = True
    refuses = frozenset({"erase"})

    grid: ClassVar = {"interval": (1, 2, 3, 4), "calibration": (0.25, 0.5)}

    interval: PositiveCount = 2
    calibration: Positive = 0.5

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        if number % self.interval == 0:
            store_round(memory, number, np.empty(0), updates)

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        memory = clients.server.memory
        weights = self.start(clients)
        for number, _, updates in take_rounds(memory, client_codes(change.withdrawn)):
            if number:  # the first round began at the starting weights, which no client had touched
                new = clients.ask(CALIBRATE, clients.among(updates.codes), weights, number)
                old = updates.take(np.isin(updates.codes, new.codes))
                updates = replace(new, vectors=rescaled(new.vectors, old.vectors))
            self.record(memory, number, weights, updates)  # for the next request
            weights = updates.applied_to(weights)
        return weights

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        epochs = self.epochs * (self.calibration if step == CALIBRATE else 1)
        return self.train_locally(arrays["weights"], client, epochs)
