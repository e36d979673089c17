"""From a server's clue to a guess at each of a patient's values, scored against guessing without the clue.

A value is a column of the input, so a category counts once. A number is recovered if the guess is within a
tenth of the population's spread; anything else must be exactly right. Missing values are not scored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.rows import Rows
from simulations.attacks.population import Population
from simulations.attacks.server import Clue
from simulations.comparison.intervals import Estimate, estimate

TOLERANCE = 0.1
_MOST_CANDIDATES = 200
_SHARP = 0.5
"""Spreads. A clue with a smaller error is itself a candidate, since the known patients may lack its value."""
_FREEDOM = 4.0
"""Of the Student's t law taken for a clue's error, which has outliers where a shard clips."""


@dataclass(frozen=True)
class Recovery:
    """Shares recovered, as means over patients with 95% intervals.

    Attributes:
        attack: the one of `ATTACKS` that was used.
        values, label: by the attack.
        guessed_values, guessed_label: by naming the population's likeliest value.
        gain: `values` less `guessed_values`, patient by patient.
    """

    attack: str
    values: Estimate
    guessed_values: Estimate
    gain: Estimate
    label: Estimate
    guessed_label: Estimate


class _Field(NamedTuple):
    """One column of the input, or the label: where it is encoded, and its values in the population."""

    at: slice
    is_number: bool
    values: Floats
    counts: Floats


class Decoder:
    """Weighs a clue against the population, and names the value most likely to count as recovered."""

    def __init__(self, known: Population, schema: Schema) -> None:
        self._n_classes = len(schema.classes)
        self._spread = np.concatenate([known.spread, np.full(self._n_classes, 0.5)])
        table, self._fields, start = self.truth(known.rows), [], 0
        widths = [(len(column.feature_names), column.kind == "number") for column in schema.columns]
        for width, is_number in (*widths, (self._n_classes, False)):
            if width:
                at, start = slice(start, start + width), start + width
                self._fields.append(_field(table[:, at], at, is_number))
        coded = np.concatenate([known.binary, np.ones(self._n_classes, bool)])
        ones = (table == 1).mean(axis=0)
        self._variance = np.where(coded, (ones * (1 - ones)).clip(0.01), np.square(self._spread))

    def truth(self, rows: Rows) -> Floats:
        """(n, d + c) rows in the form of a clue."""
        return np.column_stack([rows.features, rows.labels[:, None] == np.arange(self._n_classes)])

    def error_scale(self, clues: Sequence[Clue | None], truth: Floats) -> Floats:
        """(d + c,) an attack's usual error, from shadow erasures whose truth the attacker knows."""
        errors = [np.abs(clue.values - row) for clue, row in zip(clues, truth, strict=True) if clue]
        if not errors:
            return self._spread
        return np.maximum(np.quantile(np.nan_to_num(errors), 0.7, axis=0), 0.01 * self._spread)

    def recovery(self, attack: str, clues: Sequence[Clue | None], scale: Floats, truth: Floats) -> Recovery:
        """Score the patients `truth`. For one without a clue, the attack is the population's guess."""
        guess = self.decode(None, scale)
        found = np.array([guess if clue is None else self.decode(clue, scale) for clue in clues])
        (values, label), (guessed, guessed_label) = self._score(found, truth), self._score(guess, truth)
        shares = (values, guessed, values - guessed, label, guessed_label)
        return Recovery(
            attack, *(estimate(share.tolist()) or Estimate(0.0, None, None, 0) for share in shares)
        )

    def decode(self, clue: Clue | None, scale: Floats) -> Floats:
        """(d + c,) the best guess at a patient."""
        best = np.empty(len(self._spread))
        for at, is_number, values, counts in self._fields:
            weights = counts
            if clue is not None:
                width = np.sqrt(np.square(scale[at]) + clue.others * self._variance[at])
                if is_number and width[0] < _SHARP * self._spread[at][0]:
                    values, counts = np.vstack([values, clue.values[at]]), np.append(counts, counts.min() / 2)
                with np.errstate(over="ignore"):
                    misfit = np.log1p(np.square((values - clue.values[at]) / width) / _FREEDOM).sum(axis=1)
                weights = counts * np.exp(-(_FREEDOM + 1) / 2 * (misfit - misfit.min()))
            if is_number:
                weights = _within(values[:, 0], weights, TOLERANCE * self._spread[at][0]) + 1e-6 * weights
            best[at] = values[np.argmax(weights)]
        return best

    def _score(self, found: Floats, truth: Floats) -> tuple[Floats, Floats]:
        """Each patient's share of values recovered, and whether their label was."""
        right = []
        for at, is_number, _, _ in self._fields:
            allowed = TOLERANCE * self._spread[at] if is_number else 0.0
            right.append((np.abs(found[..., at] - truth[:, at]) <= allowed).all(axis=1))
        present = sum(~np.isnan(truth[:, field.at]).any(axis=1) for field in self._fields[:-1])
        return np.sum(right[:-1], axis=0) / np.maximum(present, 1), right[-1].astype(float)


def _within(values: Floats, weights: Floats, reach: float) -> Floats:
    """For each value, the total weight of those within `reach` of it."""
    order = np.argsort(values)
    ordered, passed = values[order], np.append(0.0, weights[order].cumsum())
    return (
        passed[ordered.searchsorted(values + reach, "right")] - passed[ordered.searchsorted(values - reach)]
    )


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
