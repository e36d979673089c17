"""A hospital's folder: its store, and the keys of its nodes."""

import os
import secrets
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
import tomli_w

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.certificates import new_node_key
from pateraser_fl.deployment.checks import behind_message
from pateraser_fl.deployment.folders import AUTHORITY, CONNECTION, Folder, new_folder
from pateraser_fl.deployment.invitation import (
    Invitation,
    PublicKeys,
    check_site,
    read_table,
    require_deployable,
)
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.identity import ErasedIds
from pateraser_fl.federation.intake import scale_stops
from pateraser_fl.federation.messages import Cause, RefusalError
from pateraser_fl.federation.patients import PatientRef, resolved, searches
from pateraser_fl.federation.restore import file_missed
from pateraser_fl.federation.site import Site, SiteOpener, lacking
from pateraser_fl.findings import raise_stops
from pateraser_fl.learning.scaling import Scale
from pateraser_fl.learning.shard import Shard, ShardId
from pateraser_fl.settings import Settings, default_mask_level
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.files import write_private
from pateraser_fl.storage.folder import creating_store
from pateraser_fl.storage.records import CoordinatorState, Kind, Progress
from pateraser_fl.storage.restore_guard import RestoreGuard
from pateraser_fl.storage.stores import CoordinatorStore, SiteStore, Stores

PUBLIC_KEYS = "public-keys.toml"
_DATABASE = "site.db"


class DeployedSite(Site):
    """A site whose store the coordinator cannot read, and which hears from it only through messages.

    A store that is found to be behind notes that in itself. So the hospital's commands know, the note goes
    when the newer copy is put back, and admitting the same store anew brings no erased patient back.
    """

    def progress(self, number: int, completed: Collection[str]) -> Progress:
        """`ahead` also gets the `completed` tickets that a restored backup has opened again."""
        found = super().progress(number, completed)
        if found.lacks:
            with self.store.transaction():
                self.store.note(lacks=list(dict.fromkeys(_lacks(self.store) + found.lacks)))
        requests = self.store.requests(number)
        reopened = {
            one.ticket: (one.kind, one.filed) for one in requests if one.ticket in completed
        }
        return Progress(_lacks(self.store), {**found.ahead, **reopened})

    def shard(self, number: int) -> Shard:
        lacks = _lacks(self.store)
        if lacks:
            raise RefusalError(f"its store {lacking(lacks)}", Cause.BEHIND)
        return super().shard(number)


class HospitalFolder(Folder):
    """Everything here works while the nodes run, and while they do not. Nothing here sends a message."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "hospital", _DATABASE)
        (self.store,) = self.stores.sites.values()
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
        previous: "HospitalFolder | None" = None,
    ) -> Self:
        """Store the rows of the cohort's one site, in as many shards as told or invited, or else in one.

        Rows that lie far outside the invitation's scale are refused, unless `outside_scale`. The
        patients whom the hospital erased in its `previous` folder stay out.
        """
        name, *others = cohort.positions_by_site()
        if others:
            raise InputError(
                f"These rows are from {len(others) + 1} sites; give one hospital's rows."
            )
        check_site(name)
        settings = invitation.settings
        require_deployable(settings)
        if not outside_scale:
            raise_stops(scale_stops(cohort, settings))
        count = shards or settings.shards.get(name) or settings.shards_per_site or 1
        # Whether row numbers could be mistaken for ids depends on this hospital's own table.
        schema = replace(settings.schema, row_numbers=cohort.schema.row_numbers)
        settings = replace(settings, schema=schema, shards={name: count}, mask_levels={})
        settings = _with_mask_level(settings, name, len(set(cohort.ids)))
        settings.check_method()
        pairs = [new_node_key() for _ in range(count)]
        erasures = previous.erasures() if previous else ()
        public_keys = tuple(public for _, public in pairs)
        keys = PublicKeys(name, settings.fingerprint(name), public_keys, erasures)
        with new_folder(path):
            write_private(path / CONNECTION, tomli_w.dumps({"address": str(invitation.address)}))
            write_private(path / AUTHORITY, invitation.authority)
            write_private(path / PUBLIC_KEYS, keys.text())
            for number, (private, _) in enumerate(pairs):
                write_private(key_file(path, number), private)
            with creating_store(path / _DATABASE, settings) as stores:
                open_site = SiteOpener(stores, settings, settings.task())
                if previous:
                    previous._hand_over_erased(stores, settings, name)
                    erased = ErasedIds(open_site, name).among(cohort.ids, loosely=True)
                    cohort = cohort.take(np.array([id_ not in erased for id_ in cohort.ids]))
                open_site.enlist(settings.select_by_store(cohort))
                stores.sites[name].note(earlier_erasures=erasures)
                _make_secret(stores.sites[name])
        return cls(path)

    @property
    def address(self) -> Address:
        """Where the coordinator listens."""
        with read_table(self.path / CONNECTION, {"address": str}, 'address = "HOST:PORT"') as table:
            return Address.parse(table["address"])

    def site(self) -> DeployedSite:
        """The site, as a node uses it."""
        settings = self.settings()
        return DeployedSite(self.name, self.store, settings, settings.task())

    def problems(self) -> list[str]:
        """Why the store must not be used, as far as a node has learned from the coordinator."""
        lacks = _lacks(self.store)
        return [behind_message(self.name, list(lacks))] if lacks else []

    def federation(self) -> Federation:
        """A federation of this site only, for the rules about patients. Its coordinator is thrown away."""
        stores: Stores = copy(self.stores)
        stores.coordinator = CoordinatorStore()
        return Federation(self.settings(), stores)

    @contextmanager
    def filing(self) -> Iterator[Federation]:
        """That federation, for a block that files requests. It is one transaction, and holds no round."""
        with self.store.transaction():
            problems = self.problems()
            if problems:
                raise StorageError(problems[0])
            yield self.federation()
        RestoreGuard(self.stores).start(CoordinatorState())

    def repeat_lost_erasures(self) -> bool:
        """File again what the state folder remembers and a restored store lacks. Returns whether it did."""
        missed = RestoreGuard(self.stores).missed(CoordinatorState())
        if not missed or self.problems() or self.stores.database.read_only:
            return False
        with self.filing() as federation:
            file_missed(federation, self.stores, missed)
        return True

    def open_requests(self) -> dict[Notice, Kind]:
        """The requests that the coordinator has not had carried out yet, oldest first."""
        shards: dict[tuple[Kind, str], list[ShardId]] = {}
        for request in sorted(self.store.requests(), key=lambda one: (one.filed, one.shard)):
            named = shards.setdefault((request.kind, request.ticket), [])
            named.append(ShardId(self.name, request.shard))
        return {Notice(tuple(named), ticket): kind for (kind, ticket), named in shards.items()}

    def open_erasures(self, patients: Sequence[PatientRef]) -> list[Notice]:
        """The open requests that erase any of those patients."""
        open_site = self.federation().open_site
        spellings = searches(resolved(patients, open_site), open_site, thorough=True)
        ids = [id_ for found in spellings.values() for id_, _ in found]
        keys = set(open_site.settings.keys(ids, self.name))
        tickets = {one.ticket for one in self.store.requests() if keys.intersection(one.keys)}
        return [notice for notice in self.open_requests() if notice.ticket in tickets]

    def erasures(self) -> tuple[str, ...]:
        """The tickets of the erasures that were filed here, or in a previous folder."""
        tickets = set(self.store.facts().get("earlier_erasures", ()))
        tickets |= {one.ticket for one in self.store.requests() if one.kind == "erase"}
        for shard in self.site().shard_ids:
            closed = self.store.closed(shard.number)
            tickets |= {ticket for ticket, (kind, *_) in closed.items() if kind == "erase"}
        return tuple(sorted(tickets))

    def _hand_over_erased(self, stores: DiskStores, settings: Settings, site: str) -> None:
        """The list holds hashes of patients' keys, so it serves only where an id gives the same key."""
        if self.name != site or self.settings().keys(["id"], site) != settings.keys(["id"], site):
            raise InputError(
                f"The erased patients of {self.path} are known only under its name ({self.name}) and seed. "
                "Keep those, or leave the patients out of the export and name them with `erase --absent`."
            )
        for name, record in self.stores.records.group("erased/").items():
            stores.records[f"erased/{name}"] = record

    def renew_public_keys(self) -> None:
        """Bring the file by which the coordinator admits this hospital up to date."""
        path = self.path / PUBLIC_KEYS
        if path.exists():
            fingerprint = self.settings().fingerprint(self.name)
            keys = replace(PublicKeys.read(path), settings=fingerprint, erasures=self.erasures())
            write_private(path, keys.text())

    def upgrade(self) -> bool:
        """Move to this release's settings and method. Returns whether the store was on others."""
        with self.store.transaction():
            if not self.needs_upgrade:
                return False
            settings = _with_mask_level(self.settings(), self.name, self.store.size()[1])
            self.stores.save_settings(settings)
            _make_secret(self.store)
        return True

    def follow(self, fingerprint: str, scale: Scale | None) -> None:
        """Upgrade, and take a scale that the store lacks, if that gives the coordinator's settings.

        A scale is taken once: the same rows under a second one would get a second mask.
        """
        if not self.needs_upgrade and not self.settings().lacks_scale:
            return
        with self.store.transaction():
            settings = self.settings()
            schema = settings.schema
            if (
                settings.lacks_scale
                and scale
                and list(map(len, scale)) == list(map(len, schema.scale))
            ):
                schema = schema.with_scale(scale, overwrite=True)
            if replace(settings, schema=schema).fingerprint(self.name) == fingerprint:
                self.upgrade()
                self.stores.save_settings(replace(self.settings(), schema=schema))


def key_file(folder: Path, number: int) -> Path:
    """The private key of the node of that shard."""
    return folder / "keys" / f"node-{number}"


def _lacks(store: SiteStore) -> tuple[str, ...]:
    """The completed tickets that a node has found the store to lack."""
    return tuple(store.facts().get("lacks", ()))


def _with_mask_level(settings: Settings, site: str, patients: int) -> Settings:
    if site in settings.mask_levels or not settings.method.uses_scale:
        return settings
    level = default_mask_level(patients / settings.n_shards(site), settings.schema.scale.sides)
    return replace(settings, mask_levels={site: level})


def _make_secret(store: SiteStore) -> None:
    """It is part of the key of this hospital's mask, and never leaves the store."""
    if "secret" not in store.facts():
        store.note(secret=secrets.token_hex(32))
