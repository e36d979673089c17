"""The options that say where the patients are and how to read them."""

import argparse
import csv
from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from pateraser_fl.cli.options import Options, dict_option, flag_name, list_option, option, options_class, pair
from pateraser_fl.cli.shell import comma_list
from pateraser_fl.data.frames import pd
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import Reading, frame_cohort, read_cohort
from pateraser_fl.data.schema import Schema

_FOR_READER = [one.name for one in fields(ReadOptions) if one.name not in ("site_name", "shared_ids")]
_MARKS = {"point": ".", "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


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
        try:
            low, high = map(float, bounds.split(":") if name else ())
        except ValueError:
            raise argparse.ArgumentTypeError(f"must be COL=LOW:HIGH, got {entry!r}") from None
        ranges.append((name.strip(), (low, high)))
    return ranges


def _range(given: Any) -> tuple[str, tuple[float, float]]:
    name, bounds = pair(given)
    try:
        low, high = map(float, bounds.split(":") if isinstance(bounds, str) else bounds)
    except (TypeError, ValueError):
        raise argparse.ArgumentTypeError(f"must give {name!r} as [LOW, HIGH], got {bounds!r}") from None
    return name, (low, high)


def _data(given: Any) -> "tuple[Path, ...] | pd.DataFrame":
    if isinstance(given, pd.DataFrame):
        return given
    paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not paths or not all(isinstance(path, str | PathLike) for path in paths):
        raise argparse.ArgumentTypeError("must be a path, a list of paths or a DataFrame")
    return tuple(map(Path, paths))


_FORMAT: dict[str, Any] = {"group": "file format (detected where possible)", "table": "data"}
_PATIENTS: dict[str, Any] = {"group": "your patients", "table": "data"}
_names: Callable[..., Any] = partial(list_option, parse=_items, may_be_empty=True, **_PATIENTS)


@options_class
class FormatOptions(Options):
    """What cannot always be told from a file."""

    columns: tuple[str, ...] = _names("the names, if there is no header", "A,B,C", action="store", **_FORMAT)
    separator: str | None = option("a character, tab or space", "CHAR", _mark, **_FORMAT)
    decimal: str | None = option("point or comma: how to read 1,234", "MARK", _mark, **_FORMAT)
    encoding: str | None = option("of text that is not Unicode, such as cp1250", "NAME", **_FORMAT)
    sheet: str | None = option("the sheet of a workbook", "NAME", **_FORMAT)
    skip_rows: int | None = option("the lines above the header", "N", int, **_FORMAT)

    @property
    def file_flags(self) -> list[str]:
        """The flags in use that make sense only with `--data`."""
        return [flag_name(name) for name in _FOR_READER if name in self.given()]

    def read_options(self, *, site_name: str | None = None, shared_ids: bool = False) -> ReadOptions:
        given = {name: value for name, value in self.given().items() if name in _FOR_READER}
        return ReadOptions(**given, site_name=site_name, shared_ids=shared_ids)


@options_class
class TableOptions(Options):
    """The user's table, and the roles of its columns."""

    data: "tuple[Path, ...] | pd.DataFrame | None" = list_option(
        "CSV, Excel, Parquet, Stata, SPSS, SAS or ARFF; several files are several sites",
        "FILE",
        default=None,
        type=Path,
        nargs="+",
        convert=_data,
        **_PATIENTS,
    )
    label: str | None = option("the outcome that similar patients share", "COL", **_PATIENTS)
    id: str | None = option("the patient's id (default: the row number, from 1)", "COL", **_PATIENTS)
    site: str | None = option("the hospital (default: one site a file)", "COL", **_PATIENTS)
    features: tuple[str, ...] = _names("use only these columns", "A,B", may_be_empty=False)
    drop: tuple[str, ...] = _names("leave these columns out", "A,B")
    categories: tuple[str, ...] = _names("columns whose numbers are codes, not amounts", "A,B")
    missing: tuple[str, ...] = _names(
        "further marks of a missing cell, for all columns or for one", "V,COL=V"
    )
    positive: tuple[str, ...] = _names(
        "make two classes: these label values, or a test such as '>0', against the rest", "V,V"
    )
    range: Mapping[str, tuple[float, float]] = dict_option(
        "public bounds of number columns, which set their scale; method private needs them",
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
        return self.data if isinstance(self.data, tuple) else ()

    def read(
        self, schema: Schema | None, *, site_name: str | None = None, shared_ids: bool = False
    ) -> Reading:
        """Read `data`, by the saved `schema` if there is one."""
        how = self.read_options(site_name=site_name, shared_ids=shared_ids)
        if isinstance(self.data, pd.DataFrame):
            reading = frame_cohort(self.data, how, schema)
        else:
            reading = read_cohort(self.files, how, schema)
        cohort = reading.cohort
        return replace(reading, cohort=replace(cohort, schema=self.with_ranges(cohort.schema)))

    def with_ranges(self, schema: Schema) -> Schema:
        return schema.with_ranges(self.range) if self.range else schema
