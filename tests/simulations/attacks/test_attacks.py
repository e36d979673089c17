"""The audit's attacks, each with a case where it must succeed and one where it must fail."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from pateraser_fl.data.images import array_cohort
from pateraser_fl.data.schema import Column, Schema
from pateraser_fl.errors import TrainingError
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.paper.method import Paper
from pateraser_fl.methods.private.method import Private
from pateraser_fl.settings import Settings
from simulations.attacks.defences import tiny_shards
from simulations.attacks.erasure_attacks import ErasureAttacks
from simulations.attacks.membership import audit_membership, gravest, judge
from simulations.attacks.population import Population
from simulations.attacks.reconstruction import Clue, Decoder
from simulations.attacks.roc import measure_roc
from simulations.attacks.server import rank_one_gap
from simulations.baselines.anchored import Anchored
from simulations.baselines.controls import Ignore
from simulations.cohorts.datasets import load_dataset
from simulations.hospitals import Hospital, generate_cohort
from tests.encoders import Bent, Stubborn
from tests.simulations.attacks.methods import Archive

HOSPITALS = generate_cohort((Hospital("large", 1500), Hospital("small", 12)))


def settings(method, cohort=HOSPITALS, **options):
    return Settings(cohort.schema, method, **{"shards_per_site": 1, "simulated": True, **options})


def roc(separation, seed=0, shape=(200, 10)):
    member = np.random.default_rng(99).random(shape) < 0.5
    return measure_roc(np.random.default_rng(seed).normal(size=shape) + separation * member, member)


def forgetting(method):
    result = audit_membership(HOSPITALS, settings(method), patients=30, shadows=64)
    return result, result.groups


def test_the_auc_counts_ties_as_half():
    random = np.random.default_rng(0)
    member = random.random((50, 8)) < 0.4
    scores = (random.normal(size=member.shape) + member).round()
    assert measure_roc(scores, member).auc == pytest.approx(
        roc_auc_score(member.ravel(), scores.ravel())
    )


def test_a_true_positive_rate_is_given_only_with_enough_non_members():
    scores = np.r_[np.arange(1000.0), np.full(30, 989.5), np.full(70, 988.5)].reshape(-1, 1)
    member = np.arange(1100)[:, None] >= 1000
    enough = measure_roc(scores, member)
    assert (enough.tpr_at_1_percent, enough.tpr_at_0_1_percent) == (0.3, None)
    assert measure_roc(scores[1:], member[1:]).tpr_at_1_percent is None


def test_copies_within_a_trial_do_not_narrow_the_interval():
    scores, member = np.random.default_rng(0).normal(size=(100, 1)), np.arange(100)[:, None] < 50
    one, copied = measure_roc(scores, member), measure_roc(scores.repeat(9, 1), member.repeat(9, 1))
    assert (copied.low, copied.high) == pytest.approx((one.low, one.high))
    assert one.high - one.low == pytest.approx(2 * 1.96 * np.sqrt(101 / (12 * 50 * 50)), rel=0.2)


@pytest.mark.parametrize("separation", [0.0, 1.5])
def test_the_interval_covers_the_true_auc_at_ten_rounds_where_percentiles_do_not(separation):
    random, member = np.random.default_rng(0), np.broadcast_to(np.arange(8) < 3, (10, 8))
    true = ndtr(separation / np.sqrt(2 + 0.7**2))  # each round has a separation of its own
    rocs = [
        measure_roc(
            random.normal(size=(10, 8)) + member * random.normal(separation, 0.7, (10, 1)), member
        )
        for _ in range(200)
    ]
    percentiles = np.array([np.quantile(one.resampled, [0.025, 0.975]) for one in rocs])
    assert np.mean([one.low <= true <= one.high for one in rocs]) >= 0.94
    assert np.mean((percentiles[:, 0] <= true) & (true <= percentiles[:, 1])) < 0.94


def test_a_perfect_score_on_few_patients_still_has_an_interval():
    member = np.broadcast_to([True, False], (10, 2))
    perfect = measure_roc(member.astype(float), member)
    assert 0.6 < perfect.low < 0.8 and perfect.high == perfect.auc == 1


@pytest.mark.parametrize(
    ("original", "erased", "verdict"),
    [
        (2, 0, "forgotten"),
        (2, 0.5, "not forgotten"),
        (0, 0, "inconclusive"),
        (2, -1, "suspect"),
        (0.25, 0, "inconclusive"),
    ],
)
def test_the_verdict_needs_a_working_attack_and_flags_one_far_below_chance(
    original, erased, verdict
):
    assert judge(roc(original, 1), roc(erased, 2), roc(0, 3)) == verdict


def test_an_exact_erasure_scores_the_same_as_retraining_where_the_attack_works():
    result, groups = forgetting(Anchored(anchors_per_class=2))
    assert groups.keys() == {"typical", "outliers", "anchors", "staying"}
    assert result.verdict == "forgotten" and gravest(result.groups).original.auc >= 0.7
    assert result.equal_worlds == result.shadows + result.trials
    assert all(group.erased.auc == group.retrained.auc for group in groups.values())
    assert abs(groups["typical"].erased.auc - 0.5) < 0.12
    assert groups["staying"].verdict == "exposed"


def test_an_erasure_that_does_nothing_is_caught():
    result, _ = forgetting(Ignore(mask=0))
    assert result.verdict == "not forgotten" and result.equal_worlds < result.shadows
    assert gravest(result.groups).erased.auc == gravest(result.groups).original.auc >= 0.7


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "verdict"), [(Bent(), "forgotten"), (Stubborn(), "not forgotten")]
)
def test_a_model_that_learns_only_in_its_encoder_is_attacked_through_it(method, verdict):
    random = np.random.default_rng(0)
    cohort = array_cohort(random.normal(size=(200, 40)), random.integers(2, size=200))
    result = audit_membership(cohort, settings(method, cohort), patients=20, shadows=96)
    assert result.verdict == verdict


@pytest.mark.parametrize(
    ("method", "verdict"), [(Exact(mask=0), "forgotten"), (Ignore(mask=0), "not forgotten")]
)
def test_a_withdrawn_site_is_attacked_among_unequal_sites(method, verdict):
    result = audit_membership(HOSPITALS, settings(method), patients=30, shadows=64, withdraw=True)
    (group,) = result.groups.values()
    assert (result.verdict, result.sites, group.name, group.targets) == (
        verdict,
        2,
        "withdrawn",
        21,
    )
    assert (group.both_models.low > 0.5) is (verdict == "forgotten")


@pytest.mark.parametrize("keeps", [True, False])
def test_a_history_that_remembers_whom_the_model_forgot_is_caught(keeps):
    result = audit_membership(HOSPITALS, settings(Archive(keeps=keeps)), patients=20, shadows=48)
    assert (
        result.equal_worlds == result.shadows + result.trials and result.verdict != "not forgotten"
    )
    assert (gravest(result.history).verdict == "not forgotten") is keeps
    assert (result.stale_worlds > 48) if keeps else (result.stale_worlds == 0)


@pytest.mark.slow
def test_an_attack_that_fails_on_the_original_is_inconclusive():
    result, groups = forgetting(Private())
    assert result.verdict == "inconclusive" and groups["staying"].verdict == "inconclusive"


def test_samples_that_give_no_model_name_the_flag_to_raise():
    one_class = replace(HOSPITALS, labels=np.zeros(len(HOSPITALS), int))
    with pytest.raises(TrainingError, match="raise --patients"):
        audit_membership(one_class, settings(Exact(mask=0)), patients=20, shadows=4)


@pytest.fixture(scope="module")
def undefended():
    return ErasureAttacks(HOSPITALS, settings(Exact(mask=0)), erasures=40)


def test_a_lone_erasure_exposes_the_patient_and_a_batch_much_less(undefended):
    alone, batched = undefended.measure(1), undefended.measure(16)
    assert alone.server.values.mean > 0.85 > 0.3 > alone.server.guessed_values.mean
    assert alone.server.label.mean == 1 and alone.outsider.auc > 0.95
    assert batched.server.values.mean < 0.35 and batched.outsider.auc < 0.85
    assert alone.clients_per_request == 1 and batched.clients_per_request <= 2 / 16


def test_the_attackers_population_has_no_patient_of_the_federation_and_no_stranger(undefended):
    known = undefended.known.rows.keys
    assert len(known) > 100
    assert (
        not undefended.target.training.holds(known).any()
        and not undefended.strangers.holds(known).any()
    )


def test_the_schema_changes_once_the_erasures_leave_a_column_constant():
    random = np.random.default_rng(0)
    cohort = array_cohort(random.normal(size=(100, 2)), random.integers(2, size=100))
    target = ErasureAttacks(cohort, settings(Exact(), cohort), erasures=20).target
    assert target.schema_changes(cohort) == ()
    (erased,) = target.erase(target.shadow, 1).erased.ids
    table = replace(cohort, features=cohort.features.copy())
    table.features[cohort.ids != erased, 0] = 0
    target.settings = replace(target.settings, schema=replace(cohort.schema, inferred=True))
    assert any("kind" in change for change in target.schema_changes(table))


@pytest.mark.parametrize(
    ("method", "leaks"),
    [(Private(), False), (Private(epsilon=1e9), True), (Ignore(mask=0), False)],
)
def test_the_attacks_fail_under_noise_and_succeed_once_it_is_taken_away(method, leaks):
    exposure = ErasureAttacks(HOSPITALS, settings(method), erasures=40).measure()
    assert exposure.server.values.mean > 0.9 if leaks else exposure.server.gain.mean < 0.02
    assert exposure.outsider.auc > 0.9 if leaks else exposure.outsider.auc < 0.65


def test_one_update_gives_a_lone_patient_away_and_min_patients_has_a_price(undefended):
    by_size = {one.patients: one for one in tiny_shards(undefended, None, 100)}
    assert by_size[1].recovery.values.mean > 0.99 and by_size[50].recovery.gain.mean < 0.05
    assert by_size[5].presence.auc > 0.9 > by_size[50].presence.auc
    small = np.count_nonzero(undefended.target.training.sites == "small") / len(
        undefended.target.training
    )
    assert (by_size[1].silenced_share, by_size[20].silenced_share) == (0, small)


def test_the_mask_hides_the_values_of_a_tiny_shard():
    by_size = {
        one.patients: one
        for one in tiny_shards(ErasureAttacks(HOSPITALS, settings(Exact()), 40), None, 100)
    }
    assert by_size[1].recovery.gain.mean < 0.05 and by_size[5].presence.auc < 0.8


def test_the_papers_scatter_changes_by_the_gap_to_the_anchor_which_rebuilds_the_row(undefended):
    random = np.random.default_rng(0)
    cohort = array_cohort(
        (random.random((1200, 12)) < 0.3).astype(float), random.integers(2, size=1200)
    )
    attacks = ErasureAttacks(
        cohort, settings(Paper(steps=3), cohort, shards_per_site=2), erasures=40
    )
    server = attacks.measure().server
    assert (
        server.attack == "rank_one" and server.values.mean > 0.9 > 0.75 > server.guessed_values.mean
    )
    view = undefended.target.erase(undefended.target.shadow, 1).shards[0]
    assert rank_one_gap(view.before, view.after) is None


def test_a_category_counts_once_and_a_missing_value_not_at_all():
    columns = (Column("age"), Column("ward", "category", ("a", "b", "c")), Column("weight"))
    chosen = Settings(Schema("label", ("no", "yes"), columns))
    known = np.array([[50, 1, 0, 0, 70]] * 8 + [[70, 0, 1, 0, 90]] * 4, float)
    cohort = replace(array_cohort(known, np.arange(12) // 8), schema=chosen.schema)
    decoder = Decoder(Population(chosen.rows_by_store(cohort)["hospital"], chosen), chosen.schema)
    truth = np.array([[50.5, 0, 0, 1, np.nan, 0, 1]])
    result = decoder.recovery(
        "count_times_centre", [Clue(np.nan_to_num(truth[0]), 0)], np.full(7, 0.01), truth
    )
    assert (result.values.mean, result.label.mean) == (1, 1)
    assert (result.guessed_values.mean, result.guessed_label.mean) == (0.5, 0)


@pytest.mark.slow
def test_a_heart_patient_is_rebuilt_without_a_defence_and_not_under_private(real_table):
    cohort = load_dataset("heart", real_table("heart.csv.gz").parent).cohort.take(np.arange(30_000))
    ranges = {
        "BMI": (12, 60),
        "Diabetes": (0, 2),
        "GenHlth": (1, 5),
        "MentHlth": (0, 30),
        "PhysHlth": (0, 30),
    }
    ranges |= {"Age": (1, 13), "Education": (1, 6), "Income": (1, 8)}
    cohort = replace(cohort, schema=cohort.schema.with_ranges(ranges))
    bare, noisy = (
        ErasureAttacks(cohort, settings(method, cohort, shards_per_site=10), 60).measure().server
        for method in (Exact(mask=0), Private())
    )
    assert bare.values.mean >= 0.9 and noisy.gain.low <= 0
