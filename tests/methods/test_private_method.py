"""Method `private`: the sensitivity, the noise, the account, and what erasure means."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from pateraser_fl.cli.main import main as pateraser
from pateraser_fl.errors import InputError, UnsupportedError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.learning.determinism import normal_draws
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Shard, ShardId
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.private.method import Private
from pateraser_fl.methods.private.moments import class_scatter, true_moments, unit_deviations
from pateraser_fl.methods.private.noise import noise_multiplier, with_noise
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import load_settings, settings_toml
from simulations.cohorts.datasets import load_dataset
from simulations.experiment.measures import score_federation
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

RANGES = {"marker": (-4, 6), "age": (10, 90), "noise": (-400, 400)}
NORTH = ShardId("north", 0)


def ranged(n=200, **options):
    cohort = small_cohort(n, **options)
    return replace(cohort, schema=cohort.schema.with_ranges(RANGES))


def private(cohort=None, *, simulated=False, shared_ids=False, **options):
    """A federation with one shard a site, and independent noise for 100 releases unless told."""
    method = Private(**{"noise": "independent", "releases": 100, **options})
    return trained(
        cohort or ranged(),
        method=method,
        shards_per_site=1,
        simulated=simulated,
        shared_ids=shared_ids,
    )


def rows_of(features, labels, patients):
    ids = np.array([str(patient) for patient in patients], object)
    features = np.array(features, float).reshape(len(ids), 4)
    return Rows.ordered(features, np.array(labels, int), ids, ids, np.array(patients, np.uint64))


def released(federation, shard=NORTH):
    return federation.coordinator.state.updates[shard].extra["moments"]


def memory(federation):
    return federation.open_site("north").store.memory(0)


def noise_of(federation):
    """The noise in the latest release of shard north/0, in deviations."""
    site = federation.open_site("north")
    exact = true_moments(site.current_rows(0), site.task).flat()
    return (released(federation) - exact) / federation.settings.method.deviations(site.task)


TASK = Settings(ranged(classes=3).schema).task()
VALUES = st.one_of(st.floats(), st.floats(-5, 100), st.sampled_from([-4, 6, 10, 90, 50, 0, 1, 400]))
ROW = st.tuples(st.tuples(*[VALUES] * 4), st.integers(0, 2))


def influence(others, own):
    """How far one patient's rows move the moments, in the norm that the noise is calibrated to."""
    both = [*others, *own]
    features, labels = [row for row, _ in both], [label for _, label in both]
    patients = [1 + at // 2 for at in range(len(others))] + [0] * len(own)
    rows = rows_of(features, labels, patients)
    change = true_moments(rows, TASK).flat() - true_moments(rows.take(rows.keys != 0), TASK).flat()
    return np.linalg.norm(change / unit_deviations(TASK))


@given(st.lists(ROW, max_size=6), st.lists(ROW, min_size=1, max_size=8))
def test_a_patient_with_any_rows_moves_the_moments_by_at_most_the_sensitivity(others, own):
    assert influence(others, own) <= 1 + 1e-9


@pytest.mark.parametrize("row", [(1e300, -np.inf, 400, 1), (1, 50, 0, 0), (np.nan,) * 4])
@pytest.mark.parametrize("copies", [1, 40])
def test_extreme_central_and_missing_values_reach_the_sensitivity_exactly(row, copies):
    assert influence([((0, 20, 3, 1), 1)], [(row, 2)] * copies) == pytest.approx(1)


def test_the_same_rows_as_two_patients_exceed_the_sensitivity():
    moments = true_moments(rows_of([(6, 90, 400, 1)] * 2, [0, 0], [1, 2]), TASK)
    assert np.linalg.norm(moments.flat() / unit_deviations(TASK)) == pytest.approx(2)


@pytest.mark.parametrize(
    ("epsilon", "delta", "releases"), [(1, 1e-5, 100), (0.2, 1e-7, 7), (8, 1e-3, 1)]
)
def test_an_accountant_composes_the_releases_to_epsilon_and_one_more_exceeds_it(
    epsilon, delta, releases
):
    accounting = pytest.importorskip("dp_accounting")
    event = accounting.GaussianDpEvent(noise_multiplier(epsilon, delta, releases))
    accountant = accounting.pld.PLDAccountant(value_discretization_interval=epsilon / 2000).compose(
        event, releases
    )
    assert 0.999 * epsilon < accountant.get_epsilon(delta) <= epsilon
    assert accountant.compose(event).get_epsilon(delta) > epsilon


@pytest.mark.filterwarnings("ignore:divide by zero")
@pytest.mark.parametrize("delta", [1e-12, 1e-5, 0.1])
def test_the_multiplier_is_dp_accountings_rounded_up_to_five_digits(delta):
    accounting = pytest.importorskip("dp_accounting")
    for epsilon in (1e-3, 0.3, 1, 8, 300, 1e9):
        exact = accounting.get_sigma_gaussian(epsilon, delta) * 10
        digit = 10 ** (np.floor(np.log10(exact)) - 4)
        assert noise_multiplier(epsilon, delta, 100) == pytest.approx(
            np.ceil(exact / digit) * digit, 1e-12
        )


def test_a_patient_at_four_sites_needs_twice_the_noise():
    ratio = Private(sites_per_patient=4).deviations(TASK) / Private().deviations(TASK)
    assert ratio == pytest.approx(2, rel=1e-3)


def test_the_noise_is_gaussian_and_hides_the_low_bits_of_the_value():
    deviations, normal = np.full(20_000, 3.0), normal_draws([b"key"], 20_000)[0]
    noisy = with_noise(np.full(20_000, 7.0), deviations, normal)
    assert stats.kstest(noisy, stats.norm(7, 3).cdf).pvalue > 0.001
    assert np.array_equal(noisy, with_noise(np.full(20_000, 7.0 + 1e-13), deviations, normal))


def test_the_scatter_from_class_means_is_that_of_all_pairs():
    classes = np.random.default_rng(0).normal(size=(3, 5, 4)) + np.arange(3)[:, None, None]
    pairs = {
        (a, b): np.mean([np.outer(x - y, x - y) for x in classes[a] for y in classes[b]], axis=0)
        for a, b in np.ndindex(3, 3)
    }
    alike, unlike = (
        np.mean([m for (a, b), m in pairs.items() if (a == b) == same], axis=0) for same in (1, 0)
    )
    assert class_scatter(classes.mean(axis=1)) == pytest.approx(alike - unlike)


def test_all_that_a_client_sends_follows_from_the_noisy_moments():
    method, task, kept = Private(epsilon=50), Settings(ranged().schema).task(), {}
    rows = Settings(ranged().schema).rows_by_store(ranged())["north"]
    sent = method.local_update(Shard(NORTH, rows, kept), task).to_arrays()
    blind = method.local_update(
        Shard(NORTH, Rows.empty(4), kept, occasion="repeat"), task
    ).to_arrays()
    assert sent["votes"] and all(np.array_equal(sent[name], blind[name]) for name in sent)


def test_a_shard_of_one_or_no_patients_answers_like_any_other():
    cohort = ranged(41)
    cohort = replace(cohort, sites=np.array(["north"] + ["south"] * 40, object))
    federation = private(cohort)
    assert not federation.erase("patient-0000").pending
    assert federation.silent_shards == []
    assert len({len(exchange.reply.content["update"]) for exchange in federation.runtime.log}) == 1
    assert trained(cohort, shards_per_site=1).silent_shards == [NORTH]


def test_the_default_number_of_shards_does_not_depend_on_the_sites_size():
    cohort = ranged(4400, sites=("north",))
    assert Settings(cohort.schema, Private()).with_sites(cohort).shards == {"north": 1}
    assert Settings(cohort.schema, Exact()).with_sites(cohort).shards == {"north": 2}


def test_scores_are_not_sent_outside_a_simulation():
    federation = trained(ranged(), method=Private(), test_share=0.2)
    with pytest.raises(UnsupportedError, match="scores"):
        federation.evaluate_sites()
    simulation = trained(ranged(), method=Private(), test_share=0.2, simulated=True)
    assert simulation.evaluate_sites()["north"].queries > 0


def test_the_seed_decides_the_noise_only_in_a_simulation():
    assert digest(private(simulated=True)) == digest(private(simulated=True))
    assert not np.array_equal(released(private()), released(private()))


def test_saved_settings_and_stored_federations_are_never_simulated(tmp_path):
    settings = Settings(ranged().schema, Private(), simulated=True)
    (tmp_path / "settings.toml").write_text(settings_toml(settings))
    assert not load_settings(tmp_path / "settings.toml").simulated
    with StoredFederation.init(tmp_path / "study", ranged(), settings) as stored:
        assert digest(stored) != digest(
            trained(ranged(), method=Private(), shards_per_site=1, simulated=True)
        )


@pytest.mark.parametrize("simulated", [False, True])
def test_each_erasure_draws_independent_noise_of_the_calibrated_size(simulated):
    federation = private(simulated=simulated)
    draws = [noise_of(federation)]
    for number in range(0, 120, 2):
        federation.erase(f"patient-{number:04d}")
        draws.append(noise_of(federation))
    draws = np.array(draws)  # 1,342 values, so each bound below is over six standard errors away
    assert abs(draws.mean()) < 0.17 and abs(draws.std() - 1) < 0.12
    assert abs((draws[1:] * draws[:-1]).mean()) < 0.17


def test_a_request_that_changes_no_row_still_gets_new_noise():
    federation = private()
    before = released(federation)
    federation.add_rows(ranged().take(np.array([0])), replace_known=True)
    federation.run_pending()
    assert not np.array_equal(before, released(federation))


def test_a_repeated_ticket_gets_the_stored_update_and_spends_nothing():
    federation = private()
    ticket = federation.erase("patient-0000").receipts[0].ticket
    federation.add_rows(ranged(2, first_id=900))  # the rows change before the ticket comes again
    again = federation.open_site("north").train(0, [ticket])
    assert np.array_equal(again.extra["moments"], released(federation))
    assert memory(federation)["spent"] == 2


def test_a_lost_reply_and_a_second_training_spend_nothing():
    federation = private()
    federation.runtime.intercept = lambda shard, reply: None
    assert federation.erase("patient-0000").pending
    federation.runtime.intercept, drawn = None, memory(federation)["moments"]
    federation.train()
    assert not federation.pending and np.array_equal(drawn, released(federation))
    assert memory(federation)["spent"] == 2


def test_a_new_version_of_the_method_pays_for_a_new_release(monkeypatch):
    federation = private()
    monkeypatch.setattr(Private, "version", Private.version + 1)
    federation.open_site("north").train(0, [])
    assert memory(federation)["spent"] == 2


def test_a_replay_repeats_the_update_from_the_rows_and_never_draws_noise():
    federation = private()
    federation.erase("patient-0000")
    assert federation.replay().sha256 == digest(federation)
    assert memory(federation)["spent"] == 2
    federation.add_rows(ranged(1, first_id=900))
    assert federation.open_site("north").replay(0) is None
    assert Federation.create(ranged(), federation.settings).open_site("north").replay(0) is None


def test_the_account_outlasts_the_process_and_verify_spends_none_of_it(tmp_path, capsys):
    folder = tmp_path / "study"
    with StoredFederation.init(folder, ranged(), Settings(ranged().schema, Private())) as stored:
        old = memory(stored)
    assert pateraser(["erase", str(folder), "patient-0000"]) == 0
    assert pateraser(["verify", str(folder)]) == 0
    with StoredFederation.open(folder) as stored:
        new = memory(stored)
    on_disk = b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())
    assert new["spent"] == 2
    for name in ("key", "digest", "moments"):
        assert new[name].tobytes() in on_disk and old[name].tobytes() not in on_disk


def test_when_the_account_runs_out_the_erasure_is_done_and_the_shard_is_left_out():
    def erase(patient):
        federation.file_erasure(patient)
        return federation.run_pending()

    federation = private(releases=2)
    assert not erase("patient-0000").exhausted and federation.silent_shards == []
    last = erase("patient-0002")
    assert last.receipts and list(last.exhausted) == federation.silent_shards == [NORTH]
    federation.add_rows(ranged(1, first_id=900))
    federation.train()
    assert federation.silent_shards == [NORTH] and memory(federation).keys() == {"spent", "version"}
    assert federation.replay().sha256 == digest(federation)
    assert erase("patient-0001").receipts and erase("patient-0003").receipts
    assert (
        federation.model is None
        and "2 private updates" in federation.coordinator.state.why_no_model
    )


def test_each_of_m_k_and_r_k_changes_the_model_of_equation_14():
    federation = private(simulated=True, epsilon=300, aggregation="gradient")
    updates = federation.coordinator.state.updates.stacked()
    for name in ("metric", "scatter"):
        changed = getattr(updates, name).copy()
        changed[0, 1, 1] += 0.5
        model = federation.settings.method.aggregate(
            replace(updates, **{name: changed}), federation.coordinator.task
        )
        assert not np.allclose(model.matrix, federation.model.matrix)


def test_both_kinds_of_noise_have_one_server():
    federation = private(epsilon=100, releases=1)
    updates = federation.coordinator.state.updates.stacked()
    model = Private(epsilon=100, releases=1).aggregate(updates, federation.coordinator.task)
    assert model.matrix == pytest.approx(federation.model.matrix)
    assert not np.allclose(model.matrix, np.eye(4))


@pytest.mark.parametrize("aggregation", ["moments", "gradient"])
def test_given_the_same_noise_erasure_equals_retraining_bit_for_bit(aggregation):
    federation, gone = (
        private(simulated=True, epsilon=300, aggregation=aggregation),
        ["patient-0000", "patient-0007"],
    )
    assert digest(federation) != retrained_digest(without(ranged(), *gone), federation.settings)
    for patient in gone:
        federation.erase(patient)
    assert digest(federation) == retrained_digest(without(ranged(), *gone), federation.settings)
    assert not np.allclose(federation.model.matrix, np.eye(4))


@pytest.mark.slow
def test_with_secret_noise_erasure_equals_retraining_in_distribution():
    cohort, before, erased, fresh = ranged(20, sites=("north",)), [], [], []
    cohort.features[:3, 1] = 90
    for _ in range(40):
        federation = private(cohort, epsilon=3000)
        before.append(federation.model.centre[1])
        federation.erase("patient-0000", "patient-0001", "patient-0002")
        erased.append(federation.model.centre[1])
        fresh.append(private(cohort.take(np.arange(3, 20)), epsilon=3000).model.centre[1])
    assert stats.ks_2samp(erased, fresh).pvalue > 1e-6 > stats.ks_2samp(before, fresh).pvalue


def test_with_little_noise_the_scaling_is_the_observed_mean_and_deviation():
    cohort = ranged(classes=3)
    model = private(cohort, epsilon=1e9, simulated=True).model
    assert model.centre == pytest.approx(np.nanmean(cohort.features, axis=0), abs=0.02)
    assert model.spread == pytest.approx([*np.nanstd(cohort.features, axis=0)[:3], 0.5], rel=0.01)
    assert np.argmax(np.diag(model.mahalanobis)) == 0


def test_where_noise_drowns_the_classes_the_metric_is_euclidean_and_says_so():
    model = private(simulated=True).model
    assert np.array_equal(model.matrix, np.eye(4)) and (model.spread > 0).all()
    assert "Euclidean" in model.notes[0] and "in distribution" in model.notes[1]


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 0},
        {"delta": 0},
        {"delta": 1},
        {"releases": 0},
        {"min_patients": 5},
        {"aggregation": "sum"},
        {"noise": "none"},
        {"versions": 2, "noise": "independent"},
        {"versions": 0},
    ],
)
def test_a_setting_that_voids_the_guarantee_is_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Private(**options)


def test_a_number_without_a_range_is_refused_by_name():
    cohort = small_cohort()
    with pytest.raises(InputError, match="range for marker, noise; give --range"):
        private(replace(cohort, schema=cohort.schema.with_ranges({"age": (0, 110)})))


@pytest.mark.slow
def test_on_cardio_epsilon_1_costs_less_than_a_point_of_auroc(real_table):
    cohort = load_dataset("cardio", real_table("cardio.csv").parent).cohort
    ranges = {"age": (10950, 25550), "height": (140, 200), "weight": (40, 150), "ap_hi": (80, 200)}
    ranges |= {"ap_lo": (50, 120), "gender": (1, 2), "cholesterol": (1, 3), "gluc": (1, 3)}
    cohort = replace(cohort, schema=cohort.schema.with_ranges(ranges))
    exact, noisy = (
        score_federation(
            trained(cohort, method=method, shards_per_site=20, test_share=0.2, simulated=True), 4000
        )
        for method in (Exact(), Private())
    )
    assert noisy.learned.auroc > exact.learned.auroc - 0.01
