"""Method `mode` (Zhao et al. 2023): degrade towards a fresh model, which also relabels the rows to forget."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import PositiveCount, Share
from simulations.unlearning.clients import FORGET, Client, Clients, Replies
from simulations.unlearning.two_sided import TwoSided


@dataclass(frozen=True, kw_only=True)
class Mode(TwoSided):
    """Momentum degradation and memory guidance, after the version in FedQUIT's code.

    That version has two rates, which it seems to swap; we use the training's for both models. The fresh one
    has other starting weights than the training had.

    Args:
        guidance_rounds: in each, all train the model w, and the targets use the fresh model d's labels.
        degradation_rounds: before that many of them, the remaining clients train d for a round, and w
            becomes kept · w + (1 − kept) · d.
    """

    grid: ClassVar = {"kept": (0.5, 0.8, 0.9, 0.95), "guidance_rounds": (6, 10)}

    recovery: int = 0
    guidance_rounds: PositiveCount = 6
    degradation_rounds: PositiveCount = 6
    kept: Share = 0.9

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        fresh = replace(self, init=self.init + 1).start(clients)
        for done, number in enumerate(self.further(self.guidance_rounds)):
            if done < self.degradation_rounds:
                fresh = self.updates(clients, fresh, done).applied_to(fresh)
                weights = self.kept * weights + (1 - self.kept) * fresh
            sides = self.ask_both(clients, change, weights, number, guide=fresh)
            arrays = zip(*(vars(side).values() for side in sides), strict=True)
            weights = Replies(*map(np.concatenate, arrays)).applied_to(weights)
        return weights

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step == FORGET:
            learner = client.learner
            labels = learner.logits(arrays["guide"], client.points).argmax(axis=1)
            client = replace(client, targets=np.eye(learner.n_classes)[labels])
        return super().local_step(step, arrays, client)
