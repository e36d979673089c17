"""Method exact as a whole: degenerate tables, what it learns, and each setting."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pateraser_fl.errors import InputError, TrainingError
from pateraser_fl.learning.update import Update, Updates
from pateraser_fl.methods.curves import Curves
from pateraser_fl.methods.exact.method import DROWNED, UNCLEAR, Exact
from pateraser_fl.methods.registry import load_method
from simulations.experiment.measures import score_federation
from tests.cohorts import (
    cohort_of,
    digest,
    retrained_digest,
    shard_of,
    small_cohort,
    trained,
    without,
)

UNMASKED = Exact(mask=0)


def normal(n, d):
    return np.random.default_rng(0).normal(size=(n, d))


def gain(cohort, method, shards=5):
    scores = score_federation(
        trained(cohort, method=method, shards_per_site=shards, test_share=0.3)
    )
    return 100 * (scores.learned.auroc - scores.euclidean.auroc)


def degenerate_tables():
    base = normal(60, 3)
    labels, one_hot = base[:, 0] > 0, np.eye(3)[base.argmax(axis=1)]
    return {
        "constant column": cohort_of(np.c_[base, np.full(60, 0.1)], labels),
        "empty column": cohort_of(np.c_[base, np.full(60, np.nan)], labels),
        "duplicated column": cohort_of(np.c_[base, base[:, 0]], labels),
        "full one-hot coding": cohort_of(one_hot, labels, binary=range(3)),
        "fewer rows than columns": cohort_of(normal(20, 50), labels[:20]),
        "one column": cohort_of(base[:, :1], labels),
        "the label as a column": cohort_of(np.c_[base, labels], labels, binary=[3]),
        "more classes than columns": cohort_of(base[:, :2], np.arange(60) % 6),
        "one positive": cohort_of(base, np.arange(60) == 0),
        "values near overflow": cohort_of(np.c_[base, np.sign(base[:, 1]) * 1.7e308], labels),
    }


@pytest.mark.parametrize("method", [Exact(), UNMASKED], ids=["default", "unmasked"])
@pytest.mark.parametrize("case", degenerate_tables())
def test_a_degenerate_table_gives_a_finite_metric_that_keeps_every_column(case, method):
    cohort = degenerate_tables()[case]
    model = trained(cohort, method=method).model
    assert np.isfinite(model.transform(cohort.features)).all()
    assert_allclose(model.matrix, model.matrix.T, atol=1e-12)
    assert np.linalg.eigvalsh(model.matrix)[0] > 0


def test_training_says_why_it_has_no_model():
    apart = small_cohort()
    with pytest.raises(TrainingError, match="No shard holds"):
        trained(replace(apart, labels=(apart.sites == "north").astype(int)), method=UNMASKED)


def test_classes_that_do_not_differ_give_euclidean_distance_and_a_note():
    cohort = cohort_of(np.tile(normal(100, 3), (2, 1)), np.arange(200) < 100)
    model = trained(cohort, shards_per_site=1, method=UNMASKED).model
    assert_allclose(model.matrix, np.eye(3), atol=1e-12)
    assert model.notes == (UNCLEAR,)


def test_shards_that_drown_in_their_masks_fall_back_to_euclidean_and_say_why():
    features = normal(1000, 61)
    cohort = cohort_of(features[:, :60], features[:, 0] + 2 * features[:, 60] > 0)
    model = trained(cohort, shards_per_site=100).model
    assert model.notes == (DROWNED,)
    assert np.linalg.cond(model.matrix) < 2
    assert trained(cohort, shards_per_site=100, method=UNMASKED).model.notes == ()


def test_a_shard_of_one_class_has_no_vote_and_does_not_move_the_matrix():
    cohort = small_cohort(sites=("north",))
    mixed, task = shard_of(cohort)
    plain = replace(mixed, rows=mixed.rows.take(mixed.rows.labels == 0))
    voter, other = (UNMASKED.local_update(one, task) for one in (mixed, plain))
    alone, both = (
        UNMASKED.aggregate(Updates.stack(some), task) for some in ([voter], [voter, other])
    )
    assert not other.votes
    assert_allclose(both.matrix, alone.matrix, atol=1e-12)


@pytest.mark.parametrize("name", ["metric", "curvature"])
def test_an_update_that_no_rows_could_give_is_a_training_error(name):
    shard, task = shard_of(small_cohort(sites=("north",)))
    arrays = Exact().local_update(shard, task).to_arrays()
    wrong = Update.from_arrays(arrays | {name: 1e300 * arrays[name]})
    with pytest.raises(TrainingError, match="no rows could give"):
        Exact().aggregate(Updates.stack([wrong]), task)


@pytest.mark.parametrize("method", [Exact(), Curves()], ids=["exact", "curves"])
def test_each_array_of_the_update_can_change_the_model(method):
    features = normal(4000, 3)
    cohort = cohort_of(features, features[:, 0] + features[:, 1] ** 2 > 1)
    cohort.features[::3, 2] = np.nan
    federation = trained(cohort, method=method)
    task = federation.coordinator.task
    first, second = federation.coordinator.state.updates.values()
    arrays = first.to_arrays()
    for name in method.update_shapes(task):
        changed = Update.from_arrays(
            arrays | {name: (0 if name == "votes" else -0.5) * arrays[name]}
        )
        matrix = method.aggregate(Updates.stack([changed, second]), task).matrix
        assert np.abs(matrix - federation.model.matrix).max() > 1e-6, name


@pytest.mark.parametrize("classes", [2, 3])
def test_one_column_that_matters_among_noise_beats_euclidean(classes):
    features = normal(1500, 21)
    labels = np.digitize(features[:, 0] + features[:, 20] / 2, [-0.5, 0.5][: classes - 1])
    assert gain(cohort_of(features[:, :20], labels), Exact()) > 1.5


def test_a_very_rare_third_class_does_not_drown_the_other_two():
    features = normal(2000, 21)
    labels = np.where(np.arange(2000) < 3, 2, features[:, 0] + features[:, 20] > 0)
    weights = trained(
        cohort_of(features[:, :20], labels), shards_per_site=1
    ).model.mahalanobis.diagonal()
    assert weights[0] > 5 * np.median(weights)


@pytest.mark.slow
def test_many_tiny_unmasked_shards_learn_and_better_by_gradient_than_by_the_mean():
    features = normal(4000, 62)
    # Only the pooled covariance can part these two.
    features[:, 1] = features[:, 0] + features[:, 1] / 3
    cohort = cohort_of(
        features[:, :60], features[:, 0] - features[:, 1] + features[:, 60] / 2 > 0.3
    )
    by_gradient, by_mean = (
        gain(cohort, one, 200) for one in (UNMASKED, Exact(mask=0, aggregation="mean"))
    )
    assert by_gradient > max(by_mean, 0) + 3


def test_as_many_columns_as_patients_do_not_lose_to_euclidean():
    features = normal(400, 280)
    features[:, :8] += features[:, 8:9]
    assert gain(cohort_of(features, features[:, 8] + features[:, 9] > 0), UNMASKED, 1) > 0


def test_labels_by_chance_leave_the_metric_near_euclidean_and_say_so():
    model = trained(cohort_of(normal(2000, 20), np.arange(2000) % 2), shards_per_site=2).model
    assert model.notes == (UNCLEAR,)
    assert np.linalg.cond(model.matrix) < 2
    assert trained(small_cohort()).model.notes == ()


def test_curvature_finds_what_class_means_miss():
    features = normal(1500, 15)
    labels = np.abs(features[:, 0]) > 0.7
    cohort = cohort_of(features, labels)
    assert gain(cohort, Exact()) > max(gain(cohort, Exact(curvature=False)), 0) + 3


def test_risk_at_both_ends_of_every_column_keeps_the_metric_near_euclidean():
    features = normal(3000, 10)
    risk = 2 * (np.square(features).sum(axis=1) - 10) / np.sqrt(20) + 1.5 * features[:, 0]
    cohort = cohort_of(features, risk > np.random.default_rng(1).logistic(size=3000))
    assert gain(cohort, Exact()) > -0.5
    assert gain(cohort, Exact(curvature=False)) < -2


def test_training_builds_no_array_of_all_pairs():
    cohort = small_cohort(20_000, sites=("north",))
    shard, task = shard_of(replace(cohort, ids=np.repeat(cohort.ids[:10_000], 2)))
    tracemalloc.start()
    try:
        Exact().local_update(shard, task)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 20_000**2 / 10


@pytest.mark.parametrize(
    ("base", "change"),
    [
        ({}, {"mask": "0"}),
        ({}, {"mask": "2.5"}),
        ({}, {"aggregation": "mean"}),
        ({}, {"contrast": "fixed"}),
        ({}, {"contrast": "off"}),
        ({}, {"curvature": "false"}),
        ({"mask": "0"}, {"aggregation": "mean"}),
    ],
    ids=str,
)
def test_each_setting_changes_the_model_and_keeps_erasure_equal_to_retraining(base, change):
    features = normal(600, 3)
    cohort = cohort_of(features, features[:, 0] + features[:, 1] ** 2 > 1)
    federation = trained(cohort, method=load_method("exact", base | change))
    before = digest(federation)
    assert before != digest(trained(cohort, method=load_method("exact", base)))
    federation.erase("p3")
    assert (
        before != digest(federation) == retrained_digest(without(cohort, "p3"), federation.settings)
    )


@pytest.mark.parametrize("kind", [Exact, Curves])
def test_the_mean_of_a_class_under_min_class_patients_is_withheld(kind):
    shard, task = shard_of(cohort_of(normal(60, 3), np.r_[2, np.arange(59) % 2]))
    for least, sent in ((1, True), (2, False)):
        update = kind(mask=0, min_class_patients=least).local_update(shard, task)
        assert update.metric[:, 2].any() == update.extra["curvature"][3].any() == sent
        assert update.votes


def test_the_vote_goes_by_the_noisy_counts():
    shard, task = shard_of(cohort_of(normal(60, 3), np.arange(60) < 10))
    method = Exact(min_class_patients=10)
    updates = [
        method.local_update(replace(shard, secret=bytes([number])), task) for number in range(20)
    ]
    assert {update.votes for update in updates} == {True, False}
    assert all(update.votes == (update.class_counts[1] > 9) for update in updates)


def test_min_class_patients_counts_patients_and_not_rows():
    cohort = cohort_of(normal(40, 2), np.arange(40) < 3)
    cohort.ids[:3] = "p0"
    assert trained(cohort, method=UNMASKED).model is not None
    with pytest.raises(TrainingError, match="min_class_patients=2"):
        trained(cohort, method=Exact(mask=0, min_class_patients=2))


@pytest.mark.parametrize(
    "options",
    [
        {"min_class_patients": 0},
        {"mask": -1},
        {"aggregation": "median"},
        {"contrast": "high"},
    ],
    ids=str,
)
def test_a_bad_setting_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Exact(**options)
