"""A hospital's folder: its store, and the keys of its nodes."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import tomli_w

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import as_floats, clean_id
from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.certificates import new_node_key
from pateraser_fl.deployment.checks import behind_message
from pateraser_fl.deployment.folders import AUTHORITY, CONNECTION, Folder, new_folder, write_private
from pateraser_fl.deployment.invitation import (
    Invitation,
    PublicKeys,
    check_site,
    read_table,
    require_deployable,
)
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.deployment.scale import lacks_scale, require_within_scale
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.intake import Addition
from pateraser_fl.federation.patients import PatientRef, Standing, as_meant, standing
from pateraser_fl.federation.site import RefusalError, Site, SiteOpener, lacking
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.learning.shard import Shard, ShardId
from pateraser_fl.settings import Settings, default_mask_level
from pateraser_fl.storage.disk_site import SITE_FILE, DiskSiteStore
from pateraser_fl.storage.memory import MemoryStores
from pateraser_fl.storage.records import Kind, Progress

PUBLIC_KEYS = "public-keys.toml"
_SECRET = "mask-secret"


def lacked_tickets(store: DiskSiteStore) -> list[str]:
    """The completed tickets that a node has found the store to lack."""
    record = store.database.find("lacks")
    return [] if record is None else list(record.values)


class DeployedSite(Site):
    """A site whose store the coordinator cannot read, and which hears from it only through messages.

    A store that is found to be behind notes that in itself. So the hospital's commands know, the note goes
    when the newer copy is put back, and admitting the same store anew brings no erased patient back.
    """

    def progress(self, number: int, completed: Collection[str]) -> Progress:
        """`ahead` also gets the `completed` tickets that a restored backup has opened again."""
        store, found = cast(DiskSiteStore, self.store), super().progress(number, completed)
        if found.lacks:
            with store.transaction():
                store.database.put("lacks", list(dict.fromkeys([*lacked_tickets(store), *found.lacks])))
        undone = {
            one.ticket: (one.kind, one.filed) for one in store.requests(number) if one.ticket in completed
        }
        return Progress(tuple(lacked_tickets(store)), {**found.ahead, **undone})

    def shard(self, number: int) -> Shard:
        if lacks := lacked_tickets(cast(DiskSiteStore, self.store)):
            raise RefusalError(f"its store {lacking(lacks)}")
        return super().shard(number)


class HospitalFolder(Folder):
    """Everything here works while the nodes run, and while they do not. Nothing here sends a message."""

    role = "hospital"
    store: DiskSiteStore

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, SITE_FILE)
        self.store = DiskSiteStore(self.path)
        self.name = self.store.name

    @classmethod
    def create(
        cls,
        path: Path,
        invitation: Invitation,
        cohort: Cohort,
        shards: int | None = None,
        *,
        outside_scale: bool = False,
    ) -> Self:
        """Store the rows of the cohort's one site, in as many shards as told or invited, or else in one.

        Rows that lie far outside the invitation's scale are refused, unless `outside_scale`.
        """
        name, shared = _only_site(cohort), invitation.settings
        require_deployable(shared)
        if shared.method.uses_scale and not outside_scale:
            require_within_scale(cohort, shared.schema)
        count = shards or shared.shards.get(name) or shared.shards_per_site or 1
        settings = replace(shared, shards={name: count}, mask_levels={})
        settings = _with_mask_level(settings, name, len(set(cohort.ids)))
        settings.method.check(settings.task())
        pairs = [new_node_key() for _ in range(count)]
        keys = PublicKeys(name, settings.fingerprint(name), tuple(public for _, public in pairs))
        with new_folder(path):
            write_private(path / CONNECTION, tomli_w.dumps({"address": str(invitation.address)}))
            write_private(path / AUTHORITY, invitation.authority)
            write_private(path / PUBLIC_KEYS, keys.text())
            for number, (private, _) in enumerate(pairs):
                write_private(key_file(path, number), private)
            with DiskSiteStore.create(path, name, settings) as store:
                _make_secret(store)
                Site(name, store, settings, settings.task()).set_up(settings.rows_by_store(cohort)[name])
        return cls(path)

    @property
    def address(self) -> Address:
        """Where the coordinator listens."""
        with read_table(self.path / CONNECTION, {"address": str}, 'address = "HOST:PORT"') as table:
            return Address.parse(table["address"])

    def site(self) -> DeployedSite:
        settings = self.settings()
        secret = b"" if self.needs_upgrade else self.secret  # a node upgrades the store before it trains
        return DeployedSite(self.name, self.store, settings, settings.task(), secret=secret)

    @property
    def secret(self) -> bytes:
        """Part of the key of this hospital's mask. It never leaves the store."""
        return self.store.database.get(_SECRET).arrays["secret"].tobytes()

    def problems(self) -> list[str]:
        """Why the store must not be used, as far as a node has learned from the coordinator."""
        lacks = lacked_tickets(self.store)
        return [behind_message(self.name, lacks)] if lacks else []

    def standing(self, patient: str) -> Standing:
        """Whether the patient is stored, pending, erased or unknown here."""
        return standing(patient, self._opener())

    def file_erasure(self, *ids: str) -> Notice | None:
        """File one request. None if no shard holds those patients, whose rows are then gone already."""
        with self.alone() as federation:
            return Notice.of(federation.file_erasure(*ids))

    def open_erasures(self, ids: Iterable[PatientRef]) -> list[Notice]:
        """The open requests that erase any of those patients."""
        opener = self._opener()
        meant = {str(as_meant(one, opener)) for one in ids}
        meant |= {one.removeprefix(f"{self.name}:") for one in meant}
        spellings = [form for one in meant for form in (one, clean_id(one), *as_floats(clean_id(one)))]
        keys = set(opener.settings.keys(spellings, self.name).tolist())
        tickets = {one.ticket for one in self.store.requests() if keys.intersection(one.keys.tolist())}
        return [notice for _, notice in self.open_requests() if notice.ticket in tickets]

    def add_rows(self, cohort: Cohort, *, replace_known: bool = True, **options: Any) -> Addition:
        """Store further rows. Takes the options of `Federation.take_in`."""
        with self.alone() as federation:
            if federation.settings.schema.id_column is None:
                raise InputError(
                    "Row numbers identify patients only within one file; to add rows, set the federation up "
                    "with --id."
                )
            return federation.add_rows(cohort, replace_known=replace_known, **options)

    def upgrade(self) -> bool:
        """Move to this release's settings and method. Returns whether the store was on others."""
        with self.store.transaction():
            if not self.needs_upgrade:
                return False
            settings = _with_mask_level(self.settings(), self.name, self.store.size()[1])
            self.store.save_settings(settings)
            _make_secret(self.store)
            path = self.path / PUBLIC_KEYS
            if path.exists():  # the coordinator may not have admitted it yet
                keys = replace(PublicKeys.read(path), settings=settings.fingerprint(self.name))
                write_private(path, keys.text())
        return True

    def follow(self, fingerprint: str, scale: Scale | None) -> None:
        """Upgrade, and take a scale that the store lacks, if that gives the coordinator's settings.

        A scale is taken once: the same rows under a second one would get a second mask.
        """
        if not self.needs_upgrade and not lacks_scale(self.settings()):
            return
        with self.store.transaction():
            schema = self.settings().schema
            if scale is not None and list(map(len, scale)) == list(map(len, schema.scale)):
                schema = schema.with_scale(scale)
            if replace(self.settings(), schema=schema).fingerprint(self.name) == fingerprint:
                self.upgrade()
                self.store.save_settings(replace(self.settings(), schema=schema))

    def open_requests(self) -> list[tuple[Kind, Notice]]:
        """The requests that the coordinator has not had carried out yet, oldest first."""
        shards: dict[tuple[Kind, str], list[ShardId]] = {}
        for request in sorted(self.store.requests(), key=lambda one: (one.filed, one.shard)):
            shards.setdefault((request.kind, request.ticket), []).append(ShardId(self.name, request.shard))
        return [(kind, Notice(tuple(named), ticket)) for (kind, ticket), named in shards.items()]

    @contextmanager
    def alone(self) -> Iterator[Federation]:
        """A federation of this site only, for its rules about ids and requests; no round is run on it.

        What the block changes is stored together or not at all.
        """
        with self.store.transaction():
            for problem in self.problems():
                raise StorageError(problem)
            yield Federation(self.settings(), self._opener().stores)

    def _opener(self) -> SiteOpener:
        settings, stores = self.settings(), MemoryStores()
        stores.sites[self.name], stores.may_hold_floats = self.store, True
        return SiteOpener(stores, settings, settings.task())


def _with_mask_level(settings: Settings, site: str, patients: int) -> Settings:
    if site in settings.mask_levels or not settings.method.uses_scale:
        return settings
    return replace(settings, mask_levels={site: default_mask_level(patients / settings.n_shards(site))})


def _make_secret(store: DiskSiteStore) -> None:
    if store.database.find(_SECRET) is None:
        store.database.put(_SECRET, None, {"secret": np.frombuffer(secrets.token_bytes(32), np.uint8)})


def _only_site(cohort: Cohort) -> str:
    sites = list(cohort.positions_by_site())
    if len(sites) != 1:
        raise InputError(f"These rows are from {len(sites)} sites; give one hospital's rows.")
    check_site(sites[0])
    return sites[0]


def key_file(folder: Path, number: int) -> Path:
    return folder / "keys" / f"node-{number}"
