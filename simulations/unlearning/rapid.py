"""Method `rapid` (Liu et al. 2022): retraining in fewer rounds, with a second-order local optimiser."""

from dataclasses import dataclass

from pateraser_fl.arrays import Floats
from pateraser_fl.methods.method import Positive
from simulations.unlearning.adam import Adam
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.learner import Batches, Learner


@dataclass(frozen=True, kw_only=True)
class Rapid(FedAvg):
    """Adam's update, whose second moment is the squared empirical Fisher diagonal. It also trains at first.

    That is the paper's curvature; the authors' code uses AdaHessian. We add damping, and start the moments
    anew each round. Since the first training uses this optimiser too, read its cost against `fedavg`'s.

    Args:
        damping: added to the curvature, which is nearly 0 for a weight that few rows use.
    """

    cannot_take = ("momentum",)  # Adam has its own

    rounds: int = 8
    rate: float = 0.003
    damping: Positive = 0.01

    def descend(self, start: Floats, learner: Learner, batches: Batches) -> Floats:
        weights = start
        adam = Adam(self.rate, self.damping)
        for points, targets in batches:
            gradient, fisher = learner.gradient_and_fisher(weights, points, targets)
            gradient += self.decay * learner.without_buffers(weights)
            weights = learner.track(weights, points) - adam.step(gradient, fisher)
        return weights - start
