"""Folders of format 1 in every state that a crash or a restored backup could leave them in."""

import os
import shutil
import sqlite3
import tarfile
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import Cohort, InputError, StorageError, StoredFederation
from pateraser_fl.cli.main import main
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.storage import migration
from tests.cohorts import digest, retrained_digest, small_cohort, without
from tests.folders import FORMAT_1, Command, contents, fixture_patients, found_in, make_folder
from tests.storage.faults import (
    die_at_write,
    fill_disk_at_write,
    forked,
    interrupted,
    needs_fork,
    needs_write_hook,
    without_write_access,
)

ERASED = "patient-0004"
NEW_FILES = {"federation.db", "federation.db-journal", "lock"}


@pytest.fixture
def old(tmp_path):
    """Gives a copy of the committed folder of that name."""

    def copy(name):
        if (FORMAT_1 / name).exists():
            return shutil.copytree(FORMAT_1 / name, tmp_path / name)
        with tarfile.open(FORMAT_1 / "states.tar.xz") as archive:
            members = [member for member in archive if member.name.split("/")[0] == name]
            archive.extractall(tmp_path, members, filter="data")
        return tmp_path / name

    return copy


def old_ledger(folder):
    with closing(sqlite3.connect(folder / "coordinator" / "coordinator.db")) as connection:
        return [line for (line,) in connection.execute("SELECT line FROM ledger ORDER BY number")]


def at_sites(cohort, *sites):
    """The fixture's rows at those sites. West has south's patients."""
    south = cohort.take(cohort.sites == "south")
    everyone = Cohort.join([cohort, replace(south, sites=np.full(len(south), "west", object))])
    return everyone.take(np.isin(everyone.sites, sites))


def names_in(folder):
    return {path.name for path in folder.iterdir()}


@pytest.mark.parametrize(
    ("name", "sites", "pending"),
    [
        ("restored-coordinator", ["north", "west"], {"erase", "join", "withdraw"}),
        ("restored-before-rejoining", ["north", "south"], {"add", "join", "withdraw"}),
        ("restored-with-journal", ["north", "south", "west"], {"join"}),
        ("reopened", ["north", "south"], {"erase"}),
        ("interrupted-add", ["north", "south", "west"], {"add", "join"}),
        ("killed-withdrawal", ["north"], {"withdraw"}),
        ("restored-deferred", ["north", "south"], {"erase"}),
        ("half-filed", ["north", "south"], {"erase"}),
    ],
)
def test_what_was_left_undone_is_pending_and_the_erased_patient_stays_out(
    old, name, sites, pending
):
    folder = old(name)
    ledger = old_ledger(folder)
    with StoredFederation.open(folder) as federation:
        assert federation.sites == sites
        assert {ticket.kind for ticket in federation.pending} == pending
        with pytest.raises(InputError, match="run `resume` first"):
            federation.export(folder.with_name("out"))
    assert names_in(folder) <= NEW_FILES

    with StoredFederation.open(folder) as federation:
        assert not federation.run_pending().pending
        cohort = fixture_patients(federation)
        expected = without(at_sites(cohort, *sites), ERASED)
        assert sorted(federation.training_rows().ids) == sorted(expected.ids)
        assert digest(federation) == retrained_digest(expected, federation.settings)
        assert federation.stores.coordinator.ledger[: len(ledger)] == ledger
        assert not found_in(folder, [ERASED.encode()])
        assert federation.take_in(cohort, rejoin=["south"]).skipped == 1
        assert federation.erase("north:patient-0002").receipts
        assert not federation.pending
        assert federation.sites == sorted({*sites, "south"})


@pytest.mark.parametrize("name", ["withdrawn", "old-journal"])
def test_a_site_whose_erased_patients_nothing_remembers_joins_only_once_they_are_named(old, name):
    with StoredFederation.open(old(name)) as federation:
        cohort = fixture_patients(federation)
        with pytest.raises(InputError, match="nothing remembers who"):
            federation.take_in(cohort, rejoin=["north"])
        assert federation.sites == ["south"]
        assert federation.needs_upgrade
        federation.keep_out(f"north:{ERASED}")
        assert federation.take_in(cohort, rejoin=["north"]).skipped == 1


def test_a_stale_site_is_set_aside_until_its_newer_copy_is_back(old, capsys):
    folder = old("stale-site")
    run = Command(capsys)
    (path,) = folder.glob("sites/north-*/site.db")
    assert "lacks the tickets" in run("status", folder, status=1)
    for words in (
        ["erase", folder, "north:patient-0002"],
        ["export", folder, "--out", folder.with_name("out")],
    ):
        assert "lacks the tickets" in run.error(*words)
    done = run.json("erase", folder, "south:patient-0001", status=1)
    assert [receipt["kind"] for receipt in done["receipts"]] == ["erase"]
    assert list(folder.glob("sites/*")) == [path.parent]
    assert not found_in(folder, [b"patient-0001"])

    shutil.copy(old("newer-north.db"), path)
    run("resume", folder)
    assert "Verified" in run("verify", folder)
    assert run.json("status", folder, ERASED)["status"] == "erased"
    assert names_in(folder) <= NEW_FILES


@pytest.mark.parametrize("flags", [[], ["--damaged"]])
def test_a_stale_site_that_is_given_up_leaves_no_file_and_returns_without_its_erased(
    old, capsys, flags
):
    folder = old("stale-site")
    run = Command(capsys)
    run("withdraw", folder, "north", *flags)
    assert names_in(folder) <= NEW_FILES
    assert not found_in(folder, [b"patient-0002"])
    assert (
        run.json("add", folder, "--data", FORMAT_1 / "patients.csv", "--rejoin", "north")["skipped"]
        == 1
    )


def test_a_lost_site_does_not_hold_up_an_erasure_at_another(old):
    folder = old("downdate")
    next(folder.glob("sites/south-*/site.db")).unlink()
    with StoredFederation.open(folder) as federation:
        assert "is missing" in federation.problems[0]
        federation.erase("north:patient-0002")
        assert federation.model is None
    with StoredFederation.open_without(folder, "south") as federation:
        federation.run_pending()
        assert federation.verify().ok
        assert federation.standing("north:patient-0002").state == "erased"


@pytest.mark.parametrize("lost", ["journal.db", "coordinator/coordinator.db"])
def test_a_lost_journal_or_coordinator_is_not_passed_over(old, lost):
    folder = old("with-journal")
    (folder / lost).unlink()
    before = contents(folder)
    with pytest.raises(StorageError, match=f"{lost} is missing"):
        StoredFederation.open(folder)
    assert before.items() <= contents(folder).items()


def test_an_interrupted_erasure_and_the_rows_of_a_delivery_are_kept(old):
    with StoredFederation.open(old("with-journal")) as federation:
        assert [ticket.kind for ticket in federation.pending] == ["erase"]
        federation.run_pending()
        assert federation.verify().ok
        assert federation.sites == ["north"]
        assert federation.remove(ticket=federation.receipts[1].ticket)[1] == 4
        assert federation.take_in(fixture_patients(federation), rejoin=["south"]).skipped == 2


def test_patients_of_whom_only_one_spelling_was_hashed_stay_out_under_the_likely_ones(old, capsys):
    folder = old("spellings")
    with StoredFederation.open(folder) as federation:
        rows = fixture_patients(federation).take(np.array([0, 2, 4]))
        respelled = replace(rows, ids=np.array(["ab100", "1e+05", "000100000"], object))
        assert federation.take_in(respelled, dry_run=True).skipped == 3
    run = Command(capsys)
    assert "--respelled same" in run.error("erase", folder, "007")
    copy = shutil.copytree(folder, folder.with_name("copy"))
    run("erase", copy, "007", "--respelled", "same")
    assert run.json("status", copy, "7")["status"] == "erased"
    run("erase", folder, "007", "--respelled", "different")
    assert len(run.json("verify", folder)["doubts"]) == 1


def test_an_upgrade_takes_the_stored_models_scale_and_not_that_of_a_wide_range(old):
    with StoredFederation.open(old("ranges")) as federation:
        (receipt,) = federation.erase(ERASED).receipts
        scale = federation.settings.schema.scale
    assert 40 < scale.centre[1] < 60
    assert scale.spread[1] < 20
    assert "no longer takes" not in receipt.notes[0]


def test_an_interrupted_set_up_is_no_federation_and_is_left_alone(old):
    folder = old("federation")
    with pytest.raises(InputError, match="already holds a federation"):
        make_folder(folder, small_cohort(40))
    (folder / "set-up-unfinished").touch()
    with pytest.raises(StorageError, match="was interrupted; delete it"):
        StoredFederation.open(folder)
    with pytest.raises(InputError, match="is not empty"):
        make_folder(folder, small_cohort(40))


@needs_fork
@pytest.mark.parametrize("name", ["private", "with-journal"])
def test_a_read_only_copy_is_migrated_in_memory(old, capsys, name):
    folder = old(name)
    expected = Command(capsys)(
        "status", shutil.copytree(folder, folder.with_name("twin")), "--json"
    )
    before = contents(folder)

    def work():
        assert main(["status", name, "--json"]) == 0
        assert main(["erase", name, "patient-0002"]) == 2

    printed = without_write_access(folder, work)
    assert expected in printed
    assert "is read-only" in printed
    assert contents(folder) == before


def seen_in(folder):
    """All that a folder shows, once it has been opened."""
    with StoredFederation.open(folder) as federation:
        rows = federation.training_rows()
        skipped = federation.take_in(
            fixture_patients(federation), rejoin=["south"], dry_run=True
        ).skipped
        return federation.status(), rows.ids.tolist(), rows.features.tobytes(), skipped


def opening(open_folder):
    def work(folder):
        try:
            open_folder(folder)
        except StorageError:
            return 2
        return 0

    return work


@needs_write_hook
@pytest.mark.parametrize(
    ("name", "fault", "every"),
    [
        pytest.param("with-journal", die_at_write, 1, marks=pytest.mark.slow),
        pytest.param("federation", die_at_write, 1, marks=pytest.mark.slow),
        ("with-journal", die_at_write, 5),
        ("federation", fill_disk_at_write, 11),
    ],
)
def test_a_fault_at_each_write_of_the_migration_loses_nothing(old, name, fault, every):
    folder = old(name)
    expected = seen_in(shutil.copytree(folder, folder.with_name("whole")))
    assert expected[-1] == 2
    for copy, _, _ in interrupted(
        folder, fault, opening(StoredFederation.open), every, at_least=10
    ):
        assert seen_in(copy) == expected
        assert names_in(copy) <= NEW_FILES


@needs_fork
@pytest.mark.parametrize("deleted", range(6))
def test_a_kill_among_the_deletions_leaves_old_files_only_until_the_next_command(old, deleted):
    folder = old("with-journal")
    expected = seen_in(shutil.copytree(folder, folder.with_name("whole")))

    def work():
        delete = migration._delete
        turns = iter(range(deleted))
        migration._delete = lambda path: (
            delete(path) if next(turns, None) is not None else os._exit(3)
        )
        StoredFederation.open(folder)

    assert forked(work)[0] == 3
    assert names_in(folder) - NEW_FILES
    assert seen_in(folder) == expected
    assert names_in(folder) <= NEW_FILES


def seen_at(folder):
    if (folder / "site.db").exists():
        federation = HospitalFolder(folder).federation()
        return federation.training_rows().features.tobytes(), federation.standing(ERASED).state
    coordinator = CoordinatorFolder(folder)
    state = coordinator.store.load()
    return state.model_sha256, state.receipts, coordinator.admitted()


@needs_write_hook
@pytest.mark.parametrize("party", ["north", "coordinator"])
@pytest.mark.slow
def test_a_kill_at_each_write_of_a_deployed_stores_migration_loses_nothing(old, party):
    folder = old("deployment") / party
    expected = seen_at(shutil.copytree(folder, folder.with_name("whole")))
    for copy, _, _ in interrupted(folder, die_at_write, opening(seen_at)):
        assert seen_at(copy) == expected
