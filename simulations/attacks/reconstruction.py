"""Rebuilding a patient's values from an attack's raw estimate (`Clue`), scored against guessing without it.

A value is a column of the input, so a category counts once. A number is recovered if the guess is within a
tenth of the population's spread; anything else must be exactly right. Missing values are not scored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pateraser_fl import Rows, Schema
from pateraser_fl.arrays import Bools, Floats
from simulations.attacks.population import Population
from simulations.experiment.intervals import Estimate, estimate

_TOLERANCE = 0.1  # spreads
_MOST_CANDIDATES = 200  # quantiles stand for the values of a column that has more
_TIE = 1e-6  # of values with the same neighbours, the likelier wins
_SHARP = 0.5
"""Spreads. A clue with a smaller error is itself a candidate, since the known patients may lack its value."""
_FREEDOM = 4.0
"""Of the Student's t law taken for a clue's error, which has outliers where a shard clips."""


class Clue(NamedTuple):
    """An attack's raw result.

    Attributes:
        values: (d + c,) one patient's values and class indicators, plus the deviations of the others;
            NaN where the attack has no estimate.
        others: how many other patients left in the same step, and blur the values.
        decided: whether the attack has weighed the population itself, so that `values` is its last word.
    """

    values: Floats
    others: int = 0
    decided: bool = False


@dataclass
class Recovery:
    """Shares recovered, as means over patients with 95% intervals.

    Attributes:
        attack: the name of the one that was used.
        values, label: by the attack.
        guessed_values, guessed_label: by naming the population's likeliest value.
        gain, label_gain: the attack's share less the guess's, patient by patient.
        arrays: those that the regression chose to read, if that was the attack.
    """

    attack: str
    values: Estimate
    guessed_values: Estimate
    gain: Estimate
    label: Estimate
    guessed_label: Estimate
    label_gain: Estimate
    arrays: tuple[str, ...] = ()


class _Field:
    """One column of the input, or the label, which is encoded `at` those places of the known `table`.

    Attributes:
        reach: how far off a guess may be; 0 unless it is a number.
        values, counts: the (v, width) candidates for a guess, and how common each is.
    """

    def __init__(
        self,
        table: Floats,
        at: slice,
        reach: float,
    ) -> None:
        self.at = at
        self.reach = reach
        seen = table[self.is_present(table), at]
        width = seen.shape[1]
        if not len(seen):
            seen = np.zeros((1, width))
        if reach and len(np.unique(seen)) > _MOST_CANDIDATES:
            levels = (np.arange(_MOST_CANDIDATES) + 0.5) / _MOST_CANDIDATES
            seen = np.quantile(seen, levels, axis=0, method="nearest")
        self.values, self.counts = np.unique(seen, axis=0, return_counts=True)
        if not reach:  # a category that the known patients lack is rare, not impossible
            self.values = np.vstack([self.values, np.eye(width + 1, width)])
            self.counts = np.append(self.counts, [0.1] * (width + 1))

    def is_present(self, table: Floats) -> Bools:
        return np.logical_not(np.isnan(table[:, self.at]).any(axis=1))

    def is_right(self, guesses: Floats, truth: Floats) -> Bools:
        return np.all(np.abs(guesses - truth) <= self.reach, axis=-1)

    def decode(self, told: Floats, errors: Floats) -> Floats:
        """The value most likely to count as right, for (n, width) clues with errors of that usual size."""
        with np.errstate(over="ignore", invalid="ignore"):
            misfit = np.square((self.values - told[:, None]) / errors[:, None])
        misfit = np.log1p(np.nan_to_num(misfit) / _FREEDOM).sum(axis=2)
        clues = told[:, 0]
        sharp = np.isfinite(clues) & (errors[:, 0] < _SHARP * self.reach / _TOLERANCE)
        least = np.where(sharp, 0.0, misfit.min(axis=1))
        misfit -= least[:, None]
        weights = self.counts * np.exp(-(_FREEDOM + 1) / 2 * misfit)
        if not self.reach:
            return self.values[weights.argmax(axis=1)]

        # A number's candidate, or a sharp clue itself, wins with the most weight within reach.
        near = self.is_right(self.values, self.values[:, None])
        near_clue = self.is_right(self.values, told[:, None])
        clue_weights = sharp * self.counts.min() / 2
        totals = weights @ near + near_clue * clue_weights[:, None] + _TIE * weights
        clue_totals = (weights * near_clue).sum(axis=1) + (1 + _TIE) * clue_weights
        clue_wins = sharp & (clue_totals > totals.max(axis=1))
        guesses = self.values[totals.argmax(axis=1)]
        guesses[clue_wins] = told[clue_wins]
        return guesses


class Decoder:
    """Weighs clues against the `known` population, and scores the guesses that follow.

    Attributes:
        mean, spread: (d + c,) of the population, in the form of a clue.
        no_clue: what an attack has on a patient that it cannot reach. It leads to the population's guess.
    """

    def __init__(self, known: Population, schema: Schema) -> None:
        self.known = known
        self.n_classes = len(schema.classes)
        table = self.truth(known.rows)
        shares = (table == 1).mean(axis=0)
        self.mean = np.append(known.centre, shares[-self.n_classes :])
        self.spread = np.append(known.spread, [0.5] * self.n_classes)
        self.no_clue = Clue(self.mean * np.nan)
        is_binary = np.append(known.binary, [True] * self.n_classes)
        binomial = shares * (1 - shares)
        self._variance = np.where(is_binary, binomial.clip(0.01), self.spread**2)

        self._columns = []
        for column, span in schema.spans:
            reach = _TOLERANCE * self.spread[span.start] if column.kind == "number" else 0
            self._columns.append(_Field(table, span, reach))
        self._fields = [*self._columns, _Field(table, slice(-self.n_classes, None), 0)]

    def truth(self, rows: Rows) -> Floats:
        """(n, d + c) rows in the form of a clue."""
        return np.hstack([rows.features, np.eye(self.n_classes)[rows.labels]])

    def deviations(self, rows: Floats) -> Floats:
        """Rows in the form of a clue, as spreads from the population's mean."""
        return (rows - self.mean) / self.spread

    def error_scale(self, clues: Sequence[Clue], truth: Floats) -> Floats:
        """(d + c,) the usual error of clues whose `truth` is known; infinite for a column that they lack."""
        told = np.reshape([clue.values for clue in clues], truth.shape)
        usual = []
        for errors in np.abs(told - truth).T:
            known = errors[~np.isnan(errors)]
            usual.append(np.quantile(known, 0.7) if len(known) else np.inf)
        return np.maximum(usual, 0.01 * self.spread)

    def recovered(
        self,
        clues: Sequence[Clue],
        scale: Floats,
        truth: Floats,
    ) -> float:
        """How many values are recovered, with the label as one more. An attack is chosen by this."""
        values, label = self._score(clues, scale, truth)
        return float(np.sum(values * len(self._columns) + label))

    def recovery(
        self,
        attack: str,
        clues: Sequence[Clue],
        scale: Floats,
        truth: Floats,
    ) -> Recovery:
        """Score an attack's clues, whose `error_scale` is `scale`, on the patients `truth`."""
        values, label = self._score(clues, scale, truth)
        guessed_values, guessed_label = self._score([self.no_clue], scale, truth)
        return Recovery(
            attack,
            _mean(values),
            _mean(guessed_values),
            _mean(values - guessed_values),
            _mean(label),
            _mean(guessed_label),
            _mean(label - guessed_label),
        )

    def likeliest(self, weights: Floats, rows: Rows) -> list[Clue]:
        """For each row of (t, n) weights on n known `rows`, the values that would be right most often."""
        table = self.truth(rows)
        best = []
        for field in self._fields:
            right = field.is_right(field.values, table[:, None, field.at])
            chances = weights @ right.astype(float)
            best.append(field.values[chances.argmax(axis=1)])
        return [Clue(values, decided=True) for values in np.hstack(best)]

    def _score(
        self,
        clues: Sequence[Clue],
        scale: Floats,
        truth: Floats,
    ) -> tuple[Floats, Floats]:
        """Each patient's share of values recovered, and whether their label was."""
        told, others, decided = map(np.array, zip(*clues, strict=True))
        errors = np.sqrt(scale**2 + others[:, None] * self._variance)
        right = []
        for field in self._fields:
            at = field.at
            guesses = field.decode(told[:, at], errors[:, at])
            guesses[decided] = told[decided, at]
            right.append(field.is_right(guesses, truth[:, at]))
        *values, label = right
        present = sum(field.is_present(truth) for field in self._columns)
        return np.sum(values, axis=0) / np.maximum(present, 1), label.astype(float)


def _mean(shares: Floats) -> Estimate:
    return estimate(shares.tolist()) or Estimate(0.0, None, None, 0)
