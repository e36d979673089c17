"""A `RoundsMethod` in a deployment. Its model here is the number of rows."""

import pytest

from pateraser_fl.deployment import apps
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from tests.deployment.consortium import refused, succeeded

METHOD = ("--method", "tests.federation.test_many_rounds:Counting")
pytestmark = pytest.mark.parametrize("consortium", [METHOD], indirect=True, ids=["counting"])


def rows_and_sites(consortium):
    folder = CoordinatorFolder(consortium.folder)
    return folder.store.load().model.matrix[0, 0], {shard.site for shard in folder.admitted()}


def test_a_round_waits_for_every_node_and_its_receipt_has_the_caveats(
    consortium, link, monkeypatch
):
    awaited, connect = [], apps.link_by_name

    def watched(grid, shards, needed, *limits):
        awaited.append(len(needed))
        return connect(grid, shards, needed, *limits)

    monkeypatch.setattr(apps, "link_by_name", watched)
    request = consortium.file_erasure("south", "patient-0001")["request"]
    assert "The method is approximate" in succeeded(consortium.coordinator("erase", request)).out
    assert (awaited, rows_and_sites(consortium)[0]) == ([3], 199)


def test_a_withdrawing_hospital_keeps_its_keys_until_the_rounds_have_ended(consortium, link):
    link.down = {"north"}
    for _ in range(2):
        assert len(consortium.coordinator("withdraw", "north", "--json").json["pending"]) == 1
    assert rows_and_sites(consortium) == (200, {"north", "south"})
    refused(consortium.admit("north"), "withdrawal of 'north' is pending")
    link.down = set()
    assert "Done: withdraw" in succeeded(consortium.coordinator("resume")).out
    assert rows_and_sites(consortium) == (100, {"south"})
    assert ("north/0", "train.step") in link.messages()


def test_without_the_withdrawing_hospital_the_others_train_from_scratch(consortium, link):
    link.down = {"north"}
    assert consortium.coordinator("withdraw", "north").status == 1
    done = succeeded(consortium.coordinator("withdraw", "north", "--damaged", "--json")).json
    assert len(done["receipts"]) == 1 and rows_and_sites(consortium) == (100, {"south"})
    assert link.messages() == [("south/0", "train.step")]
