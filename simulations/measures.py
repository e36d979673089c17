"""What every experiment measures: scores beside Euclidean's, and the comparison with retraining."""

import time
from dataclasses import dataclass

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.learning.model import Model
from pateraser_fl.scoring import Scores, score
from pateraser_fl.settings import Settings


@dataclass(frozen=True)
class PairedScores:
    """A model's scores, and those of Euclidean distance under the same scaling on the same queries."""

    learned: Scores
    euclidean: Scores


@dataclass(frozen=True, eq=False)
class Retraining:
    """A separate training from scratch, in process and on one core.

    Attributes:
        model: None if those patients give none.
        seconds: the training round alone, with every shard's rows already in place.
        setup_seconds: hashing, partitioning and storing the rows before that.
    """

    model: Model | None
    seconds: float
    setup_seconds: float
    clients_contacted: int
    bytes_moved: int


def score_federation(federation: Federation, max_queries: int | None = None) -> PairedScores | None:
    """Held-out patients against all sites' training rows. None without a model, or without either."""
    model, queries = federation.model, federation.held_out_rows()
    if model is None or not len(queries):
        return None
    gallery, n_classes = federation.training_rows(), len(federation.settings.schema.classes)
    with progress("Scoring", 2 * min(len(queries), max_queries or len(queries))) as advance:
        learned, euclidean = (
            score(one, gallery, queries, n_classes, max_queries=max_queries, advance=advance)
            for one in (model, model.euclidean())
        )
    return PairedScores(learned, euclidean) if learned and euclidean else None


def retrain(cohort: Cohort, settings: Settings) -> Retraining:
    started = time.perf_counter()
    fresh = Federation.create(cohort, settings, runtime=InProcessRuntime(workers=1))
    setup_seconds = time.perf_counter() - started
    outcome = fresh.run_pending()
    if outcome.pending:
        raise TrainingError(f"Retraining is not complete. {outcome.pending[0].reason}.")
    return Retraining(
        fresh.model, outcome.seconds, setup_seconds, len(outcome.contacted), outcome.bytes_moved or 0
    )


def same_model(one: Model | None, other: Model | None) -> bool:
    """Whether both have the same bits, or neither exists."""
    return one is other if one is None or other is None else one.sha256 == other.sha256


def model_distance(one: Model | None, other: Model | None) -> float | None:
    return None if one is None or other is None else one.distance_to(other)
