"""Clinical validation: whether the predicted risks are right, and whether they hold at a new site."""

import math
from dataclasses import dataclass

import numpy as np

from pateraser_fl import Cohort, Federation, Model, Rows, Schema, TrainingError
from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.cli.shell import progress
from pateraser_fl.federation.strategy import aggregate
from pateraser_fl.learning.rows import concatenated
from pateraser_fl.outcomes import Share, chosen_horizon, kaplan_meier
from pateraser_fl.prediction import predict_risks
from pateraser_fl.scoring import FEWEST_EVENTS
from pateraser_fl.storage.records import UpdateTable
from simulations.experiment.held_out import FEWEST_DESCRIBED, Ranking, held_out_risks, ranking
from simulations.experiment.intervals import mean_of
from simulations.experiment.measures import query_limit, sample, trained_model
from simulations.experiment.reference_models import is_learnable, penalty, reference_risks

_BINS = 10
_ROWS_A_BIN = 30
"""A calibration plot shows tenths of the rows, or fewer parts where those would be too small."""
_CLEAR_RATIO = 1.1
"""Risks are too low or too high where the whole interval of the observed events is this far off."""
_FLATTEST_SLOPE = 0.8
"""Below it or above its inverse, the odds of a patient one logit from the average are a fifth off or more."""
_CLEAR_ERRORS = 2.6
"""Chance takes a slope so many standard errors from 1 once in a hundred times."""


@dataclass(frozen=True)
class RiskScores(Ranking):
    """How good predicted risks are; with a time, those by the horizon.

    With more than two classes, AUROC and slope are means of each against the rest, and the bins pool all.

    Attributes:
        brier: the mean squared error of the risk; with more classes, summed over them.
        calibration_slope, slope_error: see `_calibration_slope`.
        class_queries, class_expected: each class's rows, and the sum of its risks.
        class_observed: each class's share, by Kaplan-Meier.
        bins: the rows in order of risk, in equal parts: each part's mean risk, size and observed `Share`.
        top: the same of the fiftieth with the highest risks, or of the five.
    """

    patients: int
    brier: float
    calibration_slope: float | None
    slope_error: float | None
    class_queries: list[int]
    class_expected: list[float]
    class_observed: list[Share]
    bins: list[tuple[float, ...]]
    top: tuple[float, ...]

    @property
    def queries(self) -> int:
        """The rows that were scored."""
        return sum(self.class_queries)

    def miscalibration(self, schema: Schema) -> str | None:
        """A sentence on how the risks are clearly wrong, if they are: in their level, or else their slope."""
        widening = math.sqrt(self.queries / self.patients)  # a patient's rows may all say the same
        for label in schema.events:
            expected = self.class_expected[label]
            events = np.multiply(self.class_observed[label], self.queries)
            observed, low, high = events[0] + widening * (events - events[0])
            if not low / _CLEAR_RATIO <= expected <= high * _CLEAR_RATIO:
                return (
                    f"The predicted risks are too {'low' if expected < observed else 'high'}: "
                    f"{observed:,.0f} events ({schema.label} = {schema.classes[label]}) were observed and "
                    f"{expected:,.0f} expected."
                )
        slope = self.calibration_slope
        if (
            slope is None
            or self.slope_error is None
            or _FLATTEST_SLOPE <= slope <= 1 / _FLATTEST_SLOPE
        ):
            return None
        if abs(slope - 1) < _CLEAR_ERRORS * widening * self.slope_error:
            return None
        fault = "extreme" if slope < 1 else "timid"
        return f"The predicted risks are too {fault}: their calibration slope is {slope:.2f}."


@dataclass(frozen=True)
class PredictionResult:
    """The federation's risks and the pooled references, on the same held-out rows."""

    vote: RiskScores
    median_voters: int
    references: dict[str, RiskScores]


@dataclass(frozen=True)
class LeftOutSites:
    """Each site's patients, scored without that site; None where the others give no model."""

    sites: dict[str, RiskScores | None]
    overall: RiskScores | None


def score_predictions(
    federation: Federation,
    max_queries: int | None,
    horizon: float | None = None,
    held_out: Rows | None = None,
) -> PredictionResult | None:
    """Score the risks of at most that many held-out rows. None without any, or with nothing to learn from."""
    voters = federation.training_rows()
    queries = sample(held_out or federation.held_out_rows(), max_queries)
    if not len(queries) or not is_learnable(voters):
        return None
    schema = federation.settings.schema
    model = federation.require_model()
    with progress("Predicting", len(queries)) as advance:
        risks = predict_risks(model, voters, queries.features, schema, horizon, advance)
    risks.require_follow_up()
    with progress("Fitting the references", 1):
        fitted = reference_risks(
            voters, queries.features, federation.coordinator.task, risks.horizon
        )
    return PredictionResult(
        vote=risk_scores(risks.probabilities, queries, schema, horizon),
        median_voters=int(np.median(risks.votes.sum(axis=1))),
        references={name: risk_scores(fitted[name], queries, schema, horizon) for name in fitted},
    )


def leave_sites_out(
    federation: Federation, present: Cohort, max_queries: int | None, horizon: float | None = None
) -> LeftOutSites:
    """Score each site's risks under the model and the voters of the other sites.

    Args:
        present: the federation's patients. All are queries, but for those whom another site shares.
        max_queries: the most rows that a site scores.
    """
    training = federation.training_rows()
    everyone = Rows.join([training, federation.held_out_rows()])
    schema = federation.settings.schema
    sites: dict[str, RiskScores | None] = dict.fromkeys(federation.sites)
    risks = []
    scored = []
    with progress("Leaving out each site", len(sites)) as advance:
        for site in sites:
            voters = training.take(training.sites != site)
            queries = everyone.take(everyone.sites == site)
            queries = sample(queries.take(~voters.holds(queries.keys)), query_limit(max_queries))
            if queries and voters and (model := _model_without(federation, present, site)):
                risks.append(held_out_risks(model, voters, queries, schema, horizon))
                scored.append(queries)
                sites[site] = risk_scores(risks[-1], queries, schema, horizon)
            advance(1)
    if not scored:
        return LeftOutSites(sites, None)
    overall = risk_scores(np.vstack(risks), Rows(**concatenated(scored)), schema, horizon)
    return LeftOutSites(sites, overall)


def risk_scores(
    risks: Floats, queries: Rows, schema: Schema, horizon: float | None = None
) -> RiskScores:
    """Score the (q, c) risks of those rows, for the schema's `events`."""
    horizon = chosen_horizon(schema, horizon)
    times = queries.times
    classes = list(schema.events)
    outcomes = queries.labels[:, None] == np.arange(risks.shape[1])
    observed = [kaplan_meier(own, times, horizon) for own in outcomes.T]
    weights = np.ones(len(queries))
    if times is not None and horizon:
        risk, low, high = observed[1]
        observed[0] = Share(1 - risk, 1 - high, 1 - low)
        weights = _censoring_weights(outcomes[:, 1], times, horizon)
        outcomes[:, 1] &= times <= horizon
    fits = [_calibration_slope(risks[:, label], outcomes[:, label], weights) for label in classes]
    slope, error = map(mean_of, zip(*fits, strict=True))
    predicted = risks[:, classes].ravel()
    events = outcomes[:, classes].ravel()

    def summary(rows: np.ndarray) -> tuple[float, ...]:
        share = kaplan_meier(events[rows], None if times is None else times[rows], horizon)
        return float(predicted[rows].mean()), len(rows), *share

    order = np.argsort(predicted, kind="stable")
    n_bins = np.clip(len(queries) // _ROWS_A_BIN, 1, _BINS)
    return RiskScores(
        **vars(ranking(risks, queries)),
        patients=queries.n_patients,
        brier=float(np.square(predicted - events) @ weights.repeat(len(classes)) / len(queries)),
        calibration_slope=slope,
        slope_error=error,
        class_queries=np.bincount(queries.labels, minlength=len(observed)).tolist(),
        class_expected=risks.sum(axis=0).tolist(),
        class_observed=observed,
        bins=list(map(summary, np.array_split(order, n_bins))),
        top=summary(order[-max(len(queries) // 50, FEWEST_DESCRIBED) :]),
    )


def _calibration_slope(
    risk: Floats, outcome: Bools, weights: Floats
) -> tuple[float | None, float | None]:
    """The slope of a weighted logistic regression of the outcome on the risk's log odds, and its error.

    Below 1 the risks are too extreme, above 1 too timid. None with too few events, or if the risks part the
    classes, where it would be infinite.
    """
    from scipy.special import logit
    from sklearn.linear_model import LogisticRegression

    log_odds = logit(risk.clip(1e-9, 1 - 1e-9))
    cases = log_odds[outcome]
    controls = log_odds[~outcome & (weights > 0)]
    too_few = min(len(cases), len(controls)) < FEWEST_EVENTS
    if too_few or cases.min() >= controls.max() or controls.min() >= cases.max():
        return None, None
    model = LogisticRegression(**penalty(1e9), tol=1e-8, max_iter=1000)
    model.fit(log_odds[:, None], outcome, weights)
    variances = weights * model.predict_proba(log_odds[:, None]).prod(axis=1)
    information = variances * (log_odds - np.average(log_odds, weights=variances)) ** 2
    return float(model.coef_[0, 0]), math.sqrt(weights @ information) / information.sum()


def _censoring_weights(events: Bools, times: Floats, horizon: float) -> Floats:
    """0 for a row that was censored before the horizon; otherwise 1 / its chance of not having been."""
    lost = ~events & (times < horizon)
    order = np.lexsort((lost, times))
    weights = np.empty(len(times))
    weights[order] = 1 / np.cumprod(1 - lost[order] / np.arange(len(times), 0, -1)).clip(1e-300)
    return weights * ~lost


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
