"""The flags that say where the patients are and how to read them."""

import argparse
import csv
from dataclasses import fields, replace
from pathlib import Path

from pateraser_fl.cli.shell import comma_list
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import Reading, read_cohort
from pateraser_fl.data.schema import Schema

_FLAGS = tuple(
    option.name for option in fields(ReadOptions) if option.name not in ("site_name", "shared_ids")
)
_MARKS = {"point": ".", "comma": ",", "semicolon": ";", "tab": "\t", "\\t": "\t", "space": " "}


def add_data_flags(parser: argparse.ArgumentParser, *, required: bool = False) -> None:
    """`--data`, the columns' roles, `--range`, and the format flags."""
    group = parser.add_argument_group("your patients")
    group.add_argument(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        required=required,
        metavar="FILE",
        help="CSV, TSV, gzip, Excel or Parquet; several files are several sites",
    )
    group.add_argument("--label", metavar="COL", help="the outcome that similar patients share")
    group.add_argument("--id", metavar="COL", help="the patient's id (default: the row number, from 1)")
    group.add_argument("--site", metavar="COL", help="the hospital (default: one site a file)")
    for name, metavar, meaning in (
        ("features", "A,B", "use only these columns"),
        ("drop", "A,B", "leave these columns out"),
        ("categories", "A,B", "columns whose numbers are codes, not amounts"),
        ("missing", "V,COL=V", "further marks of a missing cell, for all columns or for one"),
        ("positive", "V,V", "make two classes: these label values, or a test such as '>0', against the rest"),
    ):
        group.add_argument(f"--{name}", type=_items, action="extend", metavar=metavar, help=meaning)
    group.add_argument(
        "--range",
        type=_ranges,
        action="extend",
        metavar="COL=LOW:HIGH,...",
        help="public bounds of number columns, which method private needs",
    )
    add_format_flags(parser)


def add_format_flags(parser: argparse.ArgumentParser) -> None:
    """The flags for what cannot always be told from a file."""
    group = parser.add_argument_group("file format (detected where possible)")
    group.add_argument("--columns", type=_items, metavar="A,B,C", help="the names, if there is no header")
    group.add_argument("--separator", type=_mark, metavar="CHAR", help="a character, tab or space")
    group.add_argument("--decimal", type=_mark, metavar="MARK", help="point or comma: how to read 1,234")
    group.add_argument("--encoding", metavar="NAME", help="of text that is not Unicode, such as cp1250")
    group.add_argument("--sheet", metavar="NAME", help="the sheet of a workbook")


def read_options(args: argparse.Namespace, *, site_name: str | None = None) -> ReadOptions:
    """The options among `args`, which need not have every flag."""
    given = {name: value for name in _FLAGS if (value := getattr(args, name, None)) is not None}
    return ReadOptions(**given, site_name=site_name, shared_ids=bool(getattr(args, "shared_ids", False)))


def read_data(args: argparse.Namespace, schema: Schema | None, *, site_name: str | None = None) -> Reading:
    """Read `--data`, by the saved `schema` if there is one."""
    reading = read_cohort(args.data or [], read_options(args, site_name=site_name), schema)
    return replace(reading, cohort=replace(reading.cohort, schema=apply_ranges(args, reading.cohort.schema)))


def apply_ranges(args: argparse.Namespace, schema: Schema) -> Schema:
    ranges = getattr(args, "range", None)
    return schema.with_ranges(dict(ranges)) if ranges else schema


def given_data_flags(args: argparse.Namespace) -> list[str]:
    """The flags in use that make sense only with `--data`."""
    return [f"--{name}" for name in _FLAGS if getattr(args, name, None) is not None]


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
