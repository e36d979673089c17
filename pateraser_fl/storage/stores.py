"""The interfaces of the stores. They keep things; the rules live in `Site` and `Coordinator`."""

from collections.abc import Collection
from contextlib import AbstractContextManager
from typing import Protocol

from pateraser_fl.arrays import Arrays, Bools, Keys
from pateraser_fl.learning.method import ShardId
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import CoordinatorState, Request

HELD_OUT = -1
"""The slot of the patients who are scored instead of trained on. Slots from 0 up are the shards."""
UNASSIGNED = -2
"""The slot of the training patients whom the partition put in no shard."""


class SiteStore(Protocol):
    """One hospital's rows and requests."""

    def transaction(self) -> AbstractContextManager[None]:
        """Keep other writers out, and make the writes inside durable together or not at all."""

    def rows(self, slot: int) -> Rows:
        """The rows of one slot; empty if it was never written."""

    def put_rows(self, slot: int, rows: Rows, changed: Keys | None = None) -> None:
        """Replace a slot's rows. `changed`, if given, names the only patients whose rows differ."""

    def memory(self, shard: int) -> Arrays:
        """A copy of what the method keeps for that shard."""

    def put_memory(self, shard: int, memory: Arrays) -> None: ...

    def requests(self, shard: int | None = None) -> list[Request]:
        """The open requests of one shard or of all, oldest first within a shard."""

    def put_request(self, request: Request) -> None: ...

    def close_requests(self, shard: int, tickets: Collection[str]) -> None:
        """Forget which patients those tickets named, and remember only that they are done."""

    def is_closed(self, shard: int, ticket: str) -> bool: ...

    def erased(self, keys: Keys) -> Bools:
        """Which of those patients have asked to be erased."""

    def set_erased(self, keys: Keys, erased: bool) -> None: ...

    def searchable(self) -> bool:
        """Whether the site has opted in to similar-patient search."""

    def set_searchable(self, searchable: bool) -> None: ...


class CoordinatorStore(Protocol):
    def load(self) -> CoordinatorState:
        """The last state saved, or an empty one."""

    def save(self, state: CoordinatorState, changed: Collection[ShardId]) -> None:
        """Save all or nothing. `changed` names the shards whose update was replaced or dropped."""


class Stores(Protocol):
    """Where one federation lives."""

    @property
    def coordinator(self) -> CoordinatorStore: ...

    def save_settings(self, settings: Settings) -> None: ...

    def site_names(self) -> list[str]: ...

    def open_site(self, name: str) -> SiteStore: ...

    def create_site(self, name: str) -> AbstractContextManager[SiteStore]:
        """A new, empty store, which counts as a site only once the block has ended without an error."""

    def destroy_site(self, name: str) -> None: ...
