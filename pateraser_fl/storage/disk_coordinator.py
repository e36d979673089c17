"""The coordinator's part of a database: updates, the model, tickets and the ledger.

The ledger is an append-only chain of lines of JSON. Each holds the SHA-256 of the line before it.
"""

import hashlib
import json
import platform
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
import scipy
from threadpoolctl import threadpool_info

from pateraser_fl.errors import InputError
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.learning.update import Update
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import Database, Records, record_name
from pateraser_fl.storage.records import CoordinatorState, Receipt, Ticket, UpdateTable, new_ticket
from pateraser_fl.storage.stores import CoordinatorStore
from pateraser_fl.storage.versions import StoredSettings

_GENESIS = "0" * 64


class DiskCoordinatorStore(CoordinatorStore):
    """A save writes what differs from the last load or save, so whoever saves holds the folder's lock.

    Attributes:
        ledger: the lines of the receipts that were loaded or saved.
    """

    def __init__(self, database: Database) -> None:
        self.database = database
        self.records = Records(database, "coordinator/")
        self.ledger: list[str] = []
        self._saved: dict[str, Any] = {}

    @property
    def ledger_head(self) -> str:
        """The digest of the ledger's last line, which vouches for all before it."""
        return _digest(self.ledger[-1]) if self.ledger else _GENESIS

    def load(self) -> CoordinatorState:
        records = self.records
        with self.database.transaction(write=False):
            summary = records["state"]
            updates = records.group("update/").values()
            if len(updates) != summary["updates"]:
                raise self.database.damaged("an update is missing")
            self.ledger = list(records.group("ledger/").values())
            state = CoordinatorState(
                shards=frozenset(map(ShardId._make, records["shards"])),
                updates=UpdateTable(
                    {ShardId(*one["shard"]): _update(one["arrays"]) for one in updates}
                ),
                model=self._model(records["model"]),
                why_no_model=summary["why_no_model"],
                tickets={
                    name: Ticket(**_typed(records[f"ticket/{name}"])) for name in summary["tickets"]
                },
                receipts=self._receipts(summary["head"]),
                round=summary["round"],
                shared=records["shared"],
                memory=records["memory"],
            )
        self._saved = _parts(state)
        return state

    def save(self, state: CoordinatorState, changed: Collection[ShardId] = ()) -> None:
        parts = _parts(state)
        with self.database.transaction():
            for shard in changed:
                if shard in state.updates:
                    update = state.updates[shard]
                    self.put_update(shard, update.to_arrays() if update else None, this_machine())
                else:
                    del self.records[_update_name(shard)]
            for name, part in parts.items():
                if name not in self._saved or part is not self._saved[name]:
                    self.records[name] = _plain(part)
            for name in self._saved.keys() - parts.keys():
                del self.records[name]
            for receipt in state.receipts[len(self.ledger) :]:
                entry = vars(receipt) | {"previous": self.ledger_head}
                for name in ("notes", "site"):
                    if not entry[name]:
                        del entry[name]
                self.append_line(json.dumps(entry))
            self.records["state"] = {
                "round": state.round,
                "why_no_model": state.why_no_model,
                "updates": len(state.updates),
                "tickets": list(state.tickets),
                "head": self.ledger_head,
            }
        self._saved = parts

    def put_update(
        self,
        shard: ShardId,
        arrays: dict[str, Any] | None,
        machine: str,
    ) -> None:
        """Write a shard's update, None if it is silent, with the machine that computed it."""
        self.records[_update_name(shard)] = {"shard": shard, "machine": machine, "arrays": arrays}

    def append_line(self, line: str) -> None:
        """Append to the ledger."""
        self.ledger.append(line)
        self.records[f"ledger/{len(self.ledger):09d}"] = line

    def upgrade(self, settings: Settings, now: float) -> Ticket:
        """Take new settings, drop all that the earlier method computed, and file a training of every shard.

        The shards keep their own memory, and with it any privacy account. Other pending tickets stay.

        Returns:
            The training's ticket, whose receipt will say that it was an upgrade.
        """
        with self.database.transaction():
            state = self.load()
            outdated = list(state.updates)
            state.updates = UpdateTable()
            state.model = None
            state.why_no_model = "The upgrade has not finished training; run what is pending."
            state.memory = {}
            if not settings.method.fits_at_set_up:
                state.shared = {}
            name = min(state.pending("train"), default=new_ticket())
            shards = tuple(sorted(state.shards))
            note = StoredSettings.read(self.database).upgrade_note()
            state.tickets[name] = Ticket(name, "train", shards, shards, now, notes=(note,))
            StoredSettings.of(settings).write(self.database)
            self.save(state, outdated)
        return state.tickets[name]

    def computed_elsewhere(self) -> tuple[set[ShardId], bool]:
        """The shards whose update another machine saved, and whether one saved the model."""
        updates = self.records.group("update/").values()
        shards = {ShardId(*one["shard"]) for one in updates if one["machine"] != this_machine()}
        model = self.records["model"]
        return shards, model is not None and model["machine"] != this_machine()

    def _model(self, record: dict[str, Any] | None) -> Model | None:
        if record is None:
            return None
        parts = (record["arrays"], tuple(record["notes"]))
        try:
            return Model.from_arrays(*parts)
        except InputError:  # the encoder's kind is registered when the method's module is imported
            StoredSettings.read(self.database).upgraded()
            return Model.from_arrays(*parts)

    def _receipts(self, head: str) -> list[Receipt]:
        """Walking back from the head, each line is known to be genuine before it is parsed."""
        receipts = []
        for number, line in reversed(list(enumerate(self.ledger, 1))):
            if _digest(line) != head:
                raise self.database.damaged(f"the ledger's chain is broken at entry {number}")
            entry = json.loads(line)
            head = entry.pop("previous")
            receipts.append(Receipt(**_typed(entry)))
        if head != _GENESIS:
            raise self.database.damaged("the ledger's chain lacks its first entries")
        return receipts[::-1]


@cache
def this_machine() -> str:
    """A digest of what decides the rounding: system, processor features, NumPy, SciPy and BLAS kernels.

    The same rows give the same bits only where it is the same.
    """
    build = np.show_config(mode="dicts")
    # Only NumPy's own BLAS: which others are loaded depends on what the process has imported.
    version = build["Build Dependencies"]["blas"].get("version", "")
    kernels = {
        str(one.get("architecture")) for one in threadpool_info() if one["version"] == version
    }
    system = [
        platform.system(),
        platform.machine(),
        platform.libc_ver(),
        build.get("SIMD Extensions"),
    ]
    facts = [system, np.__version__, scipy.__version__, version, sorted(kernels)]
    return _digest(json.dumps(facts))[:16]


def _parts(state: CoordinatorState) -> dict[str, Any]:
    """By the name of its record, each part of the state that is replaced when it changes."""
    parts = {name: getattr(state, name) for name in ("shards", "model", "shared", "memory")}
    return parts | {f"ticket/{name}": ticket for name, ticket in state.tickets.items()}


def _plain(part: Any) -> Any:
    match part:
        case Model():
            return {"arrays": part.to_arrays(), "notes": part.notes, "machine": this_machine()}
        case Ticket():
            return vars(part)
        case frozenset():
            return sorted(part)
        case dict():
            return {name: np.asarray(array) for name, array in part.items()}
    return part


def _typed(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields of a ticket or a receipt, with the types that JSON has lost."""
    for name in fields.keys() & {"shards", "waiting"}:
        fields[name] = tuple(map(ShardId._make, fields[name]))
    fields["notes"] = tuple(fields.get("notes", ()))
    return fields


def _update(arrays: dict[str, Any] | None) -> Update | None:
    return Update.from_arrays(arrays) if arrays else None


def _update_name(shard: ShardId) -> str:
    return f"update/{record_name(shard.site)}/{shard.number}"


def _digest(line: str) -> str:
    return hashlib.sha256(line.encode()).hexdigest()
