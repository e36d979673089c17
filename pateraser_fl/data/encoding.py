"""From a column's cells to its features."""

import numpy as np

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.data.field import Field
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.site_rules import rows_at
from pateraser_fl.data.spelling import shown, value_key
from pateraser_fl.errors import InputError

MAX_CELLS = 500_000_000
"""Rows times encoded columns: 4 GB of features."""


def column_values(field: Field, column: Column, schema: Schema, sites: Texts, saved: bool) -> Floats:
    """(n,) numbers in the schema's units, or positions among the categories with -1 for "other"."""
    if column.kind == "category":
        position = {value_key(name): at for at, name in enumerate(column.categories)}
        found = np.array([position.get(value_key(text), -1) for text in field.texts], dtype=np.float64)
        found[field.missing] = np.nan
        if saved and 2 * field.rows(found < 0) > field.rows(~field.missing) and len(position) < 10:
            field.source.warnings.append(
                f"Most values of column {shown(column.name)} are not among the schema's categories and count "
                'as "other"; if they are other names for them, add a recode table to the schema.'
            )
        return found[field.codes]

    mend = "recode it or change its kind in the schema"
    numbers = field.numbers(mend if saved else "name the column in --categories or --drop")
    if column.kind == "binary" and (odd := ~np.isnan(numbers) & ~np.isin(numbers, (0, 1))).any():
        place, text = field.first(odd)
        raise InputError(f"{place}: {shown(text)} is neither 0 nor 1, as the schema has it; {mend}.")
    values = numbers[field.codes]
    for site, rules in schema.sites.items():
        if column.name in rules.units:
            times, plus = rules.units[column.name]
            rows = rows_at(sites, site)
            values[rows] = values[rows] * times + plus
    return values


def empty_features(rows: int, schema: Schema) -> Floats:
    width = len(schema.feature_names)
    if rows * width > MAX_CELLS:
        raise InputError(
            f"{rows:,} rows of {width:,} encoded columns pass the limit of {MAX_CELLS:,} cells; "
            "choose fewer with --features or --drop."
        )
    return np.zeros((rows, width))


def write_features(block: Floats, column: Column, values: Floats) -> None:
    """Fill a column's (n, k) block of zeros."""
    if column.kind != "category":
        block[:, 0] = values
        return
    named: Ints = np.flatnonzero(values >= 0)
    block[named, values[named].astype(np.int64)] = 1.0
    block[np.isnan(values)] = np.nan
