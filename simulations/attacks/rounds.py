"""Erasure rounds on a real federation, with what each party received and the truth to score it against."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient
from pateraser_fl.learning.method import ShardId
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.update import Update
from pateraser_fl.settings import Settings
from simulations.attacks.population import one_row_each
from simulations.trial import erase_in_one_round

MOST_ERASED = 0.25
"""The share of its patients that a federation may lose before the audit starts from a new one."""


@dataclass(frozen=True, eq=False)
class ServerView:
    """All that the server has of one shard in one round. An update is None where the shard is silent.

    Attributes:
        requests: how many patients' requests went to that shard.
    """

    shard: ShardId
    before: Update | None
    after: Update | None
    requests: int


@dataclass(frozen=True, eq=False)
class ErasureRound:
    """One round.

    Attributes:
        models: all that an outsider has: the published model before and after.
        views: all that the server has, for each shard that held one of the patients.
        erased: the truth, one row a patient.
        homes: for each of `views`, the positions in `erased` of its patients.
        clients: how many were contacted.
        first: whether the federation was trained anew for this round.
    """

    models: tuple[Model, Model | None]
    views: tuple[ServerView, ...]
    erased: Rows
    homes: tuple[tuple[int, ...], ...]
    clients: int
    first: bool


class Bench:
    """A trained federation that loses random patients, and is replaced once that has changed it much.

    Attributes:
        training, held_out: its rows before any erasure.
        model: its model then.
        shard_sizes: the patients in each shard then.
    """

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort, self.settings = cohort, settings
        self._random = np.random.default_rng(settings.seed)
        federation = self._federation = self._trained()
        self.task, self.model = federation.coordinator.task, federation.require_model()
        self.training, self.held_out = federation.training_rows(), federation.held_out_rows()
        self.shard_sizes = np.array(
            [federation.open_site(site).current_rows(number).n_patients for site, number in federation.shards]
        )
        self._patients = one_row_each(self.training)
        self.largest_batch = max(int(MOST_ERASED * len(self._patients)), 1)
        self._queue, self._first = self._new_queue(), True

    def rounds(self, batch: int, count: int) -> Iterator[ErasureRound]:
        """`count` rounds of `batch` requests each, which must be at most `largest_batch`."""
        for _ in range(count):
            if len(self._queue) < batch:
                self._federation, self._queue, self._first = self._trained(), self._new_queue(), True
            chosen, self._queue = self._queue[:batch], self._queue[batch:]
            yield self._erase(self._patients.take(chosen))

    def _erase(self, rows: Rows) -> ErasureRound:
        federation, first = self._federation, self._first
        patients = [Patient(site, name) for site, name in zip(rows.sites, rows.ids, strict=True)]
        homes = {
            ShardId(site, slot): tuple(np.flatnonzero(rows.belongs_to(keys)).tolist())
            for site, slots in federation.locate(*patients).items()
            for slot, keys in slots.items()
            if slot >= 0
        }
        model, old = federation.require_model(), {shard: self._update(shard) for shard in homes}
        clients = len(erase_in_one_round(federation, patients).contacted)
        views = tuple(
            ServerView(shard, old[shard], self._update(shard), len(homes[shard])) for shard in homes
        )
        self._first = False
        if federation.model is None or any(view.before and not view.after for view in views):
            self._queue = self._queue[:0]  # a silent shard would flatter the later rounds
        return ErasureRound((model, federation.model), views, rows, tuple(homes.values()), clients, first)

    def _update(self, shard: ShardId) -> Update | None:
        return self._federation.coordinator.state.updates.get(shard)

    def _trained(self) -> Federation:
        federation = Federation.create(self.cohort, self.settings)
        federation.train()
        return federation

    def _new_queue(self) -> Ints:
        return self._random.permutation(len(self._patients))[: self.largest_batch]
