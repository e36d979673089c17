"""The `Federation` in a folder, where it outlasts the process."""

from dataclasses import replace
from os import PathLike
from typing import Self

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.runtime import Runtime
from pateraser_fl.settings import Settings
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.files import WAIT


class StoredFederation(Federation):
    """A federation on disk. Other commands wait from `init` or `open` until it is closed.

    Example:
        StoredFederation.init("study", cohort, Settings(cohort.schema)).close()
        with StoredFederation.open("study") as federation:
            federation.erase("P017").receipts
    """

    stores: DiskStores

    @classmethod
    def init(
        cls, folder: str | PathLike[str], cohort: Cohort, settings: Settings, runtime: Runtime | None = None
    ) -> Self:
        """Set up and train in a new or empty folder. After an error, nothing is left in it."""
        settings = replace(settings, simulated=False)
        with DiskStores.creating(folder, settings) as stores:
            federation = cls.create(cohort, settings, stores, runtime)
            federation.train()
        return federation

    @classmethod
    def open(cls, folder: str | PathLike[str], runtime: Runtime | None = None, *, wait: float = WAIT) -> Self:
        """Open a folder, waiting at most `wait` seconds for other commands."""
        stores = DiskStores.open(folder, wait)
        try:
            return cls(stores.coordinator.stored_settings.require_current(stores.folder), stores, runtime)
        except BaseException:
            stores.close()
            raise

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.stores.close()
