"""`pateraser similar`, the `opt-in` and `opt-out` that govern it, and what it shares with `predict`."""

from argparse import Namespace
from collections import Counter
from dataclasses import asdict
from typing import Any

import numpy as np
from rich.table import Table

from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.data_flags import FormatOptions
from pateraser_fl.cli.folder_commands import open_folder, opt_in
from pateraser_fl.cli.outcomes import Output
from pateraser_fl.cli.shell import table, warn
from pateraser_fl.data.infer.checks import outlier_findings
from pateraser_fl.data.parsed import unanswered
from pateraser_fl.data.reading import Encoded, encode_rows
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import listed, tidy
from pateraser_fl.errors import InputError
from pateraser_fl.federation.search.arms import Arms, carried_column, compare_arms, outcome_risks
from pateraser_fl.federation.search.predict import Prediction
from pateraser_fl.federation.search.similar import Match, Search
from pateraser_fl.federation.stored import StoredFederation
from pateraser_fl.findings import raise_stops, settled
from pateraser_fl.outcomes import chosen_horizon
from pateraser_fl.storage.files import write_private

_SHOWN_COLUMNS = 3
_MATCHES = 10
_COHORT = 200
"""The default for `--by`: two even arms then have risks within 10 points."""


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
    """The nearest patients to a stored one, or to new rows; with `--by`, their arms."""
    if (args.patient is None) == (args.data is None):
        raise InputError("Give either a stored patient's id or new rows with --data.")
    check_out(args)
    with open_folder(args) as federation:
        schema = federation.settings.schema
        horizon = chosen_horizon(schema, args.horizon)
        by = None if args.by is None else carried_column(schema, args.by)
        k = args.k or (_COHORT if by else _MATCHES)
        if args.data is None:
            search = federation.similar(tidy(args.patient), k)
            queries = [args.patient] * len(search.matches)
        else:
            rows = new_rows(args, federation)
            search = federation.similar_to_rows(rows.features, k)
            queries = rows.ids.tolist()
    output = Output(args)
    output.add(queries=[], by=by, horizon=horizon)
    rows_of = Counter(queries)
    seen = Counter[str]()
    records = []
    for row, (query, matches) in enumerate(zip(queries, search.matches, strict=True), 1):
        found = list(map(_match_json, matches))
        rates = outcome_risks(matches, schema, horizon)
        facts = {"query": query, "matches": found, "outcome_rate": rates}
        output.facts["queries"].append(facts)
        seen[query] += 1
        which = f", row {seen[query]} of {rows_of[query]}" if rows_of[query] > 1 else ""
        lines = [_match_line(rank, one) for rank, one in enumerate(found, 1)]
        output.add(
            f"Nearest to {query}{which}", _match_table(lines[: _MATCHES if by else k], schema)
        )
        for rate in rates:
            rate["rate"] = rate.pop("risk")
            output.add(
                f"{schema.label} = {rate['outcome']}{_up_to(schema, rate['until'])} in "
                f"{rate['events']:,} of the nearest {rate['patients']:,}: {rate['rate']:.0%} "
                f"(95% interval {span(rate)})."
            )
        if by and matches:
            arms = compare_arms(matches, schema, by, horizon)
            facts |= arms._asdict()
            lines = _add_arms(output, arms, (by, schema.label, f"events{_up_to(schema, horizon)}"))
        records += [{"query": query, "query_row": row, **line} for line in lines]
        output.add("")
    if horizon:
        output.add("The percentages are Kaplan-Meier estimates, which allow for censoring.")
    return finish(output, search, records)


def _up_to(schema: Schema, time: float | None) -> str:
    return "" if time is None else f" up to {schema.time} = {time:g}"


def _match_json(match: Match) -> dict[str, Any]:
    return {
        **match.patient._asdict(),
        "distance": match.distance,
        "outcome": match.outcome,
        "differences": list(map(asdict, match.differences)),
        **({} if match.time is None else {"time": match.time}),
        "carried": match.carried,
    }


def _match_line(rank: int, match: dict[str, Any]) -> dict[str, Any]:
    """A match's JSON as one line of a table."""
    parts = [
        f"{one['column']} {one['share']:z.0%} ({_shown(one['query'])} → {_shown(one['match'])})"
        for one in match["differences"][:_SHOWN_COLUMNS]
    ]
    return _flat({"rank": rank, **match, "differences": ", ".join(parts) or "no difference"})


def _match_table(lines: list[dict[str, Any]], schema: Schema) -> Table:
    titles = {"site": "site", "id": "id", "outcome": schema.label}
    if schema.time:
        titles["time"] = schema.time
    titles |= {f"carried_{name}": name for name in schema.carried}
    titles["differences"] = "share of the squared distance (query → match)"
    cells = [(f"{line['distance']:.3f}", *(_shown(line[key]) for key in titles)) for line in lines]
    return table(("distance", *titles.values()), cells, right=["distance"])


def _add_arms(output: Output, arms: Arms, titles: tuple[str, ...]) -> list[dict[str, Any]]:
    """Show a comparison, and return its lines for `--out`."""
    cells = [
        (
            _shown(arm["arm"]),
            arm["outcome"],
            f"{arm['events']:,}",
            f"{arm['patients']:,}",
            f"{arm['risk']:.1%}",
            span(arm),
        )
        for arm in arms.arms
    ]
    titles += ("patients", "risk", "95% interval")
    output.add("", "The arms that occur among them", table(titles, cells, right=titles[2:]))
    if arms.balance:
        names = [name for name in dict.fromkeys(arm["arm"] for arm in arms.arms) if name]
        worst = [
            (
                one["feature"],
                f"{one['standardised_difference']:.2f}",
                *(_shown(one["means"].get(name), 4) for name in names),
            )
            for one in arms.balance[:_MATCHES]
        ]
        titles = ("feature", "standardised difference", *(f"mean in {name}" for name in names))
        output.add(
            "",
            f"Balance: the worst {len(worst)} of {len(arms.balance)} features; under 0.1 is balanced",
            table(titles, worst, right=titles[1:]),
        )
    output.add(*arms.notes)
    return [*arms.arms, *map(_flat, arms.balance), *({"note": note} for note in arms.notes)]


def _flat(record: dict[str, Any]) -> dict[str, Any]:
    """The entries of a nested table become columns such as `carried_ward`."""
    line: dict[str, Any] = {}
    for key, value in record.items():
        nested = isinstance(value, dict)
        line |= {f"{key}_{name}": one for name, one in value.items()} if nested else {key: value}
    return line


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
        write_private(out, tidy_csv(records))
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


def span(line: dict[str, Any]) -> str:
    """The interval of a record with `low` and `high`, in percent."""
    return f"{line['low']:.1%} to {line['high']:.1%}"


def _shown(value: float | str | None, digits: int = 6) -> str:
    if value is None:
        return "missing"
    return value if isinstance(value, str) else f"{value:.{digits}g}"
