"""Choosing a table's feature columns at set-up."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pateraser_fl.arrays import Ints, Texts
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.features import ABSENT, encode
from pateraser_fl.data.infer.codes import doubt_stops
from pateraser_fl.data.infer.kinds import LeftOut, infer_column
from pateraser_fl.data.infer.leaks import find_leaks
from pateraser_fl.data.infer.names import names_patients
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import ParsedColumn, TableSet, if_unwanted, split_marker, unanswered
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.spelling import fold, folded, shown
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.findings import Answer, Finding, raise_stops, remark, settled, stop


def with_columns(
    cohort: Cohort,
    table_set: TableSet,
    options: ReadOptions,
    patients: Ints,
    kept: Sequence[str] = (),
) -> tuple[Cohort, dict[str, LeftOut]]:
    """The cohort with every column that can be a feature, and why each of the others is left out.

    Args:
        patients: (n,) a number for each row's patient.
        kept: columns that stay as those of `options.features` do, unless they leak into a time to event.
    """
    schema = cohort.schema
    findings = table_set.findings
    asked = folded(options.features)
    dropped = folded(options.drop)
    coded = folded(options.categories)
    confirmed = folded(schema.as_is)
    wanted = asked | confirmed | folded(kept)
    unnamed = {key for table in table_set.tables for key in table.unnamed}
    columns = []
    left_out = {}
    parsed_columns = {}
    for key, name in other_columns(table_set, schema).items():
        if key in dropped:
            left_out[name] = LeftOut.DROPPED
        elif key not in asked and (asked or key in unnamed):
            left_out[name] = LeftOut.NOT_ASKED if asked else LeftOut.UNNAMED
        if name in left_out:
            continue

        parsed = ParsedColumn(table_set, name)
        found = infer_column(parsed, patients, key in wanted, key in coded)
        if isinstance(found, LeftOut):
            left_out[name] = found
            if key in asked | coded:
                findings.append(
                    remark(f"Column {shown(name)} was asked for but is left out: {found}.")
                )
            if found is LeftOut.ID_LIKE and not (schema.id_column or options.row_numbers):
                findings += _repeated_id_stops(parsed)
            continue

        columns.append(found)
        parsed_columns[name] = parsed
        if found.kind == "number" and key not in wanted:
            findings += doubt_stops(parsed, patients, schema.id_column is None)
    _share_placeholders(table_set, columns, parsed_columns)
    schema = replace(schema, columns=tuple(columns), missing=tuple(table_set.missing))
    if columns:
        cohort = replace(cohort, schema=schema, features=encode(table_set, schema, parsed_columns))

    # A column that gives the outcome away goes, and takes its stops with it.
    keep = np.ones(len(schema.feature_names), bool)
    leaks = find_leaks(cohort)
    for column, span in schema.spans:
        name = column.name
        leak = fold(name) not in confirmed and leaks.get(name)
        if leak and fold(name) in (asked if schema.time else wanted):
            findings.append(remark(f"Column {shown(name)} is used as asked ({leak})."))
        elif leak is LeftOut.ENTRY:
            text = (
                f"Column {shown(name)} seems to be when each row's follow-up starts, but every row counts "
                "as at risk from time 0; give one row a patient, with the time since their start."
            )
            findings.append(stop(text, if_unwanted(name)))
        elif leak:
            keep[span] = False
            columns.remove(column)
            left_out[name] = leak
            findings[:] = [one for one in findings if if_unwanted(name) not in one.answers]
            findings.append(left_out_finding(name, leak))
    if not columns:
        raise_stops(unanswered(findings, schema.as_is))  # which may tell why
        reasons = [f"{shown(name)}: {reason}" for name, reason in left_out.items()]
        raise InputError(
            f"No column can serve as a feature ({'; '.join(reasons[:4]) or 'there is no other column'}); "
            "name one with --features, or give a table with numbers or categories beside the label."
        )
    if not keep.all():
        features = cohort.features.compress(keep, axis=1)
        cohort = replace(cohort, schema=replace(schema, columns=tuple(columns)), features=features)
    return cohort, left_out


def left_out_finding(name: str, reason: LeftOut) -> Finding:
    """Say that a column is no feature, and why."""
    return settled(f"Column {shown(name)} is left out: {reason}.")


def possible_ids(table_set: TableSet, schema: Schema, row_numbers: Texts) -> tuple[str, ...]:
    """The columns that a user might take for the ids, unless they hold the (n,) row numbers."""
    found = []
    used = folded(schema.names) - folded(schema.carried)
    for key, name in table_set.names.items():
        if key in used and not names_patients(name):
            continue
        # What is asked about a column that nobody uses is of no interest.
        parsed = ParsedColumn(replace(table_set, findings=[]), name)
        kind = infer_column(parsed, np.arange(len(table_set)), False, False)
        if kind is LeftOut.ID_LIKE and (parsed.texts[parsed.codes] != row_numbers).any():
            found.append(name)
    return tuple(sorted(found, key=names_patients, reverse=True))


def _repeated_id_stops(parsed: ParsedColumn) -> list[Finding]:
    """Without ids, one patient's visits would be scored against each other, and erased one by one."""
    seen = ~parsed.missing
    if parsed.counts[seen].sum() <= 1.02 * seen.sum() and not (
        names_patients(parsed.name) and parsed.counts[seen].max() > 1
    ):
        return []
    answers = [
        Answer("if those rows are one patient's", "id", parsed.name),
        Answer("if each row is a patient", "row_numbers"),
    ]
    if not seen.all():  # every row has a patient's id
        answers.reverse()
    return [
        stop(f"Column {shown(parsed.name)} looks like ids, and several rows share one.", *answers)
    ]


def other_columns(table_set: TableSet, schema: Schema) -> dict[str, str]:
    """Folded name -> its first spelling, for the columns that the schema does not use."""
    used = folded(schema.names)
    return {key: name for key, name in table_set.names.items() if key not in used}


def check_named(table_set: TableSet, options: ReadOptions) -> None:
    """Refuse an option that names a column which no table has."""
    names = table_set.names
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


def _share_placeholders(
    table_set: TableSet, columns: list[Column], parsed: dict[str, ParsedColumn]
) -> None:
    """A placeholder that stands for no value among numbers does so among categories.

    It joins `table_set.missing`, and leaves those columns' categories.
    """
    placeholders = set()
    for column in columns:
        cells = parsed[column.name]
        if not (column.categories or column.mark) and cells.placeholders.any():
            placeholders.update(cells.spelt(cells.placeholders))
    for at, column in enumerate(columns):
        name = column.name
        rest = tuple(text for text in column.categories if text not in placeholders)
        own = sorted(placeholders.intersection(parsed[name].texts)) if rest else []
        if own and "=" not in name:
            table_set.missing = (*table_set.missing, *(f"{name}={text}" for text in own))
            columns[at] = replace(column, categories=rest)
            parsed[name] = ParsedColumn(table_set, name)
