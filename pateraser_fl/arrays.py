"""Names for the kinds of array that the package passes around."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]
Keys: TypeAlias = NDArray[np.uint64]
Texts: TypeAlias = NDArray[np.object_]
"""An object array of `str`."""
Arrays: TypeAlias = dict[str, NDArray[Any]]
"""Numeric arrays by name."""


Shapes: TypeAlias = dict[str, tuple[int, ...]]
"""The shapes of arrays by name."""


NOBODY: Keys = np.empty(0, np.uint64)
"""The keys of no patient."""


def shapes_of(arrays: Arrays) -> Shapes:
    """Each array's shape, by its name."""
    return {name: array.shape for name, array in arrays.items()}


def repeated(text: str, count: int) -> Texts:
    """One string, `count` times. `np.full` would make that many strings, which are slow to copy."""
    return np.array([text], object).repeat(count)
