"""A node's part in search and prediction: its nearest patients, or counts of them, as message records."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from flwr.app import ConfigRecord, Message

from pateraser_fl.arrays import Floats, Ints, Texts
from pateraser_fl.federation.messages import (
    MODEL,
    BadReplyError,
    Header,
    Records,
    RefusalError,
    pack,
    unpack,
)
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Task
from pateraser_fl.neighbours import nearest
from pateraser_fl.prediction import N_RADII, Voters
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED

# The types of message
OPTED_IN = "query.opted_in"
SIMILAR = "query.similar"
CLASS_ROWS = "query.class_rows"
VOTERS = "query.voters"

# The names of their records
COUNTS = "counts"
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

    def records(self) -> Records:
        """The matches as a reply carries them."""
        numbers = dict(vars(self))
        names = {name: list(numbers.pop(name)) for name in ("ids", "sites")}
        return {_FOUND: pack(numbers), SEARCH: ConfigRecord({**names})}

    @classmethod
    def from_reply(cls, reply: Message, n_queries: int, task: Task) -> Self:
        """The matches of a reply to that many queries, or `BadReplyError`."""
        content: Any = reply.content
        try:
            names = {
                name: np.array([*map(str, content[SEARCH][name])], object)
                for name in ("ids", "sites")
            }
            arrays = unpack(content[_FOUND]) | names
            found = cls(**arrays)
            features = arrays.pop("features")
            sound = (
                all(array.shape == found.ids.shape for array in arrays.values())
                and features.shape == (len(found.ids), task.n_columns)
                and np.isfinite(found.distances).all()
                and np.isin(found.queries, range(n_queries)).all()
                and np.isin(found.labels, range(task.n_classes)).all()
            )
        except (KeyError, TypeError):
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


def _opted_in(site: Site, header: Header, content: Any) -> Records:
    return {SEARCH: ConfigRecord({"opted_in": site.store.searchable()})}


def _similar(site: Site, header: Header, content: Any) -> Records:
    """The k nearest patients of each query. A site's first shard also answers for its rows in no shard."""
    _require_consent(site)
    model = Model.from_arrays(unpack(content[MODEL]))
    queries = unpack(content[QUERIES])["rows"]
    k = content[SEARCH]["k"]
    slots = [header.shard.number]
    if header.shard.number == 0:
        slots += [HELD_OUT, UNASSIGNED]
    # So that no erasure falls between reading the rows and the requests.
    with site.store.transaction():
        rows = Rows.join([site.current_rows(slot) for slot in slots])

    patient = np.cumsum(rows.first_rows) - 1
    enough = int(np.sort(np.bincount(patient))[-k:].sum())  # so many rows hold at least k patients
    positions, distances = nearest(model.transform(rows.features), model.transform(queries), enough)
    positions = positions.ravel()
    asked = np.repeat(np.arange(len(queries)), enough)
    kept = first_patients(asked, patient[positions], k)
    at = positions[kept]
    return Found(
        queries=asked[kept],
        distances=distances.ravel()[kept],
        features=rows.features[at],
        labels=rows.labels[at],
        ids=rows.ids[at],
        sites=rows.sites[at],
    ).records()


def _class_rows(site: Site, header: Header, content: Any) -> Records:
    """The site's training rows by class."""
    counts = np.bincount(_voting_rows(site).labels, minlength=site.task.n_classes)
    return {COUNTS: pack({COUNTS: counts})}


def _voters(site: Site, header: Header, content: Any) -> Records:
    """The site's rows around each query: by radius or, once the radii are chosen, by class."""
    rows = _voting_rows(site)
    n_classes = site.task.n_classes
    model = Model.from_arrays(unpack(content[MODEL]))
    arrays = unpack(content[QUERIES])
    queries = arrays["rows"]
    radii = arrays.get("radii")
    k = content[SEARCH]["k"]
    if not len(rows):
        counts = np.zeros((len(queries), N_RADII if radii is None else n_classes), np.int64)
    elif radii is None:
        counts = Voters(model, rows, n_classes).count_by_radius(queries, k)
    else:
        counts = Voters(model, rows, n_classes).count_by_class(queries, radii.astype(np.int64), k)
    return {COUNTS: pack({COUNTS: counts})}


def _voting_rows(site: Site) -> Rows:
    _require_consent(site)
    # So that no erasure falls between reading the rows and the requests.
    with site.store.transaction():
        return site.training_rows()


def _require_consent(site: Site) -> None:
    if not site.store.searchable():
        raise RefusalError("its site has not opted in to the search")


HANDLERS = {
    OPTED_IN: _opted_in,
    SIMILAR: _similar,
    CLASS_ROWS: _class_rows,
    VOTERS: _voters,
}
"""The `ClientApp`'s handler for each type of message."""
