"""How well an attack's scores tell members from non-members."""

from dataclasses import dataclass, field

import numpy as np

from pateraser_fl.arrays import Bools, Floats

FALSE_POSITIVE_RATES = (0.01, 0.001)
FEWEST_FALSE_POSITIVES = 10
"""A rate is reported only where the non-members are enough for it to stand for this many errors."""
_RESAMPLES = 400


@dataclass(frozen=True, eq=False)
class Roc:
    """An attack's receiver operating characteristic.

    Attributes:
        low, high: the 95% bootstrap interval of `auc`.
        true_positive_rates: at each of `FALSE_POSITIVE_RATES`; None where the sample is too small.
        curve: (2, m) the false and the true positive rate at each threshold.
        resampled: the AUC of each resample. Two attacks on the same trials share the resamples.
    """

    auc: float
    low: float
    high: float
    true_positive_rates: tuple[float | None, ...]
    members: int
    non_members: int
    curve: Floats = field(repr=False)
    resampled: Floats = field(repr=False)


def measure_roc(scores: Floats, member: Bools) -> Roc:
    """From (trials, candidates) arrays, where a higher score says "member". Both kinds must occur.

    The scores of one trial come from one model and depend on each other, so whole trials are resampled.
    """
    n_trials, inside = len(scores), member.ravel()
    rank = np.unique(-scores.ravel(), return_inverse=True)[1]
    trial = np.repeat(np.arange(n_trials), scores.shape[1])
    sides = [(rank[side], trial[side]) for side in (~inside, inside)]

    def curve_of(weights: Floats) -> Floats:
        counts = np.array([np.bincount(at + 1, weights[of], rank.max() + 2) for at, of in sides]).cumsum(
            axis=1
        )
        return counts / counts[:, -1:].clip(1)

    draws = np.random.default_rng(0).multinomial(n_trials, np.full(n_trials, 1 / n_trials), _RESAMPLES)
    resampled = np.array([_area(curve_of(weights)) for weights in draws.astype(float)])
    curve, outside = curve_of(np.ones(n_trials)), int(np.count_nonzero(~inside))
    rates = tuple(
        float(curve[1, curve[0] <= rate].max()) if rate * outside >= FEWEST_FALSE_POSITIVES else None
        for rate in FALSE_POSITIVE_RATES
    )
    low, high = np.quantile(resampled, [0.025, 0.975]).tolist()
    return Roc(_area(curve), low, high, rates, inside.size - outside, outside, curve, resampled)


def _area(curve: Floats) -> float:
    return float(np.trapezoid(curve[1], curve[0]))
