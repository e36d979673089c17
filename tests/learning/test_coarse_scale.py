"""The schema's scale: how it is taken, declared and saved, and the mask levels that set-up fixes with it."""

from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import InputError, Schema, Settings
from pateraser_fl.learning.scaling import Scale, rounded
from tests.cohorts import cohort_of, small_cohort, trained, without


def listed(scale):
    return [part.tolist() for part in scale if len(part)]


def test_rounding_worked_by_hand():
    scale = Scale(
        np.array([71.7, 0.04, 0.62, 123.4, 0]),
        np.array([11.6, 0.2, 0.5, 0, 0]),
        np.array([0.99, 0.01]),
    )
    found = rounded(scale, np.array([False, True, True, False, False]))
    assert listed(found) == [[73.45, 0, 0.5, 128, 0], [11.3, 0.5, 0.5, 128, 1], [0.95, 0.05]]


def test_neither_typos_nor_the_largest_site_in_wrong_units_set_the_scale():
    cohort = small_cohort(5000, ("east", "east", "east", "north", "south"))
    sound = cohort.observed_scale()
    cohort.features[:5, 0] = 1e7
    cohort.features[cohort.sites == "east", 2] *= 1000
    assert listed(cohort.observed_scale()) == listed(sound)


def test_two_small_sites_do_not_outvote_a_large_one():
    cohort = small_cohort(3000, ("adults",) * 23 + ("children", "infants"))
    cohort.features[cohort.sites != "adults", 1] /= 10
    assert cohort.observed_scale().centre[1] == pytest.approx(50, abs=3)


@pytest.mark.parametrize(
    ("n", "share", "n_sites"), [(150, 1.0, 1), (3000, 0.02, 1), (3000, 0.02, 100)]
)
def test_five_typos_spoil_neither_a_small_table_nor_a_column_that_is_mostly_zero(n, share, n_sites):
    cohort = small_cohort(n, [f"site-{number}" for number in range(n_sites)])
    random = np.random.default_rng(0)
    cohort.features[:, 0] = (random.random(n) < share) * random.uniform(500, 1500, n)
    cohort.features[:5, 0] = 1e7
    assert 50 < cohort.observed_scale().spread[0] < 500


@pytest.mark.parametrize("others", [0, np.nan])
@pytest.mark.parametrize("site", ["north", "of this patient alone"])
def test_the_scale_does_not_hold_the_value_of_one_patient(others, site):
    cohort = small_cohort(1000)
    cohort.sites[0] = site
    cohort.features[:, 0] = others
    cohort.features[0, 0] = 480
    scale = cohort.observed_scale()
    assert (scale.centre[0], scale.spread[0]) == (0, 1)


def test_a_range_far_wider_than_the_rows_does_not_set_the_scale():
    cohort = small_cohort()
    wide = replace(cohort, schema=cohort.schema.with_ranges({"age": (0, 1000)}))
    assert listed(trained(wide).settings.schema.scale) == listed(cohort.observed_scale())


def test_what_is_declared_outranks_the_rows():
    cohort = small_cohort()
    table = Schema.of_numbers(
        cohort.schema.feature_names, "01", ["smoker"], {"age": (20, 100)}
    ).to_dict()
    table["columns"][0] |= {"centre": 7, "spread": 3}
    declared = Schema.from_dict(table)
    model = trained(replace(cohort, schema=declared)).model
    assert (model.centre[:2].tolist(), model.spread[:2].tolist()) == ([7, 60], [3, 20])
    assert model.spread[2] == cohort.observed_scale().spread[2]


def test_the_scale_survives_its_table():
    table = {
        "label": "died",
        "classes": ["no", "yes"],
        "shares": {"no": 0.75, "yes": 0.25},
        "columns": [
            {"name": "age", "kind": "number", "centre": 73.45, "spread": 11.3},
            {
                "name": "ward",
                "kind": "category",
                "categories": ["A", "B"],
                "centre": {"A": 0.25, "B": 0.75},
            },
        ],
    }
    schema = Schema.from_dict(table)
    assert listed(schema.scale) == [[73.45, 0.25, 0.75], [11.3, 0.5, 0.5], [0.75, 0.25]]
    assert schema.to_dict() == table
    assert Schema.from_dict(table | {"classes": ["yes", "no"]}).scale.shares.tolist() == [
        0.25,
        0.75,
    ]
    assert not Schema.from_dict(table | {"classes": ["no", "yes", "unknown"]}).scale.is_complete


@pytest.mark.parametrize(
    ("column", "key"),
    [
        ({"kind": "number", "spread": 0}, "spread"),
        ({"kind": "number", "centre": [1, 2]}, "centre"),
        ({"kind": "binary", "spread": 1}, "spread"),
        ({"kind": "binary", "centre": 3}, "centre"),
        ({"kind": "category", "categories": ["A", "B"], "centre": 0.5}, "centre"),
    ],
    ids=str,
)
def test_a_wrong_scale_is_refused_by_its_key(column, key):
    with pytest.raises(InputError, match=rf"columns\[(x|1)\].{key}"):
        Schema.from_dict(
            {"label": "y", "classes": ["0", "1"], "columns": [{"name": "x", **column}]}
        )


@pytest.mark.parametrize(
    ("patients", "shards", "level"),
    [(100, 1, 1), (1000, 1, 1.5), (3900, 1, 2), (4000, 2, 2), (11_000, 5, 2)],
)
def test_shards_and_level_follow_a_sites_size_at_set_up(patients, shards, level):
    cohort = cohort_of(np.arange(patients)[:, None], np.arange(patients) % 4 == 0)
    settings = Settings(cohort.schema).with_sites(cohort)
    assert (settings.shards, settings.mask_levels) == ({"site": shards}, {"site": level})


@pytest.mark.parametrize(("one_in", "level"), [(2, 3), (4, 2), (40, 1)])
def test_even_classes_are_masked_more_and_a_rare_one_less(one_in, level):
    cohort = cohort_of(np.arange(2000)[:, None], np.arange(2000) % one_in == 0)
    assert Settings(cohort.schema).with_sites(cohort).mask_levels == {"site": level}


def test_the_level_and_the_scale_stay_when_most_patients_leave():
    cohort = small_cohort(1800, ("north",))
    federation = trained(cohort, shards_per_site=1)
    settings = federation.settings
    federation.erase(*cohort.ids[100:])
    (update,) = federation.coordinator.state.updates.values()
    assert update.extra["mask"] == settings.mask_levels["north"] > 1
    assert settings.with_sites(without(cohort, *cohort.ids[100:])) is settings
