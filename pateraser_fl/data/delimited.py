"""Text with separators: CSV, TSV and their kin."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from pateraser_fl.data.decoding import WESTERN, decode
from pateraser_fl.data.layout import Expected, Row, build_table, head_of
from pateraser_fl.data.schema import FileFormat
from pateraser_fl.data.table import Cells, Table
from pateraser_fl.errors import InputError

SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
_BACKSLASHED = re.compile(rb'\\"\w')
_EMPTY_QUOTED = re.compile(rb'(?<![^,;\t| \n])""(?![^,;\t| \n])')
_SINGLE_QUOTED = re.compile(rb"(?<![^,;\t\n])'((?:[^'\n]|'')*)'(?![^,;\t\n])")
_SINGLE_QUOTED_LINE = re.compile(rb"('[^']*'[,;\t])+'[^']*'")
_WRAPPED_LINE = re.compile(rb'^"((?=[^\n]*[,;\t])(?:[^"\n]|"")*)"$', re.MULTILINE)
_MARKUP_OR_JSON = re.compile(r'\s*(<([?!]|(html|head|meta|body|table)\b)|\[\s*\{|\{\s*")', re.IGNORECASE)
_BULK_BYTES = 200_000
_BULK_CELLS = 500_000
_BULK_COLUMNS = 1000


def read_delimited(content: bytes, source: str, expected: Expected, form: FileFormat) -> Table:
    text, encoding = decode(content, source, form.encoding)
    if _MARKUP_OR_JSON.match(text):
        raise InputError(f"{source} holds markup or JSON; save it as CSV, Excel (.xlsx) or Parquet.")
    given = form.separator
    if declared := re.match(r'"?sep=(.)"?[,;]*(?=[\r\n])', text, re.IGNORECASE):
        given, text = declared[1], text[declared.end() :]
    # Bytes, since a StringIO would take four for each character.
    content = text.encode().replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    del text
    content = _usual_quotes(content)
    lines = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="\n")
    head = list(head_of(filter(str.strip, lines), lambda line: len(line) // 4))
    choices = [given, *SEPARATORS] if given else list(SEPARATORS)
    separator = max(choices, key=lambda choice: _fit(head, choice, expected, choice == given))
    lines.seek(0)
    rows = _rows(lines, separator, source, spaced=all(f"{separator} " in line for line in head))
    # Among commas, one cell more is as likely a comma in a name or a number, unless R has quoted the first.
    row_names = separator != "," or all(line[0] == '"' for line in head)
    bulk = partial(_plain_columns, content, separator)
    table = build_table(rows, source, expected, bulk=bulk, row_names=row_names)
    if encoding == WESTERN:
        table.notes.append(
            f"{source} is not UTF-8 and was read as {WESTERN}; if accents look wrong, give --encoding."
        )
    return replace(table, separator=separator, form=f"{SEPARATORS.get(separator, separator)}, {encoding}")


def _usual_quotes(content: bytes) -> bytes:
    """The text with the quoting of ordinary CSV."""
    if _BACKSLASHED.search(content) and b'""' not in _EMPTY_QUOTED.sub(b"", content.replace(b'\\"', b"'")):
        content = content.replace(b'\\"', b'""')
    top = content[:20_000].split(b"\n", 3)[:3]
    if _SINGLE_QUOTED_LINE.fullmatch(top[0]) and b'"' not in content:
        return _SINGLE_QUOTED.sub(lambda cell: b'"%s"' % cell[1].replace(b"''", b"'"), content)
    if all(map(_WRAPPED_LINE.fullmatch, top)):  # a spreadsheet saved each line as one cell
        return _WRAPPED_LINE.sub(lambda line: line[1].replace(b'""', b'"'), content)
    return content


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


def _rows(lines: Iterable[str], separator: str, source: str, spaced: bool) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if reader.line_num > line and _swallows_rows(cells, separator, spaced):
                raise csv.Error
            yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{source}, line {line}, opens a quote that does not close in its cell; close or remove it."
        ) from None


def _swallows_rows(cells: list[str], separator: str, spaced: bool) -> bool:
    """Whether a cell of several lines holds a row's worth of separators. Those of prose do not count."""
    counts = (
        cell.count(separator) - (0 if spaced else cell.count(f"{separator} "))
        for cell in cells
        if "\n" in cell
    )
    return separator != " " and max(counts, default=0) >= max(len(cells) - 1, 2)


def _plain_columns(content: bytes, separator: str, first_line: int, width: int) -> list[Cells] | None:
    """The quick way through a long file with no quotes, in which every line has `width` cells."""
    if len(content) < _BULK_BYTES or not 1 < width < _BULK_COLUMNS or separator not in ",;\t|":
        return None
    stream = io.BytesIO(content)
    for _ in range(first_line - 1):
        stream.readline()
    start, mark = stream.tell(), separator.encode()
    counts = [line.count(mark) for line in stream]
    if content.find(b'"', start) >= 0 or set(counts) != {width - 1}:
        return None
    stream.seek(start)
    plain: dict[str, Any] = {"header": None, "dtype": object, "na_filter": False, "skipinitialspace": True}
    with pd.read_csv(stream, sep=separator, chunksize=_BULK_CELLS // width, **plain) as chunks:
        blocks = [[Cells.of(chunk[at].to_numpy()) for at in chunk] for chunk in chunks]
    columns = [Cells.join(parts) for parts in zip(*blocks, strict=True)]
    return columns if (len(columns), len(columns[0].codes)) == (width, len(counts)) else None
