from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.methods.paper.method import Paper
from pateraser_fl.methods.paper.training import adam
from pateraser_fl.methods.registry import load_method
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

ONE_SITE = ("north",)


def shards(federation):
    return [federation.open_site(shard.site).shard(shard.number) for shard in federation.shards]


def anchor_of(federation, shard):
    return federation.settings.method.anchors(shard, federation.coordinator.task)[0]


def test_the_model_is_eq_6_to_14_on_the_stored_shards():
    cohort = small_cohort(120, ONE_SITE)
    federation = trained(cohort, method=Paper(scaling="standard"), shards_per_site=4)
    centre, spread = np.nanmean(cohort.features, axis=0), np.nanstd(cohort.features, axis=0)
    scatters = []
    for shard in shards(federation):
        points, at = (
            np.nan_to_num((shard.rows.features - centre) / spread),
            anchor_of(federation, shard),
        )
        signs = np.where(shard.rows.labels == shard.rows.labels[at], 1, -1)
        scatters.append(
            sum(s * np.outer(x, x) for s, x in zip(signs, points[at] - points, strict=True))
        )
    pull = sum(scatter @ adam(scatter, np.eye(4), 0.01, 100) for scatter in scatters)
    expected = np.linalg.inv(sum(scatters)) @ pull
    np.testing.assert_allclose(federation.model.matrix, expected, atol=1e-8)
    np.testing.assert_allclose([federation.model.centre, federation.model.spread], [centre, spread])
    assert federation.model.notes == ()


def test_an_erasure_reaches_one_client_and_equals_retraining_only_given_partition_and_scaler():
    cohort = small_cohort()
    federation = trained(cohort, method=Paper(), shards_per_site=4)
    before = digest(federation)
    assert len(federation.erase("patient-0007").contacted) == 1
    assert before != digest(federation) == federation.replay().sha256
    assert digest(federation) != retrained_digest(
        without(cohort, "patient-0007"), federation.settings
    )


def test_the_order_of_the_input_changes_no_bit():
    cohort = small_cohort()
    federation = trained(replace(cohort, features=cohort.features.round()), method=Paper())
    shuffled = retrained_digest(
        replace(cohort, features=cohort.features.round()), federation.settings
    )
    assert digest(federation) == shuffled


def test_an_erased_anchor_gives_way_to_eq_9_which_may_change_class_and_leaves_nothing_behind():
    federation = trained(
        small_cohort(120, ONE_SITE), method=Paper(positive_share=0.5), shards_per_site=6
    )
    changed_class = []
    for number, old in enumerate(shards(federation)):
        at = anchor_of(federation, old)
        federation.erase(old.rows.ids[at])
        new = shards(federation)[number]
        points, labels = federation.model.standardise(new.rows.features), new.rows.labels
        costs = [
            np.where(labels == label, -1, 1) @ np.square(points - point).sum(axis=1)
            for point, label in zip(points, labels, strict=True)
        ]
        assert {name: value.tolist() for name, value in new.memory.items()} == {
            "anchor": [new.rows.keys[np.argmin(costs)]]
        }
        assert digest(federation) == federation.replay().sha256
        changed_class.append(labels[np.argmin(costs)] != old.rows.labels[at])
    assert any(changed_class)


def test_erasing_another_patient_keeps_the_anchor():
    federation = trained(small_cohort(60, ONE_SITE), method=Paper())
    old = shards(federation)[0]
    at = anchor_of(federation, old)
    federation.erase(old.rows.ids[at - 1])
    new = shards(federation)[0]
    assert new.rows.ids[anchor_of(federation, new)] == old.rows.ids[at]


def test_with_overlap_an_erasure_reaches_every_shard_that_holds_the_patient():
    cohort = small_cohort(120, ONE_SITE)
    federation = trained(cohort, method=Paper(overlap=True), shards_per_site=6)
    holders = {
        id_: sum(id_ in shard.rows.ids for shard in shards(federation)) for id_ in cohort.ids
    }
    most, least = max(holders, key=holders.get), min(holders, key=holders.get)
    assert len(federation.erase(most).contacted) == holders[most] > 1
    assert len(federation.erase(least).contacted) == holders[least] == 0
    assert not {most, least} & set(federation.training_rows().ids)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"positives": "3", "negatives": "7"}, (3, 7)),
        ({"positive_share": "0.25", "overlap": "true"}, (12, 37)),
    ],
)
def test_the_numbers_of_positives_and_negatives_can_be_set(options, expected):
    federation = trained(
        small_cohort(200, ONE_SITE), method=load_method("paper", options), shards_per_site=4
    )
    for shard in shards(federation):
        alike = shard.rows.labels == shard.rows.labels[anchor_of(federation, shard)]
        assert (alike.sum() - 1, (~alike).sum()) == expected


@pytest.mark.parametrize(
    "options",
    [{"scaling": "standard"}, {"start": "random"}, {"rate": 0.001}, {"steps": 3}],
    ids=str,
)
def test_each_setting_of_the_training_changes_the_model(options):
    cohort = small_cohort(60)
    assert digest(trained(cohort, method=Paper(**options))) != digest(
        trained(cohort, method=Paper())
    )


def test_it_works_at_unequal_and_tiny_sites_with_three_classes_odd_shards_and_many_rows_a_patient():
    cohort = small_cohort(400, classes=3)
    patients = np.arange(400) // 4
    sites = np.array(["large"] * 83 + ["small"] * 11 + ["five"] * 5 + ["one"], object)[patients]
    cohort = replace(cohort, ids=cohort.ids[patients], sites=sites)
    federation = trained(cohort, method=Paper(), shards_per_site=7)
    filled = [shard for shard in shards(federation) if len(shard.rows)]
    assert [shard.id.site for shard in filled] == ["five", *["large"] * 7, "one", "small", "small"]
    assert sorted(id_ for shard in filled for id_ in shard.rows.ids) == sorted(cohort.ids)
    assert all(len(shard.rows) == 4 * shard.rows.n_patients for shard in filled)
    for shard in filled:
        assert federation.erase(shard.rows.ids[anchor_of(federation, shard)]).contacted == (
            shard.id,
        )
        assert digest(federation) == federation.replay().sha256


def test_rows_added_to_an_empty_shard_get_an_anchor():
    federation = trained(small_cohort(8, ONE_SITE), method=Paper())
    assert [bool(shard.memory) for shard in shards(federation)] == [True, False]
    federation.add_rows(small_cohort(40, ONE_SITE, first_id=100))
    federation.run_pending()
    assert all(shard.rows.holds(shard.memory["anchor"]).all() for shard in shards(federation))
    assert digest(federation) == federation.replay().sha256


@pytest.mark.parametrize("scaling", ["standard", "minmax", "robust", "none"])
def test_a_repeated_column_gives_a_warning_and_a_constant_or_wild_one_no_nan(scaling):
    cohort = small_cohort(80)
    cohort.features[:, 1], cohort.features[:, 2] = cohort.features[:, 0], 7.0
    model = trained(cohort, method=Paper(scaling=scaling)).model
    assert "constant or empty: noise" in model.notes[0]
    assert "singular or ill-conditioned in 1 of 3 directions" in model.notes[1]
    assert np.abs(model.matrix).max() < 1e3
    cohort.features[0, 2] = 1e308
    assert np.isfinite(
        trained(cohort, method=Paper(scaling=scaling)).model.transform(cohort.features)
    ).all()


def test_one_class_gives_no_model_and_says_why():
    cohort = small_cohort(40)
    with pytest.raises(TrainingError, match="pair of different classes"):
        trained(replace(cohort, labels=cohort.labels * 0), method=Paper())


@pytest.mark.parametrize(
    "options",
    [
        {"positives": 0},
        {"positive_share": 1},
        {"negatives": -3},
        {"rate": 0},
        {"steps": -1},
        {"scaling": "z"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Paper(**options)
