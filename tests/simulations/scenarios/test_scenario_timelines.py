"""After any timeline, `exact` equals retraining on the patients then present."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import settings as hypothesis_settings
from hypothesis import strategies as st

from pateraser_fl import InputError, Settings, TrainingError
from pateraser_fl.methods.registry import load_method
from simulations.experiment.trial import Trial, play_trial
from simulations.scenarios.scenario_file import scenario_from_table
from tests.cohorts import retrained_digest, small_cohort

SITES = ("east", "north", "south")
COHORT = small_cohort(150, SITES).with_observed_scale()
COHORT.ids[130:] = COHORT.ids[:20]  # twenty patients who are known at two sites
SETTINGS = Settings(
    COHORT.schema, shards_per_site=2, shared_ids=True, test_share=0.15, simulated=True
)

days = st.integers(0, 12).map(lambda step: 5 * step)  # few days, so that events often coincide
sites = st.sampled_from(SITES)
policies = st.fixed_dictionaries(
    {"unreachable": st.sampled_from(["wait", "leave-out"])},
    optional={"batch": st.integers(1, 5), "batch_days": st.integers(0, 20)},
)


@st.composite
def events(draw, kind, end=None, **keys):
    event = {"kind": kind, "day": draw(days)} | {key: draw(values) for key, values in keys.items()}
    return event | ({end: event["day"] + draw(st.integers(1, 30))} if end else {})


counts = st.integers(1, 6)
outages = events("offline", "until", site=sites)
arrivals = events("new-patients", "until", count=counts)
any_event = st.one_of(
    events("erase", "until", count=counts, aim=st.sampled_from(["uniform", "anchors", "outliers"])),
    events("erase", count=counts, site=sites),
    events("erase", where=st.sampled_from(["marker > 2.5", "age < 38 and label = 1"])),
    events(
        "bad-data",
        "found",
        site=sites,
        count=counts,
        fault=st.sampled_from(["flipped-labels", "wrong-units", "outliers"]),
    ),
    events("join", site=sites),
    events("withdraw", site=sites),
    outages,
    arrivals,
)


def played(table, settings=SETTINGS, detailed=True):
    """The run; a generated timeline that is refused as impossible is drawn again."""
    try:
        trial = Trial({}, COHORT, settings, scenario=scenario_from_table(table), max_queries=2)
        return play_trial(trial, detailed=detailed)
    except InputError as error:
        if not str(error).startswith("Scenario scenario:"):
            raise
    except TrainingError as error:
        if "No shard" not in str(error):
            raise
    return assume(False)


@pytest.mark.slow
@given(st.lists(any_event, min_size=3, max_size=7), policies)
def test_any_timeline_ends_equal_to_retraining_with_nothing_pending(timeline, policy):
    run = played({"event": timeline, "policy": policy}, detailed=False)
    assert run.equals_retrain
    assert run.ledger.tally.pending == 0
    assert all(one.filed <= one.out_of_model <= one.completed for one in run.ledger.requests)
    assert [one.day for one in run.ledger.rounds] == sorted(one.day for one in run.ledger.rounds)


@hypothesis_settings(max_examples=8)
@given(st.lists(any_event, min_size=3, max_size=6), policies)
def test_it_is_equal_at_every_checkpoint_where_nothing_waits(timeline, policy):
    run = played(
        {"event": timeline, "policy": policy, "checkpoints": 6}, replace(SETTINGS, test_share=0)
    )
    assert all(one.equals_retrain for one in run.checkpoints if not one.waiting)


@pytest.mark.slow
@hypothesis_settings(max_examples=20)
@given(
    st.lists(st.sampled_from(sorted(set(COHORT.ids))), min_size=1, max_size=8, unique=True),
    st.lists(st.one_of(outages, arrivals), max_size=3),
    st.tuples(days, days, days),
    policies,
)
def test_the_final_model_is_that_of_a_cohort_worked_out_by_hand(erased, others, when, policy):
    timeline = [
        {"kind": "join", "site": "east", "day": when[0]},
        {"kind": "erase", "ids": erased, "day": when[1], "until": when[1] + 10},
        *others,
        {"kind": "withdraw", "site": "south", "day": 40 + when[2]},
    ]
    run = played({"event": timeline, "policy": policy}, detailed=False)
    remaining = COHORT.take(~np.isin(COHORT.ids, erased) & (COHORT.sites != "south"))
    assert run.model.sha256 == retrained_digest(remaining, SETTINGS)
    assert run.model.sha256 != retrained_digest(COHORT, SETTINGS)


EVERYTHING = [
    {"kind": "join", "site": "east", "day": 5},
    {"kind": "erase", "count": 6, "day": 0, "until": 40, "aim": "anchors"},
    {"kind": "new-patients", "count": 10, "day": 10, "until": 30},
    {"kind": "offline", "site": "north", "day": 10, "until": 25},
    {"kind": "bad-data", "site": "north", "fault": "outliers", "count": 5, "day": 12, "found": 20},
    {"kind": "withdraw", "site": "south", "day": 32},
    {"kind": "join", "site": "south", "day": 36},
]


@pytest.mark.parametrize(
    ("method", "equal"), [("pooled", True), ("average", True), ("paper", False), ("ignore", False)]
)
def test_other_methods_play_every_event_and_the_check_tells_them_apart(method, equal):
    settings = replace(SETTINGS, method=load_method(method))
    run = play_trial(
        Trial({}, COHORT, settings, scenario=scenario_from_table({"event": EVERYTHING}))
    )
    assert (run.equals_retrain, run.ledger.tally.pending) == (equal, 0)


@given(st.lists(any_event, max_size=12), st.integers(2, 12))
def test_checkpoints_span_the_timeline_and_keep_to_their_number(timeline, most):
    scenario = scenario_from_table(
        {"checkpoints": most} | ({"event": timeline} if timeline else {})
    )
    chosen = scenario.checkpoint_days()
    assert (chosen[0], chosen[-1]) == (0, scenario.days)
    assert len(chosen) == len(set(chosen)) <= most
