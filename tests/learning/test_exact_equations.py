"""Each equation of method exact against a plain loop or a case worked by hand."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pateraser_fl import Exact, Updates
from pateraser_fl.methods.exact import aggregation as discriminant
from pateraser_fl.methods.exact import local as mask
from pateraser_fl.methods.exact.aggregation import (
    evidence_metric,
    fixed_metric,
    pool,
    pooled_discriminant,
)
from pateraser_fl.methods.exact.local import local_update, recovered_sums
from tests.cohorts import cohort_of, shard_of, small_cohort

UNMASKED = Exact(mask=0)


@pytest.fixture
def unweighted(monkeypatch):
    """Every row counts in full."""
    monkeypatch.setattr(mask, "_SLACK", 100.0)


def logistic_cohort(n, slopes, offset=0.0, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(n, len(slopes)))
    return cohort_of(features, features @ slopes + offset > random.logistic(size=n))


def updates_of(cohort, n_shards, method=UNMASKED):
    shard, task = shard_of(cohort)
    parts = [shard.rows.take(np.arange(at, len(cohort), n_shards)) for at in range(n_shards)]
    return Updates.stack(
        [method.local_update(replace(shard, rows=rows), task) for rows in parts]
    ), task


def slopes_of(updates, task):
    return pooled_discriminant(pool(updates, UNMASKED.bounds(task)), np.arange(task.n_columns))


def test_the_scatter_is_that_of_similar_pairs_less_that_of_dissimilar_ones(unweighted):
    shard, task = shard_of(small_cohort(40, sites=("north",)))
    points = UNMASKED.features(shard.rows.features, task)
    labels = shard.rows.labels
    counts = np.bincount(labels)
    # Over all pairs of two classes, the mean outer product is δδᵀ plus both classes' covariances.
    between = 0.05 * counts.prod() / counts.sum()
    similar = np.zeros((4, 4))
    dissimilar = np.zeros((4, 4))
    for first, second in product(range(40), repeat=2):
        gap = np.outer(points[first] - points[second], points[first] - points[second]) / 2
        size = counts[labels[first]]
        if labels[first] == labels[second]:
            similar += gap * (size + between) / size**2
        else:
            dissimilar += gap * between / counts.prod()
    assert_allclose(UNMASKED.local_update(shard, task).scatter, similar - dissimilar, atol=1e-9)


@pytest.mark.parametrize("method", [UNMASKED, Exact(mask=20)], ids=["unmasked", "drowned"])
def test_the_local_metric_is_the_minimum_of_a_convex_objective(method):
    shard, task = shard_of(small_cohort(60, sites=("north",), classes=3))
    update = method.local_update(shard, task)
    hessian = update.scatter + update.ridge * np.eye(4)
    assert np.linalg.eigvalsh(hessian)[0] > 0
    if not method.mask:
        sums = mask.true_sums(
            method.features(shard.rows.features, task),
            mask.row_outcomes(shard.rows, task.scale, method.bounds(task)),
            shard.rows.keys,
            method.bounds(task),
        )
        assert_allclose(
            hessian @ update.metric,
            sums.cross - np.outer(sums.columns, sums.outcomes) / sums.patients,
        )


@pytest.mark.parametrize(("n", "classes"), [(5, 2), (300, 2), (300, 3)])
def test_an_update_holds_its_masked_sums_and_nothing_more(n, classes):
    shard, task = shard_of(small_cohort(n, sites=("north",), classes=classes))
    bounds = Exact().bounds(task)
    update = Exact().local_update(shard, task)
    again = local_update(recovered_sums(update, bounds), bounds, 1.0)
    for name, array in update.to_arrays().items():
        assert_allclose(again.to_arrays()[name], array, atol=1e-8)


def test_with_a_fixed_ridge_the_slopes_are_equation_14(monkeypatch, unweighted):
    monkeypatch.setattr(discriminant, "_STEPS", 0)
    monkeypatch.setattr(discriminant, "_PRECISION_A_FEATURE", 0)
    updates, task = updates_of(logistic_cohort(20_000, [1, -0.5, 0]), 4)
    hessians = updates.scatter + updates.ridge[:, None, None] * np.eye(3)
    counts = updates.class_counts.sum(axis=0)
    in_log_odds = counts.prod() / counts.sum() ** 2
    curvature = in_log_odds * updates.scatter.sum(axis=0) + discriminant._FIRST_RIDGE * np.eye(3)
    expected = np.linalg.solve(curvature, (hessians @ updates.metric).sum(axis=0))
    assert_allclose(slopes_of(updates, task).slopes, expected, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize(("n_shards", "method"), [(1, UNMASKED), (800, UNMASKED), (20, Exact())])
@pytest.mark.parametrize("offset", [0, -3])
def test_the_slopes_are_the_log_odds_that_made_the_labels(n_shards, method, offset):
    found = slopes_of(*updates_of(logistic_cohort(16_000, [1, -0.5, 0], offset), n_shards, method))
    assert found.clear
    assert found.slopes[:, 0] == pytest.approx([1, -0.5, 0], abs=0.15)


def test_the_evidence_shrinks_noise_and_lets_a_real_slope_go(monkeypatch):
    sent = updates_of(logistic_cohort(600, np.r_[1, np.zeros(100)]), 1)
    adapted = slopes_of(*sent).slopes
    monkeypatch.setattr(discriminant, "_STEPS", 0)
    fixed = slopes_of(*sent).slopes
    assert adapted[0] > fixed[0]
    assert np.linalg.norm(adapted[1:]) < 0.9 * np.linalg.norm(fixed[1:])


def test_opposite_shards_cancel():
    cohort = logistic_cohort(2000, [1, -0.5, 0])
    shard, task = shard_of(cohort)
    inverted = replace(shard, rows=replace(shard.rows, labels=1 - shard.rows.labels))
    found = slopes_of(
        Updates.stack([UNMASKED.local_update(one, task) for one in (shard, inverted)]), task
    )
    assert not found.clear
    assert_allclose(found.slopes, 0, atol=1e-9)


def test_a_shard_counts_as_far_as_its_patients_outweigh_its_mask():
    shard, task = shard_of(logistic_cohort(2000, [1, -0.5, 0]))
    large = Exact().local_update(shard, task)
    tiny = [
        Exact().local_update(replace(shard, rows=shard.rows.take(np.arange(at, at + 5))), task)
        for at in range(200)
    ]
    pooled = pool(Updates.stack([large, *tiny]), Exact().bounds(task))
    with_equal_weights = 201 * np.square(Exact().bounds(task).noise.cross) / (3000 / 4) ** 2
    assert pooled.difference_noise < with_equal_weights / 2


def test_contrast_by_evidence_worked_by_hand():
    matrix = evidence_metric(np.array([[1.0], [0], [0]]), np.array([0, 0.1, 0]), chance=0.02)
    weights = np.array([2, 0.3, 0]) + 0.01 + 0.04
    assert_allclose(matrix @ matrix, np.diag(weights / weights.mean()), atol=1e-12)


def test_contrast_weakens_as_chance_grows_and_where_every_column_curves():
    directions = np.array([[1.0], [0.5], [0], [0]])
    strong = np.linalg.cond(evidence_metric(directions, np.zeros(4), 0.001))
    assert np.linalg.cond(evidence_metric(directions, np.zeros(4), 2)) < 1.3 < 5 < strong
    assert np.linalg.cond(evidence_metric(directions, np.full(4, 0.1), 0.001)) < 1.3


@pytest.mark.parametrize("size", [1e-3, 10])
def test_fixed_contrast_doubles_the_best_direction_whatever_its_size(size):
    directions = size * np.array([[3.0], [4], [0]])
    assert np.linalg.cond(fixed_metric(directions, "fixed")) == pytest.approx(2)
    assert np.linalg.cond(fixed_metric(directions, "off")) > 30
    assert_allclose(fixed_metric(0 * directions, "fixed"), np.eye(3))
