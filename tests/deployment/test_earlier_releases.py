"""A deployment that an earlier release set up, and how all come to share one scale."""

import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import InputError
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.deployment.invitation import Invitation
from pateraser_fl.federation.messages import ERASE
from pateraser_fl.storage.versions import with_stored_scale
from tests.deployment.consortium import Consortium, refused, succeeded
from tests.deployment.stand_in import StandIn
from tests.folders import found_in, value_bytes

FIXTURE = Path(__file__).parents[1] / "storage" / "format-1"
ERASED = "patient-0004"


class Earlier(Consortium):
    """The committed deployment: trained, and with one patient erased."""

    def __init__(self, root):
        self.root = shutil.copytree(FIXTURE / "deployment", root)
        self.folder = root / "coordinator"
        table = pd.read_csv(FIXTURE / "patients.csv", dtype=str)
        for name, rows in table.groupby("site"):
            rows.drop(columns="site").to_csv(root / f"{name}.csv", index=False)


@pytest.fixture
def consortium(tmp_path):
    return Earlier(tmp_path / "old")


@pytest.fixture
def link(consortium, monkeypatch):
    return StandIn(consortium).install(monkeypatch)


def scales(consortium):
    folders = [CoordinatorFolder(consortium.folder)]
    folders += [HospitalFolder(consortium.root / name) for name in ("north", "south")]
    return {np.concatenate(folder.settings().schema.scale).tobytes() for folder in folders}


def test_it_keeps_its_model_until_an_erasure_which_nobody_has_to_prepare(
    consortium, link, tmp_path
):
    folder = CoordinatorFolder(consortium.folder)
    old = folder.store.load()
    expected = with_stored_scale(folder.settings(), old).schema.scale
    needles = value_bytes(
        *(array for one in old.updates.values() for array in one.to_arrays().values())
    )
    exported = succeeded(
        consortium.coordinator("export", "--out", tmp_path / "model.npz", "--json")
    ).json
    assert (exported["model_sha256"], exported["unchecked"]) == (old.model.sha256, {})
    assert (
        succeeded(consortium.hospital("status", "north", ERASED, "--json")).json["status"]
        == "erased"
    )

    consortium.erase("south", "patient-0007")
    assert consortium.status()["model_sha256"] == consortium.in_process(ERASED, "patient-0007")
    assert scales(consortium) == {np.concatenate(expected).tobytes()} and expected.is_complete
    assert needles and not found_in(consortium.root, needles)
    assert len({consortium.secret(name) for name in ("north", "south")}) == 2

    link.messages()
    consortium.erase("south", "patient-0009")
    assert link.messages() == [("south/0", ERASE)]


def test_a_hospital_that_is_down_holds_up_the_model_but_not_the_erasure(consortium, link):
    link.down = {"north"}
    request = consortium.file_erasure("south", "patient-0007")["request"]
    outcome = consortium.coordinator("erase", request, "--json").json
    assert [one["kind"] for one in outcome["receipts"]] == ["erase"] and outcome[
        "model_sha256"
    ] is None
    link.down = set()
    resumed = succeeded(consortium.coordinator("resume", "--json")).json
    assert resumed["model_sha256"] == consortium.in_process(ERASED, "patient-0007")
    assert len(scales(consortium)) == 1


def test_rows_can_be_added_before_the_first_round(consortium, link):
    succeeded(consortium.hospital("erase", "north", "patient-0002", "--dry-run"))
    added = succeeded(
        consortium.hospital("add", "north", "--data", consortium.root / "north.csv", "--json")
    )
    succeeded(consortium.coordinator("add", added.json["request"]))
    assert consortium.status()["model_sha256"] == consortium.in_process(ERASED)


def test_a_coordinator_from_before_the_upgrade_takes_the_scale_that_the_hospitals_have(
    consortium, link
):
    restore = consortium.back_up("coordinator")
    succeeded(consortium.coordinator("upgrade"))
    agreed = scales(consortium)
    restore()
    store = CoordinatorFolder(consortium.folder).store
    state = store.load()
    state.model = replace(state.model, spread=4 * state.model.spread)
    store.save(state, ())
    succeeded(consortium.coordinator("resume"))
    assert scales(consortium) == agreed and len(agreed) == 1


def test_a_hospital_takes_a_scale_only_once(consortium, link):
    succeeded(consortium.coordinator("upgrade"))
    hospital = HospitalFolder(consortium.root / "north")
    settings = hospital.settings()
    other = settings.schema.scale._replace(spread=2 * settings.schema.scale.spread)
    changed = replace(settings, schema=settings.schema.with_scale(other, overwrite=True))
    hospital.follow(changed.fingerprint("north"), other)
    assert hospital.settings() == settings


@pytest.mark.parametrize(
    "invitation", ["invitation.toml", "deployment/coordinator/invitation.toml"]
)
def test_an_invitation_without_a_scale_still_admits_a_hospital(consortium, link, invitation):
    succeeded(consortium.coordinator("upgrade"))
    assert tomllib.loads((consortium.folder / "invitation.toml").read_text())["format"] == 2
    shutil.copy(consortium.root / "south.csv", table := consortium.root / "west.csv")
    flags = ["--invitation", FIXTURE / invitation, "--name", "west", "--data", table]
    succeeded(consortium.hospital("init", "west", *flags))
    succeeded(consortium.admit("west"))
    trained = succeeded(consortium.coordinator("train", "--json")).json
    assert trained["model_sha256"] == consortium.in_process(
        ERASED, sites=("north", "south", "west")
    )


def test_an_invitation_of_format_2_opens_and_a_newer_one_does_not(tmp_path):
    path = FIXTURE.with_name("format-2") / "invitation.toml"
    assert Invitation.read(path).settings.schema.scale.is_complete
    (tmp_path / "newer.toml").write_text(path.read_text().replace("format = 2", "format = 3", 1))
    with pytest.raises(InputError, match="Format 3 is from a newer release"):
        Invitation.read(tmp_path / "newer.toml")


def test_upgrading_a_hospital_renews_the_file_that_admits_it(consortium):
    refused(consortium.admit("north"), "pateraser hospital upgrade")
    succeeded(consortium.hospital("upgrade", "north"))
    succeeded(consortium.admit("north"))
    assert CoordinatorFolder(consortium.folder).needs_upgrade


@pytest.mark.filterwarnings("ignore:Method exact has no anchors")
def test_settings_without_a_scale_get_one_from_the_hospitals_rounded_estimates(
    consortium, monkeypatch
):
    consortium.root = root = consortium.root.with_name("new")
    consortium.folder = root / "coordinator"
    assert (
        "no scale"
        in succeeded(consortium.coordinator("init", "--settings", FIXTURE / "anchors.toml")).err
    )
    table = pd.read_csv(FIXTURE / "patients.csv")
    for name, rows in table.groupby("site"):
        rows.to_csv(root / f"{name}.csv", index=False)
        flags = ["--name", name, "--data", root / f"{name}.csv"]
        succeeded(
            consortium.hospital(
                "init", name, "--invitation", root / "coordinator/invitation.toml", *flags
            )
        )
    succeeded(consortium.admit("north", "south"))
    StandIn(consortium).install(monkeypatch)
    trained = succeeded(consortium.coordinator("train", "--json")).json
    assert trained["model_sha256"] == consortium.in_process() and len(scales(consortium)) == 1
    scale = CoordinatorFolder(consortium.folder).settings().schema.scale
    numbers = table[["marker", "age", "noise"]]
    assert np.all(np.abs(np.log2(scale.spread[:3] / numbers.std())) < 1)
    assert np.all(np.abs(scale.centre[:3] - numbers.mean()) < numbers.std())
