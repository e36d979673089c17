"""Which rows meet a condition such as `age > 80` or `sex = F`."""

import math
import operator
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from pateraser_fl import Cohort
from pateraser_fl.arrays import Bools
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest

_SIGNS = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_CONDITION = re.compile(rf"\s*(.+?)\s*({'|'.join(_SIGNS)})\s*(.+?)\s*")


def matching_rows(cohort: Cohort, condition: str) -> Bools:
    """The rows whose column or label meets it. A missing value meets no condition."""
    parts = _CONDITION.fullmatch(condition)
    if not parts:
        raise InputError(
            f"cannot be {condition!r}; write COLUMN SIGN VALUE, such as 'age > 80' or 'sex = F'.",
        )
    name, sign, value = parts.groups()
    value = value.strip("'\"")
    schema = cohort.schema
    if fold(name) == fold(schema.label):
        return _SIGNS[sign](cohort.labels, _position(name, sign, value, schema.classes))
    column, feature = find_column(schema, name, schema.label)
    if column.kind == "category":
        feature += _position(name, sign, value, column.categories)
        wanted = 1.0
    else:
        wanted = _number(name, value)
    values = cohort.features[:, feature]
    return _SIGNS[sign](values, wanted) & ~np.isnan(values)


def find_column(schema: Schema, name: str, *also_known: str) -> tuple[Column, int]:
    """The column of that name, and the position of its first feature."""
    first = 0
    for column in schema.columns:
        if fold(column.name) == fold(name):
            return column, first
        first += len(column.feature_names)
    known = [*(column.name for column in schema.columns), *also_known]
    raise InputError(
        f"names {name!r}, which is not among the model's columns; {suggest(name, known)}"
    )


def _position(name: str, sign: str, value: str, choices: Sequence[str]) -> int:
    if sign not in ("=", "==", "!="):
        raise InputError(f"compares {name!r} by {sign}, but it holds categories; use = or !=.")
    folded = [fold(choice) for choice in choices]
    if fold(value) not in folded:
        raise InputError(
            f"names {value!r}, which is not a value of {name!r}; {suggest(value, choices)}"
        )
    return folded.index(fold(value))


def _number(name: str, value: str) -> float:
    with suppress(ValueError):
        if math.isfinite(float(value)):
            return float(value)
    raise InputError(f"compares {name!r} with {value!r}, but it holds numbers; give a number.")
