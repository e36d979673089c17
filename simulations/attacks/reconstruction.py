"""Rebuilding a patient's values from an attack's raw estimate (`Clue`), scored against guessing without it.

A value is a column of the input, so a category counts once. A number is recovered if the guess is within a
tenth of the population's spread; anything else must be exactly right. Missing values are not scored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.rows import Rows
from simulations.attacks.population import Population
from simulations.experiment.intervals import Estimate, estimate

TOLERANCE = 0.1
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
    others: int
    decided: bool = False


@dataclass(frozen=True)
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


class _Field(NamedTuple):
    """One column of the input, or the label: where it is encoded, and its values in the population."""

    at: slice
    is_number: bool
    values: Floats
    counts: Floats


class Decoder:
    """Weighs a clue against the population, and names the value most likely to count as recovered.

    Attributes:
        mean, spread: (d + c,) of the population, in the form of a clue.
    """

    def __init__(self, known: Population, schema: Schema) -> None:
        self.n_classes = len(schema.classes)
        self.spread = np.concatenate([known.spread, np.full(self.n_classes, 0.5)])
        table, self._fields, start = self.truth(known.rows), [], 0
        widths = [(len(column.feature_names), column.kind == "number") for column in schema.columns]
        for width, is_number in (*widths, (self.n_classes, False)):
            if width:
                at, start = slice(start, start + width), start + width
                self._fields.append(_field(table[:, at], at, is_number))
        self.mean = np.concatenate([known.centre, table[:, -self.n_classes :].mean(axis=0)])
        coded = np.concatenate([known.binary, np.ones(self.n_classes, bool)])
        ones = (table == 1).mean(axis=0)
        self._variance = np.where(coded, (ones * (1 - ones)).clip(0.01), np.square(self.spread))

    def truth(self, rows: Rows) -> Floats:
        """(n, d + c) rows in the form of a clue."""
        return np.column_stack([rows.features, rows.labels[:, None] == np.arange(self.n_classes)])

    def deviations(self, rows: Floats) -> Floats:
        return (rows - self.mean) / self.spread

    def error_scale(self, clues: Sequence[Clue | None], truth: Floats) -> Floats:
        """(d + c,) an attack's usual error, from shadow erasures whose truth the attacker knows.

        It is infinite for a column that the attack never estimates.
        """
        errors = [np.abs(clue.values - row) for clue, row in zip(clues, truth, strict=True) if clue]
        if not errors:
            return self.spread
        known = [column[~np.isnan(column)] for column in np.transpose(errors)]
        usual = [np.quantile(column, 0.7) if len(column) else np.inf for column in known]
        return np.maximum(usual, 0.01 * self.spread)

    def share(self, clues: Sequence[Clue | None], scale: Floats, truth: Floats) -> float:
        """The share recovered, with the label as one more value: the figure by which an attack is chosen."""
        values, label = self._score(self.decode(clues, scale), truth)
        return float(
            (values * (len(self._fields) - 1) + label).sum() / max(len(self._fields) * len(truth), 1)
        )

    def recovery(self, attack: str, clues: Sequence[Clue | None], scale: Floats, truth: Floats) -> Recovery:
        """Score the patients `truth`. For one without a clue, the attack is the population's guess."""
        guess, found = self.decode([None], scale), self.decode(clues, scale)
        (values, label), (guessed, guessed_label) = self._score(found, truth), self._score(guess, truth)

        def mean(shares: Floats) -> Estimate:
            return estimate(shares.tolist()) or Estimate(0.0, None, None, 0)

        return Recovery(
            attack,
            values=mean(values),
            guessed_values=mean(guessed),
            gain=mean(values - guessed),
            label=mean(label),
            guessed_label=mean(guessed_label),
            label_gain=mean(label - guessed_label),
        )

    def likeliest(self, weights: Floats, rows: Rows) -> list[Clue]:
        """For each row of (t, n) weights on n known `rows`, the values that would be right most often."""
        table = self.truth(rows)
        best = np.empty((len(weights), table.shape[1]))
        for field in self._fields:
            right = self._is_right(field, field.values, table[:, None, field.at])
            best[:, field.at] = field.values[(weights @ right.astype(float)).argmax(axis=1)]
        return [Clue(values, 0, decided=True) for values in best]

    def decode(self, clues: Sequence[Clue | None], scale: Floats) -> Floats:
        """(n, d + c) the best guess at each patient."""
        nothing = Clue(np.full(len(scale), np.nan), 0)
        told = np.array([(clue or nothing).values for clue in clues]).reshape(len(clues), len(scale))
        others = np.array([(clue or nothing).others for clue in clues])
        widths, best = np.sqrt(np.square(scale) + others[:, None] * self._variance), np.empty(told.shape)
        for at, is_number, values, counts in self._fields:
            with np.errstate(over="ignore", invalid="ignore"):
                errors = np.square((values - told[:, None, at]) / widths[:, None, at])
            misfit = np.log1p(np.nan_to_num(errors) / _FREEDOM).sum(axis=2)
            sharp = (
                is_number
                & (widths[:, at.start] < _SHARP * self.spread[at.start])
                & np.isfinite(told[:, at.start])
            )
            least = np.where(sharp, 0.0, misfit.min(axis=1))
            weights = counts * np.exp(-(_FREEDOM + 1) / 2 * (misfit - least[:, None]))
            if is_number:
                own = told[:, at.start], sharp * counts.min() / 2
                best[:, at.start] = _likeliest(values[:, 0], weights, *own, TOLERANCE * self.spread[at.start])
            else:
                best[:, at] = values[weights.argmax(axis=1)]
        decided = np.array([(clue or nothing).decided for clue in clues], bool)
        return np.where(decided[:, None], told, best)

    def _is_right(self, field: _Field, found: Floats, truth: Floats) -> Bools:
        allowed = TOLERANCE * self.spread[field.at] if field.is_number else 0.0
        return np.all(np.abs(found - truth) <= allowed, axis=-1)

    def _score(self, found: Floats, truth: Floats) -> tuple[Floats, Floats]:
        """Each patient's share of values recovered, and whether their label was."""
        right = [self._is_right(field, found[:, field.at], truth[:, field.at]) for field in self._fields]
        present = sum(~np.isnan(truth[:, field.at]).any(axis=1) for field in self._fields[:-1])
        return np.sum(right[:-1], axis=0) / np.maximum(present, 1), right[-1].astype(float)


def _likeliest(values: Floats, weights: Floats, own: Floats, own_weights: Floats, reach: float) -> Floats:
    """For each row of (n, v) weights, the one of the values and its `own` with most weight within reach."""
    near, near_own = (np.abs(values - one[:, None]) <= reach for one in (values, own))
    totals = weights @ near + near_own * own_weights[:, None] + _TIE * weights
    own_totals = (weights * near_own).sum(axis=1) + (1 + _TIE) * own_weights
    return np.where((own_weights > 0) & (own_totals > totals.max(axis=1)), own, values[totals.argmax(axis=1)])


def _field(table: Floats, at: slice, is_number: bool) -> _Field:
    seen = table[~np.isnan(table).any(axis=1)]
    values, counts = np.unique(
        seen if len(seen) else np.zeros((1, table.shape[1])), axis=0, return_counts=True
    )
    if is_number and len(values) > _MOST_CANDIDATES:
        levels = (np.arange(_MOST_CANDIDATES) + 0.5) / _MOST_CANDIDATES
        values, counts = np.unique(
            np.quantile(seen, levels, axis=0, method="nearest"), axis=0, return_counts=True
        )
    weights = counts.astype(float)
    if not is_number:  # a category that the known patients lack is rare, not impossible
        unseen = np.vstack([np.eye(table.shape[1]), np.zeros(table.shape[1])])
        values, weights = np.vstack([values, unseen]), np.append(weights, np.full(len(unseen), 0.1))
    return _Field(at, is_number, values, weights)
