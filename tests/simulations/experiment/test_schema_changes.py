"""The remark on whether the remaining patients would give the same schema, and what a run keeps fixed."""

import tomllib
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl.settings import Settings
from simulations import compare as compare_command
from simulations.cohorts.planted import planted
from simulations.experiment.schema_changes import schema_changes
from simulations.run import main
from tests.cohorts import small_cohort

OTHER, SAME = "would give another schema", "would give the same schema"


@pytest.fixture
def flags(tmp_path):
    """Patients from 70 up are a third of the table. Exactly ten patients, from the first, are on ward x."""
    random = np.random.default_rng(0)
    number = np.arange(1200)
    frame = pd.DataFrame({"age": np.where(number % 3, 40, 80) + random.normal(size=1200).round(1)})
    frame["marker"] = (random.normal(size=1200) + number % 2).round(2)
    frame["ward"] = np.where(number < 10, "x", np.where(number % 4 < 2, "y", "z"))
    frame["outcome"] = number % 2
    frame.to_csv(tmp_path / "patients.csv", index=False)
    return ["--data", str(tmp_path / "patients.csv"), "--label", "outcome"]


def test_one_ordinary_patient_leaves_the_schema_as_it_is(run, flags):
    found = run(*flags, "--erase", 500, "--sites", 4, "--split", "dirichlet:0.3")
    assert (found["same_schema"], found["schema_changes"]) == (True, [])


def test_a_large_erasure_changes_the_scale_and_still_equals_retraining(
    run, flags, tmp_path, capsys
):
    flags += ["--erase-where", "age > 70", "--test-share", "0"]
    found = run(*flags, "--out", tmp_path / "out")
    assert found["equals_retrain"] and found["same_schema"] is False
    assert found["schema_changes"][0] == "the scale of 'age'"
    assert OTHER in (tmp_path / "out" / "report.html").read_text(encoding="utf-8")
    assert main(flags) == 0
    assert f"{OTHER}: the scale of 'age'" in " ".join(capsys.readouterr().out.split())


def test_a_declared_scale_depends_on_no_patient(run, flags):
    found = run(*flags, "--erase-where", "age > 70", "--test-share", 0, "--range", "age=0:100")
    assert "age" not in " ".join(found["schema_changes"])


def test_a_category_that_becomes_too_rare_is_remarked_on_by_its_column_alone(run, flags):
    assert run(*flags, "--erase", 2)["schema_changes"] == ["the kind or categories of 'ward'"]


def test_a_class_that_has_gone_changes_the_classes_and_their_shares():
    cohort = small_cohort(300, classes=3).with_observed_scale()
    settings = Settings(replace(cohort.schema, inferred=True))
    changes = schema_changes(cohort, cohort.labels < 2, settings)
    assert {"the shares of the classes", "the classes"} <= set(changes)


def test_a_comparison_counts_the_runs_whose_schema_would_change(flags, capsys):
    flags += ["--methods", "exact", "--seeds", "2", "--test-share", "0"]
    for erasure, expected in (
        (["--erase", "500"], SAME),
        (["--erase", "2"], "differ in 2 of 2 runs"),
    ):
        assert compare_command.main([*flags, *erasure]) == 0
        assert expected in " ".join(capsys.readouterr().out.split())


def test_saved_settings_repeat_the_digest_and_other_shards_get_other_levels(run, as_json, tmp_path):
    def saved(folder):
        return tomllib.loads((tmp_path / folder / "settings.toml").read_text(encoding="utf-8"))

    quick = ["--test-share", 0, "--erase-random", 2]
    cohort = ["--cohort", "sizes=2400", "--cohort", "sites=1"]
    first = run(*cohort, *quick, "--out", tmp_path / "first")
    again = ["--settings", tmp_path / "first" / "settings.toml", *quick]
    assert run(*again)["model_sha256"] == first["model_sha256"]
    more = run(*again, "--shards", 6, "--out", tmp_path / "more")
    assert [list(saved(one)["mask_levels"].values()) for one in ("first", "more")] == [[2], [1]]
    swept = as_json(
        compare_command.main, *again, "--methods", "exact", "--seeds", 1, "--sweep", "shards=6"
    )
    assert swept["results"][0]["runs"][0]["model_sha256"] == more["model_sha256"]


def test_simulated_sites_leave_the_scale_alone(run, flags, tmp_path):
    def schema(*more):
        run(*flags, *more, "--test-share", 0, "--out", tmp_path / "out")
        return tomllib.loads((tmp_path / "out" / "settings.toml").read_text(encoding="utf-8"))[
            "schema"
        ]

    assert schema("--sites", 5, "--split", "dirichlet:0.1") == schema()


@pytest.mark.parametrize("kind", ["backdoor", "canary"])
def test_a_planted_column_has_the_scale_of_its_noise(kind):
    cohort = small_cohort().with_observed_scale()
    keys = Settings(cohort.schema).row_keys(cohort)
    scale = planted(cohort, keys, cohort.sites == "north", kind)[0].schema.scale
    assert scale.is_complete and set(scale.centre[4:]) == {0} and set(scale.spread[4:]) == {1}


@pytest.mark.slow
def test_a_simulation_of_private_says_that_it_has_no_guarantee(run, as_json, tmp_path):
    flags = ["--cohort", "patients=400", "--method", "private", "--erase-random", 1]
    ran = run(*flags, "--out", tmp_path / "run")
    (compared,) = as_json(
        compare_command.main, *flags, "--seeds", 1, "--out", tmp_path / "compare"
    )["results"]
    for folder, found in (("run", ran), ("compare", compared)):
        assert found["privacy"]["holds"] is False and found["privacy"]["why_not"]
        assert "no privacy guarantee" in (tmp_path / folder / "report.html").read_text(
            encoding="utf-8"
        )


@pytest.mark.parametrize(
    ("command", "erasures"),
    [
        (main, ["--erase-random", "12"]),
        (main, ["--scenario", "year-of-requests"]),
        (compare_command.main, ["--erase-random", "12", "--seeds", "1"]),
    ],
)
def test_a_simulation_fails_when_a_privacy_account_ends(command, erasures, capsys):
    assert command(
        ["--cohort", "patients=400", "--method", "private", "--releases", "2", *erasures]
    )
    assert "The privacy account of" in " ".join("".join(capsys.readouterr()).split())
