"""What the coordinator's and a hospital's folders have in common."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from pateraser_fl.children import flower_environment
from pateraser_fl.errors import InputError
from pateraser_fl.methods.method import Method
from pateraser_fl.settings import Settings
from pateraser_fl.storage.disk_coordinator import DiskCoordinatorStore
from pateraser_fl.storage.disk_site import DiskSiteStore
from pateraser_fl.storage.files import explained, make_folder

AUTHORITY = "tls/ca.crt"
CONNECTION = "connection.toml"


class Folder:
    """A store with the certificates, logs and Flower files beside it."""

    role: ClassVar[str]
    """The group of `pateraser` commands that work on it."""
    store: DiskCoordinatorStore | DiskSiteStore

    def __init__(self, path: str | os.PathLike[str], *needed: str) -> None:
        self.path, role = Path(path).absolute(), self.role
        if not all((self.path / name).exists() for name in needed):
            raise InputError(
                f"{path} is no {role}'s folder; check the path, or make one with `pateraser {role} init`."
            )
        self.flower_home = self.path / "flower"
        self.authority = self.path / AUTHORITY

    def settings(self) -> Settings:
        """As this release has them, also while the store waits for an upgrade."""
        return self.store.stored_settings.readable()

    @property
    def needs_upgrade(self) -> bool:
        return self.store.stored_settings.current() is None

    @property
    def method(self) -> Method:
        return self.settings().method

    def cautions(self) -> tuple[str, ...]:
        settings = self.settings()
        return settings.method.cautions(settings.schema)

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
