"""`pateraser similar`, and the `opt-in` and `opt-out` that govern it."""

import argparse
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table

from pateraser_fl.cli.data_flags import add_format_flags, read_options
from pateraser_fl.cli.shell import at_least, warn
from pateraser_fl.cli.subcommand import Commands, add_command, open_folder, report, table
from pateraser_fl.data.reading import encode_rows
from pateraser_fl.data.spelling import listed, tidy
from pateraser_fl.errors import InputError
from pateraser_fl.learning.method import Method

if TYPE_CHECKING:
    from pateraser_fl.federation.similar import Difference, Match, Search

_SHOWN_COLUMNS = 3


def register(commands: Commands) -> None:
    similar = add_command(commands, "similar", _similar, "find the nearest patients under the learned metric")
    similar.add_argument("patient", nargs="?", metavar="ID", help="a stored patient, as ID or SITE:ID")
    similar.add_argument("--data", type=Path, metavar="FILE", help="or new rows, which need no label")
    similar.add_argument("--site-name", metavar="NAME", help="the site whose reading rules apply to them")
    similar.add_argument("-k", "--k", type=at_least(1), default=10, help="how many patients to find (10)")
    add_format_flags(similar)
    for name, searchable, summary in (
        ("opt-in", True, "let sites answer `similar`, which discloses their matches to whoever asks"),
        ("opt-out", False, "stop sites from answering `similar`"),
    ):
        parser = add_command(commands, name, partial(_opt, searchable=searchable), summary)
        parser.add_argument("sites", nargs="*", metavar="SITE")
        parser.add_argument("--all", action="store_true", help="every site of the federation")


def warn_of_search(method: Method) -> None:
    if "evaluate" in method.refuses:
        warn(["Search results carry no noise, so the (ε, δ) guarantee does not cover a site that opts in."])


def _opt(args: argparse.Namespace, *, searchable: bool) -> int:
    if bool(args.sites) == args.all:
        raise InputError("Name the sites, or give --all instead.")
    with open_folder(args) as federation:
        federation.opt_in(*args.sites or federation.stores.site_names(), searchable=searchable)
        if searchable:
            warn_of_search(federation.settings.method)
        sites = [site.name for site in federation.status().sites if site.opted_in]
    report(args, {"opted_in": sites}, [f"Sites that answer searches: {listed(sites) if sites else 'none'}."])
    return 0


def _similar(args: argparse.Namespace) -> int:
    if (args.patient is None) == (args.data is None):
        raise InputError("Give either a stored patient's id or new rows with --data.")
    with open_folder(args) as federation:
        schema = federation.settings.schema
        if args.data is None:
            search = federation.similar(tidy(args.patient), args.k)
            queries = [args.patient] * len(search.matches)
        else:
            rows = encode_rows(args.data, schema, read_options(args, site_name=args.site_name))
            warn(rows.warnings)
            search, queries = federation.similar_to_rows(rows.features, args.k), rows.ids.tolist()
    warn([f"Shard {shard} was not searched: {reason}." for shard, reason in search.failed.items()])
    facts = {
        "queries": [
            {"query": query, "matches": [_match_json(match) for match in matches]}
            for query, matches in zip(queries, search.matches, strict=True)
        ],
        "searched": search.searched,
        "not_opted_in": search.not_opted_in,
        "failed": {str(shard): reason for shard, reason in search.failed.items()},
    }
    report(args, facts, _described(search, queries, schema.label))
    return int(bool(search.failed))


def _match_json(match: "Match") -> dict[str, Any]:
    found = {"distance": match.distance, "outcome": match.outcome}
    return {**match.patient._asdict(), **found, "differences": list(map(asdict, match.differences))}


def _described(search: "Search", queries: list[str], label: str) -> Iterator[str | Table]:
    rows_of, seen = Counter(queries), Counter[str]()
    for query, matches in zip(queries, search.matches, strict=True):
        seen[query] += 1
        yield f"Nearest to {query}" + f", row {seen[query]} of {rows_of[query]}" * (rows_of[query] > 1)
        rows = [
            (f"{one.distance:.3f}", *one.patient, one.outcome, _accounted(one.differences)) for one in matches
        ]
        titles = ("distance", "site", "id", label, "share of the squared distance (query → match)")
        yield from (table(titles, rows, right=titles[:1]), "")
    yield f"Sites searched: {len(search.searched):,}."
    if search.not_opted_in:
        yield f"Not searched, since they have not opted in: {listed(search.not_opted_in)}."


def _accounted(differences: "tuple[Difference, ...]") -> str:
    parts = [
        f"{one.column} {one.share:.0%} ({_shown(one.query)} → {_shown(one.match)})"
        for one in differences[:_SHOWN_COLUMNS]
    ]
    return ", ".join(parts) or "no difference"


def _shown(value: float | str | None) -> str:
    return "missing" if value is None else value if isinstance(value, str) else f"{value:g}"
