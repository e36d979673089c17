"""`pateraser coordinator ...`: one function for each command."""

import argparse
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rich.table import Table

from pateraser_fl.cli.data_flags import apply_ranges, given_data_flags, read_data
from pateraser_fl.cli.deployment_flags import say
from pateraser_fl.cli.outcomes import pending_lines, receipt_json, shard_list, ticket_json
from pateraser_fl.cli.settings_flags import choose_settings, saved_settings
from pateraser_fl.cli.shell import console, warn
from pateraser_fl.cli.subcommand import report, table
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.coordinator import INVITATION, CoordinatorFolder
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.invitation import PublicKeys
from pateraser_fl.deployment.processes import interrupted_by_signals
from pateraser_fl.deployment.superlink import (
    RunOptions,
    online_nodes,
    register_nodes,
    run_pending,
    running_superlink,
    watch,
)
from pateraser_fl.deployment.tickets import Notice
from pateraser_fl.errors import InputError
from pateraser_fl.storage.export import export as write_export
from pateraser_fl.storage.records import CoordinatorState, Receipt

_LAST_RECEIPTS = 5


def init(args: argparse.Namespace) -> int:
    require_unused(args.folder)
    address, saved = args.address and Address.parse(args.address), saved_settings(args)
    if args.data:
        reading = read_data(args, None if saved is None else saved.schema)
        warn(reading.warnings)
        print_understood(reading, console())
        schema = reading.cohort.schema
    elif saved is None or given_data_flags(args):
        raise InputError("The columns are not known; give an example table with --data, or --settings alone.")
    else:
        schema = apply_ranges(args, saved.schema)
    if schema.id_column is None:
        warn(["Without --id, patients are known by their row numbers in each hospital's file."])
    settings = replace(choose_settings(args, schema, saved), test_share=0.0, validation=False)
    folder = CoordinatorFolder.create(args.folder, settings, args.port, address or None)
    say(f"Send {args.folder / INVITATION} to each hospital. Nodes will connect to {folder.address}.")
    return 0


def admit(args: argparse.Namespace) -> int:
    folder, hospitals = CoordinatorFolder(args.folder), [PublicKeys.read(path) for path in args.keys]
    folder.admit(hospitals)
    if online_nodes(folder) is not None:
        register_nodes(folder)
    for hospital in hospitals:
        say(f"Admitted {hospital.site}; nodes: {len(hospital.keys)}.")
    return 0


def start(args: argparse.Namespace) -> int:
    folder = CoordinatorFolder(args.folder)
    with (
        suppress(KeyboardInterrupt),
        interrupted_by_signals(),
        running_superlink(folder, proxy=not args.no_proxy) as processes,
    ):
        through = f", and nginx lets nodes in at {folder.address}" if len(processes) > 1 else ""
        say(f"The SuperLink listens on {folder.superlink}{through}. Ctrl-C stops it.")
        watch(processes)
    return 0


def train(args: argparse.Namespace) -> int:
    return _round(args, CoordinatorFolder.file_training)


def erase(args: argparse.Namespace) -> int:
    return _round(args, lambda folder: folder.file("erase", [Notice.parse(one) for one in args.requests]))


def add(args: argparse.Namespace) -> int:
    return _round(args, lambda folder: folder.file("add", [Notice.parse(one) for one in args.requests]))


def withdraw(args: argparse.Namespace) -> int:
    return _round(args, lambda folder: folder.withdraw(args.site))


def resume(args: argparse.Namespace) -> int:
    return _round(args, lambda folder: [])


def upgrade(args: argparse.Namespace) -> int:
    return _round(args, CoordinatorFolder.upgrade)


def cancel(args: argparse.Namespace) -> int:
    CoordinatorFolder(args.folder).cancel(args.ticket)
    say(f"Ticket {args.ticket} is dropped.")
    return 0


def status(args: argparse.Namespace) -> int:
    folder = CoordinatorFolder(args.folder)
    state, online = folder.store.load(), online_nodes(folder)
    nodes = [
        {"shard": str(shard), "online": str(shard) in (online or ()), "has_answered": shard in state.updates}
        for shard in folder.admitted()
    ]
    rows = [(one["shard"], *("yes" if one[key] else "no" for key in list(one)[1:])) for one in nodes]
    parts: list[str | Table] = [
        f"The SuperLink is {'not ' * (online is None)}running; hospitals connect to {folder.address}.",
        table(("node", "online", "has answered"), rows) if rows else "No hospital is admitted.",
        f"Receipts: {len(state.receipts):,}. Ledger {folder.store.ledger_head()}",
    ]
    facts = {"running": online is not None, "nodes": nodes, "ledger_sha256": folder.store.ledger_head()}
    _report(args, state, state.receipts if args.json else state.receipts[-_LAST_RECEIPTS:], facts, parts)
    return 0


def export(args: argparse.Namespace) -> int:
    folder = CoordinatorFolder(args.folder)
    with folder.coordinator() as coordinator:
        state = coordinator.state
        files = write_export(folder.store, folder.path, state, coordinator.settings.schema, args.out)
    facts = {"files": list(map(str, files)), "model_sha256": state.model and state.model.sha256}
    report(args, facts, [*(f"Wrote {path}" for path in files), "Later erasures do not reach these copies."])
    return 0


def _round(args: argparse.Namespace, file: Callable[[CoordinatorFolder], list[str]]) -> int:
    """File, run all that is pending, and tell how it went. The exit status is 1 while anything is pending."""
    folder = CoordinatorFolder(args.folder)
    tickets = {*file(folder), *folder.store.load().tickets}
    given = {name: value for name in ("wait", "timeout") if (value := getattr(args, name)) is not None}
    with interrupted_by_signals():
        run_pending(folder, RunOptions(**given, leave_out=args.leave_out))
    state = folder.store.load()
    receipts = [receipt for receipt in state.receipts if receipt.ticket in tickets]
    _report(args, state, receipts, {}, [] if tickets else ["Nothing needed a round."])
    return int(bool(state.tickets))


def _report(
    args: argparse.Namespace,
    state: CoordinatorState,
    receipts: Sequence[Receipt],
    facts: dict[str, Any],
    parts: Sequence[str | Table],
) -> None:
    model, pending = state.model, list(state.tickets.values())
    notes = list(model.notes) if model else [state.why_no_model] if state.round else []
    outcome = {
        "model_sha256": model and model.sha256,
        "receipts": list(map(receipt_json, receipts)),
        "pending": list(map(ticket_json, pending)),
        "notes": notes,
    }
    done = [f"Done: {one.kind}, ticket {one.ticket}, {shard_list(one.shards)}." for one in receipts]
    waiting = pending_lines(pending, args.folder, "pateraser coordinator")
    current = f"Model {model.sha256}" if model else "There is no model."
    report(args, facts | outcome, [*parts, *done, *waiting, current, *notes])
