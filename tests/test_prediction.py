"""Risks at the extremes, under censoring, and for patients unlike those stored; all on synthetic patients."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, softmax
from scipy.stats import CensoredData, ecdf

from pateraser_fl import InputError, PatEraserClassifier, score
from pateraser_fl.outcomes import kaplan_meier
from pateraser_fl.prediction import predict_risks, unlike_stored
from pateraser_fl.scoring import auroc
from tests.cohorts import small_cohort, trained, with_follow_up


def normal_rows(n_rows, n_columns=12):
    random = np.random.default_rng(0)
    return random.normal(size=(n_rows, n_columns)), random


def risks_of(fitted, rows):
    return predict_risks(fitted.model_, fitted._gallery, rows, fitted.schema_)


@pytest.mark.parametrize("method", ["exact", "curves"])
def test_the_sickest_get_their_risk_where_the_vote_falls_short(method):
    X, random = normal_rows(8000)
    truth = expit(0.4 * X.sum(axis=1) - 2.8)
    y = random.random(len(X)) < truth
    fitted = PatEraserClassifier(method=method).fit(X[:5000], y[:5000])
    sickest = 5000 + np.argsort(truth[5000:])[-60:]
    risks = risks_of(fitted, X[sickest])
    expected = truth[sickest].mean()
    assert risks.probabilities[:, 1].mean() == pytest.approx(expected, abs=0.07)
    assert risks.votes[:, 1].sum() / risks.votes.sum() < expected - 0.1
    low, high = risks.interval
    assert np.mean((low[:, 1] < truth[sickest]) & (truth[sickest] < high[:, 1])) > 0.6


@pytest.mark.parametrize("grades", [["I", "II", "III", "IV"], [1, 2, 3, 4]])
def test_a_rare_and_very_sick_class_is_not_outvoted_by_the_next(grades):
    X, random = normal_rows(16_000, 3)
    grade = random.choice(4, len(X), p=[0.84, 0.13, 0.02, 0.01])
    truth = expit(0.8 * X[:, 0] + np.array([-3.3, -2.5, -1.2, 1])[grade])
    table = pd.DataFrame(X).add_prefix("x").assign(grade=np.take(grades, grade), shock=grade > 1)
    sites = random.integers(16, size=len(X))
    y = random.random(len(X)) < truth
    fitted = PatEraserClassifier().fit(table, y, sites=sites)
    risks = fitted.predict_proba(table[grade == 3])[:, 1]
    assert risks.mean() == pytest.approx(y[grade == 3].mean(), abs=0.05)


def test_a_u_shaped_risk_is_ranked_as_well_as_by_the_vote():
    X, random = normal_rows(7000, 10)
    truth = expit(0.45 * (np.square(X).sum(axis=1) - 10) + 1.5 * X[:, 0])
    fitted = PatEraserClassifier(method="curves").fit(X[:3000], random.random(3000) < truth[:3000])
    risks = risks_of(fitted, X[3000:])
    y = random.random(4000) < truth[3000:]
    vote = risks.votes[:, 1] / risks.votes.sum(axis=1)
    assert auroc(risks.probabilities[:, 1], y) > auroc(vote, y) - 0.001


def test_each_of_three_classes_reaches_its_own_extreme():
    X, random = normal_rows(6000)
    truth = softmax(0.4 * X.reshape(-1, 3, 4).sum(axis=2), axis=1)
    y = (random.random((len(X), 1)) > truth.cumsum(axis=1)).sum(axis=1)
    fitted = PatEraserClassifier().fit(X[:4000], y[:4000])
    for label, own in enumerate(truth.T):
        top = 4000 + np.argsort(own[4000:])[-40:]
        risks = risks_of(fitted, X[top])
        error = abs(risks.probabilities[:, label].mean() - own[top].mean())
        assert error < min(0.07, own[top].mean() - risks.votes[:, label].sum() / risks.votes.sum())


def test_a_model_that_stretches_nothing_leaves_the_risk_to_the_vote():
    federation = trained(small_cohort(600))
    rows = federation.training_rows()
    risks = predict_risks(
        federation.model.euclidean(), rows, rows.features[:50], federation.settings.schema
    )
    shares = risks.votes / risks.votes.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(risks.probabilities, shares, atol=0.02)


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("n_voters", [1, 2, 9])
def test_a_few_voters_or_those_of_one_class_still_give_probabilities(timed, n_voters):
    federation = trained(with_follow_up(small_cohort(300)) if timed else small_cohort(300))
    rows = federation.training_rows()
    for voters in (np.arange(n_voters), np.flatnonzero(rows.labels)[:n_voters]):
        risks = predict_risks(
            federation.model, rows.take(voters), rows.features[:20], federation.settings.schema
        )
        assert (risks.probabilities > 0).all()
        np.testing.assert_allclose(risks.probabilities.sum(axis=1), 1)


def test_a_period_that_no_voter_reached_has_the_usual_hazard():
    federation = trained(with_follow_up(small_cohort(900)))
    rows = federation.training_rows()
    brief = replace(rows, times=rows.times.clip(max=2), labels=rows.labels * (rows.times < 2))
    whole, cut = (
        predict_risks(federation.model, voters, rows.features, federation.settings.schema, 3.0)
        for voters in (rows, brief)
    )
    assert cut.probabilities[:, 1].mean() == pytest.approx(
        whole.probabilities[:, 1].mean(), abs=0.05
    )


def ward(n_rows, seed=0):
    """Only `marker` tells the outcome, so the metric shrinks the other columns."""
    random = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "marker": random.normal(size=n_rows),
            "age": random.normal(70, 11, n_rows).round(),
            "height": random.normal(170, 9, n_rows),
            "state": random.choice(["alert", "drowsy", "unconscious"], n_rows, p=[0.8, 0.15, 0.05]),
        }
    )
    return table, random.random(n_rows) < expit(2 * table.marker)


def reasons_of(fitted, table):
    return unlike_stored(fitted.model_, fitted._gallery, fitted._features(table), fitted.schema_)


def test_patients_like_those_who_left_or_in_wrong_units_are_unlike_and_the_others_are_not():
    X, y = ward(2500)
    new, _ = ward(2000, seed=1)
    fitted = PatEraserClassifier().fit(X, y, range(len(X)))
    assert (reasons_of(fitted, new) != "").mean() < 0.01
    fitted.erase(X.index[X.eval("age > 80 or state == 'unconscious'")])
    gone = new.eval("age > 80 or state == 'unconscious'").to_numpy()
    reasons = reasons_of(fitted, new)
    assert (reasons[gone] != "").all() and (reasons[~gone] != "").mean() < 0.01
    in_metres = new[reasons == ""].eval("height = height / 100")
    assert set(reasons_of(fitted, in_metres)) == {"unlike the stored patients in height"}
    with pytest.warns(UserWarning, match="unlike the stored patients in age"):
        fitted.predict_proba(new)


def test_a_small_wide_table_spares_ordinary_patients_too():
    X = np.exp(normal_rows(2300, 20)[0] / 3)
    fitted = PatEraserClassifier().fit(X[:300], X[:300, 0] > 1)
    assert (reasons_of(fitted, X[300:]) != "").mean() < 0.02
    assert (reasons_of(fitted, X[300:] * 10) != "").all()


def tied_follow_up(n_rows=200):
    random = np.random.default_rng(0)
    return random.random(n_rows) < 0.6, random.integers(12, size=n_rows) * 1.0, random


@pytest.mark.parametrize("horizon", [2.5, 7.0])
def test_kaplan_meier_agrees_with_scipy(horizon):
    events, times, _ = tied_follow_up()
    curve = ecdf(CensoredData.right_censored(times, ~events)).cdf
    with np.errstate(all="ignore"):
        low, high = (end.evaluate(horizon) for end in curve.confidence_interval())
    found = kaplan_meier(events, times, horizon)
    assert found.risk == pytest.approx(curve.evaluate(horizon))
    assert found.high - found.low == pytest.approx(high - low, rel=0.02)


def test_the_concordance_counts_the_pairs_that_censoring_leaves_in_order():
    events, times, random = tied_follow_up()
    risks = random.integers(30, size=len(times)) - times
    pairs = [
        np.sign(risks[first] - risks[second]) / 2 + 0.5
        for first in np.flatnonzero(events)
        for second in range(len(times))
        if (times[first], False) < (times[second], not events[second])
    ]
    assert auroc(risks, events, times) == pytest.approx(np.mean(pairs))
    assert auroc(risks, events, times * 0) == pytest.approx(auroc(risks, events))


def test_with_a_time_the_scores_hold_a_concordance_and_no_recall():
    federation = trained(with_follow_up(small_cohort(900)), test_share=0.3)
    gallery, queries = federation.training_rows(), federation.held_out_rows()
    scores = score(federation.model, gallery, queries, 2)
    assert scores.auroc > 0.6 and None not in scores.auroc_replicates
    assert {scores.recall_at_1, scores.precision_at_10, *scores.class_recall_at_1} == {None}
    reversed_times = replace(queries, times=queries.times.max() - queries.times)
    assert score(federation.model, gallery, reversed_times, 2).auroc < scores.auroc - 0.1


def test_the_classifier_gives_the_true_risks_although_most_patients_are_censored():
    X, random = normal_rows(5000, 4)
    rates = np.exp(X[:, 0] + X[:, 1] / 2) / 25
    ends, losses = random.exponential(1 / rates), random.uniform(0, 8, len(X))
    y, times = ends < losses, np.minimum(ends, losses)
    fitted = PatEraserClassifier().fit(X[:4000], y[:4000], time=times[:4000])
    risks = risks_of(fitted, X[4000:])
    truth = 1 - np.exp(-risks.horizon * rates[4000:])
    assert risks.probabilities[:, 1].mean() == pytest.approx(truth.mean(), abs=0.015)
    assert np.abs(risks.probabilities[:, 1] - truth).mean() < 0.04
    best = auroc(truth, y[4000:], times[4000:])
    assert fitted.score(X[4000:], y[4000:], time=times[4000:]) > best - 0.015
    with pytest.raises(InputError, match="horizon of 9"):
        fitted.predict_proba(X[:1], horizon=9)
