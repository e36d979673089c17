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
from pateraser_fl.data.infer.checks import label_warnings
from pateraser_fl.data.infer.columns import choose_columns
from pateraser_fl.data.labels import read_labels
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import TableSet
from pateraser_fl.data.schema import MAX_CLASSES, Column, Schema
from pateraser_fl.data.sites import apply_site_rules, patient_numbers, site_texts
from pateraser_fl.data.spelling import folded, shown, tidy
from pateraser_fl.data.table import (
    Cells,
    RawTable,
    frame_table,
    series_cells,
    text_array,
    unused_name,
)
from pateraser_fl.errors import InputError


def is_raw(rows: Any) -> bool:
    """Whether `rows` is a DataFrame with columns that are not numbers."""
    return isinstance(rows, pd.DataFrame) and not all(map(is_numeric_dtype, rows.dtypes))


def as_texts(values: Iterable[Any], what: str) -> Texts:
    """Ids or site names as text, in which 17, 17.0 and "17" are one. `what` names them in a refusal."""

    def text(value: Any) -> str:
        if isinstance(value, float | np.floating) and float(value).is_integer():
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
    shared_ids: bool,
) -> tuple[Cohort, Ints, list[str]]:
    """The labelled rows as a cohort. An array's columns are all kept, as are a DataFrame's numeric ones.

    Args:
        rows, names: X and the names of its columns.
        y, ids, sites: one value a row. Without ids, they are the positions from 0.
        saved: the schema to read by. Without it, one is inferred.
        shared_ids: whether one id at two sites is one patient.

    Returns:
        The cohort, its rows' positions in `rows`, and warnings.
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
    if saved is None:
        _check_not_continuous(outcome)
    schema = saved or Schema(_label_name(y, names), (), ())
    table = RawTable.of("y", [schema.label], [series_cells(outcome)], np.arange(n_rows))
    table_set = TableSet([apply_site_rules(table, schema.sites, sites)], schema.missing, ".")
    schema, labels = read_labels(table_set, schema, as_categories=True)
    keep = labels >= 0
    labels = labels[keep]
    ids = ids[keep]
    sites = sites[keep]
    found = table_set.warnings
    if saved is None:
        found += label_warnings(schema, labels, Cells.of(sites))

    # Features.
    if isinstance(rows, pd.DataFrame):
        table = apply_site_rules(_raw_table(rows, names).take(keep), schema.sites, sites)
        table_set = TableSet([table], schema.missing, schema.file.decimal)
        parsed = None
        if saved is None:
            dtypes = dict(zip(names, rows.dtypes, strict=True))
            coded = tuple(name for name in names if isinstance(dtypes[name], pd.CategoricalDtype))
            numeric = [name for name in names if is_numeric_dtype(dtypes[name])]
            patients = patient_numbers(ids, sites, shared_ids)
            options = ReadOptions(categories=coded)
            schema, left_out, parsed = choose_columns(
                table_set, schema, options, patients, kept=numeric
            )
            found += [
                f"Column {shown(name)} is left out: {reason}." for name, reason in left_out.items()
            ]
        features = encode(table_set, schema, sites, labels, parsed)
        found += table_set.warnings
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
    return cohort, np.flatnonzero(keep), found


def raw_features(
    rows: pd.DataFrame, names: Sequence[str], schema: Schema
) -> tuple[Floats, list[str]]:
    """(n, d) features of rows in the schema's own names, codes and units, and warnings."""
    table_set = TableSet([_raw_table(rows, names)], schema.missing, schema.file.decimal)
    features = encode(table_set, schema, repeated(ONLY_SITE, len(rows)))
    return features, table_set.warnings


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
