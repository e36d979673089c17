"""The coordinator's folder: its state from one run to the next, and the hospitals that it has admitted."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Self

import tomli_w

from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold, listed
from pateraser_fl.deployment.addresses import LOOPBACK, Address
from pateraser_fl.deployment.certificates import new_certificate, registered_form
from pateraser_fl.deployment.checks import StoreChecks
from pateraser_fl.deployment.folders import CONNECTION, Folder, new_folder
from pateraser_fl.deployment.invitation import (
    Invitation,
    PublicKeys,
    read_table,
    require_deployable,
)
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.errors import InputError, StorageError, suggest
from pateraser_fl.federation.coordinator import Coordinator
from pateraser_fl.federation.privacy import public_settings, require_first_account
from pateraser_fl.findings import Answer, StopError, stop
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import settings_toml
from pateraser_fl.storage.export import export
from pateraser_fl.storage.files import WAIT, locked, write_private
from pateraser_fl.storage.folder import creating_store
from pateraser_fl.storage.records import REMOVING, TRAINING, CoordinatorState, Kind, new_ticket
from pateraser_fl.storage.restore_guard import RestoreGuard
from pateraser_fl.storage.versions import without_scale

INVITATION = "invitation.toml"
_DATABASE = "coordinator.db"


class CoordinatorFolder(Folder):
    """The methods that file something return its tickets. A run of the `ServerApp` completes them.

    Attributes:
        address: where hospitals connect.
        superlink: where the SuperLink listens, which is always on loopback.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "coordinator", _DATABASE)
        self.store = self.stores.coordinator
        self.certificate = self.authority.with_name("server.crt")
        self.key = self.authority.with_name("server.key")
        kinds = {"address": str, "port": int}
        with read_table(self.path / CONNECTION, kinds, "an address and a port") as table:
            self.address = Address.parse(table["address"])
            self.superlink = Address.parse(f"{LOOPBACK}:{table['port']}")
            if self.address.port == self.superlink.port and not self.address.is_loopback:
                raise InputError(
                    "The proxy and the SuperLink cannot share a port; give another port to one."
                )

    @classmethod
    def create(
        cls,
        path: Path,
        settings: Settings,
        port: int,
        address: Address | None = None,
    ) -> Self:
        """Without an `address`, only nodes on this machine can connect."""
        settings = replace(public_settings(settings), mask_levels={})  # each hospital fixes its own
        require_deployable(settings)
        settings.check_method()
        with new_folder(path):
            connection = {"address": str(address or Address(LOOPBACK, port)), "port": port}
            write_private(path / CONNECTION, tomli_w.dumps(connection))
            with creating_store(path / _DATABASE, settings) as stores:
                stores.records["keys"] = {}
                stores.records["checks"] = {}
            folder = cls(path)
            folder.write_invitation()
        return folder

    @property
    def needs_proxy(self) -> bool:
        """Whether hospitals connect to another port than the SuperLink's."""
        return self.address.port != self.superlink.port

    def write_invitation(self) -> None:
        """Bring the files for others up to date, with a new certificate if there is none."""
        if not all(path.exists() for path in (self.authority, self.certificate, self.key)):
            certificate, key = new_certificate(self.address.host)
            write_private(self.authority, certificate)
            write_private(self.certificate, certificate)
            write_private(self.key, key)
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

    def admit(self, hospitals: Sequence[PublicKeys], *, without_erased: bool = False) -> None:
        """Let those hospitals' nodes connect: all of them, or none.

        One that returns must still know its erased patients, unless its rows are `without_erased` ones.
        """
        with self._filing() as coordinator:
            settings = coordinator.settings
            keys = self._keys()
            for hospital in hospitals:
                name = hospital.site
                if name in coordinator.state.leaving():
                    raise InputError(f"The withdrawal of {name!r} is pending; run `resume` first.")
                require_first_account(settings, coordinator.state, name)
                if name not in keys and not without_erased:
                    _require_erasures_known(hospital, coordinator.state)
                if keys.setdefault(name, list(hospital.keys)) != list(hospital.keys):
                    raise InputError(
                        f"Hospital {name!r} is admitted with other keys; withdraw it first."
                    )
                settings = replace(settings, shards={**settings.shards, name: len(hospital.keys)})
                # A hospital whose invitation had no scale takes it from its first message.
                unscaled = replace(
                    settings, schema=Schema.from_dict(without_scale(settings.schema.to_dict()))
                )
                if hospital.settings not in (
                    settings.fingerprint(name),
                    unscaled.fingerprint(name),
                ):
                    raise InputError(
                        f"Hospital {name!r} has other settings than the coordinator; it must set up again "
                        f"from this {INVITATION}, with the same release. If it did so with an earlier "
                        "release, `pateraser hospital upgrade` writes its public keys' file anew."
                    )
                others = {
                    registered_form(key) for site in keys.keys() - {name} for key in keys[site]
                }
                if others.intersection(map(registered_form, hospital.keys)):
                    raise InputError(
                        f"Hospital {name!r} has another hospital's key; it needs its own."
                    )
            # The store stays as much in need of an upgrade as it was.
            stored = self.stores.stored_settings
            replace(stored, table={**stored.table, "shards": settings.shards}).write(
                self.stores.database
            )
            self.stores.records["keys"] = keys
        self.write_invitation()

    @contextmanager
    def coordinator(self, wait: float = WAIT) -> Iterator[Coordinator]:
        """The coordinator, with other commands and runs kept out. It waits that many seconds for them."""
        with locked(self.path, wait):
            yield Coordinator(self.settings(), self.store, deployed=True)

    @contextmanager
    def _filing(self) -> Iterator[Coordinator]:
        with self.coordinator() as coordinator, self.stores.database.transaction():
            yield coordinator

    def file_training(self) -> list[str]:
        """Ask for the first update of each shard that was admitted since the last training."""
        with self._filing() as coordinator:
            state = coordinator.state
            if not self._keys():
                raise InputError(
                    "No hospital is admitted; run `pateraser coordinator admit` first."
                )
            new = self.admitted().keys() - state.shards
            if new:
                if state.round:
                    coordinator.settings.require("join")
                coordinator.file(new_ticket(), "join" if state.round else "train", new)
            return state.pending(*TRAINING)

    def file(self, kind: Kind, notices: Sequence[Notice]) -> list[str]:
        """Note the hospitals' requests: all of them, or none. One that is done already stays done."""
        with self._filing() as coordinator:
            for notice in notices:
                done = [
                    one.shards for one in coordinator.state.receipts if one.ticket == notice.ticket
                ]
                shards = set(notice.shards).difference(*done)
                if shards:
                    coordinator.file(notice.ticket, kind, shards)
        return [notice.ticket for notice in notices]

    def withdraw(self, site: str, *, damaged: bool = False) -> list[str]:
        """Drop a hospital's keys and updates.

        A method that needs its rows keeps them until its rounds have ended, unless its store is `damaged` or
        behind.
        """
        with self._filing() as coordinator:
            coordinator.settings.require("withdraw")
            filed = [
                ticket.id for ticket in coordinator.state.tickets.values() if ticket.site == site
            ]
            trained = bool(coordinator.state.shards_at(site))
            if site not in self._keys() and not filed:
                raise InputError(f"There is no hospital {site!r}; {suggest(site, self._keys())}")
            can_answer = trained and not damaged and site not in self.checks().lacks()
            gone = not (coordinator.settings.method.needs_removed_rows and can_answer)
            if gone:
                self.dismiss(site)
            if not trained:
                return filed
            return [coordinator.withdraw(site, gone=gone).id]

    def dismiss(self, site: str) -> None:
        """Forget a hospital's keys, and what was found out about its store."""
        with self.stores.database.transaction():
            self.stores.records["keys"] = {
                name: keys for name, keys in self._keys().items() if name != site
            }
            self.save_checks(self.checks().without(site))

    def checks(self) -> StoreChecks:
        """What is known of restored stores."""
        return StoreChecks(**self.stores.records["checks"])

    def save_checks(self, checks: StoreChecks) -> None:
        """Replace `checks`."""
        self.stores.records["checks"] = vars(checks)

    def problems(self, state: CoordinatorState) -> list[str]:
        """What restored backups have undone, each with the way forward."""
        return self.checks().problems(state, self.path) + [
            f"Hospital {site!r} has withdrawn, but the coordinator was restored from an older backup, so "
            "the model holds its patients; `withdraw` it again."
            for site in self.forgotten_withdrawals(state)
        ]

    def remember(self, state: CoordinatorState) -> None:
        """Note the withdrawals in the user's state folder, since no node can tell of those later."""
        if not self.forgotten_withdrawals(state):
            RestoreGuard(self.stores).update(state)

    def forgotten_withdrawals(self, state: CoordinatorState) -> list[str]:
        """The hospitals that take part, though the state folder knows that they have withdrawn."""
        missed = RestoreGuard(self.stores).missed(state)
        return list(missed.withdrawals) if missed else []

    def export(
        self, out: Path, unchecked: Mapping[str, str]
    ) -> tuple[CoordinatorState, list[Path]]:
        """Write the model, unless a store is behind or a shard `unchecked`. Returns the state too."""
        with nullcontext() if self.stores.database.read_only else locked(self.path):
            state = self.store.load()
            problems = self.problems(state)
            if problems:
                raise StorageError(problems[0])
            if unchecked and not state.pending(*REMOVING):  # which `export` refuses, checked or not
                doubt = (
                    f"{listed(list(unchecked))} could not be asked ({min(unchecked.values())}). If this "
                    "folder was restored from a backup, its model may hold erased patients; start the "
                    "SuperLink and those nodes."
                )
                raise StopError([stop(doubt, Answer("if it was not restored", "unchecked"))])
            return state, export(self.stores, state, out)

    def file_upgrade(self) -> list[str]:
        """Ask every shard for a new update, if an earlier release or version of the method made the old."""
        with self.coordinator() as coordinator:
            state = coordinator.state
            if not self.needs_upgrade or not state.shards:
                return []
            if not state.pending("train"):
                coordinator.file(new_ticket(), "train", state.shards)
            return state.pending("train")

    def upgrade(self, settings: Settings) -> Coordinator:
        """Within `coordinator`: take those settings, and file a training if the stored updates are outdated.

        Returns the coordinator to go on with.
        """
        if self.needs_upgrade:
            self.store.upgrade(settings, time.time())
        else:
            self.stores.save_settings(settings)
        self.write_invitation()
        return Coordinator(settings, self.store, deployed=True)

    def cancel(self, ticket: str) -> None:
        """Drop a mistyped request, which would otherwise block its shard for ever."""
        with self.coordinator() as coordinator:
            pending = coordinator.state.tickets
            if ticket not in pending:
                raise InputError(
                    "No such ticket is pending; `pateraser coordinator status` lists them."
                )
            if ticket not in self.checks().disowned:
                raise InputError(
                    f"No node has disowned ticket {ticket}, so it may be a real request; run "
                    "`pateraser coordinator resume` while its node is up."
                )
            del pending[ticket]
            self.store.save(coordinator.state)

    def _keys(self) -> dict[str, list[str]]:
        return dict(self.stores.records["keys"])


def _require_erasures_known(hospital: PublicKeys, state: CoordinatorState) -> None:
    """A hospital that was set up in a new folder would store its erased patients again."""
    forgotten = {
        ticket.id
        for ticket in state.history()
        if ticket.kind == "erase"
        and ticket.id not in hospital.erasures
        and any(fold(shard.site) == fold(hospital.site) for shard in ticket.shards)
    }
    if forgotten:
        doubt = (
            f"Hospital {hospital.site!r} took part before, and its file does not show that it keeps out the "
            f"patients of the erasures {listed(sorted(forgotten))}. It must set up with `pateraser hospital "
            "init --previous OLD_FOLDER`, or, if it still uses that folder, renew the file with `pateraser "
            "hospital upgrade`."
        )
        answer = Answer("if it has left those patients out itself", "without_erased")
        raise StopError([stop(doubt, answer)])
