"""`pateraser status`, `verify` and `export`: the commands that only read."""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from rich.table import Table

from pateraser_fl.cli.outcomes import (
    names,
    pending_lines,
    receipt_json,
    report_export,
    shard_list,
    site_checks,
    ticket_json,
    timestamp,
    verdict_lines,
    warn_of_lookalikes,
)
from pateraser_fl.cli.shell import warn
from pateraser_fl.cli.subcommand import Commands, add_command, add_out_flag, open_folder, report, table
from pateraser_fl.data.spelling import tidy
from pateraser_fl.federation.privacy import account_notices
from pateraser_fl.methods.method import Method
from pateraser_fl.methods.private.method import Private
from pateraser_fl.storage.status import Status

_MOST_LINES = 40


def register(commands: Commands) -> None:
    status = add_command(commands, "status", _status, "show the model, the sites and what is pending")
    status.add_argument(
        "patient", nargs="?", metavar="ID", help="say only whether this patient is stored or erased"
    )
    verify = add_command(commands, "verify", _verify, "check the ledger, and retrain every shard to compare")
    verify.add_argument(
        "--tolerance", type=float, metavar="T", help="the relative difference allowed across machines (1e-6)"
    )
    add_out_flag(add_command(commands, "export", _export, "write the model, the settings and the ledger"))


def _status(args: argparse.Namespace) -> int:
    if args.patient is not None:
        return _patient_status(args)
    with open_folder(args) as federation:
        status, checks = federation.status(), site_checks(federation)
    warn(account_notices(federation.settings.method, federation.coordinator.state.updates))
    facts = asdict(status) | {
        "pending": [ticket_json(ticket) for ticket in status.pending],
        "silent_shards": names(status.silent_shards),
        "last_receipt": status.last_receipt and receipt_json(status.last_receipt),
        "site_checks": checks.to_json(),
    }
    lines = [*_described(status, federation.settings.method, args.folder), checks.summary]
    report(args, facts, [*lines, *(f"PROBLEM: {problem}" for problem in status.problems)])
    return int(bool(status.problems))


def _patient_status(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        known, problems = federation.standing(tidy(args.patient)), federation.problems
        if known.exact:
            warn_of_lookalikes(federation, [tidy(args.patient)])
    warn(problems)
    meaning = {
        "stored": f"the patient has rows at {', '.join(known.stores)}.",
        "pending": "the erasure is filed, and `resume` completes it.",
        "erased": "the patient has no rows, and later exports' are skipped.",
        "unknown": "no site has rows under this id, or an erasure of it.",
    }[known.state]
    lines = [f"{known.state}: {meaning}"]
    if not known.exact:
        spelling = f"as {known.stored_as!r}" if known.stored_as else "otherwise"
        lines.append(f"The match is loose: the id was written {spelling}.")
    report(args, {"status": known.state, "exact": known.exact, "problems": problems}, lines)
    return int(bool(problems))


def _described(status: Status, method: Method, folder: Path) -> Iterator[str | Table]:
    yield f"Method {status.method}, version {status.method_version}; format {status.format}."
    if status.needs_upgrade:
        yield f"The next change retrains every shard for this release, as `pateraser upgrade {folder}` does."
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
        limit = f" of its {method.releases:,}" if isinstance(method, Private) else ""
        yield f"The busiest shard has spent {max(spent):,}{limit} releases."
    if last := status.last_receipt:
        yield f"Receipts: {status.receipts:,}; the last ({last.kind}) at {timestamp(last.completed)}."
        yield f"Ledger {status.ledger_sha256}"
    yield from pending_lines(status.pending, folder) if status.pending else ["Nothing is pending."]


def _verify(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        found = federation.verify() if args.tolerance is None else federation.verify(args.tolerance)
    digest = None if federation.model is None else federation.model.sha256
    method = federation.settings.method
    facts = {"ok": found.ok, "model_sha256": digest, "fresh_run": not method.keeps_choices, **asdict(found)}
    report(args, facts | {"notes": method.caveats}, verdict_lines(found, method))
    return int(not found.ok)


def _export(args: argparse.Namespace) -> None:
    with open_folder(args) as federation:
        files = federation.export(args.out)
    report_export(args, federation.coordinator.state, files)
