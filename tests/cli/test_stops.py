"""Where a row could be lost, doubled or come back, nothing changes until the user has answered."""

import shlex
import shutil
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import (
    Cohort,
    Federation,
    InputError,
    ReadOptions,
    Settings,
    StoredFederation,
    read_cohort,
)
from pateraser_fl.federation.site import Site
from pateraser_fl.findings import StopError
from tests.cohorts import small_cohort, trained
from tests.folders import contents, make_folder, write_csv

COHORT = small_cohort(60)


@pytest.fixture(params=["memory", "folder"])
def federation(request, tmp_path):
    if request.param == "memory":
        yield trained(COHORT)
    else:
        make_folder(tmp_path / "f", COHORT)
        with StoredFederation.open(tmp_path / "f") as opened:
            yield opened


def at_site(cohort, name):
    return replace(cohort, sites=np.full(len(cohort), name, object))


def rows(clinic):
    return sum(site["rows"] for site in clinic.json("status", "f")["sites"])


def test_a_number_is_not_taken_for_a_row_where_the_table_had_ids(clinic):
    clinic.table([str(500 - number) for number in range(60)]).to_csv("t.csv", index=False)
    words = ("init", "g", "--data", "t.csv", "--label", "outcome", "--site", "site")
    assert "--id id" in clinic.error(*words)
    clinic(*words, "--row-numbers")
    assert clinic.json("erase", "g", "17")["receipts"]

    cohort = read_cohort("t.csv", ReadOptions(label="outcome", site="site")).cohort
    with (
        StoredFederation.init("f", cohort) as opened,
        pytest.raises(StopError, match="row_numbers=True"),
    ):
        opened.erase("17")
    for command in ("erase", "remove"):
        assert "--row-numbers" in clinic.error(command, "f", "17")
    clinic("erase", "f", "17", "--row-numbers")
    assert clinic.json("erase", "f", "18")["receipts"]


def test_new_visits_stop_for_append_or_replace_and_a_full_export_does_not(federation):
    visits = small_cohort(60, seed=1)
    with pytest.raises(StopError, match=r"(?s)rows: 60.*append=True.*replace=True"):
        federation.add_rows(visits)
    assert not federation.pending
    assert federation.add_rows(Cohort.join([COHORT, visits])).repeated == 60
    assert len(federation.training_rows()) == 120
    assert federation.add_rows(visits, replace=True).dropped == 60
    assert len(federation.training_rows()) == 60


def test_a_file_that_is_appended_twice_counts_once(federation):
    visit = small_cohort(10, seed=1)
    twice_alike = Cohort.join([visit, visit])
    assert [federation.add_rows(twice_alike, append=True).added for _ in range(2)] == [20, 0]
    assert len(federation.training_rows()) == 80


def test_a_row_that_went_through_single_precision_is_not_appended_again(federation):
    single = COHORT.features.astype(np.float32)
    for features in (single.astype(float), single.astype(str).astype(float)):
        assert federation.add_rows(replace(COHORT, features=features), append=True).added == 0
    visit = COHORT.take(np.array([0]))
    for second in (1_700_000_000, 1_700_000_001):
        visit.features[0, 2] = second
        assert federation.add_rows(visit, append=True).added == 1


def test_a_bare_id_readmits_nobody_where_it_was_erased_at_two_sites():
    both = Cohort.join([at_site(COHORT, "north"), at_site(COHORT, "south")])
    federation = trained(both)
    federation.erase("north:patient-0000", "south:patient-0000")
    with pytest.raises(InputError, match="write SITE:ID"):
        federation.add_rows(both, readmit=["patient-0000"])
    addition = federation.add_rows(both, readmit="south:patient-0000")
    assert (addition.readmitted, addition.skipped) == (1, 1)


def test_a_simulation_plays_repeated_visits_and_bad_rows():
    simulation = trained(COHORT, simulated=True)
    simulation.add_rows(COHORT)
    simulation.add_rows(replace(COHORT, features=COHORT.features * 100))
    assert len(simulation.training_rows()) == 180


def test_a_flagged_site_or_delivery_waits_until_it_is_accepted_by_name(clinic):
    table = pd.read_csv(write_csv("t.csv", small_cohort(900, ("east", "north", "south"))))
    bad = table.assign(outcome=table.outcome.where(table.site != "north", 1 - table.outcome))
    bad.to_csv("bad.csv", index=False)
    words = ("--data", "bad.csv", "--label", "outcome", "--id", "id", "--site", "site")
    assert "--accept north" in clinic.error("init", "g", *words)
    assert not Path("g").exists()
    clinic("init", "g", *words, "--accept", "north")

    clinic.init(table)
    before = contents(Path("f"))
    west = bad[bad.site == "north"].assign(site="west")
    adding = clinic.adding(pd.concat([bad, west]))
    refusal = clinic.error(*adding)
    for flag in ("--new-site", "--append", "--replace", "--accept north", "--accept west"):
        assert flag in refusal
    assert "--accept north" in clinic.error(*adding, "--replace", "--new-site", "--accept", "west")
    assert contents(Path("f")) == before
    clinic(*shlex.split(refusal.splitlines()[-1])[1:])
    assert rows(clinic) == 1500


def test_twins_stop_a_set_up_and_an_addition(federation):
    twins = small_cohort(60, first_id=100)
    twins.ids[[0, 2]] = "P0017", "p0017"
    with pytest.raises(StopError, match="'P0017' and 'p0017'"):
        Federation.create(twins, Settings(twins.schema))
    with pytest.raises(StopError, match="'P0017' and 'p0017'"):
        federation.add_rows(twins.take(np.arange(4)))
    assert federation.add_rows(twins.take(np.arange(4)), respelled="different").new == 4


def test_an_id_that_was_erased_at_another_site_stops(federation):
    federation.erase("patient-0000", "patient-0002")
    moved = at_site(COHORT.take(np.array([0])), "south")
    for arriving in (moved, replace(moved, ids=np.array(["PATIENT-0000"], object))):
        with pytest.raises(StopError, match="erased at north"):
            federation.take_in(arriving)
    with pytest.raises(StopError, match="known as 'north'"):
        federation.take_in(at_site(moved, "North"))
    assert federation.take_in(moved, erased_elsewhere="skip").skipped == 1
    assert federation.take_in(moved).skipped == 1
    other = at_site(COHORT.take(np.array([2])), "south")
    assert federation.take_in(other, erased_elsewhere="store").new == 1


def test_a_request_that_is_sent_again_does_not_erase_another_sites_patient(clinic):
    clinic.init(clinic.table([f"P{number // 2}" for number in range(60)]), "--as-is", "id")
    clinic("erase", "f", "north:P7")
    assert "was erased at north" in clinic.error("erase", "f", "P7")
    assert clinic.state("south:P7") == "stored"


def test_the_same_rows_under_new_ids_stop_and_new_patients_do_not(federation):
    renumbered = replace(COHORT, ids=small_cohort(60, first_id=700).ids)
    with pytest.raises(StopError, match="rows equal those of stored patients"):
        federation.add_rows(renumbered)
    assert federation.add_rows(small_cohort(60, seed=2, first_id=100)).new == 60
    assert federation.add_rows(renumbered, new_patients=True).new == 60


def test_a_withdrawn_site_is_named_and_can_be_skipped_or_enrolled_again(clinic):
    table = clinic.table()
    clinic.init(table)
    (receipt,) = clinic.json("withdraw", "f", "south")["receipts"]
    for flags in ([], ["--new-site"]):
        refusal = clinic.error(*clinic.adding(table, *flags))
        assert f"'south' withdrew on {receipt['filed'][:10]}" in refusal
        assert "did you mean" not in refusal
    clinic(*clinic.adding(table, "--skip-site", "south"))
    assert "They are skipped" in clinic.warnings(*clinic.adding(table))
    assert rows(clinic) == 30
    assert "Site: south" in clinic("certificate", "f", receipt["ticket"])
    clinic(*clinic.adding(table, "--rejoin", "south"))
    assert rows(clinic) == 60
    assert "joined again" in clinic("certificate", "f", receipt["ticket"])


def test_a_certificate_follows_the_ledger_whatever_the_clock_said(clinic):
    table = clinic.table()
    clinic.init(table)
    with StoredFederation.open("f") as opened:
        opened.coordinator.clock = lambda: time.time() + 3600
        tickets = [opened.erase(id_).receipts[0].ticket for id_ in ("P000", "P001")]
    back = clinic.json(*clinic.adding(table, "--readmit", "P000"))["ticket"]
    assert f"Ticket {back} readmitted" in clinic("certificate", "f", tickets[0])
    page = clinic("certificate", "f", tickets[1])
    assert "readmitted" not in page and "Requests completed: 1." in page


@pytest.mark.parametrize("name", ["page.txt", "page.html"])
def test_a_certificate_lists_what_was_computed_before_loading_and_escapes_its_text(clinic, name):
    clinic.init(clinic.table())
    ticket = clinic.json("erase", "f", "P000")["ticket"]
    clinic("certificate", "f", ticket, "--reference", "a\x1b[2J\u202e\nb", "--out", name)
    page = " ".join(Path(name).read_text(encoding="utf-8").split())
    assert r"a\x1b[2J\u202e\nb" in page
    assert "imputed values" in page and "categories" in page


def test_a_long_file_of_ids_scans_no_rows_and_a_late_erasure_sends_no_more(clinic, monkeypatch):
    clinic.init(clinic.table())
    with StoredFederation.open("f") as opened:
        sent = [opened.erase(f"north:P{number:03d}").bytes_moved for number in range(0, 24, 2)]
    assert max(sent) < 1.02 * min(sent)
    scans = []
    monkeypatch.setattr(Site, "ids_like", lambda *_: scans.append(1) or [])
    Path("ids.txt").write_text("".join(f"P{number:03d},,\n" for number in range(30)))
    assert clinic.json("erase", "f", "--ids-file", "ids.txt")["repeated"] == 12
    assert not scans
    clinic("erase", "f", "--absent", *(f"north:N{number}" for number in range(30)))
    assert len(scans) == 1


def test_an_answer_about_reading_an_export_is_saved(clinic):
    table = clinic.table()
    clinic.init(table)
    twins = table[:4].assign(id=["Q7", "x", "q7", "y"])
    assert "--as-is id" in clinic.error(*clinic.adding(twins))
    clinic(*clinic.adding(twins, "--as-is", "id"))
    assert clinic.json(*clinic.adding(twins))["repeated"] == 4
    assert "--respelled" in clinic.error(*clinic.adding(twins.assign(id=["R7", "v", "r7", "w"])))


def test_ids_in_an_unknown_encoding_are_shown_as_each_reading_gives_them(clinic):
    table = clinic.table([f"ИБ{number:03d}" for number in range(60)])
    clinic.init(table)
    clinic("erase", "f", "ИБ017")
    table[15:20].to_csv("next.csv", index=False, encoding="cp1251")
    message = clinic.error("add", "f", "--data", "next.csv")
    assert "ИБ015" in message
    assert message.index("cp1251") < message.index("cp1252")


def test_an_answer_about_other_ids_is_not_offered_where_it_would_readmit_someone(clinic):
    clinic.init(clinic.table(), "--as-is", "id")
    clinic("erase", "f", "P017")
    export = clinic.table()[1:6:2].assign(id=["p017", "Q1", "q1"], age=[41, 42, 43])
    assert "'p017' is taken for an erased" in clinic.error(*clinic.adding(export))


def test_a_variation_selector_does_not_get_an_erased_patient_back_in(clinic):
    clinic.init(clinic.table())
    clinic("erase", "f", "P017")
    assert (
        clinic.json(*clinic.adding(clinic.table()[17:18].assign(id="P017\ufe0f")))["skipped"] == 1
    )


def test_a_delivery_too_small_for_the_site_checks_still_stops_far_outside_the_scale(clinic):
    clinic.init(clinic.table())
    few = clinic.table([f"N{number}" for number in range(60)])[:8:2]
    assert "--accept north" in clinic.error(
        *clinic.adding(few.assign(age=[1500, 1600, 1700, 1800]))
    )
    assert clinic.json(*clinic.adding(few.assign(age=[45, 46, 47, 48])))["added"] == 4


def test_a_restored_folder_does_not_undo_an_opt_out(clinic):
    clinic.init(clinic.table(), "--opt-in")
    shutil.copytree("f", "backup")
    clinic("opt-out", "f", "south")
    shutil.rmtree("f")
    shutil.copytree("backup", "f")
    assert clinic.json("similar", "f", "P000")["searched"] == ["north"]


def test_a_site_that_takes_part_is_not_stored_when_told_to_skip_it(clinic):
    table = clinic.table()
    clinic.init(table[:50])
    assert "No site 'south' has withdrawn" in clinic.error(
        *clinic.adding(table, "--skip-site", "south")
    )
    assert clinic.state("P059") == "unknown"
