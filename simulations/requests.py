"""Whom a simulation erases."""

import argparse
from pathlib import Path

import numpy as np

from pateraser_fl.cli.shell import at_least, comma_list
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.ids import read_ids
from pateraser_fl.errors import InputError
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.learning.hashing import draw
from pateraser_fl.settings import Settings


def add_erase_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("erasure")
    group.add_argument(
        "--erase",
        type=comma_list,
        action="extend",
        default=[],
        metavar="ID,ID",
        help="one request for each, in order; SITE:ID where a bare id is ambiguous",
    )
    group.add_argument("--erase-file", type=Path, metavar="FILE", help="the same from a file, one id a line")
    group.add_argument("--erase-random", type=at_least(0), metavar="N", help="erase N training patients")
    group.add_argument("--batch", type=at_least(1), default=1, metavar="N", help="requests a round (1)")


def asks_for_erasure(args: argparse.Namespace) -> bool:
    return bool(args.erase) or args.erase_file is not None or args.erase_random is not None


def listed_patients(args: argparse.Namespace, id_column: str | None = None) -> list[PatientRef]:
    """The patients that the flags name. A file's first line is passed over if it names the id column."""
    if args.erase_file is None:
        return [*args.erase]
    return [*args.erase, *read_ids(args.erase_file, header=id_column or args.id, encoding=args.encoding)]


def random_patients(
    cohort: Cohort, settings: Settings, count: int, besides: list[PatientRef] | None = None
) -> list[PatientRef]:
    """`count` training patients, chosen by hash: the same for every method, and none of those `besides`."""
    if not count:
        return []
    keys, first = np.unique(settings.row_keys(cohort), return_index=True)
    training = np.flatnonzero(settings.trains_on(keys))
    taken, chosen = set(map(str, besides or ())), list[PatientRef]()
    for at in first[training[np.argsort(draw(keys[training], "erase"))]]:
        patient = Patient(cohort.sites[at], cohort.ids[at])
        if patient.id not in taken and str(patient) not in taken:
            chosen.append(patient)
        if len(chosen) == count:
            return chosen
    raise InputError(
        f"There are only {len(chosen):,} training patients to erase, not {count:,}; ask for fewer."
    )
