"""Noise that is correlated over a shard's releases, so that it grows with log R instead of √R.

The sums at each release are the running totals A x of their changes x. With L the lower-triangular Toeplitz
matrix of `coefficients`, A = L L (Fichtenberger, Henzinger and Upadhyay 2023, arXiv 2202.11205). So the
releases A x + σ L z follow from L x + σ z, which is one Gaussian mechanism.

One version of a patient moves L x by a column of L, or by the difference of two if they join and then leave.
So σ is the largest such norm, `sensitivity`, times the deviation that a single release would need. Each
release is then topped up with fresh noise to the deviation of the last.
"""

from functools import cache

import numpy as np
from numpy.typing import NDArray

from pateraser_fl.arrays import Floats
from pateraser_fl.learning.determinism import normal_draws

_VALUES_AT_ONCE = 2**17
"""Earlier draws are repeated in blocks of a megabyte, whatever the number of releases and columns."""


def coefficients(releases: int) -> Floats:
    """f(0) = 1 and f(k) = f(k − 1)(1 − 1/(2k)): the weight in a release of the draw k releases before it."""
    factors = 1 - 0.5 / np.arange(1, releases)
    return np.cumprod(np.r_[1.0, factors], dtype=np.float64)


def sensitivity(releases: int) -> float:
    """The most that one version of a patient moves L x: a column of L, or the difference of two.

    Joining at the first release is worst, since a later column is an earlier one cut short. Leaving g
    releases later gives ‖f − f shifted by g‖, whose cross term is the autocorrelation of f.
    """
    f = coefficients(releases)
    squares = np.cumsum(f * f)
    spectrum = np.abs(np.fft.rfft(f, 2 * releases)) ** 2
    cross = np.fft.irfft(spectrum)[:releases]
    joining = squares[-1]
    leaving = np.max(joining + squares[::-1] - 2 * cross)
    return float(np.sqrt(max(joining, leaving)))


@cache
def noise_growth(releases: int) -> float:
    """The deviation of each release's noise, as a multiple of what a single release would need."""
    return sensitivity(releases) * float(np.linalg.norm(coefficients(releases)))


def correlated_draw(secret: NDArray[np.uint8], fresh: Floats, releases: int) -> Floats:
    """(n,) standard normal noise for release t: Σ f(t − i) z_i, topped up to the variance of the last.

    Args:
        secret: (t + 1, bytes) the key of each z_i so far.
        fresh: (n,) standard normal values that no other release uses.
        releases: how many the shard may send in all.
    """
    f = coefficients(releases)
    count = len(fresh)
    weights = f[: len(secret)][::-1]
    unused = f[len(secret) :]
    total = np.linalg.norm(unused) * fresh
    step = max(1, _VALUES_AT_ONCE // count)
    for start in range(0, len(secret), step):
        block = slice(start, start + step)
        total += weights[block] @ normal_draws(map(bytes, secret[block]), count)
    return total / np.linalg.norm(f)
