"""What a careful reader would query in a table: a leak of the label, a site in other units."""

import numpy as np
import pandas as pd

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.field import FEW_VALUES
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.data.spelling import listed, shown
from pateraser_fl.data.table import Cells

LEAK = 0.8
"""The share of the label's Gini impurity that a leaking column removes on its own."""
_BINS = 32
_MIN_ROWS = 10
_SENTINELS = (-9999, -999, -99, -9, 99, 999, 9999, 99999)


def column_warnings(column: Column, values: Floats, sites: Cells) -> list[str]:
    """`values` are numbers, or positions among the categories."""
    distinct = pd.unique(values)
    if column.kind == "category" or len(distinct) <= FEW_VALUES:
        found = [_coding_warning(f"Column {shown(column.name)}", values, sites)]
    else:
        found = [_scale_warning(column.name, values, sites)]
    if column.kind == "number":
        found.append(_sentinel_warning(column.name, values, np.sort(distinct[~np.isnan(distinct)])))
    return [warning for warning in found if warning]


def label_warnings(schema: Schema, labels: Ints, sites: Cells, at_set_up: bool) -> list[str]:
    if not at_set_up:
        return []
    counts = np.bincount(labels, minlength=len(schema.classes))
    found = [_coding_warning("The label", labels.astype(np.float64), sites)] if len(counts) > 2 else []
    if len(counts) > 2 and (rare := [name for name, n in zip(schema.classes, counts, strict=True) if n < 3]):
        found.append(
            f"The label {shown(schema.label)} is {listed(rare)} in only one or two rows, each a class of its "
            "own; correct a misspelling, or mark it with --missing."
        )
    return [warning for warning in found if warning]


def leaks_label(values: Floats, labels: Ints, is_category: bool) -> bool:
    """Whether one column, missing cells included, nearly decides the label."""
    if len(labels) < 3 * _MIN_ROWS:
        return False
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    classes = int(labels.max()) + 1
    most = min(_BINS, len(labels) // _MIN_ROWS)
    if len(distinct) > most and not is_category:
        seen = ~np.isnan(values)
        edges = np.quantile(values[seen], np.arange(1, most) / most, method="lower")
        if classes == 2:  # a rare class may lie wholly within one quantile
            own = [part for c in (0, 1) if len(part := values[seen & (labels == c)])]
            edges = np.sort(np.r_[edges, [part.min() for part in own]])
        codes = np.where(np.isnan(distinct), len(edges) + 1, edges.searchsorted(distinct, "right"))[codes]
    table = np.bincount(codes * classes + labels, minlength=(codes.max() + 1) * classes).reshape(-1, classes)

    def impurity(counts: Ints) -> float:
        return float(counts.sum() - ((counts**2).sum(axis=1) / np.maximum(counts.sum(axis=1), 1)).sum())

    before = impurity(table.sum(axis=0, keepdims=True))
    return before >= 3 and impurity(table) <= (1 - LEAK) * before


def _scale_warning(name: str, values: Floats, sites: Cells) -> str | None:
    """Name the sites whose middle half is apart from the typical site's, at twice or half its median."""
    if len(sites.values) < 2:
        return None
    grouped = pd.Series(values).groupby(sites.codes)
    counts = grouped.count()
    quartiles = grouped.quantile(np.array([0.25, 0.5, 0.75])).unstack()[counts >= _MIN_ROWS]
    quartiles = quartiles.iloc[np.argsort(quartiles.to_numpy()[:, 1], kind="stable")]
    if len(quartiles) < 2:
        return None
    weight = counts[quartiles.index].to_numpy().cumsum()
    low, middle, high = quartiles.to_numpy().T
    usual = int(weight.searchsorted(weight[-1] / 2))
    size, usual_size = np.abs(middle), abs(middle[usual])
    apart = (low > high[usual]) | (high < low[usual])
    far = np.flatnonzero(apart & (np.maximum(size, usual_size) >= 2 * np.minimum(size, usual_size)))
    if not len(far):
        return None
    names = sites.values[quartiles.index.to_numpy()]
    return (
        f"Column {shown(name)} is on another scale at {listed(list(names[far]), 3)} (median "
        f"{middle[far[0]]:.3g}) than at {shown(names[usual])} ({middle[usual]:.3g}); if that is another "
        "unit, convert it in the schema, and if it is a mark for no value, give --missing."
    )


def _coding_warning(what: str, values: Floats, sites: Cells) -> str | None:
    """Name the sites with many rows at values that no other site has, and none at the others' common ones."""
    if len(sites.values) < 2:
        return None
    seen = ~np.isnan(values)
    codes, distinct = pd.factorize(values[seen])
    shape = len(sites.values), len(distinct)
    own = np.bincount(sites.codes[seen] * shape[1] + codes, minlength=shape[0] * shape[1]).reshape(shape)
    rest = own.sum(axis=0) - own
    odd = np.ones(len(own), dtype=bool)
    for here, there in ((own, rest), (rest, own)):
        odd &= (here * (there == 0)).sum(axis=1) >= np.maximum(0.2 * here.sum(axis=1), _MIN_ROWS)
    if not odd.any():
        return None
    return (
        f"{what} has other values at {listed(sorted(sites.values[odd]), 3)} than elsewhere; "
        "if they are other codes or units for the same thing, recode or convert them in the schema."
    )


def _sentinel_warning(name: str, values: Floats, distinct: Floats) -> str | None:
    """Name a 999 or its like that recurs further beyond the other values than those are apart."""
    if len(distinct) < 3:
        return None
    for mark, others in ((distinct[0], distinct[1:]), (distinct[-1], distinct[:-1])):
        far = mark in _SENTINELS and np.abs(others - mark).min() / 2 > others[-1] / 2 - others[0] / 2
        if far and (count := np.count_nonzero(values == mark)) > 1:
            return (
                f"Column {shown(name)} is {mark:g} in {count:,} rows, far from its other values; "
                f"if that means no value, give --missing {shown(f'{name}={mark:g}', 80)}."
            )
    return None
