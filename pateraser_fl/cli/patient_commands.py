"""`erase`, `remove`, `add` and `status`, which are the same for a folder and for a deployed hospital."""

from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

from pateraser_fl.cli.outcomes import Output, names, shard_list, timestamp
from pateraser_fl.cli.shell import warn
from pateraser_fl.cli.subcommand import given_ids
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import listed, tidy
from pateraser_fl.errors import InputError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.intake import Addition
from pateraser_fl.federation.patients import PatientRef, Standing, lookalikes, row_number_stops
from pateraser_fl.findings import raise_stops, remark
from pateraser_fl.storage.records import Ticket

_MEANINGS = {
    "stored": "the patient has rows at {}.",
    "pending": "the erasure is filed, and is not done yet.",
    "erased": "the patient has no rows, and later exports' are skipped.",
    "unknown": "there are no rows under this id, and no erasure of it.",
}


class PatientCommands(ABC):
    """The four commands. Each takes the parsed flags and returns the exit status.

    A subclass says where the rows are, and who completes a request.
    """

    @abstractmethod
    def opened(self, args: Namespace) -> AbstractContextManager[Federation]:
        """The federation, for a block that is one transaction."""

    @abstractmethod
    def read_rows(
        self,
        args: Namespace,
        federation: Federation,
    ) -> tuple[Cohort, dict[str, Any]]:
        """The rows to add, and further options of `take_in`."""

    @abstractmethod
    def complete(
        self,
        output: Output,
        federation: Any,
        ticket: Ticket | None,
        patients: Sequence[PatientRef] = (),
    ) -> None:
        """Carry out a new request, or say who must. `patients` are those that an erasure named."""

    @abstractmethod
    def status(self, args: Namespace) -> int:
        """Show the store, or with an id `add_standing`."""

    def erase(self, args: Namespace) -> int:
        output = Output(args)
        with self.opened(args) as federation:
            patients = given_ids(args, federation.settings.schema.id_column)
            _require_meant(args, federation, patients)
            if args.absent:
                federation.keep_out(*patients)
                count = len(patients)
                output.add(
                    f"Patients whose later rows will be skipped: {count:,}. No shard held them.",
                    kept_out=count,
                )
            elif args.dry_run:
                federation.settings.require("erase")
                new = federation.not_yet_filed(patients)
                shards = federation.shards_of(*new) if new else []
                line = f"Erasing would contact {shard_list(shards)}. Nothing was changed."
                output.add(line, dry_run=True, shards=names(shards))
            else:
                new = federation.not_yet_filed(patients)
                answers = {"respelled": args.respelled, "row_numbers": args.row_numbers}
                ticket = federation.file_erasure(*new, **answers) if new else None
                repeated = len(patients) - len(new)
                output.add(
                    ticket=ticket and ticket.id,
                    shards=names(ticket.shards if ticket else ()),
                    repeated=repeated,
                )
                if repeated:
                    output.add(f"Patients whose erasure was already filed or done: {repeated:,}.")
                self.complete(output, federation, ticket, patients)
        return output.show()

    def remove(self, args: Namespace) -> int:
        output = Output(args)
        with self.opened(args) as federation:
            patients = given_ids(args, federation.settings.schema.id_column)
            _require_meant(args, federation, patients)
            # A hospital prints the ticket after its shards.
            delivery = args.ticket and args.ticket.rpartition(":")[2]
            ticket, rows = federation.remove(
                *patients, ticket=delivery, row_numbers=args.row_numbers
            )
            output.add(
                f"Rows removed: {rows:,}. Nobody is kept out, so corrected rows can be added. Rows that "
                "these had replaced are not restored.",
                ticket=ticket.id,
                removed=rows,
            )
            self.complete(output, federation, ticket)
        return output.show()

    def add(self, args: Namespace) -> int:
        output = Output(args)
        with self.opened(args) as federation:
            id_column = federation.settings.schema.id_column
            cohort, options = self.read_rows(args, federation)
            if id_column is None and cohort.positions_by_site().keys() & federation.sites:
                raise InputError(
                    "This federation knows its patients by row number, so new rows would be mistaken for "
                    "them; set it up again with --id."
                )
            named = given_ids(args, id_column)
            if named and not args.readmit:
                raise InputError(
                    "Ids name the erased patients to take back; give --readmit too, or leave them out."
                )
            addition = federation.take_in(
                cohort,
                append=args.append,
                replace=args.replace,
                readmit=named or args.readmit,
                respelled=args.respelled,
                new_patients=args.new_patients,
                accept=args.accept,
                dry_run=args.dry_run,
                **options,
            )
            warn(addition.findings)
            ticket = addition.ticket
            counts = {name: value for name, value in vars(addition).items() if type(value) is int}
            output.add(
                *_addition_lines(addition),
                **counts,
                joined=addition.joined,
                warnings=addition.warnings,
                ticket=ticket and ticket.id,
                dry_run=args.dry_run,
                delivery_checks=addition.checks.to_json(),
            )
            if ticket is None:
                output.add("Nothing was changed.")
            self.complete(output, federation, ticket)
        return output.show()


def add_standing(output: Output, federation: Federation) -> Standing:
    """For `status ID`: whether the patient is stored, pending, erased or unknown, and by which tickets."""
    patient = tidy(output.args.patient)
    known = federation.standing(patient)
    meaning = _MEANINGS[known.state].format(", ".join(known.stores))
    output.add(f"{known.state}: {meaning}", status=known.state, exact=known.exact)
    if federation.settings.schema.id_column is None and patient.rpartition(":")[2].isdigit():
        output.add("This federation has no id column, so that is the number of a row.")
    if known.exact:
        alike = [other.id for other in lookalikes([patient], federation.open_site)]
        if alike:
            warn([remark(f"Also stored, and spelled almost alike: {listed(alike)}.")])
    else:
        spelling = f"as {known.stored_as!r}" if known.stored_as else "otherwise"
        output.add(f"The match is loose: the id was written {spelling}.")

    completed = {receipt.ticket: timestamp(receipt.completed) for receipt in federation.receipts}
    requests = []
    for (ticket, time), kind in zip(known.marks, cycle(("erasure", "readmission"))):
        filed = timestamp(time) if time else None
        done = completed.get(ticket)
        requests.append({"kind": kind, "ticket": ticket or None, "filed": filed, "completed": done})
        if ticket:
            end = f", completed {done}" if done else ""
            output.add(f"{kind.capitalize()}: ticket {ticket}, filed {filed}{end}.")
        elif filed:
            output.add(f"Kept out since {filed}, without a ticket: there were no rows.")
        else:
            output.add("Erased under an earlier release, which did not link ids to tickets.")
    output.add(patient_requests=requests)
    return known


def _addition_lines(addition: Addition) -> list[str]:
    rows = "Rows that would be" if addition.ticket is None else "Rows"
    lines = [f"{rows} stored: {addition.added:,}. New patients: {addition.new:,}."]
    if addition.repeated:
        lines.append(f"Rows that were stored already, and count once: {addition.repeated:,}.")
    if addition.dropped:
        lines.append(f"Known patients' rows that give way to the new ones: {addition.dropped:,}.")
    if addition.joined:
        lines.append(f"New sites: {listed(addition.joined)}.")
    if addition.skipped:
        lines.append(
            f"Rows left out because their patients asked to be erased: {addition.skipped:,}."
        )
    if addition.readmitted:
        lines.append(f"Erased patients readmitted: {addition.readmitted:,}.")
    return lines


def _require_meant(args: Namespace, federation: Federation, patients: Sequence[PatientRef]) -> None:
    if not args.row_numbers:
        raise_stops(row_number_stops(patients, federation.open_site))
