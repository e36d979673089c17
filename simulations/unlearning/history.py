"""Past rounds in the server's memory, for the methods that replay them."""

from dataclasses import fields
from itertools import count, takewhile
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Arrays, Floats, Ints
from simulations.unlearning.clients import Replies


class StoredRound(NamedTuple):
    """A round's number, the weights that it started from (empty if they are not kept), and its updates."""

    number: int
    weights: Floats
    updates: Replies


def store_round(memory: Arrays, number: int, weights: Floats, updates: Replies) -> None:
    """Append a round to the memory: its number, the weights that it started from, and its updates."""
    at = len(_positions(memory))
    arrays = {"number": np.array(number), "weights": weights, **vars(updates)}
    memory |= {f"{at}.{name}": array for name, array in arrays.items()}


def take_rounds(memory: Arrays, without: Ints) -> list[StoredRound]:
    """Empty the memory, and return its rounds without those clients. A round with no other is dropped."""
    stored = []
    for at in _positions(memory):
        updates = Replies(*(memory[f"{at}.{item.name}"] for item in fields(Replies)))
        updates = updates.take(~np.isin(updates.codes, without))
        if updates:
            stored.append(
                StoredRound(int(memory[f"{at}.number"]), memory[f"{at}.weights"], updates)
            )
    memory.clear()
    return stored


def _positions(memory: Arrays) -> list[int]:
    return list(takewhile(lambda at: f"{at}.number" in memory, count()))
