"""A cohort's voters and held-out patients, and how well predicted risks rank the latter."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl import Cohort, Model, Rows, Schema, Settings
from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.prediction import predict_risks
from pateraser_fl.scoring import auroc_replicates, mean_auroc

FEWEST_DESCRIBED = 5
"""A share or a condition that describes fewer patients is close to their rows, and is not shown."""


@dataclass(frozen=True)
class Ranking:
    """The AUROC of some risks, or with a time their concordance, and its jackknife."""

    auroc: float | None
    auroc_replicates: tuple[float | None, ...]


def ranking(risks: Floats, rows: Rows) -> Ranking:
    """That of the rows' (q, c) risks."""
    return Ranking(mean_auroc(risks, rows), auroc_replicates(risks, rows))


def held_out_risks(
    model: Model, voters: Rows, queries: Rows, schema: Schema, horizon: float | None = None
) -> Floats:
    """The (q, c) risks of those rows."""
    return predict_risks(model, voters, queries.features, schema, horizon).probabilities


def rarest_event(labels: Ints, schema: Schema) -> int:
    """The class to count: the schema's event, or of more than two classes the rarest that has rows."""
    return min(schema.events, key=lambda label: np.count_nonzero(labels == label) or np.inf)


def split_rows(cohort: Cohort, among: Bools, settings: Settings) -> tuple[Rows, Rows]:
    """The training rows among those, and the held-out ones. Under validation, no test patient's."""
    keys = settings.row_keys(cohort)
    training, test = (
        Rows.ordered(**cohort.arrays, keys=keys, among=np.flatnonzero(among & part))
        for part in (settings.trains_on(keys), settings.scores_on(keys))
    )
    return training, test
