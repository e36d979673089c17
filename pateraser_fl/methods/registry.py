"""Methods by name, and their settings from text."""

import inspect
import math
import pkgutil
import sys
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import cache
from importlib.metadata import entry_points
from pathlib import Path
from types import UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from pateraser_fl.errors import InputError, UnsupportedError, suggest
from pateraser_fl.learning.encoder import OUR_PACKAGES
from pateraser_fl.methods.method import Event, Method
from pateraser_fl.validation import validate

CATALOGUE = {
    "exact": "pateraser_fl.methods.exact.method:Exact",
    "curves": "pateraser_fl.methods.curves:Curves",
    "paper": "pateraser_fl.methods.paper.method:Paper",
    "private": "pateraser_fl.methods.private.method:Private",
}
"""Short names for `module:Class`. Stores and model files name a method by its short name, if it has one."""

ENTRY_POINTS = "pateraser_fl.methods"
"""The group of entry points by which a package adds short names: each names a dict like `CATALOGUE`."""

_RETIRED = frozenset({"signed", "anchors_per_class", "positive_share", "negative_share", "scaling"})

_EVENTS: dict[Event, str] = {
    "erase": "erase a patient",
    "add": "add rows",
    "join": "add a site",
    "withdraw": "withdraw a site",
    "evaluate": "send a site's scores",
    "store": "be stored on disk",
    "deploy": "run on separate machines",
}


def load_method(
    name: str | Method | type[Method], options: Mapping[str, Any] | None = None
) -> Method:
    """A method with those settings.

    Args:
        name: a short name, `module:Class`, a class, or a method, whose other settings are kept.
        options: settings by name, as values or as text.

    Example:
        >>> load_method("exact", {"mask": "2"}).mask
        2.0
    """
    if isinstance(name, Method):
        return replace(name, **_settings(type(name), options)) if options else name
    kind = method_class(name) if isinstance(name, str) else name
    if not _is_method_class(kind):
        raise InputError(
            f"{name!r} is no method; give a name such as 'exact', or a pateraser_fl.Method."
        )
    settings = _settings(kind, options or {})
    try:
        return kind(**settings)
    except TypeError as error:
        raise InputError(
            f"Method {_class_name(kind)} cannot be built ({error}); correct its class or its settings."
        ) from None


def _settings(kind: type[Method], options: Mapping[str, Any]) -> dict[str, Any]:
    """The options as that class's keyword arguments."""
    hints = get_type_hints(kind)
    known = [item.name for item in fields(kind) if item.init]
    settings = {}
    for given, value in options.items():
        key = given.replace("-", "_")
        if key not in known:
            raise InputError(
                f"Method {_class_name(kind)} has no setting {given!r}; {suggest(given, known)}"
            )
        try:
            settings[key] = _setting(value, hints[key], key)
        except InputError as error:
            raise InputError(f"Method {_class_name(kind)}: {error}") from None
    return settings


@cache
def _load_entry_points() -> None:
    """Add the installed packages' short names. That imports them, so it waits until a name is not known."""
    for entry_point in entry_points(group=ENTRY_POINTS):
        for name, path in entry_point.load().items():
            CATALOGUE.setdefault(name, path)


def method_name(method: Method) -> str:
    """The name that `load_method` takes back."""
    return _class_name(type(method))


def _class_name(kind: type[Method]) -> str:
    path = f"{kind.__module__}:{kind.__qualname__}"
    if path not in CATALOGUE.values():
        _load_entry_points()
    return next((name for name in CATALOGUE if CATALOGUE[name] == path), path)


def is_researchers(method: Method) -> bool:
    """Whether the method is not one of this project's."""
    path = CATALOGUE.get(method_name(method), "")
    return not path.startswith(OUR_PACKAGES)


def method_options(method: Method) -> dict[str, Any]:
    """The settings that `load_method` takes back; those that are None are left out."""
    values = {item.name: getattr(method, item.name) for item in fields(method) if item.init}
    return {key: value for key, value in values.items() if value is not None}


def without_retired(name: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Settings from an earlier release's file, without those that the method of that name has since lost."""
    retired = _RETIRED - {item.name for item in fields(method_class(name))}
    return {key: value for key, value in options.items() if key.replace("-", "_") not in retired}


def require(method: Method, event: Event) -> None:
    """Refuse, by name, an event that the method cannot handle."""
    if event in method.refuses:
        raise UnsupportedError(
            f"Method {method_name(method)} cannot {_EVENTS[event]} (event {event!r}); choose another method."
        )


def method_class(name: str) -> type[Method]:
    """The class that a short name or `module:Class` stands for."""
    if name not in CATALOGUE:
        _load_entry_points()
    module_name, _, class_name = CATALOGUE.get(name, name).partition(":")
    if not (class_name and all(part.isidentifier() for part in module_name.split("."))):
        raise InputError(
            f"There is no method {name!r} (your own is module:Class); {suggest(name, CATALOGUE)}"
        )
    if name in CATALOGUE:
        return pkgutil.resolve_name(CATALOGUE[name])
    kind: Any = getattr(import_own(f"{module_name}:", "method"), class_name, None)
    if not _is_method_class(kind):
        raise InputError(f"{name} is not a subclass of pateraser_fl.Method; name a class that is.")
    return kind


def _is_method_class(kind: Any) -> bool:
    return inspect.isclass(kind) and issubclass(kind, Method)


def import_own(name: str, what: str) -> Any:
    """A user's module, or `module:name` in it. `what` is what it should be, for the message."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # `python -m` has it, an installed command does not
    try:
        return pkgutil.resolve_name(name)
    except (AttributeError, ImportError, SyntaxError, ValueError) as error:
        raise InputError(
            f"Cannot import {what} {name.rstrip(':')} ({error}); write module:name, with the module in "
            "this folder or on PYTHONPATH."
        ) from None


def _setting(value: Any, hint: Any, key: str) -> Any:
    """A number, switch or choice as its declared type. A setting of any other type is passed on as given.

    A value that needs no conversion, as all in a store, does not wait for the validator to load.
    """
    text = str(value).strip()
    if get_origin(hint) in (Union, UnionType):
        if type(None) in get_args(hint) and text.lower() == "none":
            return None
        hint = get_args(hint)[0]
    if get_origin(hint) is Literal:
        choices = {str(choice): choice for choice in get_args(hint)}
        return choices[text] if text in choices else validate(hint, text, key)
    if hint not in (bool, int, float) or (type(value) is hint and math.isfinite(value)):
        return value
    return validate(hint, text, key, from_text=True)
