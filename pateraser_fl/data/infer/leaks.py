"""Columns that may be known only with or after the outcome."""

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
_AUROC_BY_SIGNS = (np.inf, 0.72, 0.62)
"""How well a column must part the classes to pass for follow-up: with a fitting shape or name, or both."""


def find_leak(column: Column, values: Floats, cohort: Cohort) -> LeftOut | None:
    """What is suspect about a column, from its (n,) numbers or positions among its categories."""
    labels = cohort.labels
    if len(labels) < 3 * _MIN_ROWS:
        return None
    if cohort.times is not None and _repeats_time(values, cohort.times, labels):
        return LeftOut.REPEATS_TIME
    filled = ~np.isnan(values)
    seen = values[filled]
    is_category = bool(column.categories)
    is_amount = names.names_amount(column.name)
    may_be_time = len(seen) and seen.min() >= 0 and not (is_category or is_amount)
    name = names.words(column.name)
    if may_be_time and _is_named_follow_up(name, seen, cohort):
        return LeftOut.FOLLOW_UP
    if _decides_label(values, labels, is_category):
        return LeftOut.DECIDES
    having = np.unique(labels[filled])
    if len(having) == 1 and np.mean(labels == having[0]) ** len(seen) < 1e-9:
        return LeftOut.DECIDES  # filled in one class alone, as a cause of death is
    step = len(seen) // _SAMPLE + 1
    if may_be_time and _is_follow_up(name, seen[::step], labels[filled][::step]):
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
    bands, distinct = pd.factorize(values[labels == 1], use_na_sentinel=False)
    few = len(bands) >= 3 * _MIN_ROWS and len(distinct) <= FEW_VALUES
    return few and _decides_label(times[labels == 1], bands, False)


def _is_named_follow_up(name: str, values: Floats, cohort: Cohort) -> bool:
    """By the name, however little it parts the classes. A vague name needs values that start near zero."""
    if values.max() > 1 and names.FOLLOW_UP.search(name):
        return True
    lacks_time = cohort.times is None and names.INDICATOR.search(names.words(cohort.schema.label))
    named = names.TIME.search(name) or (lacks_time and names.MAYBE_FOLLOW_UP.search(name))
    return bool(named and len(np.unique(values)) > FEW_VALUES and values.min() < 0.1 * values.max())


def _is_follow_up(name: str, values: Floats, labels: Ints) -> bool:
    """By the shape: from near zero in one class, and up to the study's end in the rest."""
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
        if auroc >= 0.6 and names.MAYBE_FOLLOW_UP.search(name):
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

    def impurity(counts: Ints) -> float:
        sizes = counts.sum(axis=1)
        return float(sizes.sum() - ((counts**2).sum(axis=1) / sizes).sum())

    before = impurity(table.sum(axis=0, keepdims=True))
    return before >= 3 and impurity(table) <= (1 - _DECISIVE) * before
