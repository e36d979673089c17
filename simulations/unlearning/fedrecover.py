"""Method `fedrecover` (Cao et al. 2023): replay the training, estimating most updates at the server."""

from collections import defaultdict, deque
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import Count, Positive, PositiveCount
from simulations.unlearning.clients import TRAIN, Clients, Replies, client_codes
from simulations.unlearning.history import store_round, take_rounds
from simulations.unlearning.recovery import Continue


def hessian_product(pairs: Sequence[tuple[Floats, Floats]], vector: Floats) -> Floats:
    """B·vector for the L-BFGS Hessian of those (s, y) pairs, oldest first, from B₀ = yᵀs/sᵀs of the last."""
    s, y = pairs[-1]
    vectors = np.array([*(s for s, _ in pairs), vector])
    products = (y @ s) / (s @ s) * vectors
    for at, (s, y) in enumerate(pairs):
        bent = products[at]
        products = products + np.outer(vectors @ y / (y @ s), y)
        products -= np.outer(vectors @ bent / (bent @ s), bent)
    return products[-1]


@dataclass(frozen=True, kw_only=True)
class FedRecover(Continue):
    """Estimate a client's update as the stored one less B(w − stored w), with B from its exact updates.

    B is the L-BFGS Hessian of that client's last exact pairs; a pair with yᵀs ≤ 0 is skipped, and a client
    without a pair really trains. An update is a local training, not one gradient. The published 20 and 5
    exact rounds would be the whole of our training, so they are scaled down. An estimate keeps the stored
    buffers, such as BatchNorm's statistics, which the final exact rounds renew.

    Args:
        warm_up, period, final: clients really train in the first `warm_up` rounds, in one round in `period`,
            and in the last `final`.
        tolerance: they also train where an estimate has an entry above that multiple of any stored one.
        pairs: how many exact pairs L-BFGS keeps.
    """

    keeps_history = True
    refuses = frozenset({"erase"})

    grid: ClassVar = {"warm_up": (3, 5), "period": (5, 10), "tolerance": (0.3, 1)}

    recovery: int = 0
    warm_up: Count = 5
    period: PositiveCount = 10
    final: Count = 2
    pairs: PositiveCount = 2
    tolerance: Positive = 1.0

    def record(self, memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
        store_round(memory, number, weights, updates)

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        memory = clients.server.memory
        weights = self.start(clients)
        history = take_rounds(memory, client_codes(change.withdrawn))
        largest = [np.abs(past.updates.vectors).max() for past in history]
        limit = self.tolerance * max(largest, default=0)
        known: dict[int, deque[tuple[Floats, Floats]]] = defaultdict(
            lambda: deque(maxlen=self.pairs)
        )
        for at, (number, stored_weights, stored) in enumerate(history):
            shift = clients.learner.without_buffers(weights - stored_weights)
            updates = deepcopy(stored)
            vectors = updates.vectors
            if shift.any():  # otherwise the stored updates are exact
                in_the_middle = self.warm_up <= at < len(history) - self.final
                exact = not in_the_middle or (at + 1) % self.period == 0
                asked = np.array([exact or not known[code] for code in stored.codes])
                for row in np.flatnonzero(~asked):
                    vectors[row] -= hessian_product(known[stored.codes[row]], shift)
                asked |= np.abs(vectors).max(axis=1) > limit
                # The stored round's number gives its batches again, so a pair holds no sampling noise.
                new = clients.ask(TRAIN, clients.among(stored.codes[asked]), weights, number)
                answered = np.flatnonzero(np.isin(stored.codes, new.codes))
                vectors[answered] = new.vectors
                updates.buffers[answered] = new.buffers
                for row in answered:
                    turn = stored.vectors[row] - vectors[row]
                    if turn @ shift > 0:
                        known[stored.codes[row]].append((shift, turn))
            self.record(memory, number, weights, updates)  # for the next request
            weights = updates.applied_to(weights)
        return weights
