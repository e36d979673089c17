"""The records that sites and the coordinator keep."""

import secrets
from collections.abc import Iterable, Mapping, Sized
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from pateraser_fl.arrays import NOBODY, Arrays, Keys
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.learning.update import Update, Updates

Kind: TypeAlias = Literal["train", "erase", "add", "join", "withdraw", "remove", "recover"]
"""A `recover` ticket stands for requests of any kind that a restored backup has lost."""

REMOVING = ("erase", "withdraw", "remove", "recover")
"""The kinds of request that take rows out of the model, or may."""
TRAINING = ("train", "join")
"""The kinds that ask shards for a first update. Sites keep no note of them."""


def new_ticket() -> str:
    """A random name, which tells nothing about the patient."""
    return secrets.token_hex(8)


class Mark(NamedTuple):
    """One erasure or readmission of a patient.

    Attributes:
        ticket: empty if they had no rows, or if format 1 erased them.
        filed: 0 in the latter case.
    """

    ticket: str = ""
    filed: float = 0.0


def is_erased(marks: Sized) -> bool:
    """A patient's marks are erasures and readmissions in turn."""
    return len(marks) % 2 == 1


class Request(NamedTuple):
    """A site's note that one shard must train again. It never leaves the site.

    Attributes:
        keys: the patients whom the client must remove first.
    """

    ticket: str
    kind: Kind
    shard: int
    keys: Keys
    filed: float


@dataclass(frozen=True, eq=False)
class SiteChange:
    """What one request changes in one site's store.

    Attributes:
        erasing: by slot, the patients to erase.
        rows, memory: by slot, what takes the place of the old.
        erased: the keys to put on the list of erased patients.
    """

    erasing: Mapping[int, Keys] = field(default_factory=dict)
    rows: Mapping[int, Rows] = field(default_factory=dict)
    memory: Mapping[int, Arrays] = field(default_factory=dict)
    erased: Keys = field(default_factory=NOBODY.copy)

    def shards(self, site: str) -> list[ShardId]:
        """The shards of that site which must train again."""
        return [ShardId(site, slot) for slot in (*self.erasing, *self.rows) if slot >= 0]


class Progress(NamedTuple):
    """How a shard's store compares with the tickets that the coordinator has completed for it.

    Attributes:
        lacks: the tickets that the store has never heard of: it was restored from an older backup.
        ahead: the kind and filing time of those that it has carried out and the coordinator has not.
    """

    lacks: tuple[str, ...]
    ahead: Mapping[str, tuple[Kind, float]]


@dataclass(frozen=True)
class Ticket:
    """A filed request, as the coordinator knows it: a random `id`, its `kind` and shards, but no patient.

    Attributes:
        shards: those that must send a new update.
        waiting: those of them that have not yet.
        filed: seconds on the federation's clock.
        reason: why the last round left it pending.
        site: the site that withdraws.
        leaving: that site is kept for the method's rounds, and is deleted after them.
        learned: the method has run its rounds for it, so that only the deletion is left.
        recovered: the coordinator learned of it from the sites, as after a backup was put back.
        notes: for its receipt.
    """

    id: str
    kind: Kind
    shards: tuple[ShardId, ...]
    waiting: tuple[ShardId, ...]
    filed: float
    reason: str = ""
    site: str = ""
    leaving: bool = False
    learned: bool = False
    recovered: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Receipt:
    """A completed request: one line of the ledger.

    Attributes:
        ticket, kind, shards, filed: as in its `Ticket`.
        completed: seconds on the federation's clock.
        model_sha256: the digest of the model that followed it; None if none was left.
        notes: what else a reader must know, such as that the method is approximate.
        site: the one that withdrew; format 1 did not record it.
    """

    ticket: str
    kind: Kind
    shards: tuple[ShardId, ...]
    filed: float
    completed: float
    model_sha256: str | None
    notes: tuple[str, ...] = ()
    site: str = ""


class UpdateTable(dict[ShardId, Update | None]):
    """The current update of each shard that has answered; None where it is silent.

    Change it only by `put` and `drop`, which keep the stack of `stacked` current.
    """

    _stack: Updates | None = None
    _positions: Mapping[ShardId, int] = {}

    @property
    def speaking(self) -> list[ShardId]:
        """The shards that are not silent, in order."""
        return sorted(shard for shard, update in self.items() if update is not None)

    def put(self, shard: ShardId, update: Update | None) -> None:
        """Replace a shard's update."""
        self[shard] = update
        if self._stack is not None and update is not None and shard in self._positions:
            self._stack.overwrite(self._positions[shard], update)
        elif update is not None or shard in self._positions:
            self._stack = None

    def drop(self, shard: ShardId) -> None:
        """Leave a shard out, as if it had never answered."""
        self.pop(shard, None)
        self._stack = None

    def stacked(self) -> Updates | None:
        """The updates that are not silent, in the order of their names. The next `put` may overwrite it."""
        if self._stack is None:
            self._positions = {shard: position for position, shard in enumerate(self.speaking)}
            sent: list[Any] = [self[shard] for shard in self._positions]
            self._stack = Updates.stack(sent) if sent else None
        return self._stack


@dataclass
class CoordinatorState:
    """All that the coordinator holds.

    Attributes:
        shards: every shard of the federation. One without an entry in `updates` is left out of the model.
        why_no_model: the reason, while `model` is None.
        tickets: those still pending, oldest first.
        receipts: only ever appended to.
        round: the number of the last round.
        shared: what the method's `prepare` fitted at set-up.
        memory: what a `RoundsMethod` keeps at the server.
    """

    shards: frozenset[ShardId] = frozenset()
    updates: UpdateTable = field(default_factory=UpdateTable)
    model: Model | None = None
    why_no_model: str = "The federation has not trained yet; call train()."
    tickets: dict[str, Ticket] = field(default_factory=dict)
    receipts: list[Receipt] = field(default_factory=list)
    round: int = 0
    shared: Arrays = field(default_factory=dict)
    memory: Arrays = field(default_factory=dict)

    @property
    def model_sha256(self) -> str | None:
        """The model's digest; None if there is no model."""
        return None if self.model is None else self.model.sha256

    @property
    def silent_shards(self) -> list[ShardId]:
        """The shards that answered without an update, in order."""
        return sorted(self.updates.keys() - self.updates.speaking)

    def shards_at(self, site: str) -> list[ShardId]:
        """That site's shards, in order."""
        return sorted(shard for shard in self.shards if shard.site == site)

    def pending(self, *kinds: str) -> list[str]:
        """The pending tickets of those kinds, oldest first."""
        return [ticket.id for ticket in self.tickets.values() if ticket.kind in kinds]

    def leaving(self) -> dict[str, str]:
        """The ticket of each site whose withdrawal waits for the method's rounds."""
        return {ticket.site: ticket.id for ticket in self.tickets.values() if ticket.leaving}

    def file(
        self,
        name: str,
        kind: Kind,
        shards: Iterable[ShardId],
        filed: float,
        **facts: Any,
    ) -> Ticket:
        """Add a ticket, with `facts` as its further fields. If it is pending already, add those shards."""
        old = self.tickets.get(name) or Ticket(name, kind, (), (), filed, **facts)
        new = set(shards).difference(old.shards)
        if kind in TRAINING:
            self.shards |= new
        self.tickets[name] = replace(
            old,
            shards=tuple(sorted(new.union(old.shards))),
            waiting=tuple(sorted(new.union(old.waiting))),
        )
        return self.tickets[name]

    def drop_site(self, site: str, *, updates: bool = True) -> None:
        """Strike a site's shards off, with their `updates`, and wait for them no more."""
        gone = self.shards_at(site)
        self.shards = self.shards.difference(gone)
        if updates:
            for shard in gone:
                self.updates.drop(shard)
        for name, old in self.tickets.items():
            waiting = tuple(shard for shard in old.waiting if shard.site != site)
            leaving = old.leaving and old.site != site
            self.tickets[name] = replace(old, waiting=waiting, leaving=leaving)

    def history(self) -> list[Ticket]:
        """Every ticket: those with a receipt in the ledger's order, then those that are pending."""
        done = [
            Ticket(one.ticket, one.kind, one.shards, (), one.filed, site=one.site)
            for one in self.receipts
        ]
        return [*done, *self.tickets.values()]

    def withdrawn_sites(self) -> dict[str, Ticket | None]:
        """The sites that have left, each with its withdrawal if the ledger names it."""
        history = self.history()
        ever = {shard.site for ticket in history for shard in ticket.shards}
        tickets = {ticket.site: ticket for ticket in history}
        return {site: tickets.get(site) for site in ever - {shard.site for shard in self.shards}}

    def completed(self) -> dict[ShardId, tuple[str, ...]]:
        """By shard, the tickets that it has carried out since it joined."""
        done: dict[ShardId, list[str]] = {}
        for ticket in self.history():
            for shard in ticket.shards:
                if ticket.kind == "join":
                    done[shard] = []
                elif ticket.kind != "train" and shard not in ticket.waiting:
                    done.setdefault(shard, []).append(ticket.id)
        return {shard: tuple(dict.fromkeys(done.get(shard, ()))) for shard in self.shards}
