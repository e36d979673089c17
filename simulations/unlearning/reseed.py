"""Method `reseed`: the control that has surely forgotten, although it shares no bit with its retraining."""

from dataclasses import dataclass, replace

from pateraser_fl import Change, Method, Model, Server
from simulations.unlearning.fedavg import FedAvg

_OTHER = 1_000_000
"""Far from the `init` and `draw` of the retrainings by which a comparison judges it."""


@dataclass(frozen=True, kw_only=True)
class Reseed(FedAvg):
    """After every change, `fedavg` in full from other starting weights and with other batches.

    A measure by which this method has not forgotten measures chance.
    """

    approximate = True

    @property
    def reference(self) -> Method:
        return self.plain()

    def update(self, server: Server, change: Change) -> Model:
        other = replace(self.plain(), init=self.init + _OTHER, draw=self.draw + _OTHER)
        return other.update(server, change)
