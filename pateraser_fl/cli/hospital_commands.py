"""`pateraser hospital ...`: one function for each command."""

import argparse
import shlex
from contextlib import suppress
from dataclasses import replace

from pateraser_fl.arrays import repeated
from pateraser_fl.cli.data_flags import read_data
from pateraser_fl.cli.deployment_flags import say
from pateraser_fl.cli.outcomes import shard_list
from pateraser_fl.cli.shell import console, warn
from pateraser_fl.cli.subcommand import report
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.data.ids import read_ids
from pateraser_fl.data.reading import Reading
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import tidy
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.hospital import PUBLIC_KEYS, HospitalFolder
from pateraser_fl.deployment.invitation import Invitation, check_site
from pateraser_fl.deployment.processes import interrupted_by_signals
from pateraser_fl.deployment.supernodes import running_supernodes, supervise
from pateraser_fl.deployment.tickets import Notice, shards_text
from pateraser_fl.storage.records import Kind


def init(args: argparse.Namespace) -> int:
    require_unused(args.folder)
    check_site(args.name)
    invitation = Invitation.read(args.invitation)
    reading = _read(args, invitation.settings.schema, args.name)
    print_understood(reading, console())
    folder = HospitalFolder.create(args.folder, invitation, reading.cohort, args.shards)
    say(f"Stored {folder.store.size()[1]:,} patients. Send {args.folder / PUBLIC_KEYS} to the coordinator.")
    return 0


def start(args: argparse.Namespace) -> int:
    folder = HospitalFolder(args.folder)
    with suppress(KeyboardInterrupt), interrupted_by_signals(), running_supernodes(folder) as nodes:
        say(f"Connecting to {folder.address}. Ctrl-C stops the nodes.")
        supervise(nodes, say)
    return 0


def erase(args: argparse.Namespace) -> int:
    folder, ids = HospitalFolder(args.folder), list(map(tidy, args.ids))
    if args.ids_file is not None:
        ids += read_ids(args.ids_file, folder.settings().schema.id_column)
    notice = folder.file_erasure(*ids)
    report(args, _notice_json(notice), _filed("erase", notice))
    return 0


def add(args: argparse.Namespace) -> int:
    folder = HospitalFolder(args.folder)
    cohort = _read(args, folder.settings().schema, folder.name).cohort
    addition = folder.add_rows(cohort, readmit=args.readmit)
    notice, counts = Notice.of(addition.ticket), {"added": addition.added, "skipped": addition.skipped}
    stored = f"Rows stored: {addition.added:,}. Left out, as erased patients': {addition.skipped:,}."
    report(args, _notice_json(notice) | counts, [stored, *_filed("add", notice)])
    return 0


def status(args: argparse.Namespace) -> int:
    folder = HospitalFolder(args.folder)
    (rows, patients), requests, site = folder.store.size(), folder.open_requests(), folder.site()
    pending = [{"kind": kind, **_notice_json(notice)} for kind, notice in requests]
    facts = {
        "site": site.name,
        "shards": site.n_shards,
        "patients": patients,
        "rows": rows,
        "pending": pending,
    }
    lines = [
        f"Hospital {site.name}: {patients:,} patients, {rows:,} rows, {shard_list(site.shard_ids)}.",
        "The coordinator has yet to run:" if requests else "No request is open.",
        *(_command(kind, notice) for kind, notice in requests),
    ]
    report(args, facts, lines)
    return 0


def upgrade(args: argparse.Namespace) -> int:
    if HospitalFolder(args.folder).upgrade():
        say("Upgraded. When all hospitals have, the coordinator runs `pateraser coordinator upgrade`.")
    else:
        say("The store is on this release's method already.")
    return 0


def _read(args: argparse.Namespace, schema: Schema, site: str) -> Reading:
    reading = read_data(args, schema, site_name=site)
    warn(reading.warnings)
    # A site column, which has been checked, may spell the name in another case.
    return replace(reading, cohort=replace(reading.cohort, sites=repeated(site, len(reading.cohort))))


def _filed(kind: Kind, notice: Notice | None) -> list[str]:
    if notice is None:
        return ["No shard has changed, so the coordinator has nothing to do."]
    return ["Filed. It is done when the coordinator has run this, and has a receipt:", _command(kind, notice)]


def _notice_json(notice: Notice | None) -> dict[str, object]:
    if notice is None:
        return dict.fromkeys(("request", "shard", "ticket"))
    return {"request": str(notice), "shard": shards_text(notice.shards), "ticket": notice.ticket}


def _command(kind: Kind, notice: Notice) -> str:
    return f"  pateraser coordinator {kind} DIR {shlex.quote(str(notice))}"
