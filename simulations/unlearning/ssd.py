"""Method `ssd` (Foster et al. 2024): dampen the weights that matter far more to the rows to forget."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from pateraser_fl import Change, TrainingError
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.methods.method import Positive
from simulations.unlearning.clients import FORGET, Client, Clients
from simulations.unlearning.two_sided import STAY, TwoSided


@dataclass(frozen=True, kw_only=True)
class Ssd(TwoSided):
    """A weight's importance is its mean squared batch gradient: I_f on the rows to forget, I_D on the others.

    The authors take I_D on all rows, shuffled. Clients cannot mix their batches, so that would hold I_f / I_D
    below 1 / the target's share of the rows. We also multiply each square by its batch's rows, or a lone
    patient's gradient would stand out in nearly every weight. The model notes it if no weight is selected.
    A PyTorch module's gradients are taken in training mode, with its dropout and the batch's statistics.

    Args:
        selection: α. The weights with I_f > α · I_D are selected.
        dampening: λ. They are multiplied by min(λ · I_D / I_f, 1).
    """

    grid: ClassVar = {"selection": (5, 10, 50, 200), "dampening": (1, 5)}

    recovery: int = 0
    selection: Positive = 50.0
    dampening: Positive = 5.0

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        everybody = replace(self, fraction_train=1)
        staying, leaving = everybody.ask_both(clients, change, weights, self.rounds)
        if not staying:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        usual = staying.mean
        own = leaving.mean
        selected = own > self.selection * usual
        if not selected.any():
            clients.notes.append("No weight passed the selection of ssd, so none was dampened.")
        factors = np.divide(self.dampening * usual, own, out=np.ones_like(own), where=selected)
        return weights * np.minimum(factors, 1)

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        if step not in (STAY, FORGET):
            return super().local_step(step, arrays, client)
        weights = arrays["weights"]
        total = np.zeros_like(weights)
        for points, targets in client.batches(1, self.batch_size):
            total += len(points) ** 2 * client.learner.gradient(weights, points, targets) ** 2
        return total / len(client.points)
