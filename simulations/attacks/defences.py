"""The effect and the cost of `min_patients` and of method `private`. `ErasureAttacks` measures batching."""

from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.errors import InputError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Shard, ShardId
from pateraser_fl.methods.private.method import Private
from pateraser_fl.settings import default_mask_level
from simulations.attacks.erasure_attacks import ErasureAttacks, Exposure
from simulations.attacks.population import one_row_each
from simulations.attacks.reconstruction import Clue, Recovery
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.server import COLUMN_SUMS
from simulations.experiment.measures import retrain

TINY_SIZES = (1, 2, 3, 5, 10, 20, 50)
_FEWEST_SHARDS = 10  # of each size, since intervals resample whole shards


@dataclass(frozen=True)
class TinyShard:
    """A shard of `patients`, the smallest that speaks when `min_patients` is that number.

    Attributes:
        presence: how well its one update tells its patients from strangers.
        recovery: of its patients, from the column sums. Each is None where the update lacks what it reads.
        silenced_share: of the audited federation's patients, at that `min_patients`.
        auroc: the audited federation's then. It is None without a model, and both are for method `private`.
    """

    patients: int
    presence: Roc | None
    recovery: Recovery | None
    silenced_share: float | None
    auroc: float | None


@dataclass(frozen=True, eq=False)
class PrivateDefence:
    """Method `private` on the same patients and shards; without a result, `notes` says why."""

    method: Private
    exposure: Exposure | None = None
    auroc: float | None = None
    notes: tuple[str, ...] = ()


def tiny_shards(attacks: ErasureAttacks, max_queries: int) -> tuple[TinyShard, ...]:
    target, method, decoder, server = attacks.target, attacks.settings.method, attacks.decoder, attacks.server
    patients, sizes = one_row_each(target.training), target.shard_sizes
    models: dict[int, Model | None] = {int(sizes[sizes < method.min_patients].sum()): target.model}
    scale = decoder.error_scale(*_attack_shards(attacks, attacks.known.rows, 1)[:2])
    results = []
    for size in (size for size in TINY_SIZES if 2 * size <= len(patients)):
        clues, truth, scores = _attack_shards(attacks, patients, size)
        member = np.broadcast_to(np.arange(2 * size) < size, scores.shape)
        presence = measure_roc(scores, member) if server.reads_scatter else None
        recovery = decoder.recovery(COLUMN_SUMS, clues, scale, truth) if server.reads_sums else None
        share = auroc = None
        if not isinstance(method, Private):
            if (silenced := int(sizes[sizes < size].sum())) not in models:
                changed = replace(target.settings, method=replace(method, min_patients=size))
                models[silenced] = retrain(target.cohort, changed).model
            share, auroc = silenced / int(sizes.sum()), target.auroc(models[silenced], max_queries)
        results.append(TinyShard(size, presence, recovery, share, auroc))
    return tuple(results)


def private_defence(attacks: ErasureAttacks, method: Private, max_queries: int) -> PrivateDefence:
    target = attacks.target
    try:
        method.check(target.task)
    except InputError as error:
        return PrivateDefence(method, notes=(str(error),))
    defended = ErasureAttacks(
        target.cohort, replace(attacks.settings, method=method), attacks.erasures, attacks.own
    )
    model = defended.target.model
    return PrivateDefence(method, defended.measure(), target.auroc(model, max_queries), model.notes)


def _attack_shards(
    attacks: ErasureAttacks, pool: Rows, size: int
) -> tuple[list[Clue | None], Floats, Floats]:
    """Attack what shards of `size` random patients would send, were there no `min_patients`.

    Returns each patient's clue and true row, and for each shard the presence scores of its patients,
    followed by those of as many others.
    """
    random, server = np.random.default_rng([attacks.settings.seed, size]), attacks.server
    method, task = attacks.settings.method, attacks.target.task
    clues: list[Clue | None] = []
    truth, presence = [], np.zeros((max(attacks.erasures // size, _FEWEST_SHARDS), 2 * size))
    for scores in presence:
        chosen = random.choice(len(pool), 2 * size, replace=False)
        rows = pool.take(chosen[:size])
        part = method.partition(rows, 1, task)[0]
        shard = Shard(
            ShardId("tiny", 0), rows.take(part.positions), part.memory, mask_level=default_mask_level(size)
        )
        update = method.local_update(shard, task)
        sums = server.count_times_centre(update, None, size) if update and server.reads_sums else None
        clues += [sums] * size
        truth.append(attacks.decoder.truth(rows))
        if update and server.reads_scatter:
            scores[:size] = server.presence(update, size, rows)
            scores[size:] = server.presence(update, size, pool.take(chosen[size:]))
    return clues, np.vstack(truth), presence
