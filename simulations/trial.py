"""One experiment: train, erase, and compare the result with a separate training from scratch."""

import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.data.spelling import listed
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.in_process import InProcessRuntime
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.learning.model import Model
from pateraser_fl.settings import Settings
from simulations.checkpoints import MOST_QUERIES, Checkpoint, take_checkpoint
from simulations.measures import (
    PairedScores,
    Retraining,
    model_distance,
    retrain,
    same_model,
    score_federation,
)
from simulations.runtimes import open_federation
from simulations.site_results import SiteResult, compare_sites

_CHECKPOINTS = 5


@dataclass(frozen=True)
class SiteSummary:
    """A site as the input has it, held-out patients included.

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
        requests: how many each of `erasures` carried.
        checkpoints, site_results: measured only in a detailed run.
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
    requests: tuple[int, ...] = ()
    checkpoints: tuple[Checkpoint, ...] = ()
    site_results: tuple[SiteResult, ...] = ()

    @property
    def equals_retrain(self) -> bool:
        return same_model(self.model, self.retraining.model)

    @property
    def distance_to_retrain(self) -> float | None:
        return model_distance(self.model, self.retraining.model)

    @property
    def always_equal(self) -> bool:
        """Whether the model equalled retraining at the end, and at each checkpoint with nothing waiting."""
        return self.equals_retrain and all(one.equals_retrain or one.waiting for one in self.checkpoints)


def run_trial(
    cohort: Cohort,
    settings: Settings,
    requests: Sequence[PatientRef] = (),
    *,
    batch: int = 1,
    score_before: bool = False,
    max_queries: int | None = None,
    runtime: str = "in-process",
    workers: int | None = None,
    detailed: bool = False,
) -> Trial:
    """Train on the cohort, then erase those patients in order, `batch` requests a round.

    Args:
        workers: how many shards train side by side in the first training. Erasure rounds use one core, like
            the retraining that they are compared with.
        detailed: also measure what a report shows: checkpoints, and each site's results.
    """
    batches = [requests[start : start + batch] for start in range(0, len(requests), batch)]
    stops = set(np.linspace(0, len(batches), _CHECKPOINTS).round().tolist()) if detailed else set()
    with open_federation(cohort, settings, runtime, workers=workers) as federation:
        settings, remaining = federation.settings, _without(cohort, federation, requests)
        present = {stop: _without(cohort, federation, requests[: int(stop) * batch]) for stop in stops}
        training = first_training(federation)
        original, sites = federation.require_model(), summarise_sites(cohort, federation)
        before = score_federation(federation, max_queries) if score_before else None
        erasures, checkpoints = [], []
        with progress("Erasing", len(requests)) as advance:
            for done, patients in enumerate([(), *batches]):
                if patients:
                    erasures.append(erase_in_one_round(federation, patients))
                    advance(len(patients))
                if done in stops:
                    checkpoints.append(take_checkpoint(done, federation, present.pop(done), max_queries))
        if score_before and not requests:
            after = before
        else:
            after = full_scores(federation, checkpoints[-1] if checkpoints else None, max_queries)
        site_results = compare_sites(federation, remaining, max_queries) if detailed else ()
        model, shards, equals_replay = federation.model, len(federation.shards), check_replay(federation)
    del federation  # its rows need not be in memory beside the retraining's
    with progress("Retraining from scratch", 1):
        retraining = checkpoints[-1].retraining if checkpoints else retrain(remaining, settings)
    return Trial(
        settings=settings,
        sites=sites,
        shards=shards,
        training=training,
        original=original,
        before=before,
        erasures=tuple(erasures),
        model=model,
        after=after,
        retraining=retraining,
        equals_replay=equals_replay,
        requests=tuple(map(len, batches)),
        checkpoints=tuple(checkpoints),
        site_results=site_results,
    )


def first_training(federation: Federation) -> Round:
    """Train, then hold an in-process runtime to one core: more would pass for a gain over retraining."""
    try:
        with progress("Training", 1):
            training = federation.train()
    except TrainingError as error:
        updates = federation.coordinator.state.updates
        thin = sorted({shard.site for shard, update in updates.items() if not (update and update.votes)})
        if federation.pending or len(thin) < 2:
            raise
        raise TrainingError(f"{str(error).rstrip('.')} (thin sites: {listed(thin, 20)}).") from None
    if isinstance(federation.runtime, InProcessRuntime):
        federation.runtime.workers = 1
    return training


def full_scores(
    federation: Federation, now: Checkpoint | None, max_queries: int | None
) -> PairedScores | None:
    """The scores of a checkpoint that was just taken, unless its limit on queries cut them short."""
    if now is not None and (now.scores is None or now.scores.learned.queries < MOST_QUERIES):
        return now.scores
    return score_federation(federation, max_queries)


def erase_in_one_round(federation: Federation, patients: Sequence[PatientRef]) -> Round:
    """Erase those patients under one ticket, timed from the request to the new model."""
    started = time.perf_counter()
    outcome = federation.erase(*patients)
    if outcome.pending:
        raise TrainingError(f"An erasure is still pending. {outcome.pending[0].reason}.")
    return replace(outcome, seconds=time.perf_counter() - started)


def check_replay(federation: Federation) -> bool | None:
    """Whether the model equals retraining given the partition and scaler; None if the method fits neither."""
    if not federation.settings.method.keeps_choices:
        return None
    return same_model(federation.model, federation.replay())


def summarise_sites(cohort: Cohort, federation: Federation) -> tuple[SiteSummary, ...]:
    updates = federation.coordinator.state.updates
    settings = federation.settings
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
            shards=0 if settings.method.pools_sites else settings.shards[site],
            silent_shards=silent[site],
            voteless_shards=voteless[site],
        )
        for site, at in cohort.positions_by_site().items()
    )


def _without(cohort: Cohort, federation: Federation, patients: Sequence[PatientRef]) -> Cohort:
    """The input without those patients. A wrong id is refused here, before any training."""
    if not patients:
        return cohort
    places = federation.locate(*patients, distinct=True)
    keys = [keys for slots in places.values() for keys in slots.values()]
    return cohort.take(~np.isin(federation.settings.row_keys(cohort), np.concatenate(keys)))
