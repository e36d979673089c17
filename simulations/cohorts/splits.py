"""Simulated sites: one table dealt to several hospitals.

A patient's site is a function of the seed, their id and their own labels. Nobody moves when another patient
is erased, so erasure still equals retraining.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl import Cohort, InputError
from pateraser_fl.arrays import Floats
from pateraser_fl.learning.determinism import draw, patient_keys
from pateraser_fl.settings import MAX_SHARDS

_FORMS = "iid, dirichlet:ALPHA (such as dirichlet:0.5) or sizes:A,B,C (such as sizes:5,3,1)"


@dataclass(frozen=True)
class Split:
    """How patients are dealt to `sites` sites: evenly, unless `alpha` or `sizes` is given.

    Attributes:
        alpha: each class is spread over the sites by a draw from Dirichlet(alpha); smaller is more skewed.
        sizes: each site's expected size, relative to the others.
    """

    sites: int
    alpha: float | None = None
    sizes: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if not 1 <= self.sites <= MAX_SHARDS:
            raise InputError(f"--sites must be from 1 to {MAX_SHARDS:,}, got {self.sites:,}.")
        if self.sizes and len(self.sizes) != self.sites:
            raise InputError(
                f"--split lists {len(self.sizes)} sizes for {self.sites} sites; give one size for each.",
            )

    @classmethod
    def parse(cls, sites: int | None, text: str = "iid") -> "Split":
        """From the values of `--sites` and `--split`. A list of sizes gives the number of sites itself."""
        rule, colon, rest = text.strip().partition(":")
        try:
            numbers = tuple(map(float, rest.split(","))) if colon else ()
        except ValueError:
            numbers = ()
        is_valid = {"iid": not colon, "dirichlet": len(numbers) == 1, "sizes": bool(numbers)}
        if not is_valid.get(rule):
            raise InputError(f"--split cannot be {text!r}; write {_FORMS}.")
        if not all(1e-9 <= number <= 1e12 for number in numbers):
            raise InputError(f"--split needs numbers above 0 (from 1e-9 to 1e12), got {text!r}.")
        if rule == "sizes":
            return cls(len(numbers) if sites is None else sites, sizes=numbers)
        if sites is None:
            raise InputError(f"--split {text} needs the number of sites; add --sites N.")
        return cls(sites, numbers[0] if numbers else None)

    def __str__(self) -> str:
        if self.sizes:
            return "sizes:" + ",".join(repr(size).removesuffix(".0") for size in self.sizes)
        return "iid" if self.alpha is None else f"dirichlet:{self.alpha!r}"

    @property
    def names(self) -> list[str]:
        """The sites' names."""
        return site_names(self.sites)

    def shares(self, n_classes: int, seed: int) -> Floats:
        """(classes, sites): the chance that a patient of that class goes to that site."""
        if self.alpha is None:
            weights = np.tile(self.sizes or np.ones(self.sites), (n_classes, 1))
        else:
            weights = np.array(
                [self._gamma_weights(self.alpha, label, seed) for label in range(n_classes)]
            )
        return weights / weights.sum(axis=1, keepdims=True)

    def apply(self, cohort: Cohort, seed: int = 0) -> Cohort:
        """The cohort with its sites replaced. One id is one patient: train it with `shared_ids=True`.

        A patient whose rows have several labels counts as the last of those classes.
        """
        keys, patient = np.unique(patient_keys(cohort.ids, seed), return_inverse=True)
        classes = np.zeros(len(keys), np.int64)
        np.maximum.at(classes, patient, cohort.labels)
        chance = draw(keys, "site")
        numbers = np.zeros(len(keys), np.int64)
        for label, shares in enumerate(self.shares(len(cohort.schema.classes), seed)):
            members = classes == label
            borders = np.cumsum(shares)[:-1]
            numbers[members] = borders.searchsorted(chance[members], "right")
        sites = np.array(self.names, object)[numbers]
        return replace(cohort, sites=sites[patient])

    def _gamma_weights(self, alpha: float, label: int, seed: int) -> Floats:
        """Gamma(alpha) draws from hashes, up to a factor: Gamma(alpha + 1) · U^(1/alpha), in logarithms.

        A direct draw underflows to 0 at every site when alpha is small.
        """
        from scipy.special import gammaincinv

        keys = patient_keys((f"{label}/{site}" for site in range(self.sites)), seed)
        first, second = (draw(keys, purpose) + math.ulp(0.5) / 2 for purpose in ("gamma", "boost"))
        logs = np.log(gammaincinv(alpha + 1, first)) + np.log(second) / alpha
        return np.exp(logs - logs.max())


def site_names(count: int) -> list[str]:
    """`site-1` and up, with leading zeros where that keeps them in order."""
    return [f"site-{number:0{len(str(count))}d}" for number in range(1, count + 1)]
