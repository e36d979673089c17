"""Measure speed and scale against their targets. Run it on a machine that is doing nothing else."""

import argparse
import os
import platform
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict

from threadpoolctl import threadpool_limits

from pateraser_fl.cli.shell import (
    Parser,
    add_json_flag,
    comma_list,
    console,
    json_text,
    progress,
    run_command,
    warn,
)
from pateraser_fl.errors import InputError, suggest
from simulations.comparison.formats import byte_size, duration
from simulations.comparison.tables import TextTable
from simulations.datasets import DATA_VARIABLE, find_table, load_dataset
from simulations.inputs import add_data_dir_flag
from simulations.speed import ratios
from simulations.speed.scale import ten_times_the_rows
from simulations.speed.timing import Ratio
from simulations.speed.workload import HEART_SHAPE, Workload, generated_table

MEASUREMENTS: dict[str, Callable[[Workload], Iterator[Ratio]]] = {
    "erasure": ratios.erasure_against_retraining,
    "shard": ratios.shard_against_product,
    "nca": ratios.erasure_against_nca,
    "cores": ratios.two_cores_against_one,
    "batch": ratios.batch_against_training,
    "evaluation": ratios.evaluation_against_faiss,
    "scale": ten_times_the_rows,
    "shards": ratios.many_shards_against_few,
    "stored": ratios.stored_against_memory,
}
_QUICK = {"repeats": 2, "queries": 2_000, "nca_rows": 500, "scale_rows": 25_000}


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.benchmark", description=__doc__)
    add_data_dir_flag(parser)
    parser.add_argument("--only", type=comma_list, metavar="A,B", help=f"some of {', '.join(MEASUREMENTS)}")
    parser.add_argument("--quick", action="store_true", help="fewer repeats and smaller sizes")
    add_json_flag(parser)
    return run_command(parser, _run, argv)


def _run(args: argparse.Namespace) -> int:
    names = args.only or list(MEASUREMENTS)
    for name in names:
        if name not in MEASUREMENTS:
            raise InputError(f"There is no measurement {name!r}; {suggest(name, MEASUREMENTS)}")
    if args.data_dir or find_table("heart"):
        table, cohort = "heart", load_dataset("heart", args.data_dir).cohort
    else:
        warn([f"Timing synthetic rows of the heart table's shape; set {DATA_VARIABLE} for the table itself."])
        table, cohort = "synthetic", generated_table(HEART_SHAPE[0])
    work, measured = Workload(cohort, **(_QUICK if args.quick else {})), list[Ratio]()
    with threadpool_limits(1), progress("Measuring", len(names)) as advance:
        for name in names:
            measured += MEASUREMENTS[name](work)
            advance(1)
    machine = f"{platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"
    if args.json:
        rows = [asdict(one) | {"ratio": one.value, "met": one.met} for one in measured]
        sys.stdout.write(json_text({"table": table, "quick": args.quick, "machine": machine, "ratios": rows}))
        return 0
    caption = f"Table: {table}; {machine}." + (" The targets are for the full sizes." if args.quick else "")
    titles = ("Ratio", "First", "Second", "Measured", "Target", "Met")
    TextTable(titles, [_cells(one) for one in measured], caption).print(console())
    return 0


def _cells(one: Ratio) -> tuple[str, ...]:
    amount = duration if one.unit == "seconds" else byte_size
    target = f"{'≥' if one.bound == 'at least' else '≤'} {one.target:,g}×"
    sides = amount(one.numerator), amount(one.denominator)
    return (one.title, *sides, f"{one.value:,.2f}×", target, "yes" if one.met else "NO")


if __name__ == "__main__":
    sys.exit(main())
