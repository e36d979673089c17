import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

from pateraser_fl import (
    Encoder,
    InputError,
    Model,
    PatEraser,
    StoredFederation,
    load_model,
    score,
)
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without
from tests.encoders import Bends, Bent, Stubborn, with_encoder, with_model
from tests.folders import make_folder

COHORT = small_cohort()
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(("method", "forgets"), [(Bent(), True), (Stubborn(), False)])
def test_the_verdict_covers_the_encoder(method, forgets):
    federation = trained(COHORT, method=method)
    federation.erase("patient-0007")
    fresh = trained(without(COHORT, "patient-0007"), method=method).model
    assert (federation.model.sha256 == fresh.sha256) is forgets
    assert (federation.model.distance_to(fresh) == 0) is forgets


def test_an_update_holds_only_what_its_method_declares():
    federation = trained(COHORT, method=Bent())
    assert [list(one.reply.content["update"]) for one in federation.runtime.log] == [["knots"]] * 4


def test_sites_score_with_the_encoder():
    federation = trained(small_cohort(400, sites=["north"]), method=Bent(), test_share=0.3)
    model, rows = federation.model, (federation.training_rows(), federation.held_out_rows())
    assert (
        federation.evaluate_sites()["north"]
        == score(model, *rows, 2)
        != score(model.euclidean(), *rows, 2)
    )


@pytest.mark.parametrize(("method", "forgets"), [(Bent(), True), (Stubborn(), False)])
def test_a_stored_encoder_is_verified_exported_and_searched(tmp_path, method, forgets):
    settings, rest = (
        make_folder(tmp_path / "f", COHORT, method=method),
        without(COHORT, "patient-0007"),
    )
    with StoredFederation.open(tmp_path / "f") as federation:
        federation.erase("patient-0007")
    with StoredFederation.open(tmp_path / "f") as federation:
        assert federation.verify().ok is forgets
        assert (digest(federation) == retrained_digest(rest, settings)) is forgets
        federation.export(tmp_path / "model.npz")
        federation.opt_in("north", "south")
        (matches,) = federation.similar("patient-0000", k=5).matches
    points = load_model(tmp_path / "model.npz").transform(rest.features)
    distances = np.linalg.norm(points - points[0], axis=1)
    assert points.shape[1] == 8
    assert [match.patient.id for match in matches] == list(rest.ids[distances.argsort()[1:6]])
    gaps = np.square(points[0] - points[distances.argsort()[1]]).reshape(2, 4).sum(axis=0)
    expected = dict(zip(COHORT.schema.feature_names, gaps / gaps.sum(), strict=True))
    for one in matches[0].differences:
        assert one.share == pytest.approx(expected[one.column])


def test_the_estimator_transforms_with_the_encoder_and_has_no_components():
    metric = PatEraser(method=Bent()).fit(COHORT.features, COHORT.labels)
    assert metric.transform(COHORT.features).shape[1] == len(metric.get_feature_names_out()) == 8
    assert not hasattr(metric, "components_")
    with pytest.raises(InputError, match="encoder"):
        metric.get_mahalanobis_matrix()


@dataclass(frozen=True, eq=False)
class OwnTransform(Model):
    weights: np.ndarray = None

    def transform(self, features):
        return self.standardise(features) * self.weights


@dataclass(eq=False)
class Secretive(Encoder):
    gain = 1.0

    def transform(self, points):
        return np.hstack([points, points * self.gain])


def secretive():
    encoder = Secretive()
    encoder.gain = 3.0
    return encoder


@pytest.mark.parametrize(
    "method",
    [
        with_model(
            lambda model: OwnTransform(np.eye(4), model.centre, model.spread, weights=np.arange(4))
        ),
        with_encoder(secretive()),
        with_encoder(np.tanh),
        with_encoder(Bends(np.zeros(3))),
    ],
)
def test_state_outside_the_arrays_is_refused_with_advice(method):
    with pytest.raises(InputError, match=r"pateraser_fl\.Encoder"):
        trained(COHORT, method=method)


def test_a_subclass_that_changes_no_distance_is_still_a_model():
    class Named(Model):
        def title(self):
            return "mine"

    method = with_model(lambda model: Named(np.eye(4), model.centre, model.spread))
    assert trained(COHORT, method=method).model.title() == "mine"


def test_the_digest_tells_kinds_and_shapes_apart():
    class Other(Bends):
        pass

    model = Model(np.eye(8), np.zeros(4), np.ones(4), encoder=Bends(np.zeros(4)))
    encoders = (model.encoder, Other(np.zeros(4)), Bends(np.zeros((1, 4))), None)
    assert len({replace(model, encoder=encoder).sha256 for encoder in encoders}) == 4


def test_a_file_of_format_2_opens_once_its_encoder_is_defined():
    path = ROOT / "tests" / "storage" / "format-2" / "model.npz"
    assert load_model(path).transform(np.array([[1.0, 0, 0, 0]])).tolist() == [
        [1, 0, 0, 0, 1, 1, 2, 3]
    ]
    code = f"import pateraser_fl; pateraser_fl.load_model({str(path)!r})"
    stranger = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT
    )
    assert "'tests.encoders:Bends'; first import" in stranger.stderr
