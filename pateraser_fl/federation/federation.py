"""Sites and their coordinator in one process: the one training path, and the rules about requests."""

import time
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Self

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation import privacy
from pateraser_fl.federation.coordinator import Coordinator, Round
from pateraser_fl.federation.identity import Answers, ErasedIds, Respelled, set_up_stops
from pateraser_fl.federation.intake import (
    READMITTED,
    Addition,
    Intake,
    at_known_sites,
    withdrawal_of,
)
from pateraser_fl.federation.link import Link, Runtime
from pateraser_fl.federation.patients import (
    PatientRef,
    Places,
    Standing,
    absent,
    erased_among,
    locate,
    other_spellings,
    require_ids_meant,
    resolved,
    standing,
)
from pateraser_fl.federation.replay import replay
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.federation.site_checks.checks import SiteChecks, check_new_rows, check_updates
from pateraser_fl.findings import raise_stops
from pateraser_fl.learning.determinism import one_blas_thread
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.scoring import Scores
from pateraser_fl.settings import POOLED, Settings
from pateraser_fl.storage.records import Kind, Mark, Receipt, SiteChange, Ticket, new_ticket
from pateraser_fl.storage.stores import Stores


def require_sites(names: Collection[str], present: list[str]) -> None:
    """Refuse a name that is not among the sites `present`."""
    for name in names:
        if name not in present:
            raise InputError(f"There is no site {name!r}; {suggest(name, present)}")


class Federation:
    """Train across sites, then erase patients, add rows, and add or withdraw sites.

    A patient is named by an id, by "SITE:ID" or by `Patient(site, id)`. A request is filed under a `Ticket`,
    and is done once a round has given it a `Receipt`.

    Example:
        federation = Federation.create(cohort, Settings(cohort.schema, shards_per_site=4))
        federation.train()
        federation.erase("P017").receipts

    Args:
        settings: with each site's number of shards.
        stores: that hold the sites' rows already. `create` makes and fills them.
        runtime: where the clients run; by default, in this process.
        clock: gives the times of tickets and receipts.
    """

    def __init__(
        self,
        settings: Settings,
        stores: Stores,
        runtime: Runtime | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.stores = stores
        self.runtime = runtime or InProcessRuntime()
        self.coordinator = Coordinator(settings, stores.coordinator, clock)
        self._link: Link | None = None
        if stores.sites and not self.coordinator.state.shards:
            self.coordinator.file(new_ticket(), "train", self._shards_of_sites(stores.sites))

    @classmethod
    def create(
        cls,
        cohort: Cohort,
        settings: Settings,
        stores: Stores | None = None,
        runtime: Runtime | None = None,
        clock: Callable[[], float] = time.time,
        *,
        respelled: Respelled = "stop",
    ) -> Self:
        """Give each of the cohort's sites its rows, and partition them. `train` comes next.

        Ids such as 007 and 7 at one site are a stop, unless `respelled` is "different".
        """
        raise_stops(set_up_stops(cohort, settings, respelled))
        settings = privacy.public_settings(settings).with_sites(cohort)
        stores = stores or Stores()
        state = stores.coordinator.load()
        task = settings.task()
        rows = settings.select_by_store(cohort)
        settings.method.check(task)
        privacy.require_few_sites(settings, rows, (), state)
        settings.require_memory()
        stores.save_settings(settings)
        if settings.method.fits_at_set_up and rows:
            training = Rows.join(
                [part.take(~settings.held_out(part.keys)) for part in rows.values()]
            )
            with one_blas_thread():
                state.shared = settings.method.prepare(training, task)
            stores.coordinator.save(state)
            task = replace(task, shared=state.shared)
        SiteOpener(stores, settings, task).enlist(rows)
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
        """The names of the sites that take part."""
        if self.settings.method.pools_sites:
            return sorted({*self.training_rows().sites, *self.held_out_rows().sites})
        return self.stores.site_names()

    @property
    def shards(self) -> list[ShardId]:
        """Every shard, in order."""
        return sorted(self.coordinator.state.shards)

    @property
    def silent_shards(self) -> list[ShardId]:
        """The shards that answered without an update, having too few patients."""
        return self.coordinator.state.silent_shards

    @property
    def pending(self) -> list[Ticket]:
        """The requests that are not done, oldest first."""
        return list(self.coordinator.state.tickets.values())

    @property
    def receipts(self) -> list[Receipt]:
        """The requests that are done, in the order of the ledger."""
        return list(self.coordinator.state.receipts)

    @property
    def open_site(self) -> SiteOpener:
        """Gives a `Site` by its name."""
        return SiteOpener(self.stores, self.settings, self.coordinator.task)

    @property
    def link(self) -> Link:
        """The way to the nodes. The first use after a change of sites connects the runtime."""
        if self._link is None:
            self._link = self.runtime.connect(self.open_site, self.shards)
        return self._link

    def transaction(self) -> AbstractContextManager[None]:
        """On disk, all the changes made in this block are saved together or not at all."""
        return nullcontext()

    def train(self) -> Round:
        """Train every shard. Raises `TrainingError` if one fails or no model results."""
        with self.transaction():
            if not self.coordinator.state.pending("train"):
                self.coordinator.file(new_ticket(), "train", self.shards)
            outcome = self.run_pending()
        if outcome.pending:
            raise TrainingError(f"Training is not complete. {outcome.pending[0].reason}.")
        self.require_model()
        return outcome

    def run_pending(
        self,
        tickets: Collection[str] | None = None,
        *,
        leave_out: bool = False,
    ) -> Round:
        """One round for the pending requests.

        Args:
            tickets: only those, by their ids.
            leave_out: a shard that fails to erase leaves the model until it answers. That removes the
                patient's influence at once; the request stays pending, since the site still has the rows.
        """
        with self.transaction():
            return self.coordinator.run(
                self.link, tickets, leave_out=leave_out, delete_site=self._delete_site
            )

    def erase(self, *patients: PatientRef, **answers: Any) -> Round:
        """File one request and run what is pending. The erasure is done only if it has a receipt.

        `file_erasure` has the `answers`. See `check_accounts` for what follows under method `private`.
        """
        with self.transaction():
            self.file_erasure(*patients, **answers)
            outcome = self.run_pending()
        self.check_accounts(outcome)
        return outcome

    def file_erasure(
        self,
        *patients: PatientRef,
        respelled: Respelled = "stop",
        row_numbers: bool = False,
    ) -> Ticket:
        """File one request, for one patient or many. If any id is wrong, nothing is filed.

        Args:
            patients: each as an id, "SITE:ID" or a `Patient`.
            respelled: where an earlier release stored a second spelling of an id: "stop", erase it as the
                "same" patient, or keep it as "different".
            row_numbers: numbers mean rows, though the table had a column that could be ids.
        """
        self.settings.require("erase")
        with self.transaction():
            self._require_meant(patients, row_numbers)
            if self.stores.unscreened_ids:
                patients += tuple(other_spellings(patients, self.open_site, respelled))
            return self.file_erasure_at(self.locate(*patients))

    def file_erasure_at(self, places: Places, ticket: str = "") -> Ticket:
        """The same for patients who have been located, under a new `ticket` unless one is given."""
        changes = {name: self.open_site(name).plan_erasure(found) for name, found in places.items()}
        return self._file("erase", changes, ticket)

    def locate(self, *patients: PatientRef, distinct: bool = False) -> Places:
        """Those patients' keys, by site and slot. If they must be `distinct`, naming one twice is refused."""
        return locate(patients, self.open_site, distinct=distinct)

    def shards_of(self, *patients: PatientRef) -> list[ShardId]:
        """A dry run: the shards that erasing those patients would contact."""
        places = self.locate(*patients)
        return sorted(shard for name in places for shard in SiteChange(places[name]).shards(name))

    def standing(self, patient: PatientRef) -> Standing:
        """Whether a patient is stored, pending, erased or unknown."""
        known = standing(patient, self.open_site)
        # A site that has deleted the rows cannot tell which ticket was theirs.
        if known.state == "erased":
            for ticket in self.pending:
                for site, number in ticket.waiting if ticket.kind in ("erase", "recover") else ():
                    if site in known.stores and self.stores.open_site(site).is_closed(
                        number, ticket.id
                    ):
                        return known._replace(state="pending")
        return known

    def not_yet_filed(self, patients: Sequence[PatientRef]) -> list[PatientRef]:
        """A repeated request, without the patients whose erasure is already filed or done.

        A lone id that is already erased stays, to be refused: that is more likely a slip than a repetition.
        """
        patients = resolved(patients, self.open_site)
        if len(patients) == 1:
            known = self.standing(patients[0])
            return [] if known.exact and known.state == "pending" else list(patients)
        filed = erased_among(patients, self.open_site)
        return [patient for patient in patients if patient not in filed]

    def check_accounts(self, outcome: Round) -> None:
        """Warn of shards with few private releases left, and raise `TrainingError` if the round found none.

        The round's requests are done either way. A simulation reports this itself.
        """
        if self.settings.simulated or not self.settings.method.has_budget:
            return
        notices = privacy.account_notices(self.settings.method, self.coordinator.state.updates)
        if outcome.exhausted:
            done = ", ".join(receipt.ticket for receipt in outcome.receipts)
            raise TrainingError(" ".join([f"The request is done (ticket {done}).", *notices]))
        for notice in notices:
            warnings.warn(notice, stacklevel=3)

    def keep_out(self, *patients: PatientRef) -> None:
        """Remember that patients without stored rows asked to be erased, so that later rows are skipped."""
        by_site = absent(patients, self.open_site)
        with self.transaction():
            for site, ids in by_site.items():
                ErasedIds(self.open_site, site).keep_out(ids, Mark("", self.coordinator.clock()))
            self.stores.note(
                lost_erasures=sorted(self.stores.facts["lost_erasures"] - by_site.keys())
            )

    def remove(
        self,
        *patients: PatientRef,
        ticket: str | None = None,
        row_numbers: bool = False,
    ) -> tuple[Ticket, int]:
        """Take out bad rows: those patients', or those that the addition with that `ticket` brought.

        Unlike an erasure, this keeps nobody out, so corrected rows can be added again. Rows that the bad ones
        replaced are not restored.

        Returns:
            The ticket that `run_pending` completes, and how many rows went.
        """
        self.settings.require("erase")
        if bool(patients) == (ticket is not None):
            raise InputError(
                "Name either the patients or the ticket of the addition whose rows should go."
            )
        with self.transaction():
            self._require_meant(patients, row_numbers)
            places = self.locate(*patients) if patients else {}
            changes = {}
            removed = 0
            for site in map(self.open_site, places or self.stores.sites):
                if ticket is None:
                    slots = places[site.name]
                    chosen = {slot: site.store.rows(slot).belongs_to(slots[slot]) for slot in slots}
                else:
                    chosen = {slot: site.store.delivered(slot, ticket) for slot in site.slots}
                changes[site.name], count = site.plan_removal(chosen)
                removed += count
            if not removed:
                raise InputError(
                    f"No stored row is known to have come with ticket {ticket!r}; give the ticket that "
                    "`add` printed, or name the patients."
                )
            return self._file("remove", changes), removed

    def add_rows(self, cohort: Cohort, **options: Any) -> Addition:
        """As `take_in`, with its options, but only for sites that are in the federation."""
        self.settings.require("add")
        if self.settings.simulated:
            require_sites(cohort.positions_by_site(), self.sites)
        return self.take_in(cohort, **{"new_site": False, **options})

    def add_site(self, cohort: Cohort, **options: Any) -> Addition:
        """As `take_in`, with its options, but only for new sites."""
        self.settings.require("join")
        named = set(cohort.sites)
        known = named.intersection(self.sites)
        if known:
            raise InputError(
                f"Site {min(known)!r} is already in the federation; add its rows instead."
            )
        return self.take_in(cohort, **{"rejoin": named, **options})

    def take_in(
        self,
        cohort: Cohort,
        *,
        replace_known: bool | None = None,
        dry_run: bool = False,
        **answers: Any,
    ) -> Addition:
        """Store an export, all of it or none. `run_pending` then trains the shards that it reached.

        Args:
            cohort: the rows. Sites that are new join, and erased patients are skipped.
            replace_known: True is the answer `replace`, and False is `append`.
            dry_run: only count.
            answers: the fields of `Answers`.

        Raises:
            StopError: a row could be lost, doubled or come back, or rows look wrong. It names the answers.
        """
        if replace_known is not None:
            answers["replace" if replace_known else "append"] = True
        with self.transaction():
            state = self.coordinator.state
            intake = Intake(self.open_site, state, self.sites, cohort, Answers(**answers))
            settings = intake.open_site.settings
            privacy.require_few_sites(settings, intake.rows, intake.open_site.sites, state)
            settings.require_memory()
            if dry_run:
                return intake.addition
            if intake.addition.joined:
                self.stores.save_settings(settings)
                self.coordinator.settings = settings
            return replace(intake.addition, ticket=self._store_intake(intake))

    def _store_intake(self, intake: Intake) -> Ticket:
        ticket = new_ticket()
        readmitted = intake.addition.readmitted
        notes = (f"{READMITTED}: {readmitted:,}.",) if readmitted else ()
        new = {name: rows for name, rows in intake.rows.items() if name not in intake.changes}
        if new:
            self.open_site.enlist(new)
            self._link = None
        for site in () if self.settings.simulated else map(self.open_site, new):
            for slot in site.slots:
                site.store.note_delivery(slot, ticket, site.store.rows(slot))
        intake.record(Mark(ticket, self.coordinator.clock()))
        if new and not any(change.rows for change in intake.changes.values()):
            return self.coordinator.file(ticket, "join", self._shards_of_sites(new), notes=notes)
        if new:
            self.coordinator.file(new_ticket(), "join", self._shards_of_sites(new))
        return self._file("add", intake.changes, ticket, notes)

    def withdraw_site(self, name: str) -> Round:
        """Remove a site with its rows and updates, and aggregate at once."""
        with self.transaction():
            return self.run_pending([self.file_withdrawal(name).id])

    def file_withdrawal(self, name: str) -> Ticket:
        """Only file it. The site is deleted now, unless the method's rounds need it."""
        self.settings.require("withdraw")
        with self.transaction():
            if name not in self.sites and name in self.coordinator.state.withdrawn_sites():
                raise InputError(f"{withdrawal_of(name, self.coordinator.state)}.")
            require_sites([name], self.sites)
            if self.settings.method.pools_sites:
                site = self.open_site(POOLED)
                change, _ = site.plan_removal(
                    {slot: site.store.rows(slot).sites == name for slot in site.slots}
                )
                return self._file("withdraw", {POOLED: change})
            needed = self.settings.method.needs_removed_rows and self._can_answer(name)
            if not needed:
                self._delete_site(name)
            return self.coordinator.withdraw(name, gone=not needed)

    def training_rows(self) -> Rows:
        """All sites' training rows, as `score` takes them. Patients being erased are left out."""
        return self._join(Site.training_rows)

    def held_out_rows(self) -> Rows:
        """All sites' rows that are scored instead of trained on."""
        return self._join(Site.held_out_rows)

    def evaluate_sites(
        self,
        model: Model | None = None,
        sites: Sequence[str] | None = None,
        max_queries: int | None = None,
    ) -> dict[str, Scores | None]:
        """A Flower `evaluate` round: each site scores a model on its own patients and returns only scores.

        Args:
            model: by default the current one.
            sites: by default all.
            max_queries: the most held-out rows that a site scores.
        """
        chosen = self.sites if sites is None else sites
        return self.coordinator.evaluate(
            self.link, model or self.require_model(), chosen, max_queries
        )

    def replay(self) -> Model | None:
        """Retraining *given the partition and the scaler*: every shard again from its stored rows.

        It sends no message and changes nothing.
        """
        return replay(self.open_site, self.shards)

    def close(self) -> None:
        """Stop what the runtime has started. A `with` block does that too."""
        self._link = None
        self.runtime.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_link": None}  # a copy connects anew

    def _require_meant(self, patients: Sequence[PatientRef], row_numbers: bool) -> None:
        """Stop for numbers that may be ids. The ids of a cohort that no table gave are the caller's own."""
        if row_numbers:
            self.stores.note(row_numbers=True)
        elif self.settings.schema.inferred and not self.settings.simulated:
            require_ids_meant(patients, self.open_site)

    def _file(
        self,
        kind: Kind,
        changes: Mapping[str, SiteChange],
        name: str = "",
        notes: tuple[str, ...] = (),
    ) -> Ticket:
        shards = [shard for site, change in changes.items() for shard in change.shards(site)]
        with self.transaction():
            ticket = self.coordinator.file(name or new_ticket(), kind, shards, notes=notes)
            for site, change in changes.items():
                self.open_site(site).file(ticket, change)
        return ticket

    def _delete_site(self, name: str) -> None:
        self._link = None
        self.stores.destroy_site(name)

    def _can_answer(self, site: str) -> bool:
        return True

    def _shards_of_sites(self, names: Collection[str]) -> list[ShardId]:
        return [shard for name in names for shard in self.open_site(name).shard_ids]

    def _join(self, rows_of: Callable[[Site], Rows]) -> Rows:
        parts = map(rows_of, self.open_site.sites)
        return Rows.join([Rows.empty(self.coordinator.task.n_columns), *parts])


def check_sites(federation: Federation) -> SiteChecks:
    """Compare each site with the others, from the coordinator's updates alone. No message is sent.

    Example:
        for warning in check_sites(federation).warnings:
            print(warning)
    """
    return check_updates(federation.open_site, federation.coordinator.state)


def check_delivery(federation: Federation, cohort: Cohort) -> SiteChecks:
    """Compare new rows with those that their sites hold, at each site. Call it before they are stored.

    The rows of a site that is new are passed over.
    """
    cohort = at_known_sites(cohort, federation.sites)
    return check_new_rows(
        federation.open_site, cohort.take(np.isin(cohort.sites, federation.sites))
    )
