"""A synthetic cohort: unequal hospitals with named clinical columns. No row is a real patient."""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.schema import Schema


@dataclass(frozen=True)
class Hospital:
    """One generated site.

    Attributes:
        shift: how much older and sicker its patients are than the average, in standard deviations.
        missing: the share of laboratory values that it lacks.
    """

    name: str
    patients: int
    shift: float = 0.0
    missing: float = 0.0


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


def generate_cohort(hospitals: tuple[Hospital, ...] = FIVE_HOSPITALS, seed: int = 0) -> Cohort:
    """Synthetic patients, numbered P00001 and up across the hospitals."""
    parts, first = [], 1
    for number, hospital in enumerate(hospitals):
        parts.append(_generate(hospital, np.random.default_rng([seed, number]), first))
        first += hospital.patients
    return Cohort.join(parts)


def _generate(hospital: Hospital, random: np.random.Generator, first_id: int) -> Cohort:
    n = hospital.patients
    frailty, risk, columns = random.normal(hospital.shift, 1, n), np.full(n, -1.6), []
    for mean, deviation, bounds, loading, effect, is_lab in _MEASUREMENTS.values():
        z = loading * frailty + np.sqrt(1 - loading**2) * random.normal(size=n)
        risk += effect * z
        values = np.clip(mean + deviation * z, *bounds).round(2)
        columns.append(np.where(random.random(n) < hospital.missing * is_lab, np.nan, values))
    for odds, loading, effect in _CONDITIONS.values():
        columns.append((random.random(n) < expit(odds + loading * frailty)).astype(float))
        risk += effect * columns[-1]
    ids = np.array([f"P{number:05d}" for number in range(first_id, first_id + n)], object)
    labels = (random.random(n) < expit(risk)).astype(np.int64)
    return Cohort(SCHEMA, np.column_stack(columns), labels, ids, np.full(n, hospital.name, object))
