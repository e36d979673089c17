"""One identity for a patient, however next month's export or a command spells the id."""

from dataclasses import replace
from pathlib import Path

import pytest

from pateraser_fl import StoredFederation
from pateraser_fl.data.ids import likely_spellings, loose_id
from pateraser_fl.federation import site as sites
from tests.cohorts import small_cohort
from tests.folders import contents, make_folder, write_csv

NUMBERS = [str(100000 + number) for number in range(60)]
RESPELLINGS = {
    "exponent": (NUMBERS, lambda id_: id_.replace("100000", "1e+05")),
    "zeros lost": ([f"00{id_}" for id_ in NUMBERS], lambda id_: id_.lstrip("0")),
    "zeros gained": (NUMBERS, lambda id_: id_.zfill(10)),
    "case": ([f"AB{id_}" for id_ in NUMBERS], str.lower),
    "zeros lost as a float": ([f"0{id_}" for id_ in NUMBERS], lambda id_: f"{int(id_)}.00"),
}


@pytest.mark.parametrize("exact_hash_only", [False, True], ids=["now", "as format 1 erased"])
@pytest.mark.parametrize("kind", RESPELLINGS)
def test_a_respelled_export_neither_brings_back_nor_doubles(
    clinic, monkeypatch, kind, exact_hash_only
):
    ids, respell = RESPELLINGS[kind]
    clinic.init(table := clinic.table(ids))
    with monkeypatch.context() as patch:
        if exact_hash_only:
            patch.setattr(
                sites, "erasure_keys", lambda settings, ids, site: settings.keys(ids, site)
            )
        erased = clinic.json("erase", "f", ids[0])["model_sha256"]
    table["id"] = table["id"].map(respell)
    assert "erased patients'" in clinic.warnings(*clinic.adding(table[:1]))
    if kind != "exponent":
        assert "--respelled same" in clinic.error(*clinic.adding(table))
    added = clinic.json(*clinic.adding(table, "--respelled", "same"))
    assert (added["skipped"], added["new"], added["replaced"], added["model_sha256"]) == (
        1,
        0,
        59,
        erased,
    )


def test_a_hospital_may_really_have_both_007_and_7(clinic):
    table = clinic.table(["007", *NUMBERS[1:]])
    clinic.init(table)
    clinic("erase", "f", "007")
    seven = table[:1].assign(id="7")
    assert clinic.json(*clinic.adding(seven, "--respelled", "different"))["new"] == 1
    assert [clinic.state(id_) for id_ in ("007", "7", "8")] == ["erased", "stored", "unknown"]
    lost_zeros = table.assign(id=["7", NUMBERS[1], "7", *NUMBERS[3:]])
    assert "differs from an erased patient" in clinic.error(*clinic.adding(lost_zeros))


def test_ids_that_differ_only_loosely_in_one_file_stop_the_set_up(clinic):
    clinic.table(["AB1", "x", "ab1", *NUMBERS[3:]]).to_csv("t.csv", index=False)
    words = ("init", "f", "--data", "t.csv", "--label", "outcome", "--id", "id", "--site", "site")
    assert "'AB1' and 'ab1'" in clinic.error(*words)


def test_an_ids_spelling_does_not_depend_on_the_rest_of_its_file(clinic):
    table = clinic.table(
        [f"{1000 + number // 2}{'' if number % 2 else '.0'}" for number in range(60)]
    )
    clinic.init(table, "--as-is", "id")
    clinic("erase", "f", "north:1000.0")
    added = clinic.json(*clinic.adding(table[table.site == "north"]))
    assert (added["skipped"], added["new"]) == (1, 0)
    clinic("erase", "f", "north:1002.0")
    assert [site["patients"] for site in clinic.json("status", "f")["sites"]] == [28, 30]


def test_a_folder_that_holds_a_patient_as_17_and_as_17_0_erases_both(clinic):
    cohort = small_cohort(60)
    cohort.ids[[0, 2, 4]] = "17", "17.0", "18.0"
    make_folder(
        "f",
        replace(
            cohort,
            schema=replace(
                cohort.schema, label="outcome", id_column="id", site_column="site", as_is=("id",)
            ),
        ),
    )
    export = write_csv("next.csv", cohort.take(cohort.ids == "18.0"))
    assert clinic.json("add", "f", "--data", export, "--replace")["new"] == 0
    with StoredFederation.open("f") as federation:
        federation.stores.note(unscreened_ids=True)
    clinic("erase", "f", "17", "north:18")
    with StoredFederation.open("f") as federation:
        assert len(federation.training_rows()) == 57


@pytest.mark.parametrize(
    "typed", ["north:100002.0", "north: 100002", "north :100002", "north:0100002"]
)
def test_a_stored_patient_is_never_taken_for_an_absent_one(clinic, typed):
    clinic.init(clinic.table(NUMBERS))
    assert "has rows" in clinic.error("erase", "f", typed, "--absent")
    assert clinic.state(typed) == "stored"


def test_a_loose_match_is_named_and_not_erased(clinic):
    clinic.init(clinic.table())
    assert "but there is 'P001'" in clinic.error("erase", "f", "p001")


def test_a_line_of_ids_is_taken_as_written_if_a_patient_has_that_id(clinic):
    clinic.init(clinic.table(["q;", "q", "r", 'a"b', *NUMBERS[4:]]))
    Path("ids.txt").write_text('q;\nr;;\n"a""b",\n')
    for _ in range(2):
        clinic("erase", "f", "--ids-file", "ids.txt")
        assert [clinic.state(id_) for id_ in ("q;", "q", "r", 'a"b')] == [
            "erased",
            "stored",
            "erased",
            "erased",
        ]


@pytest.mark.parametrize("shared", [True, False])
def test_an_erasure_outlasts_the_withdrawal_of_its_site(clinic, shared):
    clinic.init(table := clinic.table(), *["--shared-ids"] * shared)
    clinic("erase", "f", "P000")
    clinic("withdraw", "f", "north")
    at_south = clinic.adding(table[:1].assign(site="south"), "--dry-run")
    if shared:
        assert clinic.json(*at_south)["skipped"] == 1
    else:
        assert "were erased at north" in clinic.error(*at_south)
    assert clinic.json(*clinic.adding(table, "--rejoin", "north"))["skipped"] == 1


def test_a_site_that_returns_under_another_name_does_not_bring_its_erased_patients(clinic):
    clinic.init(table := clinic.table())
    clinic("erase", "f", "P000")
    clinic("withdraw", "f", "north")
    assert "name it north" in clinic.error(
        *clinic.adding(table.replace("north", "n2"), "--new-site")
    )
    assert (
        clinic.json(*clinic.adding(table.replace("north", "North"), "--rejoin", "North"))["skipped"]
        == 1
    )
    assert "were erased at north" in clinic.error(
        *clinic.adding(table[:1].assign(site="south"), "--dry-run")
    )


def test_status_points_out_a_patient_who_is_spelled_almost_alike(clinic):
    clinic.init(clinic.table(["007", "x", "7", *NUMBERS[3:]]), "--as-is", "id")
    assert "almost alike: '7'" in clinic.warnings("status", "f", "007")


def test_an_export_whose_ids_are_written_another_way_stops(clinic):
    clinic.init(table := clinic.table())
    visits = table.assign(id="X-" + table.id, noise=table.noise + "1")
    assert "--new-patients" in clinic.error(*clinic.adding(visits))
    assert clinic.json(*clinic.adding(visits, "--new-patients"))["new"] == 60


def test_readmission_is_counted_and_can_be_limited_to_named_ids(clinic, tmp_path):
    clinic.init(table := clinic.table())
    clinic("erase", "f", "P000", "P001", "P002")
    before = contents(tmp_path / "f")
    assert "readmitted: 3" in clinic(*clinic.adding(table, "--readmit", "--dry-run"))
    assert "not that of an erased patient" in clinic.error(
        *clinic.adding(table, "--readmit", "P001", "P005")
    )
    assert contents(tmp_path / "f") == before
    added = clinic.json(*clinic.adding(table, "--readmit", "P001"))
    assert (added["readmitted"], added["skipped"], added["new"]) == (1, 2, 0)
    assert [clinic.state(id_) for id_ in ("P000", "P001")] == ["erased", "stored"]
    assert "erased patient" not in clinic.warnings(*clinic.adding(table[1:2]))


@pytest.mark.parametrize("id_", ["007", "7.0", "7,0", "AB17", "Ab17", "1e+05", "0012a"])
def test_the_likely_spellings_of_a_loose_form_include_the_usual_ones(id_):
    assert id_ in likely_spellings(loose_id(id_))


@pytest.mark.parametrize(
    "id_", ["'001000", "+1000", "1.000", "1’000", "1e3", "1.0E3", '="1000"', "１０００"]
)
def test_the_ways_to_write_a_number_have_one_loose_form(id_):
    assert loose_id(id_) == "1000"


def test_an_id_that_starts_with_zeros_is_tried_in_the_other_case():
    assert "0F3A9C2E-7B1D-4A5B-8C6D" in likely_spellings("0f3a9c2e-7b1d-4a5b-8c6d")


def test_different_ids_keep_different_loose_forms():
    ids = ["0", "7", "70", "7.1", "7.10", "A07", "A7", "7e", "1e400", "-7", "²", "١٢"]
    assert len(set(map(loose_id, ids))) == len(ids)
