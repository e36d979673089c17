"""All that the trial loop measures on a federation whose rows are in this process."""

from collections import Counter
from collections.abc import Callable
from copy import deepcopy
from typing import Any, TypeVar

import numpy as np

from pateraser_fl import Federation, InProcessRuntime, Model, Round, TrainingError, check_sites
from pateraser_fl.arrays import Bools
from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort, RowCounts
from pateraser_fl.data.spelling import listed
from pateraser_fl.outcomes import chosen_horizon
from simulations.experiment import measures
from simulations.experiment.result import Checkpoint, Checks, SiteSummary
from simulations.experiment.scheduler import Timeline, present_cohort
from simulations.experiment.shared_work import once, shares_training, training_key
from simulations.experiment.site_results import score_sites

_Result = TypeVar("_Result")


class Evaluator:
    """Trains, scores and retrains. `site_files.ActorEvaluator` replaces the methods that need the rows.

    Args:
        federation: untrained, with the patients who are present at the timeline's start.
        cohort: the whole input at those sites, without any planted signal or fault.
        max_queries: score at most that many held-out rows.
        horizon: of the risks, with a time; by default the schema's.
    """

    def __init__(
        self,
        federation: Federation,
        timeline: Timeline,
        cohort: Cohort,
        max_queries: int | None,
        horizon: float | None = None,
    ) -> None:
        self.federation = federation
        self.settings = federation.settings
        self.timeline = timeline
        self.cohort = cohort
        self.max_queries = max_queries
        self.horizon = chosen_horizon(self.settings.schema, horizon)
        self._rows_by_site = timeline.cohort.positions_by_site()

    def present(self) -> Cohort:
        """The rows that the timeline says are present, whatever the federation holds."""
        return present_cohort(self.timeline)

    def train(self) -> Round:
        """Train, then hold an in-process runtime to one core: more would pass for a gain over retraining."""
        with progress("Training", 1):
            training = self._train_shared() if shares_training(self.settings) else self._train()
        if isinstance(self.federation.runtime, InProcessRuntime):
            self.federation.runtime.workers = 1
        return training

    def after_round(self) -> None:
        """Called after each round that follows the training."""

    def score(self, max_queries: int | None) -> measures.PairedScores | None:
        """The current model's scores on at most that many held-out rows."""
        return measures.score_federation(self.federation, max_queries)

    def retrain(self) -> measures.Retraining:
        """A separate training from scratch on the patients who are present."""
        with progress("Retraining from scratch", 1):
            return measures.retrain(self.present(), self.settings)

    def retrain_at_end(self) -> measures.Retraining:
        """`retrain`, after giving up the federation: its rows need not be in memory twice."""
        self.federation.close()
        del self.federation
        return self.retrain()

    def checkpoint(self, day: float) -> Checkpoint:
        """Score the current model, and compare it with a retraining."""
        retraining = self.retrain()
        return Checkpoint(
            at=day,
            sites=len(self._present_sites()),
            patients=self._count_patients(),
            waiting=len(self.federation.pending),
            scores=self.score(measures.query_limit(self.max_queries)),
            retraining=retraining,
            equals_retrain=measures.same_model(self.federation.model, retraining.model),
        )

    def check(self, *, detailed: bool) -> Checks:
        """The checks that end every trial. If `detailed`, each site's gain is measured too."""
        checks = Checks(check_sites(self.federation))
        if self.settings.method.keeps_choices:
            checks.equals_replay = measures.same_model(
                self.federation.model, self.federation.replay()
            )
        if detailed:
            checks.site_results = score_sites(
                self.federation,
                self._present_sites(),
                self._train_alone,
                self.on_all_rows,
                self.max_queries,
                self.horizon,
            )
        return checks

    def stored_bytes(self) -> tuple[int, int]:
        """What the method keeps at the server and at the clients, besides the model and the current rows."""
        state = self.federation.coordinator.state
        updates = [update.arrays for update in state.updates.values() if update is not None]
        at_server = measures.size_of([state.memory, state.shared, *updates])
        return at_server, self._bytes_at_clients()

    def summarise_sites(self) -> list[SiteSummary]:
        """Each site of the input, by name, with the shards that add nothing to the current model."""
        silent = Counter(shard.site for shard in self.federation.silent_shards)
        voteless = self._idle_shards() - silent
        return [
            SiteSummary(
                name=site,
                patients=patients,
                rows=counts.rows,
                class_rows=counts.classes.tolist(),
                class_patients=class_patients,
                missing_share=float(counts.missing.mean() / counts.rows),
                shards=0 if self.settings.method.pools_sites else self.settings.shards[site],
                silent_shards=silent[site],
                voteless_shards=voteless[site],
            )
            for site, patients, class_patients, counts in sorted(self._site_sizes())
        ]

    def _idle_shards(self) -> Counter[str]:
        """By site, the shards that add nothing. Only an update that declares `votes` can abstain."""
        return Counter(
            shard.site
            for shard, update in self.federation.coordinator.state.updates.items()
            if update is None or not update.arrays.get("votes", True)
        )

    def _train(self) -> Round:
        try:
            return self.federation.train()
        except TrainingError as error:
            thin = sorted(self._idle_shards())
            if self.federation.pending or len(thin) < 2:
                raise
            raise TrainingError(
                f"{str(error).rstrip('.')} (thin sites: {listed(thin, 20)})."
            ) from None

    def _train_shared(self) -> Round:
        """Train, or take over the state in which the same training left another trial's federation."""
        federation = self.federation

        def train() -> tuple[Round, Any]:
            return self._train(), deepcopy((federation.coordinator.state, self._memories()))

        training, saved = once(
            lambda: training_key("training", self.present(), self.settings), train
        )
        if federation.model is None:
            federation.coordinator.state, memories = deepcopy(saved)
            federation.stores.coordinator.save(federation.coordinator.state, federation.shards)
            for shard, memory in memories.items():
                federation.stores.open_site(shard.site).put_memory(shard.number, memory)
        return training

    def _memories(self) -> dict[Any, Any]:
        stores = self.federation.stores
        return {
            shard: stores.open_site(shard.site).memory(shard.number)
            for shard in self.federation.shards
        }

    # The rest needs the rows.

    def _bytes_at_clients(self) -> int:
        return measures.size_of(self._memories().values())

    def _site_sizes(self) -> list[tuple[str, int, list[int], RowCounts]]:
        """Each site's name, its patients in all and by class, and its counts of rows."""
        sites = (self.cohort.take(rows) for rows in self.cohort.positions_by_site().values())
        return [
            (rows.sites[0], len(set(rows.ids)), rows.class_patients(), RowCounts.of(rows))
            for rows in sites
        ]

    def _present_sites(self) -> list[str]:
        present = self.timeline.present
        return [site for site, rows in self._rows_by_site.items() if present[rows].any()]

    def _count_patients(self) -> int:
        return len(np.unique(self.settings.row_keys(self.present())))

    def _train_alone(self, site: str) -> Model | None:
        rows = self._rows_by_site[site]
        rows = rows[self.timeline.present[rows]]
        return measures.trained_model(self.timeline.cohort.take(rows), self.settings)

    def on_all_rows(self, function: Callable[[Cohort, Bools], _Result]) -> _Result | None:
        """A function of all who ever took part, but for bad data, and of which of their rows remain."""
        timeline = self.timeline
        if timeline.spoiled.any():
            genuine = ~timeline.spoiled
            return function(timeline.cohort.take(genuine), timeline.present[genuine])
        return function(timeline.cohort, timeline.present)
