"""What every attacker is taken to know: other patients from the same population."""

from dataclasses import replace

import numpy as np

from pateraser_fl import Cohort, Rows, Settings
from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.learning.determinism import draw
from pateraser_fl.learning.model import Model, standardise
from pateraser_fl.learning.scaling import local_scaling

RIDGE = 0.1
"""Keeps a covariance invertible where columns are constant or collinear."""
_CLIP = 5.0  # spreads; wider than a model's, so that outliers still stand out
_ROWS_A_COLUMN = 20  # enough to fit a linear map to an encoder
_SITE_SHARES = ((1.0,), (0.65, 0.35), (0.5, 0.3, 0.2))
_SMALLEST_SITE = 30  # patients, so that the half of them in one federation still send an update
_FEWEST_CLIENTS = 2  # many-round methods correct one client's part with the others'


class Population:
    """One of the `rows` of each known patient, and the coordinates in which the attacks work.

    Attributes:
        centre, spread: (d,) their robust scaling.
        points: (n, d) the rows in that scaling.
        covariance: (d, d) of the points, kept away from singular.
    """

    def __init__(self, rows: Rows, settings: Settings) -> None:
        self.rows = one_row_each(rows)
        self.binary = settings.schema.binary
        _, self.centre, spread = local_scaling(self.rows.features, self.binary)
        self.spread = np.where(spread > 0, spread, 1.0)
        self.points = self.standardise(self.rows.features)
        self.covariance = ridged_covariance(self.points)

    def standardise(self, features: Floats) -> Floats:
        """Encoded rows in these coordinates."""
        return standardise(features, self.centre, self.spread, _CLIP)

    def distances(self, rows: Rows) -> Floats:
        """Each row's squared Mahalanobis distance from the population's centre."""
        return squared_distances(self.standardise(rows.features), self.covariance)

    def scaling_of(self, model: Model) -> Floats:
        """(2, d) a model's centre and spread in these coordinates."""
        spread = np.minimum(model.spread / self.spread, _CLIP)
        return np.array([self.standardise(model.centre), spread])

    def metric_of(self, model: Model) -> Floats:
        """(d, d) the model's Mahalanobis matrix; with an encoder, that of the closest linear map."""
        if model.is_linear:
            return model.mahalanobis
        features = self.rows.features[: _ROWS_A_COLUMN * len(self.centre)]
        points = centred(model.standardise(features))
        mapped = centred(model.transform(features))
        matrix = np.linalg.lstsq(points, mapped)[0]
        return matrix @ matrix.T


def one_row_each(rows: Rows) -> Rows:
    """The first row of each patient."""
    return rows.take(rows.first_rows)


def centred(points: Floats) -> Floats:
    """(n, d) points less their mean."""
    return points - points.mean(axis=0)


def ridged_covariance(points: Floats) -> Floats:
    """The second moments of (n, d) centred points, plus `RIDGE` on the diagonal."""
    count, width = points.shape
    return points.T @ points / count + RIDGE * np.eye(width)


def squared_distances(points: Floats, covariance: Floats) -> Floats:
    """Each point's squared Mahalanobis distance from 0."""
    return np.einsum("nd,dn->n", points, np.linalg.solve(covariance, points.T))


def unit(vectors: Floats) -> Floats:
    """Scaled to length 1 along the last axis; zeros stay zeros."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return vectors / lengths.clip(1e-300)


def class_means(points: Floats, labels: Ints, asked: Ints) -> list[Floats]:
    """For each `asked` class, the mean of its points and that of all the others; 0 where there are none."""
    classes, places = np.unique(asked, return_inverse=True)
    member = labels == classes[:, None]
    means = []
    for side in (member, ~member):
        counts = side.sum(axis=1, keepdims=True).clip(1)
        means.append((side @ points / counts)[places])
    return means


def sample_patients(cohort: Cohort, settings: Settings, count: int) -> Rows:
    """The rows of `count` patients, chosen by hash; of all, if there are no more."""
    keys = settings.row_keys(cohort)
    lots = draw(keys, "audit")
    last_lot = np.unique(lots)[:count][-1]
    among = np.flatnonzero(lots <= last_lot)
    return Rows.ordered(**cohort.arrays, keys=keys, among=among)


def simulated_sites(
    rows: Rows,
    settings: Settings,
    patients_a_shard: float,
) -> tuple[Cohort, Settings]:
    """Those rows as a federation of their own, with no more sites or shards than the audited one has.

    Its sites are of unequal size, named "1" for the largest and so on, and keep a real site's patients
    together. The patients are numbered from 0 in the order of the rows, and nobody is held out.
    """
    total = rows.n_patients
    most_sites = 3 if min(_SITE_SHARES[-1]) * total >= _SMALLEST_SITE else 2
    shares = _SITE_SHARES[min(most_sites, len(settings.shards)) - 1]

    patient = np.cumsum(rows.first_rows) - 1
    real_sites = one_row_each(rows).sites.astype(str)
    rank = real_sites.argsort(kind="stable").argsort()
    borders = np.cumsum(shares[:-1])
    site = 1 + borders.searchsorted((rank + 0.5) / total)
    ids = patient.astype(str).astype(object)
    sites = site[patient].astype(str).astype(object)
    cohort = replace(Cohort.of_rows(settings.schema, rows), ids=ids, sites=sites)

    fewest = _FEWEST_CLIENTS if settings.method.has_rounds else 1
    wanted = max(total / patients_a_shard, fewest)
    wanted = min(wanted, sum(settings.shards.values()))
    shards = {str(number): max(int(share * wanted), 1) for number, share in enumerate(shares, 1)}
    return cohort, replace(
        settings,
        shards=shards,
        mask_levels={},
        test_share=0.0,
        validation=False,
    )
