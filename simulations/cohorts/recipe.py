"""The generated cohort from a `[cohort]` table or the `--cohort` flags."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Any

import numpy as np
from annotated_types import Ge, Le

from pateraser_fl import Cohort
from pateraser_fl.data.spelling import fold
from pateraser_fl.validation import OneOrMore, key_error, validate
from simulations.cohorts.splits import site_names
from simulations.hospitals import FIVE_HOSPITALS, Hospital, generate_cohort

_MOST_SITES = 5_000
_MOST_ROWS = 10_000_000  # so that a slip of the finger does not exhaust the memory
_LARGEST_TO_SMALLEST = 20  # as among the five default hospitals


@dataclass(frozen=True)
class _Recipe:
    """The keys of the table. A list has a value for each site, and `sites` is their number or their names."""

    sites: Any = None
    sizes: OneOrMore[Annotated[int, Ge(1), Le(_MOST_ROWS)]] = ()
    patients: Annotated[int, Ge(1), Le(_MOST_ROWS)] | None = None
    prevalence: OneOrMore[Annotated[float, Ge(0.001), Le(0.999)]] = ()
    shift: OneOrMore[Annotated[float, Ge(-5), Le(5)]] = ()
    missing: OneOrMore[Annotated[float, Ge(0), Le(1)]] = ()
    repeat_visits: Annotated[float, Ge(0), Le(100)] = 0.0
    shared_patients: Annotated[float, Ge(0), Le(1)] = 0.0
    seed: Annotated[int, Ge(0)] = 0


COHORT_KEYS = tuple(key.name for key in fields(_Recipe))


def cohort_from_recipe(table: Mapping[str, Any]) -> Cohort:
    """Generate it. An empty table gives the five default hospitals."""
    recipe: _Recipe = validate(_Recipe, table, "cohort")
    if recipe.sizes and recipe.patients:
        raise key_error("cohort.patients", "cannot stand beside 'sizes'; keep one of them.")
    lists = {key: len(value) for key, value in table.items() if isinstance(value, list | tuple)}
    names = _names(recipe.sites, next(iter(lists.values()), len(FIVE_HOSPITALS)))
    count = len(names)
    for key, length in lists.items():
        if length != count:
            problem = f"lists {length} values for {count} sites; give one for each, or one for all."
            raise key_error(f"cohort.{key}", problem)

    def for_each_site(key: str) -> tuple[Any, ...]:
        values = tuple(getattr(recipe, key))
        return values if key in lists else values * count

    usual = [FIVE_HOSPITALS[number % len(FIVE_HOSPITALS)] for number in range(count)]
    sizes = for_each_site("sizes") or _sizes(recipe.patients, count)
    shifts = recipe.shift or [hospital.shift for hospital in usual]
    if recipe.shift and "shift" not in lists:
        # The same shift everywhere would be none, so one number is how far the sites stray.
        widest = max(abs(hospital.shift) for hospital in FIVE_HOSPITALS)
        shifts = [recipe.shift[0] * hospital.shift / widest for hospital in usual]
    missing = for_each_site("missing") or [hospital.missing for hospital in usual]
    prevalences = recipe.prevalence if "prevalence" in lists else [None] * count
    if recipe.shared_patients and count == 1:
        raise key_error("cohort.shared_patients", "needs two sites or more; raise cohort.sites.")
    rows = sum(sizes) * (1 + recipe.repeat_visits + recipe.shared_patients)
    if rows > _MOST_ROWS:
        problem = f"would give {rows:,.0f} rows, over the limit of {_MOST_ROWS:,}; ask for fewer."
        raise key_error("cohort.sizes", problem)
    return generate_cohort(
        list(map(Hospital, names, sizes, shifts, missing, prevalences)),
        recipe.seed,
        prevalence=None if "prevalence" in lists else next(iter(recipe.prevalence), None),
        repeat_visits=recipe.repeat_visits,
        shared_patients=recipe.shared_patients,
    )


def _names(sites: Any, default_count: int) -> list[str]:
    if isinstance(sites, list | tuple | str):
        names: list[str] = list(validate(OneOrMore[str], sites, "cohort.sites"))
        if len(set(map(fold, names)) - {""}) < len(names):
            raise key_error(
                "cohort.sites", "has an empty name, or one name twice; give each site its own."
            )
        return names
    given = default_count if sites is None else sites
    count: int = validate(Annotated[int, Ge(1), Le(_MOST_SITES)], given, "cohort.sites")
    return (
        [hospital.name for hospital in FIVE_HOSPITALS]
        if count == len(FIVE_HOSPITALS)
        else site_names(count)
    )


def _sizes(patients: int | None, count: int) -> list[int]:
    """Unequal sizes, largest first, that add up to `patients`."""
    usual = [hospital.patients for hospital in FIVE_HOSPITALS]
    total = patients or max(sum(usual), count)
    if total < count:
        raise key_error(
            "cohort.patients", f"must be at least {count:,}, one for each site, got {total}."
        )
    if count == len(usual) and total == sum(usual):
        return usual
    weights = np.geomspace(_LARGEST_TO_SMALLEST, 1, count)
    if count == len(usual):
        weights = np.array(usual)
    ends = np.round(np.cumsum(weights) / weights.sum() * (total - count))
    return (1 + np.diff(ends, prepend=0)).astype(int).tolist()
