"""Sets of features that the regression tries, made from the shapes of a view's arrays alone."""

from collections.abc import Collection, Hashable, Iterator, Sequence
from functools import lru_cache
from typing import TypeAlias

import numpy as np

from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.learning.model import Model
from simulations.attacks.views import View
from simulations.attacks.wiener import runs_of

Key: TypeAlias = tuple[str, str, int]
"""An array's name, what was made of it, and the length of the result."""
Features: TypeAlias = dict[Key, Floats]

_LONGEST = 4096  # a larger matrix is folded to `_SHORT`, to bound the time and the memory
_LONGEST_VECTOR = 32768  # more, since a vector has no axes by which to sum it
_SHORT = 1024  # more than there are shadow erasures, so a regression loses little by the folding
_LARGEST = 1e30  # within single precision, in which features are kept
_WILD_RATIO = 10.0  # where a first layer's biases hardly moved, the ratio to them means nothing
_SHORTEST_SERIES = 8  # fewer rounds say too little about how their noise is related
_CHANCE = 4.0  # standard errors within which a correlation between rounds is taken to be none
_LEAST_VARIANCE = 0.01  # keeps the estimated correlations invertible


def layer_widths(model: Model) -> set[int]:
    """The widths that a first layer of the model's encoder may have, going by the shapes of its arrays."""
    arrays = {} if model.encoder is None else model.encoder.to_arrays()
    return {one.shape[1] for one in arrays.values() if one.ndim == 2 and len(one) == len(model.centre)}


def view_features(view: View, n_columns: int, widths: Collection[int]) -> Features:
    """For each array, per request: itself, its change, and the change of its product with the row count.

    The last turns a mean into a sum. Each also comes summed to one number a column where an axis has that
    length, as sums by class do.
    """
    features: Features = {}
    with np.errstate(all="ignore"):
        for name, after in view.after.items():
            kinds = {"value": after}
            if (before := view.before.get(name)) is not None and before.shape == after.shape:
                kinds["change"] = before - after
                if after.size <= _SHORT:
                    kinds["change of sum"] = view.rows[0] * before - view.rows[1] * after
            for kind, array in kinds.items():
                forms = {kind: _folded(array) / view.requests}
                for axis in np.flatnonzero(np.equal(array.shape, n_columns))[-1:] if array.ndim > 1 else ():
                    by_column = np.moveaxis(array, axis, 0).reshape(n_columns, -1).sum(axis=1)
                    forms[f"{kind} by column"] = by_column / view.requests
                forms |= {f"{kind}, {title}": one for title, one in _layer_inputs(array, n_columns, widths)}
                for form, values in forms.items():
                    if values.any():
                        finite = np.where(np.abs(values) < _LARGEST, values, 0.0)
                        features[name, form, len(values)] = finite.astype(np.float32)
    return features


def stacked(features: Sequence[Features]) -> Features:
    """A matrix for each key, with a row for each entry; zeros where one lacks the key."""
    keys = dict.fromkeys(key for one in features for key in one)
    return {key: np.array([one.get(key, np.zeros(key[2], np.float32)) for one in features]) for key in keys}


def thinned(arrays: Arrays) -> Features:
    """Evenly spaced entries of each array, about `_LONGEST` in all."""
    step = 1 + sum(array.size for array in arrays.values()) // _LONGEST
    kept = {name: np.nan_to_num(array.ravel()[::step], posinf=0, neginf=0) for name, array in arrays.items()}
    return {(name, "value", len(values)): values for name, values in kept.items()}


def without_shared_noise(changes: Floats, series: Sequence[Hashable]) -> Floats:
    """Each of the (rounds, m) changes, less what all earlier and later ones of its series predict of it.

    Different patients are independent, so whatever other rounds predict is noise. Its covariance over time
    is estimated from all m columns, and the result is the best linear estimate under that covariance.
    """
    from scipy.linalg import toeplitz

    runs = runs_of(series)
    longest, mean, spread = max(map(len, runs), default=0), changes.mean(axis=0), changes.std(axis=0)
    if longest < _SHORTEST_SERIES or not spread.any():
        return changes
    scaled = (changes - mean) / np.where(spread > 0, spread, np.inf)
    spectra = (np.fft.rfft(scaled[run], 2 * longest, axis=0) for run in runs)
    lags = np.fft.irfft(sum(np.square(np.abs(one)).sum(axis=1) for one in spectra))[:longest]
    correlations, result = lags / lags[0], np.empty(changes.shape)
    correlations[np.abs(correlations) < _CHANCE / np.sqrt(lags[0])] = 0.0
    for run in runs:
        values, vectors = np.linalg.eigh(toeplitz(correlations[: len(run)]))
        precision = vectors / values.clip(_LEAST_VARIANCE) @ vectors.T
        result[run] = mean + precision @ (changes[run] - mean) / np.diag(precision)[:, None]
    return result


def with_whole_history(matrices: Features, series: Sequence[Hashable]) -> Features:
    """The matrices, and each short change also `without_shared_noise`."""
    return matrices | {
        (name, "change in its history", length): without_shared_noise(matrix.astype(np.float64), series)
        for (name, form, length), matrix in matrices.items()
        if form == "change" and length <= _SHORT
    }


def _layer_inputs(array: Floats, n_columns: int, widths: Collection[int]) -> Iterator[tuple[str, Floats]]:
    """The row whose gradient this would be, if the array began with a dense layer's weights and biases.

    One row x gives the weights the gradient x δᵀ and the biases δ, so their ratio is x.
    """
    for width in widths:
        if array.ndim == 1 and len(array) >= (n_columns + 1) * width:
            layer = array[: (n_columns + 1) * width].reshape(-1, width)
            ratio = layer[:-1] @ layer[-1] / (layer[-1] @ layer[-1] or 1.0)
            yield f"input of {width} units", ratio.clip(-_WILD_RATIO, _WILD_RATIO)


def _folded(array: Floats) -> Floats:
    """The array as a vector; a large one as `_SHORT` sums with random signs, so that no entry is dropped."""
    if len(values := array.ravel()) <= (_LONGEST if array.ndim > 1 else _LONGEST_VECTOR):
        return values
    places, signs = _folding(len(values))
    return np.bincount(places, values * signs, _SHORT).astype(np.float64)


@lru_cache(maxsize=16)
def _folding(length: int) -> tuple[np.ndarray, Floats]:
    random = np.random.default_rng(length)
    return random.integers(_SHORT, size=length), random.choice([-1.0, 1.0], length)
