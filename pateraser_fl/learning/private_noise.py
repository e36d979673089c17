"""Gaussian noise for method `private`: how much, and where it comes from."""

import math
from functools import cache
from hashlib import shake_256

import numpy as np

from pateraser_fl.arrays import Floats

_STEPS_A_DEVIATION = 64


@cache
def noise_multiplier(epsilon: float, delta: float, releases: int) -> float:
    """The noise's deviation per unit of L2 sensitivity at which that many releases total (ε, δ).

    R Gaussian releases with multiplier σ compose exactly to one with σ/√R, which dp-accounting calibrates.
    The result is rounded up to five digits, so that the library's last bits do not reach an update.
    """
    from dp_accounting import get_sigma_gaussian

    with np.errstate(divide="ignore"):
        exact = float(get_sigma_gaussian(epsilon, delta)) * math.sqrt(releases)
    unit = 10.0 ** (math.floor(math.log10(exact)) - 4)
    return (math.floor(exact / unit) + 1) * unit


def with_noise(values: Floats, deviations: Floats, key: bytes) -> Floats:
    """(n,) values plus independent Gaussian noise, which only the holder of `key` can repeat.

    The noise is SHAKE-256 output through the normal quantile function, since NumPy's generators can be
    predicted from their output. Rounding to a 64th of a deviation removes the low bits of the sum, which
    would tell something about the value.
    """
    from scipy.special import ndtri

    words = np.frombuffer(shake_256(key).digest(8 * len(values)), "<u8")
    normal = ndtri(((words >> np.uint64(12)) + 0.5) * 2.0**-52)
    steps = np.round((values / deviations + normal) * _STEPS_A_DEVIATION)
    return steps * deviations / _STEPS_A_DEVIATION + 0.0  # the sign of a zero would tell something too
