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
from itertools import product
from operator import itemgetter
from pathlib import Path
from typing import Any

import numpy as np

from pateraser_fl.arrays import NOBODY
from pateraser_fl.data.ids import loose_id
from pateraser_fl.errors import StorageError
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage import files
from pateraser_fl.storage.database import FORMAT, PAGE, DamageError, Database
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.disk_site import DiskSiteStore, joined_chunks
from pateraser_fl.storage.records import CoordinatorState, SiteChange, Ticket, new_ticket
from pateraser_fl.storage.stores import ANYWHERE, UNASSIGNED
from pateraser_fl.storage.versions import StoredSettings, without_scale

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
    """Whether the folder holds a federation of format 1."""
    return (folder / "coordinator").exists() and not (folder / _UNFINISHED).exists()


def is_read_only(folder: Path) -> bool:
    """Whether it holds one that this user may not change."""
    return holds_federation(folder) and files.is_read_only(folder / "coordinator")


def open_folder(path: Path, read_only: bool) -> Database:
    """The database at `path`, with all that its folder holds in format 1; in memory if `read_only`."""
    folder = path.parent
    if (folder / _UNFINISHED).exists():
        raise StorageError(
            f"The set-up of {folder} was interrupted; delete it, and run `pateraser init` again."
        )
    if not path.exists() or not Database(path).format:
        if not holds_federation(folder):
            return Database(path)
        coordinator = _read(folder / "coordinator" / "coordinator.db")
        if not read_only and not path.exists():
            files.make_file(path)
        database = Database(path, in_memory=read_only)
        with database.transaction():
            _migrate_folder(folder, coordinator, database)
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
            stores = DiskStores.create(database, StoredSettings(**old["settings"]))
            if "site" in old:
                name = old["site"]["name"]
                _put_site(stores, name, old, _site_records(old))
                stores.note(sites=[name], unscreened_ids=True)
            else:
                stores.coordinator.save(_put_coordinator(stores, old))
                stores.records["keys"] = old["keys"]
                stores.records["checks"] = old.get("checks", {})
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
    sites = {*stores.stored_settings.table["shards"], *stores.sites}
    with files.explained(folder):
        for name in ("coordinator", *_JOURNALS):
            _delete(folder / name)
        for name in sites.difference(stores.facts["unusable"]):
            _delete(_site_file(folder, name).parent)
        with suppress(OSError):  # unless it still holds a store
            (folder / "sites").rmdir()
        files.sync_folder(folder)


class _Table(dict[str, Any]):
    """By the name of a record in that database. One that is missing is damage."""

    def __init__(self, database: Database) -> None:
        self.database = database

    def __missing__(self, name: str) -> Any:
        raise self.database.damaged(f"record {name} is missing")


class _OldStore(_Table):
    """The JSON value of each record of a file of format 1, and its `arrays`."""

    def __init__(self, database: Database) -> None:
        if database.format != 1:
            raise database.damaged("it is empty, or not a store")
        super().__init__(database)
        self.arrays = _Table(database)
        for name, body in database.execute("SELECT name, body FROM records ORDER BY name"):
            self[name], layout = json.loads(database.unseal(name, body))
            arrays = self.arrays[name] = {}
            offset = PAGE
            for key, dtype, shape in layout:
                arrays[key] = np.ndarray(shape, dtype, body, offset)
                offset += arrays[key].nbytes
        if "state" in self:
            self.ledger = database.execute("SELECT line FROM ledger ORDER BY number")

    def names(self, start: str) -> list[str]:
        return [name for name in self if name.startswith(start)]

    def rows(self, *names: str, n_columns: int = 0) -> Rows:
        return joined_chunks([self[name] | self.arrays[name] for name in names], n_columns)

    def erased_list(self, prefix: str = "") -> tuple[str, list[int]]:
        """The secret and the hashes."""
        groups = [
            self.arrays[f"{prefix}erased/{group}"].get("hashes", NOBODY) for group in range(16)
        ]
        return self[f"{prefix}secret"], np.concatenate(groups).tolist()


def _read(path: Path) -> _OldStore:
    with closing(Database(path)) as database:
        return _OldStore(database)


def _migrate_folder(folder: Path, coordinator: _OldStore, database: Database) -> None:
    """Fill an empty database from a folder of format 1."""
    settings = StoredSettings(**coordinator["settings"])
    stores = DiskStores.create(database, settings, _root_secret(folder))
    state = _put_coordinator(stores, coordinator)
    outdated = set(state.updates)
    has_journal = (folder / "journal.db").exists() or coordinator.get("members", {}).get("edition")
    journal: Any = _read(folder / "journal.db") if has_journal else {"late": None}

    members = _members(stores, coordinator, journal)
    _follow(stores, state, members, journal.get("filing"))
    for number in range(journal.get("lists", 0)):
        stores.erased.inherit(ANYWHERE, *journal.erased_list(f"list-{number}/"))
    stores.note(sites=sorted(members))
    filed = {name: list(filter(None, [_last_ticket(journal, name)])) for name in members}
    taken_up = {name: _take_up_site(stores, state, name, filed[name]) for name in members}
    if journal.get("filing"):
        _finish_filing(stores, state, journal, taken_up, filed)
    if not has_journal and settings.table["shared_ids"]:
        _erase_everywhere(stores, state)
    stores.records[_FILED] = filed
    stores.note(
        lost_erasures=_lost_erasures(stores, state.history(), journal),
        unscreened_ids="late" in journal or any(map(_may_hold_twins, stores.sites.values())),
    )
    stores.coordinator.save(state, outdated - state.updates.keys())


def _members(stores: DiskStores, coordinator: _OldStore, journal: Any) -> dict[str, str]:
    """The sites, each with the ticket under which it joined; empty for the first ones.

    That is the newer of two lists, with any site that joined after both were backed up.
    """
    listed = coordinator.get("members", {"joined": {}, "edition": 0, "left": []})
    listed["joined"] = {name: listed["joined"].get(name, "") for name in coordinator["sites"]}
    newest = max(listed, journal.get("members", listed), key=itemgetter("edition"))
    joined = dict(newest["joined"])
    expected = {_site_file(stores.folder, name) for name in joined}
    for path in set(stores.folder.glob("sites/*/site.db")) - expected:
        with suppress(DamageError):
            name = _read(path)["site"]["name"]
            ticket = _read_site(stores, name).get("joined", "")
            # One that withdrew or never finished joining is in the settings, without a ticket that holds.
            known = name in coordinator["settings"]["table"]["shards"]
            if not known or ticket not in ("", *newest["left"]):
                joined.setdefault(name, ticket)
    return joined


def _follow(
    stores: DiskStores, state: CoordinatorState, members: dict[str, str], filing: Any
) -> None:
    """File the withdrawals, joins and journal's `filing` of which the coordinator has not heard."""
    filed_at = {ticket.id: ticket.filed for ticket in state.history()}
    filed_at[""] = -math.inf
    for ticket in state.tickets.values():
        if ticket.site in members and filed_at.get(members[ticket.site], math.inf) > ticket.filed:
            state.tickets[ticket.id] = replace(ticket, leaving=False)  # it has joined again since
    for name in sorted({shard.site for shard in state.shards}):
        if members.get(name) not in filed_at:
            state.drop_site(name)
            if not any(ticket.site == name for ticket in state.tickets.values()):
                state.file(new_ticket(), "withdraw", (), time.time(), site=name)
    if filing and filing["ticket"] not in filed_at:
        notes = tuple(filing["notes"])
        state.file(filing["ticket"], filing["kind"], (), filing["filed"], notes=notes)

    settings = stores.stored_settings
    table = settings.table
    for name in sorted(members.keys() - {shard.site for shard in state.shards}):
        with suppress(DamageError):
            own = _read_site(stores, name)["settings"]["table"]
            for key in own.keys() & table.keys() & {"shards", "mask_levels"}:
                table[key].update(own[key])
        shards = [ShardId(name, number) for number in range(table["shards"].setdefault(name, 1))]
        state.file(members[name] or new_ticket(), "join", shards, time.time(), **_RECOVERED)
    settings.write(stores.database)


def _last_ticket(journal: Any, site: str) -> str:
    return str(journal.get(f"last/{site.encode('utf-8', 'surrogatepass').hex()}", ""))


def _finish_filing(
    stores: DiskStores,
    state: CoordinatorState,
    journal: _OldStore,
    taken_up: dict[str, list[str] | None],
    filed: dict[str, list[str]],
) -> None:
    """Hand the request that the journal holds, if it is pending, to the sites that it has not reached."""
    ticket = state.tickets.get(journal["filing"]["ticket"])
    if ticket is None:
        return
    for number, (name, erasing, with_rows, with_memory) in enumerate(journal["filing"]["sites"]):
        own = taken_up.get(name, [ticket.id])
        if own and ticket.id in own:
            continue
        start = f"filing/{number}"
        keys = journal.arrays[start]
        change = SiteChange(
            erasing={slot: keys[str(slot)] for slot in erasing},
            rows={slot: journal.rows(f"{start}/rows/{slot}") for slot in with_rows},
            memory={slot: journal.arrays[f"{start}/memory/{slot}"] for slot in with_memory},
            erased=keys["erased"],
        )
        state.file(ticket.id, ticket.kind, change.shards(name), ticket.filed)
        if own is None:
            filed[name].append(ticket.id)
        else:
            stores.sites[name].set_erased(keys["readmitted"], False)
            stores.sites[name].apply(ticket, change)


def _erase_everywhere(stores: DiskStores, state: CoordinatorState) -> None:
    """Without a journal, a crash may have left a shared patient's erasure at only some of their sites."""
    usable = [store for store in stores.sites.values() if not store.records.problem]
    erasures = [one for store in usable for one in store.requests() if one.kind == "erase"]
    for request, store in product(erasures, usable):
        keys = request.keys[~store.erased(request.keys)]
        for slot in store.slots():
            held = keys[store.rows(slot).holds(keys)]
            if len(held):
                earlier = [one.keys for one in store.requests(slot) if one.ticket == request.ticket]
                change = SiteChange({slot: np.concatenate([held, *earlier])}, erased=held)
                shards = change.shards(store.name)
                store.apply(state.file(request.ticket, "erase", shards, request.filed), change)


def _lost_erasures(stores: DiskStores, history: list[Ticket], journal: Any) -> list[str]:
    """The sites that erased patients, whose own list is gone, and of whom the journal may not know."""
    position = {ticket.id: number for number, ticket in enumerate(history)}
    erasures = [ticket for ticket in history if ticket.kind == "erase"]
    last_erasure = {shard.site: position[one.id] for one in erasures for shard in one.shards}
    # A journal that came late copied the lists of all the sites that were still there.
    withdrawals = sum(ticket.kind == "withdraw" for ticket in history)
    copied = journal.keys() >= {"late", "members"} and withdrawals <= len(
        journal["members"]["left"]
    )
    usable = stores.sites.keys() - stores.facts["unusable"]
    lost = []
    for name in sorted(last_erasure.keys() - usable):
        last = _last_ticket(journal, name)
        known = position.get(last, math.inf) >= last_erasure[name] if last else copied
        if not known:
            lost.append(name)
    return lost


def _root_secret(folder: Path) -> str:
    """One that a backup of the folder gets too, so that it recognises the hashes of later erasures."""
    for path in sorted(folder.glob("sites/*/site.db")):
        with suppress(DamageError):
            return hashlib.sha256(_read(path)["secret"].encode()).hexdigest()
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
    summary = old["state"]
    tickets = [old[name][1] for name in old.names("ticket/")]
    if len(tickets) != summary["tickets"]:
        raise old.database.damaged("a ticket is missing")
    shards = old["shards"]
    sites = {site for site, _ in shards}
    for ticket in tickets:
        store.records[f"ticket/{ticket['id']}"] = ticket | {"leaving": ticket.get("site") in sites}
    for name in old.names("update/"):
        update = old[name]
        store.put_update(ShardId(*update["shard"]), old.arrays[name], update["machine"])
    for (line,) in old.ledger:
        store.append_line(line)
    model = old["model"]
    store.records["model"] = model and model | {"arrays": old.arrays["model"]}
    store.records["shards"] = shards
    store.records["shared"] = old.arrays["shared"]
    store.records["memory"] = old.arrays["memory"] if summary.get("memory") else {}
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
    completed = {
        shard: tickets for shard, tickets in state.completed().items() if shard.site == name
    }
    try:
        old = _read_site(stores, name)
        records = _site_records(old)
        lacks = [ticket for ticket in filed if f"filed/{ticket}" not in old]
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
        stores.note(unusable=problems | {name: str(error)})
        return None
    store = _put_site(stores, name, old, records)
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


def _read_site(stores: DiskStores, name: str) -> _OldStore:
    old = _read(_site_file(stores.folder, name))
    # Of the settings, only those that decide how rows are stored must agree.
    others = dict.fromkeys(("format", "shards", "mask_levels", "method_settings"))
    own, expected = (
        {**table, **others, "schema": without_scale(table["schema"])}
        for table in (old["settings"]["table"], stores.stored_settings.table)
    )
    if old["site"]["name"] != name or own != expected:
        raise DamageError(
            f"{old.database.path} is not the store of site {name!r} under this federation's settings; "
            "restore the right one."
        )
    return old


def _site_records(old: _OldStore) -> dict[str, Any]:
    """A site's records as format 2 names them, but with each slot's rows in one. Nothing is written."""
    old.erased_list()
    n_shards = old["site"]["shards"]
    facts = {
        "shards": n_shards,
        "searchable": old["searchable"],
        "lacks": old.get("lacks", []),
    }
    if "mask-secret" in old:
        facts["secret"] = old.arrays["mask-secret"]["secret"].tobytes().hex()
    records: dict[str, Any] = {"facts": facts}
    for slot in range(UNASSIGNED, n_shards):
        head = old[f"slot/{slot}"]
        records[f"rows/{slot}"] = old.rows(*old.names(f"rows/{slot}/"), n_columns=head["columns"])
        if len(records[f"rows/{slot}"]) != head["rows"]:
            raise old.database.damaged(f"slot {slot} does not have its {head['rows']} rows")
        records[f"memory/{slot}"] = old.arrays[f"memory/{slot}"]
        records[f"deliveries/{slot}"] = old.arrays.get(f"deliveries/{slot}", {})
        name = f"requests/{slot}"
        records[name] = {
            ticket: (ticket, kind, slot, old.arrays[name][ticket], filed)
            for ticket, kind, filed in old[name]
        }
    for name in old.names("closed/"):
        records[name] = old[name] or ("recover", 0.0)
    return records


def _put_site(
    stores: DiskStores, site: str, old: _OldStore, records: dict[str, Any]
) -> DiskSiteStore:
    store = DiskSiteStore(stores.database, site, stores.erased)
    for name, value in records.items():
        if name.startswith("rows/"):
            store.put_rows(int(name.removeprefix("rows/")), value)
        else:
            store.records[name] = value
    stores.erased.inherit(site, *old.erased_list())
    return store


def _site_file(folder: Path, site: str) -> Path:
    readable = re.sub(r"[^a-z0-9]+", "-", site.lower())[:32].strip("-") or "site"
    digest = hashlib.sha256(site.encode("utf-8", "surrogatepass")).hexdigest()
    return folder / "sites" / f"{readable}-{digest[:12]}" / "site.db"


def _delete(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
