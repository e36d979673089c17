"""How well a model's nearest neighbours share a held-out patient's outcome."""

import math
from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from statistics import fmean
from typing import Any, Self

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints
from pateraser_fl.data.schema import Schema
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

    With a time to event there are no classes to recall, and `auroc` is the concordance.

    Attributes:
        recall_at_1, recall_at_2: how often one of the 1 or 2 nearest rows has the query's class.
        precision_at_10: the share of the 10 nearest rows that have it.
        auroc: of the vote of the min(50, √rows) nearest rows; the mean of `class_auroc`.
        class_recall_at_1, class_auroc: by class, the second as that class against the rest.
        queries, class_queries: how many rows were scored, in all and by class.
        auroc_replicates: see `auroc_replicates`. Two models' give an interval of their difference.
    """

    recall_at_1: float | None
    recall_at_2: float | None
    precision_at_10: float | None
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


def score_name(schema: Schema) -> str:
    """What `auroc` is called under that schema."""
    return "Concordance" if schema.time else "AUROC"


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
    queries = queries.take(np.arange(len(queries))[:max_queries])
    voters = voters or voters_for(len(gallery))
    found, _ = nearest(
        model.transform(gallery.features),
        model.transform(queries.features),
        max(voters, 10),
        patients=(gallery.keys, queries.keys),
        advance=advance,
    )
    labels = queries.labels
    classes = np.where(found < 0, -1, gallery.labels[found])
    hits = classes == labels[:, None]
    votes = np.column_stack([(classes[:, :voters] == c).sum(axis=1) for c in range(n_classes)])
    if gallery.times is not None:
        # The voters' hazard. Half an event ranks those without any by their follow-up.
        follow_up = np.where(found < 0, 0, gallery.times[found])[:, :voters].sum(axis=1)
        votes = (votes + 0.5) / follow_up[:, None].clip(1e-300)
    among_ten = (found[:, :10] >= 0).sum(axis=1).clip(1)
    first_hits = [hits[labels == c, 0] for c in range(n_classes)]
    scores = Scores(
        recall_at_1=float(hits[:, 0].mean()),
        recall_at_2=float(hits[:, :2].any(axis=1).mean()),
        precision_at_10=float((hits[:, :10].sum(axis=1) / among_ten).mean()),
        auroc=mean_auroc(votes, queries),
        class_recall_at_1=tuple(fmean(own) if len(own) else None for own in first_hits),
        class_auroc=_class_aurocs(votes, queries),
        queries=len(labels),
        class_queries=tuple(np.bincount(labels, minlength=n_classes).tolist()),
        auroc_replicates=auroc_replicates(votes, queries),
    )
    if queries.times is None:
        return scores
    return replace(
        scores,
        recall_at_1=None,
        recall_at_2=None,
        precision_at_10=None,
        class_recall_at_1=(None, None),
    )


def auroc(votes: Ints | Floats, positive: Bools, times: Floats | None = None) -> float | None:
    """The chance that a positive has more votes than a negative, ties counting half. None without both.

    With times it is Harrell's concordance: each positive is set against all rows that outlasted it, which
    include those censored at its own time.
    """
    _, ranks = np.unique(votes, return_inverse=True)
    if times is None:
        negatives = np.bincount(ranks, ~positive)
        below = (np.cumsum(negatives) - negatives / 2)[ranks[positive]].sum()
        pairs = positive.sum() * negatives.sum()
        return float(below / pairs) if pairs else None
    order = 2 * np.unique(times, return_inverse=True)[1] + ~positive
    span = 2 * len(order)

    def outlasting(groups: Ints, wanted: Ints) -> int:
        """How many pairs there are of a positive and a later row in the group that it wants."""
        keys = np.sort(groups * span + order)
        starts = np.sort((wanted * span + order)[positive])
        ends = (starts // span + 1) * span
        return int((keys.searchsorted(ends) - keys.searchsorted(starts, "right")).sum())

    # A lower rank first differs in some bit, where it has 0 for 1.
    prefixes = (ranks >> bit for bit in range(len(ranks).bit_length()))
    lower = sum(outlasting(own, np.where(own % 2, own - 1, -1)) for own in prefixes)
    everyone = np.zeros_like(ranks)
    pairs = outlasting(everyone, everyone)
    return (lower + outlasting(ranks, ranks) / 2) / pairs if pairs else None


def auroc_replicates(votes: Ints | Floats, rows: Rows) -> tuple[float | None, ...]:
    """The mean AUROC of (q, c) votes without each of 20 groups of patients in turn, for a jackknife.

    A patient's group follows from their key, so it is the same under every model. All are None unless two
    classes, or with times the events, have `FEWEST_EVENTS` rows, and every class has rows in two groups.
    """
    counts = np.bincount(rows.labels, minlength=2)
    if rows.times is not None:
        counts[0] = 0
    groups = rows.keys % JACKKNIFE_GROUPS
    in_one_group = any(np.ptp(groups[rows.labels == c]) == 0 for c in np.flatnonzero(counts))
    if in_one_group or (counts >= FEWEST_EVENTS).sum() < (2 if rows.times is None else 1):
        return (None,) * JACKKNIFE_GROUPS
    return tuple(mean_auroc(votes, rows, groups != group) for group in range(JACKKNIFE_GROUPS))


def mean_auroc(votes: Ints | Floats, rows: Rows, kept: Bools | slice = slice(None)) -> float | None:
    """That of each class against the rest, from the (q, c) votes of the `kept` rows."""
    defined = [value for value in _class_aurocs(votes, rows, kept) if value is not None]
    return sum(defined) / len(defined) if defined else None


def _class_aurocs(
    votes: Ints | Floats, rows: Rows, kept: Bools | slice = slice(None)
) -> tuple[float | None, ...]:
    labels = rows.labels[kept]
    if rows.times is not None:
        return None, auroc(votes[kept, 1], labels == 1, rows.times[kept])
    return tuple(auroc(own, labels == c) for c, own in enumerate(votes[kept].T))


def _defined(value: Any) -> float | None:
    return None if math.isnan(value) else float(value)
