import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import Cohort, Exact, InputError, Patient, TrainingError
from pateraser_fl.scoring import score
from tests.cohorts import digest, retrained_digest, small_cohort, trained


def test_an_id_at_two_sites_is_two_patients_and_needs_its_site():
    cohort = small_cohort()
    cohort.ids[:2] = "17"
    federation = trained(cohort)
    with pytest.raises(InputError, match="SITE:ID"):
        federation.erase("17")
    federation.erase("south:17")
    rows = federation.training_rows()
    assert list(rows.sites[rows.ids == "17"]) == ["north"]


def test_an_id_with_a_colon_is_found_as_it_is_written():
    cohort = small_cohort()
    cohort.ids[0] = "ward:9"
    federation = trained(cohort)
    assert federation.shards_of("ward:9") == federation.shards_of("north:ward:9")
    assert federation.shards_of("ward:9") == federation.shards_of(Patient("north", "ward:9"))


def test_wrong_sites_and_columns_are_refused_by_name():
    cohort = small_cohort()
    federation = trained(cohort)
    with pytest.raises(InputError, match=r"no site 'nort'.*did you mean 'north'"):
        federation.add_rows(small_cohort(4, ("nort",)))
    with pytest.raises(InputError, match="'north' is already in the federation"):
        federation.add_site(cohort)
    with pytest.raises(InputError, match="no site 'east'"):
        federation.withdraw_site("east")
    with pytest.raises(InputError, match="other columns or classes"):
        federation.add_rows(small_cohort(4, classes=3))


def test_a_shard_with_too_few_patients_is_silent_and_listed():
    large = small_cohort()
    federation = trained(Cohort.join([large, small_cohort(4, ("tiny",), first_id=500)]))
    assert {shard.site for shard in federation.silent_shards} == {"tiny"}
    assert digest(federation) == retrained_digest(large, federation.settings)


def test_training_says_why_there_is_no_model():
    cohort = small_cohort()
    with pytest.raises(TrainingError, match="needs 5 training patients"):
        trained(small_cohort(6))
    with pytest.raises(TrainingError, match="No shard holds two classes"):
        trained(cohort, method=Exact(min_class_patients=1000))


def test_constant_columns_give_a_model_that_says_it_learned_nothing():
    cohort = small_cohort()
    assert (
        "Euclidean"
        in trained(replace(cohort, features=np.ones_like(cohort.features))).model.notes[0]
    )


def test_each_site_scores_the_model_on_its_own_patients():
    federation = trained(small_cohort(400), test_share=0.25)
    gallery, queries = (
        rows.take(rows.sites == "south")
        for rows in (federation.training_rows(), federation.held_out_rows())
    )
    assert federation.evaluate_sites()["south"] == score(federation.model, gallery, queries, 2)


def test_after_an_erasure_the_federation_holds_neither_the_id_nor_the_values():
    cohort = small_cohort()
    federation = trained(cohort)
    traces = [b"patient-0005", cohort.features[5, 2].tobytes()]
    assert all(trace in pickle.dumps(federation) for trace in traces)
    federation.erase("patient-0005")
    assert not any(trace in pickle.dumps(federation) for trace in traces)


def test_a_finished_federation_is_freed():
    federation = trained(small_cohort())
    federation.erase("patient-0005")
    stores = weakref.ref(federation.stores)
    del federation
    gc.collect()
    assert stores() is None


def test_a_patient_named_twice_counts_once_unless_requests_must_be_distinct():
    federation, twice = trained(small_cohort()), ("patient-0000", "north:patient-0000")
    assert federation.shards_of(*twice) == federation.shards_of(twice[0])
    with pytest.raises(InputError, match="'north:patient-0000' is named twice"):
        federation.locate(*twice, distinct=True)
