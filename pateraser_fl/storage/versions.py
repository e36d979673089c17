"""Settings as a store keeps them: with the method's version, so that updates of two are never mixed."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.methods.registry import load_method
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import FORMAT, method_settings, settings_from_dict, settings_to_dict
from pateraser_fl.storage.database import Database
from pateraser_fl.storage.migration import without_scale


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
    def of(cls, settings: Settings) -> "StoredSettings":
        method = settings.method
        chosen = {
            item.name: getattr(method, item.name)
            for item in fields(method)
            if item.init and getattr(method, item.name) != item.default
        }
        table, kind = settings_to_dict(settings), type(method)
        if not kind.__module__.startswith("pateraser_fl."):  # a later process may not know its short name
            table["method"] = f"{kind.__module__}:{kind.__qualname__}"
        try:
            return cls(*json.loads(json.dumps([table, method.version, chosen])))
        except TypeError:
            raise InputError(
                f"Method {table['method']} has a setting that cannot be stored; use numbers, text or lists."
            ) from None

    @classmethod
    def read(cls, database: Database) -> "StoredSettings":
        return cls(**database.get("settings").values)

    def write(self, database: Database) -> None:
        database.put("settings", asdict(self))

    @property
    def method(self) -> str:
        return str(self.table["method"])

    def current(self) -> Settings | None:
        """The settings, if this release's method is the one that wrote the store, and in its format."""
        if self.table["format"] != FORMAT:
            return None
        try:
            settings = self._with(self.chosen)
        except InputError:
            return None
        now = StoredSettings.of(settings)
        same = now.version == self.version and now.table["method_settings"] == self.table["method_settings"]
        return settings if same else None

    def readable(self) -> Settings:
        """The settings as this release has them, also while the store waits for an upgrade."""
        return self.current() or self.upgraded()[0]

    def require_current(self, folder: Path) -> Settings:
        """The settings, or `StorageError` if this release cannot compute the store's updates again."""
        if (settings := self.current()) is None:
            raise StorageError(
                f"{folder} was trained by an earlier release or version of method {self.method}, which this "
                "one cannot repeat; run `pateraser upgrade` on it."
            )
        return settings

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
        return settings, sorted(self.chosen.keys() - kept.keys())

    def upgrade_note(self) -> str:
        """What the round that upgrades the store tells the user, and the ledger."""
        settings, dropped = self.upgraded()
        note = (
            f"Every shard was trained again, for version {settings.method.version} of method {self.method}."
        )
        if dropped:
            note += f" It no longer takes {', '.join(dropped)}."
        return note

    def with_shards(self, shards: Mapping[str, int]) -> "StoredSettings":
        """The same for those sites, and as much in need of an upgrade as before."""
        return replace(self, table={**self.table, "shards": dict(shards)})

    def agrees_with(self, other: "StoredSettings") -> bool:
        """Whether rows stored under one would be stored alike under the other."""
        return self._about_rows() == other._about_rows()

    def _about_rows(self) -> dict[str, Any]:
        others = dict.fromkeys(("format", "shards", "mask_levels", "method_settings"))
        return {**self.table, **others, "schema": without_scale(self.table["schema"])}

    def _takes(self, options: Mapping[str, Any]) -> bool:
        try:
            load_method(self.method, options)
        except InputError:
            return False
        return True

    def _with(self, options: Mapping[str, Any]) -> Settings:
        return settings_from_dict({**self.table, "method_settings": dict(options)}, trusted=True)
