"""Each equation of baseline anchored against a plain loop or a case worked by hand."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pateraser_fl import InputError, TrainingError, Updates
from simulations.baselines.anchored import (
    Anchored,
    choose_anchors,
    gradient_weighted,
    local_metric,
    pair_scatter,
    vote_weights,
)
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without


def sample(n=30, classes=3, patients=None, seed=0):
    random = np.random.default_rng(seed)
    keys = np.arange(n) if patients is None else np.sort(random.integers(patients, size=n))
    labels = random.integers(classes, size=n)
    return random.normal(size=(n, 4)) + labels[:, None], labels, keys.astype(np.uint64)


def mean_of_groups(groups):
    return np.mean(
        [np.mean([np.outer(gap, gap) for gap in gaps], axis=0) for gaps in groups.values()], axis=0
    )


def scatters(count):
    return np.stack(
        [pair_scatter(*sample(seed=seed), np.arange(30), 1, 1) for seed in range(count)]
    )


def objective(metric, scatter, ridge):
    return (
        np.trace(metric.T @ scatter @ metric)
        + ridge * np.square(metric - np.eye(len(metric))).sum()
    )


def gradient(function, at):
    steps = 1e-5 * np.eye(at.size).reshape(-1, *at.shape)
    return np.array([function(at + step) - function(at - step) for step in steps]) / 2e-5


def test_four_points_give_the_scatter_worked_by_hand():
    points = np.array([[0.0, 0], [0, 2], [3, 0], [3, 2]])
    scatter = pair_scatter(
        points, np.array([0, 0, 1, 1]), np.arange(4, dtype=np.uint64), np.arange(4), 1, 1
    )
    assert_allclose(scatter, np.diag([0, 4]) - np.diag([9, 2]), atol=1e-12)


@pytest.mark.parametrize(
    ("labels", "keys"),
    [
        ([0, 0, 0], [1, 2, 3]),
        ([0, 1, 2], [1, 2, 3]),
        ([0, 0, 1], [1, 1, 2]),
        ([0, 0, 1], [1, 1, 1]),
    ],
    ids=["one class", "no two alike", "alike only within a patient", "one patient"],
)
def test_there_is_no_scatter_without_both_kinds_of_pair(labels, keys):
    points, labels, keys = np.eye(3), np.array(labels), np.array(keys, np.uint64)
    assert pair_scatter(points, labels, keys, choose_anchors(labels, keys, 8), 1, 1) is None


def test_anchors_are_one_row_each_of_the_lowest_keys_of_a_class():
    labels, keys = np.array([0, 0, 1, 0, 0, 1]), np.array([1, 1, 2, 3, 4, 5], np.uint64)
    assert choose_anchors(labels, keys, 2).tolist() == [0, 3, 2, 5]


@pytest.mark.parametrize("shares", [(1.0, 1.0), (1.0, 0.5), (0.25, 0.1)])
def test_anchor_pairs_equal_a_loop_over_farthest_positives_and_nearest_negatives(shares):
    points, labels, keys = sample(60, patients=45)
    anchors, positive, negative = choose_anchors(labels, keys, 3), {}, {}
    for anchor in anchors:
        alike, other = labels == labels[anchor], keys != keys[anchor]
        for groups, rows, share, far in zip(
            (positive, negative), (alike, ~alike), shares, (True, False), strict=False
        ):
            gaps = sorted(points[rows & other] - points[anchor], key=np.linalg.norm, reverse=far)
            groups.setdefault(labels[anchor], []).extend(gaps[: int(np.ceil(share * len(gaps)))])
    expected = mean_of_groups(positive) - mean_of_groups(negative)
    assert_allclose(pair_scatter(points, labels, keys, anchors, *shares), expected, atol=1e-12)


def test_the_local_metric_worked_by_hand():
    metric, ridge = local_metric(np.diag([-1.0, 0, 1.2]))
    assert ridge == pytest.approx(1.2)
    assert_allclose(metric, np.diag([6, 1, 0.5]))
    assert local_metric(np.eye(2))[1] == pytest.approx(0.06)


def test_the_local_metric_is_the_minimum_of_its_objective():
    scatter = scatters(1)[0]
    metric, ridge = local_metric(scatter)
    assert np.abs(gradient(lambda m: objective(m, scatter, ridge), metric)).max() < 1e-6
    assert np.linalg.eigvalsh(scatter + ridge * np.eye(4))[0] > 0


def test_equation_14_minimises_the_summed_objectives_and_the_mean_does_not():
    stacked, weights = scatters(3), np.array([1.0, 5, 2])
    metrics, ridges = map(np.array, zip(*map(local_metric, stacked), strict=True))

    def summed(metric):
        return sum(
            w * objective(metric, *own) for w, *own in zip(weights, stacked, ridges, strict=True)
        )

    joint = gradient_weighted(Updates(metric=metrics, scatter=stacked, ridge=ridges), weights)
    assert np.abs(gradient(summed, joint)).max() < 1e-5
    assert np.abs(gradient(summed, np.average(metrics, axis=0, weights=weights))).max() > 0.1


def test_equation_14_equals_a_loop_for_metrics_that_are_not_minimisers():
    stacked, weights, ridges = scatters(3), np.array([1.0, 5, 2]), np.array([9.0, 8, 7])
    metrics = np.random.default_rng(0).normal(size=stacked.shape)
    each = [
        w * (r + ridge * np.eye(4)) for w, r, ridge in zip(weights, stacked, ridges, strict=True)
    ]
    expected = np.linalg.inv(sum(each)) @ sum(h @ m for h, m in zip(each, metrics, strict=True))
    assert_allclose(
        gradient_weighted(Updates(metric=metrics, scatter=stacked, ridge=ridges), weights),
        expected,
        atol=1e-10,
    )


def test_a_vote_counts_the_rows_outside_the_largest_class():
    counts = np.array([[10.0, 3, 2], [4, 4, 0], [7, 1, 0]])
    assert vote_weights(Updates(class_counts=counts, votes=[True, True, False])).tolist() == [
        5,
        4,
        0,
    ]


def test_the_metric_stretches_the_column_that_separates_the_classes():
    weights = trained(small_cohort(600), method=Anchored()).model.mahalanobis.diagonal()
    assert weights[0] > 2 * max(weights[1], weights[2])


def test_erasing_an_anchor_equals_retraining():
    cohort = small_cohort(120)
    federation = trained(cohort, method=Anchored(anchors_per_class=1, negative_share=0.5))
    site = federation.open_site("north")
    shard = site.shard(0)
    anchors = shard.rows.ids[federation.settings.method.anchors(shard, site.task)]
    before = digest(federation)
    federation.erase(*anchors)
    assert (
        before
        != digest(federation)
        == retrained_digest(without(cohort, *anchors), federation.settings)
    )


def test_one_class_gives_no_model():
    cohort = small_cohort(40)
    with pytest.raises(TrainingError, match="a patient of another"):
        trained(replace(cohort, labels=cohort.labels * 0), method=Anchored())


@pytest.mark.parametrize("key", ["anchors_per_class", "positive_share", "negative_share"])
def test_a_bad_setting_is_refused_by_name(key):
    with pytest.raises(InputError, match=key):
        Anchored(**{key: 0})
