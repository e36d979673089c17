"""A node's part in search and prediction: its nearest patients, or counts of them, as message records."""

from typing import Any

import numpy as np
from flwr.app import ConfigRecord

from pateraser_fl.federation.messages import (
    MODEL,
    Header,
    Records,
    RefusalError,
    pack,
    unpack,
)
from pateraser_fl.federation.search.found import Found
from pateraser_fl.federation.site import Site
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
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
    return Found.among(rows, model, queries, k).records()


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
