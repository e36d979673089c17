"""`pateraser hospital ...`: one function for each command."""

import argparse
import shlex
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pateraser_fl.arrays import repeated
from pateraser_fl.cli.additions import NOT_RESTORED, described, erase_without_round, intake_options
from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.outcomes import shard_list
from pateraser_fl.cli.shell import console, say, warn
from pateraser_fl.cli.subcommand import given_ids, report
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.data.ids import lookalike_warnings
from pateraser_fl.data.reading import Reading
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import tidy
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.hospital import PUBLIC_KEYS, HospitalFolder
from pateraser_fl.deployment.invitation import Invitation, check_site
from pateraser_fl.deployment.notice import Notice, shards_text
from pateraser_fl.deployment.processes import interrupted_by_signals
from pateraser_fl.deployment.supernodes import running_supernodes, supervise
from pateraser_fl.federation.site_checks import check_delivery
from pateraser_fl.storage.records import Kind


def init(args: argparse.Namespace) -> None:
    require_unused(args.folder)
    check_site(args.name)
    invitation = Invitation.read(args.invitation)
    reading = _read(args, invitation.settings.schema, args.name)
    settings = invitation.settings
    warn([*settings.method.cautions(settings.schema), *lookalike_warnings(reading.cohort.ids)])
    print_understood(reading, console())
    folder = HospitalFolder.create(
        args.folder, invitation, reading.cohort, args.shards, outside_scale=args.outside_scale
    )
    say(f"Stored {folder.store.size()[1]:,} patients. Send {args.folder / PUBLIC_KEYS} to the coordinator.")


def start(args: argparse.Namespace) -> None:
    folder = _open(args)
    warn(folder.problems())
    with suppress(KeyboardInterrupt), interrupted_by_signals(), running_supernodes(folder) as nodes:
        say(f"Connecting to {folder.address}. Ctrl-C stops the nodes.")
        supervise(nodes, say)


def erase(args: argparse.Namespace) -> None:
    folder = _open(args)
    ids = given_ids(args, folder.settings().schema.id_column)
    if args.dry_run or args.absent:
        with folder.alone() as federation:
            facts, line = erase_without_round(args, federation, ids)
        report(args, facts, [line])
        return
    with folder.alone() as federation:
        todo, earlier = federation.not_yet_filed(ids), folder.open_erasures(ids)
        new = Notice.of(federation.file_erasure(*todo)) if todo else None
    notices, before = [*filter(None, [new]), *earlier], len(ids) - len(todo)
    facts = _notice_json(notices[0] if notices else None)
    facts |= {"requests": list(map(str, notices)), "repeated": before}
    lines = [f"Patients whose erasure was already filed or done: {before:,}."] * bool(before)
    report(args, facts, [*lines, *_filed("erase", *notices)])


def remove(args: argparse.Namespace) -> None:
    with _open(args).alone() as federation:
        ids = given_ids(args, federation.settings.schema.id_column)
        ticket, rows = federation.remove(*ids, ticket=args.ticket and args.ticket.rpartition(":")[2])
    notice = Notice.of(ticket)
    lines = [f"Rows removed: {rows:,}. {NOT_RESTORED}", *_filed("remove", notice)]
    report(args, _notice_json(notice) | {"removed": rows}, lines)


def add(args: argparse.Namespace) -> None:
    folder = _open(args)
    schema = folder.settings().schema
    cohort = _read(args, schema, folder.name).cohort
    with folder.alone() as federation:
        delivery = check_delivery(federation, cohort)
    addition = folder.add_rows(cohort, **intake_options(args, schema.id_column))
    (facts, lines), notice = described(addition, delivery), Notice.of(addition.ticket)
    report(args, facts | _notice_json(notice), lines if args.dry_run else [*lines, *_filed("add", notice)])


def status(args: argparse.Namespace) -> int:
    folder = _open(args)
    problems = folder.problems()
    facts, lines = (
        _store_status(folder) if args.patient is None else _patient_status(folder, tidy(args.patient))
    )
    report(args, facts | {"problems": problems}, [*lines, *(f"PROBLEM: {problem}" for problem in problems)])
    return int(bool(problems))


def _store_status(folder: HospitalFolder) -> tuple[dict[str, Any], list[str]]:
    (rows, patients), requests, site = folder.store.size(), folder.open_requests(), folder.site()
    pending = [{"kind": kind, **_notice_json(notice)} for kind, notice in requests]
    facts = {"site": site.name, "shards": site.n_shards, "patients": patients, "rows": rows}
    return {**facts, "pending": pending}, [
        f"Hospital {site.name}: {patients:,} patients, {rows:,} rows, {shard_list(site.shard_ids)}.",
        "The coordinator has yet to run:" if requests else "No request is open.",
        *(_command(kind, notice) for kind, notice in requests),
    ]


def _patient_status(folder: HospitalFolder, patient: str) -> tuple[dict[str, Any], list[str]]:
    known = folder.standing(patient)
    meaning = {
        "stored": "the patient has rows here.",
        "pending": "the erasure is filed, and the coordinator has yet to run it.",
        "erased": "the patient has no rows here, and later exports' are skipped. For the model, see the "
        "coordinator's receipt.",
        "unknown": "this hospital has no rows under this id, and no erasure of it.",
    }[known.state]
    lines = [
        f"{known.state}: {meaning}",
        *(_command("erase", one) for one in folder.open_erasures([patient])),
    ]
    if not known.exact:
        spelling = f"as {known.stored_as!r}" if known.stored_as else "otherwise"
        lines.append(f"The match is loose: the id was written {spelling}.")
    return {"status": known.state, "exact": known.exact}, lines


def upgrade(args: argparse.Namespace) -> None:
    if _open(args).upgrade():
        say(f"Upgraded. If the coordinator has yet to admit you, send it {args.folder / PUBLIC_KEYS} again.")
    else:
        say("The store is on this release's method already.")


def _read(args: argparse.Namespace, schema: Schema, site: str) -> Reading:
    reading = DataOptions.from_flags(args).read(schema, site_name=site)
    warn(reading.warnings)
    # A site column, which has been checked, may spell the name in another case.
    return replace(reading, cohort=replace(reading.cohort, sites=repeated(site, len(reading.cohort))))


def _open(args: argparse.Namespace) -> HospitalFolder:
    folder = HospitalFolder(args.folder)
    warn(folder.cautions())
    return folder


def _filed(kind: Kind, *notices: Notice | None) -> list[str]:
    if not (commands := [_command(kind, notice) for notice in notices if notice]):
        return ["No shard has changed, so the coordinator has nothing to do."]
    return ["Filed. It is done when the coordinator has run this, and has a receipt:", *commands]


def _notice_json(notice: Notice | None) -> dict[str, Any]:
    if notice is None:
        return dict.fromkeys(("request", "shard", "ticket"))
    return {"request": str(notice), "shard": shards_text(notice.shards), "ticket": notice.ticket}


def _command(kind: Kind, notice: Notice) -> str:
    return f"  pateraser coordinator {kind} DIR {shlex.quote(str(notice))}"
