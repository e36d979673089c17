"""Train a patient-similarity metric across hospitals, erase patients, and check against retraining."""

import argparse
import sys
from collections.abc import Sequence

from pateraser_fl.cli.shell import Parser, console, json_text, run_command, stdout_kept_clean, warn
from pateraser_fl.cli.understood import print_understood
from pateraser_fl.methods import method_name
from pateraser_fl.model_file import save_model
from simulations.inputs import add_input_flags, load_inputs
from simulations.outputs import add_output_flags, check_folder, staged
from simulations.requests import add_erase_flags, asks_for_erasure, listed_patients, random_patients
from simulations.runtimes import RUNTIMES
from simulations.trial import run_trial
from simulations.trial_json import trial_json
from simulations.trial_summary import print_trial

_DEMONSTRATED_ERASURES = 3


def main(argv: Sequence[str] | None = None) -> int:
    parser = Parser(prog="python -m simulations.run", description=__doc__)
    add_input_flags(parser)
    add_erase_flags(parser)
    parser.add_argument("--runtime", choices=RUNTIMES, default=RUNTIMES[0], help="where the clients run")
    add_output_flags(parser)
    return run_command(parser, _run, argv)


def _run(args: argparse.Namespace) -> int:
    check_folder(args.out)
    with stdout_kept_clean():
        inputs = load_inputs(args)
        requests = listed_patients(args, inputs.settings.schema.id_column)
        warn(inputs.reading.warnings)
        count = args.erase_random or 0 if args.data or asks_for_erasure(args) else _DEMONSTRATED_ERASURES
        requests += random_patients(inputs.cohort, inputs.settings, count, requests)
        trial = run_trial(
            inputs.cohort,
            inputs.settings,
            requests,
            batch=args.batch,
            max_queries=args.max_queries,
            runtime=args.runtime,
        )
    results = json_text(trial_json(inputs, trial))
    if args.out is not None:
        with staged(args.out) as folder:
            (folder / "results.json").write_text(results, encoding="utf-8")
            (folder / "settings.toml").write_text(inputs.settings_text(trial.settings), encoding="utf-8")
            if trial.model is not None:
                save_model(folder / "model.npz", trial.model, trial.settings.schema)
        if trial.model is None:
            (args.out / "model.npz").unlink(missing_ok=True)
    if args.json:
        sys.stdout.write(results)
    else:
        if args.data:
            print_understood(inputs.reading, console())
        print_trial(console(), inputs, trial)
    return int(method_name(trial.settings.method) == "exact" and not trial.equals_retrain)


if __name__ == "__main__":
    sys.exit(main())
