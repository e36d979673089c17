"""From files or a DataFrame to a cohort, with a record of how they were read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pateraser_fl.arrays import Floats, Texts, repeated
from pateraser_fl.data.checks import label_warnings, long_table_warnings
from pateraser_fl.data.cohort import ONLY_SITE, Cohort, RowCounts
from pateraser_fl.data.columns import check_named, choose_columns, encode, other_columns
from pateraser_fl.data.field import TableSet
from pateraser_fl.data.files import read_table, site_names, stem
from pateraser_fl.data.frames import pd
from pateraser_fl.data.ids import clean_ids, table_ids
from pateraser_fl.data.inference import ID_LIKE
from pateraser_fl.data.labels import read_labels
from pateraser_fl.data.layout import ExpectedNames
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.sites import (
    assign_sites,
    check_site_name,
    ids_at_several_sites,
    patient_numbers,
    row_numbers,
    site_texts,
    unused_rule_warnings,
)
from pateraser_fl.data.spelling import fold, listed, shown
from pateraser_fl.data.table import Cells, RawTable, frame_table, text_array
from pateraser_fl.errors import InputError, suggest

FilePath: TypeAlias = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Reading:
    """A cohort, and what the user should know about how it was read.

    Attributes:
        rows_read: the data rows of the input, those without a label included.
        left_out: column -> why it is no feature.
        files: for each file, its path and how it was read.
        held_elsewhere: the counts of the rows, where other processes hold them and `cohort` is empty.
    """

    cohort: Cohort
    rows_read: int
    warnings: tuple[str, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    held_elsewhere: RowCounts | None = None

    @property
    def counts(self) -> RowCounts:
        return self.held_elsewhere or RowCounts.of(self.cohort)

    def without_rows(self) -> "Reading":
        return replace(self, cohort=self.cohort.take(np.empty(0, np.int64)), held_elsewhere=self.counts)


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
    by_site = dict(sorted(zip(site_names(files), tables, strict=True), key=lambda pair: fold(pair[0])))
    return _read(list(by_site.values()), list(by_site), options, schema)


def frame_cohort(
    frame: "pd.DataFrame", options: ReadOptions | None = None, schema: Schema | None = None
) -> Reading:
    """`read_cohort` for a DataFrame."""
    options = _checked(options, schema)
    return _read([frame_table(frame)], [options.site_name or ONLY_SITE], options, schema)


def encode_rows(
    rows: "pd.DataFrame | FilePath", schema: Schema, options: ReadOptions | None = None
) -> Encoded:
    """Encode every row of a DataFrame or a file, in order. Label, id and site columns may be absent."""
    options = _checked(options, schema)
    form, alias = options.file_format(schema), None
    if isinstance(rows, str | PathLike):
        table, alias = read_table(Path(rows), _expected(options, schema), form), stem(Path(rows))
    else:
        table = frame_table(rows)
    table, _, rule_sites = assign_sites(table, options.site_name or ONLY_SITE, schema, alias)
    source = TableSet([table], schema.missing, form.decimal)
    source.warnings += [*table.notes, *unused_rule_warnings(schema, rule_sites)]
    features = encode(source, schema, rule_sites, labels=None)
    ids = row_numbers(len(table))
    if schema.id_column is not None and (cells := table.get(schema.id_column)) is not None:
        ids = text_array(clean_ids(cells.texts))[cells.codes]
    return Encoded(features, ids, tuple(source.warnings))


def transform_ready(rows: Any, schema: Schema, options: ReadOptions | None = None) -> Floats:
    """(n, d) features of raw rows, which may raise warnings, or of an array that is encoded already."""
    if isinstance(rows, pd.DataFrame | str | PathLike):
        encoded = encode_rows(rows, schema, options)
        for message in encoded.warnings:
            warnings.warn(message, stacklevel=3)
        return encoded.features
    try:
        features = np.asarray(rows, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError("An array must hold only numbers; give raw rows as a DataFrame or a file.") from None
    if features.ndim != 2 or features.shape[1] != len(schema.feature_names):
        raise InputError(
            f"Expected rows of the {len(schema.feature_names)} encoded columns, got shape {features.shape}; "
            "give raw rows as a DataFrame or a file."
        )
    return features


def _checked(options: ReadOptions | None, schema: Schema | None) -> ReadOptions:
    options = options or ReadOptions()
    if schema is not None:
        options.check_against(schema)
    elif options.label is None:
        raise InputError("No label column was named; give --label COLUMN, or saved settings.")
    return options


def _expected(options: ReadOptions, schema: Schema | None) -> ExpectedNames:
    form = options.file_format(schema)
    names = [options.label, options.id, options.site, *options.features, *options.drop, *form.header]
    values = {options.label: options.positive} if options.positive else {}
    if schema is not None:
        names += [schema.label, schema.id_column, schema.site_column, *(c.name for c in schema.columns)]
        names += [name for rules in schema.sites.values() for name in rules.rename]
        values = {column.name: column.categories for column in schema.columns}
        values[schema.label] = schema.positive or schema.classes
        for name, codes in (item for rules in schema.sites.values() for item in rules.recode.items()):
            values[name] = (*values.get(name, ()), *codes)
    id_column = schema.id_column if schema else options.id
    return ExpectedNames(
        {fold(name) for name in names if name is not None},
        form.header,
        form.skip_rows,
        {fold(str(name)): named for name, named in values.items()},
        schema.missing if schema else options.missing,
        id_column and fold(id_column),
    )


def _read(
    tables: list[RawTable],
    names: list[str],
    options: ReadOptions,
    saved: Schema | None,
    alias: str | None = None,
) -> Reading:
    form = options.file_format(saved)
    schema = saved or Schema(
        str(options.label), (), (), options.id, options.site, options.positive, options.missing, file=form
    )
    placed = [assign_sites(table, name, schema, alias) for table, name in zip(tables, names, strict=True)]
    tables = [part.table for part in placed]
    for table in tables:
        _require(table, "label", schema.label)
        _require(table, "id", schema.id_column)
        _require(table, "site", None if options.site_name else schema.site_column)
    rule_sites = np.concatenate([part.rule_sites for part in placed])
    sites = np.concatenate([part.sites for part in placed])
    if options.site_name:
        check_site_name(placed, options.site_name)
        sites = repeated(options.site_name, len(sites))
    elif len(tables) > 1:
        sites = site_texts(Cells.of(sites))
    if saved is None:
        check_named(tables, options)

    whole = TableSet(tables, schema.missing, form.decimal)
    whole.warnings += [
        *(note for table in tables for note in table.notes),
        *unused_rule_warnings(schema, rule_sites),
    ]
    worded = fold(schema.label) in map(fold, options.categories)
    schema, labels = read_labels(whole, schema, worded)
    keep = labels >= 0
    source = whole.take(keep)
    labels, sites, rule_sites = labels[keep], sites[keep], rule_sites[keep]
    if schema.id_column is not None:
        ids = np.concatenate([table_ids(table, schema.id_column) for table in source.tables])
        if schema.site_column and not options.shared_ids:
            source.warnings += ids_at_several_sites(ids, sites)
    elif options.shared_ids and len(tables) > 1:
        raise InputError("Row numbers are not the same patient in different files; --shared-ids needs --id.")
    elif options.site_name or schema.site_column:  # a site may span files
        ids = row_numbers(len(whole))[keep]
    else:
        ids = np.concatenate([row_numbers(len(table)) for table in tables])[keep]

    source.warnings += label_warnings(schema, labels, Cells.of(sites), at_set_up=saved is None)

    fields = None
    if saved is None:
        patients = patient_numbers(ids, sites, options.shared_ids)
        choice = choose_columns(source, schema, options, patients)
        schema = replace(schema, columns=tuple(choice.columns), missing=tuple(source.missing))
        left_out, fields = choice.left_out, choice.fields
    else:
        left_out = dict.fromkeys(other_columns(tables, schema).values(), "not in the saved schema")
    cohort = Cohort(schema, encode(source, schema, rule_sites, labels, fields), labels, ids, sites)
    if saved is None:
        cohort = cohort.with_observed_scale()
        source.warnings += long_table_warnings(schema, cohort.features, patients)
    like_ids = [name for name, why in left_out.items() if why == ID_LIKE]
    if like_ids and schema.id_column is None:
        source.warnings.append(
            f"Each row counts as a patient whose id is the row's number; if {listed(like_ids, 3)} "
            "holds the patients' ids, give --id."
        )
    files = {table.source: table.form for table in tables if table.form}
    return Reading(cohort, len(whole), tuple(source.warnings), left_out, files)


def _require(table: RawTable, role: str, name: str | None) -> None:
    if name is not None and table.get(name) is None:
        hint = suggest(name, table.names.values())
        raise InputError(f"{table.source} has no {role} column {shown(name)}; {hint}")
    if name is not None and fold(name) in table.doubled:
        raise InputError(
            f"{table.source} has several columns named {shown(name)} (letter case does not count); "
            f"rename all but the {role} column."
        )
