"""Who is present, kept apart from the federation so that the two can be compared."""

from collections.abc import Iterable

import numpy as np

from pateraser_fl.arrays import Bools, Ints
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.patients import Patient
from pateraser_fl.settings import Settings


class Roster:
    """The state of each row of a cohort. Patients are named by the position of one of their rows.

    Attributes:
        arrived, erased, at_member: (n,) whether the row has reached its site, whether its patient has asked
            for erasure, and whether its site is in the federation.
    """

    def __init__(self, cohort: Cohort, settings: Settings) -> None:
        self.cohort, self.keys, self.by_site = cohort, settings.row_keys(cohort), cohort.positions_by_site()
        self.training = settings.trains_on(self.keys)
        self.arrived, self.at_member = np.ones(len(cohort), bool), np.ones(len(cohort), bool)
        self.erased = np.zeros(len(cohort), bool)
        self._by_key = np.argsort(self.keys, kind="stable")
        self._sorted_keys = self.keys[self._by_key]

    @property
    def present(self) -> Bools:
        return self.arrived & self.at_member & ~self.erased

    def present_cohort(self) -> Cohort:
        return self.cohort.take(self.present)

    def sites_by_size(self) -> list[str]:
        """The largest first."""
        return sorted(self.by_site, key=lambda site: -len(np.unique(self.keys[self.by_site[site]])))

    def at_sites(self, sites: Iterable[str]) -> Bools:
        chosen = np.zeros(len(self.keys), bool)
        for site in sites:
            chosen[self.by_site[site]] = True
        return chosen

    def rows_of(self, patients: Ints) -> Ints:
        """Every row of those patients, at any site."""
        if len(patients) != 1:
            return np.flatnonzero(np.isin(self.keys, self.keys[patients]))
        key, ordered = self.keys[patients[0]], self._sorted_keys
        return self._by_key[ordered.searchsorted(key, "left") : ordered.searchsorted(key, "right")]

    def patients(self, rows: Ints) -> Ints:
        """The first of those rows for each patient, in their order."""
        return rows[np.sort(np.unique(self.keys[rows], return_index=True)[1])]

    def reference(self, row: int) -> Patient:
        return Patient(self.cohort.sites[row], self.cohort.ids[row])
