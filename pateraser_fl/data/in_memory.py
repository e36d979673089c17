"""A cohort from what scikit-learn passes around: X, y, and perhaps ids and sites."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from pateraser_fl.arrays import Floats, Ints, Texts, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.features import encode
from pateraser_fl.data.ids import lookalike_stops
from pateraser_fl.data.infer.checks import value_stops
from pateraser_fl.data.infer.columns import check_named, choose_columns, without_leaks
from pateraser_fl.data.labels import read_labels, with_classes
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import TableSet, if_meant, unanswered
from pateraser_fl.data.schema import MAX_CLASSES, Column, Schema
from pateraser_fl.data.sites import apply_site_rules, patient_numbers, site_texts
from pateraser_fl.data.spelling import by_name, folded, plain, shown, tidy
from pateraser_fl.data.table import (
    Cells,
    RawTable,
    frame_table,
    series_cells,
    text_array,
    unused_name,
)
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Finding, raise_stops, settled


def is_raw(rows: Any) -> bool:
    """Whether `rows` is a DataFrame with columns that are not numbers."""
    return isinstance(rows, pd.DataFrame) and not all(map(is_numeric_dtype, rows.dtypes))


def as_texts(values: Iterable[Any], what: str) -> Texts:
    """Ids or site names as text, in which 17, 17.0 and "17" are one. `what` names them in a refusal."""

    def text(value: Any) -> str:
        if isinstance(value, float | np.floating) and float(value).is_integer():
            if value + type(value)(1) - value != 1:
                raise InputError(f"{what} has floats too long to be exact; give them as text.")
            return str(int(value))
        return "" if pd.isna(value) is True else tidy(str(value))

    texts = text_array(map(text, values))
    blank = np.flatnonzero(texts == "")
    if len(blank):
        raise InputError(f"{what} has no value at position {blank[0]}; fill it in.")
    return texts


def memory_cohort(
    rows: pd.DataFrame | Floats,
    names: Sequence[str],
    y: Any,
    ids: Any,
    sites: Any,
    saved: Schema | None,
    options: ReadOptions,
    is_table: bool,
) -> tuple[Cohort, Ints, tuple[Finding, ...]]:
    """The labelled rows as a cohort. An array's columns are all kept, as are a DataFrame's numeric ones.

    Args:
        rows, names: X and the names of its columns.
        y, ids, sites: one value a row. Without ids, they are the positions from 0.
        saved: the schema to read by. Without it, one is inferred.
        options: `shared_ids`, and how to read a DataFrame's columns.
        is_table: whether X was a DataFrame, whose values are checked as a file's are.

    Returns:
        The cohort, its rows' positions in `rows`, and the findings. Stops are raised.
    """
    n_rows = len(rows)
    ids = as_texts(
        range(n_rows) if ids is None else _column(ids, n_rows, "patient_ids"),
        "patient_ids",
    )
    if sites is None:
        sites = repeated(ONLY_SITE, n_rows)
    else:
        sites = as_texts(_column(sites, n_rows, "sites"), "sites")
        sites = site_texts(Cells.of(sites))

    # Labels. Only the rows that have one go on.
    outcome = _column(y, n_rows, "y").infer_objects()
    schema = options.schema_to_read_by(saved or Schema(_label_name(y, names), (), ()))
    schema, labels, found = _labels(outcome, schema, sites)
    keep = labels >= 0
    labels = labels[keep]
    ids = ids[keep]
    sites = sites[keep]
    cohort = Cohort(schema, np.empty((len(labels), 0)), labels, ids, sites)
    groups = [slice(None)] if options.shared_ids else cohort.positions_by_site().values()
    different = if_meant("patient_ids", "if they are different patients")
    found += [one for at in groups for one in lookalike_stops(ids[at], different)][:1]

    # Features.
    if isinstance(rows, pd.DataFrame):
        table = apply_site_rules(_raw_table(rows, names).take(keep), schema.sites, sites)
        table_set = TableSet([table], schema.missing, options.file_format(saved).decimal)
        table_set.findings = found = found + table_set.findings
        if saved is None:
            check_named([table], replace(options, as_is=()))
            dtypes = dict(zip(names, rows.dtypes, strict=True))
            numeric = [name for name in names if is_numeric_dtype(dtypes[name])]
            patients = patient_numbers(ids, sites, options.shared_ids)
            # Ids are an argument of their own, so no column is asked about as one.
            schema, left_out, parsed = choose_columns(
                table_set, replace(schema, row_numbers=True), options, patients, kept=numeric
            )
            schema = replace(schema, row_numbers=False)
            found += [
                settled(f"Column {shown(name)} is left out: {why}.")
                for name, why in left_out.items()
            ]
            cohort = replace(
                cohort, schema=schema, features=encode(table_set, schema, sites, parsed)
            )
            cohort = without_leaks(cohort, [*numeric, *options.features], left_out, found)
        else:
            cohort = replace(cohort, features=encode(table_set, schema, sites))
    else:
        features = rows if keep.all() else rows[keep]
        if saved is None:
            schema = replace(schema, columns=_number_columns(features, names))
        elif len(schema.feature_names) != len(names):
            raise InputError(
                f"X has {len(names)} columns and the schema encodes {len(schema.feature_names)}; "
                "give raw rows as a DataFrame with the schema's column names."
            )
        cohort = replace(cohort, schema=schema, features=features)
    if is_table:
        found += value_stops(cohort)
    findings = raise_stops(unanswered(found, schema.as_is))
    return cohort if saved else cohort.with_observed_scale(), np.flatnonzero(keep), findings


def raw_features(
    rows: pd.DataFrame, names: Sequence[str], schema: Schema, options: ReadOptions
) -> tuple[Floats, tuple[Finding, ...]]:
    """(n, d) features of rows in the schema's own names, codes and units, and the findings."""
    schema = options.schema_to_read_by(schema)
    table_set = TableSet(
        [_raw_table(rows, names)], schema.missing, options.file_format(schema).decimal
    )
    features = encode(table_set, schema, repeated(ONLY_SITE, len(rows)))
    return features, raise_stops(unanswered(table_set.findings, schema.as_is))


def _labels(
    y: "pd.Series[Any]", schema: Schema, sites: Texts
) -> tuple[Schema, Ints, list[Finding]]:
    """The schema with classes, and each row's class or -1. Unlike a file's cell, a value of y is exact."""
    cells = series_cells(y)
    texts = [text if type(text) is str else plain(text) for text in cells.texts]
    given = sorted(filter(str.strip, set(texts)), key=lambda text: (by_name(text), text))
    at_set_up = not schema.classes
    if at_set_up:
        _check_not_continuous(y)
        if len(given) < 2:
            raise InputError("y has one class or none; give rows of two classes or more.")
        schema = replace(schema, classes=tuple(given), inferred=True)
    if schema.positive or schema.sites or not set(given) <= set(schema.classes):
        table = RawTable.of("y", [schema.label], [cells], np.arange(len(y)))
        table_set = TableSet([apply_site_rules(table, schema.sites, sites)], schema.missing, ".")
        schema, labels = read_labels(table_set, schema, as_categories=True)
        raise_stops(unanswered(table_set.findings, schema.as_is))
    else:
        number = {name: at for at, name in enumerate(schema.classes)}
        labels = np.array([number.get(text, -1) for text in texts], np.int64)[cells.codes]
    if at_set_up:
        schema = with_classes(schema, schema.classes, np.bincount(labels[labels >= 0]))
    unlabelled = np.count_nonzero(labels < 0)
    text = f"Left out {unlabelled:,} of {len(y):,} rows, which have no label."
    return schema, labels, [settled(text)] if unlabelled else []


def _raw_table(rows: pd.DataFrame, names: Sequence[str]) -> RawTable:
    """The columns without the index, in rows that messages count from 0."""
    rows = rows.set_axis(list(names), axis=1)
    table = frame_table(rows.reset_index(drop=True), "X")
    return replace(table, lines=np.arange(len(table)))


def _number_columns(features: Floats, names: Sequence[str]) -> tuple[Column, ...]:
    coded = ((features == 0) | (features == 1) | np.isnan(features)).all(axis=0)
    return tuple(
        Column(name, "binary" if flag else "number")
        for name, flag in zip(names, coded, strict=True)
    )


def _column(values: Any, n_rows: int, what: str) -> "pd.Series[Any]":
    if not isinstance(values, pd.Series):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (n_rows,):
        raise InputError(
            f"{what} has shape {values.shape} but X has {n_rows} rows; give one value a row."
        )
    return pd.Series(values) if what == "y" else pd.Series(values, dtype=object)


def _label_name(y: Any, features: Sequence[str]) -> str:
    name = getattr(y, "name", None)
    if not (isinstance(name, str) and name.strip()):
        name = "label"
    return unused_name(name, folded(features))


def _check_not_continuous(y: "pd.Series[Any]") -> None:
    values = y.dropna()
    fractions = is_float_dtype(y) and (values != values.round()).any()
    if fractions or values.nunique() > MAX_CLASSES:
        raise InputError(
            f"y looks continuous, with {values.nunique():,} different values; give at most {MAX_CLASSES} "
            "classes as words or whole numbers, such as y > threshold."
        )
