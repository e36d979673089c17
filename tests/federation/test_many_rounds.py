"""The protocol of a `RoundsMethod`: what it is told, what it may keep, and when rows are deleted."""

from dataclasses import dataclass

import numpy as np
import pytest

from pateraser_fl import Cohort, Model, StoredFederation
from pateraser_fl.methods.rounds import RoundsMethod
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without
from tests.folders import found_in, make_folder, traces_of

COHORT = small_cohort(120)
PATIENT = "patient-0007"


@dataclass(frozen=True, kw_only=True)
class Counting(RoundsMethod):
    """The model counts the rows. It unlearns by subtracting those that the clients offer as removed."""

    keeps_history = True

    def answer(self, step, arrays, shard, task):
        return {"n": len(shard.rows if step == "rows" else shard.removed)}

    def count(self, server, step, shards):
        return sum(one["n"] for one in server.ask(step, {shard: {} for shard in shards}).values())

    def train(self, server):
        assert not server.memory and server.previous is None
        server.memory["n"] = server.memory["first"] = self.count(server, "rows", server.shards)
        return self.model(server)

    def update(self, server, change):
        assert not set(change.withdrawn) & set(server.shards)
        server.memory["n"] -= self.count(server, "removed", change.erased + change.withdrawn)
        if change.added:
            server.memory["n"] = self.count(server, "rows", server.shards)
        server.trace(self.model(server))
        return self.model(server)

    def model(self, server):
        return Model(np.eye(4) * server.memory["n"], np.zeros(4), np.ones(4))


class Forgetful(Counting):
    def update(self, server, change):
        return self.model(server)


def count(federation):
    return federation.model.matrix[0, 0]


def test_the_method_gets_the_rows_to_forget_and_pays_only_for_its_messages():
    federation = trained(COHORT, method=Counting(), simulated=True)
    federation.runtime.log.clear()
    done = federation.erase(PATIENT)
    assert count(federation) == 119 and len(done.contacted) == len(done.models) == 1
    assert [one.message.metadata.message_type for one in federation.runtime.log] == [
        "train.step",
        "train.erase",
    ]
    assert (done.exchanges, done.messages) == (2, 2) and done.bytes_moved < 2500
    assert [word in " ".join(done.receipts[0].notes) for word in ("approximate", "history")] == [
        True,
        True,
    ]
    left = federation.withdraw_site("north")
    assert count(federation) == 59 and {shard.site for shard in left.contacted} == {"north"}
    federation.add_site(west := small_cohort(30, ["west"], first_id=500))
    federation.run_pending()
    rest = Cohort.join([without(COHORT.take(COHORT.sites == "south"), PATIENT), west])
    assert digest(federation) == retrained_digest(rest, federation.settings)


@pytest.mark.parametrize("lost", ["train.step", "train.erase"])
def test_a_lost_reply_leaves_it_pending_and_nothing_is_unlearned_twice(lost):
    federation = trained(COHORT, method=Counting())
    federation.runtime.intercept = lambda _, reply: (
        None if reply.metadata.message_type == lost else reply
    )
    assert federation.erase(PATIENT).pending
    if lost == "train.step":
        assert count(federation) == 120
        assert any(
            PATIENT in federation.open_site("south").shard(number).rows.ids for number in (0, 1)
        )
    federation.runtime.intercept = None
    assert federation.run_pending().receipts and count(federation) == 119


def test_a_site_is_kept_until_its_rounds_have_ended():
    federation = trained(COHORT, method=Counting())
    federation.runtime.offline.add("north")
    assert federation.withdraw_site("north").pending and "north" in federation.sites
    federation.runtime.offline.clear()
    assert (
        federation.run_pending().receipts
        and federation.sites == ["south"]
        and count(federation) == 60
    )


@pytest.mark.parametrize(("method", "equal"), [(Counting(), True), (Forgetful(), False)])
def test_the_servers_memory_is_saved_and_never_reaches_the_check(tmp_path, method, equal):
    settings = make_folder(tmp_path / "f", COHORT, method=method)
    for change in (lambda one: one.erase(PATIENT), lambda one: one.withdraw_site("north")):
        with StoredFederation.open(tmp_path / "f") as federation:
            assert change(federation).receipts
        with StoredFederation.open(tmp_path / "f") as federation:
            assert (
                federation.verify().ok is equal
                and federation.coordinator.state.memory["first"] == 120
            )
            assert "approximate" in federation.receipts[-1].notes[0]
    for patient in (PATIENT, "patient-0000"):
        assert not found_in(tmp_path / "f", traces_of(COHORT, settings, patient))
