"""The benchmark runs and adds up. How fast anything is, is not tested."""

import json
import time
from importlib.util import find_spec

import pytest

from pateraser_fl import Federation, load_settings, read_cohort
from simulations import benchmark
from simulations.studies.speed import scale
from simulations.studies.speed.timing import medians


@pytest.fixture
def small(monkeypatch):
    monkeypatch.delenv("PATERASER_DATA", raising=False)
    monkeypatch.setattr(benchmark, "HEART_SHAPE", (9_000, 21))
    monkeypatch.setattr("simulations.studies.speed.ratios._MANY_SHARDS", 100)
    sizes = {
        "repeats": 1,
        "batch": 50,
        "queries": 50,
        "nca_rows": 60,
        "scale_rows": 500,
        "sites": 3,
        "images": 100,
    }
    sizes["hospitals"] = {"cohort": {"sizes": [150, 100]}}
    sizes["comparison"] = sizes["hospitals"] | {
        "methods": "exact,puf",
        "seeds": 1,
        "erase_random": 1,
    }
    monkeypatch.setattr(
        "simulations.studies.speed.unlearning.METHODS", ["fedavg", "federaser", "puf", "sisa"]
    )
    monkeypatch.setattr(benchmark, "_QUICK", sizes)


@pytest.mark.slow
def test_every_measurement_runs_and_leaves_no_state(small, capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("PATERASER_STATE", str(tmp_path))
    without_ray = ",".join(name for name in benchmark.MEASUREMENTS if name != "cluster")
    assert benchmark.main(["--quick", "--json", "--only", without_ray]) == 0
    results = json.loads(capsys.readouterr().out)
    assert results["table"] == "synthetic"
    assert len({one["name"] for one in results["ratios"]}) >= 10
    ratios = {one["name"]: one["ratio"] for one in results["ratios"]}
    assert ratios["fedavg_bytes"] > ratios["puf_bytes"] > 1
    assert "two_jobs" in ratios and "federaser_time" not in ratios
    assert ratios["sisa_bytes"] > 1
    assert ("cnn" in ratios) == bool(find_spec("torch"))
    assert not list(tmp_path.iterdir())


def test_an_erasure_is_set_against_retraining_in_time_and_in_bytes(small, capsys, monkeypatch):
    """On a clock that only these two calls move, a wrong job or swapped sides give other figures."""
    clock, moved = [0.0], {"train": [], "erase": []}

    def spy(name, seconds):
        real = getattr(Federation, name)

        def call(*arguments):
            clock[0] += seconds
            outcome = real(*arguments)
            moved[name].append(outcome.bytes_moved)
            return outcome

        monkeypatch.setattr(Federation, name, call)

    spy("train", 12)
    spy("erase", 3)
    monkeypatch.setattr(time, "perf_counter", lambda: clock[0])
    assert benchmark.main(["--quick", "--json", "--only", "erasure"]) == 0
    few, few_bytes, many, many_bytes = json.loads(capsys.readouterr().out)["ratios"]
    for one in (few, many):
        assert (one["numerator"], one["denominator"], one["ratio"]) == (12, 3, 4)
    assert (many_bytes["numerator"], many_bytes["denominator"]) == (
        moved["train"][-1],
        moved["erase"][-1],
    )
    # One shard's share.
    assert [few_bytes["ratio"], many_bytes["ratio"]] == pytest.approx([20, 200], rel=0.2)
    assert few.keys() == {"name", "title", "numerator", "denominator", "unit", "ratio"}


@pytest.mark.slow
def test_the_cluster_measurement_times_the_real_command_on_its_own_files(tmp_path):
    files, settings = scale.write_sites(tmp_path, 2, 3_000)
    cohort = read_cohort(files, schema=load_settings(settings).schema).cohort
    assert len(cohort) == 6_000 and 0.05 < cohort.labels.mean() < 0.15
    run = scale.timed_run(files, settings, "in-process")
    assert 0 < run.erasure_seconds < run.seconds and len(run.digest) == 64


def test_only_picks_measurements_and_refuses_unknown_ones(small, capsys):
    assert benchmark.main(["--quick", "--only", "shard"]) == 0
    printed = capsys.readouterr().out
    assert "XᵀX" in printed and "NCA" not in printed
    assert benchmark.main(["--only", "shrad"]) == 2
    assert "did you mean 'shard'" in capsys.readouterr().err


def test_the_warm_up_is_left_out_of_the_median(monkeypatch):
    clock, costs = [0.0], iter([100, 100, 1, 7, 3, 9, 2, 8])

    def job():
        clock[0] += next(costs)

    monkeypatch.setattr("simulations.studies.speed.timing.time.perf_counter", lambda: clock[0])
    assert medians(job, job, 3) == (2, 8)
