"""Bad data: what a site's mistake does to the rows that it sends."""

from dataclasses import replace

import numpy as np

from pateraser_fl import Cohort, InputError
from pateraser_fl.arrays import Ints, Keys
from pateraser_fl.learning.determinism import draw, draw_below
from pateraser_fl.learning.scaling import local_scaling
from simulations.cohorts.conditions import find_column
from simulations.scenarios.scenario import Event


def spoiled(
    cohort: Cohort,
    rows: Ints,
    keys: Keys,
    event: Event,
) -> Cohort:
    """A copy of the cohort with the event's fault in those rows, whose patients have those keys."""
    if event.fault == "flipped-labels":
        labels = cohort.labels.copy()
        n_classes = len(cohort.schema.classes)
        labels[rows] += 1 + draw_below(keys, "wrong label", n_classes - 1)
        labels %= n_classes
        return replace(cohort, labels=labels)
    features = cohort.features.copy()
    columns = _number_columns(cohort, event)
    binary = np.zeros(len(columns), bool)
    _, _, spread = local_scaling(features[:, columns], binary)
    for column, deviation in zip(columns, spread, strict=True):
        if event.fault == "wrong-units":
            features[rows, column] *= event.factor
        else:
            direction = np.sign(draw(keys, f"side {column}") - 0.5)
            features[rows, column] += event.factor * deviation * direction
    return replace(cohort, features=features)


def outlier_order(cohort: Cohort, keys: Keys) -> Ints:
    """The rows, those farthest from the typical one first, in standard deviations without clipping."""
    by_key = np.argsort(keys, kind="stable")  # the sums must not depend on the order of the input
    _, centre, spread = local_scaling(cohort.features[by_key], cohort.schema.binary)
    with np.errstate(over="ignore"):
        scaled = (cohort.features - centre) / np.where(spread > 0, spread, np.inf)
        distances = np.nansum(np.square(scaled), axis=1)
    return np.lexsort((keys, -distances))


def _number_columns(cohort: Cohort, event: Event) -> list[int]:
    schema = cohort.schema
    positions = {}
    for name in event.columns:
        try:
            column, positions[column.name] = find_column(schema, name)
        except InputError as error:
            event.refuse("columns", str(error))
        if column.kind != "number":
            event.refuse(
                "columns", f"names {name!r}, which is no measurement; name columns of numbers."
            )
    chosen = list(positions.values()) or np.flatnonzero(~schema.binary).tolist()
    if not chosen:
        event.refuse("fault", "needs a column of numbers, and there is none; use 'flipped-labels'.")
    return chosen
