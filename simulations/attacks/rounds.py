"""Erasure rounds on a real federation, with what each party received and the truth to score it against."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Arrays, Bools
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.learning.hashing import draw
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.private.method import Private
from pateraser_fl.scoring import score
from pateraser_fl.settings import Settings
from simulations.attacks.population import one_row_each
from simulations.attacks.views import MessageArchive, View, with_totals
from simulations.experiment.erasure import erase_in_one_round

MOST_ERASED = 0.25
"""The share of its patients that a federation may lose before the audit starts from a new one."""
_CAN_SPARE_ONE = 10  # patients beyond `min_patients`, for a shard to lack one in a new federation


@dataclass(frozen=True, eq=False)
class ServerView:
    """What the server has of one shard in one round. An update is None where the shard is silent.

    Attributes:
        messages: every array that it exchanged.
        positions: those of the shard's patients in `ErasureRound.erased`.
    """

    shard: ShardId
    before: Update | None
    after: Update | None
    messages: View
    positions: tuple[int, ...]

    @property
    def requests(self) -> int:
        return len(self.positions)


@dataclass(frozen=True, eq=False)
class ErasureRound:
    """One round.

    Attributes:
        models: the published model before and after.
        views: all that the server has, for each shard that held one of the patients.
        history, outsider: the server's memory and the model, as arrays.
        erased: the truth, one row a patient.
        clients: how many were contacted.
        first: whether the federation was trained anew for this round.
    """

    models: tuple[Model, Model | None]
    views: tuple[ServerView, ...]
    history: View
    outsider: View
    erased: Rows
    clients: int
    first: bool


class AttackedFederation:
    """A trained federation that loses random patients, and is replaced once that has changed it much.

    Attributes:
        training, held_out: its rows before any erasure.
        model: its model then.
        shard_sizes: the patients in each shard then.
        patients: one row of each training patient.
        shadow: which of them the attackers know. The others are the ones on whom attacks are scored.
    """

    _federation: Federation
    _first: bool

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort, self.settings = cohort, settings
        self._random, self._life = np.random.default_rng(settings.seed), 0
        self._train(cohort)
        federation = self._federation
        self.task, self.model = federation.coordinator.task, federation.require_model()
        self.training, self.held_out = federation.training_rows(), federation.held_out_rows()
        self.patients = one_row_each(self.training)
        self._members = [np.unique(self._rows(shard).keys) for shard in federation.shards]
        self.shard_sizes = np.array([len(keys) for keys in self._members])
        lots = draw(self.patients.keys, "shadow")
        self.shadow = lots < np.median(lots)
        self.largest_batch = max(int(MOST_ERASED * len(self.patients)), 1)
        self._gone, self._times = np.zeros(len(self.patients), bool), np.zeros(len(self.patients))
        self._n_rows = len(self.training)
        self._aurocs: dict[tuple[str, int], float | None] = {}

    def auroc(self, model: Model | None, max_queries: int) -> float | None:
        """A model's AUROC on the held-out patients. Equal models are scored once."""
        if model is None:
            return None
        if (key := (model.sha256, max_queries)) not in self._aurocs:
            scores = score(model, self.training, self.held_out, self.task.n_classes, max_queries=max_queries)
            self._aurocs[key] = scores.auroc if scores else None
        return self._aurocs[key]

    def auroc_now(self, max_queries: int) -> float | None:
        """The same for the current model, which searches the patients who are left."""
        if (model := self._federation.model) is None:
            return None
        scores = score(
            model,
            self._federation.training_rows(),
            self.held_out,
            self.task.n_classes,
            max_queries=max_queries,
        )
        return scores.auroc if scores else None

    def erase(self, among: Bools, batch: int) -> ErasureRound:
        """One round of `batch` of those patients, at most `largest_batch`: the least often erased so far."""
        worn = self._gone.sum() + batch > self.largest_batch and not self._first
        exhausted = np.count_nonzero(among & ~self._gone) < batch or self._account_is_spent()
        if worn or exhausted or self._federation.model is None:
            self._start_again()
        order = np.where(among & ~self._gone, self._times + self._random.random(len(among)), np.inf)
        chosen = np.argpartition(order, batch - 1)[:batch]
        self._gone[chosen] = True
        self._times[chosen] += 1
        return self._erase(self.patients.take(chosen))

    def _erase(self, rows: Rows) -> ErasureRound:
        federation, first, n_rows = self._federation, self._first, self._n_rows
        patients = [Patient(site, name) for site, name in zip(rows.sites, rows.ids, strict=True)]
        positions = {
            ShardId(site, slot): tuple(np.flatnonzero(rows.belongs_to(keys)).tolist())
            for site, slots in federation.locate(*patients).items()
            for slot, keys in slots.items()
            if slot >= 0
        }
        model, memory = federation.require_model(), memory_of(federation)
        old, sizes = (
            dict(federation.coordinator.state.updates),
            {one: len(self._rows(one)) for one in positions},
        )
        clients = len(erase_in_one_round(federation, patients).contacted)
        new, messages = federation.coordinator.state.updates, self._archive.add(self._runtime.log, positions)
        self._runtime.log.clear()
        self._first, self._n_rows = False, n_rows - int(self.training.belongs_to(rows.keys).sum())

        views = []
        for shard, at in positions.items():
            left = self._rows(shard)
            seen = View("server", *messages[shard], len(at), (sizes[shard], len(left)), (self._life, shard))
            views.append(ServerView(shard, old.get(shard), new.get(shard), seen, at))
            if old.get(shard) and not new.get(shard):  # a silenced shard would flatter the later rounds
                self._gone |= self.patients.belongs_to(left.keys)
        whole = len(rows), (n_rows, self._n_rows), (self._life, None)
        history = View("history", with_totals(memory), with_totals(memory_of(federation)), *whole)
        outsider = View("outsider", model.to_arrays(), (federation.model or model).to_arrays(), *whole)
        return ErasureRound((model, federation.model), tuple(views), history, outsider, rows, clients, first)

    def _account_is_spent(self) -> bool:
        """Whether a shard of method `private` has sent its last update, so that a request would end it."""
        if not isinstance(self.settings.method, Private):
            return False
        updates = self._federation.coordinator.state.updates.values()
        return any(update.extra["releases_left"] < 1 for update in updates if update is not None)

    def _start_again(self) -> None:
        """Each large shard starts without one random patient, so that simulated noise does not repeat.

        That noise comes from the rows. Were it the same as before, a regression would learn to subtract it.
        """
        fewest, known = self.settings.method.min_patients + _CAN_SPARE_ONE, self.patients.keys[self.shadow]
        spare = (keys[np.isin(keys, known)] for keys in self._members if len(keys) > fewest)
        absent = np.array([self._random.choice(keys) for keys in spare if len(keys)], np.uint64)
        self._train(self.cohort.take(~np.isin(self.settings.row_keys(self.cohort), absent)))
        self._gone, self._life = self.patients.belongs_to(absent), self._life + 1
        self._n_rows = len(self.training) - int(self.training.belongs_to(absent).sum())

    def _train(self, cohort: Cohort) -> None:
        self._runtime, self._archive, self._first = InProcessRuntime(record=True), MessageArchive(), True
        self._federation = Federation.create(cohort, self.settings, runtime=self._runtime)
        self._federation.train()
        self._archive.add(self._runtime.log, ())
        self._runtime.log.clear()

    def _rows(self, shard: ShardId) -> Rows:
        return self._federation.open_site(shard.site).current_rows(shard.number)


def memory_of(federation: Federation) -> Arrays:
    """A copy of what the method keeps at the server."""
    return {name: np.array(array, np.float64) for name, array in federation.coordinator.state.memory.items()}
