"""The files of statistics programs, older spreadsheets and data portals."""

import csv
import io
import re
import sys
import zipfile
from datetime import date

import numpy as np
import pandas as pd
import pyarrow
import pyarrow.parquet
import pyreadstat
import pytest
import xlwt

from pateraser_fl import InputError
from tests.cohorts import digest, trained
from tests.data.clinic import HEADER, changed, column, read, text, warned
from tests.data.test_file_forms import CELLS, CLEAN, ROWS, assert_is_the_clinic, typed, workbook

WRITERS = {
    "Stata": pyreadstat.write_dta,
    "SPSS": pyreadstat.write_sav,
    "SAS transport": pyreadstat.write_xport,
}


def written(folder, program, frame, **how):
    WRITERS[program](frame, str(folder / "written"), **how)
    return (folder / "written").read_bytes()


def old_workbook():
    book, out = xlwt.Workbook(), io.BytesIO()
    sheet = book.add_sheet("Data")
    for row, cells in enumerate(CELLS):
        for at, cell in enumerate(cells):
            sheet.write(row, at, cell if cell == cell else None)
    book.save(out)
    return out.getvalue()


def open_document():
    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string"><text:p>{value}</text:p></table:table-cell>'
        number = f'office:value-type="float" office:value="{value}"' if value == value else ""
        return f"<table:table-cell {number}/>"

    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in CELLS)
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        archive.writestr("content.xml", f'<table:table table:name="Data">{rows}</table:table>')
    return out.getvalue()


def arff(end="\n"):
    head = [
        "% A clinic, 2024",
        "@RELATION clinic",
        *(f"@attribute '{name}' string" for name in HEADER),
        "@DATA",
    ]
    rows = [
        ",".join(f"'{cell}'" if " " in cell else cell or "?" for cell in row) for row in ROWS[1:]
    ]
    return end.join([*head, *rows[:9], "% checked, twice", *rows[9:], "%"])


def test_every_format_gives_the_same_model(tmp_path):
    forms = [written(tmp_path, program, typed()) for program in WRITERS]
    forms += [
        workbook(Data=CELLS),
        old_workbook(),
        open_document(),
        typed().to_parquet(),
        arff(),
        arff("\r\n"),
    ]
    expected = digest(trained(read(tmp_path, CLEAN).cohort))
    for content in forms:
        reading = read(tmp_path, content)
        assert_is_the_clinic(reading)
        assert (digest(trained(reading.cohort)), reading.warnings) == (expected, ())


@pytest.mark.parametrize(
    ("program", "gap", "missing"),
    [
        ("SPSS", -9.0, {"missing_ranges": {"weight": [-9]}}),
        ("Stata", "r", {"missing_user_values": {"weight": ["r"]}}),
    ],
)
def test_value_labels_and_missing_codes_are_applied(tmp_path, program, gap, missing):
    frame = typed()
    frame["sex"] = frame["sex"].map({"M": 1, "F": 2})
    frame["weight"] = [gap if np.isnan(value) else value for value in frame["weight"]]
    labels = {"sex": {1: "M", 2: "F"}, "age": {89: "89 or older"}}
    reading = read(
        tmp_path, written(tmp_path, program, frame, variable_value_labels=labels, **missing)
    )
    assert_is_the_clinic(reading)
    assert warned(reading, "'age'", "89 or older")


@pytest.mark.parametrize("program", ["Stata", "SPSS"])
def test_options_and_saved_schemas_may_name_codes_or_labels(tmp_path, program):
    at = np.arange(60)
    frame = pd.DataFrame({"patient_id": at, "outcome": at % 3, "smoker": at % 4, "pain": at % 11})
    labels = {
        "patient_id": dict.fromkeys(range(60), "Ann Vorlund"),
        "outcome": {0: "well", 1: "ill", 2: "dead"},
        "smoker": {0: "no", 1: "other", 2: "Other", 3: "refused"},
        "pain": {0: "no pain", 10: "worst"},
    }
    content = written(tmp_path, program, frame, variable_value_labels=labels)
    for positive in (">0", ("1", "2"), ("ill", "dead")):
        cohort = read(tmp_path, content, positive=positive, missing="smoker=3").cohort
        assert cohort.ids.tolist() == list(map(str, at))
        assert cohort.labels.tolist() == (at % 3 > 0).tolist()
        assert cohort.schema.columns[0].categories == ("no", "other (1)", "Other (2)")
        assert np.isnan(cohort.features[:, 0]).sum() == 15
    # Here each pain has a label, and one smoker has none.
    later = written(
        tmp_path, program, frame[::10][:2].assign(smoker=[0, 7]), variable_value_labels=labels
    )
    assert read(tmp_path, later, cohort.schema).cohort.features.tolist() == [
        [1, 0, 0, 0],
        [0, 0, 0, 10],
    ]
    labels["patient_id"] = {n: f"P{n}" for n in range(60)}
    encoded = written(tmp_path, program, frame, variable_value_labels=labels)
    assert read(tmp_path, encoded).cohort.ids[7] == "P7"


@pytest.mark.parametrize("version", [114, 118])
def test_statas_short_floats_are_the_numbers_that_it_shows(tmp_path, version):
    frame, out = typed().astype({"weight": "float32"}), io.BytesIO()
    frame.to_stata(out, write_index=False, version=version)
    np.testing.assert_array_equal(
        column(read(tmp_path, out.getvalue()), "weight"), typed()["weight"]
    )


@pytest.mark.parametrize("program", WRITERS)
def test_a_cut_off_file_or_a_missing_extra_is_refused(tmp_path, monkeypatch, program):
    content = written(tmp_path, program, typed())
    with pytest.raises(InputError, match=f"no readable {program} file"):
        read(tmp_path, content[:-501])
    monkeypatch.setitem(sys.modules, "pyreadstat", None)
    with pytest.raises(InputError, match=r"pip install .*\[stats\]"):
        read(tmp_path, content)


def test_parquet_is_read_without_the_package_that_typed_its_dates(tmp_path):
    table = pyarrow.Table.from_pandas(
        typed().assign(seen=[date(2024, 1, 1 + n % 28) for n in range(60)])
    )
    notes = table.schema.metadata[b"pandas"].replace(
        b'"date", "numpy_type": "object"', b'"date", "numpy_type": "dbdate"'
    )
    assert b"dbdate" in notes
    pyarrow.parquet.write_table(
        table.replace_schema_metadata({"pandas": notes}), out := io.BytesIO()
    )
    assert read(tmp_path, out.getvalue()).left_out == {"seen": "dates"}


def test_parquet_keeps_ids_that_are_a_range_index(tmp_path):
    frame = typed().drop(columns="patient_id").set_axis(pd.RangeIndex(5, 65, name="patient_id"))
    assert read(tmp_path, frame.to_parquet()).cohort.ids[:2].tolist() == ["5", "6"]


@pytest.mark.parametrize(
    ("result", "flag", "refused"), [(0, 1, True), (2, 1, False), (0, 0, False)]
)
def test_zeros_that_stand_in_for_a_formulas_result_are_refused(tmp_path, result, flag, refused):
    content, out = (
        workbook(Data=changed(CELLS, "excess", lambda cell: "=1+1", only=1)),
        io.BytesIO(),
    )
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            part = re.sub(
                r"</f><v ?/>|</f><v></v>", f"</f><v>{result}</v>", old.read(name).decode()
            )
            new.writestr(name, part.replace('fullCalcOnLoad="1"', f'fullCalcOnLoad="{flag}"'))
    if refused:
        with pytest.raises(InputError, match=r"cell F2.*never calculated"):
            read(tmp_path, out.getvalue())
    else:
        assert column(read(tmp_path, out.getvalue()), "excess")[0] == result


def test_a_column_of_uncalculated_zeros_is_refused_beside_a_calculated_one(tmp_path):
    cells = changed(CELLS, "excess", lambda cell: "=1+1", only=1)
    content = workbook(Data=[[*cells[0], "check"], [*cells[1], "=2+2"], *cells[2:]])
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            part = re.sub(r"</f>(<v ?/>|<v></v>)", "</f><v>0</v>", old.read(name).decode())
            new.writestr(name, part.replace("2+2</f><v>0", "2+2</f><v>4"))
    with pytest.raises(InputError, match=r"cell F2.*never calculated"):
        read(tmp_path, out.getvalue())


def test_r_row_names_among_commas_with_padded_numbers(tmp_path):
    rows = [
        [str(2 * at + 1), *(cell and cell.rjust(8) for cell in row)]
        for at, row in enumerate(ROWS[1:])
    ]
    assert_is_the_clinic(read(tmp_path, [HEADER, *rows]))


def test_r_row_names_that_are_words(tmp_path):
    rows = [[f"case {60 - at}", *row] for at, row in enumerate(CELLS[1:])]
    assert_is_the_clinic(read(tmp_path, text([HEADER, *rows], "\t", quoting=csv.QUOTE_NONNUMERIC)))


DESCRIBED = [["#" + HEADER[0], *HEADER[1:]], ["#STRING", *["NUMBER"] * 9], ["#1", *["1"] * 9]]
REFERENCES = [[f"{name}_2" for name in HEADER], [f"REF:{at}" for at in range(10)]]


@pytest.mark.parametrize(
    "rows",
    [
        [*DESCRIBED, *ROWS],
        [*DESCRIBED[:1], *ROWS],
        [HEADER, *REFERENCES, *ROWS[1:]],
        [HEADER, ["int"] * 10, ["meta", *[""] * 8, "class"], *ROWS[1:]],
        [HEADER, ["[unit]"] * 10, *ROWS[1:]],
        [HEADER, list(range(1, 11)), *ROWS[1:]],
    ],
)
def test_further_header_lines_are_no_patients(tmp_path, rows):
    reading = read(tmp_path, text(rows, "\t"))
    assert_is_the_clinic(reading)
    assert warned(reading, "skipped", "the header")


def test_first_patients_without_any_number_are_no_header(tmp_path):
    unmeasured = [[name, "refused", *["absent"] * 4, "F", "", "", "died"] for name in ("a", "b")]
    assert len(read(tmp_path, [HEADER, *unmeasured, *ROWS[1:]]).cohort.ids) == 62


def test_skip_rows_settles_a_header_and_loses_no_patient_of_a_later_file(tmp_path):
    odd = [HEADER, list("1234567890"), *ROWS]
    for content in ('"Export\n' + text(odd), workbook(Data=[["Export"], *odd])):
        reading = read(tmp_path, content, skip_rows=3)
        assert_is_the_clinic(reading)
        assert not reading.warnings
    assert_is_the_clinic(read(tmp_path, odd, skip_rows=3, columns=HEADER))
    with pytest.raises(InputError, match=r"no header on line 4.*--skip-rows"):
        read(tmp_path, CLEAN, reading.cohort.schema)
    assert_is_the_clinic(read(tmp_path, CLEAN, reading.cohort.schema, skip_rows=0))
