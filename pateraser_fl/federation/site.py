"""A hospital: it holds rows and requests, and trains its shards. Nothing here sends a message."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import NOBODY, Arrays, Bools, Ints, Keys
from pateraser_fl.data.ids import loose_id
from pateraser_fl.errors import InputError
from pateraser_fl.federation.messages import Cause, RefusalError
from pateraser_fl.learning.determinism import one_blas_thread, shard_by_hash
from pateraser_fl.learning.rows import Rows, Selection, grouped
from pateraser_fl.learning.shard import Shard, ShardId, Task
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.registry import method_name
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Progress, SiteChange, Ticket
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED, SiteStore, Stores

LOOSE = "\0"
"""Marks the loose form of an id, which no id can start with, so that its key is nobody's."""


@dataclass(frozen=True, eq=False)
class Site:
    """One store of rows, with the rules for changing them and for training its shards.

    Rows lie in slots: one for each shard, `HELD_OUT` and `UNASSIGNED`. The `plan_` methods only work out a
    change, which `file` stores.
    """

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
        method = self.settings.method
        if method.partitions_by_hash:
            groups = grouped(self.slots_by_hash(rows.keys) - HELD_OUT, self.n_shards + 1)
            for slot, at in enumerate(groups, HELD_OUT):
                self.store.put_rows(slot, rows.take(at))
            return
        held_out = self.settings.held_out(rows.keys)
        training = rows.take(~held_out)
        with one_blas_thread():
            parts = method.partition(training, self.n_shards, self.task) if len(training) else []
        if len(parts) > self.n_shards:
            raise InputError(
                f"Method {method_name(method)} made {len(parts)} shards at {self.name}, where there are "
                f"{self.n_shards}; raise --shards."
            )
        unassigned = np.ones(len(training), bool)
        for number, part in enumerate(parts):
            unassigned[part.positions] = False
            self.store.put_rows(number, training.take(part.positions))
            self.store.put_memory(number, part.memory)
        self.store.put_rows(HELD_OUT, rows.take(held_out))
        self.store.put_rows(UNASSIGNED, training.take(unassigned))

    def slots_by_hash(self, keys: Keys) -> Ints:
        """Where new patients go."""
        numbers = shard_by_hash(keys, self.n_shards)
        if not self.settings.test_share:
            return numbers
        return np.where(self.settings.held_out(keys), HELD_OUT, numbers)

    def candidates(self, keys: Keys) -> dict[int, Ints]:
        """For each slot that could hold any of those patients, their positions in `keys`."""
        if not self.settings.method.partitions_by_hash:
            return dict.fromkeys(self.slots, np.arange(len(keys)))
        slots = self.slots_by_hash(keys)
        return {slot: (slots == slot).nonzero()[0] for slot in sorted(set(slots.tolist()))}

    def find(
        self,
        keys: Keys,
        candidates: Mapping[int, Ints] | None = None,
    ) -> dict[int, Ints]:
        """The `candidates` that are really there. Patients whose erasure is filed are not found."""
        found = {}
        for slot, at in (candidates or self.candidates(keys)).items():
            held = at[self.store.rows(slot).holds(keys[at])]
            if len(held):
                held = held[~self.store.erased(keys[held])]
            if len(held):
                found[slot] = held
        return found

    def ids_like(self, forms: Collection[str], origin: str) -> list[str]:
        """The ids of that site's stored patients whose `loose_id` is among the forms. It reads every row."""
        return [id_ for id_ in dict.fromkeys(self.rows_from(origin).ids) if loose_id(id_) in forms]

    def rows_from(self, origin: str) -> Rows:
        """The rows whose patients could be from that site."""
        rows = self.all_rows()
        if self.settings.shared_ids or not self.settings.method.pools_sites:
            return rows
        return rows.take(rows.sites == origin)

    def earlier_rows(self, rows: Rows) -> Rows:
        """The stored rows of the patients who have those new ones, from the same hospital."""
        parts = [self.store.rows(slot) for slot in self.find(rows.keys)]
        return self._distinct([old.take(_same_record(old, rows)) for old in parts])

    def plan_erasure(self, found: Mapping[int, Keys]) -> SiteChange:
        """Erase the patients in those slots, and keep them out under any spelling of their ids."""
        erased = []
        for slot, keys in found.items():
            rows = self.store.rows(slot)
            at = rows.keys.searchsorted(keys)
            origins = rows.sites[at]
            for origin in set(origins):
                ids = rows.ids[at[origins == origin]]
                erased.append(erasure_keys(self.settings, ids, origin))
        return SiteChange(erasing=found, erased=np.concatenate(erased))

    def plan_addition(self, rows: Rows, replace_known: bool) -> SiteChange:
        """Add rows: a known patient's to their slot, a new one's by hash."""
        found = self.find(rows.keys)
        slots = self.slots_by_hash(rows.keys)
        unknown = np.ones(len(rows), bool)
        for at in found.values():
            unknown[at] = False
        changed = {}
        for slot in sorted({*found, *slots[unknown].tolist()}):
            goes_here = unknown & (slots == slot)
            goes_here[found.get(slot, [])] = True
            old = self.store.rows(slot)
            new = rows.take(goes_here)
            outdated = _same_record(old, new) & replace_known
            changed[slot] = Rows.join([old.take(~outdated), new])
        return self._revised(changed)

    def plan_removal(self, chosen: Mapping[int, Bools]) -> tuple[SiteChange, int]:
        """Take out the rows that are `chosen` in each slot. Also how many that is."""
        changed = {}
        removed = []
        for slot, goes in chosen.items():
            if goes.any():
                rows = self.store.rows(slot)
                changed[slot] = rows.take(~goes)
                removed.append(rows.take(goes))
        return self._revised(changed), len(self._distinct(removed))

    def _revised(self, changed: Mapping[int, Rows]) -> SiteChange:
        """The method sees each shard's new rows first, and may refuse them."""
        memories = {}
        for slot, rows in changed.items():
            if slot >= 0:
                shard = self.shard(slot)
                self.settings.method.revise(shard, rows, self.task)
                memories[slot] = shard.memory
        return SiteChange(rows=changed, memory=memories)

    def file(self, ticket: Ticket, change: SiteChange) -> None:
        """Store a planned change under its ticket."""
        self.store.apply(ticket, change, track_deliveries=not self.task.simulated)

    def progress(self, number: int, completed: Collection[str]) -> Progress:
        """Compare a shard's tickets with those that the coordinator has completed for it."""
        closed = self.store.closed(number)
        known = {*closed, *(request.ticket for request in self.store.requests(number))}
        ahead = {ticket: closed[ticket] for ticket in closed.keys() - set(completed)}
        return Progress(tuple(ticket for ticket in completed if ticket not in known), ahead)

    def being_erased(self, shard: int | None = None) -> Keys:
        """The patients whose erasure is filed but has not reached the client."""
        return np.concatenate([NOBODY, *(request.keys for request in self.store.requests(shard))])

    def train(
        self,
        number: int,
        tickets: Collection[str],
        completed: Collection[str] = (),
    ) -> Update | None:
        """Carry out those tickets and train the shard from scratch. A repeated ticket changes nothing.

        A `completed` ticket that is open here was undone by a restored backup, and is carried out again.
        """
        with self._opened(number, tickets, or_closed=True) as (shard, requests):
            undone = requests.keys() & completed
            due = undone | (requests.keys() & tickets)
            if not due:
                shard = replace(shard, occasion="repeat")
            elif undone:
                shard = replace(shard, occasion="restored")
            shard = _without(shard, [requests[ticket] for ticket in due])
            update = self._local_update(shard)
            if shard.removed is not None:
                if update is None:
                    _forget_keys(shard.memory, self.settings.method.given, shard.removed)
                self.store.replace_rows(number, shard.rows, shard.removed.keys)
            self.store.close_requests(number, due)
        return update

    @contextmanager
    def lent(self, number: int, tickets: Collection[str], leaving: bool) -> Iterator[Shard]:
        """A shard for one message of a method's own rounds. Only its memory is saved afterwards.

        Its `removed` rows are those that the tickets erase, or all if the site is `leaving`.
        """
        with self._opened(number, tickets, or_closed=False) as (shard, requests):
            if leaving:
                shard = replace(shard, rows=Rows.empty(self.task.n_columns), removed=shard.rows)
            elif requests:
                shard = _without(shard, [requests[ticket] for ticket in tickets])
                shard = replace(shard, rows=self.current_rows(number))
            yield shard

    @contextmanager
    def _opened(
        self, number: int, tickets: Collection[str], or_closed: bool
    ) -> Iterator[tuple[Shard, dict[str, Keys]]]:
        """A shard, whose memory is saved afterwards, and the patients of each of its open requests."""
        with self.store.transaction():
            requests = {request.ticket: request.keys for request in self.store.requests(number)}
            for ticket in tickets:
                if not (ticket in requests or (or_closed and self.store.is_closed(number, ticket))):
                    raise RefusalError(
                        f"ticket {ticket} was not filed for this shard", Cause.NOT_FILED
                    )
            shard = self.shard(number)
            had_memory = bool(shard.memory)
            yield shard, requests
            if had_memory or shard.memory:
                self.store.put_memory(number, shard.memory)

    def replay(self, number: int) -> Update | None:
        """Train a shard from its stored rows and the memory that the method takes as given; save nothing."""
        shard = self.shard(number)
        given = {
            name: shard.memory[name] for name in self.settings.method.given if name in shard.memory
        }
        return self._local_update(replace(shard, memory=given, occasion="replay"))

    def shard(self, number: int) -> Shard:
        """A shard as it is stored, with the patients whose erasure has not reached it."""
        return Shard(
            ShardId(self.name, number),
            self.store.rows(number),
            self.store.memory(number),
            mask_level=self.settings.mask_levels.get(self.name, 1.0),
            secret=bytes.fromhex(self.store.facts().get("secret", "")),
        )

    def current_rows(self, slot: int) -> Rows:
        """A slot's rows, without the patients whose erasure is filed."""
        rows = self.store.rows(slot)
        leaving = self.being_erased(slot)
        return rows.take(~rows.belongs_to(leaving)) if len(leaving) else rows

    def training_rows(self) -> Rows:
        """Every training patient's rows, once, whichever shards hold them."""
        return self._distinct([self.current_rows(slot) for slot in self.slots if slot != HELD_OUT])

    def held_out_rows(self) -> Rows:
        """The rows that are scored instead of trained on."""
        return self.store.rows(HELD_OUT)

    def all_rows(self) -> Rows:
        """The training rows and the held-out rows."""
        return Rows.join([self.training_rows(), self.held_out_rows()])

    def _distinct(self, parts: list[Rows]) -> Rows:
        """Overlapping shards hold whole patients, so each patient is taken from the first that has them."""
        kept = [Rows.empty(self.task.n_columns)]
        if self.settings.method.partitions_by_hash:
            return Rows.join(kept + parts)
        seen = NOBODY
        for part in parts:
            kept.append(part.take(~part.belongs_to(seen)))
            seen = np.concatenate([seen, kept[-1].keys])
        return Rows.join(kept)

    def _local_update(self, shard: Shard) -> Update | None:
        method = self.settings.method
        if shard.rows.n_patients < method.min_patients:
            for name in shard.memory.keys() - method.given:
                del shard.memory[name]  # it may stem from the patients just removed
            return None
        with one_blas_thread():
            return method.local_update(shard, self.task)


@dataclass(frozen=True, eq=False)
class SiteOpener:
    """Opens a site by name, wherever a client runs."""

    stores: Stores
    settings: Settings
    task: Task

    def __call__(self, name: str) -> Site:
        return Site(name, self.stores.open_site(name), self.settings, self.task)

    @property
    def sites(self) -> list[Site]:
        """All that have a store, in order."""
        return list(map(self, self.stores.site_names()))

    def holding(self, origin: str) -> list[Site]:
        """The sites that may hold a patient who is from `origin`."""
        if self.settings.shared_ids:
            return self.sites
        name = self.settings.store_name(origin)
        return [self(name)] if name in self.stores.sites else []

    def enlist(self, rows: Mapping[str, Rows | Selection]) -> None:
        """Make a store for each of those sites, and fill it. If one fails, none takes part."""
        new = {name: self.stores.create_site(name, self.settings) for name in rows}
        for name, store in new.items():
            Site(name, store, self.settings, self.task).set_up(rows[name])
        self.stores.enlist(new)


def erasure_keys(settings: Settings, ids: Collection[str], origin: str) -> Keys:
    """What is listed to keep those patients out: their keys, and the keys of their ids' loose forms."""
    forms = [LOOSE + loose_id(id_) for id_ in ids if loose_id(id_) != id_]
    return settings.keys([*ids, *forms], origin)


def lacking(tickets: Sequence[str]) -> str:
    """What is wrong with a store that lacks those tickets."""
    more = f" and {len(tickets) - 10:,} more" if len(tickets) > 10 else ""
    return (
        f"was restored from an older backup: it lacks the tickets {', '.join(tickets[:10])}{more}"
    )


def _without(shard: Shard, erased: list[Keys]) -> Shard:
    """The shard with those patients' rows, if it has any, as its `removed` ones."""
    gone = shard.rows.belongs_to(np.concatenate([NOBODY, *erased]))
    if not gone.any():
        return shard
    return replace(shard, rows=shard.rows.take(~gone), removed=shard.rows.take(gone))


def _same_record(old: Rows, new: Rows) -> Bools:
    """Which old rows are of a patient for whom the same hospital has new rows."""
    same = np.zeros(len(old), bool)
    for origin in set(new.sites):
        keys = new.keys[new.sites == origin]
        same |= (old.sites == origin) & old.belongs_to(keys)
    return same


def _forget_keys(memory: Arrays, names: Collection[str], removed: Rows) -> None:
    """A silent shard's method has had no turn to replace an entry, such as an anchor, that names them."""
    for name in memory.keys() & names:
        if memory[name].dtype == np.uint64 and removed.holds(memory[name]).any():
            del memory[name]
