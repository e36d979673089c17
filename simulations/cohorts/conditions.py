"""Which rows meet a condition such as `age > 80` or `sex = F`."""

import math
import operator
import re
from collections.abc import Sequence

import numpy as np

from pateraser_fl import Cohort
from pateraser_fl.arrays import Bools
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.spelling import fold, value_key
from pateraser_fl.errors import InputError, suggest

_EQUALITIES = {"!=": operator.ne, "==": operator.eq, "=": operator.eq}
_SIGNS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt} | _EQUALITIES
_CONDITION = re.compile(rf"\s*(.+?)\s*({'|'.join(_SIGNS)})\s*(.+?)\s*")


def matching_rows(cohort: Cohort, condition: str) -> Bools:
    """The rows whose label, time, feature or carried column meets it. A missing value meets no condition."""
    parts = _CONDITION.fullmatch(condition)
    if not parts:
        raise InputError(
            f"cannot be {condition!r}; write COLUMN SIGN VALUE, such as 'age > 80' or 'sex = F'."
        )
    name, sign, value = parts.groups()
    value = value.strip("'\"")
    schema = cohort.schema
    carried = list(map(fold, schema.carried))
    if fold(name) == fold(schema.label):
        return _SIGNS[sign](cohort.labels, _position(name, sign, value, schema.classes))
    if cohort.times is not None and fold(name) == fold(str(schema.time)):
        values = cohort.times
    elif cohort.carried is not None and fold(name) in carried:
        texts = cohort.carried[:, carried.index(fold(name))]
        if sign in _EQUALITIES and not math.isfinite(_number(value)):
            folded = np.array(list(map(value_key, texts)))
            return _SIGNS[sign](folded, value_key(value)) & (texts != "")
        values = np.array(list(map(_number, texts)))
    else:
        column, feature = find_column(schema, name, schema.label, *schema.carried)
        if column.kind == "category":
            feature += _position(name, sign, value, column.categories)
            value = "1"
        values = cohort.features[:, feature]
    if not math.isfinite(_number(value)):
        raise InputError(f"compares {name!r} with {value!r}, but it holds numbers; give a number.")
    return _SIGNS[sign](values, _number(value)) & ~np.isnan(values)


def find_column(schema: Schema, name: str, *also_known: str) -> tuple[Column, int]:
    """The column of that name, and the position of its first feature."""
    for column, span in schema.spans:
        if fold(column.name) == fold(name):
            return column, span.start
    known = [*(column.name for column in schema.columns), *also_known]
    raise InputError(
        f"names {name!r}, which is not among the model's columns; {suggest(name, known)}"
    )


def _position(name: str, sign: str, value: str, choices: Sequence[str]) -> int:
    if sign not in _EQUALITIES:
        raise InputError(f"compares {name!r} by {sign}, but it holds categories; use = or !=.")
    folded = list(map(fold, choices))
    if fold(value) not in folded:
        raise InputError(
            f"names {value!r}, which is not a value of {name!r}; {suggest(value, choices)}"
        )
    return folded.index(fold(value))


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
