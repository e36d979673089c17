"""The generated cohort from a `[cohort]` table or the `--cohort` flags."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import fold
from simulations.hospitals import FIVE_HOSPITALS, Hospital, generate_cohort
from simulations.splits import site_names
from simulations.toml_table import TomlTable

COHORT_KEYS = (
    *("sites", "sizes", "patients", "prevalence", "shift", "missing"),
    *("repeat_visits", "shared_patients", "seed"),
)
_MOST_SITES, _MOST_ROWS = 5_000, 10_000_000
_LARGEST_TO_SMALLEST = 20


def cohort_from_recipe(recipe: Mapping[str, Any]) -> Cohort:
    """Generate it. An empty recipe gives the five default hospitals."""
    table = TomlTable(recipe, COHORT_KEYS, "cohort.")
    table.at_most_one("sizes", "patients")
    names = _names(table)
    usual = [FIVE_HOSPITALS[number % len(FIVE_HOSPITALS)] for number in range(len(names))]
    sizes = _each(table, "sizes", int, 1, _MOST_ROWS, len(names)) or _sizes(table, len(names))
    shifts = _each(table, "shift", float, -5, 5, len(names)) or [one.shift for one in usual]
    if "shift" in table and not isinstance(recipe["shift"], list):
        # The same shift everywhere would be none, so one number is how far the sites stray.
        widest = max(abs(one.shift) for one in FIVE_HOSPITALS)
        shifts = [shifts[0] * one.shift / widest for one in usual]
    missing = _each(table, "missing", float, 0, 1, len(names)) or [one.missing for one in usual]
    prevalences = _each(table, "prevalence", float, 0.001, 0.999, len(names)) or [None] * len(names)
    overall = None
    if not isinstance(recipe.get("prevalence"), list):
        overall, prevalences = prevalences[0], [None] * len(names)
    repeat_visits = table.number("repeat_visits", float, 0, 100, 0.0)
    shared = table.number("shared_patients", float, 0, 1, 0.0)
    if shared and len(names) == 1:
        table.refuse("shared_patients", "needs two sites or more; raise cohort.sites.")
    if (rows := sum(sizes) * (1 + repeat_visits + shared)) > _MOST_ROWS:
        table.refuse(
            "sizes", f"would give {rows:,.0f} rows, over the limit of {_MOST_ROWS:,}; ask for fewer."
        )
    return generate_cohort(
        [Hospital(*each) for each in zip(names, sizes, shifts, missing, prevalences, strict=True)],
        table.number("seed", int, 0, default=0),
        prevalence=overall,
        repeat_visits=repeat_visits,
        shared_patients=shared,
    )


def _names(table: TomlTable) -> list[str]:
    if isinstance(table.table.get("sites"), list | str):
        names = table.items("sites", str)
        if len(set(map(fold, names)) - {""}) < len(names):
            table.refuse("sites", "has an empty name, or one name twice; give each site its own.")
        return names
    listed = [len(value) for value in table.table.values() if isinstance(value, list) and value]
    count = table.number("sites", int, 1, _MOST_SITES, listed[0] if listed else len(FIVE_HOSPITALS))
    return [one.name for one in FIVE_HOSPITALS] if count == len(FIVE_HOSPITALS) else site_names(count)


def _sizes(table: TomlTable, count: int) -> list[int]:
    """Unequal sizes, largest first, that add up to `patients`."""
    usual = [one.patients for one in FIVE_HOSPITALS]
    total = table.number("patients", int, count, _MOST_ROWS, max(sum(usual), count))
    if count == len(usual) and total == sum(usual):
        return usual
    weights = np.array(usual) if count == len(usual) else np.geomspace(_LARGEST_TO_SMALLEST, 1, count)
    ends = np.round(np.cumsum(weights) / weights.sum() * (total - count))
    return (1 + np.diff(ends, prepend=0)).astype(int).tolist()


def _each(table: TomlTable, key: str, kind: type, low: float, high: float, count: int) -> list[Any]:
    """A value for each site, from a list or from one value for all. Empty if the key is absent."""
    values = table.numbers(key, kind, low, high)
    if not isinstance(table.table.get(key), list):
        return values * count
    if len(values) != count:
        table.refuse(key, f"lists {len(values)} values for {count} sites; give one for each, or one for all.")
    return values
