"""`python -m simulations.audit`."""

import json

import numpy as np
import pandas as pd
import pytest

from pateraser_fl.methods.exact import Exact
from pateraser_fl.settings import Settings
from simulations import audit, experiment, run
from simulations.attacks import suite
from simulations.report.formats import AUDIT_TITLES
from tests.cohorts import small_cohort

QUICK = ["--patients", "30", "--shadows", "32", "--erasures", "20"]
HOSTILE = "<script>$x$[b]"


@pytest.fixture
def table(tmp_path):
    """The flags for 300 synthetic patients, some with two rows, and a column with a hostile name."""
    random, path = np.random.default_rng(0), tmp_path / "patients.csv"
    lines = [f"id,{HOSTILE},age,ward,ill"]
    for number in range(340):
        ill = int(random.random() < 0.4)
        age = "" if number % 17 == 0 else random.integers(20, 90)
        lines.append(
            f"secret-{number % 300},{random.normal(ill):.2f},{age},{random.choice(['a', 'b', 'c'])},{ill}"
        )
    path.write_text("\n".join(lines))
    return ["--data", str(path), "--label", "ill", "--id", "id"]


def test_the_options_reach_the_json_and_the_page_names_no_patient(table, tmp_path, capsys):
    flags = [
        "--range",
        f"age=18:100,{HOSTILE}=-4:5",
        "--epsilon",
        "2",
        "--delta",
        "1e-6",
        "--releases",
        "50",
        "--set",
        "mask=0",
    ]
    flags += [
        "--batches",
        "3,5000",
        "--max-queries",
        "40",
        "--json",
        "--out",
        str(tmp_path / "out"),
    ]
    assert audit.main([*table, *QUICK, *flags]) == 0
    printed = capsys.readouterr().out
    result, page = json.loads(printed), (tmp_path / "out" / "report.html").read_text()
    assert printed == (tmp_path / "out" / "results.json").read_text()
    assert (result["method"], result["queries"], result["skipped_batches"]) == ("exact", 40, [5000])
    assert [(one["batch"], one["rounds"]) for one in result["revealed"]] == [(1, 20), (3, 10)]
    assert [result["forgetting"][key] for key in ("patients", "shadows", "trials")] == [30, 32, 32]
    assert result["forgetting"]["groups"]["typical"]["erased"]["tpr_at_1_percent"] is None
    assert [
        result["private"]["method_settings"][key] for key in ("epsilon", "delta", "releases")
    ] == [
        2,
        1e-6,
        50,
    ]
    assert (
        result["private"]["revealed"]["server"]["values"]["mean"]
        < result["headline"]["reconstruction"]
    )
    assert "secret-" not in page + printed and "<script" not in page and "&lt;script&gt;" in page
    assert "beats guessing" in result["findings"][0] and "private" in " ".join(result["advice"])
    assert "private, ε = 2" in page
    assert page.index("beats guessing") < page.index("Membership in the model after erasure")
    assert "<svg" in page and result["forgetting"]["verdict"] in page
    assert result["schema_changes"] is not None and "The remaining patients would give" in page
    assert "schema" not in " ".join(result["unchecked"])


@pytest.mark.slow
def test_a_column_that_gives_the_label_away_is_named_on_the_page(tmp_path):
    labels = np.arange(120) % 2
    frame = pd.DataFrame(
        {"age": np.random.default_rng(0).normal(size=120), "copy": labels, "ill": labels}
    )
    result = experiment.audit(
        frame,
        label="ill",
        patients=20,
        shadows=32,
        erasures=20,
        batches=[1],
        attacks=[lambda *_: None],
    )
    result.write(tmp_path / "out")
    assert "nearly gives the label away" in (tmp_path / "out" / "report.html").read_text()
    assert "which gave no estimate" in " ".join(result.sentences())


@pytest.mark.slow
def test_the_summary_says_what_it_could_not_measure(table, capsys):
    assert audit.main([*table, *QUICK, "--batches", "1", "--method", "ignore"]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    assert "Not measured: Method private needs a public range" in printed
    assert "Anchors are not among the targets" in printed and "no better than guessing" in printed
    assert "erasure: forgotten" not in printed and "erasure forgotten" not in printed


@pytest.mark.slow
def test_a_method_with_an_encoder_and_arrays_of_its_own_is_attacked(table, tmp_path, capsys):
    flags = ["--method", "tests.encoders:Bent", "--batches", "1", "--out", str(tmp_path / "out")]
    assert audit.main([*table, *QUICK, *flags]) == 0
    page, result = (
        (tmp_path / "out" / name).read_text() for name in ("report.html", "results.json")
    )
    result = json.loads(result)
    first = result["revealed"][0]
    assert (
        first["server"]["arrays"] == ["0/reply/update/knots"] and first["server"]["gain"]["low"] > 0
    )
    assert first["outsider_rebuilds"]["arrays"] == ["encoder.knots"] and first["history"] is None
    assert {(one["presence"], one["recovery"]) for one in result["tiny_shards"]} == {(None, None)}
    for text in (page, " ".join(capsys.readouterr().out.split()), " ".join(result["unchecked"])):
        assert (
            "Not attacked: membership in a tiny shard" in text
            and "Not attacked: a withdrawn site" in text
        )


def test_a_method_that_only_withdraws_sites_has_no_figure_for_what_was_not_attacked(
    table, tmp_path, capsys
):
    flags = [
        "--method",
        "tests.simulations.attacks.methods:SitesOnly",
        "--sites",
        "2",
        "--patients",
        "30",
    ]
    assert audit.main([*table, *flags, "--json", "--out", str(tmp_path / "out")]) == 0
    result, page = (
        json.loads(capsys.readouterr().out),
        (tmp_path / "out" / "report.html").read_text(),
    )
    assert (result["forgetting"], result["revealed"], result["headline"]["reconstruction"]) == (
        None,
        [],
        None,
    )
    assert result["withdrawal"]["shadows"] == 32 and "The method is slow" in result["notes"][-1]
    assert "Not attacked: the erasure of single patients" in page and "guessing" not in page
    assert "memory after withdrawal" in page and "keeps no history" in result["advice"][0]
    assert "same schema and scale is unchecked" in result["unchecked"][-1]


@pytest.mark.slow
def test_method_private_is_audited_with_its_own_flags_even_as_its_account_runs_out(capsys):
    flags = [
        "--method",
        "private",
        "--epsilon",
        "3",
        "--releases",
        "8",
        "--batches",
        "1",
        "--max-queries",
        "50",
    ]
    assert audit.main([*flags, *QUICK, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["method_settings"]["epsilon"] == 3 and result["private"] is None
    assert result["headline"]["forgetting"] == "inconclusive"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--batches", "4,x"], "--batches"),
        (["--shadows", "3"], "from 32 up"),
        (["--attack", "nowhere:attack"], "Cannot import attack"),
        (["--attack", "math:pi"], "not a function"),
        (["--attack", "attack"], "module:function"),
        (["--only-mask", "--method", "paper"], "needs a method with a mask"),
        (["--epsilon", "-1"], "epsilon"),
        (["--method", "privat"], "did you mean 'private'"),
        (["--method", "private", "--dataset", "breast-cancer"], "--range"),
    ],
)
def test_bad_input_gets_one_sentence_and_writes_nothing(flags, cause, tmp_path, capsys):
    assert audit.main([*flags, "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert cause in error and error.count("\n") == 1 and not (tmp_path / "out").exists()


def test_the_headline_has_a_title_for_each_figure_and_no_figure_for_too_large_a_batch(monkeypatch):
    monkeypatch.setattr(suite, "HEADLINE", suite.Effort(16, 5, ()))
    cohort = small_cohort(300)
    figures = suite.audit_headline(cohort, Settings(cohort.schema, Exact()), batch=200)
    assert figures.keys() >= AUDIT_TITLES.keys() and figures["reconstruction"] is None
    assert figures["membership_erased"] == figures["membership_retrained"]
    assert figures["membership_original"] == figures[f"{figures['targets']}_original"]


@pytest.mark.slow
def test_a_run_of_private_equals_retraining_until_the_account_runs_out(capsys):
    flags = ["--method", "private", "--set", "noise=independent", "--test-share", "0", "--json"]
    assert run.main([*flags, "--releases", "100"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["equals_retrain"] and "in distribution" in " ".join(result["notes"])
    assert run.main([*flags, "--releases", "1"]) == 2
    assert "privacy account" in capsys.readouterr().err
