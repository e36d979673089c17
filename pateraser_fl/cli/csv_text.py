"""CSV in which a user's text stays text when a spreadsheet opens it."""

import csv
import io
import re
from collections.abc import Iterable, Mapping

from pateraser_fl.cli.shell import printable

_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_PLAIN_NUMBER = re.compile(r"[-+]?[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def tidy_csv(records: Iterable[Mapping[str, object]]) -> str:
    """One line a record, under the keys of all records. Numbers keep every digit; None is an empty cell."""
    rows = list(records)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(csv_cell, columns))
    writer.writerows([csv_cell(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def csv_cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe; numbers are left alone."""
    if not isinstance(value, str):
        return value
    text = printable(value).replace("\n", " ")
    if text.lstrip().startswith(_FORMULA_STARTS) and not _PLAIN_NUMBER.fullmatch(text):
        text = f"'{text}"
    # Where the list separator is a semicolon, a spreadsheet starts a new cell there.
    return re.sub(r";(?=[\s\"]*[-=+@])", ";'", text)
