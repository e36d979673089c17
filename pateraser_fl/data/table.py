"""A table before its cells are interpreted: named columns, with each distinct cell stored once."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pateraser_fl.arrays import Bools, Ints, Texts
from pateraser_fl.data.frames import pd
from pateraser_fl.data.numbers import MISSING, cell_text, parse
from pateraser_fl.data.spelling import fold, lower, shown, tidy
from pateraser_fl.errors import InputError
from pateraser_fl.findings import Finding, settled

_UNNAMED = re.compile(r"|unnamed: ?\d+(\.\d+)?|\.\.\.\d+|__index_level_\d+__")
_DAY = 86_400


def text_array(texts: Iterable[str]) -> Texts:
    """An object array, which unlike a string array neither pads nor trims its texts."""
    return np.fromiter(texts, dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class Cells:
    """One column: row `i` holds `values[codes[i]]`. The values are text, or numbers from a typed source."""

    codes: NDArray[Any]
    values: NDArray[Any]

    @classmethod
    def of(cls, column: Any) -> "Cells":
        """The cells of an array of numbers, in which NaN is a value, or of an array of text."""
        codes, values = pd.factorize(column, use_na_sentinel=column.dtype == object)
        return cls(codes.astype(np.int32), np.asarray(values))

    @cached_property
    def texts(self) -> Texts:
        """The distinct values as text."""
        if self.values.dtype == object:
            return self.values
        return text_array(
            "" if value != value else cell_text(value) for value in self.values.tolist()
        )

    @property
    def rows(self) -> Texts:
        """(n,) each row's text."""
        return self.texts[self.codes]

    def text(self, row: int) -> str:
        """One row's tidy text."""
        return tidy(self.texts[self.codes[row]])

    def take(self, rows: Bools | Ints) -> "Cells":
        """Those rows, without the values that only other rows held."""
        codes = self.codes[rows]
        used = np.bincount(codes, minlength=len(self.values)) > 0
        new_code = np.cumsum(used, dtype=np.int32) - 1
        return Cells(new_code[codes], self.values[used])

    def overlaid(self, other: "Cells", rows: Bools) -> "Cells":
        """A copy that holds `other`'s cells in `rows`."""
        return Cells.of(np.where(rows, other.rows, self.rows))


@dataclass(frozen=True, eq=False, repr=False)
class RawTable:
    """The data rows of one file or DataFrame, with cells as they were written.

    Attributes:
        source: what messages call it.
        names, columns: both keyed by the folded name.
        lines: (n,) where each row is in the source.
        separator: None unless the source is delimited text.
        unnamed: the columns whose name is made up here.
        doubled: names that several differing columns have. The later ones are "name (2)" and so on.
        form: how it was read, for the user.
        encoding_is_guessed: neither the bytes nor the user vouch for letters outside ASCII.
        declared: what the file says a column holds, which outranks inference: "date" or "category".
        events: for a column coded 0 and 1, the value label of 1.
        findings: what was skipped or assumed.
    """

    source: str
    names: dict[str, str]
    columns: dict[str, Cells]
    lines: Ints
    separator: str | None = None
    unnamed: Collection[str] = ()
    doubled: Collection[str] = ()
    form: str = ""
    encoding_is_guessed: bool = False
    declared: Mapping[str, str] = field(default_factory=dict)
    events: Mapping[str, str] = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)

    @classmethod
    def of(cls, source: str, named: Iterable[tuple[str, Cells]], lines: Ints) -> "RawTable":
        """The table of those columns, without empty unnamed ones and exact repeats."""
        names = {}
        columns: dict[str, Cells] = {}
        unnamed = set()
        doubled = set()
        findings = []
        for number, (name, column) in enumerate(named, 1):
            if _UNNAMED.fullmatch(lower(name)):
                if not any(map(tidy, column.texts)):
                    continue
                name = f"column {number}"
                unnamed.add(name)
            first = columns.get(fold(name))
            if first is not None:
                if np.array_equal(first.rows, column.rows):
                    continue
                doubled.add(fold(name))
                name = unused_name(tidy(name), columns)
                findings.append(
                    settled(
                        f"{source} repeats a column's name; the repeat is called {shown(name)}."
                    )
                )
            names[fold(name)] = tidy(name)
            columns[fold(name)] = column
        return cls(
            source, names, columns, lines, unnamed=unnamed, doubled=doubled, findings=findings
        )

    def __len__(self) -> int:
        return len(self.lines)

    def get(self, name: str | None) -> Cells | None:
        """The column of that name, however it is spelt."""
        return self.columns.get(fold(name or ""))

    def cells(self, name: str | None, otherwise: str = "") -> Cells:
        """The same, or else a column of the text `otherwise`."""
        return self.get(name) or Cells(np.zeros(len(self), np.int32), text_array([otherwise]))

    @cached_property
    def decimal_marks(self) -> set[str]:
        """Those that its columns of numbers prove."""
        marks = set()
        for cells in self.columns.values():
            numbers = parse(cells.values)
            words = [
                word for word in numbers.words[np.isnan(numbers.either)] if word not in MISSING
            ]
            if len(words) <= 0.05 * len(cells.values):
                marks |= numbers.decimal_marks
        return marks

    def take(self, rows: Bools) -> "RawTable":
        """The rows of a mask."""
        if rows.all():
            return self
        columns = {key: cells.take(rows) for key, cells in self.columns.items()}
        return replace(self, columns=columns, lines=self.lines[rows])

    def where(self, row: int, column: str | None = None) -> str:
        """The file and line of a row, for a message."""
        place = f"{self.source}, {'line' if self.separator else 'row'} {self.lines[row]}"
        return place if column is None else f"{place}, column {shown(column)}"


def unused_name(stem: str, taken: Collection[str]) -> str:
    """`stem`, or else "stem (2)" and so on: the first that is not among the folded names `taken`."""
    name = stem
    number = 1
    while fold(name) in taken:
        number += 1
        name = f"{stem} ({number})"
    return name


def frame_table(frame: "pd.DataFrame", source: str = "The DataFrame") -> RawTable:
    """The table of a DataFrame. A named index counts as a column."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(
            f"Expected a pandas DataFrame or a file's path, not {type(frame).__name__}."
        )
    levels = [name for name in frame.index.names if name is not None and name not in frame.columns]
    if levels:
        frame = frame.reset_index(levels)
    columns = [(str(name), series) for name, series in frame.items()]
    table = RawTable.of(
        source,
        [(name, series_cells(series)) for name, series in columns],
        np.arange(len(frame)) + 1,
    )
    declared = {
        fold(name): "date" if series.dtype.kind == "M" else series.dtype.name
        for name, series in columns
    }
    return replace(table, declared=declared)


def series_cells(series: "pd.Series[Any]") -> Cells:
    """A DataFrame's column: plain numbers as they are, durations in days, anything else as text."""
    if series.dtype.kind == "m":
        series = series.dt.total_seconds() / _DAY
    if isinstance(series.dtype, np.dtype) and series.dtype.kind in "iuf":
        return Cells.of(series.to_numpy())
    try:
        codes, values = pd.factorize(series)
    except TypeError:  # lists and other cells without a hash
        codes, values = pd.factorize(series.astype(str))
    texts = text_array([*map(cell_text, values.tolist()), ""])
    codes[codes < 0] = len(values)
    return Cells(codes, texts).take(np.arange(len(series)))
