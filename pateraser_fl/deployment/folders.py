"""What the coordinator's and a hospital's folders have in common."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from pateraser_fl.children import flower_environment
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.settings import Settings
from pateraser_fl.storage.disk_coordinator import DiskCoordinatorStore
from pateraser_fl.storage.disk_site import DiskSiteStore
from pateraser_fl.storage.files import explained, make_folder


class Folder:
    role: ClassVar[str]
    """The group of `pateraser` commands that work on it."""
    store: DiskCoordinatorStore | DiskSiteStore

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self.flower_home = self.path / "flower"
        self.authority = self.path / "tls" / "ca.crt"

    def settings(self) -> Settings:
        if (settings := self.store.stored_settings.current()) is None:
            raise StorageError(
                f"{self.path} was written by another version of its method; "
                f"run `pateraser {self.role} upgrade` on it."
            )
        return settings

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def environment(self) -> dict[str, str]:
        """For the programs that run on this folder."""
        return flower_environment(self.flower_home)


def require_unused(path: Path) -> None:
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise InputError(f"{path} is in use; name a new or empty folder.")


@contextmanager
def new_folder(path: Path) -> Iterator[None]:
    """Make a folder for the block to fill, and take it away again if the block fails."""
    require_unused(path)
    existed = path.exists()
    make_folder(path)
    try:
        yield
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        if existed:
            make_folder(path)
        raise


def write_private(path: Path, content: str | bytes) -> None:
    """Replace a file in one step, with one that only its owner can read."""
    make_folder(path.parent)
    scratch = path.with_name(f".{path.name}.{os.getpid()}")
    with explained(path):
        scratch.touch(mode=0o600)
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        scratch.replace(path)
