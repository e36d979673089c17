"""Sites and their coordinator in one process: the one training path."""

import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from pateraser_fl.arrays import NOBODY, Bools
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import ListedId
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation.changes import erasure, removal
from pateraser_fl.federation.coordinator import Coordinator, Round
from pateraser_fl.federation.filing import file_members, file_open_requests, file_request
from pateraser_fl.federation.identity import Respelled, erasure_keys
from pateraser_fl.federation.intake import Addition, plan_intake
from pateraser_fl.federation.link import Link, Runtime
from pateraser_fl.federation.patients import (
    PatientRef,
    Places,
    as_meant,
    at_sites,
    find,
    locate,
    require_some,
    standing,
)
from pateraser_fl.federation.privacy import (
    account_notices,
    public_settings,
    require_few_sites,
    require_first_account,
)
from pateraser_fl.federation.replay import replay, replay_updates
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.learning.threads import one_blas_thread
from pateraser_fl.methods.registry import require
from pateraser_fl.methods.rounds import RoundsMethod
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import POOLED, Settings
from pateraser_fl.storage.memory import MemoryStores
from pateraser_fl.storage.records import (
    CoordinatorState,
    Filing,
    Kind,
    Receipt,
    SiteChange,
    Ticket,
    UpdateTable,
    new_ticket,
)
from pateraser_fl.storage.stores import Stores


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
        settings = public_settings(settings).with_sites(cohort)
        stores = MemoryStores() if stores is None else stores
        method, task, rows = settings.method, settings.task(), settings.select_by_store(cohort)
        method.check(task)
        require_few_sites(settings, {name: part.keys for name, part in rows.items()}, (), CoordinatorState())
        settings.require_memory()
        stores.save_settings(settings)
        if method.overrides("prepare") and rows:
            training = Rows.join([part.take(~settings.held_out(part.keys)) for part in rows.values()])
            state = stores.coordinator.load()
            with one_blas_thread():
                state.shared = method.prepare(training, task)
            stores.coordinator.save(state, ())
            task = replace(task, shared=state.shared)
        for store_name in (names := list(rows)):
            with stores.create_site(store_name) as store:
                Site(store_name, store, settings, task).set_up(rows.pop(store_name))
        stores.enlist(*names)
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
        return sorted(
            ShardId(store_name, slot) for store_name, slots in places.items() for slot in slots if slot >= 0
        )

    def locate(self, *patients: PatientRef, distinct: bool = False) -> Places:
        return locate(patients, self.open_site, distinct=distinct)

    def not_yet_filed(self, patients: Sequence[PatientRef]) -> list[PatientRef]:
        """A repeated request, without the patients whose erasure is already filed or done.

        A lone id that is already erased stays, to be refused: that is more likely a slip than a repetition.
        """
        require_some(patients)
        meant = [as_meant(one, self.open_site) for one in patients]
        repeated = ("pending", "erased") if len(meant) > 1 else ("pending",)
        absent = {
            at: standing(meant[at], self.open_site)
            for at in np.flatnonzero(find(meant, self.open_site)[1] == 0)
        }
        done = {at for at, known in absent.items() if known.exact and known.state in repeated}
        return [one for at, one in enumerate(meant) if at not in done]

    def file_erasure(self, *patients: PatientRef) -> Ticket:
        """File one request, for one patient or many. If any id is wrong, nothing is filed."""
        require(self.settings.method, "erase")
        changes = {
            name: erasure(self.open_site(name), found) for name, found in self.locate(*patients).items()
        }
        return self._file("erase", changes)

    def run_pending(self, tickets: Collection[str] | None = None, *, leave_out: bool = False) -> Round:
        """One round for all pending tickets, or those named. See `Coordinator.run`."""
        return self.coordinator.run(self.link, tickets, leave_out=leave_out, delete_site=self._delete_site)

    def erase(self, *patients: PatientRef) -> Round:
        """File one request and run what is pending. The erasure is done only if it has a receipt.

        See `check_accounts` for what follows under method `private`.
        """
        self.file_erasure(*patients)
        outcome = self.run_pending()
        self.check_accounts(outcome)
        return outcome

    def check_accounts(self, outcome: Round) -> None:
        """Warn of shards with few private releases left, and raise `TrainingError` if the round found none.

        The round's requests are done either way. A simulation reports this itself.
        """
        if self.settings.simulated:
            return
        notices = account_notices(self.settings.method, self.coordinator.state.updates)
        if outcome.exhausted:
            done = ", ".join(receipt.ticket for receipt in outcome.receipts)
            raise TrainingError(" ".join([f"The request is done (ticket {done}).", *notices]))
        for notice in notices:
            warnings.warn(notice, stacklevel=3)

    def keep_out(self, *patients: PatientRef) -> None:
        """Remember that patients without stored rows asked to be erased, so that later rows are skipped."""
        require_some(patients)
        settings, present = self.settings, self.stores.site_names()
        sites = [name for name in settings.shards if settings.store_name(name) in present]
        ids: dict[str, list[str]] = {}
        for given, patient in zip(patients, at_sites(patients, settings, sites), strict=True):
            known = standing(given if isinstance(given, ListedId) else patient, self.open_site)
            if known.state == "stored":
                spelled = "" if known.exact else f" under the id {known.stored_as!r}"
                raise InputError(f"Patient {str(given)!r} has rows{spelled}; erase them the usual way.")
            ids.setdefault(patient.site, []).append(patient.id)
        keys = {site: erasure_keys(settings, named, site) for site, named in ids.items()}
        self.stores.set_erased(np.concatenate(list(keys.values())), True)
        for origin, own in keys.items():
            for site in self.open_site.holding(origin):
                site.store.set_erased(own, True)

    def remove(self, *patients: PatientRef, ticket: str | None = None) -> tuple[Ticket, int]:
        """Take out bad rows: those patients', or those that the addition with that `ticket` brought.

        Unlike an erasure, this keeps nobody out, so corrected rows can be added again. Rows that the bad ones
        replaced are not restored. Returns the ticket that `run_pending` completes, and how many rows went.
        """
        require(self.settings.method, "erase")
        if bool(patients) == (ticket is not None):
            raise InputError("Name either the patients or the ticket of the addition whose rows should go.")
        places = self.locate(*patients) if patients else {}

        def chosen(site: Site, slot: int, rows: Rows) -> Bools:
            if ticket is not None:
                return site.delivered(ticket, slot, rows)
            return rows.belongs_to(places[site.name].get(slot, NOBODY))

        sites = map(self.open_site, places or self.stores.site_names())
        planned = {site.name: removal(site, partial(chosen, site)) for site in sites}
        if not (count := sum(count for _, count in planned.values())):
            raise InputError(
                f"No stored row is known to have come with ticket {ticket!r}; give the ticket that `add` "
                "printed, or name the patients."
            )
        return self._file(
            "remove", {name: change for name, (change, count) in planned.items() if count}
        ), count

    def add_rows(self, cohort: Cohort, **options: Any) -> Addition:
        """Store rows at existing sites; `run_pending` then trains the shards that they reached.

        Takes the options of `take_in`.
        """
        require(self.settings.method, "add")
        for name in cohort.positions_by_site():
            if (
                name not in self.settings.shards
                or self.settings.store_name(name) not in self.stores.site_names()
            ):
                raise InputError(
                    f"There is no site {name!r} (add it as a site first); {suggest(name, self.sites)}"
                )
        return self.take_in(cohort, **options)

    def add_site(self, cohort: Cohort, **options: Any) -> Addition:
        """Set up the cohort's sites, which must be new; `run_pending` then trains their shards."""
        require(self.settings.method, "join")
        if known := sorted(cohort.positions_by_site().keys() & set(self.sites)):
            raise InputError(f"Site {known[0]!r} is already in the federation; add its rows instead.")
        return self.take_in(cohort, **options)

    def take_in(
        self,
        cohort: Cohort,
        *,
        replace_known: bool = False,
        readmit: bool | Sequence[PatientRef] = False,
        respelled: Respelled = "stop",
        dry_run: bool = False,
    ) -> Addition:
        """Store an export, all of it or none. Sites that the federation lacks join.

        Args:
            replace_known: a known patient's new rows replace their old ones at that site.
            readmit: take back the patients who had asked to be erased, all or those named.
            respelled: what an id means that matches a stored patient's only loosely, as 7 matches 007:
                "stop", "same" or "different". Unless "different", an erased patient's is skipped.
            dry_run: only count.
        """
        settings = self.settings.with_sites(cohort)
        named = set(cohort.sites)
        if joined := tuple(sorted(named - set(self.sites))):
            require(settings.method, "join")
        for name in joined:
            require_first_account(settings, self.coordinator.state, name)
        if len(joined) < len(named):
            require(settings.method, "add")
        open_site = replace(self.open_site, settings=settings)
        planned, changes, new_stores = plan_intake(cohort, open_site, replace_known, readmit, respelled)
        planned = replace(planned, joined=joined)
        arriving = {name: rows.keys for name, rows in new_stores.items()}
        for name, change in changes.items():
            arriving.setdefault(name, np.concatenate([NOBODY, *(rows.keys for rows in change.rows.values())]))
        require_few_sites(
            settings, arriving, map(open_site, self.stores.site_names()), self.coordinator.state
        )
        settings.require_memory()
        if dry_run:
            return planned
        ticket = new_ticket()
        only_joins = bool(new_stores) and not any(change.rows for change in changes.values())
        if joined:
            self.stores.save_settings(settings)
            self.coordinator.settings, self._link = settings, None
        for name, rows in new_stores.items():
            with self.stores.create_site(name) as store:
                site = Site(name, store, settings, self.coordinator.task)
                site.set_up(rows)
                for slot in site.slots:
                    site.note_delivery(slot, ticket, store.rows(slot), Rows.empty(site.task.n_columns))
        joining = dict.fromkeys(new_stores, ticket if only_joins else new_ticket())
        notes = (f"Erased patients who were readmitted: {planned.readmitted:,}.",) * bool(planned.readmitted)
        filed = self._file("join" if only_joins else "add", changes, ticket, notes, joining)
        return replace(planned, ticket=filed)

    def withdraw_site(self, name: str) -> Round:
        """Remove a site with its rows and updates, and aggregate at once."""
        require(self.settings.method, "withdraw")
        require_sites([name], self.sites)
        if self.settings.method.pools_sites:
            change, _ = removal(self.open_site(POOLED), lambda _, rows: rows.sites == name)
            return self.run_pending([self._file("withdraw", {POOLED: change}).id])
        notes = self._lost_with(name)
        if gone := not (isinstance(self.settings.method, RoundsMethod) and self._can_answer(name)):
            self._delete_site(name)
        ticket = self.coordinator.withdraw(new_ticket(), name, gone=gone, notes=notes).id
        self.stores.end(ticket, [])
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
        return replay_updates(self.open_site, self.shards)

    def replay(self) -> Model | None:
        """Retraining *given the partition and the scaler*: the model of `replay_updates`."""
        return replay(self.open_site, self.shards)

    def close(self) -> None:
        self._link = None
        self.runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_link": None}  # a copy connects anew

    def _delete_site(self, name: str) -> None:
        self._link = None
        if name in self.stores.site_names():
            self.stores.destroy_site(name)

    def _can_answer(self, site: str) -> bool:
        return True

    def _lost_with(self, site: str) -> tuple[str, ...]:
        """What a site's withdrawal may lose, for its receipt."""
        return ()

    def _join(self, rows_of: Callable[[Site], Rows]) -> Rows:
        parts = [rows_of(self.open_site(store_name)) for store_name in self.stores.site_names()]
        return Rows.join([Rows.empty(self.coordinator.task.n_columns), *parts])

    def _file(
        self,
        kind: Kind,
        changes: Mapping[str, SiteChange],
        ticket: str | None = None,
        notes: tuple[str, ...] = (),
        joining: Mapping[str, str] | None = None,
    ) -> Ticket:
        filing = Filing(ticket or new_ticket(), kind, self.coordinator.clock(), changes, notes)
        return file_request(self.coordinator, self.stores, filing, joining or {})

    def _catch_up(self) -> None:
        file_members(self.coordinator, self.stores)
        for name in self.stores.site_names():
            file_open_requests(self.coordinator, self.stores, name, {})
