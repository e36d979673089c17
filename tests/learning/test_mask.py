"""The mask: its sums against a loop, its bounds, and when its noise is the same and when it is new."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pateraser_fl import Curves, Exact, ShardId
from pateraser_fl.methods.exact import local as mask
from pateraser_fl.methods.exact.local import (
    Sums,
    masked,
    recovered_sums,
    row_outcomes,
    summed_rows,
    true_sums,
)
from tests.cohorts import shard_of, small_cohort

both_methods = pytest.mark.parametrize("method", [Exact(), Curves()], ids=["exact", "curves"])


def visits(classes=2, n=120):
    """A shard in which patients have up to three rows, and some have wild values."""
    cohort = small_cohort(n, sites=("north",), classes=classes)
    cohort.ids[: n // 2] = cohort.ids[: n // 2 : 3].repeat(3)
    cohort.features[::17, :3] = 1e9
    return shard_of(cohort)


def sums_of(method, rows, task):
    bounds = method.bounds(task)
    outcomes = row_outcomes(rows, task.scale, bounds)
    return true_sums(method.features(rows.features, task), outcomes, rows.keys, bounds)


def noise_of(method, shard, task):
    """What the mask added to Σ φφᵀ."""
    sent = recovered_sums(method.local_update(shard, task), method.bounds(task))
    return (sent.products - sums_of(method, shard.rows, task).products).ravel()


@pytest.mark.parametrize("classes", [2, 3])
def test_the_sums_equal_a_loop_over_rows(classes):
    shard, task = visits(classes)
    rows = shard.rows
    bounds = Exact().bounds(task)
    terms = []
    for phi, label, key in zip(
        task.standardise(rows.features), rows.labels, rows.keys, strict=True
    ):
        weight = min(1, bounds.length**2 / (phi @ phi)) / np.sum(rows.keys == key)
        u = (np.eye(classes)[label] - task.scale.shares)[classes == 2 :]
        psi = phi[:3] ** 2 - 1
        psi *= min(1, bounds.squares_length / np.linalg.norm(psi))
        parts = 1, u, phi, np.outer(phi, u), np.outer(phi, phi), psi, np.outer(psi, u)
        terms.append([weight * part for part in parts])
    for found, expected in zip(sums_of(Exact(), rows, task), zip(*terms, strict=True), strict=True):
        # The rows are rounded to 1/8192.
        assert_allclose(found, np.sum(expected, axis=0), atol=0.02)


def test_blocks_keep_a_patients_rows_together(monkeypatch):
    shard, task = visits()
    monkeypatch.setattr(mask, "_BLOCK_ROWS", 2)
    in_blocks, _ = summed_rows(shard.rows, task.scale, mask.grid_points, Exact().bounds(task))
    for found, whole in zip(in_blocks, sums_of(Exact(), shard.rows, task), strict=True):
        assert_allclose(found, whole, atol=1e-10)


@both_methods
@pytest.mark.parametrize("classes", [2, 3])
def test_no_patient_moves_a_sum_by_more_than_its_noise_at_level_1(method, classes):
    shard, task = visits(classes)
    rows = shard.rows
    deviations = method.bounds(task).noise
    largest = np.zeros(len(deviations))
    for key in np.unique(rows.keys):
        own = sums_of(method, rows.take(rows.keys == key), task)
        moved = Sums(*(part / deviation for part, deviation in zip(own, deviations, strict=True)))
        by_contrast = {
            name: np.linalg.norm(getattr(moved, name), axis=0).max()
            for name in ("cross", "cross_squares")
        }
        largest = np.maximum(largest, [*map(np.linalg.norm, moved._replace(**by_contrast))])
    assert largest.max() == pytest.approx(1)


def test_the_noise_has_the_stated_deviations():
    shard, task = visits()
    bounds = Exact().bounds(task)
    zeros = Sums(*(0 * part for part in sums_of(Exact(), shard.rows, task)))
    drawn = [masked(zeros, bounds, 2.0, b"%d" % number) for number in range(600)]
    stated = bounds.noise
    stated = stated._replace(products=stated.products * np.where(np.eye(4), 1, 0.5**0.5))
    for draws, deviation in zip(zip(*drawn, strict=True), stated, strict=True):
        assert_allclose(np.std(draws, axis=0) / deviation, 2, rtol=0.12)


def with_first(shard, name, value):
    array = getattr(shard.rows, name).copy()
    array.flat[0] = value(array.flat[0])
    return replace(shard, rows=replace(shard.rows, **{name: array}))


CHANGES = {
    "a patient leaves": lambda shard: replace(
        shard, rows=shard.rows.take(shard.rows.keys != shard.rows.keys[0])
    ),
    "a value": lambda shard: with_first(shard, "features", lambda value: value + 0.01),
    "a value goes missing": lambda shard: with_first(shard, "features", lambda value: np.nan),
    "a label": lambda shard: with_first(shard, "labels", lambda label: 1 - label),
    "an id": lambda shard: with_first(shard, "keys", lambda key: key - 1),
    "the shard": lambda shard: replace(shard, id=ShardId("north", 1)),
    "the level": lambda shard: replace(shard, mask_level=2.0),
    "the secret": lambda shard: replace(shard, secret=b"of this hospital"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_any_change_gives_unrelated_noise(change):
    shard, task = shard_of(small_cohort(sites=("north",)))
    before, again, after = (
        noise_of(Curves(), one, task) for one in (shard, shard, CHANGES[change](shard))
    )
    assert (before == again).all()
    assert abs(np.corrcoef(before, after)[0, 1]) < 0.3


@both_methods
def test_a_change_too_small_for_the_key_does_not_reach_the_sums(method):
    """Under the same noise, the slightest difference of two updates would show the whole row."""
    shard, task = shard_of(small_cohort(sites=("north",)))
    nudged = with_first(shard, "features", lambda value: value + 1e-9)
    first, second = (method.local_update(one, task).to_arrays() for one in (shard, nudged))
    assert all((first[name] == second[name]).all() for name in first)


@both_methods
def test_no_number_of_an_update_is_free_of_noise_but_the_vote_and_the_level(method):
    shard, task = visits(3)
    first, second = (
        method.local_update(replace(shard, secret=one), task).to_arrays() for one in (b"a", b"b")
    )
    assert {name for name in first if np.any(first[name] == second[name])} == {"votes", "mask"}
