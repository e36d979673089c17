"""Flower `query` rounds to the sites that have opted in. No other site is sent a patient's values."""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import numpy as np
from flwr.app import ConfigRecord, Message
from numpy.typing import ArrayLike

from pateraser_fl.arrays import Floats
from pateraser_fl.errors import InputError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.messages import Header, Traffic
from pateraser_fl.federation.search.node import OPTED_IN, SEARCH
from pateraser_fl.learning.shard import ShardId

_Answer = TypeVar("_Answer")


class ConsentingSites:
    """Asks every site of a federation whether it has opted in, and then carries further rounds.

    Attributes:
        opted_in, not_opted_in: the sites that said yes, and no.
        failed: the reason, for each shard that has given no valid reply in any round so far.
    """

    def __init__(self, federation: Federation) -> None:
        self._settings = federation.settings
        self._traffic = Traffic(federation.link)
        self.failed: dict[ShardId, str] = {}
        first_shards = [shard for shard in federation.shards if shard.number == 0]
        consent = self.ask(first_shards, OPTED_IN, _agrees)
        self.opted_in = tuple(shard.site for shard in consent if consent[shard])
        self.not_opted_in = tuple(shard.site for shard in consent if not consent[shard])
        if not (self.opted_in or self.failed):
            raise InputError(
                "No site has opted in to the search, which discloses the query to the sites and their "
                "answers to you; opt sites in with `pateraser opt-in`."
            )

    def ask(
        self,
        shards: Iterable[ShardId],
        message_type: str,
        read: Callable[[Message], _Answer],
        **records: Any,
    ) -> dict[ShardId, _Answer]:
        """One round with those records. `read` turns a reply into its answer, or raises `BadReplyError`."""
        headers = [Header(shard, self._settings.fingerprint(shard.site)) for shard in shards]
        return self._traffic.ask(headers, message_type, read, self.failed, **records)


def checked_rows(federation: Federation, rows: ArrayLike) -> Floats:
    """The query rows as an array, or `InputError` if they do not have the federation's columns."""
    queries = np.asarray(rows, float)
    width = federation.coordinator.task.n_columns
    if queries.ndim != 2 or queries.shape[1] != width:
        raise InputError(f"The rows must have shape (n, {width}), got {queries.shape}.")
    return queries


def _agrees(reply: Message) -> bool:
    record = reply.content.get(SEARCH)
    return isinstance(record, ConfigRecord) and record.get("opted_in") is True
