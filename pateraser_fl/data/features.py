"""Encoding the schema's columns as an array of numbers."""

from collections import defaultdict

import numpy as np

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.data.infer.checks import column_warnings
from pateraser_fl.data.infer.leaks import find_leak
from pateraser_fl.data.parsed import ParsedColumn, TableSet
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.sites import rows_at
from pateraser_fl.data.spelling import fold, listed, shown, value_key
from pateraser_fl.data.table import Cells
from pateraser_fl.errors import InputError

MAX_CELLS = 500_000_000
"""Rows times encoded columns: 4 GB of features."""
_CHANGE_SCHEMA = "recode it or change its kind in the schema"


def encode(
    table_set: TableSet,
    schema: Schema,
    rule_sites: Texts,
    labels: Ints | None = None,
    at_set_up: dict[str, ParsedColumn] | None = None,
) -> Floats:
    """(n, d) features in the order of `schema.feature_names`; NaN is missing.

    Args:
        rule_sites: (n,) the name by which the schema's rules know each row's site.
        labels: (n,) classes. With them, columns that may mislead are warned of.
        at_set_up: the columns that inference has just parsed. Each is dropped once used, to free its memory.
    """
    _check_present(table_set, schema)
    rows = len(table_set)
    width = len(schema.feature_names)
    if rows * width > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {width:,} encoded columns pass the limit of {MAX_CELLS:,} cells; "
            "choose fewer with --features or --drop."
        )
    features = np.zeros((rows, width))
    sites = Cells.of(rule_sites)
    leaks = defaultdict(list)
    saved = at_set_up is None
    for column, span in schema.spans:
        parsed = at_set_up.pop(column.name) if at_set_up else ParsedColumn(table_set, column.name)
        block = features[:, span]
        if column.kind == "category":
            values = _category_positions(parsed, column, saved)
            named = np.flatnonzero(values >= 0)
            block[named, values[named].astype(int)] = 1
            block[np.isnan(values)] = np.nan
        else:
            values = _numbers(parsed, column, saved)
            _convert_units(values, column, schema, rule_sites)
            block[:, 0] = values
        if labels is not None:
            table_set.warnings += column_warnings(column, values, sites)
            leak = find_leak(column, values, labels)
            if leak:
                leaks[leak].append(column.name)
    for leak, names in leaks.items():
        subject = "Each of the columns" if len(names) > 1 else "Column"
        table_set.warnings.append(
            f"{subject} {listed(names, 12)} {leak}, leave it out with --drop."
        )
    return features


def _check_present(table_set: TableSet, schema: Schema) -> None:
    for table in table_set.tables:
        absent = [
            column.name for column in schema.columns if fold(column.name) not in table.columns
        ]
        if len(absent) == len(schema.columns):
            raise InputError(
                f"{table.source} has none of the columns {listed(absent)}; "
                "check its header, or rename its columns in the schema."
            )
        if absent:
            table_set.warnings.append(
                f"{table.source} has no column {listed(absent, 12)}, which counts as missing there; "
                "if it has another name, add a rename table to the schema."
            )


def _category_positions(parsed: ParsedColumn, column: Column, saved: bool) -> Floats:
    """(n,) each row's position among the categories: -1 for "other", NaN for missing."""
    position = {value_key(name): at for at, name in enumerate(column.categories)}
    found = np.array([position.get(value_key(text), -1) for text in parsed.texts], float)
    found[parsed.missing] = np.nan
    mostly_other = 2 * parsed.rows(found < 0) > parsed.rows(~parsed.missing)
    if saved and mostly_other and len(position) < 10:
        parsed.warn(
            f"Most values of column {shown(column.name)} are not among the schema's categories and count "
            'as "other"; if they are other names for them, add a recode table to the schema.'
        )
    return found[parsed.codes]


def _numbers(parsed: ParsedColumn, column: Column, saved: bool) -> Floats:
    """(n,) each row's number."""
    numbers = parsed.numbers(
        _CHANGE_SCHEMA if saved else "name the column in --categories or --drop"
    )
    if column.kind == "binary":
        odd = ~np.isnan(numbers) & ~np.isin(numbers, (0, 1))
        if odd.any():
            raise InputError(
                f"{parsed.first(odd)} is neither 0 nor 1, as the schema has it; {_CHANGE_SCHEMA}."
            )
    return numbers[parsed.codes]


def _convert_units(values: Floats, column: Column, schema: Schema, rule_sites: Texts) -> None:
    for site, rules in schema.sites.items():
        if column.name in rules.units:
            times, plus = rules.units[column.name]
            rows = rows_at(rule_sites, site)
            values[rows] = values[rows] * times + plus
