"""Bringing a restored backup up to date with the erasures and withdrawals that came after it."""

import numpy as np

from pateraser_fl.arrays import NOBODY
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.identity import ErasedIds
from pateraser_fl.federation.patients import Places
from pateraser_fl.storage.disk import DiskStores
from pateraser_fl.storage.records import Mark, is_erased, new_ticket
from pateraser_fl.storage.restore_guard import Missed

_REPEATED = ("Repeated, because the folder was restored from an earlier backup.",)


def file_missed(federation: Federation, stores: DiskStores, missed: Missed) -> None:
    """Within a transaction: file them under their old tickets, and a ticket that names the rest."""
    stores.erased.put(missed.erased)

    # Find the erased patients who have rows, by their last erasure.
    places: dict[Mark, Places] = {Mark(*marks[-1]): {} for _, marks in missed.erased.values()}
    for site in federation.open_site.sites if places else ():
        for slot in site.slots:
            keys = np.unique(site.current_rows(slot).keys)
            last: dict[int, Mark] = {}
            for store in ErasedIds(federation.open_site, site.name).stores:
                last |= {
                    at: marks[-1] for at, marks in store.marks(keys).items() if is_erased(marks)
                }
            for at, mark in last.items():
                slots = places.setdefault(mark, {}).setdefault(site.name, {})
                slots[slot] = np.append(slots.get(slot, NOBODY), keys[at])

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
