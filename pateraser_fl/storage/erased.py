"""The lists of erased patients in a database. They lie outside the sites' records, and outlast them."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from hashlib import blake2b
from itertools import groupby
from secrets import token_hex
from typing import Any

from pateraser_fl.arrays import Keys
from pateraser_fl.storage.database import Database, Records
from pateraser_fl.storage.records import Mark, is_erased

GROUPS = 64
"""The entries lie in this many records, so that an erasure rewrites a small one."""


class ErasedLists:
    """Each site's erased patients, by keyed hash: anyone could compute a key from an id and the seed.

    An entry is the name of a list, and the patient's marks. All secrets are fixed at set-up, so a backup
    can recognise the hashes of later erasures.

    Attributes:
        changed: the hashes whose entries have been written.
    """

    def __init__(self, database: Database) -> None:
        self._records = Records(database, "erased/")
        self.changed: set[str] = set()

    def create(self, secret: str) -> None:
        """Write empty lists, whose secrets follow from that one."""
        self._records["secrets"] = {"root": secret, "inherited": {}, "in_use": []}
        self._records["edition"] = ""
        for group in range(GROUPS):
            self._records[str(group)] = {}

    @property
    def edition(self) -> str:
        """A random name that changes with every entry."""
        return str(self._records["edition"])

    def names(self) -> list[str]:
        """The lists that have an entry."""
        return list(self._records["secrets"]["in_use"])

    def secrets(self, name: str) -> list[str]:
        """Those of a list. New entries use the first."""
        known = self._records["secrets"]
        root = bytes.fromhex(known["root"])
        own = blake2b(name.encode("utf-8", "surrogatepass"), digest_size=32, key=root)
        return known["inherited"].get(name) or [own.hexdigest()]

    def entries(self, hashes: Collection[str] | None = None) -> dict[str, Any]:
        """The entries of those hashes that have one, or all entries."""
        groups = range(GROUPS) if hashes is None else set(map(_group, hashes))
        found: dict[str, Any] = {}
        for group in groups:
            found |= self._records[str(group)]
        return found if hashes is None else {one: found[one] for one in hashes if one in found}

    def put(self, entries: Mapping[str, Any]) -> None:
        """Write those entries."""
        for group, hashes in groupby(sorted(entries, key=_group), _group):
            self._records[str(group)] |= {one: entries[one] for one in hashes}
        new = {name for name, _ in entries.values()}.difference(self.names())
        if new:
            self._records["secrets"] |= {"in_use": sorted([*self.names(), *new])}
        if entries:
            self._records["edition"] = token_hex(8)
        self.changed.update(entries)

    def marks(self, name: str, keys: Keys) -> dict[int, list[Mark]]:
        """By position in `keys`, the marks of those patients who have any in that list."""
        found: dict[int, list[Mark]] = {}
        for secret in self.secrets(name) if name in self.names() else ():
            hashes = _hashes(keys, secret)
            entries = self.entries(hashes)
            for at, one in enumerate(hashes):
                if one in entries and not is_erased(found.get(at, ())):
                    found[at] = list(map(Mark._make, entries[one][1]))
        return found

    def mark(self, name: str, keys: Keys, erased: bool, mark: Mark) -> None:
        """Erase or readmit those patients, unless they are so already."""
        secrets = self.secrets(name)
        for secret in secrets[:1] if erased else secrets:
            self._mark(name, _hashes(keys, secret), erased, mark)

    def inherit(self, name: str, secret: str, hashes: Iterable[int] = ()) -> None:
        """Take up a secret of an earlier store, with the hashes that were listed under it."""
        inherited = self._records["secrets"]["inherited"]
        known = self.secrets(name) if name in {*inherited, *self.names()} else []
        if secret not in known:
            self._records["secrets"] |= {"inherited": inherited | {name: [*known, secret]}}
        self._mark(name, [f"{one:016x}" for one in hashes], True, Mark())

    def _mark(self, name: str, hashes: list[str], erased: bool, mark: Mark) -> None:
        entries = self.entries(hashes)
        changed = {}
        for one in hashes:
            _, marks = entries.get(one, (name, []))
            if is_erased(marks) != erased:
                changed[one] = [name, [*marks, mark]]
        self.put(changed)


def _group(hash_: str) -> int:
    return int(hash_[-2:], 16) % GROUPS


def _hashes(keys: Keys, secret: str) -> list[str]:
    """Each as the digits of a little-endian number."""
    keyed = partial(blake2b, digest_size=8, key=bytes.fromhex(secret))
    return [keyed(key.to_bytes(8, "little")).digest()[::-1].hex() for key in keys.tolist()]
