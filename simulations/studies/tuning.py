"""`--tune`: each run takes the settings that come nearest to retraining on its own validation patients.

Seeds are tuned apart, because one seed's validation patients are another's test patients.
"""

import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Any

from pateraser_fl import InputError, Method, load_method
from simulations.experiment.records import Record, Records
from simulations.experiment.trial import Trial, forgetting
from simulations.experiment.verdicts import Judgement, verdict_of
from simulations.options.commands import CompareOptions
from simulations.options.inputs import Inputs
from simulations.scenarios.scenario import Scenario
from simulations.studies.comparison import comparison_trials, settings_named

OBJECTIVE = "mean_gap"
USUAL_BUDGET = 8


@dataclass(frozen=True)
class Choice:
    """What tuning chose for one run.

    Attributes:
        method, sweep, seed: the run's labels.
        settings: the values of those that were tuned.
        tried: how many combinations ran.
        objective, untuned: `OBJECTIVE` on the validation patients, with those values and with the defaults.
    """

    method: str
    sweep: Mapping[str, Any]
    seed: int
    settings: Mapping[str, Any]
    tried: int
    objective: float | None
    untuned: float | None


def tune(
    options: CompareOptions,
    inputs: Inputs,
    scenario: Scenario | None,
    trials: Sequence[Trial],
    run: Callable[[list[Trial]], Records],
) -> tuple[list[Trial], list[Choice]]:
    """The comparison's trials with their best settings, and a `Choice` for each that had any to tune.

    Args:
        run: gives the records of the trials on validation patients.
    """
    if inputs.requested.validation or not inputs.requested.test_share:
        raise InputError(
            "--tune reports on test patients; leave out --validation, and keep --test-share above 0."
        )
    validating = replace(inputs, requested=replace(inputs.requested, validation=True))
    twins = comparison_trials(options, validating, scenario)
    grids = [_grid(twin, options) for twin in twins]
    if not any(grids):
        raise InputError("--tune has nothing to choose: no method has a grid with a free setting.")

    budget = options.tune_budget or USUAL_BUDGET
    candidates = [_candidates(twin, grid, budget) for twin, grid in zip(twins, grids, strict=True)]
    tried = [candidate for own in candidates for candidate in own]
    records = dict(zip(tried, run(tried), strict=True))

    tuned = []
    choices = []
    for trial, grid, own in zip(trials, grids, candidates, strict=True):
        if any(records[candidate][OBJECTIVE] is not None for candidate in own):
            best = min(own, key=lambda candidate: _rank(records[candidate]))
            method = best.settings.method
            choice = Choice(
                **trial.labels,
                settings={key: getattr(method, key) for key in grid},
                tried=len(own),
                objective=records[best][OBJECTIVE],
                untuned=records[own[0]][OBJECTIVE],
            )
            choices.append(choice)
            trial = _with_method(trial, method)
        tuned.append(trial)
    return tuned, choices


def _grid(trial: Trial, options: CompareOptions) -> dict[str, Sequence[Any]]:
    """The method's `grid`, without the settings that the user chose or that these requests never use."""
    method = trial.settings.method
    grid = getattr(method, "grid", {})
    if not (isinstance(grid, Mapping) and all(isinstance(v, list | tuple) for v in grid.values())):
        raise InputError(
            f"The grid of method {trial.labels['method']} must map settings to lists of values."
        )
    fixed = {
        item.name
        for item in fields(method)
        if item.name in grid and getattr(method, item.name) != item.default
    }
    fixed.update(
        settings_named([*options.method_settings, *options.sweep], trial.labels["method"]).values()
    )
    if trial.scenario is None and not trial.deletion.sites:
        fixed.add("site_rate")
    if trial.scenario is None and not (trial.requests or trial.deletion.where):
        fixed.add("patient_rate")
    return {key: values for key, values in grid.items() if key not in fixed}


def _candidates(trial: Trial, grid: Mapping[str, Sequence[Any]], budget: int) -> list[Trial]:
    """The method as it is, then points of the grid in an order that the seed draws."""
    if not grid:
        return []
    points = list(product(*grid.values()))
    random.Random(trial.settings.seed).shuffle(points)
    methods = [trial.settings.method]
    for values in points:
        method = load_method(methods[0], dict(zip(grid, values, strict=True)))
        if len(methods) < budget and method not in methods:
            methods.append(method)
    measuring = replace(trial, measures=[forgetting], own_measures={}, retrainings=0)
    return [_with_method(measuring, method) for method in methods]


def _with_method(trial: Trial, method: Method) -> Trial:
    return replace(trial, settings=replace(trial.settings, method=method))


def _rank(record: Record) -> tuple[bool, float]:
    """Lower is better. Settings that harm the model come after all others, and failed ones last."""
    if record[OBJECTIVE] is None:
        return True, math.inf
    return verdict_of(Records([record])) is Judgement.HARMED, record[OBJECTIVE]
