"""The learners' gradients against finite differences, and the settings of a standard training."""

import pickle
from dataclasses import replace
from importlib.util import find_spec

import numpy as np
import pytest
from scipy.special import softmax

from pateraser_fl import TrainingError, UnsupportedError, load_method
from pateraser_fl.learning.shard import ShardId
from simulations.unlearning import METHODS
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.fedosd import unlearning_slope
from simulations.unlearning.learner import Sgd
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

NETS = "tests.simulations.unlearning.nets:"
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs the extra torch")
LEARNERS = ["mlp", "linear", pytest.param(NETS + "small", marks=[needs_torch, pytest.mark.slow])]
STANDARD = {"head": "softmax", "momentum": 0.9, "rate_decay": 0.9, "fraction_train": 0.6}
COHORT = small_cohort(90, classes=3)


@pytest.fixture(params=["proxies", "softmax"])
def head(request):
    return request.param


@pytest.fixture(params=LEARNERS)
def case(request, head):
    task = trained(COHORT).settings.task()
    random = np.random.default_rng(0)
    learner = FedAvg(learner=request.param, head=head, hidden=5, outputs=3).learner_for(task)
    weights = learner.initial(random)
    weights += random.normal(0, 0.3, len(weights))
    return learner, weights, random.normal(size=(7, 4)), np.eye(3)[random.integers(3, size=7)]


def precision(learner):
    """The step of a finite difference, and the error that it leaves: PyTorch has single precision."""
    return (3e-3, 1e-3) if hasattr(learner, "network") else (1e-6, 1e-7)


def true_probability(learner, weights, points, targets):
    """From the definitions of the two heads."""
    encoder = learner.encoder(weights)
    embedding = encoder.transform(points)
    if learner.head == "softmax":
        logits = embedding @ encoder.proxies.T + encoder.offsets
    else:
        logits = -np.square(embedding[:, None] - encoder.proxies).sum(axis=2) / 2
    return (softmax(logits, axis=1) * targets).sum(axis=1)


def by_differences(loss, case):
    """(rows, weights): each row's gradient."""
    learner, weights, *rows = case
    size, _ = precision(learner)

    def at(moved):
        return loss(true_probability(learner, moved, *rows))

    steps = size * np.eye(len(weights))
    return np.array([at(weights + step) - at(weights - step) for step in steps]).T / (2 * size)


def test_the_gradient_and_the_fisher_diagonal_match_finite_differences(case):
    learner, *arguments = case
    each = by_differences(lambda p: -np.log(p), case)
    gradient, fisher = learner.gradient_and_fisher(*arguments)
    np.testing.assert_allclose(
        learner.gradient(*arguments), each.mean(axis=0), atol=precision(learner)[1]
    )
    np.testing.assert_allclose(gradient, each.mean(axis=0), atol=precision(learner)[1])
    np.testing.assert_allclose(fisher, np.square(each).mean(axis=0), atol=precision(learner)[1])


def test_the_gradient_of_fedosds_loss_matches_finite_differences(case):
    learner, *arguments = case
    expected = by_differences(lambda p: -np.log(1 - p / 2), case).mean(axis=0)
    np.testing.assert_allclose(
        learner.gradient(*arguments, unlearning_slope), expected, atol=precision(learner)[1]
    )


def test_an_encoder_gives_back_its_weights_and_probabilities(case):
    learner, weights, points, targets = case
    encoder = pickle.loads(pickle.dumps(learner.encoder(weights)))
    assert np.array_equal(encoder.weights, weights)
    np.testing.assert_allclose(
        (encoder.probabilities(points) * targets).sum(axis=1), true_probability(*case)
    )


def test_local_steps_follow_the_definition_of_sgd_with_momentum_and_decay(case):
    learner, start, *batch = case
    weights = start
    velocity = 0
    for _ in range(3):
        velocity = 0.9 * velocity + learner.gradient(weights, *batch) + 0.2 * weights
        weights = weights - 0.1 * velocity
    moved = learner.descend(start, [batch] * 3, Sgd(0.1, 0.9, 0.2))
    np.testing.assert_allclose(start + moved, weights, atol=1e-5)


def test_the_rate_decays_with_each_round():
    def second_move(**settings):
        method = FedAvg(rounds=2, epochs=1, **settings)
        models = trained(COHORT, method=method, simulated=True).train().models
        return models[2].encoder.weights - models[1].encoder.weights

    np.testing.assert_allclose(second_move(rate_decay=0.25), second_move() / 4, atol=1e-14)


def test_each_client_is_drawn_by_its_own_lot():
    method = FedAvg(fraction_train=0.3)
    shards = [ShardId(f"site {number}", 0) for number in range(40)]
    rounds = [method.drawn(shards, 0, number) for number in range(50)]
    assert sum(map(len, rounds)) == pytest.approx(0.3 * 40 * 50, rel=0.1)
    assert set().union(*rounds) == set(shards)
    for number, drawn in enumerate(rounds):
        assert method.drawn(shards[1:], 0, number) == [one for one in drawn if one != shards[0]]


def test_only_the_drawn_clients_are_asked_and_a_training_without_any_fails():
    method = FedAvg(rounds=10, fraction_train=0.4)
    federation = trained(COHORT, method=method, shards_per_site=1)
    drawn = [method.drawn(list(federation.shards), 0, number) for number in range(10)]
    assert [] in drawn and "drew no client" in federation.model.notes[0]
    everybody = trained(COHORT, method=FedAvg(rounds=10), shards_per_site=1).train().messages
    spared = 10 * len(federation.shards) - sum(map(len, drawn))
    assert federation.train().messages == everybody - spared
    with pytest.raises(TrainingError, match="Raise fraction_train"):
        trained(COHORT, method=FedAvg(fraction_train=1e-9))


def test_a_standard_training_equals_its_retraining_for_a_patient_a_class_and_a_site():
    cohort = small_cohort(150, ("a", "b", "c", "d"), classes=3)
    method = FedAvg(rounds=4, batch_size=16, **STANDARD)
    federation = trained(cohort, method=method, shards_per_site=1)
    for patients in (["patient-0003"], cohort.ids[cohort.labels == 2]):
        before = digest(federation)
        federation.erase(*(one for one in patients if one in cohort.ids))
        cohort = without(cohort, *patients)
        assert before != digest(federation) == retrained_digest(cohort, federation.settings)
    federation.withdraw_site("a")
    rest = cohort.take(cohort.sites != "a")
    assert digest(federation) == retrained_digest(rest, federation.settings)


@pytest.mark.parametrize("name", [name for name in METHODS if name not in ("downdate", "newton")])
def test_a_setting_of_the_training_changes_the_model_or_is_refused(name):
    method = load_method(name, {"rounds": 3, "batch_size": 16, "epochs": 2})
    usual = digest(trained(COHORT, method=method, shards_per_site=1))
    for key, value in STANDARD.items():
        try:
            changed = trained(COHORT, method=replace(method, **{key: value}), shards_per_site=1)
        except UnsupportedError as error:
            assert key in str(error)
        else:
            assert digest(changed) != usual


def test_a_size_that_the_learner_lacks_is_a_caution():
    assert FedAvg(hidden=5, outputs=2).cautions(COHORT.schema) == ()
    assert FedAvg(filters=32).cautions(COHORT.schema) == ("Learner mlp has no use for filters.",)


@pytest.mark.parametrize("name", ["fedavg", "fats", "sisa"])
def test_a_site_whose_patients_are_all_erased_leaves_no_trace_in_the_draws(name):
    cohort = small_cohort(120, ("a", "b", "c", "d"))
    few = {"sampled": 2} if name == "fats" else {"fraction_train": 0.5}
    federation = trained(cohort, method=load_method(name, few | {"rounds": 6}), shards_per_site=1)
    federation.erase(*cohort.ids[cohort.sites == "a"])
    rest = cohort.take(cohort.sites != "a")
    assert digest(federation) == retrained_digest(rest, federation.settings)


@pytest.mark.parametrize(
    "learner", ["linear", pytest.param(NETS + "linear", marks=[needs_torch, pytest.mark.slow])]
)
def test_not_refuses_a_single_layer(learner):
    with pytest.raises(UnsupportedError, match="Method not cannot use learner"):
        trained(COHORT, method=load_method("not", {"learner": learner}))
