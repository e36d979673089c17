"""What every attacker is taken to know: other patients from the same population."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.learning.hashing import draw
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import local_scaling
from pateraser_fl.methods.rounds import RoundsMethod
from pateraser_fl.settings import Settings

_WILD = 5.0
"""Spreads. The attacks clip values here, wider than a model does, so that outliers still stand out."""
_RIDGE = 0.1
"""Keeps the covariance invertible where columns are constant or collinear."""
_ROWS_A_COLUMN = 20  # enough to fit a linear map to an encoder
_SITE_SHARES = ((1.0,), (0.65, 0.35), (0.5, 0.3, 0.2))
_SMALLEST_SITE = 30  # patients, so that the half of them in one federation still send an update
_FEWEST_CLIENTS = 2  # many-round methods correct one client's part with the others'


@dataclass(frozen=True, eq=False)
class Population:
    """One row of each known patient, and the coordinates in which the attacks work.

    Attributes:
        centre, spread: (d,) their robust scaling.
        points: (n, d) the rows in that scaling.
        covariance: (d, d) of the points, kept away from singular.
    """

    rows: Rows
    binary: Bools
    centre: Floats
    spread: Floats
    points: Floats
    covariance: Floats

    @classmethod
    def of(cls, rows: Rows, settings: Settings) -> Self:
        rows = one_row_each(rows)
        _, centre, spread = local_scaling(rows.features, settings.schema.binary)
        spread = np.where(spread > 0, spread, 1.0)
        points = standardise(rows.features, centre, spread, _WILD)
        covariance = points.T @ points / len(points) + _RIDGE * np.eye(len(centre))
        return cls(rows, settings.schema.binary, centre, spread, points, covariance)

    def standardise(self, features: Floats) -> Floats:
        return standardise(features, self.centre, self.spread, _WILD)

    def scaling_of(self, model: Model) -> Floats:
        """(2, d) a model's centre and spread in these coordinates."""
        return np.array([self.standardise(model.centre), np.minimum(model.spread / self.spread, _WILD)])

    def metric_of(self, model: Model) -> Floats:
        """(d, d) the model's Mahalanobis matrix; with an encoder, that of the closest linear map."""
        if model.is_linear:
            return model.mahalanobis
        features = self.rows.features[: _ROWS_A_COLUMN * len(self.centre)]
        points, mapped = model.standardise(features), model.transform(features)
        matrix = np.linalg.lstsq(points - points.mean(axis=0), mapped - mapped.mean(axis=0))[0]
        return matrix @ matrix.T


def one_row_each(rows: Rows) -> Rows:
    return rows.take(rows.first_rows)


def squared_distances(points: Floats, covariance: Floats) -> Floats:
    """Each point's squared Mahalanobis distance from 0."""
    return np.einsum("nd,dn->n", points, np.linalg.solve(covariance, points.T))


def unit(vectors: Floats) -> Floats:
    """Scaled to length 1 along the last axis; zeros stay zeros."""
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-300)


def class_means(points: Floats, labels: Ints, asked: Ints) -> tuple[Floats, Floats]:
    """For each asked class, the mean of its points and that of all the others; 0 where there are none."""
    member = labels == np.arange(max(labels.max(), asked.max()) + 1)[:, None]
    own, rest = (side @ points / side.sum(axis=1, keepdims=True).clip(1) for side in (member, ~member))
    return own[asked], rest[asked]


def sample_patients(cohort: Cohort, settings: Settings, count: int) -> Rows:
    """The rows of `count` patients, chosen by hash; of all, if there are no more."""
    keys = settings.row_keys(cohort)
    lots = draw(keys, "audit")
    among = np.flatnonzero(lots <= np.unique(lots)[:count][-1])
    return Rows.ordered(cohort.features, cohort.labels, cohort.ids, cohort.sites, keys, among)


def simulated_sites(rows: Rows, settings: Settings, patients_a_shard: float) -> tuple[Cohort, Settings]:
    """Those rows as a federation of their own, with no more sites or shards than the audited one has.

    Its sites are of unequal size, named "1" for the largest and so on, and keep a real site's patients
    together. The patients are numbered from 0 in the order of the rows, and nobody is held out.
    """
    patient, total = np.cumsum(rows.first_rows) - 1, rows.n_patients
    fitting = [one for one in _SITE_SHARES if min(one) * total >= _SMALLEST_SITE or len(one) <= 2]
    shares = [one for one in fitting if len(one) <= len(settings.shards)][-1]
    place = np.argsort(np.argsort(one_row_each(rows).sites.astype(str), kind="stable"))
    site = np.searchsorted(np.cumsum(shares[:-1]), (place + 0.5) / total)
    names = np.array([str(number + 1) for number in range(len(shares))], object)
    cohort = Cohort(
        settings.schema, rows.features, rows.labels, patient.astype(str).astype(object), names[site[patient]]
    )
    most, iterates = sum(settings.shards.values()), isinstance(settings.method, RoundsMethod)
    wanted = max(min(most, total / patients_a_shard), min(most, _FEWEST_CLIENTS) if iterates else 1)
    shards = {name: max(int(share * wanted), 1) for name, share in zip(names, shares, strict=True)}
    return cohort, replace(settings, shards=shards, mask_levels={}, test_share=0.0, validation=False)
