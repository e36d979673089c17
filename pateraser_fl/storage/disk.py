"""A federation's folder: the coordinator's store, and beside it one for each site."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.methods import require
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import DamageError
from pateraser_fl.storage.disk_coordinator import DiskCoordinatorStore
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

_COORDINATOR = "coordinator"
_SITES = "sites"
_UNFINISHED = "set-up-unfinished"


class DiskStores:
    """The `Stores` of one folder, which stays locked from `open` or `creating` until `close`.

    The coordinator's store lists the sites, so a site's folder that goes missing is an error and not a
    withdrawal. Listing a site or striking it off is the one step that joins or withdraws it.
    """

    def __init__(self, folder: Path, lock: ExitStack) -> None:
        self.folder, self._lock = folder.absolute(), lock
        self.coordinator = DiskCoordinatorStore(self.folder / _COORDINATOR)
        self._closed = False
        self._names: list[str] = []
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
            stack.enter_context(locked(path, wait))
            if (path / _UNFINISHED).exists():
                raise StorageError(f"The set-up of {path} was interrupted; run `pateraser init` on it again.")
            stores = cls(path, ExitStack())
            stores._names = stores.coordinator.database.get("sites").values
            for private in (path, path / _SITES, path / LOCK):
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
                stores._list([])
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

    def require_open(self) -> None:
        if self._closed:
            raise StorageError(f"This federation was closed; open {self.folder} again.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def save_settings(self, settings: Settings) -> None:
        self.coordinator.save_settings(settings)

    def site_names(self) -> list[str]:
        return list(self._names)

    def site_folder(self, name: str) -> Path:
        return self.folder / _SITES / folder_name(name)

    def open_site(self, name: str) -> DiskSiteStore:
        if name not in self._opened:
            self.require_open()
            store = DiskSiteStore(self.site_folder(name))
            store.require_match(name, self.coordinator.stored_settings)
            self._opened[name] = store
        return self._opened[name]

    def is_sound(self, name: str) -> bool:
        """Whether a site's store is there, and whole."""
        try:
            self.open_site(name).database.check()
        except DamageError:
            return False
        return True

    @contextmanager
    def create_site(self, name: str) -> Iterator[DiskSiteStore]:
        try:
            with DiskSiteStore.create(self.site_folder(name), name, self.coordinator.settings()) as store:
                yield store
        except BaseException:
            self._sweep()
            raise
        self._list([*self._names, name])
        self._opened[name] = store

    def destroy_site(self, name: str) -> None:
        self._list([other for other in self._names if other != name])
        self._opened.pop(name, None)
        self._sweep()

    def _list(self, names: list[str]) -> None:
        self.coordinator.database.put("sites", sorted(names))
        self._names = sorted(names)

    def _sweep(self) -> None:
        """Remove the stores of the sites that withdrew, or never finished joining."""
        for name in self.coordinator.stored_settings.table["shards"].keys() - set(self._names):
            if (folder := self.site_folder(name)).exists():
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
    if entries and not (_UNFINISHED in entries and entries <= {_UNFINISHED, _COORDINATOR, _SITES}):
        holds = "already holds a federation" if _COORDINATOR in entries else "is not empty"
        raise InputError(f"{folder} {holds}; name a new or empty folder.")


def _clear(folder: Path) -> None:
    for name in (_SITES, _COORDINATOR):
        if (folder / name).exists():
            shutil.rmtree(folder / name)
    (folder / _UNFINISHED).unlink(missing_ok=True)
