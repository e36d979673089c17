"""Method `sifu` (Fraboni et al. 2024): roll back to where noise covers the target's influence."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import Positive, Share
from simulations.unlearning.clients import Clients, Replies, client_codes, count_steps
from simulations.unlearning.recovery import Continue

_FORGOTTEN = -1
"""In place of a client's code: all those who have left."""


@dataclass(frozen=True, kw_only=True)
class Sifu(Continue):
    """The server keeps the global models that led to this one, and a bound Ψ on each client's part in each.

    After each round, a client's Ψ shrinks by (1 − rate · decay) for each local step, and grows by how far the
    average would move without it. The server rolls back to the last model at which the target's Ψ is within
    the `threshold`, adds noise, and recovers for a fixed number of rounds. Later requests roll back along the
    current model's ancestry. The published guarantee does not hold here: it needs a smoothness that a ReLU
    network lacks, and our noise follows the seed. Ψ stays as it is in a round that does not draw the client,
    and takes no account of momentum.

    Its memory holds those `models`, the clients' `codes`, and the (models, clients) `bounds`.

    Args:
        epsilon, delta: the privacy budget that sets how much influence the noise covers.
        sigma: the noise's standard deviation.
    """

    keeps_history = True
    refuses = frozenset({"erase"})

    grid: ClassVar = {"sigma": (0.01, 0.02, 0.05, 0.1), "epsilon": (1, 10)}

    recovery: int = 10
    epsilon: Positive = 10.0
    delta: Share = 0.01
    sigma: Positive = 0.01

    @property
    def threshold(self) -> float:
        """The largest Ψ that the Gaussian mechanism covers."""
        return self.epsilon * self.sigma / math.sqrt(2 * math.log(1.25 / self.delta))

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        if not memory:
            memory["models"] = weights[None]
            memory["codes"] = np.array([_FORGOTTEN])
            memory["bounds"] = np.zeros((1, 1))
        joined = np.setdiff1d(updates.codes, memory["codes"])
        codes = np.r_[memory["codes"], joined]
        bounds = np.pad(memory["bounds"], ((0, 0), (0, len(joined))))
        shares = updates.shares
        mean = updates.mean
        at = (updates.codes[:, None] == codes).argmax(axis=1)
        steps = np.array([count_steps(rows, self.epochs, self.batch_size) for rows in updates.rows])
        # How far the average would move without each client. All of a lone client's update is its own.
        gaps = np.linalg.norm(updates.vectors - mean, axis=1)
        influence = shares * gaps / (1 - shares) if len(updates) > 1 else np.linalg.norm(mean)
        latest = bounds[-1].copy()
        latest[at] = (1 - self.rate_in(number) * self.decay) ** steps * latest[at] + influence
        memory["codes"] = codes
        memory["bounds"] = np.vstack([bounds, latest])
        memory["models"] = np.vstack([memory["models"], updates.applied_to(weights)])

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        memory = clients.server.memory
        codes = memory["codes"]
        bounds = memory["bounds"]
        leaving = np.isin(codes, client_codes(change.withdrawn))
        if not leaving.any():  # it never trained
            return weights
        # Earlier targets count too: this rollback may pass the noise that covered them.
        bounds[:, 0] = bounds[:, leaving | (codes == _FORGOTTEN)].max(axis=1)
        last = np.flatnonzero(bounds[:, 0] <= self.threshold)[-1]
        seed = [clients.server.task.seed, self.draw, *map(int, codes[leaving])]
        noise = np.random.default_rng(seed).normal(0, self.sigma, len(weights))
        weights = memory["models"][last] + clients.learner.without_buffers(noise)
        covered = np.r_[0, bounds[last, 1:]]  # the noisy model holds nothing of those who have left
        bounds = np.vstack([bounds[: last + 1], covered])
        memory["codes"] = codes[~leaving]
        memory["bounds"] = bounds[:, ~leaving]
        memory["models"] = np.vstack([memory["models"][: last + 1], weights])
        return weights
