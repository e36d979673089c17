"""Tickets, receipts and rounds, for the terminal and for JSON."""

import argparse
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from pateraser_fl.cli.subcommand import report
from pateraser_fl.learning.method import ShardId
from pateraser_fl.storage.records import Receipt, Ticket

if TYPE_CHECKING:
    from pateraser_fl.federation.coordinator import Round
    from pateraser_fl.federation.federation import Federation

_MOST_SHARDS = 6
_MOST_TICKETS = 20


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


def report_round(
    args: argparse.Namespace,
    federation: "Federation",
    outcome: "Round | None",
    facts: dict[str, Any] | None = None,
    lines: Iterable[str] = (),
) -> int:
    """Print what a command changed. Returns 1 if its round left a ticket pending."""
    model, state = federation.model, federation.coordinator.state
    receipts, contacted = ((), ()) if outcome is None else (outcome.receipts, outcome.contacted)
    notes = [state.why_no_model] if model is None else list(model.notes)
    result = {
        **(facts or {}),
        "model_sha256": None if model is None else model.sha256,
        "contacted": names(contacted),
        "receipts": [receipt_json(receipt) for receipt in receipts],
        "pending": [ticket_json(ticket) for ticket in federation.pending],
        "notes": notes,
    }
    done = [f"Done: {one.kind}, ticket {one.ticket}, {shard_list(one.shards)} retrained." for one in receipts]
    if len(done) > _MOST_TICKETS:
        done = [f"Done: {len(done):,} tickets, {shard_list(contacted)} contacted."]
    current = "There is no model." if model is None else f"Model {model.sha256}"
    report(args, result, [*lines, *done, *pending_lines(federation.pending, args.folder), current, *notes])
    return int(outcome is not None and bool(outcome.pending))
