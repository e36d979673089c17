"""Dealing one table to sites, and the generated cohort."""

import numpy as np
import pytest

from pateraser_fl import InputError
from simulations.cohorts.recipe import cohort_from_recipe
from simulations.cohorts.splits import Split
from simulations.hospitals import generate_cohort
from simulations.run import main
from tests.cohorts import small_cohort

RULES = ["iid", "dirichlet:0.3", "sizes:5,3,1,1"]


def site_of(cohort):
    return dict(zip(cohort.ids, cohort.sites, strict=True))


def by_site(cohort, value):
    return {site: value(cohort.take(at)) for site, at in cohort.positions_by_site().items()}


@pytest.mark.parametrize("rule", RULES)
def test_nobody_moves_when_others_leave_or_rows_are_shuffled(rule):
    cohort, split = small_cohort(600), Split.parse(4, rule)
    fewer = cohort.take(np.random.default_rng(0).permutation(600)[:350])
    everyone = site_of(split.apply(cohort))
    assert site_of(split.apply(fewer)).items() <= everyone.items()
    assert not site_of(split.apply(fewer, seed=1)).items() <= everyone.items()


def test_sites_get_the_sizes_that_were_asked_for():
    cohort = small_cohort(8000)
    assert list(
        by_site(Split.parse(None, "sizes:6,3,1").apply(cohort), len).values()
    ) == pytest.approx([4800, 2400, 800], rel=0.08)
    assert list(by_site(Split.parse(4).apply(cohort), len).values()) == pytest.approx(
        [2000] * 4, rel=0.08
    )


@pytest.mark.parametrize("alpha", [0.1, 1, 10])
def test_the_shares_have_the_variance_of_a_dirichlet_distribution(alpha):
    shares = Split(5, alpha).shares(600, seed=0)
    assert shares.sum(axis=1) == pytest.approx(1)
    assert shares.var() == pytest.approx(0.2 * 0.8 / (5 * alpha + 1), rel=0.1)


def test_a_tiny_alpha_sends_each_class_to_one_site():
    assert Split(20, 1e-9).shares(3, seed=0).max(axis=1) == pytest.approx(1)


def test_a_patient_with_two_labels_stays_at_one_site():
    cohort = small_cohort(400)
    cohort.ids[200:] = cohort.ids[:200]
    dealt = Split(6, 0.1).apply(cohort)
    assert (cohort.labels[:200] != cohort.labels[200:]).any()
    assert list(dealt.sites[:200]) == list(dealt.sites[200:])


@pytest.mark.parametrize(
    ("sites", "rule", "mend"),
    [
        (3, "random", "dirichlet:ALPHA"),
        (3, "dirichlet", "dirichlet:ALPHA"),
        (3, "dirichlet:0", "above 0"),
        (3, "dirichlet:nan", "above 0"),
        (3, "sizes:1,2", "one size for each"),
        (None, "iid", "--sites N"),
    ],
)
def test_a_wrong_split_names_the_mend(sites, rule, mend):
    with pytest.raises(InputError, match=mend):
        Split.parse(sites, rule)


def test_saved_settings_give_the_same_cohort_sites_and_model(tmp_path, run):
    def results(*flags):
        return run(*flags, "--test-share", 0, "--erase-random", 0)

    first = results(
        "--cohort",
        "patients=600",
        "--sites",
        3,
        "--split",
        "dirichlet:2",
        "--seed",
        4,
        "--out",
        tmp_path,
    )
    again = results("--settings", tmp_path / "settings.toml")
    assert [site["name"] for site in first["sites"]] == ["site-1", "site-2", "site-3"]
    assert (again["rows"], again["sites"], again["model_sha256"]) == (
        600,
        first["sites"],
        first["model_sha256"],
    )
    assert (
        results("--settings", tmp_path / "settings.toml", "--split", "iid")["sites"]
        != first["sites"]
    )


def test_two_hospitals_patients_of_one_id_are_not_merged(tmp_path, capsys):
    for name in ("a", "b"):
        (tmp_path / f"{name}.csv").write_text(
            "x,y\n" + "".join(f"{n / 7},{n % 2}\n" for n in range(40))
        )
    assert (
        main(
            [
                "--data",
                str(tmp_path / "a.csv"),
                str(tmp_path / "b.csv"),
                "--label",
                "y",
                "--sites",
                "3",
            ]
        )
        == 2
    )
    assert "an id occurs at two" in capsys.readouterr().err


def test_two_hundred_rows_at_twenty_skewed_sites_list_the_thin_ones(capsys):
    flags = "--cohort patients=200 --cohort prevalence=0.05 --sites 20 --split dirichlet:0.05"
    flags += " --set mask=0 --seed"  # masked counts do not show that a site lacks a class
    statuses = set()
    for seed in range(6):
        statuses.add(status := main([*flags.split(), str(seed)]))
        printed = capsys.readouterr()
        assert "nan" not in printed.out.lower()
        # Where no site holds both classes there is no model, and the refusal lists the sites.
        assert (
            "thin sites: 'site-" in printed.err
            if status
            else "No vote, since they count too few" in printed.out
        )
    assert statuses == {0, 2}


def test_an_empty_recipe_is_the_default_cohort():
    np.testing.assert_array_equal(cohort_from_recipe({}).features, generate_cohort().features)
    assert not np.array_equal(cohort_from_recipe({"seed": 1}).labels, generate_cohort().labels)


def test_each_site_gets_its_own_size_prevalence_shift_and_missing_share():
    recipe = {
        "sites": ["a", "b"],
        "sizes": [3000, 2000],
        "prevalence": [0.1, 0.6],
        "shift": [-1, 1],
    }
    cohort = cohort_from_recipe(recipe | {"missing": [0, 0.5]})
    names = cohort.schema.feature_names
    age, sodium = names.index("age"), names.index("sodium")
    assert by_site(cohort, len) == {"a": 3000, "b": 2000}
    assert by_site(cohort, lambda one: one.labels.mean()) == pytest.approx(
        {"a": 0.1, "b": 0.6}, abs=0.03
    )
    assert by_site(cohort, lambda one: one.features[:, age].mean()) == pytest.approx(
        {"a": 54, "b": 70}, abs=1
    )
    missing = by_site(cohort, lambda one: np.isnan(one.features[:, sodium]).mean())
    assert missing == pytest.approx({"a": 0, "b": 0.5}, abs=0.03)


def test_one_number_serves_all_sites():
    cohort = cohort_from_recipe({"sites": 12, "patients": 6000, "prevalence": 0.08, "shift": 0})
    sizes = list(by_site(cohort, len).values())
    assert (len(sizes), sum(sizes), sizes) == (12, 6000, sorted(sizes, reverse=True))
    assert cohort.labels.mean() == pytest.approx(0.08, abs=0.012)
    assert np.ptp(list(by_site(cohort, lambda one: one.features[:, 0].mean()).values())[:5]) < 2.5


def test_patients_come_back_and_are_seen_at_two_hospitals():
    cohort = cohort_from_recipe({"patients": 4000, "repeat_visits": 1.5, "shared_patients": 0.2})
    assert len(set(cohort.ids)) == 4000
    assert len(cohort) == pytest.approx(4000 * 2.7, rel=0.03)
    assert len(set(zip(cohort.ids, cohort.sites, strict=True))) == pytest.approx(4800, rel=0.02)


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ({"prevalance": 0.1}, "'cohort.prevalance'"),
        ({"prevalence": 2}, "'cohort.prevalence.*0.999"),
        ({"sites": 3, "sizes": [5, 5]}, "'cohort.sizes' lists 2 values for 3 sites"),
        ({"sites": ["a", "A"]}, "one name twice"),
        ({"sites": 1, "shared_patients": 0.1}, "two sites or more"),
        ({"sizes": 9_000_000}, "over the limit"),
    ],
)
def test_a_wrong_recipe_names_its_key(recipe, message):
    with pytest.raises(InputError, match=message):
        cohort_from_recipe(recipe)
