"""A federation's folder: the coordinator's store, and beside it one for each site."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pateraser_fl.arrays import Bools, Keys
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.methods.registry import require
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import DamageError
from pateraser_fl.storage.disk_coordinator import COORDINATOR_FILE, DiskCoordinatorStore
from pateraser_fl.storage.disk_site import DiskSiteStore
from pateraser_fl.storage.files import (
    LOCK,
    WAIT,
    explained,
    folder_name,
    keep_private,
    locked,
    make_file,
    make_folder,
    sync_folder,
)
from pateraser_fl.storage.journal import JOURNAL_FILE, Journal, Members
from pateraser_fl.storage.records import Filing

_COORDINATOR = "coordinator"
_SITES = "sites"
_UNFINISHED = "set-up-unfinished"


class DiskStores:
    """The `Stores` of one folder, which stays locked from `open` or `creating` until `close`.

    The journal and the coordinator's store list the sites, so a site's folder that goes missing is an error
    and not a withdrawal. Listing a site or striking it off is the one step that joins or withdraws it.

    Attributes:
        read_only: the folder may not be written, so it is not locked, and its stores are copies in memory.
        unusable: why a site's store must not be used, by the site's name.
        adopted: whether opening found a site that the coordinator had never heard of.
    """

    def __init__(self, folder: Path, lock: ExitStack, read_only: bool = False) -> None:
        self.folder, self._lock, self.read_only = folder.absolute(), lock, read_only
        self.coordinator = DiskCoordinatorStore(self.folder / _COORDINATOR, snapshot=read_only)
        self.journal = Journal(self.folder, read_only)
        self.unusable: dict[str, str] = {}
        self.adopted = self._closed = False
        self._members = Members()
        self._opened: dict[str, DiskSiteStore] = {}

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_lock": ExitStack()}  # a worker's copy runs under the original's lock

    @classmethod
    def open(cls, folder: str | PathLike[str], wait: float = WAIT) -> Self:
        path = Path(folder)
        if not any((path / name).exists() for name in (_COORDINATOR, _UNFINISHED)):
            raise InputError(
                f"{path} holds no federation; check the path, or make one with `pateraser init`."
            )
        with ExitStack() as stack:
            needed = (path, path / LOCK, path / _COORDINATOR / COORDINATOR_FILE)
            if not (read_only := any(one.exists() and not os.access(one, os.W_OK) for one in needed)):
                stack.enter_context(locked(path, wait))
            if (path / _UNFINISHED).exists():
                raise StorageError(f"The set-up of {path} was interrupted; run `pateraser init` on it again.")
            stores = cls(path, ExitStack(), read_only)
            stores._find_members()
            for private in (path, path / _SITES, path / LOCK, *path.glob(f"{JOURNAL_FILE}*")):
                keep_private(private)
            stores._sweep()
            stores._lock = stack.pop_all()
        return stores

    @classmethod
    @contextmanager
    def creating(cls, folder: str | PathLike[str], settings: Settings, wait: float = WAIT) -> Iterator[Self]:
        """New stores, which count as a federation only once the block has ended without an error."""
        require(settings.method, "store")
        path = Path(folder)
        check_unused(path)
        existed = path.exists()
        make_folder(path)
        with ExitStack() as stack, explained(path):
            stack.enter_context(locked(path, wait))
            check_unused(path)
            try:
                _clear(path)
                make_file(path / _UNFINISHED)
                make_folder(path / _SITES)
                stores = cls(path, ExitStack())
                DiskCoordinatorStore.create(stores.coordinator.folder, settings)
                stores._list(Members())
                stores.journal.create()
                yield stores
                (path / _UNFINISHED).unlink()
                sync_folder(path)
            except BaseException:
                with suppress(OSError):
                    _clear(path)
                    (path / LOCK).unlink(missing_ok=True)
                    if not existed:
                        path.rmdir()
                raise
            stores._lock = stack.pop_all()

    def close(self) -> None:
        self._closed = True
        self._opened.clear()
        self._lock.close()

    @property
    def may_hold_floats(self) -> bool:
        return self.journal.came_late

    def require_open(self) -> None:
        if self._closed:
            raise StorageError(f"This federation was closed; open {self.folder} again.")

    def require_writable(self) -> None:
        if self.read_only:
            raise StorageError(f"{self.folder} is read-only; change a copy of it, or its permissions.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def save_settings(self, settings: Settings) -> None:
        self.coordinator.save_settings(settings)

    def site_names(self) -> list[str]:
        return sorted(self._members.joined)

    def site_folder(self, name: str) -> Path:
        return self.folder / _SITES / folder_name(name)

    def open_site(self, name: str) -> DiskSiteStore:
        if name in self.unusable:
            raise StorageError(self.unusable[name])
        return self.site_store(name)

    def site_store(self, name: str) -> DiskSiteStore:
        """A site's store, also if it is `unusable`."""
        if name not in self._opened:
            self.require_open()
            store = DiskSiteStore(self.site_folder(name), snapshot=self.read_only)
            store.require_match(name, self.coordinator.stored_settings)
            self._opened[name] = store
        return self._opened[name]

    def is_sound(self, name: str) -> bool:
        """Whether a site's store is there, and whole."""
        try:
            self.site_store(name).database.check()
        except DamageError:
            return False
        return True

    @contextmanager
    def create_site(self, name: str) -> Iterator[DiskSiteStore]:
        try:
            self._delete(name)  # what an earlier attempt to join may have left
            with DiskSiteStore.create(self.site_folder(name), name, self.coordinator.settings()) as store:
                yield store
        except BaseException:
            self._sweep()
            raise

    def enlist(self, *names: str) -> None:
        self._list(Members(dict.fromkeys(names, "")))

    def destroy_site(self, name: str) -> None:
        others = {other: ticket for other, ticket in self._members.joined.items() if other != name}
        left = [*self._members.left, self._members.joined[name]]
        self._journal().put_members(members := Members(others, self._members.edition + 1, left))
        self._opened.pop(name, None)
        self.unusable.pop(name, None)
        self._list(members)
        self._sweep()

    def join_ticket(self, name: str) -> str:
        return self._members.joined[name]

    def begin(self, filing: Filing, joining: Mapping[str, str]) -> None:
        old = self._members
        members = Members({**old.joined, **joining}, old.edition + 1, old.left) if joining else None
        self._journal().begin(filing, members)
        if members is not None:
            self._list(members)

    def end(self, ticket: str, sites: list[str]) -> None:
        for name in sites:
            database = self.site_store(name).database
            if self.join_ticket(name) and database.find("joined") is None:
                database.put("joined", self.join_ticket(name))  # so that it is never taken for a leftover
        self._journal().end(ticket, sites)

    def erased(self, keys: Keys) -> Bools:
        return self.journal.erased(keys)

    def set_erased(self, keys: Keys, erased: bool) -> None:
        self._journal().set_erased(keys, erased)

    def _journal(self) -> Journal:
        """The journal for writing. A folder that has none gets it now."""
        if not self.journal.exists:
            self.journal.create(map(self.site_store, filter(self.is_sound, self.site_names())))
        return self.journal

    def _list(self, members: Members) -> None:
        self._members, database = members, self.coordinator.database
        with database.session(write=True):
            database.put("sites", sorted(members.joined))
            database.put("members", vars(members))

    def _find_members(self) -> None:
        """The newer of the two lists, with any site that joined after a restored coordinator's backup."""
        database, stored = self.coordinator.database, self.coordinator.stored_settings
        listed = Members(**found.values) if (found := database.find("members")) else Members()
        listed = replace(
            listed, joined={name: listed.joined.get(name, "") for name in database.get("sites").values}
        )
        if listed.edition and not self.journal.exists:
            raise DamageError(f"{self.journal.database.path} is missing; restore it from a backup.")
        members = max(listed, self.journal.members(), key=lambda one: one.edition)
        known, shards = set(map(folder_name, stored.table["shards"])), dict[str, int]()
        levels = dict(stored.table.get("mask_levels", {}))
        settled = {
            folder_name(name) for name, one in members.joined.items() if one == listed.joined.get(name)
        }
        for folder in [one for one in (self.folder / _SITES).glob("*/") if one.name not in settled]:
            with suppress(DamageError):
                store = DiskSiteStore(folder, snapshot=self.read_only)
                name, own = store.name, store.stored_settings
                if folder != self.site_folder(name) or not own.agrees_with(stored):
                    continue
                ticket = found.values if (found := store.database.find("joined")) else ""
                # One that withdrew or never finished joining is in the settings, without a ticket that holds.
                unheard_of = folder.name not in known or (ticket and ticket not in members.left)
                if name not in members.joined and unheard_of:
                    members, self.adopted = replace(members, joined={**members.joined, name: ticket}), True
                shards |= own.table["shards"]
                if name in members.joined:
                    levels |= own.table.get("mask_levels", {})
        self._members = members
        if members != listed:
            with database.session(write=True):
                shards = {name: count for name, count in shards.items() if name in members.joined}
                every = dict.fromkeys(members.joined, 1) | stored.table["shards"] | shards
                replace(stored, table={**stored.table, "shards": every, "mask_levels": levels}).write(
                    database
                )
                self._list(members)

    def _sweep(self) -> None:
        """Remove the stores of the sites that withdrew, or never finished joining."""
        for name in self.coordinator.stored_settings.table["shards"].keys() - self._members.joined.keys():
            self._delete(name)

    def _delete(self, name: str) -> None:
        if not self.read_only and (folder := self.site_folder(name)).exists():
            with explained(folder):
                shutil.rmtree(folder)
                sync_folder(folder.parent)


def check_unused(folder: Path) -> None:
    """Refuse a folder for a new federation unless it is absent, empty or an interrupted set-up."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; name a new or empty folder.")
    with explained(folder):
        entries = {path.name for path in folder.iterdir()} - {LOCK}
    journal = {name for name in entries if name.startswith(JOURNAL_FILE)}
    if entries and not (_UNFINISHED in entries and entries <= {_UNFINISHED, _COORDINATOR, _SITES, *journal}):
        holds = "already holds a federation" if _COORDINATOR in entries else "is not empty"
        raise InputError(f"{folder} {holds}; name a new or empty folder.")


def _clear(folder: Path) -> None:
    for name in (_SITES, _COORDINATOR):
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    for path in (*folder.glob(f"{JOURNAL_FILE}*"), folder / _UNFINISHED):
        path.unlink(missing_ok=True)
