"""What a federation's folder holds, without any patient's data."""

from dataclasses import dataclass

from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage.database import FORMAT, DamageError
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.disk_site import DiskSiteStore
from pateraser_fl.storage.records import CoordinatorState, Receipt, Ticket


@dataclass(frozen=True)
class SiteStatus:
    """One site. Its counts include patients whose erasure is pending, and each copy in overlapping shards.

    Attributes:
        name, shards, rows, patients: the counts are 0 if its records cannot be read.
        opted_in: whether it answers similar-patient searches.
        releases_spent: under a method with a privacy budget, the most updates that a shard has sent.
    """

    name: str
    shards: int = 0
    rows: int = 0
    patients: int = 0
    opted_in: bool = False
    releases_spent: int | None = None


@dataclass(frozen=True)
class Status:
    """The state of a stored federation, as `pateraser status --json` gives it.

    Attributes:
        notes: what to know about the model, or why there is none.
        receipts: their number.
        ledger_sha256: the digest of the ledger's last line, which vouches for all before it.
        method_version: of the method that made the updates.
        problems: the sites whose records cannot be used, with the reasons.
    """

    model_sha256: str | None
    pending: tuple[Ticket, ...]
    notes: tuple[str, ...]
    sites: tuple[SiteStatus, ...]
    silent_shards: tuple[ShardId, ...]
    receipts: int
    last_receipt: Receipt | None
    ledger_sha256: str
    method: str
    method_version: int
    needs_upgrade: bool
    format: int = FORMAT
    problems: tuple[str, ...] = ()


def status_of(stores: DiskStores, state: CoordinatorState, problems: list[str]) -> Status:
    """The status of those stores, whose coordinator has that state."""
    settings = stores.stored_settings
    return Status(
        model_sha256=state.model_sha256,
        pending=tuple(state.tickets.values()),
        notes=(state.why_no_model,) if state.model is None else state.model.notes,
        sites=tuple(map(_site_status, stores.sites.values())),
        silent_shards=tuple(state.silent_shards),
        receipts=len(state.receipts),
        last_receipt=state.receipts[-1] if state.receipts else None,
        ledger_sha256=stores.coordinator.ledger_head,
        method=settings.method,
        method_version=settings.version,
        needs_upgrade=settings.current() is None,
        problems=tuple(problems),
    )


def _site_status(store: DiskSiteStore) -> SiteStatus:
    try:
        shards = store.facts()["shards"]
        spent = [
            int(memory["spent"]) for memory in map(store.memory, range(shards)) if "spent" in memory
        ]
        return SiteStatus(
            store.name, shards, *store.size(), store.searchable(), max(spent, default=None)
        )
    except DamageError:
        return SiteStatus(store.name)
