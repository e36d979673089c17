"""Running a list of trials. Every comparison and study goes through `run_grid`."""

import sys
import traceback
from collections.abc import Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from pateraser_fl.cli.shell import printable, progress, warn
from pateraser_fl.errors import PatEraserError, UnsupportedError, place_of
from simulations.experiment.jobs import as_finished
from simulations.experiment.records import Record, Records
from simulations.experiment.resume import FinishedTrials
from simulations.experiment.shared_work import sharing
from simulations.experiment.trial import Trial, run_trial
from simulations.options.shared import SERIAL, Workers


def run_grid(
    trials: Sequence[Trial],
    title: str,
    *,
    keep_going: bool = False,
    finished: FinishedTrials | None = None,
    workers: Workers = SERIAL,
) -> Records:
    """A record for each trial. They run seed by seed, so that a busy spell slows every method alike.

    Args:
        title: of the progress bar.
        keep_going: record a trial's failure or refusal instead of raising it.
        finished: records of an earlier call, which are not measured again; new ones are added.
        workers: the processes that run the trials.
    """
    records = dict(finished.found) if finished else {}
    if records:
        print(f"Resuming: {len(records):,} of {len(trials):,} runs are done.", file=sys.stderr)
    waiting = [trial for trial in trials if trial not in records]
    waiting.sort(key=lambda trial: trial.settings.seed)

    reported = set()
    outcomes = as_finished(_Runner(keep_going), waiting, workers)
    with progress(title, len(waiting)) as advance, closing(outcomes):
        for position, outcome in outcomes:
            trial = waiting[position]
            if isinstance(outcome, Exception):
                if not keep_going:
                    raise outcome
                outcome = _failure(trial, outcome)
            record, trace = outcome
            records[trial] = record
            problem = (record["method"], record.error)
            if record.error and problem not in reported:
                reported.add(problem)
                sys.stderr.write(printable(trace))
                warn(
                    [
                        f"Method {record['method']} {record.status}, and the others go on. {record.error}"
                    ]
                )
            if finished:
                finished.save(trial, record)
            advance(1)
    return Records([records[trial] for trial in trials])


class _Runner:
    """Runs trials in one process, and keeps what they share for as long as they have the same patients."""

    def __init__(self, keep_going: bool) -> None:
        self._keep_going = keep_going
        self._patients: Hashable = None
        self._shared: dict[Hashable, Any] = {}

    def __call__(self, trial: Trial) -> tuple[Record, str]:
        patients = (id(trial.cohort), trial.settings.seed)
        if patients != self._patients:
            self._patients = patients
            self._shared = {}
        try:
            with sharing(self._shared):
                return run_trial(trial), ""
        except (Exception, SystemExit) as error:
            if not self._keep_going:
                raise
            return _failure(trial, error)


def _failure(trial: Trial, error: BaseException) -> tuple[Record, str]:
    """The record, and the traceback of an unforeseen error: apart, since it may quote a row."""
    failed = partial(
        Record, trial.labels, status="refused" if isinstance(error, UnsupportedError) else "failed"
    )
    if isinstance(error, PatEraserError):
        return failed(error=str(error)), ""
    return failed(error=f"{place_of(error)}."), "".join(traceback.format_exception(error))
