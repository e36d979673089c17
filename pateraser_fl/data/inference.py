"""What kind a column is, or why it is no feature. Nothing here depends on the order of rows."""

import re

import numpy as np

from pateraser_fl.arrays import Ints
from pateraser_fl.data.field import Field
from pateraser_fl.data.schema import Column
from pateraser_fl.data.spelling import by_name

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
_COUNTER_WORDS = {"no", "nr", "num", "number", "index", "row", "key", "record", "patient", "subject", "case"}
_DATE_WORDS = {"date", "dob", "datum", "timestamp", "datetime", "birthdate"}


def infer_column(field: Field, patients: Ints, asked: bool, as_categories: bool) -> Column | str:
    """The column, or the reason to leave it out. One that was `asked` for is kept if it can be encoded."""
    if field.missing.all():
        return "empty"
    if not as_categories and _is_numbers(field):
        values = np.unique(field.rough[field.numeric])
        if not asked and (reason := _no_measurement(field, values)):
            return reason
        return Column(field.name, "binary" if np.isin(values, (0, 1)).all() else "number")

    groups, names = field.groups()
    rows = groups[field.codes]
    seen = rows >= 0
    if not (asked or as_categories):
        if len(names) == 1:
            return "constant"
        sample = sorted(names)[:: len(names) // 500 + 1]
        if sum(bool(_DATE.fullmatch(name.casefold())) for name in sample) >= 0.8 * len(sample):
            return "dates"
    pairs = np.unique(rows[seen] * len(patients) + patients[seen])
    shared = np.bincount(pairs // len(patients), minlength=len(names))
    common = sorted(np.flatnonzero(shared >= MIN_PATIENTS), key=lambda at: (-shared[at], by_name(names[at])))
    kept = common[:MAX_CATEGORIES]
    scattered = len(names) > MAX_CATEGORIES and shared[kept].sum() < 0.2 * shared.sum()
    if not kept or (scattered and not (asked or as_categories)):
        if 2 * sum(" " in name for name in names) > len(names) >= MIN_PATIENTS:
            return "free text"
        if len(names) >= max(0.9 * shared.sum(), MIN_PATIENTS):
            return ID_LIKE
        return "too many different values" if kept else f"no value is shared by {MIN_PATIENTS} patients"
    return Column(field.name, "category", tuple(sorted((names[at] for at in kept), key=by_name)))


def _is_numbers(field: Field) -> bool:
    """Whether the column is meant as numbers. A stray word in such a column is refused when it is read."""
    if not (field.numeric & ~field.bound).any():
        return False
    distinct = len(np.unique(field.rough[field.numeric]))
    units = {field.units.get(at, "") for at in np.flatnonzero(field.numeric)} if field.units else {""}
    if len(units) > 1 and distinct <= 10 and len(field.units) > 1:  # "1 month", "2 years"
        return False
    if not field.words.any():
        return True
    worded, numeric = field.rows(field.words), field.rows(field.numeric)
    if worded > numeric or (distinct <= 10 and worded >= max(0.1 * numeric, 2)):
        return False
    words = {text.casefold() for text in field.texts[field.words]}
    codes = sum(bool(_CODE.fullmatch(word)) for word in words)
    return not (codes >= (3 if distinct > 10 else 1) and codes >= 0.8 * len(words))


def _no_measurement(field: Field, values: np.ndarray) -> str | None:
    if len(values) == 1:
        return "constant"
    if (values != np.round(values)).any():
        return None
    words = set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", field.name).casefold()))
    rows, low, high = field.rows(field.numeric), values[0], values[-1]
    if words & _DATE_WORDS and low > 3000:
        return "dates"
    if words & _ID_WORDS and (len(values) > MAX_CATEGORIES or len(values) > max(rows / 2, 9)):
        return ID_LIKE
    if len(values) == rows >= 10:
        if words and words <= _COUNTER_WORDS:
            return ID_LIKE
        # So many measurements in so narrow a span would have repeated about 20 times.
        if rows**2 > 40 * (high - low) and (low in (0, 1) or rows >= 200):
            return ID_LIKE
    return None
