"""Text with separators: CSV, TSV and their kin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice

from pateraser_fl.data.decoding import WESTERN, decode
from pateraser_fl.data.layout import HEAD_ROWS, Expected, Row, build_table, filled
from pateraser_fl.data.schema import FileFormat
from pateraser_fl.data.table import Table
from pateraser_fl.errors import InputError

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}


def read_delimited(content: bytes, source: str, expected: Expected, form: FileFormat) -> Table:
    text, encoding = decode(content, source, form.encoding)
    if re.match(r"\s*(<[?!a-zA-Z]|\[\s*\{|\{\s*\")", text):
        raise InputError(f"{source} holds markup or JSON; save it as CSV, Excel (.xlsx) or Parquet.")
    given = form.separator
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text, re.IGNORECASE):
        given, text = declared[1], text[declared.end() :]
    # A StringIO would take four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline=None)
    del text
    head = list(islice(filter(str.strip, lines), HEAD_ROWS))
    choices = [given, *SEPARATORS] if given else list(SEPARATORS)
    separator = max(choices, key=lambda choice: _fit(head, choice, expected, choice == given))
    lines.seek(0)
    table = build_table(_rows(lines, separator, source), source, expected)
    if encoding == WESTERN:
        table.notes.append(
            f"{source} is not UTF-8 and was read as {WESTERN}; if accents look wrong, give --encoding."
        )
    return replace(table, separator=separator, form=f"{SEPARATORS.get(separator, separator)}, {encoding}")


def _fit(head: list[str], separator: str, expected: Expected, given: bool) -> tuple[float, ...]:
    """How well a separator explains the first lines: by the names it uncovers, then by even rows."""
    rows: list[list[str]] = []
    with suppress(csv.Error, TypeError, ValueError):
        for cells in csv.reader(head, delimiter=separator, skipinitialspace=True):
            rows.append(cells)
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    if not widths:
        return (0, 0, separator != " ")
    width, count = widths.most_common(1)[0]
    found = max(expected.found_in(cells) for cells in rows if len(cells) > 1)
    if separator == " " and count < 0.8 * len(rows):
        return (-1,)
    return found, width == len(expected.header), 1 + given, count, separator != ",", width


def _rows(lines: Iterable[str], separator: str, source: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_rows(cells, separator):
                raise csv.Error
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{source}, line {line}, opens a quote that does not close in its cell; close or remove it."
        ) from None


def _swallows_rows(cells: list[str], separator: str) -> bool:
    """Whether a cell of several lines holds what looks like further rows of the table."""
    least = max(len(cells) - 1, 2)
    later = [part for cell in cells for part in cell.split("\n")[1:]]
    return filled(cells) > 0 and separator != " " and any(part.count(separator) >= least for part in later)
