"""`PatEraserClassifier`, and the vote behind it against a plain loop."""

import doctest
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from pateraser_fl import PatEraserClassifier, classifier, load_model
from pateraser_fl.outcomes import wilson_interval
from pateraser_fl.prediction.risks import enough_voters, predict_risks
from tests.cohorts import small_cohort, trained

COHORT = small_cohort(600)
X, Y, IDS = COHORT.features, COHORT.labels, COHORT.ids
NEW = small_cohort(40, seed=5).features


def test_the_example_in_its_docstring_runs():
    assert doctest.testmod(classifier) == (0, 5)


@pytest.mark.parametrize(
    ("class_rows", "voters"),
    [
        ([5000, 5000], 200),
        ([9000, 1000, 0], 333),
        ([250, 250], 50),
        ([80, 80], 20),
        ([999, 1], 125),
        ([3, 2], 1),
    ],
)
def test_a_rarer_outcome_gets_more_voters_within_bounds(class_rows, voters):
    assert enough_voters(np.array(class_rows)) == voters


@pytest.mark.parametrize("tied", [False, True])
def test_the_voters_are_the_nearest_rows_and_all_that_tie_with_them(tied):
    cohort = small_cohort(3000, classes=3)
    cohort = (
        replace(cohort, features=(cohort.features > [0.7, 50, 0, 0.5]) * 1.0) if tied else cohort
    )
    federation, queries = trained(cohort), cohort.features[:30]
    model, gallery = federation.model, federation.training_rows()
    risks = predict_risks(model, gallery, queries, cohort.schema)
    wanted = enough_voters(np.bincount(gallery.labels))
    for query, votes in zip(model.transform(queries), risks.votes, strict=True):
        distances = np.linalg.norm(model.transform(gallery.features) - query, axis=1)
        order, n = distances.argsort(), votes.sum()
        assert votes.tolist() == np.bincount(gallery.labels[order[:n]], minlength=3).tolist()
        assert n >= wanted
        assert distances[order[n - 1]] <= 1.03 * distances[order[wanted - 1]] + 1e-3
        assert distances[order[n]] > distances[order[n - 1]] + 1e-9


@pytest.mark.parametrize(("events", "total"), [(0, 10), (3, 50), (200, 200)])
def test_the_interval_is_wilsons(events, total):
    expected = binomtest(events, total).proportion_ci(method="wilson")
    assert wilson_interval(np.array(events), np.array(total)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("method", ["exact", "curves"])
def test_after_an_erasure_it_predicts_as_if_never_fitted_to_those_patients(method):
    fitted = PatEraserClassifier(2, method=method).fit(X, Y, IDS)
    before = fitted.predict_proba(NEW)
    fitted.erase(IDS[:25])
    fresh = PatEraserClassifier(2, method=method, schema=fitted.schema_).fit(
        X[25:], Y[25:], IDS[25:]
    )
    np.testing.assert_array_equal(fitted.predict_proba(NEW), fresh.predict_proba(NEW))
    assert not np.array_equal(before, fresh.predict_proba(NEW))


@pytest.mark.parametrize("names", [["well", "ill"], [10, 2], [True, False]])
def test_the_columns_follow_the_sorted_values_of_y(names):
    plain, named = (
        PatEraserClassifier().fit(X, Y),
        PatEraserClassifier().fit(X, pd.Series(np.array(names)[Y])),
    )
    assert named.classes_.tolist() == names[::-1]
    np.testing.assert_allclose(
        named.predict_proba(NEW)[:, ::-1], plain.predict_proba(NEW), atol=0.05
    )
    low, high = named.predict_interval(NEW)
    assert (
        (low <= named.predict_proba(NEW)) & (named.predict_proba(NEW) <= high) & (high - low < 0.35)
    ).all()


def test_rows_without_an_outcome_make_no_class():
    y = pd.Series(np.array(["no", "yes"])[Y]).mask(np.arange(len(Y)) < 3)
    with pytest.warns(UserWarning, match="3"):
        assert PatEraserClassifier().fit(X, y).classes_.tolist() == ["no", "yes"]


@pytest.mark.parametrize("names", [["a", "A"], ["1.1", "1.10"], ["NA", "EU"], ["-", "x"]])
def test_the_classes_are_exactly_the_values_of_y(names, tmp_path):
    y = np.array(names)[Y]
    fitted = PatEraserClassifier().fit(X, y)
    assert fitted.classes_.tolist() == sorted(names)
    assert fitted.score(X, y) > 0.7
    refitted = PatEraserClassifier(schema=fitted.schema_).fit(X, y)
    assert refitted.model_.sha256 == fitted.model_.sha256
    fitted.save(tmp_path / "model.npz")
    assert load_model(tmp_path).schema == fitted.schema_
