import json

import numpy as np
import pytest

from pateraser_fl.methods.paper.method import Paper
from pateraser_fl.methods.registry import load_method
from simulations import ablation, paper
from simulations.cohorts.datasets import TABLES, find_table, load_dataset
from simulations.experiment.records import Record, Records
from simulations.report.studies.paper import paper_report
from simulations.studies import paper as paper_study
from simulations.studies.ablation import AdamSolver, InformativeShards, OneAnchorAverage, departures
from simulations.studies.paper import PaperPlan, distance_from_published, timing_trials
from simulations.studies.published import PATIENTS
from tests.cohorts import digest, small_cohort, trained

TINY = PaperPlan(2, 50, 1, 50, 1, 1, (0.8,), (2,), (1, 100, 10_000), 400)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Synthetic patients under the published name of the diabetes table."""
    folder, cohort = tmp_path_factory.mktemp("tables"), small_cohort(600)
    rows = np.column_stack([cohort.labels, np.nan_to_num(cohort.features, nan=50)])
    header = "Diabetes_binary,marker,age,noise,smoker"
    np.savetxt(folder / TABLES["diabetes"].files[-1], rows, "%.3f", ",", header=header, comments="")
    return folder


@pytest.fixture(autouse=True)
def tiny_and_without_real_tables(monkeypatch):
    monkeypatch.delenv("PATERASER_DATA", raising=False)
    monkeypatch.setattr(paper, "QUICK", TINY)


def as_records(rows):
    return Records([Record(row) for row in rows])


def run_json(command, capsys, *flags):
    assert command.main(["--quick", "--json", *map(str, flags)]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_the_reproduction_sets_published_figures_beside_measured_ones(data_dir, tmp_path, capsys):
    flags = [
        "--quick",
        "--datasets",
        "diabetes",
        "--data-dir",
        str(data_dir),
        "--out",
        str(tmp_path),
    ]
    assert paper.main(flags) == 0
    printed = capsys.readouterr()
    assert "Table III" in printed.out
    assert "has 600 rows, and the paper's has 70,692" in printed.err
    assert {path.name for path in tmp_path.iterdir()} == {
        *("results.json", "results.csv", "tables.md", "tables.tex", "report.html"),
        *(
            f"figure{name}.{ending}"
            for name in ("1a", "1b", "2a", "2b")
            for ending in ("png", "pdf")
        ),
    }
    results = as_records(json.loads((tmp_path / "results.json").read_text())["records"])
    recall = np.mean(results.where(experiment="table3", method="paper").values("recall_at_1"))
    tables = (tmp_path / "tables.md").read_text()
    assert f"| diabetes | paper | 65.13 / 82.67 | {100 * recall:.2f} ±" in tables
    assert "| diabetes | 80% | 298 s / 1.6 s |" in tables
    verdicts = results.where(experiment="retraining")
    assert verdicts.distinct("erased") == [1, 100]
    assert verdicts.where(method="paper").always("equals_retrain_given_partition")
    assert "use at most 400 rows" in printed.err
    assert all(one["equals_retrain"] == (one["method"] != "paper") for one in verdicts.records)
    batches = results.where(experiment="figure2a", method="paper")
    assert batches.values("clients")[0] == 1 < batches.values("clients")[1]


@pytest.mark.slow
def test_a_score_is_that_of_a_plain_search_on_the_seeds_split(data_dir, capsys):
    flags = ("--only", "scores", "--data-dir", data_dir, "--seeds", 1, "--max-queries", 80)
    results = as_records(run_json(paper, capsys, "--datasets", "diabetes", *flags)["records"])
    assert "table2" not in results.distinct("experiment")
    (record,) = results.where(experiment="table3", method="average").records
    cohort = load_dataset("diabetes", data_dir).cohort
    federation = trained(cohort, method=load_method("average"), shards_per_site=20, test_share=0.2)
    gallery, queries = federation.training_rows(), federation.held_out_rows()
    points, asked = (federation.model.transform(rows.features) for rows in (gallery, queries))
    found = [gallery.labels[np.square(points - query).sum(axis=1).argmin()] for query in asked[:80]]
    assert (record["queries"], record["recall_at_1"]) == (80, np.mean(found == queries.labels[:80]))


@pytest.mark.slow
def test_without_the_tables_it_runs_the_synthetic_set_and_says_where_to_get_them(
    monkeypatch, capsys
):
    monkeypatch.setattr(
        paper_study, "load_dataset", lambda *_: type("Read", (), {"cohort": small_cohort(600)})
    )
    printed = run_json(paper, capsys, "--only", "times")
    assert {record["dataset"] for record in printed["records"]} == {"paper-synthetic"}
    assert {record["experiment"] for record in printed["records"]} == {
        "table2",
        "figure1a",
        "figure2a",
    }
    assert sum("Kaggle" in note and "--data-dir" in note for note in printed["notes"]) == 3


def test_the_speed_up_is_the_ratio_of_the_times():
    records = [
        dict(one.labels) for one in timing_trials({"heart": small_cohort(400, ("north",))}, TINY)
    ]
    for record in records:
        record |= {
            "seconds": 6.0 if record["method"] == "retrain" else 2.0,
            "training_seconds": 10.0,
        }
    _, table = paper_report(as_records(records), []).sections[0].blocks
    assert table.titles[1:4] == ("Published", "paper : retrain", "paper : itself")
    assert table.rows == [["heart", "341.7×", "3.0×", "5.0×", "3.0×", "5.0×"]]


def test_the_synthetic_set_is_the_papers():
    assert load_dataset("paper-synthetic").cohort.features.shape == (100_000, 10)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["diabetes", "cardio"])
def test_a_real_table_has_the_size_of_table_1(real_table, name, monkeypatch):
    monkeypatch.undo()
    folder = real_table(TABLES[name].files[0]).parent
    assert len(load_dataset(name, folder).cohort) == PATIENTS[name]


def test_a_table_is_found_through_the_variable_unless_a_folder_is_named(
    data_dir, tmp_path, monkeypatch
):
    monkeypatch.setenv("PATERASER_DATA", str(data_dir))
    assert find_table("diabetes").parent == data_dir
    assert find_table("diabetes", tmp_path) is None


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--datasets", "diabetis"], "did you mean 'diabetes'"),
        (["--datasets", "heart"], "Kaggle"),
        (["--data-dir", "no-such-folder"], "not a folder"),
        (["--seeds", "0"], "from 1 up"),
    ],
)
@pytest.mark.parametrize("command", [paper, ablation])
def test_bad_input_is_one_sentence(command, flags, cause, capsys):
    assert command.main(flags) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_ablation_gives_paired_changes_for_each_piece(data_dir, tmp_path, capsys):
    results = as_records(
        run_json(ablation, capsys, "--data-dir", data_dir, "--out", tmp_path)["records"]
    )
    for piece in ("mask=0", "partition", "anchored", "solver", "aggregation", "contrast"):
        assert any(piece in name for name in results.distinct("method"))
    exact, changed = (results.where(method=name).values("auroc")[0] for name in ("exact", "paper"))
    assert f"| paper | {100 * (changed - exact):+z.2f} |" in (tmp_path / "tables.md").read_text()


def test_each_variant_of_the_ablation_is_another_model():
    cohort = small_cohort(400)
    cohort.features[:, 2] *= 1 + 3 * cohort.labels  # what only the curvature sees
    assert len({digest(trained(cohort, method=method)) for method in departures().values()}) == len(
        departures()
    )


def test_the_ablation_borrows_the_partition_and_the_solver_of_paper():
    cohort = small_cohort(100, ("north",))
    ids = [
        trained(cohort, method=m).open_site("north").shard(0).rows.ids
        for m in (InformativeShards(), Paper())
    ]
    assert ids[0].tolist() == ids[1].tolist()
    federation = trained(cohort, method=AdamSolver(), shards_per_site=1)
    ((_, update),) = federation.coordinator.state.updates.items()
    gain = np.trace(update.metric.T @ update.scatter @ update.metric) - np.trace(update.scatter)
    assert gain < 0
    np.testing.assert_allclose(federation.model.matrix, update.metric)


def test_the_readings_can_take_away_the_papers_partition_and_aggregation():
    federation = trained(small_cohort(100), method=OneAnchorAverage())
    updates = [update.metric for _, update in federation.coordinator.state.updates.items()]
    np.testing.assert_allclose(federation.model.matrix, np.mean(updates, axis=0))
    shard, hashed = (
        one.open_site("north").shard(0) for one in (federation, trained(small_cohort(100)))
    )
    assert shard.rows.ids.tolist() == hashed.rows.ids.tolist()
    assert shard.memory["anchor"] == shard.rows.keys.min()


def test_the_readings_are_ranked_by_their_gap_to_table_3(data_dir, capsys):
    assert ablation.main(["--readings", "--quick", "--data-dir", str(data_dir)]) == 0
    assert "65.13 / 82.67" in capsys.readouterr().out
    one = {"dataset": "diabetes", "recall_at_1": 0.6413, "recall_at_2": 0.8567}
    assert distance_from_published(as_records([one])) == pytest.approx((1 + 3) / 2)
