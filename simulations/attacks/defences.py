"""The effect and the cost of `min_patients` and of method `private`. `ErasureAttacks` measures batching."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pateraser_fl import InputError, Method, Rows, Shard, ShardId
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.registry import method_options
from simulations.attacks.erasure_attacks import ErasureAttacks, Exposure
from simulations.attacks.reconstruction import Clue, Recovery
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.server import COLUMN_SUMS
from simulations.experiment.measures import retrain

_TINY_SIZES = (1, 2, 3, 5, 10, 20, 50)
_FEWEST_SHARDS = 10  # of each size, since intervals resample whole shards


@dataclass(eq=False)
class TinyShard:
    """A shard of `patients`, the smallest that sends an update when `min_patients` is that number.

    Attributes:
        presence: how well its one update tells its patients from strangers.
        recovery: of its patients, from the column sums. Both are None unless the server `reads_updates`.
        silenced_share: of the audited federation's patients, at that `min_patients`.
        auroc: the audited federation's then. It is None without a model, and both are for method `private`.
    """

    patients: int
    presence: Roc | None = None
    recovery: Recovery | None = None
    silenced_share: float | None = None
    auroc: float | None = None


@dataclass(frozen=True, eq=False)
class PrivateDefence:
    """Method `private` on the same patients and shards. Where nothing was `revealed`, `notes` says why."""

    method_settings: dict[str, Any]
    privacy: dict[str, Any] | None
    notes: tuple[str, ...]
    revealed: Exposure | None = None
    auroc: float | None = None


def tiny_shards(
    attacks: ErasureAttacks,
    auroc: float | None,
    max_queries: int,
) -> list[TinyShard]:
    """Attack made-up shards of each tiny size. `auroc` is the audited federation's, on `max_queries` rows."""
    target = attacks.target
    method = target.settings.method
    sizes = target.shard_sizes
    aurocs = {sizes[sizes < method.min_patients].sum(): auroc}  # by the number of patients silenced
    if attacks.server.reads_updates:
        clues, truth, _ = _attack_shards(attacks, attacks.known.rows, 1)
        scale = attacks.decoder.error_scale(clues, truth)

    results = []
    for size in _TINY_SIZES:
        if 2 * size > len(target.patients):
            break
        result = TinyShard(size)
        if attacks.server.reads_updates:
            clues, truth, scores = _attack_shards(attacks, target.patients, size)
            result.presence = measure_roc(scores, np.indices(scores.shape)[1] < size)
            result.recovery = attacks.decoder.recovery(COLUMN_SUMS, clues, scale, truth)
        if not method.has_budget:
            silenced = sizes[sizes < size].sum()
            if silenced not in aurocs:
                stricter = replace(target.settings, method=replace(method, min_patients=size))
                model = retrain(target.cohort, stricter).model
                aurocs[silenced] = target.auroc(model, target.training, max_queries)
            result.silenced_share = float(silenced / sizes.sum())
            result.auroc = aurocs[silenced]
        results.append(result)
    return results


def private_defence(attacks: ErasureAttacks, private: Method, max_queries: int) -> PrivateDefence:
    """Repeat the single erasures of `attacks` with the method `private`, and score its model."""
    target = attacks.target
    options = method_options(private)
    privacy = private.guarantee(target.settings.schema, simulated=True)
    try:
        private.check(target.task)
    except InputError as error:
        return PrivateDefence(options, privacy, (str(error),))
    settings = replace(target.settings, method=private)
    defended = ErasureAttacks(target.cohort, settings, attacks.erasures, attacks.own)
    model = defended.target.model
    auroc = target.auroc(model, target.training, max_queries)
    return PrivateDefence(options, privacy, model.notes, defended.measure(), auroc)


def _attack_shards(
    attacks: ErasureAttacks,
    pool: Rows,
    size: int,
) -> tuple[list[Clue], Floats, Floats]:
    """Attack what shards of `size` random patients would send, were there no `min_patients`.

    Returns each patient's clue and true row, and for each shard the presence scores of its patients,
    followed by those of as many others.
    """
    server = attacks.server
    settings = attacks.target.settings
    task = attacks.target.task
    random = np.random.default_rng([settings.seed, size])
    clues = []
    truth = []
    presence = np.zeros((max(attacks.erasures // size, _FEWEST_SHARDS), 2, size))
    for scores in presence:
        chosen = random.choice(len(pool), (2, size), replace=False)
        rows, others = map(pool.take, chosen)
        part = settings.method.partition(rows, 1, task)[0]
        shard = Shard(
            ShardId("tiny", 0),
            rows.take(part.positions),
            part.memory,
            mask_level=1.0,
        )
        update = settings.method.local_update(shard, task)
        clue = attacks.decoder.no_clue
        if update:
            clue = server.count_times_centre(update, None, size)
            scores[0] = server.presence(update, size, rows)
            scores[1] = server.presence(update, size, others)
        clues += [clue] * size
        truth.append(attacks.decoder.truth(rows))
    return clues, np.vstack(truth), presence.reshape(-1, 2 * size)
