"""Measuring a federation: its scores with their intervals, its costs, and its comparison with retraining."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from statistics import fmean
from typing import Any, NamedTuple, Protocol

import numpy as np

from pateraser_fl import (
    Cohort,
    Federation,
    InProcessRuntime,
    InputError,
    Model,
    Round,
    Rows,
    Scores,
    Settings,
    TrainingError,
    score,
)
from pateraser_fl.arrays import shapes_of
from pateraser_fl.cli.shell import progress
from simulations.experiment.intervals import Estimate, difference, estimate
from simulations.experiment.shared_work import cohort_digest, once, training_key

MOST_QUERIES = 4_000
"""Held-out rows scored at a checkpoint or at one site. The final scores have no such limit."""
ROUNDING = 1e-9
"""A relative difference that summing in another order can cause; one patient in a million causes more."""


class Side(StrEnum):
    """Where a whole interval lies from a value, in the words of a report."""

    ABOVE = "above"
    BELOW = "below"
    UNCLEAR = "not clearly different from"


def side_of(interval: Estimate | None, value: float = 0.0) -> Side:
    """Where the estimate's interval lies from that value. Without an interval, that is unclear."""
    if interval is None or interval.low is None or interval.high is None:
        return Side.UNCLEAR
    if interval.low > value:
        return Side.ABOVE
    return Side.BELOW if interval.high < value else Side.UNCLEAR


class _Scored(Protocol):
    @property
    def auroc(self) -> float | None: ...
    @property
    def auroc_replicates(self) -> tuple[float | None, ...]: ...


def auroc_estimate(scores: _Scored, less: _Scored | None = None) -> Estimate | None:
    """An AUROC, or its difference from that of `less` on the same rows, with the jackknife's 95% interval."""
    value = scores.auroc
    replicates = scores.auroc_replicates
    if less is not None:
        value = difference(value, less.auroc)
        replicates = tuple(map(difference, replicates, less.auroc_replicates))
    if value is None or not replicates or None in replicates:
        return estimate([value])
    left_out = np.array(replicates, float)
    pseudo_values = value + (len(left_out) - 1) * (left_out.mean() - left_out)
    return estimate(pseudo_values.tolist())


@dataclass(frozen=True)
class PairedScores:
    """A model's scores, and those of Euclidean distance under the same scaling on the same queries."""

    learned: Scores
    euclidean: Scores

    @property
    def gain(self) -> Estimate | None:
        """The model's AUROC less that of Euclidean distance."""
        return auroc_estimate(self.learned, self.euclidean)


def score_federation(federation: Federation, max_queries: int | None = None) -> PairedScores | None:
    """Search at most `max_queries` held-out rows among all training rows. None without a model or either."""
    model = federation.model
    queries = sample(federation.held_out_rows(), max_queries)
    if model is None or not len(queries):
        return None
    gallery = federation.training_rows()
    n_classes = len(federation.settings.schema.classes)
    with progress("Scoring", 2 * len(queries)) as advance:

        def score_once(metric: Model) -> Scores | None:
            return once(
                lambda: ("scores", metric.sha256, cohort_digest(gallery), cohort_digest(queries)),
                lambda: score(metric, gallery, queries, n_classes, advance=advance),
            )

        learned = score_once(model)
        euclidean = score_once(model.scaling_only())
    return PairedScores(learned, euclidean) if learned and euclidean else None


def query_limit(max_queries: int | None) -> int:
    """How many held-out rows a checkpoint or a site scores, given the user's limit."""
    return min(max_queries or MOST_QUERIES, MOST_QUERIES)


def sample(rows: Rows, count: int | None) -> Rows:
    """At most that many rows, those of the lowest-hash patients: a random sample, alike for every model."""
    return rows.take(np.arange(len(rows))[:count])


class Cost(NamedTuple):
    """What a round took. `bytes` is 0 where the runtime does not count them."""

    seconds: float | None = None
    clients: float | None = None
    bytes: float | None = None
    exchanges: float | None = None
    messages: float | None = None


def cost_of(rounds: Sequence[Round], combine: Callable[[Any], float] = fmean) -> Cost:
    """The rounds' costs, each combined by that function. All are None without a round."""
    costs = [
        (
            outcome.seconds,
            len(outcome.contacted),
            outcome.bytes_moved or 0,
            outcome.exchanges,
            outcome.messages,
        )
        for outcome in rounds
    ]
    return Cost(*map(combine, zip(*costs, strict=True)))


def size_of(records: Iterable[Mapping[str, Any]]) -> int:
    """The bytes of all those named arrays."""
    return sum(np.asarray(array).nbytes for arrays in records for array in arrays.values())


@dataclass(frozen=True, eq=False)
class Retraining:
    """A separate training from scratch.

    Attributes:
        model: None if those patients give none.
        round: the training alone, with every shard's rows already in place.
        setup_seconds: hashing, partitioning and storing the rows before that.
    """

    model: Model | None
    round: Round
    setup_seconds: float


def retrain(cohort: Cohort, settings: Settings) -> Retraining:
    """Train a new federation on the cohort, on one core."""

    def create() -> Federation:
        return Federation.create(cohort, settings, runtime=InProcessRuntime(workers=1))

    return once(
        lambda: training_key("retraining", cohort, settings), lambda: timed_training(create)
    )


def trained_model(cohort: Cohort, settings: Settings) -> Model | None:
    """The model of a training from scratch; None if those patients are too few for the method."""
    try:
        return retrain(cohort, settings).model
    except (InputError, TrainingError):
        return None


def timed_training(create: Callable[[], Federation]) -> Retraining:
    """Train and close the federation that `create` sets up."""
    started = time.perf_counter()
    with create() as federation:
        setup_seconds = time.perf_counter() - started
        outcome = federation.run_pending()
        if outcome.pending:
            raise TrainingError(f"Retraining is not complete. {outcome.pending[0].reason}.")
        return Retraining(federation.model, outcome, setup_seconds)


def same_model(first: Model | None, second: Model | None) -> bool:
    """Whether both have the same bits, or neither exists."""
    if first is None or second is None:
        return first is second
    return first.sha256 == second.sha256


def equal_up_to_rounding(first: Model | None, second: Model | None) -> bool:
    """Whether each array agrees to within `ROUNDING` of its size. Of a linear model, only MMᵀ counts."""
    if first is None or second is None:
        return first is second
    ours, theirs = (
        model.to_arrays() | ({"matrix": model.mahalanobis} if model.is_linear else {})
        for model in (first, second)
    )
    if shapes_of(ours) != shapes_of(theirs) or ours.pop("clip") != theirs.pop("clip"):
        return False
    norm = np.linalg.norm
    return all(norm(array - theirs[name]) <= ROUNDING * norm(array) for name, array in ours.items())
