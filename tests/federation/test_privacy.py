"""The rules under which the ε of method `private` holds, and the end of an account."""

import json
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from pateraser_fl import PatEraser
from pateraser_fl.cli.main import main as pateraser
from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.methods.private.method import Private
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import load_settings, settings_toml
from tests.cohorts import trained
from tests.methods.test_private_method import NORTH, RANGES, private, ranged

COHORT = ranged()
NOISES = pytest.mark.parametrize("noise", ["correlated", "independent"])


def first_patient_at(site):
    """The row of patient-0000, who is at north in `COHORT`."""
    return ranged(1, sites=(site,))


@pytest.fixture
def table(tmp_path):
    frame = pd.DataFrame(COHORT.features, columns=COHORT.schema.feature_names)
    frame.assign(label=COHORT.labels, id=COHORT.ids).to_csv(tmp_path / "patients.csv", index=False)
    return str(tmp_path / "patients.csv")


def test_the_default_is_correlated_noise_for_ten_thousand_releases():
    assert Private() == Private(noise="correlated", releases=10_000)


@pytest.mark.parametrize("inferred", [False, True])
@pytest.mark.parametrize("simulated", [False, True])
def test_the_guarantee_holds_only_with_secret_noise_and_a_public_schema(inferred, simulated):
    guarantee = Private().guarantee(replace(COHORT.schema, inferred=inferred), simulated=simulated)
    assert guarantee["holds"] == (not inferred and not simulated)
    assert len(guarantee["why_not"]) == inferred + simulated


@pytest.mark.parametrize("command", [["init"], ["coordinator", "init"]])
def test_set_up_stops_on_an_inferred_schema_and_leaves_nothing(command, table, tmp_path, capsys):
    ranges = ",".join(f"{name}={low}:{high}" for name, (low, high) in RANGES.items())
    flags = [
        "--data",
        table,
        "--label",
        "label",
        "--id",
        "id",
        "--method",
        "private",
        "--range",
        ranges,
    ]
    assert pateraser([*command, str(tmp_path / "study"), *flags]) == 2
    assert "inferred from the patients" in capsys.readouterr().err
    assert not list((tmp_path / "study").rglob("*"))


def test_the_estimator_stops_on_an_inferred_schema_and_a_simulation_does_not():
    with pytest.raises(InputError, match="inferred from the patients"):
        PatEraser(method="private").fit(COHORT.features, COHORT.labels)
    inferred = replace(COHORT, schema=replace(COHORT.schema, inferred=True))
    assert "no privacy guarantee" in private(inferred, simulated=True).model.notes[-1]


def test_no_scale_of_the_patients_is_published(table, tmp_path):
    reviewed = replace(
        COHORT.schema.with_scale(COHORT.observed_scale(), overwrite=True), id_column="id"
    )
    file = tmp_path / "settings.toml"
    file.write_text(settings_toml(Settings(reviewed, Private(), mask_levels={"hospital": 1.5})))
    assert (
        pateraser(["init", str(tmp_path / "study"), "--data", table, "--settings", str(file)]) == 0
    )
    assert pateraser(["export", str(tmp_path / "study"), "--out", str(tmp_path / "out")]) == 0
    assert (
        pateraser(["coordinator", "init", str(tmp_path / "server"), "--settings", str(file)]) == 0
    )
    published = [load_settings(tmp_path / folder / "settings.toml") for folder in ("out", "server")]
    metric = PatEraser(method="private", schema=reviewed).fit(COHORT.features, COHORT.labels)
    assert load_settings(file).schema.shares
    assert not any(settings.mask_levels for settings in published) and not metric.mask_levels_
    for schema in (metric.schema_, *(settings.schema for settings in published)):
        assert not schema.shares
        assert {(column.centre, column.spread) for column in schema.columns} == {(None, None)}


def test_a_site_that_has_withdrawn_cannot_join_again():
    federation = private()
    federation.withdraw_site("north")
    with pytest.raises(InputError, match="cannot join again"):
        federation.add_site(ranged(20, sites=("north",)))
    assert federation.sites == ["south"]
    assert federation.add_site(ranged(20, sites=("east",))).joined == ("east",)


def test_set_up_stops_on_a_patient_at_more_sites_than_are_paid_for():
    ids = COHORT.ids.copy()
    ids[1] = ids[0]
    twice = replace(COHORT, ids=ids)
    with pytest.raises(InputError, match=r"1 of these patients .* sites_per_patient=2"):
        private(twice, shared_ids=True)
    assert private(twice, shared_ids=True, sites_per_patient=2).model is not None
    assert trained(twice, shared_ids=True).model is not None


@NOISES
@pytest.mark.parametrize("site", ["south", "east"])
@pytest.mark.parametrize("erased", [False, True])
def test_a_patient_comes_to_a_further_site_only_if_that_is_paid_for(noise, site, erased):
    unpaid, paid = (
        private(shared_ids=True, noise=noise, sites_per_patient=count) for count in (1, 2)
    )
    for federation in (unpaid, paid) if erased else ():
        federation.erase("patient-0000")
    with pytest.raises(InputError, match="sites_per_patient=1"):
        unpaid.take_in(first_patient_at(site), readmit=erased)
    assert not unpaid.pending and unpaid.sites == ["north", "south"]
    assert paid.take_in(first_patient_at(site), readmit=erased).added == 1


def test_a_patient_whose_rows_were_removed_still_counts_at_that_site():
    federation = private(shared_ids=True, noise="correlated")
    federation.remove("patient-0000")
    federation.run_pending()
    with pytest.raises(InputError, match="sites_per_patient=1"):
        federation.take_in(first_patient_at("south"))


@NOISES
def test_known_and_new_patients_at_one_site_each_are_taken_in(noise):
    federation = private(shared_ids=True, noise=noise)
    assert federation.take_in(COHORT, replace_known=True).replaced == 200
    assert federation.take_in(ranged(4, first_id=900)).new == 4


def test_a_withdrawn_site_counts_for_every_patient_who_arrives_later():
    federation = private(shared_ids=True)
    federation.withdraw_site("north")
    with pytest.raises(InputError, match="the withdrawn 'north' may have held"):
        federation.take_in(first_patient_at("south"))
    assert federation.take_in(COHORT.take(np.array([1])), replace_known=True).replaced == 1


@NOISES
def test_a_command_gives_notice_and_then_fails_with_the_erasure_done(noise, tmp_path, capsys):
    folder = tmp_path / "study"
    StoredFederation.init(
        folder, COHORT, Settings(COHORT.schema, Private(noise=noise, releases=5))
    ).close()
    seen = []
    for patient in COHORT.ids[:10:2]:
        status = pateraser(["erase", str(folder), patient, "--json"])
        printed = capsys.readouterr()
        facts = json.loads(printed.out)
        assert len(facts["receipts"]) == 1
        seen.append((status, "releases are left" in printed.err, "has ended" in printed.err))
    assert seen == [(0, False, False)] * 2 + [(0, True, False)] * 2 + [(1, False, True)]
    assert facts["exhausted"] == [str(NORTH)]
    assert pateraser(["verify", str(folder)]) == 0
    with StoredFederation.open(folder) as stored:
        assert stored.standing(patient).state == "erased"


def test_the_estimator_gives_notice_and_then_fails_with_the_erasure_done():
    metric = PatEraser(method=Private(releases=3), schema=COHORT.schema)
    metric.fit(COHORT.features, COHORT.labels, COHORT.ids, COHORT.sites)
    with warnings.catch_warnings(action="error"):
        metric.erase("patient-0000")
    with pytest.warns(UserWarning, match="north/0: 0"):
        metric.erase("patient-0002")
    with pytest.raises(TrainingError, match=r"request is done .* has ended"):
        metric.erase("patient-0004")
    assert "patient-0004" not in metric.kneighbors(COHORT.features[4:5], 197, return_ids=True)[1]
