"""Clinical validation: whether the predicted risks are right, and whether they hold at a new site."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pateraser_fl import Cohort, Federation, Model, Rows, TrainingError
from pateraser_fl.arrays import Bools, Floats, Ints, Keys
from pateraser_fl.cli.shell import progress
from pateraser_fl.federation.strategy import aggregate
from pateraser_fl.prediction import predict_risks
from pateraser_fl.scoring import FEWEST_EVENTS, auroc, auroc_replicates
from pateraser_fl.storage.records import UpdateTable
from simulations.experiment.intervals import mean_of
from simulations.experiment.measures import count_events, query_limit, sample, trained_model
from simulations.experiment.reference_models import REFERENCES, penalty

_BINS = 10
_ROWS_A_BIN = 30
"""A calibration plot shows tenths of the rows, or fewer parts where those would be too small."""
_FLATTEST_SLOPE = 0.8
"""Below it or above its inverse, the odds of a patient one logit from the average are a fifth off or more."""
_ENOUGH_EVENTS = 100
"""With fewer, chance alone often takes a slope that far."""


@dataclass(frozen=True)
class RiskScores:
    """How good predicted risks are.

    With more than two classes, AUROC and slope are means of each against the rest, and the bins pool all.

    Attributes:
        brier: the mean squared error of the risk; with more classes, summed over them.
        calibration_slope: see the function of that name.
        class_queries, class_expected: each class's rows, as observed and as predicted.
        bins: the rows in order of risk, in equal parts: each part's mean risk, events and size.
    """

    auroc: float | None
    brier: float
    calibration_slope: float | None
    class_queries: list[int]
    class_expected: list[float]
    bins: list[tuple[float, int, int]]
    auroc_replicates: tuple[float | None, ...]

    @property
    def queries(self) -> int:
        """The rows that were scored."""
        return sum(self.class_queries)

    @property
    def is_miscalibrated(self) -> bool:
        """Whether the calibration slope is far from 1, on enough events to tell."""
        if self.calibration_slope is None or count_events(self.class_queries) < _ENOUGH_EVENTS:
            return False
        return not _FLATTEST_SLOPE <= self.calibration_slope <= 1 / _FLATTEST_SLOPE


@dataclass(frozen=True)
class PredictionResult:
    """The vote of similar patients and the pooled references, on the same held-out rows."""

    vote: RiskScores
    median_voters: int
    references: dict[str, RiskScores]


@dataclass(frozen=True)
class LeftOutSites:
    """Each site's patients, scored without that site; None where the others give no model."""

    sites: dict[str, RiskScores | None]
    overall: RiskScores | None


def score_predictions(federation: Federation, max_queries: int | None) -> PredictionResult | None:
    """Score the risks of at most that many held-out rows. None without any, or with one class to vote."""
    gallery = federation.training_rows()
    queries = sample(federation.held_out_rows(), max_queries)
    if not len(queries) or len(np.unique(gallery.labels)) < 2:
        return None
    task = federation.coordinator.task
    with progress("Predicting", len(queries)) as advance:
        risks = predict_risks(
            federation.require_model(),
            gallery,
            queries.features,
            task.n_classes,
            advance,
        )
    events = federation.settings.schema.events
    references = {}
    with progress("Fitting the references", len(REFERENCES)) as advance:
        for name, fit in REFERENCES.items():
            fitted = fit(gallery, queries.features, task)
            references[name] = risk_scores(fitted, queries.labels, queries.keys, events)
            advance(1)
    return PredictionResult(
        vote=risk_scores(risks.probabilities, queries.labels, queries.keys, events),
        median_voters=int(np.median(risks.votes.sum(axis=1))),
        references=references,
    )


def leave_sites_out(
    federation: Federation, present: Cohort, max_queries: int | None
) -> LeftOutSites:
    """Score each site's risks under the model and the voters of the other sites.

    Args:
        present: the federation's patients. All are queries, but for those whom another site shares.
        max_queries: the most rows that a site scores.
    """
    training = federation.training_rows()
    everyone = Rows.join([training, federation.held_out_rows()])
    n_classes = federation.coordinator.task.n_classes
    sites: dict[str, RiskScores | None] = dict.fromkeys(federation.sites)
    events = federation.settings.schema.events
    scored = []
    with progress("Leaving out each site", len(sites)) as advance:
        for site in sites:
            gallery = training.take(training.sites != site)
            queries = everyone.take(everyone.sites == site)
            unshared = queries.take(~gallery.holds(queries.keys))
            queries = sample(unshared, query_limit(max_queries))
            model = (
                _model_without(federation, present, site) if len(queries) and len(gallery) else None
            )
            if model:
                risks = predict_risks(model, gallery, queries.features, n_classes).probabilities
                scored.append((risks, queries.labels, queries.keys))
                sites[site] = risk_scores(*scored[-1], events)
            advance(1)
    if not scored:
        return LeftOutSites(sites, None)
    risks, labels, keys = map(np.concatenate, zip(*scored, strict=True))
    return LeftOutSites(sites, risk_scores(risks, labels, keys, events))


def risk_scores(risks: Floats, labels: Ints, keys: Keys, events: Sequence[int]) -> RiskScores:
    """Score the (q, c) risks of rows with those labels and patients' keys, for the schema's `events`."""
    outcomes = labels[:, None] == np.arange(risks.shape[1])
    classes = list(events)
    aurocs = []
    slopes = []
    for label in classes:
        _, ranks = np.unique(risks[:, label], return_inverse=True)
        aurocs.append(auroc(ranks, outcomes[:, label]))
        slopes.append(calibration_slope(risks[:, label], outcomes[:, label]))
    predicted = risks[:, classes].ravel()
    observed = outcomes[:, classes].ravel()
    n_bins = np.clip(len(labels) // _ROWS_A_BIN, 1, _BINS)
    bins = np.array_split(np.argsort(predicted, kind="stable"), n_bins)
    return RiskScores(
        auroc=mean_of(aurocs),
        brier=float(np.square(predicted - observed).sum() / len(labels)),
        calibration_slope=mean_of(slopes),
        class_queries=outcomes.sum(axis=0).tolist(),
        class_expected=risks.sum(axis=0).tolist(),
        bins=[
            (float(predicted[rows].mean()), int(observed[rows].sum()), len(rows)) for rows in bins
        ],
        auroc_replicates=auroc_replicates(risks, labels, keys),
    )


def calibration_slope(risk: Floats, outcome: Bools) -> float | None:
    """The slope of a logistic regression of the outcome on the risk's log odds.

    Below 1 the risks are too extreme, above 1 too timid. None with too few events, or if the risks part the
    classes, where it would be infinite.
    """
    from scipy.special import logit
    from sklearn.linear_model import LogisticRegression

    log_odds = logit(risk.clip(1e-9, 1 - 1e-9))
    cases = log_odds[outcome]
    controls = log_odds[~outcome]
    if min(len(cases), len(controls)) < FEWEST_EVENTS:
        return None
    if cases.min() >= controls.max() or controls.min() >= cases.max():
        return None
    model = LogisticRegression(**penalty(1e9), tol=1e-8, max_iter=1000)
    model.fit(log_odds[:, None], outcome)
    return float(model.coef_[0, 0])


def _model_without(federation: Federation, present: Cohort, site: str) -> Model | None:
    """The model after the site's withdrawal, where that equals never having had it; or a retraining."""
    method = federation.settings.method
    if method.needs_all_rows or method.has_rounds:
        return trained_model(present.take(present.sites != site), federation.settings)
    updates = federation.coordinator.state.updates
    others = {shard: update for shard, update in updates.items() if shard.site != site}
    try:
        return aggregate(method, UpdateTable(others), federation.coordinator.task)
    except TrainingError:
        return None
