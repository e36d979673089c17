"""`compare` and `audit`, which `simulations.experiment` exports and the commands of those names call."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from pateraser_fl import InputError, TrainingError
from pateraser_fl.cli.csv_text import tidy_csv
from pateraser_fl.cli.shell import json_text, warn
from pateraser_fl.cli.understood import understood_json
from pateraser_fl.data.images import array_cohort
from simulations.attacks.suite import run_audit
from simulations.experiment.grid import run_grid
from simulations.experiment.records import Models, Records
from simulations.experiment.resume import FinishedTrials
from simulations.experiment.trial import Trial, run_trial
from simulations.options.commands import AuditOptions, CompareOptions
from simulations.options.inputs import Inputs, load_inputs
from simulations.report.audit.output import AuditResult
from simulations.report.comparison.document import comparison_report
from simulations.report.comparison.plots import PLOT_FILES
from simulations.report.document import Report
from simulations.report.render import notebook_html, plain_text, write_report
from simulations.report.reproduce import repeated_verdict, reproducing_call, versions
from simulations.scenarios.inputs import load_scenario_inputs
from simulations.studies.comparison import comparison_trials
from simulations.studies.entries import Entries
from simulations.studies.experiment_file import FILE_NAME, Experiment, open_experiment
from simulations.studies.tuning import Choice, tune


def compare(
    data: Any = None, y: Any = None, *, experiment: str | Path | None = None, **keywords: Any
) -> "Comparison":
    """Compare unlearning methods on the same splits and erasure requests.

    Args:
        data, y: a DataFrame, files or a `Cohort`; or arrays, as `X, y` or `(X, y)`, which are read by
            `array_cohort`. None for `dataset`, or for synthetic hospitals.
        experiment: an experiment.toml to repeat. Give beside it only what it withholds, and where to work.
        **keywords: the flags of `python -m simulations.compare`, such as `label`, `seeds`, `erase_random`,
            `set={"paper.steps": 50}`, `withdraw`, `plant`, `jobs` and `out`. `methods` lists names and
            `Method` objects, or maps the names that tables show to those. `measures` does the same for
            functions of the original, the unlearned and the retrained model.

    Raises:
        InputError: for bad input, before any training. A run that fails is recorded, and the others go on.

    Example:
        >>> result = compare(dataset="breast-cancer", methods=["exact", "ignore"], seeds=1)
        >>> result.runs["equals_retrain"].tolist()
        [True, False]
    """
    keywords = {"data": _data(data, y), **keywords}
    options = CompareOptions.from_keywords(**keywords)
    command = reproducing_call("compare", {"experiment": experiment, **keywords})
    return run_comparison(*open_experiment(experiment, options, keywords), command)


def _data(data: Any, y: Any) -> Any:
    """The option `data`, in which arrays are a `Cohort`."""
    match data:
        case _ if y is not None:
            return array_cohort(data, y)
        case [rows, labels] if not isinstance(rows, str | PathLike):
            return array_cohort(rows, labels)
    return data


def run_comparison(
    given: CompareOptions, repeated: Experiment | None, command: str
) -> "Comparison":
    """`compare` with ready options.

    Args:
        repeated: the experiment whose data and models it should have.
        command: what its page gives for repeating it.
    """
    scenario, options, inputs = load_scenario_inputs(given)
    if repeated:
        repeated.check_data(inputs)
    trials = comparison_trials(options, inputs, scenario)
    inputs = inputs.with_cautions(*(trial.settings.method for trial in trials))
    warn(inputs.reading.findings)

    def run(title: str, some: list[Trial]) -> tuple[Records, int]:
        """Their records, and how many of them the folder already held."""
        finished = FinishedTrials(options.out / "runs", some) if options.out else None
        records = run_grid(some, title, keep_going=True, finished=finished, workers=options.workers)
        return records, len(finished.found) if finished else 0

    choices: list[Choice] = []
    if options.tune:
        trials, choices = tune(
            options, inputs, scenario, trials, lambda some: run("Tuning", some)[0]
        )
    records, resumed = run("Comparing", trials)

    entries = Entries(trials, records)
    experiment = Experiment.of(given, inputs, entries, choices, versions())
    result = Comparison(
        inputs, entries, command, options.jobs, resumed, experiment, choices, repeated
    )
    if options.out:
        result.write(options.out)
    return result


@dataclass(eq=False, repr=False)
class Comparison:
    """What `compare` returns. It shows its tables when it is printed, or displayed in a notebook."""

    inputs: Inputs
    _entries: Entries
    _command: str
    _jobs: int
    _resumed: int
    _experiment: Experiment
    _choices: list[Choice]
    _repeated: Experiment | None

    @property
    def differences(self) -> list[str] | None:
        """The lines whose models are not those of the repeated experiment. None if none was checked."""
        return self._repeated.differences(self._entries) if self._repeated else None

    @cached_property
    def runs(self) -> pd.DataFrame:
        """A row for each method, point of the sweeps and seed, with its measures: results.csv."""
        return pd.DataFrame(self._entries.run_rows())

    @cached_property
    def summary(self) -> pd.DataFrame:
        """A row for each measure of a method and point, with its mean and 95% interval: summary.csv."""
        return pd.DataFrame(self._entries.summary_rows())

    @cached_property
    def report(self) -> Report:
        """The verdict, tables and plots, which `simulations.report.render` shows."""
        report = comparison_report(
            self._entries, self.inputs, self._command, self._jobs, self._choices
        )
        if self._repeated and self.differences is not None and report.verdict:
            verdict = repeated_verdict(report.verdict, self.differences, self._repeated.versions)
            report = replace(report, verdict=verdict)
        return report

    def models(self, method: str | None = None, seed: int | None = None, **sweep: Any) -> Models:
        """The `original`, `unlearned` and `retrained` model of the one run that the arguments leave.

        A run that was resumed from a folder is trained again.

        Args:
            method: the name that tables show.
            seed: by default the first.
            **sweep: the run's swept values.
        """
        if seed is None:
            seed = self._entries.seeds[0]
        found = [
            (trial, record)
            for trial, record in zip(self._entries.trials, self._entries.records, strict=True)
            if method in (None, record["method"])
            and seed == record["seed"]
            and sweep.items() <= record["sweep"].items()
        ]
        if len(found) != 1:
            raise InputError(
                f"{len(found)} runs match; name one by its method, seed and swept values."
            )
        trial, record = found[0]
        if record.error is not None:
            raise TrainingError(f"That run failed. {record.error}")
        again = record if record.models else run_trial(trial)
        if again.models is None or again["model_sha256"] != record["model_sha256"]:
            raise TrainingError(
                "That resumed run now gives another model; compare again without `out`."
            )
        return again.models

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        inputs = self.inputs
        entries = self._entries
        trial = entries.trials[0]
        return {
            "source": inputs.source,
            "synthetic": inputs.synthetic,
            "rows": inputs.reading.rows_read,
            "methods": entries.methods,
            "seeds": entries.seeds,
            "sweeps": entries.keys,
            "validation": inputs.settings.validation,
            "scenario": trial.scenario and trial.scenario.title,
            "plant": trial.deletion.plant,
            "jobs": self._jobs,
            "resumed_runs": self._resumed,
            "tuning": [asdict(choice) for choice in self._choices],
            "differences": self.differences,
            "results": [entry.json() for entry in entries.entries],
            "warnings": list(inputs.reading.warnings),
            "understood": understood_json(inputs.reading),
        }

    def write(self, folder: str | Path) -> None:
        """Write the files of `--out`, and remove the plots of an earlier comparison that are not redrawn."""
        results = {
            FILE_NAME: self._experiment.text(Path(folder)),
            "results.json": json_text(self.json()),
            "results.csv": tidy_csv(self._entries.run_rows()),
            "summary.csv": tidy_csv(self._entries.summary_rows()),
        }
        write_report(Path(folder), self.report, results, PLOT_FILES)

    def __repr__(self) -> str:
        return plain_text(self.report)

    def _repr_html_(self) -> str:
        return notebook_html(self.report)


def audit(data: Any = None, y: Any = None, **keywords: Any) -> AuditResult:
    """Measure what a method's erasure removes from a model, what it reveals, and what the defences cost.

    The keywords are the flags of `python -m simulations.audit`. `data` and `y` are as for `compare`, and
    `method` is a name or a `Method` object. `attacks` lists reconstruction attacks of your own, as
    functions or `module:function`.
    """
    keywords = {"data": _data(data, y), **keywords}
    return run_audit_options(
        AuditOptions.from_keywords(**keywords), reproducing_call("audit", keywords)
    )


def run_audit_options(options: AuditOptions, command: str) -> AuditResult:
    """`audit` with ready options. `command` is what its page gives for repeating it."""
    inputs = load_inputs(options).with_cautions()
    warn(inputs.reading.findings)
    result = AuditResult(inputs, run_audit(inputs, options), command)
    if options.out is not None:
        result.write(options.out)
    return result
