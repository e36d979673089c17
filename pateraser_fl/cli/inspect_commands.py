"""`pateraser status`, `verify` and `export`: the commands that only read."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rich.table import Table

from pateraser_fl.cli.outcomes import names, pending_lines, receipt_json, shard_list, ticket_json, timestamp
from pateraser_fl.cli.shell import stdout_kept_clean, warn
from pateraser_fl.cli.subcommand import Commands, add_command, open_folder, report, table
from pateraser_fl.learning.method import Method
from pateraser_fl.storage.status import Status

_MOST_LINES = 40


def register(commands: Commands) -> None:
    add_command(commands, "status", _status, "show the model, the sites and what is pending")
    verify = add_command(commands, "verify", _verify, "check the ledger, and retrain every shard to compare")
    verify.add_argument(
        "--tolerance", type=float, metavar="T", help="the relative difference allowed across machines (1e-6)"
    )
    export = add_command(commands, "export", _export, "write the model, the settings and the ledger")
    export.add_argument(
        "--out", type=Path, required=True, metavar="PATH", help="a folder, or FILE.npz for the model alone"
    )


def _status(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        status = federation.status()
    facts = asdict(status) | {
        "pending": [ticket_json(ticket) for ticket in status.pending],
        "silent_shards": names(status.silent_shards),
        "last_receipt": status.last_receipt and receipt_json(status.last_receipt),
    }
    report(args, facts, _described(status, federation.settings.method, args.folder))
    return 0


def _described(status: Status, method: Method, folder: Path) -> Iterator[str | Table]:
    yield f"Method {status.method}, version {status.method_version}; format {status.format}."
    if status.needs_upgrade:
        yield f"This release has another version of it: run `pateraser upgrade {folder}` before any change."
    yield f"Model {status.model_sha256}" if status.model_sha256 else "There is no model."
    yield from (*status.notes, "")
    rows = [
        (one.name, one.shards, f"{one.patients:,}", f"{one.rows:,}", "opted in" if one.opted_in else "no")
        for one in status.sites[:_MOST_LINES]
    ]
    yield table(("site", "shards", "patients", "rows", "search"), rows, right=("shards", "patients", "rows"))
    if len(status.sites) > _MOST_LINES:
        yield f"and {len(status.sites) - _MOST_LINES:,} more, which --json lists"
    yield ""
    if status.silent_shards:
        yield f"No update from {shard_list(status.silent_shards)}: {method.why_silent}."
    if spent := [one.releases_spent for one in status.sites if one.releases_spent is not None]:
        yield f"The busiest shard has spent {max(spent):,} of its {getattr(method, 'releases', '')} releases."
    if last := status.last_receipt:
        yield f"Receipts: {status.receipts:,}; the last ({last.kind}) at {timestamp(last.completed)}."
        yield f"Ledger {status.ledger_sha256}"
    yield from pending_lines(status.pending, folder) if status.pending else ["Nothing is pending."]


def _verify(args: argparse.Namespace) -> int:
    with open_folder(args) as federation, stdout_kept_clean():
        found = federation.verify() if args.tolerance is None else federation.verify(args.tolerance)
    digest = None if federation.model is None else federation.model.sha256
    lines = [f"Receipts in the unbroken chain: {found.receipts:,}. Shards retrained: {found.shards:,}."]
    if not found.ok:
        lines += [*found.problems[:_MOST_LINES], f"NOT VERIFIED. Problems: {len(found.problems):,}."]
    elif found.difference:
        lines.append(
            f"Verified across machines: the largest difference is {found.difference:.2g}, "
            f"within the tolerance of {found.tolerance:g}."
        )
    else:
        lines.append("Verified: every update and the model equal retraining, bit for bit.")
    if keeps_choices := federation.settings.method.keeps_choices:
        lines.append(
            "This retraining reuses what the method keeps (a partition, a scaler or noise), so it is not a "
            "fresh run. A partition or a scaler remembers erased patients."
        )
    facts = {"ok": found.ok, "model_sha256": digest, "fresh_run": not keeps_choices, **asdict(found)}
    report(args, facts, lines)
    return int(not found.ok)


def _export(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        files = [str(path) for path in federation.export(args.out)]
    if (model := federation.model) is None:
        warn([f"There is no model to export. {federation.coordinator.state.why_no_model}"])
    lines = [*(f"Wrote {path}" for path in files), "Later erasures do not reach these copies."]
    report(args, {"files": files, "model_sha256": None if model is None else model.sha256}, lines)
    return 0
