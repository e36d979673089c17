"""Encoding the schema's features as an array of numbers, and its carried columns as text."""

import re
from collections.abc import Sequence

import numpy as np

from pateraser_fl.arrays import Floats, Texts
from pateraser_fl.data.numbers import DASHES, NO, YES
from pateraser_fl.data.parsed import (
    FEW_VALUES,
    ParsedColumn,
    TableSet,
    if_coded,
    if_meant,
    if_unwanted,
)
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.sites import convert_units
from pateraser_fl.data.spelling import folded, listed, shown, value_key
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Answer, settled, stop

ABSENT = "=absent"
"""After a name in `as_is`: a file may lack that column. This answers no other doubt about it."""
MAX_CELLS = 500_000_000
"""Rows times encoded columns: 4 GB of features."""


def encode(
    table_set: TableSet,
    schema: Schema,
    at_set_up: dict[str, ParsedColumn] | None = None,
) -> Floats:
    """(n, d) features in the order of `schema.feature_names`; NaN is missing.

    Args:
        at_set_up: the columns that inference has just parsed. Each is dropped once used, to free its memory.
    """
    names = [column.name for column in schema.columns]
    for table in table_set.tables:
        if not any(map(table.get, names)):
            raise InputError(
                f"{table.source} has none of the columns {listed(names)}; "
                "check its header, or rename its columns in the schema."
            )
    _check_present(table_set, schema, names)
    rows = len(table_set)
    width = len(schema.feature_names)
    if rows * width > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {width:,} encoded columns pass the limit of {MAX_CELLS:,} cells; "
            "choose fewer with --features or --drop."
        )
    features = np.zeros((rows, width))
    saved = at_set_up is None
    for column, span in schema.spans:
        parsed = (
            at_set_up.pop(column.name)
            if at_set_up
            else ParsedColumn(table_set, column.name, kept=column.categories)
        )
        if column.categories:
            features[:, span] = _indicators(parsed, column, saved)
        else:
            values = _marks(parsed, column.mark) if column.mark else _numbers(parsed, column, saved)
            convert_units(values, column.name, schema, table_set.sites)
            features[:, span.start] = values
    return features


def read_carried(table_set: TableSet, schema: Schema) -> Texts | None:
    """(n, k) the carried columns, spelt alike whatever the file's format; "" is missing."""
    if not schema.carried:
        return None
    _check_present(table_set, schema, schema.carried)
    carried = np.empty((len(table_set), len(schema.carried)), object)
    for at, name in enumerate(schema.carried):
        parsed = ParsedColumn(table_set, name, is_label=True, kept=tuple(DASHES))
        texts = parsed.texts.copy()
        for value, number in enumerate(parsed.with_decimals_settled()):
            text = texts[value].removesuffix(" 00:00:00")  # a workbook's day has a midnight
            is_code = re.match(r"0\d|\d+$", text) or parsed.bound[value] or parsed.units[value]
            texts[value] = text if is_code or np.isnan(number) else f"{number + 0.0:.15g}"
        texts[parsed.missing] = ""
        carried[:, at] = texts[parsed.codes]
    return carried


def _check_present(table_set: TableSet, schema: Schema, names: Sequence[str]) -> None:
    for table in table_set.tables:
        absent = [name for name in names if not table.get(name)]
        if not absent:
            continue
        text = f"{table.source} has no column {listed(absent, 12)}"
        marks = tuple(name + ABSENT for name in absent)
        if folded(marks) <= folded(schema.as_is):
            table_set.findings.append(settled(f"{text}, which counts as missing."))
            continue
        unused = [name for key, name in table.names.items() if key not in folded(schema.names)]
        if unused:
            text += f" (it also has {listed(unused)})"
        text += "; if it has another name there, rename it in the file or in the schema."
        table_set.findings.append(
            stop(text, Answer("if it was not recorded, and counts as missing", "as_is", marks))
        )


def _indicators(parsed: ParsedColumn, column: Column, saved: bool) -> Floats:
    """(n, categories) 1 at each row's category. "Other" is 0 in all, and a missing cell NaN."""
    named = parsed.keys[:, None] == np.array(list(map(value_key, column.categories)), object)
    known = named.any(axis=1) & ~parsed.missing
    # A dash is a value only as a category, whatever the other rows hold.
    missing = parsed.missing | (~known & np.isin(parsed.texts, list(DASHES)))
    strangers = ~(known | missing) & (parsed.texts != "other")
    if saved and len(column.categories) < FEW_VALUES:
        if known.any():
            strangers &= parsed.counts >= max(FEW_VALUES, 0.2 * len(parsed.codes))
        problem = (
            f"is not among the schema's categories ({listed(column.categories)}); if it is another "
            "name for one, recode it"
        )
        parsed.refuse(
            strangers,
            problem,
            if_meant(column.name, 'if it counts as "other"'),
            may_be_missing=False,
        )
    return np.where(missing[:, None], np.nan, named)[parsed.codes]


def _marks(parsed: ParsedColumn, mark: str) -> Floats:
    """(n,) 1 where the mark is, and 0 where the cell is blank or says no."""
    key = value_key(mark)
    marked = np.isin(parsed.keys, list(YES) if key in YES else [key])
    says_no = np.isin(parsed.keys, list(NO)) & (key not in NO)
    problem = f"is neither {shown(mark)} nor blank, as the schema has it; recode it"
    parsed.refuse(~(marked | parsed.missing | says_no), problem)
    tables = parsed.table_set.tables
    present = np.repeat([bool(table.get(parsed.name)) for table in tables], list(map(len, tables)))
    return np.where(present, marked[parsed.codes], np.nan)


def _numbers(parsed: ParsedColumn, column: Column, saved: bool) -> Floats:
    """(n,) each row's number."""
    otherwise = () if saved else (if_coded(column.name), if_unwanted(column.name))
    numbers = parsed.numbers(*otherwise)
    if column.kind == "binary":
        odd = ~np.isnan(numbers) & ~np.isin(numbers, (0, 1))
        parsed.refuse(odd, "is neither 0 nor 1, as the schema has it; recode it")
    return numbers[parsed.codes]
