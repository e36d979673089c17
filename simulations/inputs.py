"""The flags that the simulation commands share, and the cohort and settings that they choose."""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pateraser_fl.cli.data_flags import add_data_flags, apply_ranges, given_data_flags, read_data
from pateraser_fl.cli.settings_flags import add_settings_flags, choose_settings, key_value, saved_settings
from pateraser_fl.cli.shell import at_least
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.reading import Reading
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import read_toml, settings_toml
from simulations.cohort_recipe import COHORT_KEYS, cohort_from_recipe
from simulations.datasets import DATA_VARIABLE, DATASETS, SYNTHETIC, load_dataset
from simulations.splits import Split
from simulations.toml_table import TomlTable, flag_table

DEFAULT_TEST_SHARE = 0.2
GENERATED = "hospitals"


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a command works on.

    Attributes:
        source: the data set's name, or the files' names.
        synthetic: whether the patients are generated.
        split: how the sites were simulated; None if they are the data's own.
        recipe: the keys that configure the generated cohort.
        fixed_shards: the numbers of shards that came from saved settings, not from a site's size.
    """

    reading: Reading
    settings: Settings
    source: str
    synthetic: bool
    split: Split | None = None
    recipe: Mapping[str, Any] = field(default_factory=dict)
    fixed_shards: Mapping[str, int] = field(default_factory=dict)

    @property
    def cohort(self) -> Cohort:
        return self.reading.cohort

    def with_seed(self, seed: int) -> "Inputs":
        """What the same flags give with that `--seed`: simulated sites are dealt again."""
        settings, reading = replace(self.settings, seed=seed), self.reading
        if self.split is not None:
            reading = replace(reading, cohort=self.split.apply(self.cohort, seed))
            settings = replace(settings, shards=self.fixed_shards)
        return replace(self, reading=reading, settings=settings.with_sites(reading.cohort))

    def settings_text(self, settings: Settings | None = None) -> str:
        """The settings file that `--settings` takes back, simulated sites and generated cohort included."""
        split = {} if self.split is None else {"sites": self.split.sites, "split": str(self.split)}
        return settings_toml(
            settings or self.settings, split | ({"cohort": self.recipe} if self.recipe else {})
        )

    def described(self) -> list[tuple[str, str]]:
        """Where the patients and the sites come from, as names and values for a report."""
        rows = [("Patients", f"{self.source} (synthetic)" if self.synthetic else self.source)]
        if self.recipe:
            rows.append(("Generated with", ", ".join(f"{key}={value}" for key, value in self.recipe.items())))
        if self.split is not None:
            rows.append(("Simulated sites", f"{self.split.sites:,}, split {self.split}"))
        return rows


def add_input_flags(parser: argparse.ArgumentParser, *, method: bool = True) -> None:
    add_data_flags(parser)
    group = parser.add_argument_group("named data, simulated sites and scoring")
    group.add_argument("--dataset", metavar="NAME", help=f"{', '.join(DATASETS)} (default: {GENERATED})")
    add_data_dir_flag(group)
    group.add_argument(
        "--cohort",
        type=key_value,
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help=f"configure the generated hospitals ({', '.join(COHORT_KEYS)}); repeat it for more",
    )
    group.add_argument(
        "--sites", type=at_least(1), metavar="N", help="deal the patients to N simulated sites"
    )
    group.add_argument(
        "--split", metavar="RULE", help="how: iid (the default), dirichlet:ALPHA or sizes:A,B,C"
    )
    group.add_argument(
        "--test-share",
        type=float,
        metavar="F",
        help="the share of patients held out (0.2); 0 skips the scores",
    )
    group.add_argument(
        "--max-queries", type=at_least(1), metavar="N", help="score only N held-out rows (default: all)"
    )
    add_settings_flags(parser, method=method)


def add_data_dir_flag(parser: argparse._ActionsContainer) -> None:
    parser.add_argument(
        "--data-dir",
        type=Path,
        metavar="DIR",
        help=f"the folder of the public tables (default: ${DATA_VARIABLE})",
    )


def load_inputs(args: argparse.Namespace, recipe: Mapping[str, Any] | None = None) -> Inputs:
    """Read the data once, and resolve the settings for it. `--cohort` flags outrank the `recipe`."""
    saved = saved_settings(args)
    saved_split, saved_recipe = _saved_simulation(args.settings)
    split, schema = _split(args, saved_split), None if saved is None else saved.schema
    if args.data and args.dataset:
        raise InputError("--data and --dataset both name the patients; give one of them.")
    source = ", ".join(Path(path).name for path in args.data) if args.data else args.dataset or GENERATED
    generated = not args.data and source == GENERATED
    if args.cohort and not generated:
        raise InputError("--cohort configures the generated hospitals; leave it out, or the other data.")
    recipe = {**(recipe or {}), **saved_recipe, **flag_table(args.cohort)} if generated else {}
    if args.data:
        shared = args.shared_ids or (saved is not None and saved.shared_ids)
        reading = read_data(argparse.Namespace(**vars(args) | {"shared_ids": shared}), schema)
    else:
        reading = _named(args, source, schema, recipe)
    settings = choose_settings(args, reading.cohort.schema, saved, test_share=DEFAULT_TEST_SHARE)
    settings = replace(settings, simulated=True)
    if args.test_share is not None:
        settings = replace(settings, test_share=args.test_share)
    if recipe.get("shared_patients"):
        settings = replace(settings, shared_ids=True)
    if split is not None:
        _check_one_table(reading.cohort, settings)
        settings = replace(settings, shared_ids=True, shards=settings.shards if split == saved_split else {})
    synthetic = not args.data and source in SYNTHETIC
    return Inputs(reading, settings, source, synthetic, split, recipe, settings.shards).with_seed(
        settings.seed
    )


def _saved_simulation(path: Path | None) -> tuple[Split | None, dict[str, Any]]:
    if path is None:
        return None, {}
    try:
        table = TomlTable(read_toml(path).get("simulation", {}), ("sites", "split", "cohort"), "simulation.")
        sites, text = table.get("sites", int), table.get("split", str)
        split = None if sites is None and text is None else Split.parse(sites, text or "iid")
        return split, table.get("cohort", dict, {})
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _split(args: argparse.Namespace, saved: Split | None) -> Split | None:
    if args.sites is None and args.split is None:
        return saved
    if args.site is not None:
        raise InputError("--site takes the sites from a column and --sites simulates them; give one of them.")
    if args.split is None:
        return Split(args.sites) if saved is None else replace(saved, sites=args.sites)
    inherits = args.sites is None and saved is not None and not args.split.startswith("sizes")
    return Split.parse(saved.sites if inherits and saved else args.sites, args.split)


def _check_one_table(cohort: Cohort, settings: Settings) -> None:
    """Simulated sites share ids, which would merge two hospitals' different patients of one id."""
    if settings.shared_ids or len(set(cohort.sites)) == 1:
        return
    if len(set(zip(cohort.sites, cohort.ids, strict=True))) > len(set(cohort.ids)):
        raise InputError(
            "--sites deals out one table, but an id occurs at two of this input's sites; give one file, "
            "or add --shared-ids if an id is the same patient everywhere."
        )


def _named(args: argparse.Namespace, name: str, saved: Schema | None, recipe: Mapping[str, Any]) -> Reading:
    if flags := given_data_flags(args):
        raise InputError(f"{flags[0]} describes a file; name the file with --data.")
    if recipe:
        cohort = cohort_from_recipe(recipe)
        reading = Reading(cohort, len(cohort))
    else:
        reading = load_dataset(name, args.data_dir, saved)
    own = reading.cohort.schema
    if saved is not None and (saved.feature_names, saved.classes) != (own.feature_names, own.classes):
        raise InputError(f"The saved settings are not for data set {name}; add their --data or --dataset.")
    return replace(reading, cohort=replace(reading.cohort, schema=apply_ranges(args, saved or own)))
