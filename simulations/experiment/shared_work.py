"""Work that several trials need, done once. Each trial is given the first one's result, times included."""

import hashlib
import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from pateraser_fl import Cohort, Settings
from pateraser_fl.learning.rows import RowArrays
from pateraser_fl.methods.registry import is_researchers

_Result = TypeVar("_Result")
_done: ContextVar[dict[Hashable, Any] | None] = ContextVar("done", default=None)


@contextmanager
def sharing(done: dict[Hashable, Any]) -> Iterator[None]:
    """Inside, `once` keeps its results in `done`."""
    token = _done.set(done)
    try:
        yield
    finally:
        _done.reset(token)


def once(key: Callable[[], Hashable | None], compute: Callable[[], _Result]) -> _Result:
    """The result that `sharing` holds under the key, or else a new one. A key of None shares nothing."""
    done = _done.get()
    name = None if done is None else key()
    if done is None or name is None:
        return compute()
    if name not in done:
        done[name] = compute()
    result: _Result = done[name]
    return result


def shares_training(settings: Settings) -> bool:
    """Whether another trial could start from the first training under those settings."""
    return (
        _done.get() is not None
        and _reference(settings) is not None
        and not settings.method.keeps_history
    )


def training_key(purpose: str, cohort: Cohort, settings: Settings) -> Hashable | None:
    """Equal for trainings from scratch that give the same model: those of methods with one `reference`."""
    reference = _reference(settings)
    if reference is None:
        return None
    return purpose, cohort_digest(cohort), reference, repr(replace(settings, method=reference))


def _reference(settings: Settings) -> Any:
    """A researcher's subclass inherits a reference that may no longer be true, and so has none."""
    return None if is_researchers(settings.method) else getattr(settings.method, "reference", None)


def cohort_digest(rows: RowArrays) -> str:
    """A digest of all their arrays."""
    parts = rows.arrays.values()
    texts = json.dumps([part.tolist() for part in parts if part.dtype == object]).encode()
    numbers = [part for part in parts if part.dtype != object]
    return array_digest(*numbers, np.frombuffer(texts, np.uint8))


def array_digest(*arrays: np.ndarray) -> str:
    """A digest of those arrays' bytes."""
    return parts_digest(np.ascontiguousarray(array).data for array in arrays)


def parts_digest(parts: Iterable[bytes | memoryview]) -> str:
    """A digest of those parts, which also depends on where each ends."""
    whole = hashlib.sha256()
    for part in parts:
        whole.update(hashlib.sha256(part).digest())
    return whole.hexdigest()
