"""The one place that turns the measures of forgetting into a verdict.

A model is judged against what retraining gives: the mean and the spread of several retrainings from other
starting weights. Each function takes the records of one method, one for each seed.
"""

import math
from enum import StrEnum

import numpy as np
from scipy.special import fdtri, stdtrit

from pateraser_fl.arrays import Floats
from simulations.experiment.forgetting import SIDE_BY_SIDE
from simulations.experiment.records import Records

EVIDENCE = (
    "plant",
    "relearning",
    "probe",
    "membership_auc",
    "forget_accuracy",
    "matching_accuracy",
)
"""The measures that decide whether a method forgot."""
UTILITY = ("staying_accuracy", "staying_auroc")
"""Those that decide whether it harmed the model."""

_COVERAGE = 0.99
"""Of further retrainings, the share within `_reach`: about 95% over all the `EVIDENCE`."""
_CONFIDENCE = 0.95
_SMALLEST_EFFECT = 0.05
"""A signal or a harm of under five points is not called one, however steady."""
_NEGLIGIBLE = 0.1
"""The share of the signal that may remain where retrainings hardly vary."""


class Judgement(StrEnum):
    """What became of a request, the gravest first."""

    HARMED = "harmed"
    DID_NOT_FORGET = "did not forget"
    INCONCLUSIVE = "inconclusive"
    FORGOT = "forgot"


def verdict_of(records: Records) -> Judgement | None:
    """The method's verdict. None if it had nothing to forget."""
    matches = records.always("matches_retraining")
    if matches is None:
        return None
    if matches:
        return Judgement.FORGOT
    if any(_is_harmed(records, measure) for measure in UTILITY):
        return Judgement.HARMED
    readings = {judge(records, measure) for measure in EVIDENCE}
    if Judgement.DID_NOT_FORGET in readings:
        return Judgement.DID_NOT_FORGET
    return Judgement.FORGOT if Judgement.FORGOT in readings else Judgement.INCONCLUSIVE


def judge(records: Records, measure: str) -> Judgement | None:
    """What one measure says about forgetting. None if it was not taken.

    The signal is how far the untouched model lies from the retrainings. A method forgot if its gap is one
    that retrainings have too, and a test of equivalence puts that gap below half the signal.
    """
    runs = _telling_runs(records, measure)
    if not runs:
        return None
    signal = _deviations(runs, measure, "untouched").mean()
    smallest = _SMALLEST_EFFECT
    if measure != "plant":  # which only counts if it is stronger in the original
        signal = abs(signal)
        smallest = max(smallest, 1 / math.sqrt(min(runs.values("forgotten_rows"))))
    reach, doubt = _reach(runs, measure)
    if signal <= max(reach, smallest):
        return Judgement.INCONCLUSIVE
    if runs.always("matches_retraining"):
        return Judgement.FORGOT
    if not runs.distinct(f"{measure}_noise"):
        return Judgement.INCONCLUSIVE

    gap = _size(_deviations(runs, measure, "unlearned"))
    if gap > max(reach, _NEGLIGIBLE * signal):
        return Judgement.DID_NOT_FORGET
    return Judgement.FORGOT if gap + doubt < signal / 2 else Judgement.INCONCLUSIVE


def inconclusive_measures(records: Records) -> list[str]:
    """Those of `SIDE_BY_SIDE` that cannot show forgetting in these records."""
    return [name for name in SIDE_BY_SIDE if judge(records, name) is Judgement.INCONCLUSIVE]


def _is_harmed(records: Records, measure: str) -> bool:
    """Whether the model is clearly worse than retraining, and than it was before."""
    runs = _telling_runs(records, measure)
    if not runs:
        return False
    unlearned = _deviations(runs, measure, "unlearned")
    untouched = _deviations(runs, measure, "untouched")
    loss = np.minimum(untouched, 0) - unlearned
    reach, _ = _reach(runs, measure)
    return bool(loss.mean() > max(reach, _SMALLEST_EFFECT))


def _telling_runs(records: Records, measure: str) -> Records:
    """The runs that took the measure. Those that match retraining must not dilute the others."""
    taken = Records([record for record in records if record[f"{measure}_gap"] is not None])
    return taken.where(matches_retraining=False) or taken


def _deviations(runs: Records, measure: str, model: str) -> Floats:
    """For each run, how far that model's measure lies above the retrainings' mean."""
    values = np.array(runs.values(f"{measure}_{model}"), float)
    return values - runs.values(f"{measure}_reference")


def _reach(runs: Records, measure: str) -> tuple[float, float]:
    """How large a gap a further retraining may have, and how far the retrainings' mean may be off.

    With one seed, the first is Student's prediction interval. Both are 0 without several retrainings.
    """
    spreads = [spread for spread in runs.values(f"{measure}_noise") if spread is not None]
    if not spreads:
        return 0.0, 0.0
    spread = _size(np.array(spreads))
    retrainings = sum(runs.values("retrainings"))
    freedom = retrainings - len(runs)
    variance_ratio = (1 + len(runs) / retrainings) * fdtri(len(runs), freedom, _COVERAGE)
    doubt = stdtrit(freedom, _CONFIDENCE) * spread / math.sqrt(retrainings)
    return spread * math.sqrt(variance_ratio), doubt


def _size(values: Floats) -> float:
    """The root mean square, in which opposite gaps do not cancel."""
    return math.sqrt(np.square(values).mean())
