"""Stores that last as long as the process."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Keys
from pateraser_fl.learning.method import ShardId
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Request
from pateraser_fl.storage.stores import SiteStore


class MemorySiteStore:
    def __init__(self, n_columns: int) -> None:
        self._empty = Rows.empty(n_columns)
        self._rows: dict[int, Rows] = {}
        self._memory: dict[int, Arrays] = {}
        self._open: defaultdict[int, dict[str, Request]] = defaultdict(dict)
        self._closed: set[tuple[int, str]] = set()
        self._erased: set[int] = set()
        self._searchable = False

    def transaction(self) -> AbstractContextManager[None]:
        return nullcontext()  # `Site` writes only after all that can fail

    def rows(self, slot: int) -> Rows:
        return self._rows.get(slot, self._empty)

    def put_rows(self, slot: int, rows: Rows, changed: Keys | None = None) -> None:
        self._rows[slot] = rows

    def memory(self, shard: int) -> Arrays:
        return {name: np.array(value) for name, value in self._memory.get(shard, {}).items()}

    def put_memory(self, shard: int, memory: Arrays) -> None:
        self._memory[shard] = memory

    def requests(self, shard: int | None = None) -> list[Request]:
        shards = list(self._open) if shard is None else [shard]
        return [request for number in shards for request in self._open[number].values()]

    def put_request(self, request: Request) -> None:
        self._open[request.shard][request.ticket] = request

    def close_requests(self, shard: int, tickets: Collection[str]) -> None:
        for ticket in tickets:
            del self._open[shard][ticket]
            self._closed.add((shard, ticket))

    def is_closed(self, shard: int, ticket: str) -> bool:
        return (shard, ticket) in self._closed

    def erased(self, keys: Keys) -> Bools:
        return np.fromiter(map(self._erased.__contains__, keys.tolist()), bool, len(keys))

    def set_erased(self, keys: Keys, erased: bool) -> None:
        (self._erased.update if erased else self._erased.difference_update)(keys.tolist())

    def searchable(self) -> bool:
        return self._searchable

    def set_searchable(self, searchable: bool) -> None:
        self._searchable = searchable


class MemoryCoordinatorStore:
    def __init__(self) -> None:
        self._state = CoordinatorState()

    def load(self) -> CoordinatorState:
        return self._state

    def save(self, state: CoordinatorState, changed: Collection[ShardId]) -> None:
        self._state = state


class MemoryStores:
    def __init__(self) -> None:
        self.coordinator = MemoryCoordinatorStore()
        self.sites: dict[str, SiteStore] = {}
        self._n_columns = 0

    def save_settings(self, settings: Settings) -> None:
        self._n_columns = len(settings.schema.feature_names)

    def site_names(self) -> list[str]:
        return sorted(self.sites)

    def open_site(self, name: str) -> SiteStore:
        return self.sites[name]

    @contextmanager
    def create_site(self, name: str) -> Iterator[SiteStore]:
        store = MemorySiteStore(self._n_columns)
        yield store
        self.sites[name] = store

    def destroy_site(self, name: str) -> None:
        del self.sites[name]
