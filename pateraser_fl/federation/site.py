"""A hospital: it holds rows and requests, and trains its shards. Nothing here sends a message."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from pateraser_fl.arrays import NOBODY, Arrays, Bools, Ints, Keys
from pateraser_fl.data.ids import loose_id
from pateraser_fl.errors import InputError, PatEraserError
from pateraser_fl.learning.rows import Rows, Selection, grouped
from pateraser_fl.learning.shard import Shard, ShardId, Task, shard_by_hash
from pateraser_fl.learning.threads import one_blas_thread
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.registry import method_name
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import Filing, Progress, Request, SiteChange
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED, SiteStore, Stores


class RefusalError(PatEraserError):
    """A client will not answer. The text is sent to the server, so it must hold no patient's data."""


@dataclass(frozen=True, eq=False)
class Site:
    """One store of rows, with the rules for filing requests against it and for training its shards.

    Rows lie in slots: one for each shard, `HELD_OUT` and `UNASSIGNED`. A deployed hospital has a `secret`,
    which it adds to the key of its mask.
    """

    name: str
    store: SiteStore
    settings: Settings
    task: Task
    secret: bytes = field(default=b"", repr=False, kw_only=True)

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
            groups = grouped(self.slots_by_hash(rows.keys) - HELD_OUT, self.n_shards + 1)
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
        slots = self.slots_by_hash(keys)
        return {slot: np.flatnonzero(slots == slot) for slot in sorted(set(slots.tolist()))}

    def find(self, keys: Keys, candidates: Mapping[int, Ints] | None = None) -> dict[int, Ints]:
        """The `candidates` that are really there. Patients whose erasure is filed are not found."""
        found = {}
        for slot, at in (self.candidates(keys) if candidates is None else candidates).items():
            held = at[self.store.rows(slot).holds(keys[at])]
            if len(held) and len(live := held[~self.store.erased(keys[held])]):
                found[slot] = live
        return found

    def ids_like(self, forms: Collection[str], origin: str) -> list[str]:
        """The ids of that site's stored patients whose `loose_id` is among the forms. It reads every row."""
        return [one for one in dict.fromkeys(self.row_ids(origin)) if loose_id(one) in forms]

    def row_ids(self, origin: str) -> list[str]:
        """The id of each stored row whose patient could be from that site."""
        both, shared = (self.training_rows(), self.held_out_rows()), self.settings.shared_ids
        return np.concatenate([one.ids if shared else one.ids[one.sites == origin] for one in both]).tolist()

    def file(self, filing: Filing, change: SiteChange) -> list[ShardId]:
        """Store a request's change, once, and return the shards that must train again.

        Rows to erase wait for their client, unless they are in no shard.
        """
        store, ticket = self.store, filing.ticket
        shards = {
            slot: change.erasing.get(slot, NOBODY) for slot in (*change.erasing, *change.rows) if slot >= 0
        }
        with store.transaction():
            if not store.has_filed(ticket):
                store.set_erased(change.readmitted, False)
                store.set_erased(change.erased, True)
                for slot in change.erasing.keys() - shards.keys():
                    rows, keys = store.rows(slot), change.erasing[slot]
                    self._put_rows(slot, rows.take(~rows.belongs_to(keys)), keys)
                for slot, rows in change.rows.items():
                    if filing.kind == "add":
                        self.note_delivery(slot, ticket, rows, store.rows(slot))
                    self._put_rows(slot, rows)
                for slot, memory in change.memory.items():
                    store.put_memory(slot, memory)
                for slot, keys in shards.items():
                    store.put_request(Request(ticket, filing.kind, slot, keys, filing.filed))
                store.mark_filed(ticket)
        return [ShardId(self.name, slot) for slot in shards]

    def note_delivery(self, slot: int, ticket: str, rows: Rows, old: Rows) -> None:
        """Remember which rows a ticket brought, so that a bad delivery can be removed."""
        if not self.task.simulated and len(new := np.setdiff1d(rows.fingerprints(), old.fingerprints())):
            self.store.put_deliveries(slot, {**self.store.deliveries(slot), ticket: new})

    def delivered(self, ticket: str, slot: int, rows: Rows) -> Bools:
        """Which of a slot's rows that ticket brought."""
        return _among(rows.fingerprints(), self.store.deliveries(slot).get(ticket, NOBODY))

    def progress(self, number: int, completed: Collection[str]) -> Progress:
        """Compare a shard's tickets with those that the coordinator has completed for it."""
        closed, done = self.store.closed(number), set(completed)
        known = {*closed, *(request.ticket for request in self.store.requests(number))}
        ahead = {ticket: facts for ticket, facts in closed.items() if ticket not in done}
        return Progress(tuple(ticket for ticket in completed if ticket not in known), ahead)

    def being_erased(self, shard: int | None = None) -> Keys:
        """The patients whose erasure is filed but has not reached the client."""
        return np.concatenate([NOBODY, *(request.keys for request in self.store.requests(shard))])

    def train(self, number: int, tickets: Collection[str], completed: Collection[str] = ()) -> Update | None:
        """Carry out those tickets and train the shard from scratch. A repeated ticket changes nothing.

        A `completed` ticket that is open here was undone by a restored backup, and is carried out again.
        """
        with self.store.transaction():
            requests = {request.ticket: request for request in self.store.requests(number)}
            for ticket in tickets:
                if ticket not in requests and not self.store.is_closed(number, ticket):
                    raise RefusalError(f"ticket {ticket} was not filed for this shard")
            undone = requests.keys() & completed
            due = [ticket for ticket in requests if ticket in tickets or ticket in undone]
            shard = replace(
                self.shard(number), occasion="restored" if undone else "change" if due else "repeat"
            )
            if due:
                gone = shard.rows.belongs_to(np.concatenate([requests[ticket].keys for ticket in due]))
                if gone.any():
                    shard = replace(shard, rows=shard.rows.take(~gone), removed=shard.rows.take(gone))
            remembered = bool(shard.memory)
            update = self._local_update(shard)
            if shard.removed is not None:
                if update is None:
                    _forget_keys(shard.memory, self.settings.method.given, shard.removed)
                self._put_rows(number, shard.rows, shard.removed.keys)
            if remembered or shard.memory:
                self.store.put_memory(number, shard.memory)
            self.store.close_requests(number, due)
        return update

    @contextmanager
    def lent(self, number: int, tickets: Collection[str], leaving: bool) -> Iterator[Shard]:
        """A shard for one message of a method's own rounds. Only its memory is saved afterwards.

        Its `removed` rows are those that the tickets erase, or all if the site is `leaving`.
        """
        with self.store.transaction():
            shard, requests = (
                self.shard(number),
                {one.ticket: one.keys for one in self.store.requests(number)},
            )
            for ticket in set(tickets) - requests.keys():
                raise RefusalError(f"ticket {ticket} was not filed for this shard, or is closed")
            rows, remembered = shard.rows, bool(shard.memory)
            if leaving:
                shard = replace(shard, rows=rows.take(np.zeros(len(rows), bool)), removed=rows)
            elif requests:
                gone = rows.belongs_to(np.concatenate([NOBODY, *map(requests.__getitem__, tickets)]))
                removed = rows.take(gone) if gone.any() else None
                shard = replace(shard, rows=self.current_rows(number), removed=removed)
            yield shard
            if remembered or shard.memory:
                self.store.put_memory(number, shard.memory)

    def replay(self, number: int) -> Update | None:
        """Train a shard from its stored rows and the memory that the method takes as given; save nothing."""
        shard = self.shard(number)
        given = {name: value for name, value in shard.memory.items() if name in self.settings.method.given}
        return self._local_update(replace(shard, memory=given, occasion="replay"))

    def shard(self, number: int) -> Shard:
        return Shard(
            ShardId(self.name, number),
            self.store.rows(number),
            self.store.memory(number),
            mask_level=self.settings.mask_levels.get(self.name, 1.0),
            secret=self.secret,
        )

    def current_rows(self, slot: int) -> Rows:
        """A slot's rows, without the patients whose erasure is filed."""
        rows, leaving = self.store.rows(slot), self.being_erased(slot)
        return rows.take(~rows.belongs_to(leaving)) if len(leaving) else rows

    def training_rows(self) -> Rows:
        """Every training patient's rows, once, whichever shards hold them."""
        parts = [self.current_rows(slot) for slot in self.slots if slot != HELD_OUT]
        if self.settings.method.overrides("partition"):
            parts = without_repeats(parts)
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

    def slots_by_hash(self, keys: Keys) -> Ints:
        """Where new patients go."""
        numbers = shard_by_hash(keys, self.n_shards)
        return np.where(self.settings.held_out(keys), HELD_OUT, numbers)

    def _put_rows(self, slot: int, rows: Rows, changed: Keys | None = None) -> None:
        """Replace a slot's rows. The fingerprint of a row goes with it."""
        self.store.put_rows(slot, rows, changed)
        if deliveries := self.store.deliveries(slot):
            left = rows.fingerprints()
            kept = {ticket: marks[_among(marks, left)] for ticket, marks in deliveries.items()}
            self.store.put_deliveries(slot, {ticket: marks for ticket, marks in kept.items() if len(marks)})


@dataclass(frozen=True, eq=False)
class SiteOpener:
    """Opens a site by name, wherever a client runs."""

    stores: Stores
    settings: Settings
    task: Task

    def __call__(self, name: str) -> Site:
        return Site(name, self.stores.open_site(name), self.settings, self.task)

    def holding(self, origin: str) -> list[Site]:
        """The stores that may hold a patient of that site."""
        names = self.stores.site_names()
        if not self.settings.shared_ids:
            names = [name for name in [self.settings.store_name(origin)] if name in names]
        return list(map(self, names))


def lacking(tickets: Sequence[str]) -> str:
    """What is wrong with a store that lacks those tickets."""
    more = f" and {len(tickets) - 10:,} more" if len(tickets) > 10 else ""
    return f"was restored from an older backup: it lacks the tickets {', '.join(tickets[:10])}{more}"


def _forget_keys(memory: Arrays, names: Collection[str], removed: Rows) -> None:
    """A silent shard's method has had no turn to replace an entry, such as an anchor, that names them."""
    for name in memory.keys() & names:
        if memory[name].dtype == np.uint64 and removed.holds(memory[name]).any():
            del memory[name]


def _among(values: Keys, others: Keys) -> Bools:
    ordered = np.sort(others)  # `np.isin` overflows on 64 unsigned bits in NumPy 2.0.0
    return ordered.searchsorted(values, "right") > ordered.searchsorted(values, "left")


def without_repeats(parts: list[Rows]) -> list[Rows]:
    """Overlapping shards hold whole patients, so each patient is taken from the first that has them."""
    seen, kept = NOBODY, []
    for part in parts:
        kept.append(part.take(~part.belongs_to(seen)))
        seen = np.concatenate([seen, kept[-1].keys])
    return kept
