"""How well a model's nearest neighbours share a held-out patient's class."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields
from statistics import fmean
from typing import Any, Self

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints, Keys
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.neighbours import nearest

HEADLINE = ("recall_at_1", "recall_at_2", "precision_at_10", "auroc")
_MOST_VOTERS = 50
JACKKNIFE_GROUPS = 20
FEWEST_EVENTS = 5
"""With fewer rows of a class, an AUROC has no useful interval, and its replicates point at patients."""


@dataclass(frozen=True)
class Scores:
    """Fractions from 0 to 1. None marks a score that the queries at hand do not define.

    Attributes:
        recall_at_1, recall_at_2: how often one of the 1 or 2 nearest rows has the query's class.
        precision_at_10: the share of the 10 nearest rows that have it.
        auroc: of the vote of the min(50, √rows) nearest rows; the mean of `class_auroc`.
        class_recall_at_1, class_auroc: by class, the second as that class against the rest.
        queries, class_queries: how many rows were scored, in all and by class.
        auroc_replicates: see `auroc_replicates`. Two models' give an interval of their difference.
    """

    recall_at_1: float
    recall_at_2: float
    precision_at_10: float
    auroc: float | None
    class_recall_at_1: tuple[float | None, ...]
    class_auroc: tuple[float | None, ...]
    queries: int
    class_queries: tuple[int, ...] = ()
    auroc_replicates: tuple[float | None, ...] = ()

    def headline(self) -> dict[str, float | None]:
        """The four scores that tables show, by name."""
        return {name: getattr(self, name) for name in HEADLINE}

    def to_arrays(self) -> Arrays:
        """The scores as float64 arrays, NaN for None: their form in a message."""
        return {
            item.name: np.array(getattr(self, item.name), dtype=np.float64) for item in fields(self)
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `to_arrays`."""
        values: dict[str, Any] = {
            name: tuple(map(_defined, array)) if array.ndim else _defined(array)
            for name, array in arrays.items()
        }
        values["queries"] = int(values["queries"])
        values["class_queries"] = tuple(map(int, values.get("class_queries", ())))
        return cls(**values)


def voters_for(gallery_rows: int) -> int:
    """How many nearest rows vote on a query's class."""
    return max(1, min(_MOST_VOTERS, math.isqrt(gallery_rows)))


def score(
    model: Model,
    gallery: Rows,
    queries: Rows,
    n_classes: int,
    *,
    max_queries: int | None = None,
    advance: Callable[[int], None] | None = None,
    voters: int | None = None,
) -> Scores | None:
    """Search the gallery for each query, ties in hash order. None if there is nothing to search or score.

    Args:
        model: the metric.
        gallery: the rows to search, usually the training rows.
        queries: the rows to score. None finds a row of its own patient.
        n_classes: of the schema.
        max_queries: score only that many rows, those of the lowest-hash patients.
        advance: called with the number of queries done, after each block.
        voters: how many rows vote, where the gallery is only the nearest part of a larger one.

    Example:
        >>> from pateraser_fl import Federation, Settings
        >>> from simulations.hospitals import Hospital, generate_cohort
        >>> cohort = generate_cohort([Hospital("north", 500)], seed=0)
        >>> federation = Federation.create(cohort, Settings(cohort.schema, test_share=0.2))
        >>> _ = federation.train()
        >>> score(federation.model, federation.training_rows(), federation.held_out_rows(), 2).auroc > 0.5
        True
    """
    if not (len(gallery) and len(queries)):
        return None
    asked = slice(max_queries)
    voters = voters or voters_for(len(gallery))
    found, _ = nearest(
        model.transform(gallery.features),
        model.transform(queries.features[asked]),
        max(voters, 10),
        patients=(gallery.keys, queries.keys[asked]),
        advance=advance,
    )
    labels = queries.labels[asked]
    classes = np.where(found < 0, -1, gallery.labels[found])
    hits = classes == labels[:, None]
    votes = np.column_stack([(classes[:, :voters] == c).sum(axis=1) for c in range(n_classes)])
    aurocs = tuple(auroc(votes[:, c], labels == c) for c in range(n_classes))
    defined = [value for value in aurocs if value is not None]
    among_ten = (found[:, :10] >= 0).sum(axis=1).clip(1)
    first_hits = [hits[labels == c, 0] for c in range(n_classes)]
    return Scores(
        recall_at_1=float(hits[:, 0].mean()),
        recall_at_2=float(hits[:, :2].any(axis=1).mean()),
        precision_at_10=float((hits[:, :10].sum(axis=1) / among_ten).mean()),
        auroc=sum(defined) / len(defined) if defined else None,
        class_recall_at_1=tuple(fmean(own) if len(own) else None for own in first_hits),
        class_auroc=aurocs,
        queries=len(labels),
        class_queries=tuple(np.bincount(labels, minlength=n_classes).tolist()),
        auroc_replicates=auroc_replicates(votes, labels, queries.keys[asked]),
    )


def auroc(votes: Ints, positive: Bools) -> float | None:
    """The chance that a positive has more votes than a negative, ties counting half. None without both."""
    if positive.all() or not positive.any():
        return None
    everyone = np.bincount(votes)
    positives = np.bincount(votes[positive], minlength=len(everyone))
    negatives = everyone - positives
    below = np.cumsum(negatives) - negatives / 2
    return float(positives @ below / (positives.sum() * negatives.sum()))


def auroc_replicates(votes: Ints | Floats, labels: Ints, keys: Keys) -> tuple[float | None, ...]:
    """The mean AUROC of (q, c) votes without each of 20 groups of patients in turn, for a jackknife.

    A patient's group follows from their key, so it is the same under every model. All are None unless two
    classes have `FEWEST_EVENTS` rows, and every class has rows in two groups.
    """
    counts = np.bincount(labels)
    groups = keys % JACKKNIFE_GROUPS
    present = np.flatnonzero(counts)
    in_one_group = any(np.ptp(groups[labels == c]) == 0 for c in present)
    if in_one_group or (counts >= FEWEST_EVENTS).sum() < 2:
        return (None,) * JACKKNIFE_GROUPS
    ranks = {c: np.unique(votes[:, c], return_inverse=True)[1] for c in present}
    replicates = []
    for group in range(JACKKNIFE_GROUPS):
        kept = groups != group
        aurocs = [auroc(ranks[c][kept], labels[kept] == c) or 0.0 for c in present]
        replicates.append(fmean(aurocs))
    return tuple(replicates)


def _defined(value: Any) -> float | None:
    return None if math.isnan(value) else float(value)
