"""A hospital: it holds rows and requests, and trains its shards. Nothing here sends a message."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Ints, Keys
from pateraser_fl.errors import InputError, PatEraserError
from pateraser_fl.learning.method import Shard, ShardId, Task, shard_by_hash
from pateraser_fl.learning.rows import Rows, Selection, grouped
from pateraser_fl.learning.threads import one_blas_thread
from pateraser_fl.learning.update import Update
from pateraser_fl.methods import method_name
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Kind, Request
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED, SiteStore, Stores

_NOBODY = np.empty(0, np.uint64)


class RefusalError(PatEraserError):
    """A client will not answer. The text is sent to the server, so it must hold no patient's data."""


@dataclass(frozen=True, eq=False)
class Site:
    name: str
    store: SiteStore
    settings: Settings
    task: Task

    @property
    def n_shards(self) -> int:
        return self.settings.n_shards(self.name)

    @property
    def shard_ids(self) -> list[ShardId]:
        return [ShardId(self.name, number) for number in range(self.n_shards)]

    @property
    def slots(self) -> list[int]:
        return [*range(self.n_shards), HELD_OUT, UNASSIGNED]

    def set_up(self, rows: Rows | Selection) -> None:
        """Fill an empty store: hold some patients out, and partition the rest."""
        with self.store.transaction():
            if self.settings.method.overrides("partition"):
                self._partition(rows)
                return
            groups = grouped(self._slots_by_hash(rows.keys) - HELD_OUT, self.n_shards + 1)
            for slot, at in enumerate(groups, HELD_OUT):
                self.store.put_rows(slot, rows.take(at))

    def _partition(self, rows: Rows | Selection) -> None:
        method, held = self.settings.method, self.settings.held_out(rows.keys)
        training = rows.take(~held)
        with one_blas_thread():
            parts = method.partition(training, self.n_shards, self.task) if len(training) else []
        if len(parts) > self.n_shards:
            raise InputError(
                f"Method {method_name(method)} made {len(parts)} shards at {self.name}, where there are "
                f"{self.n_shards}; raise --shards."
            )
        left = np.ones(len(training), bool)
        for number, part in enumerate(parts):
            left[part.positions] = False
            self.store.put_rows(number, training.take(part.positions))
            self.store.put_memory(number, part.memory)
        self.store.put_rows(HELD_OUT, rows.take(held))
        self.store.put_rows(UNASSIGNED, training.take(left))

    def candidates(self, keys: Keys) -> dict[int, Ints]:
        """For each slot that could hold any of those patients, their positions in `keys`."""
        if self.settings.method.overrides("partition"):
            return dict.fromkeys(self.slots, np.arange(len(keys)))
        slots = self._slots_by_hash(keys)
        return {slot: np.flatnonzero(slots == slot) for slot in sorted(set(slots.tolist()))}

    def find(self, keys: Keys, candidates: Mapping[int, Ints] | None = None) -> dict[int, Ints]:
        """The `candidates` that are really there. Patients whose erasure is filed are not found."""
        found = {}
        for slot, at in (self.candidates(keys) if candidates is None else candidates).items():
            held = at[self.store.rows(slot).holds(keys[at])]
            if len(held) and len(live := held[~self.store.erased(keys[held])]):
                found[slot] = live
        return found

    def file_erasure(self, ticket: str, found: Mapping[int, Keys], now: float) -> list[ShardId]:
        """Keep a request for each shard in `found`, and return those. Rows in no shard go at once."""
        with self.store.transaction():
            for slot, keys in found.items():
                self.store.set_erased(keys, True)
                if slot >= 0:
                    self.store.put_request(Request(ticket, "erase", slot, keys, now))
                else:
                    rows = self.store.rows(slot)
                    self.store.put_rows(slot, rows.take(~rows.belongs_to(keys)), keys)
        return [ShardId(self.name, slot) for slot in found if slot >= 0]

    def being_erased(self, shard: int | None = None) -> Keys:
        """The patients whose erasure is filed but has not reached the client."""
        return np.concatenate([_NOBODY, *(request.keys for request in self.store.requests(shard))])

    def add(self, ticket: str, rows: Rows, now: float, *, replace_known: bool) -> list[ShardId]:
        """Store the rows and return the shards that must train again. New patients go by their hash."""
        with self.store.transaction():
            self.store.set_erased(rows.keys, False)
            found = self.find(rows.keys)
            slots = self._slots_by_hash(rows.keys)
            placed = np.zeros(len(rows), bool)
            for at in found.values():
                placed[at] = True
            changed = {}
            for slot in sorted({*found, *slots[~placed].tolist()}):
                goes_here = ~placed & (slots == slot)
                goes_here[found.get(slot, [])] = True
                old, new = self.store.rows(slot), rows.take(goes_here)
                changed[slot] = Rows.join([old.take(~_same_record(old, new)) if replace_known else old, new])
            return self._rewrite(changed, ticket, "add", now)

    def remove_site(self, ticket: str, origin: str, now: float) -> list[ShardId]:
        """Take one hospital's rows out of a pooled store."""
        with self.store.transaction():
            held = {slot: self.store.rows(slot) for slot in self.slots}
            kept = {slot: rows.take(rows.sites != origin) for slot, rows in held.items()}
            changed = {slot: rows for slot, rows in kept.items() if len(rows) < len(held[slot])}
            return self._rewrite(changed, ticket, "withdraw", now)

    def train(self, number: int, tickets: Collection[str]) -> Update | None:
        """Carry out those tickets and train the shard from scratch. A repeated ticket changes nothing."""
        with self.store.transaction():
            requests = {request.ticket: request for request in self.store.requests(number)}
            for ticket in tickets:
                if ticket not in requests and not self.store.is_closed(number, ticket):
                    raise RefusalError(f"ticket {ticket} was not filed for this shard")
            due = [ticket for ticket in tickets if ticket in requests]
            shard = replace(self.shard(number), occasion="change" if due else "repeat")
            if due:
                gone = shard.rows.belongs_to(np.concatenate([requests[ticket].keys for ticket in due]))
                if gone.any():
                    shard = replace(shard, rows=shard.rows.take(~gone), removed=shard.rows.take(gone))
            remembered = bool(shard.memory)
            update = self._local_update(shard)
            if shard.removed is not None:
                if update is None:
                    _forget_keys(shard.memory, self.settings.method.given, shard.removed)
                self.store.put_rows(number, shard.rows, shard.removed.keys)
            if remembered or shard.memory:
                self.store.put_memory(number, shard.memory)
            self.store.close_requests(number, due)
        return update

    def replay(self, number: int) -> Update | None:
        """Train a shard from its stored rows and the memory that the method takes as given; save nothing."""
        shard = self.shard(number)
        given = {name: value for name, value in shard.memory.items() if name in self.settings.method.given}
        return self._local_update(replace(shard, memory=given, occasion="replay"))

    def shard(self, number: int) -> Shard:
        return Shard(ShardId(self.name, number), self.store.rows(number), self.store.memory(number))

    def current_rows(self, slot: int) -> Rows:
        """A slot's rows, without the patients whose erasure is filed."""
        rows, leaving = self.store.rows(slot), self.being_erased(slot)
        return rows.take(~rows.belongs_to(leaving)) if len(leaving) else rows

    def training_rows(self) -> Rows:
        """Every training patient's rows, once, whichever shards hold them."""
        parts = [self.current_rows(slot) for slot in self.slots if slot != HELD_OUT]
        if self.settings.method.overrides("partition"):
            parts = _without_repeats(parts)
        return Rows.join(parts)

    def held_out_rows(self) -> Rows:
        return self.store.rows(HELD_OUT)

    def _local_update(self, shard: Shard) -> Update | None:
        method = self.settings.method
        if shard.rows.n_patients < method.min_patients:
            for name in [name for name in shard.memory if name not in method.given]:
                del shard.memory[name]  # it may stem from the patients just removed
            return None
        with one_blas_thread():
            return method.local_update(shard, self.task)

    def _slots_by_hash(self, keys: Keys) -> Ints:
        numbers = shard_by_hash(keys, self.n_shards)
        return np.where(self.settings.held_out(keys), HELD_OUT, numbers)

    def _rewrite(self, changed: Mapping[int, Rows], ticket: str, kind: Kind, now: float) -> list[ShardId]:
        for slot, rows in changed.items():
            self.store.put_rows(slot, rows)
            if slot >= 0:
                self.store.put_request(Request(ticket, kind, slot, _NOBODY, now))
        return [ShardId(self.name, slot) for slot in changed if slot >= 0]


@dataclass(frozen=True, eq=False)
class SiteOpener:
    """Opens a site by name, wherever a client runs."""

    stores: Stores
    settings: Settings
    task: Task

    def __call__(self, name: str) -> Site:
        return Site(name, self.stores.open_site(name), self.settings, self.task)


def _forget_keys(memory: Arrays, names: Collection[str], removed: Rows) -> None:
    """A silent shard's method has had no turn to replace an entry, such as an anchor, that names them."""
    for name in memory.keys() & names:
        if memory[name].dtype == np.uint64 and removed.holds(memory[name]).any():
            del memory[name]


def _same_record(old: Rows, new: Rows) -> Bools:
    """Which old rows are of a patient for whom the same hospital has new rows."""
    same = np.zeros(len(old), bool)
    for origin in set(new.sites):
        same |= (old.sites == origin) & old.belongs_to(new.keys[new.sites == origin])
    return same


def _without_repeats(parts: list[Rows]) -> list[Rows]:
    """Overlapping shards hold whole patients, so each patient is taken from the first that has them."""
    seen, kept = _NOBODY, []
    for part in parts:
        kept.append(part.take(~part.belongs_to(seen)))
        seen = np.concatenate([seen, kept[-1].keys])
    return kept
