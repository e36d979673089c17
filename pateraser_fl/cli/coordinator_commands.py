"""`pateraser coordinator ...`. Each takes the parsed flags, and returns the exit status; None is 0."""

from argparse import Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.history import add_history
from pateraser_fl.cli.outcomes import Output
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.cli.shell import console, say, table, warn
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.deployment import runs
from pateraser_fl.deployment.addresses import Address
from pateraser_fl.deployment.coordinator import INVITATION, CoordinatorFolder
from pateraser_fl.deployment.flower_app import RoundLimits
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.invitation import PublicKeys
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.deployment.processes import interrupted_by_signals
from pateraser_fl.deployment.superlink import online_nodes, register_nodes, running_superlink, watch
from pateraser_fl.errors import InputError
from pateraser_fl.federation.privacy import account_notices, ended_accounts
from pateraser_fl.federation.runtimes.supernodes import SHORTEST_TIMEOUT
from pateraser_fl.findings import raise_stops, remark, settled
from pateraser_fl.storage.files import WAIT
from pateraser_fl.storage.records import CoordinatorState, Receipt

_LAST_RECEIPTS = 5


def init(args: Namespace) -> None:
    require_unused(args.folder)
    address = Address.parse(args.address) if args.address else None
    data = DataOptions.from_flags(args)
    chosen = MethodOptions.from_flags(args)
    if args.data:
        reading = data.read(chosen.saved_schema, shared_ids=chosen.ids_are_shared)
        raise_stops(reading.row_number_stops())
        warn(reading.findings)
        print_understood(reading, console())
        schema = reading.cohort.schema
    elif chosen.saved is None or data.file_flags:
        raise InputError(
            "The columns are not known; give an example table with --data, or --settings alone."
        )
    else:
        schema = data.with_ranges(chosen.saved.schema)
    if schema.id_column is None:
        warn([remark("Patients are known by their row numbers in each hospital's file.")])
    settings = replace(chosen.choose_settings(schema), test_share=0.0, validation=False)
    if settings.lacks_scale:
        # Ranges are final, since example rows may be made up.
        schema = schema.with_scale(schema.scale)
        if args.data:
            schema = schema.with_scale(reading.cohort.observed_scale())
        settings = replace(settings, schema=schema)
    folder = CoordinatorFolder.create(args.folder, settings, args.port, address)
    warn(settings.method.cautions(schema))
    if settings.lacks_scale:
        warn(
            [
                settled(
                    "The settings have no scale, so the first training pools each hospital's rounded one."
                )
            ]
        )
    elif args.data and chosen.saved is None and settings.method.uses_scale:
        say(
            "These rows give the scale. If they are made up, set up again with a --range for each number."
        )
    say(
        f"Send {args.folder / INVITATION} to each hospital. Nodes will connect to {folder.address}."
    )


def admit(args: Namespace) -> None:
    folder = _open(args)
    hospitals = list(map(PublicKeys.read, args.keys))
    folder.admit(hospitals, without_erased=args.without_erased)
    if online_nodes(folder) is not None:
        register_nodes(folder)
    for hospital in hospitals:
        say(f"Admitted {hospital.site}; nodes: {len(hospital.keys)}.")


def start(args: Namespace) -> None:
    folder = _open(args)
    with (
        suppress(KeyboardInterrupt),
        interrupted_by_signals(),
        running_superlink(folder, proxy=not args.no_proxy) as processes,
    ):
        through = f", and nginx lets nodes in at {folder.address}" if len(processes) > 1 else ""
        say(f"The SuperLink listens on {folder.superlink}{through}. Ctrl-C stops it.")
        watch(processes)


def hold_round(args: Namespace) -> int:
    """File what the command asks for, and run all that is pending. The exit status is 1 while any is left."""
    folder = _open(args)
    method = folder.settings().method
    limits = replace(_limits(args), leave_out=args.leave_out)
    if args.leave_out and method.needs_removed_rows:
        warn([remark("This method's model is no sum of shards' updates, so none can be left out.")])
    match args.command:
        case "train":
            filed = folder.file_training()
        case "erase" | "remove" | "add":
            filed = folder.file(args.command, list(map(Notice.parse, args.requests)))
        case "withdraw":
            filed = folder.withdraw(args.site, damaged=args.damaged)
        case "upgrade":
            filed = folder.file_upgrade()
        case _:
            filed = []
    earlier = len(folder.store.load().receipts)
    checking = args.command == "resume"
    with interrupted_by_signals():
        unchecked = runs.run_pending(folder, limits, check=checking)

    state = folder.store.load()
    folder.remember(state)

    # A request that was done before is reported with its last receipt.
    done_before = set(filed) - state.tickets.keys()
    latest = {
        receipt.ticket: receipt
        for number, receipt in enumerate(state.receipts)
        if number >= earlier or receipt.ticket in done_before
    }
    receipts = list(latest.values())
    output = Output(args)
    if not receipts and not state.tickets:
        output.add("Nothing needed a round.")
    _add_state(output, folder, state, receipts, unchecked if checking else None)
    checks = folder.checks()
    ended = ended_accounts(method, state, receipts)
    output.failed = bool(state.tickets or checks.awaited or (checking and checks.behind) or ended)
    output.failed |= bool(folder.forgotten_withdrawals(state))
    return output.show()


def cancel(args: Namespace) -> None:
    _open(args).cancel(args.ticket)
    say(f"Ticket {args.ticket} is dropped.")


def status(args: Namespace) -> int:
    folder = _open(args)
    unchecked = (
        runs.all_unchecked(folder, "--no-check was given")
        if args.no_check
        else _check(args, folder, 0)
    )
    state = folder.store.load()
    online = online_nodes(folder)
    nodes = [
        {
            "shard": str(shard),
            "online": str(shard) in (online or ()),
            "has_answered": shard in state.updates,
        }
        for shard in folder.admitted()
    ]
    rows = [
        (node["shard"], "yes" if node["online"] else "no", "yes" if node["has_answered"] else "no")
        for node in nodes
    ]
    output = Output(args)
    output.add(
        f"The SuperLink is {'not running' if online is None else 'running'}; hospitals connect to "
        f"{folder.address}.",
        table(("node", "online", "has answered"), rows) if rows else "No hospital is admitted.",
        f"Receipts: {len(state.receipts):,}. Ledger {folder.store.ledger_head}",
        running=online is not None,
        nodes=nodes,
        ledger_sha256=folder.store.ledger_head,
    )
    if folder.needs_upgrade:
        output.add(
            "The next round retrains every shard under this release, and so needs every node."
        )
    _add_state(
        output,
        folder,
        state,
        state.receipts if args.json else state.receipts[-_LAST_RECEIPTS:],
        unchecked,
    )
    return output.show()


def export(args: Namespace) -> int:
    folder = _open(args)
    unchecked = _check(args, folder, WAIT)
    state, files = folder.export(args.out, {} if args.unchecked else unchecked)
    output = Output(args)
    output.add_export(state, files)
    _add_findings(output, folder, state, unchecked)
    return output.show()


def history(args: Namespace) -> int:
    folder = _open(args)
    output = Output(args)
    add_history(output, folder.store.load(), list(folder.stores.records.group("export/").values()))
    return output.show()


def _open(args: Namespace) -> CoordinatorFolder:
    folder = CoordinatorFolder(args.folder)
    settings = folder.settings()
    warn(settings.method.cautions(settings.schema))
    return folder


def _limits(args: Namespace) -> RoundLimits:
    if args.timeout < SHORTEST_TIMEOUT:
        warn(
            [settled(f"--timeout is raised to {SHORTEST_TIMEOUT} s, which a sound node may need.")]
        )
    return RoundLimits(args.wait, args.timeout)


def _check(args: Namespace, folder: CoordinatorFolder, queue: float) -> dict[str, str]:
    with interrupted_by_signals():
        return runs.check_stores(folder, _limits(args), queue)


def _add_state(
    output: Output,
    folder: CoordinatorFolder,
    state: CoordinatorState,
    receipts: Sequence[Receipt],
    unchecked: Mapping[str, str] | None,
) -> None:
    method = folder.settings().method
    warn(account_notices(method, state.updates))
    if folder.checks().model_in_doubt(state):
        output.add(
            *(
                f"Carried out, but the model is not current: {one.kind}, ticket {one.ticket}."
                for one in receipts
            )
        )
    else:
        output.add_done(receipts, state, method)
    _add_findings(output, folder, state, unchecked)
    output.add_state(state, receipts, "pateraser coordinator")


def _add_findings(
    output: Output,
    folder: CoordinatorFolder,
    state: CoordinatorState,
    unchecked: Mapping[str, str] | None,
) -> None:
    """What is known of restored stores. `unchecked` is None if no check was due."""
    problems = folder.problems(state)
    output.add(behind=folder.checks().lacks())
    if unchecked is not None:
        output.add(unchecked=unchecked)
        for why in dict.fromkeys(unchecked.values()):
            shards = ", ".join(shard for shard in unchecked if unchecked[shard] == why)
            output.add(f"Unchecked: {shards} ({why}).")
        if unchecked:
            output.add("A backup put back there, or at the coordinator, may have gone unnoticed.")
        elif state.shards and not problems:
            output.add("Checked: every hospital's store agrees with the coordinator's.")
    output.add_problems(problems)
