"""Sites and their coordinator in one process: the one training path."""

import secrets
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation.coordinator import Coordinator, Round
from pateraser_fl.federation.custom import FlowerMethod, run_own_rounds
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.federation.messages import BadReplyError
from pateraser_fl.federation.patients import PatientRef, Places, absent_keys, locate
from pateraser_fl.federation.runtime import Link, Runtime
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.federation.strategy import aggregate
from pateraser_fl.learning.method import ShardId
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.threads import one_blas_thread
from pateraser_fl.methods import require
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import POOLED, Settings
from pateraser_fl.storage.memory import MemoryStores
from pateraser_fl.storage.records import Receipt, Ticket, UpdateTable
from pateraser_fl.storage.stores import Stores


@dataclass(frozen=True)
class Addition:
    """Rows taken in: the ticket that `run_pending` completes, and how many rows were stored or refused.

    Attributes:
        skipped: the rows of patients who had asked to be erased.
    """

    ticket: Ticket
    added: int
    skipped: int


def new_ticket() -> str:
    """A random name, which tells nothing about the patient."""
    return secrets.token_hex(8)


def require_sites(names: Collection[str], present: list[str]) -> None:
    for name in names:
        if name not in present:
            raise InputError(f"There is no site {name!r}; {suggest(name, present)}")


class Federation:
    """Train across sites, then erase patients, add rows, and add or withdraw sites.

    Example:
        federation = Federation.create(cohort, Settings(cohort.schema, shards_per_site=4))
        federation.train()
        federation.erase("P017").receipts

    The constructor opens what `stores` already holds, and picks up any request that a crash interrupted.
    """

    def __init__(
        self,
        settings: Settings,
        stores: Stores,
        runtime: Runtime | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.stores = stores
        self.runtime = InProcessRuntime() if runtime is None else runtime
        self.coordinator = Coordinator(settings, stores.coordinator, clock)
        self._link: Link | None = None
        self._catch_up()

    @classmethod
    def create(
        cls,
        cohort: Cohort,
        settings: Settings,
        stores: Stores | None = None,
        runtime: Runtime | None = None,
        clock: Callable[[], float] = time.time,
    ) -> Self:
        """Give each site its rows and partition them. `train` comes next."""
        settings, stores = settings.with_sites(cohort), MemoryStores() if stores is None else stores
        method, task, rows = settings.method, settings.task(), settings.select_by_home(cohort)
        method.check(task)
        stores.save_settings(settings)
        if method.overrides("prepare") and rows:
            training = Rows.join([part.take(~settings.held_out(part.keys)) for part in rows.values()])
            state = stores.coordinator.load()
            with one_blas_thread():
                state.shared = method.prepare(training, task)
            stores.coordinator.save(state, ())
            task = replace(task, shared=state.shared)
        for home in list(rows):
            with stores.create_site(home) as store:
                Site(home, store, settings, task).set_up(rows.pop(home))
        return cls(settings, stores, runtime, clock)

    @property
    def settings(self) -> Settings:
        """The settings, with the number of shards of every site that has ever joined."""
        return self.coordinator.settings

    @property
    def model(self) -> Model | None:
        """The current model; None before training, or if erasures left nothing to learn from."""
        return self.coordinator.state.model

    def require_model(self) -> Model:
        """The current model, or `TrainingError` saying why there is none."""
        if self.model is None:
            raise TrainingError(self.coordinator.state.why_no_model)
        return self.model

    @property
    def sites(self) -> list[str]:
        if self.settings.method.pools_sites:
            return sorted({*self.training_rows().sites, *self.held_out_rows().sites})
        return self.stores.site_names()

    @property
    def shards(self) -> list[ShardId]:
        return sorted(self.coordinator.state.shards)

    @property
    def silent_shards(self) -> list[ShardId]:
        """The shards that answered without an update, having too few patients."""
        return sorted(shard for shard, update in self.coordinator.state.updates.items() if update is None)

    @property
    def pending(self) -> list[Ticket]:
        return list(self.coordinator.state.tickets.values())

    @property
    def receipts(self) -> list[Receipt]:
        return list(self.coordinator.state.receipts)

    @property
    def open_site(self) -> SiteOpener:
        return SiteOpener(self.stores, self.settings, self.coordinator.task)

    @property
    def link(self) -> Link:
        if self._link is None:
            self._link = self.runtime.connect(self.open_site, self.shards)
        return self._link

    def train(self) -> Round:
        """Train every shard. Raises `TrainingError` if one fails or no model results."""
        waiting = [ticket for ticket in self.pending if ticket.kind == "train"]
        if not waiting:
            self.coordinator.file(new_ticket(), "train", self.shards)
        outcome = self.run_pending()
        if outcome.pending:
            raise TrainingError(f"Training is not complete. {outcome.pending[0].reason}.")
        self.require_model()
        return outcome

    def shards_of(self, *patients: PatientRef) -> list[ShardId]:
        """A dry run: the shards that erasing those patients would contact."""
        places = self.locate(*patients)
        return sorted(ShardId(home, slot) for home, slots in places.items() for slot in slots if slot >= 0)

    def locate(self, *patients: PatientRef, distinct: bool = False) -> Places:
        return locate(patients, self.open_site, distinct=distinct)

    def file_erasure(self, *patients: PatientRef) -> Ticket:
        """File one request, for one patient or many. If any id is wrong, nothing is filed."""
        require(self.settings.method, "erase")
        places, ticket, now = self.locate(*patients), new_ticket(), self.coordinator.clock()
        shards = [
            shard
            for home, found in places.items()
            for shard in self.open_site(home).file_erasure(ticket, found, now)
        ]
        return self.coordinator.file(ticket, "erase", shards, now)

    def run_pending(self, tickets: Collection[str] | None = None, *, leave_out: bool = False) -> Round:
        """One round for all pending tickets, or those named. See `Coordinator.run`."""
        return self.coordinator.run(self.link, tickets, leave_out=leave_out)

    def erase(self, *patients: PatientRef) -> Round:
        """File one request and run what is pending. The erasure is done only if it has a receipt."""
        self.file_erasure(*patients)
        return self.run_pending()

    def keep_out(self, *patients: str) -> None:
        """Remember that patients without stored rows asked to be erased, so that later rows are skipped."""
        for home, keys in absent_keys(patients, self.open_site).items():
            self.stores.open_site(home).set_erased(np.concatenate(keys), True)

    def add_rows(self, cohort: Cohort, *, replace_known: bool = False, readmit: bool = False) -> Addition:
        """Store rows at existing sites; `run_pending` then trains the shards that they reached.

        Args:
            replace_known: a known patient's new rows replace their old ones at that site.
            readmit: take patients back who had asked to be erased, instead of skipping them.
        """
        require(self.settings.method, "add")
        homes = self.stores.site_names()
        for name in cohort.positions_by_site():
            if name not in self.settings.shards or self.settings.home(name) not in homes:
                raise InputError(
                    f"There is no site {name!r} (add it as a site first); {suggest(name, self.sites)}"
                )
        rows, skipped = self._admit(cohort, self.settings, readmit)
        ticket, now = new_ticket(), self.coordinator.clock()
        shards = [
            shard
            for home, part in rows.items()
            for shard in self.open_site(home).add(ticket, part, now, replace_known=replace_known)
        ]
        return Addition(
            self.coordinator.file(ticket, "add", shards, now), sum(map(len, rows.values())), skipped
        )

    def add_site(self, cohort: Cohort, *, readmit: bool = False) -> Addition:
        """Set up the cohort's sites, which must be new; `run_pending` then trains their shards."""
        require(self.settings.method, "join")
        if known := sorted(cohort.positions_by_site().keys() & set(self.sites)):
            raise InputError(f"Site {known[0]!r} is already in the federation; add its rows instead.")
        settings = self.settings.with_sites(cohort)
        rows, skipped = self._admit(cohort, settings, readmit)
        self.stores.save_settings(settings)
        self.coordinator.settings, self._link = settings, None
        ticket, now = new_ticket(), self.coordinator.clock()
        if settings.method.pools_sites:
            shards = self.open_site(POOLED).add(ticket, rows[POOLED], now, replace_known=False)
            return Addition(self.coordinator.file(ticket, "add", shards), len(rows[POOLED]), skipped)
        for home, part in rows.items():
            with self.stores.create_site(home) as store:
                Site(home, store, settings, self.coordinator.task).set_up(part)
        shards = [shard for home in rows for shard in self.open_site(home).shard_ids]
        return Addition(self.coordinator.file(ticket, "join", shards), sum(map(len, rows.values())), skipped)

    def withdraw_site(self, name: str) -> Round:
        """Remove a site with its rows and updates, and aggregate at once."""
        require(self.settings.method, "withdraw")
        require_sites([name], self.sites)
        ticket = new_ticket()
        if self.settings.method.pools_sites:
            shards = self.open_site(POOLED).remove_site(ticket, name, self.coordinator.clock())
            self.coordinator.file(ticket, "withdraw", shards)
        else:
            self.stores.destroy_site(name)
            self.coordinator.withdraw(ticket, name)
            self._link = None
        return self.run_pending([ticket])

    def training_rows(self) -> Rows:
        """All sites' training rows, for scoring a simulation. Patients being erased are left out."""
        return self._join(Site.training_rows)

    def held_out_rows(self) -> Rows:
        return self._join(Site.held_out_rows)

    def evaluate_sites(
        self, model: Model | None = None, sites: Sequence[str] | None = None, max_queries: int | None = None
    ) -> dict[str, Scores | None]:
        """A Flower `evaluate` round: each site scores a model on its own patients and returns only scores."""
        chosen = self.sites if sites is None else sites
        return self.coordinator.evaluate(self.link, model or self.require_model(), chosen, max_queries)

    def replay_updates(self) -> UpdateTable:
        """Every shard trained again from its stored rows, without messages and without changing anything."""
        return UpdateTable({shard: self.open_site(shard.site).replay(shard.number) for shard in self.shards})

    def replay(self) -> Model | None:
        """Retraining *given the partition and the scaler*: the model of `replay_updates`."""
        method, task, updates = self.settings.method, self.coordinator.task, self.replay_updates()
        try:
            model = aggregate(method, updates, task)
            if isinstance(method, FlowerMethod):  # on nodes of its own, so that the real ones get no message
                link = InProcessRuntime().connect(self.open_site, self.shards)
                model = run_own_rounds(method, task, (model, None), link, updates)
        except (TrainingError, BadReplyError):
            return None
        return model

    def close(self) -> None:
        self._link = None
        self.runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_link": None}  # a copy connects anew

    def _join(self, rows_of: Callable[[Site], Rows]) -> Rows:
        parts = [rows_of(self.open_site(home)) for home in self.stores.site_names()]
        return Rows.join([Rows.empty(self.coordinator.task.n_columns), *parts])

    def _admit(self, cohort: Cohort, settings: Settings, readmit: bool) -> tuple[dict[str, Rows], int]:
        """The rows by site, without the patients who asked to be erased, and how many rows that left out."""
        rows, skipped, present = settings.rows_by_home(cohort), 0, self.stores.site_names()
        for home, part in rows.items():
            erased = np.zeros(len(part), bool)
            for site in map(self.open_site, present if settings.shared_ids else {home}.intersection(present)):
                if not readmit:
                    erased |= site.store.erased(part.keys)
                elif part.holds(site.being_erased()).any():
                    raise InputError("The erasure of one of these patients is pending; complete it first.")
            if readmit and settings.shared_ids:
                for site in map(self.open_site, present):
                    with site.store.transaction():
                        site.store.set_erased(part.keys, False)
            rows[home], skipped = part.take(~erased), skipped + int(erased.sum())
        return rows, skipped

    def _catch_up(self) -> None:
        """Sites write first, so after a crash they may be ahead of the coordinator."""
        coordinator, present = self.coordinator, self.stores.site_names()
        known = {shard.site for shard in coordinator.state.shards}
        for name in sorted(known - set(present)):
            coordinator.withdraw(new_ticket(), name)
        if new := [
            shard for name in present if name not in known for shard in self.open_site(name).shard_ids
        ]:
            coordinator.file(new_ticket(), "join" if coordinator.state.round else "train", new)
        for name in present:
            for request in self.stores.open_site(name).requests():
                shard, ticket = ShardId(name, request.shard), coordinator.state.tickets.get(request.ticket)
                if ticket is None or shard not in ticket.shards:
                    coordinator.file(request.ticket, request.kind, [shard], request.filed)
