"""The trials of a comparison: each method, at each combination of the swept values, with each seed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import product
from typing import Any, NamedTuple

from pateraser_fl import Cohort, Federation, Method, Settings
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.methods.registry import load_method, method_class, method_name, method_options
from pateraser_fl.storage.stores import HELD_OUT
from simulations.cohorts.splits import Split
from simulations.cohorts.untrained import Untrained
from simulations.experiment.request_list import Deletion, RequestTimeline
from simulations.experiment.trial import (
    Trial,
    costs,
    exactness,
    forgetting,
    privacy,
    requests,
    scores,
)
from simulations.options.commands import CompareOptions
from simulations.options.inputs import Inputs, random_patients
from simulations.options.shared import ErasureOptions
from simulations.scenarios.scenario import Scenario
from simulations.scenarios.timeline import check_scenario

_USUAL_ERASURES = 10
"""Where none are asked for: enough for a mean cost of a round."""


class _Values(NamedTuple):
    """The values that a sweep may have."""

    read: Callable[[str], Any]
    described: str
    allows: Callable[[Any], bool]


_COUNT = _Values(int, "a whole number from 1 up", lambda count: count >= 1)
_SHARE = _Values(float, "a share above 0 and below 1", lambda share: 0 < share < 1)
_SWEEPS = {
    "shards": _COUNT,
    "erased": _Values(int, "a whole number from 0 up", lambda count: count >= 0),
    "batch": _COUNT,
    "train_share": _SHARE,
    "test_share": _SHARE,
    "sites": _COUNT,
    "split": _Values(str, "a rule for --split", bool),
}
"""What can be swept besides a method's settings."""


def common_trial(
    options: ErasureOptions,
    inputs: Inputs,
    scenario: Scenario | None,
) -> Trial:
    """The trial of the flags that a run and a comparison share. It has no listed patients or measures yet."""
    assert inputs.as_read is not None
    return Trial(
        labels={},
        cohort=inputs.as_read,
        settings=inputs.requested,
        split=inputs.split,
        batch=options.batch or 1,
        scenario=scenario,
        max_queries=options.max_queries,
        deletion=Deletion(options.erase_where, options.withdraw, options.plant),
        own_measures=options.measures,
    )


def comparison_trials(
    options: CompareOptions,
    inputs: Inputs,
    scenario: Scenario | None,
) -> list[Trial]:
    """Every trial, labelled by `method`, `sweep` and `seed`. Whatever is wrong is refused here."""
    if {"train_share", "test_share"} <= options.sweep.keys():
        raise InputError("Two sweeps vary the same setting; give all its values in one.")
    if options.sweep.keys() & {"seed", "method"}:
        raise InputError("Seeds and methods are not swept; use --seeds N and --methods A,B.")
    if scenario is not None and "erased" in options.sweep:
        raise InputError(
            "A scenario has its own requests, so erased cannot be swept; edit its events."
        )

    measures = [scores, costs, exactness, forgetting, requests]
    if options.audit:
        measures.append(privacy)
    settings = inputs.requested
    shared = replace(common_trial(options, inputs, scenario), retrainings=options.retrainings)
    trials = []
    for name, method, point in _variants(options, settings, scenario):
        trial = _swept(shared, point)
        for seed in range(settings.seed, settings.seed + options.seeds):
            labels = {"method": name, "sweep": point, "seed": seed}
            own = replace(trial.settings, method=method, seed=seed)
            trials.append(replace(trial, labels=labels, settings=own, measures=measures))
    return _with_requests(trials, options)


def named_settings(options: CompareOptions, name: str) -> list[str]:
    """The settings that `--set` or a sweep names for the method of that name, or for every method."""
    keys = [key.rpartition(".") for key in (*options.method_settings, *options.sweep)]
    return [setting.replace("-", "_") for method, _, setting in keys if method in ("", name)]


def plain_value(value: Any) -> Any:
    """A setting's value as JSON can hold it."""
    if value is None:
        return "none"
    return value if isinstance(value, int | float) else str(value)


def _variants(
    options: CompareOptions,
    settings: Settings,
    scenario: Scenario | None,
) -> Iterator[tuple[str, Method, dict[str, Any]]]:
    """Each method with its name, at each combination of the swept values that apply to it."""
    classes = {
        name: method_class(given) if isinstance(given, str) else type(given)
        for name, given in options.methods.items()
    }
    known = {
        name: [item.name for item in fields(kind) if item.init] for name, kind in classes.items()
    }
    # METHOD.KEY outranks KEY.
    set_keys = sorted(options.method_settings, key=lambda key: "." in key)
    swept_keys = [key for key in options.sweep if key not in _SWEEPS]
    for key in set_keys:
        _check_key(key, known)
    for key in swept_keys:
        _check_key(key, known, also=list(_SWEEPS))

    for name, given in options.methods.items():
        fixed = _saved_settings(given, settings, scenario) if isinstance(given, str) else {}
        for key, setting in _settings_named(set_keys, name, known).items():
            fixed[setting] = options.method_settings[key]
        swept = _settings_named(swept_keys, name, known)
        keys = [key for key in options.sweep if key in _SWEEPS or key in swept]
        if classes[name].pools_sites and "shards" in keys:
            keys.remove("shards")
        seen = []
        for values in product(*(options.sweep[key] for key in keys)):
            chosen = dict(zip(keys, values, strict=True))
            varied = {setting: chosen[key] for key, setting in swept.items()}
            method = load_method(given, fixed | varied)
            point = {
                key: plain_value(getattr(method, swept[key])) if key in swept else _read(key, value)
                for key, value in chosen.items()
            }
            if point not in seen:
                seen.append(point)
                yield name, method, point


def _saved_settings(
    name: str,
    settings: Settings,
    scenario: Scenario | None,
) -> dict[str, Any]:
    """The settings that a settings file or the scenario gives the method of that name."""
    saved = method_options(settings.method) if name == method_name(settings.method) else {}
    table = scenario.table.get("settings", {}) if scenario else {}
    if table.get("method", "exact") == name:
        return {**saved, **table.get("set", {})}
    return dict(saved)


def _settings_named(
    keys: Sequence[str],
    name: str,
    known: Mapping[str, Sequence[str]],
) -> dict[str, str]:
    """The setting of method `name` for each `KEY` or `METHOD.KEY` that names one."""
    named = {}
    for key in keys:
        method, _, setting = key.rpartition(".")
        setting = setting.replace("-", "_")
        if method in ("", name) and setting in known[name]:
            named[key] = setting
    return named


def _check_key(
    key: str,
    known: Mapping[str, Sequence[str]],
    also: Sequence[str] = (),
) -> None:
    if any(_settings_named([key], name, known) for name in known):
        return
    method, _, own = key.rpartition(".")
    if not method:
        every = [
            *also,
            *(setting for settings in known.values() for setting in settings),
        ]
        raise InputError(
            f"None of the compared methods has a setting {own!r}; {suggest(own, every)}"
        )
    if method not in known:
        raise InputError(f"{key!r} is for a method that is not compared; {suggest(method, known)}")
    raise InputError(f"Method {method} has no setting {own!r}; {suggest(own, known[method])}")


def _read(key: str, text: str) -> Any:
    values = _SWEEPS[key]
    with suppress(ValueError):
        value = values.read(text)
        if values.allows(value):
            return value
    raise InputError(f"Each value of {key} must be {values.described}, got {text!r}.")


def _swept(trial: Trial, point: Mapping[str, Any]) -> Trial:
    """The trial with the swept values of `_SWEEPS`, except `erased`."""
    settings = trial.settings
    split = trial.split
    scenario = trial.scenario
    if "shards" in point:
        settings = replace(settings, shards={}, shards_per_site=point["shards"])
    if "train_share" in point or "test_share" in point:
        share = point.get("test_share") or round(1 - point["train_share"], 12)
        settings = replace(settings, test_share=share)
    if "sites" in point or "split" in point:
        if split is None:
            raise InputError("Only simulated sites can be swept; add --sites N.")
        sites = point.get("sites", split.sites)
        rule = point.get("split", str(split))
        split = Split.parse(sites, rule)
        settings = replace(settings, shards={})
    if "batch" in point and scenario is not None:
        scenario = replace(scenario, policy=replace(scenario.policy, batch=point["batch"]))
    batch = point.get("batch", trial.batch)
    return replace(
        trial,
        settings=settings,
        split=split,
        scenario=scenario,
        batch=batch,
    )


def _with_requests(trials: Sequence[Trial], options: CompareOptions) -> list[Trial]:
    """Give each trial its patients. They depend on its split alone, and fewer are the first of more.

    A scenario brings its own requests, and is only checked against each split.
    """
    listed = options.listed_patients(trials[0].settings.schema.id_column)
    usual = (options.erase_random or 0) if options.asks_for_erasure else _USUAL_ERASURES
    counts = {trial: trial.labels["sweep"].get("erased", usual) for trial in trials}
    splits: dict[object, list[Trial]] = {}
    for trial in trials:
        split = (
            trial.settings.seed,
            trial.split,
            trial.settings.test_share,
        )
        splits.setdefault(split, []).append(trial)

    patients: dict[Trial, list[PatientRef]] = {}
    for alike in splits.values():
        first = alike[0]
        cohort = first.dealt_cohort()
        settings = replace(first.settings, method=Untrained())
        if first.scenario is not None:
            check_scenario(first.scenario, cohort, settings)
            continue
        present = _present(cohort, settings, listed)
        chosen = random_patients(
            cohort,
            settings,
            max(counts.values()),
            listed,
        )
        for trial in alike:
            patients[trial] = present + chosen[: counts[trial]]
        # The fewest may leave nothing to plant in, and the most nobody to train on.
        for count in {min(counts.values()), len(chosen)}:
            try:
                RequestTimeline(cohort, settings, present + chosen[:count], deletion=first.deletion)
            except InputError as error:
                swept = f"With erased={count}: " if "erased" in options.sweep else ""
                raise InputError(f"{swept}{error}") from None
    return [replace(trial, requests=patients.get(trial, ())) for trial in trials]


def _present(
    cohort: Cohort,
    settings: Settings,
    listed: Sequence[PatientRef],
) -> list[PatientRef]:
    """Refuse a wrong id, and leave out the test patients if the trial validates and so never holds them."""
    if not listed:
        return []
    federation = Federation.create(cohort, replace(settings, validation=False))
    federation.locate(*listed, distinct=True)
    if not settings.validation:
        return list(listed)
    return [
        one
        for one in listed
        if all(HELD_OUT not in slots for slots in federation.locate(one).values())
    ]
