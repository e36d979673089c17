"""What a deployed hospital brings to its mask, and rows that do not fit the scale."""

from dataclasses import replace

import pytest

from pateraser_fl import load_settings, read_cohort
from pateraser_fl.deployment.hospital import HospitalFolder
from tests.cohorts import retrained_digest, small_cohort
from tests.deployment.consortium import Consortium, files_holding, refused, succeeded


def scaled(cohort, factor):
    return replace(cohort, features=cohort.features * [1, factor, 1, 1])


@pytest.mark.parametrize("factor", [12, 1 / 12, 1e300])
def test_rows_far_outside_the_scale_stop_the_set_up_unless_they_are_meant(consortium, factor):
    cohort = scaled(small_cohort(40, ("west",)), factor)
    refused(consortium.set_up("west", cohort), "far outside the federation's scale: age is about")
    assert not (consortium.root / "west").exists()
    succeeded(consortium.set_up("west", cohort, "--outside-scale"))


def test_a_range_sets_the_scale_and_one_that_is_far_too_wide_stops_a_hospital(tmp_path):
    Consortium(tmp_path, "--range", "age=0:120")
    scale = load_settings(tmp_path / "coordinator" / "settings.toml").schema.scale
    assert (scale.centre[1], scale.spread[1]) == (60, 30)
    (tmp_path / "wide").mkdir()
    with pytest.raises(AssertionError, match="far outside"):
        Consortium(tmp_path / "wide", "--range", "age=0:9999")


def test_a_hospital_fixes_its_level_at_set_up_and_keeps_it_to_itself(consortium):
    succeeded(consortium.set_up("west", small_cohort(2000, ("west",))))
    succeeded(consortium.admit("west"))
    succeeded(
        consortium.hospital("remove", "west", *(f"patient-{number:04d}" for number in range(1500)))
    )
    assert HospitalFolder(consortium.root / "west").site().shard(0).mask_level == 3
    assert load_settings(consortium.folder / "settings.toml").mask_levels == {}


def test_whoever_has_every_row_but_not_the_secrets_gets_another_model(consortium, link):
    settings = load_settings(consortium.folder / "settings.toml")
    files = [consortium.root / f"{name}.csv" for name in ("north", "south")]
    without_secrets = retrained_digest(read_cohort(files, schema=settings.schema).cohort, settings)
    assert consortium.status()["model_sha256"] == consortium.in_process() != without_secrets
    assert files_holding(consortium.root, consortium.secret("north").encode()) == ["site.db"]


def test_a_store_that_has_lost_its_secret_does_not_train_without_one(consortium, link):
    request = consortium.file_erasure("south", "patient-0001")["request"]
    HospitalFolder(consortium.root / "south").store.records.clear("facts")
    outcome = consortium.coordinator("erase", request)
    assert outcome.status == 1 and "record site/south/facts is missing" in outcome.out
