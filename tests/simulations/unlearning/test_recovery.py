"""Other starting weights, further training, and recovery until a validation score."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from pateraser_fl import InputError, UnsupportedError, load_method
from simulations.unlearning.further import train_further
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without

COHORT = small_cohort(600, ("a", "b", "c")).with_observed_scale()


def federation_of(name, cohort=COHORT, **options):
    method = load_method(name, {"rounds": 6} | options)
    return trained(cohort, method=method, shards_per_site=1, simulated=True)


def auroc(model, rows):
    chances = model.encoder.probabilities(model.standardise(rows.features))
    return roc_auc_score(rows.labels, chances[:, 1])


def test_reseed_trains_as_fedavg_and_keeps_nothing_of_a_site_that_leaves():
    flipped = replace(COHORT, labels=COHORT.labels ^ (COHORT.sites == "a"))
    first, second = federation_of("reseed"), federation_of("reseed", flipped)
    plain = federation_of("fedavg")
    assert digest(second) != digest(first) == digest(plain)
    for federation in (first, second, plain):
        federation.withdraw_site("a")
    assert digest(first) == digest(second)
    assert first.model.distance_to(plain.model) > 0.5


@pytest.mark.parametrize("learner", ["mlp", "linear"])
def test_a_network_is_trained_further_and_a_matrix_is_not(learner):
    federation = federation_of("fedavg", rounds=1, rate=1e-6, learner=learner, init=1)
    rows = federation.training_rows()
    further = train_further(federation.model, rows, epochs=10)
    assert auroc(further, rows) > 0.85 > auroc(federation.model, rows)
    with pytest.raises(UnsupportedError):
        train_further(trained(COHORT).model, rows)


@pytest.mark.parametrize("name", ["not", "fedosd"])
def test_recovery_stops_at_the_first_round_that_reaches_the_score_and_pays_for_its_checks(name):
    def withdrawal(**options):
        federation = federation_of(name, validation_share=0.3, **options)
        return federation, federation.withdraw_site("a")

    federation, whole = withdrawal(recovery=6)
    rows = federation.training_rows()
    scores = [auroc(m, rows.take(federation.settings.method.validates(rows))) for m in whole.models]
    for until in (0.01, (scores[0] + max(scores)) / 2) if name == "not" else (0.01,):
        _, outcome = withdrawal(until=until)
        rounds = int(np.argmax(np.array(scores) >= until))
        assert outcome.models[-1].sha256 == whole.models[rounds].sha256
        assert outcome.exchanges == whole.exchanges - 6 + 2 * rounds + 1
    federation, _ = withdrawal(until=1)
    assert digest(federation) == whole.models[-1].sha256
    assert "its limit of 6 rounds" in federation.model.notes[0]


@pytest.mark.parametrize("name", ["fedavg", "fats"])
def test_validation_patients_are_never_trained_on(name):
    federation = federation_of(name, validation_share=0.3, rounds=2)
    rows = federation.training_rows()
    aside = federation.settings.method.validates(rows)
    assert digest(federation) == retrained_digest(
        without(COHORT, *rows.ids[aside]), federation.settings
    )
    erased = [rows.ids[aside][0], rows.ids[~aside][0]]
    federation.erase(*erased)
    assert digest(federation) == retrained_digest(without(COHORT, *erased), federation.settings)


def test_a_score_to_reach_needs_validation_patients():
    with pytest.raises(InputError, match="validation_share"):
        load_method("puf", {"until": 0.8})
