"""Whether the patients who remain would give the schema that all of them gave.

A retraining keeps the schema, so equality with it says nothing about what the schema remembers.
"""

from collections.abc import Sequence

import numpy as np

from pateraser_fl import Cohort, Schema, Settings
from pateraser_fl.arrays import Bools
from pateraser_fl.data.infer.kinds import MIN_PATIENTS
from pateraser_fl.data.spelling import listed


def schema_changes(table: Cohort, stays: Bools, settings: Settings) -> tuple[str, ...]:
    """What would differ in a schema of the rows that stay, as phrases that name columns but no value.

    It compares the rounded scale (but not a declared one) and, for an inferred schema, the classes and
    whether a column becomes constant or 0/1, or a category too rare. It does not check whether a category
    would drop out of a column's commonest.

    Args:
        table: the rows as set-up read them: before any simulated sites, planted signal or fault.
    """
    if stays.all():
        return ()
    remaining = table.take(stays)
    changes = _scale_changes(table, remaining, settings.schema)
    if settings.schema.inferred:
        differs = (_kinds(table, settings) != _kinds(remaining, settings)).any(axis=0)
        if differs.any():
            changes.append(f"the kind or categories of {_column_names(table.schema, differs)}")
        if set(table.labels) != set(remaining.labels):
            changes.append("the classes")
    return tuple(changes)


def schema_remark(changes: Sequence[str] | None) -> str:
    """The sentence for a report. None stands for a run that could not check."""
    if changes is None:
        return "Whether the remaining patients would give the same schema and scale is unchecked."
    if not changes:
        return "The remaining patients would give the same schema, its scale included."
    return (
        f"The remaining patients would give another schema: {'; '.join(changes)}. Erasure does not reach "
        "the schema, and the retraining keeps it too."
    )


def _scale_changes(table: Cohort, remaining: Cohort, schema: Schema) -> list[str]:
    """A part of the scale that the table does not give was declared, and so depends on no patient."""
    first = table.observed_scale()
    last = remaining.observed_scale()
    saved = schema.scale
    read = slice(len(first.centre))  # planted columns come after those
    inferred = (first.centre == saved.centre[read]) & (first.spread == saved.spread[read])
    moved = (first.centre != last.centre) | (first.spread != last.spread)
    changes = []
    if (inferred & moved).any():
        changes.append(f"the scale of {_column_names(table.schema, inferred & moved)}")
    if np.array_equal(first.shares, saved.shares) and not np.array_equal(first.shares, last.shares):
        changes.append("the shares of the classes")
    return changes


def _kinds(cohort: Cohort, settings: Settings) -> Bools:
    """(3, d): whether each feature varies, is 0/1, and is a category too rare to name."""
    features = cohort.features
    seen = ~np.isnan(features)
    lowest = features.min(axis=0, where=seen, initial=np.inf)
    highest = features.max(axis=0, where=seen, initial=-np.inf)
    binary = np.all((features == 0) | (features == 1), axis=0, where=seen)
    rare = np.zeros(len(binary), bool)
    keys = settings.row_keys(cohort)
    kinds = [column.kind for column in cohort.schema.columns for _ in column.feature_names]
    for at in np.flatnonzero(np.array(kinds) == "category"):
        rare[at] = len(np.unique(keys[features[:, at] == 1])) < MIN_PATIENTS
    return np.array([lowest < highest, binary, rare])


def _column_names(schema: Schema, features: Bools) -> str:
    """The columns of those features. A category's own name could be an erased patient's value."""
    names = np.array(
        [column.name for column in schema.columns for _ in column.feature_names], object
    )
    return listed(list(dict.fromkeys(names[features])))
