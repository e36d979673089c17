"""Train a patient-similarity metric across hospitals, erase patients, and check against retraining."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pateraser_fl.cli.shell import console, json_text, stdout_kept_clean, warn
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.federation.runtimes.site_host import NeedsOneTableError
from pateraser_fl.methods.registry import load_method
from simulations.cohorts.datasets import GENERATED
from simulations.experiment.clinical import Validation
from simulations.experiment.deletion import Deletion
from simulations.experiment.erasure import TrialResult, train_and_erase
from simulations.options.commands import RunOptions
from simulations.options.inputs import Inputs, random_patients
from simulations.report.reproduce import reproducing_command
from simulations.report.run.output import RunReport, check_inputs_survive, show_built_in
from simulations.scenarios.engine import run_scenario
from simulations.scenarios.inputs import load_scenario_inputs
from simulations.scenarios.scenario import Scenario
from simulations.studies.site_files import run_site_files

_PROG = "python -m simulations.run"
_DEMONSTRATED_ERASURES = 3  # on a named data set, where no flag asks for any


def main(argv: Sequence[str] | None = None) -> int:
    return RunOptions.run_command(_PROG, __doc__, partial(_run, reproducing_command(_PROG, argv)), argv)


def _run(command: str, options: RunOptions) -> int:
    if options.list_scenarios:
        show_built_in(options.json)
        return 0
    with stdout_kept_clean():
        if (report := _on_site_actors(options)) is None:
            scenario, options, inputs = load_scenario_inputs(options)
            report = _on_one_table(scenario, options, inputs)
    if options.out is not None:
        report.write(options.out, command)
    if options.json:
        sys.stdout.write(json_text(report.json()))
    else:
        terminal = console()
        if options.files:
            print_understood(report.inputs.reading, terminal)
        report.print(terminal)
        if options.out is not None:
            terminal.print(f"\nReport: {options.out / 'report.html'}", soft_wrap=True)
    return int(report.trial.broke_guarantee)


def _on_site_actors(options: RunOptions) -> RunReport | None:
    """None where the command has to read the rows itself."""
    if options.runtime != "ray" or options.settings is None or len(options.files) < 2:
        return None
    _check_out(options)
    try:
        return RunReport(*run_site_files(options))
    except NeedsOneTableError as error:
        warn([f"The sites get no Ray actors of their own, and this process reads all the rows: {error}."])
        return None


def _on_one_table(scenario: Scenario | None, options: RunOptions, inputs: Inputs) -> RunReport:
    _check_out(options)
    inputs = inputs.with_cautions()
    warn(inputs.reading.warnings)
    validation = Validation(options.predict, options.leave_site_out)
    validation.check(inputs.cohort, inputs.settings)
    if scenario is None:
        trial, *beside = _trials(options, inputs, validation)
        return RunReport(inputs, trial, beside)
    play = partial(
        run_scenario, max_queries=options.max_queries, runtime=options.runtime, as_read=inputs.as_read
    )
    own = options.measures or None
    return RunReport(
        inputs, play(scenario, inputs.cohort, inputs.settings, own_measures=own, validation=validation)
    )


def _check_out(options: RunOptions) -> None:
    if options.out is not None:
        check_inputs_survive(options.out, [*options.files, options.erase_file, options.scenario])


def _trials(options: RunOptions, inputs: Inputs, validation: Validation) -> list[TrialResult]:
    """The trial that was asked for and, in the demonstration, the same with method `paper`."""
    cohort, settings, asked = inputs.cohort, inputs.settings, options.files or options.asks_for_erasure
    requests = options.listed_patients(settings.schema.id_column)
    count = options.erase_random or 0 if asked else _DEMONSTRATED_ERASURES
    requests += random_patients(cohort, settings, count, requests)
    run = partial(
        train_and_erase,
        cohort,
        requests=requests,
        batch=options.batch,
        max_queries=options.max_queries,
        as_read=inputs.as_read,
    )
    deletion = Deletion(options.erase_where, options.withdraw, options.plant)
    judged = deletion or options.measures or getattr(settings.method, "approximate", False)
    run_asked = partial(run, deletion=deletion, own_measures=options.measures if judged else None)
    trials = [
        run_asked(settings, validation=validation, runtime=options.runtime, detailed=options.out is not None)
    ]
    chosen = options.method or options.settings or options.shards or inputs.split or inputs.recipe
    if inputs.source == GENERATED and not (
        asked or chosen or judged or options.predict or options.leave_site_out or options.json
    ):
        trials.append(run(replace(inputs.requested, method=load_method("paper"))))
    return trials


if __name__ == "__main__":
    sys.exit(main())
