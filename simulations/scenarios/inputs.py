"""A scenario's `[data]`, `[settings]` and `[cohort]` tables, as defaults for the options not given."""

from dataclasses import fields, replace
from typing import Any, TypeVar

from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.options import converted
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.findings import raise_stops
from pateraser_fl.methods.registry import method_options, without_retired
from pateraser_fl.validation import key_error, validate
from simulations.baselines.anchored import Anchored
from simulations.cohorts.datasets import GENERATED
from simulations.options.commands import RunOptions
from simulations.options.inputs import Inputs, load_inputs
from simulations.options.shared import ErasureOptions
from simulations.scenarios.scenario import Scenario
from simulations.scenarios.scenario_file import blaming, load_scenario
from simulations.scenarios.timeline import check_scenario

_Options = TypeVar("_Options", bound=ErasureOptions)


def load_scenario_inputs(options: _Options) -> tuple[Scenario | None, _Options, Inputs]:
    """The scenario that the options name, if any, the options with its defaults, and the inputs."""
    if options.scenario is None:
        inputs = load_inputs(options)
        if options.data is not None and (options.erase or options.erase_file):
            raise_stops(inputs.reading.row_number_stops())
        return None, options, inputs
    batch = {"batch": options.batch} if options.batch is not None else {}
    scenario = load_scenario(options.scenario, {**batch, **options.policy})
    with blaming(scenario.name):
        scenario, warnings = _without_retired_settings(scenario)
        defaults = _data_defaults(scenario, options) | _settings_defaults(scenario, options)
        recipe = _table(scenario, "cohort")
    given = options.given()
    if "set" in defaults:
        given["set"] = defaults["set"] | given.get("set", {})
    options = replace(options, **defaults | given)
    inputs = load_inputs(options, recipe)
    if options.data is not None and any(event.ids for event in scenario.events):
        raise_stops(inputs.reading.row_number_stops())
    check_scenario(scenario, inputs.cohort, inputs.settings)
    return scenario, options, inputs.with_warnings(*warnings)


def _without_retired_settings(scenario: Scenario) -> tuple[Scenario, list[str]]:
    """A file from when `exact` had anchors, as it runs today, with a warning for what that changes."""
    table = _read_table(scenario, "settings")
    method = table.get("method", "exact")
    given = {key.replace("-", "_"): value for key, value in table.get("set", {}).items()}
    if not given:
        return scenario, []
    kept = without_retired(method, given)
    warnings = []
    if method == "exact" and str(given.get("anchors_per_class")).lower() != "none":
        warnings.append(
            "Method exact has no anchors, so the scenario's method is anchored, which has no mask.",
        )
        method = "anchored"
        known = method_options(Anchored())
        kept = {key: given[key] for key in given if key in known}
    dropped = [key for key in given if key not in kept]
    if dropped:
        warnings.append(
            f"Method {method} has no {', '.join(dropped)}, so the scenario runs without."
        )
    if not warnings:
        return scenario, []
    settings = {
        **scenario.table["settings"],
        "method": method,
        "set": kept,
    }
    return replace(scenario, table={**scenario.table, "settings": settings}), warnings


def _table(scenario: Scenario, name: str) -> dict[str, Any]:
    return validate(
        dict[str, Any],
        scenario.table.get(name, {}),
        name,
    )


def _read_table(scenario: Scenario, name: str) -> dict[str, Any]:
    """The options that the table sets. Its key `files` is the option `data`."""
    known = {
        option.name: option for option in fields(RunOptions) if option.metadata.get("table") == name
    }
    if name == "data":
        known["files"] = known.pop("data")
    table = _table(scenario, name)
    # Unlike a flag's text, a text in a file is one item, commas and all.
    lists = [key for key, option in known.items() if "gather" in option.metadata]
    for key in lists:
        if isinstance(table.get(key), str):
            table = table | {key: [table[key]]}
    return converted(table, known, "key", f"{name}.")


def _data_defaults(scenario: Scenario, options: ErasureOptions) -> dict[str, Any]:
    table = _read_table(scenario, "data")
    for first, second in (("files", "dataset"), ("site", "sites"), ("site", "split")):
        if {first, second} <= scenario.table.get("data", {}).keys():
            raise key_error(f"data.{second}", f"cannot stand beside {first!r}; keep one of them.")
    is_generated = "data" not in table and table.get("dataset", GENERATED) == GENERATED
    if "cohort" in scenario.table and not is_generated:
        key = "data.files" if "data" in table else "data.dataset"
        raise key_error(key, "cannot stand beside [cohort]; keep one.")
    if "data" in table:
        table["data"] = tuple(scenario.folder / path for path in table["data"])

    # A flag also overrules the keys that would contradict it.
    overruled = set()
    if options.data is not None or options.dataset:
        overruled |= {"data", "dataset"}
    if options.dataset:
        overruled |= {option.name for option in fields(DataOptions)} - {"range"}
    if options.sites is not None or options.split is not None:
        overruled.add("site")
    if options.site is not None or options.settings is not None:
        overruled |= {"sites", "split"}
    if (options.split or "").startswith("sizes"):
        overruled.add("sites")
    return {name: value for name, value in table.items() if name not in overruled}


def _settings_defaults(scenario: Scenario, options: ErasureOptions) -> dict[str, Any]:
    table = _read_table(scenario, "settings")
    if not 0 <= table.get("test_share", 0) < 1:
        raise key_error(
            "settings.test_share", f"must be at least 0 and below 1, got {table['test_share']}."
        )
    # Saved settings are those of a whole run, whatever its scenario said.
    if options.settings is not None:
        return {name: value for name, value in table.items() if name == "max_queries"}
    method = table.get("method", "exact")
    if isinstance(options, MethodOptions) and options.method in (None, method):
        return table
    table.pop("method", None)
    table.pop("set", None)
    return table
