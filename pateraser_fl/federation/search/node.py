"""A node's part in search and prediction: its nearest patients, or counts of them, as message records."""

from typing import Any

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
from pateraser_fl.prediction.voters import Voters
from pateraser_fl.storage.stores import HELD_OUT, UNASSIGNED

# The types of message
OPTED_IN = "query.opted_in"
SIMILAR = "query.similar"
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


def _voters(site: Site, header: Header, content: Any) -> Records:
    """The counts of the site's training rows that a prediction asks for."""
    _require_consent(site)
    asked = content[SEARCH]
    if asked["question"] not in Voters.QUESTIONS:
        raise RefusalError("it does not know that question")
    with site.store.transaction():
        rows = site.training_rows()
    model = Model.from_arrays(unpack(content[MODEL]))
    voters = Voters(model, rows, site.settings.schema, asked["horizon"])
    counts = voters.answer(asked["question"], asked["shape"], **unpack(content[QUERIES]))
    return {COUNTS: pack({COUNTS: counts})}


def _require_consent(site: Site) -> None:
    if not site.store.searchable():
        raise RefusalError("its site has not opted in to the search")


HANDLERS = {
    OPTED_IN: _opted_in,
    SIMILAR: _similar,
    VOTERS: _voters,
}
"""The `ClientApp`'s handler for each type of message."""
