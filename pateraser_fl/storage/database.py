"""One SQLite file of named records. Each has a checksum, and one that is replaced is really gone."""

import json
import os
import sqlite3
import threading
import weakref
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePath
from typing import Any
from urllib.parse import quote

import numpy as np

from pateraser_fl.errors import StorageError
from pateraser_fl.storage.files import WAIT, keep_private

FORMAT = 2
PAGE = 4096
_PRAGMAS = (
    f"PRAGMA page_size = {PAGE}; PRAGMA secure_delete = ON; PRAGMA temp_store = MEMORY;"
    # A write-ahead log or a persistent journal would keep old pages after the commit.
    "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;"
)
_PUT = "INSERT INTO records VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET body = excluded.body"
_STARTS_WITH = "name >= ?1 AND name < ?1 || char(127)"
_ARRAY = "\0array"
"""The one key of the JSON object that stands for an array."""
_UNWRITABLE = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_PERM")


class DamageError(StorageError):
    """A file or a record is missing or is not what was written, so trying again cannot help."""


class Database:
    """A connection that threads may share. Other processes are kept out by SQLite's locks.

    Args:
        path: a file that exists.
        in_memory: start empty in memory, and use `path` only in messages.
    """

    def __init__(self, path: Path, in_memory: bool = False) -> None:
        self.path = path.absolute()
        self.read_only = False
        self._lock = threading.RLock()
        self._depth = 0
        self._writes_by_thread = Counter[int]()
        self._failure: BaseException | None = None
        address = ":memory:" if in_memory else f"{file_uri(self.path)}?mode=rw"
        try:
            self._connection = sqlite3.connect(
                address, WAIT, isolation_level=None, check_same_thread=False, uri=True
            )
            self.close = weakref.finalize(self, self._connection.close)
            self._connection.executescript(_PRAGMAS)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    @property
    def format(self) -> int:
        """The file's format; 0 until `create` has been committed."""
        return int(self.execute("PRAGMA user_version")[0][0])

    def create(self) -> None:
        """Within a transaction: make the table."""
        self.execute(f"PRAGMA user_version = {FORMAT}")
        self.execute("CREATE TABLE records (name TEXT PRIMARY KEY, body BLOB NOT NULL)")
        for action in ("UPDATE", "DELETE"):
            self.execute(
                f"CREATE TRIGGER no_{action} BEFORE {action} ON records "
                "WHEN old.name GLOB 'coordinator/ledger/*' "
                "BEGIN SELECT RAISE(ABORT, 'the ledger is append-only'); END"
            )

    def prepare(self, read_only: bool) -> None:
        """Refuse another format. Then forbid all writes, or else take away other users' access."""
        found = self.format
        if found > FORMAT:
            raise StorageError(
                f"{self.path} has format {found}, from a newer release; upgrade PatEraser-FL."
            )
        if found < FORMAT:
            raise self.damaged("it is empty, or not a store")
        self.read_only = read_only
        if read_only:
            self.execute("PRAGMA query_only = ON")
        else:
            for path in (self.path.parent, *self.path.parent.glob(f"{self.path.name}*")):
                keep_private(path)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[None]:
        """All the block's writes are durable when it ends, or none is.

        A block within another, on any thread, is part of it. If it fails after it has written, the outer
        one fails too, whoever catches the error.

        Args:
            write: keep other writers out from the start.
        """
        thread = threading.get_ident()
        with self._lock:
            if not self._depth:
                self.execute("BEGIN IMMEDIATE" if write and not self.read_only else "BEGIN")
            self._depth += 1
        writes = self._writes_by_thread[thread]
        try:
            yield
        except BaseException as error:
            if self._depth == 1 or self._writes_by_thread[thread] > writes:
                self._failure = self._failure or error
            raise
        finally:
            with self._lock:
                self._depth -= 1
                if not self._depth:
                    self._commit()

    def _commit(self) -> None:
        try:
            self.execute("COMMIT")
        finally:
            self._failure = None
            with suppress(sqlite3.DatabaseError):  # the next to open the file rolls it back then
                self._connection.rollback()

    def execute(self, statement: str, *values: Any) -> list[Any]:
        """Run one statement and return its rows. SQLite's errors become `StorageError`."""
        with self._lock:
            if self._failure:
                raise self._failure
            if not statement.startswith("SELECT"):
                self._writes_by_thread[threading.get_ident()] += 1
            try:
                return self._connection.execute(statement, values).fetchall()
            except sqlite3.DatabaseError as error:
                explained = self._explained(error)
            if self._depth:  # SQLite may have rolled back, so nothing more must be written
                self._failure = explained
            raise explained

    def check(self) -> None:
        """Read the whole file, and raise `DamageError` at the first fault."""
        if self.execute("PRAGMA integrity_check(1)") != [("ok",)]:
            raise self.damaged("it fails SQLite's integrity check")
        for (name,) in self.execute("SELECT name FROM records"):
            self.unseal(name, self.body(name))

    def rebuild_without(self, prefix: str) -> None:
        """Write the file anew without the records under that prefix, whose pages SQLite may not free.

        A record whose pages cannot be read is missing afterwards, which is damage as well.
        """
        copy = Database(self.path, in_memory=True)
        copy.create()
        for (name,) in self.execute(f"SELECT name FROM records WHERE NOT ({_STARTS_WITH})", prefix):
            with suppress(DamageError):
                copy.execute(_PUT, name, self.body(name))
        try:
            copy._connection.backup(self._connection)
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def body(self, name: str) -> bytes:
        """A record as it is stored."""
        found = self.execute("SELECT body FROM records WHERE name = ?", name)
        if not found:
            raise self.damaged(f"record {name} is missing")
        return found[0][0]

    def unseal(self, name: object, body: object) -> str:
        """The JSON at the end of a record, once its checksum has passed."""
        if not (isinstance(name, str) and isinstance(body, bytes)):
            raise self.damaged("a record is of the wrong type")
        if _checksum(name, memoryview(body)[:-4]) != body[-4:]:
            raise self.damaged(f"record {name} fails its checksum")
        length = int.from_bytes(body[-8:-4], "little")
        return body[-8 - length : -8].decode("utf-8", "surrogatepass")

    def damaged(self, how: str) -> DamageError:
        """The error that says how this file is damaged."""
        return DamageError(f"{self.path} is damaged ({how}); restore it from a backup.")

    def _explained(self, error: sqlite3.DatabaseError) -> StorageError:
        code = getattr(error, "sqlite_errorname", "")
        folder = self.path.parent
        if isinstance(error, sqlite3.ProgrammingError):
            return StorageError(f"This federation was closed; open {folder} again.")
        if code.startswith("SQLITE_BUSY"):
            return StorageError(f"Another command is using {self.path}; try again later.")
        if code == "SQLITE_READONLY":
            return StorageError(f"{folder} is read-only; change a copy of it, or its permissions.")
        if not self.path.exists():
            return DamageError(f"{self.path} is missing; restore it from a backup.")
        if code.startswith(_UNWRITABLE):
            return StorageError(
                f"Cannot write {self.path} ({error}), so it keeps its last good state; "
                "check the free space and the permissions, then try again."
            )
        # Only SQLite's own code is shown: the text of a decoding error would quote stored bytes.
        return self.damaged(code or "it holds text that is not UTF-8")


@dataclass(frozen=True)
class Records:
    """The records whose names start with `prefix`, used like a dict. A value is JSON, with arrays anywhere.

    Reading a record that is missing raises `DamageError`, so a lost one is never taken for an empty one.
    A value that holds anything about a patient must hold an array: see `_encoded`.

    Attributes:
        problem: if given, why these records cannot be used; every read raises it.
    """

    database: Database
    prefix: str = ""
    problem: str = ""

    def __getitem__(self, name: str) -> Any:
        name = self._full(name)
        return self._decoded(name, self.database.body(name))

    def __setitem__(self, name: str, value: Any) -> None:
        name = self.prefix + name
        body = _encoded(value)
        self.database.execute(_PUT, name, body + _checksum(name, body))

    def __delitem__(self, name: str) -> None:
        self.database.execute("DELETE FROM records WHERE name = ?", self.prefix + name)

    def __contains__(self, name: str) -> bool:
        return bool(self.database.execute("SELECT 1 FROM records WHERE name = ?", self._full(name)))

    def group(self, start: str) -> dict[str, Any]:
        """The records whose names start so, in order, by the rest of their names."""
        start = self._full(start)
        query = f"SELECT name, body FROM records WHERE {_STARTS_WITH} ORDER BY name"
        found = self.database.execute(query, start)
        return {str(name).removeprefix(start): self._decoded(name, body) for name, body in found}

    def clear(self, start: str = "") -> None:
        """Delete the records whose names start so."""
        self.database.execute(f"DELETE FROM records WHERE {_STARTS_WITH}", self.prefix + start)

    def _full(self, name: str) -> str:
        if self.problem:
            raise DamageError(self.problem)
        return self.prefix + name

    def _decoded(self, name: str, body: bytes) -> Any:
        text = self.database.unseal(name, body)
        if body[0]:  # it starts with its JSON, so it has no array
            return json.loads(text)
        return json.loads(text, object_hook=partial(_array_in, body))


def file_uri(path: PurePath) -> str:
    """SQLite takes no host in a URI, so the server of a Windows share goes into the path."""
    text = quote(os.fsencode(path.as_posix()), safe="/:")
    return f"file:///{text.removeprefix('/')}"


def record_name(text: str) -> str:
    """Any text, such as a site's name, as one part of a record's name."""
    return quote(text, safe="", errors="surrogatepass")


def _encoded(value: Any) -> bytes:
    """A page of zeros and the arrays' bytes if there are arrays, then the JSON and its length.

    SQLite keeps the start of a record in a B-tree page, where rebalancing leaves stale copies that
    `secure_delete` misses. The zeros push the content into overflow pages, which it always wipes.
    """
    content = bytearray()

    def stored(item: Any) -> dict[str, Any]:
        array = np.asarray(item)
        if array.dtype.kind not in "biufcSU":
            raise StorageError(f"An array of type {array.dtype} cannot be stored; keep numbers.")
        offset = len(content) or PAGE
        content.extend(bytes(offset - len(content)) + array.tobytes())
        return {_ARRAY: [array.dtype.str, array.shape, offset]}

    text = json.dumps(value, default=stored, ensure_ascii=False, separators=(",", ":"))
    encoded = text.encode("utf-8", "surrogatepass")
    return b"".join([content, encoded, len(encoded).to_bytes(4, "little")])


def _array_in(body: bytes, item: dict[str, Any]) -> Any:
    if _ARRAY not in item:
        return item
    dtype, shape, offset = item[_ARRAY]
    return np.ndarray(shape, dtype, body, offset).copy()


def _checksum(name: str, content: bytes | memoryview) -> bytes:
    return zlib.crc32(content, zlib.crc32(name.encode())).to_bytes(4, "little")
