"""Settings and schema as a TOML file that people can edit."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from pateraser_fl.data.decoding import decode
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.methods import load_method, method_name, method_options
from pateraser_fl.settings import Settings

FORMAT = 1
_SCALARS: dict[str, type] = {
    "seed": int,
    "shared_ids": bool,
    "test_share": float,
    "validation": bool,
    "shards_per_site": int,
}
_KINDS = {int: "a whole number", float: "a number", bool: "true or false", str: "text", dict: "a table"}


def settings_to_dict(settings: Settings) -> dict[str, Any]:
    scalars = {key: getattr(settings, key) for key in _SCALARS if getattr(settings, key) is not None}
    return {
        "format": FORMAT,
        **scalars,
        "method": method_name(settings.method),
        "method_settings": method_options(settings.method),
        "shards": dict(settings.shards),
        "schema": settings.schema.to_dict(),
    }


def settings_from_dict(table: Mapping[str, Any]) -> Settings:
    """The inverse of `settings_to_dict`. A `simulation` table is the simulator's, and is passed over."""
    if typed(table.get("format", FORMAT), int, "format") > FORMAT:
        raise InputError(
            f"Format {table['format']} is from a newer release; upgrade PatEraser-FL to read it."
        )
    known_keys(table, [*_SCALARS, "format", "method", "method_settings", "shards", "schema", "simulation"])
    if "schema" not in table:
        raise InputError("The table [schema] is missing; start from the settings.toml that --out writes.")
    shards = typed(table.get("shards", {}), dict, "shards")
    return Settings(
        schema=Schema.from_dict(typed(table["schema"], dict, "schema")),
        method=load_method(
            typed(table.get("method", "exact"), str, "method"),
            typed(table.get("method_settings", {}), dict, "method_settings"),
        ),
        shards={site: typed(count, int, f"shards.{site}") for site, count in shards.items()},
        **{key: typed(table[key], kind, key) for key, kind in _SCALARS.items() if key in table},
    )


def settings_toml(settings: Settings, simulation: Mapping[str, Any] | None = None) -> str:
    """The text of a settings file."""
    return tomli_w.dumps(settings_to_dict(settings) | ({"simulation": simulation} if simulation else {}))


def load_settings(path: str | Path) -> Settings:
    table = read_toml(path)
    try:
        return settings_from_dict(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_toml(path: str | Path) -> dict[str, Any]:
    try:
        return tomllib.loads(decode(Path(path).read_bytes(), str(path))[0])
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML ({error}); mend it there.") from None


def known_keys(table: Mapping[str, Any], known: Collection[str], prefix: str = "") -> None:
    """Refuse the first key of a table that is not known."""
    for key in table:
        if key not in known:
            raise InputError(f"Unknown key {prefix + key!r}; {suggest(key, known)}")


def typed(value: Any, kind: type, key: str) -> Any:
    """The value of a key, if it is of that kind. A whole number serves as a number."""
    if kind is float and type(value) is int:
        return float(value)
    if type(value) is not kind:
        raise InputError(f"Key {key!r} must be {_KINDS.get(kind, f'a {kind.__name__}')}, got {value!r}.")
    return value
