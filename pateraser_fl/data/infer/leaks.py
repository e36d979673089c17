"""Columns that may be known only with or after the outcome."""

from itertools import product

import numpy as np

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.frames import pd
from pateraser_fl.data.infer import names
from pateraser_fl.data.infer.kinds import LeftOut
from pateraser_fl.data.parsed import FEW_VALUES
from pateraser_fl.data.schema import Column

_DECISIVE = 0.8
"""The share of the label's Gini impurity that a leaking column removes on its own."""
_BINS = 32
"""The quantiles into which the leak check cuts a number: fine enough to find a threshold."""
_MIN_ROWS = 10
"""Fewer rows in a bin or a class can differ from the rest by chance."""
_SAMPLE = 5000
"""Rows enough to know an AUROC to about 0.02."""
_IN_STEP = 0.9
"""The rank correlation with the time at which a column is taken to repeat it."""
_ROUNDING = 0.98
"""Two times within this ratio may be one, rounded differently."""
_AUROC_BY_SIGNS = (np.inf, 0.72, 0.62)
"""How well a column must part the classes to pass for follow-up: with a fitting shape or name, or both."""


def find_leaks(cohort: Cohort) -> dict[str, LeftOut]:
    """Column -> what is suspect about it."""
    if len(cohort) < 3 * _MIN_ROWS:
        return {}
    leaks = {}
    endpoints = []
    for column, values in zip(cohort.schema.columns, cohort.column_values(), strict=True):
        leak = _leak_of_time(column, values, cohort) or _leak_of_label(column, values, cohort)
        if leak:
            leaks[column.name] = leak
        if cohort.times is not None and leak in (LeftOut.FOLLOW_UP, LeftOut.REPEATS_TIME):
            endpoints.append((values < _ROUNDING * cohort.times).astype(np.int64))

    # Another endpoint's time is the earlier one in the rows that had it. Its indicator says the same.
    for reached, rows in product(endpoints, (cohort.labels == 0, cohort.labels >= 0)):
        for column, values in zip(cohort.schema.columns, cohort.column_values(), strict=True):
            if _is_coarse(values[rows]) and _decides_label(values[rows], reached[rows], False):
                leaks.setdefault(column.name, LeftOut.OUTCOME)
    return leaks


def _leak_of_time(column: Column, values: Floats, cohort: Cohort) -> LeftOut | None:
    """What a column's (n,) numbers, or positions among its categories, say of the cohort's times."""
    times = cohort.times
    if times is None:
        return None
    name = names.words(column.name)
    is_graded = not column.categories and len(pd.unique(values)) > FEW_VALUES
    if is_graded and names.ENTRY.search(name) and ((values >= 0) & (values < times)).all():
        return LeftOut.ENTRY
    if _repeats_time(values, times, cohort.labels):
        return LeftOut.REPEATS_TIME
    if not is_graded:
        return LeftOut.OUTCOME if names.OUTCOME.search(name) else None
    # What happens during follow-up, such as a discharge, never comes after its end.
    seen = ~np.isnan(values)
    later = _ROUNDING * values[seen]
    by_chance = np.sort(times[seen]).searchsorted(later).mean()
    within = by_chance >= _MIN_ROWS and (later > times[seen]).sum() < by_chance / 20
    return LeftOut.FOLLOW_UP if within else None


def _leak_of_label(column: Column, values: Floats, cohort: Cohort) -> LeftOut | None:
    """The same for the label."""
    labels = cohort.labels
    filled = ~np.isnan(values)
    seen = values[filled]
    is_category = bool(column.categories)
    is_amount = names.names_amount(column.name)
    may_be_time = len(seen) and seen.min() >= 0 and not (is_category or is_amount)
    name = names.words(column.name)
    vague = False
    if may_be_time:
        if seen.max() > 1 and names.FOLLOW_UP.search(name):
            return LeftOut.FOLLOW_UP
        # A shorter name needs values that start near zero, as no calendar year does.
        from_zero = seen.min() < 0.1 * seen.max()
        vague = bool(from_zero and cohort.times is None and names.MAYBE_FOLLOW_UP.search(name))
        beside_event = vague and names.INDICATOR.search(names.words(cohort.schema.label))
        named = beside_event or (from_zero and names.TIME.search(column.name))
        if named and len(pd.unique(seen)) > FEW_VALUES:
            return LeftOut.FOLLOW_UP
    if _decides_label(values, labels, is_category):
        return LeftOut.DECIDES
    having = np.unique(labels[filled])
    if len(having) == 1 and np.mean(labels == having[0]) ** len(seen) < 1e-9:
        return LeftOut.DECIDES  # filled in one class alone, as a cause of death is
    step = len(seen) // _SAMPLE + 1
    untimed = may_be_time and cohort.times is None
    if untimed and _is_follow_up(name, seen[::step], labels[filled][::step], vague):
        return LeftOut.FOLLOW_UP
    return None


def _repeats_time(values: Floats, times: Floats, labels: Ints) -> bool:
    """Whether a column is the time in another unit or in bands, or the time of another endpoint.

    Among the censored, a column may run against the time: the year of entry does, and is known at entry.
    """
    table = pd.DataFrame({"value": values, "time": times})
    censored, events = (
        table[labels == label].corr("spearman", min_periods=2 * _MIN_ROWS).to_numpy()[0, 1]
        for label in (0, 1)
    )
    if censored >= _IN_STEP or abs(events) >= _IN_STEP:
        return True
    bands, _ = pd.factorize(values[labels == 1], use_na_sentinel=False)
    return _is_coarse(bands) and _decides_label(times[labels == 1], bands, False)


def _is_coarse(values: Floats | Ints) -> bool:
    return len(values) >= 3 * _MIN_ROWS and len(pd.unique(values)) <= FEW_VALUES


def _is_follow_up(name: str, values: Floats, labels: Ints, vague: bool) -> bool:
    """By a `vague` name, or the shape: from near zero in one class, and up to the study's end in the rest."""
    graded = len(np.unique(values)) > 2 * FEW_VALUES and values.max() > 1  # a risk score is no time
    ranks = pd.Series(values).rank().to_numpy()
    for label in np.flatnonzero(np.bincount(labels) >= _MIN_ROWS):
        in_class = labels == label
        early = values[in_class]
        late = values[~in_class]
        if len(late) < _MIN_ROWS:
            continue
        # The Mann-Whitney statistic.
        auroc = (ranks[~in_class].mean() - (len(late) + 1) / 2) / len(early)
        if auroc >= 0.6 and vague:
            return True
        end = late.max()
        # A vital sign is never near zero, and a marker of disease has a long upper tail.
        if not graded or np.quantile(early, 0.05) > 0.08 * end or end > 2.5 * np.median(late):
            continue
        early_to_the_end = early.mean() > 1.1 * np.median(early) and early.max() > 0.7 * end
        sharp_end = np.quantile(late, 0.9) >= 0.85 * end
        shaped = (early_to_the_end or sharp_end) and end != 100  # where scores and percentages end
        signs = int(shaped) + bool(names.DURATION.search(name))
        if auroc >= _AUROC_BY_SIGNS[signs]:
            return True
    return False


def _decides_label(values: Floats, labels: Ints, is_category: bool) -> bool:
    """Whether one column, missing cells included, nearly decides the label."""
    most = min(_BINS, len(labels) // _MIN_ROWS)
    classes = labels.max() + 1
    if len(pd.unique(values)) > most and not is_category:
        seen = ~np.isnan(values)
        edges = np.quantile(values[seen], np.arange(1, most) / most, method="lower")
        if classes == 2:  # a rare class may lie wholly within one quantile
            lowest = [values[seen & (labels == label)].min(initial=np.inf) for label in (0, 1)]
            edges = np.sort(np.r_[edges, lowest])
        values = np.where(seen, edges.searchsorted(values, "right"), -1)
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    table = np.zeros((len(distinct), classes), int)
    np.add.at(table, (codes, labels), 1)
    total = len(labels)
    before = total - (table.sum(axis=0) ** 2).sum() / total
    after = total - (table**2 / table.sum(axis=1, keepdims=True)).sum()
    return bool(before >= 3 and after <= (1 - _DECISIVE) * before)
