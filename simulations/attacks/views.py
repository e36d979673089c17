"""What a party has of one erasure, as named arrays, whatever the method."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pateraser_fl import ShardId
from pateraser_fl.arrays import Arrays
from pateraser_fl.federation.messages import ASKED, HEADER, unpack
from pateraser_fl.federation.runtimes.in_process import Exchange

PARTIES = ("server", "history", "outsider")


@dataclass(frozen=True, eq=False)
class View:
    """All that one party has of one round of erasures. Treat the arrays as read-only.

    Attributes:
        party: "server" has the messages to and from the patient's shard, and the sum of the other shards'
            replies; "history" has the server's memory, `with_totals`; "outsider" has the published model.
        before, after: those arrays by name. A message's array is named `[STEP ]N/sent/RECORD/ARRAY` or
            `[STEP ]N/reply/RECORD/ARRAY` for the Nth exchange of that step, as in `0/reply/update/centre`.
            Its `before` is the last one of that name, if there was any.
        requests: how many patients left that shard or, for the other parties, the federation.
        rows: how many rows it held before and after.
        series: views that share this follow each other at one shard, or in one federation.
    """

    party: str
    before: Arrays
    after: Arrays
    requests: int
    rows: tuple[int, int]
    series: tuple[int, ShardId | None]


class MessageArchive:
    """A server's record of the last array of each name that it exchanged with each shard."""

    def __init__(self) -> None:
        self._last = defaultdict[ShardId, Arrays](dict)

    def add(
        self, log: Iterable[Exchange], asked: Collection[ShardId]
    ) -> dict[ShardId, tuple[Arrays, Arrays]]:
        """Take in the exchanges of one request. Returns a view's `before` and `after` for each of `asked`."""
        new = _by_shard(log)
        old = defaultdict[ShardId, Arrays](dict)
        for shard, arrays in new.items():
            last = self._last[shard]
            old[shard] = {name: last[name] for name in arrays if name in last}
            last.update(arrays)
        others = [shard for shard in new if shard not in asked]
        old_sums = _summed_replies(old[shard] for shard in others)
        new_sums = _summed_replies(new[shard] for shard in others)
        return {shard: (old[shard] | old_sums, new[shard] | new_sums) for shard in asked}


def with_totals(memory: Arrays) -> Arrays:
    """A server's memory, and the sum of its arrays of each shape: it may keep one for each shard."""
    by_shape = defaultdict(list)
    for array in memory.values():
        by_shape[array.shape].append(array)
    return memory | {
        f"total of shape {shape}": np.sum(alike, axis=0)
        for shape, alike in by_shape.items()
        if len(alike) > 1
    }


def _by_shard(log: Iterable[Exchange]) -> dict[ShardId, Arrays]:
    """Every array that crossed. Where a reply has the shape of what was sent, also their difference."""
    arrays = defaultdict[ShardId, Arrays](dict)
    times = Counter[tuple[ShardId, str]]()
    for exchange in log:
        shard = exchange.shard
        message: Any = exchange.message
        step = f"{message.content[ASKED]['step']} " if ASKED in message.content else ""
        prefix = f"{step}{times[shard, step]}"
        times[shard, step] += 1
        found = arrays[shard]
        sent = _numbers(message)
        for name, array in sent.items():
            found[f"{prefix}/sent/{name}"] = array
        for name, array in _numbers(exchange.reply).items():
            found[f"{prefix}/reply/{name}"] = array
            alike = [other for other in sent if sent[other].shape == array.shape]
            if alike and array.size > 1:
                partner = name if name in alike else alike[0]
                found[f"{prefix}/reply less sent/{name}"] = array - sent[partner]
    return arrays


def _numbers(message: Any) -> Arrays:
    """The arrays, metrics and numeric settings of a Flower message."""
    if message is None or not message.has_content():
        return {}
    numbers = {}
    for title, record in message.content.items():
        if title in (HEADER, ASKED):
            continue
        values = unpack(record) if title in message.content.array_records else record
        for name, value in values.items():
            if np.asarray(value).dtype.kind in "biuf":
                numbers[f"{title}/{name}"] = np.array(value, float)
    return numbers


def _summed_replies(shards: Iterable[Arrays]) -> Arrays:
    total: Arrays = {}
    for arrays in shards:
        for name, array in arrays.items():
            key = f"others/{name}"
            if "/reply/" in name and total.get(key, array).shape == array.shape:
                total[key] = total.get(key, 0.0) + array
    return total
