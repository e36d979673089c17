"""`pateraser history`: the requests and the exports in one order, for a data-protection officer."""

from collections.abc import Sequence
from itertools import zip_longest
from operator import itemgetter
from typing import Any

from pateraser_fl.cli.outcomes import Output, timestamp
from pateraser_fl.cli.shell import table
from pateraser_fl.storage.records import CoordinatorState, Mark

_HOLDING = {True: ": may hold the patient", False: ": after the erasure", None: ""}


def add_history(
    output: Output,
    state: CoordinatorState,
    exports: list[dict[str, Any]],
    marks: Sequence[Mark] | None = None,
) -> None:
    """List the receipts with the exports between them. With a patient's `marks`, only their receipts."""
    own = {mark.ticket for mark in marks or ()}
    placed = [
        (position + 0.5, _event(one.completed, one.kind, one.ticket, one.model_sha256, one.site))
        for position, one in enumerate(state.receipts)
        if marks is None or one.ticket in own
    ]
    for export in sorted(exports, key=itemgetter("time")):
        event = _event(export["time"], "export", None, export["model_sha256"], export["path"])
        if export.get("lost"):
            event["about"] += " (before the folder was restored)"
        if marks is not None:
            event["may_hold"] = _may_hold(export, state, marks)
        placed.append((export["receipts"], event))
    events = [event for _, event in sorted(placed, key=itemgetter(0))]
    rows = []
    for event in events:
        model = (event["model_sha256"] or "none")[:12]
        about = event["about"] + _HOLDING[event.get("may_hold")]
        rows.append((event["time"], event["kind"], event["ticket"] or "", model, about))
    output.add(table(("time", "event", "ticket", "model", "about"), rows), history=events)
    output.add_pending(list(state.tickets.values()))


def _event(time: float, *facts: str | None) -> dict[str, Any]:
    keys = ("time", "kind", "ticket", "model_sha256", "about")
    return dict(zip(keys, (timestamp(time), *facts), strict=True))


def _may_hold(export: dict[str, Any], state: CoordinatorState, marks: Sequence[Mark]) -> bool:
    """False only if the ledger shows that the patient was erased, and not yet back, at the export."""
    if export.get("lost"):  # its place is in a ledger that is gone
        return True
    before = {receipt.ticket for receipt in state.receipts[: export["receipts"]]}
    for erasure, readmission in zip_longest(marks[::2], marks[1::2]):
        back = readmission and readmission.ticket in {*before, *export["pending"]}
        if erasure.ticket in before and not back:
            return False
    return True
