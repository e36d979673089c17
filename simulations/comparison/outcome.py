"""What one run measured, as flat named figures. It holds no patient id."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, median
from typing import TypeAlias

from pateraser_fl.scoring import HEADLINE
from simulations.comparison.intervals import difference
from simulations.measures import PairedScores
from simulations.trial import Trial

Measures: TypeAlias = dict[str, float | bool | str | None]


@dataclass(frozen=True)
class Outcome:
    """The measures of a run and its models' notes, or why it failed."""

    measures: Mapping[str, float | bool | str | None] = field(default_factory=dict)
    notes: Sequence[str] = ()
    error: str | None = None


def trial_outcome(trial: Trial, more: Measures) -> Outcome:
    """A trial's figures, added to or replaced by `more`. Costs count only rounds that asked a client."""
    rounds = [one for one in trial.erasures if one.contacted]
    seconds = [one.seconds for one in rounds]
    measures: Measures = {
        **_scores("before", trial.before),
        **_scores("after", trial.after),
        "queries": 0 if trial.after is None else trial.after.learned.queries,
        "clients": trial.shards,
        "train_seconds": trial.training.seconds,
        "train_bytes": trial.training.bytes_moved,
        "erasure_rounds": len(rounds),
        "erasure_seconds": _mean(seconds),
        "erasure_seconds_median": median(seconds) if rounds else None,
        "erasure_seconds_total": sum(seconds),
        "clients_contacted": _mean([len(one.contacted) for one in rounds]),
        "erasure_bytes": _mean([one.bytes_moved or 0 for one in rounds]),
        "retrain_seconds": trial.retraining.seconds,
        "retrain_bytes": trial.retraining.bytes_moved,
        "distance_to_retrain": trial.distance_to_retrain,
        "equals_retrain": trial.equals_retrain,
        "equals_retrain_given_partition": trial.equals_replay,
        "model_sha256": None if trial.model is None else trial.model.sha256,
        **more,
    }
    last = ("The erasures left no model.",) if trial.model is None else trial.model.notes
    return Outcome(measures, list(dict.fromkeys((*trial.original.notes, *last))))


def _scores(when: str, scores: PairedScores | None) -> Measures:
    measures: Measures = {}
    for name in HEADLINE:
        learned, euclidean = (
            (None, None)
            if scores is None
            else (getattr(one, name) for one in (scores.learned, scores.euclidean))
        )
        measures[f"{when}_{name}"] = learned
        measures[f"{when}_{name}_euclidean"] = euclidean
        measures[f"{when}_{name}_gain"] = difference(learned, euclidean)
    return measures


def _mean(values: Sequence[float]) -> float | None:
    return fmean(values) if values else None
