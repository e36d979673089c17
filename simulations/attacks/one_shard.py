"""What does the mask stop? One shard is watched through a long series of single erasures.

A federation of one shard is the worst case, since every request falls on it and the model hides it in no
other. Each attack also runs with `mask=0`, as the control that shows that it works.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import compress, pairwise
from typing import NamedTuple

import numpy as np

from pateraser_fl import Cohort, Exact, Rows, Shard, ShardId, TrainingError, Update
from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.cli.shell import progress
from pateraser_fl.methods.exact.local import recovered_sums
from pateraser_fl.settings import Settings, default_mask_level
from simulations.attacks.erasure_attacks import ErasureAttacks
from simulations.attacks.own_attacks import Attack
from simulations.attacks.population import Population, sample_patients, simulated_sites
from simulations.attacks.reconstruction import Clue, Decoder, Recovery
from simulations.attacks.roc import measure_roc
from simulations.attacks.server import COLUMN_SUMS, SMOOTHING
from simulations.attacks.smoothing import Evidence, Step, Weigher, level_of
from simulations.experiment.intervals import Estimate, estimate
from simulations.experiment.jobs import parallel_map
from simulations.options.shared import Workers

GAINS = ("values", "outcome")
"""The secrets that are scored by the share gained over guessing. The others have an AUC."""
LONE_SHARD = 20
"""Patients in a shard with a lone one of a class. Small shards have those, and the lowest level."""
OWN_REQUESTS = 50
"""The requests of the party that adds and erases, on each side of a victim's."""
_SECRETS = {
    "server": (*GAINS, "who"),
    "outsider": (*GAINS, "who", "who_from_every_model"),
    "outliers": (*GAINS, "who"),
    "rare_category": ("category",),
    "lone_patient": ("values",),
    "adds_and_erases": (*GAINS, "who"),
}
_MOST_HELD_OUT = 12_000  # half for the attackers to know, and half as strangers
_FEWEST_TARGETS = 5  # of each special kind; otherwise they are a tenth of the erasures
_RARE = 0.1  # the largest share of patients that a rare category has
_STRANGERS = 5  # set against each erased patient

_Figures = defaultdict[tuple[str, str], dict[str, Estimate]]
"""By case and secret, and then by attack."""


@dataclass(frozen=True)
class Score:
    """The attack that did best over all seeds. The interval is over seeds; with one, over patients."""

    attack: str
    figure: Estimate


@dataclass(frozen=True)
class Answer:
    """How well a secret was found, with the audited mask and without one. None is not attacked."""

    case: str
    secret: str
    masked: Score | None
    unmasked: Score | None

    def succeeds(self, score: Score | None) -> bool:
        """Whether that one of its scores is clearly above guessing or chance."""
        chance = 0.0 if self.secret in GAINS else 0.5
        return score is not None and (score.figure.low or 0) > chance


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


def audit_mask(
    cohort: Cohort,
    settings: Settings,
    patients: int,
    erasures: int,
    seeds: int,
    own: dict[str, Attack],
    workers: Workers,
) -> MaskAudit:
    """Attack the mask of `settings.method`, which `is_maskable`.

    Args:
        patients: about how many the shard has; half the cohort, if that is fewer.
        erasures: how many are scored; half of those patients, if that is fewer.
        seeds: how many shards are sampled, from the seed of the settings up.
        own: a researcher's attacks, by name.
    """
    method = settings.method
    assert isinstance(method, Exact)
    patients = min(patients, len(np.unique(settings.row_keys(cohort))) // 2)
    erasures = min(erasures, patients // 2)
    level = default_mask_level(patients, settings.schema.scale.sides)

    def run(chosen: Settings) -> tuple[int, int, _Figures]:
        rows = sample_patients(cohort, chosen, patients + _MOST_HELD_OUT)
        sample, chosen = simulated_sites(rows, chosen, patients)
        chosen = replace(
            chosen, test_share=1 - patients / rows.n_patients, mask_levels={"1": level}
        )
        try:
            attacks = ErasureAttacks(sample, chosen, erasures, own)
        except TrainingError:  # the sample gives no model, as when `min_patients` exceeds it
            return patients, 0, _Figures(dict)
        figures = _WatchedShard(attacks, level).attack()
        return len(attacks.target.patients), len(attacks.known.rows), figures

    tasks = [
        replace(
            settings,
            method=replace(method, mask=mask),
            seed=settings.seed + offset,
            shards={"1": 1},
        )
        for mask in dict.fromkeys([method.mask, 0.0])
        for offset in range(seeds)
    ]
    with progress("Attacking the mask", len(tasks)) as advance:
        results = parallel_map(run, tasks, workers, advance)
    sizes, known, figures = zip(*results, strict=True)
    return MaskAudit(
        mask=method.mask,
        level=method.mask * level,
        patients=round(np.mean(sizes)),
        known_patients=round(np.mean(known)),
        erasures=erasures,
        seeds=seeds,
        answers=tuple(
            Answer(
                case,
                secret,
                _best(run[case, secret] for run in figures[:seeds]),
                _best(run[case, secret] for run in figures[-seeds:]),
            )
            for case, secrets in _SECRETS.items()
            for secret in secrets
        ),
    )


def _best(runs: Iterable[dict[str, Estimate]]) -> Score | None:
    """The attack with the highest mean over the runs; None if there was none."""
    by_attack = defaultdict(list)
    for run in runs:
        for attack, figure in run.items():
            by_attack[attack].append(figure)
    scores = []
    for attack, figures in by_attack.items():
        pooled = estimate(figure.mean for figure in figures)
        scores.append(Score(attack, pooled if pooled and pooled.n > 1 else figures[0]))
    return max(scores, key=lambda score: score.figure.mean, default=None)


class _Erased(NamedTuple):
    """Erased patients, with the smoothed evidence on each and the clue from the column sums."""

    rows: Rows
    evidence: Evidence
    sums: list[Clue]

    def take(self, chosen: Bools) -> "_Erased":
        evidence = Evidence(*(part[chosen] for part in self.evidence))
        return _Erased(self.rows.take(chosen), evidence, list(compress(self.sums, chosen)))


class _NoUpdateError(Exception):
    """A made-up shard sent no update, or one that depends on its past, so that attack has no figure."""


class _WatchedShard:
    """The attacks on one federation of one shard, whose site has that mask level."""

    def __init__(self, attacks: ErasureAttacks, level: float) -> None:
        assert attacks.server.reader
        self._attacks = attacks
        self._reader = attacks.server.reader
        self._weigher = self._reader.weigher
        self._level = level
        self._patients = attacks.target.patients
        self._targets = max(attacks.erasures // 10, _FEWEST_TARGETS)
        self._random = np.random.default_rng(attacks.target.settings.seed)
        self._figures = _Figures(dict)

    def attack(self) -> _Figures:
        exposure = self._attacks.measure()
        for party in ("server", "outsider"):
            for recovery in exposure.attempts[party]:
                self._add_gains(party, recovery)
        self._figures["outsider", "who"]["forest"] = exposure.outsider.estimate
        self._figures["outsider", "who_from_every_model"][SMOOTHING] = (
            exposure.outsider_with_every_model.estimate
        )
        for attack in (self._unusual_patients, self._lone_patients, self._adding_and_erasing):
            with suppress(_NoUpdateError):
                attack()
        return self._figures

    def _unusual_patients(self) -> None:
        """One more series of erasures, among them the shard's outliers and holders of its rarest category."""
        patients = self._patients
        strangers = self._attacks.strangers
        distances = self._attacks.known.distances
        outliers = np.argsort(-distances(patients))[: self._targets]
        category = self._rarest_category()

        lots = self._random.random(len(patients))
        lots[outliers] = -1
        if category is not None:
            holders = np.flatnonzero(patients.features[:, category] == 1)
            lots[holders[: self._targets]] = -1
        chosen = np.argsort(lots)[: self._attacks.erasures]
        erased = self._erase_in_turn(self._random.permutation(chosen))
        chosen.sort()

        self._recognise("server", erased.take(lots[chosen] >= 0), strangers)

        far = erased.take(np.isin(chosen, outliers))
        same_share = len(outliers) * len(strangers) // len(patients) + 1
        far_strangers = strangers.take(np.argsort(-distances(strangers))[:same_share])
        self._attack_erased("outliers", far, far_strangers)

        if category is not None:
            known_holders = self._reader.known.features[:, category] == 1
            scores = {
                SMOOTHING: self._weigher.weights(erased.evidence) @ known_holders,
                COLUMN_SUMS: [clue.values[category] for clue in erased.sums],
            }
            for attack, score in scores.items():
                roc = measure_roc(np.c_[score], erased.rows.features[:, [category]] == 1)
                self._figures["rare_category", "category"][attack] = roc.estimate

    def _lone_patients(self) -> None:
        """One update of a small shard with one patient of the rarest class, and no erasure.

        The server is told that there is one, and guessing names the likeliest values in that class.
        """
        patients = self._patients
        reader = self._reader
        class_sizes = np.bincount(reader.known.labels, minlength=reader.task.n_classes)
        label = int(class_sizes.argmin())
        alike = reader.known.labels == label
        lone = np.flatnonzero(patients.labels == label)[: self._attacks.erasures]
        others = np.flatnonzero(patients.labels != label)
        if min(alike.sum(), len(lone)) < _FEWEST_TARGETS or len(others) < LONE_SHARD:
            return
        updates = []
        for at in lone:
            company = self._random.choice(others, LONE_SHARD - 1, replace=False)
            rows = patients.take(np.append(company, at))
            updates.append(self._update(rows, 1.0))

        settings = self._attacks.target.settings
        known = reader.known.take(alike)
        decoder = Decoder(Population(known, settings), settings.schema)
        weigher = Weigher(reader.of_known[~alike], reader.of_known[alike])
        sums = np.array([reader.of_update(update) for update in updates])
        weights = weigher.weights(weigher.among(sums, LONE_SHARD, level_of(updates[0])))
        attempts = {
            SMOOTHING: decoder.likeliest(weights, known),
            "class_sums": [self._class_mean(update, label) for update in updates],
        }
        self._score_clues("lone_patient", decoder, attempts, patients.take(lone))

    def _adding_and_erasing(self) -> None:
        """Each request for a row that the party knows draws a new mask over the same unknown patients."""
        victims = self._random.choice(len(self._patients), self._targets, replace=False)
        # Without a mask, every such request would give the same sums.
        erased = self._erase_in_turn(np.sort(victims), averaging=self._reader.method.mask > 0)
        self._attack_erased("adds_and_erases", erased, self._attacks.strangers)

    def _erase_in_turn(self, order: Ints, averaging: bool = False) -> _Erased:
        """Erase the shard's patients at those positions one by one, with `_averaged` sums if `averaging`."""

        def releases() -> Iterator[tuple[Update, Floats]]:
            everyone = np.arange(len(self._patients))
            for done in range(len(order) + 1):
                rows = self._patients.take(np.delete(everyone, order[:done]))
                update = self._update(rows, self._level)
                yield update, self._averaged(rows) if averaging else self._reader.of_update(update)

        steps = []
        clues = []
        for (before, sums_before), (after, sums_after) in pairwise(releases()):
            level = level_of(after) / np.sqrt(OWN_REQUESTS if averaging else 1)
            steps.append(Step("watched", sums_before - sums_after, level))
            clues.append(self._attacks.server.count_times_centre(before, after, 1))
        by_key = np.argsort(order)  # as `Rows` keep them
        evidence = Evidence(*(part[by_key] for part in self._weigher.smoothed(steps)))
        return _Erased(self._patients.take(order), evidence, [clues[at] for at in by_key])

    def _averaged(self, rows: Rows) -> Floats:
        """The mean sums of `rows` while known patients are added one by one, then erased in that order."""
        reader = self._reader
        added = np.arange(min(OWN_REQUESTS // 2, len(reader.known)))
        sums = []
        for request in range(2 * len(added)):
            inside = added[max(request - len(added), 0) : request]
            joined = Rows.join([rows, reader.known.take(inside)])
            update = self._update(joined, self._level)
            sums.append(reader.of_update(update) - reader.of_known[inside].sum(axis=0))
        return np.array(sums).mean(axis=0)

    def _attack_erased(self, case: str, erased: _Erased, strangers: Rows) -> None:
        """Rebuild the erased patients' rows, and tell those from the `strangers`."""
        decoder = self._attacks.decoder
        attempts = {
            SMOOTHING: decoder.likeliest(
                self._weigher.weights(erased.evidence), self._reader.known
            ),
            COLUMN_SUMS: erased.sums,
        }
        self._score_clues(case, decoder, attempts, erased.rows)
        self._recognise(case, erased, strangers)

    def _score_clues(
        self,
        case: str,
        decoder: Decoder,
        attempts: dict[str, list[Clue]],
        rows: Rows,
    ) -> None:
        """Score each attack's clues on those rows. The attacker is told the usual size of its errors."""
        truth = decoder.truth(rows)
        for attack, clues in attempts.items():
            scale = decoder.error_scale(clues, truth)
            self._add_gains(case, decoder.recovery(attack, clues, scale, truth))

    def _recognise(
        self,
        case: str,
        erased: _Erased,
        strangers: Rows,
    ) -> None:
        """Given a whole row, how well the server tells the erased patient's from a stranger's."""
        count = len(erased.rows)
        drawn = self._random.integers(len(strangers), size=(count, _STRANGERS))
        used, places = np.unique(drawn, return_inverse=True)
        candidates = (erased.rows, strangers.take(used))
        rows = np.vstack([self._reader.of_rows(part) for part in candidates])
        asked = np.column_stack([range(count), count + places])
        scores = np.take_along_axis(self._weigher.scores(erased.evidence, rows), asked, axis=1)
        self._figures[case, "who"][SMOOTHING] = measure_roc(scores, asked < count).estimate

    def _add_gains(self, case: str, recovery: Recovery) -> None:
        self._figures[case, "values"][recovery.attack] = recovery.gain
        self._figures[case, "outcome"][recovery.attack] = recovery.label_gain

    def _class_mean(self, update: Update, label: int) -> Clue:
        """The mean row of a class, from Σ φu and Σ φ."""
        bounds = self._reader.bounds
        task = self._reader.task
        sums = recovered_sums(update, bounds)
        by_class = sums.cross + np.outer(sums.columns, bounds.shares[bounds.contrasts])
        if task.n_classes == 2:
            by_class = np.column_stack([sums.columns - by_class[:, 0], by_class])
        weight = 1.0 if level_of(update) else update.class_counts[label]
        row = task.scale.centre + task.scale.spread * by_class[: task.n_columns, label] / weight
        return Clue(np.append(row, np.eye(task.n_classes)[label]))

    def _rarest_category(self) -> int | None:
        """The rarest 0/1 column that enough patients of the shard have, if it is rare."""
        holders = np.sum(self._patients.features == 1, axis=0)
        most = _RARE * len(self._patients)
        rare = np.flatnonzero(
            self._reader.task.binary & (holders >= _FEWEST_TARGETS) & (holders <= most)
        )
        return min(map(int, rare), key=holders.item, default=None)

    def _update(self, rows: Rows, level: float) -> Update:
        shard = Shard(ShardId("watched", 0), rows, mask_level=level)
        update = self._reader.method.local_update(shard, self._reader.task)
        if update is None or shard.memory:
            raise _NoUpdateError
        return update
