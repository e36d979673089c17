"""A comparison on a time to event, with carried columns."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import ReadOptions, UnsupportedError, frame_cohort
from pateraser_fl.errors import InputError
from simulations.cohorts.conditions import matching_rows
from simulations.experiment import compare
from simulations.experiment.shared_work import cohort_digest

RANDOM = np.random.default_rng(0)
AGE = RANDOM.normal(size=900)
EVENT_AT = RANDOM.exponential(np.exp(-AGE))
CENSORED_AT = RANDOM.uniform(0, 3, 900)
FRAME = pd.DataFrame(
    {
        "age": AGE,
        "noise": RANDOM.normal(size=900),
        "years": np.minimum(EVENT_AT, CENSORED_AT),
        "died": (EVENT_AT < CENSORED_AT).astype(int),
        "arm": RANDOM.choice(["Drug", "placebo", None], 900),
        "dose": RANDOM.choice([5, 20, 100], 900),
    }
)
COLUMNS = {"label": "died", "time": "years", "carry": ["arm", "dose"]}
TRIAL = COLUMNS | {"sites": 3, "seeds": 1}


def test_the_auroc_is_a_concordance_and_what_needs_classes_is_unchecked():
    result = compare(FRAME, **TRIAL, erase_where="arm = drug", plant="canary", retrainings=0)
    assert result.runs.method.tolist() == ["exact", "curves"] and result.runs.equals_retrain.all()
    assert result.runs.test_concordance_original.tolist() == pytest.approx(
        result.runs.before_concordance.tolist()
    )
    assert result.runs.after_concordance.min() > 0.65
    assert "auroc" not in json.dumps(result.json())
    assert result.runs.filter(regex="accuracy|membership|recall|probe").isna().all(axis=None)
    shown = repr(result)
    assert "need classes, and are unchecked" in shown and "concordance on the forgotten" in shown
    assert "AUROC" not in shown and "Recall" not in shown


def test_what_needs_classes_is_refused_by_name():
    with pytest.raises(UnsupportedError, match="Method pga needs classes"):
        compare(FRAME, **TRIAL, methods="exact,pga")
    with pytest.raises(InputError, match="use --plant canary"):
        compare(FRAME, **TRIAL, plant="backdoor")


def test_conditions_name_the_time_and_the_carried_columns():
    cohort = frame_cohort(FRAME, ReadOptions(**COLUMNS)).cohort
    for condition, rows in {
        "years > 1": FRAME.years > 1,
        "arm != drug": FRAME.arm == "placebo",
        "dose >= 20": FRAME.dose >= 20,
        "dose = 5.0": FRAME.dose == 5,
    }.items():
        assert (matching_rows(cohort, condition) == rows).all()
    with pytest.raises(InputError, match="give a number"):
        matching_rows(cohort, "arm > drug")
    others = [
        replace(cohort, times=cohort.times + 1),
        replace(cohort, carried=cohort.carried[::-1]),
    ]
    assert len({cohort_digest(one) for one in (cohort, *others)}) == 3


def test_a_shift_of_the_risks_heads_the_report_and_a_random_erasure_is_none():
    selective = compare(FRAME, **TRIAL, methods="exact", erase_where=["died = 1", "noise > 0"])
    assert selective.report.verdict.headline.startswith("The erasures shifted the risks")
    (run,) = selective.runs.itertuples()
    assert run.harm_expected_after < 0.85 * run.harm_observed
    count = run.requests
    chance = compare(FRAME, **TRIAL, methods="exact", erase_random=count, batch=count)
    assert chance.report.verdict.tone == "plain" and "Expected after" in repr(chance)
