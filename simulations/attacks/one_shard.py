"""The attacks on the mask: one shard is watched through a long series of single erasures.

A federation of one shard is the worst case, since every request falls on it and the model hides it in no
other. Each attack also runs with `mask=0`, as the control that shows that it works.
"""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.local_metric import recovered_sums
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Shard, ShardId
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.exact import Exact
from pateraser_fl.settings import Settings, default_mask_level
from simulations.attacks.erasure_attacks import ErasureAttacks
from simulations.attacks.own_attacks import Attack
from simulations.attacks.population import Population, sample_patients, simulated_sites, squared_distances
from simulations.attacks.reconstruction import Clue, Decoder, Recovery
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.server import COLUMN_SUMS, SMOOTHING
from simulations.attacks.smoothing import Evidence, Step, Weigher, level_of
from simulations.experiment.intervals import Estimate, estimate
from simulations.experiment.jobs import parallel_map
from simulations.options.shared import Workers

Case: TypeAlias = Literal[
    "server", "outsider", "outliers", "rare_category", "lone_patient", "adds_and_erases"
]
Secret: TypeAlias = Literal["values", "outcome", "who", "who_from_every_model", "category"]

GAINS: tuple[Secret, ...] = ("values", "outcome")
"""The secrets that are scored by the share gained over guessing. The others have an AUC."""
QUESTIONS: tuple[tuple[Case, Secret], ...] = (
    *(("server", secret) for secret in (*GAINS, "who")),
    *(("outsider", secret) for secret in (*GAINS, "who", "who_from_every_model")),
    *(("outliers", secret) for secret in (*GAINS, "who")),
    ("rare_category", "category"),
    ("lone_patient", "values"),
    *(("adds_and_erases", secret) for secret in (*GAINS, "who")),
)
LONE_SHARD = 20
"""Patients in a shard with a lone one of a class. Small shards have those, and the lowest level."""
OWN_REQUESTS = 50
"""The requests of the party that adds and erases, on each side of a victim's."""
_MOST_HELD_OUT = 12_000  # half for the attackers to know, and half as strangers
_FEWEST_TARGETS = 5  # of each special kind; otherwise they are a tenth of the erasures
_RARE = 0.1  # the largest share of patients that a rare category has
_STRANGERS = 5  # set against each erased patient


@dataclass(frozen=True)
class Score:
    """The attack that did best over all seeds. The interval is over seeds; with one, over patients."""

    attack: str
    figure: Estimate


@dataclass(frozen=True)
class Answer:
    """How well a secret was found, with the audited mask and without one. None is not attacked."""

    case: Case
    secret: Secret
    masked: Score | None
    unmasked: Score | None


@dataclass(frozen=True)
class MaskAudit:
    """The outcome of `audit_mask`.

    Attributes:
        mask, level: the method's setting, and the level that it gives at this shard.
        patients, known_patients: in the shard, and known to the attackers; means over the seeds.
        erasures: those scored for the server and the outsider. As many again teach their regressions.
    """

    mask: float
    level: float
    patients: int
    known_patients: int
    erasures: int
    seeds: int
    answers: tuple[Answer, ...]


class _Figure(NamedTuple):
    case: Case
    secret: Secret
    attack: str
    figure: Estimate


class _Run(NamedTuple):
    patients: int
    known_patients: int
    figures: list[_Figure]


def audit_mask(
    cohort: Cohort,
    settings: Settings,
    patients: int,
    erasures: int,
    seeds: int,
    own: dict[str, Attack],
    workers: Workers,
) -> MaskAudit:
    """Attack a shard of about that many patients for each seed; of half the cohort, if that is fewer."""
    method = settings.method
    assert isinstance(method, Exact)
    patients = min(patients, len(np.unique(settings.row_keys(cohort))) // 2)
    erasures = min(erasures, patients // 2)
    level = default_mask_level(patients)

    def run(task: tuple[float, int]) -> _Run:
        mask, seed = task
        chosen = replace(settings, method=replace(method, mask=mask), seed=seed, shards={"one": 1})
        rows = sample_patients(cohort, chosen, patients + _MOST_HELD_OUT)
        sample, chosen = simulated_sites(rows, chosen, patients)
        chosen = replace(
            chosen, test_share=1 - patients / rows.n_patients, mask_levels=dict.fromkeys(chosen.shards, level)
        )
        try:
            attacks = ErasureAttacks(sample, chosen, erasures, own)
        except TrainingError:  # the sample gives no model, as when `min_patients` exceeds it
            return _Run(patients, 0, [])
        figures = list(_WatchedShard(attacks, level).figures())
        return _Run(len(attacks.target.patients), len(attacks.known.rows), figures)

    masks = dict.fromkeys([method.mask, 0.0])
    tasks = [(mask, settings.seed + offset) for mask in masks for offset in range(seeds)]
    with progress("Attacking the mask", len(tasks)) as advance:
        runs = parallel_map(run, tasks, workers, advance)
    masked = _best(runs[:seeds])
    unmasked = _best(runs[-seeds:])
    return MaskAudit(
        mask=method.mask,
        level=method.mask * level,
        patients=round(np.mean([one.patients for one in runs])),
        known_patients=round(np.mean([one.known_patients for one in runs])),
        erasures=erasures,
        seeds=seeds,
        answers=tuple(Answer(*asked, masked.get(asked), unmasked.get(asked)) for asked in QUESTIONS),
    )


def _best(runs: list[_Run]) -> dict[tuple[Case, Secret], Score]:
    by_attack = defaultdict(list)
    for run in runs:
        for case, secret, attack, figure in run.figures:
            by_attack[case, secret, attack].append(figure)
    best: dict[tuple[Case, Secret], Score] = {}
    for (case, secret, attack), figures in by_attack.items():
        pooled = figures[0] if len(figures) == 1 else estimate(figure.mean for figure in figures)
        assert pooled is not None
        if (case, secret) not in best or pooled.mean > best[case, secret].figure.mean:
            best[case, secret] = Score(attack, pooled)
    return best


class _WatchedShard:
    """The attacks on one federation of one shard, whose site has that mask level."""

    def __init__(self, attacks: ErasureAttacks, level: float) -> None:
        assert attacks.server.reader is not None
        self._attacks = attacks
        self._server = attacks.server
        self._reader = attacks.server.reader
        self._level = level
        self._patients = attacks.target.patients
        self._targets = max(attacks.erasures // 10, _FEWEST_TARGETS)
        self._random = np.random.default_rng(attacks.settings.seed)

    def figures(self) -> Iterator[_Figure]:
        exposure = self._attacks.measure()
        for party in ("server", "outsider"):
            for recovery in exposure.attempts[party]:
                yield from _gains(party, recovery)
        yield _auc("outsider", "who", "forest", exposure.outsider)
        yield _auc("outsider", "who_from_every_model", SMOOTHING, exposure.outsider_with_every_model)
        for attack in (self._unusual_patients, self._lone_patients, self._adding_and_erasing):
            with suppress(_NoUpdateError):
                yield from attack()

    def _unusual_patients(self) -> Iterator[_Figure]:
        """One more series of erasures, among them the shard's outliers and holders of its rarest category."""
        patients, strangers = self._patients, self._attacks.strangers
        distances = self._distances(patients)
        outliers = np.argsort(-distances)[: self._targets]
        category = self._rarest_category()
        wanted = np.isin(np.arange(len(patients)), outliers)
        if category is not None:
            wanted[np.flatnonzero(patients.features[:, category] == 1)[: self._targets]] = True
        lots = np.where(wanted, -1, self._random.random(len(patients)))
        order = self._random.permutation(np.argsort(lots)[: self._attacks.erasures])

        present = np.ones(len(patients), bool)
        before = self._update(self._patients.take(present))
        steps, clues = [], []
        for at in order:
            present[at] = False
            after = self._update(self._patients.take(present))
            change = self._reader.of_update(before) - self._reader.of_update(after)
            steps.append(Step("unusual", change, level_of(after)))
            clues.append(self._server.count_times_centre(before, after, 1))
            before = after
        by_key = np.argsort(order)  # as `Rows` keep them
        evidence = _chosen(self._server.weigher.smoothed(steps), by_key)
        clues = [clues[at] for at in by_key]
        erased = patients.take(order)

        usual = ~wanted[np.sort(order)]
        yield self._who("server", _chosen(evidence, usual), erased.take(usual), strangers)

        far = np.isin(np.sort(order), outliers)
        far_clues = list(compress(clues, far))
        yield from self._rebuilt("outliers", _chosen(evidence, far), far_clues, erased.take(far))
        same_share = len(outliers) * len(strangers) // len(patients) + 1
        far_strangers = np.argsort(-self._distances(strangers))[:same_share]
        yield self._who("outliers", _chosen(evidence, far), erased.take(far), strangers.take(far_strangers))

        if category is not None:
            holds = erased.features[:, [category]] == 1
            weights = self._server.weigher.weights(evidence)
            scores = {
                SMOOTHING: weights @ (self._reader.known.features[:, category] == 1),
                COLUMN_SUMS: np.array([clue.values[category] for clue in clues]),
            }
            for attack, found in scores.items():
                yield _auc("rare_category", "category", attack, measure_roc(found[:, None], holds))

    def _lone_patients(self) -> Iterator[_Figure]:
        """One update of a small shard with one patient of the rarest class, and no erasure.

        The server is told that there is one, and guessing names the likeliest values in that class.
        """
        patients, known = self._patients, self._reader.known
        label = np.bincount(known.labels, minlength=self._reader.task.n_classes).argmin()
        alike = known.labels == label
        lone = np.flatnonzero(patients.labels == label)[: self._attacks.erasures]
        others = np.flatnonzero(patients.labels != label)
        if min(alike.sum(), len(lone)) < _FEWEST_TARGETS or len(others) < LONE_SHARD:
            return
        updates = []
        for at in lone:
            members = np.append(self._random.choice(others, LONE_SHARD - 1, replace=False), at)
            updates.append(self._update(patients.take(members), default_mask_level(LONE_SHARD)))

        settings = self._attacks.settings
        decoder = Decoder(Population.of(known.take(alike), settings), settings.schema)
        weigher = Weigher(self._reader.of_known[~alike], self._reader.of_known[alike])
        sums = np.array([self._reader.of_update(update) for update in updates])
        evidence = weigher.among(sums, LONE_SHARD, level_of(updates[0]) ** 2)
        attempts = {
            SMOOTHING: decoder.likeliest(weigher.weights(evidence), known.take(alike)),
            "class_sums": [self._class_mean(update, label) for update in updates],
        }
        for attack, clues in attempts.items():
            recovery = _recovery(decoder, attack, clues, patients.take(lone))
            yield _Figure("lone_patient", "values", attack, recovery.gain)

    def _adding_and_erasing(self) -> Iterator[_Figure]:
        """Each request for a row that the party knows draws a new mask over the same unknown patients."""
        victims = np.sort(self._random.choice(len(self._patients), self._targets, replace=False))
        present = np.ones(len(self._patients), bool)
        updates = [self._update(self._patients.take(present))]
        means = [self._averaged(self._patients.take(present))]
        for at in victims:
            present[at] = False
            updates.append(self._update(self._patients.take(present)))
            means.append(self._averaged(self._patients.take(present)))
        level = level_of(updates[0]) / np.sqrt(OWN_REQUESTS)
        steps = [Step("averaged", before - after, level) for before, after in pairwise(means)]
        evidence = self._server.weigher.smoothed(steps)
        clues = [self._server.count_times_centre(*pair, 1) for pair in pairwise(updates)]
        erased = self._patients.take(victims)
        yield from self._rebuilt("adds_and_erases", evidence, clues, erased)
        yield self._who("adds_and_erases", evidence, erased, self._attacks.strangers)

    def _averaged(self, rows: Rows) -> Floats:
        """The mean sums of `rows` while known patients are added one by one, then erased in that order."""
        if not self._reader.method.mask:  # every request would give the same sums
            return self._reader.of_update(self._update(rows))
        known = self._reader.known
        added = np.arange(min(OWN_REQUESTS // 2, len(known)))
        joined = Rows.join([rows, known.take(added)])
        sums = []
        for request in range(2 * len(added)):
            inside = added[max(request - len(added), 0) : request]
            absent = joined.belongs_to(known.keys[np.setdiff1d(added, inside)])
            update = self._update(joined.take(~absent))
            sums.append(self._reader.of_update(update) - self._reader.of_known[inside].sum(axis=0))
        return np.asarray(np.mean(sums, axis=0))

    def _rebuilt(self, case: Case, evidence: Evidence, sums: list[Clue], erased: Rows) -> Iterator[_Figure]:
        for attack, clues in ((SMOOTHING, self._server.likeliest(evidence)), (COLUMN_SUMS, sums)):
            yield from _gains(case, _recovery(self._attacks.decoder, attack, clues, erased))

    def _who(self, case: Case, evidence: Evidence, erased: Rows, strangers: Rows) -> _Figure:
        """Given a whole row, how well the server tells the erased patient's from a stranger's."""
        drawn = self._random.integers(len(strangers), size=(len(erased), _STRANGERS))
        used, places = np.unique(drawn, return_inverse=True)
        rows = np.vstack([self._reader.of_rows(erased), self._reader.of_rows(strangers.take(used))])
        asked = np.column_stack([np.arange(len(erased)), len(erased) + places.reshape(drawn.shape)])
        scores = np.take_along_axis(self._server.weigher.scores(evidence, rows), asked, axis=1)
        return _auc(case, "who", SMOOTHING, measure_roc(scores, asked < len(erased)))

    def _class_mean(self, update: Update, label: np.intp) -> Clue:
        """The mean row of a class, from Σ φu and Σ φ."""
        bounds, scale = self._reader.bounds, self._reader.task.scale
        sums = recovered_sums(update, bounds)
        by_class = sums.cross + np.outer(sums.columns, bounds.shares[bounds.contrasts])
        if len(bounds.shares) == 2:
            by_class = np.column_stack([sums.columns - by_class[:, 0], by_class])
        weight = 1.0 if level_of(update) else update.class_counts[label]
        row = scale.centre + scale.spread * by_class[: len(scale.centre), label] / weight
        return Clue(np.append(row, np.eye(len(bounds.shares))[label]), 0)

    def _rarest_category(self) -> int | None:
        """The rarest 0/1 column that enough patients of the shard have, if it is rare."""
        holders = np.count_nonzero(self._patients.features == 1, axis=0)
        rare = (
            self._reader.task.binary & (holders >= _FEWEST_TARGETS) & (holders <= _RARE * len(self._patients))
        )
        return int(np.flatnonzero(rare)[holders[rare].argmin()]) if rare.any() else None

    def _distances(self, rows: Rows) -> Floats:
        known = self._attacks.known
        return squared_distances(known.standardise(rows.features), known.covariance)

    def _update(self, rows: Rows, level: float | None = None) -> Update:
        shard = Shard(ShardId("watched", 0), rows, mask_level=level or self._level)
        update = self._reader.method.local_update(shard, self._reader.task)
        if update is None or shard.memory:
            raise _NoUpdateError
        return update


class _NoUpdateError(Exception):
    """A made-up shard sent no update, or one that depends on its past, so that attack has no figure."""


def _chosen(evidence: Evidence, which: Bools | Ints) -> Evidence:
    return Evidence(evidence.estimates[which], evidence.variances[which])


def _recovery(decoder: Decoder, attack: str, clues: list[Clue], rows: Rows) -> Recovery:
    """The attacker is told the usual size of the attack's errors."""
    truth = decoder.truth(rows)
    return decoder.recovery(attack, clues, decoder.error_scale(clues, truth), truth)


def _gains(case: Case, recovery: Recovery) -> Iterator[_Figure]:
    yield _Figure(case, "values", recovery.attack, recovery.gain)
    yield _Figure(case, "outcome", recovery.attack, recovery.label_gain)


def _auc(case: Case, secret: Secret, attack: str, roc: Roc) -> _Figure:
    return _Figure(case, secret, attack, Estimate(roc.auc, roc.low, roc.high, roc.members))
