"""`python -m simulations.run --scenario`, and the scenarios that it refuses."""

import re
from pathlib import Path

import pandas as pd
import pytest

from pateraser_fl.federation.site import Site
from pateraser_fl.settings_file import load_settings
from simulations.cohorts.recipe import cohort_from_recipe
from simulations.run import main
from simulations.scenarios.scenario_file import BUILT_IN, load_scenario
from tests.cohorts import small_cohort

SMALL = ["--cohort", "patients=400", "--test-share", "0"]


@pytest.fixture
def scenario(tmp_path):
    def save(text):
        (tmp_path / "plan.toml").write_text(text)
        return str(tmp_path / "plan.toml")

    return save


def test_the_list_describes_each_built_in(capsys):
    assert main(["--list-scenarios"]) == 0
    printed = capsys.readouterr().out
    assert all(
        name in printed for name in ("year-of-requests", "site-withdraws", "outage", "bad-data")
    )


@pytest.mark.parametrize("name", BUILT_IN)
def test_each_built_in_runs_on_other_data_and_equals_retraining(name, run):
    results = run("--scenario", name, "--dataset", "breast-cancer", "--sites", 3, "--test-share", 0)
    played = results["scenario"]
    assert results["equals_retrain"] is True
    assert 2 < len(results["checkpoints"]) <= 12
    assert played["tally"]["filed"] == len(played["requests"]) > 0
    assert all(one["completed"] is not None for one in played["requests"])
    assert sum(one["bytes"] for one in played["events"]) > 0


@pytest.mark.parametrize(
    ("settings", "method", "kept", "warned"),
    [
        ("set = { signed = false, min_patients = 7 }", "exact", {"min_patients": 7}, "no signed"),
        ('set = { anchors_per_class = "none" }', "exact", {}, "no anchors_per_class"),
        (
            'set = { anchors-per-class = 2, negative_share = 0.5, contrast = "off" }',
            "anchored",
            {"anchors_per_class": 2, "negative_share": 0.5},
            "which has no mask",
        ),
        (
            'method = "downdate", set = { scaling = "first", ridge = 1 }',
            "downdate",
            {"ridge": 1},
            "no scaling",
        ),
    ],
)
def test_a_file_with_settings_of_an_earlier_release_runs(
    settings, method, kept, warned, scenario, run
):
    event = '{ kind = "erase", day = 1, count = 2, aim = "anchors" }'
    path = scenario(f"checkpoints = 2\nsettings = {{ {settings} }}\nevent = [{event}]")
    results = run("--scenario", path, *SMALL)
    assert results["method"] == method and kept.items() <= results["method_settings"].items()
    assert warned in " ".join(results["warnings"])
    assert results["equals_retrain_up_to_rounding"] and results["scenario"]["tally"]["on_time"] == 2


def test_bad_data_does_not_set_the_scale(scenario, run, tmp_path):
    fault = (
        'kind = "bad-data", fault = "wrong-units", site_rank = 1, share = 0.9, day = 1, found = 2'
    )
    flags = ["--cohort", "patients=400", "--cohort", "sites=1", "--test-share", 0]
    played = run(
        "--scenario",
        scenario(f"checkpoints = 2\nevent = [{{ {fault} }}]"),
        *flags,
        "--out",
        tmp_path,
    )
    assert played["bad_data_checks"][0]["detected"]
    clean = cohort_from_recipe({"patients": 400, "sites": 1})
    assert load_settings(tmp_path / "settings.toml").schema == clean.schema


def test_one_file_names_the_data_the_settings_and_the_events(scenario, tmp_path, run):
    cohort = small_cohort(200)
    table = pd.DataFrame(cohort.features, columns=cohort.schema.feature_names)
    table.assign(mrn=range(200), unit=[7, 12] * 100, y=cohort.labels).to_csv(
        tmp_path / "rows.csv", index=False
    )
    path = scenario("""
        checkpoints = 2
        data.files = ["rows.csv"]
        data.label = "y"
        data.id = "mrn"
        data.site = "unit"
        data.drop = ["noise"]
        data.range = { age = [0, 120] }
        settings = { seed = 3, shards = 2, test_share = 0.25, max_queries = 9, set = { min_patients = 7 } }
        event = [
            { kind = "erase", day = 1, ids = [4, "12:5"] },
            { kind = "erase", day = 2, site = 7, ids = 6 },
        ]
    """)
    results = run("--scenario", path)
    flags = "--label y --id mrn --site unit --drop noise --seed 3 --shards 2 --test-share 0.25 --erase 4,5,6"
    flags += " --range age=0:120"
    plain = run(
        "--data",
        tmp_path / "rows.csv",
        *flags.split(),
        "--set",
        "min_patients=7",
        "--max-queries",
        9,
    )
    for key in ("model_sha256", "metrics", "queries", "method_settings", "features"):
        assert results[key] == plain[key]
    assert [list(site)[-4:] for site in results["site_results"]] == [
        ["federated", "alone", "pooled", "euclidean"]
    ] * 2
    assert list(results["site_results"][0]["federated"]["classes"]) == ["0", "1"]
    changed = run("--scenario", path, "--seed", 5, "--method", "euclidean")
    assert (changed["seed"], changed["method"], changed["shards"]) == (5, "euclidean", 4)


def test_a_patient_at_two_generated_hospitals_is_erased_at_both(scenario, run):
    results = run(
        "--scenario",
        scenario("""
            checkpoints = 2
            cohort = { sites = 2, sizes = 60, shared_patients = 1 }
            event = [{ kind = "erase", day = 1, count = 2 }]
        """),
    )
    assert [one["clients_contacted"] for one in results["erasures"]] == [2, 2]


def test_flags_change_the_policy(run):
    flags = ["--policy", "unreachable=wait", "--policy", "deadline_days=5", "--batch", 4]
    policy = run("--scenario", "outage", *SMALL, *flags)["scenario"]["policy"]
    assert policy == {"batch": 4, "batch_days": None, "unreachable": "wait", "deadline_days": 5}
    assert load_scenario("site-withdraws", {"batch": 1}).policy.batch_days is None


def test_the_exit_status_tells_if_exact_differs_from_retraining(monkeypatch, capsys):
    monkeypatch.setattr("simulations.experiment.scheduler.Scheduler._erase", lambda *_: None)
    assert main(["--scenario", "outage", *SMALL]) == 1
    assert "differs from retraining" in capsys.readouterr().out


def event(text):
    return "event = [" + ", ".join(f"{{ {one} }}" for one in text.split(";")) + "]"


WRONG = {
    "polcy = {}": "'polcy'",
    "policy = { unreachable = 'leaveout' }": "'policy.unreachable'",
    "policy = { batch = 0 }": "'policy.batch'",
    "policy = 3": "'policy'",
    "checkpoints = 13": "'checkpoints'",
    "data = { lable = 'y' }": "'data.lable'",
    "settings = { seed = 'one' }": "'settings.seed'",
    "event = [3]": "'event",
    "title = ": "is not TOML",
    event("kind = 'erasure', day = 1"): "'event[1].kind'",
    event(
        "kind = 'erase', day = 1, cuont = 2"
    ): "'event[1].cuont' is not for an event of kind 'erase'; did you mean 'count'?",
    event("kind = 'erase', count = 2"): "'event[1].day' is missing",
    event("kind = 'erase', day = 1"): "'event[1].count' is missing",
    event("kind = 'erase', day = -1, count = 2"): "'event[1].day'",
    event("kind = 'erase', day = nan, count = 2"): "'event[1].day'",
    event("kind = 'erase', day = 2024-01-01, count = 2"): "'event[1].day'",
    event(
        "kind = 'erase', day = 1, count = 2, share = 0.1"
    ): "'event[1].share' cannot stand beside 'count'",
    event("kind = 'erase', day = 1, count = 9999"): "'event[1].count' asks for 9,999 patients",
    event(
        "kind = 'erase', day = 1, ids = 'nobody'"
    ): "'event[1].ids' is wrong. There is no patient",
    event("kind = 'erase', day = 1, ids = ['P00001', 'P00001']"): "already erased",
    event("kind = 'erase', day = 1, where = 'aeg > 80'"): "'event[1].where' names 'aeg'",
    event("kind = 'erase', day = 1, where = 'age > 800'"): "'event[1].where' matches no patient",
    event("kind = 'erase', day = 1, where = 'old'"): "write COLUMN SIGN VALUE",
    event(
        "kind = 'join', day = 1, site = 'rural', until = 3"
    ): "'event[1].until' is not for an event of kind 'join'",
    event("kind = 'withdraw', day = 1, site = 'rurall'"): "no site; did you mean 'rural'?",
    event("kind = 'withdraw', day = 1, site_rank = 6"): "'event[1].site_rank' is 6",
    event("kind = 'offline', day = 9, until = 3, site = 'city'"): "'event[1].until' is day 3",
    "days = 5\n"
    + event("kind = 'offline', day = 1, until = 9, site = 'city'"): "after the last day, 5",
    event(
        "kind = 'withdraw', day = 1, site = 'city'; kind = 'offline', day = 2, until = 3, site = 'city'"
    ): "'event[2].day' is 2, when site 'city' is not in the federation",
    event(
        "kind = 'join', day = 1, site = 'city'; kind = 'join', day = 2, site = 'city'"
    ): "already in the federation",
    event("kind = 'new-patients', day = 1, share = 1"): "No training patient is present on day 0",
    event(
        "kind = 'bad-data', day = 1, found = 2, site = 'city', count = 2"
    ): "'event[1].fault' is missing",
    event(
        "kind = 'bad-data', day = 1, found = 2, site = 'city', count = 2, fault = 'outliers', columns = "
        "'smoker'"
    ): "'event[1].columns' names 'smoker', which is no measurement",
}


@pytest.fixture
def refusal(tmp_path, capsys, monkeypatch):
    """The one line that a refused command prints, having trained and written nothing."""
    monkeypatch.delattr(Site, "train")

    def line(*flags):
        assert main([*flags, "--out", str(tmp_path / "out")]) == 2
        printed = capsys.readouterr()
        assert (printed.out, printed.err.count("\n"), (tmp_path / "out").exists()) == ("", 1, False)
        return printed.err

    return line


@pytest.mark.parametrize(("text", "message"), WRONG.items())
def test_a_wrong_scenario_is_refused_before_any_work(text, message, scenario, refusal):
    assert message in refusal("--scenario", scenario(text), *SMALL)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--scenario outtage", "did you mean 'outage'?"),
        ("--scenario outage --erase P00001", "--erase cannot be used with --scenario"),
        ("--scenario outage --policy btach=2", "'policy.btach'"),
        ("--scenario outage --cohort sites=1", "--sites N"),
        ("--policy batch=2", "name one with --scenario"),
        ("--dataset breast-cancer --cohort sites=2", "--cohort configures the generated hospitals"),
    ],
)
def test_flags_that_do_not_fit_are_refused(flags, message, refusal):
    assert message in refusal(*flags.split())


def test_a_result_never_takes_the_place_of_an_input(tmp_path, capsys):
    (tmp_path / "settings.toml").write_text("title = 'mine'")
    assert (
        main(["--scenario", str(tmp_path / "settings.toml"), *SMALL, "--out", str(tmp_path)]) == 2
    )
    assert "would overwrite" in capsys.readouterr().err
    assert (tmp_path / "settings.toml").read_text() == "title = 'mine'"


def documented_scenarios():
    manual = (Path(__file__).parents[3] / "docs" / "scenarios.md").read_text(encoding="utf-8")
    return re.findall(r"```toml\n(.*?)```", manual, re.DOTALL)


def test_the_manuals_first_scenario_runs(scenario, run):
    results = run("--scenario", scenario(documented_scenarios()[0]), "--test-share", 0)
    assert results["equals_retrain"] is True
    assert len({one["kind"] for one in results["scenario"]["events"]}) == 6


@pytest.mark.slow
def test_the_manuals_scenario_on_real_sites_runs(scenario, run, real_table):
    # By country and with fewer requests, because 466 hospitals take too long for a test.
    text = documented_scenarios()[-1].replace("by-hospital", "by-country").replace("1000", "20")
    folder = real_table("stroke-trial.csv").parent
    results = run(
        "--scenario",
        scenario(f"checkpoints = 2\n{text}"),
        "--data-dir",
        folder,
        "--max-queries",
        100,
    )
    assert (len(results["sites"]), results["scenario"]["tally"]["filed"]) == (36, 20)
    assert results["equals_retrain"] is True
