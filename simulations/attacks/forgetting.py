"""Did it forget? The same attack on the original, the erased and the retrained model.

Each world trains on a random half of one pool of patients, erases the targets that are among them, and
retrains without those. As in Hayes et al. 2024 (arXiv 2403.01218), the shadow worlds go through the same
erasure, so the attack on an erased model has learned from erased models.
"""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.learning.hashing import draw
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from simulations.attacks.likelihood import Evidence, gather_evidence, log_likelihood_ratios
from simulations.attacks.population import Population, at_one_site, squared_distances
from simulations.attacks.roc import Roc, measure_roc
from simulations.measures import retrain, same_model
from simulations.trial import erase_in_one_round

STAGES = ("original", "erased", "retrained")
STAYING = "staying"
DEFAULT_PATIENTS, DEFAULT_SHADOWS = 100, 256
_TARGETS_A_GROUP, _MOST_STAYING, _PILOTS = 10, 200, 24
_PATIENTS_A_SHARD = 100
_SURE = 3.0
"""Standard errors. A verdict rests on several comparisons, so it asks for more than a 95% interval."""


@dataclass(frozen=True, eq=False)
class Group:
    """The attack on one kind of target, and the verdict of `judge`."""

    name: str
    targets: int
    original: Roc
    erased: Roc
    retrained: Roc
    verdict: str


@dataclass(frozen=True, eq=False)
class Forgetting:
    """The outcome of `audit_forgetting`.

    Attributes:
        patients, shards: the size of a world, the first on average.
        shadows, trials: the worlds that the attack learned from, and those that it was scored on.
        equal_worlds: how many of both had an erased model with the retrained one's bits.
    """

    patients: int
    shards: int
    shadows: int
    trials: int
    equal_worlds: int
    groups: tuple[Group, ...]

    @property
    def decisive(self) -> Group:
        """Of the erased groups with the gravest verdict, the one that stays most exposed, or was before."""
        gravity = ("inconclusive", "forgotten", "suspect", "not forgotten").index

        def rank(group: Group) -> tuple[int, float]:
            return gravity(group.verdict), (
                group.erased if group.verdict == "not forgotten" else group.original
            ).auc

        return max((group for group in self.groups if group.name != STAYING), key=rank)

    @property
    def verdict(self) -> str:
        return self.decisive.verdict


def judge(original: Roc, erased: Roc, retrained: Roc) -> str:
    """The verdict on erased targets.

    "suspect" is an attack far below chance, which is as telling as one above it. "forgotten" needs an attack
    that works on the original, and an erased model shown to keep less than half of that advantage.
    """
    excess, doubt = erased.auc - retrained.auc, _SURE * np.std(erased.resampled - retrained.resampled)
    if excess > doubt and _beats_chance(erased):
        return "not forgotten"
    if any(roc.auc < 0.5 - max(_SURE * roc.resampled.std(), 0.05) for roc in (original, erased, retrained)):
        return "suspect"
    if _beats_chance(original) and abs(excess) + doubt < (original.auc - 0.5) / 2:
        return "forgotten"
    return "inconclusive"


def audit_forgetting(
    cohort: Cohort, settings: Settings, patients: int = DEFAULT_PATIENTS, shadows: int = DEFAULT_SHADOWS
) -> Forgetting:
    """Attack worlds of about `patients` patients: `shadows` to learn from, and as many to be scored on."""
    settings = settings.with_sites(cohort)
    rows = _sample(cohort, settings, 2 * patients)
    pool, worlds = Population.of(rows, settings), _Worlds(*at_one_site(rows, settings, 2 * _PATIENTS_A_SHARD))
    groups = _choose_targets(pool, worlds)
    targets = np.concatenate(list(groups.values()))
    leaving = np.concatenate([chosen for name, chosen in groups.items() if name != STAYING])

    members: list[Bools] = []
    evidence: list[list[Evidence]] = []
    equal = 0
    with progress("Training shadow models", 2 * shadows) as advance:
        for _ in range(2 * shadows):
            member = worlds.draw_members()
            if models := worlds.models(member, leaving):
                members.append(member[targets])
                evidence.append([gather_evidence(model, pool, targets) for model in models])
                equal += same_model(models[1], models[2])
            advance(1)
    if len(members) < shadows:
        raise TrainingError(
            f"Most samples of {len(pool.rows) // 2:,} patients give no model, as when a class is rare; "
            "raise --patients."
        )

    half, truth = len(members) // 2, np.array(members)
    scores = [
        log_likelihood_ratios(stage[:half], truth[:half], stage[half:])
        for stage in zip(*evidence, strict=True)
    ]
    results = []
    for name, chosen in groups.items():
        at = np.isin(targets, chosen)
        original, erased, retrained = (measure_roc(stage[:, at], truth[half:, at]) for stage in scores)
        exposure = "exposed" if _beats_chance(erased) else "inconclusive"
        verdict = exposure if name == STAYING else judge(original, erased, retrained)
        results.append(Group(name, len(chosen), original, erased, retrained, verdict))
    shards = sum(worlds.settings.shards.values())
    return Forgetting(len(pool.rows) // 2, shards, half, len(members) - half, equal, tuple(results))


class _Worlds:
    """Real federations on random halves of a pool whose patients are numbered from 0."""

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort, self.settings = cohort, settings
        self.random = np.random.default_rng(settings.seed)
        self._patient = cohort.ids.astype(np.int64)

    def draw_members(self) -> Bools:
        return self.random.random(self._patient[-1] + 1) < 0.5

    def anchors(self, member: Bools) -> list[int]:
        federation = Federation.create(self.cohort.take(member[self._patient]), self.settings)
        shards = (federation.open_site(shard.site).shard(shard.number) for shard in federation.shards)
        method, task = self.settings.method, federation.coordinator.task
        return [int(name) for shard in shards for name in shard.rows.ids[method.anchors(shard, task)]]

    def models(self, member: Bools, leaving: Ints) -> list[Model]:
        """The models of `STAGES`; none if one of them is lacking."""
        federation, kept = (
            Federation.create(self.cohort.take(member[self._patient]), self.settings),
            member.copy(),
        )
        if pending := federation.run_pending().pending:
            raise TrainingError(f"Training is not complete. {pending[0].reason}.")
        original, kept[leaving] = federation.model, False
        if gone := [str(patient) for patient in leaving[member[leaving]]]:
            erase_in_one_round(federation, gone)
        retrained = retrain(self.cohort.take(kept[self._patient]), self.settings).model
        models = [model for model in (original, federation.model, retrained) if model is not None]
        return models if len(models) == len(STAGES) else []


def _sample(cohort: Cohort, settings: Settings, count: int) -> Rows:
    """The rows of `count` patients, chosen by hash; of all, if there are no more."""
    keys = settings.row_keys(cohort)
    lots = draw(keys, "audit")
    among = np.flatnonzero(lots <= np.unique(lots)[:count][-1])
    return Rows.ordered(cohort.features, cohort.labels, cohort.ids, cohort.sites, keys, among)


def _choose_targets(pool: Population, worlds: _Worlds) -> dict[str, Ints]:
    """Disjoint groups of the pool's patients. A method without anchors has no such group."""
    size = min(_TARGETS_A_GROUP, max(len(pool.rows) // 20, 1))
    pilots = [worlds.draw_members() for _ in range(_PILOTS)]
    times, present = (
        Counter(at for member in pilots for at in set(worlds.anchors(member))),
        np.sum(pilots, axis=0),
    )
    usual = sorted(times, key=lambda at: (-times[at] / present[at], at))
    anchors = np.array([at for at in usual if 2 * times[at] >= present[at]][:size], np.int64)
    distance = squared_distances(pool.points, pool.covariance)
    others = np.setdiff1d(np.arange(len(pool.rows)), anchors)
    others = others[np.argsort(-distance[others], kind="stable")]
    rest = worlds.random.permutation(others[size:])
    groups = {
        "typical": rest[:size],
        "outliers": others[:size],
        "anchors": anchors,
        STAYING: rest[size : size + _MOST_STAYING],
    }
    return {name: chosen for name, chosen in groups.items() if len(chosen)}


def _beats_chance(roc: Roc) -> bool:
    return bool(roc.auc - 0.5 > _SURE * roc.resampled.std())
