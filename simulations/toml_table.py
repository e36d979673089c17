"""Checked values from a TOML table. Every refusal names the key."""

import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NoReturn

from pateraser_fl.errors import InputError, suggest
from pateraser_fl.settings_file import known_keys, typed


class TomlTable:
    """A table whose keys are all among `known`. `prefix` is its place in the file, such as `policy.`."""

    def __init__(self, table: Any, known: Collection[str], prefix: str = "") -> None:
        self.table: Mapping[str, Any] = typed(table, dict, prefix.rstrip("."))
        self.prefix = prefix
        known_keys(self.table, known, prefix)

    def __contains__(self, key: str) -> bool:
        return key in self.table

    def refuse(self, key: str, problem: str) -> NoReturn:
        refuse(self.prefix + key, problem)

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        return typed(self.table[key], kind, self.prefix + key) if key in self.table else default

    def number(self, key: str, kind: type, low: float, high: float = math.inf, default: Any = None) -> Any:
        """A finite `int` or `float` from `low` to `high`."""
        return self._within(key, self.get(key, kind), low, high) if key in self else default

    def numbers(self, key: str, kind: type, low: float, high: float = math.inf) -> list[Any]:
        return [self._within(key, value, low, high) for value in self.items(key, kind)]

    def items(self, key: str, kind: type) -> list[Any]:
        """A list, of which a single value is the short form. Empty if the key is absent."""
        given = self.table.get(key, [])
        if given == [] and key in self:
            self.refuse(key, "is an empty list; fill it or leave it out.")
        return [
            typed(one, kind, self.prefix + key) for one in (given if isinstance(given, list) else [given])
        ]

    def choice(self, key: str, choices: Collection[str], default: str | None = None) -> Any:
        """One of `choices`. Without a default, the key must be there."""
        if (value := self.get(key, str, default)) is None:
            self.refuse(key, f"is missing; choose from {', '.join(choices)}.")
        if value not in choices:
            self.refuse(key, f"cannot be {value!r}; {suggest(value, choices)}")
        return value

    def at_most_one(self, *keys: str) -> None:
        if len(given := [key for key in keys if key in self]) > 1:
            self.refuse(given[1], f"cannot stand beside {given[0]!r}; keep one of them.")

    def _within(self, key: str, value: Any, low: float, high: float) -> Any:
        if not low <= value <= high or abs(value) == math.inf:
            span = f"at least {low:,.10g}" if high == math.inf else f"from {low:,.10g} to {high:,.10g}"
            self.refuse(key, f"must be {span}, got {value!r}.")
        return value


def refuse(key: str, problem: str) -> NoReturn:
    raise InputError(f"Key {key!r} {problem}")


def flag_table(pairs: Iterable[tuple[str, str]]) -> dict[str, Any]:
    """The table that repeated `KEY=VALUE` flags stand for. `A,B` is a list."""
    table = {}
    for key, text in pairs:
        values = [_scalar(part.strip()) for part in text.split(",")]
        table[key.replace("-", "_")] = values if len(values) > 1 else values[0]
    return table


def _scalar(text: str) -> int | float | str:
    for kind in (int, float):
        try:
            return kind(text)
        except ValueError:
            continue
    return text
