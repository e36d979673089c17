"""`pateraser similar --by`, against pandas on the same patients."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl.outcomes import kaplan_meier
from tests.cohorts import small_cohort, with_follow_up
from tests.folders import write_csv

FORMULA = "=1+1 [bold]\x1b[2J"
QUERY = "patient-0000"


def patients(visits=1):
    """The drug goes with age, and does nothing. A patient has that many rows."""
    cohort = with_follow_up(small_cohort(300 * visits, ("north",)))
    cohort.carried[:, 0] = np.where(cohort.features[:, 1] > 50, "drug", "placebo")
    cohort = replace(cohort, ids=np.tile(cohort.ids[:300], visits))
    return pd.read_csv(write_csv("table.csv", cohort))


def set_up(clinic, frame, *flags):
    clinic.init(frame, "--carry", "treatment,ward", "--opt-in", *flags)


def by_treatment(clinic, *flags):
    return clinic.json("similar", "f", QUERY, "--by", "Treatment", *flags)["queries"][0]


def test_the_arms_and_their_balance_are_those_of_the_nearest_patients(clinic):
    frame = patients()
    set_up(clinic, frame, "--time", "years")
    found = by_treatment(clinic, "--horizon", 2)
    cohort = frame.set_index("id").loc[[match["id"] for match in found["matches"]]]
    assert len(cohort) == 200 and QUERY not in cohort.index
    assert [match["time"] for match in found["matches"]] == list(cohort["years"])
    assert [match["carried"]["ward"] for match in found["matches"]] == list(cohort["ward"])

    arms = cohort.groupby("treatment")
    for arm, (name, own) in zip(found["arms"], arms, strict=True):
        events = own["outcome"].to_numpy() == 1
        assert (arm["arm"], arm["patients"]) == (name, len(own))
        assert arm["events"] == sum(events & (own["years"] <= 2)) < events.sum()
        expected = kaplan_meier(events, own["years"].to_numpy(), 2)
        assert (arm["risk"], arm["low"], arm["high"]) == expected

    features = arms[["marker", "age", "noise", "smoker"]]
    gaps = features.mean().diff().iloc[1].abs() / features.var().mean() ** 0.5
    balance = {one["feature"]: one["standardised_difference"] for one in found["balance"]}
    assert balance == pytest.approx(gaps.to_dict())
    assert list(balance) == list(gaps.sort_values(ascending=False).index) and balance["age"] > 2
    assert len(found["notes"]) == 1 and "no trial" in found["notes"][0]
    assert "only up to then" in by_treatment(clinic, "--horizon", 9)["notes"][0]
    assert "nothing to compare" in by_treatment(clinic, "-k", 1)["notes"][0]


def test_a_patient_with_several_rows_counts_once(clinic):
    set_up(clinic, patients(visits=2), "--drop", "years")
    arms = by_treatment(clinic, "-k", 999)["arms"]
    assert sum(arm["patients"] for arm in arms) == 299
    assert [arm["risk"] for arm in arms] == pytest.approx(
        [arm["events"] / arm["patients"] for arm in arms]
    )


def test_small_and_unknown_arms_are_said_and_their_names_stay_text(clinic):
    frame = patients().drop(columns="years")
    frame.loc[1:8, "treatment"] = [FORMULA, FORMULA, None, None, None, "Drug", "DRUG", "drug"]
    set_up(clinic, frame)
    words = ("similar", "f", QUERY, "-k", 299)
    printed = clinic(*words, "--by", "treatment", "--out", "arms.csv")
    assert "[bold]\\x1b[2J are few (2)" in printed and "\x1b" not in printed
    assert "no treatment are few (3)" in printed and "This is no trial" in printed
    lines = pd.read_csv("arms.csv")
    arms = lines.dropna(subset="patients")
    assert len(arms) == 4 and arms["patients"].sum() == 299 and arms["arm"].iloc[0][:2] == "'="
    assert lines["feature"].count() == 4 and "no trial" in lines["note"].iloc[-1]

    assert "ward-" in clinic(*words, "--out", "matches.csv")
    assert pd.read_csv("matches.csv")["carried_treatment"].str.startswith("'=").sum() == 2
    assert "--carry" in clinic.error(*words, "--by", "smoker")


def test_numbers_are_compared_by_thirds_and_rare_values_as_one(clinic):
    frame = patients().drop(columns="years")
    set_up(clinic, frame.assign(treatment=np.arange(300) / 2))
    arms = by_treatment(clinic, "-k", 299)["arms"]
    assert [(arm["arm"], arm["patients"]) for arm in arms] == [
        ("0.5 to 50", 100),
        ("50.5 to 100", 100),
        ("100.5 to 149.5", 99),
    ]
    arms = clinic.json("similar", "f", QUERY, "--by", "ward")["queries"][0]["arms"]
    assert len(arms) == 10 and (arms[-1]["arm"], arms[-1]["patients"]) == ("(any other)", 191)


def test_no_risk_is_given_for_a_time_that_no_match_reached(clinic):
    set_up(clinic, patients(), "--time", "years")
    words = ("similar", "f", QUERY, "--horizon", 999)
    (found,) = clinic.json(*words)["queries"]
    last = max(match["time"] for match in found["matches"])
    assert found["outcome_rate"][0]["until"] == last
    assert f"up to years = {last:g} in" in clinic(*words)


def test_the_certificate_names_the_baseline_and_history_the_plain_path(clinic, tmp_path):
    set_up(clinic, patients(), "--time", "years")
    clinic("export", "f", "--out", "model.npz")
    ticket = clinic.json("erase", "f", QUERY)["ticket"]
    assert "baseline hazard" in str(clinic.json("certificate", "f", ticket)["sections"])
    export = clinic.json("history", "f", QUERY)["history"][0]
    assert (export["about"], export["may_hold"]) == (str(tmp_path / "model.npz"), True)
