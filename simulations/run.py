"""Train a patient-similarity metric across hospitals, erase patients, and check against retraining."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pateraser_fl import InProcessRuntime, RayRuntime, load_method
from pateraser_fl.cli.shell import stdout_kept_clean, warn
from pateraser_fl.federation.runtimes.site_host import NeedsOneTableError
from simulations.cohorts.datasets import GENERATED
from simulations.experiment.result import TrialResult
from simulations.experiment.trial import Trial, forgetting, harm, play_trial
from simulations.options.commands import RunOptions
from simulations.options.inputs import Inputs, random_patients
from simulations.report.output import show
from simulations.report.reproduce import reproducing_command
from simulations.report.run.document import run_report
from simulations.report.run.output import check_inputs_survive, run_json, show_built_in, write_run
from simulations.scenarios.inputs import load_scenario_inputs
from simulations.scenarios.scenario import Scenario
from simulations.studies.comparison import common_trial
from simulations.studies.site_files import run_site_files

_PROG = "python -m simulations.run"
_DEMONSTRATED_ERASURES = 3
"""On a named data set, where no flag asks for any."""


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command with those arguments, or with this process's, and return its exit status."""
    command = reproducing_command(_PROG, argv)
    return RunOptions.run_command(_PROG, __doc__, partial(_run, command), argv)


def _run(command: str, options: RunOptions) -> int:
    if options.list_scenarios:
        show_built_in(options.json)
        return 0
    with stdout_kept_clean():
        options, inputs, trials = _play(options)
    trial = trials[0]
    report = run_report(inputs, trials, command, options.plant)
    if options.out:
        write_run(options.out, report, inputs, trial)
    show(options, report, run_json(inputs, trial), inputs.reading if options.files else None)
    return int(trial.broke_guarantee)


def _play(options: RunOptions) -> tuple[RunOptions, Inputs, list[TrialResult]]:
    """The options with any scenario's defaults, the inputs, and the trials: first the one asked for."""
    if options.runtime == "ray" and options.settings and len(options.files) > 1:
        check_inputs_survive(options)
        try:
            inputs, result = run_site_files(options)
            return options, inputs, [result]
        except NeedsOneTableError as error:
            warn(
                [
                    f"The sites get no Ray actors of their own, and this process reads all the rows: {error}."
                ]
            )

    scenario, options, inputs = load_scenario_inputs(options)
    check_inputs_survive(options)
    inputs = inputs.with_cautions()
    warn(inputs.reading.findings)
    trial = _trial(options, inputs, scenario)
    runtime = RayRuntime() if options.runtime == "ray" else InProcessRuntime()
    results = [play_trial(trial, runtime, detailed=bool(scenario or options.out))]
    if _is_demonstration(options, inputs):
        paper = replace(inputs.requested, method=load_method("paper"))
        results.append(play_trial(replace(trial, settings=paper, measures=()), InProcessRuntime()))
    return options, inputs, results


def _trial(options: RunOptions, inputs: Inputs, scenario: Scenario | None) -> Trial:
    settings = inputs.settings
    count = options.erase_random or 0
    if not (scenario or options.files or options.asks_for_erasure):
        count = _DEMONSTRATED_ERASURES
    requests = options.listed_patients(settings.schema.id_column)
    requests += random_patients(inputs.cohort, settings, count, requests)
    trial = common_trial(options, inputs, scenario)
    judged = trial.deletion or options.measures or (settings.method.approximate and not scenario)
    return replace(
        trial,
        settings=settings,
        measures=[harm, forgetting] if judged else [harm],
        requests=requests,
        predict=options.predict,
        leave_site_out=options.leave_site_out,
    )


def _is_demonstration(options: RunOptions, inputs: Inputs) -> bool:
    """Whether nothing was chosen, so that method `paper` is shown beside the default."""
    choices = {"method", "settings", "shards", "sites", "split", "cohort", "scenario"}
    choices |= {"plant", "measures", "predict", "leave_site_out", "json"}
    return (
        inputs.source == GENERATED
        and not options.asks_for_erasure
        and choices.isdisjoint(options.given())
    )


if __name__ == "__main__":
    sys.exit(main())
