"""The optional, nonlinear step of a model."""

import importlib
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import fields, is_dataclass
from typing import Any, ClassVar, Self

import numpy as np

from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.errors import InputError

_KINDS: dict[str, type["Encoder"]] = {}
OUR_PACKAGES = ("pateraser_fl.", "simulations.")


class Encoder(ABC):
    """A map of standardised rows that is fully described by its class and its named arrays.

    Write a dataclass whose fields are arrays, and give it `transform`. Only the arrays are digested, saved
    and sent, so `transform` may use nothing else that was learned.

    Attributes:
        kind: the name under which files and messages know the class; by default `module:Class`. Defining
            the class registers it.
        sees_missing: whether `transform` gets NaN for a missing value, instead of 0. It must return none.
        descriptive: the names of arrays that only describe it, such as a shape. No distance counts them.

    Example:
        >>> from dataclasses import dataclass
        >>> @dataclass(frozen=True, eq=False)
        ... class Layer(Encoder):
        ...     weights: np.ndarray
        ...     def transform(self, points):
        ...         return np.maximum(points @ self.weights, 0)
        >>> Layer(np.ones((3, 8))).transform(np.zeros((5, 3))).shape
        (5, 8)
    """

    kind: ClassVar[str]
    sees_missing: ClassVar[bool] = False
    descriptive: ClassVar[tuple[str, ...]] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.kind = vars(cls).get("kind", f"{cls.__module__}:{cls.__qualname__}")
        _KINDS[cls.kind] = cls

    @abstractmethod
    def transform(self, points: Floats) -> Floats:
        """Map (n, d) standardised rows to (n, m), each row by itself."""

    def to_arrays(self) -> Arrays:
        """All that it has learned, by name: by default its fields."""
        names = [item.name for item in fields(self)] if is_dataclass(self) else vars(self)
        return {name: np.asarray(getattr(self, name), np.float64) for name in names}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """The inverse of `to_arrays`."""
        return cls(**arrays)


def encoder_class(kind: str) -> type[Encoder]:
    """The class of that kind. A name in a file never imports anyone's code but this project's."""
    if kind not in _KINDS and kind.startswith(OUR_PACKAGES):
        with suppress(ImportError):
            importlib.import_module(kind.partition(":")[0])
    if kind not in _KINDS:
        raise InputError(
            f"The model has an encoder of kind {kind!r}; first import the module that defines it."
        )
    return _KINDS[kind]
