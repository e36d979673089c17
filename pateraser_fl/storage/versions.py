"""Settings as a store keeps them: with the method's version, so that updates of two are never mixed."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.learning.scaling import rounded
from pateraser_fl.methods.registry import load_method
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import FORMAT, method_settings, settings_from_dict, settings_to_dict
from pateraser_fl.storage.database import Database, Records
from pateraser_fl.storage.records import CoordinatorState

_NEVER_CHOSEN = {"signed"}
"""What an earlier release stored among the user's choices by itself."""


@dataclass(frozen=True)
class StoredSettings:
    """What a store was written under.

    Attributes:
        table: the settings, as in a settings file.
        version: the method's.
        chosen: the method's settings that differed from that version's defaults.
    """

    table: Mapping[str, Any]
    version: int
    chosen: Mapping[str, Any]

    @classmethod
    def of(cls, settings: Settings) -> Self:
        """Those settings, under this release."""
        method = settings.method
        chosen = {
            item.name: getattr(method, item.name)
            for item in fields(method)
            if item.init and getattr(method, item.name) != item.default
        }
        table = settings_to_dict(settings)
        # A later process may not know its short name.
        if not method.__module__.startswith("pateraser_fl."):
            table["method"] = f"{method.__module__}:{type(method).__qualname__}"
        try:
            return cls(*json.loads(json.dumps([table, method.version, chosen])))
        except TypeError:
            raise InputError(
                f"Method {table['method']} has a setting that cannot be stored; use numbers, text or lists."
            ) from None

    @classmethod
    def read(cls, database: Database) -> Self:
        """Those in the database."""
        return cls(**Records(database)["settings"])

    def write(self, database: Database) -> None:
        """Replace those in the database."""
        Records(database)["settings"] = vars(self)

    @property
    def method(self) -> str:
        """The method's name."""
        return str(self.table["method"])

    def current(self) -> Settings | None:
        """The settings, if this release's method is the one that wrote the store, and in its format."""
        if self.table["format"] != FORMAT or not self._takes(self.chosen):
            return None
        settings = self._with(self.chosen)
        now = self.of(settings)
        same = (
            now.version == self.version
            and now.table["method_settings"] == self.table["method_settings"]
        )
        return settings if same else None

    def readable(self) -> Settings:
        """The settings as this release has them, also while the store waits for an upgrade."""
        return self.current() or self.upgraded()[0]

    def upgraded(self) -> tuple[Settings, list[str]]:
        """The settings under this release's method and defaults, and the choices that it no longer takes."""
        kept = method_settings({**self.table, "method_settings": self.chosen})
        if not self._takes(kept):
            kept = {key: value for key, value in kept.items() if self._takes({key: value})}
        settings = self._with(kept)
        if settings.method.version < self.version:
            raise StorageError(
                f"The store has version {self.version} of method {self.method}, from a newer release; "
                "upgrade PatEraser-FL."
            )
        return settings, sorted(self.chosen.keys() - kept.keys() - _NEVER_CHOSEN)

    def upgrade_note(self) -> str:
        """What the round that upgrades the store tells the user, and the ledger."""
        settings, dropped = self.upgraded()
        version = settings.method.version
        note = f"Every shard was trained again, for version {version} of method {self.method}."
        if dropped:
            note += f" It no longer takes {', '.join(dropped)}."
        return note

    def _takes(self, options: Mapping[str, Any]) -> bool:
        try:
            load_method(self.method, options)
        except InputError:
            return False
        return True

    def _with(self, options: Mapping[str, Any]) -> Settings:
        return settings_from_dict({**self.table, "method_settings": dict(options)}, trusted=True)


def with_stored_scale(settings: Settings, state: CoordinatorState) -> Settings:
    """If the settings lack a scale: with that of the stored model and class counts, whatever their ranges."""
    schema = settings.schema
    if not settings.lacks_scale or state.model is None:
        return settings
    shares = np.full(len(schema.classes), np.nan)
    updates = state.updates.stacked()
    counts = None if updates is None else updates.arrays.get("class_counts")
    if counts is not None and counts.sum() > 0:
        shares = counts.sum(axis=0) / counts.sum()
    scale = schema.scale._replace(
        centre=state.model.centre, spread=state.model.spread, shares=shares
    )
    scale = rounded(scale, schema.binary)
    return replace(settings, schema=schema.with_scale(scale, overwrite=True))


def without_scale(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A schema's table as it was before it had a scale."""
    table = {key: value for key, value in schema.items() if key not in ("shares", "baseline")}
    table["columns"] = [
        {key: value for key, value in column.items() if key not in ("centre", "spread")}
        for column in schema["columns"]
    ]
    return table
