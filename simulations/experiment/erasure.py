"""Train a federation, erase patients from it, and compare it with a separate training from scratch."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from pateraser_fl.arrays import Bools
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort, RowCounts
from pateraser_fl.data.spelling import listed
from pateraser_fl.errors import InputError, TrainingError, suggest
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.privacy import ended_accounts
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.federation.runtimes.ray_runtime import RayRuntime
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.update import Update
from pateraser_fl.methods.registry import method_name, require
from pateraser_fl.settings import Settings
from simulations.experiment.clinical import Clinical, Validation, assess
from simulations.experiment.deletion import Deletion, resolve, rows_of
from simulations.experiment.forgetting import Forgetting, Probe
from simulations.experiment.measures import (
    MOST_QUERIES,
    Checkpoint,
    PairedScores,
    Retraining,
    equal_up_to_rounding,
    model_distance,
    retrain,
    same_model,
    score_federation,
    stored_bytes,
    take_checkpoint,
)
from simulations.experiment.records import Models
from simulations.experiment.schema_changes import schema_changes
from simulations.experiment.shared_work import once, training_key
from simulations.experiment.site_results import SiteResult, compare_sites
from simulations.options.commands import RUNTIMES

_CHECKPOINTS = 5
"""The start, the end and the quarters: enough for a curve, and each costs a retraining."""


@dataclass(frozen=True)
class SiteSummary:
    """A site as the input has it, held-out patients included.

    Attributes:
        silent_shards: those with too few patients to send an update.
        voteless_shards: those that sent an update, but count too few patients of some class to vote.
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
class TrialResult:
    """The models, rounds and scores of one trial. It holds no patient id.

    Attributes:
        erasures: one a round; `seconds` runs from filing the requests to the new model.
        equals_replay: whether the model equals retraining given the partition and the scaler. None for a
            method that fits neither, where `equals_retrain` says the same.
        requests: how many each of `erasures` carried.
        checkpoints, site_results: measured only in a detailed run.
        withdrawals: a round for each site that withdrew, timed like an erasure.
        stored: the bytes that the method kept after the first training, at the server and at the clients.
        schema_changes: what a schema of the remaining patients would change; None if that is unchecked.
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
    withdrawals: tuple[Round, ...] = ()
    stored: tuple[int, int] = (0, 0)
    deletion: Deletion = field(default_factory=Deletion)
    forgetting: Forgetting = field(default_factory=Forgetting)
    clinical: Clinical = field(default_factory=Clinical)
    schema_changes: tuple[str, ...] | None = None

    @property
    def same_schema(self) -> bool | None:
        return None if self.schema_changes is None else not self.schema_changes

    @property
    def models(self) -> Models:
        return Models(self.original, self.model, self.retraining.model)

    @property
    def removals(self) -> list[Round]:
        """The rounds that had something to forget: erasures that asked a client, and withdrawals."""
        return [*(one for one in self.erasures if one.contacted), *self.withdrawals]

    @property
    def equals_up_to_rounding(self) -> bool:
        return equal_up_to_rounding(self.model, self.retraining.model)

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

    @property
    def broke_guarantee(self) -> bool:
        """Whether a method that promises to equal retraining did not."""
        return method_name(self.settings.method) in ("exact", "curves") and not self.always_equal


def train_and_erase(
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
    deletion: Deletion | None = None,
    own_measures: Mapping[str, Callable[..., Any]] | None = None,
    validation: Validation | None = None,
    as_read: Cohort | None = None,
) -> TrialResult:
    """Train on the cohort, erase those patients in order, `batch` requests a round, then the `deletion`.

    Args:
        workers: how many shards train side by side in the first training. Erasure rounds use one core, like
            the retraining that they are compared with.
        detailed: also measure what a report shows: checkpoints, and each site's results.
        own_measures: if given, even empty, the forgetting is measured, and these functions are called.
        as_read: the same rows at their own sites, if the cohort's are simulated.
    """
    as_read = cohort if as_read is None else as_read
    deletion = deletion or Deletion()
    plan = resolve(deletion, cohort, settings, requests)
    cohort, batches = plan.cohort, [*batched(requests, batch), *[plan.patients] * bool(plan.patients)]
    if batches:
        require(settings.method, "erase")
    if plan.sites:
        require(settings.method, "withdraw")
    steps = len(batches) + len(plan.sites)
    stops = checkpoint_steps(steps) if detailed else set()
    with open_federation(cohort, plan.settings, runtime, workers=workers) as federation:
        settings = federation.settings
        stays = {stop: _left_after(stop, batches, plan.sites, cohort, federation) for stop in {*stops, steps}}
        remaining = cohort.take(stays[steps]) if steps else cohort
        training = _shared_training(federation, cohort)
        original, sites = federation.require_model(), summarise_sites(cohort, federation)
        stored, shards = stored_bytes(federation), len(federation.shards)
        before = score_federation(federation, max_queries) if score_before else None
        erasures, withdrawals, checkpoints = [], [], []
        with progress("Erasing", steps) as advance:
            for done, step in enumerate([None, *batches, *plan.sites]):
                if isinstance(step, str):
                    withdrawals.append(_completed(federation.withdraw_site, step))
                elif step is not None:
                    erasures.append(erase_in_one_round(federation, step))
                check_model_survived(federation)
                advance(step is not None)
                if done in stops:
                    checkpoints.append(
                        take_checkpoint(done, federation, cohort.take(stays[done]), max_queries)
                    )
        if score_before and not steps:
            after = before
        else:
            after = full_scores(federation, checkpoints[-1] if checkpoints else None, max_queries)
        site_results = compare_sites(federation, remaining, max_queries) if detailed else ()
        clinical = assess(federation, remaining, validation, max_queries)
        model, equals_replay = federation.model, check_replay(federation)
    del federation  # its rows need not be in memory beside the retraining's
    with progress("Retraining from scratch", 1):
        retraining = checkpoints[-1].retraining if checkpoints else retrain(remaining, settings)
    result = TrialResult(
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
        withdrawals=tuple(withdrawals),
        stored=stored,
        deletion=deletion,
        clinical=clinical,
        schema_changes=schema_changes(as_read, stays[steps], settings),
    )
    if own_measures is None:
        return result
    everyone = np.ones(len(cohort), bool)
    probe = Probe.of(cohort, settings, everyone, stays[steps], max_queries, plan.matching, plan.plant)
    return with_forgetting(result, probe, own_measures)


def with_forgetting(result: TrialResult, probe: Probe, own: Mapping[str, Callable[..., Any]]) -> TrialResult:
    """The result with its measures of forgetting. The rounds that are followed are the last request's."""
    stages: Sequence[Model] = ()
    if result.removals and result.model is not None:
        last = result.removals[-1]
        stages = last.models or [result.model] * (last.exchanges <= 1)
        if stages and not same_model(stages[-1], result.model):  # a scenario went on after that request
            stages = ()
    with progress("Measuring what was forgotten", 1):
        return replace(result, forgetting=probe.measure(result.models, stages, own))


@contextmanager
def open_federation(
    cohort: Cohort, settings: Settings, runtime: str = "in-process", *, workers: int | None = None
) -> Iterator[Federation]:
    """A federation that is set up but not trained, with all that it started stopped on leaving.

    Args:
        workers: how many shards may train side by side in process; None for one a core, as on Ray.
    """
    if runtime not in RUNTIMES:
        raise InputError(f"There is no runtime {runtime!r}; {suggest(runtime, RUNTIMES)}")
    chosen = RayRuntime() if runtime == "ray" else InProcessRuntime(workers=workers)
    with Federation.create(cohort, settings, runtime=chosen) as federation:
        yield federation


def checkpoint_steps(steps: int) -> set[int]:
    return set(np.linspace(0, steps, _CHECKPOINTS).round().astype(int).tolist())


def batched(requests: Sequence[PatientRef], size: int) -> list[Sequence[PatientRef]]:
    return [requests[start : start + size] for start in range(0, len(requests), size)]


def first_training(federation: Federation) -> Round:
    """Train, then hold an in-process runtime to one core: more would pass for a gain over retraining."""
    try:
        with progress("Training", 1):
            training = federation.train()
    except TrainingError as error:
        updates = federation.coordinator.state.updates
        thin = sorted({shard.site for shard, update in updates.items() if not _votes(update)})
        if federation.pending or len(thin) < 2:
            raise
        raise TrainingError(f"{str(error).rstrip('.')} (thin sites: {listed(thin, 20)}).") from None
    if isinstance(federation.runtime, InProcessRuntime):
        federation.runtime.workers = 1
    return training


def _shared_training(federation: Federation, cohort: Cohort) -> Round:
    """Train, or take over the state in which the same training left another trial's federation."""
    settings, stores = federation.settings, federation.stores
    if settings.method.keeps_history:
        return first_training(federation)

    def train() -> tuple[Round, Any]:
        training = first_training(federation)
        memories = {shard: stores.open_site(shard.site).memory(shard.number) for shard in federation.shards}
        return training, deepcopy((federation.coordinator.state, memories))

    training, saved = once(lambda: training_key("training", cohort, settings), train)
    if federation.model is None:
        federation.coordinator.state, memories = deepcopy(saved)
        stores.coordinator.save(federation.coordinator.state, federation.shards)
        for shard, memory in memories.items():
            stores.open_site(shard.site).put_memory(shard.number, memory)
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
    outcome = _completed(federation.erase, *patients)
    require_open_accounts(federation, outcome)
    return outcome


def require_open_accounts(federation: Federation, outcome: Round) -> None:
    """Stop where a shard of `private` has left the model for good: no later figure would be the method's."""
    ended = ended_accounts(federation.settings.method, federation.coordinator.state, outcome.receipts)
    if ended:
        raise TrainingError(
            f"The privacy account of {listed(list(map(str, ended)))} has ended, so the model no longer "
            "learns from those patients; raise --releases, or batch the requests."
        )


def _completed(request: Callable[..., Round], *whom: PatientRef) -> Round:
    started = time.perf_counter()
    outcome = request(*whom)
    if outcome.pending:
        raise TrainingError(f"An erasure is still pending. {outcome.pending[0].reason}.")
    return replace(outcome, seconds=time.perf_counter() - started)


def check_model_survived(federation: Federation) -> None:
    """An approximate method that lost its model would next train from scratch, and pass for exact."""
    if federation.settings.method.approximate:
        federation.require_model()


def check_replay(federation: Federation) -> bool | None:
    """Whether the model equals retraining given the partition and scaler; None if the method fits neither."""
    if not federation.settings.method.keeps_choices:
        return None
    return same_model(federation.model, federation.replay())


def summarise_sites(cohort: Cohort, federation: Federation) -> tuple[SiteSummary, ...]:
    parts = ((site, cohort.take(at)) for site, at in cohort.positions_by_site().items())
    return site_summaries({site: (len(set(own.ids)), RowCounts.of(own)) for site, own in parts}, federation)


def site_summaries(
    sizes: Mapping[str, tuple[int, RowCounts]], federation: Federation
) -> tuple[SiteSummary, ...]:
    """From each site's number of patients and its counts."""
    updates, settings = federation.coordinator.state.updates, federation.settings
    silent = Counter(shard.site for shard in federation.silent_shards)
    voteless = Counter(shard.site for shard, update in updates.items() if update and not _votes(update))
    return tuple(
        SiteSummary(
            name=site,
            patients=patients,
            rows=counts.rows,
            class_rows=tuple(counts.classes.tolist()),
            missing_share=float(counts.missing.mean() / counts.rows),
            shards=0 if settings.method.pools_sites else settings.shards[site],
            silent_shards=silent[site],
            voteless_shards=voteless[site],
        )
        for site, (patients, counts) in sorted(sizes.items())
    )


def _left_after(
    done: int,
    batches: Sequence[Sequence[PatientRef]],
    sites: Sequence[str],
    cohort: Cohort,
    federation: Federation,
) -> Bools:
    """The rows that stay after that many of the batches, then of the withdrawals. A wrong id is refused."""
    erased = rows_of([one for patients in batches[:done] for one in patients], cohort, federation)
    return ~erased & ~np.isin(cohort.sites, sites[: max(done - len(batches), 0)])


def _votes(update: Update | None) -> bool:
    """Whether the shard adds to the model. Only an update that declares `votes` can abstain."""
    return update is not None and bool(update.arrays.get("votes", True))
