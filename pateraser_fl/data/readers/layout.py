"""Finding the table among a sheet's rows: titles, header, units, data, totals and footnotes."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import (
    chain,
    count,
    cycle,
    groupby,
    islice,
    pairwise,
    takewhile,
    zip_longest,
)
from operator import getitem
from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from pateraser_fl.data.file_format import FileFormat
from pateraser_fl.data.infer.names import names_id
from pateraser_fl.data.numbers import is_blank, is_number, is_placeholder
from pateraser_fl.data.spelling import fold, folded
from pateraser_fl.data.table import Cells, RawTable, text_array
from pateraser_fl.errors import InputError
from pateraser_fl.findings import settled

Row: TypeAlias = tuple[int, list[str]]
"""A line number and the cells on it."""

T = TypeVar("T")

HEAD_ROWS = 200
"""The rows in which the header is looked for: more than any title or export details take."""
MAX_COLUMNS = 50_000
"""Above the limit of features, since a user may choose a few from a very wide export."""
_HEAD_CELLS = 100_000
"""Keeps the search for the header quick in a very wide table."""
_TITLE = "above the header"
_FOOTER = "of totals or notes below the table"
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|mean|median|average|合计|合計):?"
)
_RULE = re.compile(r"[-=+|: ]*---[-=+|: ]*")
"""The line that Markdown and database shells draw under a header."""


class Expected(NamedTuple):
    """What the options or a schema say of a file: folded names that its header may hold, and its form."""

    names: Collection[str]
    form: FileFormat

    def found_in(self, cells: Sequence[str]) -> int:
        """How many of the expected names a row holds."""
        return sum(key in self.names for key in folded(_uncommented(cells)))


def build_table(
    rows: Iterator[Row],
    source: str,
    expected: Expected,
    unit: str = "line",
    quoted_as_r: bool = False,
) -> RawTable:
    """The table in `rows`. Whatever is skipped unasked, empty rows apart, is counted in its findings.

    Args:
        source, unit: what messages call the file, and one "line" or "row" of it.
        quoted_as_r: whether the quotes show that rows start with R's row names.
    """
    sheet = _Sheet(source, unit, expected)
    skipped = expected.form.skip_rows or 0
    filled_rows = (row for row in rows if row[0] > skipped and filled(row[1]))
    head = list(head_of(filled_rows, lambda row: len(row[1])))
    if not head:
        raise InputError(f"{source} is empty, or all its {unit}s are skipped; export it again.")

    header, body = sheet.split_head(head)
    if unit == "line" and _has_one_cell_more(header, body):
        sheet.require_row_names(header, body, quoted_as_r)
        header = ["", *header]
    if len(header) > MAX_COLUMNS:
        raise InputError(
            f"{source} has {len(header)} columns and the limit is {MAX_COLUMNS}; export fewer."
        )
    if body and _RULE.fullmatch("".join(body[0][1])):
        del body[0]
    subheaders = _count_subheaders(body, commented=header[0].startswith("#"))
    sheet.skip("of units or names under the header", body[:subheaders])
    if subheaders:
        header = _joined_names(header, body[0][1], expected) or header

    data_rows = sheet.data_rows(chain(body[subheaders:], rows), header)
    columns = _columns(data_rows, len(header))
    if not sheet.lines:
        raise InputError(f"{source} has a header but no rows; export it again.")
    table = RawTable.of(source, zip(header, columns, strict=True), np.array(sheet.lines, np.int64))

    end = len(table)
    while end > 1 and _is_summary(table, end - 1):
        end -= 1
    sheet.skipped[_FOOTER] += sheet.lines[end:]
    for reason, lines in sheet.skipped.items():
        if lines:
            many = f"{len(lines)} {unit}s" if len(lines) > 1 else f"1 {unit}"
            sheet.notes.append(f"{source}: skipped {many} {reason}, from {unit} {min(lines)}.")
    table.findings.extend(map(settled, sheet.notes))
    return table.take(np.arange(len(table)) < end)


def filled(cells: Sequence[str]) -> int:
    """The number of cells that are not blank."""
    return sum(1 for cell in cells if cell.strip())


def head_of(items: Iterable[T], size: Callable[[T], int]) -> Iterator[T]:
    """The first `HEAD_ROWS` rows, or fewer of a very wide table. `size` gives a row's number of cells."""
    cells = 0
    for number, item in enumerate(islice(items, HEAD_ROWS), 1):
        yield item
        cells += size(item)
        if cells > _HEAD_CELLS and number >= 10:
            return


class _Sheet:
    """The steps of `build_table`, with the record of the `lines` that hold data and of those `skipped`."""

    def __init__(self, source: str, unit: str, expected: Expected) -> None:
        self.source = source
        self.unit = unit
        self.expected = expected
        self.lines: list[int] = []
        self.skipped: dict[str, list[int]] = defaultdict(list)
        self.notes: list[str] = []

    def skip(self, reason: str, rows: list[Row]) -> None:
        self.skipped[reason] += [line for line, _ in rows]

    def split_head(self, head: list[Row]) -> tuple[list[str], list[Row]]:
        """The column names, and the rows below them."""
        given = list(self.expected.form.header)
        found = [self.expected.found_in(cells) for _, cells in head]
        sizes = [filled(cells) for _, cells in head]
        starts_at_top = self.expected.form.skip_rows is not None

        if given and max(found) < max(2, len(given) / 2):  # the file has no header line
            wide = (at for at, size in enumerate(sizes) if 2 * size > min(max(sizes), 4))
            start = 0 if starts_at_top else next(wide, 0)
            line, cells = head[start]
            if len(cells) < len(given) or filled(cells[len(given) :]):
                raise InputError(
                    f"{self.source}, {self.unit} {line}, has {len(cells)} cells but --columns names "
                    f"{len(given)}; give one name for each column."
                )
            self.skip(_TITLE, head[:start])
            return given, head[start:]

        start = 0 if starts_at_top else _header_position(head, found, sizes)
        line, cells = head[start]
        header = _uncommented(cells)
        numeric = 2 * sum(map(is_number, header)) >= sizes[start]
        if not found[start] and (numeric or self.expected.form.skip_rows):
            raise InputError(
                f"{self.source} seems to have no header on {self.unit} {line}; name its columns with "
                f"--columns A,B,C, or give the number of {self.unit}s above the header as --skip-rows."
            )
        if given and list(map(fold, header)) != list(map(fold, given)):
            self.notes.append(
                f"{self.source} has a header of its own, which is used instead of the names given."
            )
        self.skip(_TITLE, head[:start])
        line_above, above = head[start - 1]
        is_complete = len(folded(header) - {""}) == len(header)
        if line_above == line - 1 and not is_complete:
            header = _joined_names(above, header, self.expected) or header
        return header, head[start + 1 :]

    def require_row_names(self, header: list[str], body: list[Row], quoted_as_r: bool) -> None:
        """Refuse rows with one cell too many, unless they clearly start with R's row names."""
        distinct = len({cells[0] for _, cells in body}) == len(body)
        if not (distinct and (quoted_as_r or _are_numbered(header, body))):
            raise InputError(
                f"{self.source}, line {body[0][0]}, has {len(header) + 1} cells where the header has "
                f"{len(header)}, as do the next; add the name that the header lacks, or put quotes around a "
                "cell that holds the separator."
            )
        self.notes.append(
            f"{self.source}: each row has one cell more than the header; the first counts as its name."
        )

    def data_rows(self, rows: Iterable[Row], header: list[str]) -> Iterator[list[str]]:
        """The rows that hold data, as wide as the header."""
        width = len(header)
        named_width = max((at for at, name in enumerate(header, 1) if name.strip()), default=0)
        lone_texts: list[Row] = []  # footnotes, unless data follows
        short_rows: list[tuple[int, int]] = []

        def ragged(line: int, size: int) -> InputError:
            return InputError(
                f"{self.source}, {self.unit} {line}, has {size} cells where the header has {width}; "
                f"complete it, put quotes around a cell that holds the separator, or remove the {self.unit}."
            )

        for line, cells in rows:
            if not any(map(str.strip, cells)):
                continue
            if len(cells) != width:
                if filled(cells[width:]):
                    raise ragged(line, len(cells))
                if len(cells) < named_width:
                    if filled(cells) == 1 and not is_number("".join(cells)):
                        lone_texts.append((line, cells))
                        continue
                    short_rows.append((line, len(cells)))
                cells = (cells + [""] * width)[:width]
            if lone_texts:
                if not all(text[0].startswith("#") for _, text in lone_texts):
                    first_line, first_text = lone_texts[0]
                    raise ragged(first_line, len(first_text))
                self.skip("of comments", lone_texts)
                lone_texts.clear()
            if cells == header:
                self.skipped["repeating the header"].append(line)
            else:
                self.lines.append(line)
                yield cells
        self.skip(_FOOTER, lone_texts)

        # Some programs leave out the empty cells at a row's end. A lone short row has lost a cell instead.
        if not short_rows:
            return
        if len(short_rows) in (1, 2, len(self.lines)):
            raise ragged(*short_rows[0])
        self.notes.append(
            f"{self.source}: {len(short_rows):,} {self.unit}s are shorter than the header, from {self.unit} "
            f"{short_rows[0][0]}; their last cells count as missing."
        )


def _uncommented(cells: Sequence[str]) -> list[str]:
    """NumPy writes a header as "# age,sex"."""
    return [cells[0].removeprefix("# "), *cells[1:]] if cells else []


def _joined_names(upper: list[str], lower: list[str], expected: Expected) -> list[str] | None:
    """The names in a header of two rows, whose upper one names groups of columns. None for other rows.

    Where a lower name occurs in several groups, all follow their group's name: "Day 3 pulse".
    """
    pairs = [(top.strip(), own.strip()) for top, own in zip_longest(upper, lower, fillvalue="")]
    has_group = any(first[0] and not then[0] and then[1] for first, then in pairwise(pairs))
    if not has_group or filled(upper) < 2 or _has_number(upper):
        return None
    repeated = len(folded(lower) - {""}) < filled(lower)
    names = []
    group = ""
    for top, own in pairs:
        group = top or group
        if own and own != top and repeated and fold(own) not in expected.names:
            names.append(f"{group} {own}")
        else:
            names.append(own or top)
    return names


def _header_position(head: list[Row], found: list[int], sizes: list[int]) -> int:
    """The first wide row among those with the most expected names. `sizes` count each row's filled cells."""
    most = max(found)
    candidates = [at for at, names in enumerate(found) if names == most]
    if most:  # comment lines may describe each column above the header proper
        candidates = [at for at in candidates if not head[at][1][0].startswith("#")] or candidates
    widest = max(sizes[at] for at in candidates)
    wide_enough = max(0.6 * widest, min(widest, 3))
    return next(at for at in candidates if sizes[at] >= wide_enough)


def _has_number(cells: list[str]) -> bool:
    return any(map(is_number, cells))


def _has_one_cell_more(header: list[str], body: list[Row]) -> bool:
    """As where R's write.table leaves the row names without a cell in the header."""
    widths = {len(cells) for _, cells in body}
    return widths == {len(header) + 1} and any(cells[-1].strip() for _, cells in body)


def _are_numbered(header: list[str], body: list[Row]) -> bool:
    """Whether the rows start with rising whole numbers that are not the ids which the header starts with."""
    first = [cells[0].strip() for _, cells in body]
    second = [cells[1].strip() for _, cells in body]
    if not all(re.fullmatch(r"0|[1-9][0-9]{0,17}", cell) for cell in first):
        return False
    rising = all(int(a) < int(b) for a, b in pairwise(first))
    like_ids = all(re.fullmatch(r"\D*\d+\w*", cell) for cell in second)
    like_ids &= len(list(groupby(second))) == len(set(second))  # a patient's rows follow each other
    return rising and (like_ids or not names_id(header[0]))


def _count_subheaders(body: list[Row], commented: bool) -> int:
    """How many of the first rows number the columns, or have only words, also in columns of numbers."""

    def is_no_data(cells: list[str]) -> bool:
        numbering = len(cells) > 3 and cells == [str(at + 1) for at in range(len(cells))]
        return numbering or (commented and cells[0].startswith("#"))

    rows = [cells for _, cells in body]
    top = list(takewhile(lambda cells: is_no_data(cells) or not _has_number(cells), rows))
    below = list(filter(_has_number, rows[len(top) :])) if top else []
    if len(below) < 2:
        return 0
    columns = []
    numeric = []
    for column in zip_longest(*below, fillvalue=""):
        values = [cell for cell in column if not is_blank(cell)]
        sample = [cell for cell in values[:20] if not is_placeholder(cell)]
        columns.append(values)
        numeric.append(bool(sample) and all(map(is_number, sample)))

    def is_subheader(cells: list[str]) -> bool:
        words = sum(
            number and not is_blank(cell) for cell, number in zip(cells, numeric, strict=False)
        )
        enough = 2 if cells is top[0] and sum(numeric) > 2 else 1
        # A patient without any number still shares a class or a placeholder with others.
        shares = any(cell in column for cell, column in zip(cells, columns, strict=False))
        return is_no_data(cells) or (words >= enough and not shares)

    return len(list(takewhile(is_subheader, top)))


def _columns(rows: Iterable[list[str]], width: int) -> list[Cells]:
    """The columns of rows that all have `width` cells. A text that repeats in a column is held once."""
    # For each column, text -> its code, in order of appearance. No Python code runs for a single cell.
    known: list[dict[str, int]] = [defaultdict(count().__next__) for _ in range(width)]
    cells = chain.from_iterable(rows)
    codes = np.fromiter(map(getitem, cycle(known), cells), np.int32)
    return [Cells(codes[at::width].copy(), text_array(texts)) for at, texts in enumerate(known)]


def _is_summary(table: RawTable, row: int) -> bool:
    """Whether a row starts with "Total" or the like, or is a lone sentence, where no other row has that."""
    columns = [cells for cells in table.columns.values() if cells.text(row)]
    if not columns:
        return False
    codes = columns[0].codes
    text = columns[0].text(row)
    alone = len(columns) == 1 and len(table.columns) > 2
    sentence = alone and " " in text and not is_number(text)
    if not (sentence or _SUMMARY.fullmatch(fold(text))):
        return False
    return np.count_nonzero(codes == codes[row]) == 1
