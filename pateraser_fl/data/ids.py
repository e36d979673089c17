"""Patient ids, which are text: 007 is not 7. Each is read by one rule, whatever else its file holds."""

import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pateraser_fl.arrays import Texts
from pateraser_fl.data.numbers import MISSING
from pateraser_fl.data.readers.text import OLD_OFFICE, ZIP, decode, read_bytes
from pateraser_fl.data.spelling import fold, shown, tidy, unguarded
from pateraser_fl.data.table import RawTable, text_array
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Answer, Finding, stop

_FLOAT = re.compile(r"(0|[1-9][0-9]*)[.,]0")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+[eE]\+[0-9]+")
_WHOLE = re.compile(r"[0-9]+(?:[.,][0-9]*)?(?:e\+?[0-9]{1,2})?")
_GROUPED = re.compile(r"([0-9]{1,3}([,. '’])(?:[0-9]{2}\2)*(?:[0-9]{3}\2)*[0-9]{3})(?:[.,]0+)?")
_ARABIC_MARKS = {"\u066b": ".", "\u066c": ","}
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
    text = clean_id(id_)
    if not text.isascii():
        text = tidy("".join(map(_as_it_looks, unicodedata.normalize("NFKC", text))))
    text = text.casefold()
    text = text.lstrip("'+") or text  # a spreadsheet's mark of text, and a sign
    if text[:1].isdigit() and not text.isdigit():
        grouped = _GROUPED.fullmatch(text)
        if grouped:
            text = grouped[1].replace(grouped[2], "")
        elif _WHOLE.fullmatch(text):
            number = Decimal(text.replace(",", "."))
            if number == int(number):
                text = str(int(number))
    return text.lstrip("0") or text[:1]


def _as_it_looks(character: str) -> str:
    """A digit of any script as 0 to 9, any dash as a hyphen, and nothing for what cannot be seen."""
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.digit(character))
    if category == "Cf" or "VARIATION SELECTOR" in unicodedata.name(character, ""):
        return ""
    return "-" if category == "Pd" else _ARABIC_MARKS.get(character, character)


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


def row_number_ids(count: int) -> Texts:
    """The ids of that many rows that have none of their own: "1", "2" and so on."""
    return text_array(map(str, range(1, count + 1)))


def lookalike_stops(ids: Iterable[str], answer: Answer) -> list[Finding]:
    """A stop if two of one site's ids match loosely, since erasing one would leave the other's rows.

    `answer` is how to say that they are different patients.
    """
    ids = set(ids)
    # Plain whole numbers are their own loose form, and most ids are such.
    first = {id_: id_ for id_ in ids if id_.isascii() and id_.isdigit() and id_[0] != "0"}
    pairs = []
    for id_ in sorted(ids - first.keys()):
        earlier = first.setdefault(loose_id(id_), id_)
        if earlier != id_:
            pairs.append(f"{shown(earlier)} and {shown(id_)}")
    if not pairs:
        return []
    text = (
        f"Ids {pairs[0]} differ only in letter case, in hidden characters or in how a number is "
        f"written (such pairs: {len(pairs):,}); if they are one patient, spell them alike."
    )
    return [stop(text, answer)]


def id_stops(table: RawTable, column: str) -> list[Finding]:
    """The stops for ids that cannot serve, in a column that the table has."""
    cells = table.cells(column)
    ids = text_array(map(clean_id, cells.texts))
    found = []

    def refuse(wrong: Iterable[object], problem: str, *answers: Answer) -> None:
        rows = np.fromiter(wrong, bool)[cells.codes]
        if rows.any():
            found.append(stop(f"{table.where(int(rows.argmax()), column)}: {problem}.", *answers))

    refuse(
        (text.casefold() in MISSING for text in ids),
        "the patient id is missing; fill it in, or remove the row",
    )
    refuse(
        _rounded(ids, cells.values),
        "the id was rounded as a number, which merges patients; export the ids as text",
    )
    foreign = [text for text in ids if not text.isascii()] if table.encoding_is_guessed else []
    if foreign:
        written = foreign[0].encode("cp1252", "replace")
        # Western accents stand among plain letters.
        western = re.search("[A-Za-z]", foreign[0])
        readings = [
            Answer(f"if the id is {shown(written.decode(name, 'replace'))}", "encoding", name)
            for name in (("cp1252", "cp1251") if western else ("cp1251", "cp1252"))
        ]
        refuse(
            (not text.isascii() for text in ids),
            "the id has letters outside ASCII, and the file does not say how it encodes them",
            *readings,
        )
    return found


def _rounded(ids: Texts, values: NDArray[Any]) -> Iterable[object]:
    """Which ids have lost digits: in a float, to an exponent, or to a spreadsheet, which keeps 15."""
    if values.dtype.kind == "f":
        return abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
    long = {text for text in ids if text.isdigit() and len(text.lstrip("0")) > 15}
    cut = len(long) >= 5 and all(len(text.strip("0")) <= 15 for text in long)
    return (_ROUNDED.fullmatch(text) or (cut and text in long) for text in ids)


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
