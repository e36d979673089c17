"""Tickets, receipts and rounds, for the terminal and for JSON."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from pateraser_fl.cli.shell import warn
from pateraser_fl.cli.subcommand import report
from pateraser_fl.data.spelling import listed
from pateraser_fl.federation.privacy import account_notices
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.method import Method
from pateraser_fl.storage.records import CoordinatorState, Receipt, Ticket

if TYPE_CHECKING:
    from pateraser_fl.federation.coordinator import Round
    from pateraser_fl.federation.federation import Federation
    from pateraser_fl.federation.patients import PatientRef
    from pateraser_fl.federation.site_checks import SiteChecks
    from pateraser_fl.federation.stored import StoredFederation
    from pateraser_fl.federation.verification import Verification

_MOST_SHARDS = 6
_MOST_TICKETS = 20
_MOST_PROBLEMS = 40


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def names(shards: Iterable[ShardId]) -> list[str]:
    return [str(shard) for shard in shards]


def shard_list(shards: Sequence[ShardId]) -> str:
    if len(shards) > _MOST_SHARDS:
        return f"{len(shards):,} shards"
    return f"shard{'s' * (len(shards) > 1)} {', '.join(names(shards))}" if shards else "no shard"


def ticket_json(ticket: Ticket) -> dict[str, Any]:
    return {
        "ticket": ticket.id,
        "kind": ticket.kind,
        "shards": names(ticket.shards),
        "waiting": names(ticket.waiting),
        "filed": timestamp(ticket.filed),
        "reason": ticket.reason or None,
    }


def receipt_json(receipt: Receipt) -> dict[str, Any]:
    times = {"filed": timestamp(receipt.filed), "completed": timestamp(receipt.completed)}
    return {**vars(receipt), "shards": names(receipt.shards), **times}


def pending_lines(tickets: Sequence[Ticket], folder: object, command: str = "pateraser") -> Iterator[str]:
    for ticket in tickets[:_MOST_TICKETS]:
        reason = f" ({ticket.reason})" if ticket.reason else ""
        yield (
            f"Pending: {ticket.kind}, ticket {ticket.id}, filed {timestamp(ticket.filed)}, "
            f"waiting for {shard_list(ticket.waiting)}{reason}."
        )
    if tickets:
        yield f"{len(tickets):,} pending in all; complete with `{command} resume {folder}`."


def report_state(
    args: argparse.Namespace,
    state: CoordinatorState,
    receipts: Iterable[Receipt],
    facts: dict[str, Any],
    parts: Iterable[str | Table],
    command: str = "pateraser",
) -> None:
    """Print a command's own facts or lines, then what is pending and the model."""
    model, pending = state.model, list(state.tickets.values())
    notes = list(model.notes) if model else [state.why_no_model] if state.round else []
    outcome = {
        "model_sha256": model and model.sha256,
        "receipts": list(map(receipt_json, receipts)),
        "pending": list(map(ticket_json, pending)),
        "notes": notes,
    }
    current = f"Model {model.sha256}" if model else "There is no model."
    report(args, facts | outcome, [*parts, *pending_lines(pending, args.folder, command), current, *notes])


def done_lines(receipts: Sequence[Receipt], state: CoordinatorState, method: Method) -> list[str]:
    """A line for each receipt, then which of their shards are not in the model, and their notes."""
    silent = sorted(
        {shard for one in receipts for shard in one.shards if state.updates.get(shard) is None} & state.shards
    )
    trained = [[shard for shard in one.shards if state.updates.get(shard) is not None] for one in receipts]
    lines = [
        f"Done: {one.kind}, ticket {one.ticket}" + (f", {shard_list(shards)} retrained." if shards else ".")
        for one, shards in zip(receipts, trained, strict=True)
    ]
    if len(lines) > _MOST_TICKETS:
        lines = [f"Done: {len(lines):,} tickets, {shard_list(sorted(set().union(*trained)))} retrained."]
    if silent:
        has = "has" if len(silent) == 1 else "have"
        lines.append(f"Note that {shard_list(silent)} {has} left the model: {method.why_silent}.")
    return [*lines, *dict.fromkeys(note for one in receipts if one.kind != "add" for note in one.notes)]


def verdict_lines(found: "Verification", method: Method) -> list[str]:
    """What `verify` found, and what its retraining does not show."""
    lines = [f"Receipts in the unbroken chain: {found.receipts:,}. Shards retrained: {found.shards:,}."]
    if not found.ok:
        lines += [*found.problems[:_MOST_PROBLEMS], f"NOT VERIFIED. Problems: {len(found.problems):,}."]
    elif found.difference:
        lines.append(
            f"Verified across machines: the largest difference is {found.difference:.2g}, "
            f"within the tolerance of {found.tolerance:g}."
        )
    else:
        lines.append("Verified: every update and the model equal retraining, bit for bit.")
    if method.keeps_choices:
        lines.append(
            "This retraining reuses what the method keeps (a partition, a scaler or noise), so it is not a "
            "fresh run. A partition or a scaler remembers erased patients."
        )
    return [*lines, *found.doubts, *method.caveats]


def warn_of_lookalikes(federation: "Federation", patients: "Sequence[PatientRef]") -> None:
    from pateraser_fl.federation.patients import lookalikes

    if alike := lookalikes(patients, federation.open_site):
        warn([f"Also stored, and spelled almost alike: {listed(alike)}. Erase any that are the same person."])


def site_checks(federation: "Federation") -> "SiteChecks":
    """Compare the sites' updates, and warn of those that stand out."""
    from pateraser_fl.federation.site_checks import check_sites

    warn((checks := check_sites(federation)).warnings)
    return checks


def report_round(
    args: argparse.Namespace,
    federation: "StoredFederation",
    outcome: "Round | None",
    facts: dict[str, Any],
    lines: Iterable[str] = (),
) -> int:
    """Print what a command changed. Returns 1 if its round left a ticket pending or ended an account."""
    receipts, contacted = ((), ()) if outcome is None else (outcome.receipts, outcome.contacted)
    warn(list(federation.stores.unusable.values()))
    warn(account_notices(federation.settings.method, federation.coordinator.state.updates))
    done = done_lines(receipts, federation.coordinator.state, federation.settings.method)
    facts = {**facts, "contacted": names(contacted), "exhausted": names(outcome.exhausted if outcome else ())}
    report_state(args, federation.coordinator.state, receipts, facts, [*lines, *done])
    return int(outcome is not None and bool(outcome.pending or outcome.exhausted))


def report_export(
    args: argparse.Namespace,
    state: CoordinatorState,
    files: Sequence[Path],
    facts: dict[str, Any] | None = None,
    lines: Iterable[str] = (),
) -> None:
    if state.model is None:
        warn([f"There is no model to export. {state.why_no_model}"])
    written = {"files": list(map(str, files)), "model_sha256": state.model and state.model.sha256}
    report(
        args,
        written | (facts or {}),
        [*(f"Wrote {path}" for path in files), "Later erasures do not reach these copies.", *lines],
    )
