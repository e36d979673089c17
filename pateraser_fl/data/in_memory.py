"""A cohort from what scikit-learn passes around: X, y, and perhaps ids and sites."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from pateraser_fl.arrays import Floats, Ints, Texts, repeated
from pateraser_fl.data.checks import label_warnings
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.columns import choose_columns, encode
from pateraser_fl.data.field import TableSet
from pateraser_fl.data.labels import read_labels
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.schema import MAX_CLASSES, Column, Schema
from pateraser_fl.data.sites import apply_site_rules, patient_numbers, site_texts
from pateraser_fl.data.spelling import fold, shown, tidy
from pateraser_fl.data.table import Cells, RawTable, frame_table, series_cells, text_array
from pateraser_fl.errors import InputError


def is_raw(rows: Any) -> bool:
    """Whether `rows` is a DataFrame with columns that are not numbers."""
    return isinstance(rows, pd.DataFrame) and not all(map(pd.api.types.is_numeric_dtype, rows.dtypes))


def as_texts(values: Iterable[Any], what: str) -> Texts:
    """Ids or site names as text, in which 17, 17.0 and "17" are one."""

    def text(value: Any) -> str:
        if isinstance(value, float | np.floating) and float(value).is_integer():
            return str(int(value))
        return "" if pd.isna(value) is True else tidy(str(value))

    texts = text_array(map(text, values))
    if (blank := texts == "").any():
        raise InputError(f"{what} has no value at position {int(np.argmax(blank))}; fill it in.")
    return texts


def memory_cohort(
    rows: pd.DataFrame | Floats,
    names: Sequence[str],
    y: Any,
    ids: Any,
    sites: Any,
    saved: Schema | None,
    shared_ids: bool,
) -> tuple[Cohort, Ints, list[str]]:
    """The labelled rows, their positions in `rows`, and warnings. An array's columns are all kept."""
    n_rows = len(rows)
    ids = as_texts(range(n_rows) if ids is None else _column(ids, n_rows, "patient_ids"), "patient_ids")
    if sites is None:
        sites = repeated(ONLY_SITE, n_rows)
    else:
        sites = site_texts(Cells.of(as_texts(_column(sites, n_rows, "sites"), "sites")))
    schema = saved or Schema(_label_name(getattr(y, "name", None), names), (), ())
    outcome = _column(y, n_rows, "y")
    if saved is None:
        _check_not_continuous(outcome)
    table = RawTable.of("y", [schema.label], [series_cells(outcome)], np.arange(n_rows))
    source = TableSet([apply_site_rules(table, schema.sites, sites)], schema.missing, ".")
    schema, labels = read_labels(source, schema, as_categories=True)
    keep = labels >= 0
    labels, ids, sites = labels[keep], ids[keep], sites[keep]
    notes = source.warnings + label_warnings(schema, labels, Cells.of(sites), at_set_up=saved is None)

    if isinstance(rows, pd.DataFrame):
        table = apply_site_rules(_raw_table(rows, names).take(keep), schema.sites, sites)
        source, fields = TableSet([table], schema.missing, schema.file.decimal), None
        if saved is None:
            kinds = dict(zip(names, rows.dtypes, strict=True))
            worded = tuple(name for name, kind in kinds.items() if isinstance(kind, pd.CategoricalDtype))
            numeric = [name for name, kind in kinds.items() if pd.api.types.is_numeric_dtype(kind)]
            patients = patient_numbers(ids, sites, shared_ids)
            choice = choose_columns(source, schema, ReadOptions(categories=worded), patients, kept=numeric)
            schema = replace(schema, columns=tuple(choice.columns), missing=tuple(source.missing))
            fields = choice.fields
            notes += [f"Column {shown(name)} is left out: {why}." for name, why in choice.left_out.items()]
        features = encode(source, schema, sites, labels, fields)
        notes += table.notes + source.warnings
    else:
        features = rows if keep.all() else rows[keep]
        if saved is None:
            schema = replace(schema, columns=_number_columns(features, names))
        elif len(schema.feature_names) != len(names):
            raise InputError(
                f"X has {len(names)} columns and the schema encodes {len(schema.feature_names)}; "
                "give raw rows as a DataFrame with the schema's column names."
            )
    cohort = Cohort(schema, features, labels, ids, sites)
    if saved is None:
        cohort = cohort.with_observed_scale()
    return cohort, np.flatnonzero(keep), notes


def raw_features(rows: pd.DataFrame, names: Sequence[str], schema: Schema) -> tuple[Floats, list[str]]:
    """(n, d) features of rows in the schema's own names, codes and units, and warnings."""
    source = TableSet([_raw_table(rows, names)], schema.missing, schema.file.decimal)
    return encode(source, schema, repeated(ONLY_SITE, len(rows)), labels=None), source.warnings


def _raw_table(rows: pd.DataFrame, names: Sequence[str]) -> RawTable:
    """The columns without the index, in rows that messages count from 0."""
    table = frame_table(rows.set_axis(list(names), axis=1).reset_index(drop=True), "X")
    return replace(table, lines=np.arange(len(table)))


def _number_columns(features: Floats, names: Sequence[str]) -> tuple[Column, ...]:
    coded = ((features == 0) | (features == 1) | np.isnan(features)).all(axis=0)
    return tuple(
        Column(name, "binary" if flag else "number") for name, flag in zip(names, coded, strict=True)
    )


def _column(values: Any, n_rows: int, what: str) -> "pd.Series[Any]":
    if not isinstance(values, pd.Series):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.shape != (n_rows,):
        raise InputError(f"{what} has shape {values.shape} but X has {n_rows} rows; give one value a row.")
    return pd.Series(values).infer_objects() if what == "y" else pd.Series(values, dtype=object)


def _label_name(name: Any, taken: Sequence[str]) -> str:
    stem = name if isinstance(name, str) and name.strip() else "label"
    choices = (stem if number == 1 else f"{stem} ({number})" for number in count(1))
    return next(choice for choice in choices if fold(choice) not in set(map(fold, taken)))


def _check_not_continuous(y: "pd.Series[Any]") -> None:
    values = y.dropna()
    fractions = pd.api.types.is_float_dtype(y) and bool((values != values.round()).any())
    if fractions or values.nunique() > MAX_CLASSES:
        raise InputError(
            f"y looks continuous, with {values.nunique():,} different values; give at most {MAX_CLASSES} "
            "classes as words or whole numbers, such as y > threshold."
        )
