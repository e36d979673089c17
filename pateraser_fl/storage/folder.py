"""A federation's folder: one database, and the lock that makes commands queue."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.settings import Settings
from pateraser_fl.storage import migration
from pateraser_fl.storage.database import Database
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.files import LOCK, explained, is_read_only, locked, make_file, make_folder
from pateraser_fl.storage.versions import StoredSettings

DATABASE = "federation.db"
_OWN_FILES = {LOCK, DATABASE, f"{DATABASE}-journal"}


def open_folder(folder: Path, wait: float, held: ExitStack) -> DiskStores:
    """Open a folder after at most `wait` seconds. It stays locked until `held` is closed."""
    path = folder / DATABASE
    if not path.exists() and not migration.has_old_files(folder):
        raise InputError(
            f"{folder} holds no federation; check the path, or make one with `pateraser init`."
        )
    read_only = is_read_only(folder) or migration.is_read_only(folder)
    if not read_only:
        held.enter_context(locked(folder, wait))
    database = migration.open_folder(path, read_only)
    held.callback(database.close)
    if not database.format:
        raise StorageError(
            f"{path} is empty: its set-up was interrupted, or it is damaged; run `pateraser init` on the "
            "folder again, or restore it from a backup."
        )
    database.prepare(read_only)
    return DiskStores(database)


@contextmanager
def creating_folder(
    folder: Path,
    settings: Settings,
    wait: float,
    held: ExitStack,
) -> Iterator[DiskStores]:
    """New stores for the block to fill, in one transaction. After an error, nothing is left in the folder.

    Otherwise it stays locked until `held` is closed.
    """
    check_unused(folder)
    existed = folder.exists()
    make_folder(folder)
    held.enter_context(locked(folder, wait))
    check_unused(folder)
    try:
        with explained(folder):
            (folder / DATABASE).unlink(missing_ok=True)
        with creating_store(folder / DATABASE, settings) as stores:
            held.callback(stores.database.close)
            yield stores
    except BaseException:
        with suppress(OSError):
            for name in _OWN_FILES:
                (folder / name).unlink(missing_ok=True)
            if not existed:
                folder.rmdir()
        raise


def open_store(path: Path) -> DiskStores:
    """The stores in a deployed hospital's or coordinator's file, which other processes may have open too."""
    read_only = is_read_only(path.parent)
    database = migration.open_deployed(path, read_only)
    database.prepare(read_only)
    return DiskStores(database)


@contextmanager
def creating_store(path: Path, settings: Settings) -> Iterator[DiskStores]:
    """New stores in a new file, for the block to fill in one transaction."""
    make_file(path)
    database = Database(path)
    with database.transaction():
        yield DiskStores.create(database, StoredSettings.of(settings))


def check_unused(folder: Path) -> None:
    """Refuse a folder for a new federation unless it is absent, empty or an interrupted set-up."""
    if not folder.exists():
        return
    if not folder.is_dir():
        raise InputError(f"{folder} is a file; name a new or empty folder.")
    with explained(folder):
        entries = {path.name for path in folder.iterdir()}
    if migration.holds_federation(folder) or (
        DATABASE in entries and Database(folder / DATABASE).format
    ):
        raise InputError(f"{folder} already holds a federation; name a new or empty folder.")
    if entries - _OWN_FILES:
        raise InputError(f"{folder} is not empty; name a new or empty folder.")
