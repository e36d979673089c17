"""A site's part of a database."""

import secrets
from collections.abc import Collection
from contextlib import AbstractContextManager
from hashlib import blake2b
from typing import Any

import numpy as np

from pateraser_fl.arrays import Bools, Ints, Keys
from pateraser_fl.learning.rows import Rows
from pateraser_fl.storage.database import Database, Records, record_name
from pateraser_fl.storage.stores import UNASSIGNED, SiteStore

ERASED_GROUPS = 64
"""The hashes of erased patients lie in this many records, so that an erasure rewrites a small one."""
_CHUNK_BYTES = 2**17


class DiskSiteStore(SiteStore):
    """A slot's rows lie in chunks, by the top bits of their keys, so an erasure rewrites one small chunk.

    Anyone could compute a patient's key from an id and the seed, so erased patients are listed by hashes
    under a secret of the site's. The list lies outside the site's records, and outlasts them.

    Args:
        database: the file.
        name: the site's.
        problem: why its records cannot be used, if they cannot.
    """

    records: Records

    def __init__(self, database: Database, name: str, problem: str = "") -> None:
        self.name = name
        self.records = Records(database, f"site/{record_name(name)}/", problem)
        self._erased = Records(database, "erased/")
        self._last_read = ("", Rows.empty(0))

    def create(self, n_shards: int, n_columns: int) -> None:
        """Write every record that is ever asked for by name."""
        self.records["facts"] = {"shards": n_shards}
        for slot in self.slots():
            self.put_rows(slot, Rows.empty(n_columns))
            for part in ("memory", "requests", "deliveries"):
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
            for part in ("memory", "requests", "deliveries"):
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
        return bool(self._secrets())

    def erased(self, keys: Keys) -> Bools:
        found = np.zeros(len(keys), bool)
        for secret in self._secrets():
            hashes = _hashes(keys, secret)
            groups = {one % ERASED_GROUPS for one in hashes}
            listed = {one for group in groups for one in self._erased[str(group)]}
            found |= np.array([one in listed for one in hashes], bool)
        return found

    def set_erased(self, keys: Keys, erased: bool) -> None:
        if not erased:
            for secret in self._secrets():
                self._edit_groups(_hashes(keys, secret), False)
        elif len(keys):
            secret = (self._secrets() or [secrets.token_hex(32)])[0]
            self.add_hashes(secret, _hashes(keys, secret))

    def add_hashes(self, secret: str, hashes: Collection[int]) -> None:
        """List erased patients by their hashes under that secret."""
        known = self._secrets()
        if hashes and secret not in known:
            self._erased["secrets"] |= {self.name: [*known, secret]}
        self._edit_groups(hashes, True)

    def _secrets(self) -> list[str]:
        return list(self._erased["secrets"].get(self.name, ()))

    def _edit_groups(self, hashes: Collection[int], add: bool) -> None:
        by_group: dict[str, set[int]] = {}
        for one in hashes:
            by_group.setdefault(str(one % ERASED_GROUPS), set()).add(one)
        for group, named in by_group.items():
            old = set(self._erased[group])
            self._erased[group] = sorted(old | named if add else old - named)


def joined_chunks(chunks: Collection[dict[str, Any]], n_columns: int) -> Rows:
    """The rows of chunks that are in order. A chunk is empty, or has the fields of `Rows`."""
    parts = {name: [array] for name, array in vars(Rows.empty(n_columns)).items()}
    for chunk in chunks:
        for name, values in chunk.items():
            if isinstance(values, list):
                texts = np.array(values, object)
                values = np.broadcast_to(texts, len(chunk["keys"]))
            parts[name].append(values)
    return Rows(**{name: np.concatenate(arrays) for name, arrays in parts.items()})


def _chunk(rows: Rows, at: slice) -> dict[str, Any]:
    sites = rows.sites[at].tolist()
    if not sites:
        return {}
    chunk = {name: array[at] for name, array in vars(rows).items()}
    chunk["ids"] = chunk["ids"].tolist()
    chunk["sites"] = sites[:1] if len(set(sites)) == 1 else sites
    return chunk


def _chunk_numbers(keys: Keys, bits: int) -> Ints:
    top_half = (keys >> np.uint64(32)).astype(np.int64)
    return top_half >> (32 - bits)


def _hashes(keys: Keys, secret: str) -> list[int]:
    keyed = blake2b(digest_size=8, key=bytes.fromhex(secret))
    hashes = []
    for key in keys.tolist():
        state = keyed.copy()
        state.update(key.to_bytes(8, "little"))
        hashes.append(int.from_bytes(state.digest(), "little"))
    return hashes
