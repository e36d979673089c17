"""`pateraser certificate`: one page on a completed request, for a data-protection officer."""

import argparse
import html
import textwrap
import time
from pathlib import Path
from typing import TYPE_CHECKING

from pateraser_fl.cli.outcomes import names, receipt_json, timestamp, verdict_lines
from pateraser_fl.cli.subcommand import Commands, add_command, open_folder, report
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.storage.files import explained, staged
from pateraser_fl.storage.records import Receipt

if TYPE_CHECKING:
    from pateraser_fl.federation.stored import StoredFederation

_TITLES = {
    "erase": "Certificate of erasure",
    "withdraw": "Certificate of a site's withdrawal",
    "remove": "Certificate of removal",
}
_OUT_OF_REACH = (
    "The source files, backups of this folder, and models, updates or search results that were copied "
    "earlier.",
    "Remnants on the disk itself: freed blocks, snapshots, swap, and an id typed into a shell's history.",
    "A keyed hash of each erased id, which keeps the patient out of later exports. Whoever can read the "
    "folder "
    "can test a guessed id against it.",
    "The schema, which was fixed at set-up with all the patients of that time: the categories' names and "
    "the scale (each column's rounded centre and spread, and each class's rounded share). The same goes for "
    "each site's number of shards and mask level.",
    "What someone who kept an earlier model or update can infer by comparing it with a later one.",
)
_STYLE = (
    "body { font: 11pt/1.4 system-ui, sans-serif; max-width: 46em; margin: 2em auto; padding: 0 1em }"
    "h2 { font-size: 1.05em; margin-bottom: 0; border-bottom: 1px solid #999 }"
    "ul { margin-top: .4em; overflow-wrap: anywhere }"
)


def register(commands: Commands) -> None:
    parser = add_command(
        commands, "certificate", _certify, "check the folder, and write one page on a request"
    )
    parser.add_argument("ticket", metavar="TICKET", help="as `erase`, `remove` or `withdraw` printed it")
    parser.add_argument("--reference", metavar="TEXT", help="your own case number: printed, and not stored")
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the page there; as HTML if it ends in .html"
    )


def _certify(args: argparse.Namespace) -> int:
    with open_folder(args) as federation:
        receipt = _receipt(federation, args.ticket.strip().lower())
        if args.out is not None and args.out.resolve().is_relative_to(federation.stores.folder.resolve()):
            raise InputError(f"{args.out} is in the federation's folder; name a file outside it.")
        found, status, now = federation.verify(), federation.status(), time.time()
    later = [
        one for one in federation.receipts if one.filed >= receipt.filed and one.ticket != receipt.ticket
    ]
    silent = sorted(set(receipt.shards).intersection(status.silent_shards))
    title = _TITLES.get(receipt.kind, "Certificate of a recovered request") + ": NOT VERIFIED" * (
        not found.ok
    )
    sections = {
        "The request": [
            *([f"Reference: {args.reference}"] if args.reference else []),
            f"Ticket {receipt.ticket}, filed {timestamp(receipt.filed)}, completed "
            f"{timestamp(receipt.completed)}.",
            "Shards retrained for it: "
            f"{', '.join(names(one for one in receipt.shards if one not in silent)) or 'none'}.",
            *[f"Shards that carried it out and are no longer in the model: {', '.join(names(silent))}."]
            * bool(silent),
            f"Method {status.method}. Model after the request (SHA-256): "
            f"{receipt.model_sha256 or 'none was left'}",
            *["This took out rows, and is no erasure: the patients may be added again."]
            * (receipt.kind == "remove"),
            *receipt.notes,
        ],
        "Since then": [
            f"Requests completed: {len(later):,}.",
            *(
                f"Ticket {one.ticket} ({one.kind}) may have readmitted this request's patients. {note}"
                for one in later
                for note in one.notes
                if one.kind in ("add", "join", "recover")
            ),
            f"Model now: {status.model_sha256 or 'none'}",
            f"Ledger now: {status.ledger_sha256}",
        ],
        f"Checks run at {timestamp(now)}": [
            "Every record's checksum; each store against the coordinator's tickets; that no erased "
            "patient has a "
            "row; and each shard's update and the model against a retraining from the stored rows.",
            *verdict_lines(found, federation.settings.method),
        ],
        "What erasure cannot reach": [
            *_OUT_OF_REACH,
            "The ledger names no patient: your own records link the ticket to one.",
        ],
    }
    lines = [title]
    for heading, items in sections.items():
        lines += [
            "",
            heading,
            *(
                textwrap.fill(one, 100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False)
                for one in items
            ),
        ]
    if args.out is not None:
        page = (
            _html(title, sections)
            if args.out.suffix.lower() in (".html", ".htm")
            else "\n".join(lines) + "\n"
        )
        with explained(args.out), staged(args.out.parent) as scratch:
            (scratch / args.out.name).write_text(page, encoding="utf-8")
        lines = [f"Wrote {args.out}", *verdict_lines(found, federation.settings.method)]
    facts = {
        "ok": found.ok,
        "receipt": receipt_json(receipt),
        "reference": args.reference,
        "checked": timestamp(now),
    }
    report(args, facts | {"problems": found.problems, "title": title, "sections": sections}, lines)
    return int(not found.ok)


def _receipt(federation: "StoredFederation", ticket: str) -> Receipt:
    if ticket in federation.coordinator.state.tickets:
        raise InputError(
            f"Ticket {ticket} is still pending, so there is nothing to certify; run `resume` first."
        )
    receipts = {one.ticket: one for one in federation.receipts}
    if ticket not in receipts:
        raise InputError(f"No receipt has that ticket; {suggest(ticket, receipts)}")
    if receipts[ticket].kind not in (*_TITLES, "recover"):
        raise InputError(
            f"Ticket {ticket} is of kind {receipts[ticket].kind}, which took no rows out; give another."
        )
    return receipts[ticket]


def _html(title: str, sections: dict[str, list[str]]) -> str:
    body = ""
    for heading, items in sections.items():
        listed = "".join(f"<li>{html.escape(one)}</li>\n" for one in items)
        body += f"<h2>{html.escape(heading)}</h2>\n<ul>\n{listed}</ul>\n"
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{_STYLE}</style>'
    return f'<!doctype html>\n<html lang="en">{head}\n<h1>{html.escape(title)}</h1>\n{body}</html>\n'
