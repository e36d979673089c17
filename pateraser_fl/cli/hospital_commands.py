"""`pateraser hospital ...`. Each takes the parsed flags, and returns the exit status; None is 0."""

import shlex
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from typing import Any

from pateraser_fl.arrays import repeated
from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.outcomes import Output, shard_list
from pateraser_fl.cli.patient_commands import PatientCommands, add_standing
from pateraser_fl.cli.shell import console, say, warn
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.reading import Reading
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import tidy
from pateraser_fl.deployment.folders import require_unused
from pateraser_fl.deployment.hospital import PUBLIC_KEYS, HospitalFolder
from pateraser_fl.deployment.invitation import Invitation, check_site
from pateraser_fl.deployment.notice import Notice
from pateraser_fl.deployment.processes import interrupted_by_signals
from pateraser_fl.deployment.supernodes import running_supernodes, supervise
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.findings import settled
from pateraser_fl.storage.records import Kind, Ticket

_RESTORED = (
    "The store was restored from an older backup, so its later erasures are filed again; `status` lists "
    "what the coordinator must run."
)


class _HospitalPatients(PatientCommands):
    _folder: HospitalFolder

    def opened(self, args: Namespace) -> AbstractContextManager[Federation]:
        self._folder = _open(args)
        return self._folder.filing()

    def read_rows(
        self,
        args: Namespace,
        federation: Federation,
    ) -> tuple[Cohort, dict[str, Any]]:
        return _read(args, federation.settings.schema, self._folder.name).cohort, {}

    def complete(
        self,
        output: Output,
        federation: Any,
        ticket: Ticket | None,
        patients: Sequence[PatientRef] = (),
    ) -> None:
        notices = [Notice(ticket.shards, ticket.id)] if ticket and ticket.shards else []
        if patients:
            notices += [
                notice for notice in self._folder.open_erasures(patients) if notice not in notices
            ]
            output.add(requests=list(map(str, notices)))
            if federation.settings.shared_ids:
                output.add("A patient who is at other hospitals too needs a request at each.")
        output.add(**_notice_json(notices[0] if notices else None))
        if notices:
            output.add("Filed. It is done when the coordinator has run this, and has a receipt:")
            output.add(*(_command(output.args.command, notice) for notice in notices))
        elif ticket or patients:
            output.add("No shard has changed, so the coordinator has nothing to do.")

    def status(self, args: Namespace) -> int:
        folder = _open(args)
        output = Output(args)
        if args.patient is None:
            rows, patients = folder.store.size()
            shards = folder.site().shard_ids
            requests = folder.open_requests()
            output.add(
                f"Hospital {folder.name}: {patients:,} patients, {rows:,} rows, {shard_list(shards)}.",
                site=folder.name,
                shards=len(shards),
                patients=patients,
                rows=rows,
                pending=[
                    {"kind": kind, **_notice_json(notice)} for notice, kind in requests.items()
                ],
            )
        else:
            add_standing(output, folder.federation())
            output.add("For the model, see the coordinator's receipts.")
            requests = dict.fromkeys(folder.open_erasures([tidy(args.patient)]), "erase")
        output.add("The coordinator has yet to run:" if requests else "No request is open.")
        output.add(*(_command(kind, notice) for notice, kind in requests.items()))
        output.add_problems(folder.problems())
        return output.show()


PATIENTS = _HospitalPatients()


def init(args: Namespace) -> None:
    require_unused(args.folder)
    check_site(args.name)
    invitation = Invitation.read(args.invitation)
    settings = invitation.settings
    reading = _read(args, replace(settings.schema, row_numbers=False), args.name)
    warn(settings.method.cautions(settings.schema))
    print_understood(reading, console())
    folder = HospitalFolder.create(
        args.folder,
        invitation,
        reading.cohort,
        args.shards,
        outside_scale=args.outside_scale,
        previous=_up_to_date(HospitalFolder(args.previous)) if args.previous else None,
    )
    rows, patients = folder.store.size()
    if args.previous:
        say(
            f"Rows left out because their patients asked to be erased: {len(reading.cohort) - rows:,}."
        )
    say(f"Stored {patients:,} patients. Send {args.folder / PUBLIC_KEYS} to the coordinator.")


def start(args: Namespace) -> None:
    folder = _open(args)
    warn(folder.problems())
    with suppress(KeyboardInterrupt), interrupted_by_signals(), running_supernodes(folder) as nodes:
        say(f"Connecting to {folder.address}. Ctrl-C stops the nodes.")
        supervise(nodes, say)


def upgrade(args: Namespace) -> None:
    folder = _open(args)
    say("Upgraded." if folder.upgrade() else "The store is on this release's method already.")
    folder.renew_public_keys()
    say(f"If the coordinator has yet to admit you, send it {args.folder / PUBLIC_KEYS} again.")


def _read(args: Namespace, schema: Schema, site: str) -> Reading:
    reading = DataOptions.from_flags(args).read(schema, site_name=site)
    warn(reading.findings)
    # A site column, which has been checked, may spell the name in another case.
    return replace(
        reading, cohort=replace(reading.cohort, sites=repeated(site, len(reading.cohort)))
    )


def _open(args: Namespace) -> HospitalFolder:
    folder = HospitalFolder(args.folder)
    settings = folder.settings()
    warn(settings.method.cautions(settings.schema))
    return _up_to_date(folder)


def _up_to_date(folder: HospitalFolder) -> HospitalFolder:
    if folder.repeat_lost_erasures():
        warn([settled(_RESTORED)])
    return folder


def _notice_json(notice: Notice | None) -> dict[str, Any]:
    if notice is None:
        return dict.fromkeys(("request", "shard", "ticket"))
    return {"request": str(notice), "shard": notice.shards_text, "ticket": notice.ticket}


def _command(kind: Kind, notice: Notice) -> str:
    return f"  pateraser coordinator {kind} DIR {shlex.quote(str(notice))}"
