"""One experiment: train, erase, and compare the result with a separate training from scratch."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.model import Model
from pateraser_fl.settings import Settings
from simulations.measures import (
    PairedScores,
    Retraining,
    model_distance,
    retrain,
    same_model,
    score_federation,
)
from simulations.runtimes import open_federation


@dataclass(frozen=True)
class SiteSummary:
    """A site at the first training, held-out patients included.

    Attributes:
        silent_shards: those with too few patients to send an update.
        voteless_shards: those that sent summaries, but lack the pairs to learn from.
    """

    name: str
    patients: int
    rows: int
    class_rows: tuple[int, ...]
    missing_share: float
    shards: int
    silent_shards: int
    voteless_shards: int


@dataclass(frozen=True, eq=False)
class Trial:
    """The outcome of `run_trial`. It holds no patient id.

    Attributes:
        erasures: one a round; `seconds` runs from filing the requests to the new model.
        equals_replay: whether the model equals retraining given the partition and the scaler. None for a
            method that fits neither, where `equals_retrain` says the same.
    """

    settings: Settings
    sites: tuple[SiteSummary, ...]
    shards: int
    training: Round
    original: Model
    before: PairedScores | None
    erasures: tuple[Round, ...]
    model: Model | None
    after: PairedScores | None
    retraining: Retraining
    equals_replay: bool | None

    @property
    def equals_retrain(self) -> bool:
        return same_model(self.model, self.retraining.model)

    @property
    def distance_to_retrain(self) -> float | None:
        return model_distance(self.model, self.retraining.model)


def run_trial(
    cohort: Cohort,
    settings: Settings,
    requests: Sequence[PatientRef] = (),
    *,
    batch: int = 1,
    score_before: bool = False,
    max_queries: int | None = None,
    runtime: str = "in-process",
) -> Trial:
    """Train on the cohort, then erase those patients in order, `batch` requests a round."""
    with open_federation(cohort, settings, runtime) as federation:
        settings, remaining = federation.settings, _without(cohort, federation, requests)
        with progress("Training", 1):
            training = federation.train()
        original, sites = federation.require_model(), summarise_sites(cohort, federation)
        before = score_federation(federation, max_queries) if score_before else None
        erasures = []
        with progress("Erasing", len(requests)) as advance:
            for start in range(0, len(requests), batch):
                erasures.append(erase_in_one_round(federation, requests[start : start + batch]))
                advance(len(erasures[-1].receipts))
        after = before if score_before and not requests else score_federation(federation, max_queries)
        model, shards, equals_replay = federation.model, len(federation.shards), check_replay(federation)
    del federation  # its rows need not be in memory beside the retraining's
    with progress("Retraining from scratch", 1):
        retraining = retrain(remaining, settings)
    return Trial(
        settings,
        sites,
        shards,
        training,
        original,
        before,
        tuple(erasures),
        model,
        after,
        retraining,
        equals_replay,
    )


def erase_in_one_round(federation: Federation, patients: Sequence[PatientRef]) -> Round:
    """File a request for each patient and run them, timed from the first request to the new model."""
    started = time.perf_counter()
    for patient in patients:
        federation.file_erasure(patient)
    outcome = federation.run_pending()
    if outcome.pending:
        raise TrainingError(f"An erasure is still pending. {outcome.pending[0].reason}.")
    return replace(outcome, seconds=time.perf_counter() - started)


def check_replay(federation: Federation) -> bool | None:
    """Whether the model equals retraining given the partition and scaler; None if the method fits neither."""
    method = federation.settings.method
    if not (method.given or method.overrides("partition") or method.overrides("prepare")):
        return None
    return same_model(federation.model, federation.replay())


def summarise_sites(cohort: Cohort, federation: Federation) -> tuple[SiteSummary, ...]:
    updates = federation.coordinator.state.updates
    shards = Counter(shard.site for shard in federation.shards)
    silent = Counter(shard.site for shard in federation.silent_shards)
    voteless = Counter(shard.site for shard, update in updates.items() if update and not update.votes)
    missing, n_classes = np.isnan(cohort.features).mean(axis=1), len(cohort.schema.classes)
    return tuple(
        SiteSummary(
            name=site,
            patients=len(set(cohort.ids[at])),
            rows=len(at),
            class_rows=tuple(np.bincount(cohort.labels[at], minlength=n_classes).tolist()),
            missing_share=float(missing[at].mean()),
            shards=shards[site],
            silent_shards=silent[site],
            voteless_shards=voteless[site],
        )
        for site, at in cohort.positions_by_site().items()
    )


def _without(cohort: Cohort, federation: Federation, patients: Sequence[PatientRef]) -> Cohort:
    """The input without those patients. A wrong id is refused here, before any training."""
    if not patients:
        return cohort
    keys = [keys for slots in federation.locate(*patients).values() for keys in slots.values()]
    return cohort.take(~np.isin(federation.settings.row_keys(cohort), np.concatenate(keys)))
