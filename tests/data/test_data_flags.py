"""The data flags and the account of what was understood, through `simulations.run`."""

import json

import pytest

from pateraser_fl import load_model
from simulations.run import main
from tests.data.clinic import HEADER, changed, clinic, save, text, with_column

ROLES = ["--label", "outcome", "--id", "patient_id"]
HEART = "age,sex,cp,trestbps,chol,fbs,restecg,thalach,exang,oldpeak,slope,ca,thal,num"


@pytest.fixture
def run(capsys):
    def result(*flags):
        assert main([*map(str, flags), "--json", "--test-share", "0"]) == 0
        return json.loads(capsys.readouterr().out)

    return result


def test_a_messy_file_gives_the_model_of_its_clean_twin(tmp_path, run):
    rows = clinic()
    messy = changed(rows, "weight sg excess", lambda cell: cell.replace(".", ",") or "-999")[:0:-1]
    clean = run("--data", save(tmp_path / "clean.csv", rows), *ROLES)
    flags = [
        "--columns",
        ",".join(HEADER),
        "--missing",
        "-999",
        "--separator",
        "tab",
        "--decimal",
        "comma",
    ]
    path = save(tmp_path / "messy.txt", text(messy, "\t").encode("cp850"))
    assert (
        run("--data", path, *ROLES, *flags, "--encoding", "cp850")["model_sha256"]
        == clean["model_sha256"]
    )


def test_what_was_understood_is_printed_and_in_the_json(tmp_path, run, capsys):
    rows = with_column(
        changed(clinic(), "ward", lambda cell: "[red]", only=1), "[b]study", lambda n: "A"
    )
    flags = ["--data", str(save(tmp_path / "clinic.csv", rows)), *ROLES]
    facts = run(*flags)["understood"]
    assert facts["classes"] == {"died": 20, "survived": 40}
    assert facts["columns"][1] == {"name": "weight", "kind": "number", "missing": 0.1}
    assert facts["columns"][6]["other"] == pytest.approx(1 / 60)
    main(flags)
    printed = " ".join(capsys.readouterr().out.split())
    for words in ("weight number 10.0%", "sex category 'F', 'M'", "Left out, constant: '[b]study'"):
        assert words in printed


def test_a_name_with_a_comma_goes_in_quotes_and_ranges_are_saved(tmp_path, run):
    path = save(
        tmp_path / "clinic.csv", with_column(clinic(), "Height, cm", lambda n: str(150 + n % 30))
    )
    run(
        "--data",
        path,
        *ROLES,
        "--features",
        '"Height, cm",excess',
        "--range",
        "excess=-9:9",
        "--out",
        tmp_path,
    )
    columns = load_model(tmp_path).schema.columns
    assert [(one.name, one.range) for one in columns] == [("excess", (-9, 9)), ("Height, cm", None)]


def test_a_patient_at_two_sites_is_erased_at_both_from_a_file(tmp_path, run):
    def files(folder, skip):
        rows = [[row for row in clinic(seed=seed) if row[0] != skip] for seed in (0, 1)]
        return [save(tmp_path / folder / f"site{at}.csv", one) for at, one in enumerate(rows)]

    flags, ids = [*ROLES, "--shared-ids"], save(tmp_path / "ids.txt", "patient_id\r\n007\r\n")
    erased = run(
        "--data", *files("all", None), *flags, "--erase-file", ids, "--out", tmp_path / "out"
    )
    assert [one["clients_contacted"] for one in erased["erasures"]] == [2]
    fresh = run("--data", *files("less", "007"), "--settings", tmp_path / "out" / "settings.toml")
    assert erased["model_sha256"] == fresh["model_sha256"]


@pytest.mark.parametrize(
    "flags", [["--range", "age=1"], ["--range", "age=9:1"], ["--decimal", "x"], ["--sheet", "A"]]
)
def test_a_bad_data_flag_is_one_line_and_status_2(flags, tmp_path, capsys):
    data = (
        []
        if "--sheet" in flags
        else ["--data", str(save(tmp_path / "clinic.csv", clinic())), *ROLES]
    )
    assert main([*data, *flags]) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.slow
def test_the_kidney_table_has_two_classes(real_table, run):
    facts = run("--data", real_table("kidney.csv"), "--label", "classification", "--id", "id")[
        "understood"
    ]
    assert facts["classes"] == {"ckd": 250, "notckd": 150}
    assert sum(one["kind"] == "number" for one in facts["columns"]) == 14


@pytest.mark.slow
def test_the_four_hospitals_are_four_sites(real_table, run, capsys):
    flags = [
        "--data",
        *real_table("four-hospitals").glob("*.data"),
        "--columns",
        HEART,
        "--label",
        "num",
    ]
    assert main(list(map(str, flags))) == 2
    assert "--missing chol=0" in capsys.readouterr().err
    result = run(*flags, "--positive", ">0", "--missing", "chol=0")
    assert (result["rows"], len(result["sites"]), result["warnings"]) == (920, 4, [])
    assert result["understood"]["classes"] == {"negative": 411, "positive": 509}


@pytest.mark.slow
def test_a_patient_with_40_admissions_is_erased_through_one_client(real_table, run):
    path = real_table("readmissions.csv.gz")
    result = run(
        "--data", path, "--label", "readmitted", "--id", "patient_nbr", "--erase", "88785891"
    )
    assert result["equals_retrain"] is True
    assert [one["clients_contacted"] for one in result["erasures"]] == [1]
    left_out = {"encounter_id": "id-like", "examide": "constant", "citoglipton": "constant"}
    assert result["understood"]["left_out"] == left_out
