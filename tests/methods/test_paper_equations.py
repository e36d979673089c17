import math

import numpy as np
import pytest

from pateraser_fl.learning.scaling import Summary
from pateraser_fl.methods.paper.partition import deal_anchors, informative_shards, new_anchor
from pateraser_fl.methods.paper.scaling import fit_scaler, pool_scalers
from pateraser_fl.methods.paper.training import adam, anchor_scatter, combine, start_matrix

LINE = np.array([[0.0], [10], [1], [2], [5], [9], [3], [4], [8], [12]])
LINE_LABELS = np.array([0, 1, 0, 0, 0, 0, 1, 1, 1, 1])


def sample(n=60, classes=2, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, 3)), random.integers(classes, size=n)


def symmetric(count, seed=0):
    matrices = np.random.default_rng(seed).normal(size=(count, 3, 3))
    return matrices + matrices.transpose(0, 2, 1)


def as_sets(shards):
    return [set(shard.tolist()) for shard in shards]


@pytest.mark.parametrize(
    ("count", "expected"), [(3, [0, 3, 5]), (5, [0, 3, 5, 1, 4]), (6, [0, 3, 5, 1, 4, 2])]
)
def test_anchors_come_from_each_class_in_turn_until_one_runs_out(count, expected):
    assert deal_anchors(np.array([0, 0, 0, 1, 1, 2]), count).tolist() == expected


def test_eq_4_and_5_on_a_line_worked_by_hand():
    # The anchor at 0 takes 9 and 5, then 3 and 4. The anchor at 10 wants the same four, in the other roles.
    anchors = np.array([0, 1])
    assert as_sets(informative_shards(LINE, LINE_LABELS, anchors)) == [
        {0, 5, 4, 6, 7},
        {1, 8, 9, 2, 3},
    ]
    assert as_sets(informative_shards(LINE, LINE_LABELS, anchors, overlap=True)) == [
        {0, 5, 4, 6, 7},
        {1, 6, 7, 5, 4},
    ]


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
def test_eq_4_and_5_match_picking_the_hardest_patient_one_at_a_time(overlap, classes):
    points, labels = sample(300, classes)
    points = points.round()  # many ties
    anchors, taken, expected = deal_anchors(labels, 19), set(), []
    for anchor in anchors:
        members = {anchor}
        for alike, hardest in [(True, max)] * 3 + [(False, min)] * 5:
            pool = [
                j
                for j in range(len(points))
                if j not in {*anchors, *members, *taken} and (labels[j] == labels[anchor]) == alike
            ]
            members.add(hardest(pool, key=lambda j, i=anchor: sum((points[i] - points[j]) ** 2)))
        expected.append(members)
        taken |= set() if overlap else members
    assert as_sets(informative_shards(points, labels, anchors, 3, 5, overlap=overlap)) == expected


@pytest.mark.parametrize(("classes", "count"), [(2, 1), (2, 7), (3, 2), (3, 20), (5, 9)])
@pytest.mark.parametrize("share", [0.1, 0.5, 0.75])
def test_every_patient_is_in_one_shard_and_sizes_are_even(classes, count, share):
    points, labels = sample(203, classes)
    labels[:120] = 0
    shards = informative_shards(points, labels, deal_anchors(labels, count), positive_share=share)
    assert sorted(np.concatenate(shards)) == list(range(203))
    assert np.ptp([len(shard) for shard in shards]) <= 1


def test_a_rare_class_is_rationed_so_that_the_last_anchors_get_some():
    points, labels = sample(400)[0], (np.arange(400) % 10 == 0).astype(int)
    shards = informative_shards(points, labels, deal_anchors(labels, 8), 25, 25)
    assert [labels[shard[1:]].sum() for shard in shards] == [5] * 4 + [4] * 4
    assert [(1 - labels[shard[1:]]).sum() for shard in shards] == [25] * 8


def test_the_share_of_positives_holds_where_the_classes_allow_and_no_shard_loses_a_class():
    points = sample(408)[0]
    for period, expected in ((2, [40] * 8), (12, None)):
        labels = (np.arange(408) % period == 0).astype(int)
        shards = informative_shards(points, labels, deal_anchors(labels, 8), positive_share=0.8)
        positives = [np.count_nonzero(labels[shard[1:]] == labels[shard[0]]) for shard in shards]
        assert positives == expected or (
            expected is None and 0 < min(positives) < max(positives) < 50
        )


def test_eq_6_and_7_worked_by_hand():
    found = anchor_scatter(np.array([1.0, 1]), np.array([[2.0, 1], [3, 4]]))
    assert found.tolist() == [[1 + 4, 6], [6, 9]]


def test_eq_8_matches_adam_on_the_pairs_loss_with_a_numerical_gradient():
    points, labels = sample(12)
    anchor, sign = points[0], np.where(labels[1:] == labels[0], 1, -1)

    def loss(metric):
        return sum(
            s * sum((metric.T @ (anchor - x)) ** 2) for s, x in zip(sign, points[1:], strict=True)
        )

    metric, first, second = np.eye(3), np.zeros((3, 3)), np.zeros((3, 3))
    for step in range(1, 31):
        nudges = np.eye(9).reshape(9, 3, 3)  # a central difference of a quadratic is exact
        gradient = np.reshape([(loss(metric + e) - loss(metric - e)) / 2 for e in nudges], (3, 3))
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        metric = metric - 0.01 * first / (1 - 0.9**step) / (
            np.sqrt(second / (1 - 0.999**step)) + 1e-8
        )
    scatter = anchor_scatter(anchor, points[1:][sign > 0]) - anchor_scatter(
        anchor, points[1:][sign < 0]
    )
    np.testing.assert_allclose(adam(scatter, np.eye(3), 0.01, 30), metric, atol=1e-9)
    assert loss(metric) < loss(np.eye(3))


def test_eq_8_has_no_minimum_so_that_eq_10_never_holds():
    scatter = np.diag([1.0, -1.0])
    gradients = [
        np.linalg.norm(2 * scatter @ adam(scatter, np.eye(2), 0.01, n)) for n in (100, 300, 900)
    ]
    assert 2 < gradients[0] < gradients[1] < gradients[2]


@pytest.mark.parametrize("rows_each", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_eq_9_matches_a_plain_loop(rows_each, seed):
    points, labels = sample(18, 3, seed)
    keys = np.arange(18, dtype=np.uint64) // rows_each

    def cost(i):
        others = [j for j in range(18) if keys[j] != keys[i]]
        return sum(
            (-1 if labels[j] == labels[i] else 1) * sum((points[i] - points[j]) ** 2)
            for j in others
        )

    assert new_anchor(points, labels, keys) == min(range(0, 18, rows_each), key=cost)


def test_eq_14_worked_by_hand():
    scatters, metrics = np.array([[[3.0]], [[-1.0]]]), np.array([[[2.0]], [[4.0]]])
    assert combine(metrics, scatters) == ((3 * 2 - 4) / 2, 0)


def test_eq_14_is_the_sum_of_weighted_submodels_and_solves_eq_12():
    scatters, metrics = symmetric(4), np.random.default_rng(1).normal(size=(4, 3, 3))
    found, left_open = combine(metrics, scatters)
    pairs = list(zip(scatters, metrics, strict=True))
    np.testing.assert_allclose(
        found, sum(np.linalg.inv(scatters.sum(axis=0)) @ r @ m for r, m in pairs)
    )
    np.testing.assert_allclose(sum(r @ (m - found) for r, m in pairs), 0, atol=1e-12)
    assert left_open == 0
    assert not np.allclose(found, metrics.mean(axis=0))


@pytest.mark.parametrize("remainder", [0, 1e-12])
def test_where_the_sum_cancels_eq_14_falls_back_to_the_mean(remainder):
    scatters = np.array([np.diag([3.0, 1]), np.diag([-1.0, remainder - 1])])
    found, left_open = combine(np.array([2 * np.eye(2), 4 * np.eye(2)]), scatters)
    np.testing.assert_allclose(found, np.diag([1, 3]))
    assert left_open == 1


def test_a_random_start_follows_the_seed_and_an_independent_one_the_shard_too():
    shared = start_matrix("random", 9, 0, "a/0")
    assert 0.3 < np.abs(shared).max() <= 1 / 3
    assert np.array_equal(shared, start_matrix("random", 9, 0, "a/1"))
    assert not np.array_equal(shared, start_matrix("random", 9, 1, "a/0"))
    assert not np.array_equal(
        *(start_matrix("independent", 9, 0, shard) for shard in ("a/0", "a/1"))
    )


@pytest.mark.parametrize(
    ("scaling", "centre", "spread"),
    [("standard", 3, math.sqrt(14 / 3)), ("minmax", 3.5, 5), ("none", 3, 1)],
)
def test_scalers_worked_by_hand_whole_or_pooled_from_shards(scaling, centre, spread):
    features = np.array(
        [[1, 0.1, np.nan], [2, 0.1, np.nan], [np.nan, 0.1, np.nan], [6, 0.1, np.nan]]
    )
    binary = np.zeros(3, bool)
    parts = [
        fit_scaler(part, binary, scaling) for part in (features[:2], features[2:3], features[3:])
    ]
    pooled = pool_scalers(Summary(*np.stack(parts, axis=1)), binary, scaling)
    for found in (fit_scaler(features, binary, scaling)[1:], pooled):
        np.testing.assert_allclose(found, [[centre, 0.1, 0], [spread, 0, 0]])
