"""Train a patient-similarity metric across hospitals, erase patients, and check against retraining."""

import argparse
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pateraser_fl.cli.shell import Parser, console, json_text, run_command, stdout_kept_clean, warn
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.methods import load_method, method_name
from simulations.findings import why_exact
from simulations.inputs import GENERATED, Inputs, add_input_flags
from simulations.outputs import add_output_flags, check_folder
from simulations.report.history import History
from simulations.report.reproduce import reproducing_command
from simulations.report.run_page import run_page
from simulations.requests import add_erase_flags, asks_for_erasure, listed_patients, random_patients
from simulations.run_files import check_inputs_survive, write_run
from simulations.runtimes import RUNTIMES
from simulations.scenarios.engine import run_scenario
from simulations.scenarios.flags import (
    add_scenario_flags,
    built_in_descriptions,
    load_scenario_inputs,
    print_built_in,
)
from simulations.scenarios.ledger import ScenarioRun
from simulations.scenarios.summary import print_scenario, scenario_json
from simulations.trial import Trial, run_trial
from simulations.trial_json import trial_json
from simulations.trial_summary import print_sentence, print_trial

_DEMONSTRATED_ERASURES = 3


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.run", description=__doc__)
    add_input_flags(parser)
    add_erase_flags(parser)
    add_scenario_flags(parser).add_argument(
        "--list-scenarios", action="store_true", help="describe the built-in scenarios, and exit"
    )
    parser.add_argument("--runtime", choices=RUNTIMES, default=RUNTIMES[0], help="where the clients run")
    add_output_flags(parser)
    return run_command(parser, partial(_run, command=reproducing_command(parser.prog, argv)), argv)


def _run(args: argparse.Namespace, command: str) -> int:
    if args.list_scenarios:
        if args.json:
            sys.stdout.write(json_text({"scenarios": built_in_descriptions()}))
        else:
            print_built_in(console())
        return 0
    check_folder(args.out)
    result: Trial | ScenarioRun
    with stdout_kept_clean():
        scenario, inputs = load_scenario_inputs(args)
        if args.out is not None:
            check_inputs_survive(args.out, [*(args.data or ()), args.erase_file, args.scenario])
        warn(inputs.reading.warnings)
        if scenario is None:
            result, *beside = _trials(args, inputs)
        else:
            options = {"max_queries": args.max_queries, "runtime": args.runtime}
            result, beside = run_scenario(scenario, inputs.cohort, inputs.settings, **options), []
    history = History.of(result)
    played = {"scenario": scenario_json(result)} if isinstance(result, ScenarioRun) else {}
    results = json_text(trial_json(inputs, history.trial) | played)
    if args.out is not None:
        write_run(args.out, inputs, history, results, run_page(inputs, result, command, beside))
    if args.json:
        sys.stdout.write(results)
    else:
        _print(args, inputs, result, beside)
    return int(method_name(inputs.settings.method) == "exact" and not history.trial.always_equal)


def _trials(args: argparse.Namespace, inputs: Inputs) -> list[Trial]:
    """The trial that was asked for and, in the demonstration, the same with method `paper`."""
    cohort, settings = inputs.cohort, inputs.settings
    requests = listed_patients(args, settings.schema.id_column)
    count = args.erase_random or 0 if args.data or asks_for_erasure(args) else _DEMONSTRATED_ERASURES
    requests += random_patients(cohort, settings, count, requests)
    run = partial(run_trial, cohort, requests=requests, batch=args.batch, max_queries=args.max_queries)
    trials = [run(settings, runtime=args.runtime, detailed=args.out is not None)]
    chosen = args.data or args.method or args.settings or args.shards or inputs.split or inputs.recipe
    if inputs.source == GENERATED and not (chosen or args.json or asks_for_erasure(args)):
        trials.append(run(replace(settings, method=load_method("paper"), shards={})))
    return trials


def _print(
    args: argparse.Namespace, inputs: Inputs, result: Trial | ScenarioRun, beside: list[Trial]
) -> None:
    terminal = console()
    if args.data:
        print_understood(inputs.reading, terminal)
    if isinstance(result, ScenarioRun):
        print_scenario(terminal, inputs, result)
    else:
        print_trial(terminal, inputs, result, beside)
        for paper in beside:
            print_sentence(terminal, f"\n{why_exact(result, paper)}")
    if args.out is not None:
        terminal.print(f"\nReport: {args.out / 'report.html'}", soft_wrap=True)


if __name__ == "__main__":
    sys.exit(main())
