"""The regression that knows nothing of the method, and a researcher's own attacks."""

from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl.errors import InputError
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.registry import load_method
from pateraser_fl.settings import Settings
from simulations.attacks.erasure_attacks import ErasureAttacks
from simulations.attacks.own_attacks import load_attacks
from simulations.attacks.wiener import without_shared_noise
from simulations.baselines.controls import Ignore
from simulations.hospitals import Hospital, generate_cohort
from tests.simulations.attacks.methods import Archive, Hidden, ReusedNoise, read_the_sketch

COHORT = generate_cohort((Hospital("large", 1200), Hospital("small", 120)))


def attacks(method, erasures=50, own=(), cohort=COHORT):
    settings = Settings(cohort.schema, method, shards_per_site=1, simulated=True)
    return ErasureAttacks(cohort, settings, erasures, load_attacks(own))


@pytest.mark.slow
def test_downdate_gives_the_row_to_the_server_and_its_memory_and_ignore_to_nobody():
    exposure, control = (
        attacks(load_method("downdate"), 120).measure(),
        attacks(Ignore(mask=0), 20).measure(),
    )
    for found in (exposure.server, exposure.history):
        assert (
            found.attack == "regression"
            and found.values.mean >= 0.9 > 0.4 > found.guessed_values.mean
        )
    assert exposure.outsider_rebuilds.label_gain.low > 0 and exposure.outsider.auc > 0.8
    assert {
        one.gain.mean
        for found in control.attempts.values()
        for one in found
        if one.attack == "regression"
    } == {0}


@pytest.mark.parametrize(
    ("method", "leaks"), [(Hidden(), True), (Hidden(means=True), True), (Hidden(noise=1e6), False)]
)
def test_a_random_projection_in_an_array_of_the_methods_own_is_undone(method, leaks):
    server = attacks(method).measure().server
    assert server.values.mean >= 0.9 and server.label.mean == 1 if leaks else server.gain.low <= 0


def test_what_single_requests_taught_carries_over_to_batches_and_small_sites():
    hidden = attacks(Hidden(means=True))
    small = hidden.small_sites()
    assert small.sites == 1 and small.patients < 120 and small.revealed.server.values.mean >= 0.9
    assert 0 < hidden.measure(3).server.gain.mean < small.revealed.server.gain.mean
    equal = generate_cohort((Hospital("one", 150), Hospital("other", 150)))
    assert attacks(Hidden(), cohort=equal).small_sites() is None


@pytest.mark.slow
def test_a_gradient_of_the_erased_row_gives_it_away_in_whichever_round_it_is_sent():
    method = load_method("puf", {"rounds": 2, "recovery": 1})
    server, control = (
        attacks(one, 20).measure().server
        for one in (method, load_method("continue", {"rounds": 2, "recovery": 1}))
    )
    assert (
        server.values.mean > 0.8
        and server.arrays[0].startswith("forget")
        and control.gain.mean < 0.1
    )


@pytest.mark.slow
def test_the_whole_history_under_correlated_noise_is_no_better_than_guessing_unless_noise_is_reused():
    sound, reused = (
        attacks(kind(releases=200), 60).measure().attempts["server"]
        for kind in (Private, ReusedNoise)
    )
    assert {one.attack for one in sound} == {"regression"}
    assert all(one.gain.low <= 0 and one.gain.mean < 0.02 for one in sound)
    assert (
        all(one.gain.low > 0.1 for one in reused) and max(one.values.mean for one in reused) > 0.9
    )


def test_other_rounds_remove_the_noise_that_they_share_and_add_little_where_they_share_none():
    random = np.random.default_rng(0)
    rows, draws = random.normal(size=(100, 400)), random.normal(0, 10, (100, 400))
    noisy = rows + draws - np.roll(draws, 1, axis=0)  # the change between releases with fresh noise
    assert np.std(without_shared_noise(noisy, [0] * 100) - rows) < np.std(noisy - rows) / 2
    assert np.std(without_shared_noise(rows, [0] * 100) - rows) < 0.15


def test_a_server_that_receives_no_numbers_is_not_attacked():
    class Mute(Archive):
        def train(self, server):
            return Hidden().aggregate(None, server.task)

        def local_update(self, shard, task):
            return None

    exposure = attacks(Mute(), 20).measure()
    assert (
        exposure.server is None and exposure.history is None and exposure.attempts["server"] == []
    )


def test_a_researchers_attack_is_scored_and_never_given_a_row_that_it_must_estimate():
    def parrot(shadows, rows, views):
        assert (
            not {id(view) for view in shadows} & {id(view) for view in views}
            and not np.isnan(rows).all(1).any()
        )
        return np.resize(rows, (len(views), rows.shape[1]))

    name = "tests.simulations.attacks.methods:read_the_sketch"
    complete = replace(COHORT, features=np.nan_to_num(COHORT.features))
    exposure = attacks(Hidden(), own=[name, parrot], cohort=complete).measure()
    regression, theirs, copied = exposure.attempts["server"]
    assert theirs.attack == name and theirs.values.mean >= 0.9 and copied.gain.mean < 0.05
    assert exposure.server in (regression, theirs) and len(exposure.attempts["outsider"]) == 2
    assert list(load_attacks([read_the_sketch])) == [name]


def test_the_attackers_are_given_the_rows_of_shadow_patients_only():
    given = []
    audited = attacks(Hidden(), 30, [lambda shadows, rows, views: given.extend(rows)])
    audited.measure()
    target = audited.target
    known = audited.decoder.truth(target.patients.take(target.shadow))
    assert len({row.tobytes() for row in given}) == 30
    assert {row.tobytes() for row in given} <= {row.tobytes() for row in known}


def test_an_attack_that_returns_another_shape_is_told_which_is_wanted():
    with pytest.raises(InputError, match=r"returned shape \(3,\); it must be \(20, "):
        attacks(Hidden(), 20, [lambda shadows, rows, views: [1, 2, 3]]).measure()
