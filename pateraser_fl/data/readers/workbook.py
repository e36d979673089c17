"""Workbooks: .xlsx, .xls and .ods.

python-calamine gives the cells. For .xlsx, openpyxl adds the two facts that it lacks and that change a
model: the zeros that a number format shows before an id, and whether a formula was ever calculated.
openpyxl alone would not do, since it reads neither .xls, .ods nor strict .xlsx.
"""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any

from pateraser_fl.data.numbers import cell_text
from pateraser_fl.data.readers.layout import HEAD_ROWS, Expected, Row, build_table, filled
from pateraser_fl.data.readers.text import ZIP
from pateraser_fl.data.spelling import fold, listed, shown
from pateraser_fl.data.table import RawTable
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.findings import Answer, StopError, stop

_BOOK = "xl/workbook.xml"
_EXACT_WHOLE = 1e15
"""A spreadsheet keeps 15 digits of a number, and rounds a longer one."""


def read_workbook(content: bytes, source: str, expected: Expected) -> RawTable:
    """The table on the named sheet, or else on the one whose header fits best."""
    from python_calamine import load_workbook

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no data
        try:
            sheet = _choose_sheet(load_workbook(io.BytesIO(content)), source, expected)
            grid = sheet.to_python(skip_empty_area=False)
            if _suits_openpyxl(content):
                _apply_formats(grid, content, sheet.name, source)
            for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                for row in grid[top + 1 : bottom + 1]:  # a cell merged downwards counts in each row
                    row[left : left + 1] = grid[top][left : left + 1]
        except (InputError, MemoryError):
            raise
        except Exception as error:  # the libraries pass on whatever their ZIP and XML parsers raise
            raise InputError(
                f"{source} is an archive, or a damaged or locked workbook; unpack it, or save it as plain "
                ".xlsx or CSV."
            ) from error
    table = build_table(_rows(grid), source, expected, unit="row")
    program = "OpenDocument" if b"opendocument" in content[:200] else "Excel"
    return replace(table, form=f"{program}, sheet {shown(sheet.name)}")


def _suits_openpyxl(content: bytes) -> bool:
    if not content.startswith(ZIP):
        return False
    archive = zipfile.ZipFile(io.BytesIO(content))
    return _BOOK in archive.namelist() and b"purl.oclc.org/ooxml" not in archive.read(_BOOK)


def _choose_sheet(book: Any, source: str, expected: Expected) -> Any:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    name = expected.form.sheet
    visible = {
        sheet.name: sheet.visible == SheetVisibleEnum.Visible
        for sheet in book.sheets_metadata
        if sheet.typ == SheetTypeEnum.WorkSheet
    }
    for title in visible:
        if len(visible) == 1 or (name and fold(title) == fold(name)):
            return book.get_sheet_by_name(title)
    if name is not None:
        raise InputError(f"{source} has no sheet {shown(name)}; {suggest(name, visible)}")

    def fit(title: str) -> tuple[int, bool, bool]:
        grid = book.get_sheet_by_name(title).to_python(nrows=HEAD_ROWS)
        head = [cells for _, cells in _rows(grid) if filled(cells) > 1]
        if not head:
            return 0, False, False
        # A code book names the columns too, but one on each row, below a header of its own.
        first = next(filter(expected.found_in, head), [])
        on_top = first is head[0] or filled(first) > filled(head[0])
        return max(map(expected.found_in, head)), on_top, visible[title]

    fits = {title: fit(title) for title in visible}
    best_fit = max(fits.values())
    best = [title for title in fits if fits[title] == best_fit]
    if len(best) > 1 and any(best_fit):
        answers = [Answer("to read that one", "sheet", title) for title in best]
        raise StopError([stop(f"{source} has tables on the sheets {listed(best)}.", *answers)])
    return book.get_sheet_by_name(best[0])


def _apply_formats(grid: list[list[Any]], content: bytes, name: str, source: str) -> None:
    """Write the id 7 that is shown as 007 into `grid` so, and refuse formulas that were never calculated."""
    from openpyxl import load_workbook

    sheet = load_workbook(io.BytesIO(content), read_only=True)[name]
    sheet.reset_dimensions()  # some programs write a wrong size, which would cut rows off
    empty_formula = None
    # For each column with formulas, the first if all of them hold 0.
    zeros_only: dict[int, str | None] = {}
    for values, cells in zip(grid, sheet.iter_rows(), strict=False):
        for at, cell in enumerate(cells):
            value = values[at] if at < len(values) else ""
            if cell.data_type == "f":
                zeros_only[at] = zeros_only.get(at, cell.coordinate) if value == 0 else None
                if value == "":
                    empty_formula = empty_formula or cell.coordinate
            if _is_whole(value) and set(cell.number_format or "") == {"0"}:
                values[at] = str(int(value)).zfill(len(cell.number_format))
    # Programs that cannot calculate save no result, or save 0 and ask for a calculation on opening.
    postponed = re.search(
        rb"fullCalcOnLoad=.(1|true)", zipfile.ZipFile(io.BytesIO(content)).read(_BOOK)
    )
    uncalculated = next(filter(None, zeros_only.values()), None) if postponed else None
    if empty_formula:  # a result of empty text, or an error, has a type of its own
        results = load_workbook(io.BytesIO(content), read_only=True, data_only=True)[name]
        if results[empty_formula].data_type == "n":
            uncalculated = empty_formula
    if uncalculated:
        raise InputError(
            f"{source}, cell {uncalculated}, has a formula that was never calculated; "
            "open the workbook in a spreadsheet program and save it."
        )


def _rows(grid: list[list[Any]]) -> Iterator[Row]:
    return enumerate((list(map(_text, row)) for row in grid), 1)


def _is_whole(value: Any) -> bool:
    return type(value) is float and value.is_integer() and abs(value) < _EXACT_WHOLE


def _text(value: Any) -> str:
    if _is_whole(value):
        return str(int(value))
    if type(value) in (int, float) and abs(value) >= _EXACT_WHOLE:
        return cell_text(Decimal(f"{value:.14E}"))  # which no id may be
    # A day is spelt with its midnight, as in the categories of saved schemas.
    return cell_text(datetime.combine(value, time()) if type(value) is date else value)
