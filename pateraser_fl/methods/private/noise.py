"""Gaussian noise for method `private`: how much, and how it is added."""

import math
from functools import cache

import numpy as np

from pateraser_fl.arrays import Floats

_STEPS_A_DEVIATION = 64
"""Rounding to this grid adds a 50,000th to the noise's variance."""
_LOG_MULTIPLIERS = (-15.0, 15.0)
"""These natural logarithms enclose the multiplier of every ε and δ that the settings allow."""


@cache
def noise_multiplier(epsilon: float, delta: float, squared_sensitivity: float) -> float:
    """The deviation of Gaussian noise that makes a query of that squared L2 sensitivity (ε, δ)-private.

    R releases of sensitivity 1 with independent noise are one query of squared sensitivity R. The result is
    rounded up to five digits, so that the solver's last bits do not reach an update.
    """
    from scipy.optimize import brentq
    from scipy.special import log_ndtr

    def excess(log_sigma: float) -> float:
        """The Gaussian mechanism's exact δ (Balle and Wang 2018, arXiv 1805.06530), less the allowed one."""
        shift = math.exp(-log_sigma) / 2
        threshold = epsilon * math.exp(log_sigma)
        first = log_ndtr(shift - threshold)
        second = epsilon + log_ndtr(-shift - threshold)
        return -math.exp(first) * math.expm1(min(second - first, 0)) - delta

    exact = math.exp(brentq(excess, *_LOG_MULTIPLIERS, xtol=1e-14)) * math.sqrt(squared_sensitivity)
    unit = 10.0 ** (math.floor(math.log10(exact)) - 4)
    return (math.floor(exact / unit) + 1) * unit


def with_noise(values: Floats, deviations: Floats, normal: Floats) -> Floats:
    """(n,) values plus `normal` times the deviations.

    Rounding removes the low bits of the sum, which would tell something about the value.
    """
    steps = np.round((values / deviations + normal) * _STEPS_A_DEVIATION)
    # The sign of a zero would tell something too.
    return steps * deviations / _STEPS_A_DEVIATION + 0.0
