"""After an erasure no byte in the folder stems from the patient."""

import sqlite3
from contextlib import closing

import numpy as np
import pytest

from pateraser_fl import Cohort, InputError, ReadOptions, Settings, load_method, read_cohort
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.storage import database
from pateraser_fl.storage.database import Database, Records
from tests.cohorts import digest, retrained_digest, small_cohort, with_follow_up, without
from tests.folders import contents, found_in, make_folder, traces_of, value_bytes

COHORT, PATIENT = small_cohort(), "patient-0010"


def computed(federation):
    """The values of every update and of the model."""
    state = federation.coordinator.state
    things = [state.model, *filter(None, state.updates.values())]
    return value_bytes(*(array for thing in things for array in thing.to_arrays().values()))


def erased_traces(folder, cohort=COHORT, patient=PATIENT, **options):
    """Erase the patient. Returns their traces, with the old update and model, and which were there before."""
    settings = make_folder(folder, cohort, **options)
    with StoredFederation.open(folder) as federation:
        old, own = computed(federation), traces_of(cohort, settings, patient)
        before = found_in(folder, own | old)
        assert federation.erase(patient).receipts
        old -= computed(federation) | value_bytes(without(cohort, patient).features)
        old -= value_bytes(np.empty(0), *federation.coordinator.state.shared.values())
    assert len(old) > 10
    return own | old, before


@pytest.mark.parametrize("method", ["exact", "paper", "private"])
def test_a_byte_search_finds_the_patient_and_the_old_update_before_and_not_after(tmp_path, method):
    ranges = {"marker": (-4, 6), "age": (0, 100), "noise": (-400, 400)}
    cohort = Cohort(**vars(COHORT) | {"schema": COHORT.schema.with_ranges(ranges)})
    traces, before = erased_traces(tmp_path / "f", cohort, method=load_method(method))
    assert PATIENT.encode() in before
    assert len(traces & before) >= len(traces) - 1  # a page's end can cut one in two
    assert not found_in(tmp_path / "f", traces)


@pytest.mark.parametrize("test_share", [0, 0.5], ids=["trained on", "held out"])
def test_a_time_and_a_carried_value_leave_with_their_patient(tmp_path, test_share):
    cohort = with_follow_up(COHORT)
    settings = make_folder(tmp_path / "f", cohort, test_share=test_share)
    with StoredFederation.open(tmp_path / "f") as federation:
        rows = federation.held_out_rows() if test_share else federation.training_rows()
        patient = rows.ids[0]
        own = {rows.times[0].tobytes(), rows.carried[0, 1].encode()}
        assert found_in(tmp_path / "f", own) == own
        federation.erase(patient)
        assert federation.verify().ok
        federation.export(tmp_path / "out")
    assert not found_in(tmp_path / "f", own | traces_of(cohort, settings, patient))
    everyones = value_bytes(cohort.times) | {b"ward-", b"placebo"}
    assert not found_in(tmp_path / "out", everyones)


@pytest.mark.parametrize("falls_silent", [False, True])
def test_an_erased_anchor_leaves_no_key_in_its_shards_memory(tmp_path, falls_silent):
    settings = make_folder(tmp_path / "f", COHORT, method=load_method("paper"))
    with StoredFederation.open(tmp_path / "f") as federation:
        shard = federation.open_site("north").shard(0)
        (anchor,) = shard.rows.ids[shard.rows.belongs_to(shard.memory["anchor"])]
        federation.erase(anchor, *shard.rows.ids[2:] if falls_silent else ())
        assert bool(federation.silent_shards) == falls_silent and federation.verify().ok
    assert not found_in(tmp_path / "f", [settings.keys([anchor], "north").tobytes()])


def test_without_wiping_the_byte_search_still_finds_them(tmp_path, monkeypatch):
    lax = database._PRAGMAS.replace("secure_delete = ON", "secure_delete = OFF")
    monkeypatch.setattr(database, "_PRAGMAS", lax.replace("TRUNCATE", "PERSIST"))
    assert found_in(tmp_path / "f", erased_traces(tmp_path / "f")[0])


@pytest.mark.slow
def test_nothing_is_left_after_many_additions_replacements_and_erasures(tmp_path):
    folder, cohort, chance = tmp_path / "f", small_cohort(150), np.random.default_rng(0)
    settings, traces = make_folder(folder, cohort, shards_per_site=6), set()
    with StoredFederation.open(folder) as federation:
        for step in range(12):
            new = small_cohort(20, seed=step + 1, first_id=140 + 16 * step)
            new = new.take(np.array([patient.encode() not in traces for patient in new.ids]))
            traces |= value_bytes(cohort.features[np.isin(cohort.ids, new.ids)])
            federation.add_rows(new, replace=True)
            cohort = Cohort.join([without(cohort, *new.ids), new])
            for patient in chance.choice(cohort.ids, 4, replace=False):
                federation.file_erasure(patient)
                traces |= traces_of(cohort, settings, patient)
                cohort = without(cohort, patient)
            federation.run_pending()
        assert digest(federation) == retrained_digest(cohort, settings)
        assert not found_in(folder, traces - computed(federation))
    assert found_in(folder, [cohort.ids[0].encode()])


def test_a_patients_content_never_lies_in_a_b_tree_page(tmp_path):
    """Those are the pages in which SQLite leaves stale copies, whatever `secure_delete` says."""
    (tmp_path / "test.db").touch()
    store = Database(tmp_path / "test.db")
    with store.transaction():
        store.create()
        for size in range(0, 9000, 97):
            Records(store)[f"record/{size}"] = ["marked", np.full(size, ord("m"), np.uint8)]
    content = store.path.read_bytes()
    pages = [content[start : start + 4096] for start in range(0, len(content), 4096)]
    leaves = [page for page in pages if page[0] == 0x0D]
    assert leaves and b"marked" in content
    assert not any(b"marked" in page or b"mmmm" in page for page in leaves)


def test_a_withdrawn_site_leaves_no_patient_and_no_update(tmp_path):
    folder = tmp_path / "f"
    make_folder(folder, COHORT)
    with StoredFederation.open(folder) as federation:
        old = computed(federation)
        federation.withdraw_site("north")
        old -= computed(federation) | value_bytes(COHORT.features[COHORT.sites == "south"])
    assert old and not found_in(
        folder, old | {one.encode() for one in COHORT.ids[COHORT.sites == "north"]}
    )


def test_the_coordinators_records_never_hold_an_id_or_a_key(tmp_path):
    settings = make_folder(tmp_path / "f", COHORT)
    with StoredFederation.open(tmp_path / "f") as federation:
        federation.file_erasure(PATIENT)
    needles = [b"patient-", *(key.tobytes() for key in settings.row_keys(COHORT))]
    held = b"".join(_records(tmp_path / "f" / "federation.db", "coordinator/").values())
    assert b"why_no_model" in held and not any(needle in held for needle in needles)


def test_the_remembered_hash_keeps_the_patient_out_and_differs_between_stores(tmp_path):
    remembered = []
    for name in "ab":
        erased_traces(tmp_path / name)
        with StoredFederation.open(tmp_path / name) as federation:
            assert federation.add_rows(COHORT).skipped == 1
            with pytest.raises(InputError, match="already erased"):
                federation.erase(PATIENT)
            remembered += federation.stores.erased.entries()
    assert len(set(remembered)) == 2


@pytest.fixture(params=["synthetic", pytest.param("heart", marks=pytest.mark.slow)])
def large_cohort(request, real_table):
    if request.param == "synthetic":
        return small_cohort(40_000, sites=["north"]), 4
    return read_cohort(
        real_table("heart.csv.gz"), ReadOptions(label="HeartDiseaseorAttack")
    ).cohort, 20


def test_an_erasure_reads_one_shards_rows_and_writes_a_part_of_them(
    tmp_path, large_cohort, monkeypatch
):
    (cohort, shards), folder, read = large_cohort, tmp_path / "f", []
    settings = Settings(cohort.schema, shards_per_site=shards)
    StoredFederation.init(folder, cohort, settings).close()
    path = folder / "federation.db"
    old_bytes, old_records, unseal = (
        contents(folder)[path],
        _records(path, "site/*/rows/"),
        Database.unseal,
    )
    monkeypatch.setattr(Database, "unseal", lambda *args: read.append(args[1]) or unseal(*args))
    with StoredFederation.open(folder) as federation:
        (shard,) = federation.erase(cohort.ids[7]).contacted
    own = sorted(name for name in old_records if f"/rows/{shard.number}/" in name)
    assert sorted(name for name in read if "/rows/" in name) == own
    (changed,) = (
        name for name, body in _records(path, "site/*/rows/").items() if body != old_records[name]
    )
    assert changed in own and len(own) > 1
    old, new = (
        np.frombuffer(one, np.uint8).reshape(-1, 4096) for one in (old_bytes, path.read_bytes())
    )
    assert (old != new[: len(old)]).any(axis=1).sum() + len(new) - len(old) < len(old) / shards


def _records(path, start):
    with closing(sqlite3.connect(path)) as connection:
        return dict(
            connection.execute("SELECT name, body FROM records WHERE name GLOB ?", [f"{start}*"])
        )
