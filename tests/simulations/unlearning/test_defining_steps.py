"""Each method's own step, against a calculation that shares only the learner's checked gradient with it."""

from collections import Counter
from dataclasses import replace
from itertools import chain, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.linalg import null_space
from scipy.special import expit, log_softmax, rel_entr, softmax
from scipy.stats import chisquare
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import normalize

from pateraser_fl import ShardId, load_method
from simulations.unlearning.fats import Fats
from simulations.unlearning.fedosd import orthogonal, unlearning_slope
from simulations.unlearning.fedrecover import hessian_product
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

COHORT = small_cohort(150, ("a", "b", "b", "c", "c", "c"), classes=3)
RATE, DECAY = 0.2, 0.01
SETTINGS = {"hidden": 5, "rounds": 4, "epochs": 2, "batch_size": 1000, "rate": RATE, "decay": DECAY}
"""A batch holds a whole site, so the order of rows plays no part."""


class ByHand:
    """A trained federation, and FedAvg on its rows written out."""

    def __init__(self, name, **options):
        method = load_method(name, SETTINGS | options)
        self.federation = trained(COHORT, method=method, shards_per_site=1, simulated=True)
        self.learner, model = (
            method.learner_for(self.federation.settings.task()),
            self.federation.model,
        )
        self.start, self.original = (
            self.learner.initial(np.random.default_rng(0)),
            model.encoder.weights,
        )
        self.points, self.targets = model.standardise(COHORT.features), np.eye(3)[COHORT.labels]

    def rows(self, site):
        return self.points[COHORT.sites == site], self.targets[COHORT.sites == site]

    def update(self, weights, site, epochs=2):
        local = weights
        for _ in range(epochs):
            local = local - RATE * (self.learner.gradient(local, *self.rows(site)) + DECAY * local)
        return local - weights

    def mean(self, vectors):
        return np.average(
            [*vectors.values()], axis=0, weights=[sum(COHORT.sites == one) for one in vectors]
        )

    def path(self, weights, sites, rounds):
        models = [weights]
        for _ in range(rounds):
            models.append(
                models[-1] + self.mean({site: self.update(models[-1], site) for site in sites})
            )
        return models

    def withdraw(self, site="a"):
        self.round = self.federation.withdraw_site(site)
        return [model.encoder.weights for model in self.round.models]


def close(found, expected):
    np.testing.assert_allclose(found, expected, atol=1e-10)


def test_fedavg_adds_the_weighted_mean_of_the_local_updates():
    hand = ByHand("fedavg")
    close(hand.original, hand.path(hand.start, "abc", 4)[-1])


def test_continue_is_fedavg_on_what_remains():
    hand = ByHand("continue", recovery=2)
    close(hand.withdraw(), hand.path(hand.original, "bc", 2))


def test_federaser_gives_each_clients_new_direction_its_stored_length():
    hand = ByHand("federaser", recovery=0, interval=2, calibration=0.5)
    stored = hand.path(hand.start, "abc", 2)[2]
    for leaving, staying in (("a", "bc"), ("b", "c")):
        weights = hand.path(hand.start, staying, 1)[1]
        new = {site: hand.update(weights, site, 1) for site in staying}
        lengths = {site: np.linalg.norm(hand.update(stored, site)) for site in staying}
        step = hand.mean(
            {site: lengths[site] * one / np.linalg.norm(one) for site, one in new.items()}
        )
        close(hand.withdraw(leaving), [weights + step])


def dense_bfgs(pairs):
    s, y = pairs[-1]
    hessian = (y @ s) / (s @ s) * np.eye(len(s))
    for s, y in pairs:
        hessian = (
            hessian
            - hessian @ np.outer(s, s) @ hessian / (s @ hessian @ s)
            + np.outer(y, y) / (y @ s)
        )
    return hessian


def test_fedrecovers_product_is_by_the_hessian_and_not_its_inverse():
    random = np.random.default_rng(0)
    pairs, vector = (
        [(s, s * np.arange(1, 7)) for s in random.normal(size=(3, 6))],
        random.normal(size=6),
    )
    close(hessian_product(pairs, vector), dense_bfgs(pairs) @ vector)
    close(hessian_product(pairs, pairs[-1][0]), pairs[-1][1])


@pytest.mark.parametrize("tolerance", [1e9, 1e-9])
def test_fedrecover_estimates_after_its_warm_up_unless_an_estimate_is_abnormal(tolerance):
    hand = ByHand(
        "fedrecover", rounds=7, warm_up=6, final=0, recovery=0, pairs=2, tolerance=tolerance
    )
    old, new = hand.path(hand.start, "abc", 6), hand.path(hand.start, "bc", 7)
    estimates = {}
    for site in "bc":
        pairs = [
            (new[t] - old[t], hand.update(old[t], site) - hand.update(new[t], site))
            for t in range(1, 6)
        ]
        pairs = [(s, y) for s, y in pairs if y @ s > 0][-2:]
        guess = pairs and hand.update(old[6], site) - dense_bfgs(pairs) @ (new[6] - old[6])
        estimates[site] = guess if pairs else hand.update(new[6], site)
    estimated = new[6] + hand.mean(estimates)
    assert not np.allclose(estimated, new[7], atol=1e-6)
    close(hand.withdraw(), [estimated if tolerance > 1 else new[7]])


def test_pga_ascends_with_momentum_from_the_average_without_the_target():
    hand = ByHand("pga", recovery=0, site_rate=0.01, unlearning_epochs=2, stop=0)
    before = hand.path(hand.start, "abc", 3)[-1]
    reference = (hand.original - (before + hand.update(before, "a")) / 6) / (1 - 1 / 6)
    first = hand.learner.gradient(reference, *hand.rows("a"))
    second = hand.learner.gradient(reference + 0.01 * first, *hand.rows("a"))
    close(hand.withdraw(), [reference + 0.01 * (1.9 * first + second)])
    stopped = ByHand("pga", recovery=0, site_rate=0.01, unlearning_epochs=2, stop=3)
    close(stopped.withdraw(), [reference + 0.01 * first])
    far = ByHand("pga", recovery=0, site_rate=100, stop=0).withdraw()[0]
    starts = np.array([hand.learner.initial(np.random.default_rng(seed)) for seed in range(1, 200)])
    assert sum((far - reference) ** 2) == pytest.approx(
        np.square(starts - reference).sum(1).mean() / 3, 0.15
    )


def test_rapid_divides_momentum_by_the_root_of_the_squared_fisher_diagonal():
    hand = ByHand("rapid", rounds=1, rate=0.01, damping=0.05)
    updates = {}
    for site in "abc":
        weights, first, second = hand.start, 0, 0
        for step in (1, 2):
            rows = zip(*hand.rows(site), strict=True)
            each = np.array([hand.learner.gradient(weights, x[None], y[None]) for x, y in rows])
            first = 0.9 * first + 0.1 * (each.mean(axis=0) + DECAY * weights)
            second = 0.999 * second + 0.001 * np.square(each).mean(axis=0) ** 2
            weights = weights - 0.01 * first / (1 - 0.9**step) / (
                np.sqrt(second / (1 - 0.999**step)) + 0.05
            )
        updates[site] = weights - hand.start
    close(hand.original, hand.start + hand.mean(updates))


def test_not_negates_the_first_layer_alone_and_without_a_message():
    hand = ByHand("not", recovery=0)
    before = hand.federation.model.encoder.to_arrays()
    hand.withdraw()
    for name, array in hand.federation.model.encoder.to_arrays().items():
        assert np.array_equal(array, -before[name] if name == "hidden" else before[name])
    assert hand.round.messages == 0


def test_fedosd_steps_orthogonally_to_the_others_and_recovers_orthogonally_to_the_way_back():
    hand = ByHand("fedosd", unlearning_rounds=1, site_rate=0.3, recovery=1)

    def off(vector, others):
        free = null_space(np.array(others))
        return free @ (free.T @ vector) * np.linalg.norm(vector) / np.linalg.norm(free.T @ vector)

    target = hand.learner.gradient(hand.original, *hand.rows("a"), unlearning_slope)
    step = -0.3 * off(
        target, [hand.learner.gradient(hand.original, *hand.rows(site)) for site in "bc"]
    )
    weights = hand.original + step
    recovered = weights + hand.mean(
        {site: off(hand.update(weights, site), [step]) for site in "bc"}
    )
    close(hand.withdraw(), [weights, recovered])
    assert not orthogonal(target, np.array([3 * target])).any()


def test_puf_subtracts_an_epoch_on_a_site_or_on_the_erased_rows():
    hand = ByHand("puf", recovery=0, site_rate=2, patient_rate=3)
    close(hand.withdraw(), [weights := hand.original - 2 * hand.update(hand.original, "a", 1)])
    hand.federation.erase(*COHORT.ids[1:4])  # two at one site, one at another
    gradient = hand.learner.gradient(weights, hand.points[1:4], hand.targets[1:4]) + DECAY * weights
    close(hand.federation.model.encoder.weights, weights + 3 * RATE * gradient)


def test_fedquit_takes_adams_step_towards_a_teacher_without_the_true_class():
    hand = ByHand("fedquit", recovery=0, site_rate=0.01, unlearning_epochs=1)
    points, targets = hand.rows("a")
    logits = np.log(hand.federation.model.encoder.probabilities(points))
    for row, label in zip(logits, targets.argmax(axis=1), strict=True):
        row[label] = row.min()
    gradient = hand.learner.gradient(hand.original, points, softmax(logits, axis=1))
    close(hand.withdraw(), [hand.original - 0.01 * gradient / (np.abs(gradient) + 1e-8)])


def sifu_bounds(hand, models, site):
    bounds = [0.0]
    for weights, after in pairwise(models):
        others = weights + hand.mean(
            {one: hand.update(weights, one) for one in "abc" if one != site}
        )
        bounds.append((1 - RATE * DECAY) ** 2 * bounds[-1] + np.linalg.norm(others - after))
    return np.array(bounds)


@pytest.mark.parametrize("last", [1, 3])
def test_sifu_rolls_back_to_the_last_model_under_its_threshold_along_its_ancestry(last):
    plain, sigma = ByHand("fedavg"), 1e-7
    models = plain.path(plain.start, "abc", 4)
    threshold = sifu_bounds(plain, models, "a")[last] * 1.0001
    epsilon = threshold * np.sqrt(2 * np.log(1.25 / 0.01)) / sigma
    hand = ByHand("sifu", recovery=1, sigma=sigma, delta=0.01, epsilon=epsilon)
    assert np.std(hand.withdraw()[0] - models[last]) == pytest.approx(sigma, 0.25)
    earlier = np.flatnonzero(sifu_bounds(plain, models, "c") <= threshold)[-1]
    assert earlier < last
    assert np.std(hand.withdraw("c")[0] - models[earlier]) == pytest.approx(sigma, 0.25)


def test_pga_can_stop_at_a_squared_distance_from_the_targets_last_model():
    def ascended(**options):
        return ByHand("pga", recovery=0, site_rate=0.01, **options).withdraw()[0]

    hand = ByHand("fedavg")
    before = hand.path(hand.start, "abc", 3)[-1]
    local = before + hand.update(before, "a")
    second, third = (ascended(stop=0, unlearning_epochs=count) for count in (2, 3))
    distance = np.square(second - local).sum()
    close(ascended(stop_distance=distance * 0.9999), second)
    close(ascended(stop_distance=distance * 1.0001), third)


def test_fats_draws_clients_uniformly_and_with_replacement():
    method, shards = Fats(sampled=3), [ShardId(site, 0) for site in "abcdefg"]
    rounds = [method.drawn(shards, 0, number) for number in range(400)]
    assert chisquare([*Counter(chain(*rounds)).values()]).pvalue > 0.01
    assert np.mean([*map(len, rounds)]) == pytest.approx(7 * (1 - (6 / 7) ** 3), abs=0.1)


def test_fats_weighs_each_drawn_client_once_by_its_rows_and_resumes_at_its_first_round():
    hand = ByHand("fats", sampled=2, steps=2, draw=0)
    method, shards = hand.federation.settings.method, hand.federation.shards

    def rounds(among):
        return [[one.site for one in method.drawn(among, 0, number)] for number in range(4)]

    def written_out(among):
        weights = hand.start
        for sites in rounds(among):
            weights = hand.path(weights, sites, 1)[-1]
        return weights

    assert {*map(len, rounds(shards))} == {1, 2}
    close(hand.original, written_out(shards))
    first, late = max(
        ([one.site in sites for sites in rounds(shards)].index(True), one) for one in shards
    )
    models = hand.withdraw(late.site)
    assert len(models) - 1 == 4 - first < 4
    close(models[-1], written_out([one for one in shards if one != late]))


def test_sisa_averages_a_fedavg_for_each_cluster_and_retrains_only_the_targets():
    method = load_method("sisa", SETTINGS | {"clusters": 3})
    federation, hand = trained(COHORT, method=method, shards_per_site=1), ByHand("fedavg")
    server = SimpleNamespace(shards=federation.shards, task=federation.settings.task())
    clusters = [[one.site for one in own] for _, own in sorted(method.groups(server).items())]
    members = [hand.learner.encoder(hand.path(hand.start, sites, 4)[-1]) for sites in clusters]
    assert len(members) == 2
    close(
        federation.model.transform(COHORT.features),
        np.hstack([member.transform(hand.points) for member in members]),
    )
    close(
        federation.model.encoder.probabilities(hand.points),
        np.mean([member.probabilities(hand.points) for member in members], axis=0),
    )
    erased = []
    for sites in clusters:
        erased.append(COHORT.ids[COHORT.sites == sites[0]][0])
        assert sorted(one.site for one in federation.erase(erased[-1]).contacted) == sites
        assert digest(federation) == retrained_digest(without(COHORT, *erased), federation.settings)


def test_scrub_distils_on_what_stays_and_then_ascends_the_divergence_on_what_leaves():
    hand = ByHand("scrub", ascents=1, recovery=1, site_rate=0.5, distillation=0.3, temperature=2)

    def gradient(weights, site, cross_entropy, divergence):
        points, targets = hand.rows(site)
        teacher = softmax(hand.learner.logits(hand.original, points) / 2, axis=1)

        def loss(at):
            logits = hand.learner.logits(at, points)
            away = 2**2 * rel_entr(teacher, softmax(logits / 2, axis=1))
            total = divergence * away - cross_entropy * targets * log_softmax(logits, axis=1)
            return total.sum() / len(points)

        steps = 1e-6 * np.eye(len(weights))
        return np.array([loss(weights + step) - loss(weights - step) for step in steps]) / 2e-6

    def distilled(weights):
        models = dict.fromkeys("bc", weights)
        for site in "bbcc":
            step = gradient(models[site], site, 0.99, 0.3) + DECAY * models[site]
            models[site] = models[site] - RATE * step
        return hand.mean(models)

    student = distilled(hand.original)
    ascended = student + 0.5 * gradient(student, "a", 0, 1)
    assert np.abs(ascended - student).max() > 1e-3
    np.testing.assert_allclose(hand.withdraw(), [ascended, distilled(ascended)], atol=1e-8)


def test_ssd_dampens_the_weights_whose_importance_stands_out_or_says_that_none_does():
    hand = ByHand("ssd", selection=2, dampening=0.5)
    importance = {
        site: sum(COHORT.sites == site)
        * hand.learner.gradient(hand.original, *hand.rows(site)) ** 2
        for site in "abc"
    }
    own = importance.pop("a")
    usual = hand.mean(importance)
    expected, selected = hand.original.copy(), own > 2 * usual
    expected[selected] *= 0.5 * usual[selected] / own[selected]
    assert 0 < selected.mean() < 1
    close(hand.withdraw(), [expected])
    idle = ByHand("ssd", selection=1e12)
    close(idle.withdraw(), [idle.original])
    assert "No weight passed" in idle.federation.model.notes[0]


def test_mode_mixes_in_a_fresh_model_whose_labels_the_target_then_trains_on():
    hand = ByHand("mode", guidance_rounds=3, degradation_rounds=2, kept=0.8)
    weights, fresh = hand.original, hand.learner.initial(np.random.default_rng([0, 1]))
    leaving = COHORT.sites == "a"
    for number in range(3):
        if number < 2:
            fresh = hand.path(fresh, "bc", 1)[-1]
            weights = 0.8 * weights + 0.2 * fresh
        labels = hand.learner.logits(fresh, hand.points[leaving]).argmax(axis=1)
        hand.targets[leaving] = np.eye(3)[labels]
        weights = hand.path(weights, "abc", 1)[-1]
    close(hand.withdraw(), [weights])


@pytest.mark.parametrize("classes", [2, 3])
def test_newton_trains_the_logistic_regression_of_unit_rows(classes):
    cohort = small_cohort(150, classes=classes)
    model = trained(cohort, method=load_method("newton", {"ridge": 0.01, "sigma": 1e-6})).model
    points = model.standardise(cohort.features)
    plain = OneVsRestClassifier(LogisticRegression(C=1 / 1.5, fit_intercept=False, tol=1e-9))
    rows = normalize(np.c_[points, np.ones(150)])
    expected = plain.fit(rows, cohort.labels).predict_proba(rows)
    np.testing.assert_allclose(model.encoder.probabilities(points), expected, atol=1e-5)


def test_newton_adds_the_inverse_hessian_times_the_erased_gradient_until_its_budget_is_passed():
    method = load_method("newton", {"ridge": 0.01, "epsilon": 0.01})
    federation = trained(COHORT, method=method, shards_per_site=1)
    before = federation.model
    rows = normalize(np.c_[before.standardise(COHORT.features), np.ones(150)])
    (receipt,) = federation.erase(COHORT.ids[0]).receipts
    for label, weights in enumerate(before.encoder.weights):
        chances = expit(rows @ weights)
        gradient = (chances[0] - (COHORT.labels[0] == label)) * rows[0] + 0.01 * weights
        hessian = (rows.T * chances * (1 - chances))[:, 1:] @ rows[1:] + 0.01 * 149 * np.eye(5)
        stepped = weights + np.linalg.solve(hessian, gradient)
        np.testing.assert_allclose(federation.model.encoder.weights[label], stepped, atol=2e-5)
    rest = without(COHORT, COHORT.ids[0])
    assert digest(federation) != retrained_digest(rest, federation.settings)
    assert "not certified" in " ".join(receipt.notes)

    federation.withdraw_site("c")
    assert "above its budget" in federation.model.notes[0]
    assert digest(federation) == retrained_digest(rest.take(rest.sites != "c"), federation.settings)


def test_downdate_is_the_ridge_regression_on_the_remaining_rows():
    federation = trained(COHORT, method=load_method("downdate", {"ridge": 0.1}))
    federation.erase(*COHORT.ids[1:4])
    federation.withdraw_site("a")
    rest = without(COHORT.take(COHORT.sites != "a"), *COHORT.ids[1:4])
    points = federation.settings.task().standardise(rest.features)
    close(
        federation.model.matrix, Ridge(0.1 * len(rest)).fit(points, np.eye(3)[rest.labels]).coef_.T
    )


def test_downdate_ignores_a_column_that_erasures_made_constant():
    features = COHORT.features.copy()
    features[:, 1:3], features[[1, 7], 1:3] = [0, 0.1], [[0.1, 0.7], [0.7, 0.3]]
    federation = trained(
        replace(COHORT, features=features), method=load_method("downdate"), shards_per_site=1
    )
    assert (np.abs(federation.model.matrix).max(axis=1) > 1e-3).all()
    for patient in COHORT.ids[[1, 7]]:
        federation.erase(patient)
    assert list(np.abs(federation.model.matrix).max(axis=1) > 1e-12) == [True, False, False, True]


def test_downdate_subtracts_a_row_once_if_rows_came_while_its_erasure_waited():
    federation = trained(COHORT, method=load_method("downdate"), shards_per_site=1)
    federation.file_erasure(COHORT.ids[0])
    added = small_cohort(9, ["a"], 3, first_id=500)
    federation.run_pending([federation.add_rows(added).ticket.id])
    federation.run_pending()
    rest = COHORT.join([without(COHORT, COHORT.ids[0]), added])
    fresh = trained(
        replace(rest, schema=federation.settings.schema), method=load_method("downdate")
    )
    close(federation.model.matrix, fresh.model.matrix)
