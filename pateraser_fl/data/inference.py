"""What kind a column is, or why it is no feature. Nothing here depends on the order of rows."""

import re

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.field import FEW_VALUES, Field
from pateraser_fl.data.schema import Column
from pateraser_fl.data.spelling import by_name, shown

MAX_CATEGORIES = 40
MIN_PATIENTS = 10
"""A rarer category is not named: the schema is public, and the name could point to a patient."""

ID_LIKE = "id-like"

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(\d\d|\d{{4}})|(19|20)\d\d[-/](0\d|1[012])"
    rf"|(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d|\d{{4}})|\d\d?[-. ]+[^\W\d]{{3,9}}\.?[- ]\d{{4}})"
    rf"([ t:,]+{_TIME})?|{_TIME}"
)
_CODE = re.compile(r"[a-z]{1,3}-?\d[\d.]*[a-z]?|\d+[a-z]\d*")
_ID_WORDS = {"id", "mrn", "nbr", "uuid", "ssn", "pid", "identifier", "patientid", "patid", "subjid"}
_ID_WORDS |= {"phone", "telephone", "tel"}
_PERSON_WORDS = {"patient", "subject", "participant", "record", "case"}
_COUNTER_WORDS = {
    "no",
    "nr",
    "num",
    "number",
    "index",
    "row",
    "key",
    "x",
    "s",
    "sl",
    "serial",
} | _PERSON_WORDS
_EVENT_WORDS = {
    "admitted",
    "admission",
    "discharged",
    "discharge",
    "born",
    "birth",
    "visit",
    "dt",
    "at",
    "on",
}
_DATE_WORDS = {"date", "dob", "datum", "timestamp", "datetime", "birthdate"}


def infer_column(field: Field, patients: Ints, asked: bool, as_categories: bool) -> Column | str:
    """The column, or the reason to leave it out. One that was `asked` for is kept if it can be encoded."""
    if field.missing.all():
        return "empty"
    if not as_categories and _is_numbers(field):
        values, words = field.distinct, _name_words(field.name)
        if not asked and (reason := _no_measurement(field, values, words)):
            return reason
        coded = words[-1:] in (["id"], ["code"]) and 2 < len(values) <= MAX_CATEGORIES and _whole(values)
        if coded and isinstance(column := _categories(field, patients, asked=True), Column):
            return column
        return Column(field.name, "binary" if np.isin(values, (0, 1)).all() else "number")
    return _categories(field, patients, asked or as_categories)


def _categories(field: Field, patients: Ints, asked: bool) -> Column | str:
    groups, names = field.groups()
    rows = groups[field.codes]
    seen = rows >= 0
    if not asked:
        if len(names) == 1:
            return _constant(field)
        sample = sorted(names)[:: len(names) // 500 + 1]
        if sum(bool(_DATE.fullmatch(name.casefold())) for name in sample) >= 0.8 * len(sample):
            return "dates"
    pairs = np.unique(rows[seen] * len(patients) + patients[seen])
    shared = np.bincount(pairs // len(patients), minlength=len(names))
    common = sorted(np.flatnonzero(shared >= MIN_PATIENTS), key=lambda at: (-shared[at], by_name(names[at])))
    kept = common[:MAX_CATEGORIES]
    scattered = len(names) > MAX_CATEGORIES and shared[kept].sum() < 0.2 * shared.sum()
    if not kept or (scattered and not asked):
        if 2 * sum(" " in name for name in names) > len(names) >= MIN_PATIENTS:
            return "free text"
        if len(names) >= max(0.9 * shared.sum(), MIN_PATIENTS):
            return ID_LIKE
        return "too many different values" if kept else f"no value is shared by {MIN_PATIENTS} patients"
    return Column(field.name, "category", tuple(sorted((names[at] for at in kept), key=by_name)))


def _is_numbers(field: Field) -> bool:
    """Whether the column is meant as numbers. Its stray words are warned of or refused when it is read."""
    if not (field.numeric & ~field.bound).any():
        return False
    few = len(field.distinct) <= FEW_VALUES
    units = {field.units.get(at, "") for at in np.flatnonzero(field.numeric)} if field.units else {""}
    if len(units) > 1 and few and len(field.units) > 1:  # "1 month", "2 years"
        return False
    if not field.words.any():
        return True
    worded, numeric = field.rows(field.words), field.rows(field.numeric)
    if few and worded >= min(max(0.05 * numeric, 2), MIN_PATIENTS):
        return False
    if not (odd := field.words & ~field.remarks).any():
        return True
    words = {text.casefold() for text in field.texts[odd]}
    codes = sum(bool(_CODE.fullmatch(word)) for word in words)
    if worded > numeric or (codes >= (1 if few else 3) and codes >= 0.8 * len(words)):
        return False
    if len(words) <= FEW_VALUES or worded <= 0.05 * numeric:
        return True
    place, text = field.first(odd)
    field.source.warnings.append(
        f"{place}: {shown(text)} is one of {worded:,} cells that are no numbers, so the column counts as "
        "text; if it is meant as numbers, correct them."
    )
    return False


def _constant(field: Field) -> str:
    return "constant where not missing" if field.missing.any() else "constant"


def _name_words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def _whole(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _no_measurement(field: Field, values: Floats, name: list[str]) -> str | None:
    if len(values) == 1:
        return _constant(field)
    if _are_dates(values, set(name), name[-1] if name else ""):
        return "dates"
    if not _whole(values):
        return None
    words, rows, low, high = set(name), field.rows(field.numeric), float(values[0]), float(values[-1])
    counter = bool(words) and words <= _COUNTER_WORDS
    named = words & _ID_WORDS or (counter and words & _PERSON_WORDS)
    if named and (len(values) > MAX_CATEGORIES or len(values) > max(rows / 2, 9)):
        return ID_LIKE
    if len(values) == rows >= 10:
        # So many measurements in so narrow a span would have repeated about 20 times.
        crowded = rows**2 > 40 * (high - low) and (low in (0, 1) or rows >= 200)
        if counter or crowded or (high - low == rows - 1 and low > 200):
            return ID_LIKE
    return None


def _are_dates(values: Floats, words: set[str], last: str) -> bool:
    """Dates as a spreadsheet's day numbers, or written like 20240131."""
    low, high = values[0], values[-1]
    if words & _DATE_WORDS and low > 3000:
        return True
    if low >= 19000101 and high <= 21001231 and _whole(values):
        month, day = values // 100 % 100, values % 100
        return bool(((month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)).all())
    return last in _EVENT_WORDS and low >= 25569 and high <= 55153  # 1970 to 2050
