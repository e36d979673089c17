"""The public interface of `python -m simulations.run`."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import load_settings
from pateraser_fl.federation.site import Site
from simulations.run import main
from tests.cohorts import small_cohort

SCORES = ["recall_at_1", "recall_at_2", "precision_at_10", "auroc"]
BY_SITE = ["--label", "outcome", "--id", "patient", "--site", "site"]


@pytest.fixture
def frame():
    cohort = small_cohort(400)
    table = pd.DataFrame(cohort.features.round(3), columns=cohort.schema.feature_names)
    ward = np.resize(["surgery", "medicine", "geriatrics"], len(table))
    return table.assign(ward=ward, patient=cohort.ids, site=cohort.sites, outcome=cohort.labels)


@pytest.fixture
def saved(tmp_path):
    def save(table, name="patients.csv"):
        table.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return save


@pytest.mark.slow
def test_without_arguments_it_erases_synthetic_patients_and_touches_no_network():
    # The hook sees every socket call that Python code makes, in the product or in a library.
    program = """
import runpy, sys
def refuse(event, arguments):
    if event in ("socket.connect", "socket.getaddrinfo", "socket.gethostbyname", "socket.sendto"):
        print("NETWORK", arguments)
        raise OSError(event)
sys.addaudithook(refuse)
runpy.run_module("simulations.run", run_name="__main__")
"""
    plain = {
        name: value for name, value in os.environ.items() if not name.startswith(("FLWR_", "RAY_"))
    }
    done = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, env=plain
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert "NETWORK" not in done.stdout
    for expected in ("Synthetic", "university", "rural", "Euclidean", "paper", "bit for bit"):
        assert expected in done.stdout


def test_a_run_that_was_asked_for_prints_its_verdict_and_no_second_method(capsys):
    assert main(["--max-queries", "20", "--erase-random", "1"]) == 0
    printed = capsys.readouterr().out
    assert "bit for bit" in printed and "model_sha256" in printed and "paper" not in printed


def test_the_json_has_the_promised_keys(run):
    results = run("--dataset", "breast-cancer", "--shards", 3, "--erase-random", 5, "--batch", 2)
    assert (results["rows"], len(results["features"]), results["shards"]) == (569, 30, 3)
    assert results["equals_retrain"] is True
    assert len(results["model_sha256"]) == 64
    assert results["retrain_seconds"] > 0
    for scores in (results["metrics"], results["euclidean"]):
        assert list(scores) == SCORES
        assert all(0.85 < value <= 1 for value in scores.values())
    assert [one["requests"] for one in results["erasures"]] == [2, 2, 1]
    assert all(
        1 <= one["clients_contacted"] <= 2 and one["seconds"] > 0 for one in results["erasures"]
    )


@pytest.mark.parametrize(("count", "same_schema"), [(2, True), (25, False)])
def test_erasing_equals_a_separate_run_on_a_shuffled_file_without_them(
    count, same_schema, run, frame, saved, tmp_path
):
    whole = ("--data", saved(frame), *BY_SITE, "--shards", 2)
    erased = run(*whole, "--erase", ",".join(frame.patient[:count]), "--out", tmp_path / "out")
    # 0 for the held-out.
    assert {one["clients_contacted"] for one in erased["erasures"]} - {0} == {1}
    rest = saved(frame[count:].sample(frac=1, random_state=0), "other.csv.gz")
    fresh = run("--data", rest, "--settings", tmp_path / "out" / "settings.toml")
    assert fresh["erasures"] == []
    for key in ("model_sha256", "metrics", "euclidean"):
        assert erased[key] == fresh[key]
    assert run(*whole)["model_sha256"] != fresh["model_sha256"]
    # Without the saved settings the schema is inferred again, and the run has said whether that matters.
    inferred = run("--data", rest, *BY_SITE, "--shards", 2)
    assert (
        erased["same_schema"] is same_schema is (inferred["model_sha256"] == erased["model_sha256"])
    )


def test_it_exits_non_zero_when_exact_does_not_equal_retraining(monkeypatch, capsys):
    monkeypatch.setattr(Site, "train", lambda site, number, *_: site.replay(number))
    assert main(["--dataset", "breast-cancer", "--erase-random", "1", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["equals_retrain"] is False


def test_the_name_of_a_single_file_does_not_matter(run, frame, saved):
    flags = ("--label", "outcome", "--id", "patient")
    one, other = (run("--data", saved(frame, name), *flags) for name in ("a.csv", "b.csv"))
    assert one["model_sha256"] == other["model_sha256"]


def test_unlabelled_rows_are_counted(run, frame, saved):
    frame["outcome"] = frame.outcome.where(frame.index >= 7)
    assert run("--data", saved(frame), *BY_SITE)["rows"] == 400


def test_features_and_drop_choose_the_columns(run, frame, saved):
    data = ("--data", saved(frame), *BY_SITE)
    assert sorted(run(*data, "--features", "age,marker")["features"]) == ["age", "marker"]
    assert sorted(run(*data, "--drop", "ward,noise")["features"]) == ["age", "marker", "smoker"]


def test_seed_setting_and_test_share_each_have_their_effect(run, frame, saved):
    data = ("--data", saved(frame[:300]), *BY_SITE, "--shards", 10)
    plain = run(*data)
    assert run(*data, "--seed", 1)["model_sha256"] != plain["model_sha256"]
    silent = [
        sum(s["silent_shards"] for s in one["sites"])
        for one in (plain, run(*data, "--set", "min_patients=13"))
    ]
    assert silent[0] < silent[1]
    assert run(*data, "--test-share", 0)["metrics"] == dict.fromkeys(SCORES)
    assert run(*data, "--max-queries", 7)["queries"] == 7


def test_shared_ids_make_one_patient_of_an_id_at_two_sites(run, frame, saved, capsys):
    frame.loc[1, "patient"] = "patient-0000"
    flags = ["--data", str(saved(frame)), *BY_SITE, "--test-share", "0"]
    assert main([*flags, "--erase", "patient-0000"]) == 2
    assert "--shared-ids" in capsys.readouterr().err
    apart = [*flags, "--as-is", "patient"]
    assert main([*apart, "--erase", "patient-0000"]) == 2
    assert "SITE:ID" in capsys.readouterr().err
    assert run(*apart, "--erase", "south:patient-0000")["erasures"][0]["shards"] == ["south/0"]
    both = run(*flags, "--shared-ids", "--erase", "patient-0000")
    assert both["erasures"][0]["shards"] == ["north/0", "south/0"]


def test_out_keeps_settings_that_give_the_same_model_on_the_remaining_file(
    run, frame, saved, tmp_path
):
    out = tmp_path / "results"
    first = run(
        "--data",
        saved(frame),
        *BY_SITE,
        "--shards",
        3,
        "--seed",
        8,
        "--erase",
        "patient-0000",
        "--out",
        out,
    )
    assert json.loads((out / "results.json").read_text()) == first
    assert load_settings(out / "settings.toml").shards == {"north": 3, "south": 3}
    with np.load(out / "model.npz", allow_pickle=False) as arrays:
        assert arrays["matrix"].shape == (len(first["features"]),) * 2
    again = run("--data", saved(frame[1:]), "--settings", out / "settings.toml")
    assert again["model_sha256"] == first["model_sha256"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--data", "absent.csv"], "absent.csv"),
        (["--label", "outcom"], "did you mean 'outcome'"),
        (["--features", "age,weight"], "weight"),
        (["--label", "one_class"], "class"),
        (["--erase", "patient-0001,nobody"], "no patient 'nobody'"),
        (["--erase", "patient-0001,patient-0001"], "already erased"),
        (["--erase", "patient-0001,patient-0001", "--batch", "2"], "already erased"),
        (["--erase-random", "5000"], "ask for fewer"),
        (["--shards", "0"], "--shards"),
        (["--shards", "300"], "fewer shards"),
        (["--batch", "x"], "--batch"),
        (["--test-share", "1"], "test share"),
        (["--test-share", "nan"], "test share"),
        (["--method", "exakt"], "did you mean 'exact'"),
        (["--set", "colour=red"], "no setting 'colour'"),
        (["--settings", "absent.toml"], "absent.toml"),
        (["--dataset", "breast-cancer"], "give one of them"),
        (["--frobnicate"], "--frobnicate"),
    ],
)
def test_bad_input_gets_one_sentence_status_2_and_writes_nothing(
    flags, cause, frame, saved, tmp_path, capsys
):
    out = tmp_path / "results"
    out.mkdir()
    (out / "results.json").write_text("kept")
    data = [] if "--data" in flags else ["--data", str(saved(frame.assign(one_class=1)))]
    assert main([*data, *BY_SITE, "--out", str(out), "--json", *flags]) == 2
    printed = capsys.readouterr()
    (sentence,) = [line for line in printed.err.splitlines() if not line.startswith("warning: ")]
    assert cause in sentence
    assert printed.out == ""
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("results.json", "kept")]


def test_a_hundred_erasures_open_the_file_no_more_often_than_none(run, frame, saved):
    path, opened = saved(frame), []
    sys.addaudithook(
        lambda event, given: event == "open" and str(given[0]) == str(path) and opened.append(1)
    )
    run("--data", path, *BY_SITE)
    without_erasures = len(opened)
    assert len(run("--data", path, *BY_SITE, "--erase-random", 100)["erasures"]) == 100
    assert len(opened) == 2 * without_erasures > 0


@pytest.mark.slow
def test_thirty_erasures_from_the_cardio_table_equal_a_run_without_them(run, real_table, tmp_path):
    header, *lines = real_table("cardio.csv").read_text().splitlines()
    lines = list(np.random.default_rng(0).permutation(lines))
    (tmp_path / "rest.csv").write_text("\n".join([header, *lines[30:]]))
    flags = ("--label", "cardio", "--id", "id", "--shards", 20, "--max-queries", 2000)
    gone = ",".join(line.split(";")[0] for line in lines[:30])
    erased = run("--data", real_table("cardio.csv"), *flags, "--erase", gone)
    fresh = run("--data", tmp_path / "rest.csv", *flags)
    assert max(one["clients_contacted"] for one in erased["erasures"]) == 1
    for key in ("model_sha256", "metrics", "euclidean"):
        assert erased[key] == fresh[key]


def test_the_list_of_scenarios_is_json_too(run):
    assert "outage" in run("--list-scenarios")["scenarios"]
