"""Folders that an earlier method trained: they keep their model until a round retrains every shard."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import InProcessRuntime, InputError, StorageError, load_model, load_settings
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.learning.scaling import Scale, rounded
from tests.cohorts import retrained_digest, without
from tests.folders import FORMAT_1, Command, contents, fixture_patients, found_in, value_bytes
from tests.storage.faults import die_at_write, fill_disk_at_write, interrupted, needs_write_hook

GONE = ("patient-0004", "patient-0007")


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FORMAT_1 / "federation", tmp_path / "f")


def old_numbers(federation):
    """The bytes of what the earlier release computed from the rows."""
    state = federation.coordinator.state
    updates = [
        array
        for update in state.updates.values()
        if update
        for array in update.to_arrays().values()
    ]
    return value_bytes(state.model.matrix, state.model.centre, *updates, *state.memory.values())


def test_it_shows_its_stored_model_until_it_changes(folder, tmp_path, capsys):
    run = Command(capsys)
    status = run.json("status", folder)
    before = contents(folder)
    assert (
        status["needs_upgrade"] and status["model_sha256"] == status["last_receipt"]["model_sha256"]
    )
    assert (status["receipts"], [ticket["kind"] for ticket in status["pending"]]) == (2, ["erase"])
    assert [(site["name"], site["patients"], site["opted_in"]) for site in status["sites"]] == [
        ("north", 29, True),
        ("south", 30, False),
    ]
    run("similar", folder, "patient-0002")
    run("erase", folder, "patient-0002", "--dry-run")
    run("add", folder, "--data", FORMAT_1 / "patients.csv", "--dry-run")
    run.error("erase", folder, "nobody")
    assert "pateraser upgrade" in run.error("verify", folder)
    assert before.items() <= contents(folder).items()

    other = shutil.copytree(FORMAT_1 / "private", tmp_path / "private")
    exported = run.json("export", other, "--out", tmp_path / "out")["model_sha256"]
    assert (
        load_model(tmp_path / "out").sha256 == exported == run.json("status", other)["model_sha256"]
    )
    assert load_settings(tmp_path / "out" / "settings.toml").method.noise == "independent"


def test_an_erasure_retrains_every_shard_once_and_leaves_no_unmasked_update(folder):
    with StoredFederation.open(folder) as federation:
        old, needles = federation.model, old_numbers(federation)
        counts = federation.coordinator.state.updates.stacked().arrays["class_counts"].sum(axis=0)
        assert len(found_in(folder, needles)) > 100
        outcome = federation.erase("north:patient-0002")
        assert (len(outcome.contacted), outcome.messages) == (4, 4)
        assert [one.kind for one in outcome.receipts] == ["erase", "erase"]
        assert "Every shard was trained again" in outcome.receipts[1].notes[0]
    assert not found_in(folder, needles)

    with StoredFederation.open(folder) as federation:
        settings, cohort = federation.settings, fixture_patients(federation)
        expected = rounded(
            Scale(old.centre, old.spread, counts / counts.sum()), settings.schema.binary
        )
        np.testing.assert_equal(tuple(settings.schema.scale), tuple(expected))
        assert settings.method.mask == 1 and settings.mask_levels == {"north": 1, "south": 1}
        assert federation.model.sha256 == retrained_digest(
            without(cohort, *GONE, "patient-0002"), settings
        )
        assert not federation.needs_upgrade and federation.verify().problems == ()
        assert len(federation.erase("patient-0003").contacted) == 1
        assert federation.add_rows(cohort).skipped == 4


def join(federation):
    cohort = fixture_patients(federation)
    west = replace(cohort, sites=np.full(len(cohort), "west", object))
    federation.add_site(west, erased_elsewhere="store")
    federation.run_pending()


@pytest.mark.parametrize(
    "change",
    [
        StoredFederation.upgrade,
        StoredFederation.run_pending,
        StoredFederation.train,
        lambda federation: federation.withdraw_site("south"),
        lambda federation: federation.remove("patient-0002") and federation.run_pending(),
        lambda federation: (
            federation.add_rows(fixture_patients(federation)) and federation.run_pending()
        ),
        join,
    ],
    ids=["upgrade", "resume", "train", "withdraw", "remove", "add", "join"],
)
def test_every_kind_of_change_upgrades(folder, change):
    with StoredFederation.open(folder) as federation:
        needles = old_numbers(federation)
        change(federation)
    with StoredFederation.open(folder) as federation:
        assert not federation.needs_upgrade and not found_in(folder, needles)
        assert federation.model is not None and federation.verify().problems == ()


def test_rows_that_are_refused_upgrade_nothing(folder):
    with StoredFederation.open(folder) as federation:
        with pytest.raises(InputError, match="not that of an erased patient"):
            federation.add_rows(fixture_patients(federation), readmit=["north:patient-0002"])
        assert federation.needs_upgrade and federation.status().needs_upgrade


def test_without_a_model_the_scale_comes_from_the_stored_rows(folder):
    with StoredFederation.open(folder) as federation:
        state = federation.coordinator.state
        state.model = None
        federation.stores.coordinator.save(state, ())
        federation.upgrade()
        expected = without(fixture_patients(federation), *GONE).observed_scale()
        np.testing.assert_equal(tuple(federation.settings.schema.scale), tuple(expected))


def test_a_site_that_is_down_leaves_the_training_pending_and_the_erasure_done(folder):
    with StoredFederation.open(folder, InProcessRuntime(offline={"south"})) as federation:
        outcome = federation.erase("north:patient-0002")
        assert [(one.kind, one.model_sha256) for one in outcome.receipts] == [("erase", None)]
    with StoredFederation.open(folder) as federation:
        assert not federation.run_pending().pending and federation.verify().problems == ()


@needs_write_hook
@pytest.mark.parametrize("fault", [die_at_write, fill_disk_at_write])
@pytest.mark.slow
def test_a_fault_at_any_write_leaves_the_old_model_or_the_new(folder, fault):
    def resume(copy):
        try:
            with StoredFederation.open(copy) as federation:
                return len(federation.run_pending().pending)
        except StorageError:
            return 2

    with StoredFederation.open(shutil.copytree(folder, folder.with_name("whole"))) as federation:
        old, needles = federation.model.sha256, old_numbers(federation)
        federation.run_pending()
        new = federation.model.sha256
    for copy, _, _ in interrupted(folder, fault, resume, every=7):
        with StoredFederation.open(copy) as federation:
            assert (federation.needs_upgrade, federation.model.sha256) in {
                (True, old),
                (False, new),
            }
            federation.run_pending()
            assert federation.model.sha256 == new and not found_in(copy, needles)


def test_a_private_folder_keeps_its_mechanism_and_its_account(tmp_path):
    def memories():
        return [federation.open_site(name).store.memory(0) for name in federation.sites]

    with StoredFederation.open(shutil.copytree(FORMAT_1 / "private", tmp_path / "f")) as federation:
        before = memories()
        assert [int(one["spent"]) for one in before] == [2, 1]
        federation.upgrade()
        np.testing.assert_equal(memories(), before)
    with StoredFederation.open(tmp_path / "f") as federation:
        method = federation.settings.method
        assert (method.noise, method.releases, method.epsilon) == ("independent", 100, 50)
        assert federation.verify().problems == () and not federation.silent_shards
        assert len(federation.erase("patient-0007").contacted) == 1
        assert [int(one["spent"]) for one in memories()] == [2, 2]


def test_a_method_with_rounds_and_a_history_starts_from_scratch(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "downdate", tmp_path / "f")
    with StoredFederation.open(folder) as federation:
        needles = old_numbers(federation)
        (receipt,) = federation.erase("patient-0004").receipts
        left = without(fixture_patients(federation), "patient-0004")
        assert receipt.model_sha256 == retrained_digest(left, federation.settings)
    assert not found_in(folder, needles)
