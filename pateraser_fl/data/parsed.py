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
    folded,
    listed,
    lower,
    plain,
    shown,
    true_zero,
    value_key,
)
from pateraser_fl.data.table import Cells, RawTable, text_array
from pateraser_fl.findings import Answer, Finding, settled, stop

FEW_VALUES = 10
"""A column with no more different numbers may be a code or a grade."""
FEWEST_GRADES = 4
"""So many different numbers beside a single word are a scale with gaps, and no list of categories."""


class TableSet:
    """The tables of one reading, whose rows follow each other.

    Attributes:
        missing: the user's markers of a missing cell, each "VALUE" or "COLUMN=VALUE".
        decimal: the decimal mark that the user gave.
        findings: every doubt about this reading, starting with the tables' own.
    """

    def __init__(
        self, tables: Sequence[RawTable], missing: Sequence[str], decimal: str | None
    ) -> None:
        self.tables = tables
        self.missing = missing
        self.decimal = decimal
        self.findings = [finding for table in tables for finding in table.findings]
        self._starts = np.cumsum([0, *map(len, tables)]).tolist()
        self._decimal_marks: dict[RawTable, set[str]] = {}

    def __len__(self) -> int:
        return self._starts[-1]

    def take(self, rows: Bools) -> "TableSet":
        """Those rows, with the same list of findings."""
        masks = np.split(rows, self._starts[1:-1])
        tables = list(map(RawTable.take, self.tables, masks))
        taken = TableSet(tables, self.missing, self.decimal)
        taken.findings = self.findings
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

    def quoted(self, values: Bools) -> str:
        """The first few of `values`, for a message."""
        return listed(sorted(set(self.texts[values])))

    def if_missing(self, values: Bools) -> Answer:
        """The answer that marks those values as missing in this column."""
        return if_missing(self.name, sorted(set(self.texts[values]))[:FEW_VALUES])

    def report(self, finding: Finding) -> None:
        """Add to the reading's findings."""
        self.table_set.findings.append(finding)

    def settle(self, values: Bools, what: str) -> None:
        """Report how the cells with one of `values` were read, if there are any."""
        if values.any():
            text = (
                f"In column {shown(self.name)}, {self.rows(values):,} of {len(self.codes):,} cells "
                f"{what} (first: {self.table_set.where(self._first_row(values))})."
            )
            self.report(settled(text, self.quoted(values)))

    def groups(self, among: Bools) -> tuple[Ints, list[str]]:
        """`group_spellings` of those values."""
        return group_spellings(self.texts, self.counts, among, value_key)

    def numbers(self, *otherwise: Answer, with_stand_ins: bool = True) -> Floats:
        """Each value as a number; NaN if it is missing, or if a stop was reported for it.

        Args:
            otherwise: the user's ways to have the column not read as numbers.
            with_stand_ins: whether `stand_ins` count as missing. Any other word is a stop.
        """
        stand_ins = self.stand_ins & with_stand_ins
        odd = self.words & ~stand_ins
        if odd.any():
            text = f"{self.first(odd)} is not a number; correct or recode it."
            self.report(stop(text, self.if_missing(odd), *otherwise))
        # A common word may be a result, such as "negative" among viral loads.
        worded = stand_ins.copy()
        worded[worded] = [not is_placeholder(self.texts[at]) for at in np.flatnonzero(worded)]
        if self.rows(worded) >= max(0.05 * len(self.codes), FEW_VALUES):
            text = (
                f"{self.first(worded)} stands among numbers, and such words are in "
                f"{self.rows(worded):,} rows; if it is a result, write it as a number."
            )
            self.report(stop(text, self.if_missing(worded), *otherwise))
        if self.units:
            self._require_one_unit(otherwise)
        numbers = self.with_decimals_settled()
        numbers[~self.numeric | self._are_marked(numbers)] = np.nan
        self.settle(self.bound & self.numeric, "hold a limit, and count as its number")
        self.settle(stand_ins | self.no_number, "hold no number, and count as missing")
        return numbers

    def _are_marked(self, numbers: Floats) -> Bools:
        return np.isin(numbers, self._marked_numbers) & ~self.bound

    def _first_row(self, values: Bools) -> int:
        return int(values[self.codes].argmax())

    def _first_text(self, values: Bools) -> str:
        return self.texts[self.codes[self._first_row(values)]]

    def _require_one_unit(self, otherwise: Sequence[Answer]) -> None:
        units = text_array(self.units.get(at, "") for at in range(len(self.counts)))
        in_use = sorted(set(units[self.numeric]))
        usual = max(in_use, key=lambda unit: self.rows(units == unit), default="")
        odd = self.numeric & (units != usual)
        if odd.any():
            theirs = f"the unit {shown(usual)}" if usual else "no unit"
            text = f"{self.first(odd)} is unlike the other numbers, which have {theirs}; write all alike."
            self.report(stop(text, *otherwise))

    def with_decimals_settled(self) -> Floats:
        """The values, with 1,234 and 1.234 settled in each table by the column, the option or the file."""
        values = self.provisional.copy()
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
                text = (
                    f"{table.where(row, self.name)}: {shown(cells.text(row))} may have a decimal "
                    "mark or a thousands mark."
                )
                point = Answer("if the file writes a half as 0.5", "decimal", ".")
                comma = Answer("if it writes 0,5", "decimal", ",")
                self.report(
                    stop(text, *((comma, point) if table.separator == ";" else (point, comma)))
                )
            reading = numbers.point if marks == {"."} else numbers.comma
            values[own][doubtful] = reading[doubtful]
        return values


def if_missing(column: str, values: Sequence[str]) -> Answer:
    """The answer that marks values as missing in one column."""
    markers = tuple(f"{column}={value}" for value in values)
    return Answer("if that means no value", "missing", markers)


def if_meant(column: str, meaning: str = "if it is meant as written") -> Answer:
    """The answer that confirms a column as it is."""
    return Answer(meaning, "as_is", (column,))


def if_coded(column: str) -> Answer:
    """The answer that makes categories of a column's numbers."""
    return Answer("if its values are codes", "categories", (column,))


def if_unwanted(column: str) -> Answer:
    """The answer that leaves a column out."""
    return Answer("to leave it out", "drop", (column,))


def unanswered(findings: Sequence[Finding], as_is: Sequence[str]) -> list[Finding]:
    """The findings, without the stops that the columns in `as_is` answer."""

    def is_given(answer: Answer) -> bool:
        names = answer.value
        return (
            answer.option == "as_is" and isinstance(names, tuple) and folded(names) <= folded(as_is)
        )

    return [finding for finding in findings if not any(map(is_given, finding.answers))]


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
