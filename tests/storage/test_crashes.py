"""A kill or a full disk at any moment loses no acknowledged request and no other patient."""

import random
import shutil
import signal
from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import Cohort, Exact, InputError, StorageError
from pateraser_fl.cli.main import main
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.storage import database
from tests.cohorts import digest, retrained_digest, small_cohort, without
from tests.folders import found_in, make_folder, traces_of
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
    before, after = (outcome(without(COHORT, EARLIER, *more), settings) for more in ((), (PATIENT,)))
    for copy, status, printed in interrupted(folder, fault, erase, every):
        ids, model, receipts = resumed(copy)
        gone = PATIENT not in ids
        assert (ids, model) == (after if gone else before)
        assert len(receipts) == 2 + gone
        assert bool(found_in(copy, traces_of(COHORT, settings, PATIENT))) != gone
        if "Filed" in printed:
            assert gone and receipts[-1].ticket in printed
        assert "Done" not in printed
        yield status, printed, gone


@needs_write_hook
def test_a_kill_at_every_write_of_an_erasure_is_made_good_by_resume(folder):
    seen = {(status, "Filed" in out, gone) for status, out, gone in erasures_cut_short(folder, die_at_write)}
    killed = -signal.SIGKILL
    assert seen == {(killed, False, False), (killed, False, True), (killed, True, True)}


@needs_write_hook
def test_without_a_journal_the_same_kills_do_harm(folder, monkeypatch):
    monkeypatch.setattr(database, "_ON_CONNECTING", database._ON_CONNECTING.replace("TRUNCATE", "OFF"))
    with pytest.raises((StorageError, AssertionError), match=r"damaged|assert"):
        list(erasures_cut_short(folder, die_at_write))


@needs_write_hook
def test_a_disk_that_fills_during_an_erasure_gives_one_line_and_a_good_state(folder):
    for status, printed, _ in erasures_cut_short(folder, fill_disk_at_write, every=7):
        assert status == 2
        assert "disk is full" in printed.splitlines()[-1] and "Traceback" not in printed


def test_kills_at_100_random_moments_of_one_long_life_lose_nothing(folder):
    cohort, chance = small_cohort(820), random.Random(0)
    settings, left, times_pending = make_folder(folder, cohort), set(cohort.ids), 0

    def erase_until_killed(patients, seconds):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)  # which ends the process at once, as SIGKILL does
        for number, patient in enumerate(patients):
            with StoredFederation.open(folder) as federation:
                if not number:
                    signal.setitimer(signal.ITIMER_REAL, seconds)
                federation.file_erasure(patient)
                print(patient)
                federation.run_pending()
        signal.pause()

    for _ in range(100):
        patients, seconds = chance.sample(sorted(left), 8), chance.uniform(0.0001, 0.04)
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
def test_a_patient_of_two_sites_is_erased_at_both_or_at_neither(folder):
    twice = Cohort.join([COHORT, small_cohort(1, sites=["south"], seed=5, first_id=4)])
    settings = make_folder(folder, twice, shared_ids=True)
    allowed = [outcome(twice, settings), outcome(without(twice, PATIENT), settings)]
    for copy, _, _ in interrupted(folder, die_at_write, erase, every=11):
        assert resumed(copy)[:2] in allowed


@needs_write_hook
@pytest.mark.parametrize("fault", [die_at_write, fill_disk_at_write])
def test_a_request_for_two_sites_is_all_or_nothing_and_can_be_repeated(folder, fault):
    settings, both, seen = make_folder(folder, COHORT), ["patient-0000", "patient-0001"], set()
    allowed = [outcome(COHORT, settings), outcome(without(COHORT, *both), settings)]
    for copy, _, _ in interrupted(folder, fault, lambda at: main(["erase", str(at), *both]), every=23):
        seen.add(allowed.index(resumed(copy, verify=False)[:2]))
        assert main(["erase", str(copy), *both]) == 0 and resumed(copy)[:2] == allowed[1]
    assert seen == {0, 1}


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
    "withdraw": (lambda federation: federation.withdraw_site("north"), COHORT.take(COHORT.sites != "north")),
}


@needs_write_hook
@pytest.mark.parametrize("kind", CHANGES)
def test_a_killed_change_happens_whole_or_not_at_all(folder, kind):
    (change, changed), settings = CHANGES[kind], make_folder(folder, COHORT)
    allowed, seen = [outcome(COHORT, settings), outcome(changed, settings)], set()

    def work(copy):
        with StoredFederation.open(copy) as federation:
            change(federation)
            federation.run_pending()

    for copy, _, _ in interrupted(folder, die_at_write, work, every=19):
        ids, model, _ = resumed(copy)
        seen.add(allowed.index((ids, model)))
        absent = {*COHORT.ids, *changed.ids} - set(ids)
        assert kind in ("add", "add and join") or not found_in(copy, [patient.encode() for patient in absent])
    assert seen == {0, 1}


@needs_write_hook
def test_a_killed_upgrade_never_mixes_two_versions(folder, monkeypatch):
    settings = make_folder(folder, COHORT)
    old = Exact.local_update
    monkeypatch.setattr(Exact, "version", Exact.version + 1)
    monkeypatch.setattr(Exact, "local_update", lambda *args: replace(u := old(*args), metric=u.metric + 1))
    for copy, _, _ in interrupted(folder, die_at_write, lambda at: main(["upgrade", str(at)]), every=13):
        with StoredFederation.open(copy) as federation:
            federation.upgrade()
        assert resumed(copy)[:2] == outcome(COHORT, settings)


@needs_write_hook
def test_a_killed_set_up_is_no_federation_and_can_be_repeated(folder):
    for copy, _, _ in interrupted(folder, die_at_write, lambda at: make_folder(at, COHORT) and 0, every=60):
        with pytest.raises(StorageError, match="was interrupted; run `pateraser init`"):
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

    for copy, status, _ in interrupted(folder, fill_disk_at_write, work, every=60):
        assert status == 2 and not copy.exists()


def test_a_request_that_only_the_site_could_store_is_completed_by_the_same_object(folder, monkeypatch):
    settings = make_folder(folder, COHORT)

    def fail(*_):
        raise StorageError("The disk is full.")

    with StoredFederation.open(folder) as federation:
        with monkeypatch.context() as patch, pytest.raises(StorageError):
            patch.setattr(federation.stores.coordinator, "save", fail)
            federation.erase(PATIENT)
        with pytest.raises(InputError, match="already filed"):
            federation.erase(PATIENT)
        assert len(federation.run_pending().receipts) == 1
        assert digest(federation) == retrained_digest(without(COHORT, PATIENT), settings)
