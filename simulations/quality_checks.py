"""Each quality target of the default method, and whether the measured scores meet it."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from simulations.baselines.references import Nca
from simulations.comparison.formats import SCORE_TITLES, counted
from simulations.comparison.intervals import Estimate, paired_difference
from simulations.paper_published import RECALL, SHARDS
from simulations.quality_cases import Bench, Case

_MAIN = {
    "diabetes": (Case("diabetes", SHARDS), 0.008),
    "cardio": (Case("cardio", SHARDS), 0.003),
    "heart": (Case("heart", SHARDS), 0.008),
    "stroke by country": (Case("stroke-by-country"), 0.02),
    "stroke by hospital": (Case("stroke-by-hospital"), 0.02),
}
_SWEPT = {"diabetes": "diabetes", "cardio": "cardio", "heart": "heart", "stroke": "stroke-by-country"}
_SWEPT_SHARDS = (1, 200, 2_400)
_FEW_QUERIES = 5_000
_NCA = Nca(subsample=2_500, steps=30)


@dataclass(frozen=True)
class Check:
    """A score of `case`, less a reference, should reach `target`. All are fractions.

    Attributes:
        reference: a fixed figure, or another case; None for Euclidean distance under the same scaling.
        within_interval: it is enough that the top of the 95% interval reaches the target.
    """

    title: str
    case: Case
    target: float = 0.0
    score: str = "auroc"
    reference: Case | float | None = None
    within_interval: bool = False

    def shortened(self, max_queries: int, nca: Nca) -> "Check":
        def short(case: Case) -> Case:
            method = nca if isinstance(case.method, Nca) else case.method
            return replace(case, max_queries=min(max_queries, case.max_queries or max_queries), method=method)

        reference = short(self.reference) if isinstance(self.reference, Case) else self.reference
        return replace(self, case=short(self.case), reference=reference)


@dataclass(frozen=True)
class Outcome:
    """A check's score and its reference by seed, and the most queries that a seed scored."""

    check: Check
    values: list[float | None]
    references: list[float | None]
    queries: int

    @property
    def difference(self) -> Estimate | None:
        return paired_difference(self.values, self.references)

    @property
    def met(self) -> bool:
        found = self.difference
        if found is None:
            return False
        slack = (found.margin or 0) if self.check.within_interval else 0
        return found.mean + slack >= self.check.target


def measure(check: Check, bench: Bench) -> Outcome:
    scores, references = bench.scores(check.case), list[float | None]()
    if check.reference is None:
        references += [getattr(one.euclidean, check.score) for one in scores]
    elif isinstance(check.reference, Case):
        references += [getattr(one.learned, check.score) for one in bench.scores(check.reference)]
    else:
        references += [check.reference] * len(scores)
    values = [getattr(one.learned, check.score) for one in scores]
    return Outcome(check, values, references, max(one.learned.queries for one in scores))


def _tables() -> Iterator[Check]:
    for title, (case, target) in _MAIN.items():
        yield Check(title, case, target)


def _shards() -> Iterator[Check]:
    for title, table in _SWEPT.items():
        for shards in _SWEPT_SHARDS:
            yield Check(f"{title}, {counted(shards, 'shard')}", Case(table, shards, max_queries=_FEW_QUERIES))
        yield Check(f"{title}, Dirichlet 0.1", Case(table, skewed=True, max_queries=_FEW_QUERIES))


def _synthetic() -> Iterator[Check]:
    yield Check("U-shaped risk, AUROC against Euclidean", Case("u-shaped", SHARDS), -0.003)
    case = Case("paper-synthetic", SHARDS, max_queries=10_000)
    yield Check("paper-synthetic, precision@10 against 85.5", case, score="precision_at_10", reference=0.855)


def _published() -> Iterator[Check]:
    for table, by_method in RECALL.items():
        for at, score in enumerate(("recall_at_1", "recall_at_2")):
            best = max(cells[at] for cells in by_method.values()) / 100
            yield Check(f"{table}, {SCORE_TITLES[score]}", _MAIN[table][0], 0, score, best, True)


def _nca() -> Iterator[Check]:
    for title, (case, _) in _MAIN.items():
        if case.table != "stroke-by-hospital":
            few = replace(case, max_queries=_FEW_QUERIES)
            yield Check(title, few, reference=replace(few, method=_NCA), within_interval=True)


def _others() -> Iterator[Check]:
    for table in ("hospitals", "readmissions"):
        yield Check(table, Case(table, max_queries=_FEW_QUERIES), within_interval=True)
    for table in ("breast-cancer", "kidney", "four-hospitals"):
        yield Check(table, Case(table, seed_factor=6), within_interval=True)


GROUPS = {
    "tables": ("AUROC against Euclidean distance", _tables),
    "shards": ("AUROC against Euclidean distance, by partition", _shards),
    "synthetic": ("Synthetic sets", _synthetic),
    "published": ("Recall against the best cell of the paper's Table III", _published),
    "nca": ("AUROC against NCA", _nca),
    "others": ("AUROC against Euclidean distance, on further tables", _others),
}
"""By name: a caption, and the function that lists the checks."""
