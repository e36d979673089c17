"""The quality targets of `exact` and `curves`, the trials that measure them, and whether each is met."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from pateraser_fl.arrays import repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.reading import ReadOptions, read_cohort
from pateraser_fl.learning.hashing import draw
from pateraser_fl.methods.curves import Curves
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import Method
from pateraser_fl.settings import Settings
from simulations.baselines.references import Nca
from simulations.cohorts.datasets import DATA_VARIABLE, TABLES, array_cohort, find_table, load_dataset
from simulations.cohorts.splits import Split
from simulations.experiment.clinical import Validation, assess
from simulations.experiment.intervals import Estimate, paired_difference
from simulations.experiment.measures import score_federation
from simulations.experiment.records import Measures, Records
from simulations.experiment.reference_models import REFERENCES
from simulations.experiment.trial import RunningTrial, Trial, paired_scores
from simulations.studies.published import RECALL, SHARDS, TEST_SHARE

_SKEWED = Split(20, alpha=0.1)
_UCI_HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
_RHC_FOLLOW_UP = "sadmdte,dschdte,dthdte,lstctdte,death,survial_d30"
_FEW_READMISSIONS, _EVERY = "few-readmissions", 25
_FURTHER_TABLES = {
    "kidney": ("kidney.csv", ReadOptions(label="classification", id="id")),
    "four-hospitals": (
        "four-hospitals/*.data",
        ReadOptions(label="num", positive=(">0",), missing=("chol=0",), columns=tuple(_UCI_HEART.split(","))),
    ),
    "readmissions": (
        "readmissions.csv*",
        ReadOptions(label="readmitted", id="patient_nbr", drop=("encounter_id",)),
    ),
    _FEW_READMISSIONS: (
        "readmissions.csv*",
        ReadOptions(label="readmitted", positive=("<30",), id="patient_nbr", drop=("encounter_id",)),
    ),
    "rhc": ("rhc.csv", ReadOptions(label="death_d30", id="ptid", drop=tuple(_RHC_FOLLOW_UP.split(",")))),
}


@dataclass(frozen=True)
class Case:
    """A table, its partition and a method: one trial for each seed.

    Attributes:
        shards: that many shards of all the rows; None keeps the table's sites and their default shards.
        skewed: deal the patients to 20 sites by Dirichlet 0.1 instead, with one shard each.
        max_queries: score at most that many held-out rows.
        seed_factor: that many times the seeds, for a table so small that one split says little.
        sites: deal the patients evenly to that many sites, with their default shards.
        shuffled: permute the labels, so that there is nothing to learn.
        rare_share: drop patients of the second class until it has that share. Held-out ones stay, since an
            AUROC does not depend on the share, and is more precise with them.
        predict: score the predicted risks and the pooled references, instead of the nearest neighbours.
    """

    table: str
    shards: int | None = None
    skewed: bool = False
    max_queries: int | None = None
    seed_factor: int = 1
    method: Method = field(default_factory=Exact)
    sites: int | None = None
    shuffled: bool = False
    rare_share: float | None = None
    predict: bool = False


def u_shaped(seed: int, n_rows: int = 4_000) -> Cohort:
    """Ten normal columns with log-odds 2·z(Σx²) + 1.5·x₁: risk rises at both ends of every column."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, 10))
    radius = np.square(features).sum(axis=1)
    odds = 2 * (radius - radius.mean()) / radius.std() + 1.5 * features[:, 0]
    return array_cohort(features, (odds > random.logistic(size=n_rows)).astype(np.int64))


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
_QUICK_QUERIES = 1_000
_NCA, _QUICK_NCA = Nca(subsample=2_500, steps=30), Nca(subsample=500, steps=10)


@dataclass(frozen=True)
class Check:
    """A score of `case`, less a reference, should reach `target`. All are fractions.

    Attributes:
        reference: a fixed figure, another case, or measures of this case, of which the best on average
            counts; None for Euclidean distance under the same scaling.
        within_interval: it is enough that the top of the 95% interval reaches the target.
        at_most: the difference should stay at or under the target instead.
    """

    title: str
    case: Case
    target: float = 0.0
    score: str = "auroc"
    reference: Case | float | tuple[str, ...] | None = None
    within_interval: bool = False
    at_most: bool = False


@dataclass(frozen=True)
class CheckResult:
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
        return (found.mean - self.check.target) * (-1 if self.check.at_most else 1) + slack >= 0

    @classmethod
    def of(cls, check: Check, records: Records) -> "CheckResult":
        own = records.where(case=check.case)
        if isinstance(check.reference, Case):
            references = records.where(case=check.reference).values(check.score)
        elif isinstance(check.reference, tuple):
            references = max(map(own.values, check.reference), key=lambda each: sum(filter(None, each)))
        elif check.reference is None:
            references = own.values(f"{check.score}_euclidean")
        else:
            references = [check.reference] * len(own)
        return cls(check, own.values(check.score), references, max(own.values("queries")))


def quality_trials(
    checks: Sequence[Check], data_dir: Path | None, seeds: int, *, quick: bool = False
) -> Iterator[Trial]:
    """Each case of the checks once for each seed from 0. Each table is read once."""
    read = cache(partial(_read, data_dir=data_dir))
    named = (one for check in checks for one in (check.case, check.reference))
    for case in dict.fromkeys(one for one in named if isinstance(one, Case)):
        method = _QUICK_NCA if quick and isinstance(case.method, Nca) else case.method
        queries = _QUICK_QUERIES if quick else case.max_queries
        split, shards = (_SKEWED, 1) if case.skewed else (None, case.shards)
        split = Split(case.sites) if case.sites else split
        settings_of = partial(Settings, shards_per_site=shards, shared_ids=bool(split), test_share=TEST_SHARE)
        measures = [_risks if case.predict else _scores]
        for seed in range(seeds * case.seed_factor):
            cohort = u_shaped(seed) if case.table == "u-shaped" else read(case.table)
            if case.shards:
                cohort = replace(cohort, sites=repeated(ONLY_SITE, len(cohort)))
            if case.shuffled:
                cohort = replace(cohort, labels=np.random.default_rng(seed).permutation(cohort.labels))
            if case.rare_share:
                cohort = _thinned(cohort, case.rare_share, settings_of(cohort.schema, method, seed))
            settings = settings_of(cohort.schema, method, seed)
            yield Trial({"case": case, "seed": seed}, cohort, settings, measures, split, max_queries=queries)


def _thinned(cohort: Cohort, share: float, settings: Settings) -> Cohort:
    events = cohort.labels == 1
    kept_share = share / (1 - share) * np.count_nonzero(~events) / np.count_nonzero(events)
    keys = settings.row_keys(cohort)
    kept = ~events | (draw(keys, "thinning") < kept_share)
    schema = cohort.take(kept).with_observed_scale().schema
    return replace(cohort, schema=schema).take(kept | settings.held_out(keys))


def is_at_hand(table: str, data_dir: Path | None) -> bool:
    if table in _FURTHER_TABLES:
        return bool(_files(table, data_dir))
    return table not in TABLES or find_table(table, data_dir) is not None


def _read(table: str, data_dir: Path | None) -> Cohort:
    if table == _FEW_READMISSIONS:  # cut before reading, so that the categories are those of these rows
        rows = pd.read_csv(_files(table, data_dir)[0], dtype=str, keep_default_na=False)[::_EVERY]
        with TemporaryDirectory() as folder:
            rows.to_csv(path := Path(folder, f"{table}.csv"), index=False)
            return read_cohort(path, _FURTHER_TABLES[table][1]).cohort
    if table in _FURTHER_TABLES:
        return read_cohort(_files(table, data_dir), _FURTHER_TABLES[table][1]).cohort
    return load_dataset(table, data_dir).cohort


def _files(table: str, data_dir: Path | None) -> list[Path]:
    folder = data_dir or os.environ.get(DATA_VARIABLE)
    return sorted(Path(folder).glob(_FURTHER_TABLES[table][0])) if folder else []


def _scores(running: RunningTrial) -> Measures:
    scores = score_federation(running.federation, running.trial.max_queries)
    return paired_scores(scores) | {"queries": 0 if scores is None else scores.learned.queries}


def _risks(running: RunningTrial) -> Measures:
    asked, most = Validation(predict=True), running.trial.max_queries
    if (found := assess(running.federation, running.cohort, asked, most).prediction) is None:
        return dict.fromkeys(["auroc", *REFERENCES]) | {"queries": 0}
    references = {name: scores.auroc for name, scores in found.references.items()}
    return {"auroc": found.vote.auroc, **references, "queries": found.vote.queries}


def _by_partition(title: str, table: str) -> Iterator[Check]:
    case = Case(table, max_queries=_FEW_QUERIES)
    for shards in _SWEPT_SHARDS:
        yield Check(f"{title}, {shards:,} shard{'s' * (shards > 1)}", replace(case, shards=shards))
    yield Check(f"{title}, Dirichlet 0.1", replace(case, skewed=True))


def _against_published(table: str, rank: int) -> Check:
    best = max(cells[rank - 1] for cells in RECALL[table].values()) / 100
    return Check(f"{table}, Recall@{rank}", _MAIN[table][0], 0, f"recall_at_{rank}", best, True)


def _against_nca(title: str) -> Check:
    few = replace(_MAIN[title][0], max_queries=_FEW_QUERIES)
    return Check(title, few, reference=replace(few, method=_NCA), within_interval=True)


def _under(method: Method, case: Case) -> Case:
    return replace(case, method=method)


_UNMASKED = Exact(mask=0)
_MEAN = Exact(aggregation="mean")
_SYNTHETIC = Case("paper-synthetic", SHARDS, max_queries=10_000)
_OTHERS = [Case(table, max_queries=_FEW_QUERIES) for table in ("hospitals", "readmissions")]
_OTHERS += [Case(table, seed_factor=6) for table in ("breast-cancer", "kidney", "four-hospitals")]
_TINY = {
    "readmissions at 200 sites": Case(_FEW_READMISSIONS, sites=200),
    "stroke by hospital": _MAIN["stroke by hospital"][0],
}
_READMISSIONS = _TINY["readmissions at 200 sites"]
_RARE = Case("stroke-by-country", rare_share=0.03, seed_factor=2)
_CLINICAL = {title: replace(case, max_queries=_FEW_QUERIES) for title, (case, _) in _MAIN.items()}
_CLINICAL["rhc at 5 sites"] = Case("rhc", sites=5)
_BOTH = {**_CLINICAL, "readmissions at 200 sites": _READMISSIONS, "U-shaped risk": Case("u-shaped", SHARDS)}
_BOTH |= {case.table: case for case in _OTHERS if case.seed_factor > 1}
GROUPS = {
    "tables": [Check(title, case, target) for title, (case, target) in _MAIN.items()],
    "shards": [check for title, table in _SWEPT.items() for check in _by_partition(title, table)],
    "synthetic": [
        Check("U-shaped risk, AUROC against Euclidean", Case("u-shaped", SHARDS), -0.003),
        Check("paper-synthetic, precision@10 against 85.5", _SYNTHETIC, 0.0, "precision_at_10", 0.855),
    ],
    "published": [_against_published(table, rank) for table in RECALL for rank in (1, 2)],
    "nca": [_against_nca(title) for title in _MAIN if title != "stroke by hospital"],
    "others": [Check(case.table, case, within_interval=True) for case in _OTHERS],
    "tiny": [
        Check("readmissions at 200 sites", _READMISSIONS, -0.005),
        Check("the same with mask=0", _under(_UNMASKED, _READMISSIONS), 0.02),
    ],
    "rare": [
        Check("stroke by country with 3% deaths", _RARE),
        Check("the same with mask=0", _under(_UNMASKED, _RARE)),
    ],
    "mask": [
        Check(title, case, -0.01, reference=_under(_UNMASKED, case)) for title, case in _CLINICAL.items()
    ],
    "aggregation": [Check(title, case, reference=_under(_MEAN, case)) for title, case in _TINY.items()],
    "shuffled": [
        Check(
            f"{title}, {name}", replace(case, method=one, shuffled=True), within_interval=True, at_most=True
        )
        for title, case in _TINY.items()
        for name, one in (("exact", Exact()), ("curves", Curves()))
    ],
    "curves": [
        Check(title, _under(Curves(), case), reference=case, within_interval=True)
        for title, case in _BOTH.items()
    ],
    "prediction": [
        Check(title, replace(case, method=Curves(), predict=True), -0.005, reference=tuple(REFERENCES))
        for title, case in _CLINICAL.items()
    ],
}
