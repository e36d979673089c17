"""Speed-ups are against the retraining that is needed, and tuning never sees a test patient."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from pateraser_fl import Settings, load_method
from simulations.compare import main
from simulations.experiment.fair_costs import fair_costs, needed_rounds
from simulations.experiment.measures import retrain
from tests.cohorts import small_cohort, trained

COHORT = small_cohort(600).with_observed_scale()
TUNED = (
    "--methods puf,continue --set rounds=3 --set recovery=0 --withdraw south --tune --tune-budget 3"
)


def settings(**options):
    return Settings(COHORT.schema, load_method("fedavg", options), test_share=0.3, simulated=True)


def test_the_rounds_needed_follow_the_training_and_not_the_test_patients():
    slow = settings(rate=0.02)
    needed = needed_rounds(COHORT, slow)
    assert needed_rounds(COHORT, settings(rate=0.3)) < needed
    flipped = COHORT.labels ^ slow.held_out(slow.row_keys(COHORT))
    assert needed_rounds(replace(COHORT, labels=flipped), slow) == needed


def test_the_retraining_at_the_same_cost_is_a_real_one_of_those_bytes():
    whole = retrain(COHORT, settings(rounds=10))
    short = trained(COHORT, method=settings(rounds=3).method, test_share=0.3, shards_per_site=1)
    spent = retrain(COHORT, settings(rounds=3)).round
    found = fair_costs(COHORT, settings(rounds=10), [spent], whole.model, whole.round)
    test = short.held_out_rows()
    chances = short.model.encoder.probabilities(short.model.standardise(test.features))
    assert found["same_cost_rounds"] == 3
    assert found["same_cost_auroc"] == pytest.approx(roc_auc_score(test.labels, chances[:, 1]))
    assert found["needed_bytes"] == whole.round.bytes_moved * found["needed_rounds"] / 10


@pytest.mark.slow
def test_tuning_keeps_its_budget_ignores_the_test_patients_and_repeats(
    compare, as_json, table, tmp_path, no_plots
):
    found = compare(*TUNED.split(), "--out", tmp_path / "out")
    (choice,) = found["tuning"]
    assert (choice["method"], choice["tried"], [*choice["settings"]]) == ("puf", 3, ["site_rate"])
    assert choice["objective"] <= choice["untuned"] and not found["validation"]
    assert found["results"][0]["method_settings"].items() >= choice["settings"].items()
    again = as_json(main, tmp_path / "out" / "experiment.toml")
    assert (again["tuning"], again["differences"]) == ([choice], [])

    # Shuffling the test patients' labels keeps the schema, and spoils their scores alone.
    frame = pd.read_csv(table)
    split = Settings(COHORT.schema, test_share=0.2)
    test = split.held_out(split.row_keys(small_cohort(240)))
    frame.loc[test, "outcome"] = np.random.default_rng(0).permutation(frame.loc[test, "outcome"])
    frame.to_csv(table, index=False)
    shuffled = compare(*TUNED.split())
    assert shuffled["tuning"] == [choice]
    scores = [one["results"][0]["runs"][0]["test_auroc_unlearned"] for one in (shuffled, found)]
    assert scores[0] < scores[1]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (f"{TUNED} --validation", "leave out --validation"),
        (f"{TUNED} --set site_rate=1", "nothing to choose"),
        ("--tune-budget 3", "add --tune"),
    ],
)
def test_tuning_that_cannot_work_is_refused(data, capsys, flags, message):
    assert main([*data, *flags.split()]) == 2
    assert message in capsys.readouterr().err
