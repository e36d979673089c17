import numpy as np
import pytest
from numpy.testing import assert_allclose

from pateraser_fl.learning.scaling import local_scaling, pooled_scaling

NAN = np.nan


def summary(values, binary=False):
    return [
        float(part[0])
        for part in local_scaling(np.array(values, float)[:, None], np.array([binary]))
    ]


def pooled(shards, binary=False):
    """Each shard as (observed, centre, spread)."""
    return [
        float(part[0])
        for part in pooled_scaling(*np.array(shards, float).T[..., None], np.array([binary]))
    ]


@pytest.mark.parametrize("missing", [0, 0.2])
def test_local_scaling_equals_a_loop_over_columns(missing):
    random, binary = np.random.default_rng(0), np.array([False, True, False, True, False])
    features = random.standard_t(2, size=(3000, 5)) * [1, 1, 1e4, 1, 1e-3] + 1
    features[:, binary] = features[:, binary] > 0
    features[:, :3][random.random((3000, 3)) < missing] = NAN
    before, expected = features.copy(), []
    for column, coded in zip(features.T, binary, strict=True):
        values = column[~np.isnan(column)]
        clipped = values.clip(*np.percentile(values, [2.5, 97.5]))
        expected.append(
            (len(values), *((values.mean(), 0.5) if coded else (clipped.mean(), clipped.std())))
        )
    assert_allclose(np.transpose(local_scaling(features, binary)), expected, rtol=1e-12)
    assert_allclose(features, before, rtol=0)


@pytest.mark.parametrize(
    ("values", "binary", "expected"),
    [
        ([0.1] * 7, False, [7, 0.1, 0]),
        ([1, 1, NAN], True, [2, 1, 0]),
        ([NAN, NAN], False, [0, 0, 0]),
        ([NAN, NAN], True, [0, 0, 0]),
        ([], False, [0, 0, 0]),
    ],
)
def test_a_constant_or_empty_column_has_no_spread(values, binary, expected):
    assert summary(values, binary) == expected


def test_a_rare_value_is_not_clipped_away():
    assert summary([0] * 99 + [10]) == pytest.approx([100, 0.1, np.sqrt(0.99)])


@pytest.mark.parametrize("size", [1.7e308, 1e-310])
def test_the_largest_and_smallest_numbers_keep_their_spread(size):
    assert summary([-size, size] * 4) == pytest.approx([8, 0, size], rel=1e-9, abs=0)


def test_the_pooled_scaling_worked_by_hand():
    # The lower median of the centres is 10; the reaches are 5, 1 and 10.
    assert pooled([(10, 7, 4), (10, 10, 1), (15, 16, 8)]) == [10, 5]


def test_one_site_in_wrong_units_does_not_move_the_pooled_scaling():
    assert pooled([(100, 5, 1), (100, 5, 1), (90, 5000, 1000)]) == [5, 1]


def test_a_column_that_is_constant_in_each_shard_counts_if_the_shards_differ():
    assert pooled([(9, 2, 0), (5, 6, 0), (0, 0, 0)]) == [2, 4]
    assert pooled([(9, 2, 0), (5, 2, 0), (0, 0, 0)]) == [2, 0]
    assert pooled([(6, 1, 0), (2, 0, 0)], binary=True) == [0.75, 0.5]
    assert pooled([(6, 1, 0), (2, 1, 0), (0, 0, 0)], binary=True) == [1, 0]
