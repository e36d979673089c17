"""The options that say where the patients are and how to read them."""

import csv
from argparse import ArgumentTypeError
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pateraser_fl.cli.options import (
    Options,
    as_list,
    dict_option,
    flag_name,
    list_option,
    option,
    options_class,
    pair,
    switch,
)
from pateraser_fl.cli.shell import comma_list
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.frames import pd
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import Reading, frame_cohort, read_cohort
from pateraser_fl.data.schema import Schema

_FOR_READER = {declared.name for declared in fields(ReadOptions)} - {
    "site_name",
    "shared_ids",
}
_MARKS = {
    "point": ".",
    "comma": ",",
    "semicolon": ";",
    "tab": "\t",
    "\\t": "\t",
    "space": " ",
}


def _items(text: str) -> list[str]:
    """`A,B`, where an item that holds a comma is in double quotes."""
    if '"' not in text:
        return comma_list(text)
    items = next(csv.reader([" ".join(text.split())], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def _mark(text: str) -> str:
    return _MARKS.get(text.casefold(), text)


def _ranges(text: str) -> list[tuple[str, tuple[float, float]]]:
    ranges = []
    for entry in _items(text):
        name, _, bounds = entry.rpartition("=")
        if not name:
            raise ArgumentTypeError(f"must be COL=LOW:HIGH, got {entry!r}")
        ranges.append(_range((name.strip(), bounds)))
    return ranges


def _range(given: Any) -> tuple[str, tuple[float, float]]:
    name, bounds = pair(given)
    try:
        low, high = map(float, bounds.split(":") if isinstance(bounds, str) else bounds)
    except (TypeError, ValueError):
        raise ArgumentTypeError(
            f"must give {name!r} as [LOW, HIGH] or LOW:HIGH, got {bounds!r}"
        ) from None
    return name, (low, high)


def _data(given: Any) -> "tuple[Path, ...] | pd.DataFrame | Cohort":
    if isinstance(given, Cohort | pd.DataFrame):
        return given
    paths = as_list(given)
    if not paths or not all(isinstance(path, str | PathLike) for path in paths):
        raise ArgumentTypeError(
            "must be a path, a list of paths or a DataFrame, or a Cohort, or (X, y)"
        )
    return tuple(map(Path, paths))


_FORMAT: dict[str, Any] = {"group": "file format", "table": "data"}
_PATIENTS: dict[str, Any] = {"group": "data", "table": "data"}
_names: Callable[..., Any] = partial(list_option, parse=_items, may_be_empty=True, **_PATIENTS)


@options_class
class FormatOptions(Options):
    """What cannot always be told from a file."""

    columns: tuple[str, ...] = _names(
        "the names, for files without a header", "A,B,C", action="store", **_FORMAT
    )
    separator: str | None = option(
        "a character, tab or space; commas, semicolons, tabs, bars and spaces are detected",
        "CHAR",
        _mark,
        **_FORMAT,
    )
    decimal: str | None = option(
        "point or comma: how to read 1,234 where the file does not show it",
        "MARK",
        _mark,
        **_FORMAT,
    )
    encoding: str | None = option(
        "of text that is neither Unicode nor Windows-1252, such as cp1250",
        "NAME",
        **_FORMAT,
    )
    sheet: str | None = option("for a workbook with several tables", "NAME", **_FORMAT)
    skip_rows: int | None = option(
        "the lines above the header, or with --columns above the first patient; 0 overrides a saved value",
        "N",
        int,
        **_FORMAT,
    )
    missing: tuple[str, ...] = _names(
        "more marks of a missing cell: --missing=-999,chol=0; a bare 0 or 1 spares the label",
        "V,COL=V",
    )
    as_is: tuple[str, ...] = _names(
        "columns that are meant as written: none is left out or asked about for what it looks like",
        "A,B",
    )

    @property
    def file_flags(self) -> list[str]:
        """The flags in use that make sense only with `--data`."""
        return [flag_name(name) for name in self.given() if name in _FOR_READER]

    def read_options(
        self, *, site_name: str | None = None, shared_ids: bool = False
    ) -> ReadOptions:
        """These options for `read_cohort`, with the two that other groups of flags hold."""
        given = {name: value for name, value in self.given().items() if name in _FOR_READER}
        return ReadOptions(**given, site_name=site_name, shared_ids=shared_ids)


@options_class
class TableOptions(Options):
    """The user's table, and the roles of its columns."""

    data: "tuple[Path, ...] | pd.DataFrame | Cohort | None" = list_option(
        "CSV, Excel, Parquet, Stata, SPSS, SAS or ARFF, with columns matched by name; or .npz images",
        "FILE",
        default=None,
        type=Path,
        nargs="+",
        convert=_data,
        **_PATIENTS,
    )
    label: str | None = option(
        "the outcome; rows without one are left out and counted", "COL", **_PATIENTS
    )
    time: str | None = option(
        "the time to the event or to censoring; --label then says which it was", "COL", **_PATIENTS
    )
    id: str | None = option("the patient's id (the row number, from 1)", "COL", **_PATIENTS)
    row_numbers: bool = switch(
        "know patients by their row numbers, although a column looks like ids", **_PATIENTS
    )
    site: str | None = option(
        "the hospital, 'unknown' where blank (each file is a site named after it; a lone one is 'hospital')",
        "COL",
        **_PATIENTS,
    )
    features: tuple[str, ...] = _names(
        "use only these columns, even if they look like ids, dates or the outcome",
        "A,B",
        may_be_empty=False,
    )
    drop: tuple[str, ...] = _names(
        """leave these columns out; a name with a comma goes in quotes: '"Height, cm",notes'""",
        "A,B",
    )
    carry: tuple[str, ...] = _names(
        "store these columns with each patient, such as a treatment, but keep them out of the distance",
        "A,B",
    )
    categories: tuple[str, ...] = _names("columns whose numbers are codes, not amounts", "A,B")
    positive: tuple[str, ...] = _names(
        "make two classes: these label values, or a test such as '>0', against the rest; they are the event",
        "V,V",
    )
    range: Mapping[str, tuple[float, float]] = dict_option(
        "public bounds of number columns, which may set their scale; method private needs them",
        "COL=LOW:HIGH,...",
        parse=_ranges,
        item=_range,
        **_PATIENTS,
    )


@options_class
class DataOptions(FormatOptions, TableOptions):
    """All that reading the user's patients needs."""

    @property
    def files(self) -> tuple[Path, ...]:
        """The paths in `data`; none for a DataFrame."""
        return self.data if isinstance(self.data, tuple) else ()

    def read(
        self,
        schema: Schema | None,
        *,
        site_name: str | None = None,
        shared_ids: bool = False,
    ) -> Reading:
        """Read `data`, by the saved `schema` if there is one."""
        how = self.read_options(site_name=site_name, shared_ids=shared_ids)
        if isinstance(self.data, pd.DataFrame):
            reading = frame_cohort(self.data, how, schema)
        else:
            reading = read_cohort(self.files, how, schema)
        cohort = replace(reading.cohort, schema=self.with_ranges(reading.cohort.schema))
        return replace(reading, cohort=cohort)

    def with_ranges(self, schema: Schema) -> Schema:
        """The schema with the bounds of `--range`."""
        return schema.with_ranges(self.range)
