"""Excel workbooks (.xlsx)."""

import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import Any

from pateraser_fl.data.layout import HEAD_ROWS, Expected, Row, build_table, filled
from pateraser_fl.data.numbers import cell_text
from pateraser_fl.data.spelling import fold, listed, shown
from pateraser_fl.data.table import Table
from pateraser_fl.errors import InputError, suggest

_MERGED = re.compile(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_UNCALCULATED = re.compile(
    rb'<c r="([A-Z]+\d+)"(?![^>]*t="str")[^>]*><f[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read_workbook(content: bytes, source: str, expected: Expected, sheet_name: str | None) -> Table:
    try:
        import openpyxl
    except ImportError:
        raise InputError(
            f'{source} is an Excel workbook; run pip install ".[excel]" in the project\'s folder, '
            "or save it as CSV."
        ) from None
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
        try:
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            sheet = _choose(book.worksheets, source, expected, sheet_name)
            rows = _rows(sheet, _merged(sheet, source))
            table = build_table(rows, source, expected, unit="row")
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl passes on whatever its ZIP and XML parsers raise
            raise InputError(
                f"{source} is a ZIP archive but no readable workbook; unpack it, or save it as .xlsx or CSV."
            ) from error
    return replace(table, form=f"Excel, sheet {shown(sheet.title)}")


def _choose(sheets: list[Any], source: str, expected: Expected, name: str | None) -> Any:
    for sheet in sheets:
        if name is not None and fold(sheet.title) == fold(name):
            return sheet
    if name is not None and len(sheets) > 1:
        raise InputError(f"{source} has no sheet {shown(name)}; {suggest(name, (s.title for s in sheets))}")

    def fit(sheet: Any) -> tuple[int, bool, bool]:
        head = [cells for _, cells in islice(_rows(sheet, {}), HEAD_ROWS) if filled(cells) > 1]
        # A code book names the columns too, but one on each row.
        named = [count for count in map(expected.found_in, head) if count]
        first = next((cells for cells in head if expected.found_in(cells)), None)
        on_top = (first is not None and filled(first) > filled(head[0])) or first in head[:1]
        return max(named, default=0), bool(head) and on_top, bool(head) and sheet.sheet_state == "visible"

    fits = [fit(sheet) for sheet in sheets]
    best = [sheet for sheet, score in zip(sheets, fits, strict=True) if score == max(fits)]
    if len(best) > 1 and any(max(fits)):
        titles = listed([sheet.title for sheet in best])
        raise InputError(f"{source} has tables on the sheets {titles}; choose one with --sheet.")
    return best[0]


def _merged(sheet: Any, source: str) -> dict[int, list[int]]:
    """Row -> the columns in which it continues a cell merged from above."""
    from openpyxl.utils import range_boundaries

    # The streaming reader offers neither merged cells nor formulas beside values.
    with sheet._get_source() as file:
        markup = file.read()
    if formula := _UNCALCULATED.search(markup):
        raise InputError(
            f"{source}, cell {formula[1].decode()}, has a formula without a saved result; "
            "open the workbook in a spreadsheet program and save it."
        )
    continued: dict[int, list[int]] = {}
    for area in _MERGED.findall(markup):
        left, top, _, bottom = range_boundaries(area.decode())
        for row in range(top + 1, bottom + 1):
            continued.setdefault(row, []).append(left - 1)
    return continued


def _rows(sheet: Any, continued: dict[int, list[int]]) -> Iterator[Row]:
    sheet.reset_dimensions()  # some programs write a wrong size, which would cut rows off
    above: list[str] = []
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_text(cell) for cell in row]
        cells += [""] * (len(above) - len(cells))
        for at in continued.get(number, ()):
            if at < len(above):
                cells[at] = above[at]
        yield number, cells
        above = cells


def _text(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if type(value) is int and len(pattern := cell.number_format or "") > 1 and not pattern.strip("0"):
        return str(value).zfill(len(pattern))  # the id 7, shown as 007
    return cell_text(value)
