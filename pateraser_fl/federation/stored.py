"""The `Federation` in a folder, where it outlasts the process."""

import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.reading import transform_ready
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.federation.changes import erasure
from pateraser_fl.federation.coordinator import RECOVERED, Coordinator, Round
from pateraser_fl.federation.federation import Federation, require_sites
from pateraser_fl.federation.filing import file_members, file_open_requests, file_request, finish_filing
from pateraser_fl.federation.intake import Addition
from pateraser_fl.federation.link import Runtime
from pateraser_fl.federation.patients import PatientRef, Places, Standing, named_sites, standing
from pateraser_fl.federation.rounds import asks_every_node
from pateraser_fl.federation.search.predict import Prediction, predict_rows
from pateraser_fl.federation.search.similar import Search, similar_to_patient, similar_to_rows
from pateraser_fl.federation.site import lacking
from pateraser_fl.federation.verification import TOLERANCE, Verification, verify
from pateraser_fl.learning.rows import Rows
from pateraser_fl.settings import Settings, default_mask_level
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.export import export
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.migration import with_stored_scale
from pateraser_fl.storage.records import REMOVING, Filing, Ticket, new_ticket
from pateraser_fl.storage.status import Status, status_of

_BEHIND = (
    "The store of site {!r} {}. It may hold erased patients, so it is not used; put its newer copy back, or "
    "give it up with `withdraw --damaged` and `add --new-site` its current export under the same name."
)
_CATCHING_UP = (
    "A store was restored from an older backup, so the model is not current; run `pateraser resume {}`."
)


def _lost(stores: DiskStores, site: str) -> tuple[str, ...]:
    """What the receipt says when a site is given up whose list of erased patients cannot be trusted."""
    note = (
        f"Erasures at {site} from before this folder had a journal may be lost with its store. Before the "
        "site "
        "returns, repeat them from your own records with `erase --absent`."
    )
    return (note,) * stores.journal.came_late


class StoredFederation(Federation):
    """A federation on disk. Other commands wait from `init` or `open` until it is closed.

    Example:
        StoredFederation.init("study", cohort, Settings(cohort.schema)).close()
        with StoredFederation.open("study") as federation:
            federation.erase("P017").receipts

    Attributes:
        needs_upgrade: an earlier release or version of the method trained the stored model. The next round
            retrains every shard, as `upgrade` does at once.
    """

    stores: DiskStores
    needs_upgrade = False
    _interrupted = False
    _unchecked: set[str]

    def __init__(self, *args: Any, lazy: bool = False, despite_damage: bool = False, **options: Any) -> None:
        self._lazy, self._despite_damage = lazy, despite_damage
        super().__init__(*args, **options)

    @classmethod
    def init(
        cls,
        folder: str | PathLike[str],
        cohort: Cohort,
        settings: Settings | None = None,
        runtime: Runtime | None = None,
        *,
        wait: float = WAIT,
    ) -> Self:
        """Set up and train in a new or empty folder. After an error, nothing is left in it."""
        settings = replace(settings or Settings(cohort.schema), simulated=False)
        with DiskStores.creating(folder, settings, wait) as stores:
            federation = cls.create(cohort, settings, stores, runtime)
            federation.train()
        return federation

    @classmethod
    def open(
        cls,
        folder: str | PathLike[str],
        runtime: Runtime | None = None,
        *,
        wait: float = WAIT,
        lazy: bool = False,
    ) -> Self:
        """Open a folder, waiting at most `wait` seconds for other commands.

        Each site's store is compared with the coordinator's: at once, or if `lazy` when first needed.
        """
        return cls._over(DiskStores.open(folder, wait), runtime, lazy=lazy)

    @classmethod
    def open_without(cls, folder: str | PathLike[str], damaged_site: str, *, wait: float = WAIT) -> Self:
        """Open a folder after giving up a site whose store is lost. `run_pending` ends its withdrawal.

        Other stores that are damaged do not stop that; `problems` names them.
        """
        stores = DiskStores.open(folder, wait)
        try:
            stores.require_writable()
            require_sites([damaged_site], stores.site_names())
            if not stores.is_sound(damaged_site):
                stores.destroy_site(damaged_site)
                Coordinator(stores.coordinator.stored_settings.readable(), stores.coordinator).withdraw(
                    ticket := new_ticket(), damaged_site, notes=_lost(stores, damaged_site)
                )
                federation = cls._over(stores, None, despite_damage=True)
            else:
                federation = cls._over(stores, None, despite_damage=True)
                if damaged_site not in stores.unusable:
                    raise InputError(
                        f"The store of site {damaged_site!r} is sound; withdraw it the usual way."
                    )
                stores.destroy_site(damaged_site)
                federation.coordinator.withdraw(
                    ticket := new_ticket(), damaged_site, notes=_lost(stores, damaged_site)
                )
            stores.end(ticket, [])
        except BaseException:
            stores.close()
            raise
        return federation

    @classmethod
    def _over(cls, stores: DiskStores, runtime: Runtime | None, **options: bool) -> Self:
        try:
            stored = stores.coordinator.stored_settings
            current = stored.current()
            federation = cls(current or stored.upgraded()[0], stores, runtime, **options)
        except BaseException:
            stores.close()
            raise
        federation.needs_upgrade = current is None
        return federation

    def close(self) -> None:
        try:
            super().close()
        finally:
            self.stores.close()

    @property
    def problems(self) -> list[str]:
        """Why the folder cannot be trusted as it is: stores that are damaged, or behind the others."""
        self._check_sites()
        restored = any(ticket.recovered for ticket in self.pending)
        return [*self.stores.unusable.values(), *[_CATCHING_UP.format(self.stores.folder)] * restored]

    def locate(self, *patients: PatientRef, distinct: bool = False) -> Places:
        self._check_sites(self._stores_of(patients))
        places = super().locate(*patients, distinct=distinct)
        self._check_sites(places)
        return places

    def standing(self, patient: PatientRef) -> Standing:
        """Whether a patient is stored, pending, erased or unknown."""
        self._check_sites(self._stores_of([patient]))
        known = standing(patient, self.open_site)
        if known.state == "erased":  # a site that has deleted the rows cannot tell which ticket was theirs
            for ticket in (one for one in self.pending if one.kind in ("erase", "recover")):
                for site, number in (shard for shard in ticket.waiting if shard.site in known.stores):
                    if self.stores.open_site(site).is_closed(number, ticket.id):
                        return known._replace(state="pending")
        return known

    def not_yet_filed(self, patients: Sequence[PatientRef]) -> list[PatientRef]:
        self._check_sites(self._stores_of(patients))
        return super().not_yet_filed(patients)

    def file_erasure(self, *patients: PatientRef) -> Ticket:
        with self._changing(()):
            return super().file_erasure(*patients)

    def run_pending(self, tickets: Collection[str] | None = None, *, leave_out: bool = False) -> Round:
        if self.needs_upgrade:
            return self._upgrade_with(tickets, leave_out)
        waiting = {shard.site for ticket in self.pending for shard in ticket.waiting}
        with self._changing(None if asks_every_node(self.settings.method) else waiting):
            return super().run_pending(tickets, leave_out=leave_out)

    def keep_out(self, *patients: PatientRef) -> None:
        with self._changing():
            super().keep_out(*patients)

    def remove(self, *patients: PatientRef, ticket: str | None = None) -> tuple[Ticket, int]:
        with self._changing():
            return super().remove(*patients, ticket=ticket)

    def take_in(self, cohort: Cohort, *, replace_known: bool = True, **options: Any) -> Addition:
        """As in any federation, but by default a known patient's new rows replace their old ones."""
        options["replace_known"] = replace_known
        with self._changing(writes=not options.get("dry_run")):
            if not self.needs_upgrade or options.get("dry_run"):
                return super().take_in(cohort, **options)
            # New sites are saved with the settings, so the upgrade comes first, unless the rows are refused.
            rehearsal: dict[str, Any] = {**options, "dry_run": True}
            super().take_in(cohort, **rehearsal)
            note = self.stores.coordinator.stored_settings.upgrade_note()
            self._upgrade_with(())
            addition = super().take_in(cohort, **options)
            return replace(addition, warnings=(note, *addition.warnings))

    def withdraw_site(self, name: str) -> Round:
        with self._changing():
            return super().withdraw_site(name)

    def upgrade(self) -> Round | None:
        """Retrain the stored rows under this release's method; None if that is what made the updates."""
        return self.run_pending() if self.needs_upgrade else None

    def status(self) -> Status:
        return status_of(self.stores, self.coordinator.state, self.problems)

    def verify(self, tolerance: float = TOLERANCE) -> Verification:
        """Check the files and the ledger, and retrain every shard. `tolerance` holds across machines."""
        if not 0 <= tolerance < math.inf:
            raise InputError(f"The tolerance must be a number from 0 up, got {tolerance}.")
        self.stores.coordinator.stored_settings.require_current(self.stores.folder)
        with self._changing(writes=False):
            return verify(self, self.stores, tolerance)

    def export(self, out: str | PathLike[str]) -> list[Path]:
        """Write the model to `out` if that ends in .npz, or else the model, settings and ledger into it."""
        stores = self.stores
        for problem in self.problems:
            raise StorageError(problem)
        return export(
            stores.coordinator, stores.folder, self.coordinator.state, self.settings.schema, Path(out)
        )

    def opt_in(self, *sites: str, searchable: bool = True) -> None:
        """Let those sites answer similar-patient searches, or with `searchable=False` stop them."""
        self.stores.require_writable()
        require_sites(sites, self.stores.site_names())
        for name in sites:
            self.stores.open_site(name).set_searchable(searchable)

    def similar(self, patient: PatientRef, k: int = 10) -> Search:
        """The k other patients nearest to each row of a stored patient, at the sites that have opted in."""
        self._check_sites()
        return similar_to_patient(self, patient, k)

    def similar_to_rows(self, rows: Any, k: int = 10, options: ReadOptions | None = None) -> Search:
        """The same for new rows: a file's path or a DataFrame, or an array of the encoded columns."""
        self._check_sites()
        return similar_to_rows(self, transform_ready(rows, self.settings.schema, options), k)

    def predict(self, rows: Any, options: ReadOptions | None = None) -> Prediction:
        """The risks of new rows, given as for `similar_to_rows`, from counts at the sites that opted in."""
        self._check_sites()
        return predict_rows(self, transform_ready(rows, self.settings.schema, options))

    def _upgrade_with(self, tickets: Collection[str] | None, leave_out: bool = False) -> Round:
        """One round that retrains every shard and carries out those tickets, by default all.

        It is one transaction of the coordinator's, so a crash leaves the old model and settings in place.
        """
        self._despite_damage = True  # one lost store must not hold up an erasure at another
        store = self.stores.coordinator
        with self._changing():
            old = self.coordinator
            asked = set(old.state.tickets if tickets is None else tickets)
            settings = self._with_set_up(with_stored_scale(store.stored_settings.readable(), old.state))
            try:
                with store.database.session(write=True):
                    training = store.upgrade(settings, old.clock())
                    self.coordinator = Coordinator(settings, store, old.clock)
                    self._link = None
                    pending = self.coordinator.state.tickets
                    for one in [one for one in pending.values() if one.id in asked and one.kind in REMOVING]:
                        pending[one.id] = replace(one, notes=one.notes + training.notes)
                    outcome = super().run_pending({*asked, training.id}, leave_out=leave_out)
            except BaseException:
                self.coordinator = Coordinator(old.settings, store, old.clock)
                self._link = None
                raise
        self.needs_upgrade = False
        # A caller who filed one request expects one receipt. The ledger has the training's as well.
        receipts = tuple(one for one in outcome.receipts if one.ticket != training.id or one.ticket in asked)
        return replace(outcome, receipts=receipts or outcome.receipts)

    def _with_set_up(self, settings: Settings) -> Settings:
        """The settings with what they still lack, from the stored rows: the scale, and the mask levels."""
        if not settings.method.uses_scale:
            return settings
        parts = [Rows.empty(len(settings.schema.feature_names))]
        for name in self.stores.site_names():
            with suppress(StorageError):  # the round will name that store
                site = self.open_site(name)
                parts += [site.training_rows(), site.held_out_rows()]
        rows = Rows.join(parts)
        cohort = Cohort(settings.schema, rows.features, rows.labels, rows.ids, rows.sites)
        schema = settings.schema
        if not schema.scale.is_complete:
            schema = schema.with_scale(cohort.observed_scale())
        settings = replace(settings, schema=schema).with_sites(cohort)
        without_rows = dict.fromkeys(settings.shards.keys() & self.stores.site_names(), default_mask_level(0))
        return replace(settings, mask_levels=dict(sorted({**without_rows, **settings.mask_levels}.items())))

    @contextmanager
    def _changing(self, sites: Iterable[str] | None = None, *, writes: bool = True) -> Iterator[None]:
        """Check those sites' stores, by default all. After a failed write, catch up as after a crash."""
        self.stores.require_open()
        if writes:
            self.stores.require_writable()
        if self._interrupted:
            self._catch_up()
            self._interrupted, self._link = False, None
        self._check_sites(sites)
        try:
            yield
        except (StorageError, KeyboardInterrupt):
            self._interrupted = True
            raise

    def _can_answer(self, site: str) -> bool:
        return site not in self.stores.unusable

    def _lost_with(self, site: str) -> tuple[str, ...]:
        return _lost(self.stores, site) if site in self.stores.unusable else ()

    def _stores_of(self, patients: Sequence[PatientRef]) -> set[str] | None:
        named = None if self.settings.shared_ids else named_sites(patients, self.settings.shards)
        return None if named is None else set(map(self.settings.store_name, named))

    def _catch_up(self) -> None:
        """Finish an interrupted request, and notice a coordinator that is behind the journal."""
        stores, coordinator = self.stores, self.coordinator
        self._unchecked, last = set(stores.site_names()), stores.journal.last_ticket()
        restored = stores.adopted or bool(last and not coordinator.knows(last))
        filing = stores.journal.interrupted()
        file_members(coordinator, stores, **(RECOVERED if restored else {}))
        if filing is not None:
            finish_filing(coordinator, stores, filing)
        if restored or not (self._lazy and stores.journal.exists):
            self._check_sites()
            if self.settings.shared_ids:
                self._file_everywhere()
        if restored and not stores.unusable:
            stores.end(next(reversed(coordinator.state.tickets), ""), [])

    def _check_sites(self, names: Iterable[str] | None = None) -> None:
        """Compare those stores with the coordinator's: it catches up with them, or they are set aside."""
        stores = self.stores
        due = sorted(
            self._unchecked.intersection(stores.site_names(), stores.site_names() if names is None else names)
        )
        completed = (self.coordinator.completed() or {}) if due else {}
        for name in due:
            try:
                site = self.open_site(name)
                with stores.open_site(name).database.session():
                    progress = {one: site.progress(one.number, completed[one]) for one in site.shard_ids}
                    last = stores.journal.last_ticket(name)
                    lacks = [ticket for one in progress.values() for ticket in one.lacks]
                    lacks += [last] if last and not site.store.has_filed(last) else []
            except StorageError as error:
                if not self._despite_damage:
                    raise
                stores.unusable[name] = str(error)
            else:
                if lacks:
                    stores.unusable[name] = _BEHIND.format(name, lacking(list(dict.fromkeys(lacks))))
                else:
                    for shard, one in progress.items():
                        self.coordinator.catch_up(shard, one)
                    file_open_requests(self.coordinator, stores, name, completed)
            self._unchecked.discard(name)

    def _file_everywhere(self) -> None:
        """Without a journal, a crash may have left a shared patient's request at only some of their sites."""
        if self.stores.journal.exists:
            return
        sites = [self.open_site(name) for name in self.stores.site_names() if self._can_answer(name)]
        asked: dict[tuple[str, float], list[Any]] = {}
        for site in sites:
            for request in site.store.requests():
                if request.kind == "erase":
                    asked.setdefault((request.ticket, request.filed), []).append(request.keys)
        for (ticket, filed), parts in asked.items():
            keys = np.unique(np.concatenate(parts))
            found = {site.name: {slot: keys[at] for slot, at in site.find(keys).items()} for site in sites}
            changes = {name: erasure(self.open_site(name), slots) for name, slots in found.items() if slots}
            if changes:
                file_request(self.coordinator, self.stores, Filing(ticket, "erase", filed, changes), {})
