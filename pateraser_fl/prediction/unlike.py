"""Whether a patient is unlike everyone stored. Each column counts, however little the metric weighs it."""

import math

import numpy as np

from pateraser_fl.arrays import Floats, Texts
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.prediction.curve import Ask
from pateraser_fl.prediction.voters import Voters, column_values

_ROWS_A_NUMBER = 400
"""Among so many rows a number column, one ordinary patient in 200 lies beyond the range of some column."""
_MOST_STRAYS = 5
"""A large table must hold so many rows like the patient, since fewer may be typing errors."""


def unlike_stored(model: Model, voters: Rows, queries: Floats, schema: Schema) -> Texts:
    """For each of the (q, d) encoded rows, the reason why those voters can give it no risk, or ""."""
    ask = Voters(model, voters, schema, None).answer
    return counted_unlike(ask, model, queries, schema, len(voters), len(queries) + 1)


def counted_unlike(
    ask: Ask, model: Model, queries: Floats, schema: Schema, n_rows: int, step: int
) -> Texts:
    """`unlike_stored` from whoever answers for that many rows, `step` queries at a time.

    A category must be shared. A number needs rows at or below it and rows at or above it, within reach.
    A small table's range is too narrow, and gets the margin by which an exponential tail would grow.
    """
    numbers = np.array([[column.kind == "number"] for column in schema.columns])
    ample = _ROWS_A_NUMBER * max(numbers.sum(), 1)
    enough = np.clip(n_rows // ample, 1, _MOST_STRAYS)
    values = column_values(queries, schema)
    centre, spread = np.split(column_values(np.array([model.centre, model.spread]), schema), 2, 1)
    distance = numbers * np.abs(values - centre)
    margin = distance * max(1 - math.log(n_rows) / math.log(ample), 0)
    reach = distance + 2 * numbers * spread
    low = np.stack([values - reach, values - margin], axis=1)
    high = np.stack([values + margin, values + reach], axis=1)
    counts = np.zeros(low.shape, np.int64)
    for start in range(0, len(queries), step):
        block = np.s_[:, :, start : start + step]
        counts[block] = ask(
            "by_value", low[block].shape, low=low[block], high=high[block], enough=enough
        )
    unlike = (counts.min(axis=1) < enough) & ~np.isnan(values)
    texts = np.array(
        [f"unlike the stored patients in {one.name}" for one in schema.columns], object
    )
    reasons = np.where(unlike.any(axis=0), texts[unlike.argmax(axis=0)], "")
    return np.where(schema.have_values(queries), reasons, "without any value")
