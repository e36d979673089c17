"""The tables and partitions on which the default method's quality is measured."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from pateraser_fl.arrays import repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.data.reading import ReadOptions, read_cohort
from pateraser_fl.federation.federation import Federation
from pateraser_fl.learning.exact import Exact
from pateraser_fl.learning.method import Method
from pateraser_fl.settings import Settings
from simulations.datasets import DATA_VARIABLE, TABLES, array_cohort, find_table, load_dataset
from simulations.measures import PairedScores, score_federation
from simulations.splits import Split

_TEST_SHARE = 0.2
_SKEWED_SITES = 20
_UCI_HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"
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
}


@dataclass(frozen=True)
class Case:
    """One way to train and score.

    Attributes:
        shards: that many shards of all the rows; None keeps the table's sites and their default shards.
        skewed: deal the patients to 20 sites by Dirichlet 0.1 instead, with one shard each.
        max_queries: score at most that many held-out rows.
        seed_factor: that many times the seeds, for a table so small that one split says little.
    """

    table: str
    shards: int | None = None
    skewed: bool = False
    max_queries: int | None = None
    seed_factor: int = 1
    method: Method = field(default_factory=Exact)


def u_shaped(seed: int, n_rows: int = 4_000) -> Cohort:
    """Ten normal columns with log-odds 2·z(Σx²) + 1.5·x₁: risk rises at both ends of every column."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, 10))
    radius = np.square(features).sum(axis=1)
    odds = 2 * (radius - radius.mean()) / radius.std() + 1.5 * features[:, 0]
    return array_cohort(features, (odds > random.logistic(size=n_rows)).astype(np.int64))


class Bench:
    """Reads each table once and scores each case once."""

    def __init__(self, data_dir: str | Path | None, seeds: int) -> None:
        self.folder, self.seeds = data_dir or os.environ.get(DATA_VARIABLE), seeds
        self._cohorts: dict[str, Cohort] = {}
        self._scores: dict[Case, list[PairedScores]] = {}

    def has(self, table: str) -> bool:
        if table in _FURTHER_TABLES:
            return bool(self._files(table))
        return table not in TABLES or find_table(table, self.folder) is not None

    def scores(self, case: Case) -> list[PairedScores]:
        """One for each seed from 0, through a `Federation`."""
        if case not in self._scores:
            self._scores[case] = [self._score(case, seed) for seed in range(self.seeds * case.seed_factor)]
        return self._scores[case]

    def _score(self, case: Case, seed: int) -> PairedScores:
        cohort = u_shaped(seed) if case.table == "u-shaped" else self._cohort(case.table)
        if case.skewed:
            cohort = Split.parse(_SKEWED_SITES, "dirichlet:0.1").apply(cohort, seed)
        elif case.shards:
            cohort = replace(cohort, sites=repeated(ONLY_SITE, len(cohort)))
        settings = Settings(
            cohort.schema,
            case.method,
            seed,
            shards_per_site=1 if case.skewed else case.shards,
            shared_ids=case.skewed,
            test_share=_TEST_SHARE,
        )
        with Federation.create(cohort, settings) as federation:
            federation.train()
            scores = score_federation(federation, case.max_queries)
        assert scores is not None
        return scores

    def _cohort(self, table: str) -> Cohort:
        if table not in self._cohorts:
            further = _FURTHER_TABLES.get(table)
            read = (
                read_cohort(self._files(table), further[1]) if further else load_dataset(table, self.folder)
            )
            self._cohorts[table] = read.cohort
        return self._cohorts[table]

    def _files(self, table: str) -> list[Path]:
        return sorted(Path(self.folder).glob(_FURTHER_TABLES[table][0])) if self.folder else []
