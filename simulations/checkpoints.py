"""A federation measured on the way: its scores, and what retraining everything would cost and give."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.federation.federation import Federation
from simulations.measures import PairedScores, Retraining, retrain, same_model, score_federation

MOST_CHECKPOINTS = 12
MOST_QUERIES = 4_000
"""Held-out rows scored at a checkpoint or at one site. The final scores have no such limit."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """One moment of a run.

    Attributes:
        at: the day of a scenario; otherwise the number of erasure rounds so far.
        patients: those then present, held-out ones included. Whoever has asked for erasure is not.
        waiting: the tickets that are not done. While there are any, the model is behind `retraining`.
        retraining: from scratch, on the patients then present.
    """

    at: float
    sites: int
    patients: int
    waiting: int
    scores: PairedScores | None
    retraining: Retraining
    equals_retrain: bool


def take_checkpoint(
    at: float, federation: Federation, present: Cohort, max_queries: int | None
) -> Checkpoint:
    settings = federation.settings
    retraining = retrain(present, settings)
    return Checkpoint(
        at=at,
        sites=len(set(present.sites)),
        patients=len(np.unique(settings.row_keys(present))),
        waiting=len(federation.pending),
        scores=score_federation(federation, query_limit(max_queries)),
        retraining=retraining,
        equals_retrain=same_model(federation.model, retraining.model),
    )


def query_limit(max_queries: int | None) -> int:
    return min(max_queries or MOST_QUERIES, MOST_QUERIES)
