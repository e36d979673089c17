"""The published model: a scaling, an optional encoder and a matrix."""

import hashlib
import inspect
import json
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from pateraser_fl.arrays import Arrays, Floats, shapes_of
from pateraser_fl.errors import InputError, UnsupportedError
from pateraser_fl.learning.encoder import Encoder, encoder_class

CLIP = 3.0
"""Standardised values end here, so that one mistyped measurement cannot decide a distance."""

_KIND = "encoder:"
_ENCODED = "encoder."
"""Among a model's arrays, an empty one is named after the encoder's kind, and its own get a prefix."""


def standardise(
    features: Floats,
    centre: Floats,
    spread: Floats,
    clip: float = CLIP,
    *,
    keep_missing: bool = False,
) -> Floats:
    """(x − centre) / spread, clipped to ±clip. Columns without spread become 0, as do missing values."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = features - centre
        scaled /= np.where(spread > 0, spread, np.inf)
    np.copyto(scaled, 0.0, where=np.isnan(scaled))
    if keep_missing:
        np.copyto(scaled, np.nan, where=np.isnan(features))
    return np.clip(scaled, -clip, clip, out=scaled)


@dataclass(frozen=True, eq=False)
class Model:
    """A scaling, an optional `Encoder` and a matrix, applied in that order.

    The distance between two rows is the Euclidean distance between their transforms. To learn anything but
    a matrix, give the model an encoder: a subclass with behaviour of its own is refused.

    Attributes:
        matrix: (m, k) for the m columns that the encoder gives. Without an encoder m is d, and this is the
            factor M of the Mahalanobis matrix W = MMᵀ.
        centre, spread: (d,) the scaling. A column whose spread is 0 is ignored.
        clip: the bound on a standardised value; infinity for none.
        notes: what the user should know about this model, such as a fallback taken.
        encoder: the nonlinear step, if any.

    Example:
        >>> model = Model(np.eye(2), centre=np.array([60.0, 0.5]), spread=np.array([10.0, 0.5]))
        >>> model.transform(np.array([[80.0, np.nan]])).tolist()
        [[2.0, 0.0]]
    """

    matrix: Floats
    centre: Floats
    spread: Floats
    clip: float = CLIP
    notes: tuple[str, ...] = ()
    encoder: Encoder | None = field(default=None, kw_only=True)

    @property
    def is_linear(self) -> bool:
        """Whether there is no encoder, so that one Mahalanobis matrix describes the distance."""
        return self.encoder is None

    def standardise(self, features: Floats) -> Floats:
        """Apply the scaling alone to (n, d) rows."""
        return standardise(features, self.centre, self.spread, self.clip)

    def encode(self, features: Floats) -> Floats:
        """Apply the scaling and the encoder, if any: the (n, m) columns that the matrix takes."""
        if self.encoder is None:
            return self.standardise(features)
        sees_missing = self.encoder.sees_missing
        points = standardise(
            features, self.centre, self.spread, self.clip, keep_missing=sees_missing
        )
        return self.encoder.transform(points)

    def transform(self, features: Floats) -> Floats:
        """Map (n, d) encoded rows, NaN for missing, to the learned space."""
        points = self.encode(features)
        return points @ self.matrix if len(self.matrix) else points

    def euclidean(self) -> "Model":
        """The same scaling with no encoder and the identity matrix: what learning has to beat."""
        return Model(np.eye(len(self.centre)), self.centre, self.spread, self.clip)

    def scaling_only(self) -> "Model":
        """`euclidean` for scoring: its matrix is empty, since that of images would take gigabytes."""
        return Model(np.eye(0), self.centre, self.spread, self.clip)

    @property
    def mahalanobis(self) -> Floats:
        """W = MMᵀ, in standardised coordinates. Only a linear model has one."""
        if not self.is_linear:
            raise UnsupportedError(
                "A model with an encoder has no Mahalanobis matrix; use its transform."
            )
        return self.matrix @ self.matrix.T

    def distance_to(self, other: "Model") -> float:
        """How far apart two models are.

        For linear ones, the Frobenius distance between the trace-normalised Mahalanobis matrices. Otherwise
        the relative distances of the scalings and of the learned arrays, added in quadrature; arrays that
        do not match in name or shape are at distance 1.
        """
        if self.is_linear and other.is_linear:
            mine = _unit_trace(self.mahalanobis)
            theirs = _unit_trace(other.mahalanobis)
            return float(np.linalg.norm(mine - theirs))
        first = self.to_arrays()
        second = other.to_arrays()
        if shapes_of(first) != shapes_of(second):
            return 1.0
        assert self.encoder is not None
        described = [_ENCODED + name for name in self.encoder.descriptive]
        learned = [name for name in first if name not in ("centre", "spread", "clip", *described)]
        gaps = []
        for names in (["centre", "spread"], learned):
            mine = np.concatenate([first[name].ravel() for name in names])
            theirs = np.concatenate([second[name].ravel() for name in names])
            size = max(np.linalg.norm(mine), np.linalg.norm(theirs)) or 1.0
            gaps.append(np.linalg.norm(mine - theirs) / size)
        return float(np.hypot(gaps[0], gaps[1]))

    @property
    def sha256(self) -> str:
        """A digest of all the model's arrays: equal digests mean equal bits."""
        digest = hashlib.sha256()
        arrays = self.to_arrays()
        if not self.is_linear:
            digest.update(json.dumps(shapes_of(arrays)).encode())
        for array in arrays.values():
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    def to_arrays(self) -> Arrays:
        """The model as float64 arrays by name: its form in a digest, a file, a store and a message."""
        named = {
            "matrix": self.matrix,
            "centre": self.centre,
            "spread": self.spread,
            "clip": self.clip,
        }
        if self.encoder is not None:
            named[_KIND + self.encoder.kind] = np.empty(0)
            for name, array in sorted(self.encoder.to_arrays().items()):
                named[_ENCODED + name] = array
        return {
            name: np.asarray(value, dtype=np.float64, order="C") for name, value in named.items()
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays, notes: tuple[str, ...] = ()) -> Self:
        """The inverse of `to_arrays`. Arrays of other names are passed over."""
        encoder = None
        for kind in _under(_KIND, arrays):
            encoder = encoder_class(kind).from_arrays(_under(_ENCODED, arrays))
        scaling = arrays["centre"], arrays["spread"], float(arrays["clip"])
        return cls(arrays["matrix"], *scaling, notes, encoder=encoder)


def is_finite(model: Model) -> bool:
    """Whether every learned value is a finite number."""
    arrays = model.to_arrays()
    del arrays["clip"]
    return all(np.isfinite(array).all() for array in arrays.values())


def declared(model: Model) -> Model:
    """The model as its arrays describe it, or `InputError` if it is more than that.

    State outside the arrays would escape the digest, and so pass for erased.
    """
    if not isinstance(model, Model):
        raise InputError(f"A method must give a pateraser_fl.Model, got {type(model).__name__}.")
    if type(model) is not Model or vars(model).keys() != Model.__dataclass_fields__.keys():
        for name in ("transform", "encode", "standardise", "to_arrays", "sha256", "distance_to"):
            if inspect.getattr_static(model, name) is not vars(Model)[name]:
                raise InputError(
                    f"Model {type(model).__name__} has its own {name}, whose state would escape the check "
                    "against retraining; put that state in a pateraser_fl.Encoder of a plain Model."
                )
    if model.encoder is None:
        return model
    advice = "make it a pateraser_fl.Encoder dataclass whose fields are arrays and hold all that it learned."
    name = type(model.encoder).__name__
    # Rebuilt from its arrays, the encoder must give the same points for some arbitrary rows.
    arbitrary = np.cos(np.arange(8 * len(model.centre)) ** 2).reshape(8, -1)
    probe = model.centre + model.spread * arbitrary
    probe[0] = np.nan
    try:
        rebuilt = Model.from_arrays(deepcopy(model.to_arrays()), model.notes)
        points = rebuilt.transform(probe)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Encoder {name} does not run from its arrays ({error}); {advice}"
        ) from None
    # The tolerance is for an encoder that was built from single-precision arrays.
    if not np.allclose(points, model.transform(probe), rtol=1e-5, atol=1e-6, equal_nan=True):
        raise InputError(f"Encoder {name} depends on state outside its arrays; {advice}")
    return rebuilt


def _unit_trace(matrix: Floats) -> Floats:
    return matrix / (np.trace(matrix) or 1.0)


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {
        name.removeprefix(prefix): array
        for name, array in arrays.items()
        if name.startswith(prefix)
    }
