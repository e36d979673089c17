"""How often an outcome was observed, from counts by period of follow-up and class.

Without a time there is one period. With one, class 1 is the event, and class 0 ends follow-up without it.
"""

import math
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.learning.survival import EDGES


class Share(NamedTuple):
    """The share of patients who have an outcome, and its 95% interval."""

    risk: float
    low: float
    high: float


def chosen_horizon(schema: Schema, horizon: float | None = None) -> float | None:
    """The time by which risks are given; None without a time.

    The default is a round time by which up to four fifths of the events fell. It comes from the schema's
    baseline, so that no erasure moves it.
    """
    if horizon is None:
        if not schema.time:
            return None
        return float(EDGES[np.less(EDGES, schema.baseline[-2][0])].max(initial=EDGES[0]))
    if not schema.time:
        raise InputError("A horizon needs a time to event; name its column with --time.")
    if not 0 < horizon < math.inf:
        raise InputError(f"The horizon must be a time above 0, got {horizon:g}.")
    return horizon


def kaplan_meier(events: Bools, times: Floats | None = None, horizon: float | None = None) -> Share:
    """The share of (n,) rows that have the event by the horizon; without times, their plain share."""
    if not len(events):
        return Share(math.nan, 0.0, 1.0)
    periods = np.zeros(len(events), int)
    if times is not None and horizon is not None:
        events = events & (times <= horizon)
        _, periods = np.unique(times.clip(max=horizon), return_inverse=True)
    counts = np.zeros((periods.max() + 1, 2), int)
    np.add.at(counts, (periods, events.astype(int)), 1)
    return Share(*(float(part[1]) for part in observed_shares(counts)))


def period_outcomes(counts: Ints) -> Ints:
    """From (..., periods, c) rows by their last period, each period's outcomes: class 0 also lasted it."""
    leaving = counts.sum(axis=-1)
    outcomes = counts.copy()
    outcomes[..., 0] += leaving.sum(axis=-1, keepdims=True) - leaving.cumsum(axis=-1)
    return outcomes


def uncensored(counts: Ints) -> Ints:
    """(..., 1) the rows whose outcome at the end is known, of (..., periods, c) counts."""
    return counts.sum(axis=(-2, -1))[..., None] - counts[..., :-1, 0].sum(axis=-1, keepdims=True)


def accumulated(hazards: Floats) -> Floats:
    """(..., c) each class's chance by the end, from its (..., periods, c) chance within each period."""
    lasting = hazards[..., 0].cumprod(axis=-1)
    later = hazards[..., 1:, :] * lasting[..., :-1, None]
    shares = hazards[..., 0, :] + later.sum(axis=-2)
    shares[..., 0] = lasting[..., -1]
    return shares


def observed_shares(counts: Ints) -> tuple[Floats, Floats, Floats]:
    """Kaplan and Meier's (..., c) shares from (..., periods, c) counts, and the ends of their 95% intervals.

    Those are Wilson's, for as many uncensored rows as would give Greenwood's variance; at a share of 0 or 1,
    for the rows whose outcome is known.
    """
    outcomes = period_outcomes(counts)
    at_risk = outcomes.sum(axis=-1)
    events = at_risk - outcomes[..., 0]
    hazards = outcomes / at_risk[..., None].clip(1)
    hazards[..., 0] += at_risk == 0
    shares = accumulated(hazards)
    spared = shares[..., :1]
    variance = spared * (events / (at_risk * outcomes[..., 0]).clip(1)).sum(axis=-1, keepdims=True)
    size = np.where(variance > 0, (1 - spared) / variance.clip(1e-300), uncensored(counts))
    return shares, *wilson_interval(shares * size, size)


def wilson_interval(events: Ints | Floats, total: Ints | Floats) -> tuple[Floats, Floats]:
    """The 95% interval of a share (Wilson, 1927); from 0 to 1 where the total is 0."""
    z = 1.96
    middle = (events + z**2 / 2) / (total + z**2)
    variance = events * (total - events) / np.where(total > 0, total, 1)
    half = z * np.sqrt(variance + z**2 / 4) / (total + z**2)
    return np.maximum(middle - half, 0), np.minimum(middle + half, 1)
