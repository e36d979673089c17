"""Measure the default method's quality against its targets, on held-out patients, paired by seed."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from pateraser_fl.cli.shell import (
    Parser,
    add_json_flag,
    at_least,
    comma_list,
    console,
    json_text,
    progress,
    run_command,
    warn,
)
from pateraser_fl.errors import InputError, suggest
from simulations.baselines.references import Nca
from simulations.comparison.formats import percent, plus_minus
from simulations.comparison.intervals import estimate
from simulations.comparison.tables import TextTable
from simulations.datasets import DATA_VARIABLE
from simulations.inputs import add_data_dir_flag
from simulations.quality_cases import Bench
from simulations.quality_checks import GROUPS, Outcome, measure

_SEEDS, _QUICK_SEEDS, _QUICK_QUERIES = 5, 2, 1_000
_QUICK_NCA = Nca(subsample=500, steps=10)


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.quality", description=__doc__)
    add_data_dir_flag(parser)
    parser.add_argument("--only", type=comma_list, metavar="A,B", help=f"some of {', '.join(GROUPS)}")
    parser.add_argument("--seeds", type=at_least(1), metavar="N", help=f"seeds 0 to N-1 (default {_SEEDS})")
    parser.add_argument("--quick", action="store_true", help="2 seeds, 1,000 queries, and NCA on 500 rows")
    add_json_flag(parser)
    return run_command(parser, _run, argv)


def _run(args: argparse.Namespace) -> int:
    names = list(dict.fromkeys(args.only or GROUPS))
    for name in names:
        if name not in GROUPS:
            raise InputError(f"There is no group {name!r}; {suggest(name, GROUPS)}")
    bench = Bench(args.data_dir, args.seeds or (_QUICK_SEEDS if args.quick else _SEEDS))
    wanted = [(name, check) for name in names for check in GROUPS[name][1]()]
    checks = [(name, check) for name, check in wanted if bench.has(check.case.table)]
    skipped = sorted({check.case.table for _, check in wanted} - {check.case.table for _, check in checks})
    if skipped:
        missing = f"Not found: {', '.join(skipped)}; name their folder with --data-dir or {DATA_VARIABLE}."
        if not checks:
            raise InputError(missing)
        warn([missing])
    outcomes: dict[str, list[Outcome]] = {}
    with progress("Measuring", len(checks)) as advance:
        for name, check in checks:
            chosen = check.shortened(_QUICK_QUERIES, _QUICK_NCA) if args.quick else check
            outcomes.setdefault(name, []).append(measure(chosen, bench))
            advance(1)
    if args.json:
        rows = [{"group": name} | _record(one) for name, group in outcomes.items() for one in group]
        result = {"seeds": bench.seeds, "quick": args.quick, "skipped": skipped, "checks": rows}
        sys.stdout.write(json_text(result))
        return 0
    out, titles = console(), ("Case", "Seeds", "Queries", "exact", "Reference", "Difference", "Target", "Met")
    for name, group in outcomes.items():
        TextTable(titles, [_cells(one) for one in group], GROUPS[name][0]).print(out)
    out.print("Percent: mean ± 95% interval. A target marked ~ is met if the interval reaches it.")
    if args.quick:
        out.print("The targets are for the full run: so few queries move a difference by a point or more.")
    return 0


def _record(one: Outcome) -> dict[str, Any]:
    found = one.difference
    return {
        "case": one.check.title,
        "score": one.check.score,
        "queries": one.queries,
        "values": one.values,
        "references": one.references,
        "difference": found and asdict(found),
        "target": one.check.target,
        "within_interval": one.check.within_interval,
        "met": one.met,
    }


def _cells(one: Outcome) -> tuple[str, ...]:
    means = (percent(found.mean if found else None) for found in map(estimate, (one.values, one.references)))
    target = f"{'~' if one.check.within_interval else '≥'} {100 * one.check.target:+.1f}"
    gain = plus_minus(one.difference, signed=True)
    return (
        one.check.title,
        f"{len(one.values)}",
        f"{one.queries:,}",
        *means,
        gain,
        target,
        "yes" if one.met else "NO",
    )


if __name__ == "__main__":
    sys.exit(main())
