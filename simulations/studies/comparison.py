"""The trials of a comparison: each method, at each combination of the swept values, with each seed."""

from argparse import ArgumentTypeError
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from itertools import chain, product
from typing import Any

from pateraser_fl import Cohort, Federation, Method, Settings
from pateraser_fl.cli.shell import at_least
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
    harm,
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


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise ArgumentTypeError(f"must be a share above 0 and below 1, got {text!r}")


_SWEEPS: dict[str, Callable[[str], Any]] = {
    "shards": at_least(1),
    "erased": at_least(0),
    "batch": at_least(1),
    "train_share": _share,
    "test_share": _share,
    "sites": at_least(1),
    "split": str,
}
"""What can be swept besides a method's settings."""


def common_trial(options: ErasureOptions, inputs: Inputs, scenario: Scenario | None) -> Trial:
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
        horizon=options.horizon,
    )


def comparison_trials(
    options: CompareOptions, inputs: Inputs, scenario: Scenario | None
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
    if not inputs.settings.schema.shape:  # pixels make no subgroups
        measures.append(harm)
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


def settings_named(keys: Iterable[str], name: str) -> dict[str, str]:
    """The setting that each `KEY`, or `METHOD.KEY` for the method of that name, stands for."""
    parts = {key: key.rpartition(".") for key in keys}
    return {key: own.replace("-", "_") for key, (to, _, own) in parts.items() if to in ("", name)}


def plain_value(value: Any) -> Any:
    """A setting's value as JSON can hold it."""
    if value is None:
        return "none"
    return value if isinstance(value, int | float) else str(value)


def _variants(
    options: CompareOptions, settings: Settings, scenario: Scenario | None
) -> Iterator[tuple[str, Method, dict[str, Any]]]:
    """Each method with its name, at each combination of the swept values that apply to it."""
    methods = options.methods_for(settings.schema)
    classes = {
        name: method_class(given) if isinstance(given, str) else type(given)
        for name, given in methods.items()
    }
    known = {
        name: [item.name for item in fields(kind) if item.init] for name, kind in classes.items()
    }
    # METHOD.KEY outranks KEY.
    set_keys = sorted(options.method_settings, key=lambda key: "." in key)
    swept_keys = [key for key in options.sweep if key not in _SWEEPS]
    applying = {
        name: {
            key: setting
            for key, setting in settings_named(set_keys + swept_keys, name).items()
            if setting in known[name]
        }
        for name in known
    }
    for key in set_keys + swept_keys:
        if not any(key in own for own in applying.values()):
            raise _unknown_setting(key, known, _SWEEPS if key in swept_keys else ())

    for name, given in methods.items():
        own = applying[name]
        fixed = _saved_settings(given, settings, scenario) if isinstance(given, str) else {}
        fixed |= {own[key]: options.method_settings[key] for key in set_keys if key in own}
        keys = [key for key in options.sweep if key in _SWEEPS or key in own]
        if classes[name].pools_sites and "shards" in keys:
            keys.remove("shards")
        seen = []
        for values in product(*(options.sweep[key] for key in keys)):
            chosen = dict(zip(keys, values, strict=True))
            varied = {own[key]: chosen[key] for key in swept_keys if key in own}
            method = load_method(given, fixed | varied)
            point = {
                key: _read(key, value) if key in _SWEEPS else plain_value(getattr(method, own[key]))
                for key, value in chosen.items()
            }
            if point not in seen:
                seen.append(point)
                yield name, method, point


def _saved_settings(name: str, settings: Settings, scenario: Scenario | None) -> dict[str, Any]:
    """The settings that a settings file or the scenario gives the method of that name."""
    saved = dict(method_options(settings.method)) if name == method_name(settings.method) else {}
    table = scenario.table.get("settings", {}) if scenario else {}
    if table.get("method", "exact") == name:
        saved |= table.get("set", {})
    return saved


def _unknown_setting(key: str, known: Mapping[str, list[str]], also: Iterable[str]) -> InputError:
    method, _, own = key.rpartition(".")
    if not method:
        hint = suggest(own, chain(also, *known.values()))
        return InputError(f"None of the compared methods has a setting {own!r}; {hint}")
    if method not in known:
        return InputError(f"{key!r} is for a method that is not compared; {suggest(method, known)}")
    return InputError(f"Method {method} has no setting {own!r}; {suggest(own, known[method])}")


def _read(key: str, text: str) -> Any:
    try:
        return _SWEEPS[key](text)
    except ArgumentTypeError as error:
        raise InputError(f"Each value of {key} {error}.") from None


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
        split = Split.parse(point.get("sites", split.sites), point.get("split", str(split)))
        settings = replace(settings, shards={})
    if "batch" in point and scenario is not None:
        scenario = replace(scenario, policy=replace(scenario.policy, batch=point["batch"]))
    batch = point.get("batch", trial.batch)
    return replace(trial, settings=settings, split=split, scenario=scenario, batch=batch)


def _with_requests(trials: Sequence[Trial], options: CompareOptions) -> list[Trial]:
    """Give each trial its patients. They depend on its split alone, and fewer are the first of more.

    A scenario brings its own requests, and is only checked against each split.
    """
    listed = options.listed_patients(trials[0].settings.schema.id_column)
    usual = (options.erase_random or 0) if options.asks_for_erasure else _USUAL_ERASURES
    counts = {trial: trial.labels["sweep"].get("erased", usual) for trial in trials}
    splits: dict[object, list[Trial]] = {}
    for trial in trials:
        split = (trial.settings.seed, trial.split, trial.settings.test_share)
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
        chosen = random_patients(cohort, settings, max(counts.values()), listed)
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


def _present(cohort: Cohort, settings: Settings, listed: Sequence[PatientRef]) -> list[PatientRef]:
    """Refuse a wrong id, and leave out the test patients if the trial validates and so never holds them."""
    if not listed:
        return []
    federation = Federation.create(cohort, replace(settings, validation=False))
    federation.locate(*listed, distinct=True)
    if not settings.validation:
        return list(listed)
    return [one for one in listed if HELD_OUT not in chain(*federation.locate(one).values())]
