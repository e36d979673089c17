"""The coordinator's store in a folder of its own: updates, the model, tickets and the ledger."""

import hashlib
import json
import platform
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import scipy
from threadpoolctl import threadpool_info

from pateraser_fl.arrays import Arrays
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.registry import require
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import Database, StoredRecord
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.ledger import (
    GENESIS,
    append_receipt,
    checked_lines,
    create_ledger,
    receipt_of,
    shard_ids,
)
from pateraser_fl.storage.migration import restart_training
from pateraser_fl.storage.records import CoordinatorState, Ticket, UpdateTable
from pateraser_fl.storage.versions import StoredSettings

COORDINATOR_FILE = "coordinator.db"


@dataclass(frozen=True, eq=False)
class _Saved:
    """What the file holds, so that a save writes only what differs.

    Attributes:
        tickets: each with the number that keeps it in order.
        edition: counts the saves, which shows whether another process has made one.
    """

    shards: frozenset[ShardId] = frozenset()
    model: Model | None = None
    shared: Arrays | None = None
    memory: Arrays | None = None
    tickets: Mapping[str, tuple[int, Ticket]] = field(default_factory=dict)
    receipts: int = 0
    head: str = GENESIS
    edition: int = 0


class DiskCoordinatorStore:
    """A `CoordinatorStore`. It refuses to save over what another process saved since the last `load`."""

    def __init__(self, folder: str | PathLike[str], wait: float = WAIT, snapshot: bool = False) -> None:
        self.folder = Path(folder)
        self.database = Database(self.folder / COORDINATOR_FILE, wait, snapshot)
        self._saved = _Saved()

    @classmethod
    def create(cls, folder: str | PathLike[str], settings: Settings) -> Self:
        require(settings.method, "store")
        store, empty = cls(folder), CoordinatorState()
        database = store.database
        if database.path.exists():
            raise InputError(f"{folder} already holds a coordinator's store; name a new folder.")
        with database.creating() as connection:
            create_ledger(connection)
            store.save_settings(settings)
            database.put("shards", [])
            database.put("model", None)
            database.put("shared", None)
            database.put("state", _summary(empty, store._saved))
        return store

    @property
    def stored_settings(self) -> StoredSettings:
        return StoredSettings.read(self.database)

    def settings(self) -> Settings:
        """The settings, or `StorageError` if another version of the method made the updates."""
        return self.stored_settings.require_current(self.folder)

    def save_settings(self, settings: Settings) -> None:
        StoredSettings.of(settings).write(self.database)

    def upgrade(self, settings: Settings, now: float) -> Ticket:
        """In one step: take the new settings, drop every update and the model, and file a training."""
        with self.database.session(write=True):
            state = self.load()
            ticket = restart_training(state, settings, self.stored_settings.upgrade_note(), now)
            self.database.delete_group("update")
            self.save_settings(settings)
            self.save(state, ())
        return ticket

    def load(self) -> CoordinatorState:
        database = self.database
        with database.session():
            summary, model = database.get("state").values, database.get("model")
            updates, filed = database.group("update"), [one.values for one in database.group("ticket")]
            if (len(updates), len(filed)) != (summary["updates"], summary["tickets"]):
                raise database.damaged("an update or a ticket is missing")
            tickets = {one["id"]: (number, _ticket(one)) for number, one in filed}
            state = CoordinatorState(
                shards=set(shard_ids(database.get("shards").values)),
                updates=UpdateTable({ShardId(*one.values["shard"]): _update(one) for one in updates}),
                model=model.values and self._model(model),
                why_no_model=summary["why_no_model"],
                tickets={name: ticket for name, (_, ticket) in tickets.items()},
                receipts=list(map(receipt_of, checked_lines(database, summary["head"]))),
                round=summary["round"],
                shared=database.get("shared").own_arrays(),
                memory=database.get("memory").own_arrays() if summary.get("memory") else {},
            )
        self._saved = _as_saved(state, tickets, summary["head"], summary["edition"])
        return state

    def save(self, state: CoordinatorState, changed: Collection[ShardId]) -> None:
        database, old = self.database, self._saved
        with database.session(write=True) as connection:
            if database.get("state").values["edition"] != old.edition:
                raise StorageError(f"Another process has changed {database.path} meanwhile; try again.")
            for shard in changed:
                self._put_update(shard, state.updates)
            if state.shards != old.shards:
                database.put("shards", sorted(state.shards))
            if state.model is not old.model:
                self._put_model(state.model)
            if state.shared is not old.shared:
                database.put("shared", None, state.shared)
            if state.memory is not old.memory and (state.memory or old.memory):
                database.put("memory", None, state.memory)
            head = old.head
            for receipt in state.receipts[old.receipts :]:
                head = append_receipt(connection, receipt, head)
            new = _as_saved(state, self._put_tickets(state.tickets), head, old.edition + 1)
            database.put("state", _summary(state, new))
        self._saved = new

    def ledger_head(self) -> str:
        return str(self.database.get("state").values["head"])

    def ledger_lines(self) -> list[str]:
        """The receipts as lines of JSON, with their chain checked."""
        with self.database.session():
            return checked_lines(self.database, self.ledger_head())

    def computed_elsewhere(self) -> tuple[set[ShardId], bool]:
        """The shards whose update another machine saved, and whether one saved the model."""
        with self.database.session():
            updates = [one.values for one in self.database.group("update")]
            model = self.database.get("model").values
        shards = {ShardId(*one["shard"]) for one in updates if one["machine"] != this_machine()}
        return shards, model is not None and model["machine"] != this_machine()

    def _model(self, record: StoredRecord) -> Model:
        read = partial(Model.from_arrays, record.own_arrays(), tuple(record.values["notes"]))
        try:
            return read()
        except InputError:  # the encoder's kind is registered when the method's module is imported
            self.stored_settings.upgraded()
            return read()

    def _put_update(self, shard: ShardId, updates: UpdateTable) -> None:
        name = f"update/{json.dumps(shard)}"
        if shard not in updates:
            self.database.delete(name)
            return
        update = updates[shard]
        arrays = {} if update is None else update.to_arrays()
        self.database.put(name, {"shard": shard, "machine": this_machine()}, arrays)

    def _put_model(self, model: Model | None) -> None:
        if model is None:
            self.database.put("model", None)
        else:
            self.database.put("model", {"notes": model.notes, "machine": this_machine()}, model.to_arrays())

    def _put_tickets(self, tickets: Mapping[str, Ticket]) -> dict[str, tuple[int, Ticket]]:
        numbered = dict(self._saved.tickets)
        last = max((number for number, _ in numbered.values()), default=0)
        for name in numbered.keys() - tickets.keys():
            self.database.delete(f"ticket/{numbered.pop(name)[0]:012d}")
        for name, ticket in tickets.items():
            number, before = numbered.get(name) or ((last := last + 1), None)
            if ticket is not before:
                self.database.put(f"ticket/{number:012d}", [number, vars(ticket)])
                numbered[name] = number, ticket
        return numbered


def _as_saved(
    state: CoordinatorState, tickets: Mapping[str, tuple[int, Ticket]], head: str, edition: int
) -> _Saved:
    shards = frozenset(state.shards)
    return _Saved(
        shards, state.model, state.shared, state.memory, tickets, len(state.receipts), head, edition
    )


def _summary(state: CoordinatorState, saved: _Saved) -> dict[str, Any]:
    counts = {"updates": len(state.updates), "tickets": len(state.tickets), "round": state.round}
    counts["memory"] = len(state.memory)
    return {**counts, "why_no_model": state.why_no_model, "head": saved.head, "edition": saved.edition}


def _update(record: StoredRecord) -> Update | None:
    return Update.from_arrays(record.arrays) if record.arrays else None


def _ticket(values: dict[str, Any]) -> Ticket:
    shards: dict[str, Any] = {name: shard_ids(values[name]) for name in ("shards", "waiting")}
    return replace(Ticket(**values | shards), notes=tuple(values.get("notes", ())))


@cache
def this_machine() -> str:
    """A digest of what decides the rounding: system, processor features, NumPy, SciPy and BLAS kernels.

    The same rows give the same bits only where it is the same.
    """
    build = np.show_config(mode="dicts")
    # Only NumPy's own BLAS: which others are loaded depends on what the process has imported.
    version = build["Build Dependencies"]["blas"].get("version", "")
    kernels = {str(one.get("architecture")) for one in threadpool_info() if one["version"] == version}
    system = [platform.system(), platform.machine(), platform.libc_ver(), build.get("SIMD Extensions")]
    facts = [system, np.__version__, scipy.__version__, version, sorted(kernels)]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]
