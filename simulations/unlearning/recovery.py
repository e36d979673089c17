"""Method `continue`: recovery alone. It is the control, and the frame of every approximate method."""

from dataclasses import dataclass

from pateraser_fl import Change, Method, Model, Server
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.method import Count, Positive, PositiveCount
from simulations.unlearning.clients import Clients
from simulations.unlearning.fedavg import FedAvg


@dataclass(frozen=True, kw_only=True)
class Continue(FedAvg):
    """Go on with FedAvg on what remains. A subclass puts its unlearning step, `forget`, before that.

    Args:
        recovery: the ordinary rounds after an unlearning step.
        added_rounds: the ordinary rounds after rows were added or a site joined.
    """

    approximate = True

    recovery: Count = 3
    added_rounds: PositiveCount = 5

    @property
    def reference(self) -> Method:
        return self.plain()

    def update(self, server: Server, change: Change) -> Model:
        clients, weights = self.resume(server)
        if change.erased or change.withdrawn:
            weights = self.unlearn(clients, weights, change)
        if change.added:
            weights = self.run_rounds(clients, weights, self.further(self.added_rounds))
        return clients.model(weights)

    def unlearn(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        """The unlearning step, then recovery."""
        weights = self.forget(clients, weights, change)
        clients.trace(weights)
        return self.run_rounds(clients, weights, self.further(self.recovery))

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        """The weights after the unlearning step."""
        return weights

    def further(self, count: int) -> range:
        """The numbers of that many rounds after the training."""
        return range(self.rounds, self.rounds + count)


@dataclass(frozen=True, kw_only=True)
class Stepping(Continue):
    """A method whose unlearning step is computed on the rows to forget, and has a size.

    Several targets in one request are averaged by their rows.

    Args:
        site_rate, patient_rate: that size where a site leaves, and where only patients do. The best ones
            differ up to tenfold, since a few rows give fewer steps than a site, or another gradient.
    """

    site_rate: Positive
    patient_rate: Positive

    def rate_for(self, change: Change) -> float:
        """The size of the step for that change."""
        return self.site_rate if change.withdrawn else self.patient_rate
