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
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.coordinator import Coordinator, Round
from pateraser_fl.federation.federation import Federation, require_sites
from pateraser_fl.federation.intake import Addition, require_within_scale
from pateraser_fl.federation.link import Runtime
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.search.predict import Prediction, predict_rows
from pateraser_fl.federation.search.similar import Search, similar_to_patient, similar_to_rows
from pateraser_fl.federation.verification import TOLERANCE, Verification, unusable, verify
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import DamageError
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.export import export
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.folder import creating_folder, open_folder, remove_leftovers
from pateraser_fl.storage.records import REMOVING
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
    """

    stores: DiskStores
    needs_upgrade = False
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
    ) -> Self:
        """Set up and train. After an error, nothing is left in the folder.

        Args:
            folder: a new or empty one.
            cohort: all sites' rows.
            settings: by default, method `exact` under the cohort's schema.
            runtime, wait: as for `open`.
        """
        settings = replace(settings or Settings(cohort.schema), simulated=False)
        settings.require("store")
        with ExitStack() as held:
            with creating_folder(Path(folder), settings, wait, held) as stores:
                federation = cls.create(cohort, settings, stores, runtime)
                federation._held = ExitStack()
                federation.train()
            federation._held = held.pop_all()
        return federation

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
            federation = cls(current or stored.upgraded()[0], stores, runtime)
            federation.needs_upgrade = current is None
            federation._held = held.pop_all()
        return federation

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
            with federation.transaction():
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
        if sites.keys() - self.stores.sites:
            remove_leftovers(self.stores)

    @property
    def problems(self) -> list[str]:
        """Why, for each site whose records cannot be used. This reads them all."""
        return list(filter(None, map(self._problem, self.stores.sites)))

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

    def take_in(
        self,
        cohort: Cohort,
        *,
        replace_known: bool = True,
        outside_scale: bool = False,
        **options: Any,
    ) -> Addition:
        """As `Federation.take_in`, but by default a known patient's new rows replace their old ones.

        A joining site whose rows lie far outside the federation's scale is refused, unless `outside_scale`.
        """
        with self.transaction():
            notes: tuple[str, ...] = ()
            if self.needs_upgrade and not options.get(
                "dry_run"
            ):  # new sites are saved with the settings
                notes = (self.stores.stored_settings.upgrade_note(),)
                self._upgrade_with(())
            lost = self.stores.facts["lost_erasures"]
            same_columns = cohort.schema.feature_names == self.settings.schema.feature_names
            for name, at in cohort.positions_by_site().items():
                if name in self.stores.sites:
                    continue
                if name in lost and options.get("readmit") is not True:
                    raise InputError(
                        f"Patients were erased at {name} under an earlier release, and nothing remembers "
                        f"who; name them all with `erase --absent {name}:ID ...`, or add that site's rows "
                        "alone and without them, with --readmit."
                    )
                if same_columns and not outside_scale:  # other columns are refused below
                    require_within_scale(cohort.take(at), self.settings)
            addition = super().take_in(cohort, replace_known=replace_known, **options)
            return replace(addition, warnings=notes + addition.warnings)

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
        return verify(self, self.stores, tolerance)

    def export(self, out: str | PathLike[str]) -> list[Path]:
        """Write the model to `out` if that ends in .npz, or else the model, settings and ledger into it."""
        problems = self.problems
        if problems:
            raise StorageError(problems[0])
        return export(self.stores, self.coordinator.state, Path(out))

    def opt_in(self, *sites: str, searchable: bool = True) -> None:
        """Let those sites answer similar-patient searches, or with `searchable=False` stop them."""
        require_sites(sites, self.stores.site_names())
        with self.transaction():
            for name in sites:
                self.stores.sites[name].set_searchable(searchable)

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

    def predict(self, rows: Any, options: ReadOptions | None = None) -> Prediction:
        """The risks of new rows, given as for `similar_to_rows`, from counts at the sites that opted in."""
        return predict_rows(self, transform_ready(rows, self.settings.schema, options))

    def _reload(self, settings: Settings) -> None:
        """Take up what the database holds. If that fails, close: what is in memory may be unsaved."""
        try:
            self.stores = DiskStores(self.stores.database)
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
        for ticket in self.pending:
            if ticket.id in asked and ticket.kind in REMOVING:
                self.coordinator.state.tickets[ticket.id] = replace(
                    ticket, notes=ticket.notes + training.notes
                )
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
        for site in map(self.open_site, self.stores.sites):
            with suppress(DamageError):  # the round will name that site
                parts += [site.training_rows(), site.held_out_rows()]
        rows = Rows.join(parts)
        cohort = Cohort(settings.schema, rows.features, rows.labels, rows.ids, rows.sites)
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

    def _erasures_repeated(self, site: str) -> None:
        lost = self.stores.facts["lost_erasures"]
        if site in lost:
            self.stores.note(lost_erasures=sorted(set(lost) - {site}))
