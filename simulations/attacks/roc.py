"""How well an attack's scores tell members from non-members."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from simulations.experiment.intervals import Estimate

FEWEST_FALSE_POSITIVES = 10
"""A rate is reported only where the non-members are enough for it to stand for this many errors."""
_RESAMPLES = 400  # enough for a standard error to be within about 4%


@dataclass(frozen=True, eq=False)
class Roc:
    """An attack's receiver operating characteristic.

    Attributes:
        low, high: the 95% interval of `auc`.
        tpr_at_1_percent, tpr_at_0_1_percent: the true-positive rate at that false-positive rate; None where
            the sample is too small.
        curve: the false and the true positive rate at each threshold.
        resampled: the AUC of each resample. Two attacks on the same trials share the resamples.
    """

    auc: float
    low: float
    high: float
    members: int
    non_members: int
    tpr_at_1_percent: float | None
    tpr_at_0_1_percent: float | None
    curve: tuple[Floats, Floats]
    resampled: Floats

    @property
    def estimate(self) -> Estimate:
        """The AUC with its interval."""
        return Estimate(self.auc, self.low, self.high, self.members)


def measure_roc(scores: Floats, member: Bools) -> Roc:
    """From (trials, candidates) arrays, where a higher score says "member". Both kinds must occur.

    The scores of one trial come from one model and depend on each other, so whole trials are resampled.

    Example:
        >>> measure_roc(np.array([[0.9, 0.1], [0.4, 0.6]]), np.array([[True, False], [True, False]])).auc
        0.75
    """
    from sklearn.metrics import roc_curve

    trials = len(scores)
    members = int(member.sum())
    non_members = member.size - members
    rank = np.unique(-scores, return_inverse=True)[1]
    false, true, _ = roc_curve(member.ravel(), -rank.ravel(), drop_intermediate=False)
    auc = float(np.trapezoid(true, false))

    def true_rate_at(false_rate: float) -> float | None:
        if false_rate * non_members < FEWEST_FALSE_POSITIVES:
            return None
        return float(true[false <= false_rate].max())

    random = np.random.default_rng(0)
    draws = random.multinomial(trials, np.full(trials, 1 / trials), _RESAMPLES)
    pairs = (draws @ member).sum(axis=1) * (draws @ ~member).sum(axis=1)
    wins = (draws @ _wins(rank, member) * draws).sum(axis=1)
    resampled = wins / pairs.clip(1)
    low, high = _interval(auc, resampled, trials, min(members, non_members))
    return Roc(
        auc,
        low,
        high,
        members,
        non_members,
        true_rate_at(0.01),
        true_rate_at(0.001),
        (false, true),
        resampled,
    )


def _wins(rank: Ints, member: Bools) -> Floats:
    """(trials, trials) how often a member of one ranks before a non-member of another; a tie counts half."""
    wins = []
    for ranks, inside in zip(rank, member, strict=True):
        tied = np.bincount(ranks[~inside], minlength=rank.size)
        behind = tied.sum() - tied.cumsum() + tied / 2
        wins.append(behind[rank].sum(axis=1, where=member))
    return np.transpose(wins)


def _interval(
    auc: float,
    resampled: Floats,
    trials: int,
    fewest: int,
) -> tuple[float, float]:
    """Wilson's interval for a share that has the AUC's standard error, with Student's t for the trials.

    The resamples' own percentiles are too narrow for few trials, and have no width at an AUC of 1. Where
    the resamples do not vary, the share is taken to be of the `fewest` members or non-members.
    """
    from scipy.special import stdtrit

    freedom = max(trials - 1, 1)
    variance = float(resampled.var()) * trials / freedom
    spread = max(auc * (1 - auc), 0.0)
    size = spread / variance if min(spread, variance) > 1e-12 else max(fewest, 1)
    pull = float(stdtrit(freedom, 0.975)) ** 2 / size
    middle = (auc + pull / 2) / (1 + pull)
    reach = (pull * spread + pull**2 / 4) ** 0.5 / (1 + pull)
    low, high = np.clip([middle - reach, middle + reach], 0, 1).tolist()
    return min(low, auc), max(high, auc)
