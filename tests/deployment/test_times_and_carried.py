"""A deployment whose patients have a time to event and carried columns."""

from dataclasses import replace

import pytest

from pateraser_fl import Schema, load_settings
from pateraser_fl.deployment.hospital import HospitalFolder
from pateraser_fl.settings_file import settings_toml
from pateraser_fl.storage.versions import without_scale
from tests.cohorts import small_cohort, with_follow_up
from tests.deployment.consortium import Consortium, files_holding, refused, succeeded
from tests.deployment.stand_in import StandIn
from tests.folders import write_csv

COHORT = with_follow_up(small_cohort(400))
ROLES = ("--label", "outcome", "--id", "id", "--time", "years", "--carry", "treatment,ward")


class Followed(Consortium):
    def __init__(self, root, with_scale):
        self.root, self.folder = root, root / "coordinator"
        example = write_csv(root / "example.csv", with_follow_up(small_cohort(seed=9)), False)
        succeeded(self.coordinator("init", "--data", example, *ROLES))
        if not with_scale:
            settings = self.settings()
            schema = Schema.from_dict(without_scale(settings.schema.to_dict()))
            (root / "bare.toml").write_text(settings_toml(replace(settings, schema=schema)))
            self.folder = root / "second"
            succeeded(self.coordinator("init", "--settings", root / "bare.toml"))
        for name in ("north", "south"):
            table = write_csv(root / f"{name}.csv", COHORT.take(COHORT.sites == name), False)
            flags = ("--invitation", self.folder / "invitation.toml", "--name", name)
            succeeded(self.hospital("init", name, *flags, "--data", table))
        succeeded(self.admit("north", "south"))

    def settings(self):
        return load_settings(self.folder / "settings.toml")


@pytest.mark.parametrize("with_scale", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_an_erasure_equals_retraining_and_takes_the_carried_text(tmp_path, monkeypatch, with_scale):
    consortium = Followed(tmp_path, with_scale)
    link = StandIn(consortium).install(monkeypatch)
    trained = succeeded(consortium.coordinator("train", "--json")).json
    assert trained["model_sha256"] == consortium.in_process()
    baseline = consortium.settings().schema.baseline
    assert HospitalFolder(tmp_path / "north").settings().schema.baseline == baseline != ()
    assert (baseline == COHORT.with_observed_scale().schema.baseline) != with_scale
    assert not any(b"ward-" in one.sent + one.received for one in link.runtime.log)
    assert (("north/0", "query.estimate") in link.messages()) != with_scale

    ward = COHORT.carried[2, 1].encode()
    assert files_holding(tmp_path / "north", ward) == ["site.db"]
    consortium.erase("north", "patient-0002")
    assert consortium.status()["model_sha256"] == consortium.in_process("patient-0002")
    assert link.messages() == [("north/0", "train.erase")]
    assert files_holding(tmp_path / "north", ward) == []


def test_a_hospital_whose_times_are_in_another_unit_is_stopped(tmp_path):
    consortium = Followed(tmp_path, with_scale=True)
    flags = ("--invitation", consortium.folder / "invitation.toml", "--name", "west")
    for factor in (365, 12, 1 / 12):
        table = write_csv(
            tmp_path / "west.csv", replace(COHORT, times=COHORT.times * factor), False
        )
        refused(consortium.hospital("init", "west", *flags, "--data", table), "another unit")
