"""A hospital's or the coordinator's store is put back from an older backup."""

import pytest

from pateraser_fl import load_model
from pateraser_fl.deployment import runs
from pateraser_fl.storage.files import locked
from tests.deployment.consortium import files_holding, refused, succeeded

NORTH, SOUTH, LATER = "patient-0002", "patient-0001", "patient-0003"
NODES = ["north/0", "north/1", "south/0"]


def export(consortium, *flags):
    return consortium.coordinator("export", "--out", consortium.root / "model.npz", *flags)


def test_sound_stores_pass_and_an_erasure_reaches_one_node(consortium, link):
    consortium.erase("south", SOUTH)
    assert link.messages() == [("south/0", "train.erase")]
    for command in (["status"], ["resume"], ["export", "--out", consortium.root / "out"]):
        assert "Checked: every" in succeeded(consortium.coordinator(*command)).out
        assert sorted(link.messages()) == [(node, "query.progress") for node in NODES]


@pytest.mark.parametrize("command", ["status", "resume", "export", "erase"])
def test_a_restored_hospital_is_found_and_stays_known_until_its_newer_copy_is_back(
    consortium, link, command, monkeypatch
):
    restore = consortium.back_up("south")
    ticket, put_right = consortium.erase("south", SOUTH), consortium.back_up("south")
    restore()
    monkeypatch.setenv("PATERASER_STATE", str(consortium.root / "on-a-new-machine"))
    if command == "export":
        refused(export(consortium), f"lacks the tickets {ticket}")
    else:
        request = [consortium.file_erasure("south", LATER)["request"]] if command == "erase" else []
        link.messages()
        found = consortium.coordinator(command, *request, "--json")
        assert (found.status, found.json["behind"]) == (1, {"south": [ticket]})
        assert "put its newer copy back" in found.json["problems"][0]
        assert not request or {shard for shard, _ in link.messages()} == {"south/0"}
    for words in (["status"], ["status", SOUTH]):
        own = consortium.hospital(words[0], "south", *words[1:])
        assert own.status == 1 and ticket in own.out
    refused(consortium.hospital("add", "south", "--data", consortium.root / "south.csv"), ticket)
    link.running = False
    refused(export(consortium), ticket)
    link.running = True
    put_right()
    succeeded(consortium.hospital("status", "south"))
    assert succeeded(consortium.coordinator("status", "--json")).json["behind"] == {}


def test_a_restored_hospital_repeats_what_its_state_folder_remembers(consortium, link):
    restore = consortium.back_up("south")
    consortium.erase("south", SOUTH)
    unsent = consortium.file_erasure("south", LATER)["request"]
    restore()
    added = consortium.hospital("add", "south", "--data", consortium.root / "south.csv", "--json")
    assert "filed again" in added.err and succeeded(added).json["skipped"] == 2
    succeeded(consortium.coordinator("erase", unsent))
    assert consortium.in_process(SOUTH, LATER) in succeeded(consortium.coordinator("resume")).out


def test_a_store_that_is_behind_can_be_withdrawn_and_cannot_join_anew(consortium, link):
    restore = consortium.back_up("south")
    ticket = consortium.erase("south", SOUTH)
    restore()
    assert consortium.coordinator("status").status == 1
    left = succeeded(consortium.coordinator("withdraw", "south", "--json")).json["model_sha256"]
    succeeded(export(consortium))
    succeeded(consortium.hospital("upgrade", "south"))
    refused(consortium.admit("south"), ticket)
    succeeded(consortium.admit("south", flags=["--without-erased"]))
    again = consortium.coordinator("train", "--json").json
    assert again["model_sha256"] == left and ticket in again["pending"][0]["reason"]


def test_an_erasure_that_a_backup_has_opened_again_is_carried_out_again(consortium, link):
    filed, restore = consortium.file_erasure("south", SOUTH), consortium.back_up("south")
    succeeded(consortium.coordinator("erase", filed["request"]))
    restore()
    link.down = {"north"}
    assert consortium.coordinator("status").status == 1
    assert files_holding(consortium.root / "south", SOUTH.encode())
    assert consortium.in_process(SOUTH) in succeeded(consortium.coordinator("resume")).out
    assert not files_holding(consortium.root / "south", SOUTH.encode())


@pytest.fixture
def restored(consortium, link):
    """The coordinator has forgotten an erasure at each hospital."""
    restore = consortium.back_up("coordinator")
    tickets = {consortium.erase("north", NORTH), consortium.erase("south", SOUTH)}
    restore()
    return tickets


def test_a_restored_coordinator_exports_only_after_it_has_caught_up(consortium, restored):
    refused(export(consortium), "pateraser coordinator resume")
    status = consortium.coordinator("status", "--json")
    assert (status.status, {one["ticket"] for one in status.json["pending"]}) == (1, restored)
    assert "carried out again" in succeeded(consortium.coordinator("resume")).out
    succeeded(export(consortium))
    assert load_model(consortium.root / "model.npz").sha256 == consortium.in_process(NORTH, SOUTH)


def test_a_restored_coordinator_exports_nothing_while_the_superlink_is_down(
    consortium, link, restored
):
    link.running = False
    assert export(consortium).status == 2
    assert not (consortium.root / "model.npz").exists()


def test_a_withdrawal_that_a_restored_coordinator_has_forgotten_is_named(consortium, link):
    restore = consortium.back_up("coordinator")
    left = succeeded(consortium.coordinator("withdraw", "south", "--json")).json["model_sha256"]
    restore()
    assert consortium.coordinator("resume").status == 1
    refused(export(consortium, "--unchecked"), "'south' has withdrawn")
    succeeded(consortium.coordinator("withdraw", "south"))
    assert succeeded(export(consortium, "--json")).json["model_sha256"] == left


def test_nothing_is_done_until_every_node_has_told_a_restored_coordinator(
    consortium, link, restored
):
    request, link.down = consortium.file_erasure("south", LATER)["request"], {"north"}
    for command in (["erase", request], ["erase", request], ["resume"], ["status"]):
        outcome = consortium.coordinator(*command)
        assert outcome.status == 1 and "Done" not in outcome.out and "PROBLEM" in outcome.out
        assert not any(line.startswith("done") for line in link.log)
    refused(export(consortium), "erased patients of north/0, north/1")
    link.down = set()
    done = succeeded(consortium.coordinator("resume")).out
    assert "Done" in done and consortium.in_process(NORTH, SOUTH, LATER) in done


@pytest.mark.parametrize(
    ("fault", "shards", "why"),
    [
        ({"running": False}, NODES, "the SuperLink is not running"),
        ({"down": {"south"}}, NODES[2:], "no node is connected for it"),
        ({"down": {"north", "south"}}, NODES, "no node is connected for it"),
        ({"mute": {"north"}}, NODES[:2], "no reply came in time"),
    ],
)
def test_whoever_cannot_be_asked_is_called_unchecked(consortium, link, fault, shards, why):
    succeeded(consortium.coordinator("status"))
    vars(link).update(fault)
    refused(export(consortium), why)
    anyway = ["export", "--out", consortium.root / "out", "--unchecked"]
    for command in (["status"], ["resume"], anyway):
        assert consortium.coordinator(*command, "--json").json["unchecked"] == dict.fromkeys(
            shards, why
        )
        text = succeeded(consortium.coordinator(*command)).out
        assert f"Unchecked: {', '.join(shards)} ({why})" in text and "Checked" not in text


def test_an_earlier_check_never_stands_for_one_that_did_not_run(consortium, link, monkeypatch):
    assert consortium.coordinator("status", "--json").json["unchecked"] == {}
    assert list(consortium.status()["unchecked"]) == NODES
    with locked(consortium.folder):
        assert (
            "Another command"
            in consortium.coordinator("status", "--json").json["unchecked"]["south/0"]
        )
    monkeypatch.setattr(runs, "flwr_run", lambda *_: None)
    for command in ("status", "resume"):
        assert (
            "the check failed"
            in consortium.coordinator(command, "--json").json["unchecked"]["south/0"]
        )
