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
from pateraser_fl.federation.search.node import COUNTS, QUERIES, SEARCH, VOTERS
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.outcomes import chosen_horizon
from pateraser_fl.prediction.risks import Risks, counted_risks
from pateraser_fl.prediction.unlike import counted_unlike

_ANSWERS_A_ROUND = 2**15
"""Queries times sites. The replies of one round then take 100 MB."""


@dataclass(frozen=True, eq=False)
class Prediction(Risks):
    """`probabilities`, their `interval` and the `votes` behind them, each (rows, classes).

    Attributes:
        reasons: for each row, why its probabilities are NaN; or "".
        searched, not_opted_in: the sites that got the rows, and those that did not.
        failed: the reason, for each site's node that gave no valid reply. It was not asked again.
    """

    reasons: list[str]
    searched: tuple[str, ...]
    not_opted_in: tuple[str, ...]
    failed: Mapping[ShardId, str]


def predict_rows(
    federation: Federation, rows: ArrayLike, horizon: float | None = None
) -> Prediction:
    """The risks of (q, d) encoded rows, from the patients at the sites that have opted in."""
    model = federation.require_model()
    schema = federation.settings.schema
    queries = checked_rows(federation, rows)
    horizon = chosen_horizon(schema, horizon)
    sites = ConsentingSites(federation)

    def ask(question: str, shape: tuple[int, ...], **arrays: Any) -> Ints:
        asked = ConfigRecord({"question": question, "shape": list(shape), "horizon": horizon or 0})
        records = {MODEL: pack(model.to_arrays()), SEARCH: asked, QUERIES: pack(arrays)}
        return _total(sites, shape, records)

    step = _ANSWERS_A_ROUND // (len(sites.opted_in) or 1) + 1
    risks = counted_risks(ask, model, queries, schema, horizon, step=step)
    risks.require_follow_up()
    reasons = counted_unlike(ask, model, queries, schema, risks.stored.sum(), step)
    withheld = reasons != ""
    risks.probabilities[withheld] = np.nan
    risks.counts[withheld] = 0
    return Prediction(
        **vars(risks),
        reasons=reasons.tolist(),
        searched=sites.opted_in,
        not_opted_in=sites.not_opted_in,
        failed=sites.failed,
    )


def _total(sites: ConsentingSites, shape: tuple[int, ...], records: dict[str, Any]) -> Ints:
    """The sum of the sites' counts. A site's first node answers for all its shards."""

    def read(reply: Message) -> Ints:
        counts = unpack(reply.content.get(COUNTS), {COUNTS: shape})[COUNTS]
        if not (counts == counts.clip(0, 2**50).round()).all():
            raise BadReplyError("its counts are not whole numbers from 0 up")
        return counts.astype(np.int64)

    first_shards = [ShardId(name, 0) for name in sites.opted_in]
    answering = [shard for shard in first_shards if shard not in sites.failed]
    answers = sites.ask(answering, VOTERS, read, **records)
    if not answers:
        shard, reason = next(iter(sites.failed.items()))
        raise TrainingError(f"No site answered; shard {shard} failed because {reason}.")
    return sum(answers.values(), np.zeros(shape, np.int64))
