"""A hospital's folder: its store, and the keys of its nodes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Self

import tomli_w

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.certificates import new_node_key
from pateraser_fl.deployment.folders import Folder, new_folder, write_private
from pateraser_fl.deployment.invitation import (
    Invitation,
    PublicKeys,
    check_site,
    read_table,
    require_deployable,
)
from pateraser_fl.deployment.tickets import Notice
from pateraser_fl.errors import InputError
from pateraser_fl.federation.federation import Addition, Federation
from pateraser_fl.federation.patients import Patient
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.method import ShardId
from pateraser_fl.storage.disk_site import SITE_FILE, DiskSiteStore
from pateraser_fl.storage.memory import MemoryStores
from pateraser_fl.storage.records import Kind

PUBLIC_KEYS = "public-keys.toml"
_CONNECTION = "connection.toml"


class HospitalFolder(Folder):
    """Everything here works while the nodes run, and while they do not. Nothing here sends a message."""

    role = "hospital"
    store: DiskSiteStore

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path)
        if not (self.path / SITE_FILE).exists():
            raise InputError(
                f"{path} is no hospital's folder; check the path, or make one with `pateraser hospital init`."
            )
        self.store = DiskSiteStore(self.path)
        self.name = self.store.name

    @classmethod
    def create(cls, path: Path, invitation: Invitation, cohort: Cohort, shards: int | None = None) -> Self:
        """Store the rows of the cohort's one site, in as many shards as told or invited, or else in one."""
        name, shared = _only_site(cohort), invitation.settings
        require_deployable(shared)
        count = shards or shared.shards.get(name) or shared.shards_per_site or 1
        settings = replace(shared, shards={name: count})
        settings.method.check(settings.task())
        pairs = [new_node_key() for _ in range(count)]
        keys = PublicKeys(name, settings.fingerprint(name), tuple(public for _, public in pairs))
        with new_folder(path):
            write_private(path / _CONNECTION, tomli_w.dumps({"address": str(invitation.address)}))
            write_private(Folder(path).authority, invitation.authority)
            write_private(path / PUBLIC_KEYS, keys.text())
            for number, (private, _) in enumerate(pairs):
                write_private(_key_file(path, number), private)
            with DiskSiteStore.create(path, name, settings) as store:
                Site(name, store, settings, settings.task()).set_up(settings.rows_by_home(cohort)[name])
        return cls(path)

    @property
    def address(self) -> Address:
        """Where the coordinator listens."""
        with read_table(self.path / _CONNECTION, {"address": str}, 'address = "HOST:PORT"') as table:
            return Address.parse(table["address"])

    def key_file(self, number: int) -> Path:
        return _key_file(self.path, number)

    def site(self) -> Site:
        settings = self.settings()
        return Site(self.name, self.store, settings, settings.task())

    def file_erasure(self, *ids: str) -> Notice | None:
        """File one request. None if no shard holds those patients, whose rows are then gone already."""
        with self._alone() as federation:
            ticket = federation.file_erasure(*(Patient(self.name, one) for one in ids))
        return Notice.of(ticket)

    def add_rows(self, cohort: Cohort, *, readmit: bool = False) -> Addition:
        """Store further rows; a known patient's replace their old ones."""
        with self._alone() as federation:
            if federation.settings.schema.id_column is None:
                raise InputError(
                    "Row numbers identify patients only within one file; to add rows, set the federation up "
                    "with --id."
                )
            return federation.add_rows(cohort, replace_known=True, readmit=readmit)

    def upgrade(self) -> bool:
        """Move to this release's version of the method. Returns whether the store was on another."""
        stored = self.store.stored_settings
        if outdated := stored.current() is None:
            self.store.save_settings(stored.upgraded()[0])
        return outdated

    def open_requests(self) -> list[tuple[Kind, Notice]]:
        """The requests that the coordinator has not had carried out yet, oldest first."""
        shards: dict[tuple[Kind, str], list[ShardId]] = {}
        for request in sorted(self.store.requests(), key=lambda one: (one.filed, one.shard)):
            shards.setdefault((request.kind, request.ticket), []).append(ShardId(self.name, request.shard))
        return [(kind, Notice(tuple(named), ticket)) for (kind, ticket), named in shards.items()]

    @contextmanager
    def _alone(self) -> Iterator[Federation]:
        """A federation of this site only, for its rules about ids and requests; no round is run on it."""
        stores = MemoryStores()
        stores.sites[self.name] = self.store
        with self.store.transaction():
            yield Federation(self.settings(), stores)


def _only_site(cohort: Cohort) -> str:
    sites = list(cohort.positions_by_site())
    if len(sites) != 1:
        raise InputError(f"These rows are from {len(sites)} sites; give one hospital's rows.")
    check_site(sites[0])
    return sites[0]


def _key_file(folder: Path, number: int) -> Path:
    return folder / "keys" / f"node-{number}"
