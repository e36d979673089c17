"""A patient's risk: a smooth curve on the learned score, corrected by the most similar patients.

Each site counts its rows within a public ladder of radii. The smallest radius that holds enough rows over all
sites is chosen, and each site then counts the outcomes within it, and how many the curve expects there.
A category with fewer rows than that would be outvoted, so where it contradicts the curve it votes alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.outcomes import (
    accumulated,
    chosen_horizon,
    period_outcomes,
    uncensored,
    wilson_interval,
)
from pateraser_fl.prediction.curve import Ask, bin_edges, fit_curve
from pateraser_fl.prediction.voters import LADDER, Voters, cell_shape

_FEWEST_VOTERS = 50
"""With fewer, chance moves a share by more than seven points."""
_QUERIES_A_BLOCK = 2**13
"""The counts by radius of so many queries take 25 MB."""
_UNIT = 2**24
"""Expected outcomes are counted in so many parts of one, so that their sum is the same in any order."""
_CURVE_VOTERS = 20
"""The curve counts for so many voters, unless they contradict it. One more keeps a risk off 0 and 1."""
_CHANCE_MISFIT = 4
_CLEAR_MISFIT = 7
"""Chance gives a larger χ² five times in a hundred, and once."""
_CODES = range(10)
"""Values that mark a category: an indicator's, or the grades of a scale."""


@dataclass(frozen=True, eq=False)
class Risks:
    """For q patients and c classes, the chance of each class; with a time, of the event by the horizon.

    Attributes:
        probabilities: (q, c).
        counts: (q, periods, c) the similar rows, by their last period of follow-up and their class.
        stored: (periods, c) the same of all rows that could vote.
        doubt: (c,) the variance of the log odds that comes from learning a slope for each column.
    """

    probabilities: Floats
    counts: Ints
    stored: Ints
    doubt: Floats
    horizon: float | None

    @property
    def votes(self) -> Ints:
        """(q, c) how many of the similar rows have each class."""
        return self.counts.sum(axis=1)

    @property
    def interval(self) -> tuple[Floats, Floats]:
        """(q, c) the ends of a 95% interval: Wilson's for the uncensored voters, widened by `doubt`."""
        known = uncensored(self.counts)
        size = known / (1 + known * self.doubt * self.probabilities * (1 - self.probabilities))
        return wilson_interval(self.probabilities * size, size)

    def require_follow_up(self) -> None:
        """Raise `InputError` if no row was followed up to the horizon."""
        if self.horizon and not self.stored[-1].any():
            raise InputError(
                f"No patient was followed up to the horizon of {self.horizon:g}; give an earlier one."
            )


def enough_voters(class_rows: Ints) -> int:
    """2√(N / (4p(1 − p))) for N rows and the rarest class's share p; at least 50, and at most N/8.

    A rarer outcome needs more voters for the same precision, and more than N/8 are no longer similar.
    """
    total = int(class_rows.sum())
    rarest = min(class_rows[class_rows > 0].min() / total, 0.5)
    wanted = round(math.sqrt(total / (rarest * (1 - rarest))))
    wanted = max(wanted, _FEWEST_VOTERS)
    return max(1, min(wanted, total // 8))


def predict_risks(
    model: Model,
    voters: Rows,
    queries: Floats,
    schema: Schema,
    horizon: float | None = None,
    advance: Callable[[int], None] | None = None,
) -> Risks:
    """The risks from rows at hand. Counts add up, so they equal those from sites that hold the rows.

    Args:
        queries: (q, d) encoded rows.
        horizon: see `chosen_horizon`.
        advance: called with the number of queries done, after each block.
    """
    horizon = chosen_horizon(schema, horizon)
    ask = Voters(model, voters, schema, horizon).answer
    return counted_risks(ask, model, queries, schema, horizon, advance)


def counted_risks(
    ask: Ask,
    model: Model,
    queries: Floats,
    schema: Schema,
    horizon: float | None,
    advance: Callable[[int], None] | None = None,
    step: int = _QUERIES_A_BLOCK,
) -> Risks:
    """`predict_risks` from whoever answers, for `step` queries at a time."""
    n_periods, n_classes = cell_shape(schema)
    curve = fit_curve(ask, model, (n_periods, n_classes))
    class_rows = curve.counts.sum(axis=0)
    if not class_rows.any():
        raise TrainingError("The sites that have opted in hold no patient; opt in further sites.")
    enough = enough_voters(class_rows)
    fixed = {
        "enough": enough,
        "directions": curve.directions,
        "edges": bin_edges(curve.middles),
        "expected": np.ceil(_UNIT * curve.expected).repeat(n_classes, axis=2),
    }
    tallies = np.zeros((len(queries), n_periods + 1, n_classes), np.int64)
    for start in range(0, len(queries), step):
        block = queries[start : start + step]
        within = ask("by_radius", (len(block), len(LADDER)), queries=block, enough=enough)
        radii = (within[:, :-1] < enough).sum(axis=1)
        shape = (len(block), tallies[0].size)
        found = ask("within_radius", shape, queries=block, radii=radii, **fixed)
        tallies[start : start + step] = found.reshape(len(block), -1, n_classes)
        if advance:
            advance(len(block))
    if curve.weight and not schema.shape:
        _let_categories_vote(tallies, ask, queries, fixed)
    counts = tallies[:, :-1]

    # The odds of each class move by what the voters had over what the curve expects of them.
    observed, expected, misfit = _against_curve(tallies)
    trust = curve.weight * _CURVE_VOTERS / (misfit / _CHANCE_MISFIT).clip(1)
    factors = uncensored(counts) * observed / expected + trust + 1
    hazards = _shares(curve.hazards(model.transform(queries)) * factors[:, None])
    doubt = len(model.centre) / (class_rows * (1 - _shares(class_rows))).clip(1)
    return Risks(accumulated(hazards), counts, curve.counts, doubt, horizon)


def _let_categories_vote(tallies: Ints, ask: Ask, queries: Floats, fixed: dict[str, Any]) -> None:
    """Give a query the tallies of its rare category, if that contradicts the curve more than its voters."""
    categories = np.argwhere(np.transpose([(queries == code).any(axis=0) for code in _CODES]))
    fewest = _FEWEST_VOTERS * (tallies.shape[2] - 1)
    if not len(categories) or fixed["enough"] <= fewest:
        return
    found = ask("by_category", (len(categories), tallies[0].size), categories=categories, **fixed)
    found = found.reshape(-1, *tallies.shape[1:])
    sizes = found[:, :-1].sum(axis=(1, 2))
    known = uncensored(found[:, :-1]).ravel()
    misfits = _against_curve(found)[2].ravel()
    to_beat = _against_curve(tallies)[2].ravel().clip(_CLEAR_MISFIT)
    for at in np.flatnonzero((fewest <= known) & (sizes < fixed["enough"])):
        feature, value = categories[at]
        outvoted = (queries[:, feature] == value) & (misfits[at] > to_beat)
        tallies[outvoted] = found[at]
        to_beat[outvoted] = misfits[at]


def _against_curve(tallies: Ints) -> tuple[Floats, Floats, Floats]:
    """The (n, c) shares that were observed and expected, and (n, 1) Pearson's χ² a degree of freedom."""
    outcomes = period_outcomes(tallies[:, :-1]).sum(axis=1)
    expected = _shares(tallies[:, -1] + 1)
    due = expected * outcomes.sum(axis=1, keepdims=True)
    misfit = (np.square(outcomes - due) / (due + 0.5)).sum(axis=1, keepdims=True)
    return _shares(outcomes), expected, misfit / (outcomes.shape[1] - 1)


def _shares(amounts: Ints | Floats) -> Floats:
    return amounts / amounts.sum(axis=-1, keepdims=True).clip(1e-300)
