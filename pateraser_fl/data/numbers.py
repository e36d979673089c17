"""Parsing numbers as people write them (1.234,5, > 89, 70 kg), and the markers of a missing value."""

import math
import re
import unicodedata
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from pateraser_fl.arrays import Bools, Floats, Texts, repeated
from pateraser_fl.data.spelling import lower, unguarded

MISSING = frozenset(
    {
        "",
        "?",
        ".",
        "na",
        "n/a",
        "n.a.",
        "nan",
        "-nan",
        "nat",
        "<na>",
        "null",
        "(null)",
        "\\n",
        "#n/a",
        "#na",
        "#nv",
        "#div/0!",
        "#value!",
        "#wert!",
        "#ref!",
        "#name?",
        "#num!",
        "#null!",
    }
)
"""Missing in any column."""
DASHES = frozenset({"-", "--", "---", "–", "—"})
"""Missing, unless the column also has "+"."""
NO_NUMBER = frozenset(
    {
        "none",
        "missing",
        "unknown",
        "unk",
        "nd",
        "n.d.",
        "n/d",
        "not done",
        "not measured",
        "not recorded",
        "not available",
        "not applicable",
        "pending",
        "inf",
        "-inf",
        "+inf",
        "infinity",
        "-infinity",
        "∞",
    }
)
"""Missing among numbers, but a category among words."""

YES = frozenset({"1", "yes", "y", "true", "+", "pos", "positive"})
NO = frozenset({"0", "no", "n", "false", "-", "neg", "negative"})
"""The two answers to a question such as whether the patient died."""

_BLANK = MISSING | DASHES | NO_NUMBER
_TRUTH = {"true": "1", "false": "0"}
_SIGNS = str.maketrans({"−": "-", "–": "-", "’": "'"})
_OR_MORE = re.compile(r" (or|and) (older|over|above|more)$")
_RAISED = re.compile("[⁰¹²³⁴-⁹]+")
_NUMBER = re.compile(
    r"(?P<bound>[<>]=?|[≤≥~])? ?(?P<open>\()?(?P<sign>[-+])? ?(?P<money>[$€£¥])? ?"
    r"(?P<digits>[.,]?[0-9](?:[0-9.,' ]*[0-9])?[.,]?)(?P<power>[eE][-+]?[0-9]+)?(?(open)\))"
    r"(?P<after>[-+])?(?P<unit> ?[%°$€£]\S*| [^\W\d]\S*|[^\W\d]{2}\S*)?"
)
_POINT = re.compile(
    r"([0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3})(\.[0-9]*)?"
)
_COMMA = re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+)(,[0-9]+)?")
_PLACEHOLDER = re.compile(r"[^\w\s+<>≤≥][^\d+]*|<[^\d+]+|_[^\d+]*|#\D+/0!")
_SAS_ZERO = 16.0**-65


class Typed(str):
    """The text of a number that a workbook or a DataFrame held as a number, so its point is decimal."""

    __slots__ = ()


def cell_text(value: Any) -> str:
    """A typed cell as text."""
    if isinstance(value, float | Decimal):
        return Typed(value)
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


class ParsedNumbers(NamedTuple):
    """Each distinct value of a column, read both ways. NaN where a way does not fit.

    Attributes:
        point, comma: the number if the decimal mark is a point, or a comma.
        bound: written as a limit, such as "> 89".
        units: written with the number, or "".
        words: the lower-case text of each value that is not a plain number; None for the others.
    """

    point: Floats
    comma: Floats
    bound: Bools
    units: Texts
    words: Texts

    @property
    def either(self) -> Floats:
        """The reading with a point where that fits, and else the one with a comma."""
        return np.where(np.isnan(self.point), self.comma, self.point)

    @property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that some value proves."""
        no_point = np.isnan(self.point)
        no_comma = np.isnan(self.comma)
        proofs = {".": no_comma & ~no_point, ",": no_point & ~no_comma}
        return {mark for mark, proof in proofs.items() if proof.any()}


def parse(values: NDArray[Any]) -> ParsedNumbers:
    """Read a column's distinct values, which are text, or numbers from a typed source."""
    bound = np.zeros(len(values), bool)
    units = repeated("", len(values))
    words = np.full(len(values), None)
    if values.dtype != object:
        numbers = values.astype(np.float64)
        infinite = ~np.isfinite(numbers)
        words[infinite] = numbers[infinite].astype(str)
        numbers[infinite] = np.nan
        numbers[np.isclose(numbers, _SAS_ZERO, rtol=1e-3, atol=0)] = 0
        return ParsedNumbers(numbers, numbers, bound, units, words)

    points, commas = np.empty((2, len(values)))
    for at, text in enumerate(values):
        try:
            point = float(text)
        except ValueError:
            point = math.nan
        finite = math.isfinite(point) and not 0 < point < 2 * _SAS_ZERO
        if finite and type(text) is Typed:
            comma = point
        # Nearly every cell ends here. Not 1.234, which may be a thousand, nor Python's own 1_000.
        elif finite and text.rstrip()[-4:-3] != "." and "_" not in text:
            comma = math.nan if "." in text else point
        else:
            words[at] = lower(text)
            point, comma, bound[at], units[at] = _read(words[at])
        points[at] = point
        commas[at] = comma
    return ParsedNumbers(points, commas, bound, units, words)


def _read(text: str) -> tuple[float, float, bool, str]:
    """The point, comma, bound and unit of a lower-case text in any form that people write."""
    text = _OR_MORE.sub("+", unguarded(text))
    text = _TRUTH.get(text, text)
    if not text.isascii():
        text = _RAISED.sub(r"^\g<0>", text)  # or 10⁵ would become 105
        text = unicodedata.normalize("NFKC", text).translate(_SIGNS)
    if text.count(".") == 2:  # "1.99."
        text = text.removesuffix(".")
    form = _NUMBER.fullmatch(text.removeprefix("'")) if len(text) < 60 else None
    # Nothing has two signs.
    if not form or sum(map(bool, (form["sign"] == "-", form["open"], form["after"]))) > 1:
        return math.nan, math.nan, False, ""
    sign = "-" if form["open"] or "-" in (form["sign"], form["after"]) else ""
    digits = form["digits"]
    power = form["power"] or ""

    def read(pattern: re.Pattern[str]) -> float:
        parts = pattern.fullmatch(digits)
        if not parts:
            return math.nan
        whole = re.sub(r"\D", "", parts[1]) or "0"
        fraction = (parts[2] or "")[1:]
        number = float(f"{sign}{whole}.{fraction}0{power}")
        return number if math.isfinite(number) else math.nan

    # Nobody groups thousands before an exponent.
    point = math.nan if power and "," in digits else read(_POINT)
    comma = math.nan if power and "." in digits else read(_COMMA)
    bound = bool(form["bound"]) or form["after"] == "+"
    unit = form["money"] or form["unit"] or ""
    return point, comma, bound, unit.strip()


def number_of(text: str) -> float:
    """The number in an option or a rule, where a point is the decimal mark; NaN if there is none."""
    point, comma, bound, unit = _read(lower(text))
    if bound or unit:
        return math.nan
    return comma if math.isnan(point) else point


def is_number(text: str) -> bool:
    """Whether a text is a number under either decimal mark, perhaps with a limit or a unit."""
    return not all(map(math.isnan, _read(lower(text))[:2]))


def is_placeholder(text: str) -> bool:
    """Whether a text is what a program writes for no value: [Not Available], '--, .r, ***."""
    return bool(_PLACEHOLDER.fullmatch(text.strip()))


def is_blank(text: str) -> bool:
    """Whether a text would be missing in a column of numbers."""
    return lower(text) in _BLANK
