"""A node's part in similar-patient search: the nearest of its own patients, as message records."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from flwr.app import ConfigRecord, RecordDict

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.federation.messages import BadReplyError, pack, unpack
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.method import Task
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.neighbours import nearest
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED

OPTED_IN = "query.opted_in"
SIMILAR = "query.similar"
QUERIES = "queries"
SEARCH = "search"
_FOUND = "found"


@dataclass(frozen=True, eq=False, repr=False)
class Found:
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

    def records(self) -> dict[str, Any]:
        numbers = {name: getattr(self, name) for name in ("queries", "distances", "features", "labels")}
        return {_FOUND: pack(numbers), SEARCH: ConfigRecord({"ids": [*self.ids], "sites": [*self.sites]})}

    @classmethod
    def from_records(cls, content: RecordDict, n_queries: int, task: Task) -> Self:
        """The matches of a reply, or `BadReplyError`."""
        try:
            numbers, names = unpack(content[_FOUND]), dict[str, Any](content[SEARCH])
            ids, sites = (np.array([*map(str, names[key])], object) for key in ("ids", "sites"))
            queries, distances, labels = (numbers[key] for key in ("queries", "distances", "labels"))
            sound = (
                all(one.shape == ids.shape for one in (sites, queries, distances, labels))
                and numbers["features"].shape == (len(ids), task.n_columns)
                and np.isfinite(distances).all()
                and np.isin(queries, range(n_queries)).all()
                and np.isin(labels, range(task.n_classes)).all()
            )
        except (KeyError, TypeError):
            sound = False
        if not sound:
            raise BadReplyError("its matches are malformed")
        return cls(queries.astype(int), distances, numbers["features"], labels.astype(int), ids, sites)


def search_shard(site: Site, number: int, model: Model, queries: Floats, k: int) -> Found:
    """The k nearest patients of each query. A site's first shard also answers for its rows in no shard."""
    with site.store.transaction():  # so that no erasure falls between reading the rows and the requests
        slots = (number, HELD_OUT, UNASSIGNED) if number == 0 else (number,)
        rows = Rows.join([site.current_rows(slot) for slot in slots])
    patient = np.cumsum(rows.first_rows) - 1
    enough = int(np.sort(np.bincount(patient))[-k:].sum())  # so many rows hold at least k patients
    positions, distances = nearest(model.transform(rows.features), model.transform(queries), enough)
    asked, positions = np.repeat(np.arange(len(queries)), enough), positions.ravel()
    kept = first_patients(asked, patient[positions], k)
    at = positions[kept]
    return Found(
        asked[kept], distances.ravel()[kept], rows.features[at], rows.labels[at], rows.ids[at], rows.sites[at]
    )


def first_patients(queries: Ints, patients: Ints, k: int) -> Ints:
    """In a list sorted by query and rank, the first entries of each query's first k patients."""
    first = np.sort(np.unique(queries * (patients.max(initial=0) + 1) + patients, return_index=True)[1])
    rank = np.arange(len(first)) - queries[first].searchsorted(queries[first])
    return first[rank < k]
