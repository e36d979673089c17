"""`compare --out` writes an experiment file, and `compare FILE` repeats it."""

import shutil
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from pateraser_fl import Exact, InputError
from simulations import api
from simulations.compare import main

FORMAT_1 = Path(__file__).with_name("experiment-format-1.toml")


@pytest.fixture
def file(tmp_path, no_plots):
    return tmp_path / "out" / "experiment.toml"


def digests(found):
    return [run["model_sha256"] for entry in found["results"] for run in entry["runs"]]


def refusal(capsys, *flags):
    assert main(list(map(str, flags))) == 2
    return capsys.readouterr().err


@pytest.mark.slow
def test_a_moved_experiment_gives_the_same_models(compare, as_json, file, table, tmp_path):
    flags = "--methods ours=exact,puf --set rounds=2 --set mask=2 --sweep recovery=0,1 --seed 3"
    first = compare(*flags.split(), "--erase-random", 2, "--batch", 2, "--out", file.parent)
    moved = shutil.copytree(file.parent, tmp_path / "moved" / "out") / file.name
    shutil.move(table, tmp_path / "moved")
    again = as_json(main, moved)
    assert (first["differences"], again["differences"]) == (None, [])
    assert digests(again) == digests(first) and len(set(digests(first))) == 3
    assert (again["methods"], again["seeds"]) == (["ours", "puf"], [3])
    assert tomllib.loads(file.read_text())["methods"]["puf"]["settings"]["patient_rate"] == 5


def test_ids_and_conditions_are_in_no_file_and_are_asked_for(compare, as_json, file, capsys):
    where = ["--erase-where", "age > 61.37"]
    compare("--methods", "exact", "--erase", "patient-0007", *where, "--out", file.parent)
    for path in file.parent.rglob("*.*"):
        assert b"patient-0" not in path.read_bytes() and b"> 61.37" not in path.read_bytes()
    assert "--erase-file" in refusal(capsys, file, *where)
    assert "--erase-where" in refusal(capsys, file, "--erase", "patient-0007")
    assert as_json(main, file, "--erase", "patient-0007", *where)["differences"] == []
    others = "patient-0001,patient-0002,patient-0003"
    assert as_json(main, file, "--erase", others, *where, status=1)["differences"] == ["exact"]


def test_what_would_be_another_experiment_is_refused(compare, file, table, capsys):
    compare("--methods", "exact", "--erase-random", 1, "--out", file.parent)
    assert "--seeds would change" in refusal(capsys, file, "--seeds", 5)
    assert "name another folder" in refusal(capsys, file, "--out", file.parent)
    table.write_text(table.read_text().replace("patient-0003", "patient-9003"))
    assert "The data differ" in refusal(capsys, file)
    file.write_text("format = 2")
    assert "newer release" in refusal(capsys, file)
    file.write_text("seed = 2")
    assert "no experiment file" in refusal(capsys, file)


def test_python_objects_are_given_again(table, file):
    class Local(Exact):
        pass

    objects = {"data": pd.read_csv(table), "methods": [Local()]}
    api.compare(**objects, label="outcome", id="patient", site="site", seeds=1, batch=10).write(
        file.parent
    )
    with pytest.raises(InputError, match="leaves out --methods"):
        api.compare(objects["data"], experiment=file)
    assert api.compare(**objects, experiment=file).differences == []


def test_a_file_of_format_1_runs():
    """Its models' digests are one machine's, so only their names are checked."""
    result = api.compare(experiment=FORMAT_1)
    assert set(result.differences) <= {"ours shards=1", "ours shards=2"}
    assert result.runs["equals_retrain"].tolist() == [True, True]
    assert result.json()["results"][0]["method_settings"]["mask"] == 2
