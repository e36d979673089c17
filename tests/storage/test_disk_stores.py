"""The stores on disk: what they give back, who may use them, and what damage does."""

import os
import shutil
import stat
import threading
from pathlib import Path

import numpy as np
import pytest

from pateraser_fl import Cohort, Exact, InputError, StorageError, StoredFederation, load_method
from pateraser_fl.storage.database import FORMAT, PAGE
from tests.cohorts import digest, retrained_digest, small_cohort, without
from tests.folders import fixture_patients, found_in, lose_rows, make_folder, sql
from tests.storage.faults import needs_fork, start

COHORT = small_cohort(120)


@pytest.fixture
def folder(tmp_path):
    make_folder(tmp_path / "f", COHORT)
    return tmp_path / "f"


def test_the_committed_folder_of_this_format_opens(tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("format-2") / "federation", tmp_path / "f")
    with StoredFederation.open(folder) as federation:
        status = federation.status()
        assert status.model_sha256 == status.last_receipt.model_sha256
        assert [(site.name, site.patients, site.opted_in) for site in status.sites] == [
            ("north", 29, True)
        ]
        assert [ticket.kind for ticket in status.pending] == ["erase"]
        federation.run_pending()
        assert federation.verify().ok
        assert federation.take_in(fixture_patients(federation), rejoin=["south"]).skipped == 3


def test_a_shards_memory_keeps_its_types_and_shapes(folder):
    memory = {
        "key": np.array(2**64 - 1, np.uint64),
        "odd": np.uint8([1, 2, 3]),
        "gap": np.full((2, 0), 1.0),
    }
    memory["turned"] = np.array([[1.0, np.nan], [3.0, 4.0]]).T
    with StoredFederation.open(folder) as federation:
        store = federation.stores.open_site("north")
        store.put_memory(1, memory)
        for name, array in store.memory(1).items():
            np.testing.assert_array_equal(array, memory.pop(name), strict=True)
        assert not memory
        with pytest.raises(StorageError, match="keep numbers"):
            store.put_memory(1, {"objects": np.array([{}])})


def test_sites_of_any_name_are_kept_apart(tmp_path):
    names = [
        "../../out",
        "/",
        "a",
        "a/b",
        "a\\b",
        "A/B",
        ".",
        "CON",
        "é" * 300,
        "nul\0",
        "?mode=ro",
        "x:y",
    ]
    cohort, folder = small_cohort(20 * len(names), names), tmp_path / "deep" / "odd ?#% name"
    settings = make_folder(folder, cohort, shards_per_site=1)
    with StoredFederation.open(folder) as federation:
        assert federation.sites == sorted(names)
        federation.withdraw_site("a")
        assert digest(federation) == retrained_digest(cohort.take(cohort.sites != "a"), settings)
        assert federation.verify().ok


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_only_the_owner_has_access_whatever_the_umask_or_a_copy_did(tmp_path):
    def open_to_others():
        return [
            path
            for path in (folder, *folder.rglob("*"))
            if stat.S_IMODE(path.stat().st_mode) & 0o077
        ]

    folder, umask = tmp_path / "f", os.umask(0)
    try:
        make_folder(folder, COHORT)
        assert not open_to_others()
        for path in (folder, *folder.rglob("*")):
            path.chmod(0o755)
        with StoredFederation.open(folder) as federation:
            federation.erase("patient-0001")
            assert not open_to_others()
    finally:
        os.umask(umask)


@needs_fork
def test_commands_that_start_together_queue(folder):
    def erase(patient):
        with StoredFederation.open(folder) as federation:
            federation.erase(patient)

    assert [
        wait()[0] for wait in [start(lambda one=one: erase(one)) for one in COHORT.ids[:5]]
    ] == [0] * 5
    with StoredFederation.open(folder) as federation:
        assert len(federation.receipts) == 6
        assert digest(federation) == retrained_digest(
            without(COHORT, *COHORT.ids[:5]), federation.settings
        )


def test_an_open_federation_keeps_others_out_until_it_is_closed(folder):
    first = StoredFederation.open(folder)
    with pytest.raises(StorageError, match="Another command is using"):
        StoredFederation.open(folder, wait=0)
    threading.Timer(0.1, first.close).start()
    StoredFederation.open(folder).close()
    with pytest.raises(StorageError, match="was closed"):
        first.erase("patient-0001")


def flip(path, needle):
    content = bytearray(path.read_bytes())
    content[content.index(needle)] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit in a row": lambda path: flip(path, b"patient-0000"),
    "a flipped bit in the state": lambda path: flip(path, b"why_no_model"),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 1000),
    "lost rows": lambda path: lose_rows(path.parent, "north"),
    "lost updates": lambda path: sql(
        path.parent, "DELETE FROM records WHERE name GLOB '*/update/*'"
    ),
    "lost hashes": lambda path: sql(
        path.parent, "DELETE FROM records WHERE name GLOB 'erased/[0-9]*'"
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_nothing_is_changed(folder, damage):
    path = folder / "federation.db"
    DAMAGE[damage](path)
    before = path.read_bytes()
    with (
        pytest.raises(StorageError, match="restore it") as caught,
        StoredFederation.open(folder) as opened,
    ):
        opened.erase("patient-0000")
    assert str(path) in str(caught.value) and path.read_bytes() == before


def test_no_flipped_bit_changes_what_is_read_without_an_error(folder):
    def read():
        with StoredFederation.open(folder) as federation:
            if federation.problems:
                raise StorageError(federation.problems)
            return vars(federation.training_rows()), digest(federation), federation.status()

    expected, chance, caught = read(), np.random.default_rng(0), 0
    for path in [folder / "federation.db"] * 80:
        sound = path.read_bytes()
        content = np.frombuffer(sound, np.uint8).copy()
        content[chance.choice(np.flatnonzero(content))] ^= 1 << int(chance.integers(8))
        path.write_bytes(content)
        try:
            np.testing.assert_equal(read(), expected)
        except StorageError:
            caught += 1
        path.write_bytes(sound)
    assert caught > 30


def break_chain(path, needle):
    """Spoil the number by which the page before the needle's leads to it."""
    content = bytearray(path.read_bytes())
    start = (content.index(needle) // PAGE - 1) * PAGE
    content[start : start + 4] = b"\xff" * 4
    path.write_bytes(content)


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: flip(path, b"patient-0000"),
        lambda path: break_chain(path, b"patient-0000"),
        lambda path: lose_rows(path.parent, "north"),
    ],
    ids=["a flipped bit", "a broken chain of pages", "lost records"],
)
def test_a_damaged_site_is_named_until_it_is_given_up_and_its_erased_patients_stay_out(
    tmp_path, damage
):
    folder, cohort = tmp_path / "f", small_cohort(800)
    settings = make_folder(folder, cohort)
    with StoredFederation.open(folder) as federation:
        federation.erase("patient-0002")
    with pytest.raises(InputError, match="is sound"):
        StoredFederation.open_without(folder, "north")
    damage(folder / "federation.db")
    with StoredFederation.open(folder) as federation:
        (problem,) = federation.problems
        assert "Site 'north' cannot be used" in problem
        assert federation.verify().problems == (problem,)
        with pytest.raises(StorageError, match="withdraw --damaged"):
            federation.export(tmp_path / "out")
        assert federation.erase("south:patient-0001").receipts
    with StoredFederation.open_without(folder, "north") as federation:
        assert [receipt.kind for receipt in federation.run_pending().receipts] == ["withdraw"]
        assert federation.verify().ok
        assert not found_in(folder, [id_.encode() for id_ in cohort.ids[cohort.sites == "north"]])
        federation.take_in(cohort, rejoin=["north"])
        federation.run_pending()
        assert digest(federation) == retrained_digest(
            without(cohort, "patient-0001", "patient-0002"), settings
        )


def test_a_site_that_returns_before_its_withdrawal_has_a_receipt_stays(tmp_path):
    """Under a method whose rounds come before a withdrawing site is deleted."""
    make_folder(tmp_path / "f", COHORT, method=load_method("downdate"))
    lose_rows(tmp_path / "f", "north")
    with StoredFederation.open_without(tmp_path / "f", "north") as federation:
        federation.add_site(COHORT.take(COHORT.sites == "north"))
        assert [receipt.kind for receipt in federation.run_pending().receipts] == [
            "withdraw",
            "join",
        ]
        assert len(federation.training_rows()) == len(COHORT)
        assert federation.verify().ok


def test_a_newer_format_is_refused(folder):
    sql(folder, f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(StorageError, match=f"format {FORMAT + 1}, from a newer release"):
        StoredFederation.open(folder)


def test_a_set_up_that_gives_no_model_leaves_nothing(tmp_path):
    one_class = Cohort(**vars(COHORT) | {"labels": np.zeros(len(COHORT), int)})
    with pytest.raises(ValueError, match="No shard"):
        make_folder(tmp_path / "f", one_class, method=Exact(mask=0))
    assert not list(tmp_path.iterdir())
