"""An ordinary file reads as its clean twin; an ambiguous one is refused by place."""

import bz2
import csv
import gzip
import io
import lzma
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from pateraser_fl import InputError, ReadOptions, read_cohort
from pateraser_fl.data.readers.text import decode
from tests.data.clinic import (
    FEATURES,
    HEADER,
    changed,
    clinic,
    column,
    read,
    save,
    text,
    warned,
    with_column,
)

ROWS = clinic()
CLEAN = text(ROWS)
DECIMALS = "weight sg excess"
GERMAN = changed(ROWS, DECIMALS, lambda cell: cell.replace(".", ","))


def typed(rows=ROWS):
    frame = pd.read_csv(io.StringIO(text(rows)), dtype={"patient_id": str})
    assert frame["weight"].dtype == float
    return frame


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append([None if cell != cell else cell for cell in row])
    book.save(out)
    return out.getvalue()


def zipped(content):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("export/clinic.csv", content)
    return out.getvalue()


def one(name, change):
    return changed(ROWS, name, change, only=1)


def blank_as(marker):
    return changed(ROWS, "weight", lambda cell: cell or marker)


def grouped(rows, mark):
    return changed(rows, "platelets", lambda cell: f"{int(cell):,}".replace(",", mark))


CELLS = [HEADER, *typed().to_numpy().tolist()]
TWINS = {
    **{f"separator {mark!r}": text(ROWS, mark) for mark in ";\t|"},
    **{f"line end {end!r}": text(ROWS, end=end) for end in ("\r\n", "\r", "\r\r\n")},
    **{
        name: CLEAN.encode(name)
        for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")
    },
    **{
        f"missing as {mark}": blank_as(mark)
        for mark in ("NA", "N/A", "?", ".", "NULL", "#N/A", "-", "unknown")
    },
    **{f"thousands {mark!r}": grouped(ROWS, mark) for mark in (",", "'", "\u00a0")},
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zip": zipped(CLEAN),
    "parquet": typed().to_parquet(),
    "parquet with the ids as index": typed().set_index("patient_id").to_parquet(),
    "workbook": workbook(Data=CELLS),
    "workbook with title and code book": workbook(
        Codes=[["column", "meaning"], *([name, "text"] for name in HEADER)],
        Data=[["Registry"], [], *([None, *row] for row in CELLS)],
    ),
    "workbook of text with thousands points": workbook(Data=grouped(GERMAN, ".")),
    "workbook of numbers and decimal commas": workbook(
        Data=changed(CELLS, "excess", lambda x: str(x).replace(".", ","))
    ),
    "decimal commas": text(GERMAN, ";"),
    "quoted decimal commas": text(GERMAN),
    "decimal commas and thousands points": text(grouped(GERMAN, "."), ";"),
    "Excel's Unicode text": text(GERMAN, "\t", "\r\n").encode("utf-16"),
    "single quotes": text(GERMAN, quotechar="'", quoting=csv.QUOTE_ALL),
    "each line saved as one cell": text([[line] for line in text(GERMAN).splitlines()]),
    "backslashes before quotes": text(
        with_column(ROWS, "note", lambda n: f'said "fine", on day {n}'),
        quoting=csv.QUOTE_ALL,
        escapechar="\\",
        doublequote=False,
    ),
    "zeros guarded by a formula": changed(ROWS, "patient_id age", lambda cell: f'="{cell}"'),
    "empty last cells left out": text(
        with_column(ROWS, "note", lambda n: f"seen on day {n}" * (n % 2))
    ).replace(",\n", "\n"),
    "export details that name columns": "Outcome,death,Patient ID,random\n\n" + CLEAN,
    "a limit in words": one("age", lambda cell: cell + " or older"),
    "phone numbers": with_column(ROWS, "Phone", lambda n: f"555 {100 + n} 200"),
    "sep line": "sep=;\n" + text(ROWS, ";"),
    "all quoted": text(ROWS, quoting=csv.QUOTE_ALL),
    "spaces around cells": text([[f" {cell}\t" for cell in row] for row in ROWS]),
    "R's write.csv": text([[str(number or ""), *row] for number, row in enumerate(blank_as("NA"))]),
    "R's write.table": text(
        [HEADER, *([str(number), *row] for number, row in enumerate(blank_as("NA")[1:]))], " "
    ),
    "pandas, twice": typed().rename_axis("Unnamed: 0").reset_index().to_csv(),
    "NumPy's header": "# " + CLEAN,
    "titles": "Registry export, 2024\nWard;all\n\n" + CLEAN,
    "group names above the header": [["Patient", "", "Labs", *[""] * 6, "Outcome"], *ROWS],
    "units under the header": [
        HEADER,
        ["", "years", "kg", "/µL", "", "mmol/L", "", "", "", ""],
        *ROWS[1:],
    ],
    "empty rows and columns": [[], *(["", *row[:3], "", *row[3:], ""] for row in ROWS), [""] * 13],
    "totals and a footnote": CLEAN + "Total,3400,,,,,,,30,\n\nSource: the registry\n",
    "two exports joined": [*ROWS[:30], HEADER, *ROWS[30:]],
    "no last line end": CLEAN.rstrip(),
    "DOS end mark": CLEAN + "\x1a",
    "header in capitals": [[name.upper() for name in HEADER], *ROWS[1:]],
    "header as words": [[name.replace("_", " ").title() for name in HEADER], *ROWS[1:]],
    "letter case in cells": one("sex ward outcome", str.swapcase),
    "a full stop after a word": one("ward outcome", lambda cell: cell + "."),
    "full-width letters": one(
        "age sex outcome", lambda cell: "".join(chr(ord(c) + 0xFEE0) for c in cell)
    ),
    "separate accents": changed(ROWS, "ward", lambda cell: cell.replace("é", "e\u0301"), only=3),
    "1.0 for 1": changed(ROWS, "age smoker", lambda cell: cell + ".0"),
    "TRUE for 1": changed(ROWS, "smoker", lambda cell: str(cell == "1").upper()),
    "a limit": one("age", lambda cell: "> " + cell),
    "a stray full stop": one("weight", lambda cell: cell + "."),
    "exponents": changed(ROWS, "platelets", lambda cell: f"{int(cell):.5E}"),
    "typographic minus": changed(ROWS, "excess", lambda cell: cell.replace("-", "−")),
    "a unit in each cell": changed(ROWS, "weight", lambda cell: cell and cell + " kg"),
    "a note over two lines": with_column(
        ROWS, "note", lambda n: f"seen {n}\na, b, c, d, e, f, g, h, i, j, k"
    ),
    "dates": with_column(ROWS, "seen", lambda n: f"{n % 28 + 1}.01.2024"),
    "dates as day numbers": with_column(ROWS, "admitted", lambda n: str(45000 + n % 40)),
    "dates as 20240131": with_column(ROWS, "seen", lambda n: str(20240101 + n % 28)),
}


def assert_is_the_clinic(reading):
    """Against pandas' reading of the clean file."""
    frame, cohort = typed(), reading.cohort
    expected = pd.get_dummies(frame[HEADER[1:-1]], prefix_sep="=")[list(FEATURES)]
    assert [name.casefold() for name in cohort.schema.feature_names] == [
        name.casefold() for name in FEATURES
    ]
    np.testing.assert_array_equal(cohort.features, expected.to_numpy(float))
    assert cohort.schema.binary.tolist() == [False] * 5 + [True] * 5
    assert cohort.ids.tolist() == frame["patient_id"].tolist()
    assert [cohort.schema.classes[at] for at in cohort.labels] == frame["outcome"].tolist()
    assert reading.rows_read == len(frame)


def test_the_clean_file_reads_without_a_warning(tmp_path):
    reading = read(tmp_path, CLEAN)
    assert_is_the_clinic(reading)
    assert (reading.warnings, reading.left_out) == ((), {})


def test_the_twin_check_notices_one_changed_cell(tmp_path):
    with pytest.raises(AssertionError):
        assert_is_the_clinic(read(tmp_path, one("age", lambda cell: "88")))


@pytest.mark.parametrize("form", TWINS)
def test_an_ordinary_file_reads_as_its_clean_twin(tmp_path, form):
    assert_is_the_clinic(read(tmp_path, TWINS[form]))


ONLY_DOUBTS = [[row[0], row[4], row[-1]] for row in ROWS]
REFUSED = {
    "a garbled number": (
        one("weight", lambda cell: "about 68"),
        "line 2, column 'weight'.*\n.*missing=",
    ),
    "a power of ten": (one("platelets", lambda cell: "10⁵"), "line 2, column 'platelets'"),
    "a second unit": (
        one("weight", lambda cell: "150 lb"),
        "line 2, column 'weight'.*write all alike",
    ),
    "1.025 among semicolons": (text(ONLY_DOUBTS, ";"), "line 2, column 'sg'.*\n.*decimal="),
    "a cut-off row": (CLEAN[:-25], "line 61, has . cells where the header has 10"),
    "an unquoted decimal comma": (CLEAN.replace("1.005", "1,005", 1), "has 11 cells.*quotes"),
    "an unquoted comma in every row": (CLEAN.replace(",1.0", ",1,0"), "line 2, has 11 cells"),
    "an open quote": (CLEAN.replace(",Cardiology", ',"Cardiology', 1), "line 2, opens a quote"),
    "stray quotes in two rows": (
        CLEAN.replace(",Cardiology", ',"Cardiology', 2),
        "line 2, opens a quote",
    ),
    "no id": (one("patient_id", lambda cell: ""), "line 2, column 'patient_id'.*id is missing"),
    "a rounded id": (one("patient_id", lambda cell: "1.23457E+11"), "line 2.*rounded"),
    "two label columns": (with_column(ROWS, "Outcome", str), "several columns named 'outcome'"),
    "no header": (text(ROWS[1:]), "no header.*--columns"),
    "no rows": (text(ROWS[:1]), "no rows"),
    "empty": ("", "is empty"),
    "another code page": (CLEAN.replace("Médecine", "Ťažký").encode("cp1250"), "--encoding"),
    "cut-off gzip": (TWINS["gzip"][:-20], "damaged"),
    "cut-off workbook": (TWINS["workbook"][:-20], "damaged"),
    "cut-off Parquet": (TWINS["parquet"][:-20], "damaged"),
    "old workbook": (b"\xd0\xcf\x11\xe0" + bytes(99), r"\.xls"),
    "binary": (bytes(range(1, 128)) * 9, "not a table"),
    "web page": ("<html><table>", "markup"),
    "two sheets": (workbook(A=CELLS, B=CELLS), "'A', 'B'.*\n.*sheet="),
    "a formula never calculated": (
        workbook(A=changed(CELLS, "age", lambda cell: "=1+1")),
        "cell B2",
    ),
}


@pytest.mark.parametrize("form", REFUSED)
def test_an_ambiguous_or_broken_file_is_refused_by_place(tmp_path, form):
    content, message = REFUSED[form]
    with pytest.raises(InputError, match=f"clinic.csv.*{message}"):
        read(tmp_path, content)


@pytest.mark.parametrize(
    ("form", "words"),
    [
        ("titles", "2 lines above the header"),
        ("totals and a footnote", "2 lines of totals"),
        ("two exports joined", "1 line repeating the header"),
        ("empty last cells left out", "30 lines are shorter"),
        ("R's write.table", "one cell more"),
        ("a limit", "line 2"),
        ("missing as unknown", "6 of 60"),
        ("cp1252", "Windows-1252"),
        ("utf-16-be", "utf-16-le"),
    ],
)
def test_what_is_skipped_or_assumed_is_said(tmp_path, form, words):
    assert warned(read(tmp_path, TWINS[form]), words)


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (text(ROWS[1:]), {"columns": HEADER}),
        (CLEAN, {"columns": HEADER}),
        (text(ROWS, "~"), {"separator": "~"}),
        (CLEAN.encode("mac-roman"), {"encoding": "mac-roman"}),
        (workbook(A=CELLS[:20], B=CELLS), {"sheet": "b"}),
        (workbook(A=CELLS), {"decimal": ","}),
    ],
    ids=[
        "columns",
        "columns and a header",
        "separator",
        "encoding",
        "sheet",
        "decimal spares typed cells",
    ],
)
def test_an_option_settles_the_form(tmp_path, content, options):
    assert_is_the_clinic(read(tmp_path, content, **options))


@pytest.mark.parametrize(("mark", "least"), [(".", 1.005), (",", 1005)])
def test_the_decimal_option_settles_a_doubtful_number(tmp_path, mark, least):
    assert column(read(tmp_path, text(ONLY_DOUBTS, ";"), decimal=mark), "sg").min() == least


def test_a_remark_among_numbers_is_missing_and_named(tmp_path):
    reading = read(tmp_path, one("excess", lambda cell: "haemolysed"))
    assert np.flatnonzero(np.isnan(column(reading, "excess"))).tolist() == [0]
    assert warned(reading, "line 2", "column 'excess'", "'haemolysed'", "1 of 60")


def test_a_repeated_column_name_is_numbered(tmp_path):
    reading = read(tmp_path, with_column(ROWS, "Age", lambda n: str(n % 7)))
    assert (column(reading, "age")[0], column(reading, "Age (2)")[0]) == (89, 1)
    assert warned(reading, "'Age (2)'")


@pytest.mark.parametrize(
    ("form", "module", "extra"),
    [("workbook", "openpyxl", "excel"), ("parquet", "pyarrow", "parquet")],
)
def test_a_missing_extra_names_its_install_command(tmp_path, monkeypatch, form, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"pip install .*\[{extra}\]"):
        read(tmp_path, TWINS[form])


def test_a_folder_or_no_file_is_refused(tmp_path):
    twice = [save(tmp_path / "a.csv", CLEAN)] * 2
    for paths, message in (
        (tmp_path, "directory"),
        (tmp_path / "no.csv", "No such file"),
        (twice, "twice"),
    ):
        with pytest.raises(InputError, match=message):
            read_cohort(paths, ReadOptions(label="outcome"))


def test_a_first_column_whose_name_looks_like_a_tag_is_a_column(tmp_path):
    rows = [row[-1:] + row[:-1] for row in with_column(ROWS, "<b>days</b>", lambda at: str(at % 7))]
    assert "<b>days</b>" in read(tmp_path, text(rows)).cohort.schema.feature_names


@pytest.mark.parametrize(
    ("word", "encoding", "option"),
    [
        ("α", "utf-8", None),
        ("−1 ≥", "utf-8-sig", None),
        ("内科", "utf-16", None),
        ("Терапия", "utf-16-le", "utf-16-le"),
        ("内科", "gbk", "gbk"),
        ("×10³/µL", "utf-8", None),
        ("°C", "utf-8", None),
        ("×10³/µL", "cp1252", None),
        ("Łódź", "cp1250", "cp1250"),
        ("ÄÖÜ≥", "utf-8", "cp1250"),
    ],
)
def test_short_text_full_of_symbols_is_decoded_exactly(word, encoding, option):
    for content in (f"id,{word}\naB,2\r\nYes,{word}\r\n", f"{word}\n"):
        assert decode(content.encode(encoding), "a.csv", option).text == content


def test_a_code_page_that_passes_for_windows_1252_is_warned_of(tmp_path):
    content = CLEAN.replace("Médecine", "Терапия").encode("cp1251")
    assert warned(read(tmp_path, content), "Windows-1252", "encoding")
    assert (
        "ward=Терапия interne"
        in read(tmp_path, content, encoding="cp1251").cohort.schema.feature_names
    )


def test_a_workbook_gives_ids_and_merged_cells_as_it_shows_them(tmp_path):
    book, out = openpyxl.load_workbook(io.BytesIO(workbook(Data=CELLS))), io.BytesIO()
    book.active["A2"], book.active["A2"].number_format = 7, "00000"
    book.active.merge_cells("A2:A3")
    book.save(out)
    assert read(tmp_path, out.getvalue(), as_is="patient_id").cohort.ids[:3].tolist() == [
        "00007",
        "00007",
        ROWS[3][0],
    ]


def test_a_formula_whose_saved_result_is_empty_text_is_an_empty_cell(tmp_path):
    content = workbook(Data=[[*HEADER, "check"], [*CELLS[1], '=""'], *CELLS[2:]])
    out = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(out, "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(b'<c r="K2">', b'<c r="K2" t="str">'))
    assert_is_the_clinic(read(tmp_path, out.getvalue()))
