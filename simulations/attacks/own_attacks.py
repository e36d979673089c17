"""A researcher's reconstruction attack: finding it by name, and calling it."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from pateraser_fl import InputError
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.registry import import_own
from simulations.attacks.views import View

Attack = Callable[[list[View], Floats, list[View]], Any]
"""From (shadow views, their rows, other views) to the rows of the other views; None if it does not apply."""


def load_attacks(given: Iterable[str | Attack]) -> dict[str, Attack]:
    """Functions, or their names as `module:function`, under the names that the results show."""
    attacks: dict[str, Attack] = {}
    for entry in given:
        if isinstance(entry, str):
            if ":" not in entry:
                raise InputError(f"An attack is named as module:function, got {entry!r}.")
            name = entry
            attack = import_own(name, "attack")
        else:
            attack = entry
            named = attack if hasattr(attack, "__qualname__") else type(attack)
            name = f"{named.__module__}:{named.__qualname__}"
        if not callable(attack):
            raise InputError(
                f"Attack {entry!r} is not a function; give one, or its name as module:function."
            )
        if name in attacks:
            name += f" ({len(attacks) + 1})"
        attacks[name] = attack
    return attacks


def call_attack(
    name: str,
    attack: Attack,
    shadows: list[View],
    rows: Floats,
    views: list[View],
) -> Floats:
    """The estimate for each of `views`, given the `rows` of the `shadows`; all NaN if it does not apply."""
    shape = (len(views), rows.shape[1])
    result = attack(shadows.copy(), rows.copy(), views.copy())
    if result is None:
        return np.full(shape, np.nan)
    try:
        estimates = np.array(result, float)
    except (TypeError, ValueError):
        raise InputError(
            f"Attack {name} must return None or an array of numbers of shape {shape}."
        ) from None
    if estimates.shape != shape:
        raise InputError(
            f"Attack {name} returned shape {estimates.shape}; it must be {shape}: for each view, the encoded "
            "columns and then a 0/1 for each class."
        )
    return np.where(np.isfinite(estimates), estimates, np.nan)
