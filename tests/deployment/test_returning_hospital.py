"""A hospital withdraws after an erasure, and is set up again."""

import pytest

from tests.deployment.consortium import files_holding, refused, succeeded

ERASED = "patient-0001"


@pytest.fixture
def ticket(consortium, link):
    ticket = consortium.erase("south", ERASED)
    succeeded(consortium.coordinator("withdraw", "south"))
    return ticket


def set_up_again(consortium, previous=None, name="south", folder="new"):
    flags = ["--invitation", consortium.folder / "invitation.toml", "--name", name]
    if previous:
        flags += ["--previous", consortium.root / previous]
    return consortium.hospital("init", folder, "--data", consortium.root / "south.csv", *flags)


@pytest.mark.parametrize("name", ["south", "South"])
def test_a_folder_that_has_forgotten_the_erased_is_not_admitted(consortium, ticket, name):
    succeeded(set_up_again(consortium, name=name))
    refused(consortium.admit("new"), ticket)
    assert len(consortium.status()["nodes"]) == 2
    succeeded(consortium.admit("new", flags=["--without-erased"]))


def test_the_erased_stay_out_from_folder_to_folder(consortium, link, ticket):
    root = consortium.root
    assert "erased: 1." in succeeded(set_up_again(consortium, "south", folder="between")).out
    (root / "south").rename(root / "first")
    succeeded(set_up_again(consortium, "between", folder="south"))
    succeeded(consortium.admit("south"))
    trained = succeeded(consortium.coordinator("train", "--json")).json
    assert trained["model_sha256"] == consortium.in_process(ERASED)
    assert not files_holding(root / "south", ERASED.encode())
    added = consortium.hospital("add", "south", "--data", root / "south.csv", "--json")
    assert succeeded(added).json["skipped"] == 1


def test_a_list_that_would_match_nobody_is_not_carried_over(consortium, ticket):
    refused(set_up_again(consortium, "south", name="east"), "only under its name (south)")
    invitation = consortium.folder / "invitation.toml"
    invitation.write_text(invitation.read_text().replace("seed = 0", "seed = 1"))
    refused(set_up_again(consortium, "south"), "and seed")
    assert not (consortium.root / "new").exists()


def test_the_same_folder_returns_with_its_file_renewed(consortium, ticket):
    refused(consortium.admit("south"), "hospital upgrade")
    succeeded(consortium.hospital("upgrade", "south"))
    succeeded(consortium.admit("south"))
