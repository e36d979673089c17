"""`simulations.experiment.compare` and `audit`, and the trials behind them."""

import json
import pickle
from dataclasses import dataclass, replace

import pandas as pd
import pytest

from pateraser_fl import Exact, InputError, Settings, TrainingError, score
from simulations import experiment
from simulations.experiment.trial import Trial, exactness, run_trial
from tests.cohorts import small_cohort, trained
from tests.encoders import Bent, Stubborn

COLUMNS = {"label": "outcome", "id": "patient", "site": "site", "shards": 2}


@pytest.fixture
def call(table, no_plots):
    """Compare on a DataFrame, with one seed unless told."""
    return lambda **keywords: experiment.compare(
        pd.read_csv(table), **COLUMNS | {"seeds": 1} | keywords
    )


def test_keywords_and_a_frame_give_what_flags_and_a_file_give(call, compare):
    flags = "--methods ours=exact,paper --seeds 2 --erase-random 2 --set paper.steps=3"
    found = compare(*flags.split(), "--sweep", "ours.min_patients=5,6")
    result = call(
        methods={"ours": Exact(), "paper": "paper"},
        seeds=2,
        erase_random=2,
        set={"paper.steps": 3},
        sweep={"ours.min_patients": [5, 6]},
    )
    assert result.runs["method"].tolist() == ["ours"] * 4 + ["paper"] * 2
    for measure in ("model_sha256", "after_auroc"):
        assert result.runs[measure].tolist() == [
            run[measure] for one in found["results"] for run in one["runs"]
        ]
    means = result.summary.query("measure == 'after_auroc'")["mean"].tolist()
    assert means == [one["summary"]["after_auroc"]["mean"] for one in found["results"]]
    assert [one["implementation"] for one in found["results"]] == ["exact", "exact", "paper"]


def test_an_encoder_is_scored_and_equals_retraining_but_its_twin_that_never_unlearns_does_not(call):
    result = call(methods=[Bent(), Stubborn()])
    bent, stubborn = result.runs.to_dict("records")
    assert (bent["method"], bent["equals_retrain"], bent["distance_to_retrain"]) == (
        "Bent",
        True,
        0,
    )
    assert (stubborn["equals_retrain"], stubborn["distance_to_retrain"] > 0) == (False, True)
    federation = trained(small_cohort(240), method=Bent(), test_share=0.2, shards_per_site=2)
    rows, model = (
        (federation.training_rows(), federation.held_out_rows()),
        result.models("Bent").original,
    )
    with_encoder, without = (
        score(one, *rows, 2).precision_at_10 for one in (model, model.euclidean())
    )
    assert bent["before_precision_at_10"] == with_encoder != without
    original, unlearned, retrained = (one.sha256 for one in result.models("Bent"))
    assert original != unlearned == retrained == bent["model_sha256"]
    assert [one.sha256 for one in result.models("Stubborn")] == [original, original, retrained]
    assert "It did not for Stubborn;" in repr(result)


def test_a_class_of_a_function_is_swept_and_never_resumed(call, tmp_path):
    @dataclass(frozen=True, kw_only=True)
    class Scaled(Exact):
        factor: float = 1.0

        def aggregate(self, updates, task):
            model = super().aggregate(updates, task)
            return replace(model, matrix=self.factor * model.matrix)

    keywords = {
        "methods": [Exact(), Scaled()],
        "sweep": {"factor": [2, 4]},
        "out": tmp_path / "out",
    }
    first, again = call(**keywords), call(**keywords)
    assert (first.json()["resumed_runs"], again.json()["resumed_runs"]) == (0, 1)
    assert (
        again.models("Scaled", factor=4).unlearned.matrix
        == 4 * again.models("exact").unlearned.matrix
    ).all()
    with pytest.raises(InputError, match="2 runs match"):
        again.models("Scaled")


def test_a_failed_run_has_no_models(call):
    with pytest.raises(TrainingError, match="That run failed"):
        call(methods=[Exact(min_patients=999)]).models()


def test_a_comparison_shows_and_writes_itself_with_names_as_text_and_without_patients(
    call, tmp_path
):
    result = call(methods={"<b>ours": "exact"}, erase=["patient-0007"], erase_random=1)
    html, auroc = result._repr_html_(), f"{100 * result.runs['after_auroc'][0]:.2f}"
    assert f"<td>{auroc}</td>" in html
    assert "<b>ours" not in html
    result.write(str(tmp_path / "out"))
    assert (
        pd.read_csv(tmp_path / "out" / "results.csv").columns.tolist()
        == result.runs.columns.tolist()
    )
    page = (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert "simulations.experiment.compare(data=frame, " in page
    assert "patient-0" not in page + html


def test_a_wrong_keyword_gets_a_suggestion():
    with pytest.raises(InputError, match="did you mean 'seeds'"):
        experiment.compare(seedss=2)


@pytest.mark.slow
def test_an_audit_takes_a_frame_and_a_method_and_shows_and_writes_itself(table, tmp_path):
    effort = {"patients": 20, "shadows": 32, "erasures": 20, "batches": [2]}
    result = experiment.audit(pd.read_csv(table), method=Exact(min_patients=4), **COLUMNS, **effort)
    assert result.json()["method_settings"]["min_patients"] == 4
    assert "Privacy audit of method exact" in repr(result)
    assert result._repr_html_().count("<table") >= 3
    result.write(tmp_path / "out")
    assert (
        json.loads((tmp_path / "out" / "results.json").read_text())["headline"]
        == result.json()["headline"]
    )


def width(running):
    return {"width": len(running.result().training.model.matrix)}


def test_a_trial_can_be_pickled_and_takes_a_further_measure():
    cohort = small_cohort()
    trial = Trial(
        {"method": "Bent"},
        cohort,
        Settings(cohort.schema, Bent()),
        [exactness, width],
        None,
        ["patient-0003"],
    )
    record = run_trial(pickle.loads(pickle.dumps(trial)))
    assert record.measures == run_trial(trial).measures
    assert (record["method"], record["equals_retrain"], record["width"]) == ("Bent", True, 8)
