"""Methods by name, and their settings from text."""

import importlib
import inspect
import math
import sys
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pateraser_fl.errors import InputError, UnsupportedError, suggest
from pateraser_fl.learning.method import Event, Method

CATALOGUE = {
    "exact": "pateraser_fl.learning.exact:Exact",
    "paper": "pateraser_fl.learning.paper:Paper",
    "private": "pateraser_fl.learning.private:Private",
}
"""Short names for `module:Class`. Importing `simulations` adds its baselines."""

_EVENTS: dict[Event, str] = {
    "erase": "erase a patient",
    "add": "add rows",
    "join": "add a site",
    "withdraw": "withdraw a site",
    "evaluate": "send a site's scores",
    "store": "be stored on disk",
    "deploy": "run on separate machines",
}


def load_method(name: str, options: Mapping[str, Any] | None = None) -> Method:
    """The method called `name` (a short name, or `module:Class`), with settings as values or as text."""
    kind = method_class(name)
    hints = get_type_hints(kind)
    known = [item.name for item in fields(kind) if item.init]
    values = {}
    for given, value in (options or {}).items():
        key = given.replace("-", "_")
        if key not in known:
            raise InputError(f"Method {name} has no setting {given!r}; {suggest(given, known)}")
        values[key] = _convert(value, hints[key], f"Setting {key} of method {name}")
    try:
        return kind(**values)
    except TypeError as error:
        raise InputError(
            f"Method {name} cannot be built ({error}); mend its class or its settings."
        ) from None


def method_name(method: Method) -> str:
    """The name that `load_method` takes back."""
    path = f"{type(method).__module__}:{type(method).__qualname__}"
    return next((name for name, known in CATALOGUE.items() if known == path), path)


def is_researchers(method: Method) -> bool:
    """Whether the method is not one of this project's."""
    return method_name(method) not in CATALOGUE


def method_options(method: Method) -> dict[str, Any]:
    """The settings that `load_method` takes back; those that are None are left out."""
    values = {item.name: getattr(method, item.name) for item in fields(method) if item.init}
    return {key: value for key, value in values.items() if value is not None}


def require(method: Method, event: Event) -> None:
    """Refuse, by name, an event that the method cannot handle."""
    if event in method.refuses:
        raise UnsupportedError(
            f"Method {method_name(method)} cannot {_EVENTS[event]} (event {event!r}); choose another method."
        )


def method_class(name: str) -> type[Method]:
    """The class that a short name or `module:Class` stands for."""
    module_name, colon, class_name = CATALOGUE.get(name, name).partition(":")
    if not (colon and class_name and all(part.isidentifier() for part in module_name.split("."))):
        raise InputError(
            f"There is no method {name!r} (your own is module:Class); {suggest(name, CATALOGUE)}"
        )
    if name not in CATALOGUE and str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # `python -m` has it, an installed command does not
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise InputError(
            f"Cannot import method {name} ({error}); put its module in this folder or on PYTHONPATH."
        ) from None
    kind = getattr(module, class_name, None)
    if not (inspect.isclass(kind) and issubclass(kind, Method)):
        raise InputError(f"{name} is not a subclass of pateraser_fl.Method; name a class that is.")
    return kind


def _convert(value: Any, hint: Any, what: str) -> Any:
    if get_origin(hint) in (Union, UnionType):
        if type(None) in get_args(hint) and str(value).lower() == "none":
            return None
        hint = get_args(hint)[0]
    text = str(value).strip()
    if get_origin(hint) is Literal:
        choices = {str(choice): choice for choice in get_args(hint)}
        if text not in choices:
            raise InputError(f"{what} cannot be {text!r}; {suggest(text, choices)}")
        return choices[text]
    try:
        if hint is bool:
            return {"true": True, "on": True, "1": True, "false": False, "off": False, "0": False}[
                text.lower()
            ]
        if hint is int:
            return int(text)
        if hint is float:
            if not math.isfinite(float(text)):
                raise ValueError(text)
            return float(text)
    except (KeyError, ValueError):
        wanted = {bool: "true or false", int: "a whole number", float: "a finite number"}[hint]
        raise InputError(f"{what} must be {wanted}, got {text!r}.") from None
    return value
