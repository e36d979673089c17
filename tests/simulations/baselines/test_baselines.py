from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from sklearn.neighbors import NeighborhoodComponentsAnalysis

from pateraser_fl.errors import InputError, TrainingError, UnsupportedError
from pateraser_fl.methods.paper.training import adam
from pateraser_fl.methods.registry import load_method, method_name, require
from pateraser_fl.settings import POOLED
from simulations.baselines import BASELINES
from simulations.baselines.published import summed_pairs_scatter
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

CONTROLS = ("finetune", "ignore")
ERASED = ("patient-0003", "patient-0010")


def train(name, cohort=None, shards=2, **options):
    cohort = small_cohort(120) if cohort is None else cohort
    return trained(cohort, method=load_method(name, options), shards_per_site=shards)


def submodels(federation):
    return [update.metric for _, update in sorted(federation.coordinator.state.updates.items())]


@pytest.mark.parametrize("rows_each", [1, 3])
def test_the_scatter_of_all_pairs_matches_a_plain_loop(rows_each):
    random = np.random.default_rng(0)
    points, labels = random.normal(size=(20, 3)), random.integers(3, size=20)
    keys = np.arange(20, dtype=np.uint64) // rows_each
    expected = sum(
        (1 if labels[i] == labels[j] else -1)
        * np.outer(points[i] - points[j], points[i] - points[j])
        for i, j in combinations(range(20), 2)
        if keys[i] != keys[j]
    )
    np.testing.assert_allclose(summed_pairs_scatter(points, labels, keys), expected)


@pytest.mark.parametrize(("labels", "keys"), [([0, 0, 0], [1, 2, 3]), ([0, 0, 1], [1, 1, 2])])
def test_there_is_no_scatter_without_both_kinds_of_pair(labels, keys):
    assert summed_pairs_scatter(np.eye(3), np.array(labels), np.array(keys, np.uint64)) is None


@pytest.mark.parametrize("name", BASELINES)
def test_an_erasure_equals_retraining_except_for_the_controls(name):
    federation = train(name)
    assert method_name(federation.settings.method) == name
    for patient in ERASED:
        assert len(federation.erase(patient).contacted) == 1
    fresh = retrained_digest(without(small_cohort(120), *ERASED), federation.settings)
    assert (digest(federation) == fresh) == (digest(federation) == federation.replay().sha256)
    assert (digest(federation) == fresh) == (name not in CONTROLS)


def test_retrain_is_adam_on_all_sites_patients_under_one_scaler():
    cohort = small_cohort(120)
    federation = train("retrain", cohort, scaling="standard")
    points = np.nan_to_num(
        (cohort.features - np.nanmean(cohort.features, 0)) / np.nanstd(cohort.features, 0)
    )
    scatter = summed_pairs_scatter(points, cohort.labels, np.arange(120, dtype=np.uint64))
    assert len(federation.shards) == 1
    np.testing.assert_allclose(
        federation.model.matrix, adam(scatter, np.eye(4), 0.01, 100), atol=1e-9
    )


def test_average_is_the_mean_of_the_submodels():
    federation = train("average")
    np.testing.assert_allclose(federation.model.matrix, sum(submodels(federation)) / 4)


def test_random_is_one_submodel_which_the_seed_draws():
    drawn = set()
    for seed in range(4):
        federation = trained(small_cohort(120), method=load_method("random"), seed=seed)
        (at,) = np.flatnonzero(
            [np.array_equal(federation.model.matrix, m) for m in submodels(federation)]
        )
        drawn.add(at)
    assert len(drawn) > 1


def test_euclidean_is_the_identity_under_the_scaling_of_exact():
    assert digest(train("euclidean")) == train("exact").model.euclidean().sha256


def test_pooled_is_exact_with_one_shard_at_one_site():
    cohort = small_cohort(120).with_observed_scale()
    # A shard's name is in its mask's key.
    merged = replace(cohort, sites=np.full(120, POOLED, object))
    pooled = trained(cohort, method=load_method("pooled"), shared_ids=True)
    assert digest(pooled) == digest(trained(merged, shards_per_site=1, shared_ids=True))


def test_nca_is_scikit_learns_on_the_subsample_that_it_states():
    federation = train("nca", subsample=50, steps=3)
    model, rows = federation.model, federation.training_rows()
    reference = NeighborhoodComponentsAnalysis(init="identity", max_iter=3)
    reference.fit(model.standardise(rows.features[:50]), rows.labels[:50])
    expected = reference.transform(model.standardise(rows.features))
    np.testing.assert_allclose(model.transform(rows.features), expected, atol=1e-8)
    assert "at most 50 patients" in model.notes[-1]


def test_nca_says_so_when_its_subsample_has_one_class():
    cohort = small_cohort(40)
    with pytest.raises(TrainingError, match="subsample"):
        train("nca", replace(cohort, labels=cohort.labels * 0))


def test_finetune_takes_further_steps_from_the_old_matrix():
    federation = train("finetune", further_steps=4)
    old = federation.model.matrix
    assert digest(federation) == digest(train("retrain"))
    federation.erase(*ERASED)
    ((_, update),) = train(
        "retrain", without(small_cohort(120), *ERASED)
    ).coordinator.state.updates.items()
    np.testing.assert_allclose(federation.model.matrix, adam(update.scatter, old, 0.01, 4))


@pytest.mark.parametrize("name", CONTROLS)
def test_a_controls_model_survives_a_round_without_a_change(name):
    federation = train(name)
    federation.erase(*ERASED)
    before = digest(federation)
    federation.train()
    assert digest(federation) == before


def test_ignore_keeps_the_model_even_when_every_patient_is_erased():
    cohort = small_cohort(40)
    federation = train("ignore", cohort)
    for patients in np.array_split(cohort.ids, 4):
        federation.erase(*patients)
        assert digest(federation) == digest(train("exact", cohort))
    assert not len(federation.training_rows())


def test_ignore_still_learns_from_the_erased_after_rows_are_added():
    ignoring, never_asked = train("ignore"), train("exact")
    ignoring.erase(*ERASED)
    for federation in (ignoring, never_asked):
        federation.add_rows(small_cohort(40, first_id=500))
        federation.run_pending()
    assert digest(ignoring) == digest(never_asked)


@pytest.mark.parametrize("name", ["paper", "retrain", "pooled", "nca", "finetune"])
def test_a_method_that_pools_rows_refuses_a_deployment(name):
    with pytest.raises(UnsupportedError, match="deploy"):
        require(load_method(name), "deploy")


@pytest.mark.parametrize(
    ("name", "key"), [("nca", "subsample"), ("nca", "steps"), ("finetune", "further_steps")]
)
def test_a_bad_setting_of_a_baseline_is_refused_by_name(name, key):
    with pytest.raises(InputError, match=key):
        load_method(name, {key: -1})


def test_ignore_keeps_a_withdrawn_site_in_the_model_and_says_so():
    federation = train("ignore")
    before, (receipt,) = digest(federation), federation.withdraw_site("north").receipts
    federation.erase("patient-0003")
    assert federation.sites == ["south"] and digest(federation) == before
    assert "Nothing was forgotten" in receipt.notes[0]
