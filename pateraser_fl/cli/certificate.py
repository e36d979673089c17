"""`pateraser certificate`: one page on a completed request, for a data-protection officer."""

import html
import textwrap
import time
import unicodedata
from itertools import pairwise

from pateraser_fl.cli.outcomes import Output, names, receipt_json, timestamp
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.intake import READMITTED
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.federation.verification import Verification
from pateraser_fl.methods.method import Method
from pateraser_fl.storage.files import write_private
from pateraser_fl.storage.records import Receipt

_MOST_PROBLEMS = 40
_TITLES = {
    "erase": "Certificate of erasure",
    "withdraw": "Certificate of a site's withdrawal",
    "remove": "Certificate of removal",
    "recover": "Certificate of a recovered request",
}
_OUT_OF_REACH = (
    "The source files, backups of this folder, and models, updates or search results that were copied "
    "earlier.",
    "Remnants on the disk itself: freed blocks, snapshots, swap, and an id typed into a shell's history.",
    "A keyed hash of each erased id, which keeps the patient out of later exports. Whoever can read the "
    "folder can test a guessed id against it, and so find its ticket. The user's state folder has a copy, "
    "which is useless without this folder.",
    "The schema, which was fixed at set-up with all the patients of that time: the names of columns, "
    "categories and classes, and the scale (each column's rounded centre and spread, each class's "
    "rounded share and, with a time to event, the rounded baseline hazard). The same goes for each site's "
    "name, number of shards and mask level.",
    "Values that were computed from several patients before the table was loaded, such as imputed values, "
    "normalised columns or fitted scores. They stay in the other patients' rows.",
    "What someone who kept an earlier model or update can infer by comparing it with a later one.",
)
_STYLE = (
    "body { font: 11pt/1.4 system-ui, sans-serif; max-width: 46em; margin: 2em auto; padding: 0 1em }"
    "h2 { font-size: 1.05em; margin-bottom: 0; border-bottom: 1px solid #999 }"
    "ul { margin-top: .4em; overflow-wrap: anywhere }"
)


def add_certificate(output: Output, federation: StoredFederation) -> None:
    """Verify the federation, and add the page on the ticket that the command names, or write it to a file."""
    args = output.args
    federation.require_current()
    receipt = _receipt(federation, args.ticket.strip().lower())
    if args.out:
        federation.stores.require_outside(args.out)
    found = federation.verify()
    status = federation.status()
    now = timestamp(time.time())
    verdict = verdict_lines(found, federation.settings.method)
    title = _TITLES[receipt.kind] if found.ok else f"{_TITLES[receipt.kind]}: NOT VERIFIED"

    request = [f"Reference: {args.reference}"] if args.reference else []
    if receipt.site:
        request.append(f"Site: {receipt.site}")
    silent = sorted(set(receipt.shards).intersection(status.silent_shards))
    retrained = sorted(set(receipt.shards).difference(silent))
    request += [
        f"Ticket {receipt.ticket}, filed {timestamp(receipt.filed)}, completed "
        f"{timestamp(receipt.completed)}.",
        f"Shards retrained for it: {', '.join(names(retrained)) or 'none'}.",
    ]
    if silent:
        request.append(
            f"Shards that carried it out and are no longer in the model: {', '.join(names(silent))}."
        )
    request.append(
        f"Method {status.method}. Model after the request (SHA-256): "
        f"{receipt.model_sha256 or 'none was left'}"
    )
    if receipt.kind == "remove":
        request.append("This took out rows, and is no erasure: the patients may be added again.")

    receipts = federation.receipts
    later = receipts[receipts.index(receipt) + 1 :]  # not by the clock, which may have been wrong
    sections = {
        "The request": [*request, *receipt.notes],
        "Since then": [
            f"Requests completed: {len(later):,}.",
            *_returns(federation, receipt, later),
            f"Model now: {status.model_sha256 or 'none'}",
            f"Ledger now: {status.ledger_sha256}",
        ],
        f"Checks run at {now}": [
            "Every record's checksum; that no erased patient has a row; and each shard's update and the "
            "model against a retraining from the stored rows.",
            *verdict,
        ],
        "What erasure cannot reach": [
            *_OUT_OF_REACH,
            "The ledger names no patient. `pateraser status` with an id gives their ticket.",
        ],
    }
    sections = {heading: list(map(_escaped, items)) for heading, items in sections.items()}
    if args.out is None:
        output.add(_text(title, sections))
    else:
        render = _html if args.out.suffix.lower() in (".html", ".htm") else _text
        write_private(args.out, render(title, sections) + "\n")
        output.add(f"Wrote {args.out}", *verdict)
    output.add(
        ok=found.ok,
        problems=found.problems,
        receipt=receipt_json(receipt),
        reference=args.reference,
        checked=now,
        title=title,
        sections=sections,
    )
    output.failed = not found.ok


def verdict_lines(found: Verification, method: Method) -> list[str]:
    """What `verify` found, and what its retraining does not show."""
    lines = [
        f"Receipts in the unbroken chain: {found.receipts:,}. Shards retrained: {found.shards:,}."
    ]
    if not found.ok:
        lines += [
            *found.problems[:_MOST_PROBLEMS],
            f"NOT VERIFIED. Problems: {len(found.problems):,}.",
        ]
    elif found.difference:
        lines.append(
            f"Verified across machines: the largest difference is {found.difference:.2g}, "
            f"within the tolerance of {found.tolerance:g}."
        )
    else:
        lines.append("Verified: every update and the model equal retraining, bit for bit.")
    if method.keeps_choices:
        lines.append(
            "This retraining reuses what the method keeps (a partition, a scaler or noise), so it is not a "
            "fresh run. A partition or a scaler remembers erased patients."
        )
    return [*lines, *found.doubts, *method.caveats]


def _returns(federation: StoredFederation, receipt: Receipt, later: list[Receipt]) -> list[str]:
    """The requests that have brought back what this one took out, or may have."""
    if receipt.kind == "withdraw":
        return [
            f"Site {receipt.site} joined again, under ticket {one.ticket}."
            for one in later
            if one.kind == "join" and any(shard.site == receipt.site for shard in one.shards)
        ]
    histories = [
        [mark[0] for mark in marks] for _, marks in federation.stores.erased.entries().values()
    ]
    theirs = [tickets for tickets in histories if receipt.ticket in tickets]
    if theirs:
        back = {
            after for tickets in theirs for one, after in pairwise(tickets) if one == receipt.ticket
        }
        return [
            f"Ticket {ticket} readmitted one or more of these patients." for ticket in sorted(back)
        ]
    return [  # format 1 did not link an erased patient to their ticket
        f"Ticket {one.ticket} ({one.kind}) may have readmitted this request's patients. {note}"
        for one in later
        for note in one.notes
        if note.startswith(READMITTED)
    ]


def _escaped(text: str) -> str:
    """A control character in a name or a reference could forge a line, or reorder one."""
    return "".join(
        char if char.isprintable() or unicodedata.category(char) == "Zs" else ascii(char)[1:-1]
        for char in text
    )


def _receipt(federation: StoredFederation, ticket: str) -> Receipt:
    if ticket in federation.coordinator.state.tickets:
        raise InputError(
            f"Ticket {ticket} is still pending, so there is nothing to certify; run `resume` first."
        )
    receipts = {one.ticket: one for one in federation.receipts if one.kind in _TITLES}
    if ticket not in receipts:
        raise InputError(
            f"No request that took rows out has that ticket; {suggest(ticket, receipts)}"
        )
    return receipts[ticket]


def _text(title: str, sections: dict[str, list[str]]) -> str:
    bullet = textwrap.TextWrapper(
        100, initial_indent="- ", subsequent_indent="  ", break_on_hyphens=False
    )
    lines = [title]
    for heading, items in sections.items():
        lines += ["", heading, *map(bullet.fill, items)]
    return "\n".join(lines)


def _html(title: str, sections: dict[str, list[str]]) -> str:
    body = ""
    for heading, items in sections.items():
        listed = "".join(f"<li>{html.escape(one)}</li>\n" for one in items)
        body += f"<h2>{html.escape(heading)}</h2>\n<ul>\n{listed}</ul>\n"
    head = f'<meta charset="utf-8"><title>{html.escape(title)}</title><style>{_STYLE}</style>'
    return f'<!doctype html>\n<html lang="en">{head}\n<h1>{html.escape(title)}</h1>\n{body}</html>'
