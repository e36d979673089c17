"""The harm of exact erasure, and a site's gain by joining."""

from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy.special import expit

from pateraser_fl import Rows, Settings
from simulations.experiment.measures import Side, side_of
from simulations.experiment.request_list import Deletion
from simulations.experiment.site_results import Gain, gain_of, mean_gain
from simulations.experiment.trial import Trial, harm, play_trial, run_trial
from simulations.hospitals import Hospital, generate_cohort
from simulations.report.run.verdict import summary
from simulations.scenarios.scenario_file import scenario_from_table
from tests.cohorts import small_cohort, with_follow_up


def hospitals(patients, prevalence=None):
    sites = [Hospital("north", patients // 2), Hospital("south", patients // 2)]
    return generate_cohort(sites, prevalence=prevalence)


TABLES = {
    "small": lambda: hospitals(300),
    "large": lambda: hospitals(6000),
    "rare": lambda: hospitals(4000, prevalence=0.015),
    "classes": lambda: small_cohort(600, classes=3),
    "times": lambda: with_follow_up(small_cohort(800)),
}
LARGE = ("large", "rare")


def trial_of(cohort, seed=0, **fields):
    settings = Settings(cohort.schema, seed=seed, test_share=0.2, simulated=True)
    return Trial({}, cohort, settings.with_sites(cohort), [harm], batch=10**6, **fields)


def training(cohort, seed=0):
    settings = trial_of(cohort, seed).settings
    return settings.trains_on(settings.row_keys(cohort))


def harm_of(cohort, seed=0, **fields):
    return play_trial(trial_of(cohort, seed, **fields)).harm


@pytest.mark.parametrize(
    ("table", "seed"),
    [
        pytest.param(table, seed, marks=pytest.mark.slow if seed or table in LARGE else ())
        for table in TABLES
        for seed in range(5)
    ],
)
def test_half_of_the_events_shift_the_risks_and_as_many_at_random_or_a_few_do_not(table, seed):
    cohort = TABLES[table]()
    trained_on = training(cohort, seed)
    events = list(cohort.ids[trained_on & (cohort.labels == 1)])
    half = events[::2]
    anyone = np.random.default_rng(seed).choice(cohort.ids[trained_on], len(half), replace=False)

    found = harm_of(cohort, seed, requests=half)
    shift = found.overall[0]
    assert shift.clear and shift.outcome.endswith(cohort.schema.classes[1])
    assert shift.expected_after < 0.85 * shift.expected_before
    assert (found.left, found.outcomes[shift.outcome].left) == (len(half), 1)
    assert not harm_of(cohort, seed, requests=list(anyone)).clear_shifts
    assert not harm_of(cohort, seed, requests=events[:3]).clear_shifts


def test_held_out_patients_stay_in_the_test_set_when_they_ask_to_leave_or_their_site_does():
    cohort = hospitals(600)
    held_out = ~training(cohort)
    for event in (
        {"kind": "erase", "where": "age > 70", "day": 1},
        {"kind": "withdraw", "site": "north", "day": 1},
    ):
        plan = {"event": [event], "policy": {"batch_days": 1}}
        (shift,) = harm_of(cohort, scenario=scenario_from_table(plan)).overall
        assert (shift.patients, shift.observed) == (held_out.sum(), cohort.labels[held_out].sum())


def test_a_group_that_loses_its_risk_is_found_though_the_total_holds():
    cohort = hospitals(5000)
    smoker = cohort.schema.feature_names.index("smoker")
    random = np.random.default_rng(0)
    sick = random.random(len(cohort)) < 0.04
    cohort.features[:, smoker] = sick
    cohort.labels[sick] = random.random(sick.sum()) < 0.85
    found = harm_of(cohort.with_observed_scale(), deletion=Deletion(where=("smoker = 1",)))
    assert not found.overall[0].large
    assert (found.subgroups[0].group, found.subgroups[0].direction) == ("smoker is 1", "too low")
    assert found.unlike == found.subgroups[0].patients
    assert asdict(found.differences["smoker is 1"]) == {"left": 1, "stayed": 0}


def test_the_loss_of_early_events_is_found_where_nobody_is_censored():
    cohort = with_follow_up(small_cohort(600), rate=0.4, years=1e6)
    cohort = replace(cohort, labels=np.ones_like(cohort.labels)).with_observed_scale()
    early = f"years < {np.quantile(cohort.times, 0.35):.2f}"
    found = harm_of(cohort, deletion=Deletion(where=(early,)))
    assert found.overall[0].clear and found.overall[0].direction == "too low"
    assert [shares.left > shares.stayed for shares in found.outcomes.values()] == [False, True]


def test_carried_columns_describe_who_left_unless_few_share_a_value():
    cohort = with_follow_up(small_cohort(400))
    found = harm_of(cohort, deletion=Deletion(where=("treatment = drug",)))
    assert next(iter(found.differences)) == "treatment is drug"
    assert "ward" not in repr(found)


def test_under_five_who_left_are_not_described():
    cohort = hospitals(300)
    ids = list(cohort.ids[training(cohort)])
    few, enough = (harm_of(cohort, requests=ids[:count]) for count in (4, 5))
    assert (few.left, few.outcomes, few.differences) == (4, {}, {})
    assert enough.outcomes


def test_patients_who_came_later_count_as_leavers_and_bad_data_does_not():
    cohort = hospitals(400)
    join = {"kind": "join", "site": "south", "day": 1}
    withdraw = {"kind": "withdraw", "site": "south", "day": 2}
    bad = {"kind": "bad-data", "fault": "flipped-labels", "site": "north", "share": 0.5}
    joined, there, spoiled = (
        harm_of(cohort, scenario=scenario_from_table({"event": events}))
        for events in ([join, withdraw], [withdraw], [bad | {"day": 1, "found": 2}])
    )
    assert joined == there and joined.left > 100
    assert spoiled is None


def test_a_comparisons_record_has_the_same_figures():
    cohort = hospitals(400)
    trial = trial_of(cohort, deletion=Deletion(where=("cardiac_event = yes", "female = 1")))
    record = run_trial(trial)
    (shift,) = play_trial(trial).harm.overall
    assert record["harm_clear"] is True
    assert (record["harm_observed"], record["harm_expected_after"]) == (
        shift.observed,
        shift.expected_after,
    )


@pytest.mark.slow
def test_small_sites_gain_from_the_others_voters():
    cohort = generate_cohort([Hospital(f"site-{number}", 200) for number in range(12)])
    trial = trial_of(cohort)
    trial = replace(trial, settings=replace(trial.settings, test_share=0.6))
    result = play_trial(trial, detailed=True)
    assert side_of(result.mean_gain) is Side.ABOVE
    gains = result.site_gains.values()
    assert sum(gain.found_federated for gain in gains) > sum(gain.found_alone for gain in gains)
    assert summary(result)[1]["Do we gain?"].headline == "Yes."
    for site, gain in result.site_gains.items():
        result.site_gains[site] = replace(gain, found_alone=gain.found_federated)
    assert summary(result)[1]["Do we gain?"].headline == "Slightly."


def test_the_mean_gain_weighs_sites_by_their_held_out_events():
    mean = mean_gain([Gain(0.6, 0.5, 0.04, 30, 9, 0, 0), Gain(0.5, 0.66, None, 50, 3, 0, 0)])
    assert mean.mean == pytest.approx(0.035)
    assert mean.margin == pytest.approx(2.093 * np.hypot(0.03, 0.04), abs=1e-4)


def equally_good_risks(random, patients):
    """The gain of one noisy risk over another that is as good."""
    signal = random.normal(size=patients)
    labels = (random.random(patients) < expit(1.3 * signal - 1.5)).astype(int)
    keys = np.sort(random.integers(2**63, size=patients).astype(np.uint64))
    rows = Rows(signal[:, None], labels, keys, keys, keys)
    risks = (expit(signal + 0.7 * random.normal(size=patients)) for _ in range(2))
    return gain_of(*(np.column_stack([1 - risk, risk]) for risk in risks), rows, 1)


@pytest.mark.slow
def test_of_many_sites_that_gain_nothing_none_seems_to():
    random = np.random.default_rng(0)
    gains = [equally_good_risks(random, size) for size in [30, 60, 120, 400] * 100]
    for sites, clear in ((len(gains), range(1)), (1, range(3, 25))):
        sides = [side_of(gain.interval(sites)) for gain in gains if gain]
        assert len(sides) - sides.count(Side.UNCLEAR) in clear
