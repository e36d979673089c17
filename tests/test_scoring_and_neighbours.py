import sys
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from pateraser_fl import Model, Rows
from pateraser_fl.neighbours import Tree, nearest
from pateraser_fl.scoring import auroc, score
from tests.cohorts import small_cohort, trained

ON_A_LINE = Model(np.eye(1), np.zeros(1), np.ones(1), clip=np.inf)


def line(places, labels, keys):
    keys = np.array(keys, np.uint64)
    names = keys.astype(str).astype(object)
    return Rows.ordered(np.array(places, float)[:, None], np.array(labels), names, names, keys)


def test_six_points_worked_by_hand():
    # Nearest classes, self aside:  0: 0 1   1: 0 1   3: 0 0   7: 1 1   10: 1 0   12: 1 0
    rows = line([0, 1, 3, 7, 10, 12], [0, 0, 1, 0, 1, 1], range(6))
    scores = score(ON_A_LINE, rows, rows, 2)
    assert scores.recall_at_1 == pytest.approx(4 / 6)
    assert scores.recall_at_2 == pytest.approx(4 / 6)
    assert scores.precision_at_10 == pytest.approx(2 / 5)
    # Two voters: the positives get 0, 1, 1 votes and the negatives 1, 1, 2.
    assert scores.auroc == pytest.approx(2 / 9)


def test_recall_at_2_counts_the_second_neighbour():
    scores = score(ON_A_LINE, line([1, 2, 3], [0, 1, 0], [1, 2, 3]), line([0], [1], [9]), 2)
    assert (scores.recall_at_1, scores.recall_at_2, scores.auroc) == (0, 1, None)


def test_a_query_never_finds_any_row_of_its_own_patient():
    gallery = line([0, 0.1, 5], [1, 1, 0], [7, 7, 8])
    assert score(ON_A_LINE, gallery, line([0], [1], [7]), 2).recall_at_1 == 0


@given(st.integers(0, 999), st.integers(1, 400), st.integers(1, 60), st.sampled_from([2, 5, 1000]))
def test_search_equals_a_plain_loop_with_ties_in_order(seed, n, k, levels):
    random = np.random.default_rng(seed)
    gallery, queries = (random.integers(levels, size=(size, 3)) / 4 for size in (n, 25))
    positions, distances = nearest(gallery, queries, k)
    for query, found, far in zip(queries, positions, distances, strict=True):
        squared = ((gallery - query) ** 2).sum(axis=1)
        expected = np.argsort(squared, kind="stable")[:k]
        assert found.tolist() == [*expected, *[-1] * (k - len(expected))]
        np.testing.assert_allclose(far[: len(expected)], np.sqrt(squared[expected]))


@pytest.mark.parametrize("kind", ["yes-no", "one-direction", "outliers", "copies"])
def test_the_tree_rules_out_no_row_that_a_full_search_finds(kind):
    random = np.random.default_rng(1)
    points = {
        "yes-no": (random.random((6100, 12)) < 0.2) * 2.0,
        "one-direction": random.normal(size=(6100, 6)) * [30, 1, 1, 0.1, 0.1, 0] + 500,
        "outliers": random.standard_cauchy(size=(6100, 3)) ** 3,
        "copies": random.integers(2, size=(6100, 2)) * 1.0,
    }[kind]
    gallery, queries, keys = (
        points[:6000],
        points[5950:],
        np.arange(6100, dtype=np.uint64) // np.uint64(3),
    )
    positions, _ = nearest(gallery, queries, 40, patients=(keys[:6000], keys[5950:]))
    unit = Tree(gallery, np.arange(6000)).unit
    squared = (((gallery - queries[:, None]) / unit) ** 2).sum(axis=2).round(9)
    squared[keys[5950:, None] == keys[:6000]] = np.inf
    np.testing.assert_array_equal(positions, squared.argsort(axis=1, kind="stable")[:, :40])


def test_search_finds_the_neighbours_that_faiss_does():
    if sys.platform == "darwin":
        pytest.skip(
            "faiss and scikit-learn each bring an OpenMP runtime, and the two clash on macOS"
        )
    faiss = pytest.importorskip("faiss")
    gallery, queries = np.split(
        np.random.default_rng(0).normal(size=(5050, 8)).astype(np.float32), [5000]
    )
    found, _ = nearest(gallery.astype(float), queries.astype(float), 10)
    np.testing.assert_array_equal(found, faiss.knn(queries, gallery, 10)[1])


def test_search_separates_rows_that_single_precision_cannot():
    gallery = 1000 + np.arange(300)[::-1, None] * np.full((1, 2), 0.05)
    assert nearest(gallery, np.full((30, 2), 1000.0), 3)[0][0].tolist() == [299, 298, 297]


def test_search_builds_no_matrix_of_queries_by_rows():
    random = np.random.default_rng(0)
    gallery, queries = random.normal(size=(20_000, 4)), random.normal(size=(4_000, 4))
    tracemalloc.start()
    nearest(gallery, queries, 10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(gallery) * len(queries) * 4 / 20


@given(st.integers(0, 999))
def test_auroc_equals_scikit_learns(seed):
    random = np.random.default_rng(seed)
    votes, positive = random.integers(8, size=60), np.arange(60) < random.integers(1, 59)
    assert auroc(votes, positive) == pytest.approx(roc_auc_score(positive, votes))


def test_with_three_classes_auroc_is_the_mean_of_one_against_the_rest():
    federation = trained(small_cohort(500, classes=3), test_share=0.2)
    model, gallery, queries = (
        federation.model,
        federation.training_rows(),
        federation.held_out_rows(),
    )
    gaps = model.transform(queries.features)[:, None] - model.transform(gallery.features)
    voters = gallery.labels[np.argsort((gaps**2).sum(axis=2))[:, : int(len(gallery) ** 0.5)]]
    shares = np.column_stack([(voters == c).mean(axis=1) for c in range(3)])
    expected = roc_auc_score(queries.labels, shares, multi_class="ovr")
    assert score(model, gallery, queries, 3).auroc == pytest.approx(expected)


def test_tied_distances_give_the_same_model_and_scores_in_any_row_order():
    cohort = small_cohort(600)
    cohort.features[:] = cohort.features > [0.7, 50, 0, 0.5]
    results = []
    for order in (np.argsort(cohort.labels), np.random.default_rng(0).permutation(600)):
        one = trained(cohort.take(order), test_share=0.2)
        results.append(
            (one.model.sha256, score(one.model, one.training_rows(), one.held_out_rows(), 2))
        )
    assert results[0] == results[1]
