"""From files or a DataFrame to a cohort, with a record of how they were read."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Texts, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort, RowCounts
from pateraser_fl.data.features import encode, read_carried
from pateraser_fl.data.frames import pd
from pateraser_fl.data.ids import clean_id, id_stops, lookalike_stops, row_number_ids
from pateraser_fl.data.images import image_features, read_npz
from pateraser_fl.data.infer import checks
from pateraser_fl.data.infer.columns import check_named, other_columns, possible_ids, with_columns
from pateraser_fl.data.infer.kinds import LeftOut
from pateraser_fl.data.labels import read_labels
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.parsed import TableSet, if_meant, unanswered
from pateraser_fl.data.readers.files import read_table, site_names, stem
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.sites import assign_sites, patient_numbers, rows_at, shared_id_stops
from pateraser_fl.data.spelling import fold, folded, listed, shown
from pateraser_fl.data.table import RawTable, frame_table, text_array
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
    options = options or ReadOptions()
    schema = options.schema_to_read_by(schema)
    tables = [read_table(path, schema, options) for path in files]
    if len(files) == 1:
        return _read({tables[0]: ONLY_SITE}, options, schema, stem(files[0]))
    if options.site_name or schema.site_column:
        return _read(dict(zip(tables, map(stem, files), strict=True)), options, schema)
    by_site = sorted(zip(tables, site_names(files), strict=True), key=lambda pair: fold(pair[1]))
    return _read(dict(by_site), options, schema)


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
    options = options or ReadOptions()
    return _read({frame_table(frame): ONLY_SITE}, options, options.schema_to_read_by(schema))


def encode_rows(
    rows: "pd.DataFrame | FilePath",
    schema: Schema,
    options: ReadOptions | None = None,
) -> Encoded:
    """Encode every row of a DataFrame or a file, in order. It needs only the features' columns."""
    if isinstance(rows, str | PathLike) and Path(rows).suffix.lower() == ".npz":
        features = image_features(Path(rows), schema)
        return Encoded(features, row_number_ids(len(features)))
    options = options or ReadOptions()
    schema = options.schema_to_read_by(schema)
    if isinstance(rows, str | PathLike):
        table = read_table(Path(rows), schema, options)
        alias = stem(Path(rows))
    else:
        table = frame_table(rows)
        alias = None
    table_set, _ = assign_sites({table: ONLY_SITE}, schema, options, alias)
    features = encode(table_set, schema)
    for column, span in schema.spans:
        if column.kind == "number":
            table_set.findings += checks.code_stops(column.name, features[:, span.start])
    ids = _ids(table_set.tables[0], schema)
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
    if schema.shape and features.ndim > 2:
        return image_features(features, schema)
    width = len(schema.feature_names)
    if features.shape[1:] != (width,):
        raise InputError(
            f"Expected rows of the {width} encoded columns, got shape {features.shape}; "
            "give raw rows as a DataFrame or a file."
        )
    return features


def read_outcomes(
    table_set: TableSet,
    schema: Schema,
    options: ReadOptions,
    ids: Texts,
    sites: Texts,
    classes: tuple[str, ...] = (),
) -> tuple[Cohort, Bools]:
    """The rows that have an outcome, as a cohort without features, and (n,) which rows those are.

    Args:
        ids, sites: (n,) of all the rows.
        classes: as in `read_labels`.
    """
    as_categories = bool(classes) or fold(schema.label) in folded(options.categories)
    schema, labels = read_labels(table_set, schema, as_categories, classes)
    keep = labels >= 0
    times = None
    if schema.time and keep.any():
        times = np.full(len(keep), np.nan)
        times[keep] = read_times(table_set.take(keep), schema, labels[keep])
        keep = ~np.isnan(times)
    if not keep.any():
        raise_stops(table_set.findings)
        raise InputError(f"Column {schema.time!r} holds no time in any row; choose another.")
    carried = read_carried(table_set, schema)
    cohort = Cohort(
        schema, np.empty((len(keep), 0)), labels, ids, sites, times=times, carried=carried
    ).take(keep)
    groups = [slice(None)] if options.shared_ids else cohort.positions_by_site().values()
    different = if_meant(schema.id_column or "patient_ids", "if they are different patients")
    table_set.findings += [
        one for at in groups for one in lookalike_stops(cohort.ids[at], different)
    ][:1]
    return cohort, keep


def _read(
    tables: dict[RawTable, str], options: ReadOptions, schema: Schema, alias: str | None = None
) -> Reading:
    """The cohort in the tables. The arguments are those of `assign_sites`."""
    at_set_up = not schema.columns
    all_rows, sites = assign_sites(tables, schema, options, alias)
    found = all_rows.findings
    roles = {"label": schema.label, "time": schema.time, "id": schema.id_column}
    if options.site_name:
        elsewhere = ~rows_at(sites, options.site_name)
        if elsewhere.any():
            raise InputError(
                f"{all_rows.where(elsewhere)} is from site {shown(sites[elsewhere][0])}, not "
                f"{shown(options.site_name)}; give only that site's rows, or name no site."
            )
        sites = repeated(options.site_name, len(sites))
    else:
        roles["site"] = schema.site_column
    for table in all_rows.tables:
        _require_columns(table, roles)
    if at_set_up:
        check_named(all_rows, options)

    # Patients.
    ids = np.concatenate([_ids(table, schema) for table in all_rows.tables])
    if schema.id_column is None:
        if options.shared_ids and len(tables) > 1:
            raise InputError(
                "Row numbers are not the same patient in different files; --shared-ids needs --id."
            )
        if options.site_name or schema.site_column:  # a site may span files
            ids = row_number_ids(len(ids))
    cohort, keep = read_outcomes(all_rows, schema, options, ids, sites)
    labelled = all_rows.take(keep)
    if schema.id_column:
        for table in labelled.tables:
            found += id_stops(table, schema.id_column)
        if schema.site_column and at_set_up and not options.shared_ids:
            found += shared_id_stops(cohort.ids, cohort.sites, schema.id_column)

    # Features. Set-up asks what a saved schema has answered already.
    others = other_columns(all_rows, schema)
    undropped = [name for key, name in others.items() if key not in folded(options.drop)]
    used = [column.name for column in schema.columns] or options.features or undropped
    found += checks.split_row_stops(all_rows, keep, used)
    if at_set_up:
        patients = patient_numbers(cohort.ids, cohort.sites, options.shared_ids)
        found += checks.class_stops(cohort, patients)
        cohort, left_out = with_columns(cohort, labelled, options, patients)
        found += checks.long_table_stops(cohort, patients)
    else:
        left_out = dict.fromkeys(others.values(), LeftOut.NOT_IN_SCHEMA)
        cohort = replace(cohort, features=encode(labelled, schema))
    findings = raise_stops(unanswered(found + checks.value_stops(cohort), schema.as_is))

    like_ids: tuple[str, ...] = ()
    if schema.id_column is None and not schema.row_numbers:
        like_ids = possible_ids(labelled, cohort.schema, cohort.ids)
        cohort = replace(cohort, schema=replace(cohort.schema, row_numbers=not like_ids))
    return Reading(
        cohort.with_observed_scale() if at_set_up else cohort,
        len(all_rows),
        findings,
        left_out={name: reason.value for name, reason in left_out.items()},
        files={table.source: table.form for table in tables if table.form},
        possible_ids=like_ids,
    )


def _ids(table: RawTable, schema: Schema) -> Texts:
    cells = table.get(schema.id_column)
    return (
        text_array(map(clean_id, cells.texts))[cells.codes] if cells else row_number_ids(len(table))
    )


def _require_columns(table: RawTable, roles: Mapping[str, str | None]) -> None:
    for role, name in roles.items():
        if name and not table.get(name):
            hint = suggest(name, table.names.values())
            raise InputError(f"{table.source} has no {role} column {shown(name)}; {hint}")
        if name and fold(name) in table.doubled:
            raise InputError(
                f"{table.source} has several columns named {shown(name)} (letter case does not count); "
                f"rename all but the {role} column."
            )
