"""Patients' rows in the one order that makes every sum reproducible."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from pateraser_fl.arrays import Arrays, Bools, Floats, Ints, Keys, Texts
from pateraser_fl.errors import InputError
from pateraser_fl.learning.determinism import patient_keys


@dataclass(frozen=True, eq=False, repr=False)
class RowArrays:
    """What `Rows` and a `Cohort` share: arrays with an entry for each row, which are moved together.

    Attributes:
        times: (n,) from the start of follow-up to the event, for label 1, or to censoring, for label 0.
            None where the schema has no time.
        carried: (n, k) text that is stored with the patient and that no method learns from; "" is missing.
            None where the schema carries no column.
    """

    times: Floats | None = field(default=None, kw_only=True)
    carried: Texts | None = field(default=None, kw_only=True)

    @property
    def arrays(self) -> Arrays:
        """Those that it has, by name."""
        return {name: part for name, part in vars(self).items() if isinstance(part, np.ndarray)}

    def __len__(self) -> int:
        return len(vars(self)["labels"])

    def _at(self, positions: Ints) -> Self:
        taken = {name: part.take(positions, axis=0) for name, part in self.arrays.items()}
        return replace(self, **taken)


def concatenated(parts: Sequence[RowArrays]) -> Arrays:
    """The arrays of one or more parts, end to end."""
    arrays = [part.arrays for part in parts]
    return {name: np.concatenate([one[name] for one in arrays]) for name in arrays[0]}


@dataclass(frozen=True, eq=False, repr=False)
class Rows(RowArrays):
    """Rows sorted by patient key, then by content. Treat the arrays as read-only.

    Attributes:
        features: (n, d), C-contiguous, in raw units; NaN is missing.
        labels: (n,) indices into the schema's classes.
        ids: (n,) patient ids.
        sites: (n,) the site that each row came from.
        keys: (n,) patient keys, ascending, so that a patient's rows are adjacent.
    """

    features: Floats
    labels: Ints
    ids: Texts
    sites: Texts
    keys: Keys

    @classmethod
    def ordered(
        cls,
        features: Floats,
        labels: Ints,
        ids: Texts,
        sites: Texts,
        keys: Keys,
        among: Ints | None = None,
        times: Floats | None = None,
        carried: Texts | None = None,
    ) -> Self:
        """Copy rows that come in any order: all of them, or those at the positions `among`."""
        order = np.argsort(keys) if among is None else among[np.argsort(keys[among])]
        same = keys[order[1:]] == keys[order[:-1]]
        if same.any():
            later = ids[order[1:][same]]
            earlier = ids[order[:-1][same]]
            if (later != earlier).any():
                raise InputError("Two patient ids share one 64-bit key; choose another seed.")

            # A patient's rows are ordered by their content.
            repeated = np.r_[same, False] | np.r_[False, same]
            tied = order[repeated]
            by = [sites[tied].astype(str), *features[tied].T[::-1], labels[tied], keys[tied]]
            if times is not None:
                by.insert(1, times[tied])
            if carried is not None:  # last, so that they cannot change what a method sees
                by[:0] = carried[tied].T.astype(str)
            order[repeated] = tied[np.lexsort(by)]
        rows = cls(features, labels, ids, sites, keys, times=times, carried=carried)._at(order)
        values = np.ascontiguousarray(rows.features, dtype=np.float64)
        values += 0.0  # -0.0 becomes 0.0, which it ties with
        return replace(rows, features=values, labels=rows.labels.astype(np.int64))

    @classmethod
    def empty(cls, n_columns: int) -> Self:
        """No rows, with that many columns."""
        text = np.empty(0, object)
        return cls(
            np.empty((0, n_columns)), np.empty(0, np.int64), text, text, np.empty(0, np.uint64)
        )

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        """All the rows of one or more parts."""
        filled = [part for part in parts if len(part)]
        if len(filled) <= 1:
            return filled[0] if filled else parts[0]
        return cls.ordered(**concatenated(filled))

    def __repr__(self) -> str:
        return f"Rows({len(self)} rows, {self.features.shape[1]} columns)"

    @property
    def first_rows(self) -> Bools:
        """True at the first row of each patient."""
        first = np.ones(len(self), dtype=bool)
        first[1:] = self.keys[1:] != self.keys[:-1]
        return first

    @property
    def n_patients(self) -> int:
        """How many patients the rows belong to."""
        return int(np.count_nonzero(self.first_rows))

    def take(self, which: Bools | Ints) -> "Rows":
        """A copy of the rows that a mask or a list of positions names, still in order."""
        at = np.flatnonzero(which) if which.dtype == bool else np.sort(which.astype(np.int64))
        return self._at(at)

    def fingerprints(self) -> Keys:
        """A 64-bit hash of each row with its patient. Identical rows get different ones, by their order."""
        values = np.where(np.isnan(self.features), np.inf, self.features)
        mixed = _mix(self.keys + self.labels.astype(np.uint64))
        columns = [*values.view(np.uint64).T]
        if self.times is not None:
            columns.append(self.times.view(np.uint64))
        if self.carried is not None:
            columns += [patient_keys(texts, 0) for texts in self.carried.T]
        for column in columns:
            mixed = _mix(mixed ^ column)
        order = np.argsort(mixed, kind="stable")
        place = np.arange(len(self))
        repeat = np.empty(len(self), np.uint64)
        repeat[order] = place - mixed[order].searchsorted(mixed[order])
        return _mix(mixed + repeat)

    def among(self, fingerprints: Keys) -> Bools:
        """For each row, whether it has one of those fingerprints."""
        # The default kind overflows on 64 unsigned bits in NumPy 2.0.0.
        return np.isin(self.fingerprints(), fingerprints, kind="sort")

    def holds(self, keys: Keys) -> Bools:
        """For each key, whether that patient has a row here."""
        return self.keys.searchsorted(keys, "right") > self.keys.searchsorted(keys, "left")

    def belongs_to(self, keys: Keys) -> Bools:
        """For each row, whether it is one of those patients'."""
        starts = self.keys.searchsorted(keys, "left")
        ends = self.keys.searchsorted(keys, "right")
        theirs = np.zeros(len(self), dtype=bool)
        found = ends > starts
        theirs[starts[found]] = True
        for at in np.flatnonzero(ends - starts > 1):
            theirs[starts[at] : ends[at]] = True
        return theirs


@dataclass(frozen=True, eq=False, repr=False)
class Selection:
    """Rows of a table that are not yet copied or sorted, so that a large site is copied once, in parts.

    Attributes:
        table: the arrays of `Rows`, in any order.
        positions: the rows selected.
    """

    table: Arrays
    positions: Ints

    @property
    def keys(self) -> Keys:
        """The patient key of each selected row."""
        return self.table["keys"][self.positions]

    def take(self, which: Bools | Ints | slice = slice(None)) -> Rows:
        """A sorted copy of the selected rows: all, or those that a mask or positions name."""
        rows = Rows.ordered(**self.table, among=self.positions[which])
        return replace(rows, ids=_side_by_side(rows.ids))


def _mix(values: Keys) -> Keys:
    """Spread each bit over all 64."""
    values = (values ^ (values >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    return values ^ (values >> np.uint64(29))


def _side_by_side(texts: Texts) -> Texts:
    """Equal strings that are neighbours in memory. Copying an array visits each, as every erasure does."""
    copies = "\0".join(texts.tolist()).split("\0")
    return np.fromiter(copies, object, len(copies)) if len(copies) == len(texts) else texts


def grouped(numbers: Ints, n_groups: int) -> list[Ints]:
    """For each number below `n_groups`, the positions that hold it, ascending."""
    ends = np.cumsum(np.bincount(numbers, minlength=n_groups))
    # NumPy sorts 16 bits or fewer in linear time.
    narrow = numbers.astype(np.min_scalar_type(n_groups))
    return np.split(np.argsort(narrow, kind="stable"), ends[:-1])
