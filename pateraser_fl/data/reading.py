"""From files or a DataFrame to a cohort, with an account of what was understood."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.data.cautions import leaks_label, scale_warning
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.encoding import column_values, empty_features, write_features
from pateraser_fl.data.field import Field, Source, split_marker
from pateraser_fl.data.files import read_table, site_names, stem
from pateraser_fl.data.ids import table_ids
from pateraser_fl.data.inference import ID_LIKE, infer_column
from pateraser_fl.data.labels import TWO_CLASSES, class_of_values, infer_classes, labelled
from pateraser_fl.data.layout import Expected
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.schema import MAX_FEATURES, Column, Schema
from pateraser_fl.data.site_rules import apply_rules, rows_at, site_texts, with_site_column
from pateraser_fl.data.spelling import fold, listed, shown, tidy
from pateraser_fl.data.table import Cells, Table, frame_table, text_array
from pateraser_fl.errors import InputError, suggest

__all__ = ["Encoded", "ReadOptions", "Reading", "encode_rows", "frame_cohort", "read_cohort"]

FilePath: TypeAlias = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Reading:
    """A cohort, and what the user should know about how it was read.

    Attributes:
        rows_read: the data rows of the input, those without a label included.
        left_out: column -> why it is no feature.
        files: for each file, its path and how it was read.
    """

    cohort: Cohort
    rows_read: int
    warnings: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """Rows that need no label: (n, d) features, and (n,) ids, which are row numbers if there are none."""

    features: Floats
    ids: Texts
    warnings: tuple[str, ...] = ()


def read_cohort(
    paths: FilePath | Sequence[FilePath], options: ReadOptions | None = None, schema: Schema | None = None
) -> Reading:
    """Read one file or several. Without a `schema`, one is inferred.

    Sites come from the site column if there is one. Otherwise several files are sites named by their
    stems, and one file is the site `options.site_name`, or else `ONLY_SITE`.
    """
    options = _checked(options, schema)
    files = [Path(paths)] if isinstance(paths, str | PathLike) else [Path(path) for path in paths]
    if not files:
        raise InputError("No file was given; name one with --data.")
    if len({path.resolve() for path in files}) < len(files):
        raise InputError("--data names the same file twice; name each once.")
    tables = [read_table(path, _expected(options, schema), options.file_format(schema)) for path in files]
    if len(files) == 1:
        return _read(tables, [options.site_name or ONLY_SITE], options, schema, stem(files[0]))
    by_column = schema.site_column if schema else options.site
    if options.site_name or by_column:
        return _read(tables, [options.site_name or stem(path) for path in files], options, schema)
    return _read(tables, site_names(files), options, schema)


def frame_cohort(
    frame: pd.DataFrame, options: ReadOptions | None = None, schema: Schema | None = None
) -> Reading:
    """`read_cohort` for a DataFrame."""
    options = _checked(options, schema)
    return _read([frame_table(frame)], [options.site_name or ONLY_SITE], options, schema)


def encode_rows(rows: pd.DataFrame | FilePath, schema: Schema, options: ReadOptions | None = None) -> Encoded:
    """Encode every row of a DataFrame or a file, in order. Label, id and site columns may be absent."""
    options = _checked(options, schema)
    form, alias = options.file_format(schema), None
    if isinstance(rows, str | PathLike):
        table, alias = read_table(Path(rows), _expected(options, schema), form), stem(Path(rows))
    else:
        table = frame_table(rows)
    table, _, ruled = _placed(table, options.site_name or ONLY_SITE, schema.site_column, schema, alias)
    source = Source([table], schema.missing, form.decimal)
    source.warnings += table.notes
    features = _encode(source, schema, ruled, saved=True)
    ids = _numbered(len(table))
    if schema.id_column is not None and (cells := table.get(schema.id_column)) is not None:
        ids = text_array(clean_ids(cells.texts))[cells.codes]
    return Encoded(features, ids, tuple(source.warnings))


def _checked(options: ReadOptions | None, schema: Schema | None) -> ReadOptions:
    options = options or ReadOptions()
    if schema is not None:
        options.check_against(schema)
    elif options.label is None:
        raise InputError("No label column was named; give --label COLUMN, or saved settings.")
    return options


def _expected(options: ReadOptions, schema: Schema | None) -> Expected:
    header = options.file_format(schema).header
    names = [options.label, options.id, options.site, *options.features, *options.drop, *header]
    if schema is not None:
        names += [schema.label, schema.id_column, schema.site_column, *(c.name for c in schema.columns)]
        names += [name for rules in schema.sites.values() for name in rules.rename]
    return Expected({fold(name) for name in names if name is not None}, header)


def _read(
    tables: list[Table], names: list[str], options: ReadOptions, saved: Schema | None, alias: str | None = None
) -> Reading:
    form = options.file_format(saved)
    schema = saved or Schema(
        str(options.label), (), (), options.id, options.site, options.positive, options.missing, file=form
    )
    warnings = [note for table in tables for note in table.notes]
    placed = [_placed(t, name, schema.site_column, schema, alias) for t, name in zip(tables, names, strict=True)]
    tables = [table for table, _, _ in placed]
    for table in tables:
        _require(table, "--label", schema.label)
        _require(table, "--id", schema.id_column)
        if not options.site_name:
            _require(table, "--site", schema.site_column)
    if saved is None:
        schema = _spelt_as_in(tables, schema, options)
    sites, ruled = (np.concatenate([part[at] for part in placed]) for at in (1, 2))
    if len(tables) > 1:
        sites = site_texts(Cells.of(sites))

    whole = Source(tables, schema.missing, form.decimal)
    schema, labels = _labels(whole, schema, options, saved is None)
    keep = labels >= 0
    warnings += whole.warnings
    if not keep.all():
        warnings.append(
            f"Left out {np.count_nonzero(~keep):,} of {len(keep):,} rows, which have no label "
            f"(first: {whole.where(int(np.argmin(keep)))})."
        )
    parts = np.split(keep, np.cumsum([len(table) for table in tables])[:-1])
    source = Source([t.take(rows) for t, rows in zip(tables, parts, strict=True)], schema.missing, form.decimal)
    source.warnings = warnings
    labels, sites, ruled = labels[keep], sites[keep], ruled[keep]
    if schema.id_column is not None:
        ids = np.concatenate([table_ids(table, schema.id_column) for table in source.tables])
    elif options.shared_ids and len(tables) > 1:
        raise InputError("Row numbers are not the same patient in different files; --shared-ids needs --id.")
    elif options.site_name or schema.site_column:  # a site may span files
        ids = _numbered(len(whole))[keep]
    else:
        ids = np.concatenate([_numbered(len(table)) for table in tables])[keep]
    _check_sites(source, schema, sites, options)

    fields: dict[str, Field] = {}
    if saved is None:
        columns, left_out = _infer(source, schema, options, _patients(ids, sites, options), fields)
        schema = replace(schema, columns=columns)
    else:
        left_out = dict.fromkeys(_unused(tables, schema).values(), "not in the saved schema")
    features = _encode(source, schema, ruled, saved is not None, fields, labels)
    files = {table.source: table.form for table in tables if table.form}
    return Reading(Cohort(schema, features, labels, ids, sites), len(whole), tuple(warnings), left_out, files)
