"""Simulated sites: one table dealt to several hospitals.

A patient's site is a function of the seed, their id and their own labels. Nobody moves when another patient
is erased, so erasure still equals retraining.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import gammaincinv, softmax

from pateraser_fl import Cohort, InputError
from pateraser_fl.arrays import Floats
from pateraser_fl.learning.determinism import draw, patient_keys
from pateraser_fl.settings import MAX_SHARDS


@dataclass(frozen=True)
class Split:
    """How patients are dealt to `sites` sites: evenly, unless one of the other attributes is given.

    Attributes:
        alpha: each class is spread over the sites by a draw from Dirichlet(alpha); smaller is more skewed.
        sizes: each site's expected size, relative to the others.
        classes: each site has that many, and each class is dealt evenly to the sites that have it.
    """

    sites: int
    alpha: float | None = None
    sizes: tuple[float, ...] = ()
    classes: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.sites <= MAX_SHARDS:
            raise InputError(f"--sites must be from 1 to {MAX_SHARDS:,}, got {self.sites:,}.")
        if self.sizes and len(self.sizes) != self.sites:
            raise InputError(
                f"--split lists {len(self.sizes)} sizes for {self.sites} sites; give one size for each."
            )

    @classmethod
    def parse(cls, sites: int | None, text: str = "iid") -> "Split":
        """From the values of `--sites` and `--split`. A list of sizes gives the number of sites itself."""
        rule, _, rest = text.strip().partition(":")
        try:
            numbers = tuple(map(float, rest.split(","))) if rest else ()
        except ValueError:
            numbers = (0,)
        if not all(1e-9 <= number <= 1e12 for number in numbers):
            raise InputError(f"--split needs numbers above 0 (from 1e-9 to 1e12), got {text!r}.")
        if rule == "sizes" and numbers:
            return cls(len(numbers) if sites is None else sites, sizes=numbers)
        if sites is None:
            raise InputError(f"--split {text} needs the number of sites; add --sites N.")
        match rule, len(numbers):
            case ("iid", 0) | ("dirichlet", 1):
                return cls(sites, *numbers)  # type: ignore[arg-type]
            case "classes", 1 if rest.isdecimal():
                return cls(sites, classes=int(rest))
        raise InputError(
            f"--split cannot be {text!r}; write iid, dirichlet:ALPHA (such as dirichlet:0.5), "
            "classes:K (such as classes:2) or sizes:A,B,C (such as sizes:5,3,1)."
        )

    def __str__(self) -> str:
        if self.sizes:
            return "sizes:" + ",".join(repr(size).removesuffix(".0") for size in self.sizes)
        if self.classes:
            return f"classes:{self.classes}"
        return f"dirichlet:{self.alpha!r}" if self.alpha else "iid"

    def shares(self, n_classes: int, seed: int) -> Floats:
        """(classes, sites): the chance that a patient of that class goes to that site."""
        if self.alpha:
            return np.array([self._dirichlet(self.alpha, at, seed) for at in range(n_classes)])
        weights = np.tile(self.sizes or np.ones(self.sites), (n_classes, 1))
        if self.classes:
            weights = self._holders(n_classes, seed)
        return weights / weights.sum(axis=1, keepdims=True)

    def apply(self, cohort: Cohort, seed: int = 0) -> Cohort:
        """The cohort with its sites replaced. One id is one patient: train it with `shared_ids=True`.

        A patient whose rows have several labels counts as the last of those classes.
        """
        keys, patient = np.unique(patient_keys(cohort.ids, seed), return_inverse=True)
        classes = np.zeros(len(keys), int)
        np.maximum.at(classes, patient, cohort.labels)
        chance = draw(keys, "site")
        numbers = np.zeros_like(classes)
        for label, shares in enumerate(self.shares(len(cohort.schema.classes), seed)):
            members = classes == label
            numbers[members] = shares.cumsum()[:-1].searchsorted(chance[members], "right")
        return replace(cohort, sites=np.array(site_names(self.sites), object)[numbers[patient]])

    def _dirichlet(self, alpha: float, label: int, seed: int) -> Floats:
        """From hashes, by Gamma(alpha) = Gamma(alpha + 1) · U^(1/alpha), in logarithms.

        A direct draw underflows to 0 at every site when alpha is small.
        """
        keys = patient_keys((f"{label}/{site}" for site in range(self.sites)), seed)
        first, second = (draw(keys, purpose) + math.ulp(0.25) for purpose in ("gamma", "boost"))
        return softmax(np.log(gammaincinv(alpha + 1, first)) + np.log(second) / alpha)

    def _holders(self, n_classes: int, seed: int) -> Floats:
        """(classes, sites): 1 where the site has the class. The sites take the shuffled classes in turn."""
        if not self.classes <= n_classes <= self.sites * self.classes:
            raise InputError(
                f"--split {self} at {self.sites} sites cannot deal out {n_classes} classes; K must be at "
                "most that number, and sites × K at least."
            )
        shuffled = patient_keys(map(str, range(n_classes)), seed).argsort()
        holders = np.zeros((n_classes, self.sites))
        for site in range(self.sites):
            first = site * self.classes
            first += first // n_classes  # each pass pairs the classes anew
            holders[np.roll(shuffled, -first)[: self.classes], site] = 1
        return holders


def site_names(count: int) -> list[str]:
    """`site-1` and up, with leading zeros where that keeps them in order."""
    return [f"site-{number + 1:0{len(str(count))}d}" for number in range(count)]
