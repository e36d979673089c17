"""One column over all the files, read as numbers or as categories."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Texts
from pateraser_fl.data.frames import pd
from pateraser_fl.data.numbers import (
    DASHES,
    MISSING,
    NO_NUMBER,
    ParsedNumbers,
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
    value_key,
)
from pateraser_fl.data.table import RawTable, text_array
from pateraser_fl.findings import Answer, Finding, settled, stop

FEW_VALUES = 10
"""A column with no more different numbers may be a code or a grade."""
FEWEST_GRADES = 4
"""So many different numbers beside a single word are a scale with gaps, and no list of categories."""


@dataclass(eq=False, repr=False)
class TableSet:
    """The tables of one reading, whose rows follow each other.

    Attributes:
        sites: (n,) the name by which the schema's rules know each row's site.
        missing: the user's markers of a missing cell, each "VALUE" or "COLUMN=VALUE".
        decimal: the decimal mark that the user gave.
        findings: every doubt about this reading.
    """

    tables: Sequence[RawTable]
    sites: Texts
    missing: Sequence[str]
    decimal: str | None
    findings: list[Finding]

    def __len__(self) -> int:
        return len(self.sites)

    @property
    def names(self) -> dict[str, str]:
        """Folded name -> its first spelling, for every table's columns."""
        names: dict[str, str] = {}
        for table in self.tables:
            names |= table.names | names
        return names

    def take(self, rows: Bools) -> "TableSet":
        """Those rows, with the same list of findings."""
        masks = np.split(rows, np.cumsum(list(map(len, self.tables))))
        tables = list(map(RawTable.take, self.tables, masks))
        return replace(self, tables=tables, sites=self.sites[rows])

    def where(self, rows: Bools, column: str | None = None) -> str:
        """The file and line of the first of those rows, for a message."""
        row = int(rows.argmax())
        for table in self.tables:
            if row < len(table):
                break
            row -= len(table)
        return table.where(row, column)


def split_marker(entry: str) -> tuple[str | None, str]:
    """The column and the value of a marker: "chol=0" is for one column; "-999" and "<=0" are for all."""
    name, equals, value = entry.partition("=")
    return (name, value) if equals and name.strip("<> ") else (None, entry)


def markers_of(column: str, missing: Sequence[str], is_label: bool = False) -> list[str]:
    """The values that `missing` marks in a column. A bare 0 or 1 spares a label, a time or an arm."""
    markers = []
    for name, value in map(split_marker, missing):
        is_class = is_label and number_of(value) in (0, 1)
        applies = fold(name) == fold(column) if name else not is_class
        if applies:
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
        words: neither a number nor a way to say that there is none.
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
        self._cells = [table.cells(name) for table in table_set.tables]
        self._numbers = [parse(cells.values) for cells in self._cells]

        # Each table's values follow those of the tables before it.
        ends = list(accumulate((len(cells.values) for cells in self._cells), initial=0))
        self._spans = list(map(slice, ends, ends[1:]))
        self.codes = np.concatenate(
            [cells.codes + at for cells, at in zip(self._cells, ends, strict=False)]
        )
        self.counts = np.bincount(self.codes, minlength=ends[-1])
        numbers = ParsedNumbers(*map(np.concatenate, zip(*self._numbers, strict=True)))
        self.provisional = numbers.either
        self.bound = numbers.bound
        self.units = numbers.units

        # A dash is a result beside "+", or beside grades such as 2+ and no plain number.
        is_number = ~np.isnan(self.provisional)
        graded = self.bound.any() and self.bound[is_number].all()
        has_plus = any(set(word) == {"+"} for word in numbers.words[~is_number])
        blanks = MISSING if graded or has_plus else MISSING | DASHES
        markers = markers_of(name, table_set.missing, is_label)
        blanks = blanks.difference(map(lower, kept)).union(map(lower, markers))
        self._marked_numbers = list(map(number_of, markers))

        words = pd.Index(numbers.words, dtype=object)
        self.missing: Bools = self._are_marked(self.provisional) | words.isin(blanks)
        self.no_number: Bools = words.isin(NO_NUMBER) & ~self.missing
        self.numeric = is_number & ~self.missing
        self.words = ~(is_number | self.missing | self.no_number)

    @property
    def written(self) -> Texts:
        """Each value as the source has it."""
        return np.concatenate([cells.texts for cells in self._cells])

    @cached_property
    def texts(self) -> Texts:
        """Each value as tidy text. This is slow for a column of many numbers."""
        return text_array(map(plain, self.written))

    @cached_property
    def keys(self) -> Texts:
        """Each value's `value_key`."""
        return text_array(map(value_key, self.texts))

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
    def placeholders(self) -> Bools:
        """The words that programs write for no value."""
        return self._words_where(is_placeholder)

    @cached_property
    def stand_ins(self) -> Bools:
        """What stands in for a number: placeholders, and words without a digit if they are rare or few."""
        digitless = self._words_where(lambda text: not re.search(r"\d", text)) & ~self.placeholders
        rare = self.rows(digitless) <= 0.05 * self.rows(~self.missing)
        allowed = 3 if len(self.distinct) > FEW_VALUES else int(len(self.distinct) >= FEWEST_GRADES)
        if rare or len(self.groups(digitless)[1]) <= allowed:
            return self.placeholders | digitless
        return self.placeholders

    def declared(self) -> set[str]:
        """What the files say that the column holds: see `RawTable.declared`."""
        return {table.declared.get(fold(self.name), "") for table in self.table_set.tables}

    def rows(self, values: Bools) -> int:
        """How many rows hold one of `values`."""
        return int(self.counts[values].sum())

    def spelt(self, values: Bools) -> list[str]:
        """The different texts of those values, in order."""
        return sorted(set(self.texts[values]))

    def if_missing(self, values: Bools) -> Answer:
        """The answer that marks those values as missing in this column."""
        return if_missing(self.name, self.spelt(values)[:FEW_VALUES])

    def report(self, finding: Finding) -> None:
        """Add to the reading's findings."""
        self.table_set.findings.append(finding)

    def refuse(
        self, values: Bools, problem: str, *answers: Answer, may_be_missing: bool = True
    ) -> None:
        """Stop at the first cell with one of `values`, if there is any. `problem` continues its text."""
        if values.any():
            rows = values[self.codes]
            cell = shown(self.texts[self.codes[rows.argmax()]])
            if may_be_missing:
                answers = (self.if_missing(values), *answers)
            self.report(
                stop(f"{self.table_set.where(rows, self.name)}: {cell} {problem}.", *answers)
            )

    def settle(self, values: Bools, what: str) -> None:
        """Report how the cells with one of `values` were read, if there are any."""
        if values.any():
            text = (
                f"In column {shown(self.name)}, {self.rows(values):,} of {len(self.codes):,} cells "
                f"{what} (first: {self.table_set.where(values[self.codes])})."
            )
            self.report(settled(text, listed(self.spelt(values))))

    def groups(self, among: Bools) -> tuple[Ints, list[str]]:
        """Each value's group of one key, or -1 if not `among` those; and each group's usual spelling."""
        spellings = commonest_spellings(self.texts[among], self.keys[among], self.counts[among])
        position = {key: at for at, key in enumerate(spellings)}
        groups = [position.get(key, -1) for key in self.keys]
        return np.where(among, groups, -1), list(spellings.values())

    def numbers(self, *otherwise: Answer, with_stand_ins: bool = True) -> Floats:
        """Each value as a number; NaN if it is missing, or if a stop was reported for it.

        Args:
            otherwise: the user's ways to have the column not read as numbers.
            with_stand_ins: whether `stand_ins` count as missing. Any other word is a stop.
        """
        stand_ins = self.stand_ins & with_stand_ins
        self.refuse(self.words & ~stand_ins, "is not a number; correct or recode it", *otherwise)
        # A common word may be a result, such as "negative" among viral loads.
        worded = stand_ins & ~self.placeholders
        if self.rows(worded) >= max(0.05 * len(self.codes), FEW_VALUES):
            problem = (
                f"stands among numbers, and such words are in {self.rows(worded):,} rows; if it is a "
                "result, write it as a number"
            )
            self.refuse(worded, problem, *otherwise)
        usual = max(
            sorted(set(self.units)), key=lambda unit: self.rows(self.numeric & (self.units == unit))
        )
        problem = (
            f"is unlike the other numbers, whose unit is {usual or 'not written'}; write all alike"
        )
        self.refuse(self.numeric & (self.units != usual), problem, *otherwise, may_be_missing=False)
        numbers = self.with_decimals_settled()
        numbers[~self.numeric | self._are_marked(numbers)] = np.nan
        self.settle(self.bound & self.numeric, "hold a limit, and count as its number")
        self.settle(stand_ins | self.no_number, "hold no number, and count as missing")
        return numbers

    def with_decimals_settled(self) -> Floats:
        """The values, with 1,234 and 1.234 settled in each table by the column, the option or the file."""
        values = self.provisional.copy()
        for table, numbers, own in zip(
            self.table_set.tables, self._numbers, self._spans, strict=True
        ):
            point, comma, *_ = numbers
            doubtful = ((point < comma) | (point > comma)) & self.numeric[own]
            if not doubtful.any():
                continue
            marks = numbers.decimal_marks
            if len(marks) != 1 and self.table_set.decimal:
                marks = {self.table_set.decimal}
            elif not marks:
                marks = table.decimal_marks
                # Of a doubtful value's readings, the smaller takes its mark as decimal.
                dotted = (abs(point) < abs(comma))[doubtful].all()
                hundreds = (abs(numbers.either[~doubtful]) >= 100).any()
                point_is_usual = (
                    marks != {","} if table.separator == "," else not (marks or hundreds)
                )
                if dotted and point_is_usual and table.separator != ";":
                    marks = {"."}
            if marks == {","}:
                values[own][doubtful] = comma[doubtful]
            elif marks != {"."}:
                unsettled = np.zeros_like(self.numeric)
                unsettled[own] = doubtful
                order = ",." if table.separator == ";" else ".,"
                answers = [
                    Answer(f"if the file writes a half as 0{mark}5", "decimal", mark)
                    for mark in order
                ]
                self.refuse(
                    unsettled,
                    "may have a decimal mark or a thousands mark",
                    *answers,
                    may_be_missing=False,
                )
        return values

    def _are_marked(self, numbers: Floats) -> Bools:
        return np.isin(numbers, self._marked_numbers) & ~self.bound

    def _words_where(self, holds: Callable[[str], bool]) -> Bools:
        found = self.words.copy()
        found[found] = [holds(self.texts[at]) for at in np.flatnonzero(found)]
        return found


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
    given = folded(as_is)
    return [
        finding
        for finding in findings
        if not any(
            option == "as_is" and isinstance(names, tuple) and folded(names) <= given
            for _, option, names in finding.answers
        )
    ]


def commonest_spellings(texts: Texts, keys: Iterable[str], counts: Ints) -> dict[str, str]:
    """Key -> the text with that key that most rows hold, given each text's key and rows."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for key, text, count in zip(keys, texts, counts.tolist(), strict=True):
        spellings[key][text] += count
    return {key: max(sorted(seen), key=seen.__getitem__) for key, seen in spellings.items()}
