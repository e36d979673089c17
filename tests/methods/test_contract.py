"""The contract between a method and the core: named arrays, attributes, limits, codes and short names."""

import copy
import subprocess
import sys
from dataclasses import dataclass, replace
from importlib.metadata import entry_points

import numpy as np
import pytest

from pateraser_fl import (
    Exact,
    Federation,
    FlowerMethod,
    InputError,
    Method,
    Model,
    RoundsMethod,
    Schema,
    Settings,
    Update,
    Updates,
    load_method,
)
from pateraser_fl.federation.messages import Cause, Traffic
from pateraser_fl.federation.strategy import GradientWeightedStrategy, Order
from pateraser_fl.methods import registry
from pateraser_fl.methods.exact.local import class_differences
from tests.cohorts import cohort_of, small_cohort, trained

COHORT = small_cohort(120)


class Ballots(Method):
    """Gives the usual names meanings of its own."""

    def update_shapes(self, task):
        return {"votes": (2,), "ridge": (), "spread": (), "extra": ()}

    def local_update(self, shard, task):
        return Update.of(votes=np.bincount(shard.rows.labels), ridge=-1, spread=-2, extra=3)

    def aggregate(self, updates, task):
        assert np.array_equal(updates.votes, updates.arrays["votes"])
        return Model(np.eye(4) * updates.arrays["votes"].sum(), np.zeros(4), np.ones(4))


def test_the_core_gives_no_array_a_meaning_of_its_own():
    federation = trained(COHORT, method=Ballots())
    assert federation.model.matrix[0, 0] == 120
    federation.erase("patient-0007")
    assert federation.model.matrix[0, 0] == 119
    assert set(federation.coordinator.state.updates.stacked().arrays["ridge"]) == {-1}


def test_a_method_says_which_of_its_arrays_cannot_be_negative():
    class Strict(Ballots):
        non_negative = ("spread",)

    federation = Federation.create(COHORT, Settings(COHORT.schema, Strict()))
    assert set(federation.run_pending().failed.values()) == {
        "its update is malformed: spread is negative"
    }


def test_the_usual_arrays_are_attributes_and_replace_takes_any_name():
    update = Update(
        metric=np.eye(2), scatter=np.ones((2, 2)), ridge=0.5, votes=True, extra={"own": [1, 2]}
    )
    assert (
        update.ridge == 0.5
        and update.votes
        and update.centre is None
        and list(update.extra) == ["own"]
    )
    assert replace(update, extra={"own": [3, 4]}).arrays["own"].tolist() == [3, 4]
    updates = Updates.stack([update, replace(update, votes=False, metric=2 * update.metric)])
    assert updates.metric[updates.votes].tolist() == [[[1, 0], [0, 1]]]
    flipped = copy.deepcopy(replace(updates, votes=~updates.votes))
    assert flipped.metric[flipped.votes].tolist() == [[[2, 0], [0, 2]]] and updates.votes[0]
    with pytest.raises(AttributeError, match="metrc"):
        _ = updates.metrc


def test_what_is_kept_by_shard_follows_an_erasure():
    federation = trained(COHORT)
    before = federation.coordinator.state.updates.stacked().by_shard(class_differences).copy()
    federation.erase("patient-0007")
    updates = federation.coordinator.state.updates.stacked()
    kept = updates.by_shard(class_differences)
    assert kept.tobytes() == class_differences(updates).tobytes() != before.tobytes()


def test_attributes_follow_from_what_a_class_defines():
    class Mine(Exact):
        pools_sites = True

    paper = load_method("paper")
    assert paper.fits_at_set_up and paper.needs_all_rows and not paper.partitions_by_hash
    assert Mine.needs_all_rows and Mine.partitions_by_hash and not Mine.fits_at_set_up
    assert Exact.promises_equality and not Mine.promises_equality
    assert issubclass(FlowerMethod, RoundsMethod) and FlowerMethod.has_rounds
    assert RoundsMethod.needs_removed_rows and not FlowerMethod.needs_removed_rows


def test_a_new_default_keeps_the_bounds_of_the_base():
    @dataclass(frozen=True, kw_only=True)
    class Mine(Exact):
        mask: float = 2.0

    with pytest.raises(InputError, match="mask must be at least 0 and at most 1,000, got -1"):
        Mine(mask=-1)
    with pytest.raises(InputError, match="contrast must be one of evidence, fixed, off"):
        Mine(contrast="strong")


def test_a_methods_limits_are_its_own():
    schema = Schema.of_numbers([f"x{at}" for at in range(2001)], range(2))
    with pytest.raises(InputError, match="limit of method exact is 2,000"):
        Settings(schema)
    assert Settings(schema, load_method("fedavg"), shards_per_site=500).task().n_columns == 2001


def test_fedavg_trains_on_1600_columns_in_more_shards_than_exact_could():
    cohort = cohort_of(np.random.default_rng(0).normal(size=(1300, 1600)), np.arange(1300) % 2)
    with pytest.raises(InputError, match="over the limit"):
        Settings(cohort.schema, shards_per_site=220)
    method = load_method("fedavg", {"rounds": 1, "hidden": 2, "rate": 0.01})
    assert trained(cohort, method=method, shards_per_site=220).model.encoder.hidden.shape == (
        1600,
        2,
    )


def test_exact_refuses_a_task_without_its_scale():
    settings = Settings(COHORT.schema)
    with pytest.raises(InputError, match="centre and spread"):
        Exact().check(settings.task())
    settings.check_method()  # set-up may still take the scale from the sites
    Exact().check(settings.with_sites(COHORT).task())


@pytest.mark.parametrize(
    ("order", "cause"),
    [(Order(tickets=("unknown",)), Cause.NOT_FILED), (Order(completed=("lost",)), Cause.BEHIND)],
)
def test_a_refusal_carries_its_cause(order, cause):
    federation = trained(COHORT)
    link, shard = federation.link, federation.shards[0]
    strategy = GradientWeightedStrategy(
        federation.settings, federation.coordinator.task, link.nodes
    )
    strategy.plan({shard: order})
    strategy.aggregate_train(
        1, Traffic(link).exchange(strategy.configure_train(1, None, None, link.grid))
    )
    assert strategy.causes == {shard: cause} and list(strategy.failed) == [shard]


def test_a_package_adds_short_names_by_an_entry_point(tmp_path, monkeypatch):
    (tmp_path / "plugged.py").write_text(
        "from pateraser_fl import Exact\nclass Mine(Exact): pass\nNAMES = {'mine': 'plugged:Mine'}\n"
    )
    (info := tmp_path / "plugged-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugged\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{registry.ENTRY_POINTS}]\nplugged = plugged:NAMES\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry, "CATALOGUE", dict(registry.CATALOGUE))
    registry._load_entry_points.cache_clear()
    try:
        method = load_method("mine")
    finally:
        registry._load_entry_points.cache_clear()
    assert registry.method_name(method) == "mine" and registry.is_researchers(method)


@pytest.mark.slow
@pytest.mark.parametrize("installed", [True, False])
def test_a_new_process_finds_the_methods_of_the_simulations(installed):
    if installed and not entry_points(group=registry.ENTRY_POINTS):
        pytest.skip("the package is not installed")
    first = "" if installed else "import simulations; registry.entry_points = lambda group: []"
    program = f"from pateraser_fl.methods import registry\n{first}\nregistry.load_method('puf')"
    subprocess.run([sys.executable, "-c", program], check=True)
