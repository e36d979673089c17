"""A federation's stores in one database. A deployed hospital or coordinator has only its own part."""

import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pateraser_fl.errors import InputError
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import Database, Records
from pateraser_fl.storage.disk_coordinator import DiskCoordinatorStore
from pateraser_fl.storage.disk_site import DiskSiteStore
from pateraser_fl.storage.erased import ErasedLists
from pateraser_fl.storage.records import CoordinatorState
from pateraser_fl.storage.stores import SiteStore, Stores
from pateraser_fl.storage.versions import StoredSettings


class DiskStores(Stores):
    """The `Stores` in a database. Whoever changes them holds `database.transaction()`.

    Attributes:
        erased: the sites' lists of erased patients.
        facts: also `sites`, which lists those that take part, and `unusable`, which says why one's records
            cannot be read.
    """

    on_disk = True
    coordinator: DiskCoordinatorStore
    sites: dict[str, DiskSiteStore]  # type: ignore[assignment]

    def __init__(self, database: Database, erased: ErasedLists | None = None) -> None:
        self.database = database
        self.erased = erased or ErasedLists(database)
        self.folder = database.path.parent
        self.records = Records(database)
        self.coordinator = DiskCoordinatorStore(database)
        self.sites = {}
        self.facts = self.records["facts"]
        self.note()

    @classmethod
    def create(cls, database: Database, settings: StoredSettings, secret: str = "") -> Self:
        """Within a transaction: fill an empty database with stores that hold nothing yet."""
        database.create()
        settings.write(database)
        records = Records(database)
        records["facts"] = {
            "sites": [],
            "unusable": {},
            "lost_erasures": [],
            "skipped": [],
            "unscreened_ids": False,
        }
        ErasedLists(database).create(secret or secrets.token_hex(32))
        DiskCoordinatorStore(database).save(CoordinatorState())
        return cls(database)

    def note(self, **facts: Any) -> None:
        """Change `facts`, and what follows from them."""
        if facts:
            self.facts |= facts
            self.records["facts"] = self.facts
        self.unscreened_ids = self.facts["unscreened_ids"]
        problems = self.facts["unusable"]
        self.sites = {
            name: DiskSiteStore(self.database, name, self.erased, problems.get(name, ""))
            for name in self.facts["sites"]
        }

    @property
    def stored_settings(self) -> StoredSettings:
        """What the stores were written under."""
        return StoredSettings.read(self.database)

    def require_outside(self, out: Path) -> None:
        """Refuse to write a copy of anything into the folder."""
        if out.resolve().is_relative_to(self.folder.resolve()):
            raise InputError(
                f"{out} is in the federation's folder, which must keep no old model; name another."
            )

    def save_settings(self, settings: Settings) -> None:
        StoredSettings.of(settings).write(self.database)

    def open_site(self, name: str) -> DiskSiteStore:
        return self.sites.get(name) or DiskSiteStore(self.database, name, self.erased)

    def erased_names(self) -> list[str]:
        return self.erased.names()

    def create_site(self, name: str, settings: Settings) -> DiskSiteStore:
        store = self.open_site(name)
        store.create(settings.n_shards(name), len(settings.schema.feature_names))
        return store

    def enlist(self, new: Mapping[str, SiteStore]) -> None:
        self.note(sites=sorted({*self.sites, *new}))

    def destroy_site(self, name: str) -> None:
        self.sites[name].records.clear()
        self.facts["unusable"].pop(name, None)
        self.note(sites=sorted(self.sites.keys() - {name}))
