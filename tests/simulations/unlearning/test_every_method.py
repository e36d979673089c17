"""What holds for all the methods: they handle every event, and no erased row stays at a site."""

from dataclasses import replace

import numpy as np
import pytest

from pateraser_fl import (
    Cohort,
    InputError,
    StoredFederation,
    TrainingError,
    UnsupportedError,
    load_method,
)
from pateraser_fl.data.images import array_cohort
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.methods.registry import CATALOGUE, method_class
from pateraser_fl.scoring import score
from simulations.unlearning import METHODS
from simulations.unlearning.clients import client_codes
from tests.cohorts import digest, retrained_digest, small_cohort, trained, without
from tests.folders import found_in, make_folder, traces_of

COHORT = small_cohort(160, ("a", "b", "c", "d"), classes=3)
TORCH = "tests.simulations.unlearning.nets:regularised"
SITES_ONLY = ("federaser", "fedrecover", "sifu")
NETWORKS = [name for name in METHODS if name not in ("downdate", "newton")]
EXACT = ("fedavg", "rapid", "fats", "sisa")


def quick(name, **options):
    kind, few = (
        method_class(name),
        {"rounds": 3, "recovery": 1, "added_rounds": 1, "steps": 2, "hidden": 8}
        | {"guidance_rounds": 2, "selection": 1.1, "dampening": 1},
    )
    return load_method(
        name, {key: value for key, value in (few | options).items() if hasattr(kind, key)}
    )


def awkward_cohort():
    """With a site of one class, a site too small to train, and one that an erasure makes so."""
    sites = COHORT.sites.copy()
    sites[np.flatnonzero(COHORT.labels == 0)[-10:]], sites[:2], sites[2:7] = (
        "one class",
        "tiny",
        "five",
    )
    return replace(COHORT, sites=sites)


@pytest.mark.parametrize("name", METHODS)
def test_a_method_gets_through_a_life_of_requests(name):
    cohort, joining = awkward_cohort(), small_cohort(20, ["e"], 3, first_id=500)
    added, method = small_cohort(8, ["b"], 3, first_id=600), quick(name)
    federation, erased = trained(cohort, method=method, shards_per_site=None), []
    assert len(federation.shards) == len(federation.sites)

    def changes(outcome):
        assert outcome.receipts and not outcome.pending and federation.model is not None
        seen.append(digest(federation))
        return seen[-1] != seen[-2]

    seen = [digest(federation)]
    assert changes(federation.withdraw_site("a"))
    changes(federation.withdraw_site("tiny"))
    federation.add_site(joining)
    federation.add_rows(added)
    assert changes(federation.run_pending())
    if name in SITES_ONLY:
        with pytest.raises(UnsupportedError, match=f"Method {name} cannot erase a patient"):
            federation.erase("patient-0009")
    else:
        erased = ["patient-0002", "patient-0009", "patient-0500", "patient-0010"]
        assert changes(federation.erase(*erased[:3]))
        changes(federation.erase(erased[3]))
    for site in ("e", "one class"):
        assert changes(federation.withdraw_site(site))
    rest = without(
        Cohort.join([cohort.take(np.isin(cohort.sites, ["b", "c", "d", "five"])), added]), *erased
    )
    retrained = trained(
        replace(rest, schema=federation.settings.schema), method=method, shards_per_site=None
    ).model
    if name == "downdate":
        assert federation.model.distance_to(retrained) < 1e-12
    elif name == "newton":
        assert federation.model.distance_to(retrained) < 0.05
    else:
        assert (digest(federation) == retrained.sha256) is (name in EXACT) is not method.approximate


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    "learner", ["linear", *(pytest.param(one, marks=pytest.mark.slow) for one in ("cnn", TORCH))]
)
def test_a_method_forgets_under_the_standard_training(name, learner):
    """Some rounds draw nobody, some only the target and some all but the target. TORCH has BatchNorm."""
    if learner != "linear":
        pytest.importorskip("torch")
    elif name == "not":
        learner = "mlp"
    standard = {"head": "softmax", "momentum": 0.9, "rate_decay": 0.9, "fraction_train": 0.4}
    standard.pop({"rapid": "momentum", "fats": "fraction_train"}.get(name), None)
    method = quick(name, learner=learner, rounds=6, draw=430, rate=0.02, filters=2, **standard)
    cohort = COHORT
    if learner == "cnn":
        images = np.random.default_rng(0).normal(COHORT.labels, size=(8, 8, len(COHORT))).T
        cohort = replace(array_cohort(images, COHORT.labels), ids=COHORT.ids, sites=COHORT.sites)
    federation = trained(cohort, method=method, shards_per_site=1)
    if name == "fedavg":
        rounds = [[one.site for one in method.drawn(federation.shards, 0, at)] for at in range(6)]
        assert [] in rounds and ["a"] in rounds and any("a" not in one for one in rounds if one)

    seen = [digest(federation)]
    erased = [] if name in SITES_ONLY else ["patient-0002"]
    for request, target in [
        (federation.withdraw_site, "a"),
        *((federation.erase, patient) for patient in erased),
        (federation.withdraw_site, "b"),
    ]:
        assert request(target).receipts and digest(federation) not in (None, *seen)
        seen.append(digest(federation))
    rest = without(cohort.take(np.isin(cohort.sites, ["c", "d"])), *erased)
    assert (seen[-1] == retrained_digest(rest, federation.settings)) is (name in EXACT)
    if learner == TORCH and name != "sisa":
        learner = method.learner_for(federation.settings.task())
        start = learner.buffers(learner.initial(np.random.default_rng(0)))
        means, variances = federation.model.encoder.buffers[:12].reshape(2, 6)
        assert (means != start[:6]).all() and (variances > 0).all()


@pytest.mark.parametrize("name", NETWORKS)
def test_training_depends_on_the_draw_but_not_on_the_order_of_rows_or_the_unlearning(name):
    method = quick(name, batch_size=8)
    federation = trained(COHORT, method=method)
    assert digest(federation) == retrained_digest(
        COHORT, replace(federation.settings, method=method.reference)
    )
    assert digest(federation) != digest(trained(COHORT, method=replace(method, draw=1)))


@pytest.mark.parametrize("name", ["federaser", "fedrecover", "pga", "sifu", "downdate"])
def test_the_server_keeps_nothing_under_a_withdrawn_clients_name(name):
    federation = trained(COHORT, method=quick(name, recovery=0), shards_per_site=1)

    def kept():
        memory = federation.coordinator.state.memory
        return any(str(code) == key or code in array for key, array in memory.items())

    (code,) = client_codes(federation.shards[:1])
    assert kept()
    federation.withdraw_site("a")
    assert not kept()


@pytest.mark.parametrize(
    "name",
    [
        name
        if name in ("exact", "ignore", "pga", "sifu")
        else pytest.param(name, marks=pytest.mark.slow)
        for name in sorted(CATALOGUE)
    ],
)
def test_after_a_receipt_the_row_is_nowhere_in_the_folder(tmp_path, name):
    method = quick(name) if name in METHODS else load_method(name)
    if "store" in method.refuses:
        pytest.skip("it is never stored")
    columns = [replace(one, range=one.range or (-500, 500)) for one in COHORT.schema.columns[:3]]
    cohort = replace(
        COHORT, schema=replace(COHORT.schema, columns=(*columns, COHORT.schema.columns[3]))
    )
    folder, patient = tmp_path / "f", "patient-0005"
    traces = traces_of(
        cohort, make_folder(folder, cohort, method=method, shards_per_site=1), patient
    )
    assert found_in(folder, traces) == traces
    with StoredFederation.open(folder) as federation:
        (receipt,) = (
            federation.withdraw_site("b") if name in SITES_ONLY else federation.erase(patient)
        ).receipts
    assert bool(found_in(folder, traces)) is (name == "ignore")
    assert ("keeps the rows" in " ".join(receipt.notes)) is (name == "ignore")
    assert ("history" in " ".join(receipt.notes)) is (name in (*SITES_ONLY, "pga"))


@pytest.mark.parametrize("name", [*EXACT, "downdate", "newton"])
def test_the_defaults_learn_a_useful_metric(name):
    federation = trained(
        small_cohort(3000), method=load_method(name), shards_per_site=1, test_share=0.3
    )
    rows = federation.training_rows(), federation.held_out_rows()
    model = federation.model
    assert score(model, *rows, 2).auroc > score(model.euclidean(), *rows, 2).auroc - 0.01 > 0.8


@pytest.mark.parametrize("name", [*METHODS, "anchored", "euclidean", "nca"])
def test_a_model_has_the_schemas_scale_and_no_scaling_of_the_first_patients(name):
    declared = Scale(np.array([1.0, 40, 10, 0.5]), np.array([2.0, 20, 50, 0.5]), np.full(3, 0.35))
    cohort = replace(COHORT, schema=COHORT.schema.with_scale(declared, overwrite=True))
    federation = trained(cohort, method=quick(name), shards_per_site=1)
    first = federation.model
    federation.withdraw_site("a")
    for model in (first, federation.model):
        assert (model.centre.tolist(), model.spread.tolist()) == (
            [1, 40, 10, 0.5],
            [2, 20, 50, 0.5],
        )
        assert model.clip == 3


@pytest.mark.parametrize("name", ["fedavg", "downdate"])
def test_five_typos_do_not_spoil_a_column(name):
    clean = small_cohort(2000)
    features = clean.features.copy()
    features[:5, 0] = 1e6

    def auroc(cohort):
        federation = trained(
            cohort.with_observed_scale(), method=quick(name, rounds=10), test_share=0.3
        )
        return score(
            federation.model, federation.training_rows(), federation.held_out_rows(), 2
        ).auroc

    assert auroc(replace(clean, features=features)) > auroc(clean) - 0.01 > 0.8


def test_a_divergence_and_a_federation_of_tiny_sites_are_explained():
    with pytest.raises(TrainingError, match="diverged; lower"):
        trained(COHORT, method=quick("fedavg", rate=1e4))
    for name in ("fedavg", "fats", "sisa", "downdate", "newton"):
        with pytest.raises(TrainingError, match="needs 5 training patients"):
            trained(small_cohort(8), method=quick(name))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("fedavg", "learner", "rnn"),
        ("puf", "recovery", -1),
        ("sifu", "delta", 1),
    ],
)
def test_a_bad_setting_is_refused_by_name(name, key, value):
    with pytest.raises(InputError, match=key):
        load_method(name, {key: value})
