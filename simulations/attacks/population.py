"""What every attacker is taken to know: other patients from the same population."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, repeated
from pateraser_fl.data.cohort import ONLY_SITE, Cohort
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import local_scaling
from pateraser_fl.settings import Settings

_WILD = 5.0
_RIDGE = 0.1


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


def one_row_each(rows: Rows) -> Rows:
    return rows.take(rows.first_rows)


def squared_distances(points: Floats, covariance: Floats) -> Floats:
    """Each point's squared Mahalanobis distance from 0."""
    return np.einsum("nd,dn->n", points, np.linalg.solve(covariance, points.T))


def class_means(points: Floats, labels: Ints, asked: Ints) -> tuple[Floats, Floats]:
    """For each asked class, the mean of its points and that of all the others; 0 where there are none."""
    member = labels == np.arange(max(labels.max(), asked.max()) + 1)[:, None]
    own, rest = (side @ points / side.sum(axis=1, keepdims=True).clip(1) for side in (member, ~member))
    return own[asked], rest[asked]


def at_one_site(rows: Rows, settings: Settings, patients_a_shard: float) -> tuple[Cohort, Settings]:
    """Those rows as a federation of their own, with no more shards than the audited one has.

    The patients are numbered from 0 in the order of the rows, and nobody is held out.
    """
    ids = (np.cumsum(rows.first_rows) - 1).astype(str).astype(object)
    cohort = Cohort(settings.schema, rows.features, rows.labels, ids, repeated(ONLY_SITE, len(rows)))
    shards = max(min(sum(settings.shards.values()), int(rows.n_patients / patients_a_shard)), 1)
    return cohort, replace(settings, shards={ONLY_SITE: shards}, test_share=0.0, validation=False)
