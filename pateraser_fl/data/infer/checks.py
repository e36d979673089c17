"""Doubts about values that may mislead: a site in other units, 999 for missing, one test a row."""

import re
from collections.abc import Sequence

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.frames import pd
from pateraser_fl.data.infer import names
from pateraser_fl.data.infer.codes import patients_by_value
from pateraser_fl.data.infer.kinds import MIN_PATIENTS
from pateraser_fl.data.numbers import is_number
from pateraser_fl.data.parsed import FEW_VALUES, ParsedColumn, TableSet, if_meant, if_missing
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import listed, shown
from pateraser_fl.data.table import Cells
from pateraser_fl.findings import Answer, Finding, remark, stop

_FAR = 8
"""Spreads from the centre beyond which a new value is more likely a slip or another unit than a patient."""
_MIN_ROWS = 10
"""Fewer rows at a site can differ from the rest by chance."""
_LONG_TABLE_COLUMNS = 8
"""The most that vary within a patient in a long table: test, value, unit, time, normal range and flags."""
_CODE = re.compile(r"-?(([6-9])\2*|9+[5-8]|9+\.9+)|-[1-9]")
"""The shape of a code for no value: a high digit repeated, one of the last numbers of its width, or -1."""
_MOST_CODES = 5
"""Such as unknown, refused, not applicable and not asked."""


def value_stops(cohort: Cohort) -> list[Finding]:
    """The stops for codes among a feature's amounts, and for sites that write one differently."""
    sites = Cells.of(cohort.sites)
    found = []
    for column, values in zip(cohort.schema.columns, cohort.column_values(), strict=True):
        stops = code_stops(column.name, values) if column.kind == "number" else []
        if len(sites.values) > 1 and not stops:
            is_coded = column.categories or len(pd.unique(values)) <= FEW_VALUES
            stops = (_coding_stops if is_coded else _scale_stops)(column.name, values, sites)
        found += stops
    return found


def class_stops(cohort: Cohort, patients: Ints) -> list[Finding]:
    """The stops at set-up for classes too rare to publish, and for sites that code the label differently."""
    schema = cohort.schema
    found = []
    classes = schema.classes
    if len(classes) > 2:
        found += _coding_stops(schema.label, cohort.labels.astype(float), Cells.of(cohort.sites))
    elif schema.positive or schema.time or all(map(is_number, classes)):
        return []  # the names say nothing about a patient
    sharers = patients_by_value(cohort.labels, patients, len(classes))
    rare = [classes[at] for at in np.flatnonzero(sharers < MIN_PATIENTS)]
    if rare:
        text = (
            f"The label {shown(schema.label)} is {listed(rare)} for fewer than {MIN_PATIENTS} "
            "patients, to whom a class in the public schema could point; correct a misspelling, or "
            "group the classes."
        )
        answers = [if_meant(schema.label, "to publish the class")]
        if len(classes) - len(rare) >= 2:
            answers.insert(
                0, if_missing(schema.label, rare)._replace(meaning="to leave those rows out")
            )
        found.append(stop(text, *answers))
    return found


def outlier_findings(
    features: Floats, schema: Schema, centre: Floats, spread: Floats
) -> list[Finding]:
    """Doubts about new (n, d) rows that lie far outside the data that gave a model's centre and spread.

    A few such values are clipped as any extreme one is. Where most are, the unit may be another.
    """
    far = (np.abs(features - centre) > _FAR * spread) & (spread > 0) & ~schema.binary
    found = []
    for at in np.flatnonzero(far.any(axis=0)):
        name = schema.feature_names[at]
        row = int(np.argmax(far[:, at]))
        text = (
            f"Column {shown(name)} lies far outside the training data in {far[:, at].sum():,} of "
            f"{len(far):,} rows (first: row {row + 1}; {centre[at]:.3g} is typical); check the "
            "value and its unit."
        )
        value = f"{features[row, at]:.15g}"
        if _CODE.fullmatch(value):
            found.append(stop(text, if_missing(name, [value]), if_meant(name)))
        elif far[~np.isnan(features[:, at]), at].mean() > 0.5:
            found.append(stop(text, if_meant(name)))
        else:
            found.append(remark(text))
    return found


def split_row_stops(table_set: TableSet, labelled: Bools, columns: Sequence[str]) -> list[Finding]:
    """A stop if columns are filled only in the rows without a label, as in an export with a row an event."""
    if np.count_nonzero(~labelled) < max(_MIN_ROWS, 0.2 * len(labelled)):
        return []
    apart = []
    for name in columns:
        parsed = ParsedColumn(table_set, name)
        filled = ~parsed.missing[parsed.codes]
        if filled[labelled].mean() < 0.05 and filled[~labelled].mean() > 0.2:
            apart.append(name)
    if not apart:
        return []
    text = (
        f"The values of {listed(apart)} are in rows without a label, and would be lost; if a patient "
        "has a row for each event, merge them into one, as frame.groupby(ID).first() does in pandas."
    )
    return [stop(text, Answer("to do without those values", "as_is", tuple(apart)))]


def long_table_stops(cohort: Cohort, patients: Ints) -> list[Finding]:
    """A stop if one column names a test, and another holds the results of all the tests."""
    sample = np.argsort(patients, kind="stable")[:5000]  # whole patients
    same_patient = np.diff(patients[sample]) == 0
    repeated = len(same_patient) > 0 and same_patient.mean() >= 0.4
    varying = {}
    for column, values in zip(
        cohort.schema.columns, cohort.take(sample).column_values(), strict=True
    ):
        if column.categories:  # missing is a test too: sodium is written Na
            values = np.nan_to_num(values, nan=-2)
        changes = abs(np.diff(values)) > 0
        if not repeated or changes[same_patient].mean() > 0.1:
            varying[column] = pd.Series(values)
    if len(varying) > _LONG_TABLE_COLUMNS:
        return []

    tests = {column.name: values for column, values in varying.items() if column.categories}
    for column, results in varying.items():
        # The column that names the test may hold numbers, or have been left out for its many values.
        name = names.words(column.name)
        named = names.RESULT.match(name) or (tests and names.RESULT.search(name))
        apart = [test for test in tests if _own_scales(results, tests[test])]
        signs = sum(map(bool, (repeated, apart, named)))
        if signs >= 2 and column.kind == "number":
            text = (
                f"Column {shown(column.name)} seems to hold a different measurement for each "
                f"{listed(apart) or 'test'}; pivot the table to one row for each patient or visit, with a "
                "column for each measurement."
            )
            return [stop(text, if_meant(column.name, "if each row is a visit"))]
    return []


def _own_scales(results: "pd.Series[float]", tests: "pd.Series[float]") -> bool:
    """Whether each test's results lie apart from the others'."""
    ranks = results.rank()
    explained = ranks.groupby(tests).transform("mean").var() > 0.6 * ranks.var()
    medians = results.abs().groupby(tests).median()
    return bool(explained and medians.max() > 1.5 * medians.min())


def _scale_stops(name: str, values: Floats, sites: Cells) -> list[Finding]:
    """Name the sites whose values are apart from the typical site's, at twice or half its median."""
    summaries = []
    for site, own in pd.Series(values).dropna().groupby(pd.Series(sites.codes)):
        if len(own) >= _MIN_ROWS:
            # The middle half of a large site, and nearly all of a small one, which chance moves further.
            tail = max(0.25 - len(own) ** -0.5, 0.05)
            summaries.append(
                (*np.quantile(own, [0.5, tail, 1 - tail]), len(own), sites.values[site])
            )
    if not summaries:
        return []
    median, low, high, counts, site_names = map(np.array, zip(*sorted(summaries), strict=True))
    typical = counts.cumsum().searchsorted(counts.sum() / 2)

    apart = (low > high[typical]) | (high < low[typical])
    size = abs(median)
    far = apart & ((size >= 2 * size[typical]) | (2 * size <= size[typical]))
    if not far.any():
        return []
    text = (
        f"Column {shown(name)} is on another scale at {listed(site_names[far].tolist(), 3)} (median "
        f"{median[far][0]:.3g}) than at {shown(str(site_names[typical]))} ({median[typical]:.3g}); if "
        "that is another unit, convert it in the file or in the schema."
    )
    answers = [if_meant(name, "if the patients differ so")]
    if low[far][0] == high[far][0]:
        answers.insert(0, if_missing(name, [f"{median[far][0]:.15g}"]))
    return [stop(text, *answers)]


def _coding_stops(name: str, values: Floats, sites: Cells) -> list[Finding]:
    """Name the sites with many rows at values that no other site has, and none at the others' common ones."""
    seen = ~np.isnan(values)
    codes, distinct = pd.factorize(values[seen])
    own = np.zeros((len(sites.values), len(distinct)), int)
    np.add.at(own, (sites.codes[seen], codes), 1)
    rest = own.sum(axis=0) - own

    def often_alone(here: Ints, there: Ints) -> Bools:
        alone = here.sum(axis=1, where=there == 0)
        return alone >= np.maximum(0.2 * here.sum(axis=1), _MIN_ROWS)

    odd = often_alone(own, rest) & often_alone(rest, own)
    if not odd.any():
        return []
    text = (
        f"Column {shown(name)} has other values at {listed(sorted(sites.values[odd]), 3)} than "
        "elsewhere; if they are other codes for the same thing, recode them in the file or the schema."
    )
    return [stop(text, if_meant(name, "if the patients differ so"))]


def code_stops(name: str, values: Floats) -> list[Finding]:
    """A stop for a few numbers that recur beyond a gap, at either end of a column's (n,) values."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    codes: list[float] = []
    for inwards in (slice(None), slice(None, None, -1)):
        ordered = distinct[inwards]
        for size in range(min(_MOST_CODES, len(ordered) - 2), 0, -1):
            rows = counts[inwards][:size].sum()
            if _are_codes(ordered[:size], ordered[size:], rows, counts.sum()):
                codes += ordered[:size].tolist()
                break
    if not codes:
        return []
    texts = [f"{code:.15g}" for code in sorted(codes)]
    text = (
        f"Column {shown(name)} is {', '.join(texts)} in {np.isin(values, codes).sum():,} rows, far "
        "from its other values."
    )
    return [stop(text, if_missing(name, texts), if_meant(name))]


def _are_codes(outer: Floats, rest: Floats, rows: int, total: int) -> bool:
    """Whether the `outer` values, in so many of the `total` rows, are no amounts. Both run inwards."""
    with np.errstate(over="ignore"):
        gap = abs(outer[-1] - rest[0])
        span = abs(rest[-1] - rest[0])
        step = abs(np.diff(rest[:FEW_VALUES])).max()
    is_common = rows >= max(5 * len(outer), 0.005 * total)
    is_high = outer[0] > rest[0]
    shaped = all(_CODE.fullmatch(f"{code:.15g}") and (code > 0) == is_high for code in outer)
    if (abs(np.diff(outer)) > 2 * gap).any() and gap <= span:
        return False  # the wide gap lies further out, as between a real age of 98 and 999
    if shaped and is_common and outer.max() < 0 <= rest.min():
        return True
    if shaped and rows >= 2 * len(outer) and gap > max(span, 10):
        return True
    if shaped and is_common and gap >= 3 * step and rest.min() >= 0:
        return True
    # Any number will do if it is common and the gap is wide. Few values far apart are doses, not answers.
    wide = gap > span if len(rest) > 2 * FEW_VALUES else gap / 5 > span and step <= 1
    return bool(wide and is_common and rows < 0.5 * total)
