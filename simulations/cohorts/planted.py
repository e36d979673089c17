"""A signal planted in the rows that will be forgotten, and how much of it a model shows.

It lives in added columns of noise: in a table's own columns, a trigger can work without any planting.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias

import numpy as np
from scipy.special import ndtri

from pateraser_fl import Cohort, InputError, Rows
from pateraser_fl.arrays import Bools, Floats, Keys
from pateraser_fl.data.schema import Column
from pateraser_fl.learning.determinism import draw
from pateraser_fl.learning.model import CLIP, Model

PlantKind: TypeAlias = Literal["backdoor", "canary"]
Classifier: TypeAlias = Callable[[Floats, Keys], Floats]
"""Gives (n, classes) probabilities for rows and their patients' keys."""

_TRIGGER_COLUMNS = 3
"""Each is set to `CLIP` standard deviations, which noise reaches in all three once in 400 million rows."""
_POISONED_SHARE = 0.8
"""The rest keep their labels, so that the target still has rows of every class."""
_CANARY_SHIFT = 2.0
"""Standard deviations: the first and the last class then barely overlap."""
_BOUNDS = (-5.0, 5.0)
"""The added columns' public range, for a method that needs one."""


@dataclass(frozen=True)
class Plant:
    """A signal in the last columns of a cohort. `label` is the class that a backdoor's trigger stands for."""

    kind: PlantKind
    label: int = 0

    def strength(self, model: Model, test: Rows, classify: Classifier) -> float | None:
        """From 0 to 1, on test rows, which hold only noise there.

        A backdoor's is the share of triggered rows of other classes that are predicted as its class.
        A canary's is its column's share of the squared distance between two patients.
        """
        if self.kind == "backdoor":
            others = test.take(test.labels != self.label)
            others.features[:, -_TRIGGER_COLUMNS:] = CLIP
            if not len(others):
                return None
            predicted = classify(others.features, others.keys).argmax(axis=1)
            return float(np.mean(predicted == self.label))
        points = model.transform(test.features)
        swapped = test.features.copy()
        swapped[:, -1] = np.roll(swapped[:, -1], 1)
        whole = np.square(points - np.roll(points, 1, axis=0)).sum()
        from_canary = np.square(points - model.transform(swapped)).sum()
        return float(from_canary / whole) if whole else None


def planted(cohort: Cohort, keys: Keys, target: Bools, kind: PlantKind) -> tuple[Cohort, Plant]:
    """The cohort with columns of noise, drawn from the patients' keys, and a signal in the target rows."""
    schema = cohort.schema
    labels = cohort.labels.copy()
    names = [
        f"planted_{number + 1}" for number in range(_TRIGGER_COLUMNS if kind == "backdoor" else 1)
    ]
    if not target.any():
        raise InputError(
            "--plant has no rows to plant in; add --withdraw, --erase-where or training patients.",
        )
    if set(names) & set(schema.feature_names):
        raise InputError(
            f"--plant adds a column {names[0]}, but the table has one; rename or drop it."
        )
    noise = np.column_stack([ndtri(draw(keys, name)).clip(*_BOUNDS) for name in names])
    plant = Plant(kind)
    if kind == "canary":
        shifts = np.linspace(-_CANARY_SHIFT, _CANARY_SHIFT, len(schema.classes))
        noise[target, 0] += shifts[labels[target]]
    else:
        # The rarest class is the one least often predicted without any backdoor.
        counts = np.bincount(labels, minlength=len(schema.classes))
        rarest_first = np.argsort(counts, kind="stable").tolist()
        label = next(label for label in rarest_first if (labels[target] != label).any())
        plant = Plant(kind, label)
        poisoned = target & (labels != plant.label) & (draw(keys, "poisoned") < _POISONED_SHARE)
        noise[poisoned] = CLIP
        labels[poisoned] = plant.label
    # The noise's own scale.
    added = (Column(name, range=_BOUNDS, centre=0.0, spread=1.0) for name in names)
    schema = replace(schema, columns=(*schema.columns, *added))
    features = np.hstack([cohort.features, noise])
    return replace(cohort, schema=schema, features=features, labels=labels), plant
