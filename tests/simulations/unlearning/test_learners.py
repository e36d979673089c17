"""The learners' gradients against finite differences, and a PyTorch module as a learner."""

import pickle
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.special import softmax

from pateraser_fl import InputError, UnsupportedError, load_method, load_model, save_model
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.fedosd import unlearning_slope
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

NETS = "tests.simulations.unlearning.nets:"
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra torch")
LEARNERS = ["mlp", "linear", pytest.param(NETS + "small", marks=[needs_torch, pytest.mark.slow])]
COHORT = small_cohort(90, classes=3)


@pytest.fixture(params=LEARNERS)
def case(request):
    task, random = trained(COHORT).settings.task(), np.random.default_rng(0)
    learner = FedAvg(learner=request.param, hidden=5, outputs=3).learner_for(task)
    weights = learner.initial(random)
    weights += random.normal(0, 0.3, len(weights))
    return learner, weights, random.normal(size=(7, 4)), np.eye(3)[random.integers(3, size=7)]


def true_probability(learner, weights, points, targets):
    """From the definition: the softmax of −½‖e(x) − P‖²."""
    encoder = learner.encoder(weights)
    distances = np.square(encoder.transform(points)[:, None] - encoder.proxies).sum(axis=2)
    return (softmax(-distances / 2, axis=1) * targets).sum(axis=1)


def by_differences(loss, case):
    """(rows, weights): each row's gradient."""
    learner, weights, *rows = case
    at = lambda moved: loss(true_probability(learner, moved, *rows))  # noqa: E731
    return (
        np.array(
            [at(weights + step) - at(weights - step) for step in 1e-6 * np.eye(len(weights))]
        ).T
        / 2e-6
    )


def test_the_gradient_and_the_fisher_diagonal_match_finite_differences(case):
    learner, *arguments = case
    each = by_differences(lambda p: -np.log(p), case)
    gradient, fisher = learner.gradient_and_fisher(*arguments)
    np.testing.assert_allclose(learner.gradient(*arguments), each.mean(axis=0), atol=1e-7)
    np.testing.assert_allclose(gradient, each.mean(axis=0), atol=1e-7)
    np.testing.assert_allclose(fisher, np.square(each).mean(axis=0), atol=1e-7)


def test_the_gradient_of_fedosds_loss_matches_finite_differences(case):
    learner, *arguments = case
    expected = by_differences(lambda p: -np.log(1 - p / 2), case).mean(axis=0)
    np.testing.assert_allclose(learner.gradient(*arguments, unlearning_slope), expected, atol=1e-7)


def test_an_encoder_gives_back_its_weights_and_probabilities(case):
    learner, weights, points, targets = case
    encoder = pickle.loads(pickle.dumps(learner.encoder(weights)))
    assert np.array_equal(encoder.weights, weights)
    np.testing.assert_allclose(
        (encoder.probabilities(points) * targets).sum(axis=1), true_probability(*case)
    )


@pytest.mark.slow
@needs_torch
def test_a_module_with_dropout_equals_its_retraining_and_can_be_saved(tmp_path):
    import torch

    before = torch.get_rng_state()
    federation = trained(COHORT, method=FedAvg(learner=NETS + "regularised", rounds=2))
    assert torch.equal(before, torch.get_rng_state())
    federation.erase("patient-0003")
    torch.manual_seed(5)
    assert digest(federation) == retrained_digest(
        without(COHORT, "patient-0003"), federation.settings
    )
    save_model(tmp_path / "model.npz", federation.model, COHORT.schema)
    loaded = load_model(tmp_path / "model.npz").model
    assert np.array_equal(
        loaded.transform(COHORT.features), federation.model.transform(COHORT.features)
    )


@pytest.mark.slow
@needs_torch
@pytest.mark.parametrize(
    ("factory", "words"),
    [("absent", "Cannot import"), ("wrong_width", r"from \(n, 4\)"), ("flat", "shape")],
)
def test_a_bad_factory_is_refused_before_training(factory, words):
    with pytest.raises(InputError, match=words):
        trained(COHORT, method=FedAvg(learner=NETS + factory))


@pytest.mark.parametrize(
    "learner", ["linear", pytest.param(NETS + "linear", marks=[needs_torch, pytest.mark.slow])]
)
def test_not_refuses_a_single_layer(learner):
    with pytest.raises(UnsupportedError, match="Method not cannot use learner"):
        trained(COHORT, method=load_method("not", {"learner": learner}))
