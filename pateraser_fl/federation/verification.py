"""Checking a stored federation against itself: the file, the ledger, and every shard trained again."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pateraser_fl.arrays import Arrays, shapes_of
from pateraser_fl.errors import StorageError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.identity import ErasedIds
from pateraser_fl.learning.rows import Rows
from pateraser_fl.storage.disk import DiskStores

TOLERANCE = 1e-6
"""The largest relative difference allowed in what another machine computed."""


@dataclass(frozen=True)
class Verification:
    """What `verify` found.

    Attributes:
        problems: each as a sentence.
        receipts, shards: how many were checked.
        tolerance: 0 if this machine computed everything, so that all had to agree bit for bit.
        difference: the largest that was allowed, relative to the largest value of its array.
        doubts: what only the user can judge.
    """

    problems: tuple[str, ...]
    receipts: int
    shards: int
    tolerance: float
    difference: float
    doubts: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        """Whether the federation is sound: there are no `problems`."""
        return not self.problems


def verify(federation: Federation, stores: DiskStores, tolerance: float) -> Verification:
    """Check every record, then retrain each shard and compare its update, and the model."""
    state = federation.coordinator.state
    foreign, foreign_model = stores.coordinator.computed_elsewhere()
    foreign_model |= bool(foreign)
    problems = [
        f"Ticket {one.id} ({one.kind}) is pending; resume it." for one in federation.pending
    ]
    doubts: list[str] = []
    allowed = [0.0]
    retrained = 0

    def compare(claim: str, stored: Any, fresh: Any, is_foreign: bool) -> None:
        gap = _relative_difference(stored, fresh)
        if gap is None:
            return
        if is_foreign and gap <= tolerance:
            allowed.append(gap)
        else:
            rule = (
                f"{tolerance:g} is allowed across machines"
                if is_foreign
                else "this machine made both"
            )
            problems.append(f"{claim}: their relative difference is {gap:.2g}, and {rule}.")

    waiting = {shard for ticket in federation.pending for shard in ticket.waiting}
    for site in federation.open_site.sites:
        try:
            stores.sites[site.name].check()
            rows = site.all_rows()
            for origin in set(rows.sites):
                _check_ids(
                    rows.take(rows.sites == origin),
                    ErasedIds(federation.open_site, origin),
                    problems,
                    doubts,
                )
            for shard in sorted(set(site.shard_ids) - waiting):
                retrained += 1
                if shard in state.updates:
                    claim = f"The update of shard {shard} is not what its rows give"
                    compare(
                        claim, state.updates[shard], site.replay(shard.number), shard in foreign
                    )
                else:
                    problems.append(f"Shard {shard} has no update.")
        except StorageError as error:
            problems.append(unusable(site.name, error))
    if not problems:
        stores.database.check()
        claim = "The model is not what retraining gives"
        compare(claim, state.model, federation.replay(), foreign_model)
        if state.receipts and state.receipts[-1].model_sha256 != state.model_sha256:
            problems.append("The model is not the one that the last receipt names.")
    return Verification(
        tuple(problems),
        len(state.receipts),
        retrained,
        tolerance if foreign_model else 0.0,
        max(allowed),
        tuple(doubts),
    )


def unusable(site: str, error: StorageError) -> str:
    """The problem of a site whose records cannot be read, with the ways forward."""
    return f"{error} Site {site!r} cannot be used until then, or can be given up with `withdraw --damaged`."


def _relative_difference(stored: Any, fresh: Any) -> float | None:
    """Of two updates or models, either of which may be None. None if they agree bit for bit."""
    old: Arrays = stored.to_arrays() if stored else {}
    new: Arrays = fresh.to_arrays() if fresh else {}
    if shapes_of(old) != shapes_of(new):
        return np.inf
    gaps = [
        np.abs(array - new[name]).max() / (np.abs(array).max() or 1.0)
        for name, array in old.items()
        if array.tobytes() != new[name].tobytes()
    ]
    return float(np.max(gaps)) if gaps else None


def _check_ids(rows: Rows, lists: ErasedIds, problems: list[str], doubts: list[str]) -> None:
    """Note those of one site's rows that an erasure should have taken, or that one could not find."""
    origin = lists.origin
    erased = lists.among(rows.ids)
    if erased:
        problems.append(f"Site {origin} holds rows of erased patients (patients: {len(erased):,}).")
    if (lists.open_site.settings.keys(rows.ids, origin) != rows.keys).any():
        problems.append(f"Site {origin} holds rows under other keys than their ids give.")
    # Where ids were not screened, an erased patient may have come back under another spelling.
    alike = lists.open_site.stores.unscreened_ids and lists.among(rows.ids, loosely=True)
    if alike:
        doubts.append(
            f"Stored ids at {origin} that differ from an erased patient's only in case or in how a "
            f"number is written: {len(alike):,}. `status` with an erased id names them; erase any that "
            "are the same person."
        )
