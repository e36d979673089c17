import doctest
import io
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from pateraser_fl import (
    Exact,
    InputError,
    PatEraser,
    PatEraserClassifier,
    Patient,
    ReadOptions,
    StopError,
    TrainingError,
    estimator,
    load_model,
)
from pateraser_fl.learning.determinism import patient_keys
from tests.cohorts import digest, small_cohort, trained
from tests.data.clinic import FEATURES, changed, clinic, read, text

COHORT = small_cohort()
X, Y, IDS, SITES = COHORT.features, COHORT.labels, COHORT.ids, COHORT.sites


def fitted(rows=slice(None), ids=IDS, **params):
    return PatEraser(**{"n_shards": 2, **params}).fit(X[rows], Y[rows], ids[rows], SITES[rows])


def refitted(metric, rows, ids=IDS):
    """A fresh fit on those rows, with what the set-up of `metric` fixed."""
    return fitted(rows, ids, schema=metric.schema_, mask_levels=metric.mask_levels_)


def frame_of(rows):
    frame = pd.read_csv(io.StringIO(text(rows)), dtype={"patient_id": str})
    return frame.drop(columns=["outcome", "patient_id"]), frame["outcome"], frame["patient_id"]


@parametrize_with_checks([PatEraser(), PatEraserClassifier()])
def test_it_passes_scikit_learns_checks(estimator, check):
    check(estimator)


def test_the_example_in_its_docstring_runs():
    assert doctest.testmod(estimator) == (0, 5)


def test_importing_the_package_does_not_import_scikit_learn():
    code = "import sys, pateraser_fl; pateraser_fl.load_model; sys.exit('sklearn' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_it_gives_the_federations_model():
    assert (
        fitted(random_state=3).model_.sha256
        == digest(trained(COHORT, seed=3))
        != fitted().model_.sha256
    )


def test_a_messy_frame_gives_the_model_of_the_clean_file(tmp_path):
    rows = changed(clinic(), "weight", lambda cell: cell or "?")
    rows = changed(rows, "sex", lambda cell: cell.swapcase() + "\t", only=1)
    frame, y, ids = frame_of(rows)
    with pytest.warns(UserWarning, match="'study' is left out: constant"):
        metric = PatEraser(2).fit(frame.assign(study="A"), y, ids)
    cohort = read(tmp_path, clinic()).cohort
    assert metric.schema_.feature_names == FEATURES
    assert metric.model_.sha256 == digest(trained(cohort))
    np.testing.assert_array_equal(
        metric.transform(frame.assign(study="A")), metric.model_.transform(cohort.features)
    )
    metric.save(tmp_path / "metric.npz")
    np.testing.assert_array_equal(
        load_model(tmp_path / "metric.npz").transform(frame),
        metric.model_.transform(cohort.features),
    )


def test_components_and_mahalanobis_matrix_describe_the_transform():
    metric = fitted()
    scaled, points = metric.model_.standardise(X), metric.transform(X)
    np.testing.assert_allclose(scaled @ metric.components_.T, points)
    gap = scaled[0] - scaled[1]
    assert gap @ metric.get_mahalanobis_matrix() @ gap == pytest.approx(
        np.sum((points[0] - points[1]) ** 2)
    )


def test_neighbours_and_score_agree_with_scikit_learn():
    metric = fitted(slice(150))
    points, queries = metric.transform(X[:150]), metric.transform(X[150:])
    plain = NearestNeighbors(n_neighbors=3).fit(points)
    for ours, theirs in (
        (metric.kneighbors(X[150:], 3), plain.kneighbors(queries)),
        (metric.kneighbors(None, 3), plain.kneighbors()),
    ):
        np.testing.assert_allclose(ours[0], theirs[0])
        np.testing.assert_array_equal(ours[1], theirs[1])
    votes = KNeighborsClassifier(12).fit(points, Y[:150]).predict_proba(queries)[:, 1]
    assert metric.score(X[150:], Y[150:]) == pytest.approx(roc_auc_score(Y[150:], votes))


def test_erasure_retrains_one_shard_and_equals_a_fresh_fit():
    ids = np.where(np.isin(np.arange(200), (8, 20)), IDS[4], IDS)
    metric = fitted(ids=ids)
    before, planned = metric.model_.sha256, metric.shards_of(IDS[4])
    assert metric.model_.sha256 == before
    receipt = metric.erase(IDS[4])
    assert list(receipt.shards) == planned
    assert len(planned) == 1
    assert (
        receipt.model_sha256
        == metric.model_.sha256
        == refitted(metric, ids != IDS[4], ids).model_.sha256
        != before
    )


def test_positions_stay_put_and_the_erased_are_not_found():
    metric = PatEraser().fit(X, Y)
    metric.erase([3, np.int64(5)], row_numbers=True)
    found = metric.kneighbors(X[:8], 198, return_distance=False)
    assert set(found[0]) == set(range(200)) - {3, 5}
    assert found[7, 0] == 7
    assert metric.kneighbors(X[7:8], 1, return_ids=True)[1].tolist() == [["7"]]
    with pytest.raises(InputError, match="from 1 to 198"):
        metric.kneighbors(X, 199)


def test_after_erasure_the_pickled_object_holds_nothing_of_the_patient():
    metric = fitted()
    metric.kneighbors(X)
    key = patient_keys([IDS[10]], 0, SITES[10])
    traces = [
        IDS[10].encode(),
        key.tobytes(),
        metric.model_.sha256.encode(),
        metric.model_.matrix[0].tobytes(),
    ]
    traces += [value.tobytes() for value in X[10, :3]]
    assert all(trace in pickle.dumps(metric) for trace in traces)
    metric.erase(IDS[10])
    assert not [trace for trace in traces if trace in pickle.dumps(metric)]
    copy = pickle.loads(pickle.dumps(metric))
    assert (
        copy.erase(IDS[11]).model_sha256
        == refitted(metric, ~np.isin(IDS, IDS[10:12])).model_.sha256
    )


def test_a_wrong_id_erases_nobody_and_a_second_erasure_is_no_success():
    metric = fitted()
    with pytest.raises(InputError, match="no patient 'nobody'"):
        metric.erase([IDS[0], "nobody"])
    assert metric.model_.sha256 == fitted().model_.sha256
    metric.erase(IDS[0])
    with pytest.raises(InputError, match="no patient"):
        metric.erase(IDS[0])


def test_an_id_at_two_sites_needs_its_site_unless_ids_are_shared():
    ids = np.arange(200) // 2
    with pytest.raises(InputError, match="more than one patient"):
        fitted(ids=ids).erase(7)
    assert [shard.site for shard in fitted(ids=ids).erase(Patient("south", 7)).shards] == ["south"]
    assert len(fitted(ids=ids, shared_ids=True).erase(7.0).shards) == 2


def test_the_fitted_schema_makes_a_refit_equal_when_inference_would_differ():
    odd = X.copy()
    odd[0, 3] = 2
    # Rare enough that a number's scale differs from a 0/1 column's.
    odd[1:, 3] *= np.arange(199) % 4 == 0
    metric = PatEraser().fit(odd, Y, IDS)
    metric.erase(IDS[0])
    same = PatEraser(metric.n_shards_, schema=metric.schema_).fit(odd[1:], Y[1:], IDS[1:])
    assert (
        same.model_.sha256
        == metric.model_.sha256
        != PatEraser().fit(odd[1:], Y[1:], IDS[1:]).model_.sha256
    )


def test_the_fitted_mask_levels_make_a_refit_equal_when_fewer_rows_would_choose_others():
    cohort = small_cohort(900)
    metric = PatEraser().fit(cohort.features, cohort.labels, cohort.ids)
    metric.erase(cohort.ids[:300])
    rest = cohort.features[300:], cohort.labels[300:], cohort.ids[300:]
    anew = PatEraser(metric.n_shards_, schema=metric.schema_).fit(*rest)
    same = PatEraser(metric.n_shards_, schema=metric.schema_, mask_levels=metric.mask_levels_).fit(
        *rest
    )
    assert metric.schema_.scale.is_complete
    assert anew.mask_levels_ != metric.mask_levels_
    assert same.model_.sha256 == metric.model_.sha256 != anew.model_.sha256


def test_it_masks_by_default():
    assert fitted().model_.sha256 == fitted(method_params={"mask": 1}).model_.sha256
    assert fitted().model_.sha256 != fitted(method_params={"mask": 0}).model_.sha256


def test_erasing_a_whole_class_succeeds_and_leaves_no_model():
    metric = fitted(method_params={"mask": 0})
    assert metric.erase(IDS[Y == 1]).model_sha256 is None
    with pytest.raises(TrainingError):
        metric.transform(X)
    assert "PatEraser" in metric._repr_html_()


def test_a_masked_model_that_has_lost_a_class_says_that_it_learned_nothing():
    metric = fitted()
    assert not metric.model_.notes
    metric.erase(IDS[Y == 1])
    assert "Euclidean" in metric.model_.notes[0]


@pytest.mark.parametrize("rows", [X, pd.DataFrame(X, index=range(5, 205))], ids=["array", "split"])
def test_erasing_by_position_stops_unless_it_is_asked_for(rows):
    metric = PatEraser().fit(rows, Y)
    before = metric.model_.sha256
    with pytest.raises(StopError, match="row_numbers=True"):
        metric.erase(7)
    assert metric.model_.sha256 == before != metric.erase(7, row_numbers=True).model_sha256


def test_positions_that_are_the_frames_index_cannot_be_mistaken():
    frame = pd.DataFrame(X, columns=list("abcd"))
    assert PatEraser().fit(frame, Y).erase(7).shards


def test_a_frame_stops_as_a_file_does_and_takes_the_answer():
    frame = pd.DataFrame(X, columns=list("abcd")).fillna(999)
    with pytest.raises(StopError, match=r"missing=\['b=999'\]"):
        PatEraser().fit(frame, Y)
    metric = PatEraser(options=ReadOptions(missing=["b=999"])).fit(frame, Y)
    np.testing.assert_array_equal(metric.transform(frame), PatEraser().fit(X, Y).transform(X))
    with pytest.raises(StopError, match="differ only in letter case"):
        PatEraser().fit(X, Y, [IDS[1].upper(), *IDS[1:]])


def test_rows_without_a_class_are_counted_and_keep_their_positions():
    with pytest.warns(UserWarning, match="Left out 1 of 200 rows"):
        metric = PatEraser().fit(X, np.r_[np.nan, Y[1:]])
    assert metric.kneighbors(X[5:6], 1, return_distance=False).item() == 5


def test_it_works_in_a_pipeline_under_grid_search():
    frame, y, ids = frame_of(clinic(120))
    search = GridSearchCV(
        make_pipeline(PatEraser(), KNeighborsClassifier()),
        {"pateraser__n_shards": [1, 2]},
        cv=GroupKFold(5),
        error_score="raise",
    ).fit(frame, y, groups=ids, pateraser__patient_ids=ids)
    assert len(search.best_estimator_[0].erase("007").shards) == 1
    alone = GridSearchCV(PatEraser(), {"n_shards": [1, 2]}, cv=2, error_score="raise").fit(
        X, Y, patient_ids=IDS
    )
    assert alone.best_score_ > 0.7


def test_method_settings_and_ranges_have_their_effect():
    named = fitted(method_params={"aggregation": "mean"}).model_.sha256
    assert named == fitted(method=Exact(aggregation="mean")).model_.sha256 != fitted().model_.sha256
    assert fitted(ranges={"x1": (0, 99)}).schema_.columns[1].range == (0, 99)
    assert fitted(n_shards={"north": 3}).n_shards_ == {"north": 3, "south": 1}
    assert fitted(mask_levels={"north": 3}).mask_levels_ == {"north": 3, "south": 1}
    assert fitted(method="paper").model_.sha256 != fitted().model_.sha256


@pytest.mark.parametrize(
    ("params", "given", "message"),
    [
        ({"n_shards": 0}, {}, "at least 1 shard"),
        ({"n_shards": 2.5}, {}, "n_shards must be"),
        ({"n_shards": 10**6}, {}, "over the limit"),
        ({"n_shards": {"nort": 2}}, {"sites": SITES}, "did you mean 'north'"),
        ({"mask_levels": 2}, {}, "mask_levels must be"),
        ({"mask_levels": {"north": 0}}, {"sites": SITES}, "must be above 0"),
        ({"mask_levels": {"nort": 2}}, {"sites": SITES}, "mask_levels names the site"),
        ({"method": "exakt"}, {}, "did you mean 'exact'"),
        ({}, {"y": X[:, 0]}, "continuous"),
        ({}, {"y": np.zeros(200)}, "one class"),
        ({}, {"patient_ids": IDS[:5]}, "one value a row"),
        ({}, {"sites": [None] * 200}, "sites has no value at position 0"),
        ({}, {"X": np.zeros((200, 2001))}, "limit of method exact is 2,000"),
    ],
)
def test_bad_input_is_refused_and_leaves_it_unfitted(params, given, message):
    metric = PatEraser(**params)
    with pytest.raises(InputError, match=message):
        metric.fit(**{"X": X, "y": Y, **given})
    with pytest.raises(NotFittedError):
        metric.erase(0)
