"""A table of patients, encoded as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Texts
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.rows import grouped

ONLY_SITE = "hospital"
"""The name of the site where the input names none."""


@dataclass(frozen=True, eq=False, repr=False)
class Cohort:
    """Labelled rows in the order of the input.

    Attributes:
        schema: what the columns and classes are.
        features: (n, d) float64 in the order of `schema.feature_names`; NaN is missing.
        labels: (n,) indices into `schema.classes`.
        ids: (n,) patient ids, as text.
        sites: (n,) site names.
    """

    schema: Schema
    features: Floats
    labels: Ints
    ids: Texts
    sites: Texts

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Cohort({len(self)} rows, {self.features.shape[1]} columns)"

    def take(self, which: Bools | Ints) -> "Cohort":
        """The rows that a mask or a list of positions names."""
        return Cohort(
            self.schema, self.features[which], self.labels[which], self.ids[which], self.sites[which]
        )

    def positions_by_site(self) -> dict[str, Ints]:
        """Each site's row positions, with sites in the order of their names."""
        names = sorted(set(self.sites))
        if len(names) == 1:
            return {names[0]: np.arange(len(self))}
        code = {name: number for number, name in enumerate(names)}
        codes = np.fromiter(map(code.__getitem__, self.sites), np.int64, len(self))
        return dict(zip(names, grouped(codes, len(names)), strict=False))

    @staticmethod
    def join(parts: Sequence["Cohort"]) -> "Cohort":
        """The rows of one or more cohorts that share a schema."""
        return Cohort(
            parts[0].schema,
            np.concatenate([part.features for part in parts]),
            np.concatenate([part.labels for part in parts]),
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.sites for part in parts]),
        )
