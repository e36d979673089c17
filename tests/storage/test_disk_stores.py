"""The stores on disk: what they give back, who may use them, and what damage does."""

import copy
import os
import shutil
import sqlite3
import stat
import threading
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import Cohort, Exact, InputError, Settings, ShardId, StorageError
from pateraser_fl.federation.coordinator import Coordinator
from pateraser_fl.federation.site import Site
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.storage.disk_coordinator import DiskCoordinatorStore
from pateraser_fl.storage.disk_site import DiskSiteStore
from pateraser_fl.storage.records import Filing, SiteChange
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without
from tests.folders import contents, make_folder
from tests.storage.faults import needs_fork, start

COHORT = small_cohort(120)


@pytest.fixture
def folder(tmp_path):
    make_folder(tmp_path / "f", COHORT)
    return tmp_path / "f"


def site_file(folder, name="north"):
    return next(folder.glob(f"sites/{name}-*/site.db"))


def sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def test_a_stored_federation_follows_one_in_memory_through_every_change(folder):
    twin = trained(COHORT)
    for change in (
        lambda one: one.erase("patient-0000"),
        lambda one: one.file_erasure("patient-0002", "patient-0003"),
        lambda one: one.add_rows(small_cohort(30, seed=1, first_id=100), replace_known=True),
        lambda one: one.add_site(small_cohort(30, ["west"], seed=2, first_id=300)),
        lambda one: one.run_pending(),
        lambda one: one.withdraw_site("south"),
        lambda one: one.add_site(small_cohort(30, ["south"], seed=3, first_id=400)),
        lambda one: one.run_pending(),
    ):
        change(twin)
        with StoredFederation.open(folder) as federation:
            change(federation)
        with StoredFederation.open(folder) as federation:
            assert digest(federation) == digest(twin)
            assert [(t.kind, t.waiting) for t in federation.pending] == [
                (t.kind, t.waiting) for t in twin.pending
            ]
            assert [r.model_sha256 for r in federation.receipts] == [r.model_sha256 for r in twin.receipts]
            np.testing.assert_equal(vars(federation.training_rows()), vars(twin.training_rows()))


def test_erasing_everyone_leaves_a_federation_without_a_model(folder):
    with StoredFederation.open(folder) as federation:
        federation.erase(*COHORT.ids)
    with StoredFederation.open(folder) as federation:
        assert federation.model is None and federation.receipts[-1].model_sha256 is None
        assert federation.verify().ok and len(federation.silent_shards) == 4


def test_a_shards_memory_keeps_its_types_and_shapes(folder):
    memory = {"key": np.array(2**64 - 1, np.uint64), "odd": np.uint8([1, 2, 3]), "gap": np.full((2, 0), 1.0)}
    memory["turned"] = np.array([[1.0, np.nan], [3.0, 4.0]]).T
    DiskSiteStore(site_file(folder).parent).put_memory(1, memory)
    for name, array in DiskSiteStore(site_file(folder).parent).memory(1).items():
        np.testing.assert_array_equal(array, memory.pop(name), strict=True)
    assert not memory
    with pytest.raises(StorageError, match="keep numbers"):
        DiskSiteStore(site_file(folder).parent).put_memory(1, {"objects": np.array([{}])})


def test_site_names_that_are_unsafe_as_paths_stay_inside_the_folder(tmp_path):
    names = ["../../out", "/", "a/b", "a\\b", "A/B", ".", "CON", "é" * 300, "nul\0", "?mode=ro", "x:y"]
    cohort, folder = small_cohort(20 * len(names), names), tmp_path / "deep" / "odd ?#% name"
    settings = make_folder(folder, cohort, shards_per_site=1)
    with StoredFederation.open(folder) as federation:
        assert federation.sites == sorted(names)
        federation.withdraw_site("../../out")
        assert digest(federation) == retrained_digest(cohort.take(cohort.sites != names[0]), settings)
    assert all(path.is_relative_to(folder) for path in contents(tmp_path))
    assert len({path.parent.name.lower() for path in folder.glob("sites/*/site.db")}) == len(names) - 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_only_the_owner_has_access_whatever_the_umask_or_a_copy_did(tmp_path):
    def open_to_others():
        return [path for path in (folder, *folder.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077]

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
def test_a_sites_store_serves_several_processes_at_once_without_the_rest(tmp_path):
    cohort = small_cohort(200, ["north"])
    settings, leaving = Settings(cohort.schema, shards={"north": 2}).with_sites(cohort), cohort.ids[:24]
    with DiskSiteStore.create(tmp_path / "north", "north", settings) as store:
        Site("north", store, settings, settings.task()).set_up(settings.rows_by_store(cohort)["north"])

    def open_site():
        store = DiskSiteStore(tmp_path / "north")
        return Site(store.name, store, store.settings(), store.settings().task())

    def node(patients):
        site = open_site()
        for number, key in enumerate(settings.keys(patients, "north")[:, None]):
            ticket = f"{os.getpid()}-{number}"
            change = SiteChange(erasing=dict.fromkeys(site.find(key), key), erased=key)
            (shard,) = site.file(Filing(ticket, "erase", 0.0, {}), change)
            site.train(shard.number, [ticket])

    early = open_site()
    early.training_rows()
    waits = [start(lambda part=part: node(part)) for part in np.split(leaving, 4)]
    assert [wait()[0] for wait in waits] == [0] * 4
    fresh = trained(replace(without(cohort, *leaving), schema=settings.schema)).coordinator.state.updates
    for site in (early, copy.deepcopy(early)):
        for number in (1, 0):
            np.testing.assert_equal(site.replay(number).to_arrays(), fresh["north", number].to_arrays())


@needs_fork
def test_commands_that_start_together_queue(folder):
    def erase(patient):
        with StoredFederation.open(folder) as federation:
            federation.erase(patient)

    assert [wait()[0] for wait in [start(lambda one=one: erase(one)) for one in COHORT.ids[:5]]] == [0] * 5
    with StoredFederation.open(folder) as federation:
        assert len(federation.receipts) == 6
        assert digest(federation) == retrained_digest(without(COHORT, *COHORT.ids[:5]), federation.settings)


def test_an_open_federation_keeps_others_out_until_it_is_closed(folder):
    first = StoredFederation.open(folder)
    with pytest.raises(StorageError, match="Another command is using"):
        StoredFederation.open(folder, wait=0)
    threading.Timer(0.1, first.close).start()
    StoredFederation.open(folder).close()
    with pytest.raises(StorageError, match="was closed"):
        first.erase("patient-0001")


def test_a_coordinator_does_not_save_over_anothers_save(folder):
    stores = [DiskCoordinatorStore(folder / "coordinator") for _ in range(2)]
    first, second = (Coordinator(store.settings(), store) for store in stores)
    first.file("one", "erase", [ShardId("north", 0)])
    with pytest.raises(StorageError, match="Another process has changed"):
        second.file("two", "erase", [ShardId("north", 1)])
    second.file("two", "erase", [ShardId("north", 1)])
    assert list(stores[0].load().tickets) == ["one", "two"]


def flip(path, needle):
    content = bytearray(path.read_bytes())
    content[content.index(needle)] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "a flipped bit": lambda path: flip(path, b"patient-0000" if path.name == "site.db" else b"why_no_model"),
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "overwritten": lambda path: path.write_bytes(b"not a database" * 1000),
    "deleted": lambda path: path.unlink(),
    "lost records": lambda path: sql(path, "DELETE FROM records WHERE name GLOB 'rows/*' OR name GLOB 'up*'"),
}


@pytest.mark.parametrize("store", ["site", "coordinator"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_file_is_named_and_nothing_is_changed(folder, store, damage):
    path = site_file(folder) if store == "site" else folder / "coordinator" / "coordinator.db"
    DAMAGE[damage](path)
    before = contents(folder)
    with pytest.raises(StorageError, match="restore it") as caught, StoredFederation.open(folder) as opened:
        opened.erase("patient-0000")
    assert str(path) in str(caught.value) and contents(folder) == before


def test_no_flipped_bit_changes_what_is_read_without_an_error(folder):
    def read():
        with StoredFederation.open(folder) as federation:
            return vars(federation.training_rows()), digest(federation), federation.status()

    expected, chance, caught = read(), np.random.default_rng(0), 0
    for path in [site_file(folder), folder / "coordinator" / "coordinator.db"] * 40:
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


def test_a_missing_site_is_an_error_until_it_is_given_up(folder):
    with pytest.raises(InputError, match="is sound"):
        StoredFederation.open_without(folder, "north")
    shutil.rmtree(site_file(folder).parent)
    with pytest.raises(StorageError, match="is missing"):
        StoredFederation.open(folder)
    with StoredFederation.open_without(folder, "north") as federation:
        assert [receipt.kind for receipt in federation.run_pending().receipts] == ["withdraw"]
        rest = COHORT.take(COHORT.sites == "south")
        assert digest(federation) == retrained_digest(rest, federation.settings)


def test_another_sites_or_federations_store_is_refused(folder, tmp_path):
    make_folder(tmp_path / "other", COHORT, seed=1)
    for stranger in (site_file(folder, "south"), site_file(tmp_path / "other")):
        shutil.copy(stranger, site_file(folder))
        with pytest.raises(StorageError, match="is not the store of site 'north'"):
            StoredFederation.open(folder)


def test_a_newer_format_is_refused(folder):
    sql(folder / "coordinator" / "coordinator.db", "PRAGMA user_version = 2")
    with pytest.raises(StorageError, match="format 2, from a newer release"):
        StoredFederation.open(folder)


def test_a_set_up_that_gives_no_model_leaves_nothing(tmp_path):
    one_class = Cohort(**vars(COHORT) | {"labels": np.zeros(len(COHORT), int)})
    with pytest.raises(ValueError, match="No shard"):
        make_folder(tmp_path / "f", one_class, method=Exact(mask=0))
    assert not list(tmp_path.iterdir())
