"""Method curves: what it learns, its curves in clinical units, and awkward tables."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from pateraser_fl import InputError, load_model
from pateraser_fl.learning.curves import KNOTS, column_curves, expand
from pateraser_fl.methods.curves import Curves, WaveBasis, curves_matrix
from pateraser_fl.methods.exact.aggregation import Discriminant
from pateraser_fl.methods.exact.method import UNCLEAR, Exact
from pateraser_fl.methods.registry import load_method
from pateraser_fl.model_file import save_model
from tests.cohorts import cohort_of, digest, retrained_digest, small_cohort, trained, without
from tests.methods.test_exact_method import degenerate_tables, gain, normal


def ward():
    """Risk rises at both ends of a pulse, with smoking, and where a laboratory value is missing."""
    random = np.random.default_rng(0)
    pulse, lab, smoker = (
        random.normal(size=4000),
        random.normal(size=4000),
        random.random(4000) < 0.4,
    )
    unmeasured = random.random(4000) < 0.2
    labels = np.abs(pulse) + unmeasured + 0.5 * smoker - 1.2 > random.logistic(size=4000)
    return cohort_of(
        np.c_[80 + 15 * pulse, np.where(unmeasured, np.nan, lab), smoker], labels, binary=[2]
    )


def test_the_curves_are_the_log_odds_that_made_the_labels_in_the_columns_own_units():
    federation = trained(ward(), method=Curves(), shards={"site": 2}, mask_levels={"site": 2.0})
    pulse, lab, smoker = column_curves(federation.model)
    at = np.interp([55, 80, 105], pulse.values, pulse.effects[:, 0])
    assert at == pytest.approx([25 / 15, 0, 25 / 15], abs=0.35)
    assert lab.missing[0] == pytest.approx(1, abs=0.25)
    assert np.abs(lab.effects[1:-1]).max() < 0.3
    assert smoker.values.tolist() == [0, 1]
    assert np.diff(smoker.effects[:, 0]) == pytest.approx(0.5, abs=0.15)
    assert pulse.missing is smoker.missing is None


def test_a_patients_first_coordinate_is_the_sum_of_the_curves():
    cohort = ward()
    model, total = trained(cohort, method=Curves()).model, 0
    for curve in column_curves(model):
        values = cohort.features[:, curve.column]
        drawn = np.interp(values, curve.values, curve.effects[:, 0])
        total += (
            drawn if curve.missing is None else np.where(np.isnan(values), curve.missing, drawn)
        )
    first = model.transform(cohort.features)[:, 0]
    assert_allclose(first / first.std(), total / total.std(), atol=1e-9)


def test_a_linear_model_has_no_curves():
    assert column_curves(trained(small_cohort()).model) == []


def test_it_beats_exact_where_risk_bends_in_every_column():
    features = normal(2500, 10)
    cohort = cohort_of(features, np.square(features).sum(axis=1) > 9.3)
    assert gain(cohort, Curves(mask=0)) > gain(cohort, Exact(mask=0)) + 3
    assert gain(cohort, Curves()) > gain(cohort, Exact()) + 2


def test_slopes_on_the_waves_and_on_the_hinges_give_the_same_curves():
    basis = WaveBasis(np.array([True, False, True]))
    points = normal(50, 3).clip(-3, 3)
    points[::7, 0] = np.nan
    slopes = normal(len(basis.groups()), 2)
    on_hinges = expand(points, basis.numbers, KNOTS) @ basis.hinge_slopes(
        slopes, np.ones(len(slopes), bool)
    )
    assert_allclose(np.ptp(basis.features(points) @ slopes - on_hinges, axis=0), 0, atol=1e-12)


def test_labels_by_chance_are_noted():
    cohort = cohort_of(normal(1000, 5), np.arange(1000) % 2)
    assert trained(cohort, method=Curves()).model.notes == (UNCLEAR,)


@pytest.mark.parametrize("case", degenerate_tables())
def test_a_degenerate_table_gives_finite_points_that_keep_every_column(case):
    cohort = degenerate_tables()[case]
    model = trained(cohort, method=Curves()).model
    n_columns = len(model.spread)
    assert np.isfinite(model.transform(cohort.features)).all()
    assert np.linalg.matrix_rank(model.matrix[:n_columns]) == n_columns
    assert [curve.column for curve in column_curves(model)] == list(range(n_columns))


def test_many_classes_add_no_more_coordinates_than_a_column_has_functions_and_lose_no_distance():
    columns = np.r_[0, 1, 2, [0, 2] * 6]
    slopes = normal(len(columns), 20)
    matrix = curves_matrix(
        Discriminant(slopes, np.full(20, 0.05), 0.01, True),
        np.array([True, False, True]),
        np.zeros(3),
    )
    assert matrix.shape == (15, 20 + 7 + 1 + 7)
    ratio = (matrix @ matrix.T) / (slopes @ slopes.T)
    alike, hinge = columns[:, None] == columns, ~np.diag(np.arange(15) < 3)
    assert_allclose(ratio[~alike], ratio[0, 1])
    assert_allclose(ratio[alike & hinge], 1.6 * ratio[0, 1])


def test_a_wide_table_gets_fewer_waves():
    assert [len(WaveBasis(np.ones(width, bool)).groups()) // width for width in (50, 500)] == [5, 3]


def test_the_saved_model_gives_the_same_points_for_missing_values(tmp_path):
    cohort = ward()
    model = trained(cohort, method=Curves()).model
    save_model(tmp_path / "model.npz", model, cohort.schema)
    loaded = load_model(tmp_path / "model.npz").model
    assert (loaded.transform(cohort.features) == model.transform(cohort.features)).all()
    missing = np.where([False, True, False], np.nan, model.centre)
    assert loaded.transform(missing[None]).any()


@pytest.mark.parametrize("change", [{"aggregation": "mean"}, {"min_class_patients": 20}], ids=str)
def test_a_setting_changes_the_model_and_keeps_erasure_equal_to_retraining(change):
    cohort = small_cohort(240, classes=3)
    federation = trained(cohort, method=replace(Curves(), **change))
    assert digest(federation) != digest(trained(cohort, method=Curves()))
    federation.erase("patient-0003")
    assert digest(federation) == retrained_digest(
        without(cohort, "patient-0003"), federation.settings
    )


@pytest.mark.parametrize("options", [{"contrast": "off"}, {"contrast": "fixed"}], ids=str)
def test_a_setting_that_only_exact_can_honour_is_refused_by_name(options):
    with pytest.raises(InputError, match=next(iter(options))):
        load_method("curves", options)
