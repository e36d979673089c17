"""`python -m simulations.compare`, checked against separate runs of `simulations.run`."""

import re

import pandas as pd
import pytest
from scipy import stats

from simulations import run
from simulations.attacks import suite
from simulations.compare import main
from simulations.experiment import grid, trial
from simulations.options import inputs
from simulations.options.commands import CompareOptions
from tests.cohorts import small_cohort, trained

FAULTY = """
    from pateraser_fl import Exact, TrainingError

    class Leaky(Exact):
        def partition(self, rows, n_shards, task):
            raise KeyError(rows.ids[0])

    class Unlucky(Exact):
        def aggregate(self, updates, task):
            if task.seed == 1:
                raise TrainingError("This seed is unlucky.")
            return super().aggregate(updates, task)

    class Quits(Exact):
        def check(self, task):
            print("goodbye")
            raise SystemExit(3)
"""


def digests(result):
    return [one["model_sha256"] for one in result["runs"]]


@pytest.fixture
def trials(monkeypatch):
    """The settings and requests of each trial that is run."""
    seen, real = [], grid.run_trial

    def spy(one):
        seen.append((one.settings, list(one.requests)))
        return real(one)

    monkeypatch.setattr(grid, "run_trial", spy)
    return seen


def test_each_figure_is_that_of_a_separate_run(compare, as_json, data):
    flags = ["--erase", "patient-0007", "--erase-random", 3, "--batch", 2, "--max-queries", 30]
    exact, paper = compare("--methods", "exact,paper", "--seeds", 3, "--seed", 4, *flags)["results"]
    alone = [
        as_json(run.main, *data, *flags, "--method", "paper", "--seed", seed) for seed in (4, 5, 6)
    ]
    assert digests(paper) == [one["model_sha256"] for one in alone]
    learned, euclidean = (
        [one[kind]["auroc"] for one in alone] for kind in ("metrics", "euclidean")
    )
    first = [one["after_auroc"] for one in exact["runs"]]
    for measure, test in (
        ("after_auroc", stats.ttest_1samp(learned, 0)),
        ("after_auroc_gain", stats.ttest_rel(learned, euclidean)),
        ("after_auroc_minus_first", stats.ttest_rel(learned, first)),
    ):
        found = paper["summary"][measure]
        assert (found["low"], found["high"]) == pytest.approx(test.confidence_interval())
    for mine, theirs in zip(paper["runs"], alone, strict=True):
        rounds = pd.DataFrame(theirs["erasures"])
        assert (mine["requests"], mine["erasure_rounds"], mine["queries"]) == (4, 2, 30)
        assert mine["clients_contacted"] == rounds["clients_contacted"].mean()
        assert mine["erasure_bytes"] == pytest.approx(rounds["bytes"].mean(), rel=0.01)
        assert mine["distance_to_retrain"] == theirs["distance_to_retrain"]
    untouched = as_json(run.main, *data, "--method", "paper", "--seed", 4, "--max-queries", 30)
    assert paper["runs"][0]["before_auroc"] == untouched["metrics"]["auroc"]


def test_the_terminal_tells_exact_from_inexact(data, capsys):
    assert main([*data, "--methods", "exact,paper,ignore", "--seeds", "2"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"^exact .* 1 of 4 .* 0 +yes$", text, re.M)
    assert re.search(r"^paper .* given partition$", text, re.M)
    assert re.search(r"^ignore .* no$", text, re.M)
    assert "Erasure equalled retraining, bit for bit, for exact.\n" in text


def test_every_method_gets_the_same_requests_and_the_file_is_read_once(
    compare, trials, monkeypatch
):
    reads, real = [], CompareOptions.read
    monkeypatch.setattr(
        CompareOptions, "read", lambda *given, **more: reads.append(1) or real(*given, **more)
    )
    compare("--methods", "exact,retrain", "--seeds", 2, "--sweep", "erased=1,3")
    for seed in (0, 1):
        few, many, *retrains = [requests for settings, requests in trials if settings.seed == seed]
        assert (len(many), few, retrains) == (3, many[:1], [few, many])
    assert trials[1][1] != trials[-1][1]
    assert len(reads) == 1


@pytest.mark.parametrize(
    ("sweep", "flags"),
    [
        ("shards=1,3", ["--shards", 3]),
        ("erase-random=1,5", ["--erase-random", 5]),
        ("train_share=0.8,0.4", ["--test-share", 0.6]),
        ("test-share=0.2,0.5", ["--test-share", 0.5]),
        ("steps=100,3", ["--set", "steps=3"]),
        ("paper.rate=0.01,0.5", ["--set", "rate=0.5"]),
    ],
)
def test_a_swept_value_does_what_its_flag_does(compare, as_json, data, sweep, flags):
    first, second = compare("--methods", "paper", "--erase-random", 1, "--sweep", sweep)["results"]
    alone = as_json(run.main, *data, "--method", "paper", "--erase-random", 1, *flags)
    assert digests(first) != digests(second) == [alone["model_sha256"]]


def test_simulated_sites_are_swept_and_dealt_again_for_each_seed(as_json, table):
    flags = [
        "--data",
        table,
        "--label",
        "outcome",
        "--id",
        "patient",
        "--drop",
        "site",
        "--erase-random",
        1,
    ]
    sweeps = ["--sweep", "sites=2,3", "--sweep", "split=iid,dirichlet:1"]
    results = as_json(main, *flags, "--methods", "exact", "--seeds", 2, *sweeps)["results"]
    alone = as_json(run.main, *flags, "--sites", 3, "--split", "dirichlet:1", "--seed", 1)
    assert results[3]["sweep"] == {"sites": 3, "split": "dirichlet:1"}
    assert digests(results[3])[1] == alone["model_sha256"]
    assert len({digest for one in results for digest in digests(one)}) == 8
    sized = as_json(
        main,
        *flags,
        "--methods",
        "exact",
        "--seeds",
        1,
        "--sites",
        2,
        "--sweep",
        "split=sizes:3,1,iid",
    )
    assert [one["sweep"]["split"] for one in sized["results"]] == ["sizes:3,1", "iid"]


def test_a_method_runs_once_where_a_sweep_does_not_apply(compare):
    flags = ["--sweep", "shards=1,2", "--sweep", "paper.steps=2,02", "--sweep", "batch=5"]
    results = compare("--methods", "exact,paper,pooled", *flags)["results"]
    assert [(one["method"], one["sweep"]) for one in results] == [
        *(("exact", {"shards": shards, "batch": 5}) for shards in (1, 2)),
        *(("paper", {"shards": shards, "paper.steps": 2, "batch": 5}) for shards in (1, 2)),
        ("pooled", {"batch": 5}),
    ]
    assert {one["runs"][0]["erasure_rounds"] for one in results} == {2}
    gap = results[3]["runs"][0]["after_auroc"] - results[1]["runs"][0]["after_auroc"]
    assert results[3]["summary"]["after_auroc_minus_first"]["mean"] == gap
    assert "after_auroc_minus_first" not in results[4]["summary"]


def test_a_setting_reaches_its_method_or_all_that_have_it(compare):
    flags = ["--set", "paper.steps=3", "--set", "steps=7", "--erase-random", 0]
    results = compare("--methods", "exact,paper,average", *flags)["results"]
    assert [one["method_settings"].get("steps") for one in results] == [None, 3, 7]


def test_without_requests_no_method_is_called_exact(compare):
    (ignore,) = compare("--methods", "ignore", "--erase-random", 0)["results"]
    assert ignore["equals_retrain"] is None


def test_validation_never_sees_the_test_patients(compare, table):
    options = CompareOptions.from_keywords(data=table, label="outcome", id="patient", site="site")
    loaded = inputs.load_inputs(options)
    is_test = loaded.settings.held_out(loaded.settings.row_keys(loaded.cohort))
    listed = f"{loaded.cohort.ids[is_test][0]},{loaded.cohort.ids[~is_test][0]}"

    def scores(*flags):
        (one,) = compare("--methods", "exact", "--erase", listed, *flags)["results"][0]["runs"]
        return one["after_auroc"], one["after_recall_at_1"], one["requests"]

    tuned, tested = scores("--validation"), scores()
    frame = pd.read_csv(table)
    frame.loc[is_test, "outcome"] ^= 1
    frame.to_csv(table, index=False)
    assert scores("--validation") == tuned
    assert scores() != tested
    assert (tuned[2], tested[2]) == (1, 2)


def test_a_failing_method_is_reported_and_the_rest_go_on(compare, write_module, tmp_path, no_plots):
    write_module("faulty", FAULTY)
    methods = "faulty:Leaky,faulty:Quits,faulty:Unlucky,exact"
    found = compare(
        "--methods", methods, "--seeds", 2, "--test-share", 0, "--out", tmp_path / "out", status=1
    )
    leaky, _, unlucky, exact = found["results"]
    assert [one["status"] for one in found["results"]] == [
        "failed",
        "failed",
        "partly failed",
        "ok",
    ]
    assert leaky["runs"][0]["error"] == "KeyError in faulty.py, line 6."
    assert [one["summary"]["erasure_seconds"]["n"] for one in (unlucky, exact)] == [1, 2]
    assert found["stderr"].count("KeyError: 'patient-") == 1
    tables = (tmp_path / "out" / "tables.md").read_text(encoding="utf-8")
    assert "| faulty:Leaky | failed |" in tables
    assert "| faulty:Unlucky (1 of 2 seeds) |" in tables
    assert "| faulty:Unlucky | failed | 1 | This seed is unlucky. |" in tables
    assert not any(b"patient-0" in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))


def test_a_scenario_gives_what_a_run_of_it_gives(compare, as_json, data, tmp_path):
    scenario = tmp_path / "month.toml"
    scenario.write_text(
        "days = 30\ncheckpoints = 2\n[policy]\nbatch = 3\n[settings.set]\nmin_patients = 7\n"
        '[[event]]\nkind = "erase"\nday = 0\nuntil = 20\ncount = 6\n'
        '[[event]]\nkind = "withdraw"\nday = 25\nsite = "south"\n'
    )
    flags = ["--scenario", scenario, "--seed", 1]
    exact, ignore = compare("--methods", "exact,ignore", *flags)["results"]
    assert digests(exact) == [as_json(run.main, *data, *flags)["model_sha256"]]
    assert (exact["equals_retrain"], ignore["equals_retrain"]) == (True, False)
    assert exact["method_settings"]["min_patients"] == 7
    swept = compare("--methods", "exact", *flags, "--sweep", "batch=1,6")["results"]
    runs = [one["runs"][0] for one in (swept[0], exact, swept[1])]
    assert [(one["requests_on_time"], one["erasure_rounds"]) for one in runs] == [
        (6, 6),
        (6, 2),
        (6, 1),
    ]


def test_the_audit_joins_the_tables_at_the_swept_batch_size(data, capsys, monkeypatch):
    audits, real = {}, trial.audit_headline

    def spy(cohort, settings, *, batch):
        audits[batch] = real(cohort, settings, batch=batch)
        return audits[batch]

    monkeypatch.setattr(suite, "HEADLINE", suite.Effort(32, 20, ()))
    monkeypatch.setattr(trial, "audit_headline", spy)
    assert main([*data, "--methods", "exact", "--seeds", "1", "--audit", "--sweep", "batch=4"]) == 0
    text = capsys.readouterr().out
    rebuilt, guessed = (
        f"{100 * audits[4][key]:.0f}" for key in ("reconstruction", "population_guess")
    )
    assert re.search(rf"^exact +4 +{audits[4]['forgetting']} ", text, re.M)
    assert re.search(rf"^exact +4 .* {rebuilt} +{guessed}$", text, re.M)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--methods exact,papr", "did you mean 'paper'"),
        ("--methods exact,exact", "named twice"),
        ("--seeds 0", "from 1 up"),
        ("--sweep shard=1,2", "did you mean 'shards'"),
        ("--sweep shards", "KEY=VALUE"),
        ("--sweep shards=", "empty"),
        ("--sweep shards=2,0", "from 1 up, got '0'"),
        ("--sweep shards=1 --sweep shards=2", "same setting"),
        ("--sweep train_share=0.5 --sweep test_share=0.5", "same setting"),
        ("--sweep train_share=80", "below 1"),
        ("--sweep seed=1,2", "--seeds"),
        ("--sweep steps=1,many", "'steps'"),
        ("--sweep erased=1,5000", "ask for fewer"),
        ("--plant backdoor --sweep erased=0,10", "With erased=0: --plant has no rows"),
        ("--sweep split=iid", "--sites N"),
        ("--sweep erased=1 --scenario outage", "its own requests"),
        ("--set papr.steps=1", "did you mean 'paper'"),
        ("--set exact.steps=1", "Method exact has no setting 'steps'"),
        ("--epsilon 1", "'epsilon'"),
        ("--erase nobody", "no patient 'nobody'"),
        ("--validation --test-share 0", "test share above 0"),
    ],
)
def test_bad_input_is_one_sentence_before_any_work(data, capsys, trials, tmp_path, flags, words):
    assert main([*data, *flags.split(), "--out", str(tmp_path / "out")]) == 2
    printed = capsys.readouterr()
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert words in printed.err
    assert not trials
    assert not (tmp_path / "out").exists()


def test_erasing_a_held_out_patient_is_no_evidence_and_no_cost(data, capsys):
    federation = trained(small_cohort(240), test_share=0.2)
    held_out, training = federation.held_out_rows().ids[0], federation.training_rows().ids[0]
    for ids, expected in (
        (held_out, "no training patient was erased"),
        (f"{held_out},{training}", "1 of 4"),
    ):
        assert main([*data, "--seeds", "1", "--methods", "ignore", "--erase", ids]) == 0
        assert expected in capsys.readouterr().out
