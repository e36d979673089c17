"""The patients that a node finds nearest to some queries, and how they travel in its reply."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from flwr.app import ConfigRecord, Message

from pateraser_fl.arrays import Floats, Ints, Texts, shapes_of
from pateraser_fl.data.schema import Schema
from pateraser_fl.federation.messages import BadReplyError, Records, pack, unpack
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import RowArrays, Rows
from pateraser_fl.neighbours import nearest

NUMBERS = "found"
TEXTS = "texts"


@dataclass(frozen=True, eq=False, repr=False)
class Found(RowArrays):
    """m matches, each the nearest row of one patient to one query.

    Attributes:
        queries: (m,) which query each answers.
    """

    queries: Ints
    distances: Floats
    features: Floats
    labels: Ints
    ids: Texts
    sites: Texts

    @classmethod
    def among(cls, rows: Rows, model: Model, queries: Floats, k: int) -> Self:
        """The k nearest patients of each query."""
        patient = np.cumsum(rows.first_rows) - 1
        # So many rows hold at least k patients.
        enough = int(np.sort(np.bincount(patient))[-k:].sum())
        at, distances = nearest(model.transform(rows.features), model.transform(queries), enough)
        at = at.ravel()
        asked = np.repeat(np.arange(len(queries)), enough)
        kept = first_patients(asked, patient[at], k)
        arrays = {name: part[at[kept]] for name, part in rows.arrays.items() if name != "keys"}
        return cls(asked[kept], distances.ravel()[kept], **arrays)

    def records(self) -> Records:
        """The matches as a reply carries them."""
        numbers = {name: part for name, part in self.arrays.items() if part.dtype != object}
        texts = {name: list(part.flat) for name, part in self.arrays.items() if name not in numbers}
        return {NUMBERS: pack(numbers), TEXTS: ConfigRecord({**texts})}

    @classmethod
    def from_reply(cls, reply: Message, n_queries: int, schema: Schema) -> Self:
        """The matches of a reply to that many queries, or `BadReplyError`."""
        content: Any = reply.content
        try:
            arrays = unpack(content[NUMBERS])
            m = len(arrays["queries"])
            expected: dict[str, tuple[int, ...]] = {"features": (m, len(schema.feature_names))}
            expected |= dict.fromkeys(("queries", "distances", "labels", "ids", "sites"), (m,))
            if schema.time:
                expected["times"] = (m,)
            if schema.carried:
                expected["carried"] = (m, len(schema.carried))
            for name, texts in content[TEXTS].items():
                arrays[name] = np.array([*map(str, texts)], object).reshape(expected[name])
            found = cls(**arrays)
            sound = not m or (
                shapes_of(arrays) == expected
                and np.isfinite(found.distances).all()
                and np.isin(found.queries, range(n_queries)).all()
                and np.isin(found.labels, range(len(schema.classes))).all()
            )
        except (KeyError, TypeError, ValueError):
            sound = False
        if not sound:
            raise BadReplyError("its matches are malformed")
        return replace(found, queries=found.queries.astype(int), labels=found.labels.astype(int))


def first_patients(queries: Ints, patients: Ints, k: int) -> Ints:
    """In a list sorted by query and rank, the first entries of each query's first k patients."""
    pairs = queries * (patients.max(initial=0) + 1) + patients
    first = np.sort(np.unique(pairs, return_index=True)[1])
    asked = queries[first]
    rank = np.arange(len(first)) - asked.searchsorted(asked)
    return first[rank < k]
