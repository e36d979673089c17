"""Patient ids, which are text: 007 is not 7. Each is read by one rule, whatever else its file holds."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from os import PathLike
from pathlib import Path

import numpy as np

from pateraser_fl.arrays import Texts
from pateraser_fl.data.numbers import MISSING
from pateraser_fl.data.readers.text import OLD_OFFICE, ZIP, decode, read_bytes
from pateraser_fl.data.spelling import fold, shown, tidy, unguarded
from pateraser_fl.data.table import RawTable, text_array
from pateraser_fl.errors import InputError

_FLOAT = re.compile(r"(0|[1-9][0-9]*)[.,]0")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+[eE]\+[0-9]+")
_WHOLE = re.compile(r"[0-9]+(?:[.,][0-9]*)?(?:e\+?[0-9]{1,2})?")
_GROUPED = re.compile(r"[0-9]{1,3}(?:[,. '’][0-9]{3})+")
_WIDEST = 16
"""The most digits to which an id is taken to be padded, where only the hash of its spelling is known."""


class ListedId(str):
    """A line of a file of ids without its last commas or semicolons, which a spreadsheet may have left.

    `as_written` is the whole line. It is the one meant if a patient has that id.
    """

    as_written: str


def clean_id(text: str) -> str:
    """An id without stray spaces. 17.0 is 17 that a program took for a number."""
    if text.isascii() and text.isalnum():
        return text
    text = unguarded(tidy(text))
    return text[:-2] if _FLOAT.fullmatch(text) else text


def as_floats(id_: str) -> tuple[str, ...]:
    """The other spellings of a whole number that `clean_id` reads as it, and that format 1 may hold."""
    return (f"{id_}.0", f"{id_},0") if id_.isdigit() and _FLOAT.fullmatch(f"{id_}.0") else ()


def loose_id(id_: str) -> str:
    """What an id has in common with its respellings: in another case, with other zeros, or as a number."""
    text = unicodedata.normalize("NFKC", clean_id(id_)).casefold()
    text = text.lstrip("'+") or text  # a spreadsheet's mark of text, and a sign
    if text[:1].isdigit() and not text.isdigit():
        if _GROUPED.fullmatch(text):
            text = re.sub("[^0-9]", "", text)
        elif _WHOLE.fullmatch(text):
            number = Decimal(text.replace(",", "."))
            if number == int(number):
                text = str(int(number))
    return text.lstrip("0") or text[:1]


def likely_spellings(id_: str) -> set[str]:
    """How an export may have written an id before: in one case, padded with zeros, or as R writes numbers."""
    form = loose_id(id_)
    widest = _WIDEST if form[:1].isdigit() else len(form) + 2
    padded = [form.zfill(width) for width in range(len(form), widest + 1)]
    without_decimals = re.sub("[.,]0+$", "", id_)  # 17.000 may be 17 as well as 17000
    found = set()
    for text in (id_, without_decimals, form, *padded):
        found |= {text.lower(), text.upper(), text.title()}
    if form.isascii() and form.isdigit():
        found.update(as_floats(form))
        if len(form.rstrip("0")) == 1:
            found.update(f"{form[0]}{letter}+{len(form) - 1:02d}" for letter in "eE")
    return found


def lookalike_warnings(ids: Iterable[str]) -> list[str]:
    """A warning if two of one site's ids match loosely, since erasing one would leave the other's rows."""
    first: dict[str, str] = {}
    pairs = []
    for id_ in sorted(set(ids)):
        earlier = first.setdefault(loose_id(id_), id_)
        if earlier != id_:
            pairs.append(f"{shown(earlier)} and {shown(id_)}")
    if not pairs:
        return []
    return [
        f"Ids {pairs[0]} differ only in letter case or in how a number is written, and count as two "
        f"patients (such pairs: {len(pairs):,}); if they are one, spell them alike."
    ]


def table_ids(table: RawTable, column: str) -> Texts:
    """(n,) the ids in a column that the table has."""
    cells = table.columns[fold(column)]
    ids = list(map(clean_id, cells.texts))
    for at, text in enumerate(ids):
        if text.casefold() in MISSING:
            problem = "the patient id is missing; fill it in, or remove the row"
        elif _ROUNDED.fullmatch(text):
            problem = f"a spreadsheet has rounded the id to {shown(text)}; export the ids as text"
        else:
            continue
        row = int(np.argmax(cells.codes == at))
        raise InputError(f"{table.where(row, column)}: {problem}.")
    return text_array(ids)[cells.codes]


def read_ids(
    path: str | PathLike[str], header: str | None = None, encoding: str | None = None
) -> list[str]:
    """The ids in a text file, one a line, in order. A first line that is the name `header` is skipped."""
    content = read_bytes(Path(path))
    if content.startswith((ZIP, OLD_OFFICE)):
        raise InputError(f"{path} is a workbook or an archive; save the ids as text, one a line.")
    lines = decode(content, str(path), encoding).text.splitlines()
    ids = list(filter(None, map(_listed_id, lines)))
    if ids and header is not None and fold(ids[0]) == fold(header):
        del ids[0]
    if not ids:
        raise InputError(f"{path} holds no patient id; write one on each line.")
    return ids


def _listed_id(line: str) -> str:
    """A spreadsheet quotes some ids, and leaves a separator for each empty column."""
    line = line.strip()
    cell = line.rstrip(",; \t")
    if len(cell) > 1 and cell[0] == cell[-1] == '"':
        return clean_id(cell[1:-1].replace('""', '"'))
    if cell == line:
        return clean_id(line)
    id_ = ListedId(clean_id(cell))
    id_.as_written = clean_id(line)
    return id_
