"""The effect and the cost of `min_patients` and of method `private`. `Revelation` measures batching."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats
from pateraser_fl.errors import InputError
from pateraser_fl.learning.method import Shard, ShardId
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.private import Private
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.update import Update
from pateraser_fl.scoring import score
from simulations.attacks.population import one_row_each
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.revelation import Exposure, Revelation
from simulations.attacks.roc import Roc, measure_roc
from simulations.attacks.rounds import Bench
from simulations.attacks.server import Clue
from simulations.measures import retrain

TINY_SIZES = (1, 2, 3, 5, 10, 20, 50)
_FEWEST_SHARDS = 10


@dataclass(frozen=True)
class TinyShard:
    """A shard of `patients`, the smallest that speaks when `min_patients` is that number.

    Attributes:
        presence: how well its one update tells its patients from strangers.
        recovery: of its patients, by count × centre.
        silenced_share: of the audited federation's patients, at that `min_patients`.
        auroc: the audited federation's then. It is None without a model, and both are for method `private`.
    """

    patients: int
    presence: Roc
    recovery: Recovery
    silenced_share: float | None
    auroc: float | None


@dataclass(frozen=True, eq=False)
class PrivateDefence:
    """Method `private` on the same patients and shards; without a result, `notes` says why."""

    method: Private
    exposure: Exposure | None = None
    auroc: float | None = None
    notes: tuple[str, ...] = ()


class Scorer:
    """The AUROC of models on one bench's held-out patients. Equal models are scored once."""

    def __init__(self, bench: Bench, max_queries: int) -> None:
        self._bench, self._max_queries = bench, max_queries
        self._known: dict[str, float | None] = {}
        self.queries = min(len(bench.held_out), max_queries)

    def __call__(self, model: Model | None) -> float | None:
        if model is None:
            return None
        if model.sha256 not in self._known:
            rows, n_classes = (self._bench.training, self._bench.held_out), self._bench.task.n_classes
            scores = score(model, *rows, n_classes, max_queries=self._max_queries)
            self._known[model.sha256] = None if scores is None else scores.auroc
        return self._known[model.sha256]


class _Glimpses(NamedTuple):
    """Made-up shards of one size: each patient's clue and true row, and a line of presence scores a shard."""

    clues: list[Clue | None]
    truth: Floats
    presence: Floats


def tiny_shards(revelation: Revelation, auroc: Scorer) -> tuple[TinyShard, ...]:
    bench, method, decoder = revelation.bench, revelation.settings.method, revelation.decoder
    patients, sizes = one_row_each(bench.training), bench.shard_sizes
    models: dict[int, Model | None] = {int(sizes[sizes < method.min_patients].sum()): bench.model}
    scale = decoder.error_scale(*_glimpses(revelation, revelation.known.rows, 1)[:2])
    results = []
    for size in (size for size in TINY_SIZES if 2 * size <= len(patients)):
        clues, truth, scores = _glimpses(revelation, patients, size)
        presence = measure_roc(scores, np.broadcast_to(np.arange(2 * size) < size, scores.shape))
        recovery = decoder.recovery("count_times_centre", clues, scale, truth)
        if isinstance(method, Private):
            results.append(TinyShard(size, presence, recovery, None, None))
            continue
        if (silenced := int(sizes[sizes < size].sum())) not in models:
            changed = replace(bench.settings, method=replace(method, min_patients=size))
            models[silenced] = retrain(bench.cohort, changed).model
        results.append(
            TinyShard(size, presence, recovery, silenced / int(sizes.sum()), auroc(models[silenced]))
        )
    return tuple(results)


def private_defence(revelation: Revelation, method: Private, auroc: Scorer) -> PrivateDefence:
    try:
        method.check(revelation.bench.task)
    except InputError as error:
        return PrivateDefence(method, notes=(str(error),))
    defended = Revelation(
        revelation.bench.cohort, replace(revelation.settings, method=method), revelation.erasures
    )
    model = defended.bench.model
    return PrivateDefence(method, defended.measure(), auroc(model), model.notes)


def _glimpses(revelation: Revelation, patients: Rows, size: int) -> _Glimpses:
    """Shards of `size` random patients. Their scores come first in a line, then those of as many others."""
    random, server = np.random.default_rng([revelation.settings.seed, size]), revelation.server
    clues: list[Clue | None] = []
    truth, presence = [], []
    for _ in range(max(revelation.erasures // size, _FEWEST_SHARDS)):
        chosen = random.choice(len(patients), 2 * size, replace=False)
        rows = patients.take(chosen[:size])
        update = _update_of(revelation.bench, rows)
        clues += [None if update is None else server.count_times_centre(update, None, size)] * size
        truth.append(revelation.decoder.truth(rows))
        presence.append(
            np.zeros(2 * size) if update is None else server.presence(update, patients.features[chosen])
        )
    return _Glimpses(clues, np.vstack(truth), np.array(presence))


def _update_of(bench: Bench, rows: Rows) -> Update | None:
    """What a client with only those rows would send, were there no `min_patients`."""
    method = bench.settings.method
    part = method.partition(rows, 1, bench.task)[0]
    return method.local_update(Shard(ShardId("tiny", 0), rows.take(part.positions), part.memory), bench.task)
