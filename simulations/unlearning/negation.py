"""Method `not` (Khalil et al. 2025): the server negates the first layer's weights, then recovers."""

from dataclasses import dataclass

from pateraser_fl import Change, Task, UnsupportedError
from pateraser_fl.arrays import Floats
from simulations.unlearning.clients import Clients
from simulations.unlearning.recovery import Continue


@dataclass(frozen=True, kw_only=True)
class Not(Continue):
    """The step is the same whatever is to be forgotten, so it needs no message.

    Of a PyTorch module it negates the first trainable weight matrix. It refuses a learner with only one,
    whose distances that would not change.
    """

    def check(self, task: Task) -> None:
        if self.learner_for(task).first_layer is None:
            raise UnsupportedError(
                f"Method not cannot use learner {self.learner}, because negating its only layer changes no "
                "distance; use learner=mlp."
            )

    def forget(self, clients: Clients, weights: Floats, change: Change) -> Floats:
        weights = weights.copy()
        weights[clients.learner.first_layer] *= -1
        return weights
