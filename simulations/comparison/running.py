"""Carrying out a plan: the same splits and requests for every method."""

import sys
import traceback
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pateraser_fl.cli.shell import printable, progress, warn
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import PatEraserError, place_of
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.exact import Exact
from pateraser_fl.methods import require
from pateraser_fl.settings import Settings
from pateraser_fl.storage.stores import HELD_OUT
from simulations.attacks.headline import audit_headline
from simulations.comparison.formats import counted
from simulations.comparison.outcome import Measures, Outcome, trial_outcome
from simulations.comparison.plan import Plan, Run, plan_runs
from simulations.comparison.results import Comparison
from simulations.comparison.resume import FinishedRuns
from simulations.inputs import Inputs
from simulations.requests import random_patients
from simulations.scenarios.engine import check_scenario, run_scenario
from simulations.scenarios.scenario import Scenario
from simulations.trial import Trial, run_trial


def compare(inputs: Inputs, plan: Plan, keep_in: Path | None = None) -> Comparison:
    """Do every run of the plan. Bad input is refused before the first; a run that fails is recorded as such.

    Args:
        keep_in: a folder that keeps each finished run, for a later call to take instead of repeating it.
    """
    runs = plan_runs(plan, inputs)
    requests = _requests(inputs.cohort, runs, plan)
    finished = None if keep_in is None else FinishedRuns(keep_in, inputs.cohort, plan, runs)
    outcomes = {run: outcome for run in runs if finished and (outcome := finished.load(run))}
    if resumed := len(outcomes):
        print(f"Resuming: {resumed:,} of {counted(len(runs), 'run')} are done.", file=sys.stderr)
    waiting = sorted((run for run in runs if run not in outcomes), key=lambda run: run.settings.seed)
    reported: set[tuple[str, str]] = set()
    with progress("Comparing", len(waiting)) as advance:
        for run in waiting:
            try:
                outcomes[run] = _measure(run.dealt(inputs.cohort), run, requests[run], plan)
            except (Exception, SystemExit) as error:
                outcomes[run] = Outcome(error=_report(run, error, reported))
            if finished is not None:
                finished.save(run, outcomes[run])
            advance(1)
    return Comparison.of({run: outcomes[run] for run in runs}, resumed)


def _measure(cohort: Cohort, run: Run, requests: Sequence[PatientRef], plan: Plan) -> Outcome:
    if run.scenario is None:
        trial, more = _erase(cohort, run, requests, plan.max_queries)
    else:
        trial, more = _play(run.scenario, cohort, run.settings, plan.max_queries)
    if plan.audit:
        batch = run.batch if run.scenario is None else run.scenario.policy.batch or 1
        figures = audit_headline(cohort, run.settings, batch=batch)
        more |= {f"audit_{key}": value for key, value in figures.items()}
    return trial_outcome(trial, more)


def _erase(
    cohort: Cohort, run: Run, requests: Sequence[PatientRef], max_queries: int | None
) -> tuple[Trial, Measures]:
    """Erasure gets one core, as retraining does. If no training patient is erased, there is no verdict."""
    if requests:
        require(run.settings.method, "erase")
    trial = run_trial(
        cohort, run.settings, requests, batch=run.batch, score_before=True, max_queries=max_queries, workers=1
    )
    untested = trial.equals_retrain and not any(one.contacted for one in trial.erasures)
    verdicts = ("equals_retrain", "equals_retrain_given_partition", "distance_to_retrain")
    vacuous = verdicts if untested or not requests else ()
    return trial, {"requests": len(requests), **dict.fromkeys(vacuous)}


def _play(
    scenario: Scenario, cohort: Cohort, settings: Settings, max_queries: int | None
) -> tuple[Trial, Measures]:
    played = run_scenario(scenario, cohort, settings, max_queries=max_queries, detailed=False, workers=1)
    tally = played.tally
    return played.trial, {
        "requests": tally.filed,
        "requests_on_time": tally.on_time,
        "requests_late": tally.late,
        "requests_pending": tally.pending,
        "median_days": tally.median_days,
        "longest_days": tally.longest_days,
    }


def _requests(whole: Cohort, runs: Sequence[Run], plan: Plan) -> dict[Run, list[PatientRef]]:
    """Whom each run erases. That depends on its split alone, and fewer requests are the first of more.

    A scenario brings its own requests, and is only checked against each split.
    """
    splits: dict[object, list[Run]] = {}
    for run in runs:
        splits.setdefault((run.settings.seed, run.split, run.settings.test_share), []).append(run)
    requests: dict[Run, list[PatientRef]] = {run: [] for run in runs}
    for alike in splits.values():
        cohort, settings = alike[0].dealt(whole), replace(alike[0].settings, method=Exact())
        if plan.scenario is not None:
            check_scenario(plan.scenario, cohort, settings)
            continue
        present = _present(cohort, settings, plan.listed)
        chosen = random_patients(cohort, settings, max(run.erased for run in alike), list(plan.listed))
        requests |= {run: present + chosen[: run.erased] for run in alike}
    return requests


def _present(cohort: Cohort, settings: Settings, listed: Sequence[PatientRef]) -> list[PatientRef]:
    """Refuse a wrong id, and leave out the test patients if the run validates and so never holds them."""
    if not listed:
        return []
    federation = Federation.create(cohort, replace(settings, validation=False))
    federation.locate(*listed, distinct=True)
    if not settings.validation:
        return list(listed)
    return [one for one in listed if all(HELD_OUT not in slots for slots in federation.locate(one).values())]


def _report(run: Run, error: BaseException, reported: set[tuple[str, str]]) -> str:
    """Tell of a new failure at once. The reason that is returned leaves out text that may quote a row."""
    ours = isinstance(error, PatEraserError)
    reason = str(error) if ours else f"{place_of(error)}."
    if (run.method, reason) not in reported:
        reported.add((run.method, reason))
        if not ours:
            sys.stderr.write(printable("".join(traceback.format_exception(error))))
        warn([f"Method {run.method} failed, and the others go on. {reason}"])
    return reason
