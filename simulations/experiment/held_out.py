"""A cohort's voters and held-out patients, and how well predicted risks rank the latter."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from pateraser_fl import Cohort, Rows, Schema, Settings
from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.scoring import auroc, auroc_replicates
from simulations.experiment.intervals import mean_of


class Ranking(NamedTuple):
    """The AUROC of some risks, or with a time their concordance, and its jackknife."""

    auroc: float | None
    auroc_replicates: tuple[float | None, ...]

    @classmethod
    def of(cls, risks: Floats, rows: Rows, schema: Schema) -> "Ranking":
        """That of the rows' (q, c) risks."""
        each = [auroc(risks[:, label], rows.labels == label, rows.times) for label in schema.events]
        return cls(mean_of(each), auroc_replicates(risks, rows))


def rarest_event(labels: Ints, schema: Schema) -> int:
    """The class to count: the schema's event, or of more than two classes the rarest that has rows."""
    return min(schema.events, key=lambda label: np.count_nonzero(labels == label) or np.inf)


def split_rows(cohort: Cohort, among: Bools, settings: Settings) -> tuple[Rows, Rows]:
    """The training rows among those, and the held-out ones. Under validation, no test patient's."""
    keys = settings.row_keys(cohort)
    if settings.validation:
        among = among & replace(settings, validation=False).trains_on(keys)
    held_out = settings.held_out(keys)
    training, test = (
        Rows.ordered(**cohort.arrays, keys=keys, among=np.flatnonzero(among & part))
        for part in (~held_out, held_out)
    )
    return training, test
