"""A signal planted in the rows that will be forgotten, and how much of it a model shows.

In images it is a patch of pixels. A table gets added columns of noise for it: in its own columns, a trigger
can work without any planting.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np
from scipy.special import ndtri

from pateraser_fl import Cohort, Model, Rows
from pateraser_fl.arrays import Bools, Floats, Keys
from pateraser_fl.data.schema import Column
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.learning.determinism import draw
from pateraser_fl.learning.model import CLIP

Classifier: TypeAlias = Callable[[Floats, Keys], Floats]
"""Gives (n, classes) probabilities for rows and their patients' keys."""

_POISONED_SHARE = 0.8
"""The rest keep their labels, so that the target still has rows of every class."""
_CANARY_SHIFT = 2.0
"""Standard deviations: the first and the last class then barely overlap."""
_BOUNDS = (-5.0, 5.0)
"""The added columns' public range, for a method that needs one."""


@dataclass(frozen=True)
class Plant:
    """A backdoor, whose trigger is those `values` in those `columns` and stands for class `label`.

    Without a label it is a canary, in the last column.
    """

    label: int | None = None
    columns: tuple[int, ...] = ()
    values: tuple[float, ...] = ()

    def strength(self, model: Model, test: Rows, classify: Classifier) -> float | None:
        """From 0 to 1, on test rows, which hold no signal.

        A backdoor's is the share of triggered rows of other classes that are predicted as its class.
        A canary's is its column's share of the squared distance between two patients.
        """
        if self.label is not None:
            others = test.take(test.labels != self.label)
            others.features[:, self.columns] = self.values
            if not len(others):
                return None
            return float(np.mean(classify(others.features, others.keys).argmax(1) == self.label))
        points = model.transform(test.features)
        swapped = test.features.copy()
        swapped[:, -1] = np.roll(swapped[:, -1], 1)
        whole = np.square(points - np.roll(points, 1, axis=0)).sum()
        from_canary = np.square(points - model.transform(swapped)).sum()
        return float(from_canary / whole) if whole else None


def planted(cohort: Cohort, keys: Keys, target: Bools, signal: str) -> tuple[Cohort, Plant]:
    """The cohort with a signal in the target rows: `canary`, `backdoor` or `backdoor:CLASS`."""
    schema = cohort.schema
    if not target.any():
        raise InputError(
            "--plant has no rows to plant in; add --withdraw, --erase-where or training patients."
        )
    if signal == "canary":
        if schema.shape:
            raise InputError("A canary is a column, which images lack; use --plant backdoor.")
        cohort = _with_noise(cohort, keys, 1)
        shifts = np.linspace(-_CANARY_SHIFT, _CANARY_SHIFT, len(schema.classes))
        cohort.features[target, -1] += shifts[cohort.labels[target]]
        return cohort, Plant()

    if schema.time:
        raise InputError("A backdoor needs classes, and the outcome is a time; use --plant canary.")
    label = _backdoor_label(cohort, target, signal.partition(":")[2])
    if schema.shape:
        plant = _patch(cohort, label)
        cohort = replace(cohort, features=cohort.features.copy())
    else:
        # Noise reaches the clip in all three columns once in 400 million rows.
        plant = Plant(label, (-3, -2, -1), (CLIP,))
        cohort = _with_noise(cohort, keys, 3)
    poisoned = target & (cohort.labels != label) & (draw(keys, "poisoned") < _POISONED_SHARE)
    cohort.features[np.ix_(poisoned, plant.columns)] = plant.values
    return replace(cohort, labels=np.where(poisoned, label, cohort.labels)), plant


def _backdoor_label(cohort: Cohort, target: Bools, name: str) -> int:
    """The named class, or else the rarest: it is the one least often predicted without any backdoor."""
    classes = cohort.schema.classes
    if name and name not in classes:
        raise InputError(f"--plant names {name!r}, which is no class; {suggest(name, classes)}")
    counts = np.bincount(cohort.labels, minlength=len(classes))
    for label in [classes.index(name)] if name else counts.argsort(kind="stable").tolist():
        if (cohort.labels[target] != label).any():
            return int(label)
    raise InputError(f"All the rows to forget are of class {name!r}; give --plant another.")


def _patch(cohort: Cohort, label: int) -> Plant:
    """A chequerboard of the lowest and the highest value, at the bottom right: a seventh of the height."""
    shape = cohort.schema.shape
    side = max(3, shape[1] // 7)
    _, down, across = np.indices(shape).reshape(3, -1)
    inside = (down >= shape[1] - side) & (across >= shape[2] - side)
    is_dark = (down + across)[inside] % 2
    values = np.where(is_dark, cohort.features.min(), cohort.features.max())
    return Plant(label, tuple(np.flatnonzero(inside)), tuple(values))


def _with_noise(cohort: Cohort, keys: Keys, count: int) -> Cohort:
    """A copy with that many more columns, of standard normal values that the patients' keys draw."""
    names = [f"planted_{number + 1}" for number in range(count)]
    if set(names) & set(cohort.schema.feature_names):
        raise InputError(
            f"--plant adds a column {names[0]}, but the table has one; rename or drop it."
        )
    noise = [ndtri(draw(keys, name)).clip(*_BOUNDS) for name in names]
    added = [Column(name, range=_BOUNDS, centre=0.0, spread=1.0) for name in names]
    schema = replace(cohort.schema, columns=(*cohort.schema.columns, *added))
    return replace(cohort, schema=schema, features=np.column_stack([cohort.features, *noise]))
