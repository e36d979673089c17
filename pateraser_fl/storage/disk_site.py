"""A site's part of a database."""

import secrets
from collections import defaultdict
from collections.abc import Collection
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

import numpy as np

from pateraser_fl.arrays import Bools, Ints, Keys
from pateraser_fl.learning.rows import Rows
from pateraser_fl.storage.database import Database, Records, record_name
from pateraser_fl.storage.erased import ErasedLists
from pateraser_fl.storage.records import Mark, is_erased
from pateraser_fl.storage.stores import UNASSIGNED, SiteStore

_CHUNK_BYTES = 2**17
_BESIDE_ROWS = ("memory", "requests", "deliveries")


class DiskSiteStore(SiteStore):
    """A slot's rows lie in chunks, by the top bits of their keys, so an erasure rewrites one small chunk.

    Args:
        database: the file.
        name: the site's.
        lists: those of the file's erased patients.
        problem: why its records cannot be used, if they cannot.
    """

    records: Records

    def __init__(
        self, database: Database, name: str, lists: ErasedLists, problem: str = ""
    ) -> None:
        self.name = name
        self.records = Records(database, f"site/{record_name(name)}/", problem)
        self._lists = lists
        self._last_read = ("", Rows.empty(0))

    def create(self, n_shards: int, n_columns: int) -> None:
        """Write every record that is ever asked for by name."""
        self.records["facts"] = {"shards": n_shards}
        for slot in self.slots():
            self.put_rows(slot, Rows.empty(n_columns))
            for part in _BESIDE_ROWS:
                self.records[f"{part}/{slot}"] = {}

    def slots(self) -> range:
        """The shards' slots, after the two others."""
        return range(UNASSIGNED, self.facts()["shards"])

    def check(self) -> None:
        """Read every record, and raise `DamageError` if one is damaged or missing."""
        self.records.group("closed/")
        for slot in self.slots():
            self._last_read = ("", Rows.empty(0))
            self.rows(slot)
            for part in _BESIDE_ROWS:
                self.records[f"{part}/{slot}"]

    def size(self) -> tuple[int, int]:
        """How many rows and patients the slots hold in all, without reading the rows."""
        heads = [self.records[f"slot/{slot}"] for slot in self.slots()]
        return sum(head["rows"] for head in heads), sum(head["patients"] for head in heads)

    def transaction(self) -> AbstractContextManager[None]:
        return self.records.database.transaction()

    def rows(self, slot: int) -> Rows:
        with self.records.database.transaction(write=False):
            head = self.records[f"slot/{slot}"]
            edition, rows = self._last_read
            if edition == head["edition"]:
                return rows
            chunks = [self.records[f"rows/{slot}/{number}"] for number in range(2 ** head["bits"])]
        rows = joined_chunks(chunks, head["columns"])
        self._last_read = (head["edition"], rows)
        return rows

    def put_rows(
        self,
        slot: int,
        rows: Rows,
        changed: Keys | None = None,
    ) -> None:
        if changed is None:
            bits = (rows.features.nbytes // _CHUNK_BYTES).bit_length()
            rewritten: Collection[int] = range(2**bits)
            self.records.clear(f"rows/{slot}/")
        else:
            bits = self.records[f"slot/{slot}"]["bits"]
            rewritten = set(_chunk_numbers(changed, bits).tolist())
        numbers = _chunk_numbers(rows.keys, bits)
        for number in rewritten:
            start, end = numbers.searchsorted([number, number + 1])
            self.records[f"rows/{slot}/{number}"] = _chunk(rows, slice(start, end))
        edition = secrets.token_hex(8)
        self.records[f"slot/{slot}"] = {
            "rows": len(rows),
            "patients": rows.n_patients,
            "columns": rows.features.shape[1],
            "bits": bits,
            "edition": edition,
        }
        self._last_read = (edition, rows)

    def has_erased(self) -> bool:
        return self.name in self._lists.names()

    def erased(self, keys: Keys) -> Bools:
        found = np.zeros(len(keys), bool)
        for at, marks in self.marks(keys).items():
            found[at] = is_erased(marks)
        return found

    def marks(self, keys: Keys) -> dict[int, list[Mark]]:
        return self._lists.marks(self.name, keys)

    def set_erased(self, keys: Keys, erased: bool, mark: Mark | None = None) -> None:
        self._lists.mark(self.name, keys, erased, mark or Mark())


def joined_chunks(chunks: Collection[dict[str, Any]], n_columns: int) -> Rows:
    """The rows of chunks that are in order. A chunk is empty, or has the arrays of `Rows`."""
    parts = defaultdict(list)
    for chunk in chunks:
        for name, values in chunk.items():
            if isinstance(values, list):  # one text may stand for all rows
                count = len(chunk["keys"]) if len(values) == 1 else 1
                values = np.array(values, object).repeat(count, axis=0)
            parts[name].append(values)
    arrays = {name: np.concatenate(part) for name, part in parts.items()}
    return replace(Rows.empty(n_columns), **arrays)


def _chunk(rows: Rows, at: slice) -> dict[str, Any]:
    chunk: dict[str, Any] = {}
    for name, array in rows.arrays.items() if at.start < at.stop else ():
        chunk[name] = array[at].tolist() if array.dtype.kind in "OU" else array[at]
    if chunk and len(set(chunk["sites"])) == 1:
        del chunk["sites"][1:]
    return chunk


def _chunk_numbers(keys: Keys, bits: int) -> Ints:
    top_half = (keys >> np.uint64(32)).astype(np.int64)
    return top_half >> (32 - bits)
