"""From files or a DataFrame to a cohort, with a record of how they were read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pateraser_fl.arrays import Floats, Texts, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort, RowCounts
from pateraser_fl.data.features import encode, read_carried
from pateraser_fl.data.frames import pd
from pateraser_fl.data.ids import clean_id, lookalike_stops, table_ids
from pateraser_fl.data.images import read_npz
from pateraser_fl.data.infer.checks import (
    class_stops,
    code_stops,
    long_table_stops,
    split_row_stops,
    value_stops,
)
from pateraser_fl.data.infer.columns import (
    check_named,
    choose_columns,
    other_columns,
    possible_ids,
    without_leaks,
)
from pateraser_fl.data.infer.kinds import LeftOut
from pateraser_fl.data.labels import read_labels
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import TableSet, if_meant, unanswered
from pateraser_fl.data.readers.files import read_table, site_names, stem
from pateraser_fl.data.readers.layout import ExpectedNames
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.sites import (
    assign_sites,
    check_site_name,
    patient_numbers,
    shared_id_stops,
    site_texts,
    unused_rule_findings,
)
from pateraser_fl.data.spelling import fold, folded, listed, shown
from pateraser_fl.data.table import Cells, RawTable, frame_table, text_array
from pateraser_fl.data.times import read_times
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.findings import Answer, Finding, raise_stops, stop

FilePath: TypeAlias = str | PathLike[str]


@dataclass(frozen=True, eq=False)
class Reading:
    """A cohort, and what the user should know about how it was read.

    Attributes:
        cohort: the labelled rows, with their schema.
        rows_read: the data rows of the input, those without a label included.
        findings: what was settled, and remarks.
        left_out: column -> why it is no feature.
        files: for each file, its path and how it was read.
        held_elsewhere: the counts of the rows, where other processes hold them and `cohort` is empty.
        possible_ids: where rows are known by their numbers, the columns that a user might take for ids.
    """

    cohort: Cohort
    rows_read: int
    findings: tuple[Finding, ...] = ()
    left_out: Mapping[str, str] = field(default_factory=dict)
    files: Mapping[str, str] = field(default_factory=dict)
    held_elsewhere: RowCounts | None = None
    possible_ids: tuple[str, ...] = ()

    @property
    def warnings(self) -> tuple[str, ...]:
        """The findings' texts, which quote no cell and so may stand in a report."""
        return tuple(finding.text for finding in self.findings)

    def row_number_stops(self) -> list[Finding]:
        """For whoever will erase by id: a stop if a row's number could be taken for another patient's id."""
        if not self.possible_ids:
            return []
        return [
            stop(
                f"Patients would be known by their row numbers, although {listed(self.possible_ids, 3)} "
                "looks like ids, so an erasure could reach the wrong person.",
                Answer("if that column holds the patients' ids", "id", self.possible_ids[0]),
                Answer("to go by row numbers, from 1", "row_numbers"),
            )
        ]

    @property
    def counts(self) -> RowCounts:
        """The counts of the labelled rows, wherever they are held."""
        return self.held_elsewhere or RowCounts.of(self.cohort)

    def without_rows(self) -> "Reading":
        """A copy that keeps only the counts, and so may leave the hospital."""
        empty = self.cohort.take(np.empty(0, np.int64))
        findings = tuple(replace(finding, quote="") for finding in self.findings)
        return replace(self, cohort=empty, findings=findings, held_elsewhere=self.counts)


@dataclass(frozen=True, eq=False, repr=False)
class Encoded:
    """Rows that need no label: (n, d) features, and (n,) ids, which are row numbers if there are none."""

    features: Floats
    ids: Texts
    findings: tuple[Finding, ...] = ()


def read_cohort(
    paths: FilePath | Sequence[FilePath],
    options: ReadOptions | None = None,
    schema: Schema | None = None,
) -> Reading:
    """Read patients from one file or several: CSV, a workbook, Parquet, Stata, SPSS, SAS or ARFF.

    Sites come from the site column if there is one. Otherwise several files are sites named by their
    stems, and one file is the site `options.site_name`, or else "hospital".

    Args:
        paths: the files, which may be compressed.
        options: the columns' roles and the files' format. Without a schema, they must name the label.
        schema: a saved one, by which the files are read. Without it, one is inferred.

    Raises:
        InputError: a file cannot be read. It names the place and the mend.
        StopError: it could be read in several ways. It names the option of `ReadOptions` for each.

    Example:
        >>> first = read_cohort("patients.csv", ReadOptions(label="died", id="patient_id"))  # doctest: +SKIP
        >>> first.findings, first.left_out  # doctest: +SKIP
        >>> later = read_cohort("next-month.xlsx", schema=first.cohort.schema)  # doctest: +SKIP
    """
    if isinstance(paths, str | PathLike):
        paths = [paths]
    files = list(map(Path, paths))
    if not files:
        raise InputError("No file was given; name one with --data.")
    if len(set(map(Path.resolve, files))) < len(files):
        raise InputError("--data names the same file twice; name each once.")
    if any(path.suffix.lower() == ".npz" for path in files):
        return Reading(*read_npz(files, options or ReadOptions(), schema))
    options = _checked(options, schema)
    tables = [_read_file(path, options, schema) for path in files]

    if len(files) == 1:
        return _read(
            tables,
            [options.site_name or ONLY_SITE],
            options,
            schema,
            alias=stem(files[0]),
        )
    site_column = schema.site_column if schema else options.site
    if options.site_name or site_column:
        names = [options.site_name or stem(path) for path in files]
        return _read(tables, names, options, schema)
    by_site = dict(zip(site_names(files), tables, strict=True))
    names = sorted(by_site, key=fold)
    return _read([by_site[name] for name in names], names, options, schema)


def frame_cohort(
    frame: "pd.DataFrame",
    options: ReadOptions | None = None,
    schema: Schema | None = None,
) -> Reading:
    """`read_cohort` for a DataFrame, whose index counts as a column if it has a name.

    Example:
        >>> from sklearn.datasets import load_breast_cancer
        >>> frame_cohort(load_breast_cancer(as_frame=True).frame, ReadOptions(label="target")).cohort
        Cohort(569 rows, 30 columns)
    """
    options = _checked(options, schema)
    return _read([frame_table(frame)], [options.site_name or ONLY_SITE], options, schema)


def encode_rows(
    rows: "pd.DataFrame | FilePath",
    schema: Schema,
    options: ReadOptions | None = None,
) -> Encoded:
    """Encode every row of a DataFrame or a file, in order. Label, id and site columns may be absent."""
    options = _checked(options, schema)
    if isinstance(rows, str | PathLike):
        table = _read_file(Path(rows), options, schema)
        alias = stem(Path(rows))
    else:
        table = frame_table(rows)
        alias = None
    schema = options.schema_to_read_by(schema)
    table, _, rule_sites = assign_sites(table, options.site_name or ONLY_SITE, schema, alias)
    table_set = TableSet([table], schema.missing, options.file_format(schema).decimal)
    table_set.findings += unused_rule_findings(schema, rule_sites)
    features = encode(table_set, schema, rule_sites)
    for column, span in schema.spans:
        if column.kind == "number":
            table_set.findings += code_stops(column.name, features[:, span.start])
    id_cells = table.get(schema.id_column) if schema.id_column else None
    ids = (
        text_array(map(clean_id, id_cells.texts))[id_cells.codes]
        if id_cells
        else _row_numbers(table)
    )
    return Encoded(features, ids, raise_stops(unanswered(table_set.findings, schema.as_is)))


def transform_ready(rows: Any, schema: Schema, options: ReadOptions | None = None) -> Floats:
    """(n, d) features of raw rows, which may raise warnings, or of an array that is encoded already."""
    if isinstance(rows, pd.DataFrame | str | PathLike):
        encoded = encode_rows(rows, schema, options)
        for finding in encoded.findings:
            warnings.warn(str(finding), stacklevel=3)
        return encoded.features
    try:
        features = np.asarray(rows, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(
            "An array must hold only numbers; give raw rows as a DataFrame or a file."
        ) from None
    width = len(schema.feature_names)
    if features.shape[1:] != (width,):
        raise InputError(
            f"Expected rows of the {width} encoded columns, got shape {features.shape}; "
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


def _read_file(path: Path, options: ReadOptions, saved: Schema | None) -> RawTable:
    """The file's table, found with the help of every name that the options and the schema give."""
    form = options.file_format(saved)
    schema = options.schema_to_read_by(saved)
    names = [*schema.names, *options.features, *options.drop, *form.header]
    values = {fold(column.name): column.categories for column in schema.columns}
    if schema.positive or schema.classes:
        values[fold(schema.label)] = schema.positive + schema.negative or schema.classes
    for rules in schema.sites.values():
        names += rules.rename
        for name, codes in rules.recode.items():
            values[fold(name)] = (*values.get(fold(name), ()), *codes)
    expected = ExpectedNames(
        names=folded(names),
        header=form.header,
        skip_rows=form.skip_rows,
        values=values,
        missing=schema.missing,
        id=schema.id_column and fold(schema.id_column),
    )
    return read_table(path, expected, form)


def _read(
    tables: list[RawTable],
    names: list[str],
    options: ReadOptions,
    saved: Schema | None,
    alias: str | None = None,
) -> Reading:
    """The cohort in the tables. `names` holds each one's site, which a site column overrules."""
    schema = options.schema_to_read_by(saved)

    # Sites.
    placed = [
        assign_sites(table, name, schema, alias) for table, name in zip(tables, names, strict=True)
    ]
    tables = [part.table for part in placed]
    for table in tables:
        _require_column(table, "label", schema.label)
        _require_column(table, "time", schema.time)
        _require_column(table, "id", schema.id_column)
        if not options.site_name:
            _require_column(table, "site", schema.site_column)
    rule_sites = np.concatenate([part.rule_sites for part in placed])
    sites = np.concatenate([part.sites for part in placed])
    if options.site_name:
        check_site_name(placed, options.site_name)
        sites = repeated(options.site_name, len(sites))
    elif len(tables) > 1:
        sites = site_texts(Cells.of(sites))
    if saved is None:
        check_named(tables, options)

    # Labels. Only the rows that have one go on.
    all_rows = TableSet(tables, schema.missing, options.file_format(saved).decimal)
    found = all_rows.findings
    found += unused_rule_findings(schema, rule_sites)
    schema, labels = read_labels(all_rows, schema, fold(schema.label) in folded(options.categories))
    keep = labels >= 0
    times = None
    if schema.time and keep.any():
        times = read_times(all_rows.take(keep), schema, labels[keep], rule_sites[keep])
        keep[keep] = ~np.isnan(times)
        times = times[~np.isnan(times)]
    if not keep.any():
        raise_stops(found)
        raise InputError(f"Column {schema.time!r} holds no time in any row; choose another.")
    used = [column.name for column in schema.columns] or options.features
    if not used:
        others = other_columns(tables, schema)
        used = [name for key, name in others.items() if key not in folded(options.drop)]
    found += split_row_stops(all_rows, keep, used)
    labelled = all_rows.take(keep)
    labels = labels[keep]
    sites = sites[keep]
    rule_sites = rule_sites[keep]

    # Patients.
    if schema.id_column is not None:
        column = schema.id_column
        ids = np.concatenate([table_ids(table, column, found) for table in labelled.tables])
        if schema.site_column and saved is None and not options.shared_ids:
            found += shared_id_stops(ids, sites, column)
    elif options.shared_ids and len(tables) > 1:
        raise InputError(
            "Row numbers are not the same patient in different files; --shared-ids needs --id."
        )
    elif options.site_name or schema.site_column:  # a site may span files
        ids = _row_numbers(all_rows)[keep]
    else:
        ids = np.concatenate(list(map(_row_numbers, tables)))[keep]

    # Features. Set-up asks what a saved schema has answered already.
    cohort = Cohort(
        schema,
        np.empty((len(labels), 0)),
        labels,
        ids,
        sites,
        times=times,
        carried=read_carried(labelled, schema),
    )
    if schema.id_column is not None:
        groups = [slice(None)] if options.shared_ids else cohort.positions_by_site().values()
        different = if_meant(schema.id_column, "if they are different patients")
        found += [one for at in groups for one in lookalike_stops(ids[at], different)][:1]
    if saved is None:
        patients = patient_numbers(ids, sites, options.shared_ids)
        found += class_stops(cohort, patients)
        schema, left_out, parsed = choose_columns(labelled, schema, options, patients)
        features = encode(labelled, schema, rule_sites, parsed)
        cohort = replace(cohort, schema=schema, features=features)
        cohort = without_leaks(cohort, options.features, left_out, found)
        found += long_table_stops(cohort, patients)
    else:
        left_out = dict.fromkeys(other_columns(tables, schema).values(), LeftOut.NOT_IN_SCHEMA)
        cohort = replace(cohort, features=encode(labelled, schema, rule_sites))
    findings = raise_stops(unanswered(found + value_stops(cohort), schema.as_is))

    like_ids = []
    if schema.id_column is None and not schema.row_numbers:
        like_ids = possible_ids(labelled, cohort.schema, ids)
        cohort = replace(cohort, schema=replace(cohort.schema, row_numbers=not like_ids))
    return Reading(
        cohort if saved else cohort.with_observed_scale(),
        rows_read=len(all_rows),
        findings=findings,
        left_out={name: reason.value for name, reason in left_out.items()},
        files={table.source: table.form for table in tables if table.form},
        possible_ids=tuple(like_ids),
    )


def _row_numbers(rows: RawTable | TableSet) -> Texts:
    return text_array(map(str, range(1, len(rows) + 1)))


def _require_column(table: RawTable, role: str, name: str | None) -> None:
    if name is None:
        return
    if table.get(name) is None:
        hint = suggest(name, table.names.values())
        raise InputError(f"{table.source} has no {role} column {shown(name)}; {hint}")
    if fold(name) in table.doubled:
        raise InputError(
            f"{table.source} has several columns named {shown(name)} (letter case does not count); "
            f"rename all but the {role} column."
        )
