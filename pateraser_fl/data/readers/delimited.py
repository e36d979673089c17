"""Text with separators: CSV, TSV, ARFF and their kin. The standard library's `csv` is the one parser.

The separator is chosen here, with the help of the expected column names. `csv.Sniffer` and CleverCSV do not
know those. Both misread tables with long titles or aligned columns, and the first also decimal commas.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain, islice

from pateraser_fl.data.file_format import FileFormat
from pateraser_fl.data.readers.layout import Expected, Row, build_table, head_of
from pateraser_fl.data.readers.text import decode
from pateraser_fl.data.spelling import fold
from pateraser_fl.data.table import RawTable
from pateraser_fl.errors import InputError
from pateraser_fl.findings import settled

_SEPARATORS = {
    ",": "commas",
    ";": "semicolons",
    "\t": "tabs",
    "|": "bars",
    " ": "spaces",
}
_NO_TABLE = re.compile(
    r'\s*(<([?!]|(html|head|meta|body|table)\b)|\[\s*\{|\{\s*")|([^\x01-\x08]*[\x01-\x08]){5}',
    re.IGNORECASE,
)
"""The start of markup, of JSON, or of binary data, which is full of control characters."""
_ARFF_HEAD = re.compile(r"(?im)(\s*%.*\n)*\s*@relation\s(?s:.*?)^[ \t]*@data\b.*")
_ARFF_COLUMN = re.compile(r"""(?im)^[ \t]*@attribute\s+(?:'(.+?)'|"(.+?)"|([^\s{]+))\s*(\{|\w*)""")


def read_delimited(content: bytes, source: str, expected: Expected) -> RawTable:
    """The table in a text file. The arguments are as in `files.read_table`; messages call it `source`."""
    text, encoding, assumed = decode(content, source, expected.form.encoding)
    arff_head = _ARFF_HEAD.match(text)
    if arff_head:
        table = _read_arff(arff_head[0], text[arff_head.end() :], source)
    else:
        table = _read_text(text, source, expected)
    if assumed:
        table.findings.append(
            settled(
                f"{source} was read as {encoding}, which is a guess; if letters look wrong, name the "
                "encoding (such as cp1250 or utf-16-le), or save all its rows as UTF-8."
            )
        )
    return replace(table, form=f"{table.form}, {encoding}", encoding_is_guessed=assumed)


def _read_arff(head: str, data: str, source: str) -> RawTable:
    """Weka's format: a line for each column's name and type, then rows with commas."""
    if re.search(r"(?m)^\s*\{", data):
        raise InputError(f"{source} is a sparse ARFF file; save it in the dense form or as CSV.")
    kinds = {"".join(name): kind.lower() for *name, kind in _ARFF_COLUMN.findall(head)}
    declared = {fold(name): kind.replace("{", "category") for name, kind in kinds.items()}
    quote = '"' if re.search(r'(?m)(^|,) *"', data) else "'"
    data = re.sub(r"(?m)^[ \t]*%.*", "", data)
    data = data.replace(f"\\{quote}", quote * 2)
    data = "\n" * head.count("\n") + data  # so that messages give the file's line numbers
    rows = _rows(io.StringIO(data, newline=None), ",", quote, source)
    expected = Expected(declared, FileFormat(skip_rows=0))
    table = build_table(chain([(1, list(kinds))], rows), source, expected)
    return replace(table, separator=",", form="ARFF", declared=declared)


def _read_text(text: str, source: str, expected: Expected) -> RawTable:
    """A given separator wins unless another uncovers more names, since it may be another file's."""
    given = expected.form.separator
    if _NO_TABLE.match(text[:4096]):
        raise InputError(
            f"{source} is not a table but markup, JSON or binary data; save it as CSV, .xlsx or Parquet."
        )
    excel_line = re.match(r'(?i)"?sep=(.)"?[,;]*(?=[\r\n])', text)
    if excel_line:
        given = excel_line[1]
        text = text[excel_line.end() :]
    # Databases write \" for ""; csv's escapechar would spoil their \N for NULL.
    if re.search(r'\\"\w', text):
        text = text.replace('\\"', '""')
    quote = "'" if '"' not in text and re.match(r"'.*'[,;\t]'", text) else '"'
    content = text.encode()  # a StringIO would take four bytes for each character
    skipped = expected.form.skip_rows or 0

    def lines() -> Iterator[str]:
        every = io.TextIOWrapper(io.BytesIO(content), encoding="utf-8")
        titles = (line.replace(quote, "") for line in islice(every, skipped))
        return chain(titles, every)

    if _lines_are_cells(lines()):
        unwrapped = (",".join(cells) for _, cells in _rows(lines(), ",", quote, source))
        content = "\n".join(unwrapped).encode()

    filled_lines = filter(str.strip, islice(lines(), skipped, None))
    head = list(head_of(filled_lines, lambda line: len(line) // 4))
    separator = max(
        [given, *_SEPARATORS] if given else _SEPARATORS,
        key=lambda choice: _fit(head, choice, quote, expected, choice == given),
    )
    spaced = all(f"{separator} " in line for line in head)
    rows = _rows(lines(), separator, quote, source, spaced)
    table = build_table(rows, source, expected, quoted_as_r=_quoted_as_r(head, separator))
    return replace(table, separator=separator, form=_SEPARATORS.get(separator, separator))


def _quoted_as_r(head: list[str], separator: str) -> bool:
    """R's write.table quotes the names of rows and columns, but no numbers, and parts cells with a space."""
    if not all(line[0] == '"' for line in head):
        return False
    bare_number = re.compile(rf"{re.escape(separator)} *-?[0-9]")
    return separator == " " or any(map(bare_number.search, head))


def _lines_are_cells(lines: Iterable[str]) -> bool:
    """Whether a spreadsheet opened the file with the wrong separator, and saved each line as one cell."""
    return all(re.fullmatch(r'"(?=.*[,;\t])([^"]|"")*"\n?', line) for line in islice(lines, 3))


def _fit(
    head: list[str], separator: str, quote: str, expected: Expected, given: bool
) -> tuple[int, ...]:
    """How well a separator explains the first lines: by the names it uncovers, then by even rows."""
    rows: list[list[str]] = []
    with suppress(csv.Error, TypeError, ValueError):
        rows.extend(csv.reader(head, delimiter=separator, quotechar=quote, skipinitialspace=True))
    split_rows = [cells for cells in rows if len(cells) > 1]
    if not split_rows:
        return (0, 0, separator != " ")
    [(width, even_rows)] = Counter(map(len, split_rows)).most_common(1)
    if separator == " " and even_rows < 0.8 * len(rows):
        return (-1,)
    return (
        max(map(expected.found_in, split_rows)),
        width == len(expected.form.header),
        1 + given,
        even_rows,
        separator != ",",  # a comma may be a decimal mark
        width,
    )


def _rows(
    lines: Iterable[str],
    separator: str,
    quote: str,
    source: str,
    spaced: bool = False,
) -> Iterator[Row]:
    """The rows with their line numbers. In a `spaced` file, a space follows each separator."""
    reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)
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
    if separator == " ":
        return False
    for cell in cells:
        in_prose = 0 if spaced else cell.count(f"{separator} ")
        if "\n" in cell and cell.count(separator) - in_prose >= max(len(cells) - 1, 2):
            return True
    return False
