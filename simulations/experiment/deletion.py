"""What a trial forgets: named patients, those who meet a condition, and whole sites."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.arrays import Bools
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import Patient, PatientRef
from pateraser_fl.methods.exact import Exact
from pateraser_fl.settings import Settings
from simulations.cohorts.conditions import matching_rows
from simulations.cohorts.planted import Plant, PlantKind, planted


@dataclass(frozen=True)
class Deletion:
    """What is forgotten after a trial's listed patients, in this order.

    Attributes:
        where: conditions; the training patients with a row that meets them all are erased in one round.
        sites: each withdraws, with its held-out patients.
        plant: the signal to put in all the training rows that will be forgotten.
    """

    where: tuple[str, ...] = ()
    sites: tuple[str, ...] = ()
    plant: PlantKind | None = None

    def __bool__(self) -> bool:
        return bool(self.where or self.sites or self.plant)


@dataclass(frozen=True, eq=False)
class ResolvedDeletion:
    """A `Deletion` on one split.

    Attributes:
        cohort, settings: with the planted columns, if any.
        patients: those who meet the conditions, and are not listed anyway.
        matching: the rows that meet the conditions, held-out ones included.
    """

    cohort: Cohort
    settings: Settings
    patients: Sequence[Patient] = ()
    sites: Sequence[str] = ()
    matching: Bools | None = None
    plant: Plant | None = None


def resolve(
    deletion: Deletion, cohort: Cohort, settings: Settings, listed: Sequence[PatientRef] = ()
) -> ResolvedDeletion:
    """Find the patients and the sites, and plant the signal. Whatever is wrong is refused here.

    Args:
        listed: the patients who are erased before the deletion. The signal goes in their rows too.
    """
    if not deletion:
        return ResolvedDeletion(cohort, settings)
    sites = _site_names(deletion.sites, cohort)
    keys = settings.row_keys(cohort)
    training = settings.trains_on(keys)
    target = np.zeros(len(cohort), bool)
    if listed:
        target = rows_of(listed, cohort, Federation.create(cohort, replace(settings, method=Exact())))

    patients = []
    matching = None
    if deletion.where:
        matching = _matching(cohort, deletion.where)
        if not (matching & training).any():
            raise InputError("--erase-where matches no training patient; widen the condition.")
        rows = np.flatnonzero(matching & training & ~target)
        first = rows[np.unique(keys[rows], return_index=True)[1]]
        patients = list(map(Patient, cohort.sites[first], cohort.ids[first]))
        target |= np.isin(keys, keys[first])
    target |= np.isin(cohort.sites, sites)
    if not (training & ~target).any():
        raise InputError("That would leave no training patient; forget fewer patients or sites.")

    plant = None
    if deletion.plant is not None:
        settings = settings.with_sites(cohort)  # the scale is that of the rows without the signal
        cohort, plant = planted(
            replace(cohort, schema=settings.schema), keys, target & training, deletion.plant
        )
        settings = replace(settings, schema=cohort.schema)
    return ResolvedDeletion(cohort, settings, patients, sites, matching, plant)


def rows_of(patients: Sequence[PatientRef], cohort: Cohort, federation: Federation) -> Bools:
    """The cohort's rows of those patients. A wrong id is refused."""
    if not patients:
        return np.zeros(len(cohort), bool)
    places = federation.locate(*patients, distinct=True)
    keys = [keys for slots in places.values() for keys in slots.values()]
    return np.isin(federation.settings.row_keys(cohort), np.concatenate(keys))


def _matching(cohort: Cohort, conditions: Sequence[str]) -> Bools:
    try:
        rows: Bools = np.all([matching_rows(cohort, one) for one in conditions], axis=0)
    except InputError as error:
        raise InputError(f"--erase-where {error}") from None
    return rows


def _site_names(given: Sequence[str], cohort: Cohort) -> list[str]:
    known = sorted(set(cohort.sites))
    folded = {fold(name): name for name in known}
    for name in given:
        if fold(name) not in folded:
            raise InputError(f"There is no site {name!r} to withdraw; {suggest(name, known)}")
    return list(dict.fromkeys(name if name in known else folded[fold(name)] for name in given))
