"""`pateraser coordinator ...`: what its commands do."""

import argparse
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from rich.table import Table

from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.outcomes import (
    done_lines,
    report_export,
    report_state,
)
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.cli.shell import console, say, warn
from pateraser_fl.cli.subcommand import table
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.coordinator import INVITATION, CoordinatorFolder
from pateraser_fl.deployment.flower_app import CHECK_LIMITS, RoundLimits
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.invitation import PublicKeys
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.deployment.processes import interrupted_by_signals
from pateraser_fl.deployment.runs import all_unchecked, check_stores, run_pending
from pateraser_fl.deployment.scale import lacks_scale
from pateraser_fl.deployment.superlink import (
    online_nodes,
    register_nodes,
    running_superlink,
    watch,
)
from pateraser_fl.errors import InputError
from pateraser_fl.federation.privacy import account_notices, ended_accounts
from pateraser_fl.federation.runtimes.supernodes import SHORTEST_TIMEOUT
from pateraser_fl.methods.rounds import RoundsMethod
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.records import CoordinatorState, Receipt

_COMMAND = "pateraser coordinator"
_LAST_RECEIPTS = 5


def init(args: argparse.Namespace) -> None:
    require_unused(args.folder)
    address = args.address and Address.parse(args.address)
    table, chosen = DataOptions.from_flags(args), MethodOptions.from_flags(args)
    if args.data:
        reading = table.read(chosen.saved_schema, shared_ids=chosen.ids_are_shared)
        warn(reading.warnings)
        print_understood(reading, console())
        schema = reading.cohort.schema
    elif chosen.saved is None or table.file_flags:
        raise InputError("The columns are not known; give an example table with --data, or --settings alone.")
    else:
        schema = table.with_ranges(chosen.saved.schema)
    if schema.id_column is None:
        warn(["Without --id, patients are known by their row numbers in each hospital's file."])
    settings = replace(chosen.choose_settings(schema), test_share=0.0, validation=False)
    if args.data and lacks_scale(settings):
        settings = replace(settings, schema=schema.with_scale(reading.cohort.observed_scale()))
    folder = CoordinatorFolder.create(args.folder, settings, args.port, address or None)
    warn(folder.cautions())
    if lacks_scale(settings):
        warn(["The settings have no scale, so the first training pools each hospital's rounded one."])
    elif args.data and chosen.saved is None and settings.method.uses_scale:
        say("These rows give the scale. If they are made up, set up again with a --range for each number.")
    say(f"Send {args.folder / INVITATION} to each hospital. Nodes will connect to {folder.address}.")


def admit(args: argparse.Namespace) -> None:
    folder, hospitals = _open(args), [PublicKeys.read(path) for path in args.keys]
    folder.admit(hospitals)
    if online_nodes(folder) is not None:
        register_nodes(folder)
    for hospital in hospitals:
        say(f"Admitted {hospital.site}; nodes: {len(hospital.keys)}.")


def start(args: argparse.Namespace) -> None:
    folder = _open(args)
    with (
        suppress(KeyboardInterrupt),
        interrupted_by_signals(),
        running_superlink(folder, proxy=not args.no_proxy) as processes,
    ):
        through = f", and nginx lets nodes in at {folder.address}" if len(processes) > 1 else ""
        say(f"The SuperLink listens on {folder.superlink}{through}. Ctrl-C stops it.")
        watch(processes)


def hold_round(args: argparse.Namespace) -> int:
    """File what the command asks for, and run all that is pending. The exit status is 1 while any is left."""
    folder, filed, check = _open(args), [], args.command == "resume"
    limits = replace(_limits(args, RoundLimits()), leave_out=args.leave_out)
    if args.leave_out and isinstance(folder.method, RoundsMethod):
        warn(["This method's model is no sum of shards' updates, so --leave-out cannot take one out of it."])
    match args.command:
        case "train":
            filed = folder.file_training()
        case "erase" | "remove" | "add":
            filed = folder.file(args.command, [Notice.parse(one) for one in args.requests])
        case "withdraw":
            filed = folder.withdraw(args.site, damaged=args.damaged)
        case "upgrade":
            filed = folder.file_upgrade()
    earlier = folder.store.load().receipts
    with interrupted_by_signals():
        unchecked = run_pending(folder, limits, check=check)
    state, checks = folder.store.load(), folder.checks()
    latest = {one.ticket: one for one in earlier if one.ticket in filed and one.ticket not in state.tickets}
    receipts = list((latest | {one.ticket: one for one in state.receipts[len(earlier) :]}).values())
    lines = _done(folder, state, receipts) if receipts or state.tickets else ["Nothing needed a round."]
    facts, findings = _findings(args, folder, state, unchecked if check else None)
    report_state(args, state, receipts, facts, [*lines, *findings], _COMMAND)
    warn(account_notices(folder.method, state.updates))
    ended = ended_accounts(folder.method, state, receipts)
    return int(bool(state.tickets or checks.awaited or (check and checks.behind) or ended))


def cancel(args: argparse.Namespace) -> None:
    _open(args).cancel(args.ticket)
    say(f"Ticket {args.ticket} is dropped.")


def status(args: argparse.Namespace) -> int:
    folder = _open(args)
    unchecked = all_unchecked(folder, "--no-check was given") if args.no_check else _check(args, folder, 0)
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
    if folder.needs_upgrade:
        parts.append("The next round retrains every shard under this release, and so needs every node.")
    warn(account_notices(folder.method, state.updates))
    facts, findings = _findings(args, folder, state, unchecked)
    facts |= {"running": online is not None, "nodes": nodes, "ledger_sha256": folder.store.ledger_head()}
    receipts = state.receipts if args.json else state.receipts[-_LAST_RECEIPTS:]
    report_state(args, state, receipts, facts, [*parts, *_done(folder, state, receipts), *findings], _COMMAND)
    return int(bool(facts["problems"]))


def export(args: argparse.Namespace) -> None:
    folder = _open(args)
    unchecked = _check(args, folder, WAIT)
    state, files = folder.export(args.out)
    report_export(args, state, files, *_findings(args, folder, state, unchecked))


def _open(args: argparse.Namespace) -> CoordinatorFolder:
    folder = CoordinatorFolder(args.folder)
    warn(folder.cautions())
    return folder


def _limits(args: argparse.Namespace, defaults: RoundLimits) -> RoundLimits:
    given = {name: value for name in ("wait", "timeout") if (value := getattr(args, name)) is not None}
    if given.get("timeout", SHORTEST_TIMEOUT) < SHORTEST_TIMEOUT:
        warn([f"--timeout is raised to {SHORTEST_TIMEOUT} s, since even a sound node may need that long."])
    return replace(defaults, **given)


def _check(args: argparse.Namespace, folder: CoordinatorFolder, queue: float) -> dict[str, str]:
    with interrupted_by_signals():
        return check_stores(folder, _limits(args, CHECK_LIMITS), queue)


def _findings(
    args: argparse.Namespace,
    folder: CoordinatorFolder,
    state: CoordinatorState,
    unchecked: Mapping[str, str] | None,
) -> tuple[dict[str, Any], list[str]]:
    """What is known of restored stores, as JSON and as lines. `unchecked` is None if no check was due."""
    checks, lines = folder.checks(), []
    problems = checks.problems(state, args.folder)
    facts: dict[str, Any] = {"problems": problems, "behind": checks.lacks()}
    if unchecked is not None:
        facts["unchecked"] = unchecked
        for why in dict.fromkeys(unchecked.values()):
            shards = ", ".join(shard for shard in unchecked if unchecked[shard] == why)
            lines.append(f"Unchecked: {shards} ({why}).")
        if unchecked:
            lines.append("A backup put back there, or at the coordinator, may have gone unnoticed.")
        elif state.shards and not problems:
            lines.append("Checked: every hospital's store agrees with the coordinator's.")
    return facts, [*lines, *(f"PROBLEM: {problem}" for problem in problems)]


def _done(folder: CoordinatorFolder, state: CoordinatorState, receipts: Sequence[Receipt]) -> list[str]:
    if folder.checks().model_in_doubt(state):
        return [
            f"Carried out, but the model is not current: {one.kind}, ticket {one.ticket}." for one in receipts
        ]
    return done_lines(receipts, state, folder.method)
