"""A kill or a full disk at any moment loses no acknowledged request and no other patient."""

import random
import shutil
import signal

import numpy as np
import pytest

from pateraser_fl import Cohort, Exact, StorageError, load_method
from pateraser_fl.cli.main import main
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.storage import database
from pateraser_fl.storage.disk_coordinator import DiskCoordinatorStore
from tests.cohorts import digest, retrained_digest, small_cohort, without
from tests.folders import found_in, make_folder, shifted, traces_of
from tests.storage.faults import (
    die_at_write,
    fill_disk_at_write,
    forked,
    interrupted,
    needs_fork,
    needs_write_hook,
)

pytestmark = needs_fork
COHORT = small_cohort(60)
EARLIER, PATIENT = "patient-0002", "patient-0004"


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "start"


def erase(folder):
    return main(["erase", str(folder), PATIENT])


def resumed(folder, verify=True):
    """The sorted ids of all rows, the model's digest and the receipts, after completing what is pending."""
    with StoredFederation.open(folder) as federation:
        federation.run_pending()
        assert not federation.pending
        assert not verify or federation.verify().problems == ()
        return sorted(federation.training_rows().ids), digest(federation), federation.receipts


def outcome(cohort, settings):
    return sorted(cohort.ids), retrained_digest(cohort, settings)


def erasures_cut_short(folder, fault, every=1):
    """Check each interrupted erasure; yield its exit status and output, and whether the patient went."""
    settings = make_folder(folder, COHORT)
    with StoredFederation.open(folder) as federation:
        federation.erase(EARLIER)
    before, after = (
        outcome(without(COHORT, EARLIER, *more), settings) for more in ((), (PATIENT,))
    )
    for copy, status, printed in interrupted(folder, fault, erase, every):
        with StoredFederation.open(copy) as federation:
            assert not federation.pending
        ids, model, receipts = resumed(copy)
        gone = PATIENT not in ids
        assert (ids, model) == (after if gone else before)
        assert len(receipts) == 2 + gone
        assert bool(found_in(copy, traces_of(COHORT, settings, PATIENT))) != gone
        assert "Done" not in printed
        yield status, printed, gone


@needs_write_hook
@pytest.mark.parametrize("every", [13, pytest.param(1, marks=pytest.mark.slow)])
def test_a_kill_at_any_write_of_an_erasure_leaves_it_undone(folder, every):
    """The last write is the one that commits it."""
    seen = {(status, gone) for status, _, gone in erasures_cut_short(folder, die_at_write, every)}
    assert seen == {(-signal.SIGKILL, False)}


@needs_write_hook
@pytest.mark.slow
def test_without_sqlites_journal_the_same_kills_damage_the_file(folder, monkeypatch):
    make_folder(folder, COHORT)
    monkeypatch.setattr(database, "_PRAGMAS", database._PRAGMAS.replace("TRUNCATE", "OFF"))
    damaged = []
    for copy, _, _ in interrupted(folder, die_at_write, erase, at_least=5):
        try:
            resumed(copy)
        except database.DamageError as error:
            damaged.append(error)
        except AssertionError:
            continue  # other harm, which does not count
    assert damaged


@needs_write_hook
def test_a_disk_that_fills_during_an_erasure_gives_one_line_and_a_good_state(folder):
    for status, printed, _ in erasures_cut_short(folder, fill_disk_at_write, every=13):
        assert status == 2
        assert "disk is full" in printed.splitlines()[-1] and "Traceback" not in printed


@pytest.mark.slow
def test_kills_at_100_random_moments_of_one_long_life_lose_nothing(folder):
    cohort, chance = small_cohort(820), random.Random(0)
    settings, left, times_pending = make_folder(folder, cohort), set(cohort.ids), 0

    def erase_until_killed(patients, seconds):
        # This ends the process at once, as SIGKILL does.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        for number, patient in enumerate(patients):
            with StoredFederation.open(folder) as federation:
                if not number:
                    signal.setitimer(signal.ITIMER_REAL, seconds)
                federation.file_erasure(patient)
                print(patient)
                federation.run_pending()
        signal.pause()

    for _ in range(100):
        patients, seconds = chance.sample(sorted(left), 8), chance.uniform(0.0001, 0.03)
        status, printed = forked(lambda: erase_until_killed(patients, seconds))  # noqa: B023
        assert status == -signal.SIGALRM
        # The next process meets the folder as the kill left it, so the checks use a copy.
        copy = shutil.copytree(folder, folder.with_name("copy"))
        with StoredFederation.open(copy) as federation:
            times_pending += bool(federation.pending)
        ids, model, _ = resumed(copy, verify=False)
        acknowledged = printed.split()
        assert left - set(ids) in (set(acknowledged), set(patients[: len(acknowledged) + 1]))
        assert set(ids) <= left
        left = set(ids)
        assert (ids, model) == outcome(cohort.take(np.isin(cohort.ids, ids)), settings)
        shutil.rmtree(copy)
    assert times_pending and resumed(folder)[0] == sorted(left) != sorted(cohort.ids)


@needs_write_hook
@pytest.mark.slow
def test_a_patient_of_two_sites_is_erased_at_both_or_at_neither(folder):
    twice = Cohort.join([COHORT, small_cohort(1, sites=["south"], seed=5, first_id=4)])
    settings = make_folder(folder, twice, shared_ids=True)
    allowed = [outcome(twice, settings), outcome(without(twice, PATIENT), settings)]
    for copy, _, _ in interrupted(folder, die_at_write, erase, every=7):
        assert resumed(copy)[:2] in allowed


@needs_write_hook
@pytest.mark.parametrize("fault", [die_at_write, fill_disk_at_write])
@pytest.mark.slow
def test_a_request_for_two_sites_is_all_or_nothing_and_can_be_repeated(folder, fault):
    settings, both = make_folder(folder, COHORT), ["patient-0000", "patient-0001"]
    allowed = [outcome(COHORT, settings), outcome(without(COHORT, *both), settings)]
    for copy, _, _ in interrupted(
        folder, fault, lambda at: main(["erase", str(at), *both]), every=23
    ):
        assert resumed(copy, verify=False)[:2] == allowed[0]
        assert main(["erase", str(copy), *both]) == 0 and resumed(copy)[:2] == allowed[1]


NEW_ROWS = small_cohort(6, sites=["north"], seed=3, first_id=100)
NEW_SITE = small_cohort(24, sites=["west"], seed=4, first_id=200)
CHANGES = {
    "add and join": (
        lambda federation: federation.take_in(Cohort.join([NEW_ROWS, NEW_SITE])),
        Cohort.join([COHORT, NEW_ROWS, NEW_SITE]),
    ),
    "remove": (
        lambda federation: federation.remove(PATIENT, "patient-0001"),
        without(COHORT, PATIENT, "patient-0001"),
    ),
    "add": (lambda federation: federation.add_rows(NEW_ROWS), Cohort.join([COHORT, NEW_ROWS])),
    "join": (lambda federation: federation.add_site(NEW_SITE), Cohort.join([COHORT, NEW_SITE])),
    "withdraw": (
        lambda federation: federation.withdraw_site("north"),
        COHORT.take(COHORT.sites != "north"),
    ),
}


@needs_write_hook
@pytest.mark.parametrize("kind", CHANGES)
@pytest.mark.slow
def test_a_killed_change_happens_whole_or_not_at_all(folder, kind):
    (change, changed), settings = CHANGES[kind], make_folder(folder, COHORT)
    allowed, seen = [outcome(COHORT, settings), outcome(changed, settings)], set()

    def work(copy):
        with StoredFederation.open(copy) as federation:
            change(federation)
            federation.train()

    for copy, _, _ in interrupted(folder, die_at_write, work, every=11):
        ids, model, _ = resumed(copy)
        seen.add(allowed.index((ids, model)))
        absent = {*COHORT.ids, *changed.ids} - set(ids)
        assert not found_in(copy, [patient.encode() for patient in absent])
    assert seen == {0, 1}


@needs_write_hook
@pytest.mark.slow
def test_a_killed_upgrade_never_mixes_two_versions(folder, monkeypatch):
    settings = make_folder(folder, COHORT)
    old = Exact.local_update
    monkeypatch.setattr(Exact, "version", Exact.version + 1)
    monkeypatch.setattr(Exact, "local_update", lambda *args: shifted(old(*args), 1))
    for copy, _, _ in interrupted(
        folder, die_at_write, lambda at: main(["upgrade", str(at)]), every=13
    ):
        with StoredFederation.open(copy) as federation:
            federation.upgrade()
        assert resumed(copy)[:2] == outcome(COHORT, settings)


@needs_write_hook
def test_a_killed_set_up_is_no_federation_and_can_be_repeated(folder):
    for copy, _, _ in interrupted(
        folder, die_at_write, lambda at: make_folder(at, COHORT) and 0, every=3, at_least=10
    ):
        with pytest.raises(StorageError, match=r"was interrupted.*run `pateraser init`"):
            StoredFederation.open(copy)
        settings = make_folder(copy, without(COHORT, PATIENT))
        assert not found_in(copy, traces_of(COHORT, settings, PATIENT))


@needs_write_hook
def test_a_set_up_on_a_full_disk_leaves_nothing(folder):
    def work(at):
        try:
            make_folder(at, COHORT)
        except StorageError:
            return 2
        return 0

    for copy, status, _ in interrupted(folder, fill_disk_at_write, work, every=3, at_least=10):
        assert status == 2 and not copy.exists()


@pytest.mark.parametrize("kind", CHANGES)
def test_after_a_failed_change_the_same_object_shows_the_file_and_can_repeat_it(
    folder, monkeypatch, kind
):
    (change, changed), settings = CHANGES[kind], make_folder(folder, COHORT)

    def fail(*_):
        raise StorageError("The disk is full.")

    with StoredFederation.open(folder) as federation:
        before = federation.status()
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="disk is full"):
            patch.setattr(DiskCoordinatorStore, "save", fail)
            change(federation)
        assert (federation.status(), federation.settings) == (before, settings)
        change(federation)
        federation.run_pending()
    assert resumed(folder)[:2] == outcome(changed, settings)


def test_a_client_that_fails_between_two_writes_undoes_the_whole_request(folder, monkeypatch):
    settings = make_folder(folder, COHORT)
    with StoredFederation.open(folder) as federation, monkeypatch.context() as patch:
        patch.setattr("pateraser_fl.storage.stores.SiteStore.close_requests", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            federation.erase(PATIENT)
    assert resumed(folder)[:2] == outcome(COHORT, settings)


@needs_write_hook
@pytest.mark.slow
def test_a_site_whose_withdrawal_was_killed_stays_when_it_is_added_again(folder):
    """Under a method whose rounds come before the deletion."""
    make_folder(folder, COHORT, method=load_method("downdate"))
    for copy, _, _ in interrupted(
        folder, die_at_write, lambda at: main(["withdraw", str(at), "north"]), 5
    ):
        with StoredFederation.open(copy) as federation:
            federation.take_in(COHORT.take(COHORT.sites == "north"))
        ids, _, receipts = resumed(copy)
        assert ids == sorted(COHORT.ids)
        assert [receipt.kind for receipt in receipts] == ["train", "add"]
