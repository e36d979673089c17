"""Erasure rounds on a real federation, with what each party received and the truth to score it against."""

from typing import NamedTuple

import numpy as np

from pateraser_fl import (
    Cohort,
    Federation,
    InProcessRuntime,
    Model,
    Patient,
    Rows,
    Settings,
    ShardId,
    Update,
    score,
)
from pateraser_fl.arrays import Arrays, Bools
from pateraser_fl.learning.determinism import draw
from simulations.attacks.population import one_row_each
from simulations.attacks.views import MessageArchive, View, with_totals
from simulations.experiment.erasure import erase_in_one_round
from simulations.experiment.schema_changes import schema_changes

_MOST_ERASED = (
    0.25  # the share of its patients that a federation may lose before a new one is trained
)
_CAN_SPARE_ONE = 10  # patients beyond `min_patients`, for a shard to lack one in a new federation


class ShardRound(NamedTuple):
    """What the server has of one shard in one round. An update is None where the shard is silent.

    Attributes:
        messages: every array that it exchanged.
        holds: which of the round's patients were in the shard.
    """

    before: Update | None
    after: Update | None
    messages: View
    holds: Bools


class ErasureRound(NamedTuple):
    """One round.

    Attributes:
        models: the published model before and after; the same twice if none is left.
        shards: all that the server has, for each shard that held one of the patients.
        history, outsider: the server's memory and the model, as arrays.
        erased: the truth, one row a patient.
        clients: how many were contacted.
    """

    models: tuple[Model, Model]
    shards: list[ShardRound]
    history: View
    outsider: View
    erased: Rows
    clients: int


class AttackedFederation:
    """A trained federation that loses random patients, and is replaced once that has changed it much.

    Attributes:
        training, held_out, model, shard_sizes: its rows, its model and its shards' patients at the start.
        patients: one row of each training patient.
        shadow: which of them the attackers know. The others are the ones on whom attacks are scored.
        federation: the present one.
    """

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort = cohort
        self.settings = settings
        self._train(cohort)
        federation = self.federation
        self.task = federation.coordinator.task
        self.model = federation.require_model()
        self.training = federation.training_rows()
        self.held_out = federation.held_out_rows()
        self.patients = one_row_each(self.training)
        self._members = [np.unique(self._rows(shard).keys) for shard in federation.shards]
        self.shard_sizes = np.array([len(keys) for keys in self._members])
        lots = draw(self.patients.keys, "shadow")
        self.shadow = lots < np.median(lots)
        self.largest_batch = max(int(_MOST_ERASED * len(lots)), 1)

        self._random = np.random.default_rng(settings.seed)
        self._life = 0
        self._is_new = True
        self._n_rows = len(self.training)
        self._gone = np.zeros(len(lots), bool)
        self._times_erased = np.zeros(len(lots))

    def auroc(
        self,
        model: Model | None,
        searched: Rows,
        max_queries: int,
    ) -> float | None:
        """The AUROC of a model that looks for the held-out patients' neighbours in `searched`."""
        if model is None:
            return None
        scores = score(
            model,
            searched,
            self.held_out,
            self.task.n_classes,
            max_queries=max_queries,
        )
        return scores.auroc if scores else None

    def schema_changes(self, table: Cohort) -> tuple[str, ...]:
        """What the present federation's patients would change in the schema that the `table` gave."""
        erased = np.setdiff1d(self.training.keys, self.federation.training_rows().keys)
        stays = ~np.isin(self.settings.row_keys(self.cohort), erased)
        return schema_changes(table, stays, self.settings)

    def erase(self, among: Bools, batch: int) -> ErasureRound:
        """One round of `batch` of those patients, at most `largest_batch`: the least often erased so far."""
        worn = not self._is_new and self._gone.sum() + batch > self.largest_batch
        too_few = np.sum(among & ~self._gone) < batch
        if worn or too_few or self.federation.model is None or self._account_is_spent():
            self._start_again()
        lots = self._times_erased + self._random.random(len(among))
        lots[~among | self._gone] = np.inf
        chosen = np.argpartition(lots, batch - 1)[:batch]
        self._gone[chosen] = True
        self._times_erased[chosen] += 1
        self._is_new = False
        return self._erase(self.patients.take(chosen))

    def _erase(self, rows: Rows) -> ErasureRound:
        federation = self.federation
        patients = list(map(Patient, rows.sites, rows.ids))
        holders = {
            ShardId(site, slot): rows.belongs_to(keys)
            for site, slots in federation.locate(*patients).items()
            for slot, keys in slots.items()
            if slot >= 0
        }
        old_model = federation.require_model()
        old_memory = with_totals(memory_of(federation))
        old_updates = dict(federation.coordinator.state.updates)
        old_sizes = {shard: len(self._rows(shard)) for shard in holders}
        old_rows = self._n_rows

        contacted = erase_in_one_round(federation, patients).contacted
        messages = self._archive.add(self._runtime.log, holders)
        self._runtime.log.clear()
        self._n_rows -= int(self.training.belongs_to(rows.keys).sum())

        shards = []
        for shard, holds in holders.items():
            left = self._rows(shard)
            sizes = (old_sizes[shard], len(left))
            requests = int(holds.sum())
            view = View(
                "server",
                *messages[shard],
                requests,
                sizes,
                (self._life, shard),
            )
            before = old_updates.get(shard)
            after = federation.coordinator.state.updates.get(shard)
            shards.append(ShardRound(before, after, view, holds))
            if before and not after:  # a silenced shard would flatter the later rounds
                self._gone |= self.patients.belongs_to(left.keys)

        model = federation.model or old_model
        whole = (len(rows), (old_rows, self._n_rows), (self._life, None))
        return ErasureRound(
            (old_model, model),
            shards,
            View("history", old_memory, with_totals(memory_of(federation)), *whole),
            View("outsider", old_model.to_arrays(), model.to_arrays(), *whole),
            rows,
            len(contacted),
        )

    def _account_is_spent(self) -> bool:
        """Whether a shard with a privacy account has sent its last update, so that a request would end it."""
        updates = self.federation.coordinator.state.updates.values()
        return self.settings.method.has_budget and any(
            update.arrays["releases_left"] < 1 for update in updates if update
        )

    def _start_again(self) -> None:
        """Each large shard starts without one random patient, so that simulated noise does not repeat.

        That noise comes from the rows. Were it the same as before, a regression would learn to subtract it.
        """
        drawn = []
        for keys in self._members:
            known = np.intersect1d(keys, self.patients.keys[self.shadow])
            if len(known) and len(keys) > self.settings.method.min_patients + _CAN_SPARE_ONE:
                drawn.append(self._random.choice(known))
        absent = np.array(drawn, np.uint64)
        present = ~np.isin(self.settings.row_keys(self.cohort), absent)
        self._train(self.cohort.take(present))
        self._life += 1
        self._is_new = True
        self._gone = self.patients.belongs_to(absent)
        self._n_rows = int(np.sum(~self.training.belongs_to(absent)))

    def _train(self, cohort: Cohort) -> None:
        self._runtime = InProcessRuntime(record=True)
        self.federation = Federation.create(cohort, self.settings, runtime=self._runtime)
        self.federation.train()
        self._archive = MessageArchive()
        self._archive.add(self._runtime.log, ())
        self._runtime.log.clear()

    def _rows(self, shard: ShardId) -> Rows:
        return self.federation.open_site(shard.site).current_rows(shard.number)


def memory_of(federation: Federation) -> Arrays:
    """A copy of what the method keeps at the server."""
    memory = federation.coordinator.state.memory
    return {name: np.array(array, float) for name, array in memory.items()}
