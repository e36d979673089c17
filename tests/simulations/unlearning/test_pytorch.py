"""The built-in CNN, and a user's PyTorch module as a learner."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest

from pateraser_fl import InputError, load_method, load_model, save_model
from pateraser_fl.data.images import array_cohort
from simulations import compare
from simulations.cohorts.datasets import load_dataset
from simulations.experiment import compare as compare_in_python
from simulations.unlearning import METHODS
from simulations.unlearning.fedavg import FedAvg
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

torch = pytest.importorskip("torch")

from simulations.unlearning import pytorch  # noqa: E402
from tests.simulations.unlearning import nets  # noqa: E402

pytestmark = pytest.mark.slow

NETS = "tests.simulations.unlearning.nets:"
ROOT = Path(__file__).parents[3]
COHORT = small_cohort(90, classes=3)
IMAGES = array_cohort(np.random.default_rng(0).random((60, 2, 6, 5)), np.arange(60) % 3)


@pytest.fixture
def forget_modules():
    """As in a new process, which has built no module yet."""
    yield pytorch.torch_learner.cache_clear
    pytorch.torch_learner.cache_clear()


@pytest.mark.parametrize(
    ("learner", "cohort", "has_buffers"),
    [
        (NETS + "regularised", COHORT, True),
        (NETS + "spectral", COHORT, True),
        (NETS + "RemembersInABuffer", COHORT, True),
        (NETS + "lazy", COHORT, False),
        (NETS + "Images", IMAGES, True),
        ("cnn", IMAGES, False),
    ],
)
def test_a_module_equals_its_retraining_and_its_file_gives_its_points(
    learner, cohort, has_buffers, tmp_path, forget_modules
):
    before = torch.get_rng_state()
    method = FedAvg(learner=learner, rounds=2, momentum=0.9, head="softmax")
    federation = trained(cohort, method=method, simulated=True)
    assert torch.equal(before, torch.get_rng_state())
    start, *_, end = (model.encoder for model in federation.erase(cohort.ids[3]).models)
    assert (start.parameters != end.parameters).any()
    assert (start.buffers != end.buffers).any() == has_buffers
    points = federation.model.transform(cohort.features)
    save_model(tmp_path / "model.npz", federation.model, cohort.schema)

    forget_modules()
    torch.manual_seed(5)
    rest = without(cohort, cohort.ids[3])
    assert digest(federation) == retrained_digest(rest, federation.settings)
    assert np.array_equal(load_model(tmp_path).model.transform(cohort.features), points)


def test_batch_normalisation_learns_the_clients_mean_statistics_which_are_in_the_digest():
    method = FedAvg(learner=NETS + "RemembersInABuffer", rounds=1, epochs=1)
    federation = trained(COHORT, method=method, shards_per_site=1)
    model = federation.model
    mean = model.standardise(COHORT.features).mean(axis=0)
    np.testing.assert_allclose(model.encoder.buffers, mean, atol=1e-6)
    other = replace(model, encoder=replace(model.encoder, buffers=mean + 1))
    assert other.sha256 != model.sha256
    assert not np.allclose(other.transform(COHORT.features), model.transform(COHORT.features))


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("downdate", "newton")])
def test_no_method_takes_a_buffer_for_a_weight(name):

    method = load_method(name, {"learner": NETS + "Bounded", "rounds": 2})
    cohort = small_cohort(90, ("a", "b", "c"), classes=3)
    federation = trained(cohort, method=method, shards_per_site=1, simulated=True)
    for model in federation.withdraw_site("a").models:
        for encoder in getattr(model.encoder, "members", [model.encoder]):
            constant, tracked = encoder.buffers
            assert constant == pytest.approx(7)
            assert -1e-9 <= tracked <= 1 + 1e-9
    assert tracked > 0


def test_the_cnns_fisher_diagonal_is_the_mean_of_its_rows_squared_gradients():
    learner = FedAvg(learner="cnn").learner_for(trained(IMAGES).settings.task())
    weights = learner.initial(np.random.default_rng(0))
    points = IMAGES.features[:20]
    targets = np.eye(3)[IMAGES.labels[:20]]
    each = [learner.gradient(weights, points[[row]], targets[[row]]) for row in range(20)]
    _, fisher = learner.gradient_and_fisher(weights, points, targets)
    np.testing.assert_allclose(fisher, np.square(each).mean(axis=0), rtol=1e-3, atol=1e-7)


def test_a_last_batch_of_one_row_trains():
    cohort = small_cohort(17, ["a"], classes=3)
    method = FedAvg(learner=NETS + "regularised", rounds=1, batch_size=16)
    model = trained(cohort, method=method, shards_per_site=1).model
    assert np.isfinite(model.transform(cohort.features)).all()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"learner": NETS + "absent"}, "Cannot import"),
        ({"learner": NETS + "wrong_width"}, r"from \(n, 4\)"),
        ({"learner": NETS + "flat"}, "shape"),
        ({"learner": NETS + "AlwaysDrops"}, "random outside training"),
        ({"learner": NETS + "untracked"}, "depends on the other rows"),
        ({"learner": NETS + "Squeezes"}, "single row"),
        ({"learner": NETS + "Remembers"}, "register_buffer"),
        ({"learner": NETS + "unseeded"}, "another module each time"),
        ({"learner": "cnn"}, "needs images"),
        ({"learner": NETS + "small", "device": "cuda"}, "no CUDA device"),
        ({"device": "cuda"}, "device must be cpu"),
    ],
)
def test_what_cannot_work_is_refused_with_its_cause(settings, words, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(InputError, match=words):
        FedAvg(**settings).check(trained(COHORT).settings.task())


@pytest.mark.parametrize("width", [6, 7])
def test_a_model_is_refused_under_a_changed_factory(width, tmp_path, monkeypatch, forget_modules):
    model = trained(COHORT, method=FedAvg(learner=NETS + "small", rounds=1)).model
    save_model(tmp_path / "model.npz", model, COHORT.schema)
    layers = torch.nn.Linear(4, width), torch.nn.ReLU(), torch.nn.Linear(width, 3)
    monkeypatch.setattr(nets, "small", lambda n_columns: torch.nn.Sequential(*layers))
    forget_modules()
    with pytest.raises(InputError, match="no longer makes the module"):
        load_model(tmp_path)


def test_a_module_that_a_notebook_defines_anew_is_trained_anew(tmp_path, monkeypatch):
    notebook = ModuleType("notebook")
    monkeypatch.setitem(sys.modules, "notebook", notebook)
    settings = {"learner": "notebook:make", "rounds": 1}
    once = {"seeds": 1, "retrainings": 0, "erase_random": 1, "methods": "fedavg", "out": tmp_path}
    monkeypatch.setattr("simulations.api.Comparison.write", lambda *_: None)

    def model(bend):
        notebook.make = lambda n: torch.nn.Sequential(torch.nn.Linear(n, 3), bend)
        return compare_in_python(COHORT, set=settings, **once).models().unlearned

    first = model(torch.nn.Tanh())
    assert model(torch.nn.ReLU()).transform(COHORT.features).min() == 0
    assert first.transform(COHORT.features).min() < 0


def test_not_negates_the_first_matrix_although_a_bias_stands_before_it():
    learner = FedAvg(learner=NETS + "spectral").learner_for(trained(COHORT).settings.task())
    assert learner.first_layer == slice(6, 6 + 4 * 6)


def test_a_file_of_release_ff2b735_opens_with_its_digest_and_points():
    pytorch.encoder_class(NETS + "regularised")
    saved = load_model(Path(__file__).with_name("regularised-ff2b735.npz"))
    assert saved.sha256.startswith("a07006ee2c230551")
    np.testing.assert_allclose(
        saved.transform(np.ones((1, 4)))[0], [0.42510713, 0.06092861, 0.22993777], atol=1e-6
    )


def test_scoring_in_batches_gives_each_row_its_own_points():
    model = trained(IMAGES, method=FedAvg(learner="cnn", rounds=1)).model
    many = model.transform(np.tile(IMAGES.features, (10, 1)))
    np.testing.assert_allclose(many[-60:], model.transform(IMAGES.features), atol=1e-5)
    assert model.transform(IMAGES.features[:0]).shape == (0, FedAvg.hidden)


def test_the_cnn_learns_digits_with_its_defaults():
    cohort = load_dataset("digits").cohort
    federation = trained(cohort, method=FedAvg(learner="cnn"), shards_per_site=3, test_share=0.2)
    rows = federation.held_out_rows()
    chances = federation.model.encoder.probabilities(federation.model.standardise(rows.features))
    assert np.mean(chances.argmax(axis=1) == rows.labels) > 0.93


def test_without_pytorch_the_cnn_says_what_to_install():
    code = "import sys; sys.modules['torch'] = None; import simulations.unlearning.pytorch"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=ROOT)
    assert "InputError: This learner needs PyTorch" in result.stderr


def test_the_stored_experiment_has_the_published_network_and_runs(tmp_path, capsys):
    text = (ROOT / "docs" / "pga-mnist.toml").read_text(encoding="utf-8")
    assert "filters = 32\nhidden = 512" in text
    mnist = replace(trained(IMAGES).settings.task(), shape=(1, 28, 28), n_classes=10)
    learner = FedAvg(learner="cnn", filters=32, hidden=512, head="softmax").learner_for(mnist)
    assert len(learner.initial(np.random.default_rng(0))) == 1_663_370  # McMahan et al.'s count

    small = text.replace("filters = 32\nhidden = 512", "filters = 2").partition("[models]")[0]
    (tmp_path / "small.toml").write_text(small, encoding="utf-8")
    images = np.random.default_rng(0).integers(256, size=(200, 8, 8))
    np.savez(tmp_path / "mnist-10k.npz", images=images, labels=np.arange(200) % 10)
    assert compare.main([str(tmp_path / "small.toml"), "--json"]) == 0
    (run,) = json.loads(capsys.readouterr().out)["results"][0]["runs"]
    assert len(run["by_round"]["plant"]) == 11
