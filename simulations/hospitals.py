"""A synthetic cohort: unequal hospitals with named clinical columns. No row is a real patient."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema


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

# name: mean, standard deviation, public range, loading on frailty, log-odds per deviation, is a lab value
_MEASUREMENTS = {
    "age": (62, 13, (18, 100), 0.6, 0.7, False),
    "bmi": (28, 5, (14, 55), 0.1, 0.1, False),
    "systolic_bp": (134, 19, (70, 220), 0.3, 0.4, False),
    "heart_rate": (78, 13, (35, 150), 0.1, 0.0, False),
    "temperature": (36.9, 0.5, (34, 41), 0.0, 0.0, False),
    "ejection_fraction": (54, 10, (10, 85), -0.3, -0.8, True),
    "creatinine": (1.2, 0.3, (0.3, 3), 0.4, 0.6, True),
    "hba1c": (6.3, 1.0, (4, 12), 0.3, 0.3, True),
    "cholesterol": (200, 40, (80, 360), 0.0, 0.1, True),
    "sodium": (139, 3.5, (120, 155), -0.1, 0.0, True),
    "platelets": (250, 65, (40, 520), 0.0, 0.0, True),
}
# name: log-odds of having it, loading on frailty, log-odds of the outcome
_CONDITIONS = {"female": (0.0, 0.0, -0.1), "smoker": (-1.2, 0.1, 0.6), "prior_infarction": (-1.8, 0.7, 0.9)}

SCHEMA = Schema.of_numbers(
    [*_MEASUREMENTS, *_CONDITIONS],
    ("no", "yes"),
    binary=_CONDITIONS,
    ranges={name: spec[2] for name, spec in _MEASUREMENTS.items()},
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

    Args:
        prevalence: the expected share with the outcome, over the hospitals that set none of their own.
        repeat_visits: the mean number of further rows that a patient has at their hospital.
        shared_patients: the share of patients with one more row, under the same id, at another hospital.
    """
    randoms = [np.random.default_rng([seed, number]) for number in range(len(hospitals))]
    drawn = [_measure(hospital, random) for hospital, random in zip(hospitals, randoms, strict=True)]
    free = [risk for hospital, (_, risk) in zip(hospitals, drawn, strict=True) if hospital.prevalence is None]
    common = _intercept(np.concatenate(free), prevalence) if free and prevalence else _BASE_LOG_ODDS
    labels = [
        random.random(len(risk))
        < expit(risk + (_intercept(risk, one.prevalence) if one.prevalence else common))
        for one, random, (_, risk) in zip(hospitals, randoms, drawn, strict=True)
    ]
    home = np.repeat(np.arange(len(hospitals)), [hospital.patients for hospital in hospitals])
    names = np.array([hospital.name for hospital in hospitals], object)
    ids = np.array([f"P{number:05d}" for number in range(1, len(home) + 1)], object)
    features = np.concatenate([features for features, _ in drawn])
    first = Cohort(SCHEMA, features, np.concatenate(labels).astype(np.int64), ids, names[home])

    random = np.random.default_rng([seed, len(hospitals), 1])
    again = np.repeat(np.arange(len(first)), random.poisson(repeat_visits, len(first)))
    travel = np.flatnonzero(random.random(len(first)) < shared_patients * (len(hospitals) > 1))
    away = (home[travel] + random.integers(1, max(len(hospitals), 2), len(travel))) % len(hospitals)
    elsewhere = replace(_revisit(first, travel, random), sites=names[away])
    return Cohort.join([first, _revisit(first, again, random), elsewhere]).with_observed_scale()


def _measure(hospital: Hospital, random: np.random.Generator) -> tuple[Floats, Floats]:
    """One row for each patient, and their log-odds of the outcome without the intercept."""
    n = hospital.patients
    frailty, risk, columns = random.normal(hospital.shift, 1, n), np.zeros(n), []
    for mean, deviation, bounds, loading, effect, is_lab in _MEASUREMENTS.values():
        z = loading * frailty + np.sqrt(1 - loading**2) * random.normal(size=n)
        risk += effect * z
        values = np.clip(mean + deviation * z, *bounds).round(2)
        columns.append(np.where(random.random(n) < hospital.missing * is_lab, np.nan, values))
    for odds, loading, effect in _CONDITIONS.values():
        columns.append((random.random(n) < expit(odds + loading * frailty)).astype(float))
        risk += effect * columns[-1]
    return np.column_stack(columns), risk


def _intercept(risk: Floats, prevalence: float) -> float:
    from scipy.optimize import brentq

    return float(brentq(lambda intercept: expit(risk + intercept).mean() - prevalence, -100, 100))


def _revisit(cohort: Cohort, patients: Ints, random: np.random.Generator) -> Cohort:
    """Another row for each of those patients: the same outcome, and measurements that have drifted."""
    rows = cohort.take(patients)
    for column, (_, deviation, bounds, *_) in enumerate(_MEASUREMENTS.values()):
        drifted = rows.features[:, column] + _DRIFT * deviation * random.normal(size=len(rows))
        rows.features[:, column] = np.clip(drifted, *bounds).round(2)
    return rows
