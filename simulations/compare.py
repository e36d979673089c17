"""Compare unlearning methods on the same splits and erasure requests."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pateraser_fl.cli.settings_flags import key_value, privacy_options
from pateraser_fl.cli.shell import (
    Parser,
    at_least,
    comma_list,
    console,
    json_text,
    run_command,
    stdout_kept_clean,
    warn,
)
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.errors import InputError
from pateraser_fl.methods import CATALOGUE
from simulations.comparison import summary
from simulations.comparison.files import comparison_json, described, write_files
from simulations.comparison.plan import SWEEPS, Plan, sweep_key
from simulations.comparison.results import Comparison
from simulations.comparison.running import compare
from simulations.inputs import Inputs, add_input_flags
from simulations.outputs import add_output_flags, check_folder
from simulations.report.reproduce import reproducing_command
from simulations.requests import add_erase_flags, asks_for_erasure, listed_patients
from simulations.scenarios.flags import add_scenario_flags, load_scenario_inputs

_DEFAULT_METHODS = ("exact", "paper", "retrain", "average", "random")
_SOME_RUN_FAILED = 1


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.compare", description=__doc__)
    _add_comparison_flags(parser)
    add_input_flags(parser, method=False)
    add_erase_flags(parser)
    add_scenario_flags(parser)
    add_output_flags(parser)
    return run_command(parser, partial(_compare, reproducing_command(parser.prog, argv)), argv)


def _add_comparison_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("comparison")
    group.add_argument(
        "--methods",
        "--method",
        type=comma_list,
        action="extend",
        metavar="A,B",
        help=f"of {', '.join(CATALOGUE)}, or module:Class (default: {','.join(_DEFAULT_METHODS)})",
    )
    group.add_argument(
        "--seeds",
        type=at_least(1),
        default=Plan.seeds,
        metavar="N",
        help="how many, from --seed up (%(default)s)",
    )
    group.add_argument(
        "--set",
        type=key_value,
        action="append",
        default=[],
        metavar="[METHOD.]KEY=VALUE",
        help="a setting of that method, or of all that have it; repeat it for more",
    )
    group.add_argument(
        "--sweep",
        type=_sweep,
        action="append",
        default=[],
        metavar="KEY=A,B,C",
        help=f"vary {', '.join(SWEEPS)} or a method's [METHOD.]KEY; repeat it for every combination",
    )
    group.add_argument(
        "--validation",
        action="store_true",
        help="score a share of the training patients, never the test ones",
    )
    group.add_argument("--audit", action="store_true", help="add the privacy audit's headline figures")


def _sweep(text: str) -> tuple[str, list[str]]:
    key, values = key_value(text)
    if sweep_key(key) == "split":  # the rule sizes:5,3,1 has commas of its own
        return "split", [rule.strip() for rule in re.split(r",(?=\s*[a-z])", values)]
    return sweep_key(key), comma_list(values)


def _compare(command: str, args: argparse.Namespace) -> int:
    check_folder(args.out)
    with stdout_kept_clean():
        inputs, plan = _load(args)
        warn(inputs.reading.warnings)
        comparison = compare(inputs, plan, None if args.out is None else args.out / "runs")
    if args.out is not None:
        write_files(args.out, inputs, plan, comparison, command)
    if args.json:
        sys.stdout.write(json_text(comparison_json(inputs, plan, comparison)))
    else:
        _print(args, inputs, plan, comparison)
    return _SOME_RUN_FAILED if comparison.has_failures else 0


def _load(args: argparse.Namespace) -> tuple[Inputs, Plan]:
    sweeps = dict(args.sweep)
    if len(sweeps) < len(args.sweep):
        raise InputError("Two sweeps vary the same setting; give all its values in one.")
    if "sites" in sweeps and args.sites is None:
        args.sites = 1  # the input is checked as for --sites, and each run deals it again
    scenario, inputs = load_scenario_inputs(args)
    if args.validation:
        inputs = replace(inputs, settings=replace(inputs.settings, validation=True))
    return inputs, Plan(
        methods=args.methods or _DEFAULT_METHODS,
        seeds=args.seeds,
        options=privacy_options(args) | dict(args.set),
        sweeps=sweeps,
        listed=listed_patients(args, inputs.settings.schema.id_column),
        erased=args.erase_random or 0 if asks_for_erasure(args) else Plan.erased,
        batch=args.batch,
        max_queries=args.max_queries,
        scenario=scenario,
        audit=args.audit,
    )


def _print(args: argparse.Namespace, inputs: Inputs, plan: Plan, comparison: Comparison) -> None:
    terminal, verdict = console(), summary.verdict(comparison)
    if args.data:
        print_understood(inputs.reading, terminal)
    terminal.print(described(inputs, plan, comparison), style="bold")
    terminal.print(f"{summary.how_to_read(comparison, inputs.settings.validation)}\n")
    for table in summary.all_tables(comparison):
        table.print(terminal)
    for line in summary.remarks(comparison):
        terminal.print(line)
    terminal.print(verdict.headline, style="bold")
    for line in verdict.details:
        terminal.print(line)
    if args.out is not None:
        terminal.print(f"\nThe tables, plots and report.html are in {args.out}")


if __name__ == "__main__":
    sys.exit(main())
