"""A backup that is put in a folder's place brings nobody back, and the records say what happened."""

import os
import shutil
from pathlib import Path

import pytest

from pateraser_fl import StorageError, StoredFederation
from tests.folders import FORMAT_1, contents, found_in, lose_rows


def restore(backup="backup", folder="f"):
    shutil.rmtree(folder)
    shutil.copytree(backup, folder)


@pytest.fixture
def table(clinic):
    """The rows of the folder `f`, of which `backup` is a copy."""
    table = clinic.table()
    clinic.init(table, "--opt-in")
    shutil.copytree("f", "backup")
    return table


@pytest.fixture
def state(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("PATERASER_STATE", str(folder))
    return folder


@pytest.mark.slow
def test_nothing_leaves_a_restored_folder_until_resume_has_repeated_the_erasure(clinic, table):
    erased = clinic.json("erase", "f", "P000", "P001")
    for _ in range(2):
        restore()
        for words in (
            ["export", "f", "--out", "out"],
            ["similar", "f", "P002"],
            ["similar", "f", "--data", "first.csv"],
            ["predict", "f", "--data", "first.csv"],
            ["certificate", "f", erased["ticket"]],
            ["history", "f"],
            ["erase", "f", "P002", "--dry-run"],
        ):
            assert "was restored" in clinic.error(*words)
        assert "NOT VERIFIED" in clinic("verify", "f", status=1)
        assert "was restored" in clinic("status", "f", "P000", status=1)

        assert clinic.json("resume", "f")["model_sha256"] == erased["model_sha256"]
        assert not found_in(Path("f"), [b"P000", b"P001"])
        page = clinic("certificate", "f", erased["ticket"])
        assert "Verified" in page and "Repeated" in page
        assert clinic.json(*clinic.adding(table, "--dry-run"))["skipped"] == 2


def test_a_change_to_a_restored_folder_repeats_the_erasures_first(clinic, table):
    clinic("erase", "f", "P000", "--defer")
    clinic("erase", "f", "north:later", "--absent")
    restore()
    clinic("opt-in", "f", "--all")
    assert "run `resume`" in clinic.error("similar", "f", "P002")
    table.loc[2, "id"] = "later"
    assert clinic.json(*clinic.adding(table))["skipped"] == 2
    assert "Verified" in clinic("verify", "f")


def test_withdrawals_are_repeated_and_other_requests_are_named(clinic, table):
    west = table[:20].assign(site="west", id="W" + table.id[:20])
    added = clinic.json(*clinic.adding(west, "--new-site"))["ticket"]
    clinic("erase", "f", "WP000")
    clinic("withdraw", "f", "south")
    restore()
    assert f"Not repeated, so make them again if they still hold: join {added}" in clinic(
        "resume", "f"
    )
    assert [site["name"] for site in clinic.json("status", "f")["sites"]] == ["north"]
    assert clinic.json(*clinic.adding(west, "--new-site"))["skipped"] == 1


def test_a_readmitted_patient_is_not_erased_again(clinic, table):
    clinic("erase", "f", "P000", "P001")
    clinic(*clinic.adding(table, "--readmit", "P000"))
    restore()
    clinic("resume", "f")
    assert [clinic.state(id_) for id_ in ("P000", "P001")] == ["stored", "erased"]


def test_a_state_folder_that_missed_a_readmission_erases_nobody(
    clinic, table, monkeypatch, tmp_path
):
    clinic("erase", "f", "P000")
    with monkeypatch.context() as patch:
        patch.setenv("PATERASER_STATE", str(tmp_path / "a colleague's"))
        clinic(*clinic.adding(table, "--readmit"))
    assert "Nothing was pending" in clinic("resume", "f")
    assert clinic.state("P000") == "stored"


def test_a_copy_and_a_new_federation_are_their_own_and_a_moved_folder_is_guarded(clinic, table):
    clinic("erase", "f", "P000")
    assert clinic.json("status", "backup", "P000")["status"] == "stored"
    Path("f").rename("moved")
    clinic.init(table)
    assert clinic.state("P000") == "stored"
    clinic("status", "moved")
    restore(folder="moved")
    clinic("resume", "moved")
    assert clinic.json("status", "moved", "P000")["status"] == "erased"


def test_a_backup_from_before_the_migration_is_noticed(clinic):
    shutil.copytree(FORMAT_1 / "federation", "f")
    erased = clinic.json("erase", "f", "patient-0002")["model_sha256"]
    restore(FORMAT_1 / "federation")
    assert "was restored" in clinic.error("export", "f", "--out", "out")
    assert clinic.json("resume", "f")["model_sha256"] == erased
    assert "earlier release" in clinic("status", "f", "patient-0004")


def test_a_damaged_site_of_a_restored_folder_can_be_given_up(clinic, table):
    clinic("erase", "f", "P000", "P001")
    restore()
    lose_rows("f", "north")
    assert "is damaged" in clinic.error("resume", "f")
    clinic("withdraw", "f", "north", "--damaged")
    assert [clinic.state(id_) for id_ in ("P000", "P001")] == ["erased", "erased"]
    assert "Verified" in clinic("verify", "f")


def test_the_state_folder_names_nobody_and_survives_a_torn_line(state, clinic, table):
    with StoredFederation.open("f") as federation:
        (key,) = federation.settings.keys(["P000"], "north")
        secret = federation.stores.erased.secrets("north")[0]
    (path,) = state.iterdir()
    path.write_bytes(path.read_bytes() + b'\n{"receipt/')
    clinic("erase", "f", "P000")
    assert not found_in(state, [b"P000", key.tobytes(), str(key).encode(), secret.encode()])
    assert os.name != "posix" or path.stat().st_mode & 0o077 == 0
    restore()
    with StoredFederation.open("f") as federation, pytest.raises(StorageError, match="restored"):
        federation.similar("P002")


def test_a_state_folder_that_cannot_be_written_holds_no_erasure_up(clinic, table, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("PATERASER_STATE", "first.csv/state")
        with pytest.warns(UserWarning, match="would not be noticed"):
            StoredFederation.open("f").close()
        assert "PATERASER_STATE" in clinic.warnings("erase", "f", "P000")
    assert clinic.state("P000") == "erased"
    restore()
    assert "was restored" in clinic.error("export", "f", "--out", "out")


def test_status_and_history_tell_which_exports_held_a_patient(clinic, table):
    clinic("export", "f", "--out", "first")
    (receipt,) = clinic.json("erase", "f", "P000")["receipts"]
    clinic("export", "f", "--out", "second.npz")
    (erasure,) = clinic.json("status", "f", "P000")["patient_requests"]
    assert (
        erasure.items() >= {key: receipt[key] for key in ("ticket", "filed", "completed")}.items()
    )
    assert receipt["ticket"] in clinic("status", "f", "p000")
    assert not found_in(Path("f"), [b"P000"])
    clinic(*clinic.adding(table, "--readmit"))
    clinic("export", "f", "--out", "third")

    before = contents(Path("f"))
    events = clinic.json("history", "f")["history"]
    assert [one["kind"] for one in events] == [
        "train",
        "export",
        "erase",
        "export",
        "add",
        "export",
    ]
    assert events[3]["model_sha256"] == receipt["model_sha256"]
    own = clinic.json("history", "f", "P000")["history"]
    assert [one["may_hold"] for one in own if one["kind"] == "export"] == [True, False, True]
    assert contents(Path("f")) == before

    restore()
    clinic("resume", "f")
    assert [one["kind"] for one in clinic.json("history", "f")["history"]].count("export") == 3
