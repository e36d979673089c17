"""After any erasures and additions, the model is bit for bit that of a fresh run on those who remain."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import settings as budget
from hypothesis import strategies as st

from pateraser_fl import (
    Cohort,
    Exact,
    Federation,
    InProcessRuntime,
    Patient,
    Settings,
    StoredFederation,
    TrainingError,
)
from pateraser_fl.federation.site import Site
from pateraser_fl.methods.curves import Curves
from pateraser_fl.methods.registry import load_method
from tests.cohorts import digest, retrained_digest, small_cohort, trained, with_follow_up, without

WITH_ANCHORS = load_method("anchored", {"anchors_per_class": 8, "negative_share": 0.5})
both_methods = pytest.mark.parametrize("method", [Exact(), Curves()], ids=["exact", "curves"])


def awkward_cohort(seed, classes):
    """Ordinary patients, and among them outliers, twins, patients with several rows and a rare class."""
    cohort = small_cohort(90, classes=classes, seed=seed)
    features, labels, ids = cohort.features, cohort.labels, cohort.ids
    features[0, :3], features[1, :3] = 1e9, -1e150
    features[4], labels[4] = features[2], labels[2]
    ids[[8, 10]], ids[9] = ids[6], ids[6]  # three rows at one site, and the same id at the other
    labels[labels == classes - 1] = np.resize(np.arange(classes - 1), np.sum(labels == classes - 1))
    labels[[12, 13, 14]] = classes - 1
    return cohort


def anchors_of(federation):
    method, found = federation.settings.method, []
    for name in federation.shards:
        shard = federation.open_site(name.site).shard(name.number)
        at = method.anchors(shard, federation.coordinator.task)
        found += [Patient(name.site, id_) for id_ in shard.rows.ids[at]]
    return found


def rows_of(cohort, patient, shared):
    return (cohort.ids == patient.id) & (shared | (cohort.sites == patient.site))


def choose_patient(data, federation, present):
    everyone = [Patient(*pair) for pair in zip(present.sites, present.ids, strict=True)]
    counts = np.bincount(present.labels)
    rarest = min(np.flatnonzero(counts), key=counts.__getitem__)
    kinds = {
        "anyone": everyone,
        "anchor": [one for one in anchors_of(federation) if one in everyone],
        "outlier, twin or repeated": [one for one in everyone if one.id < "patient-0007"],
        "of the rarest class": [everyone[at] for at in np.flatnonzero(present.labels == rarest)],
    }
    return data.draw(st.sampled_from(kinds[data.draw(st.sampled_from(list(kinds)))] or everyone))


@pytest.mark.parametrize(
    "methods", [(Exact(), WITH_ANCHORS, Exact(mask=0)), (Curves(),)], ids=["exact", "curves"]
)
@budget(max_examples=45)
@given(
    st.data(),
    st.integers(0, 99),
    st.integers(2, 3),
    st.integers(1, 4),
    st.booleans(),
    st.booleans(),
)
def test_any_order_and_batching_of_erasures_and_additions_equals_retraining(
    methods, data, seed, classes, shards, shared, holds_out
):
    present = awkward_cohort(seed, classes)
    method = data.draw(st.sampled_from(methods))
    settings = Settings(
        present.schema,
        method,
        seed,
        shards_per_site=shards,
        shared_ids=shared,
        test_share=0.2 * holds_out,
    )
    federation = Federation.create(present, settings)
    play(data, federation, present, seed)


def timed_cohort(seed):
    """The awkward one with follow-up, and a patient whose three rows differ only in time and ward."""
    cohort = with_follow_up(awkward_cohort(seed, 2), seed)
    cohort.features[[8, 10]], cohort.labels[[8, 10]] = cohort.features[6], cohort.labels[6]
    cohort.times[20:24] = 0, 0, 1, 1
    return cohort


@both_methods
@pytest.mark.parametrize("place", ["memory", pytest.param("disk", marks=pytest.mark.slow)])
@budget(max_examples=8)
@given(st.data(), st.integers(0, 99), st.integers(1, 3), st.booleans(), st.booleans())
def test_that_holds_with_times_and_carried_columns(
    tmp_path_factory, place, method, data, seed, shards, shared, holds_out
):
    present = timed_cohort(seed)
    options = {"shards_per_site": shards, "shared_ids": shared, "test_share": 0.2 * holds_out}
    settings = Settings(present.schema, method, seed, **options)
    if place == "disk":
        folder = tmp_path_factory.mktemp("timed")
        federation = StoredFederation.init(folder, present, settings, accept=set(present.sites))
    else:
        federation = Federation.create(present, settings)
    with federation:
        play(data, federation, present, seed)


def play(data, federation, present, seed):
    """Random requests, with a fresh run on shuffled rows beside them."""
    shared, classes = federation.settings.shared_ids, len(present.schema.classes)
    federation.run_pending()
    steps = st.sampled_from(["erase"] * 5 + ["add", "visit", "join", "withdraw"])
    for number, step in enumerate(data.draw(st.lists(steps, min_size=1, max_size=12)), 1):
        if not len(present):
            break
        sites = federation.sites
        new = small_cohort(7, tuple(sites), classes, seed + number, first_id=100 * number)
        if present.schema.time:
            new = with_follow_up(new, seed + number)
        if step == "erase":
            patient = choose_patient(data, federation, present)
            theirs = rows_of(present, patient, shared)
            assert len(federation.file_erasure(patient).shards) <= len(set(present.sites[theirs]))
            present = present.take(~theirs)
        elif step == "withdraw" and len(sites) > 1:
            site = data.draw(st.sampled_from(sites))
            federation.withdraw_site(site)
            present = present.take(present.sites != site)
        elif step == "join":
            new = replace(new, sites=np.full(len(new), f"site-{number}", object))
            federation.add_site(new)
            present = Cohort.join([present, new])
        else:
            if step == "visit":
                known = choose_patient(data, federation, present)
                new.sites[0], new.ids[0] = known
            federation.add_rows(new, append=True)
            present = Cohort.join([present, new])
        if data.draw(st.booleans()):
            assert not federation.run_pending().pending
            assert digest(federation) == retrained_digest(present, federation.settings)
    federation.run_pending()
    assert not federation.pending
    assert digest(federation) == retrained_digest(present, federation.settings)


@both_methods
def test_carried_values_and_the_order_of_rows_never_reach_the_model(method):
    cohort = timed_cohort(0)
    federation = trained(cohort, method=method)
    bare = replace(cohort, schema=replace(cohort.schema, carried=()), carried=None)
    swapped = replace(cohort, carried=cohort.carried[::-1])
    for same in (bare, swapped, cohort.take(np.arange(len(cohort))[::-1])):
        assert digest(trained(same, method=method)) == digest(federation)


@both_methods
def test_a_changed_time_changes_the_noise_even_where_it_moves_no_sum(method):
    """Or the difference of two updates would be free of noise."""
    cohort = timed_cohort(0)
    cohort.times[30] = 1e6  # past the baseline's end, where it is level
    settings = trained(cohort, method=method, shards_per_site=1).settings
    later = replace(cohort, times=np.where(cohort.times == 1e6, 2e6, cohort.times))
    unmasked = replace(settings, method=replace(method, mask=0))
    assert retrained_digest(later, unmasked) == retrained_digest(cohort, unmasked)
    assert retrained_digest(later, settings) != retrained_digest(cohort, settings)


@both_methods
def test_an_erasure_that_keeps_the_rows_is_caught(monkeypatch, method):
    cohort = small_cohort()
    federation = trained(cohort, method=method)
    monkeypatch.setattr(Site, "train", lambda site, number, *tickets: site.replay(number))
    assert federation.erase("patient-0003").receipts
    assert digest(federation) != retrained_digest(
        without(cohort, "patient-0003"), federation.settings
    )


def test_erasing_one_of_two_identical_patients_keeps_the_other():
    cohort = small_cohort()
    anchor = anchors_of(trained(cohort, method=WITH_ANCHORS))[0]
    twin = replace(cohort.take(cohort.ids == anchor.id), ids=np.array(["twin"], object))
    both = Cohort.join([cohort, twin])
    federation = trained(both, method=WITH_ANCHORS)
    federation.erase(anchor)
    assert "twin" in federation.training_rows().ids
    assert digest(federation) == retrained_digest(without(both, anchor.id), federation.settings)


@pytest.mark.parametrize("positives", [0, 1, 2])
@both_methods
def test_a_site_trains_with_few_positives_and_after_losing_the_last(positives, method):
    cohort = small_cohort()
    north = np.flatnonzero(cohort.sites == "north")
    cohort.labels[north] = np.arange(len(north)) < positives
    federation, gone = trained(cohort, method=method), cohort.ids[north[: max(positives, 1)]]
    for id_ in gone:
        federation.erase(id_)
    assert digest(federation) is not None
    assert digest(federation) == retrained_digest(without(cohort, *gone), federation.settings)


@both_methods
def test_an_outlier_added_and_erased_leaves_no_trace_in_the_scaling(method):
    federation = trained(small_cohort(), method=method)
    original = digest(federation)
    outlier = small_cohort(1, first_id=900)
    outlier.features[0, :3] = 1e300
    federation.add_rows(outlier)
    federation.run_pending()
    assert digest(federation) != original
    federation.erase("patient-0900")
    assert digest(federation) == original


@both_methods
def test_erasing_everyone_is_never_refused_and_leaves_no_model(method):
    cohort = small_cohort(40)
    federation = trained(cohort, method=method)
    for id_ in cohort.ids:
        assert federation.erase(id_).receipts
    assert federation.receipts[-1].model_sha256 is None
    with pytest.raises(TrainingError, match="No shard sent an update"):
        federation.require_model()


@both_methods
def test_threads_and_the_order_of_replies_do_not_change_the_bits(monkeypatch, method):
    cohort = small_cohort(600)
    alone = trained(cohort, InProcessRuntime(workers=1), shards_per_site=4, method=method)
    monkeypatch.setattr("pateraser_fl.federation.runtimes.in_process._WORTH_A_THREAD", 0)
    federation = Federation.create(cohort, alone.settings, runtime=InProcessRuntime(workers=2))
    grid = federation.link.grid
    in_order = grid.pull_messages
    monkeypatch.setattr(grid, "pull_messages", lambda names: in_order(names)[::-1])
    federation.train()
    assert digest(federation) == digest(alone)


@both_methods
def test_a_patient_stays_gone_after_a_restart_and_another_erasure_in_the_shard(method):
    cohort = small_cohort(sites=("north",))
    first = trained(cohort, shards_per_site=1, method=method)
    first.erase("patient-0001")
    second = Federation(first.settings, first.stores)
    second.erase("patient-0002")
    remaining = without(cohort, "patient-0001", "patient-0002")
    assert digest(second) == retrained_digest(remaining, second.settings)
