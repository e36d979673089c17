"""Each doubt about a table is settled, or stops the command with the flags that answer it."""

import io
import json
import pickle
import shlex
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from pateraser_fl import InputError, ReadOptions, Schema, StopError, load_settings
from pateraser_fl.cli.main import main as pateraser
from pateraser_fl.data.ids import loose_id
from pateraser_fl.data.readers import text as text_reader
from pateraser_fl.data.reading import encode_rows
from simulations.run import main as run
from tests.data.clinic import changed, clinic, column, read, save, stops, text, with_column
from tests.data.test_file_forms import CELLS, assert_is_the_clinic, typed, workbook
from tests.data.test_other_programs import arff, written

ROWS = clinic(120)
ROLES = ["--label", "outcome", "--id", "patient_id"]


def cycled(name, values, rows=ROWS):
    return with_column(rows, name, lambda n: values[n % len(values)])


def saved(reading):
    return Schema.from_dict(reading.cohort.schema.to_dict())


def test_all_stops_come_at_once_with_a_command_whose_answers_are_saved(tmp_path, capsys):
    rows = cycled("Diagnose", ["250.01", "401.9", "428.0"] * 2 + ["584.9"])
    rows = cycled("pain, worst", ["1", "2", "3", "-9", "2"], rows)
    data = ["--data", str(save(tmp_path / "my clinic.csv", rows)), "--test-share", "0"]
    assert run([*data, *ROLES, "--out", str(tmp_path / "out")]) == 2
    error = capsys.readouterr().err
    assert "2 doubts" in error
    assert not (tmp_path / "out").exists()
    assert run(shlex.split(error.splitlines()[-1])[3:]) == 0
    settings = tmp_path / "out" / "settings.toml"
    assert load_settings(settings).schema.missing == ("pain, worst=-9",)
    assert run([*data, "--settings", str(settings)]) == 0


def test_from_python_a_stop_names_arguments_and_survives_a_pickle(tmp_path):
    with pytest.raises(StopError) as caught:
        read(tmp_path, cycled("pain", ["1", "2", "9", "1"]))
    message = str(pickle.loads(pickle.dumps(caught.value)))
    assert "missing=['pain=9']" in message
    assert "--" not in message


@pytest.mark.parametrize(
    ("values", "codes"),
    [
        ([1, 2, 2, 97, 98], "97, 98"),
        ([0, 1, 1, 0, 9], "9"),
        ([1, 2, 3, 4, 5, 8, 9], "8, 9"),
        ([*range(30, 70), *[999] * 10], "999"),
        ([*range(30, 70), *[555] * 10], "555"),
        ([*range(30, 70), *[-1] * 10], "-1"),
        ([*range(150, 190), *[0] * 10], "0"),
    ],
)
def test_codes_among_amounts_are_found_by_their_gap(tmp_path, values, codes):
    rows = cycled("x", list(map(str, values)))
    with stops(f"'x' is {codes} in"):
        read(tmp_path, rows)
    schema = saved(read(tmp_path, rows, as_is="x"))
    assert not read(tmp_path, rows, schema).findings


def test_counts_and_small_sites_that_differ_by_chance_are_no_finding(tmp_path):
    random = np.random.default_rng(0)
    rows = with_column(clinic(600), "centre", lambda n: f"c{n // 12}")
    for name in "abcdef":
        rows = with_column(rows, f"stays {name}", lambda n: str(random.poisson(1.5)))
        rows = with_column(rows, f"crp {name}", lambda n: f"{random.lognormal(2, 1.2):.1f}")
    assert not read(tmp_path, rows, site="centre").findings


def test_a_dash_means_the_same_alone_and_beside_a_plus(tmp_path):
    for values, expected in ((["+", "-"], 1), (["I", "II"], np.nan)):
        schema = saved(read(tmp_path, cycled("test", values)))
        for others in ([], ["+"], [values[0]]):
            later = cycled("test", ["", "-", *others], ROWS[: 2 + len(others)])
            options = ReadOptions(as_is="test")
            features = encode_rows(save(tmp_path / "later.csv", later), schema, options).features
            np.testing.assert_equal(features[0, -1], expected)


@pytest.mark.parametrize(
    ("name", "spell"),
    [
        ("patient_id", "K{}".format),
        ("mrn", str),
        ("Fall", "K41{:02}".format),
        ("p", "{:08x}f".format),
    ],
)
def test_ids_that_many_visits_share_are_no_feature_and_stop(tmp_path, name, spell):
    rows = with_column([row[1:] for row in ROWS], name, lambda n: spell((n - 1) // 10))
    with stops(f"--id {name}", "--row-numbers"):
        read(tmp_path, rows, id=None)
    assert read(tmp_path, rows, id=None, row_numbers=True).left_out == {name: "id-like"}


def test_an_unknown_outcome_is_no_label_now_or_later(tmp_path):
    rows = cycled("died", ["Yes", "No", "Unknown", "No", "Not collected"])
    assert read(tmp_path, rows, label="died").cohort.schema.classes == ("No", "Yes")
    first = read(tmp_path, rows, label="died", positive="Yes")
    assert first.cohort.schema.negative == ("No",)
    for reading in (first, read(tmp_path, rows, saved(first))):
        assert np.bincount(reading.cohort.labels).tolist() == [48, 24]
    lost = changed(rows, "died", lambda cell: "Lost", only=1)
    with stops("'Lost'", "--missing died=Lost"):
        read(tmp_path, lost, saved(first))
    with stops("'Lost'", "--missing died=Lost"):
        read(tmp_path, lost, label="died", positive="Yes")


@pytest.mark.parametrize("mark", ["Y", "x", "1"])
def test_a_mark_or_blank_is_a_zero_or_one(tmp_path, mark):
    rows = cycled("sepsis", ["", mark, "", ""])
    reading = read(tmp_path, rows)
    assert column(reading, "sepsis")[:4].tolist() == [1, 0, 0, 0]
    assert column(read(tmp_path, [rows[0], rows[2]], saved(reading)), "sepsis").tolist() == [0]


def test_what_a_file_declares_is_passed_on(tmp_path):
    frame = typed().assign(pain=np.arange(60) // 20 + 1.0, v=np.arange(60) % 7 * 300.0)
    frame.loc[0, "v"] = 9.9e11  # no calendar has this day
    how = {
        "variable_value_labels": {"pain": {1: "mild", 2: "", 3: "severe"}},
        "variable_format": {"v": "DATE11"},
    }
    spss = read(tmp_path, written(tmp_path, "SPSS", frame, **how))
    assert spss.cohort.schema.columns[-1].categories == ("2", "mild", "severe")
    stata = read(
        tmp_path, written(tmp_path, "Stata", frame, variable_format={"v": "%tdDD/NN/CCYY"})
    )
    assert spss.left_out == stata.left_out == {"v": "dates"}
    nominal = read(tmp_path, arff().replace("'sg' string", "'sg' {1.005,1.015,1.025}"))
    parquet = read(tmp_path, typed().astype({"sg": str}).astype({"sg": "category"}).to_parquet())
    for reading in (nominal, parquet):
        assert "sg=1.015" in reading.cohort.schema.feature_names


@pytest.mark.parametrize(
    ("values", "event"),
    [(["died", "well", "well"], "died"), (["1", "1", "0"], "1"), (["yes", "yes", "no"], "yes")],
)
def test_the_event_is_the_one_coded_so_or_else_the_rarer(tmp_path, values, event):
    schema = saved(read(tmp_path, cycled("y", values), label="y", drop="outcome"))
    assert schema.classes[schema.events[0]] == schema.event == event
    earlier = {key: value for key, value in schema.to_dict().items() if key != "event"}
    assert Schema.from_dict(earlier).events == (1,)


def test_predict_gives_the_risk_of_the_files_event_and_none_for_an_empty_row(tmp_path, capsys):
    frame = pd.read_csv(io.StringIO(text(ROWS)))
    frame["outcome"] = (frame["outcome"] == "survived").astype(int)  # the commoner is coded 1
    labels = {"outcome": {0: "home", 1: "admitted"}}
    save(tmp_path / "a.dta", written(tmp_path, "Stata", frame, variable_value_labels=labels))
    folder = str(tmp_path / "study")
    assert pateraser(["init", folder, "--data", str(tmp_path / "a.dta"), *ROLES, "--opt-in"]) == 0
    assert "outcome = admitted" in capsys.readouterr().out

    def predict(rows):
        return pateraser(
            ["predict", folder, "--json", "--data", str(save(tmp_path / "b.csv", rows))]
        )

    assert predict([*ROWS, ["999", *[""] * 9]]) == 0
    *lines, empty = json.loads(capsys.readouterr().out)["predictions"]
    first = lines[0]
    assert (first["outcome"], empty["risk"]) == ("admitted", None)
    assert sum(one["risk"] for one in lines) / len(lines) == pytest.approx(2 / 3, abs=0.05)
    assert first["events"] > first["voters"] / 2
    assert predict([[name.replace("age", "Alter") for name in ROWS[0]], ROWS[1]]) == 2
    assert "no column 'age' (it also has 'Alter')" in capsys.readouterr().err


def test_an_export_with_a_row_for_each_event_is_told_to_merge_them(tmp_path):
    baseline = [[*row[:-1], ""] for row in ROWS[1:]]
    follow_up = [[row[0], *[""] * 8, row[-1]] for row in ROWS[1:]]
    with stops("'age'", "merge them into one"):
        read(tmp_path, [ROWS[0], *baseline, *follow_up])


@pytest.mark.parametrize("merged", [True, False])
def test_a_header_of_two_rows_names_the_columns_from_both(tmp_path, merged):
    header = [
        ["patient_id", "Admission", "", "Day 3", "", "outcome"],
        ["", "sbp", "pulse", "sbp", "pulse", ""],
    ]
    content = header + [[row[0], *row[1:3], row[5], row[8], row[-1]] for row in ROWS[1:]]
    if merged:
        book = openpyxl.load_workbook(io.BytesIO(workbook(Data=content)))
        for cells in ("A1:A2", "B1:C1", "D1:E1", "F1:F2"):
            book.active.merge_cells(cells)
        book.save(tmp_path / "book.xlsx")
        content = (tmp_path / "book.xlsx").read_bytes()
    cohort = read(tmp_path, content).cohort
    names = ("Admission sbp", "Admission pulse", "Day 3 sbp", "Day 3 pulse")
    assert (cohort.schema.feature_names, len(cohort)) == (names, 120)


def test_a_strict_workbook_and_a_portable_file_are_read(tmp_path):
    out = io.BytesIO()
    usual = b"schemas.openxmlformats.org/spreadsheetml/2006"
    with zipfile.ZipFile(io.BytesIO(workbook(Data=CELLS))) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(usual, b"purl.oclc.org/ooxml/spreadsheetml"))
    assert_is_the_clinic(read(tmp_path, out.getvalue()))
    pyreadstat.write_por(typed()[["age", "outcome"]], str(tmp_path / "a.por"))
    portable = read(tmp_path, (tmp_path / "a.por").read_bytes(), id=None)
    assert column(portable, "AGE").tolist() == typed()["age"].tolist()


def test_a_file_that_unpacks_beyond_the_limit_is_refused_with_it(tmp_path, monkeypatch):
    zeros = pd.DataFrame({"outcome": np.zeros(100_000)})
    monkeypatch.setattr(text_reader, "MAX_BYTES", 20_000)
    for content in (workbook(Data=CELLS), zeros.to_parquet()):
        assert len(content) < 20_000
        with pytest.raises(InputError, match="GiB unpacked"):
            read(tmp_path, content)


@pytest.mark.slow
def test_a_cells_text_stays_in_the_terminal(tmp_path, capsys):
    rows = changed(ROWS, "weight", lambda cell: "ask Mrs K., HIV clinic", only=4)
    assert (
        run(["--data", str(save(tmp_path / "a.csv", rows)), *ROLES, "--out", str(tmp_path / "o")])
        == 0
    )
    assert "Mrs K." in capsys.readouterr().err
    assert b"line 5" in (tmp_path / "o" / "report.html").read_bytes()
    for path in (tmp_path / "o").iterdir():
        assert b"Mrs K." not in path.read_bytes()
        assert not path.stat().st_mode & 0o077


def test_a_row_number_erases_only_if_asked_for_or_unmistakable(tmp_path, capsys):
    def erase(rows, *flags):
        data = ["--data", str(save(tmp_path / "a.csv", rows)), "--label", "outcome", "--json"]
        return run([*data, "--test-share", "0", "--erase", "17", *flags])

    shifted = clinic(60, first=10)
    for flags in ([], ["--drop", "patient_id"], ["--features", "age"]):
        assert erase(shifted, *flags) == 2
        assert "--id patient_id" in capsys.readouterr().err
    assert erase(shifted, "--row-numbers") == erase([row[1:] for row in shifted]) == 0


@pytest.mark.parametrize(
    "spelling",
    [
        "1,017.00",
        "1.017,00",
        "1 017",
        "١٠١٧",
        "۱٬۰۱۷",
        "\u202a1017\u202c",
        "10\xad17",
        "10\u200c17",
    ],
)
def test_a_respelt_id_is_recognised(tmp_path, spelling):
    assert loose_id(spelling) == "1017" != loose_id("1,017.50")
    rows = changed(clinic(first=1000), "patient_id", lambda cell: spelling, only=1)
    with stops("'1017'", "--as-is patient_id"):
        read(tmp_path, rows)


def test_ids_outside_ascii_need_a_known_encoding(tmp_path):
    rows = changed([row[:7] + row[8:] for row in ROWS], "patient_id", "Иб{}".format)
    with stops("outside ASCII", "--encoding cp1251"):
        read(tmp_path, text(rows).encode("cp1251"))
    first = read(tmp_path, text(rows).encode("cp1251"), encoding="cp1251")
    assert read(tmp_path, rows, saved(first)).cohort.ids.tolist() == first.cohort.ids.tolist()


def test_ids_that_were_rounded_as_numbers_are_refused(tmp_path):
    cut = changed(CELLS, "patient_id", lambda cell: 4 * 10**15 + int(cell) // 10 * 10)
    floats = typed().assign(patient_id=np.arange(60) + 1e17)
    for content in (workbook(Data=cut), text(cut), floats.to_parquet()):
        with stops("rounded"):
            read(tmp_path, content)
    whole = changed(ROWS, "patient_id", lambda cell: str(4 * 10**15 + int(cell)))
    assert len(set(read(tmp_path, workbook(Data=whole)).cohort.ids)) == 120


def test_a_class_needs_as_many_patients_as_a_category(tmp_path):
    rows = with_column(ROWS, "dx", lambda n: "kuru" if n <= 12 else ["flu", "gout"][n % 2])
    assert "kuru" in read(tmp_path, rows, label="dx").cohort.schema.classes
    visits = changed(rows, "patient_id", lambda cell: str(max(int(cell), 12)))
    with stops("'kuru'", "--missing dx=kuru"):
        read(tmp_path, visits, label="dx")
