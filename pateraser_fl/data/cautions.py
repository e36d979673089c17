"""What a careful reader would query in a table: a leak of the label, a site in other units."""

import numpy as np
import pandas as pd

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.spelling import listed, shown
from pateraser_fl.data.table import Cells

LEAK = 0.8
"""The share of the label's Gini impurity that a leaking column removes on its own."""
_BINS = 32
_MIN_ROWS = 10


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


def scale_warning(name: str, values: Floats, sites: Cells) -> str | None:
    """Name the sites whose middle half is apart from the typical site's, at twice or half its median."""
    if len(sites.values) < 2 or len(pd.unique(values)) <= 10:
        return None
    grouped = pd.Series(values).groupby(sites.codes)
    counts = grouped.count()
    quartiles = grouped.quantile(np.array([0.25, 0.5, 0.75])).unstack()[counts >= _MIN_ROWS].sort_values(0.5)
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
        f"{middle[far[0]]:.3g}) than at {shown(names[usual])} ({middle[usual]:.3g}); if that is another unit, "
        "convert it in the schema, and if it is a mark for no value, give --missing."
    )
