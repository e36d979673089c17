"""Finding the table among a sheet's rows: titles, header, units, data, totals and footnotes."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from typing import TypeAlias, TypeVar

import numpy as np

from pateraser_fl.data.numbers import is_blank, is_number
from pateraser_fl.data.schema import MAX_FEATURES
from pateraser_fl.data.spelling import fold
from pateraser_fl.data.table import Cells, Table
from pateraser_fl.errors import InputError

Row: TypeAlias = tuple[int, list[str]]
"""A line number and the cells on it."""
Bulk: TypeAlias = Callable[[int, int], list[Cells] | None]
"""Given a first line and a width, all the lines from there as columns, or None if they are not that plain."""

T = TypeVar("T")

HEAD_ROWS = 200
MAX_COLUMNS = 25 * MAX_FEATURES
_BLOCK_CELLS = 100_000
_SUMMARY = re.compile(
    r"((grand|sub) ?)?(totals?|totale|totaal|sum|summe|gesamt|mean|median|average|合计|合計):?"
)
_RULE = re.compile(r"[-=+|: ]*[-=]{3}[-=+|: ]*|```\w*")


@dataclass(frozen=True)
class Expected:
    """What is known of a table before it is read.

    Attributes:
        names: folded names that its header may hold.
        header: the names to use if it has no header line.
    """

    names: Collection[str] = ()
    header: Sequence[str] = ()

    def found_in(self, cells: Sequence[str]) -> int:
        return len({key for key in map(fold, _uncommented(cells)) if key in self.names})


def filled(cells: Sequence[str]) -> int:
    return sum(1 for cell in cells if cell.strip())


def head_of(items: Iterable[T], size: Callable[[T], int]) -> Iterator[T]:
    """The first `HEAD_ROWS` rows, or fewer of a very wide table."""
    total = 0
    for number, item in enumerate(islice(items, HEAD_ROWS), 1):
        yield item
        if (total := total + size(item)) > _BLOCK_CELLS and number >= 10:
            return


def build_table(
    rows: Iterator[Row],
    source: str,
    expected: Expected,
    unit: str = "line",
    bulk: Bulk | None = None,
    row_names: bool = False,
) -> Table:
    """The table in `rows`. Whatever is skipped, empty rows apart, is counted in its notes.

    With `row_names`, rows that are all one cell wider than the header may start with their name.
    """
    head = list(head_of((row for row in rows if filled(row[1])), lambda row: len(row[1])))
    if not head:
        raise InputError(f"{source} is empty; export it again.")
    header, titles, body = _split_head(head, source, expected, unit)
    notes = []
    if expected.header and list(map(fold, header)) != list(map(fold, expected.header)):
        notes.append(f"{source} has a header of its own, which is used instead of --columns.")
    if row_names and _has_row_names(header, body):
        header = ["", *header]
        notes.append(f"{source}: each row has one cell more than the header; the first counts as its name.")
    if len(header) > MAX_COLUMNS:
        raise InputError(f"{source} has {len(header)} columns and the limit is {MAX_COLUMNS}; export fewer.")
    skipped = {"above the header": titles}
    if body and _RULE.fullmatch("".join(body[0][1])) and "---" in body[0][1][-1] + body[0][1][0]:
        body = body[1:]
    if _is_units(body):
        skipped["of units or names under the header"] = [body.pop(0)[0]]
    cells = bulk(body[0][0], len(header)) if bulk and body else None
    if cells is not None and _all_data(cells, header):
        lines: Sequence[int] = range(body[0][0], body[0][0] + len(cells[0].codes))
    else:
        cells, lines = _gather(chain(body, rows), header, source, unit, skipped, notes)
    if not lines:
        raise InputError(f"{source} has a header but no rows; export it again.")
    table = Table.of(source, header, cells, np.array(lines, dtype=np.int64))

    keep = np.ones(len(table), dtype=bool)
    for row in range(len(table) - 1, 0, -1):
        if not _is_summary(table, row):
            break
        keep[row] = False
        skipped.setdefault("of totals or notes below the table", []).append(lines[row])
    table.notes.extend(notes)
    for what, at in skipped.items():
        if at:
            many = f"{len(at)} {unit}s {what}, from" if len(at) > 1 else f"1 {unit} {what}, at"
            table.notes.append(f"{source}: skipped {many} {unit} {min(at)}.")
    return table.take(keep)


def _uncommented(cells: Sequence[str]) -> list[str]:
    """NumPy writes a header as "# age,sex"."""
    return [cells[0].removeprefix("# "), *cells[1:]] if cells else []


def _split_head(
    head: list[Row], source: str, expected: Expected, unit: str
) -> tuple[list[str], list[int], list[Row]]:
    """The column names, the lines of the titles above them, and the rows below."""
    found = [expected.found_in(cells) for _, cells in head]
    sizes = [filled(cells) for _, cells in head]
    if expected.header and max(found) < max(2, len(expected.header) / 2):
        at = next((i for i, size in enumerate(sizes) if 2 * size > min(max(sizes), 4)), 0)
        line, cells = head[at]
        if len(cells) < len(expected.header) or filled(cells[len(expected.header) :]):
            raise InputError(
                f"{source}, {unit} {line}, has {len(cells)} cells but --columns names "
                f"{len(expected.header)}; give one name for each column."
            )
        return list(expected.header), [line for line, _ in head[:at]], head[at:]

    best = [i for i, count in enumerate(found) if count == max(found)]
    widest = max(sizes[i] for i in best)
    at = next(i for i in best if sizes[i] >= max(0.6 * widest, min(widest, 3)))
    # Export details such as "Outcome,death" may name a column too; an empty line sets the table off.
    for i in best:
        set_off = at < i < min(len(head) - 1, 10) and head[i - 1][0] + 1 < head[i][0] == head[i + 1][0] - 1
        if set_off and max(found) and head[i][1] != head[at][1] and _names_over_numbers(head[i : i + 2]):
            at = i
    header = _uncommented(head[at][1])
    if not max(found) and 2 * sum(map(is_number, header)) >= sizes[at]:
        raise InputError(
            f"{source} seems to have no header, since {unit} {head[at][0]} holds numbers; "
            "name its columns with --columns A,B,C."
        )
    return header, [line for line, _ in head[:at]], head[at + 1 :]


def _names_over_numbers(rows: list[Row]) -> bool:
    return [any(map(is_number, cells)) for _, cells in rows] == [False, True]


def _has_row_names(header: list[str], body: list[Row]) -> bool:
    """R's write.table leaves the row names without a cell in the header."""
    one_more = all(len(cells) == len(header) + 1 for _, cells in body)
    return one_more and any(c[-1].strip() for _, c in body) and len({c[0] for _, c in body}) == len(body)


def _is_units(body: list[Row]) -> bool:
    """Whether the first row has no number at all, and words in columns that are otherwise numbers."""
    if len(body) < 3 or any(map(is_number, body[0][1])):
        return False
    worded = numeric = 0
    for at, cell in enumerate(body[0][1]):
        below = [cells[at] for _, cells in body[1:20] if at < len(cells) and not is_blank(cells[at])]
        if below and all(map(is_number, below)):
            numeric += 1
            worded += not is_blank(cell)
    return worded >= max(1, min(2, numeric - 1))


def _all_data(columns: list[Cells], header: list[str]) -> bool:
    """Whether no row is empty or may repeat the header."""
    empty = np.ones(len(columns[0].codes), dtype=bool)
    for cells in columns:
        empty &= np.array([not text.strip() for text in cells.values])[cells.codes]
        if not empty.any():
            return not all(name in part.values for name, part in zip(header[:2], columns, strict=False))
    return False


def _gather(
    rows: Iterator[Row],
    header: list[str],
    source: str,
    unit: str,
    skipped: dict[str, list[int]],
    notes: list[str],
) -> tuple[list[Cells], list[int]]:
    """Columns from rows, a block at a time, so that a text that repeats is held once."""
    width = len(header)
    named = max((at + 1 for at, name in enumerate(header) if name.strip()), default=0)
    parts: list[list[Cells]] = [[] for _ in header]
    lines: list[int] = []
    block: list[str] = []
    footnotes: list[Row] = []
    short: list[tuple[int, int]] = []

    def store() -> None:
        grid = np.array(block, dtype=object).reshape(-1, width)
        for at, part in enumerate(parts):
            part.append(Cells.of(grid[:, at]))
        block.clear()

    def ragged(line: int, size: int) -> InputError:
        mend = "put quotes around a cell that holds the separator" if size > width else "complete it"
        return InputError(
            f"{source}, {unit} {line}, has {size} cells where the header has {width}; "
            f"{mend}, or remove the {unit}."
        )

    for line, cells in rows:
        if not cells or not (cells[0].strip() or "".join(cells).strip()):
            continue
        if len(cells) != width:
            if len(cells) < named and filled(cells) == 1 and not is_number("".join(cells)):
                footnotes.append((line, cells))
                continue
            if filled(cells[width:]):
                raise ragged(line, len(cells))
            if len(cells) < named:
                short.append((line, len(cells)))
            cells = (cells + [""] * width)[:width]
        if footnotes:
            if any(not note[0].startswith("#") for _, note in footnotes):
                raise ragged(footnotes[0][0], len(footnotes[0][1]))
            skipped.setdefault("of comments", []).extend(at for at, _ in footnotes)
            footnotes.clear()
        if cells == header:
            skipped.setdefault("repeating the header", []).append(line)
            continue
        lines.append(line)
        block += cells
        if len(block) >= max(_BLOCK_CELLS, 1000 * width):
            store()
    store()
    # Some programs leave out the empty cells at a row's end. A lone short row has lost a cell instead.
    if short and (len(short) < 3 or len(short) == len(lines)):
        raise ragged(*short[0])
    if short:
        notes.append(
            f"{source}: {len(short):,} {unit}s are shorter than the header, from {unit} {short[0][0]}; "
            "their last cells count as missing."
        )
    skipped["of totals or notes below the table"] = [line for line, _ in footnotes]
    return [Cells.join(part) for part in parts], lines


def _is_summary(table: Table, row: int) -> bool:
    """Whether a row starts with "Total" or the like, or is a lone remark, where no other row has that."""
    texts = [(cells, text) for cells in table.columns.values() if (text := cells.text(row))]
    if not texts:
        return False
    cells, first = texts[0]
    remark = len(texts) == 1 and len(table.columns) > 2 and " " in first and not is_number(first)
    if not (remark or _SUMMARY.fullmatch(fold(first))):
        return False
    return np.count_nonzero(cells.codes == cells.codes[row]) == 1
