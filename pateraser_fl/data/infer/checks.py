"""Warnings about values that may mislead: a site in other units, 999 for missing, one test a row."""

from itertools import permutations

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.data.frames import pd
from pateraser_fl.data.infer import names
from pateraser_fl.data.infer.kinds import MAX_CATEGORIES
from pateraser_fl.data.numbers import is_blank, is_placeholder
from pateraser_fl.data.parsed import FEW_VALUES, missing_flag
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.spelling import listed, shown
from pateraser_fl.data.table import Cells

_FAR = 8
"""Spreads from the centre beyond which a new value is more likely a slip or another unit than a patient."""
_MIN_ROWS = 10
"""Fewer rows at a site can differ from the rest by chance."""
_LONG_TABLE_COLUMNS = 8
"""The most that vary within a patient in a long table: test, value, unit, time, normal range and flags."""
_SENTINELS = (-9999, -999, -99, -9, 99, 999, 9999, 99999)
"""Numbers that registries and statistics programs commonly write for a missing value."""


def column_warnings(column: Column, values: Floats, sites: Cells) -> list[str]:
    """Warnings about one feature. `values` are (n,) numbers, or positions among the categories."""
    distinct = pd.unique(values)
    if column.kind == "category" or len(distinct) <= FEW_VALUES:
        found = _coding_warnings(f"Column {shown(column.name)}", values, sites)
    else:
        found = _scale_warnings(column.name, values, sites)
    if column.kind == "number":
        found += _sentinel_warnings(column.name, values, np.sort(distinct[~np.isnan(distinct)]))
    return found


def label_warnings(schema: Schema, labels: Ints, sites: Cells) -> list[str]:
    """Warnings at set-up about rare classes, and about sites that code the label differently."""
    found = []
    if len(schema.classes) > 2:
        found += _coding_warnings("The label", labels.astype(float), sites)
        counts = np.bincount(labels, minlength=len(schema.classes))
        rare = [schema.classes[at] for at in np.flatnonzero(counts < 3)]
        if rare:
            found.append(
                f"The label {shown(schema.label)} is {listed(rare)} in only one or two rows, each a class of "
                "its own; correct a misspelling, or mark it with --missing."
            )
    placeholders = [name for name in schema.classes if is_placeholder(name) and not is_blank(name)]
    if placeholders:
        found.append(
            f"The label's class {listed(placeholders)} may mean no value; if so, give it as --missing."
        )
    return found


def outlier_warnings(features: Floats, schema: Schema, centre: Floats, spread: Floats) -> list[str]:
    """Warnings about new (n, d) rows that lie far outside the data that gave a model's centre and spread."""
    far = (np.abs(features - centre) > _FAR * spread) & (spread > 0) & ~schema.binary
    found = []
    for at in np.flatnonzero(far.any(axis=0)):
        row = int(np.argmax(far[:, at]))
        found.append(
            f"Column {shown(schema.feature_names[at])} lies far outside the training data in "
            f"{far[:, at].sum():,} of {len(far):,} rows (first: {features[row, at]:g} in row {row + 1}, "
            f"where {centre[at]:.3g} is typical); check the value and its unit."
        )
    return found


def long_table_warnings(schema: Schema, features: Floats, patients: Ints) -> list[str]:
    """A warning if one column names a test, and another holds the results of all the tests."""
    sample = np.argsort(patients, kind="stable")[:5000]  # whole patients
    same_patient = np.diff(patients[sample]) == 0
    repeated = len(same_patient) > 0 and same_patient.mean() >= 0.4
    varying = {}
    for column, span in schema.spans:
        block = features[sample, span]
        values = block[:, 0]
        if column.kind == "category":  # missing is a test too: sodium is written Na
            values = np.nan_to_num(block @ np.arange(1, block.shape[1] + 1), nan=-1)
        changes = abs(np.diff(values)) > 0
        if not repeated or changes[same_patient].mean() > 0.1:
            varying[column] = pd.Series(values)
    if len(varying) > _LONG_TABLE_COLUMNS:
        return []

    for test, result in permutations(varying, 2):
        if result.kind != "number" or varying[test].nunique() > MAX_CATEGORIES:
            continue
        ranks = varying[result].rank()
        explained = ranks.groupby(varying[test]).transform("mean").var() > 0.6 * ranks.var()
        medians = varying[result].abs().groupby(varying[test]).median()
        own_scales = explained and medians.max() > 1.5 * medians.min()
        named = names.RESULT.search(names.words(result.name))
        signs = sum(map(bool, (repeated, own_scales, named)))
        if signs >= (
            2 if test.kind == "category" else 3
        ):  # numbers may count visits, not name tests
            return [
                f"Column {shown(result.name)} seems to hold a different measurement for each "
                f"{shown(test.name)}, yet each row counts as a visit; pivot the table to one row for "
                "each patient or visit, with a column for each measurement."
            ]
    return []


def _scale_warnings(name: str, values: Floats, sites: Cells) -> list[str]:
    """Name the sites whose middle half is apart from the typical site's, at twice or half its median."""
    if len(sites.values) < 2:
        return []
    by_site = pd.Series(values).groupby(sites.codes)
    counts = by_site.count()
    quartiles = by_site.quantile(np.array([0.25, 0.5, 0.75])).unstack()[counts >= _MIN_ROWS]
    if len(quartiles) < 2:
        return []
    order = quartiles[0.5].sort_values(kind="stable").index
    low, median, high = quartiles.loc[order].to_numpy().T
    rows_so_far = counts[order].to_numpy().cumsum()
    typical = rows_so_far.searchsorted(rows_so_far[-1] / 2)

    apart = (low > high[typical]) | (high < low[typical])
    size = abs(median)
    twofold = (size >= 2 * size[typical]) | (2 * size <= size[typical])
    far = apart & twofold
    if not far.any():
        return []
    site_names = sites.values[order]
    return [
        f"Column {shown(name)} is on another scale at {listed(list(site_names[far]), 3)} (median "
        f"{median[far][0]:.3g}) than at {shown(site_names[typical])} ({median[typical]:.3g}); if that is "
        "another unit, convert it in the schema, and if it is a mark for no value, give --missing."
    ]


def _coding_warnings(what: str, values: Floats, sites: Cells) -> list[str]:
    """Name the sites with many rows at values that no other site has, and none at the others' common ones."""
    if len(sites.values) < 2:
        return []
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
    return [
        f"{what} has other values at {listed(sorted(sites.values[odd]), 3)} than elsewhere; "
        "if they are other codes or units for the same thing, recode or convert them in the schema."
    ]


def _sentinel_warnings(name: str, values: Floats, distinct: Floats) -> list[str]:
    """Name a 999 or its like that recurs further beyond the other values than those are apart."""
    if len(distinct) < 3:
        return []
    for end, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        # Halves cannot overflow.
        far = end in _SENTINELS and abs(others - end).min() / 2 > np.ptp(others / 2)
        count = np.count_nonzero(values == end)
        if far and count > 1:
            return [
                f"Column {shown(name)} is {end:g} in {count:,} rows, far from its other values; "
                f"if that means no value, give {missing_flag(name, f'{end:g}')}."
            ]
    return []
