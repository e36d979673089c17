"""`exact` and `curves` with a time to event."""

from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import (
    Cohort,
    Curves,
    Exact,
    Federation,
    Schema,
    Settings,
    Shard,
    ShardId,
    UnsupportedError,
    load_method,
)
from pateraser_fl.learning.survival import coarse_baseline, expected_events, follow_up_counts
from pateraser_fl.methods.exact.local import row_outcomes


def followed(n=3000, follow_up=2.0, unit=365.0):
    """Column a sets the hazard. Column b sets only the length of follow-up, so it predicts the label."""
    random = np.random.default_rng(0)
    features = random.normal(size=(n, 3))
    event = random.exponential(np.exp(-0.7 * features[:, 0]))
    end = follow_up * np.exp(features[:, 1] - 1)
    schema = replace(Schema.of_numbers("abc", ["alive", "dead"]), time="days")
    ids = np.arange(n).astype(str).astype(object)
    labels = (event <= end).astype(np.int64)
    sites = np.full(n, "one", object)
    return Cohort(schema, features, labels, ids, sites, times=unit * np.minimum(event, end))


def trained(cohort, method):
    federation = Federation.create(cohort, Settings(cohort.schema, method))
    federation.train()
    return federation


def moves(model):
    """How far a step in each column moves a patient's point."""
    points = model.transform(np.vstack([np.zeros(3), np.eye(3)]))
    return np.linalg.norm(points[1:] - points[0], axis=1)


@pytest.mark.parametrize("method", [Exact(), Curves()], ids=["exact", "curves"])
def test_a_longer_follow_up_is_not_taken_for_a_higher_risk(method):
    cohort = followed()
    hazard, follow_up, noise = moves(trained(cohort, method).model)
    assert hazard > 3 * max(follow_up, noise)

    without_times = replace(cohort, schema=replace(cohort.schema, time=None), times=None)
    hazard, follow_up, _ = moves(trained(without_times, method).model)
    assert follow_up > hazard


def test_it_learns_where_nobody_is_censored():
    cohort = followed(follow_up=1e6)
    assert cohort.labels.all()
    hazard, *others = moves(trained(cohort, Exact()).model)
    assert hazard > 3 * max(others)


@pytest.mark.parametrize(("rate", "unit"), [(1.0, 1.0), (1.0, 86_400 * 365.0), (0.02, 365.0)])
def test_the_baseline_is_near_the_true_hazard_in_any_unit_and_for_a_rare_event(rate, unit):
    random = np.random.default_rng(1)
    event = random.exponential(1 / rate, 50_000)
    end = random.uniform(0, 3, len(event))
    counts = follow_up_counts(unit * np.minimum(event, end), (event <= end).astype(int))
    times, hazard = coarse_baseline(counts)
    asked = np.array([0.5, 1.0, 1.5])
    assert expected_events(unit * asked, times, hazard) == pytest.approx(rate * asked, rel=0.25)


def test_no_time_moves_the_sums_further_than_the_mask_allows_for():
    federation = trained(followed(follow_up=20.0), Exact())
    task = federation.settings.task()
    bounds = Exact().bounds(task)
    outcomes = row_outcomes(federation.training_rows(), task.scale, bounds)
    assert np.abs(outcomes).max() * bounds.length == pytest.approx(bounds.noise.cross[0])


def test_a_time_keys_the_noise():
    federation = trained(followed(300), Exact())
    rows = federation.training_rows()
    later = replace(rows, times=rows.times + np.eye(len(rows))[0] * 1e-9)
    task = federation.settings.task()
    first, second = (
        Exact().local_update(Shard(ShardId("one", 0), part), task) for part in (rows, later)
    )
    assert np.abs(first.column_sums - second.column_sums).max() > 0.1


@pytest.mark.parametrize("name", ["paper", "private", "fedavg", "anchored"])
def test_a_method_that_needs_classes_refuses_by_name(name):
    with pytest.raises(UnsupportedError, match=f"Method {name} needs classes.*'days'"):
        Settings(followed(50).schema, load_method(name))
