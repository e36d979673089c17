"""Sets of features that the regression tries, made from the shapes of a view's arrays alone."""

from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache

import numpy as np

from pateraser_fl import Model
from pateraser_fl.arrays import Arrays, Floats, Ints
from simulations.attacks.views import View
from simulations.attacks.wiener import without_shared_noise

Key = tuple[str, str, int]
"""An array's name, what was made of it, and the length of the result."""
Features = dict[Key, Floats]

_LONGEST = 4096  # a larger matrix is folded to `_SHORT`, to bound the time and the memory
_LONGEST_VECTOR = 32768  # more, since a vector has no axes by which to sum it
_SHORT = 1024  # more than there are shadow erasures, so a regression loses little by the folding
_LARGEST = 1e30  # within single precision, in which features are kept
_LARGEST_RATIO = 10.0  # where a first layer's biases hardly moved, the ratio to them means nothing


def layer_widths(model: Model) -> set[int]:
    """The widths that a first layer of the model's encoder may have, going by the shapes of its arrays."""
    if model.encoder is None:
        return set()
    arrays = model.encoder.to_arrays().values()
    return {array.shape[1] for array in arrays if array.shape[:-1] == model.centre.shape}


def view_features(
    view: View,
    names: Collection[str],
    n_columns: int,
    widths: Collection[int],
) -> Features:
    """For each array of those `names`: itself, its change, and the change of its product with the row count.

    The last turns a mean into a sum. Each comes in all of its `_forms`.

    Args:
        n_columns: the encoded columns of a row.
        widths: from `layer_widths`.
    """
    features: Features = {}
    with np.errstate(all="ignore"):
        for name in names:
            if name not in view.after:
                continue
            after = view.after[name]
            before = view.before.get(name)
            kinds = {"value": after}
            if before is not None and before.shape == after.shape:
                kinds["change"] = before - after
                if after.size <= _SHORT:
                    kinds["change of sum"] = view.rows[0] * before - view.rows[1] * after
            for kind, array in kinds.items():
                for form, values in _forms(array, view.requests, n_columns, widths):
                    if values.any():
                        finite = np.where(np.abs(values) < _LARGEST, values, 0.0)
                        features[name, kind + form, len(values)] = finite.astype(np.float32)
    return features


def stacked(features: Sequence[Features]) -> Features:
    """A matrix for each key, with a row for each entry; zeros where one lacks the key."""
    matrices = {}
    for key in dict.fromkeys(key for entry in features for key in entry):
        zeros = np.zeros(key[2], np.float32)
        matrices[key] = np.array([entry.get(key, zeros) for entry in features])
    return matrices


def thinned(arrays: Arrays) -> Features:
    """Evenly spaced entries of each array, about `_LONGEST` in all."""
    step = 1 + sum(map(np.size, arrays.values())) // _LONGEST
    features = {}
    for name, array in arrays.items():
        values = np.nan_to_num(array.ravel()[::step], posinf=0, neginf=0)
        features[name, "value", len(values)] = values
    return features


def with_whole_history(features: Sequence[Features], views: Sequence[View]) -> Features:
    """The `stacked` features of those views, and each short change also `without_shared_noise`."""
    matrices = stacked(features)
    series = [view.series for view in views]
    return matrices | {
        (name, "change in its history", length): without_shared_noise(matrix.astype(float), series)
        for (name, form, length), matrix in matrices.items()
        if form == "change" and length <= _SHORT
    }


def _forms(
    array: Floats, requests: int, n_columns: int, widths: Collection[int]
) -> Iterator[tuple[str, Floats]]:
    """The vectors that one array gives, each with the end of its name."""
    yield "", _folded(array) / requests

    # Where an axis runs over the columns, as in sums by class, the sum for each column.
    axes = np.flatnonzero(np.equal(array.shape, n_columns))
    if array.ndim > 1 and len(axes):
        by_column = np.moveaxis(array, axes[-1], 0).reshape(n_columns, -1)
        yield " by column", by_column.sum(axis=1) / requests

    # A row x gives a dense layer's weights the gradient x δᵀ and its biases δ, so their ratio is x.
    for width in widths:
        size = (n_columns + 1) * width
        if array.ndim == 1 and len(array) >= size:
            layer = array[:size].reshape(-1, width)
            biases = layer[-1]
            ratio = layer[:-1] @ biases / (biases @ biases or 1.0)
            yield f", input of {width} units", ratio.clip(-_LARGEST_RATIO, _LARGEST_RATIO)


def _folded(array: Floats) -> Floats:
    """The array as a vector; a large one as `_SHORT` sums with random signs, so that no entry is dropped."""
    if array.size <= (_LONGEST if array.ndim > 1 else _LONGEST_VECTOR):
        return array.ravel()
    places, signs = _folding(array.size)
    return np.bincount(places, array.ravel() * signs, _SHORT).astype(float)


@lru_cache(maxsize=16)
def _folding(length: int) -> tuple[Ints, Floats]:
    random = np.random.default_rng(length)
    places = random.integers(_SHORT, size=length)
    return places, random.choice([-1.0, 1.0], length)
