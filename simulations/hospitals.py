"""A synthetic cohort: unequal hospitals with named clinical columns. No row is a real patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from pateraser_fl import Cohort, Schema
from pateraser_fl.arrays import Floats, Ints


@dataclass(frozen=True)
class Hospital:
    """One generated site.

    Attributes:
        shift: how much older and sicker its patients are than the average, in standard deviations.
        missing: the share of laboratory values that it lacks.
        prevalence: the expected share of its patients with the outcome; None leaves it to the case mix.
    """

    name: str
    patients: int
    shift: float = 0.0
    missing: float = 0.0
    prevalence: float | None = None


FIVE_HOSPITALS = (
    Hospital("university", 5200, 0.4, 0.02),
    Hospital("city", 3100, 0.1, 0.05),
    Hospital("county", 1500, -0.1, 0.10),
    Hospital("coastal", 800, 0.6, 0.08),
    Hospital("rural", 260, -0.5, 0.25),
)


class _Measurement(NamedTuple):
    """`loading` is its correlation with frailty, and `effect` the outcome's log odds for each deviation."""

    mean: float
    deviation: float
    bounds: tuple[float, float]
    loading: float
    effect: float
    is_lab: bool = False


_MEASUREMENTS = {
    "age": _Measurement(62, 13, (18, 100), 0.6, 0.7),
    "bmi": _Measurement(28, 5, (14, 55), 0.1, 0.1),
    "systolic_bp": _Measurement(134, 19, (70, 220), 0.3, 0.4),
    "heart_rate": _Measurement(78, 13, (35, 150), 0.1, 0.0),
    "temperature": _Measurement(36.9, 0.5, (34, 41), 0.0, 0.0),
    "ejection_fraction": _Measurement(54, 10, (10, 85), -0.3, -0.8, True),
    "creatinine": _Measurement(1.2, 0.3, (0.3, 3), 0.4, 0.6, True),
    "hba1c": _Measurement(6.3, 1.0, (4, 12), 0.3, 0.3, True),
    "cholesterol": _Measurement(200, 40, (80, 360), 0.0, 0.1, True),
    "sodium": _Measurement(139, 3.5, (120, 155), -0.1, 0.0, True),
    "platelets": _Measurement(250, 65, (40, 520), 0.0, 0.0, True),
}
# name: log odds of having it, loading on frailty, log odds of the outcome
_CONDITIONS = {
    "female": (0.0, 0.0, -0.1),
    "smoker": (-1.2, 0.1, 0.6),
    "prior_infarction": (-1.8, 0.7, 0.9),
}

SCHEMA = Schema.of_numbers(
    [*_MEASUREMENTS, *_CONDITIONS],
    ("no", "yes"),
    binary=_CONDITIONS,
    ranges={name: column.bounds for name, column in _MEASUREMENTS.items()},
    label="cardiac_event",
)


_BASE_LOG_ODDS = -1.6
_DRIFT = 0.2
"""How far a measurement moves between a patient's visits, in standard deviations."""


def generate_cohort(
    hospitals: Sequence[Hospital] = FIVE_HOSPITALS,
    seed: int = 0,
    *,
    prevalence: float | None = None,
    repeat_visits: float = 0.0,
    shared_patients: float = 0.0,
) -> Cohort:
    """Synthetic patients, numbered P00001 and up across the hospitals.

    Example:
        >>> len(generate_cohort([Hospital("north", 300), Hospital("south", 100, shift=0.5)]))
        400

    Args:
        hospitals: by default five unequal ones, with 10,860 patients.
        seed: the same seed gives the same rows.
        prevalence: the expected share with the outcome, over the hospitals that set none of their own.
        repeat_visits: the mean number of further rows that a patient has at their hospital.
        shared_patients: the share of patients with one more row, under the same id, at another hospital.
    """
    count = len(hospitals)
    randoms = [np.random.default_rng([seed, number]) for number in range(count)]
    features, risks = zip(*map(_measure, hospitals, randoms), strict=True)

    # Outcomes: a hospital has its own intercept, or the one that all the others share.
    free = [
        risk for hospital, risk in zip(hospitals, risks, strict=True) if hospital.prevalence is None
    ]
    common = _intercept(np.concatenate(free), prevalence) if free and prevalence else _BASE_LOG_ODDS
    labels = []
    for hospital, random, risk in zip(hospitals, randoms, risks, strict=True):
        intercept = _intercept(risk, hospital.prevalence) if hospital.prevalence else common
        labels.append(random.random(len(risk)) < expit(risk + intercept))
    home = np.repeat(np.arange(count), [hospital.patients for hospital in hospitals])
    names = np.array([hospital.name for hospital in hospitals], object)
    ids = np.array([f"P{number + 1:05d}" for number in range(len(home))], object)
    first = Cohort(
        SCHEMA,
        np.concatenate(features),
        np.concatenate(labels).astype(np.int64),
        ids,
        names[home],
    )

    # Further rows: at the patient's own hospital, and at another.
    random = np.random.default_rng([seed, count, 1])
    visits = random.poisson(repeat_visits, len(first))
    returning = np.repeat(np.arange(len(first)), visits)
    chance = shared_patients if count > 1 else 0
    travelling = np.flatnonzero(random.random(len(first)) < chance)
    hops = random.integers(1, max(count, 2), len(travelling))
    away = (home[travelling] + hops) % count
    elsewhere = replace(_revisit(first, travelling, random), sites=names[away])
    again = _revisit(first, returning, random)
    return Cohort.join([first, again, elsewhere]).with_observed_scale()


def _measure(hospital: Hospital, random: np.random.Generator) -> tuple[Floats, Floats]:
    """One row for each patient, and their log odds of the outcome without the intercept."""
    n = hospital.patients
    frailty = random.normal(hospital.shift, 1, n)
    risk = np.zeros(n)
    columns = []
    for mean, deviation, bounds, loading, effect, is_lab in _MEASUREMENTS.values():
        z = loading * frailty + np.sqrt(1 - loading**2) * random.normal(size=n)
        risk += effect * z
        values = np.clip(mean + deviation * z, *bounds).round(2)
        values[random.random(n) < (hospital.missing if is_lab else 0)] = np.nan
        columns.append(values)
    for log_odds, loading, effect in _CONDITIONS.values():
        has_it = random.random(n) < expit(log_odds + loading * frailty)
        risk += effect * has_it
        columns.append(has_it)
    return np.column_stack(columns), risk


def _intercept(risk: Floats, prevalence: float) -> float:
    from scipy.optimize import brentq

    return float(brentq(lambda intercept: expit(risk + intercept).mean() - prevalence, -100, 100))


def _revisit(cohort: Cohort, patients: Ints, random: np.random.Generator) -> Cohort:
    """Another row for each of those patients: the same outcome, and measurements that have drifted."""
    rows = cohort.take(patients)
    for values, column in zip(rows.features.T, _MEASUREMENTS.values(), strict=False):
        drift = _DRIFT * column.deviation * random.normal(size=len(rows))
        values[:] = np.clip(values + drift, *column.bounds).round(2)
    return rows
