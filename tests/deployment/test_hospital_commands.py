"""What a hospital can ask of its own store, and what the coordinator then reports."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import Exact, Settings
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.settings_file import settings_toml
from tests.cohorts import small_cohort
from tests.deployment.consortium import Consortium, refused, succeeded, write_table
from tests.deployment.stand_in import StandIn
from tests.storage.faults import needs_fork, start

FIRST, SECOND = "patient-0001", "patient-0003"
PRIVATE = ("--method", "private", "--releases", 2, "--range", "marker=-9:9,age=0:120,noise=-9:9")


def south(consortium, command, *words):
    return succeeded(consortium.hospital(command, "south", *words, "--json")).json


def test_removed_rows_leave_the_model_and_may_come_back(consortium, link):
    bad = write_table(
        consortium.root / "bad.csv", small_cohort(30, ["south"], seed=4, first_id=900)
    )
    added = south(consortium, "add", "--data", bad)
    assert (
        consortium.in_process()
        not in succeeded(consortium.coordinator("add", added["request"])).out
    )
    by_ticket = south(consortium, "remove", "--ticket", added["ticket"])
    by_id = south(consortium, "remove", FIRST)
    assert (by_ticket["removed"], by_id["removed"]) == (30, 1)
    assert (
        f"coordinator remove DIR {by_id['request']}" in consortium.hospital("status", "south").out
    )
    done = succeeded(consortium.coordinator("remove", by_ticket["request"], by_id["request"])).out
    assert "Done: remove" in done and consortium.in_process(FIRST) in done
    again = south(consortium, "add", "--data", consortium.root / "south.csv")
    assert (again["new"], again["skipped"], again["replaced"]) == (1, 0, 99)
    assert consortium.in_process() in succeeded(consortium.coordinator("add", again["request"])).out


def test_a_dry_run_counts_as_the_addition_does_and_only_the_named_come_back(consortium, link):
    consortium.erase("south", FIRST, SECOND)
    words = ("add", "--data", consortium.root / "south.csv", "--readmit", SECOND)
    dry = south(consortium, *words, "--dry-run")
    assert dry["request"] is None and south(consortium, "status")["patients"] == 98
    real = south(consortium, *words)
    for facts in (dry, real):
        assert [facts[key] for key in ("added", "skipped", "readmitted", "replaced")] == [
            99,
            1,
            1,
            98,
        ]
    assert (
        consortium.in_process(FIRST)
        in succeeded(consortium.coordinator("add", real["request"])).out
    )
    visits = pd.read_csv(table := consortium.root / "south.csv")
    visits.assign(age=visits.age.fillna(0) + 1).to_csv(table, index=False)
    south(consortium, "add", "--data", table, "--append")
    assert south(consortium, "status")["rows"] == 198


def test_a_respelled_export_neither_doubles_patients_nor_brings_the_erased_back(consortium):
    consortium.file_erasure("south", FIRST)
    (upper := consortium.root / "upper.csv").write_text(
        (consortium.root / "south.csv").read_text().replace("patient-", "PATIENT-")
    )
    refused(consortium.hospital("add", "south", "--data", upper), "--respelled")
    added = south(consortium, "add", "--data", upper, "--respelled", "same")
    assert (added["new"], added["replaced"], added["skipped"]) == (0, 99, 1)


def test_an_erasure_can_be_repeated_and_followed(consortium, link):
    assert south(consortium, "erase", "--dry-run", FIRST) == {
        "dry_run": True,
        "shards": ["south/0"],
    }
    assert [south(consortium, "status", one)["status"] for one in (FIRST, "nobody")] == [
        "stored",
        "unknown",
    ]
    south(consortium, "erase", "patient-0005")
    request = south(consortium, "erase", FIRST)["request"]
    assert south(consortium, "erase", FIRST)["requests"] == [request]
    both = south(consortium, "erase", FIRST, SECOND)
    assert both["repeated"] == 1 and both["requests"] == [both["request"], request]
    assert south(consortium, "status", FIRST)["status"] == "pending"
    succeeded(consortium.coordinator("erase", *both["requests"]))
    assert south(consortium, "status", FIRST)["status"] == "erased"
    assert south(consortium, "erase", FIRST, SECOND)["request"] is None


@needs_fork
def test_a_hospitals_store_serves_several_processes_at_once(consortium):
    leaving = [f"patient-{number:04d}" for number in range(0, 48, 2)]

    def node(patients):
        folder = HospitalFolder(consortium.root / "north")
        for patient in patients:
            with folder.filing() as federation:
                ticket = federation.file_erasure(patient)
            folder.site().train(ticket.shards[0].number, [ticket.id])

    early = HospitalFolder(consortium.root / "north").site()
    before = set(early.training_rows().ids)
    waits = [start(lambda part=part: node(leaving[part::4])) for part in range(4)]
    assert [wait()[0] for wait in waits] == [0] * 4
    assert {*early.shard(0).rows.ids, *early.shard(1).rows.ids} == before - set(leaving)


def test_an_absent_patient_is_kept_out(consortium):
    later = small_cohort(3, ["south"], first_id=900)
    refused(consortium.hospital("erase", "south", "--absent", FIRST), "has rows")
    south(consortium, "erase", "--absent", later.ids[0])
    added = south(consortium, "add", "--data", write_table(consortium.root / "later.csv", later))
    assert (added["added"], added["skipped"]) == (2, 1)


def test_look_alike_ids_stop_the_set_up(consortium):
    cohort = small_cohort(40, ["east"])
    cohort = replace(cohort, ids=np.array(["007", "7", *cohort.ids[2:]], object))
    refused(consortium.set_up("east", cohort), "--as-is id")
    succeeded(consortium.set_up("east", cohort, "--as-is", "id"))
    succeeded(consortium.admit("east"))


def test_a_row_number_is_not_taken_for_an_id_that_the_example_table_lacked(consortium):
    example = consortium.root / "example.csv"
    consortium.folder = consortium.root / "second"
    flags = ("init", "--data", example, "--label", "outcome")
    refused(consortium.coordinator(*flags), "--id id")
    pd.read_csv(example).drop(columns="id").to_csv(example, index=False)
    succeeded(consortium.coordinator(*flags))
    succeeded(consortium.set_up("east", small_cohort(60, ["east"])))
    succeeded(consortium.admit("east"))
    refused(consortium.hospital("erase", "east", 17), "--row-numbers")
    succeeded(consortium.hospital("erase", "east", 17, "--row-numbers"))


def test_every_command_gives_the_methods_cautions(consortium, link, monkeypatch):
    monkeypatch.setattr(Exact, "cautions", lambda self, schema: ("Mind this.",))
    outcomes = [
        consortium.set_up("east", small_cohort(40, ["east"])),
        consortium.admit("east"),
        consortium.hospital("erase", "south", FIRST),
        consortium.hospital("remove", "south", SECOND),
        consortium.hospital("add", "south", "--data", consortium.root / "south.csv"),
        *(consortium.hospital(command, "south") for command in ("status", "upgrade")),
        *(consortium.coordinator(command) for command in ("train", "status", "resume")),
        consortium.coordinator("export", "--out", consortium.root / "out"),
    ]
    assert [succeeded(one).err.count("warning: Mind this.") for one in outcomes] == [1] * len(
        outcomes
    )


@pytest.fixture
def private(tmp_path, monkeypatch):
    """A trained consortium whose shards have one release left."""
    schema = replace(small_cohort().schema, label="outcome", id_column="id")
    (tmp_path / "public.toml").write_text(settings_toml(Settings(schema)))
    consortium = Consortium(tmp_path, "--settings", tmp_path / "public.toml", *PRIVATE)
    StandIn(consortium).install(monkeypatch)
    succeeded(consortium.coordinator("train"))
    return consortium


def test_a_private_deployment_needs_a_public_schema(tmp_path):
    with pytest.raises(AssertionError, match="inferred from the patients"):
        Consortium(tmp_path, *PRIVATE)
    assert not (tmp_path / "coordinator").exists()


def test_a_private_hospital_that_has_withdrawn_is_not_admitted_again(private):
    succeeded(private.coordinator("withdraw", "south"))
    refused(private.admit("south"), "cannot join again")


def test_a_shard_whose_releases_are_spent_is_said_to_have_left(private):
    outcomes = [
        private.coordinator("erase", private.file_erasure("south", one)["request"])
        for one in (FIRST, SECOND)
    ]
    assert [one.status for one in outcomes] == [0, 1]
    assert "Few of the 2 private releases" in outcomes[0].err and "has ended" in outcomes[1].err
    said = [one.out for one in outcomes]
    assert [("retrained" in one, "No longer in the model" in one) for one in said] == [
        (True, False),
        (False, True),
    ]


@pytest.mark.filterwarnings("ignore:The state folder cannot be used")
def test_the_state_folder_catches_up_on_an_erasure_that_it_missed(consortium, monkeypatch):
    restore = consortium.back_up("north")
    with monkeypatch.context() as patch:
        patch.setenv("PATERASER_STATE", str(consortium.root / "example.csv"))
        consortium.file_erasure("north", "patient-0002")
    consortium.file_erasure("north", "patient-0004")
    restore()
    status = consortium.hospital("status", "north", "patient-0002", "--json")
    assert status.json["status"] == "pending"
