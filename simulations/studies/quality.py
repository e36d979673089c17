"""The quality of `exact` and `curves`: each case, what it is set against, and the trials that measure it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from pateraser_fl import Curves, Exact, Method, ReadOptions, Rows, Settings, read_cohort
from pateraser_fl.arrays import repeated
from pateraser_fl.cli.shell import comma_list
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.learning.determinism import draw
from pateraser_fl.prediction import unlike_stored
from simulations.baselines.references import Nca
from simulations.cohorts.datasets import (
    DATA_VARIABLE,
    TABLES,
    array_cohort,
    find_table,
    load_dataset,
)
from simulations.cohorts.splits import Split
from simulations.experiment.clinical import risk_scores, score_predictions
from simulations.experiment.held_out import held_out_risks
from simulations.experiment.intervals import Estimate, estimate, paired_difference
from simulations.experiment.measures import score_federation
from simulations.experiment.records import Measures, Records
from simulations.experiment.trial import Measure, RunningTrial, Trial, paired_scores
from simulations.studies.published import RECALL, SHARDS, TEST_SHARE

_FEW_QUERIES = 5_000
_QUICK_QUERIES = 1_000
_NCA = Nca(subsample=2_500, steps=30)
_QUICK_NCA = Nca(subsample=500, steps=10)
_UCI_HEART = tuple(
    comma_list("age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num")
)
_RHC_FOLLOW_UP = ("sadmdte", "dschdte", "dthdte", "lstctdte", "death", "survial_d30")
_FEW_READMISSIONS = "few-readmissions"
_EVERY = 25
_READMITTED = ReadOptions(label="readmitted", id="patient_nbr", drop=("encounter_id",))
_FURTHER_TABLES = {
    "kidney": ("kidney.csv", ReadOptions(label="classification", id="id")),
    "four-hospitals": (
        "four-hospitals/*.data",
        ReadOptions(label="num", positive=(">0",), missing=("chol=0",), columns=_UCI_HEART),
    ),
    "readmissions": ("readmissions.csv*", _READMITTED),
    _FEW_READMISSIONS: (
        "readmissions.csv*",
        replace(_READMITTED, positive=("<30",), as_is=("readmitted",)),
    ),
    "rhc": ("rhc.csv", ReadOptions(label="death_d30", id="ptid", drop=_RHC_FOLLOW_UP)),
    "tcga": (
        "tcga-brca.csv",
        ReadOptions(label="E", time="T", id="pid", site="region", carry=("fold",)),
    ),
    "rotterdam": ("rotterdam-gbsg.csv", ReadOptions(label="event", time="time", carry=("split",))),
}


@dataclass(frozen=True)
class Case:
    """A table, its partition and a method: one trial for each seed.

    A table's carried column is its published split.

    Attributes:
        shards: that many at each simulated site, or else of all the rows; None for each site's default.
        split: deals the patients to simulated sites.
        max_queries: score at most that many held-out rows.
        seed_factor: that many times the seeds, for a table so small that one split says little.
        shuffled: permute the labels, so that there is nothing to learn.
        rare_share: drop patients of the second class until it has that share. Held-out ones stay, since an
            AUROC does not depend on the share, and is more precise with them.
        measure: what is scored: the nearest "neighbours", the "risks" beside the references, or "extremes".
    """

    table: str
    shards: int | None = None
    split: Split | None = None
    max_queries: int | None = None
    seed_factor: int = 1
    method: Method = field(default_factory=Exact)
    shuffled: bool = False
    rare_share: float | None = None
    measure: str = "neighbours"


def u_shaped(seed: int, n_rows: int = 4_000) -> Cohort:
    """Ten normal columns with log-odds 2·z(Σx²) + 1.5·x₁: risk rises at both ends of every column."""
    random = np.random.default_rng(seed)
    features = random.normal(size=(n_rows, 10))
    radius = np.square(features).sum(axis=1)
    z = (radius - radius.mean()) / radius.std()
    odds = 2 * z + 1.5 * features[:, 0]
    return array_cohort(features, (odds > random.logistic(size=n_rows)).astype(np.int64))


@dataclass(frozen=True, eq=False)
class Check:
    """A score of `case`, and what it is set against.

    Attributes:
        reference: a fixed fraction, another case, or measures of this case, of which the best on average
            counts; None for Euclidean distance under the same scaling.
    """

    title: str
    case: Case
    reference: Case | float | tuple[str, ...] | None = None
    score: str = "auroc"

    def result(self, records: Records) -> "CheckResult":
        """From the records of `quality_trials`."""
        own = records.where(case=self.case)
        match self.reference:
            case None:
                references = own.values(f"{self.score}_euclidean")
            case Case():
                references = records.where(case=self.reference).values(self.score)
            case tuple():
                best = max(self.reference, key=lambda name: own.mean(name) or 0)
                references = own.values(best)
            case _:
                references = [self.reference] * len(own)
        values = own.values(self.score)
        return CheckResult(
            case=self.title,
            score=self.score,
            queries=max(own.values("queries")),
            values=values,
            references=references,
            difference=paired_difference(values, references),
        )


@dataclass(frozen=True)
class CheckResult:
    """A check's score and its reference by seed, and the most queries that a seed scored."""

    case: str
    score: str
    queries: int
    values: list[float | None]
    references: list[float | None]
    difference: Estimate | None

    @property
    def means(self) -> list[Estimate | None]:
        """Of the score and of the reference."""
        return [estimate(self.values), estimate(self.references)]


def quality_trials(
    checks: Sequence[Check],
    data_dir: Path | None,
    seeds: int,
    *,
    quick: bool = False,
) -> Iterator[Trial]:
    """Each case of the checks once for each seed from 0. Each table is read once.

    Args:
        quick: score fewer queries, and fit NCA to fewer rows.
    """
    read = cache(partial(_read, data_dir=data_dir))
    sides = (side for check in checks for side in (check.case, check.reference))
    for case in dict.fromkeys(side for side in sides if isinstance(side, Case)):
        method = _QUICK_NCA if quick and case.method == _NCA else case.method
        queries = _QUICK_QUERIES if quick else case.max_queries
        for seed in range(seeds * case.seed_factor):
            cohort = u_shaped(seed) if case.table == "u-shaped" else read(case.table)
            settings = Settings(
                cohort.schema,
                method,
                seed,
                shards_per_site=case.shards,
                shared_ids=bool(case.split),
                test_share=TEST_SHARE,
            )
            measure: Measure = _MEASURES[case.measure]
            if cohort.carried is not None:
                settings = replace(settings, test_share=0.0)
                is_test = cohort.carried[:, 0] == "test"
                held_out = Rows.join([*settings.rows_by_store(cohort.take(is_test)).values()])
                measure = partial(_risks, held_out=held_out)
                cohort = cohort.take(~is_test).with_observed_scale()
            if case.shards and not case.split:
                cohort = replace(cohort, sites=repeated(ONLY_SITE, len(cohort)))
            if case.shuffled:
                cohort = replace(
                    cohort, labels=np.random.default_rng(seed).permutation(cohort.labels)
                )
            if case.rare_share:
                cohort = _thinned(cohort, case.rare_share, settings)
            settings = replace(settings, schema=cohort.schema)
            yield Trial(
                {"case": case, "seed": seed},
                cohort,
                settings,
                [measure],
                case.split,
                max_queries=queries,
            )


def _thinned(cohort: Cohort, share: float, settings: Settings) -> Cohort:
    events = cohort.labels == 1
    kept_share = share / (1 - share) * np.count_nonzero(~events) / np.count_nonzero(events)
    keys = settings.row_keys(cohort)
    kept = ~events | (draw(keys, "thinning") < kept_share)
    schema = cohort.take(kept).with_observed_scale().schema
    return replace(cohort, schema=schema).take(kept | settings.held_out(keys))


def is_at_hand(table: str, data_dir: Path | None) -> bool:
    """Whether the table is generated, or found in the folder of the public tables."""
    if table in _FURTHER_TABLES:
        return bool(_files(table, data_dir))
    return table not in TABLES or find_table(table, data_dir) is not None


def _read(table: str, data_dir: Path | None) -> Cohort:
    if table not in _FURTHER_TABLES:
        return load_dataset(table, data_dir).cohort
    files = _files(table, data_dir)
    _, options = _FURTHER_TABLES[table]
    if table != _FEW_READMISSIONS:
        return read_cohort(files, options).cohort

    # Cut before reading, so that the categories are those of these rows.
    rows = pd.read_csv(files[0], dtype=str, keep_default_na=False)
    with TemporaryDirectory() as folder:
        path = Path(folder, f"{table}.csv")
        rows[::_EVERY].to_csv(path, index=False)
        return read_cohort(path, options).cohort


def _files(table: str, data_dir: Path | None) -> list[Path]:
    folder = data_dir or os.environ.get(DATA_VARIABLE)
    return sorted(Path(folder).glob(_FURTHER_TABLES[table][0])) if folder else []


def _scores(running: RunningTrial) -> Measures:
    scores = score_federation(running.federation(), running.trial.max_queries)
    return paired_scores(scores) | {"queries": scores.learned.queries if scores else 0}


def _risks(running: RunningTrial, held_out: Rows | None = None) -> Measures:
    found = score_predictions(running.federation(), running.trial.max_queries, None, held_out)
    if found is None:
        return {"queries": 0}
    own = found.vote
    references = {name: scores.auroc for name, scores in found.references.items()}
    return {"auroc": own.auroc, "concordance": own.auroc, "queries": own.queries, **references}


def _extremes(running: RunningTrial) -> Measures:
    federation = running.federation()
    model = federation.require_model()
    schema = federation.settings.schema
    voters = federation.training_rows()
    queries = federation.held_out_rows()
    risks = held_out_risks(model, voters, queries, schema)
    risk, _, observed, *_ = risk_scores(risks, queries, schema).top
    answered = np.mean(unlike_stored(model, voters, queries.features, schema) == "")
    return {"risk": risk, "observed": observed, "answered": answered, "queries": len(queries)}


_MEASURES = {"neighbours": _scores, "risks": _risks, "extremes": _extremes}


def _by_partition() -> Iterator[Check]:
    for table in (*RECALL, "stroke-by-country"):
        title = table.removesuffix("-by-country")
        for shards in (1, 200, 2_400):
            case = Case(table, shards, max_queries=_FEW_QUERIES)
            yield Check(f"{title}, {shards:,} {'shard' if shards == 1 else 'shards'}", case)
        yield Check(f"{title}, Dirichlet 0.1", Case(table, 1, Split(20, alpha=0.1), _FEW_QUERIES))


def _against(method: Method, cases: Mapping[str, Case]) -> list[Check]:
    return [Check(title, case, replace(case, method=method)) for title, case in cases.items()]


def _with_and_without_mask(title: str, case: Case) -> list[Check]:
    return [
        Check(title, case),
        Check("the same with mask=0", replace(case, method=Exact(mask=0))),
    ]


_MAIN = {
    "diabetes": Case("diabetes", SHARDS),
    "cardio": Case("cardio", SHARDS),
    "heart": Case("heart", SHARDS),
    "stroke by country": Case("stroke-by-country"),
    "stroke by hospital": Case("stroke-by-hospital"),
}
_CLINICAL = {title: replace(case, max_queries=_FEW_QUERIES) for title, case in _MAIN.items()}
_CLINICAL["rhc at 5 sites"] = Case("rhc", split=Split(5))
_READMISSIONS = Case(_FEW_READMISSIONS, split=Split(200))
_TINY = {
    "readmissions at 200 sites": _READMISSIONS,
    "stroke by hospital": Case("stroke-by-hospital"),
}
_SMALL = {
    table: Case(table, seed_factor=6) for table in ("breast-cancer", "kidney", "four-hospitals")
}
_U_SHAPED = Case("u-shaped", SHARDS)
_CURVED = (
    _CLINICAL | {"readmissions at 200 sites": _READMISSIONS, "U-shaped risk": _U_SHAPED} | _SMALL
)
_METHODS = {"exact": Exact(), "curves": Curves()}
_EXTREMES = {
    table: Case(table, measure="extremes") for table in ("stroke-by-country", "cardio", "rhc")
}
_SURVIVAL_RIVALS: dict[str, dict[str, Any]] = {
    "rotterdam": {"pooled Cox": ("cox",)},
    "tcga": {"pooled Cox": ("cox",), "FLamby's FedAvg": 0.735, "FLamby's FedAdam": 0.842},
}
"""FLamby's are the means in its published result files."""
GROUPS = {
    "tables": [Check(title, case) for title, case in _MAIN.items()],
    "shards": list(_by_partition()),
    "synthetic": [
        Check("U-shaped risk, AUROC", _U_SHAPED),
        Check(
            "paper-synthetic, precision@10",
            Case("paper-synthetic", SHARDS, max_queries=10_000),
            score="precision_at_10",
        ),
    ],
    "published": [
        Check(f"{table}, Recall@{rank}", _MAIN[table], max(recalls) / 100, f"recall_at_{rank}")
        for table, methods in RECALL.items()
        for rank, recalls in enumerate(zip(*methods.values(), strict=True), 1)
    ],
    "nca": _against(_NCA, {title: _CLINICAL[title] for title in (*RECALL, "stroke by country")}),
    "others": [
        *(
            Check(table, Case(table, max_queries=_FEW_QUERIES))
            for table in ("hospitals", "readmissions")
        ),
        *(Check(table, case) for table, case in _SMALL.items()),
    ],
    "tiny": _with_and_without_mask("readmissions at 200 sites", _READMISSIONS),
    "rare": _with_and_without_mask(
        "stroke by country with 3% deaths",
        Case("stroke-by-country", rare_share=0.03, seed_factor=2),
    ),
    "mask": _against(Exact(mask=0), _CLINICAL),
    "aggregation": _against(Exact(aggregation="mean"), _TINY),
    "shuffled": [
        Check(f"{title}, {name}", replace(case, method=method, shuffled=True))
        for title, case in _TINY.items()
        for name, method in _METHODS.items()
    ],
    "curves": [
        Check(title, replace(case, method=Curves()), case) for title, case in _CURVED.items()
    ],
    "prediction": [
        Check(title, replace(case, method=Curves(), measure="risks"), ("logistic", "boosting"))
        for title, case in _CLINICAL.items()
    ],
    "extremes": [
        Check(f"{title}, {name}", replace(case, method=method), ("observed",), "risk")
        for title, case in _EXTREMES.items()
        for name, method in _METHODS.items()
    ],
    "unlike": [
        Check(title, replace(case, measure="extremes"), 1.0, "answered")
        for title, case in (_EXTREMES | _SMALL).items()
    ],
    "survival": [
        Check(
            f"{table}, {name}, against {rival}",
            Case(table, method=method),
            reference,
            "concordance",
        )
        for table, rivals in _SURVIVAL_RIVALS.items()
        for name, method in _METHODS.items()
        for rival, reference in rivals.items()
    ],
}
"""The checks, by the names that `--only` takes."""
