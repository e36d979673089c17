"""Bad sites and bad deliveries are flagged, sound ones are not, and the rest is called unchecked."""

from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import check_delivery, check_sites, load_method
from pateraser_fl.federation.site_checks.checks import check_joining
from simulations.cohorts.datasets import find_table, load_dataset
from simulations.cohorts.splits import Split
from simulations.hospitals import generate_cohort
from tests.cohorts import small_cohort, trained, with_follow_up

HOSPITALS = generate_cohort()
BALANCED = small_cohort(1800, sites=("east", "north", "south"))


def spoiled(cohort, site, fault, column="age"):
    at, labels, features = cohort.sites == site, cohort.labels.copy(), cohort.features.copy()
    if fault == "inverted":
        labels[at] = labels.max() - labels[at]
    elif fault == "shuffled":
        labels[at] = np.random.default_rng(0).permutation(labels[at])
    else:
        features[at, cohort.schema.feature_names.index(column)] *= fault
    return replace(cohort, labels=labels, features=features)


def flagged(checks):
    return {(flag.site, flag.check) for flag in checks.flags}


@pytest.mark.parametrize("method", ["exact", "curves"])
@pytest.mark.parametrize("site", ["university", "rural"])
def test_an_inverted_site_is_flagged_alone_whether_largest_or_smallest(method, site):
    checks = check_sites(trained(spoiled(HOSPITALS, site, "inverted"), method=load_method(method)))
    assert flagged(checks) - {(site, "outcome rate")} == {(site, "direction")}


@pytest.mark.parametrize(
    ("fault", "check"),
    [("inverted", "direction"), ("shuffled", "direction"), (2.2, "scale"), (0.1, "scale")],
)
@pytest.mark.parametrize("classes", [2, 3])
def test_each_fault_is_found_in_a_site_and_in_a_delivery(fault, check, classes):
    cohort = small_cohort(1800, ("east", "north", "south"), classes)
    assert flagged(check_sites(trained(spoiled(cohort, "north", fault)))) == {("north", check)}
    federation, delivery = (
        trained(cohort),
        small_cohort(900, ("east", "north"), classes, seed=1, first_id=5000),
    )
    assert flagged(check_delivery(federation, spoiled(delivery, "north", fault))) == {
        ("north", check)
    }


@pytest.mark.parametrize("split", [None, Split(60), Split(8, alpha=2.0)])
def test_sound_sites_raise_no_flag_though_they_differ(split):
    checks = check_sites(trained(split.apply(HOSPITALS) if split else HOSPITALS, shards_per_site=1))
    assert (checks.flags, checks.unchecked) == ((), {})


def test_a_site_where_nearly_everyone_has_the_outcome_is_flagged():
    kept = (BALANCED.sites != "east") | (BALANCED.labels == 1) | (np.arange(len(BALANCED)) < 90)
    assert flagged(check_sites(trained(BALANCED.take(kept)))) == {("east", "outcome rate")}


def followed(rate, north_years=5.0):
    cohort = small_cohort(6000, ("east", "north", "south"))
    years = np.where(cohort.sites == "north", north_years, 5.0)
    return with_follow_up(cohort, years=years, rate=rate)


@pytest.mark.parametrize("rate", [0.02, 0.15])
@pytest.mark.parametrize("years", [0.5, 20.0])
def test_a_site_with_another_length_of_follow_up_is_not_flagged(rate, years):
    cohort = followed(rate, years)
    north = cohort.take(cohort.sites == "north")
    usual = trained(followed(rate))
    for checks in (
        check_sites(trained(cohort)),
        check_joining(cohort),
        check_delivery(usual, north),
    ):
        assert checks.flags == () and "north" in checks.checked


@pytest.mark.parametrize("rate", [0.02, 0.15, 0.3, 0.5])
def test_an_inverted_event_column_is_flagged(rate):
    cohort = spoiled(followed(rate), "north", "inverted")
    north = cohort.take(cohort.sites == "north")
    usual = trained(followed(rate))
    found = [check_joining(cohort), check_delivery(usual, north)]
    if rate < 0.5:  # where three in four have the event, only the rows show it
        found.append(check_sites(trained(cohort)))
    for checks in found:
        assert {flag.site for flag in checks.flags} == {"north"}


@pytest.mark.parametrize("factor", [365, 12, 1 / 12])
def test_times_in_another_unit_are_flagged(factor):
    cohort = followed(0.05)
    federation = trained(cohort)
    north = cohort.take(cohort.sites == "north")
    north = replace(north, times=north.times * factor)
    (warning,) = check_delivery(federation, north).warnings
    assert f"much {'lower' if factor > 1 else 'higher'} rate" in warning


def test_repeated_visits_are_no_further_evidence():
    cohort = small_cohort(400, [f"site-{number}" for number in range(16)])
    visits = cohort.take(np.arange(len(cohort)).repeat(20))
    assert check_joining(visits).flags == check_joining(cohort).flags == ()
    assert check_joining(visits.take(np.arange(len(visits)) < 4000)).checked == ()


def test_a_count_that_is_mostly_zero_raises_no_flag():
    cohort = small_cohort(2000, [f"site-{number}" for number in range(50)])
    cohort.features[:, 2] = np.random.default_rng(0).poisson(0.04, len(cohort))
    assert check_sites(trained(cohort, shards_per_site=1)).flags == ()


def test_of_two_sites_that_disagree_both_are_named():
    checks = check_sites(trained(spoiled(small_cohort(800), "north", "inverted")))
    assert flagged(checks) == {("north", "direction"), ("south", "direction")}


def test_what_a_method_does_not_send_is_called_unchecked():
    checks = check_sites(trained(BALANCED, method=load_method("paper", {"steps": 2})))
    assert checks.unchecked.keys() == {"outcome rate", "scale", "direction"}
    assert "direction: unchecked" in checks.summary


def test_a_site_that_lacks_a_column_is_not_taken_for_one_in_wrong_units():
    assert check_sites(trained(spoiled(BALANCED, "north", np.nan))).flags == ()


def test_noise_small_sites_and_a_lone_site_are_called_unchecked():
    noise = replace(BALANCED, labels=np.random.default_rng(3).integers(2, size=len(BALANCED)))
    assert check_sites(trained(noise)).unchecked.keys() == {"direction"}
    assert len(check_sites(trained(small_cohort(sites=("only",)))).unchecked) == 3
    assert check_delivery(trained(BALANCED), small_cohort(10, ("NORTH", "new"))).too_small == (
        "north",
    )


@pytest.mark.skipif(
    find_table("stroke-by-country") is None, reason="needs the stroke trial in PATERASER_DATA"
)
@pytest.mark.slow
def test_on_the_stroke_trial_only_the_spoiled_countries_are_flagged():
    cohort = load_dataset("stroke-by-country").cohort
    bad = spoiled(spoiled(cohort, "ITAL", "inverted"), "SWIT", 1 / 7.5, "RSBP")
    assert check_sites(trained(cohort, shards_per_site=None)).flags == ()
    assert flagged(check_sites(trained(bad))) == {
        ("ITAL", "outcome rate"),
        ("ITAL", "direction"),
        ("SWIT", "scale"),
    }
