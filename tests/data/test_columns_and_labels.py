"""What is inferred from a table, what the user is told, and the limits."""

import numpy as np
import pytest

from pateraser_fl import InputError
from pateraser_fl.data import features, schema
from pateraser_fl.data.ids import read_ids
from tests.cohorts import digest, trained
from tests.data.clinic import changed, clinic, column, read, save, stops, warned, with_column

ROWS = clinic(120)


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("study", lambda n: "A", "constant"),
        ("dose", lambda n: "5.0" if n % 2 else "5", "constant"),
        ("spare", lambda n: "NA", "empty"),
        ("encounterId", lambda n: str(n * 7919), "id-like"),
        ("obs", str, "id-like"),
        ("subject", lambda n: str(n // 2), "id-like"),
        ("sample", lambda n: f"S-{n}", "id-like"),
        ("seen", lambda n: f"2024-01-{n % 3 + 1:02d} 10:00", "dates"),
        ("note", lambda n: f"seen by team {n}", "free text"),
        ("", str, "no name"),
    ],
)
def test_a_column_that_is_no_feature_is_left_out_with_its_reason(tmp_path, name, value, reason):
    [found] = read(tmp_path, with_column(ROWS, name, value)).left_out.values()
    assert found.startswith(reason)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("test", ["None", ">7", ">8"]),
        ("dipstick", ["+", "-"]),
        ("band", ["<40", "40-59", ">=60"]),
        ("stage", ["1", "2a", "2b"]),
        ("grade", ["1", "2", "anaplastic", "mixed", "other"]),
        ("admission_type_id", ["1", "2", "6"]),
    ],
)
def test_values_that_resemble_numbers_or_gaps_can_be_categories(tmp_path, name, values):
    reading = read(tmp_path, with_column(ROWS, name, lambda n: values[n % 5 % len(values)]))
    assert sorted(reading.cohort.schema.columns[-1].categories) == sorted(values)
    assert column(reading, f"{name}={values[1]}")[:2].tolist() == [1, 0]


def test_a_column_with_many_non_numbers_stops(tmp_path):
    rows = with_column(ROWS, "ticket", lambda n: f"A/5 {n}" if n % 4 == 0 else str(n))
    with stops("line 5, column 'ticket'", "30 cells", "--drop ticket"):
        read(tmp_path, rows)


def test_a_category_is_named_only_if_ten_patients_share_it(tmp_path):
    rows = with_column(ROWS, "job", lambda n: "pilot" if n <= 12 else "nurse")
    assert read(tmp_path, rows).cohort.schema.columns[-1].categories == ("nurse", "pilot")
    twice = changed(rows, "patient_id", lambda cell: str(int(cell) // 2))
    assert read(tmp_path, twice).cohort.schema.columns[-1].categories == ("nurse",)


def test_an_unseen_category_is_other_and_an_empty_one_is_missing(tmp_path):
    schema = read(tmp_path, ROWS).cohort.schema
    later = changed(changed(ROWS, "sex", lambda cell: "X", only=1), "sex", lambda cell: "", only=2)
    np.testing.assert_array_equal(
        read(tmp_path, later, schema).cohort.features[:2, 5:7], [[0, 0], [np.nan] * 2]
    )


def test_a_shuffled_copy_gives_the_same_schema_and_model(tmp_path):
    # Ties for 40 places.
    rows = with_column(clinic(600), "drug", lambda n: f"{'dD'[n // 50 % 2]}rug {n % 50}")
    copy = [rows[0], *(rows[at + 1] for at in np.random.default_rng(0).permutation(600))]
    first, second, shorter = (read(tmp_path, one).cohort for one in (rows, copy, rows[:-1]))
    assert len(first.schema.columns[-1].categories) == 40
    assert first.schema == second.schema
    assert digest(trained(first)) == digest(trained(second)) != digest(trained(shorter))


def test_features_drop_and_categories_choose_the_columns(tmp_path):
    rows = with_column(ROWS, "obs", str)
    chosen = read(tmp_path, rows, features=("OBS", "smoker"), categories="smoker")
    assert chosen.cohort.schema.feature_names == ("smoker=0", "smoker=1", "obs")
    assert read(tmp_path, rows, drop="age").left_out["age"] == "named in --drop"


def test_a_marker_applies_to_all_columns_or_to_one(tmp_path):
    rows = changed(ROWS, "age weight", lambda cell: "-1.0", only=1)
    for marker, gaps in (("-1", [True, True]), ("Weight=-1", [False, True])):
        assert (
            np.isnan(read(tmp_path, rows, missing=marker).cohort.features[0, :2]).tolist() == gaps
        )


def test_a_bare_zero_marker_spares_the_label(tmp_path):
    assert len(read(tmp_path, ROWS, label="smoker", missing="0").cohort) == 120


def test_a_recurring_999_stops(tmp_path):
    rows = changed(ROWS, "weight", lambda cell: cell or "999")
    with stops("12 rows", "--missing weight=999"):
        read(tmp_path, rows)
    assert not read(tmp_path, rows, missing="weight=999").warnings


@pytest.mark.parametrize(
    "value", [lambda n: "" if n % 3 != 1 else str(n % 7), lambda n: f"{(n % 3 == 1) + n / 200}"]
)
def test_a_column_that_gives_the_label_away_is_left_out_unless_it_is_named(tmp_path, value):
    rows = with_column(ROWS, "later", value)
    reading = read(tmp_path, rows)
    assert reading.left_out == {"later": "nearly gives the label away"}
    assert reading.cohort.schema == read(tmp_path, ROWS).cohort.schema
    assert warned(
        read(tmp_path, rows, features=("age", "later")), "'later' is used as asked", "nearly gives"
    )
    assert "later" in read(tmp_path, rows, as_is="later").cohort.schema.feature_names
    assert not read(tmp_path, ROWS).warnings


def test_rows_without_a_label_are_counted_and_keep_their_row_numbers(tmp_path):
    reading = read(tmp_path, changed(ROWS, "outcome", lambda cell: "?", only=2), id=None)
    assert (reading.rows_read, reading.cohort.ids[:2].tolist()) == (120, ["1", "3"])
    assert warned(reading, "1 of 120 rows", "line 3")
    assert reading.possible_ids == ("patient_id",)


def test_a_misspelt_class_stops(tmp_path):
    with stops("'dead'", "fewer than 10 patients", "--missing outcome=dead"):
        read(tmp_path, changed(ROWS, "outcome", lambda cell: "dead", only=1))


@pytest.mark.parametrize("positive", [(">1",), ("2", "3.0"), (">=2",)])
def test_positive_makes_two_classes(tmp_path, positive):
    cohort = read(
        tmp_path, with_column(ROWS, "grade", lambda n: str(n % 4)), label="grade", positive=positive
    ).cohort
    assert cohort.labels[:4].tolist() == [0, 1, 1, 0]


def test_a_class_named_like_a_comparison_is_a_name(tmp_path):
    rows = with_column(ROWS, "back", lambda n: ["NO", "<30", ">30"][n % 3])
    with stops("'>30', 'NO'", "--as-is back"):
        read(tmp_path, rows, label="back", positive="<30")
    reading = read(tmp_path, rows, label="back", positive="<30", as_is="back")
    assert reading.cohort.labels[:3].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": "outcom"}, "did you mean 'outcome'"),
        ({"label": None}, "--label"),
        ({"label": "weight"}, "continuous.*--positive '>"),
        (
            {"label": "patient_id", "id": None, "categories": "patient_id"},
            "120 classes and the limit is 100",
        ),
        ({"positive": "dide"}, "did you mean 'died'"),
        ({"label": "age", "positive": ">0"}, "every row positive"),
        ({"missing": "outcome=died"}, "only one class"),
        ({"missing": "wieght=0"}, "did you mean 'weight'"),
        ({"missing": "weight:0"}, "--missing weight=0"),
        ({"drop": "ages"}, "--drop.*did you mean 'age'"),
        ({"features": "outcome"}, "both --label and --features"),
    ],
)
def test_a_wrong_option_is_refused_with_its_mend(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, ROWS, **options)


def test_too_many_columns_or_cells_are_refused(tmp_path, monkeypatch):
    with (
        monkeypatch.context() as patch,
        pytest.raises(InputError, match="10 encoded columns and the limit is 9"),
    ):
        patch.setattr(schema, "MAX_FEATURES", 9)
        read(tmp_path, ROWS)
    monkeypatch.setattr(features, "MAX_CELLS", 1199)
    with pytest.raises(InputError, match="120 rows of 10 encoded columns"):
        read(tmp_path, ROWS)


def test_ids_are_text_unless_all_were_written_as_floats(tmp_path):
    ids = read(
        tmp_path, changed(ROWS, "patient_id", lambda cell: "7", only=1), as_is="patient_id"
    ).cohort.ids
    assert (ids[0], ids[6]) == ("7", "007")
    floats = read(tmp_path, changed(ROWS, "patient_id", lambda cell: str(float(cell))))
    assert floats.cohort.ids[6] == "7"


@pytest.mark.parametrize(
    "content", ["007\n7", 'Patient_ID\r\n"007",\r\n\r\n 7 ,\r\n'.encode("utf-16"), "\ufeff007\r7\r"]
)
def test_a_file_of_ids_is_read_however_it_was_saved(tmp_path, content):
    assert read_ids(save(tmp_path / "ids.txt", content), header="patient_id") == ["007", "7"]


def test_a_file_without_ids_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds no patient id"):
        read_ids(save(tmp_path / "ids.txt", "\n \n"))


def test_the_dash_of_a_dipstick_is_a_grade_but_among_numbers_it_is_missing(tmp_path):
    graded = read(
        tmp_path, with_column(clinic(), "protein", lambda at: ["-", "1+", "2+"][at // 3 % 3])
    )
    assert "protein=-" in graded.cohort.schema.feature_names
    aged = read(
        tmp_path,
        with_column(clinic(), "years", lambda at: ["-", "90+", str(at)][(at - 1) // 3 % 3]),
    )
    assert np.isnan(column(aged, "years")).sum() == 21


def test_columns_that_differ_from_the_files_own_header_get_a_warning(tmp_path):
    header = clinic()[0]
    assert not warned(read(tmp_path, clinic(), columns=header), "header of its own")
    assert warned(read(tmp_path, clinic(), columns=header[::-1]), "header of its own")


def test_an_id_written_as_a_float_is_that_id_whatever_else_the_file_holds(tmp_path):
    rows = clinic()
    rows[1][0], rows[2][0] = "7", "7.0"
    assert read(tmp_path, rows, as_is="patient_id").cohort.ids[[0, 1, 6]].tolist() == [
        "7",
        "7",
        "007",
    ]
