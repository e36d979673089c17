"""Inferring a column's kind, or the reason to leave it out. Nothing here depends on the order of rows."""

import re
from enum import StrEnum

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.infer import codes
from pateraser_fl.data.infer.names import PERSONAL_NAME, names_patients, words
from pateraser_fl.data.parsed import FEW_VALUES, FEWEST_GRADES, ParsedColumn, if_coded, if_unwanted
from pateraser_fl.data.schema import Column
from pateraser_fl.data.spelling import by_name

MAX_CATEGORIES = 40
"""Each category is an encoded column, and updates grow with the square of those. The rest are "other"."""
MIN_PATIENTS = 10
"""A rarer category is not named: the schema is public, and the name could point to a patient."""

_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_SHORT_MONTH = (
    r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|m[äaá]r|mrz|mrt|ma[ijg]|mei|okt|de[zs]|f[ée]v|avr|jui|"
    r"aoû|déc|ene|abr|ago|dic|gen|giu|lug|set|o[tu]t|sty|lut|kwi|cze|lip|sie|wrz|paź|lis|gru|"
    r"янв|фев|мар|апр|ма[йя]|июн|июл|авг|сен|окт|ноя|дек)([^\W\d]|r?uary|ch|il|ust|t?ember|ober)?\.?"
)
"""As spreadsheets write a month beside only a day or only a year: 17-Apr, Okt-91."""
_TIME = r"\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)? ?(z|utc|[-+]\d\d:?\d\d)?"
_DATE = re.compile(
    rf"(\d{{4}}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.] ?\d\d?[-/.] ?(\d\d|\d{{4}})|(19|20)\d\d[-/](0\d|1[012])"
    rf"|(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d|\d{{4}})|\d\d?[-. ]+[^\W\d]{{3,9}}\.?[- ]\d{{4}})"
    rf"([ t:,]+{_TIME})?|{_TIME}|(\d\d?|\d{{4}})[-./ ]+{_SHORT_MONTH}([-./ ]\d\d)?|{_SHORT_MONTH}[-/ ]\d\d?"
    r"|(\d+年)?\d+月\d+日|\d+年\d+月"
)
_CODE = re.compile(r"[a-z]{1,3}-?\d[\d.]*[a-z]?|\d+[a-z]\d*")


class LeftOut(StrEnum):
    """Why a column is no feature. The value is what the user reads."""

    DROPPED = "named in --drop"
    NOT_ASKED = "not in --features"
    NOT_IN_SCHEMA = "not in the saved schema"
    UNNAMED = "no name in the header (row names?)"
    EMPTY = "empty"
    CONSTANT = "constant"
    DATES = "dates"
    DECIDES = "nearly gives the label away"
    FOLLOW_UP = "looks like follow-up (a time to the outcome goes in --time)"
    REPEATS_TIME = "nearly gives the time away"
    OUTCOME = "another outcome, known only after follow-up"
    ENTRY = "the start of each row's follow-up"
    ID_LIKE = "id-like"
    FREE_TEXT = "free text"
    SCATTERED = "too many different values"
    RARE = f"no value is shared by {MIN_PATIENTS} patients"
    NAMES = "names of people or places, which the schema would publish"


def infer_column(
    parsed: ParsedColumn, patients: Ints, asked: bool, as_categories: bool
) -> Column | LeftOut:
    """The column, or the reason to leave it out.

    Args:
        patients: (n,) a number for each row's patient.
        asked: keep the column if it can be encoded at all.
        as_categories: its numbers are codes.
    """
    if parsed.missing.all():
        return LeftOut.EMPTY
    if as_categories:
        return _categories(parsed, patients, asked=True)
    if not asked:
        if holds_dates(parsed):
            return LeftOut.DATES
        if _are_patient_ids(parsed):
            return LeftOut.ID_LIKE
    mark = _only_mark(parsed, patients)
    if mark:
        return Column(parsed.name, "binary", mark=mark)
    binary = np.isin(parsed.distinct, (0, 1)).all()
    if ("category" in parsed.declared() and not binary) or not _are_numbers(parsed):
        return _categories(parsed, patients, asked)
    coded = codes.are_codes(parsed)
    if not asked:
        if len(parsed.distinct) == 1 and not coded:
            return LeftOut.CONSTANT
        if codes.are_dates(parsed):
            return LeftOut.DATES
        if codes.are_ids(parsed):
            return LeftOut.ID_LIKE
    if coded:
        column = _categories(parsed, patients, asked=True)
        padded_ids = column is LeftOut.ID_LIKE and parsed.has_leading_zero and not asked
        if isinstance(column, Column) or padded_ids:
            return column
    return Column(parsed.name, "binary" if binary else "number")


def _are_patient_ids(parsed: ParsedColumn) -> bool:
    """Ids, even where so many visits share each that it could pass for a category.

    They are named so, or are serial numbers under one prefix (K4100), or are hashes.
    """
    seen = ~parsed.missing
    if seen.sum() < MIN_PATIENTS:
        return False
    if names_patients(parsed.name):
        return not (parsed.distinct % 1).any()
    if not parsed.words.any():
        return False
    texts = parsed.texts[seen]
    prefixes = {re.sub(r"\d{3,}$", "#", text) for text in texts}
    serial = len(prefixes) == 1 and prefixes.pop().endswith("#")
    return serial or all(re.fullmatch(r"(?i)[\da-f-]{8,}", text) for text in texts)


def _only_mark(parsed: ParsedColumn, patients: Ints) -> str | None:
    """The one value of a column that is ticked or left blank: a word such as "Y", or 1."""
    if (parsed.distinct != 1).any() or not parsed.missing.any():
        return None
    _, names = parsed.groups(~parsed.missing)
    blank = parsed.missing[parsed.codes]
    fewest = min(len(np.unique(patients[rows])) for rows in (blank, ~blank))
    everywhere = all(table.get(parsed.name) for table in parsed.table_set.tables)
    return names[0] if len(names) == 1 and fewest >= MIN_PATIENTS and everywhere else None


def holds_dates(parsed: ParsedColumn) -> bool:
    """Whether a file declares the column as dates, or most of its values are written as dates are."""
    if "date" in parsed.declared():
        return True
    if not (any(parsed.units) or parsed.words.any()):
        return False
    texts = sorted(_lower_case(parsed, ~parsed.missing))
    sample = texts[:: len(texts) // 500 + 1]
    dates = list(filter(_DATE.fullmatch, sample))
    return len(texts) > 1 and len(dates) >= 0.8 * len(sample)


def _categories(parsed: ParsedColumn, patients: Ints, asked: bool) -> Column | LeftOut:
    groups, names = parsed.groups(~parsed.missing)
    if not asked and len(names) == 1:
        return LeftOut.CONSTANT
    group_of_row = groups[parsed.codes]
    seen = group_of_row >= 0
    sharers = codes.patients_by_value(group_of_row[seen], patients[seen], len(names))
    total = sharers.sum()
    common = np.flatnonzero(sharers >= MIN_PATIENTS)
    kept = sorted(common, key=lambda at: (-sharers[at], by_name(names[at])))[:MAX_CATEGORIES]
    covered = sharers[kept].sum()
    many = len(names) > MAX_CATEGORIES

    if not kept or (many and covered < 0.2 * total and not asked):
        phrases = sum(" " in name for name in names)
        if 2 * phrases > len(names) >= MIN_PATIENTS:
            return LeftOut.FREE_TEXT
        if len(names) >= max(0.9 * total, MIN_PATIENTS):
            return LeftOut.ID_LIKE
        return LeftOut.SCATTERED if kept else LeftOut.RARE

    categories = sorted((names[at] for at in kept), key=by_name)
    # Most people's names belong to one patient, yet the commonest would be published.
    mostly_rare = many and np.median(sharers) <= 2 and 2 * covered < total
    like_names = mostly_rare and all(map(_is_proper_noun, categories))
    if not asked and (like_names or PERSONAL_NAME.search(words(parsed.name))):
        return LeftOut.NAMES
    return Column(parsed.name, "category", tuple(categories))


def _is_proper_noun(text: str) -> bool:
    return re.sub("[-']", "", text).isalpha() and text[0].isupper()


def _are_numbers(parsed: ParsedColumn) -> bool:
    """Whether the column is meant as numbers. Its stray words are dealt with when it is read."""
    if not (parsed.numeric & ~parsed.bound).any():
        return False
    few = len(parsed.distinct) <= FEW_VALUES
    if few and len(set(parsed.units[parsed.numeric])) > 1 and np.count_nonzero(parsed.units) > 1:
        return False  # "1 month", "2 years"
    if not parsed.words.any():
        return True

    # Few numbers beside common words are categories, unless one word marks the gaps in a scale.
    word_rows = parsed.rows(parsed.words)
    number_rows = parsed.rows(parsed.numeric)
    texts = _lower_case(parsed, parsed.words)
    odd = parsed.words & ~parsed.stand_ins
    scale_with_gaps = len(parsed.distinct) >= FEWEST_GRADES and len(texts) == 1 and not odd.any()
    common = word_rows >= min(max(0.05 * number_rows, 2), MIN_PATIENTS)
    if few and texts and common and not scale_with_gaps:
        if len(texts) <= 2 and len(parsed.distinct) > 1 and not any(map(_is_grade, texts)):
            parsed.refuse(
                parsed.words, "would make categories of the column's numbers", if_coded(parsed.name)
            )
        return False
    if not odd.any():
        return True

    # The other words are codes such as E11.9, slips, or a sign that the column is text.
    texts = _lower_case(parsed, odd)
    coded = len(list(filter(_CODE.fullmatch, texts)))
    if word_rows > number_rows or coded >= max(1 if few else 3, 0.8 * len(texts)):
        return False
    if len(texts) <= FEW_VALUES or word_rows <= 0.05 * number_rows:
        return True
    problem = (
        f"is one of {word_rows:,} cells that are no numbers, among {number_rows:,} that are; if the "
        "column is meant as numbers, correct them"
    )
    parsed.refuse(
        odd, problem, if_unwanted(parsed.name), if_coded(parsed.name), may_be_missing=False
    )
    return False


def _lower_case(parsed: ParsedColumn, values: Bools) -> set[str]:
    return set(map(str.casefold, parsed.texts[values & ~parsed.placeholders]))


def _is_grade(text: str) -> bool:
    """Such as 2a or ++: a digit or a plus, and no long word."""
    return bool(re.search(r"[\d+]", text)) and not re.search(r"[^\W\d]{5}", text)
