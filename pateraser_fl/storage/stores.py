"""What a site and the coordinator keep, in memory. The stores on disk are subclasses of these."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from pateraser_fl.arrays import NOBODY, Arrays, Bools, Keys
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Kind, Mark, Request, SiteChange, Ticket

HELD_OUT = -1
"""The slot of the patients who are scored instead of trained on. Slots from 0 up are the shards."""
UNASSIGNED = -2
"""The slot of the training patients whom the partition put in no shard."""
ANYWHERE = ""
"""In the place of a site's name: the list of the erased patients who belong to no one site."""


class _MemoryRecords(dict[str, Any]):
    """The counterpart of `database.Records`. One that was never written is empty."""

    def __missing__(self, name: str) -> dict[str, Any]:
        return {}

    def group(self, start: str) -> dict[str, Any]:
        return {
            name.removeprefix(start): value
            for name, value in self.items()
            if name.startswith(start)
        }


class SiteStore:
    """One hospital's rows, requests and erased patients.

    Args:
        n_columns: of its rows.
    """

    def __init__(self, n_columns: int) -> None:
        self.records: Any = _MemoryRecords()
        self.erased_keys: set[int] = set()
        self._empty = Rows.empty(n_columns)

    def transaction(self) -> AbstractContextManager[None]:
        """Keep other writers out, and make the writes inside durable together or not at all."""
        return nullcontext()  # in memory, `Site` writes only after all that can fail

    def rows(self, slot: int) -> Rows:
        """The rows of one slot."""
        return self.records[f"rows/{slot}"] or self._empty

    def put_rows(
        self,
        slot: int,
        rows: Rows,
        changed: Keys | None = None,
    ) -> None:
        """Replace a slot's rows. `changed`, if given, names the only patients whose rows differ."""
        self.records[f"rows/{slot}"] = rows

    def memory(self, shard: int) -> Arrays:
        """A copy of what the method keeps for that shard."""
        return {name: np.array(array) for name, array in self.records[f"memory/{shard}"].items()}

    def put_memory(self, shard: int, memory: Arrays) -> None:
        """Replace what the method keeps for that shard."""
        self.records[f"memory/{shard}"] = {
            name: np.asarray(array) for name, array in memory.items()
        }

    def apply(self, ticket: Ticket, change: SiteChange, track_deliveries: bool = True) -> None:
        """Store a request's change. Rows to erase wait for their client, unless they are in no shard."""
        self.set_erased(change.erased, True, Mark(ticket.id, ticket.filed))
        for slot, rows in change.rows.items():
            if ticket.kind == "add" and track_deliveries:
                self.note_delivery(slot, ticket.id, rows, self.rows(slot).fingerprints())
            self.replace_rows(slot, rows)
        for slot, memory in change.memory.items():
            self.put_memory(slot, memory)
        for slot in (*change.erasing, *change.rows):
            keys = change.erasing.get(slot, NOBODY)
            if slot >= 0:
                request = Request(ticket.id, ticket.kind, slot, keys, ticket.filed)
                self.records[f"requests/{slot}"] |= {ticket.id: request}
            elif len(keys):
                rows = self.rows(slot)
                self.replace_rows(slot, rows.take(~rows.belongs_to(keys)), keys)

    def replace_rows(
        self,
        slot: int,
        rows: Rows,
        changed: Keys | None = None,
    ) -> None:
        """As `put_rows`, and forget the fingerprints of the delivered rows that have gone."""
        deliveries = self.records[f"deliveries/{slot}"]
        self.put_rows(slot, rows, changed)
        if deliveries:
            left = rows.fingerprints()
            kept = {ticket: np.intersect1d(marks, left) for ticket, marks in deliveries.items()}
            self.records[f"deliveries/{slot}"] = {
                ticket: marks for ticket, marks in kept.items() if len(marks)
            }

    def note_delivery(
        self,
        slot: int,
        ticket: str,
        rows: Rows,
        known: Keys = NOBODY,
    ) -> None:
        """Remember the rows that a ticket brought, but those with `known` fingerprints, for `remove`."""
        new = np.setdiff1d(rows.fingerprints(), known)
        if len(new):
            self.records[f"deliveries/{slot}"] |= {ticket: new}

    def delivered(self, slot: int, ticket: str) -> Bools:
        """Which of a slot's rows that ticket brought."""
        return self.rows(slot).among(self.records[f"deliveries/{slot}"].get(ticket, NOBODY))

    def requests(self, shard: int | None = None) -> list[Request]:
        """The open requests of one shard or of all, oldest first within a shard."""
        slots = self.records.group("requests/") if shard is None else [shard]
        return [
            Request(*one) for slot in slots for one in self.records[f"requests/{slot}"].values()
        ]

    def close_requests(self, shard: int, tickets: Collection[str]) -> None:
        """Forget which patients those tickets named, and remember only that they are done."""
        if tickets:
            requests = self.records[f"requests/{shard}"]
            for ticket in tickets:
                request = Request._make(requests.pop(ticket))
                self.records[f"closed/{shard}/{ticket}"] = (request.kind, request.filed)
            self.records[f"requests/{shard}"] = requests

    def is_closed(self, shard: int, ticket: str) -> bool:
        """Whether the shard has carried out that ticket."""
        return f"closed/{shard}/{ticket}" in self.records

    def closed(self, shard: int) -> dict[str, tuple[Kind, float]]:
        """The kind and filing time of each ticket that the shard has carried out."""
        return dict(self.records.group(f"closed/{shard}/"))

    def facts(self) -> dict[str, Any]:
        """What `note` has been told."""
        return dict(self.records["facts"])

    def note(self, **facts: Any) -> None:
        """Keep plain facts about the site, such as a deployed hospital's `secret`."""
        self.records["facts"] |= facts

    def searchable(self) -> bool:
        """Whether the site has opted in to similar-patient search."""
        return bool(self.facts().get("searchable"))

    def has_erased(self) -> bool:
        """False if nobody is on the list of erased patients."""
        return bool(self.erased_keys)

    def erased(self, keys: Keys) -> Bools:
        """Which of those patients have asked to be erased."""
        return np.array([key in self.erased_keys for key in keys.tolist()], bool)

    def marks(self, keys: Keys) -> dict[int, list[Mark]]:
        """By position in `keys`, those patients' erasures and readmissions. Only a disk keeps them."""
        return {}

    def set_erased(self, keys: Keys, erased: bool, mark: Mark | None = None) -> None:
        """Put those patients on the list of erased patients, or take them off it."""
        if erased:
            self.erased_keys.update(keys.tolist())
        else:
            self.erased_keys.difference_update(keys.tolist())

    def only_erased(self, n_columns: int | None = None) -> "SiteStore":
        """A new store in memory that knows who has asked to be erased, and nothing else."""
        store = SiteStore(n_columns or self._empty.features.shape[1])
        store.erased_keys = set(self.erased_keys)
        return store


class CoordinatorStore:
    """The updates, the model, tickets and receipts."""

    def __init__(self) -> None:
        self._state = CoordinatorState()

    def load(self) -> CoordinatorState:
        """The last state saved, or an empty one."""
        return self._state

    def save(self, state: CoordinatorState, changed: Collection[ShardId] = ()) -> None:
        """Save all or nothing. `changed` names the shards whose update was replaced or dropped."""
        self._state = state


class Stores:
    """Where one federation lives.

    Attributes:
        coordinator: its store.
        sites: the store of each site that takes part.
        facts: what `note` has been told. `skipped` lists the withdrawals of the sites whose rows are left
            out of every export, and `lost_erasures` the sites whose erased patients are not known.
        unscreened_ids: a patient may be stored under two spellings, such as 17 and 17.0.
    """

    on_disk = False
    unscreened_ids = False

    def __init__(self) -> None:
        self.coordinator = CoordinatorStore()
        self.sites: dict[str, SiteStore] = {}
        self.facts: dict[str, Any] = {"skipped": [], "lost_erasures": []}
        self._former: dict[str, SiteStore] = {}

    def note(self, **facts: Any) -> None:
        """Change `facts`."""
        self.facts |= facts

    def erased_names(self) -> list[str]:
        """The sites, present or not, whose list of erased patients may have an entry."""
        return [name for name, store in (self._former | self.sites).items() if store.has_erased()]

    def save_settings(self, settings: Settings) -> None:
        """Keep the settings, where they must outlast the process."""

    def site_names(self) -> list[str]:
        """The keys of `sites`, in order."""
        return sorted(self.sites)

    def open_site(self, name: str) -> SiteStore:
        """A site's store. Of one that is not in `sites`, only the list of erased patients may be used."""
        if name in self.sites:
            return self.sites[name]
        return self._former.setdefault(name, SiteStore(0))

    def create_site(self, name: str, settings: Settings) -> SiteStore:
        """A store without rows, with those whom the site has erased before. `enlist` comes next."""
        return self.open_site(name).only_erased(len(settings.schema.feature_names))

    def enlist(self, new: Mapping[str, SiteStore]) -> None:
        """Add those stores to `sites`."""
        self.sites |= new

    def destroy_site(self, name: str) -> None:
        """Delete all that a site holds but its list of erased patients, who must not return with it."""
        self._former[name] = self.sites.pop(name).only_erased()

    def forget_erased(self) -> None:
        """In memory: drop the keys that keep erased patients out, where no rows can be added anyway."""
        for store in (*self.sites.values(), *self._former.values()):
            store.erased_keys.clear()
