"""What the coordinator's and a hospital's folders have in common."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pateraser_fl.children import flower_environment
from pateraser_fl.errors import InputError
from pateraser_fl.settings import Settings
from pateraser_fl.storage.files import make_folder
from pateraser_fl.storage.folder import open_store

AUTHORITY = "tls/ca.crt"
CONNECTION = "connection.toml"


class Folder:
    """A `database` with the certificates, logs and Flower files beside it, for that `role`'s commands."""

    def __init__(
        self,
        path: str | os.PathLike[str],
        role: str,
        database: str,
    ) -> None:
        self.path = Path(path).absolute()
        if not (self.path / database).exists():
            raise InputError(
                f"{path} is no {role}'s folder; check the path, or make one with `pateraser {role} init`."
            )
        self.stores = open_store(self.path / database)
        self.flower_home = self.path / "flower"
        self.authority = self.path / AUTHORITY

    def settings(self) -> Settings:
        """As this release has them, also while the store waits for an upgrade."""
        return self.stores.stored_settings.readable()

    @property
    def needs_upgrade(self) -> bool:
        """Whether an earlier release or version of the method wrote the store."""
        return self.stores.stored_settings.current() is None

    def log(self, name: str) -> Path:
        """The log file of the program of that name."""
        return self.path / "logs" / f"{name}.log"

    def environment(self) -> dict[str, str]:
        """For the programs that run on this folder."""
        return flower_environment(self.flower_home)


def require_unused(path: Path) -> None:
    """Refuse a path unless it is absent or an empty folder."""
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
