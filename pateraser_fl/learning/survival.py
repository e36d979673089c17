"""The coarse baseline hazard of a schema with a time to event, and the counts from which it is taken."""

import math

import numpy as np

from pateraser_fl.arrays import Floats, Ints

BASELINE_POINTS = 6
EDGES = np.array([float(f"{2 ** (step / 2):.2g}") for step in range(-20, 70)])
"""The ends of public intervals of follow-up, each √2 times the last. Any unit of time fits."""
_COVERED = 0.97
"""The baseline ends with this share of the events: the last few are too few to give a hazard."""


def follow_up_counts(times: Floats, events: Ints) -> Floats:
    """(2, intervals) how many rows were censored, and how many had the event, in each interval of `EDGES`."""
    counts = np.zeros((2, len(EDGES)))
    np.add.at(counts, (events, EDGES[:-1].searchsorted(times)), 1)
    return counts


def rows_at_risk(counts: Floats) -> Floats:
    """(intervals,) from `follow_up_counts`. A row counts half in the interval in which it leaves."""
    leaving = counts.sum(axis=0)
    return leaving[::-1].cumsum()[::-1] - leaving / 2


def coarse_baseline(counts: Floats) -> tuple[Floats, Floats]:
    """Six times that part the events evenly, and the life table's cumulative hazard Λ at each.

    Λ is rounded to one decimal, or to more where it stays under 0.5.

    Args:
        counts: the `follow_up_counts` of all sites together.
    """
    events = counts[1]
    hazard = np.cumsum(events / np.maximum(rows_at_risk(counts), 0.5))
    passed = np.linspace(0, _COVERED * events.sum(), BASELINE_POINTS + 1)[1:]
    at = events.cumsum().searchsorted(passed)
    decimals = math.ceil(math.log10(5 / (hazard[at[-1]] or 1)))
    return EDGES[at], hazard[at].round(max(decimals, 1))


def expected_events(times: Floats, baseline_times: Floats, hazard: Floats) -> Floats:
    """(n,) Λ at each row's time: straight between the baseline's points, from 0, and level after the last."""
    return np.interp(times, np.r_[0, baseline_times], np.r_[0, hazard])
