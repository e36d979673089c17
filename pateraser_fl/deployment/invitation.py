"""The two files that a hospital and the coordinator exchange at set-up. Neither holds a secret."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, make_dataclass
from pathlib import Path
from typing import Any

import tomli_w

from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.certificates import check_certificate, registered_form
from pateraser_fl.errors import InputError
from pateraser_fl.methods.registry import method_name
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import read_toml, settings_from_dict, settings_to_dict
from pateraser_fl.validation import validate

FORMAT = 2
"""Of an invitation. Format 1 has no such key, and its settings have no scale."""


@dataclass(frozen=True)
class Invitation:
    """From the coordinator: where it listens, the certificate to trust, and the shared settings."""

    address: Address
    authority: str
    settings: Settings

    @classmethod
    def read(cls, path: Path) -> "Invitation":
        """From its file."""
        kinds = {"address": str, "authority": str, "settings": dict}
        with read_table(path, kinds, "the invitation.toml in the coordinator's folder") as table:
            check_certificate(table["authority"])
            settings = settings_from_dict(table["settings"])
            return cls(Address.parse(table["address"]), table["authority"], settings)

    def text(self) -> str:
        """The content of its file."""
        settings = settings_to_dict(self.settings)
        table = {"address": str(self.address), "authority": self.authority, "settings": settings}
        return tomli_w.dumps({"format": FORMAT, **table}, multiline_strings=True)


@dataclass(frozen=True)
class PublicKeys:
    """From a hospital.

    Attributes:
        settings: their fingerprint.
        keys: a public key for each shard's node.
        erasures: the tickets of the erasures whose patients its store keeps out.
    """

    site: str
    settings: str
    keys: tuple[str, ...]
    erasures: tuple[str, ...] = ()

    @classmethod
    def read(cls, path: Path) -> "PublicKeys":
        """From its file."""
        meant = "the public-keys.toml in a hospital's folder"
        with read_table(path, cls.__annotations__, meant, erasures=[]) as table:
            check_site(table["site"])
            keys = table["keys"]
            if not keys or len(set(map(registered_form, keys))) < len(keys):
                raise InputError(
                    "Each shard needs a key of its own; ask the hospital for the file again."
                )
            return cls(**table)

    def text(self) -> str:
        """The content of its file."""
        return tomli_w.dumps(asdict(self))


def check_site(name: str) -> None:
    """Refuse a name that a command line or a log could not show as it is."""
    if not (name and name == name.strip() and name.isprintable() and not name.startswith("-")):
        raise InputError(
            f"{name!r} cannot be a hospital's name; use printable text that starts with neither a space nor "
            "a hyphen and ends without a space."
        )


def require_deployable(settings: Settings) -> None:
    """Refuse a method that cannot run on separate machines."""
    method = settings.method
    settings.require("deploy")
    if method.needs_all_rows:
        raise InputError(
            f"Method {method_name(method)} needs all sites' rows in one place; choose another method."
        )


@contextmanager
def read_table(
    path: Path,
    kinds: Mapping[str, Any],
    meant: str,
    **defaults: Any,
) -> Iterator[dict[str, Any]]:
    """A TOML file with those keys and perhaps a `format`. An error, also in the block, names the file."""
    table = defaults | read_toml(path)
    try:
        found: int = validate(int, table.pop("format", 1), "format")
        if found > FORMAT:
            raise InputError(
                f"Format {found} is from a newer release; upgrade PatEraser-FL to read it."
            )
        if missing := [key for key in kinds if key not in table]:
            raise InputError(f"Key {missing[0]!r} is missing; this should be {meant}.")
        yield asdict(validate(make_dataclass("Keys", kinds.items()), table))
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
