"""The published model: a scaling and a matrix."""

import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pateraser_fl.arrays import Arrays, Floats

CLIP = 3.0


def standardise(features: Floats, centre: Floats, spread: Floats, clip: float = CLIP) -> Floats:
    """(x − centre) / spread, clipped to ±clip. Missing values and columns without spread become 0."""
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = features - centre
        scaled /= np.where(spread > 0, spread, np.inf)
    np.copyto(scaled, 0.0, where=np.isnan(scaled))
    return np.clip(scaled, -clip, clip, out=scaled)


@dataclass(frozen=True, eq=False)
class Model:
    """The distance between two rows is the Euclidean distance between their transforms.

    Attributes:
        matrix: (d, d) the factor M of the Mahalanobis matrix W = MMᵀ.
        centre, spread: (d,) the scaling. A column whose spread is 0 is ignored.
        clip: the bound on a standardised value; infinity for none.
        notes: what the user should know about this model, such as a fallback taken.
    """

    matrix: Floats
    centre: Floats
    spread: Floats
    clip: float = CLIP
    notes: tuple[str, ...] = ()

    def standardise(self, features: Floats) -> Floats:
        return standardise(features, self.centre, self.spread, self.clip)

    def transform(self, features: Floats) -> Floats:
        """Map (n, d) encoded rows, NaN for missing, to the learned space."""
        return self.standardise(features) @ self.matrix

    def euclidean(self) -> "Model":
        """The same scaling with the identity matrix: what learning has to beat."""
        return replace(self, matrix=np.eye(len(self.centre)), notes=())

    @property
    def mahalanobis(self) -> Floats:
        """W = MMᵀ, in standardised coordinates."""
        return self.matrix @ self.matrix.T

    def distance_to(self, other: "Model") -> float:
        """The Frobenius distance between the two trace-normalised Mahalanobis matrices."""
        mine, theirs = (w / (np.trace(w) or 1.0) for w in (self.mahalanobis, other.mahalanobis))
        return float(np.linalg.norm(mine - theirs))

    @property
    def sha256(self) -> str:
        """A digest of the model's arrays: equal digests mean equal bits."""
        digest = hashlib.sha256()
        for array in self.to_arrays().values():
            digest.update(array.astype("<f8").tobytes())
        return digest.hexdigest()

    def to_arrays(self) -> Arrays:
        named = {"matrix": self.matrix, "centre": self.centre, "spread": self.spread, "clip": self.clip}
        return {name: np.asarray(value, dtype=np.float64, order="C") for name, value in named.items()}

    @classmethod
    def from_arrays(cls, arrays: Arrays, notes: tuple[str, ...] = ()) -> Self:
        return cls(arrays["matrix"], arrays["centre"], arrays["spread"], float(arrays["clip"]), notes)
