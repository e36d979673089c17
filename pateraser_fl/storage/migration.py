"""Moving a coordinator's state to this release's settings and method, whichever store keeps it.

Nothing here writes. A folder and a deployed coordinator call it at the first round that they hold.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pateraser_fl.learning.scaling import Scale, rounded
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Ticket, UpdateTable, new_ticket


def with_stored_scale(settings: Settings, state: CoordinatorState) -> Settings:
    """The settings with the scale that they lack, as far as the stored model and class counts give it."""
    schema = settings.schema
    if not settings.method.uses_scale or state.model is None:
        return settings
    shares = np.full(len(schema.classes), np.nan)
    updates = state.updates.stacked()
    if updates is not None and updates.class_counts is not None and updates.class_counts.sum() > 0:
        shares = updates.class_counts.sum(axis=0) / updates.class_counts.sum()
    scale = rounded(Scale(state.model.centre, state.model.spread, shares), schema.binary)
    return replace(settings, schema=schema.with_scale(scale))


def without_scale(schema: Mapping[str, Any]) -> dict[str, Any]:
    """A schema's table as it was before it had a scale."""
    table = {key: value for key, value in schema.items() if key != "shares"}
    table["columns"] = [
        {key: value for key, value in column.items() if key not in ("centre", "spread")}
        for column in schema["columns"]
    ]
    return table


def restart_training(state: CoordinatorState, settings: Settings, note: str, now: float) -> Ticket:
    """Drop all that the earlier method computed, and file a training of every shard.

    The shards keep their own memory, and with it any privacy account. Other pending tickets stay.

    Returns:
        The training's ticket, whose receipt will carry the `note`.
    """
    state.updates = UpdateTable()
    state.model = None
    state.why_no_model = "The upgrade has not finished training; run what is pending."
    state.memory = {}
    if not settings.method.overrides("prepare"):
        state.shared = {}
    pending = [ticket.id for ticket in state.tickets.values() if ticket.kind == "train"]
    name = pending[0] if pending else new_ticket()
    shards = tuple(sorted(state.shards))
    state.tickets[name] = Ticket(name, "train", shards, shards, now, notes=(note,))
    return state.tickets[name]
