"""Patient ids, which are text: 007 is not 7."""

import csv
import re
from os import PathLike
from pathlib import Path

import numpy as np

from pateraser_fl.arrays import Texts
from pateraser_fl.data.decoding import OLD_OFFICE, ZIP, decode, read_bytes
from pateraser_fl.data.numbers import MISSING
from pateraser_fl.data.spelling import fold, shown, tidy, unguarded
from pateraser_fl.data.table import Table, text_array
from pateraser_fl.errors import InputError

_FLOAT = re.compile(r"(0|[1-9][0-9]*)[.,]0")
_ROUNDED = re.compile(r"[0-9][.,][0-9]+[eE]\+[0-9]+")


def clean_ids(texts: Texts | list[str]) -> list[str]:
    """Ids without stray spaces. 17.0 is 17 that a program took for a number, unless both forms occur."""
    ids = [unguarded(tidy(text)) for text in texts]
    floats = {text: text[:-2] for text in ids if text[-2:] in (".0", ",0") and _FLOAT.fullmatch(text)}
    if floats and set(floats.values()).isdisjoint(ids):
        return [floats.get(text, text) for text in ids]
    return ids


def table_ids(table: Table, column: str) -> Texts:
    """(n,) the ids in a column that the table has."""
    cells = table.columns[fold(column)]
    ids = clean_ids(cells.texts)
    for at, text in enumerate(ids):
        if text.casefold() in MISSING:
            problem = "the patient id is missing; fill it in, or remove the row"
        elif "+" in text and _ROUNDED.fullmatch(text):
            problem = f"a spreadsheet has rounded the id to {shown(text)}; export the ids as text"
        else:
            continue
        raise InputError(f"{table.where(int(np.argmax(cells.codes == at)), column)}: {problem}.")
    return text_array(ids)[cells.codes]


def read_ids(path: str | PathLike[str], header: str | None = None, encoding: str | None = None) -> list[str]:
    """The ids in a text file, one a line, in order. A first line that is the name `header` is skipped."""
    content = read_bytes(Path(path))
    if content.startswith((ZIP, OLD_OFFICE)):
        raise InputError(f"{path} is a workbook or an archive; save the ids as text, one a line.")
    text, _ = decode(content, str(path), encoding)
    # A spreadsheet quotes some ids, and leaves a separator for each empty column.
    lines = [line.strip().rstrip(",;").strip() for line in text.splitlines()]
    lines = [
        next(csv.reader([line], delimiter="\n"))[0] if line[0] == '"' else line for line in lines if line
    ]
    if lines and header is not None and fold(lines[0]) == fold(header):
        del lines[0]
    if not (ids := [text for line in lines if (text := unguarded(tidy(line)))]):
        raise InputError(f"{path} holds no patient id; write one on each line.")
    return ids
