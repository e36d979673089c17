"""`pateraser similar`, the `opt-in` and `opt-out` that govern it, and what it shares with `predict`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

import numpy as np

from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.data_flags import FormatOptions
from pateraser_fl.cli.folder_commands import open_folder, opt_in
from pateraser_fl.cli.outcomes import Output
from pateraser_fl.cli.shell import warn
from pateraser_fl.cli.subcommand import table
from pateraser_fl.data.infer.checks import outlier_findings
from pateraser_fl.data.parsed import unanswered
from pateraser_fl.data.reading import Encoded, encode_rows
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import listed, tidy
from pateraser_fl.errors import InputError
from pateraser_fl.federation.search.predict import Prediction
from pateraser_fl.federation.search.similar import Difference, Match, Search
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.findings import raise_stops, settled
from pateraser_fl.prediction import wilson_interval
from pateraser_fl.storage.files import explained, make_file, staged

_SHOWN_COLUMNS = 3


def opt(args: Namespace) -> int:
    """`opt-in` and `opt-out`."""
    if bool(args.sites) == args.all:
        raise InputError("Name the sites, or give --all instead.")
    with open_folder(args) as federation:
        named = args.sites or federation.stores.site_names()
        if args.command == "opt-in":
            opt_in(federation, named)
        else:
            federation.opt_in(*named, searchable=False)
        sites = [site.name for site in federation.status().sites if site.opted_in]
    output = Output(args)
    output.add(f"Sites that answer searches: {listed(sites) if sites else 'none'}.", opted_in=sites)
    return output.show()


def similar(args: Namespace) -> int:
    """The nearest patients to a stored one, or to new rows."""
    if (args.patient is None) == (args.data is None):
        raise InputError("Give either a stored patient's id or new rows with --data.")
    check_out(args)
    with open_folder(args) as federation:
        schema = federation.settings.schema
        if args.data is None:
            search = federation.similar(tidy(args.patient), args.k or 10)
            queries = [args.patient] * len(search.matches)
        else:
            rows = new_rows(args, federation)
            search = federation.similar_to_rows(rows.features, args.k or 10)
            queries = rows.ids.tolist()
    output = Output(args)
    output.add(queries=[])
    rows_of = Counter(queries)
    seen = Counter[str]()
    records = []
    for row, (query, matches) in enumerate(zip(queries, search.matches, strict=True), 1):
        rates = _rates(matches, schema)
        output.facts["queries"].append(
            {"query": query, "matches": list(map(_match_json, matches)), "outcome_rate": rates}
        )
        cells = []
        for rank, match in enumerate(matches, 1):
            differences = _accounted(match.differences)
            records.append(
                {
                    "query": query,
                    "query_row": row,
                    "rank": rank,
                    **_match_json(match),
                    "differences": differences,
                }
            )
            cells.append((f"{match.distance:.3f}", *match.patient, match.outcome, differences))
        seen[query] += 1
        which = f", row {seen[query]} of {rows_of[query]}" if rows_of[query] > 1 else ""
        titles = (
            "distance",
            "site",
            "id",
            schema.label,
            "share of the squared distance (query → match)",
        )
        output.add(f"Nearest to {query}{which}", table(titles, cells, right=titles[:1]))
        for rate in rates:
            output.add(
                f"{schema.label} = {rate['outcome']} in {rate['events']:,} of these {rate['patients']:,}: "
                f"{rate['rate']:.0%} (95% interval {span(rate)})."
            )
        output.add("")
    return finish(output, search, records)


def new_rows(args: Namespace, federation: StoredFederation) -> Encoded:
    """The rows of `--data`, read under the federation's schema."""
    schema = federation.settings.schema
    model = federation.require_model()
    options = FormatOptions.from_flags(args).read_options(site_name=args.site_name)
    rows = encode_rows(args.data, schema, options)
    found = [*rows.findings, *outlier_findings(rows.features, schema, model.centre, model.spread)]
    empty = np.count_nonzero(~schema.have_values(rows.features))
    if empty:
        found.append(settled(f"Rows that hold no value ({empty:,}) get no answer."))
    warn(raise_stops(unanswered(found, schema.as_is + options.as_is)))
    return rows


def finish(
    output: Output,
    answer: Search | Prediction,
    records: list[dict[str, Any]],
) -> int:
    """Write the records for `--out`, and report the sites that took part. It fails if one of them did."""
    failed = {str(shard): reason for shard, reason in answer.failed.items()}
    warn([f"Shard {shard} was not searched: {reason}." for shard, reason in failed.items()])
    output.add(
        f"Sites searched: {len(answer.searched):,}.",
        searched=answer.searched,
        not_opted_in=answer.not_opted_in,
        failed=failed,
    )
    if answer.not_opted_in:
        output.add(f"Not searched, since they have not opted in: {listed(answer.not_opted_in)}.")
    out = output.args.out
    if out is not None:
        with explained(out), staged(out.parent) as scratch:
            make_file(scratch / out.name)  # for its owner alone, since it is about patients
            (scratch / out.name).write_text(
                tidy_csv(records), encoding="utf-8", errors="backslashreplace"
            )
        output.add(f"Written to {out}.")
    output.failed = bool(failed)
    return output.show()


def check_out(args: Namespace) -> None:
    """Refuse an `--out` that would overwrite the input, or lie in the federation's folder."""
    out = args.out
    if out is None:
        return
    if out.is_dir():
        raise InputError(f"--out {out} is a folder; name a CSV file.")
    if args.data is not None and out.exists() and args.data.exists() and out.samefile(args.data):
        raise InputError(
            f"--out would overwrite {args.data}, which this command reads; name another file."
        )
    if out.resolve().is_relative_to(args.folder.resolve()):
        raise InputError(
            "--out lies in the federation's folder, where no erasure would reach it; name another."
        )


def reported_outcomes(schema: Schema) -> list[tuple[int, str]]:
    """The classes to report, with their numbers."""
    return [(at, schema.classes[at]) for at in schema.events]


def _rates(matches: Sequence[Match], schema: Schema) -> list[dict[str, Any]]:
    counts = Counter(match.outcome for match in matches)
    rates = []
    for _, name in reported_outcomes(schema) if matches else ():
        low, high = map(float, wilson_interval(np.array(counts[name]), np.array(len(matches))))
        share = {"rate": counts[name] / len(matches), "low": low, "high": high}
        rates.append({"outcome": name, **share, "events": counts[name], "patients": len(matches)})
    return rates


def span(line: dict[str, Any]) -> str:
    """The interval of a record with `low` and `high`, in percent."""
    return f"{line['low']:.1%} to {line['high']:.1%}"


def _match_json(match: Match) -> dict[str, Any]:
    found = {"distance": match.distance, "outcome": match.outcome}
    return {**match.patient._asdict(), **found, "differences": list(map(asdict, match.differences))}


def _accounted(differences: tuple[Difference, ...]) -> str:
    parts = [
        f"{one.column} {one.share:.0%} ({_shown(one.query)} → {_shown(one.match)})"
        for one in differences[:_SHOWN_COLUMNS]
    ]
    return ", ".join(parts) or "no difference"


def _shown(value: float | str | None) -> str:
    if value is None:
        return "missing"
    return value if isinstance(value, str) else f"{value:g}"
