"""A hospital's store in a folder of its own. It holds its settings, so it needs nothing beside it."""

import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np

from pateraser_fl.arrays import Arrays, Keys
from pateraser_fl.errors import InputError
from pateraser_fl.learning.rows import Rows
from pateraser_fl.methods.registry import require
from pateraser_fl.settings import Settings
from pateraser_fl.storage.database import DamageError, Database, StoredRecord
from pateraser_fl.storage.erased import ErasedList
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.records import Kind, Request
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED
from pateraser_fl.storage.versions import StoredSettings

SITE_FILE = "site.db"
_CHUNK_BYTES = 2**17


class DiskSiteStore(ErasedList):
    """A `SiteStore` that any number of threads and processes may use at once.

    A slot's rows lie in chunks, by the top bits of their keys, so an erasure rewrites one small chunk. Every
    record that is asked for by name exists from the start, so a lost one is never mistaken for an empty one.
    """

    def __init__(self, folder: str | PathLike[str], wait: float = WAIT, snapshot: bool = False) -> None:
        self.folder = Path(folder)
        super().__init__(Database(self.folder / SITE_FILE, wait, snapshot))
        self._wait = wait
        self._last_read: tuple[str, Rows] | None = None

    def __reduce__(self) -> tuple[type, tuple[Path, float]]:
        return DiskSiteStore, (self.database.path.parent, self._wait)

    @classmethod
    @contextmanager
    def create(cls, folder: str | PathLike[str], name: str, settings: Settings) -> Iterator[Self]:
        """A new store for site `name`. It exists only once the block, which fills it, has ended well."""
        require(settings.method, "store")
        store = cls(folder)
        database = store.database
        if database.path.exists():
            if database.path.stat().st_size:
                raise InputError(f"{folder} already holds a site's store; name a new folder.")
            database.path.unlink()  # an earlier set-up that failed
        with database.creating():
            database.put("site", {"name": name, "shards": settings.n_shards(name)})
            store.start()
            store.save_settings(settings)
            store.set_searchable(False)
            for slot in (*range(settings.n_shards(name)), HELD_OUT, UNASSIGNED):
                store.put_rows(slot, Rows.empty(len(settings.schema.feature_names)))
                store.put_memory(slot, {})
                store._put_requests(slot, [])
            yield store

    @property
    def name(self) -> str:
        return str(self.database.get("site").values["name"])

    @property
    def stored_settings(self) -> StoredSettings:
        return StoredSettings.read(self.database)

    def settings(self) -> Settings:
        """The site's settings, as this release has them."""
        return self.stored_settings.readable()

    def save_settings(self, settings: Settings) -> None:
        with self.transaction():
            name = self.name
            levels = {site: level for site, level in settings.mask_levels.items() if site == name}
            own = replace(settings, shards={name: settings.n_shards(name)}, mask_levels=levels)
            StoredSettings.of(own).write(self.database)

    def require_match(self, name: str, settings: StoredSettings) -> None:
        """Refuse a store that is not that site's, under those settings."""
        with self.database.session():
            if self.name != name or not self.stored_settings.agrees_with(settings):
                raise DamageError(
                    f"{self.folder} is not the store of site {name!r} under this federation's settings; "
                    "restore the right one."
                )

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.database.session(write=True):
            yield

    def rows(self, slot: int) -> Rows:
        with self.database.session():
            head, last = self.database.get(f"slot/{slot}").values, self._last_read
            if last is not None and last[0] == head["edition"]:
                return last[1]
            self._last_read = last = None
            rows = _joined(self.database.stream(f"rows/{slot}"), head["rows"], head["columns"])
        if rows is None:
            raise self.database.damaged(f"slot {slot} does not have its {head['rows']} rows")
        self._last_read = head["edition"], rows
        return rows

    def put_rows(self, slot: int, rows: Rows, changed: Keys | None = None) -> None:
        database = self.database
        with self.transaction():
            if changed is None:
                bits = (rows.features.nbytes // _CHUNK_BYTES).bit_length()
                database.delete_group(f"rows/{slot}")
            else:
                bits = database.get(f"slot/{slot}").values["bits"]
            numbers = _chunk_numbers(rows.keys, bits)
            for number in np.unique(numbers if changed is None else _chunk_numbers(changed, bits)):
                name = f"rows/{slot}/{number:08d}"
                at = slice(numbers.searchsorted(number, "left"), numbers.searchsorted(number, "right"))
                if at.start < at.stop:
                    database.put(name, *rows_record(rows, at))
                else:
                    database.delete(name)
            sizes = {"rows": len(rows), "patients": rows.n_patients, "columns": rows.features.shape[1]}
            database.put(f"slot/{slot}", {**sizes, "bits": bits, "edition": secrets.token_hex(8)})
        self._last_read = None

    def size(self) -> tuple[int, int]:
        """How many rows and patients the slots hold in all, without reading the rows."""
        heads = [record.values for record in self.database.group("slot")]
        return sum(head["rows"] for head in heads), sum(head["patients"] for head in heads)

    def memory(self, shard: int) -> Arrays:
        return self.database.get(f"memory/{shard}").own_arrays()

    def put_memory(self, shard: int, memory: Arrays) -> None:
        self.database.put(f"memory/{shard}", None, {key: np.asarray(one) for key, one in memory.items()})

    def requests(self, shard: int | None = None) -> list[Request]:
        with self.database.session():
            shards = range(self.database.get("site").values["shards"]) if shard is None else [shard]
            records = {number: self.database.get(f"requests/{number}") for number in shards}
        return [
            Request(ticket, kind, number, np.array(record.arrays[ticket]), filed)
            for number, record in records.items()
            for ticket, kind, filed in record.values
        ]

    def put_request(self, request: Request) -> None:
        with self.transaction():
            others = [one for one in self.requests(request.shard) if one.ticket != request.ticket]
            self._put_requests(request.shard, [*others, request])

    def close_requests(self, shard: int, tickets: Collection[str]) -> None:
        if not (done := set(tickets)):
            return
        with self.transaction():
            requests = self.requests(shard)
            self._put_requests(shard, [one for one in requests if one.ticket not in done])
            for one in requests:
                if one.ticket in done:
                    self.database.put(f"closed/{shard}/{one.ticket}", [one.kind, one.filed])

    def is_closed(self, shard: int, ticket: str) -> bool:
        return self.database.find(f"closed/{shard}/{ticket}") is not None

    def closed(self, shard: int) -> dict[str, tuple[Kind, float]]:
        with self.database.session():
            records = zip(
                self.database.names(f"closed/{shard}"), self.database.group(f"closed/{shard}"), strict=True
            )
        return {ticket: cast(Any, tuple(record.values or ("recover", 0.0))) for ticket, record in records}

    def has_filed(self, ticket: str) -> bool:
        return self.database.find(f"filed/{ticket}") is not None

    def mark_filed(self, ticket: str) -> None:
        self.database.put(f"filed/{ticket}", None)

    def deliveries(self, slot: int) -> Arrays:
        return {} if (record := self.database.find(f"deliveries/{slot}")) is None else record.arrays

    def put_deliveries(self, slot: int, deliveries: Arrays) -> None:
        self.database.put(f"deliveries/{slot}", None, deliveries)

    def searchable(self) -> bool:
        return bool(self.database.get("searchable").values)

    def set_searchable(self, searchable: bool) -> None:
        self.database.put("searchable", searchable)

    def _put_requests(self, shard: int, requests: list[Request]) -> None:
        listed = [(one.ticket, one.kind, one.filed) for one in requests]
        self.database.put(f"requests/{shard}", listed, {one.ticket: one.keys for one in requests})


def _chunk_numbers(keys: Keys, bits: int) -> Keys:
    return keys >> np.uint64(64 - bits) if bits else np.zeros_like(keys)


def rows_of(record: StoredRecord) -> Rows:
    """The inverse of `rows_record`."""
    return cast(Rows, _joined([record], *record.arrays["features"].shape))


def rows_record(rows: Rows, at: slice = slice(None)) -> StoredRecord:
    sites = rows.sites[at].tolist()
    texts = {"ids": rows.ids[at].tolist(), "sites": sites[:1] if len(set(sites)) == 1 else sites}
    return StoredRecord(
        texts, {"features": rows.features[at], "labels": rows.labels[at], "keys": rows.keys[at]}
    )


def _joined(chunks: Iterable[StoredRecord], count: int, columns: int) -> Rows | None:
    """None unless the chunks hold exactly `count` rows."""
    kinds = {"labels": np.int64, "ids": object, "sites": object, "keys": np.uint64}
    lines = {name: np.empty(count, kind) for name, kind in kinds.items()}
    whole, start = {"features": np.empty((count, columns)), **lines}, 0
    for texts, arrays in chunks:
        at = slice(start, start := start + len(texts["ids"]))
        if start > count:
            return None
        for name, part in (arrays | texts).items():
            whole[name][at] = part
    return Rows(**whole) if start == count else None
