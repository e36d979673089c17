"""A table of patients, encoded as arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from pateraser_fl.arrays import Bools, Floats, Ints, Texts
from pateraser_fl.data.schema import Schema
from pateraser_fl.learning.image_scale import image_summary
from pateraser_fl.learning.rows import RowArrays, Rows, concatenated, grouped
from pateraser_fl.learning.scaling import Scale, coarse_scale, site_summary
from pateraser_fl.learning.survival import follow_up_counts

ONLY_SITE = "hospital"
"""The name of the site where the input names none."""


@dataclass(frozen=True, eq=False, repr=False)
class Cohort(RowArrays):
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

    @classmethod
    def of_rows(cls, schema: Schema, rows: Rows) -> "Cohort":
        """Stored rows under their schema."""
        arrays = rows.arrays
        del arrays["keys"]
        return cls(schema, **arrays)

    def __repr__(self) -> str:
        return f"Cohort({len(self)} rows, {self.features.shape[1]} columns)"

    def take(self, which: Bools | Ints) -> "Cohort":
        """The rows that a mask or a list of positions names."""
        return self._at(np.arange(len(self))[which])

    def positions_by_site(self) -> dict[str, Ints]:
        """Each site's row positions, with sites in the order of their names."""
        names = sorted(set(self.sites))
        if len(names) == 1:
            return {names[0]: np.arange(len(self))}
        code = {name: number for number, name in enumerate(names)}
        codes = np.fromiter(map(code.__getitem__, self.sites), np.int64, len(self))
        return dict(zip(names, grouped(codes, len(names)), strict=False))

    def column_values(self) -> Iterator[Floats]:
        """Each column's (n,) numbers, or positions among its categories, with -1 for "other"."""
        for column, span in self.schema.spans:
            block = self.features[:, span]
            if column.kind == "category":
                yield block @ np.arange(1, block.shape[1] + 1) - 1
            else:
                yield block[:, 0].copy()

    def class_patients(self) -> list[int]:
        """Of one site's rows, how many patients have a row of each class."""
        return [len(set(self.ids[self.labels == at])) for at in range(len(self.schema.classes))]

    def observed_scale(self) -> Scale:
        """The coarse scale that these rows give, whatever their order and whatever the schema declares."""
        binary = self.schema.binary
        if self.schema.shape and len(self):
            summary = image_summary(self.features, self.schema.shape[0])
            return coarse_scale([summary], self.outcome_counts(), binary)
        by_site = [self.features[at] for at in self.positions_by_site().values()]
        summaries = [site_summary(features, binary) for features in by_site or [self.features]]
        whole = site_summary(self.features, binary) if len(summaries) > 1 else None
        return coarse_scale(summaries, self.outcome_counts(), binary, whole)

    def outcome_counts(self) -> Floats:
        """(c,) the rows of each class; with times, their `follow_up_counts`. Either adds up over sites."""
        if self.times is not None:
            return follow_up_counts(self.times, self.labels)
        return np.bincount(self.labels, minlength=len(self.schema.classes)).astype(np.float64)

    def with_observed_scale(self) -> "Cohort":
        """The same rows, under a schema whose scale is the one that they give."""
        return replace(self, schema=self.schema.with_scale(self.observed_scale(), overwrite=True))

    @staticmethod
    def join(parts: Sequence["Cohort"]) -> "Cohort":
        """The rows of one or more cohorts that share a schema."""
        return Cohort(parts[0].schema, **concatenated(parts))


class RowCounts(NamedTuple):
    """What a summary says of some rows. Counts add up over sites, and hold no row.

    Attributes:
        classes: the rows of each class.
        missing: for each feature, the rows that lack it.
        other: for each of the schema's columns, the rows that are in none of its categories.
    """

    classes: Ints
    missing: Ints
    other: Ints

    @classmethod
    def of(cls, cohort: Cohort) -> "RowCounts":
        """The counts of a cohort's rows."""
        schema = cohort.schema
        other = np.zeros(len(schema.columns), np.int64)
        for at, (column, span) in enumerate(schema.spans):
            if column.kind == "category":
                named = cohort.features[:, span].sum(axis=1)
                other[at] = np.count_nonzero(named == 0)
        classes = np.bincount(cohort.labels, minlength=len(schema.classes))
        missing = np.isnan(cohort.features).sum(axis=0)
        return cls(classes, missing, other)

    @classmethod
    def total(cls, parts: Iterable["RowCounts"]) -> "RowCounts":
        """The sum of several sites' counts."""
        return cls(*(np.sum(arrays, axis=0) for arrays in zip(*parts, strict=True)))

    @property
    def rows(self) -> int:
        """How many rows there are."""
        return int(self.classes.sum())
