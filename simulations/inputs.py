"""The flags that the simulation commands share, and the cohort and settings that they choose."""

import argparse
from dataclasses import dataclass, replace
from pathlib import Path

from pateraser_fl.cli.data_flags import add_data_flags, apply_ranges, given_data_flags, read_data

from pateraser_fl.cli.settings_flags import add_settings_flags, choose_settings, saved_settings
from pateraser_fl.cli.shell import at_least
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.reading import Reading
from pateraser_fl.data.schema import Schema
from pateraser_fl.errors import InputError
from pateraser_fl.settings import Settings
from simulations.datasets import DATA_VARIABLE, DATASETS, SYNTHETIC, load_dataset

DEFAULT_TEST_SHARE = 0.2


@dataclass(frozen=True, eq=False)
class Inputs:
    """What a command works on.

    Attributes:
        source: the data set's name, or the files' names.
        synthetic: whether the patients are generated.
    """

    reading: Reading
    settings: Settings
    source: str
    synthetic: bool

    @property
    def cohort(self) -> Cohort:
        return self.reading.cohort


def add_input_flags(parser: argparse.ArgumentParser, *, method: bool = True) -> None:
    add_data_flags(parser)
    group = parser.add_argument_group("named data and scoring")
    group.add_argument("--dataset", metavar="NAME", help=f"{', '.join(DATASETS)} (default: hospitals)")
    add_data_dir_flag(group)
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


def load_inputs(args: argparse.Namespace) -> Inputs:
    """Read the data once, and resolve the settings for it."""
    saved = saved_settings(args)
    schema = None if saved is None else saved.schema
    if args.data:
        if args.dataset:
            raise InputError("--data and --dataset both name the patients; give one of them.")
        reading, source = read_data(args, schema), ", ".join(Path(path).name for path in args.data)
    else:
        source = args.dataset or "hospitals"
        reading = _named(args, source, schema)
    settings = choose_settings(args, reading.cohort.schema, saved, test_share=DEFAULT_TEST_SHARE)
    if args.test_share is not None:
        settings = replace(settings, test_share=args.test_share)
    return Inputs(reading, settings.with_sites(reading.cohort), source, not args.data and source in SYNTHETIC)


def _named(args: argparse.Namespace, name: str, saved: Schema | None) -> Reading:
    if flags := given_data_flags(args):
        raise InputError(f"{flags[0]} describes a file; name the file with --data.")
    reading = load_dataset(name, args.data_dir, saved)
    own = reading.cohort.schema
    if saved is not None and (saved.feature_names, saved.classes) != (own.feature_names, own.classes):
        raise InputError(f"The saved settings are not for data set {name}; add their --data or --dataset.")
    return replace(reading, cohort=replace(reading.cohort, schema=apply_ranges(args, saved or own)))
