"""Choosing a table's feature columns at set-up."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Ints, Texts
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.features import ABSENT
from pateraser_fl.data.infer.codes import Doubt, find_doubt
from pateraser_fl.data.infer.kinds import LeftOut, infer_column
from pateraser_fl.data.infer.leaks import find_leak
from pateraser_fl.data.infer.names import names_patients
from pateraser_fl.data.numbers import is_placeholder
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import (
    ParsedColumn,
    TableSet,
    if_coded,
    if_meant,
    if_unwanted,
    split_marker,
    unanswered,
)
from pateraser_fl.data.schema import MAX_FEATURES, Column, Schema
from pateraser_fl.data.spelling import fold, folded, shown
from pateraser_fl.data.table import RawTable
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.findings import Answer, Finding, raise_stops, remark, settled, stop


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
    wanted = asked | folded([*kept, *schema.as_is])
    unnamed = {key for table in table_set.tables for key in table.unnamed}
    columns = []
    left_out = {}
    parsed_columns = {}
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
                parsed.report(
                    remark(f"Column {shown(name)} was asked for but is left out: {found}.")
                )
            if found is LeftOut.ID_LIKE and not (schema.id_column or schema.row_numbers):
                table_set.findings += _repeated_id_stops(parsed)
            continue

        columns.append(found)
        parsed_columns[name] = parsed
        if found.kind == "number" and key not in wanted:
            doubt = find_doubt(parsed, patients)
            if doubt:
                parsed.report(_doubt_stop(name, doubt, schema))
        width += len(found.feature_names)
        if width > MAX_FEATURES:
            raise InputError(
                f"The table has more than {MAX_FEATURES:,} encoded columns, which is the limit; "
                "choose fewer with --features or --drop."
            )

    if not columns:  # a stop may tell why
        raise_stops(unanswered(table_set.findings, schema.as_is))
    _require_features(columns, left_out)
    _share_placeholders(table_set, columns, parsed_columns)
    schema = replace(schema, columns=tuple(columns), missing=tuple(table_set.missing))
    return ColumnChoice(schema, left_out, parsed_columns)


def without_leaks(
    cohort: Cohort, asked: Sequence[str], left_out: dict[str, LeftOut], findings: list[Finding]
) -> Cohort:
    """The cohort without the columns that give its label away, which join `left_out`.

    One that was `asked` for stays, with a remark. The stops about those that go leave `findings`.
    """
    schema = cohort.schema
    keep = np.ones(len(schema.feature_names), bool)
    for (column, span), values in zip(schema.spans, cohort.column_values(), strict=True):
        leak = find_leak(column, values, cohort)
        if not leak or fold(column.name) in folded(schema.as_is):
            continue
        if fold(column.name) in folded(asked):
            findings.append(remark(f"Column {shown(column.name)} {leak}, and is used as asked."))
            continue
        keep[span] = False
        left_out[column.name] = leak
        findings[:] = [one for one in findings if if_unwanted(column.name) not in one.answers]
        findings.append(settled(f"Column {shown(column.name)} {leak}, and is left out."))
    if keep.all():
        return cohort
    columns = tuple(column for column in schema.columns if column.name not in left_out)
    _require_features(columns, left_out)
    features = np.ascontiguousarray(cohort.features[:, keep])
    return replace(cohort, schema=replace(schema, columns=columns), features=features)


def possible_ids(table_set: TableSet, schema: Schema, row_numbers: Texts) -> list[str]:
    """The columns that a user might take for the ids, unless they hold the (n,) row numbers."""
    found = []
    for key, name in _column_names(table_set.tables).items():
        if key in folded(schema.names) - folded(schema.carried) and not names_patients(name):
            continue
        # What is asked about a column that nobody uses is of no interest.
        parsed = ParsedColumn(TableSet(table_set.tables, table_set.missing, None), name)
        kind = infer_column(parsed, np.arange(len(table_set)), False, False)
        if kind is LeftOut.ID_LIKE and (parsed.texts[parsed.codes] != row_numbers).any():
            found.append(name)
    return sorted(found, key=lambda name: not names_patients(name))


def _repeated_id_stops(parsed: ParsedColumn) -> list[Finding]:
    """Without ids, one patient's visits would be scored against each other, and erased one by one."""
    seen = ~parsed.missing
    if parsed.counts[seen].sum() <= 1.02 * seen.sum() and not (
        names_patients(parsed.name) and parsed.counts[seen].max() > 1
    ):
        return []
    return [
        stop(
            f"Column {shown(parsed.name)} looks like ids, and several rows share one.",
            Answer("if those rows are one patient's", "id", parsed.name),
            Answer("if each row is a patient", "row_numbers"),
        )
    ]


def _doubt_stop(name: str, doubt: Doubt, schema: Schema) -> Finding:
    answers = [if_unwanted(name), if_meant(name, "if they are amounts")]
    if doubt is Doubt.CODED:
        answers.insert(0, if_coded(name))
    elif schema.id_column is None:
        answers.append(Answer("if they are the patients' ids", "id", name))
    return stop(f"The numbers in {shown(name)} {doubt}.", *answers)


def _require_features(columns: Sequence[Column], left_out: dict[str, LeftOut]) -> None:
    if not columns:
        reasons = [f"{shown(name)}: {reason}" for name, reason in left_out.items()]
        raise InputError(
            f"No column can serve as a feature ({'; '.join(reasons[:4]) or 'there is no other column'}); "
            "name one with --features, or give a table with numbers or categories beside the label."
        )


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
        "--carry": options.carry,
        "--categories": options.categories,
        "--as-is": [name.removesuffix(ABSENT) for name in options.as_is],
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
        if not (column.categories or column.mark) and cells.stand_ins.any():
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
