"""A researcher's own measure: a function, given as itself or as `module:function`."""

import inspect
from collections.abc import Callable
from typing import Any

from pateraser_fl.cli.options import key_value, pair
from pateraser_fl.errors import InputError
from pateraser_fl.methods.registry import import_own


def named_measure(given: Any) -> tuple[str, Callable[..., Any]]:
    """The function with its key in the results, from `NAME=FUNCTION`, an item of a dict, or it alone."""
    if isinstance(given, str) and "=" in given:
        given = key_value(given)[0]
    name, function = pair(given) if isinstance(given, tuple) else ("", given)
    if isinstance(function, str):
        function = import_own(function, "measure")
    name = name or getattr(function, "__name__", "").strip("<>") or "measure"
    try:
        signature = inspect.signature(function)
        rows = {"forget", "retain", "test"}.intersection(list(signature.parameters)[3:])
        signature.bind(None, None, None, **dict.fromkeys(rows))
    except (TypeError, ValueError):
        raise InputError(
            f"Measure {name} must be a function of (original, unlearned, retrained), and may also take "
            "forget, retain and test."
        ) from None
    return name, function


def without_repeats(problem: str, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The pairs as a dict. If a key repeats, `problem` is the error."""
    if len(dict(pairs)) < len(pairs):
        raise InputError(problem)
    return dict(pairs)
