"""What `Federation` and `StoredFederation` both promise. The stored one is reopened before every check."""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pateraser_fl
from pateraser_fl import (
    Cohort,
    Federation,
    InProcessRuntime,
    InputError,
    Settings,
    StoredFederation,
    load_method,
)
from pateraser_fl.findings import StopError
from pateraser_fl.learning.rows import Rows
from tests.cohorts import digest, retrained_digest, small_cohort, with_follow_up, without

COHORT = small_cohort(120)
PATIENT = "patient-0004"


class Subject:
    """Starts a federation of one kind, and gives it as the next process would find it."""

    def __init__(self, folder):
        self.folder = folder
        self.runtime = InProcessRuntime(record=True)

    def start(self, cohort=COHORT, **options):
        settings = Settings(cohort.schema, shards_per_site=2, **options)
        if self.folder:
            self.federation = StoredFederation.init(self.folder, cohort, settings, self.runtime)
        else:
            self.federation = Federation.create(cohort, settings, runtime=self.runtime)
            self.federation.train()
        return self.federation

    def __call__(self):
        if self.folder:
            self.federation.close()
            self.federation = StoredFederation.open(self.folder, self.runtime)
        return self.federation

    def holds(self, cohort):
        federation = self()
        assert not federation.pending
        assert sorted(federation.training_rows().ids) == sorted(cohort.ids)
        assert digest(federation) == retrained_digest(cohort, federation.settings)
        assert federation.receipts[-1].model_sha256 == digest(federation)


@pytest.fixture(params=["in memory", "stored"])
def subject(request, tmp_path):
    subject = Subject(tmp_path / "f" if request.param == "stored" else None)
    yield subject
    subject.federation.close()


def test_an_erasure_contacts_one_shard_and_equals_retraining(subject):
    shards = subject.start().shards_of(PATIENT)
    assert list(subject().erase(PATIENT).contacted) == shards
    assert len(shards) == 1
    subject.holds(without(COHORT, PATIENT))


def stored_rows(federation):
    rows = Rows.join([federation.training_rows(), federation.held_out_rows()])
    return follow_up_of(rows)


def follow_up_of(rows):
    return sorted(zip(rows.ids, rows.times, rows.labels, *rows.carried.T, strict=True))


@pytest.mark.parametrize("method", ["exact", "curves"])
def test_times_and_carried_columns_go_wherever_a_row_goes(subject, method):
    def check(cohort):
        subject().run_pending()
        assert stored_rows(subject()) == follow_up_of(cohort)
        assert digest(subject()) == retrained_digest(cohort, subject().settings)

    cohort = with_follow_up(COHORT)
    cohort.carried[:3, 0] = ["", "ß\0", "a,\n"]
    subject.start(cohort, method=load_method(method), test_share=0.2)
    check(cohort)
    assert len(subject().erase(PATIENT).contacted) == 1
    cohort = without(cohort, PATIENT)
    check(cohort)

    # Rows that differ from stored ones only in their time are other rows.
    first = cohort.take(np.arange(6))
    later = replace(first, times=first.times + 1)
    with pytest.raises(StopError, match="lacks"):
        subject().add_rows(later)
    added = subject().add_rows(Cohort.join([first, later]), append=True)
    assert (added.added, added.repeated) == (6, 6)
    check(Cohort.join([cohort, later]))
    assert subject().remove(ticket=added.ticket.id)[1] == 6
    check(cohort)
    subject().add_rows(later, replace=True)
    cohort = Cohort.join([without(cohort, *later.ids), later])
    check(cohort)

    # A corrected carried value is stored, and leaves the model as it is.
    before = digest(subject())
    corrected = replace(cohort, carried=cohort.carried[::-1])
    subject().add_rows(corrected, replace=True)
    check(corrected)
    assert digest(subject()) == before
    assert subject().replay().sha256 == before

    subject().erase(*corrected.ids[corrected.sites == "north"])
    check(corrected.take(corrected.sites == "south"))


def test_a_patient_goes_from_stored_over_pending_to_erased(subject):
    assert subject.start().standing(PATIENT).state == "stored"
    ticket = subject().file_erasure(PATIENT)
    assert subject().standing(PATIENT).state == "pending"
    assert subject().pending == [ticket]
    with pytest.raises(InputError, match="already filed"):
        subject().file_erasure(PATIENT)
    assert [receipt.ticket for receipt in subject().run_pending().receipts] == [ticket.id]
    assert [subject().standing(id_).state for id_ in (PATIENT, "nobody")] == ["erased", "unknown"]
    with pytest.raises(InputError, match="already erased"):
        subject().erase(PATIENT)


def test_one_wrong_id_files_nothing(subject):
    with pytest.raises(InputError, match="no patient 'nobody'"):
        subject.start().erase(PATIENT, "nobody")
    subject.holds(COHORT)


@pytest.mark.parametrize(
    "fault", [{"offline": {"north"}}, {"intercept": lambda shard, reply: None}]
)
def test_without_a_reply_the_request_stays_pending(subject, fault):
    before = digest(subject.start())
    vars(subject.runtime).update(fault)
    assert not subject().erase(PATIENT).receipts
    assert digest(subject()) == before
    assert subject().standing(PATIENT).state == "pending"
    vars(subject.runtime).update(offline=set(), intercept=None)
    subject().run_pending()
    subject.holds(without(COHORT, PATIENT))


@pytest.mark.parametrize("shared_ids", [False, True])
def test_erased_patients_stay_out_also_after_their_site_left_until_they_are_readmitted(
    subject, shared_ids
):
    later = small_cohort(2, first_id=500)
    subject.start(shared_ids=shared_ids).erase(PATIENT)
    subject().keep_out("north:patient-0500")
    subject().withdraw_site("north")
    subject.holds(COHORT.take(COHORT.sites == "south"))
    everyone = Cohort.join([COHORT, later])
    assert subject().take_in(everyone, rejoin=["north"]).skipped == 2
    subject().run_pending()
    subject.holds(without(everyone, PATIENT, "patient-0500"))
    assert subject().add_rows(everyone, replace_known=True, readmit=[PATIENT]).readmitted == 1
    subject().run_pending()
    subject.holds(without(everyone, "patient-0500"))


def test_rows_are_added_replaced_and_removed(subject):
    new = small_cohort(30, seed=1, first_id=110)
    planned = subject.start().add_rows(new, replace_known=True, dry_run=True)
    subject.holds(COHORT)
    added = subject().add_rows(new, replace_known=True)
    assert replace(added, ticket=None) == planned
    assert (added.new, added.replaced) == (20, 10)
    subject().run_pending()
    subject.holds(Cohort.join([without(COHORT, *new.ids), new]))
    assert subject().remove(ticket=added.ticket.id)[1] == 30
    assert subject().remove(PATIENT)[1] == 1
    subject().run_pending()
    subject.holds(without(COHORT, PATIENT, *new.ids))


def test_erasing_everyone_leaves_no_model(subject):
    subject.start().erase(*COHORT.ids)
    assert subject().model is None
    assert subject().receipts[-1].model_sha256 is None
    assert len(subject().silent_shards) == 4


def test_a_withdrawal_that_waits_for_its_site_takes_no_new_rows_with_it(subject):
    subject.start(method=load_method("puf"))
    subject.runtime.offline = {"north"}
    for _ in range(2):
        assert len(subject().withdraw_site("north").pending) == 1
    north = COHORT.take(COHORT.sites == "north")
    with pytest.raises(InputError, match="withdrawal of 'north' is pending"):
        subject().take_in(north)
    subject.runtime.offline = set()
    subject().run_pending()
    subject().add_site(north)
    assert not subject().run_pending().pending
    assert len(subject().training_rows()) == len(COHORT)


def test_shards_train_in_threads(subject, monkeypatch):
    monkeypatch.setattr("pateraser_fl.federation.runtimes.in_process._WORTH_A_THREAD", -1)
    subject.runtime.workers = 4
    gone = COHORT.ids[np.arange(40)]
    assert len(subject.start().erase(*gone).contacted) == 4
    subject.holds(without(COHORT, *gone))


def test_an_erasure_in_memory_enters_at_most_20_source_files():
    federation = Subject(None).start()
    entered = set()
    sys.setprofile(
        lambda frame, event, _: entered.add(frame.f_code.co_filename) if event == "call" else None
    )
    try:
        federation.erase(PATIENT)
    finally:
        sys.setprofile(None)
    own = sorted(
        name for name in entered if Path(name).is_relative_to(Path(pateraser_fl.__file__).parent)
    )
    assert 5 < len(own) <= 20, own
