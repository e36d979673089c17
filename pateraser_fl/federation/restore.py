"""Bringing a restored backup up to date with the erasures and withdrawals that came after it."""

from collections import defaultdict

import numpy as np

from pateraser_fl.arrays import Keys
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.records import Mark, is_erased, new_ticket
from pateraser_fl.storage.restore_guard import Missed

_REPEATED = ("Repeated, because the folder was restored from an earlier backup.",)


def behind_message(stores: DiskStores, missed: Missed) -> str:
    """Why the folder's model and rows must not be used yet."""
    lacks = {*missed.receipts, *(ticket for ticket, _ in missed.withdrawals.values())}
    lacks.update(marks[-1][0] for _, marks in missed.erased.values())
    way = "run `resume`, which repeats the erasures and withdrawals, or put the newer copy back"
    if stores.database.read_only:
        way = "make it writable and " + way
    return (
        f"{stores.folder} was restored from an older backup and may hold erased patients (requests "
        f"that it lacks: {len(lacks):,}); {way}."
    )


def file_missed(federation: Federation, stores: DiskStores, missed: Missed) -> None:
    """Within a transaction: file them under their old tickets, and a ticket that names the rest."""
    stores.erased.put(missed.erased)
    marks = {Mark(*marks[-1]) for _, marks in missed.erased.values()}
    places: dict[Mark, dict[str, dict[int, Keys]]] = {mark: defaultdict(dict) for mark in marks}
    for site in map(federation.open_site, stores.sites if marks else ()):
        for slot in site.slots:
            for mark, keys in _returned(site, slot, federation.open_site).items():
                places.setdefault(mark, defaultdict(dict))[site.name][slot] = keys

    coordinator = federation.coordinator
    known = {ticket.id for ticket in coordinator.state.history()}
    for mark in sorted(places, key=lambda mark: mark.filed):
        if mark.ticket or places[mark]:
            name = mark.ticket if mark.ticket and mark.ticket not in known else new_ticket()
            coordinator.file(name, "erase", (), mark.filed, notes=_REPEATED)
            federation.file_erasure_at(places[mark], name)
    for name, (ticket, filed) in missed.withdrawals.items():
        coordinator.file(ticket, "withdraw", (), filed, site=name, leaving=True, notes=_REPEATED)
        federation.file_withdrawal(name)

    note = "The folder was restored from an earlier backup."
    lost = [
        f"{kind} {ticket}"
        for ticket, kind in missed.receipts.items()
        if ticket not in coordinator.state.tickets and kind != "recover"
    ]
    if lost:
        note += f" Not repeated, so make them again if they still hold: {', '.join(lost)}."
    coordinator.file(new_ticket(), "recover", (), notes=(note,))


def _returned(site: Site, slot: int, open_site: SiteOpener) -> dict[Mark, Keys]:
    """The erased patients who have rows in a slot, by their last erasure."""
    keys = np.unique(site.current_rows(slot).keys)
    last: dict[int, Mark] = {}
    for store in open_site.erased_lists(site.name):
        last |= {at: marks[-1] for at, marks in store.marks(keys).items() if is_erased(marks)}
    positions = defaultdict(list)
    for at, mark in last.items():
        positions[mark].append(at)
    return {mark: keys[at] for mark, at in positions.items()}
