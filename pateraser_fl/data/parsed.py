"""One column over all the files, read as numbers or as categories."""

import re
from bisect import bisect
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Texts
from pateraser_fl.data.numbers import (
    DASHES,
    MISSING,
    NO_NUMBER,
    is_placeholder,
    number_of,
    parse,
)
from pateraser_fl.data.spelling import (
    fold,
    listed,
    lower,
    plain,
    shown,
    true_zero,
    value_key,
)
from pateraser_fl.data.table import Cells, RawTable, text_array
from pateraser_fl.errors import InputError

FEW_VALUES = 10
"""A column with no more different numbers may be a code or a grade."""
FEWEST_GRADES = 4
"""So many different numbers beside a single word are a scale with gaps, and no list of categories."""


class TableSet:
    """The tables of one reading, whose rows follow each other.

    Attributes:
        missing: the user's markers of a missing cell, each "VALUE" or "COLUMN=VALUE".
        decimal: the decimal mark that the user gave.
        warnings: all that the user should know about this reading, starting with the tables' own.
    """

    def __init__(
        self, tables: Sequence[RawTable], missing: Sequence[str], decimal: str | None
    ) -> None:
        self.tables = tables
        self.missing = missing
        self.decimal = decimal
        self.warnings = [warning for table in tables for warning in table.warnings]
        self._starts = np.cumsum([0, *map(len, tables)]).tolist()
        self._decimal_marks: dict[RawTable, set[str]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def take(self, rows: Bools) -> "TableSet":
        """Those rows, with the same list of warnings."""
        masks = np.split(rows, self._starts[1:-1])
        tables = list(map(RawTable.take, self.tables, masks))
        taken = TableSet(tables, self.missing, self.decimal)
        taken.warnings = self.warnings
        return taken

    def where(self, row: int, column: str | None = None) -> str:
        """The file and line of a row, for a message."""
        at = bisect(self._starts, row) - 1
        return self.tables[at].where(row - self._starts[at], column)

    def decimal_marks(self, table: RawTable) -> set[str]:
        """The decimal marks that a table's numeric columns prove."""
        if table not in self._decimal_marks:
            marks = self._decimal_marks[table] = set()
            for cells in table.columns.values():
                numbers = parse(cells.values)
                no_number = np.isnan(numbers.either)
                words = sum(
                    no_number[at] and word not in MISSING for at, word in numbers.words.items()
                )
                if words <= 0.05 * len(cells.values):
                    marks |= numbers.decimal_marks
        return self._decimal_marks[table]


def split_marker(entry: str) -> tuple[str | None, str]:
    """The column and the value of a marker: "chol=0" is for one column; "-999" and "<=0" are for all."""
    name, equals, value = entry.partition("=")
    return (name, value) if equals and name.strip("<> ") else (None, entry)


def markers_of(column: str, missing: Sequence[str], is_label: bool = False) -> list[str]:
    """The values that `missing` marks in a column. A bare 0 or 1 spares a label, where they are classes."""
    markers = []
    for name, value in map(split_marker, missing):
        if name is None:
            if not (is_label and number_of(value) in (0, 1)):
                markers.append(value)
        elif fold(name) == fold(column):
            markers.append(value)
    return markers


class ParsedColumn:
    """A column's distinct values in every table. Arrays are by value unless they say by row.

    Args:
        table_set, name: the tables and the column. Where a table lacks it, it is missing.
        is_label: see `markers_of`.
        kept: values that count, although they look like a missing cell.

    Attributes:
        codes: (n,) each row's value.
        counts: the rows that hold each value.
        provisional: each value as a number, before a doubtful decimal mark is settled; NaN if it is none.
        missing: a marker of a missing cell.
        no_number: a word such as "unknown", which is missing if the column is numbers.
        numeric: reads as a number, perhaps with a `bound` sign or one of `units`.
    """

    def __init__(
        self,
        table_set: TableSet,
        name: str,
        is_label: bool = False,
        kept: Sequence[str] = (),
    ) -> None:
        self.table_set = table_set
        self.name = name
        self._cells = [
            table.get(name) or Cells.filled("", len(table)) for table in table_set.tables
        ]
        self._numbers = [parse(cells.values) for cells in self._cells]

        # Each table's values follow those of the tables before it.
        codes = []
        words: dict[int, str] = {}
        self.units: dict[int, str] = {}
        start = 0
        for cells, numbers in zip(self._cells, self._numbers, strict=True):
            codes.append(cells.codes + start)
            words |= {start + at: word for at, word in numbers.words.items()}
            self.units |= {start + at: unit for at, unit in numbers.units.items()}
            start += len(cells.values)
        self.codes = np.concatenate(codes)
        self.counts = np.bincount(self.codes, minlength=start)
        self.provisional = np.concatenate([numbers.either for numbers in self._numbers])
        self.bound = np.concatenate([numbers.bound for numbers in self._numbers])

        # A dash is a result beside "+", or beside grades such as 2+ and no plain number.
        is_number = ~np.isnan(self.provisional)
        graded = self.bound.any() and self.bound[is_number].all()
        has_plus = any(set(word) == {"+"} for word in words.values())
        blanks = MISSING if graded or has_plus else MISSING | DASHES
        markers = markers_of(name, table_set.missing, is_label)
        blanks = blanks.difference(map(lower, kept)).union(map(lower, markers))
        self._marked_numbers = list(map(number_of, markers))

        self.missing = self._are_marked(self.provisional)
        self.no_number = np.zeros_like(self.missing)
        for at, word in words.items():
            if word in blanks:
                self.missing[at] = True
            elif word in NO_NUMBER:
                self.no_number[at] = True
        self.numeric = is_number & ~self.missing

    @property
    def words(self) -> Bools:
        """Neither a number nor a way to say that there is none."""
        return ~(self.numeric | self.missing | self.no_number)

    @cached_property
    def texts(self) -> Texts:
        """Each value as tidy text. This is slow for a column of many numbers."""
        return text_array(true_zero(plain(text)) for cells in self._cells for text in cells.texts)

    @cached_property
    def has_leading_zero(self) -> bool:
        """A quick look, which spares most columns of numbers the work of `texts`."""
        written = (cells.values for cells in self._cells if cells.values.dtype == object)
        return any(re.search(r"(?m)^ *0[0-9]", "\n".join(values)) for values in written)

    @cached_property
    def distinct(self) -> Floats:
        """The different numbers, in order."""
        return np.unique(self.provisional[self.numeric])

    @cached_property
    def stand_ins(self) -> Bools:
        """What stands in for a number: placeholders, and words without a digit if they are rare or few."""
        placeholders = np.zeros_like(self.numeric)
        digitless = np.zeros_like(self.numeric)
        different = set()
        for at in np.flatnonzero(self.words):
            text = self.texts[at]
            if is_placeholder(text):
                placeholders[at] = True
            elif not any(map(str.isdigit, text)):
                digitless[at] = True
                different.add(value_key(text))
        rare = self.rows(digitless) <= 0.05 * self.rows(~self.missing)
        allowed = 3 if len(self.distinct) > FEW_VALUES else int(len(self.distinct) >= FEWEST_GRADES)
        if rare or len(different) <= allowed:
            return placeholders | digitless
        return placeholders

    def rows(self, values: Bools) -> int:
        """How many rows hold one of `values`."""
        return int(self.counts[values].sum())

    def first(self, values: Bools) -> str:
        """The place and the text of the first cell that holds one of `values`, for a message."""
        place = self.table_set.where(self._first_row(values), self.name)
        return f"{place}: {shown(self._first_text(values))}"

    def missing_flag(self, values: Bools) -> str:
        """The flag that would mark that cell's text as missing in this column."""
        return missing_flag(self.name, self._first_text(values))

    def warn(self, message: str) -> None:
        """Add to the reading's warnings."""
        self.table_set.warnings.append(message)

    def groups(self, among: Bools) -> tuple[Ints, list[str]]:
        """`group_spellings` of those values."""
        return group_spellings(self.texts, self.counts, among, value_key)

    def numbers(self, hint: str, with_stand_ins: bool = True) -> Floats:
        """Each value as a number, NaN if missing.

        Args:
            hint: tells the user how to have the column read as words instead.
            with_stand_ins: whether `stand_ins` count as missing. Any other word is refused.
        """
        odd = self.words & ~(self.stand_ins & with_stand_ins)
        if odd.any():
            others = self._other_texts(odd)
            more = f" (nor are {others})" if others else ""
            raise InputError(
                f"{self.first(odd)} is not a number{more}; correct it, "
                f"mark it with {self.missing_flag(odd)}, or {hint}."
            )
        if self.stand_ins.any():
            others = self._other_texts(self.stand_ins)
            more = f", as does {others}" if others else ""
            self.warn(
                f"{self.first(self.stand_ins)} is not a number and counts as missing{more} (cells with such "
                f"words: {self.rows(self.stand_ins):,} of {len(self.codes):,}); if that is wrong, correct "
                f"them, or {hint}."
            )
        if self.units:
            self._require_one_unit(hint)
        numbers = self._with_decimals_settled()
        numbers[~self.numeric | self._are_marked(numbers)] = np.nan
        self._warn_of(
            self.bound & self.numeric,
            'a limit, such as "> 89", and count as that number',
        )
        self._warn_of(
            self.no_number,
            'no finite number, but "unknown", "inf" or the like, and count as missing',
        )
        return numbers

    def _are_marked(self, numbers: Floats) -> Bools:
        return np.isin(numbers, self._marked_numbers) & ~self.bound

    def _first_row(self, values: Bools) -> int:
        return int(values[self.codes].argmax())

    def _first_text(self, values: Bools) -> str:
        return self.texts[self.codes[self._first_row(values)]]

    def _other_texts(self, values: Bools) -> str:
        others = set(self.texts[values]) - {self._first_text(values)}
        return listed(sorted(others), 3)

    def _warn_of(self, values: Bools, what: str) -> None:
        if values.any():
            self.warn(
                f"In column {shown(self.name)}, {self.rows(values):,} of {len(self.codes):,} cells hold "
                f"{what} (first: {self.table_set.where(self._first_row(values))})."
            )

    def _require_one_unit(self, hint: str) -> None:
        units = text_array(self.units.get(at, "") for at in range(len(self.counts)))
        in_use = sorted(set(units[self.numeric]))
        usual = max(in_use, key=lambda unit: self.rows(units == unit), default="")
        odd = self.numeric & (units != usual)
        if odd.any():
            theirs = f"the unit {shown(usual)}" if usual else "no unit"
            raise InputError(
                f"{self.first(odd)} is not written like the other numbers, which have {theirs}; "
                f"write all alike, or {hint}."
            )

    def _with_decimals_settled(self) -> Floats:
        """The values, with 1,234 and 1.234 settled in each table by the column, the option or the file."""
        settled = self.provisional.copy()
        start = 0
        for table, cells, numbers in zip(
            self.table_set.tables, self._cells, self._numbers, strict=True
        ):
            own = slice(start, start + len(cells.values))
            start = own.stop
            doubtful = numbers.ambiguous & self.numeric[own]
            if not doubtful.any():
                continue
            marks = numbers.decimal_marks
            if len(marks) != 1 and self.table_set.decimal:
                marks = {self.table_set.decimal}
            elif not marks:
                marks = self.table_set.decimal_marks(table)
                # Of a doubtful value's readings, the smaller takes its mark as decimal.
                dotted = (abs(numbers.point) < abs(numbers.comma))[doubtful].all()
                hundreds = (abs(numbers.either[~doubtful]) >= 100).any()
                point_is_usual = (
                    marks != {","} if table.separator == "," else not (marks or hundreds)
                )
                if dotted and point_is_usual and table.separator != ";":
                    marks = {"."}
            if len(marks) != 1:
                row = doubtful[cells.codes].argmax()
                raise InputError(
                    f"{table.where(row, self.name)}: {shown(cells.text(row))} may have a decimal mark or a "
                    "thousands mark; say which this file uses with --decimal point or --decimal comma."
                )
            reading = numbers.point if marks == {"."} else numbers.comma
            settled[own][doubtful] = reading[doubtful]
        return settled


def missing_flag(column: str, value: str) -> str:
    """The flag that marks a value as missing in one column, for a message."""
    return f"--missing {shown(f'{column}={value}', 80)}"


def group_spellings(
    texts: Texts,
    counts: Ints,
    among: Bools,
    key_of: Callable[[str], str],
) -> tuple[Ints, list[str]]:
    """Group the texts that have the same key.

    Args:
        texts, counts: the distinct texts, and the rows that hold each.
        among: the texts to group.

    Returns:
        Each text's group, -1 if it has none; and each group's commonest spelling.
    """
    keys = list(map(key_of, texts[among]))
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for key, text, count in zip(keys, texts[among], counts[among].tolist(), strict=True):
        spellings[key][text] += count
    group_of = {key: at for at, key in enumerate(spellings)}
    groups = np.full(len(texts), -1, np.int64)
    groups[among] = [group_of[key] for key in keys]
    names = [max(sorted(seen), key=seen.__getitem__) for seen in spellings.values()]
    return groups, names
