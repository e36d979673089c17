"""Checking a stored federation against itself: the file, the ledger, and every shard trained again."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import shapes_of
from pateraser_fl.errors import StorageError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.identity import ErasedIds
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.update import Update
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
    comparison = _Comparison(tolerance)
    retrained = 0
    doubts: list[str] = []
    problems = [
        f"Ticket {one.id} ({one.kind}) is pending; resume it." for one in federation.pending
    ]
    waiting = {shard for ticket in federation.pending for shard in ticket.waiting}
    for name, store in stores.sites.items():
        site = federation.open_site(name)
        try:
            store.check()
            problems += _misplaced(site, federation.open_site)
            if stores.unscreened_ids:
                doubts += _like_erased(site, federation.open_site)
            for shard in sorted(set(site.shard_ids) - waiting):
                retrained += 1
                if shard not in state.updates:
                    problems.append(f"Shard {shard} has no update.")
                elif how := comparison(
                    state.updates[shard], site.replay(shard.number), shard in foreign
                ):
                    problems.append(
                        f"The update of shard {shard} is not what its rows give: {how}."
                    )
        except StorageError as error:
            problems.append(unusable(name, error))
    if not problems:
        stores.database.check()
        if how := comparison(state.model, federation.replay(), foreign_model):
            problems.append(f"The model is not what retraining gives: {how}.")
        if state.receipts and state.receipts[-1].model_sha256 != state.model_sha256:
            problems.append("The model is not the one that the last receipt names.")
    return Verification(
        tuple(problems),
        len(state.receipts),
        retrained,
        tolerance if foreign_model else 0.0,
        comparison.largest_allowed,
        tuple(doubts),
    )


def unusable(site: str, error: StorageError) -> str:
    """The problem of a site whose records cannot be read, with the ways forward."""
    return f"{error} Site {site!r} cannot be used until then, or can be given up with `withdraw --damaged`."


@dataclass
class _Comparison:
    tolerance: float
    largest_allowed: float = 0.0

    def __call__(
        self,
        stored: Update | Model | None,
        fresh: Update | Model | None,
        foreign: bool,
    ) -> str:
        """How the two differ, or nothing if they may count as equal."""
        if stored is None or fresh is None:
            return "" if stored is fresh else "one of the two is absent"
        old = stored.to_arrays()
        new = fresh.to_arrays()
        if shapes_of(old) != shapes_of(new):
            return "their arrays differ in name or shape"
        gaps = [
            np.abs(array - new[name]).max() / (np.abs(array).max() or 1.0)
            for name, array in old.items()
            if array.tobytes() != new[name].tobytes()
        ]
        if not gaps:
            return ""
        gap = float(np.max(gaps))
        if foreign and gap <= self.tolerance:
            self.largest_allowed = max(self.largest_allowed, gap)
            return ""
        rule = (
            f"{self.tolerance:g} is allowed across machines"
            if foreign
            else "this machine made both"
        )
        return f"they differ by {gap:.2g}, and {rule}"


def _like_erased(site: Site, open_site: SiteOpener) -> Iterator[str]:
    """Where ids were not screened, an erased patient may have come back under another spelling."""
    rows = site.training_rows()
    for origin in set(rows.sites) if site.store.has_erased() else ():
        alike = ErasedIds(open_site, origin).among(
            set(rows.ids[rows.sites == origin]), loosely=True
        )
        if alike:
            yield (
                f"Stored ids at {origin} that differ from an erased patient's only in case or in how a "
                f"number is written: {len(alike):,}. `status` with an erased id names them; erase any that "
                "are the same person."
            )


def _misplaced(site: Site, open_site: SiteOpener) -> Iterator[str]:
    """Rows that an erasure should have taken, or that one could not find."""
    for slot in site.slots:
        rows = site.current_rows(slot)
        for origin in set(rows.sites):
            own = rows.take(rows.sites == origin)
            erased = ErasedIds(open_site, origin).among(set(own.ids))
            if erased:
                count = sum(id_ in erased for id_ in own.ids)
                yield f"Slot {slot} of site {site.name} holds {count:,} rows of erased patients."
            if (site.settings.keys(own.ids, origin) != own.keys).any():
                yield f"Slot {slot} of site {site.name} holds rows under other keys than their ids give."
