"""Summaries by which groups of rows, such as sites, are compared: from masked updates, or from the rows."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.model import CLIP, standardise
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.scaling import Scale, local_scaling
from pateraser_fl.learning.survival import follow_up_counts, rows_at_risk
from pateraser_fl.learning.update import Updates
from pateraser_fl.methods.exact.local import Bounds, Sums, between_scatter, recovered_sums

_COX_STEPS = 50
_DOUBT = 3.0
"""A masked variance is moved towards that of the scale by this many deviations of its noise."""
_LEAST_MEAN_SQUARE = 0.25
"""A missing value stands at the scale's centre, so a column that hardly leaves it may just be missing."""


class Profiles(NamedTuple):
    """Summaries of k groups with d columns, c classes and c′ contrasts. Without a mask, the noises are 0.

    Attributes:
        class_counts: (k, c). With times, their ratio tells observed against expected events, whatever the
            follow-up: rows give those two numbers, and an update the schema's shares, moved by their gap.
        observed, centre, spread: (k, d) each column's count of values, and their centre and spread.
        differences: (k, c′, d) each class's standardised mean less that of the rest.
        precision: (k, c′) n₀n₁/n, by which the covariance of a row exceeds that of a difference.
        within: (k, d, d) the covariance within the classes.
        count_noise: (k,) the deviation of the mask in a class count.
        centre_noise: (k, d) the same in `centre`.
        difference_noise: (k, c′) the same in each entry of `differences`.
    """

    class_counts: Floats
    observed: Floats
    centre: Floats
    spread: Floats
    differences: Floats
    precision: Floats
    within: Floats
    count_noise: Floats
    centre_noise: Floats
    difference_noise: Floats

    def take(self, which: Bools) -> "Profiles":
        return Profiles(*(part[which] for part in self))

    @classmethod
    def of_updates(cls, updates: Updates, group_of: Ints, bounds: Bounds, scale: Scale) -> Self:
        """Pool the masked updates of each group. `group_of` numbers each update's group, from 0."""

        def total(values: Floats) -> Floats:
            sums = np.zeros((group_of.max() + 1, *values.shape[1:]))
            np.add.at(sums, group_of, values)
            return sums

        plain = slice(len(scale.centre))
        sums = Sums(*map(total, recovered_sums(updates, bounds)))
        level = np.sqrt(total(np.square(updates.mask)))[:, None]
        noise = bounds.noise
        class_counts = total(updates.class_counts).clip(0)
        patients = np.maximum(sums.patients, 1)[:, None]

        mean = sums.columns[:, plain] / patients
        second = sums.products[:, plain, plain] / patients[:, :, None]
        covariance = second - mean[:, :, None] * mean[:, None, :]
        variance_noise = level * np.hypot(noise.products, 2 * mean * noise.columns) / patients
        doubt = _DOUBT * variance_noise
        variance = covariance.diagonal(axis1=1, axis2=2)
        variance = np.maximum(variance + np.clip(1 - variance, -doubt, doubt), variance_noise)
        mean_square = second.diagonal(axis1=1, axis2=2)

        # Clipping hides how far a column strays from the scale; this undoes it roughly.
        units = scale.spread / np.sqrt(1 - (mean_square / CLIP**2).clip(0, 0.9))
        all_vote = total((~updates.votes).astype(np.float64))[:, None] == 0
        precision = _precision(class_counts)[:, bounds.contrasts] * all_vote
        divisor = np.maximum(precision, 0.5)
        cross = sums.cross[:, plain] - mean[:, :, None] * sums.outcomes[:, None, :]
        return cls(
            class_counts=class_counts,
            observed=patients * (mean_square > _LEAST_MEAN_SQUARE),
            centre=scale.centre + units * mean,
            spread=units * np.sqrt(variance),
            differences=cross.mT / divisor[:, :, None],
            precision=precision,
            within=covariance - between_scatter(cross, divisor) / patients[:, :, None],
            count_noise=level[:, 0] * noise.outcomes,
            centre_noise=units * level * np.hypot(noise.columns, mean * noise.patients) / patients,
            difference_noise=level * noise.cross / divisor,
        )

    @classmethod
    def of_rows(cls, groups: Sequence[Cohort | Rows], schema: Schema) -> Self:
        """From each group's rows, each in its own scale. A patient's rows weigh as much as one."""
        n_classes = len(schema.classes)
        contrasts = slice(1 if n_classes == 2 else 0, None)
        each = []
        weights = [n_patients(rows) / len(rows) for rows in groups]
        for rows, weight in zip(groups, weights, strict=True):
            summary = local_scaling(rows.features, schema.binary)
            summary = summary._replace(observed=summary.observed * weight)
            points = standardise(rows.features, summary.centre, summary.spread)
            members = np.eye(n_classes)[rows.labels]
            counts = members.sum(axis=0)
            sums = members.T @ points
            means = sums / np.maximum(counts, 1)[:, None]
            rest = (sums.sum(axis=0) - sums) / np.maximum(len(rows) - counts, 1)[:, None]
            points -= means[rows.labels]
            counts *= weight
            precision = _precision(counts)[contrasts]
            within = points.T @ points / len(rows)
            no_noise = 0.0, np.zeros(len(within)), np.zeros(len(precision))
            each.append((counts, *summary, (means - rest)[contrasts], precision, within, *no_noise))
        profiles = cls(*map(np.array, zip(*each, strict=True)))
        if schema.time:
            profiles.class_counts[:, 0] = _expected_events(groups) * weights
        return profiles


def n_patients(rows: Cohort | Rows) -> int:
    """Of one site's rows. A patient's visits are no independent evidence."""
    return len(set(rows.ids))


def _expected_events(groups: Sequence[Any]) -> Floats:
    """(k,) each group's events under the baseline of a Cox model whose one factor is the group."""
    counts = np.array([follow_up_counts(rows.times, rows.labels) for rows in groups])
    events = counts[:, 1]
    at_risk = np.array(list(map(rows_at_risk, counts)))
    hazard_ratios = np.ones(len(groups))
    for _ in range(_COX_STEPS):
        expected: Floats = at_risk @ (events.sum(axis=0) / (hazard_ratios @ at_risk + 1e-9))
        hazard_ratios = (events.sum(axis=1) + 0.5) / (expected + 0.5)
    return expected


def _precision(class_counts: Floats) -> Floats:
    rows = np.maximum(class_counts.sum(axis=-1, keepdims=True), 1)
    return class_counts * (rows - class_counts) / rows
