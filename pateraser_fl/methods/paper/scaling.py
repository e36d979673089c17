"""The scalers that the paper may have used, since it names none."""

from typing import Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.model import CLIP, Model
from pateraser_fl.learning.scaling import Summary, local_scaling, pooled_scaling
from pateraser_fl.learning.shard import Task

Scaling: TypeAlias = Literal["standard", "minmax", "robust", "none"]

_UNCLIPPED = 1e30
"""No measurement reaches this bound. It keeps Adam's fourth powers of a wild value finite."""


def clip_of(scaling: Scaling) -> float:
    """The bound on a standardised value under that scaler."""
    return CLIP if scaling == "robust" else _UNCLIPPED


def fit_scaler(features: Floats, binary: Bools, scaling: Scaling) -> Summary:
    """Summarise (n, d) rows, NaN for missing. A constant or empty column has spread 0.

    The centre and spread are the mean and standard deviation (`standard`), the middle and width of the
    range (`minmax`), the same within the 2.5% tails (`robust`), or the mean and 1 (`none`).
    """
    if scaling == "robust" or not len(features):
        return local_scaling(features, binary)
    values = np.array(features.T, order="C")
    missing = np.isnan(features.T)
    observed = len(features) - np.count_nonzero(missing, axis=1).astype(np.float64)
    np.clip(values, -1e100, 1e100, out=values)  # so that squares are finite
    least = np.nan_to_num(np.fmin.reduce(values, axis=1))
    most = np.nan_to_num(np.fmax.reduce(values, axis=1))
    if scaling == "minmax":
        return Summary(observed, (least + most) / 2, most - least)
    np.copyto(values, 0.0, where=missing)
    centre = np.clip(values.sum(axis=1) / observed.clip(1), least, most)
    if scaling == "none":
        return Summary(observed, centre, (least < most).astype(np.float64))
    values -= centre[:, None]
    np.copyto(values, 0.0, where=missing)
    variance = np.einsum("dn,dn->d", values, values) / observed.clip(1)
    return Summary(observed, centre, np.sqrt(variance))


def scaling_only(task: Task, centre: Floats, spread: Floats, clip: float) -> Model:
    """The identity with that scaling, and a note that names the ignored columns."""
    if not spread.any():
        raise TrainingError("Every column is constant or empty; choose columns that vary.")
    ignored = ", ".join(task.names[at] for at in np.flatnonzero(spread == 0))
    notes = (f"Ignored because they are constant or empty: {ignored}.",) if ignored else ()
    return Model(np.eye(task.n_columns), centre, spread, clip, notes)


def pool_scalers(shards: Summary, binary: Bools, scaling: Scaling) -> tuple[Floats, Floats]:
    """One centre and spread from k shards' (k, d) summaries: those of all their rows, `robust` aside."""
    if scaling == "robust":
        return pooled_scaling(*shards, binary)
    reach = shards.spread / 2
    centres = np.where(shards.observed > 0, shards.centre, np.nan)
    least = np.nan_to_num(np.fmin.reduce(centres - reach))
    most = np.nan_to_num(np.fmax.reduce(centres + reach))
    if scaling == "minmax":
        return (least + most) / 2, most - least
    shares = shards.observed / shards.observed.sum(axis=0).clip(1)
    centre = np.clip((shares * shards.centre).sum(axis=0), least, most)
    if scaling == "none":
        return centre, (least < most).astype(np.float64)
    variances = shards.spread**2 + (shards.centre - centre) ** 2
    return centre, np.sqrt((shares * variances).sum(axis=0))
