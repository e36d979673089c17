"""What the user's state folder remembers of a federation, by which a restored backup is noticed."""

import hashlib
import json
import os
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from platformdirs import user_state_dir

from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.records import CoordinatorState, is_erased


@dataclass(frozen=True)
class Missed:
    """What happened at a folder's path, and the folder does not know of.

    Attributes:
        erased: entries for its `ErasedLists`.
        withdrawals: the ticket and the filing time, by site.
        receipts: the kind, by ticket.
    """

    erased: dict[str, Any]
    withdrawals: dict[str, tuple[str, float]]
    receipts: dict[str, str]


class RestoreGuard:
    """One file for each federation and path: its ledger's tickets, its exports, and its erased hashes.

    The hashes are useless without the folder's secret. Each line is a JSON object that updates the lines
    before it. A line is written after its transaction, so the file may lag but never leads.
    """

    def __init__(self, stores: DiskStores) -> None:
        self._stores = stores
        self._erased = stores.erased
        self._receipts = 0
        self._warned = stores.database.read_only
        # The first receipt has a random ticket, and no migration changes it. A hospital has no ledger.
        first = "coordinator/ledger/000000001"
        identity = (
            stores.records[first] if first in stores.records else stores.erased.secrets("")[0]
        )
        self._name = _digest(identity.encode() + os.fsencode(stores.folder.resolve())) + ".jsonl"
        self._content = bytearray()
        with self._tolerating(), suppress(FileNotFoundError, NotADirectoryError):
            self._content += (_state_folder() / self._name).read_bytes()

    @cached_property
    def _kept(self) -> dict[str, Any]:
        kept: dict[str, Any] = {}
        for line in self._content.split(b"\n"):
            with suppress(ValueError, TypeError):  # a kill has cut it short
                kept |= json.loads(line)
        return kept

    def start(self, state: CoordinatorState) -> Missed | None:
        """What a folder has missed; if nothing, remember it all. That is quick if it is as it was left."""
        if self._content.endswith(self._head_line(state)):
            self._receipts = len(state.receipts)
            return None
        missed = self.missed(state)
        if not missed:
            self.update(state, whole=True)
        return missed

    def group(self, kind: str) -> dict[str, Any]:
        """What is remembered of one kind: "erased", "site", "receipt" or "export"."""
        start = f"{kind}/"
        return {
            name.removeprefix(start): value
            for name, value in self._kept.items()
            if value and name.startswith(start)
        }

    def missed(self, state: CoordinatorState) -> Missed | None:
        """None unless the folder is behind."""
        own = self._erased.entries()
        remembered = self.group("erased")
        secrets = self._secret_digests(remembered)
        erased = {}
        for one, (name, marks, secret) in remembered.items():
            _, known = own.get(one, (name, []))
            lacks = is_erased(marks) and not is_erased(known) and marks[-1] not in known
            if lacks and secret == secrets[name]:
                erased[one] = [name, marks]
        tickets = {ticket.id for ticket in state.history()}
        withdrawals = {
            site: (ticket, filed)
            for site, (ticket, filed) in self.group("site").items()
            if ticket not in tickets and state.shards_at(site)
        }
        receipts = {one: kind for one, kind in self.group("receipt").items() if one not in tickets}
        return Missed(erased, withdrawals, receipts) if erased or withdrawals or receipts else None

    def update(self, state: CoordinatorState, whole: bool = False) -> None:
        """Remember what has changed, or the `whole` folder. It must not be behind."""
        erased = self._erased
        if whole:
            self._receipts = 0
            erased.changed.update(erased.entries())
        now: dict[str, Any] = {}
        for receipt in state.receipts[self._receipts :]:
            now[f"receipt/{receipt.ticket}"] = receipt.kind
            if receipt.kind == "join":
                now |= {f"site/{shard.site}": None for shard in receipt.shards}
            elif receipt.site:
                now[f"site/{receipt.site}"] = [receipt.ticket, receipt.filed]
        entries = erased.entries(erased.changed)
        secrets = self._secret_digests(entries)
        for one, (name, marks) in entries.items():
            now[f"erased/{one}"] = [name, marks, secrets[name]]
        if not self._receipts:  # start anew, and write only what differs from the file
            now = {f"receipt/{ticket}": None for ticket in self.group("receipt")} | now
            exports = self._stores.records.group("export/")
            now |= {f"export/{name}": one for name, one in exports.items()}
            now = {name: value for name, value in now.items() if value != self._kept.get(name)}
        head = self._head_line(state)
        with self._tolerating():
            if now or not self._content.endswith(head):
                self._append(_line(now) + head)
            self._receipts = len(state.receipts)
            erased.changed.clear()

    def opted_out(self) -> set[str]:
        """The sites whose last word was to opt out. Most files need not be parsed for this."""
        return set(self.group("opted-out")) if b'"opted-out/' in self._content else set()

    def note_consent(self, sites: Iterable[str], searchable: bool) -> None:
        """Remember which sites have opted out of searches."""
        with self._tolerating():
            self._append(_line({f"opted-out/{site}": not searchable for site in sites}))

    def _head_line(self, state: CoordinatorState) -> bytes:
        """The file ends with this while it holds all that the folder does."""
        last = [(receipt.ticket, receipt.completed) for receipt in state.receipts[-1:]]
        return _line({"head": [last, self._erased.edition]})

    def _secret_digests(self, entries: dict[str, Any]) -> dict[str, str]:
        """For each of the entries' lists. A backup of format 1 may have other secrets and hashes."""
        lists = {entry[0] for entry in entries.values()}
        return {name: _digest(self._erased.secrets(name)[0].encode())[:8] for name in lists}

    def _append(self, lines: bytes) -> None:
        folder = _state_folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / self._name).touch(mode=0o600)
        with (folder / self._name).open("ab") as file:
            file.write(lines)
            file.flush()
            os.fsync(file.fileno())
        self._content += lines
        vars(self).pop("_kept", None)

    @contextmanager
    def _tolerating(self) -> Iterator[None]:
        """An erasure is never refused because the state folder cannot be used."""
        try:
            yield
        except (OSError, RuntimeError) as error:
            if not self._warned:
                warnings.warn(
                    f"The state folder cannot be used ({error}), so a backup that is put in the place "
                    f"of {self._stores.folder} would not be noticed; set PATERASER_STATE to another folder.",
                    stacklevel=2,
                )
            self._warned = True


def _line(news: dict[str, Any]) -> bytes:
    return b"\n" + json.dumps(news).encode()


def _state_folder() -> Path:
    return Path(os.environ.get("PATERASER_STATE") or user_state_dir("pateraser-fl", False))


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]
