"""The `pateraser` command, as a user runs it."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

from pateraser_fl import Cohort, Exact, load_model
from pateraser_fl.cli.main import main
from pateraser_fl.federation.stored import StoredFederation
from tests.cohorts import small_cohort, without
from tests.folders import Command, contents, lose_rows, write_csv

COHORT = small_cohort(120)
FLAGS = ("--label", "outcome", "--id", "id", "--shards", "2")


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """The command, in a folder that holds `all.csv` and its federation `f`."""
    monkeypatch.chdir(tmp_path)
    command = Command(capsys)
    command(
        "init", "f", "--data", write_csv(tmp_path / "all.csv", COHORT), *FLAGS, "--site", "site"
    )
    return command


@pytest.fixture
def fresh(run, tmp_path):
    """The digest that `init` gives on a cohort, under the settings of `f`."""

    def digest(cohort):
        run("export", "f", "--out", "saved")
        shutil.rmtree("g", ignore_errors=True)
        data = write_csv(tmp_path / "fresh.csv", cohort)
        return run.json("init", "g", "--data", data, "--settings", "saved/settings.toml")[
            "model_sha256"
        ]

    return digest


@pytest.mark.slow
def test_init_and_erase_in_separate_processes_equal_init_without_the_patient(run, fresh):
    before = run.json("status", "f")["model_sha256"]
    words = [sys.executable, "-m", "pateraser_fl.cli.main", "erase", "f", "patient-0007", "--json"]
    erased = json.loads(subprocess.run(words, capture_output=True, check=True).stdout)
    status = run.json("status", "f")
    assert before != status["model_sha256"] == fresh(without(COHORT, "patient-0007"))
    assert status["pending"] == [] and status["last_receipt"] == erased["receipts"][0]
    assert erased["contacted"] == erased["shards"] and len(erased["shards"]) == 1


def test_a_dry_run_names_the_shards_and_changes_nothing(run, tmp_path):
    before = contents(tmp_path)
    planned = run.json("erase", "f", "patient-0007", "north:patient-0002", "--dry-run")["shards"]
    assert contents(tmp_path) == before
    assert planned == run.json("erase", "f", "patient-0007", "north:patient-0002")["contacted"]


def test_deferred_requests_are_pending_until_resume(run, fresh, tmp_path):
    (tmp_path / "ids.txt").write_text("id\npatient-0001\npatient-0002\n")
    tickets = [
        run.json("erase", "f", *words, "--defer")["ticket"]
        for words in (["patient-0007"], ["--ids-file", "ids.txt", "--encoding", "cp1250"])
    ]
    assert [one["ticket"] for one in run.json("status", "f")["pending"]] == tickets
    assert "pateraser resume f" in run("status", "f")
    assert "is pending" in run("verify", "f", status=1)
    assert "run `resume` first" in run.error("export", "f", "--out", "early")
    resumed = run.json("resume", "f")
    assert [one["ticket"] for one in resumed["receipts"]] == tickets
    assert resumed["model_sha256"] == fresh(
        without(COHORT, "patient-0001", "patient-0002", "patient-0007")
    )
    assert "Nothing was pending" in run("resume", "f") and "bit for bit" in run("verify", "f")


def test_an_erasure_whose_client_fails_stays_pending(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Exact, "local_update", lambda *_: 1 / 0)
        printed = run("erase", "f", "patient-0007", status=1)
    assert "ZeroDivisionError" in printed and "Done" not in printed
    assert "Done: erase" in run("resume", "f")


def test_add_replaces_or_appends_a_known_patients_rows_as_told(run, fresh, tmp_path):
    new = small_cohort(10, seed=1, first_id=116)
    write_csv(tmp_path / "new.csv", replace(new, sites=pd.Series(new.sites).str.upper().to_numpy()))
    replaced = Cohort.join([without(COHORT, *new.ids), new])
    added = run.json("add", "f", "--data", "new.csv", "--replace")
    assert (added["added"], added["model_sha256"]) == (10, fresh(replaced))
    visits = small_cohort(10, seed=2, first_id=116)
    appended = run.json("add", "f", "--data", write_csv("visits.csv", visits), "--append")
    assert appended["model_sha256"] == fresh(Cohort.join([replaced, visits]))


def test_last_months_export_does_not_bring_an_erased_patient_back_unasked(run):
    first = run.json("status", "f")["model_sha256"]
    erased = run.json("erase", "f", "patient-0007")["model_sha256"]
    again = run.json("add", "f", "--data", "all.csv")
    assert (again["skipped"], again["model_sha256"]) == (1, erased)
    assert run.json("add", "f", "--data", "all.csv", "--readmit")["model_sha256"] == first


def test_a_patient_without_rows_can_be_kept_out_of_later_exports(run, fresh, tmp_path):
    later = write_csv(tmp_path / "later.csv", small_cohort(2, first_id=500))
    for wrong, mend in (("patient-0500", "SITE:ID"), ("north:patient-0000", "has rows")):
        assert mend in run.error("erase", "f", wrong, "--absent")
    assert run.json("erase", "f", "north:patient-0500", "--absent") == {"kept_out": 1}
    added = run.json("add", "f", "--data", later)
    assert (added["added"], added["skipped"]) == (1, 1)


def test_an_id_saved_as_a_float_is_the_same_patient_beside_other_ids(run, tmp_path):
    table = pd.read_csv("all.csv").assign(id=[f"{number}.0" for number in range(len(COHORT))])
    table.to_csv("floats.csv", index=False)
    run("init", "g", "--data", "floats.csv", *FLAGS)
    run("erase", "g", "5.0")
    table.loc[[0, 1], "id"] = "N100", "900"
    table.to_csv("mixed.csv", index=False)
    assert run.json("add", "g", "--data", "mixed.csv")["skipped"] == 1


def test_a_joining_site_is_read_under_the_rules_of_a_settings_file(run, fresh, tmp_path):
    east = small_cohort(40, ("east",), first_id=500)
    expected = Cohort.join([COHORT, east])
    pd.read_csv(write_csv(tmp_path / "east.csv", east), dtype=str).rename(
        columns={"age": "alter"}
    ).to_csv("east.csv", index=False)
    run("export", "f", "--out", "rules")
    with Path("rules/settings.toml").open("a") as file:
        file.write('\n[schema.sites.east]\nrename = { alter = "age" }\n')
    added = run.json(
        "add", "f", "--data", "east.csv", "--new-site", "--settings", "rules/settings.toml"
    )
    assert added["model_sha256"] == fresh(expected)


def test_verify_says_when_its_retraining_is_not_a_fresh_run(run):
    run("init", "g", "--data", "all.csv", *FLAGS, "--method", "paper")
    assert [run.json("verify", name)["fresh_run"] for name in "fg"] == [True, False]


def test_a_site_joins_only_when_asked_and_withdraws_without_a_message(run, fresh, tmp_path):
    both = Cohort.join([COHORT, small_cohort(40, ["west"], seed=2, first_id=500)])
    write_csv(tmp_path / "both.csv", both)
    assert "--new-site" in run.error("add", "f", "--data", "both.csv")
    joined = run.json("add", "f", "--data", "both.csv", "--new-site")
    assert (joined["joined"], joined["model_sha256"]) == (["west"], fresh(both))
    left = run.json("withdraw", "f", "north")
    assert (left["contacted"], left["model_sha256"]) == (
        [],
        fresh(both.take(both.sites != "north")),
    )
    lose_rows("f", "south")
    left = run.json("withdraw", "f", "south", "--damaged")
    assert left["model_sha256"] == fresh(both.take(both.sites == "west"))


def test_a_site_far_outside_the_scale_joins_only_when_that_is_meant(run, tmp_path):
    west = small_cohort(40, ["west"], first_id=500)
    words = (
        "add",
        "f",
        "--data",
        write_csv(tmp_path / "west.csv", replace(west, features=west.features * [1, 12, 1, 1])),
    )
    assert "far outside the federation's scale: age" in run.error(*words, "--new-site")
    assert run.json(*words, "--new-site", "--outside-scale")["joined"] == ["west"]


def test_without_a_site_column_a_file_goes_to_the_site_of_its_name_or_the_one_given(run, tmp_path):
    for name in ("north", "south"):
        write_csv(tmp_path / f"{name}.csv", COHORT.take(COHORT.sites == name), site_column=False)
    write_csv(tmp_path / "march.csv", small_cohort(5, first_id=900), site_column=False)
    run("init", "two", "--data", "north.csv", "south.csv", *FLAGS)
    assert run.json("add", "two", "--data", "south.csv")["contacted"] == ["south/0", "south/1"]
    assert "--site-name" in run.error("add", "two", "--data", "march.csv")
    run("add", "two", "--data", "march.csv", "--site-name", "north")
    assert [site["patients"] for site in run.json("status", "two")["sites"]] == [65, 60]
    run("init", "one", "--data", "north.csv", *FLAGS)
    assert run.json("add", "one", "--data", "march.csv")["added"] == 5


def test_rows_cannot_be_added_where_row_numbers_are_the_ids(run):
    run(
        "init",
        "numbered",
        "--data",
        "all.csv",
        "--label",
        "outcome",
        "--drop",
        "id,site",
        "--row-numbers",
    )
    assert "by row number" in run.error("add", "numbered", "--data", "all.csv")
    assert run.json("erase", "numbered", "17")["receipts"]


def test_export_writes_a_model_that_loads(run, tmp_path):
    exported = run.json("export", "f", "--out", "out")
    assert [path.name for path in contents(tmp_path / "out")] == [
        "ledger.jsonl",
        "model.npz",
        "settings.toml",
    ]
    run("export", "f", "--out", "alone.npz")
    assert load_model("out").sha256 == load_model("alone.npz").sha256 == exported["model_sha256"]
    run("erase", "f", *COHORT.ids)
    assert run.json("export", "f", "--out", "out")["model_sha256"] is None
    assert not (tmp_path / "out" / "model.npz").exists()


def test_similar_needs_an_opt_in_and_shows_what_accounts_for_each_distance(run, tmp_path):
    assert "opt-in" in run.error("similar", "f", "patient-0007")
    assert run.json("opt-in", "f", "--all") == {"opted_in": ["north", "south"]}
    (stored,) = run.json("similar", "f", "patient-0007", "-k", 3)["queries"]
    pd.read_csv("all.csv").drop(columns=["outcome", "id", "site"])[7:8].to_csv(
        "new.csv", index=False
    )
    (new,) = run.json("similar", "f", "--data", "new.csv", "--site-name", "north", "-k", 4)[
        "queries"
    ]
    assert (new["matches"][0]["id"], new["matches"][0]["distance"]) == (
        "patient-0007",
        pytest.approx(0),
    )
    assert new["matches"][1:] == stored["matches"]
    best, printed = stored["matches"][0], run("similar", "f", "patient-0007")
    assert printed.splitlines()[2].split()[:5] == [
        f"{best['distance']:.3f}",
        *(best[key] for key in ("site", "id", "outcome")),
        best["differences"][0]["column"],
    ]
    run("opt-out", "f", "north")
    assert run.json("similar", "f", "patient-0007")["not_opted_in"] == ["north"]


def test_similar_shows_categories_by_name_and_control_characters_as_text(run, tmp_path):
    frame = pd.read_csv("all.csv").assign(ward=["heart", "heart", "[bold]lung"] * 40)
    frame.assign(id=frame.id + "\x1b[2J").to_csv("wards.csv", index=False)
    run("init", "w", "--data", "wards.csv", *FLAGS, "--features", "marker,ward", "--opt-in")
    frame[:1].to_csv("new.csv", index=False)
    printed = run("similar", "w", "--data", "new.csv", "-k", 120)
    assert "(heart → [bold]lung)" in printed and "\x1b" not in printed


def test_upgrade_retrains_under_a_new_version(run, monkeypatch):
    assert not run.json("upgrade", "f")["upgraded"]
    monkeypatch.setattr(Exact, "version", Exact.version + 1)
    assert "pateraser upgrade" in run("status", "f")
    assert len(run.json("upgrade", "f")["contacted"]) == 4
    assert run.json("status", "f")["method_version"] == Exact.version


def test_an_erasure_does_not_wait_for_an_upgrade(run, monkeypatch):
    monkeypatch.setattr(Exact, "version", Exact.version + 1)
    assert len(run.json("erase", "f", "patient-0007")["contacted"]) == 4
    assert run.json("verify", "f")["ok"]
    assert len(run.json("erase", "f", "patient-0008")["contacted"]) == 1


def test_a_private_federation_counts_its_releases_and_verifies(run, public_settings, capsys):
    run("init", "p", "--data", "all.csv", "--settings", public_settings, "--method", "private")
    run("erase", "p", "patient-0007")
    assert run.json("verify", "p", "--tolerance", 0)["ok"]
    assert "spent 2 of its 10,000 releases" in run("status", "p")
    assert main(["opt-in", "p", "--all"]) == 0 and "carry no noise" in capsys.readouterr().err


def test_a_busy_folder_is_refused_after_the_wait(run):
    with StoredFederation.open("f"):
        assert "Another command" in run.error("status", "f", "--wait", 0)


def test_bad_input_gets_one_line_and_changes_nothing(run, tmp_path):
    run("erase", "f", "patient-0001")
    (tmp_path / "narrow.csv").write_text("site,outcome,age\nnorth,1,50\n")
    before = contents(tmp_path)
    for words, cause in [
        ((), "COMMAND"),
        (("status", "nowhere"), "holds no federation"),
        (("init", "f", "--data", "all.csv", *FLAGS), "already holds a federation"),
        (("init", ".", "--data", "all.csv", *FLAGS), "is not empty"),
        (("init", "all.csv", "--data", "all.csv", *FLAGS), "is a file"),
        (("init", "new", "--data", "all.csv", "--label", "result"), "result"),
        (("erase", "f"), "at least one patient"),
        (("erase", "f", "patient-0002", "nobody"), "no patient 'nobody'"),
        (("erase", "f", "patient-0001"), "already erased"),
        (("add", "f", "--data", "narrow.csv"), "'id'"),
        (("withdraw", "f", "nort"), "did you mean 'north'"),
        (("opt-in", "f", "north", "nowhere"), "no site 'nowhere'"),
        (("opt-in", "f"), "--all"),
        (("similar", "f"), "either"),
        (("verify", "f", "--tolerance", "nan"), "tolerance"),
        (("export", "f", "--out", "f/copy"), "must keep no old model"),
        (("export", "f", "--out", "all.csv"), "is a file"),
    ]:
        assert cause in run.error(*words)
        assert contents(tmp_path) == before and not (tmp_path / "new").exists()


def test_the_examples_in_the_docs_run(run, tmp_path):
    root = Path(__file__).parents[2]
    shutil.copy(root / "tests" / "storage" / "format-1" / "patients.csv", tmp_path)
    blocks = (root / "docs" / "stored-federation.md").read_text(encoding="utf-8").split("```")
    printed = [run(*line.split()[1:]) for line in blocks[1].strip().splitlines()]
    assert "bit for bit" in printed[2]
    exec(blocks[3].removeprefix("python"), names := {})
    assert names["receipt"].model_sha256 == load_model("published").sha256
