"""The `Federation` in a folder, where it outlasts the process."""

import math
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import transform_ready
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.coordinator import Coordinator, Round
from pateraser_fl.federation.federation import Federation, require_sites
from pateraser_fl.federation.identity import Respelled, set_up_stops
from pateraser_fl.federation.intake import Addition
from pateraser_fl.federation.link import Runtime
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.restore import file_missed
from pateraser_fl.federation.search.predict import Prediction, predict_rows
from pateraser_fl.federation.search.similar import Search, similar_to_patient, similar_to_rows
from pateraser_fl.federation.site_checks.checks import check_joining
from pateraser_fl.federation.verification import TOLERANCE, Verification, unusable, verify
from pateraser_fl.findings import raise_stops, remark
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import DamageError
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.export import export
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.folder import creating_folder, open_folder
from pateraser_fl.storage.migration import finish
from pateraser_fl.storage.records import REMOVING
from pateraser_fl.storage.restore_guard import Missed, RestoreGuard
from pateraser_fl.storage.status import Status, status_of
from pateraser_fl.storage.versions import with_stored_scale


class StoredFederation(Federation):
    """A federation on disk, where each call that changes it is one transaction.

    Other commands wait from `init` or `open` until it is closed.

    Example:
        StoredFederation.init("study", cohort, Settings(cohort.schema)).close()
        with StoredFederation.open("study") as federation:
            federation.erase("P017").receipts

    Attributes:
        needs_upgrade: an earlier release or version of the method trained the stored model. The next round
            retrains every shard, as `upgrade` does at once.
        missed: what the folder lacks, if it was restored from a backup. The next change files that first.
    """

    stores: DiskStores
    needs_upgrade = False
    missed: Missed | None = None
    _guard: RestoreGuard | None = None
    _held: ExitStack
    _in_transaction = False

    @classmethod
    def init(
        cls,
        folder: str | PathLike[str],
        cohort: Cohort,
        settings: Settings | None = None,
        runtime: Runtime | None = None,
        *,
        wait: float = WAIT,
        accept: Collection[str] = (),
        respelled: Respelled = "stop",
    ) -> Self:
        """Set up and train. After an error, nothing is left in the folder.

        Args:
            folder: a new or empty one.
            cohort: all sites' rows.
            settings: by default, method `exact` under the cohort's schema.
            runtime, wait: as for `open`.
            accept: the sites whose rows are right, though the site checks flag them.
            respelled: as for `create`.
        """
        settings = replace(settings or Settings(cohort.schema), simulated=False)
        settings.require("store")
        raise_stops(set_up_stops(cohort, settings, respelled) + check_joining(cohort).stops(accept))
        with ExitStack() as held:
            with creating_folder(Path(folder), settings, wait, held) as stores:
                federation = cls.create(cohort, settings, stores, runtime, respelled="different")
                federation._held = ExitStack()
                federation.train()
            return federation._guarded(held)

    @classmethod
    def open(
        cls,
        folder: str | PathLike[str],
        runtime: Runtime | None = None,
        *,
        wait: float = WAIT,
    ) -> Self:
        """Open a federation. One of an earlier format is migrated, in memory if the folder is read-only.

        Args:
            folder: where it is.
            runtime: an `InProcessRuntime` with options of your own.
            wait: the most seconds to wait for other commands.
        """
        with ExitStack() as held:
            stores = open_folder(Path(folder), wait, held)
            stored = stores.stored_settings
            current = stored.current()
            federation = cls(current or stored.readable(), stores, runtime)
            federation.needs_upgrade = current is None
            return federation._guarded(held)

    @classmethod
    def open_without(
        cls,
        folder: str | PathLike[str],
        damaged_site: str,
        *,
        wait: float = WAIT,
    ) -> Self:
        """As `open`, after giving up a site whose records are damaged. `run_pending` ends its withdrawal."""
        with ExitStack() as on_error:
            federation = cls.open(folder, wait=wait)
            on_error.push(federation)
            stores = federation.stores
            require_sites([damaged_site], stores.site_names())
            if federation._can_answer(damaged_site):
                raise InputError(
                    f"The store of site {damaged_site!r} is sound; withdraw it the usual way."
                )
            stores.database.rebuild_without(stores.sites[damaged_site].records.prefix)
            with federation._atomic():
                stores.destroy_site(damaged_site)
                federation.coordinator.withdraw(damaged_site, gone=True)
            on_error.pop_all()
        return federation

    def close(self) -> None:
        """Let other commands in."""
        with self._held:
            super().close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self.missed and not self._in_transaction:
            with self._atomic():
                file_missed(self, self.stores, self.missed)
            self.missed = None
            self._remember(whole=True)
        with self._atomic():
            yield

    @contextmanager
    def _atomic(self) -> Iterator[None]:
        if self._in_transaction:
            with self.stores.database.transaction():
                yield
            return
        settings = self.settings
        needs_upgrade = self.needs_upgrade
        sites = self.stores.sites
        self._in_transaction = True
        try:
            with self.stores.database.transaction():
                yield
        except BaseException:
            self.needs_upgrade = needs_upgrade
            self._reload(settings)
            raise
        finally:
            self._in_transaction = False
        self._remember()
        if sites.keys() - self.stores.sites:
            finish(self.stores)  # an earlier format may have left a file of that site

    @property
    def problems(self) -> list[str]:
        """That the folder is behind, and why each unusable site is so. This reads all records."""
        return self._behind() + list(filter(None, map(self._problem, self.stores.sites)))

    def require_current(self) -> None:
        """Refuse a restored folder until its first round."""
        if self.missed:
            raise StorageError(*self._behind())
        if self.coordinator.state.pending("recover"):
            raise StorageError(f"{self.stores.folder} was restored; run `resume` first.")

    def require_model(self) -> Model:
        self.require_current()
        return super().require_model()

    def run_pending(
        self,
        tickets: Collection[str] | None = None,
        *,
        leave_out: bool = False,
    ) -> Round:
        with self.transaction():
            if self.needs_upgrade:
                return self._upgrade_with(tickets, leave_out)
            return super().run_pending(tickets, leave_out=leave_out)

    def take_in(self, cohort: Cohort, *, dry_run: bool = False, **answers: Any) -> Addition:
        if dry_run:
            self.require_current()
        with self.transaction():
            remarks = []
            if self.needs_upgrade and not dry_run:  # new sites are saved with the settings
                remarks.append(remark(self.stores.stored_settings.upgrade_note()))
                self._upgrade_with(())
            addition = super().take_in(cohort, dry_run=dry_run, **answers)
            if not dry_run:
                self._save_answers(cohort.schema)
            return replace(addition, findings=(*remarks, *addition.findings))

    def upgrade(self) -> Round | None:
        """Retrain the stored rows under this release's method; None if that is what made the updates."""
        return self.run_pending() if self.needs_upgrade else None

    def status(self) -> Status:
        """The model, the sites and what is pending."""
        return status_of(self.stores, self.coordinator.state, self.problems)

    def verify(self, tolerance: float = TOLERANCE) -> Verification:
        """Check the file and the ledger, and retrain every shard. `tolerance` holds across machines."""
        if not 0 <= tolerance < math.inf:
            raise InputError(f"The tolerance must be a number from 0 up, got {tolerance}.")
        if self.needs_upgrade:
            raise StorageError(
                f"{self.stores.folder} was trained by an earlier release or version of method "
                f"{self.stores.stored_settings.method}, which this one cannot repeat; run `pateraser "
                "upgrade` on it."
            )
        self._reload(self.settings)  # what the file holds now; loading checks the ledger's chain
        found = verify(self, self.stores, tolerance)
        return replace(found, problems=(*self._behind(), *found.problems))

    def export(self, out: str | PathLike[str]) -> list[Path]:
        """Write the model to `out` if that ends in .npz, or else the model, settings and ledger into it."""
        problems = self.problems
        if problems:
            raise StorageError(problems[0])
        written = export(self.stores, self.coordinator.state, Path(out))
        self._remember(whole=True)
        return written

    def exports(self) -> list[dict[str, Any]]:
        """Each export's `time`, `path`, `model_sha256` and number of `receipts`.

        One that only the state folder knows of, since the folder was restored, is marked `lost`.
        """
        remembered = self._guard.group("export") if self._guard else {}
        found = {name: export | {"lost": True} for name, export in remembered.items()}
        return list((found | self.stores.records.group("export/")).values())

    def opt_in(self, *sites: str, searchable: bool = True) -> None:
        """Let those sites answer similar-patient searches, or with `searchable=False` stop them."""
        require_sites(sites, self.stores.site_names())
        with self.transaction():
            for name in sites:
                self.stores.sites[name].note(searchable=searchable)
        if self._guard:
            self._guard.note_consent(sites, searchable)

    def similar(self, patient: PatientRef, k: int = 10) -> Search:
        """The k other patients nearest to each row of a stored patient, at the sites that have opted in."""
        return similar_to_patient(self, patient, k)

    def similar_to_rows(
        self,
        rows: Any,
        k: int = 10,
        options: ReadOptions | None = None,
    ) -> Search:
        """The same for new rows: a file's path or a DataFrame, or an array of the encoded columns."""
        return similar_to_rows(self, transform_ready(rows, self.settings.schema, options), k)

    def predict(
        self, rows: Any, options: ReadOptions | None = None, horizon: float | None = None
    ) -> Prediction:
        """The risks of new rows, given as for `similar_to_rows`, from counts at the sites that opted in."""
        return predict_rows(self, transform_ready(rows, self.settings.schema, options), horizon)

    def _save_answers(self, read_by: Schema) -> None:
        """Keep what the user has said about reading an export, so that it is asked once."""
        schema = self.settings.schema
        as_is = tuple(dict.fromkeys(schema.as_is + read_by.as_is))
        missing = tuple(dict.fromkeys(schema.missing + read_by.missing))
        if (as_is, missing) != (schema.as_is, schema.missing):
            schema = replace(schema, as_is=as_is, missing=missing)
            self.coordinator.settings = replace(self.settings, schema=schema)
            self.stores.save_settings(self.settings)

    def _guarded(self, held: ExitStack) -> Self:
        """Compare the folder with what the state folder remembers, and keep what is `held` until `close`."""
        self._guard = RestoreGuard(self.stores)
        self.missed = self._guard.start(self.coordinator.state)
        # A restored copy must not undo a later opt-out.
        for name in self._guard.opted_out() & self.stores.sites.keys():
            store = self.stores.sites[name]
            if store.searchable() and not self.stores.database.read_only:
                store.note(searchable=False)
        self._held = held.pop_all()
        return self

    def _remember(self, whole: bool = False) -> None:
        if self._guard and not self.missed:
            self._guard.update(self.coordinator.state, whole)

    def _behind(self) -> list[str]:
        if not self.missed:
            return []
        return [
            f"{self.stores.folder} was restored from an older backup and may hold erased patients; run "
            "`resume`, which repeats the erasures and withdrawals, or put the newer copy back."
        ]

    def _reload(self, settings: Settings) -> None:
        """Take up what the database holds. If that fails, close: what is in memory may be unsaved."""
        try:
            self.stores = DiskStores(self.stores.database, self.stores.erased)
            self.coordinator = Coordinator(
                settings, self.stores.coordinator, self.coordinator.clock
            )
            self._link = None
        except BaseException:
            self.close()
            raise

    def _upgrade_with(self, tickets: Collection[str] | None, leave_out: bool = False) -> Round:
        """One round that retrains every shard and carries out those tickets, by default all."""
        asked = set(self.coordinator.state.tickets if tickets is None else tickets)
        settings = self._completed(with_stored_scale(self.settings, self.coordinator.state))
        training = self.stores.coordinator.upgrade(settings, self.coordinator.clock())
        self._reload(settings)
        self.needs_upgrade = False
        state = self.coordinator.state
        for name in asked.intersection(state.pending(*REMOVING)):
            ticket = state.tickets[name]
            state.tickets[name] = replace(ticket, notes=ticket.notes + training.notes)
        outcome = self.run_pending({*asked, training.id}, leave_out=leave_out)
        # A caller who filed one request expects one receipt. The ledger has the training's as well.
        receipts = tuple(
            one for one in outcome.receipts if one.ticket != training.id or one.ticket in asked
        )
        return replace(outcome, receipts=receipts or outcome.receipts)

    def _completed(self, settings: Settings) -> Settings:
        """The settings with what they still lack, from the stored rows: the scale, and the mask levels."""
        if not settings.method.uses_scale:
            return settings
        parts = [Rows.empty(self.coordinator.task.n_columns)]
        for site in self.open_site.sites:
            with suppress(DamageError):  # the round will name that site
                parts.append(site.all_rows())
        cohort = Cohort.of_rows(settings.schema, Rows.join(parts))
        if settings.lacks_scale:
            settings = replace(settings, schema=settings.schema.with_scale(cohort.observed_scale()))
        settings = settings.with_sites(cohort)
        levels = dict.fromkeys(settings.shards.keys() & self.stores.sites, 1.0) | dict(
            settings.mask_levels
        )
        return replace(settings, mask_levels=dict(sorted(levels.items())))

    def _problem(self, site: str) -> str:
        try:
            self.stores.sites[site].check()
        except DamageError as error:
            return unusable(site, error)
        return ""

    def _can_answer(self, site: str) -> bool:
        return not self._problem(site)
