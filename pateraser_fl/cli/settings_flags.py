"""The options that choose the settings."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from pateraser_fl.cli.options import Options, dict_option, option, options_class, switch
from pateraser_fl.cli.shell import at_least
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.methods.exact import Exact
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.registry import (
    load_method,
    method_name,
    method_options,
)
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import load_settings

_setting = partial(option, group="settings")


def name_or_method(given: Any) -> str | Method:
    """A method as Python gives it: its name, an object, or a class to build with its default settings."""
    method = given() if isinstance(given, type) and issubclass(given, Method) else given
    if not isinstance(method, str | Method):
        raise TypeError
    return method


@options_class
class SettingsOptions(Options):
    """The settings, apart from the choice of a method."""

    shared_ids: bool = switch("one id at two sites is one patient", group="settings", table="data")
    shards: int | None = _setting(
        "shards per site (the most of 1, 2, 5, 10 and 20 that leaves 2,000 patients in each)",
        "K",
        at_least(1),
        table="settings",
    )
    epsilon: str | None = _setting("method private: a patient's lifetime epsilon", "E")
    delta: str | None = _setting("method private: a patient's lifetime delta", "D")
    releases: str | None = _setting("method private: the updates a shard may send (10000)", "R")
    seed: int | None = _setting(
        "the key of every random choice (0)", "N", at_least(0), table="settings"
    )
    settings: Path | None = _setting("a saved settings.toml; other flags override it", "FILE", Path)

    @cached_property
    def saved(self) -> Settings | None:
        """What the file `settings` holds."""
        return None if self.settings is None else load_settings(self.settings)

    @property
    def saved_schema(self) -> Schema | None:
        """The schema in that file."""
        return self.saved.schema if self.saved else None

    @property
    def ids_are_shared(self) -> bool:
        """By the flag or by the saved settings."""
        return self.shared_ids or (self.saved is not None and self.saved.shared_ids)

    @property
    def privacy(self) -> dict[str, Any]:
        """The settings of method `private` that have flags of their own."""
        given = self.given()
        return {name: given[name] for name in ("epsilon", "delta", "releases") if name in given}

    def choose_settings(self, schema: Schema) -> Settings:
        """The saved settings, or else the defaults, changed by the options that were given."""
        saved = self.saved
        method = self.choose_method(saved.method if saved else Exact())
        changes: dict[str, Any] = {
            "schema": schema,
            "method": method,
            "shared_ids": self.ids_are_shared,
        }
        if self.shards is not None:
            changes |= {"shards": {}, "mask_levels": {}, "shards_per_site": self.shards}
        if self.seed is not None:
            changes["seed"] = self.seed
        return replace(saved, **changes) if saved else Settings(**changes)

    def choose_method(self, saved: Method) -> Method:
        """The method to run, given the saved or default one."""
        return saved


@options_class
class MethodOptions(SettingsOptions):
    """The settings of a command that runs one method."""

    method: str | Method | None = _setting(
        "exact, curves, private, paper, a baseline, an unlearning method or module:Class (exact)",
        "NAME",
        group="method",
        convert=name_or_method,
        table="settings",
    )
    set: Mapping[str, Any] = dict_option(
        "a setting of the method; repeat it for more", group="method", table="settings"
    )

    def choose_method(self, saved: Method) -> Method:
        changes = {**self.set, **self.privacy}
        if not isinstance(self.method, Method):
            name = self.method or method_name(saved)
            kept = method_options(saved) if name == method_name(saved) else {}
            return load_method(name, kept | changes)
        if changes:
            raise InputError(
                f"The method is an object, so give {next(iter(changes))!r} to its constructor."
            )
        return self.method
