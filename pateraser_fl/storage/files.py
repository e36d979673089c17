"""Folders that only their owner can enter, and the lock that makes commands queue."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from pateraser_fl.errors import StorageError

WAIT = 60.0
"""How many seconds a command waits for another, unless told."""
LOCK = "lock"


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Turn the operating system's errors into `StorageError`."""
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot use {error.filename or path} ({error.strerror}); "
            "check the free space and the permissions, then try again."
        ) from None


def make_folder(path: Path) -> None:
    """A folder that only its owner can enter. It may exist."""
    with explained(path):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        keep_private(path)
        sync_folder(path.parent)


def make_file(path: Path) -> None:
    """A new, empty file."""
    with explained(path):
        path.touch(mode=0o600, exist_ok=False)
        sync_folder(path.parent)


def keep_private(path: Path) -> None:
    """Take away the access that a copy or a checkout gave to others, where the file system allows it."""
    with suppress(OSError):
        mode = path.stat().st_mode
        if mode & 0o077:
            path.chmod(mode & stat.S_IRWXU)


def sync_folder(path: Path) -> None:
    """Make the creation and removal of a folder's entries durable."""
    if os.name == "posix" and os.access(path, os.R_OK):
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """A scratch folder whose files replace their namesakes in `folder` once all are written."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".writing-") as scratch:
        yield Path(scratch)
        for path in Path(scratch).iterdir():
            keep_private(path)
            path.replace(folder / path.name)


def write_private(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    if isinstance(content, str):
        content = content.encode(errors="backslashreplace")
    with explained(path):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with staged(path.parent) as scratch:
            (scratch / path.name).write_bytes(content)


def is_read_only(folder: Path) -> bool:
    """Whether this user may not change the stores in a folder, as in a backup."""
    paths = (folder, *folder.glob(LOCK), *folder.glob("*.db"))
    return not all(os.access(path, os.W_OK) for path in paths)


@contextmanager
def locked(folder: Path, wait: float = WAIT) -> Iterator[None]:
    """Keep other commands out of a folder. The lock ends with the process, however that ends."""
    keep_private(folder / LOCK)
    lock = FileLock(folder / LOCK, mode=0o600, thread_local=False)
    with explained(folder):
        try:
            lock.acquire(timeout=wait)
        except Timeout:
            raise StorageError(
                f"Another command is using {folder}; let it finish, or wait longer than {wait:g} seconds."
            ) from None
    try:
        yield
    finally:
        lock.release()
