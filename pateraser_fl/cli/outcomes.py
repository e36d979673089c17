"""What a command prints: tickets, receipts and rounds, as lines and as JSON."""

from argparse import Namespace
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.table import Table

from pateraser_fl.cli.shell import console, json_text, warn
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.method import Method
from pateraser_fl.storage.records import CoordinatorState, Receipt, Ticket

_MOST_SHARDS = 6
_MOST_TICKETS = 20


class Output:
    """Gathers a command's result, so that nothing is printed before its transaction has been saved.

    Attributes:
        facts: what `--json` prints.
        lines: what is printed otherwise.
        failed: whether the exit status is 1.
    """

    def __init__(self, args: Namespace) -> None:
        self.args = args
        self.facts: dict[str, Any] = {}
        self.lines: list[str | Table] = []
        self.failed = False

    def add(self, *lines: str | Table, **facts: Any) -> None:
        """Add lines, and the facts that they tell."""
        self.lines += lines
        self.facts |= facts

    def show(self) -> int:
        """Print, and return the exit status."""
        if self.args.json:
            print(json_text(self.facts), end="")
        else:
            out = console()
            for line in self.lines:
                out.print(line, soft_wrap=isinstance(line, str))
        return int(self.failed)

    def add_problems(self, problems: Sequence[str]) -> None:
        """Problems of a store. Any makes the command fail."""
        self.add(*(f"PROBLEM: {problem}" for problem in problems), problems=problems)
        self.failed |= bool(problems)

    def add_pending(self, tickets: Sequence[Ticket], command: str = "pateraser") -> None:
        """The tickets that are not done, with the `command` whose `resume` completes them."""
        self.add(pending=list(map(_ticket_json, tickets)))
        for ticket in tickets[:_MOST_TICKETS]:
            reason = f" ({ticket.reason})" if ticket.reason else ""
            self.add(
                f"Pending: {ticket.kind}, ticket {ticket.id}, filed {timestamp(ticket.filed)}, "
                f"waiting for {shard_list(ticket.waiting)}{reason}."
            )
        if tickets:
            self.add(
                f"{len(tickets):,} pending in all; complete with `{command} resume {self.args.folder}`."
            )

    def add_done(
        self, receipts: Sequence[Receipt], state: CoordinatorState, method: Method
    ) -> None:
        """A line for each receipt, then which of their shards are not in the model, and their notes."""
        asked = {shard for receipt in receipts for shard in receipt.shards}
        trained = {shard for shard in asked if state.updates.get(shard) is not None}
        for receipt in receipts[:_MOST_TICKETS]:
            own = sorted(trained.intersection(receipt.shards))
            retrained = f", {shard_list(own)} retrained" if own else ""
            self.add(f"Done: {receipt.kind}, ticket {receipt.ticket}{retrained}.")
        if len(receipts) > _MOST_TICKETS:
            self.add(f"Done: {len(receipts):,} tickets in all.")
        silent = sorted((asked & state.shards) - trained)
        if silent:
            self.add(f"No longer in the model: {shard_list(silent)}; {method.why_silent}.")
        self.add(
            *dict.fromkeys(note for one in receipts if one.kind != "add" for note in one.notes)
        )

    def add_state(
        self, state: CoordinatorState, receipts: Iterable[Receipt], command: str = "pateraser"
    ) -> None:
        """What is pending and the model, with those receipts in the JSON."""
        self.add_pending(list(state.tickets.values()), command)
        self.add_model(state)
        self.add(receipts=list(map(receipt_json, receipts)))

    def add_model(self, state: CoordinatorState) -> None:
        """The model's digest and notes, or why there is none."""
        if state.model:
            self.add(f"Model {state.model_sha256}", *state.model.notes, notes=state.model.notes)
        else:
            notes = [state.why_no_model] if state.round else []
            self.add("There is no model.", *notes, notes=notes)
        self.add(model_sha256=state.model_sha256)

    def add_export(self, state: CoordinatorState, files: Sequence[Path]) -> None:
        """The files that were written from that state."""
        if state.model is None:
            warn([f"There is no model to export. {state.why_no_model}"])
        self.add(*(f"Wrote {path}" for path in files), files=list(map(str, files)))
        self.add("Later erasures do not reach these copies.", model_sha256=state.model_sha256)


def timestamp(seconds: float) -> str:
    """A Unix time in UTC, to the second."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def names(shards: Iterable[ShardId]) -> list[str]:
    """Each shard as `north/0`."""
    return list(map(str, shards))


def shard_list(shards: Sequence[ShardId]) -> str:
    """The shards in a sentence; of many, only their number."""
    if not shards:
        return "no shard"
    if len(shards) > _MOST_SHARDS:
        return f"{len(shards):,} shards"
    return f"{'shard' if len(shards) == 1 else 'shards'} {', '.join(names(shards))}"


def receipt_json(receipt: Receipt) -> dict[str, Any]:
    """A receipt, with its shards and times as text."""
    times = {"filed": timestamp(receipt.filed), "completed": timestamp(receipt.completed)}
    return {**vars(receipt), "shards": names(receipt.shards), **times}


def _ticket_json(ticket: Ticket) -> dict[str, Any]:
    return {
        "ticket": ticket.id,
        "kind": ticket.kind,
        "shards": names(ticket.shards),
        "waiting": names(ticket.waiting),
        "filed": timestamp(ticket.filed),
        "reason": ticket.reason or None,
    }
