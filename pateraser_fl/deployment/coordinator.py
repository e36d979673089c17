"""The coordinator's folder: its state from one run to the next, and the hospitals that it has admitted."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

import tomli_w

from pateraser_fl.data.schema import Schema
from pateraser_fl.deployment.addresses import LOOPBACK, Address
from pateraser_fl.deployment.certificates import new_certificates, registered_form
from pateraser_fl.deployment.checks import StoreChecks
from pateraser_fl.deployment.folders import CONNECTION, Folder, new_folder, write_private
from pateraser_fl.deployment.invitation import Invitation, PublicKeys, read_table, require_deployable
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.errors import InputError, StorageError, suggest
from pateraser_fl.federation.coordinator import Coordinator
from pateraser_fl.federation.privacy import public_settings, require_first_account
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.registry import require
from pateraser_fl.methods.rounds import RoundsMethod
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import settings_toml
from pateraser_fl.storage.disk_coordinator import COORDINATOR_FILE, DiskCoordinatorStore
from pateraser_fl.storage.export import export
from pateraser_fl.storage.files import WAIT, locked
from pateraser_fl.storage.migration import without_scale
from pateraser_fl.storage.records import CoordinatorState, Kind, new_ticket

INVITATION = "invitation.toml"


class CoordinatorFolder(Folder):
    """The methods that file something return its tickets. A run of the `ServerApp` completes them.

    Attributes:
        address: where hospitals connect.
        superlink: where the SuperLink listens, which is always on loopback.
    """

    role = "coordinator"
    store: DiskCoordinatorStore

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, COORDINATOR_FILE, CONNECTION)
        self.store = DiskCoordinatorStore(self.path)
        self.certificate = self.authority.with_name("server.crt")
        self.key = self.authority.with_name("server.key")
        kinds = {"address": str, "port": int}
        with read_table(self.path / CONNECTION, kinds, "an address and a port") as table:
            self.address = Address.parse(table["address"])
            self.superlink = Address.parse(f"{LOOPBACK}:{table['port']}")
            if self.address.port == self.superlink.port and not self.address.is_loopback:
                raise InputError("The proxy and the SuperLink cannot share a port; give another port to one.")

    @classmethod
    def create(cls, path: Path, settings: Settings, port: int, address: Address | None = None) -> Self:
        """Without an `address`, only nodes on this machine can connect."""
        settings = replace(public_settings(settings), mask_levels={})  # each hospital fixes its own
        require_deployable(settings)
        settings.method.check(settings.task())
        with new_folder(path):
            connection = {"address": str(address or Address(LOOPBACK, port)), "port": port}
            write_private(path / CONNECTION, tomli_w.dumps(connection))
            DiskCoordinatorStore.create(path, settings).database.put("keys", {})
            folder = cls(path)
            folder.write_invitation()
        return folder

    @property
    def needs_proxy(self) -> bool:
        return self.address.port != self.superlink.port

    def write_invitation(self) -> None:
        """Bring the files for others up to date, with new certificates if there are none."""
        if not all(path.exists() for path in (self.authority, self.certificate, self.key)):
            new = new_certificates(self.address.host)
            write_private(self.authority, new.authority)
            write_private(self.certificate, new.certificate)
            write_private(self.key, new.key)
        settings = self.settings()
        invitation = Invitation(self.address, self.authority.read_text(encoding="ascii"), settings)
        write_private(self.path / INVITATION, invitation.text())
        write_private(self.path / "settings.toml", settings_toml(settings))

    def admitted(self) -> dict[ShardId, bytes]:
        """The public key of each shard's node."""
        return {
            ShardId(site, number): registered_form(key)
            for site, keys in sorted(self._keys().items())
            for number, key in enumerate(keys)
        }

    def admit(self, hospitals: Sequence[PublicKeys]) -> None:
        """Let those hospitals' nodes connect: all of them, or none."""
        with locked(self.path), self.store.database.session(write=True):
            settings = self.settings()
            keys = self._keys()
            state = self.store.load()
            leaving = {ticket.site for ticket in state.tickets.values()}
            for hospital in hospitals:
                if (name := hospital.site) in leaving and isinstance(settings.method, RoundsMethod):
                    raise InputError(f"The withdrawal of {name!r} is pending; run `resume` first.")
                require_first_account(settings, state, name)
                if keys.setdefault(name, list(hospital.keys)) != list(hospital.keys):
                    raise InputError(f"Hospital {name!r} is admitted with other keys; withdraw it first.")
                settings = replace(settings, shards={**settings.shards, name: len(hospital.keys)})
                # A hospital whose invitation had no scale takes it from its first message.
                unscaled = replace(
                    settings, schema=Schema.from_dict(without_scale(settings.schema.to_dict()))
                )
                if hospital.settings not in (settings.fingerprint(name), unscaled.fingerprint(name)):
                    raise InputError(
                        f"Hospital {name!r} has other settings than the coordinator; it must set up again "
                        f"from this {INVITATION}, with the same release. If it did so with an earlier "
                        "release, `pateraser hospital upgrade` writes its public keys' file anew."
                    )
                others = {registered_form(key) for site in keys.keys() - {name} for key in keys[site]}
                if others.intersection(map(registered_form, hospital.keys)):
                    raise InputError(f"Hospital {name!r} has another hospital's key; it needs its own.")
            self.store.stored_settings.with_shards(settings.shards).write(self.store.database)
            self.store.database.put("keys", keys)
        self.write_invitation()

    @contextmanager
    def coordinator(self, wait: float = WAIT) -> Iterator[Coordinator]:
        """The coordinator, with other commands and runs kept out."""
        with locked(self.path, wait):
            yield Coordinator(self.settings(), self.store)

    def file_training(self) -> list[str]:
        """Ask for the first update of each shard that was admitted since the last training."""
        with self.coordinator() as coordinator:
            state, admitted = coordinator.state, self.admitted()
            if not admitted:
                raise InputError("No hospital is admitted; run `pateraser coordinator admit` first.")
            if new := admitted.keys() - state.shards:
                if state.round:
                    require(coordinator.settings.method, "join")
                coordinator.file(new_ticket(), "join" if state.round else "train", new)
            return [ticket.id for ticket in state.tickets.values() if ticket.kind in ("train", "join")]

    def file(self, kind: Kind, notices: Sequence[Notice]) -> list[str]:
        """Note the hospitals' requests: all of them, or none. One that is done already stays done."""
        with self.coordinator() as coordinator, self.store.database.session(write=True):
            for notice in notices:
                receipts = (one for one in coordinator.state.receipts if one.ticket == notice.ticket)
                done = {shard for receipt in receipts for shard in receipt.shards}
                if shards := set(notice.shards) - done:
                    coordinator.file(notice.ticket, kind, shards)
        return [notice.ticket for notice in notices]

    def withdraw(self, site: str, *, damaged: bool = False) -> list[str]:
        """Drop a hospital's keys and updates.

        Under a `RoundsMethod` they stay until its rounds have ended, unless the store is `damaged` or behind.
        """
        with self.coordinator() as coordinator, self.store.database.session(write=True):
            state, method = coordinator.state, coordinator.settings.method
            require(method, "withdraw")
            filed = [ticket.id for ticket in state.tickets.values() if ticket.site == site]
            trained, keys = ShardId(site, 0) in state.shards, self._keys()
            if site not in keys and not filed:
                raise InputError(f"There is no hospital {site!r}; {suggest(site, keys)}")
            can_answer = trained and not damaged and site not in self.checks().lacks()
            if gone := not (isinstance(method, RoundsMethod) and can_answer):
                self.dismiss(site)
            if not trained or (filed and not gone):
                return filed
            return [coordinator.withdraw(filed[0] if filed else new_ticket(), site, gone=gone).id]

    def dismiss(self, site: str) -> None:
        """Forget a hospital's keys, and what was found out about its store."""
        with self.store.database.session(write=True):
            self.store.database.put("keys", {name: one for name, one in self._keys().items() if name != site})
            self.save_checks(self.checks().without(site))

    def checks(self) -> StoreChecks:
        record = self.store.database.find("checks")
        return StoreChecks() if record is None else StoreChecks(**record.values)

    def save_checks(self, checks: StoreChecks) -> None:
        self.store.database.put("checks", vars(checks))

    def export(self, out: Path) -> tuple[CoordinatorState, list[Path]]:
        """Write the model, unless a store is known to be behind. Returns the state too."""
        with locked(self.path) if os.access(self.path, os.W_OK) else nullcontext():
            state, schema = self.store.load(), self.settings().schema
            for problem in self.checks().problems(state, self.path):
                raise StorageError(problem)
            return state, export(self.store, self.path, state, schema, out)

    def file_upgrade(self) -> list[str]:
        """Ask every shard for a new update, if an earlier release or version of the method made the old."""
        with self.coordinator() as coordinator:
            state = coordinator.state
            if not self.needs_upgrade or not state.shards:
                return []
            training = [ticket.id for ticket in state.tickets.values() if ticket.kind == "train"]
            return training or [coordinator.file(new_ticket(), "train", state.shards).id]

    def upgrade(self, settings: Settings) -> Coordinator:
        """Within `coordinator`: take those settings, and file a training if the stored updates are outdated.

        Returns the coordinator to go on with.
        """
        if self.needs_upgrade:
            self.store.upgrade(settings, time.time())
        else:
            self.store.save_settings(settings)
        self.write_invitation()
        return Coordinator(settings, self.store)

    def cancel(self, ticket: str) -> None:
        """Drop a mistyped request, which would otherwise block its shard for ever."""
        with self.coordinator() as coordinator:
            pending = coordinator.state.tickets
            if ticket not in pending:
                raise InputError("No such ticket is pending; `pateraser coordinator status` lists them.")
            if f"ticket {ticket} was not filed" not in pending[ticket].reason:
                raise InputError(
                    f"No node has disowned ticket {ticket}, so it may be a real request; run "
                    "`pateraser coordinator resume` while its node is up."
                )
            del pending[ticket]
            self.store.save(coordinator.state, ())

    def _keys(self) -> dict[str, list[str]]:
        return dict(self.store.database.get("keys").values)
