"""`erase`, `remove`, `add` and `status`, which are the same for a folder and for a deployed hospital."""

from abc import ABC, abstractmethod
from argparse import Namespace
from collections.abc import Sequence
from contextlib import AbstractContextManager
from itertools import cycle
from typing import Any

from pateraser_fl.cli.outcomes import Output, names, shard_list, timestamp
from pateraser_fl.cli.shell import warn
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import read_ids
from pateraser_fl.data.spelling import listed, tidy
from pateraser_fl.errors import InputError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.identity import Answers
from pateraser_fl.federation.patients import PatientRef, Standing, lookalikes, require_ids_meant
from pateraser_fl.findings import remark
from pateraser_fl.storage.records import Ticket

_MEANINGS = {
    "stored": "the patient has rows at {}.",
    "pending": "the erasure is filed, and is not done yet.",
    "erased": "the patient has no rows, and later exports' are skipped.",
    "unknown": "there are no rows under this id, and no erasure of it.",
}
_COUNTED = {
    "repeated": "Rows that were stored already, and count once",
    "dropped": "Known patients' rows that give way to the new ones",
    "skipped": "Rows left out because their patients asked to be erased",
    "readmitted": "Erased patients readmitted",
}


class PatientCommands(ABC):
    """A subclass says where the rows are and who completes a request, and adds `status`."""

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

    def change(self, args: Namespace) -> int:
        """Run `erase`, `remove` or `add`, and return the exit status."""
        output = Output(args)
        with self.opened(args) as federation:
            patients = list(map(tidy, args.ids))
            if args.ids_file:
                patients += read_ids(
                    args.ids_file, federation.settings.schema.id_column, args.encoding
                )
            if args.command != "add" and not args.row_numbers:
                require_ids_meant(patients, federation.open_site)
            getattr(self, f"_{args.command}")(output, federation, patients)
        return output.show()

    def _erase(self, output: Output, federation: Federation, patients: list[str]) -> None:
        args = output.args
        if args.absent:
            federation.keep_out(*patients)
            line = (
                f"Patients whose later rows will be skipped: {len(patients):,}. No shard held them."
            )
            output.add(line, kept_out=len(patients))
            return
        federation.settings.require("erase")
        new = federation.not_yet_filed(patients)
        if args.dry_run:
            shards = federation.shards_of(*new) if new else []
            line = f"Erasing would contact {shard_list(shards)}. Nothing was changed."
            output.add(line, dry_run=True, shards=names(shards))
            return
        ticket = None
        if new:
            ticket = federation.file_erasure(
                *new, respelled=args.respelled, row_numbers=args.row_numbers
            )
        repeated = len(patients) - len(new)
        output.add(
            ticket=ticket and ticket.id,
            shards=names(ticket.shards if ticket else ()),
            repeated=repeated,
        )
        if repeated:
            output.add(f"Patients whose erasure was already filed or done: {repeated:,}.")
        self.complete(output, federation, ticket, patients)

    def _remove(self, output: Output, federation: Federation, patients: list[str]) -> None:
        args = output.args
        # A hospital prints the ticket after its shards.
        delivery = args.ticket and args.ticket.rpartition(":")[2]
        ticket, rows = federation.remove(*patients, ticket=delivery, row_numbers=args.row_numbers)
        output.add(
            f"Rows removed: {rows:,}. Nobody is kept out, so corrected rows can be added. Rows that "
            "these had replaced are not restored.",
            ticket=ticket.id,
            removed=rows,
        )
        self.complete(output, federation, ticket)

    def _add(self, output: Output, federation: Federation, patients: list[str]) -> None:
        args = output.args
        cohort, options = self.read_rows(args, federation)
        if not federation.settings.schema.id_column and set(cohort.sites) & set(federation.sites):
            raise InputError(
                "This federation knows its patients by row number, so new rows would be mistaken for "
                "them; set it up again with --id."
            )
        if patients and not args.readmit:
            raise InputError(
                "Ids name the erased patients to take back; give --readmit too, or leave them out."
            )
        answers = {
            name: value for name, value in vars(args).items() if name in Answers.__annotations__
        }
        answers.update(options, readmit=patients or args.readmit)
        addition = federation.take_in(cohort, dry_run=args.dry_run, **answers)
        warn(addition.findings)
        ticket = addition.ticket
        counts = {name: value for name, value in vars(addition).items() if type(value) is int}
        rows = "Rows" if ticket else "Nothing was changed. Rows that would be"
        output.add(
            f"{rows} stored: {addition.added:,}. New patients: {addition.new:,}.",
            *(f"{text}: {counts[name]:,}." for name, text in _COUNTED.items() if counts[name]),
            **counts,
            joined=addition.joined,
            warnings=addition.warnings,
            ticket=ticket and ticket.id,
            dry_run=args.dry_run,
            delivery_checks=addition.checks.to_json(),
        )
        if addition.joined:
            output.add(f"New sites: {listed(addition.joined)}.")
        self.complete(output, federation, ticket)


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
