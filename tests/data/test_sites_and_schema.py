"""Hospitals that differ, and the schema that people edit to reconcile them."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
import tomli_w

from pateraser_fl import InputError, ReadOptions, Schema, read_cohort
from pateraser_fl.data.reading import encode_rows
from tests.data.clinic import (
    HEADER,
    changed,
    clinic,
    column,
    read,
    save,
    stops,
    warned,
    with_column,
)

NORTH, SOUTH = clinic(), clinic(seed=1)
OPTIONS = ReadOptions(label="outcome", id="patient_id")
RULES = """
rename = { Gewicht = "weight", Tod = "outcome" }
units.weight = { times = 0.25 }
units.age = { plus = 100 }
missing.weight = [-1]
recode.sex = { 1 = "M", 2 = "F" }
recode.outcome = { ja = "died", nein = "survived" }
"""


def sites(folder, south=SOUTH, schema=None, options=OPTIONS):
    return read_cohort(
        [save(folder / "south.csv", south), save(folder / "north.csv", NORTH)], options, schema
    )


def edited(schema, rules, site="south"):
    return Schema.from_dict(
        tomllib.loads(f"{tomli_w.dumps(schema.to_dict())}\n[sites.{site}]\n{rules}")
    )


def foreign():
    rows = changed(SOUTH, "weight", lambda cell: str(4 * float(cell)) if cell else "-1")
    rows = changed(rows, "age", lambda cell: str(int(cell) - 100))
    rows = changed(rows, "sex outcome", {"M": "1", "F": "2", "died": "ja", "survived": "nein"}.get)
    return [[{"weight": "Gewicht", "outcome": "Tod"}.get(name, name) for name in HEADER], *rows[1:]]


def test_files_are_sites_and_their_columns_are_matched_by_name(tmp_path):
    plain, mirrored = sites(tmp_path), sites(tmp_path, [row[::-1] for row in SOUTH])
    assert plain.cohort.sites.tolist() == ["north"] * 60 + ["south"] * 60
    np.testing.assert_array_equal(mirrored.cohort.features, plain.cohort.features)
    assert not mirrored.warnings


def test_files_of_one_name_are_called_after_their_folders(tmp_path):
    paths = [save(tmp_path / name / "export.csv", NORTH) for name in ("bern", "graz")]
    assert set(read_cohort(paths, OPTIONS).cohort.sites) == {"bern", "graz"}


def test_a_column_absent_at_one_site_is_missing_there(tmp_path):
    south = [row[:1] + row[2:] for row in SOUTH]
    with stops("south.csv has no column 'age'", "--as-is age=absent"):
        sites(tmp_path, south, options=replace(OPTIONS, as_is="age"))
    reading = sites(tmp_path, south, options=replace(OPTIONS, as_is="age=absent"))
    assert np.isnan(column(reading, "age")).tolist() == [False] * 60 + [True] * 60
    again = sites(tmp_path, south, Schema.from_dict(reading.cohort.schema.to_dict()))
    assert [finding.kind for finding in again.findings] == ["settled"]


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        (
            "weight",
            lambda cell: cell and f"{float(cell) * 2.2:.1f}",
            "'weight' is on another scale",
        ),
        ("smoker", lambda cell: str(int(cell) + 1), "'smoker' has other values"),
        ("sex", {"F": "female", "M": "male"}.get, "'sex' has other values"),
        ("outcome", {"died": "1", "survived": "0"}.get, "'outcome' has other values"),
    ],
)
def test_other_units_or_codes_at_one_site_stop(tmp_path, name, change, words):
    with stops(words, f"--as-is {name}"):
        sites(tmp_path, changed(SOUTH, name, change))


def test_site_rules_turn_a_foreign_table_into_the_schemas(tmp_path):
    plain = sites(tmp_path).cohort
    schema = edited(plain.schema, RULES)
    reading = sites(tmp_path, foreign(), schema)
    np.testing.assert_array_equal(reading.cohort.features, plain.features)
    np.testing.assert_array_equal(reading.cohort.labels, plain.labels)
    assert not reading.warnings
    np.testing.assert_array_equal(
        encode_rows(tmp_path / "south.csv", schema).features, plain.features[60:]
    )
    assert Schema.from_dict(schema.to_dict()) == schema


def test_rules_reach_only_their_site_within_one_file(tmp_path):
    rows = with_column(NORTH, "centre", lambda n: "south" if n % 2 else "north")
    plain = read(tmp_path, rows, site="centre", drop="sex")
    shifted = read(tmp_path, rows, edited(plain.cohort.schema, "units.age = { plus = 1 }"))
    assert (column(shifted, "age") - column(plain, "age")).tolist() == [1, 0] * 30


def test_rules_under_a_misspelt_site_stop(tmp_path):
    schema = edited(sites(tmp_path).cohort.schema, "units.age = { plus = 1 }", site="suoth")
    with stops("'suoth'"):
        sites(tmp_path, schema=schema)
    with stops("'suoth'"):
        encode_rows(tmp_path / "south.csv", schema)
    assert not encode_rows(save(tmp_path / "new.csv", NORTH), schema).findings


def test_the_site_column_ignores_case_and_counts_rows_without_a_site(tmp_path):
    rows = with_column(NORTH, "centre", lambda n: {1: "BERN ", 2: ""}.get(n, "Bern"))
    reading = read(tmp_path, rows, site="centre")
    assert reading.cohort.sites[:3].tolist() == ["Bern", "unknown", "Bern"]
    assert warned(reading, "1 of 60 rows name no site")
    with pytest.raises(InputError, match="line 2 is from site 'Bern', not 'Graz'"):
        read(tmp_path, rows, site="centre", site_name="Graz")


def test_an_id_at_two_sites_stops_unless_ids_are_shared(tmp_path):
    rows = with_column([*NORTH, *SOUTH[1:]], "centre", lambda n: str(n > 60))
    with stops("(60)", "--shared-ids", "--as-is patient_id"):
        read(tmp_path, rows, site="centre")
    assert not read(tmp_path, rows, site="centre", shared_ids=True).warnings
    with pytest.raises(InputError, match="--shared-ids needs --id"):
        sites(tmp_path, options=ReadOptions(label="outcome", shared_ids=True))


@pytest.mark.parametrize(
    ("rules", "key"),
    [
        ("renam = {}", "south.renam"),
        ('rename.x = "wieght"', "south.rename.x.*'weight'"),
        ('units.age.times = "2"', "south.units.age.times"),
        ("units.sex.times = 2", "south.units.sex"),
        ('recode.ward.1 = "Cardiolgy"', "south.recode.ward.1.*'Cardiology'"),
        ('recode.age.old = "ninety"', "south.recode.age.old"),
        ("missing.age = 0", "south.missing.age"),
        ('[[columns]]\nname = "bmi"\nkind = "numbr"', r"columns\[9\].kind"),
        ('[[columns]]\nname = "bmi"\nkind = "number"\nrange = [9, 1]', r"columns\[bmi\].range"),
        ('[[columns]]\nname = "Age"\nkind = "number"', "columns' has 'Age' twice"),
        ('[[columns]]\nname = "outcome"\nkind = "number"', "label.*also a feature"),
        ("[file]\ndecimal = 1", "file.decimal"),
    ],
)
def test_a_wrong_edit_is_refused_by_its_key(tmp_path, rules, key):
    schema = read(tmp_path, NORTH).cohort.schema
    table = schema.to_dict()
    extra = tomllib.loads(f"[sites.south]\n{rules}")
    with pytest.raises(InputError, match=rf"schema\.(sites\.)?{key}"):
        Schema.from_dict(table | extra | {"columns": table["columns"] + extra.get("columns", [])})


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (
            changed(NORTH, "outcome", lambda cell: "moved", only=2),
            {},
            "line 3.*not among the schema's classes",
        ),
        (changed(NORTH, "smoker", lambda cell: "2", only=2), {}, "line 3.*neither 0 nor 1"),
        (changed(NORTH, "smoker", {"0": "no", "1": "yes"}.get), {}, "line 2.*recode"),
        (NORTH, {"drop": "age"}, "--drop contradicts the saved schema"),
    ],
)
def test_what_contradicts_a_saved_schema_is_refused(tmp_path, rows, options, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, rows, read(tmp_path, NORTH).cohort.schema, **options)
