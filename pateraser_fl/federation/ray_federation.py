"""A federation whose rows are in Ray actors, one for each site's file, and never in this process."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

import numpy as np

from pateraser_fl.arrays import Ints, Keys
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.readers.files import site_names
from pateraser_fl.errors import InputError, StorageError, UnsupportedError
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation, require_sites
from pateraser_fl.federation.patients import PatientRef, Places, at_sites, locate
from pateraser_fl.federation.privacy import public_settings
from pateraser_fl.federation.runtimes.ray_runtime import require_ray
from pateraser_fl.federation.runtimes.site_host import NeedsOneTableError, SiteFile
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.registry import method_name
from pateraser_fl.settings import Settings
from pateraser_fl.storage.records import SiteChange, Ticket
from pateraser_fl.storage.stores import SiteStore, Stores

if TYPE_CHECKING:
    from pateraser_fl.federation.runtimes.site_actors import SiteActors


def _needs_rows(*_: Any, **__: Any) -> NoReturn:
    raise UnsupportedError(
        "That needs the rows, which stay in their Ray actors; use Federation.create."
    )


class RayFederation(Federation):
    """Train, erase, withdraw and score sites that together outgrow one machine.

    It takes no new rows or sites. The stores in this process hold each site's requests and the keys of its
    erased patients, but no row. So they outlive an actor, and tell its successor whom to leave out. While a
    site's actor is lost, its requests stay pending, and must name the patient as `SITE:ID`.

    Attributes:
        actors: the sites' actors.
        loaded: what each of them told of its file.

    Example:
        with RayFederation.from_files(["bern.csv", "basel.csv"], settings) as federation:
            federation.train()
            if federation.erase("bern:P017").pending:  # the actor was lost
                federation.restart_site("bern")
                federation.run_pending()
            with federation.from_scratch() as fresh:
                fresh.train()
                assert fresh.model.sha256 == federation.model.sha256
    """

    def __init__(self, settings: Settings, stores: Stores, actors: "SiteActors") -> None:
        self.actors = actors
        self.loaded = {name: actor.loaded for name, actor in actors.by_site.items()}
        self._session = ExitStack()
        super().__init__(settings, stores, actors)

    @classmethod
    def from_files(
        cls,
        files: Sequence[str | PathLike[str]],
        settings: Settings,
        options: ReadOptions | None = None,
        timeout: float = 3600.0,
    ) -> Self:
        """Start Ray, or join the cluster at `RAY_ADDRESS`, and have an actor read each file until `close`.

        Args:
            files: one for each site. Sites are named as `read_cohort` names them.
            settings: their schema reads the files. If it lacks its scale, each actor first sends a summary
                of its columns, and those are pooled.
            options: how to read the files.
            timeout: how many seconds an actor may take over one call, before it counts as lost.
        """
        settings = public_settings(settings)
        sources = _site_files(list(map(Path, files)), settings, options or ReadOptions())
        settings.check_method()
        require_ray()
        from pateraser_fl.federation.runtimes import ray_session, site_actors

        with ExitStack() as stack:
            stack.enter_context(ray_session.ray_session())
            started = site_actors.start_actors(sources, timeout)
            for actor in started:
                stack.callback(actor.end)
            schema = settings.schema
            if settings.lacks_scale:
                settings = replace(
                    settings, schema=schema.with_scale(site_actors.pooled_scale(started, schema))
                )

            # Each actor reads its file, and chooses its site's number of shards and mask level.
            actors = site_actors.SiteActors()
            width = len(schema.feature_names)
            actors.load(dict.fromkeys(started, SiteStore(width)), settings)
            stores = Stores()
            shards: dict[str, int] = {}
            levels: dict[str, float] = {}
            for name, actor in actors.by_site.items():
                stores.sites[name] = SiteStore(width)
                shards |= actor.loaded.settings.shards
                levels |= actor.loaded.settings.mask_levels
            settings = replace(
                settings,
                shards=dict(sorted(shards.items())),
                mask_levels=dict(sorted(levels.items())),
            )
            settings.require_memory()
            federation = cls(settings, stores, actors)
            federation._session = stack.pop_all()
        return federation

    @property
    def open_site(self) -> "_ActorOpener":
        """Gives a `Site` by its name, which asks its actor for whatever needs the rows."""
        return _ActorOpener(self.stores, self.settings, self.coordinator.task, self.actors)

    def locate(self, *patients: PatientRef, distinct: bool = False) -> Places:
        """Where a site's actor is lost, a patient named by `SITE:ID` is taken to be where their hash says."""
        try:
            return super().locate(*patients, distinct=distinct)
        except StorageError as error:
            try:
                named = at_sites(patients, self.settings, self.sites)
            except InputError as unplaced:
                raise StorageError(f"{error} Nothing was filed: {unplaced}") from None
        return locate(named, replace(self.open_site, by_hash=True), distinct=distinct)

    def file_erasure_at(self, places: Places, ticket: str = "") -> Ticket:
        """File one request, in the stores here and at the patients' actors."""
        changes = {}
        for name, slots in places.items():
            changes[name] = SiteChange(erasing=slots, erased=np.concatenate(list(slots.values())))
        filed = self._file("erase", changes, ticket)
        for name, change in changes.items():
            # A lost actor's successor gets the request from the store here.
            with suppress(StorageError):
                self.actors.at(name, Site.file, filed, change)
        return filed

    def run_pending(
        self, tickets: Collection[str] | None = None, *, leave_out: bool = False
    ) -> Round:
        """One round. A request that is done is closed in the stores here too."""
        outcome = super().run_pending(tickets, leave_out=leave_out)
        for receipt in outcome.receipts:
            for site, number in receipt.shards:
                if receipt.kind == "erase" and site in self.actors.by_site:
                    self.stores.open_site(site).close_requests(number, [receipt.ticket])
        return replace(outcome, pending=tuple(map(self._explained, outcome.pending)))

    def restart_site(self, name: str) -> None:
        """Give a site a new actor, which reads the file without the patients who have asked to be erased.

        `run_pending` then completes what waited for the site. It refuses a file that has changed, a
        method that kept something of its own at the site, such as `private`, and one that needs the rows of
        an open request, such as `downdate`.
        """
        require_sites([name], self.sites)
        old = self.actors.by_site[name]
        method = self.settings.method
        if old.remembers or not method.partitions_by_hash:
            raise UnsupportedError(
                f"Method {method_name(method)} kept more at site {name} than its file can give back; "
                "withdraw the site."
            )
        if method.needs_removed_rows and self.stores.open_site(name).requests():
            raise UnsupportedError(
                f"Method {method_name(method)} needs the rows of the open request at site {name}, which a "
                "new actor would not read; withdraw the site."
            )
        with ExitStack() as stack:
            actor = old.successor()
            stack.callback(actor.end)
            self.actors.load({actor: self.stores.open_site(name)}, self.settings)
            self._session.push(stack.pop_all())

    def from_scratch(self) -> "RayFederation":
        """An untrained federation on the same actors, which read their files again without the erased.

        Its model is the check against retraining. Close it to free its copy of the rows, or call
        `actors.close()` first where there is no room for two copies and this federation is finished.
        """
        actors = type(self.actors)()
        stores = Stores()
        by_actor = {}
        for name, actor in self.actors.by_site.items():
            by_actor[actor] = stores.sites[name] = self.stores.open_site(name).only_erased()
        actors.load(by_actor, self.settings)
        federation = RayFederation(self.settings, stores, actors)
        federation._session.callback(actors.close)
        return federation

    create = take_in = remove = _join = _needs_rows

    def close(self) -> None:
        """Free the rows and, if `from_files` made this federation, end the actors and leave Ray."""
        self._session.close()

    def _delete_site(self, name: str) -> None:
        super()._delete_site(name)
        if name in self.actors.by_site:
            self.actors.by_site.pop(name).drop(self.actors.copy)

    def _can_answer(self, site: str) -> bool:
        return not self.actors.by_site[site].lost

    def _explained(self, ticket: Ticket) -> Ticket:
        lost = sorted({shard.site for shard in ticket.waiting if not self._can_answer(shard.site)})
        if lost:
            ticket = replace(ticket, reason=f"The Ray actor of site {', '.join(lost)} is lost")
            self.coordinator.state.tickets[ticket.id] = ticket
        return ticket


def _site_files(paths: list[Path], settings: Settings, options: ReadOptions) -> list[SiteFile]:
    """Refuses what would give other ids, sites or a model than reading the files together."""
    method = settings.method
    schema = settings.schema
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InputError("Name each site's file once.")
    if method.needs_all_rows:
        raise NeedsOneTableError(
            f"method {method_name(method)} learns from all sites' rows at once"
        )
    if schema.id_column is None and (schema.site_column or settings.shared_ids):
        raise NeedsOneTableError("without an id column, rows are numbered through all the files")
    options = replace(options, shared_ids=settings.shared_ids)
    needs_names = len(paths) > 1 and not schema.site_column
    names = site_names(paths) if needs_names else [None] * len(paths)
    return [
        SiteFile(path, Path(path.anchor).absolute(), replace(options, site_name=name))
        for path, name in zip(paths, names, strict=True)
    ]


@dataclass(frozen=True, eq=False)
class _ActorOpener(SiteOpener):
    """With `by_hash`, a site whose actor is lost claims every patient who could be there."""

    actors: "SiteActors"
    by_hash: bool = False

    def __call__(self, name: str) -> Site:
        return _ActorSite(name, self.stores.open_site(name), self.settings, self.task, self)


@dataclass(frozen=True, eq=False)
class _ActorSite(Site):
    """A site whose store here has no rows. What needs them is asked of its actor."""

    opener: _ActorOpener

    def find(self, keys: Keys, candidates: Mapping[int, Ints] | None = None) -> dict[int, Ints]:
        try:
            return dict(self.opener.actors.at(self.name, Site.find, keys, candidates))
        except StorageError:
            if not self.opener.by_hash:
                raise
            return self.candidates(keys)

    def ids_like(self, forms: Collection[str], origin: str) -> list[str]:
        return list(self.opener.actors.at(self.name, Site.ids_like, forms, origin))

    def replay(self, number: int) -> Update | None:
        return cast(Update | None, self.opener.actors.at(self.name, Site.replay, number))

    shard = training_rows = held_out_rows = _needs_rows
