"""Choosing a table's feature columns at set-up."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from pateraser_fl.arrays import Ints
from pateraser_fl.data.infer.codes import find_doubt
from pateraser_fl.data.infer.kinds import LeftOut, infer_column
from pateraser_fl.data.numbers import is_placeholder
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import ParsedColumn, TableSet, split_marker
from pateraser_fl.data.schema import MAX_FEATURES, Column, Schema
from pateraser_fl.data.spelling import fold, folded, listed, shown
from pateraser_fl.data.table import RawTable
from pateraser_fl.errors import InputError, suggest


class ColumnChoice(NamedTuple):
    """The schema with its columns, why each other column is left out, and the features' parsed cells."""

    schema: Schema
    left_out: dict[str, LeftOut]
    parsed: dict[str, ParsedColumn]


def choose_columns(
    table_set: TableSet,
    schema: Schema,
    options: ReadOptions,
    patients: Ints,
    kept: Sequence[str] = (),
) -> ColumnChoice:
    """Infer a kind for every column that has no role in `schema`, or leave it out.

    Args:
        patients: (n,) a number for each row's patient.
        kept: columns that stay even if they look like ids or dates, as those of `options.features` do.
    """
    asked = folded(options.features)
    dropped = folded(options.drop)
    coded = folded(options.categories)
    wanted = asked | folded(kept)
    unnamed = {key for table in table_set.tables for key in table.unnamed}
    columns = []
    left_out = {}
    parsed_columns = {}
    doubts = defaultdict(list)
    width = 0
    for key, name in other_columns(table_set.tables, schema).items():
        if key in dropped:
            left_out[name] = LeftOut.DROPPED
        elif asked and key not in asked:
            left_out[name] = LeftOut.NOT_ASKED
        elif key in unnamed and key not in asked:
            left_out[name] = LeftOut.UNNAMED
        if name in left_out:
            continue

        parsed = ParsedColumn(table_set, name)
        found = infer_column(parsed, patients, key in wanted, key in coded)
        if isinstance(found, LeftOut):
            left_out[name] = found
            if key in asked | coded:
                parsed.warn(f"Column {shown(name)} was asked for but is left out: {found}.")
            continue

        columns.append(found)
        parsed_columns[name] = parsed
        if found.kind == "number" and key not in wanted:
            doubt = find_doubt(parsed, patients)
            if doubt:
                doubts[doubt].append(name)
        width += len(found.feature_names)
        if width > MAX_FEATURES:
            raise InputError(
                f"The table has more than {MAX_FEATURES:,} encoded columns, which is the limit; "
                "choose fewer with --features or --drop."
            )

    if not columns:
        reasons = [f"{shown(name)}: {reason}" for name, reason in left_out.items()]
        raise InputError(
            f"No column can serve as a feature ({'; '.join(reasons[:4]) or 'there is no other column'}); "
            "give a table with numbers or categories beside the label."
        )
    for doubt, names in doubts.items():
        table_set.warnings.append(f"The numbers in {listed(names, 12)} {doubt}.")
    _share_placeholders(table_set, columns, parsed_columns)
    schema = replace(schema, columns=tuple(columns), missing=tuple(table_set.missing))
    return ColumnChoice(schema, left_out, parsed_columns)


def other_columns(tables: Sequence[RawTable], schema: Schema) -> dict[str, str]:
    """Folded name -> its first spelling, for the columns that the schema does not use."""
    used = folded(schema.names)
    return {key: name for key, name in _column_names(tables).items() if key not in used}


def check_named(tables: Sequence[RawTable], options: ReadOptions) -> None:
    """Refuse an option that names a column which no table has."""
    names = _column_names(tables)
    for entry in options.missing:
        name, colon, value = entry.partition(":")
        if colon and fold(name) in names:
            raise InputError(
                f"A marker for one column takes an equals sign; write --missing {name}={value}."
            )
    named_by_flag = {
        "--features": options.features,
        "--drop": options.drop,
        "--categories": options.categories,
        "--missing": [name for name, _ in map(split_marker, options.missing) if name],
    }
    for flag, given in named_by_flag.items():
        for name in given:
            if fold(name) not in names:
                hint = suggest(name, names.values())
                raise InputError(f"There is no column {shown(name)} for {flag}; {hint}")


def _column_names(tables: Sequence[RawTable]) -> dict[str, str]:
    names: dict[str, str] = {}
    for table in tables:
        for key, name in table.names.items():
            names.setdefault(key, name)
    return names


def _share_placeholders(
    table_set: TableSet, columns: list[Column], parsed: dict[str, ParsedColumn]
) -> None:
    """A placeholder that stands for no value among numbers does so among categories.

    It joins `table_set.missing`, and leaves those columns' categories.
    """
    placeholders: set[str] = set()
    for column in columns:
        cells = parsed[column.name]
        if not column.categories and cells.stand_ins.any():
            placeholders.update(filter(is_placeholder, cells.texts[cells.stand_ins]))
    for at, column in enumerate(columns):
        if not column.categories or "=" in column.name:
            continue
        own = sorted(placeholders.intersection(parsed[column.name].texts))
        rest = tuple(name for name in column.categories if name not in own)
        if own and rest:
            table_set.missing = (
                *table_set.missing,
                *(f"{column.name}={text}" for text in own),
            )
            columns[at] = replace(column, categories=rest)
            parsed[column.name] = ParsedColumn(table_set, column.name)
