"""Adam's steps, with whatever is to be averaged in the second moment."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Floats

_FIRST_DECAY = 0.9
_SECOND_DECAY = 0.999  # Kingma and Ba's


@dataclass
class Adam:
    """The running moments of one local training. `floor` is added to the root of the second."""

    rate: float
    floor: float = 1e-8
    steps: int = 0
    first: Floats | float = 0.0
    second: Floats | float = 0.0

    def step(self, gradient: Floats, scale: Floats) -> Floats:
        """What to subtract from the weights. In plain Adam, `scale` is the gradient too."""
        self.steps += 1
        self.first = _FIRST_DECAY * self.first + (1 - _FIRST_DECAY) * gradient
        self.second = _SECOND_DECAY * self.second + (1 - _SECOND_DECAY) * scale * scale
        root = np.sqrt(self.second / (1 - _SECOND_DECAY**self.steps))
        return self.rate / (1 - _FIRST_DECAY**self.steps) * self.first / (root + self.floor)
