"""Checking TOML tables and settings against plain types and dataclasses.

pydantic does the checking, in its own words. It is imported on first use, which takes about half a second.
"""

import json
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Annotated, Any, TypeVar

from pateraser_fl.errors import InputError

T = TypeVar("T")

_MOST_PROBLEMS = 5


class _Prepared:
    """An annotation that has pydantic apply `prepare` to a value before checking it under `limits`."""

    def __init__(self, prepare: Callable[[Any], Any], **limits: Any) -> None:
        self.prepare = prepare
        self.limits = limits

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        from pydantic_core import core_schema

        schema = handler(source) | self.limits
        return core_schema.no_info_before_validator_function(self.prepare, schema)


def _as_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else (value,)


def _as_text(value: Any) -> Any:
    return str(value) if isinstance(value, int | float) else value


OneOrMore = Annotated[tuple[T, ...], _Prepared(_as_tuple, min_length=1)]
"""A list that is not empty, for which a single value is the short form."""
Name = Annotated[str, _Prepared(_as_text, pattern=r"\S")]
"""A name or a cell's value: text that is not blank. A number counts, as in `classes = [0, 1]`."""


def validate(kind: Any, value: Any, key: str = "", *, from_text: bool = False) -> Any:
    """Return `value` as a `kind`.

    Args:
        kind: a type or a dataclass, nested at will. Bounds are `Annotated[int, Ge(1)]`, from
            `annotated_types`, and choices are a `Literal`. Unknown keys, NaN and infinity are refused.
        value: what TOML or JSON gave.
        key: the dotted place of `value` in its file, with which the keys in messages start.
        from_text: also take "3" for 3 and "on" for true, as flags give them.

    Raises:
        InputError: names the wrong keys. One from a dataclass's `__post_init__` passes through unchanged.
    """
    from pydantic import ValidationError

    # In strict mode, only JSON input may give a table for a dataclass and a list for a tuple.
    document = json.dumps([value], default=str)
    try:
        return _adapter(kind, from_text).validate_json(document)[0]
    except ValidationError as error:
        problems = error.errors()[:_MOST_PROBLEMS]
    cause = problems[0].get("ctx", {}).get("error")
    if isinstance(cause, InputError):
        raise cause
    sentences = [
        f"Key {_dotted(key, problem['loc'][1:])!r}: {problem['msg']}." for problem in problems
    ]
    raise InputError(" ".join(sentences))


def key_error(key: str, problem: str) -> InputError:
    """The error for a rule that types cannot state. `problem` continues the sentence and ends it."""
    return InputError(f"Key {key!r} {problem}")


@lru_cache(maxsize=32)
def _adapter(kind: Any, from_text: bool) -> Any:
    """A validator for a list of `kind`: a dataclass takes a configuration only from a type around it."""
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(
        extra="forbid",
        strict=not from_text,
        allow_inf_nan=False,
        coerce_numbers_to_str=from_text,
    )
    return TypeAdapter(list[kind], config=config)


def _dotted(key: str, steps: Iterable[str | int]) -> str:
    """Such as "schema.columns[2].kind". Positions count from 1."""
    for step in steps:
        key += f"[{step + 1}]" if isinstance(step, int) else f".{step}"
    return key.lstrip(".")
