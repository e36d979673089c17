"""The `Federation` in a folder, where it outlasts the process."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import transform_ready
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Addition, Federation, new_ticket, require_sites
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.runtime import Runtime
from pateraser_fl.federation.similar import Search, similar_to_patient, similar_to_rows
from pateraser_fl.federation.verification import TOLERANCE, Verification, verify
from pateraser_fl.settings import Settings
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.export import export
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.records import Ticket
from pateraser_fl.storage.status import Status, status_of


class StoredFederation(Federation):
    """A federation on disk. Other commands wait from `init` or `open` until it is closed.

    Example:
        StoredFederation.init("study", cohort, Settings(cohort.schema)).close()
        with StoredFederation.open("study") as federation:
            federation.erase("P017").receipts

    Attributes:
        needs_upgrade: another version of the method wrote the folder. Until `upgrade`, it can only be read.
    """

    stores: DiskStores
    needs_upgrade = False
    _behind = False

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
        """Set up and train in a new or empty folder. After an error, nothing is left in it."""
        settings = replace(settings or Settings(cohort.schema), simulated=False)
        with DiskStores.creating(folder, settings, wait) as stores:
            federation = cls.create(cohort, settings, stores, runtime)
            federation.train()
        return federation

    @classmethod
    def open(cls, folder: str | PathLike[str], runtime: Runtime | None = None, *, wait: float = WAIT) -> Self:
        """Open a folder, waiting at most `wait` seconds for other commands."""
        return cls._over(DiskStores.open(folder, wait), runtime)

    @classmethod
    def open_without(cls, folder: str | PathLike[str], damaged_site: str, *, wait: float = WAIT) -> Self:
        """Open a folder after giving up a site whose store is lost. `run_pending` ends its withdrawal."""
        stores = DiskStores.open(folder, wait)
        try:
            require_sites([damaged_site], stores.site_names())
            if stores.is_sound(damaged_site):
                raise InputError(f"The store of site {damaged_site!r} is sound; withdraw it the usual way.")
            stores.destroy_site(damaged_site)
        except BaseException:
            stores.close()
            raise
        return cls._over(stores, None)

    @classmethod
    def _over(cls, stores: DiskStores, runtime: Runtime | None) -> Self:
        try:
            stored = stores.coordinator.stored_settings
            current = stored.current()
            federation = cls(current or stored.upgraded()[0], stores, runtime)
        except BaseException:
            stores.close()
            raise
        federation.needs_upgrade = current is None
        return federation

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.stores.close()

    def file_erasure(self, *patients: PatientRef) -> Ticket:
        with self._changing():
            return super().file_erasure(*patients)

    def run_pending(self, tickets: Collection[str] | None = None, *, leave_out: bool = False) -> Round:
        with self._changing():
            return super().run_pending(tickets, leave_out=leave_out)

    def add_rows(self, cohort: Cohort, *, replace_known: bool = True, readmit: bool = False) -> Addition:
        """As in any federation, but by default a known patient's new rows replace their old ones."""
        with self._changing():
            return super().add_rows(cohort, replace_known=replace_known, readmit=readmit)

    def add_site(self, cohort: Cohort, *, readmit: bool = False) -> Addition:
        with self._changing():
            return super().add_site(cohort, readmit=readmit)

    def withdraw_site(self, name: str) -> Round:
        with self._changing():
            return super().withdraw_site(name)

    def upgrade(self) -> Round | None:
        """Retrain the stored rows under this release's method; None if that is what made the updates."""
        if not self.needs_upgrade:
            return None
        for name in self.stores.site_names():
            self.stores.open_site(name).save_settings(self.settings)
        self.stores.coordinator.upgrade(self.settings, new_ticket(), self.coordinator.clock())
        self.coordinator.state, self.needs_upgrade = self.stores.coordinator.load(), False
        return self.run_pending()

    def status(self) -> Status:
        return status_of(self.stores, self.coordinator.state)

    def verify(self, tolerance: float = TOLERANCE) -> Verification:
        """Check the files and the ledger, and retrain every shard. `tolerance` holds across machines."""
        if not 0 <= tolerance < math.inf:
            raise InputError(f"The tolerance must be a number from 0 up, got {tolerance}.")
        with self._changing():
            return verify(self, self.stores, tolerance)

    def export(self, out: str | PathLike[str]) -> list[Path]:
        """Write the model to `out` if that ends in .npz, or else the model, settings and ledger into it."""
        stores = self.stores
        return export(
            stores.coordinator, stores.folder, self.coordinator.state, self.settings.schema, Path(out)
        )

    def opt_in(self, *sites: str, searchable: bool = True) -> None:
        """Let those sites answer similar-patient searches, or with `searchable=False` stop them."""
        require_sites(sites, self.stores.site_names())
        for name in sites:
            self.stores.open_site(name).set_searchable(searchable)

    def similar(self, patient: PatientRef, k: int = 10) -> Search:
        """The k other patients nearest to each row of a stored patient, at the sites that have opted in."""
        return similar_to_patient(self, patient, k)

    def similar_to_rows(self, rows: Any, k: int = 10, options: ReadOptions | None = None) -> Search:
        """The same for new rows: a file's path or a DataFrame, or an array of the encoded columns."""
        return similar_to_rows(self, transform_ready(rows, self.settings.schema, options), k)

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Refuse to mix two versions' updates. After a failed write, catch up as after a crash."""
        self.stores.require_open()
        if self.needs_upgrade:
            self.stores.coordinator.stored_settings.require_current(self.stores.folder)
        if self._behind:
            self._catch_up()
            self._behind, self._link = False, None
        try:
            yield
        except (StorageError, KeyboardInterrupt):
            self._behind = True
            raise

    def _catch_up(self) -> None:
        if self.settings.shared_ids:
            self._file_everywhere()
        super()._catch_up()

    def _file_everywhere(self) -> None:
        """A crash may have left a shared patient's request at only some of their sites."""
        sites = [self.open_site(name) for name in self.stores.site_names()]
        asked: dict[tuple[str, float], list[Any]] = {}
        for site in sites:
            for request in site.store.requests():
                if request.kind == "erase" and request.ticket not in self.coordinator.state.tickets:
                    asked.setdefault((request.ticket, request.filed), []).append(request.keys)
        for (ticket, filed), parts in asked.items():
            keys = np.unique(np.concatenate(parts))
            for site in sites:
                if found := site.find(keys):
                    site.file_erasure(ticket, {slot: keys[at] for slot, at in found.items()}, filed)
