"""Method `puf` (Mora et al. 2025): subtract an ordinary update on what is to be forgotten."""

from dataclasses import dataclass
from typing import ClassVar

from pateraser_fl import Change
from pateraser_fl.arrays import Arrays, Floats
from simulations.unlearning.clients import FORGET, Client, Clients
from simulations.unlearning.recovery import Stepping


@dataclass(frozen=True, kw_only=True)
class Puf(Stepping):
    """The variant with a round of its own, in which only the targets train, for one epoch.

    The server subtracts `site_rate` or `patient_rate` times their update, which is taken at the first
    round's rate, whatever the `rate_decay`.
    """

    grid: ClassVar = dict.fromkeys(("site_rate", "patient_rate"), (0.25, 0.5, 1, 2, 3, 5, 10, 20))

    site_rate: float = 1.0
    patient_rate: float = 5.0

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        updates = clients.ask(FORGET, change.erased + change.withdrawn, weights)
        return weights - self.rate_for(change) * updates.mean

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        epochs = 1 if step == FORGET else self.epochs
        return self.train_locally(arrays["weights"], client, epochs)
