"""`--predict` and `--leave-site-out`, the intervals, and what the report then claims."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit
from sklearn.metrics import brier_score_loss, roc_auc_score

from pateraser_fl import InputError, Rows, Settings, load_method
from pateraser_fl.prediction import predict_risks
from simulations.experiment.clinical import leave_sites_out, risk_scores, score_predictions
from simulations.experiment.measures import auroc_estimate
from simulations.experiment.reference_models import boosting, cox, logistic
from simulations.experiment.trial import Trial, play_trial
from simulations.run import main
from tests.cohorts import small_cohort, trained, with_follow_up
from tests.federation.test_site_checks import spoiled

COHORT = small_cohort(900, sites=("east", "north", "south")).with_observed_scale()
TIMED = with_follow_up(COHORT).with_observed_scale()


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    monkeypatch.setattr("simulations.experiment.reference_models._TREES", (10, 25))
    monkeypatch.setattr("simulations.experiment.reference_models._ENOUGH_ROWS", 100)


def scores_of(log_odds, labels, times=None, horizon=None, rows_each=1):
    risk = expit(log_odds)
    text = np.zeros(len(labels), object)
    keys = np.arange(len(labels), dtype=np.uint64) // rows_each
    rows = Rows(risk[:, None], labels, text, text, keys, times=times)
    schema = COHORT.schema if times is None else TIMED.schema
    return risk_scores(np.column_stack([1 - risk, risk]), rows, schema, horizon)


def drawn(n, seed):
    random = np.random.default_rng(seed)
    truth = random.normal(size=n)
    return truth, (random.random(n) < expit(truth)).astype(int)


def test_risks_twice_too_extreme_have_a_slope_of_a_half():
    truth, labels = drawn(20_000, 0)
    found = scores_of(2 * truth, labels)
    assert found.calibration_slope == pytest.approx(0.5, abs=0.02)
    assert found.auroc == pytest.approx(roc_auc_score(labels, truth))
    assert found.brier == pytest.approx(brier_score_loss(labels, expit(2 * truth)))


@pytest.mark.parametrize(
    ("distort", "words"),
    [
        (lambda odds: odds, None),
        (lambda odds: logit(expit(odds) / 2.5), "too low"),
        (lambda odds: odds + 1, "too high"),
        (lambda odds: 2 * odds, "too extreme"),
        (lambda odds: odds / 2, "too timid"),
    ],
)
def test_wrong_risks_are_named_by_their_fault(distort, words):
    truth, labels = drawn(2000, 0)
    fault = scores_of(distort(truth), labels).miscalibration(COHORT.schema)
    assert fault is None if words is None else words in fault
    if words == "too low":
        assert f"{labels.sum():,} events" in fault


@pytest.mark.parametrize("rows_each", [1, 8])
def test_true_but_weak_risks_are_seldom_called_wrong(rows_each):
    random = np.random.default_rng(0)
    faults = []
    for _ in range(30):
        truth = 0.4 * random.normal(size=300)
        labels = (random.random(300) < expit(truth)).astype(int)
        found = scores_of(truth.repeat(rows_each), labels.repeat(rows_each), rows_each=rows_each)
        faults.append(found.miscalibration(COHORT.schema))
    assert faults.count(None) >= 29


def test_the_highest_risks_of_few_rows_describe_five():
    assert scores_of(*drawn(60, 0)).top[1] == 5


def test_true_risks_are_calibrated_although_half_the_patients_are_censored():
    random = np.random.default_rng(0)
    rates = np.exp(random.normal(size=8000)) / 10
    ends, losses = random.exponential(1 / rates), random.uniform(0, 8, len(rates))
    risk = 1 - np.exp(-5 * rates)
    found = scores_of(logit(risk), (ends < losses) * 1, np.minimum(ends, losses), 5.0)
    assert found.miscalibration(TIMED.schema) is None
    assert found.class_observed[1].risk == pytest.approx(risk.mean(), abs=0.015)
    assert found.calibration_slope == pytest.approx(1, abs=0.1)
    assert found.brier == pytest.approx(brier_score_loss(ends <= 5, risk), abs=0.01)


@pytest.mark.slow
def test_the_cox_reference_with_a_slight_penalty_gives_the_librarys_plain_risks(monkeypatch):
    from statsmodels.duration.hazard_regression import PHReg

    monkeypatch.setattr("simulations.experiment.reference_models._INVERSE_PENALTIES", (1e6,))
    federation = trained(TIMED)
    rows, task = federation.training_rows(), federation.coordinator.task
    rows = replace(rows, features=np.nan_to_num(task.standardise(rows.features)).clip(-1.5, 1.5))
    plain = PHReg(rows.times, rows.features, rows.labels).fit()
    hazard = plain.predict(endog=np.full(len(rows), 3.0), exog=rows.features, pred_type="cumhaz")
    expected = 1 - np.exp(-hazard.predicted_values)
    assert cox(rows, rows.features, task, 3.0)[:, 1] == pytest.approx(expected, abs=0.01)


def test_the_interval_of_a_difference_is_as_wide_as_the_difference_varies():
    found = []
    for seed in range(60):
        truth, labels = drawn(300, seed)
        found.append(
            auroc_estimate(scores_of(truth, labels), scores_of(truth + np.sin(9 * truth), labels))
        )
    deviation = np.std([one.mean for one in found])
    assert np.mean([one.margin for one in found]) == pytest.approx(2 * deviation, rel=0.25)


def test_boosting_finds_a_u_shape_that_logistic_regression_cannot():
    federation = trained(
        replace(COHORT, labels=(np.abs(COHORT.features[:, 2]) > 70) * 1), test_share=0.3
    )
    training, held_out, task = (
        federation.training_rows(),
        federation.held_out_rows(),
        federation.coordinator.task,
    )
    straight, bent = (fit(training, held_out.features, task)[:, 1] for fit in (logistic, boosting))
    assert (
        roc_auc_score(held_out.labels, straight)
        < 0.65
        < 0.95
        < roc_auc_score(held_out.labels, bent)
    )


@pytest.mark.parametrize("method", [load_method("curves"), load_method("paper", {"steps": 2})])
def test_a_site_left_out_is_scored_as_by_a_federation_that_never_had_it(method):
    federation = trained(COHORT, method=method)
    found = leave_sites_out(federation, COHORT, None)
    others, own = (
        trained(COHORT.take(COHORT.sites != "east"), method=method),
        COHORT.take(COHORT.sites == "east"),
    )
    risks = predict_risks(others.model, others.training_rows(), own.features, COHORT.schema)
    assert found.sites["east"].brier == pytest.approx(
        brier_score_loss(own.labels, risks.probabilities[:, 1])
    )
    assert found.overall.queries == len(COHORT)


def report_of(cohort, folder, *flags):
    table = pd.DataFrame(cohort.features, columns=cohort.schema.feature_names)
    if cohort.times is not None:
        table["t"] = cohort.times
    table.assign(y=cohort.labels, site=cohort.sites).to_csv(folder / "rows.csv", index=False)
    data = ["--data", str(folder / "rows.csv"), "--label", "y", "--site", "site"]
    assert main([*data, "--out", str(folder), *flags]) == 0
    return json.loads((folder / "results.json").read_text()), (folder / "report.html").read_text(
        "utf-8"
    )


def test_a_run_reports_risks_beside_the_references_and_draws_the_curves(tmp_path):
    results, page = report_of(
        COHORT, tmp_path, "--predict", "--leave-site-out", "--method", "curves"
    )
    prediction = results["prediction"]
    for one in (prediction, *map(prediction["references"].get, ("logistic", "boosting"))):
        assert one["auroc"] > 0.8 and one["brier"] < 0.2 and one["queries"] == results["queries"]
        assert f"{one['calibration_slope']:.2f}" in page
    assert [one["queries"] for one in results["leave_site_out"]["sites"]] == [300] * 3
    assert all(
        text in page for text in ("Predicted risk (%)", "Log odds", "Always the largest class")
    )
    assert "bit for bit" not in page and "erasure is untested" in page


@pytest.mark.slow
def test_with_a_time_a_run_reports_the_concordance_beside_cox_at_the_horizon(tmp_path):
    flags = ["--time", "t", "--predict", "--leave-site-out", "--horizon", "3"]
    results, page = report_of(TIMED, tmp_path, *flags)
    own = results["prediction"]
    assert own["horizon"] == 3 and list(own["references"]) == ["cox"] and "auroc" not in own
    assert own["concordance"] > own["references"]["cox"]["concordance"] - 0.03 > 0.6
    left_out = results["leave_site_out"]
    assert left_out["class_expected"][1] == pytest.approx(left_out["class_observed"][1], rel=0.15)
    assert "Pooled Cox regression" in page and "Kaplan-Meier" in page


def test_risks_are_scored_where_nobody_is_censored():
    cohort = with_follow_up(COHORT, years=1e6)
    cohort = replace(cohort, labels=np.ones_like(cohort.labels)).with_observed_scale()
    found = score_predictions(trained(cohort, test_share=0.5), None)
    assert found.vote.auroc > 0.6
    assert found.references["cox"].calibration_slope == pytest.approx(1, abs=0.3)


@pytest.mark.parametrize("horizon", [TIMED.times[TIMED.labels == 1].min() / 2, 100])
def test_a_horizon_outside_the_events_is_refused(horizon):
    with pytest.raises(InputError, match="--horizon must lie between"):
        play_trial(Trial({}, TIMED, Settings(TIMED.schema), horizon=horizon))


def test_an_inverted_site_heads_the_report(tmp_path):
    results, page = report_of(spoiled(COHORT, "north", "inverted"), tmp_path, "--erase-random", "1")
    assert 'class="headline">Site north has' in page and "verdict good" not in page
    assert [flag["site"] for flag in results["site_checks"]["flags"]] == ["north"]


def test_no_gain_is_claimed_from_shuffled_labels(tmp_path):
    results, page = report_of(replace(COHORT, labels=np.roll(COHORT.labels, 1)), tmp_path)
    assert 'class="headline">Nothing was' in page and "Gain from joining" not in page
    assert "gains" not in {one["gain"]["verdict"] for one in results["site_results"]}


def test_a_warning_about_the_data_stands_above_the_scores(tmp_path):
    leaky = COHORT.features.copy()
    leaky[:, 2] = COHORT.labels + leaky[:, 2] / 1000
    _, page = report_of(replace(COHORT, features=leaky), tmp_path)
    assert page.index("gives the label away") < page.index("AUROC")


@pytest.mark.parametrize(
    "flags", ["--predict --test-share 0", "--leave-site-out --dataset breast-cancer"]
)
def test_what_cannot_be_measured_is_refused(flags, capsys):
    assert main(flags.split()) == 2
    assert f"error: {flags.split()[0]} " in capsys.readouterr().err
