"""Format 1 as format 2. Nothing else knows of format 1.

In format 1 a folder had a database for the coordinator, one for each site and, from its second release on, a
journal. Each could be restored or interrupted apart from the others. Here the sites' stores count as the
truth, and whatever the coordinator lacks of it becomes a pending ticket.

A migration is one transaction, and the old files are deleted only after it. A site whose store is damaged or
behind is listed as unusable and keeps its old file, until a sound copy is put there or the site is given up.
The retraining that an earlier method's updates need is no part of this: see `versions`.
"""

import hashlib
import json
import math
import re
import shutil
import time
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pateraser_fl.arrays import NOBODY, Arrays
from pateraser_fl.data.ids import loose_id
from pateraser_fl.errors import StorageError
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage import files
from pateraser_fl.storage.database import FORMAT, PAGE, DamageError, Database
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.disk_site import DiskSiteStore, joined_chunks
from pateraser_fl.storage.records import CoordinatorState, SiteChange, new_ticket
from pateraser_fl.storage.stores import ANYWHERE, UNASSIGNED
from pateraser_fl.storage.versions import StoredSettings

_UNFINISHED = "set-up-unfinished"
_JOURNALS = ("journal.db", "journal.db-journal", "journal.db.new", "journal.db.new-journal")
_OLD_FILES = ("coordinator", *_JOURNALS, "sites", _UNFINISHED)
_FILED = "format-1/filed"
"""The record that has, for each site, the tickets that a sound copy of its store must have filed."""
_RECOVERED: dict[str, Any] = {
    "recovered": True,
    "reason": "the model has yet to catch up with the sites",
}


def has_old_files(folder: Path) -> bool:
    """Whether anything of format 1 is in the folder."""
    return any((folder / name).exists() for name in _OLD_FILES)


def holds_federation(folder: Path) -> bool:
    """Whether the folder holds a federation of format 1 whose set-up was finished."""
    return (folder / "coordinator").exists() and not interrupted_set_up(folder)


def is_read_only(folder: Path) -> bool:
    """Whether the folder holds a federation of format 1 that this user may not change."""
    return holds_federation(folder) and files.is_read_only(folder / "coordinator")


def interrupted_set_up(folder: Path) -> set[str]:
    """The names that an interrupted set-up of format 1 may have left, if the folder has one."""
    return set(_OLD_FILES) if (folder / _UNFINISHED).exists() else set()


def clear_interrupted_set_up(folder: Path) -> None:
    """Delete what `interrupted_set_up` names."""
    if interrupted_set_up(folder):
        for name in _OLD_FILES:
            _delete(folder / name)


def open_folder(path: Path, read_only: bool) -> Database:
    """The database at `path`, with all that its folder holds in format 1; in memory if `read_only`."""
    folder = path.parent
    if interrupted_set_up(folder):
        raise StorageError(
            f"The set-up of {folder} was interrupted; run `pateraser init` on it again."
        )
    if not path.exists() or not Database(path).format:
        if not holds_federation(folder):
            return Database(path)
        coordinator = _OldStore.read(folder / "coordinator" / "coordinator.db")
        if not read_only and not path.exists():
            files.make_file(path)
        database = Database(path, in_memory=read_only)
        with database.transaction():
            _FolderMigration(folder, coordinator, database).run()
    else:
        database = Database(path)
    if not read_only and has_old_files(folder) and database.format == FORMAT:
        finish(DiskStores(database))
    return database


def open_deployed(path: Path, read_only: bool) -> Database:
    """A deployed hospital's or coordinator's database, migrated in place; in memory if `read_only`."""
    source = Database(path)
    if source.format != 1:
        return source
    database = Database(path, in_memory=True) if read_only else source
    with database.transaction():
        if source.format == 1:  # or another node was quicker
            old = _OldStore(source)
            for table in ("records", "ledger"):
                database.execute(f"DROP TABLE IF EXISTS {table}")
            stores = DiskStores.create(database, old.settings)
            if "site" in old.values:
                name = old.value("site")["name"]
                _put_site(stores.open_site(name), old, _site_records(old))
                stores.note(sites=[name], unscreened_ids=True)
            else:
                stores.coordinator.save(_put_coordinator(stores, old))
                stores.records["keys"] = old.value("keys")
                stores.records["checks"] = old.values.get("checks", {})
    return database


def finish(stores: DiskStores) -> None:
    """Take up an unusable site's store if it is sound now. Then delete every old file that is not awaited."""
    folder = stores.folder
    if not has_old_files(folder):
        return
    if stores.facts["unusable"]:
        with stores.database.transaction():
            state = stores.coordinator.load()
            for name in list(stores.facts["unusable"]):
                _take_up_site(stores, state, name, stores.records[_FILED][name])
            stores.coordinator.save(state)
    done = {*stores.stored_settings.table["shards"], *stores.sites} - stores.facts[
        "unusable"
    ].keys()
    with files.explained(folder):
        for name in ("coordinator", *_JOURNALS):
            _delete(folder / name)
        for name in done:
            _delete(_site_file(folder, name).parent)
        with suppress(OSError):  # unless it still holds a store
            (folder / "sites").rmdir()
        files.sync_folder(folder)


class _OldStore:
    """All the records of a file of format 1. Each has JSON values, and arrays."""

    def __init__(self, database: Database) -> None:
        if database.format != 1:
            raise database.damaged("it is empty, or not a store")
        self.database = database
        self.values: dict[str, Any] = {}
        self.arrays: dict[str, Arrays] = {}
        for name, body in database.execute("SELECT name, body FROM records ORDER BY name"):
            self.values[name], layout = json.loads(database.unseal(name, body))
            self.arrays[name] = {}
            offset = PAGE
            for key, dtype, shape in layout:
                array = np.frombuffer(body, dtype, math.prod(shape), offset)
                self.arrays[name][key] = array.reshape(shape)
                offset += array.nbytes
        if "state" in self.values:
            self.ledger = [
                str(line) for (line,) in database.execute("SELECT line FROM ledger ORDER BY number")
            ]

    @classmethod
    def read(cls, path: Path) -> "_OldStore":
        with closing(Database(path)) as database:
            return cls(database)

    @property
    def settings(self) -> StoredSettings:
        return StoredSettings(**self.value("settings"))

    def value(self, name: str) -> Any:
        if name not in self.values:
            raise self.database.damaged(f"record {name} is missing")
        return self.values[name]

    def named_arrays(self, name: str) -> Arrays:
        self.value(name)
        return self.arrays[name]

    def names(self, start: str) -> list[str]:
        return [name for name in self.values if name.startswith(start)]

    def rows(self, names: list[str], n_columns: int) -> Rows:
        return joined_chunks([self.value(name) | self.arrays[name] for name in names], n_columns)

    def erased_list(self, prefix: str = "") -> tuple[str, list[int]]:
        """The secret and the hashes."""
        groups = [
            self.named_arrays(f"{prefix}erased/{group}").get("hashes", NOBODY)
            for group in range(16)
        ]
        return self.value(f"{prefix}secret"), np.concatenate(groups).tolist()


class _FolderMigration:
    """Fills an empty database from a folder of format 1."""

    def __init__(self, folder: Path, coordinator: _OldStore, database: Database) -> None:
        self.folder = folder
        self.coordinator = coordinator
        self.stores = DiskStores.create(database, coordinator.settings, _root_secret(folder))
        self.state = _put_coordinator(self.stores, coordinator)
        self.journal = None
        if (folder / "journal.db").exists() or coordinator.values.get("members", {}).get("edition"):
            self.journal = _OldStore.read(folder / "journal.db")
        self.noted: dict[str, Any] = self.journal.values if self.journal else {"late": None}
        self.filing: Any = self.noted.get("filing")

    def run(self) -> None:
        stores = self.stores
        outdated = set(self.state.updates)
        members = self._members()
        self._follow(members)
        for number in range(self.noted.get("lists", 0)):
            assert self.journal is not None
            stores.open_site(ANYWHERE).add_hashes(*self.journal.erased_list(f"list-{number}/"))
        stores.note(sites=sorted(members))

        filed = {}
        taken_up = {}
        for name in members:
            last = self._last_ticket(name)
            filed[name] = [last] if last else []
            taken_up[name] = _take_up_site(stores, self.state, name, filed[name])
        if self.filing and self.filing["ticket"] in self.state.tickets:
            self._finish_filing(taken_up, filed)
        if self.journal is None and stores.stored_settings.table["shared_ids"]:
            self._erase_everywhere()
        stores.records[_FILED] = filed
        stores.note(
            lost_erasures=self._lost_erasures(),
            unscreened_ids="late" in self.noted or any(map(_may_hold_twins, stores.sites.values())),
        )
        stores.coordinator.save(self.state, outdated - self.state.updates.keys())

    def _members(self) -> dict[str, str]:
        """The sites, each with the ticket under which it joined; empty for the first ones.

        That is the newer of two lists, with any site that joined after both were backed up.
        """
        listed = self.coordinator.values.get("members", {"joined": {}, "edition": 0, "left": []})
        listed["joined"] = {
            name: listed["joined"].get(name, "") for name in self.coordinator.value("sites")
        }
        newest = max(
            listed, self.noted.get("members", listed), key=lambda members: members["edition"]
        )
        joined = dict(newest["joined"])
        settings = self.coordinator.settings
        expected = {_site_file(self.folder, name) for name in joined}
        for path in set(self.folder.glob("sites/*/site.db")) - expected:
            with suppress(DamageError):
                name = _OldStore.read(path).value("site")["name"]
                ticket = _read_site(self.folder, name, settings).values.get("joined", "")
                # One that withdrew or never finished joining is in the settings, without a ticket that holds.
                if name not in settings.table["shards"] or (
                    ticket and ticket not in newest["left"]
                ):
                    joined.setdefault(name, ticket)
        return joined

    def _follow(self, members: dict[str, str]) -> None:
        """File the withdrawals and the joins of which the coordinator has not heard."""
        state = self.state
        filed_at = {ticket.id: ticket.filed for ticket in state.history()}
        filed_at[""] = -math.inf
        for ticket in list(state.tickets.values()):
            if (
                ticket.site in members
                and filed_at.get(members[ticket.site], math.inf) > ticket.filed
            ):
                # It has joined again since.
                state.tickets[ticket.id] = replace(ticket, leaving=False)
        for name in sorted({shard.site for shard in state.shards}):
            if name not in members or members[name] not in filed_at:
                state.drop_site(name)
                if not any(ticket.site == name for ticket in state.tickets.values()):
                    state.file(new_ticket(), "withdraw", (), time.time(), site=name)
        filing = self.filing
        if filing and filing["ticket"] not in filed_at:
            notes = tuple(filing["notes"])
            state.file(filing["ticket"], filing["kind"], (), filing["filed"], notes=notes)

        stored = self.coordinator.settings
        table: dict[str, Any] = dict(stored.table)
        for name in sorted(members.keys() - {shard.site for shard in state.shards}):
            table["shards"].setdefault(name, 1)
            with suppress(DamageError):
                own = _read_site(self.folder, name, stored).settings.table
                for key in own.keys() & table.keys() & {"shards", "mask_levels"}:
                    table[key] |= own[key]
            shards = [ShardId(name, number) for number in range(table["shards"][name])]
            state.file(members[name] or new_ticket(), "join", shards, time.time(), **_RECOVERED)
        replace(stored, table=table).write(self.stores.database)

    def _last_ticket(self, site: str) -> str:
        return str(self.noted.get(f"last/{site.encode('utf-8', 'surrogatepass').hex()}", ""))

    def _finish_filing(
        self,
        taken_up: dict[str, list[str] | None],
        filed: dict[str, list[str]],
    ) -> None:
        """Hand the request that the journal holds to the sites that it has not reached."""
        journal = self.journal
        assert journal is not None
        ticket = self.state.tickets[self.filing["ticket"]]
        for number, (name, erasing, with_rows, with_memory) in enumerate(self.filing["sites"]):
            start = f"filing/{number}"
            keys = journal.named_arrays(start)
            rows = {}
            for slot in with_rows:
                record = f"{start}/rows/{slot}"
                rows[slot] = journal.rows(
                    [record], journal.named_arrays(record)["features"].shape[1]
                )
            change = SiteChange(
                erasing={slot: keys[str(slot)] for slot in erasing},
                rows=rows,
                memory={
                    slot: journal.named_arrays(f"{start}/memory/{slot}") for slot in with_memory
                },
                erased=keys["erased"],
            )
            own = taken_up.get(name, [ticket.id])
            if own is not None and ticket.id in own:
                continue
            self.state.file(ticket.id, ticket.kind, change.shards(name), ticket.filed)
            if own is None:
                filed[name].append(ticket.id)
            else:
                self.stores.sites[name].set_erased(keys["readmitted"], False)
                self.stores.sites[name].apply(ticket, change)

    def _erase_everywhere(self) -> None:
        """Without a journal, a crash may have left a shared patient's erasure at only some of their sites."""
        usable = [store for store in self.stores.sites.values() if not store.records.problem]
        for request in [one for store in usable for one in store.requests() if one.kind == "erase"]:
            for store in usable:
                keys = request.keys[~store.erased(request.keys)]
                for slot in store.slots():
                    held = keys[store.rows(slot).holds(keys)]
                    if len(held):
                        earlier = [
                            one.keys for one in store.requests(slot) if one.ticket == request.ticket
                        ]
                        change = SiteChange({slot: np.concatenate([held, *earlier])}, erased=held)
                        ticket = self.state.file(
                            request.ticket, "erase", change.shards(store.name), request.filed
                        )
                        store.apply(ticket, change)

    def _lost_erasures(self) -> list[str]:
        """The sites that erased patients, whose own list is gone, and of whom the journal may not know."""
        history = self.state.history()
        position = {}
        last_erasure: dict[str, int] = {}
        for number, ticket in enumerate(history):
            position[ticket.id] = number
            if ticket.kind == "erase":
                last_erasure |= {shard.site: number for shard in ticket.shards}
        # A journal that came late copied the lists of all the sites that were still there.
        copied = False
        if self.journal and "late" in self.noted:
            withdrawals = sum(ticket.kind == "withdraw" for ticket in history)
            copied = withdrawals <= len(self.noted["members"]["left"])
        usable = self.stores.sites.keys() - self.stores.facts["unusable"]
        lost = []
        for name in sorted(last_erasure.keys() - usable):
            last = self._last_ticket(name)
            known = position.get(last, math.inf) >= last_erasure[name] if last else copied
            if not known:
                lost.append(name)
        return lost


def _root_secret(folder: Path) -> str:
    """One that a backup of the folder gets too, so that it recognises the hashes of later erasures."""
    for path in sorted(folder.glob("sites/*/site.db")):
        with suppress(DamageError):
            return hashlib.sha256(_OldStore.read(path).value("secret").encode()).hexdigest()
    return ""


def _may_hold_twins(store: DiskSiteStore) -> bool:
    """Format 1 stored ids that differ only in spelling as two patients, after a warning."""
    if store.records.problem:
        return True
    ids = {id_ for slot in store.slots() for id_ in store.rows(slot).ids}
    return len(set(map(loose_id, ids))) < len(ids)


def _put_coordinator(stores: DiskStores, old: _OldStore) -> CoordinatorState:
    """Copy the coordinator's records, with the ledger as it was written. Returns the state, checked."""
    store = stores.coordinator
    summary = old.value("state")
    tickets = [old.values[name][1] for name in old.names("ticket/")]
    if len(tickets) != summary["tickets"]:
        raise old.database.damaged("a ticket is missing")
    shards = old.value("shards")
    sites = {site for site, _ in shards}
    for ticket in tickets:
        store.records[f"ticket/{ticket['id']}"] = ticket | {"leaving": ticket.get("site") in sites}
    for name in old.names("update/"):
        update = old.values[name]
        store.put_update(ShardId(*update["shard"]), old.arrays[name], update["machine"])
    for line in old.ledger:
        store.append_line(line)
    model = old.value("model")
    store.records["model"] = model and model | {"arrays": old.arrays["model"]}
    store.records["shards"] = shards
    store.records["shared"] = old.named_arrays("shared")
    store.records["memory"] = old.named_arrays("memory") if summary.get("memory") else {}
    store.records["state"] = summary | {"tickets": [ticket["id"] for ticket in tickets]}
    return store.load()


def _take_up_site(
    stores: DiskStores, state: CoordinatorState, name: str, filed: list[str]
) -> list[str] | None:
    """Copy a folder's site, and file what the coordinator lacks of its requests.

    Args:
        filed: the tickets that the store must have filed, beside those that the coordinator has completed.

    Returns:
        The tickets that the store has filed. None if it is damaged or behind, and so noted as unusable.
    """
    problems = stores.facts["unusable"]
    store = DiskSiteStore(stores.database, name, stores.erased)
    completed = {
        shard: tickets for shard, tickets in state.completed().items() if shard.site == name
    }
    try:
        old = _read_site(stores.folder, name, stores.stored_settings)
        records = _site_records(old)
        lacks = [ticket for ticket in filed if f"filed/{ticket}" not in old.values]
        for (_, number), tickets in completed.items():
            requests = records.get(f"requests/{number}", ())
            lacks += [
                one
                for one in tickets
                if one not in requests and f"closed/{number}/{one}" not in records
            ]
        if lacks:
            raise DamageError(
                f"The store of site {name!r} was restored from an older backup: it lacks the tickets "
                f"{', '.join(dict.fromkeys(lacks))}. It may hold erased patients, so it is not used; put its "
                f"newer copy back as {old.database.path}."
            )
    except DamageError as error:
        if problems.get(name) != str(error):
            stores.note(unusable=problems | {name: str(error)})
        return None
    _put_site(store, old, records)
    problems.pop(name, None)
    stores.note(lost_erasures=[site for site in stores.facts["lost_erasures"] if site != name])

    for shard, done in completed.items():
        for request in store.requests(shard.number):
            facts = _RECOVERED if request.ticket in done else {}
            state.file(request.ticket, request.kind, [shard], request.filed, **facts)
        for ticket, (kind, time_filed) in store.closed(shard.number).items():
            # The rows have gone, so a method's rounds cannot use them any more.
            if ticket not in done:
                pending = state.file(ticket, kind, [shard], time_filed or time.time())
                state.tickets[ticket] = replace(pending, **_RECOVERED)
    return [record.removeprefix("filed/") for record in old.names("filed/")]


def _read_site(folder: Path, name: str, settings: StoredSettings) -> _OldStore:
    old = _OldStore.read(_site_file(folder, name))
    if old.value("site")["name"] != name or old.settings.about_rows() != settings.about_rows():
        raise DamageError(
            f"{old.database.path} is not the store of site {name!r} under this federation's settings; "
            "restore the right one."
        )
    return old


def _site_records(old: _OldStore) -> dict[str, Any]:
    """A site's records as format 2 names them, but with each slot's rows in one. Nothing is written."""
    old.erased_list()
    n_shards = old.value("site")["shards"]
    facts = {
        "shards": n_shards,
        "searchable": old.value("searchable"),
        "lacks": old.values.get("lacks", []),
    }
    if "mask-secret" in old.values:
        facts["secret"] = old.arrays["mask-secret"]["secret"].tobytes().hex()
    records: dict[str, Any] = {"facts": facts}
    for slot in range(UNASSIGNED, n_shards):
        head = old.value(f"slot/{slot}")
        records[f"rows/{slot}"] = old.rows(old.names(f"rows/{slot}/"), head["columns"])
        if len(records[f"rows/{slot}"]) != head["rows"]:
            raise old.database.damaged(f"slot {slot} does not have its {head['rows']} rows")
        records[f"memory/{slot}"] = old.named_arrays(f"memory/{slot}")
        records[f"deliveries/{slot}"] = old.arrays.get(f"deliveries/{slot}", {})
        name = f"requests/{slot}"
        records[name] = {
            ticket: (ticket, kind, slot, old.arrays[name][ticket], filed)
            for ticket, kind, filed in old.value(name)
        }
    for name in old.names("closed/"):
        records[name] = old.values[name] or ("recover", 0.0)
    return records


def _put_site(store: DiskSiteStore, old: _OldStore, records: dict[str, Any]) -> None:
    for name, value in records.items():
        if name.startswith("rows/"):
            store.put_rows(int(name.removeprefix("rows/")), value)
        else:
            store.records[name] = value
    store.add_hashes(*old.erased_list())


def _site_file(folder: Path, site: str) -> Path:
    readable = re.sub(r"[^a-z0-9]+", "-", site.lower())[:32].strip("-") or "site"
    digest = hashlib.sha256(site.encode("utf-8", "surrogatepass")).hexdigest()
    return folder / "sites" / f"{readable}-{digest[:12]}" / "site.db"


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
