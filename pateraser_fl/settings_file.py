"""Settings and schema as a TOML file that people can edit."""

import tomllib
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import tomli_w

from pateraser_fl.data.readers.text import decode
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.methods.registry import (
    load_method,
    method_class,
    method_name,
    method_options,
    without_retired,
)
from pateraser_fl.settings import Settings
from pateraser_fl.validation import key_error, validate

FORMAT = 2
"""Format 2 adds the schema's scale and `mask_levels`, and holds every setting of the method."""

_SCALARS = ("seed", "shared_ids", "test_share", "validation", "shards_per_site")
_NO_ANCHORS = (
    "Method {} has no anchors any more, so it pairs all patients and is masked; for anchors, simulate "
    "method anchored."
)


@dataclass
class _SettingsKeys:
    """The keys of a settings file. `simulation` is the simulator's, and is passed over here."""

    schema: dict[str, Any] | None = None
    format: int = FORMAT
    seed: int = 0
    shared_ids: bool = False
    test_share: float = 0.0
    validation: bool = False
    shards_per_site: int | None = None
    method: str = "exact"
    method_settings: dict[str, Any] = field(default_factory=dict)
    shards: dict[str, int] = field(default_factory=dict)
    mask_levels: dict[str, float] = field(default_factory=dict)
    simulation: Any = None


def settings_to_dict(settings: Settings) -> dict[str, Any]:
    """Plain values for TOML or JSON, in this release's format."""
    scalars = {
        key: getattr(settings, key) for key in _SCALARS if getattr(settings, key) is not None
    }
    return {
        "format": FORMAT,
        **scalars,
        "method": method_name(settings.method),
        "method_settings": method_options(settings.method),
        "shards": dict(settings.shards),
        "mask_levels": dict(settings.mask_levels),
        "schema": settings.schema.to_dict(),
    }


def settings_from_dict(table: Mapping[str, Any], trusted: bool = False) -> Settings:
    """The inverse of `settings_to_dict`.

    A `trusted` table is one that no person can have edited, such as a store's, which has a checksum.
    It is not validated, which saves each command the time of loading the validator.
    """
    if isinstance(table.get("format"), int) and table["format"] > FORMAT:
        raise InputError(
            f"Format {table['format']} is from a newer release; upgrade PatEraser-FL to read it."
        )
    keys = _SettingsKeys(**table) if trusted else validate(_SettingsKeys, dict(table))
    if keys.schema is None:
        raise key_error("schema", "is missing; start from the settings.toml that --out writes.")
    options = method_settings(table)
    if "anchors_per_class" in keys.method_settings.keys() - options.keys():
        warnings.warn(_NO_ANCHORS.format(keys.method), stacklevel=2)
    return Settings(
        schema=Schema.from_dict(keys.schema, trusted),
        method=load_method(keys.method, options),
        shards=dict(keys.shards),
        mask_levels=dict(keys.mask_levels),
        **{key: getattr(keys, key) for key in _SCALARS},
    )


def method_settings(table: Mapping[str, Any]) -> dict[str, Any]:
    """The method's settings in a table of any format, as this release takes them.

    They are passed on as given, not as validated: a user's method may have settings of any type.
    """
    name = table.get("method", "exact")
    options = dict(table.get("method_settings", {}))
    if table.get("format") == FORMAT:
        return options
    # A table without a format was written by hand, so it gets today's defaults.
    if table.get("format") == 1 and method_class(name).has_budget:
        options = {"noise": "independent", "releases": 100, "versions": 1} | options
    return without_retired(name, options)


def settings_toml(settings: Settings, simulation: Mapping[str, Any] | None = None) -> str:
    """The text of a settings file, with the simulator's own table if one is given."""
    table = settings_to_dict(settings)
    if simulation:
        table["simulation"] = simulation
    return tomli_w.dumps(table)


def load_settings(path: str | Path) -> Settings:
    """Read a settings.toml that this or an earlier release saved, or that a person wrote.

    Raises:
        InputError: names the file and the wrong key.

    Example:
        >>> settings = load_settings("run/settings.toml")  # doctest: +SKIP
        >>> cohort = read_cohort("patients.csv", schema=settings.schema).cohort  # doctest: +SKIP
    """
    table = read_toml(path)
    try:
        return settings_from_dict(table)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def read_toml(path: str | Path) -> dict[str, Any]:
    """The table in a TOML file."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path} ({error.strerror}); check the path.") from None
    try:  # TOML is UTF-8, but PowerShell and Notepad also save UTF-16 and Windows-1252
        return tomllib.loads(decode(content, str(path), advice="save it as UTF-8").text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not TOML ({error}); correct it there.") from None
