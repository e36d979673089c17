"""A cohort from what scikit-learn passes around: X, y, and perhaps ids, sites, times and carried columns."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype, is_numeric_dtype

from pateraser_fl.arrays import Floats, Ints, Texts, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.features import encode
from pateraser_fl.data.infer.checks import value_stops
from pateraser_fl.data.infer.columns import check_named, left_out_finding, with_columns
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import unanswered
from pateraser_fl.data.reading import read_outcomes
from pateraser_fl.data.schema import MAX_CLASSES, Column, Schema
from pateraser_fl.data.sites import patient_numbers, site_texts, under_rules
from pateraser_fl.data.spelling import by_name, fold, plain, tidy
from pateraser_fl.data.table import frame_table, series_cells, text_array, unused_name
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Finding, raise_stops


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


def outcome_table(
    X: Any, y: Any, time: Any, carry: Any, saved: Schema | None, options: ReadOptions
) -> tuple[dict[str, Any], Schema]:
    """The label, the time and the carried columns by name, and the schema to read them by.

    The arguments are those of `PatEraser` and its `fit`.
    """
    own = {fold(str(name)): X[name] for name in X} if isinstance(X, pd.DataFrame) else {}

    label = y.name if isinstance(y, pd.Series) and isinstance(y.name, str) else ""
    label = saved.label if saved else unused_name(label.strip() or "label", own)
    columns = {label: y}
    if not isinstance(time, str | None):
        # A column of X that holds these times is no feature.
        twins = (str(column.name) for column in own.values() if np.array_equal(column, time))
        name = (saved and saved.time) or next(twins, unused_name("time", own))
        columns[name] = time
        time = name
    if isinstance(carry, pd.Series):
        carry = carry.to_frame()
    if isinstance(carry, Mapping | pd.DataFrame):
        columns |= {str(name): values for name, values in carry.items()}
    options = replace(
        options,
        label=label,
        id=None,
        site=None,
        time=time or options.time,
        carry=options.carry if carry is None else carry,
    )
    schema = options.schema_to_read_by(saved)
    for name in filter(None, (schema.time, *schema.carried)):
        if columns.setdefault(name, own.get(fold(name))) is None:
            raise InputError(
                f"X has no column {name!r}; add it, or give time=VALUES or carry={{NAME: VALUES}}."
            )
    return columns, schema


def memory_cohort(
    rows: pd.DataFrame | Floats,
    names: Sequence[str],
    outcomes: Mapping[str, Any],
    ids: Any,
    sites: Any,
    schema: Schema,
    options: ReadOptions,
    is_table: bool,
) -> tuple[Cohort, Ints, tuple[Finding, ...]]:
    """The labelled rows as a cohort. An array's columns are all kept; for a DataFrame's, see `with_columns`.

    Args:
        rows, names: X and the names of its columns.
        outcomes, schema: from `outcome_table`.
        ids, sites: one value a row. Without ids, they are the positions from 0.
        options: `shared_ids`, and how to read a DataFrame's columns.
        is_table: whether X was a DataFrame, whose values are checked as a file's are.

    Returns:
        The cohort, its rows' positions in `rows`, and the findings. Stops are raised.
    """
    n_rows = len(rows)
    at_set_up = not schema.columns
    ids = as_texts(
        range(n_rows) if ids is None else _column(ids, n_rows, "patient_ids"), "patient_ids"
    )
    if sites is None:
        sites = repeated(ONLY_SITE, n_rows)
    else:
        sites = site_texts(as_texts(_column(sites, n_rows, "sites"), "sites"))
    frame = pd.DataFrame(
        {name: _column(values, n_rows, name).infer_objects() for name, values in outcomes.items()}
    )
    classes = _classes(frame[schema.label])
    if isinstance(rows, pd.DataFrame):
        frame = pd.concat([frame, rows], axis=1)
    table = replace(frame_table(frame, "X"), lines=np.arange(n_rows))
    table_set = under_rules([table], sites, schema, options)
    cohort, keep = read_outcomes(
        table_set, schema, options, ids, sites, classes if at_set_up else schema.classes
    )
    table_set = table_set.take(keep)

    if not isinstance(rows, pd.DataFrame):
        features = rows if keep.all() else rows[keep]
        if at_set_up:
            coded = ((features == 0) | (features == 1) | np.isnan(features)).all(axis=0)
            columns = map(Column, names, np.where(coded, "binary", "number").tolist())
            schema = replace(cohort.schema, columns=tuple(columns))
        elif len(schema.feature_names) != len(names):
            raise InputError(
                f"X has {len(names)} columns and the schema encodes {len(schema.feature_names)}; "
                "give raw rows as a DataFrame with the schema's column names."
            )
        cohort = replace(cohort, schema=schema, features=features)
    elif at_set_up:
        # Ids are an argument of their own, so no column is asked about as one.
        options = replace(options, as_is=(), row_numbers=True)
        check_named(table_set, options)
        numeric = [str(name) for name, column in rows.items() if is_numeric_dtype(column)]
        patients = patient_numbers(cohort.ids, cohort.sites, options.shared_ids)
        cohort, left_out = with_columns(cohort, table_set, options, patients, numeric)
        table_set.findings += map(left_out_finding, left_out, left_out.values())
    else:
        cohort = replace(cohort, features=encode(table_set, schema))
    if is_table:
        table_set.findings += value_stops(cohort)
    findings = raise_stops(unanswered(table_set.findings, schema.as_is))
    return cohort.with_observed_scale() if at_set_up else cohort, np.flatnonzero(keep), findings


def _classes(y: "pd.Series[Any]") -> tuple[str, ...]:
    """The different values as text. Unlike a file's cell, a value of y is exact."""
    fractions = is_float_dtype(y) and (y % 1 > 0).any()
    if fractions or y.nunique() > MAX_CLASSES:
        raise InputError(
            f"y looks continuous, with {y.nunique():,} different values; give at most {MAX_CLASSES} classes "
            "as words or whole numbers. Give a time to an event as time=, and the event as y."
        )
    texts = {text if type(text) is str else plain(text) for text in series_cells(y).texts}
    return tuple(sorted(filter(str.strip, sorted(texts)), key=by_name))


def _column(values: Any, n_rows: int, what: str) -> "pd.Series[Any]":
    if not isinstance(values, pd.Series):
        values = np.asarray(values, dtype=object if isinstance(values, list | tuple) else None)
        values = values[:, 0] if values.shape[1:] == (1,) else values
    if values.dtype.kind == "V":
        raise InputError(f"{what} has several fields; give the event as y, and the time as time=.")
    if values.shape != (n_rows,):
        raise InputError(
            f"{what} has shape {values.shape} but X has {n_rows} rows; give one value a row."
        )
    return pd.Series(values).reset_index(drop=True)
