"""The ledger, `verify`, and folders that another version or machine wrote."""

import hashlib
import json
import sqlite3
from dataclasses import dataclass, replace

import pytest

from pateraser_fl import Exact, ShardId, StorageError, Update
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.methods.registry import CATALOGUE
from pateraser_fl.storage import disk_coordinator
from tests.cohorts import digest, retrained_digest, small_cohort, without
from tests.folders import contents, make_folder, shifted, sql

COHORT = small_cohort(120)
SHARD = ShardId("north", 1)
ENTRY = "coordinator/ledger/00000000"


@pytest.fixture
def folder(tmp_path):
    make_folder(tmp_path / "f", COHORT)
    with StoredFederation.open(tmp_path / "f") as federation:
        for patient in COHORT.ids[:2]:
            federation.erase(patient)
    return tmp_path / "f"


def verified(folder, *tolerance):
    with StoredFederation.open(folder) as federation:
        return federation.verify(*tolerance)


def test_the_exported_ledger_is_a_chain_that_anyone_can_check(folder, tmp_path):
    with StoredFederation.open(folder) as federation:
        federation.export(tmp_path / "out")
        status = federation.status()
    previous, lines = "0" * 64, (tmp_path / "out" / "ledger.jsonl").read_text().splitlines()
    for line in lines:
        entry = json.loads(line)
        assert set(entry) == {
            "ticket",
            "kind",
            "shards",
            "filed",
            "completed",
            "model_sha256",
            "previous",
        }
        assert entry["previous"] == previous and "patient" not in line
        previous = hashlib.sha256(line.encode()).hexdigest()
    assert (len(lines), previous, entry["model_sha256"]) == (
        3,
        status.ledger_sha256,
        status.model_sha256,
    )


@pytest.mark.parametrize(
    "tampering",
    [
        *(f"DELETE FROM records WHERE name = '{ENTRY}{number}'" for number in (1, 2, 3)),
        f"UPDATE records SET body = CAST(replace(body, 'erase', 'train') AS BLOB) WHERE name = '{ENTRY}2'",
        f"UPDATE records SET name = '{ENTRY}9' WHERE name = '{ENTRY}2'",
    ],
)
def test_the_ledger_refuses_changes_and_shows_forced_ones(folder, tampering):
    with pytest.raises(sqlite3.IntegrityError, match="append-only"):
        sql(folder, tampering)
    sql(folder, f"DROP TRIGGER no_update; DROP TRIGGER no_delete; {tampering}")
    with pytest.raises(StorageError, match=r"ledger's chain|ledger/\d+ fails its checksum"):
        verified(folder)


@pytest.mark.parametrize("number", [2, 3])
def test_an_entry_that_is_forged_with_its_checksum_breaks_the_chain(folder, number):
    sql(folder, "DROP TRIGGER no_update")
    with StoredFederation.open(folder) as federation:
        records = federation.stores.records
        records[f"{ENTRY}{number}"] = records[f"{ENTRY}{number}"].replace("erase", "add")
    with pytest.raises(StorageError, match=f"ledger's chain is broken at entry {number}"):
        verified(folder)


def nudge_update(folder, factor):
    with StoredFederation.open(folder) as federation:
        state = federation.coordinator.state
        arrays = state.updates[SHARD].arrays
        state.updates.put(
            SHARD, Update.from_arrays(arrays | {"scatter": arrays["scatter"] * factor})
        )
        federation.stores.coordinator.save(state, [SHARD])


def test_on_one_machine_verify_allows_no_difference_at_all(folder):
    found = verified(folder)
    assert (found.ok, found.shards, found.receipts, found.tolerance) == (True, 4, 3, 0)
    nudge_update(folder, 1 + 1e-15)
    (problem,) = verified(folder, 0.1).problems
    assert "shard north/1" in problem and "this machine made both" in problem


def test_across_machines_verify_allows_the_stated_tolerance_only(folder, monkeypatch):
    nudge_update(folder, 1 + 1e-9)
    monkeypatch.setattr(disk_coordinator, "this_machine", lambda: "another")
    found = verified(folder)
    assert (
        found.ok and found.tolerance == 1e-6 and found.difference == pytest.approx(1e-9, rel=1e-3)
    )
    assert not verified(folder, 1e-10).ok


def test_verify_notices_a_model_that_is_not_the_updates(folder):
    with StoredFederation.open(folder) as federation:
        state = federation.coordinator.state
        state.model = state.model.euclidean()
        federation.stores.coordinator.save(state)
    assert [problem[:20] for problem in verified(folder).problems] == [
        "The model is not wha",
        "The model is not the",
    ]


def test_verify_notices_an_erasure_that_kept_the_rows(folder):
    with StoredFederation.open(folder) as federation:
        keys = federation.settings.keys(["patient-0004"], "north")
        federation.stores.open_site("north").set_erased(keys, True)
        (problem,) = federation.verify().problems
    assert "rows of erased patients" in problem


@dataclass(frozen=True, kw_only=True)
class Tuned(Exact):
    version = 1
    shift: float = 0.0
    retired: int = 0
    pair: tuple = (1, 2)

    def local_update(self, shard, task):
        return shifted(super().local_update(shard, task), self.shift)


@dataclass(frozen=True, kw_only=True)
class Retuned(Exact):
    """`Tuned` in a later release: another default, and one setting less."""

    __qualname__ = "Tuned"
    version = 2
    shift: float = 1.0

    def local_update(self, shard, task):
        return shifted(super().local_update(shard, task), self.shift)


def test_another_version_keeps_its_model_until_a_round_retrains_every_shard(tmp_path, monkeypatch):
    folder = tmp_path / "f"
    monkeypatch.setitem(CATALOGUE, "tuned", f"{__name__}:Tuned")
    settings = make_folder(folder, COHORT, method=Tuned(min_patients=7, retired=3))
    with StoredFederation.open(folder) as federation:
        federation.file_erasure("patient-0004")
    monkeypatch.delitem(CATALOGUE, "tuned")  # a short name that only the first process knew
    monkeypatch.setitem(globals(), "Tuned", Retuned)
    before = contents(folder)
    with StoredFederation.open(folder) as federation:
        assert federation.status().needs_upgrade and digest(federation) == retrained_digest(
            COHORT, settings
        )
        with pytest.raises(
            StorageError, match=r"earlier release or version of method .*pateraser upgrade"
        ):
            federation.verify()
    assert contents(folder) == before
    with StoredFederation.open(folder) as federation:
        outcome = federation.run_pending()
        assert (
            len(outcome.contacted) == 4
            and "no longer takes retired" in outcome.receipts[0].notes[0]
        )
    with StoredFederation.open(folder) as federation:
        fresh = replace(settings, method=Retuned(min_patients=7))
        assert digest(federation) == retrained_digest(without(COHORT, "patient-0004"), fresh)
        assert federation.verify().ok and federation.upgrade() is None
    monkeypatch.undo()
    with pytest.raises(StorageError, match="from a newer release"):
        StoredFederation.open(folder)
