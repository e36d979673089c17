"""Prediction as Flower `query` rounds, in which a site answers with counts, never ids or rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from flwr.app import ConfigRecord, Message
from numpy.typing import ArrayLike

from pateraser_fl.arrays import Ints
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.messages import MODEL, BadReplyError, pack, unpack
from pateraser_fl.federation.search.consent import ConsentingSites, checked_rows
from pateraser_fl.federation.search.node import CLASS_ROWS, COUNTS, QUERIES, SEARCH, VOTERS
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.prediction import N_RADII, Risks, chosen_radii, enough_voters

_COUNTS_A_ROUND = 2**24
"""The replies of one round then take 130 MB."""


@dataclass(frozen=True, eq=False)
class Prediction(Risks):
    """`probabilities`, their `interval` and the `votes` behind them, each (rows, classes).

    Attributes:
        searched, not_opted_in: the sites that got the rows, and those that did not.
        failed: the reason, for each site's node that gave no valid reply. It was not asked again.
    """

    searched: tuple[str, ...]
    not_opted_in: tuple[str, ...]
    failed: Mapping[ShardId, str]


def predict_rows(federation: Federation, rows: ArrayLike) -> Prediction:
    """The risks of (q, d) encoded rows, from the vote of similar patients at the sites that have opted in."""
    model = federation.require_model()
    queries = checked_rows(federation, rows)
    sites = ConsentingSites(federation)
    n_classes = federation.coordinator.task.n_classes
    class_rows = _total(sites, CLASS_ROWS, (n_classes,))
    if not class_rows.any():
        raise TrainingError("The sites that have opted in hold no patient; opt in further sites.")
    voters = enough_voters(class_rows)
    asked = {MODEL: pack(model.to_arrays()), SEARCH: ConfigRecord({"k": voters})}
    votes = np.zeros((len(queries), n_classes), np.int64)
    step = max(1, _COUNTS_A_ROUND // (len(sites.opted_in) * N_RADII))
    for start in range(0, len(queries), step):
        # One round finds each query's radius, and the next counts the classes within it.
        block = queries[start : start + step]
        asked[QUERIES] = pack({"rows": block})
        counts = _total(sites, VOTERS, (len(block), N_RADII), **asked)
        asked[QUERIES] = pack({"rows": block, "radii": chosen_radii(counts, voters)})
        votes[start : start + step] = _total(sites, VOTERS, (len(block), n_classes), **asked)
    votes[~federation.settings.schema.have_values(queries)] = 0  # nobody is similar to an empty row
    return Prediction(votes, class_rows, sites.opted_in, sites.not_opted_in, sites.failed)


def _total(
    sites: ConsentingSites, message_type: str, shape: tuple[int, ...], **records: Any
) -> Ints:
    """The sum of the sites' counts. A site's first node answers for all its shards."""

    def read(reply: Message) -> Ints:
        counts = unpack(reply.content.get(COUNTS), {COUNTS: shape})[COUNTS]
        if not (counts == counts.clip(0, 2**40).round()).all():
            raise BadReplyError("its counts are not whole numbers from 0 up")
        return counts.astype(np.int64)

    first_shards = [ShardId(name, 0) for name in sites.opted_in]
    answering = [shard for shard in first_shards if shard not in sites.failed]
    answers = sites.ask(answering, message_type, read, **records)
    if not answers:
        shard, reason = next(iter(sites.failed.items()))
        raise TrainingError(f"No site answered; shard {shard} failed because {reason}.")
    return sum(answers.values(), np.zeros(shape, np.int64))
