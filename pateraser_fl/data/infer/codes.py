"""Numbers that are no amounts: record numbers, dates and codes.

Clear signs decide a column's kind and never depend on the order of rows. Weaker ones give a stop.
"""

import re

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.data.infer import names
from pateraser_fl.data.parsed import ParsedColumn, if_coded, if_meant, if_unwanted
from pateraser_fl.findings import Answer, Finding, stop

_MANY = 40
"""More different values than a list of grades, doses or wards has."""


def are_dates(parsed: ParsedColumn) -> bool:
    """Dates as a spreadsheet's day numbers, or written like 20240131."""
    values = parsed.distinct
    low, high = values[[0, -1]]
    name = names.words(parsed.name)
    if names.DATE.search(name) and low > 3000:
        return True
    if low >= 19000101 and high <= 21001231 and _are_whole(values):
        return all(1 <= day // 100 % 100 <= 12 and 1 <= day % 100 <= 31 for day in values)
    is_named = names.EVENT.search(name) and not names.names_amount(parsed.name)
    return bool(is_named and low >= 25569 and high <= 55153)  # 1970 to 2050


def are_ids(parsed: ParsedColumn) -> bool:
    """Record numbers: by the name, by counting up without a repeat, or by being long and spread evenly."""
    values = parsed.distinct
    if not _are_whole(values):
        return False
    rows = parsed.rows(parsed.numeric)
    low, high = values[[0, -1]].tolist()
    span = high - low
    many = len(values) > min(_MANY, max(rows / 2, 9))
    if many and names.names_id(parsed.name):
        return True
    if len(values) == rows >= 10:
        # So many measurements in so narrow a span would have repeated about 20 times.
        crowded = rows**2 > 40 * span and (low in (0, 1) or rows >= 200)
        consecutive = span == rows - 1 and low > 200
        if crowded or consecutive or names.names_counter(parsed.name):
            return True
    if not (many and _are_long(values) and _are_even(values)):
        return False
    if names.NUMBERED.search(names.words(parsed.name)):
        return True
    # Amounts of money differ in length, and counts of cells start with few different digits.
    one_length = high < 10 ** len(f"{low:.0f}")
    unlike_counts = low >= 1e7 or (low >= 1e5 and high > 6 * low)
    return one_length and unlike_counts and not names.names_amount(parsed.name)


def are_codes(parsed: ParsedColumn) -> bool:
    """By the name, or by leading zeros that are no mere padding: 0117 beside 117."""
    values = parsed.distinct
    name = names.words(parsed.name)
    few_ids = name.split()[-1:] == ["id"] and len(values) <= _MANY and _are_whole(values)
    if len(values) > 2 and (few_ids or names.CODE.search(name)):
        return True
    widths, padded = _padding(parsed)
    only_slips = parsed.rows(padded) < 0.05 * parsed.rows(parsed.numeric)
    if only_slips or names.names_amount(parsed.name):
        return False
    unequal = widths[parsed.numeric].min() < widths[padded].max()
    return unequal or widths[padded].min() >= 5


def doubt_stops(parsed: ParsedColumn, patients: Ints, lacks_ids: bool) -> list[Finding]:
    """A stop for weaker signs that the numbers are no amounts. `patients` numbers each row's patient."""
    column = parsed.name
    values = parsed.distinct
    _, padded = _padding(parsed)
    is_coded = parsed.rows(padded) > 1
    if names.names_amount(column) or not (is_coded or (len(values) > 2 and values[-1] > _MANY)):
        return []
    name = names.words(column)
    seen = parsed.numeric[parsed.codes]
    ranks = np.searchsorted(values, parsed.provisional[parsed.codes[seen]])
    sharers = patients_by_value(ranks, patients[seen], len(values))
    common = sharers >= 5
    few_cover_most = 2 * sharers[common].sum() >= sharers.sum() and common.sum() <= 2 * _MANY

    answers = [if_unwanted(column), if_meant(column, "if they are amounts")]
    if (
        is_coded
        or names.MAYBE_CODE.search(name)
        or (few_cover_most and _are_scattered(values[common]))
    ):
        return [
            stop(
                f"The numbers in {column!r} may be codes, not amounts.", if_coded(column), *answers
            )
        ]
    numbered = values[-1] >= 1000 and names.NUMBERED.search(name)
    if (
        len(values) > _MANY
        and _are_whole(values)
        and (numbered or _are_serial(values, ranks, sharers.sum()))
    ):
        if lacks_ids:
            answers.append(Answer("if they are the patients' ids", "id", column))
        return [
            stop(
                f"The numbers in {column!r} may be record numbers or dates, not amounts.", *answers
            )
        ]
    return []


def patients_by_value(values: Ints, patients: Ints, n_values: int) -> Ints:
    """How many different patients hold each value, from each row's value and patient."""
    n_patients = patients.max(initial=0) + 1
    pairs = np.unique(values * n_patients + patients)
    return np.bincount(pairs // n_patients, minlength=n_values)


def _are_serial(values: Floats, ranks: Ints, pairs: int) -> bool:
    """Whether whole numbers look handed out, not measured.

    Args:
        values: the different numbers, in order.
        ranks: each row's position among them.
        pairs: how many different pairs of a value and a patient there are.
    """
    low, high = values[[0, -1]]
    recur = pairs >= 1.5 * len(values)
    steps = np.diff(ranks)
    together = np.count_nonzero(steps) == len(values) - 1  # all rows of a value follow each other
    in_order = together and (recur or steps.min() >= 0)
    if not _are_long(values):  # a table may be sorted by age or by year, but then values repeat
        no_years = low > 2100 or (low >= 1000 and len(values) > 120)
        counted_from_start = recur and low in (1, 1001)
        return in_order and (no_years or counted_from_start or len(values) == len(ranks))
    # Values that recur although far apart belong to someone.
    owned = recur and high - low > 20 * pairs
    narrow_or_huge = low > min(0.75 * high, 1e6)
    return in_order or owned or narrow_or_huge or (len(values) >= 150 and _are_even(values))


def _padding(parsed: ParsedColumn) -> tuple[Ints, Bools]:
    """For each value, how many digits it starts with, and whether the first is a needless zero."""
    if not parsed.has_leading_zero:
        return np.zeros_like(parsed.counts), np.zeros_like(parsed.numeric)
    digits = [re.split(r"\D", text)[0] for text in parsed.texts]
    widths = np.array(list(map(len, digits)))
    zero_first = np.char.startswith(digits, "0")
    return widths, zero_first & (widths > 1) & parsed.numeric


def _are_whole(values: Floats) -> bool:
    return not (values % 1).any()


def _are_long(values: Floats) -> bool:
    """Five digits or more, and not rounded as a count of cells is."""
    return bool(np.quantile(values, 0.15) >= 1e4 and np.mean(values % 10 == 0) < 0.5)


def _are_even(values: Floats) -> bool:
    """Whether values fill their range up to both ends, where measurements thin out."""
    return bool(np.ptp(np.quantile(values, [0.25, 0.75])) >= 0.36 * np.ptp(values))


def _are_scattered(common: Floats) -> bool:
    """Whether the common values lie far and unevenly apart. Measurements are neighbours, doses are round."""
    if len(common) < 3 or np.median(common) < 100 or np.mean(common % 5 == 0) >= 0.6:
        return False
    gaps = np.sort(np.diff(common))
    quarter = len(gaps) // 4
    return bool(np.median(gaps) > 3 and gaps[-1 - quarter] >= 3 * gaps[quarter])
