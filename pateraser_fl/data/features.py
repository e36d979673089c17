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
    rule_sites: Texts,
    at_set_up: dict[str, ParsedColumn] | None = None,
) -> Floats:
    """(n, d) features in the order of `schema.feature_names`; NaN is missing.

    Args:
        rule_sites: (n,) the name by which the schema's rules know each row's site.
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
        if at_set_up:
            parsed = at_set_up.pop(column.name)
        else:
            parsed = ParsedColumn(table_set, column.name, kept=column.categories)
        block = features[:, span]
        if column.kind == "category":
            values = _category_positions(parsed, column, saved)
            named = np.flatnonzero(values >= 0)
            block[named, values[named].astype(int)] = 1
            block[np.isnan(values)] = np.nan
        else:
            values = _marks(parsed, column.mark) if column.mark else _numbers(parsed, column, saved)
            convert_units(values, column.name, schema, rule_sites)
            block[:, 0] = values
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
            is_code = re.match(r"0\d|\d+$", text) or parsed.bound[value] or value in parsed.units
            texts[value] = text if is_code or np.isnan(number) else f"{number + 0.0:.15g}"
        texts[parsed.missing] = ""
        carried[:, at] = texts[parsed.codes]
    return carried


def _check_present(table_set: TableSet, schema: Schema, names: Sequence[str]) -> None:
    for table in table_set.tables:
        absent = [name for name in names if not table.get(name)]
        if absent:
            unused = [name for key, name in table.names.items() if key not in folded(schema.names)]
            others = f" (it also has {listed(unused)})" if unused else ""
            text = (
                f"{table.source} has no column {listed(absent, 12)}{others}; if it has another name "
                "there, rename it in the file or in the schema."
            )
            marks = tuple(name + ABSENT for name in absent)
            if folded(marks) <= folded(schema.as_is):
                text = (
                    f"{table.source} has no column {listed(absent, 12)}, which counts as missing."
                )
                table_set.findings.append(settled(text))
            else:
                answer = Answer("if it was not recorded, and counts as missing", "as_is", marks)
                table_set.findings.append(stop(text, answer))


def _category_positions(parsed: ParsedColumn, column: Column, saved: bool) -> Floats:
    """(n,) each row's position among the categories: -1 for "other", NaN for missing."""
    position = {value_key(name): at for at, name in enumerate(column.categories)}
    found = np.array([position.get(value_key(text), -1) for text in parsed.texts], float)
    # A dash is a value only as a category, whatever the other rows hold.
    found[parsed.missing | ((found < 0) & np.isin(parsed.texts, list(DASHES)))] = np.nan
    strangers = (found < 0) & (parsed.texts != "other")
    if saved and strangers.any() and len(position) < FEW_VALUES:
        common = strangers & (parsed.counts >= max(FEW_VALUES, 0.2 * len(parsed.codes)))
        if common.any() or not (found >= 0).any():
            text = (
                f"{parsed.first(common if common.any() else strangers)} is not among the schema's "
                f"categories ({listed(column.categories)}); if it is another name for one, recode it."
            )
            parsed.report(stop(text, if_meant(column.name, 'if it counts as "other"')))
    return found[parsed.codes]


def _marks(parsed: ParsedColumn, mark: str) -> Floats:
    """(n,) 1 where the mark is, and 0 where the cell is blank or says no."""
    keys = np.array(list(map(value_key, parsed.texts)), object)
    says_yes = value_key(mark) in YES
    marked = np.isin(keys, list(YES) if says_yes else [value_key(mark)])
    odd = ~(marked | parsed.missing | (np.isin(keys, list(NO)) & (value_key(mark) not in NO)))
    if odd.any():
        text = f"{parsed.first(odd)} is neither {shown(mark)} nor blank, as the schema has it; recode it."
        parsed.report(stop(text))
    tables = parsed.table_set.tables
    present = np.repeat([bool(table.get(parsed.name)) for table in tables], list(map(len, tables)))
    return np.where(present, marked[parsed.codes], np.nan)


def _numbers(parsed: ParsedColumn, column: Column, saved: bool) -> Floats:
    """(n,) each row's number."""
    otherwise = () if saved else (if_coded(column.name), if_unwanted(column.name))
    numbers = parsed.numbers(*otherwise)
    if column.kind == "binary":
        odd = ~np.isnan(numbers) & ~np.isin(numbers, (0, 1))
        if odd.any():
            text = f"{parsed.first(odd)} is neither 0 nor 1, as the schema has it; recode it."
            parsed.report(stop(text, parsed.if_missing(odd)))
    return numbers[parsed.codes]
