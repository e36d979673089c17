"""Did it forget? The same membership attack on the original, the erased and the retrained model.

Many small federations ("worlds") each train on a random half of one pool of patients, erase the targets
among them or lose their smallest site, and retrain. As in Hayes et al. 2024 (arXiv 2403.01218), the shadow
worlds go through the same erasure, so the attack on an erased model has learned from erased models.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pateraser_fl import Cohort, Federation, Settings, TrainingError
from pateraser_fl.arrays import Arrays, Bools, Ints
from pateraser_fl.cli.shell import progress
from simulations.attacks.features import Features, stacked, thinned
from simulations.attacks.likelihood import ModelStatistics, log_likelihood_ratios, model_statistics
from simulations.attacks.population import Population, sample_patients, simulated_sites
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.rounds import memory_of
from simulations.experiment.erasure import erase_in_one_round
from simulations.experiment.jobs import parallel_map
from simulations.experiment.measures import same_model
from simulations.options.shared import SERIAL, Workers

STAGES = ("original", "erased", "retrained")
STAYING = "staying"
"""The group of targets who are attacked too, but never erased."""
_VERDICTS = ("inconclusive", "forgotten", "suspect", "not forgotten")  # the gravest last
_TARGETS_A_GROUP = 10  # few, so that erasing them all leaves the federation much as it was
_MOST_TARGETS = 200  # who stay or leave with a site, to bound the time
_PILOTS = 24  # partitions drawn to find the patients who are usually anchors
_PATIENTS_A_SHARD = 100  # enough for a shard to have pairs to learn from
_SURE = 3.0
"""Standard errors. A verdict rests on several comparisons, so it asks for more than a 95% interval."""


@dataclass(frozen=True, eq=False)
class Group:
    """The attack on one kind of target, and the verdict of `judge`. Those who stay may be "exposed".

    Attributes:
        both_models: the attack on the change from the original to the erased model, for a withdrawn site.
    """

    name: str
    targets: int
    verdict: str
    original: Roc
    erased: Roc
    retrained: Roc
    both_models: Roc | None = None


@dataclass(frozen=True, eq=False)
class Membership:
    """The outcome of `audit_membership`.

    Attributes:
        verdict: that of the `gravest` of the groups.
        patients, sites, shards: the size of a world, the first on average.
        shadows, trials: the worlds that the attack learned from, and those that it was scored on.
        equal_worlds: how many of both had an erased model with the retrained one's bits.
        stale_worlds: in how many an array of the server's memory outlived the erasure, though retraining
            gives another.
        groups, history: the attack on the model, and on that memory if the method keeps one.
    """

    verdict: str
    patients: int
    sites: int
    shards: int
    shadows: int
    trials: int
    equal_worlds: int
    stale_worlds: int
    groups: dict[str, Group]
    history: dict[str, Group]


def gravest(groups: dict[str, Group]) -> Group:
    """Of the erased groups with the gravest verdict, the one that stays most exposed, or was before."""

    def rank(group: Group) -> tuple[int, float]:
        roc = group.erased if group.verdict == "not forgotten" else group.original
        return _VERDICTS.index(group.verdict), roc.auc

    erased = [group for group in groups.values() if group.name != STAYING]
    return max(erased, key=rank)


def judge(original: Roc, erased: Roc, retrained: Roc) -> str:
    """The verdict on erased targets, from the attack on the three models.

    "suspect" is an attack far below chance, which is as telling as one above it. "forgotten" needs an attack
    that works on the original, and an erased model shown to keep less than half of that advantage.
    """
    excess = erased.auc - retrained.auc
    doubt = _SURE * np.std(erased.resampled - retrained.resampled)
    if excess > doubt and _beats_chance(erased):
        return "not forgotten"
    for roc in (original, erased, retrained):
        if roc.auc < 0.5 - max(_SURE * roc.resampled.std(), 0.05):
            return "suspect"
    if _beats_chance(original) and abs(excess) + doubt < (original.auc - 0.5) / 2:
        return "forgotten"
    return "inconclusive"


def audit_membership(
    cohort: Cohort,
    settings: Settings,
    patients: int,
    shadows: int,
    *,
    withdraw: bool = False,
    workers: Workers = SERIAL,
) -> Membership:
    """Attack worlds of about `patients` patients: `shadows` to learn from, and as many to be scored on.

    With `withdraw`, which needs a cohort of several sites, the targets leave with the smallest site.
    """
    worlds = _Worlds(cohort, settings.with_sites(cohort), patients, withdraw)
    patients = len(worlds.pool.rows) // 2
    drawn = worlds.draw_members(2 * shadows)
    with progress("Training shadow models", len(drawn)) as advance:
        results = parallel_map(worlds.observe, drawn, workers, advance)
    seen = [world for world in results if world]
    if len(seen) < shadows:
        raise TrainingError(
            f"Most samples of {patients:,} patients give no model, as when a class is rare; raise --patients."
        )

    members, models, memories, equal, stale = zip(*seen, strict=True)
    groups = worlds.attack(zip(*models, strict=True), members)
    history = {}
    if any(original for original, _, _ in memories):
        stages = map(worlds.memory_statistics, zip(*memories, strict=True))
        history = worlds.attack(stages, members)
    shards = worlds.settings.shards
    return Membership(
        verdict=gravest(groups).verdict,
        patients=patients,
        sites=len(shards),
        shards=sum(shards.values()),
        shadows=len(seen) // 2,
        trials=len(seen) - len(seen) // 2,
        equal_worlds=sum(equal),
        stale_worlds=sum(stale),
        groups=groups,
        history=history,
    )


class _World(NamedTuple):
    """Which targets one world was trained with, and what the attack keeps of each of `STAGES`."""

    members: Bools
    models: list[ModelStatistics]
    memories: list[Features]
    equal: bool
    stale: bool


class _Worlds:
    """Real federations on random halves of a pool, whose patients are numbered from 0."""

    def __init__(
        self,
        cohort: Cohort,
        settings: Settings,
        patients: int,
        withdraw: bool,
    ) -> None:
        rows = sample_patients(cohort, settings, 2 * patients)
        self.pool = Population(rows, settings)
        self._cohort, self.settings = simulated_sites(rows, settings, 2 * _PATIENTS_A_SHARD)
        self._random = np.random.default_rng(settings.seed)
        self._site = max(self.settings.shards) if withdraw else None
        if withdraw:
            self._leaving = np.flatnonzero(self._cohort.sites[rows.first_rows] == self._site)
            self._groups = {"withdrawn": self._leaving[:_MOST_TARGETS]}
        else:
            self._groups = self._choose_targets()
            erased = [group for name, group in self._groups.items() if name != STAYING]
            self._leaving = np.concatenate(erased)
        self._targets = np.concatenate(list(self._groups.values()))

    def draw_members(self, worlds: int) -> list[Bools]:
        return list(self._random.random((worlds, len(self.pool.rows))) < 0.5)

    def observe(self, member: Bools) -> _World | None:
        """Train on those patients, let the targets leave, and retrain. None if a model is lacking."""
        federation = self._trained(member)
        original = federation.model
        original_memory = memory_of(federation)

        leaving = self._leaving[member[self._leaving]]
        if len(leaving) and self._site:
            pending = federation.withdraw_site(self._site).pending
            if pending:
                raise TrainingError(f"A withdrawal is still pending. {pending[0].reason}.")
        elif len(leaving):
            erase_in_one_round(federation, list(map(str, leaving)))

        remaining = member.copy()
        remaining[leaving] = False
        retrained = self._trained(remaining)
        if not (original and federation.model and retrained.model):
            return None

        models = [
            model_statistics(model, self.pool, self._targets)
            for model in (original, federation.model, retrained.model)
        ]
        if self._site:  # the change between the first two, for `Group.both_models`
            models.append(ModelStatistics(*map(np.subtract, *models[:2])))
        memories = [original_memory, memory_of(federation), memory_of(retrained)]
        return _World(
            member[self._targets],
            models,
            list(map(thinned, memories)),
            same_model(federation.model, retrained.model),
            _is_stale(*memories),
        )

    def attack(
        self, stages: Iterable[Sequence[ModelStatistics]], members: Sequence[Bools]
    ) -> dict[str, Group]:
        """Learn on the first half of the worlds, and score each group of targets on the second."""
        taught, truth = np.split(np.array(members), [len(members) // 2])
        scores = [log_likelihood_ratios(stage, taught) for stage in stages]
        groups = {}
        for name, patients in self._groups.items():
            at = np.isin(self._targets, patients)
            rocs = [measure_roc(stage[:, at], truth[:, at]) for stage in scores]
            if name == STAYING:
                verdict = "exposed" if _beats_chance(rocs[1]) else "inconclusive"
            else:
                verdict = judge(*rocs[:3])
            groups[name] = Group(name, len(patients), verdict, *rocs)
        return groups

    def memory_statistics(self, memories: Sequence[Features]) -> list[ModelStatistics]:
        """Each world's memory in the place of a model's numbers. Nothing is known of what they mean."""
        numbers = np.column_stack([np.zeros(len(memories)), *stacked(memories).values()])
        no_fit = np.empty((len(self._targets), 0))
        return [ModelStatistics(no_fit, row) for row in numbers]

    def _choose_targets(self) -> dict[str, Ints]:
        """Disjoint groups of the pool's patients. A method without anchors has no such group."""
        size = np.clip(len(self.pool.rows) // 20, 1, _TARGETS_A_GROUP)
        anchors = self._usual_anchors()[:size]
        farthest = np.argsort(-self.pool.distances(self.pool.rows), kind="stable")
        farthest = farthest[~np.isin(farthest, anchors)]
        typical, staying = np.split(self._random.permutation(farthest[size:]), [size])
        groups = {
            "typical": typical,
            "outliers": farthest[:size],
            "anchors": anchors,
            STAYING: staying[:_MOST_TARGETS],
        }
        return {name: group for name, group in groups.items() if len(group)}

    def _usual_anchors(self) -> Ints:
        """The patients who are an anchor in at least half of their worlds, the most usual first."""
        pilots = self.draw_members(_PILOTS)
        times = np.zeros(len(self.pool.rows))
        for federation in map(self._federation, pilots):
            for site, number in federation.shards:
                shard = federation.open_site(site).shard(number)
                anchors = self.settings.method.anchors(shard, federation.coordinator.task)
                times[shard.rows.ids[anchors].astype(int)] += 1
        shares = times / np.sum(pilots, axis=0).clip(1)
        order = np.argsort(-shares, kind="stable")
        return order[shares[order] >= 0.5]

    def _trained(self, member: Bools) -> Federation:
        federation = self._federation(member)
        pending = federation.run_pending().pending
        if pending:
            raise TrainingError(f"Training is not complete. {pending[0].reason}.")
        return federation

    def _federation(self, member: Bools) -> Federation:
        rows = member[self._cohort.ids.astype(int)]
        return Federation.create(self._cohort.take(rows), self.settings)


def _is_stale(original: Arrays, erased: Arrays, retrained: Arrays) -> bool:
    """Whether an array is as it was before the erasure, although retraining gives another of that name."""
    return any(
        np.array_equal(original[name], erased[name])
        and not np.array_equal(erased[name], retrained[name])
        for name in original.keys() & erased.keys() & retrained.keys()
    )


def _beats_chance(roc: Roc) -> bool:
    return bool(roc.auc - 0.5 > _SURE * roc.resampled.std())
