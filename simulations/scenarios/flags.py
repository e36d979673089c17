"""The flags that choose a scenario, and how its tables stand in for the flags that were not given."""

import argparse
from typing import Any

from rich.console import Console

from pateraser_fl.cli.settings_flags import key_value
from pateraser_fl.errors import InputError
from simulations.comparison.tables import TextTable
from simulations.inputs import Inputs, load_inputs
from simulations.scenarios.engine import check_scenario
from simulations.scenarios.scenario import Scenario
from simulations.scenarios.scenario_file import BUILT_IN, BUILT_IN_FOLDER, POLICY_KEYS, blaming, load_scenario
from simulations.toml_table import TomlTable, flag_table

_TEXTS = ("label", "id", "site", "separator", "decimal", "encoding", "sheet")
_LISTS = ("features", "drop", "categories", "missing", "positive", "columns")
_DATA_KEYS = ("files", "dataset", *_TEXTS, *_LISTS, "range", "sites", "split", "shared_ids")
_SETTINGS_KEYS = ("method", "set", "seed", "shards", "test_share", "max_queries")


def add_scenario_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("scenario")
    group.add_argument(
        "--scenario",
        metavar="FILE_OR_NAME",
        help=f"a timeline of events: a TOML file, or {', '.join(BUILT_IN)}",
    )
    group.add_argument(
        "--policy",
        type=key_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"change the scenario's policy ({', '.join(POLICY_KEYS)}); repeat it for more",
    )
    return group


def built_in_descriptions() -> dict[str, str]:
    return {name: load_scenario(name).description for name in BUILT_IN}


def print_built_in(console: Console) -> None:
    TextTable(("Scenario", "What happens"), list(built_in_descriptions().items()), text_columns=2).print(
        console
    )
    console.print(f"Run one with --scenario NAME, or copy its file from {BUILT_IN_FOLDER}", soft_wrap=True)


def load_scenario_inputs(args: argparse.Namespace) -> tuple[Scenario | None, Inputs]:
    """The scenario, checked against its inputs; without `--scenario`, None and what `load_inputs` gives.

    What the scenario's tables say is written into `args`, where no flag says otherwise.
    """
    if args.scenario is None:
        if args.policy:
            raise InputError("--policy changes a scenario's policy; name one with --scenario.")
        return None, load_inputs(args)
    for flag in ("erase", "erase_file", "erase_random"):
        if getattr(args, flag, None) not in (None, []):
            raise InputError(
                f"--{flag.replace('_', '-')} cannot be used with --scenario; "
                'add an event of kind "erase" to the scenario.'
            )
    batch = {"batch": args.batch} if getattr(args, "batch", 1) != 1 else {}
    scenario = load_scenario(args.scenario, batch | flag_table(args.policy))
    with blaming(scenario.name):
        defaults = _data_flags(scenario, args) | _settings_flags(scenario, args)
        recipe = TomlTable(scenario.table, scenario.table).get("cohort", dict)
    for flag, value in defaults.items():
        if hasattr(args, flag) and (getattr(args, flag) is None or flag in ("set", "shared_ids")):
            setattr(args, flag, value)
    inputs = load_inputs(args, recipe)
    check_scenario(scenario, inputs.cohort, inputs.settings)
    return scenario, inputs


def _data_flags(scenario: Scenario, args: argparse.Namespace) -> dict[str, Any]:
    table = TomlTable(scenario.table.get("data", {}), _DATA_KEYS, "data.")
    table.at_most_one("files", "dataset")
    for key in ("sites", "split"):
        table.at_most_one("site", key)
    if "cohort" in scenario.table and (
        "files" in table or table.get("dataset", str, "hospitals") != "hospitals"
    ):
        table.refuse("files" if "files" in table else "dataset", "cannot stand beside [cohort]; keep one.")
    of_file = {key: table.get(key, str) for key in _TEXTS} | {
        key: table.items(key, str) or None for key in _LISTS
    }
    flags: dict[str, Any] = {"shared_ids": args.shared_ids or table.get("shared_ids", bool, False)}
    flags["range"] = _ranges(table) or None
    if not (args.data or args.dataset):
        flags["data"] = [scenario.folder / name for name in table.items("files", str)] or None
        flags["dataset"] = table.get("dataset", str)
    if not args.dataset:
        flags |= of_file
    sites, split = table.number("sites", int, 1), table.get("split", str)
    if args.sites is not None or args.split is not None:
        flags["site"] = None
    if args.site is None and args.settings is None:
        flags |= {"sites": None if (args.split or "").startswith("sizes") else sites, "split": split}
    return flags


def _ranges(data: TomlTable) -> list[tuple[str, tuple[float, float]]]:
    given = data.get("range", dict, {})
    table, ranges = TomlTable(given, given, "data.range."), []
    for name in given:
        if len(bounds := table.items(name, float)) != 2:
            table.refuse(name, "must be [LOW, HIGH].")
        ranges.append((name, (bounds[0], bounds[1])))
    return ranges


def _settings_flags(scenario: Scenario, args: argparse.Namespace) -> dict[str, Any]:
    table = TomlTable(scenario.table.get("settings", {}), _SETTINGS_KEYS, "settings.")
    method, options = table.get("method", str), table.get("set", dict, {})
    flags = {
        "method": method,
        "seed": table.number("seed", int, 0),
        "shards": table.number("shards", int, 1),
        "test_share": table.number("test_share", float, 0, 0.99),
    }
    if hasattr(args, "method") and args.method in (None, method or "exact"):
        flags["set"] = [*options.items(), *args.set]
    # Saved settings are those of a whole run, whatever its scenario said.
    return (flags if args.settings is None else {}) | {"max_queries": table.number("max_queries", int, 1)}
