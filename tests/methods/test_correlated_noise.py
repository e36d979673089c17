"""Method `private` with correlated noise: the sensitivity, the releases, and a patient's versions."""

from copy import deepcopy
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import integrate, linalg, special, stats

from pateraser_fl.cli.main import main as pateraser
from pateraser_fl.errors import InputError
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.learning.determinism import normal_draws
from pateraser_fl.learning.shard import Shard
from pateraser_fl.methods.private import method as method_module
from pateraser_fl.methods.private.correlated import coefficients, correlated_draw, sensitivity
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.private.moments import true_moments, unit_deviations
from pateraser_fl.methods.private.versions import changed_patients
from pateraser_fl.settings import Settings
from tests.cohorts import digest, retrained_digest, without
from tests.folders import found_in
from tests.methods.test_private_method import NORTH, memory, private, ranged, released, rows_of

FIRST = np.array([0])  # patient-0000, at site north


def correlated(cohort=None, **options):
    return private(cohort, noise="correlated", **options)


def factor(releases):
    """L, from the closed form of f and not from the recurrence."""
    k = np.arange(releases)
    return np.tril(linalg.toeplitz(special.binom(2 * k, k) / 4.0**k))


def stays(releases):
    """(stays, releases) 1 where a patient is present, for every time of joining and of leaving or staying."""
    times = np.arange(releases)
    return np.array(
        [(join <= times) & (times < leave) for join, leave in combinations(range(releases + 1), 2)]
    )


def covariance(releases):
    """Of one sum's noise over the releases, in deviations."""
    shared = factor(releases) @ factor(releases).T
    return (shared + np.diag(shared[-1, -1] - shared.diagonal())) / shared[-1, -1]


def delta_of(shift, epsilon):
    """The hockey-stick divergence of two unit normals that far apart, by numerical integration."""

    def excess(x):
        return stats.norm.pdf(x, shift) - np.exp(epsilon) * stats.norm.pdf(x)

    start = epsilon / shift + shift / 2  # where the excess turns positive
    return integrate.quad(excess, max(start, shift - 12), max(start, shift) + 12, epsabs=0)[0]


def history(method, rows, seed=0):
    """(releases, sums) all that a shard sends while its first patient leaves after the first release."""
    task, kept = replace(Settings(ranged().schema, simulated=True).task(), seed=seed), {}
    stages = [rows, *[rows.take(rows.keys != rows.keys[0])] * (method.releases - 1)]
    sent = [method._release(Shard(NORTH, stage, kept), task) for stage in stages]
    return np.array(sent), np.array([true_moments(stage, task).flat() for stage in stages]), task


def reused_draw(secret, fresh, releases):
    """A control: the first release's noise, again and again."""
    return normal_draws([bytes(secret[0])], len(fresh))[0]


@pytest.mark.parametrize("releases", [1, 2, 3, 17, 100])
def test_the_sensitivity_is_the_worst_over_all_joining_and_leaving_times(releases):
    lower = factor(releases)
    assert lower @ lower == pytest.approx(np.tri(releases))
    assert coefficients(releases) == pytest.approx(lower[:, 0])
    moved = np.linalg.norm(np.linalg.solve(lower, stays(releases).T), axis=0)
    assert moved.max() == pytest.approx(sensitivity(releases), 1e-12)
    if releases > 2:  # the control: counting only the joining, as for a stream that nobody leaves
        assert moved.max() > 1.05 * np.linalg.norm(lower[:, 0])


def test_two_versions_exceed_the_sensitivity_but_not_twice_it():
    moved = np.linalg.solve(factor(12), stays(12).T).T
    apart = stays(12).astype(int) @ stays(12).T == 0
    worst = max(
        np.linalg.norm(moved[:, None] + sign * moved, axis=2)[apart].max() for sign in (1, -1)
    )
    assert 1.5 * sensitivity(12) < worst <= 2 * sensitivity(12)
    one, two = (Private(noise="correlated", versions=m).total_deviation for m in (1, 2))
    assert two == pytest.approx(2 * one, 1e-3)


@pytest.mark.parametrize(("releases", "expected"), [(100, 11.8), (1000, 15.7), (10_000, 19.6)])
def test_the_total_deviation_grows_slowly(releases, expected):
    assert round(Private(noise="correlated", releases=releases).total_deviation, 1) == expected
    assert Private(noise="independent", releases=releases).total_deviation == pytest.approx(
        3.7306 * releases**0.5, 1e-4
    )


@pytest.mark.parametrize(
    ("epsilon", "delta", "releases"), [(1, 1e-5, 100), (0.3, 1e-7, 9), (6, 1e-3, 30)]
)
def test_the_whole_history_keeps_epsilon_and_delta_and_reused_noise_would_not(
    epsilon, delta, releases
):
    method = Private(noise="correlated", epsilon=epsilon, delta=delta, releases=releases)

    def worst_delta(unit_covariance):
        root = np.linalg.cholesky(unit_covariance) * method.total_deviation
        return delta_of(
            np.linalg.norm(np.linalg.solve(root, stays(releases).T), axis=0).max(), epsilon
        )

    shared = factor(releases) @ factor(releases).T
    # As if the top-up were known.
    assert 0.99 * delta < worst_delta(shared / shared[-1, -1]) <= delta
    assert worst_delta(covariance(releases)) <= delta
    assert worst_delta(np.eye(releases)) > 10 * delta
    assert worst_delta(1 + 1e-3 * np.eye(releases)) > 10 * delta


@pytest.mark.parametrize(
    "draw", [correlated_draw, reused_draw, lambda secret, fresh, releases: fresh]
)
def test_the_releases_have_the_covariance_that_the_guarantee_assumes(draw, monkeypatch):
    monkeypatch.setattr(method_module, "correlated_draw", draw)
    method, rows = (
        Private(noise="correlated", releases=6),
        rows_of([(1, 50, 0, 1)] * 2, [0, 1], [1, 2]),
    )
    runs = [history(method, rows, seed) for seed in range(200)]
    noise = np.hstack([(sent - true) / method.deviations(task) for sent, true, task in runs])
    # A standard error is under 0.022.
    gap = np.abs(noise @ noise.T / noise.shape[1] - covariance(6)).max()
    assert gap < 0.08 if draw is correlated_draw else gap > 0.4


def test_a_late_release_weighs_every_earlier_draw():
    secret = np.random.default_rng(0).integers(0, 256, (10_000, 32), np.uint8)
    f, draws = coefficients(10_000), normal_draws(map(bytes, secret), 22)
    assert correlated_draw(secret, np.ones(22), 10_000) == pytest.approx(
        f[::-1] @ draws / np.linalg.norm(f)
    )


@pytest.mark.parametrize("draw", [correlated_draw, reused_draw])
def test_the_best_estimate_from_the_whole_history_is_hardly_better_than_guessing(draw, monkeypatch):
    monkeypatch.setattr(method_module, "correlated_draw", draw)
    method, right = Private(noise="correlated", releases=8), []
    weights = np.linalg.inv(covariance(8) if draw is correlated_draw else 1 + 1e-6 * np.eye(8))[0]
    # The attacker knows everyone else, and all of the patient but the label.
    for seed in range(200):
        rows = rows_of([(6, 90, 400, 1), (1, 50, 0, 0)], [seed % 2, 0], [1, 2])
        sent, true, task = history(method, rows, seed)
        estimate = weights @ (sent - true[-1]) / unit_deviations(task) ** 2
        scores = [
            estimate @ true_moments(rows_of([(6, 90, 400, 1)], [y], [1]), task).flat()
            for y in (0, 1)
        ]
        right.append(np.argmax(scores) == seed % 2)
    assert np.mean(right) < 0.62 if draw is correlated_draw else np.mean(right) > 0.99


def test_with_secret_noise_erasure_equals_retraining_in_distribution():
    cohort, before, erased, fresh = ranged(20, sites=("north",)), [], [], []
    cohort.features[:3, 1] = 90
    for _ in range(40):
        federation = correlated(cohort, epsilon=3000)
        before.append(federation.model.centre[1])
        for number in range(3):
            federation.erase(f"patient-{number:04d}")
        erased.append(federation.model.centre[1])
        fresh.append(correlated(cohort.take(np.arange(3, 20)), epsilon=3000).model.centre[1])
    assert stats.ks_2samp(erased, fresh).pvalue > 1e-6 > stats.ks_2samp(before, fresh).pvalue


def test_a_simulation_repeats_and_equals_its_replay_but_not_a_retraining():
    one, other = correlated(simulated=True), correlated(simulated=True)
    for federation in (one, other):
        federation.erase("patient-0000")
    assert digest(one) == digest(other) == one.replay().sha256
    assert digest(one) != retrained_digest(without(ranged(), "patient-0000"), one.settings)
    assert not np.array_equal(released(correlated()), released(correlated()))


def test_a_repeated_ticket_gets_the_stored_update():
    federation = correlated()
    ticket = federation.erase("patient-0000").receipts[0].ticket
    federation.add_rows(ranged(2, first_id=900))
    again = federation.open_site("north").train(0, [ticket])
    assert np.array_equal(again.extra["moments"], released(federation))
    assert len(memory(federation)["secret"]) == memory(federation)["spent"] == 2


@pytest.mark.parametrize("simulated", [False, True])
def test_a_federation_rolled_back_unnoticed_does_not_use_a_draw_again(simulated):
    federation = correlated(simulated=simulated)
    backup = deepcopy(federation)
    federation.erase("patient-0000")
    backup.erase("patient-0002")
    first, second = memory(federation)["secret"], memory(backup)["secret"]
    assert np.array_equal(first[0], second[0]) and not np.array_equal(first[1], second[1])


@pytest.mark.parametrize(("noise", "spent"), [("correlated", 100), ("independent", 3)])
def test_a_restored_shard_falls_silent_or_pays_for_the_release_that_it_forgot(noise, spent):
    federation = private(noise=noise)
    site, method = federation.open_site("north"), federation.settings.method
    shard = replace(site.shard(0), occasion="restored")
    update = method.local_update(shard, site.task)
    assert shard.memory["spent"] == spent and "secret" not in shard.memory
    later = method.local_update(replace(shard, occasion="change"), site.task)
    assert (update is None) == (later is None) == (noise == "correlated")


def test_a_backup_from_before_a_release_carries_out_the_erasure_and_sends_nothing():
    federation = correlated()
    ticket = federation.file_erasure("patient-0000").id
    backup = deepcopy(federation).open_site("north")
    federation.run_pending()
    assert backup.train(0, [], completed=[ticket]) is None
    assert not backup.store.rows(0).holds(first_key(federation))[0]


def test_another_version_of_the_method_does_not_continue_the_noise(monkeypatch):
    federation = correlated()
    monkeypatch.setattr(Private, "version", Private.version + 1)
    assert federation.open_site("north").train(0, []) is None


def test_when_the_account_runs_out_erasures_are_done_and_the_secret_is_dropped():
    federation = correlated(releases=2)
    for patient in ("patient-0000", "patient-0002", "patient-0004"):
        federation.file_erasure(patient)
        assert federation.run_pending().receipts
    assert federation.silent_shards == [NORTH] and memory(federation).keys() == {"spent", "version"}


def test_changed_patients_differ_in_a_value_a_label_or_their_number_of_rows():
    row, other = (1, np.nan, 3, 0), (1, 2, 3, 0)
    old = rows_of([row, other, row, row, row, row], [0] * 6, [1, 1, 2, 3, 4, 5])
    new = rows_of(
        [other, row, other, row, row, row, row], [0, 0, 0, 1, 0, 0, 0], [1, 1, 2, 3, 4, 4, 6]
    )
    assert changed_patients(old, new).tolist() == [2, 3, 4, 5, 6]


def revise(federation, how, age):
    patient = ranged().take(FIRST)
    patient.features[0, 1] = age
    if (
        how == "readmit"
        and not federation.open_site("north").store.erased(first_key(federation))[0]
    ):
        federation.erase("patient-0000")
    federation.add_rows(patient, replace_known=how == "replace", readmit=how == "readmit")
    federation.run_pending()


def first_key(federation):
    return federation.settings.keys(["patient-0000"], "north")


@pytest.mark.parametrize("how", ["replace", "append", "readmit"])
@pytest.mark.parametrize("versions", [1, 3])
def test_a_version_beyond_the_bound_is_refused_and_the_erasure_is_not(how, versions):
    federation = correlated(versions=versions)
    for age in range(1, versions):
        revise(federation, how, age)
    with pytest.raises(InputError, match=f"versions={versions} .* 'patient-0000' at shard north/0"):
        revise(federation, how, 77)
    assert not federation.pending and federation.replay().sha256 == digest(federation)
    if how == "readmit":
        assert federation.open_site("north").store.erased(first_key(federation))[0]
    else:
        assert federation.erase("patient-0000").receipts


def test_identical_rows_and_new_patients_are_no_further_version():
    federation = correlated()
    for cohort in (ranged(), ranged(4, first_id=900), ranged(4, first_id=900)):
        federation.add_rows(cohort, replace_known=True)
        assert federation.run_pending().receipts


def test_a_refusal_at_one_site_stores_nothing_at_another():
    federation, changed = correlated(), ranged(202)
    changed = replace(changed, ids=np.r_[ranged().ids[:2], ranged(200, first_id=900).ids]).take(
        np.arange(1, 202)
    )
    with pytest.raises(InputError, match="south/0"):
        federation.add_rows(changed, replace_known=True)
    assert (
        len(federation.training_rows()) == 200
        and not federation.open_site("north").store.requests()
    )


def test_a_stored_federation_verifies_and_keeps_only_a_count_of_an_erased_patient(tmp_path, capsys):
    folder, method = tmp_path / "study", Private(noise="correlated", versions=2)
    with StoredFederation.init(folder, ranged(), Settings(ranged().schema, method)) as stored:
        revise(stored, "replace", 61.123456)
        old, key = memory(stored), first_key(stored)
    traces = [b"patient-0000", key.tobytes(), np.float64(61.123456).tobytes()]
    traces += [old[name].tobytes() for name in ("key", "digest", "moments")]
    assert found_in(folder, traces) == set(traces)
    assert pateraser(["erase", str(folder), "patient-0000"]) == 0
    assert not found_in(folder, traces)
    assert pateraser(["verify", str(folder)]) == 0
    assert "secret can still remove" in capsys.readouterr().out
    with StoredFederation.open(folder) as stored, pytest.raises(InputError, match="versions=2"):
        revise(stored, "readmit", 50)


@pytest.mark.parametrize("classes", [2, 3])
def test_the_metric_stretches_the_telling_column_unless_noise_drowns_it(classes):
    clear, drowned = (
        correlated(ranged(classes=classes), epsilon=e, simulated=True).model for e in (100, 0.1)
    )
    weights = np.diag(clear.mahalanobis)
    assert weights[0] > 3 * weights[2] > 0 and weights.sum() == pytest.approx(4)
    assert np.array_equal(drowned.matrix, np.eye(4)) and "Euclidean" in drowned.notes[0]
