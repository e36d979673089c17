"""`pateraser history`: the requests and the exports in one order, for a data-protection officer."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from pateraser_fl.cli.outcomes import Output, timestamp
from pateraser_fl.cli.subcommand import table
from pateraser_fl.storage.records import CoordinatorState, Mark


def add_history(
    output: Output,
    state: CoordinatorState,
    exports: list[dict[str, Any]],
    marks: Sequence[Mark] | None = None,
) -> None:
    """List the receipts with the exports between them. With a patient's `marks`, only their receipts."""
    placed = []
    own = {mark.ticket for mark in marks or ()}
    for position, receipt in enumerate(state.receipts):
        if marks is None or receipt.ticket in own:
            event: dict[str, Any] = {
                "time": timestamp(receipt.completed),
                "kind": receipt.kind,
                "ticket": receipt.ticket,
                "model_sha256": receipt.model_sha256,
                "about": receipt.site,
            }
            placed.append((position + 0.5, event))
    for export in sorted(exports, key=lambda export: export["time"]):
        event = {
            "time": timestamp(export["time"]),
            "kind": "export",
            "ticket": None,
            "model_sha256": export["model_sha256"],
            "about": export["path"],
        }
        if export.get("lost"):
            event["about"] += " (before the folder was restored)"
        if marks is not None:
            event["may_hold"] = _may_hold(export, state, marks)
        placed.append((export["receipts"], event))
    events = [event for _, event in sorted(placed, key=lambda pair: pair[0])]

    rows = []
    for event in events:
        about = event["about"]
        if "may_hold" in event:
            about += ": may hold the patient" if event["may_hold"] else ": after the erasure"
        model = (event["model_sha256"] or "none")[:12]
        rows.append((event["time"], event["kind"], event["ticket"] or "", model, about))
    output.add(table(("time", "event", "ticket", "model", "about"), rows), history=events)
    output.add_pending(list(state.tickets.values()))


def _may_hold(export: dict[str, Any], state: CoordinatorState, marks: Sequence[Mark]) -> bool:
    """False only if the ledger shows that the patient was erased, and not yet back, at the export."""
    if export.get("lost"):  # its place is in a ledger that is gone
        return True
    positions = {receipt.ticket: position for position, receipt in enumerate(state.receipts)}

    def preceded(mark: Mark) -> bool:
        return bool(positions.get(mark.ticket, math.inf) < export["receipts"])

    for erasure, readmission in zip_longest(marks[::2], marks[1::2]):
        back = readmission and (preceded(readmission) or readmission.ticket in export["pending"])
        if preceded(erasure) and not back:
            return False
    return True
