"""One trial: its description, the functions that run it, and the usual measures."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from statistics import median
from typing import Any, TypeAlias

from pateraser_fl import Cohort, Federation, InProcessRuntime, InputError, Model, Round, Settings
from pateraser_fl.cli.shell import progress
from pateraser_fl.federation.link import Runtime
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.scoring import HEADLINE
from simulations.attacks.suite import audit_headline
from simulations.cohorts.splits import Split
from simulations.experiment.clinical import leave_sites_out, score_predictions
from simulations.experiment.evaluator import Evaluator
from simulations.experiment.fair_costs import fair_costs
from simulations.experiment.forgetting import RETRAININGS, Forgetting, measure_forgetting
from simulations.experiment.intervals import difference
from simulations.experiment.loop import play
from simulations.experiment.measures import PairedScores, cost_of, same_model
from simulations.experiment.probe import Probe
from simulations.experiment.records import Measures, Models, Record
from simulations.experiment.request_list import Deletion, RequestTimeline
from simulations.experiment.result import Checks, TrialResult
from simulations.experiment.scheduler import Scheduler, Timeline, present_cohort
from simulations.experiment.schema_changes import schema_changes
from simulations.scenarios.ledger import BAD_DATA_STAGES
from simulations.scenarios.scenario import Scenario
from simulations.scenarios.timeline import ScenarioTimeline, check_scenario

Measure: TypeAlias = Callable[["RunningTrial"], Measures]
_FOLLOWED = 32
"""The requests after which a model is measured. Of a longer sequence, they are evenly spaced."""


@dataclass(frozen=True, eq=False)
class Trial:
    """All that one training, its erasures and their measurement need. It can be pickled.

    Example:
        trial = Trial({"method": "exact"}, cohort, settings, [scores, exactness], requests=["P017"])
        run_trial(trial)["equals_retrain"]

    Attributes:
        labels: what names the trial in its record, such as its method and seed.
        cohort: the rows as they were read, at their own sites.
        measures: each adds its figures to the record, in this order.
        split: deals the cohort to simulated sites; None keeps its own.
        requests: the patients to erase, in order and `batch` a round.
        scenario: a timeline, which takes the place of those requests.
        max_queries: score at most that many held-out rows.
        deletion: what is forgotten after the requests.
        own_measures: a researcher's functions of the three models, for the measure `forgetting`.
        retrainings: how many further ones a verdict on forgetting rests on.
        predict, leave_site_out: whether to score predicted risks, as the flags of those names do.
        horizon: of the risks, with a time; by default the schema's.
    """

    labels: Mapping[str, Any]
    cohort: Cohort
    settings: Settings
    measures: Sequence[Measure] = ()
    split: Split | None = None
    requests: Sequence[PatientRef] = ()
    batch: int = 1
    scenario: Scenario | None = None
    max_queries: int | None = None
    deletion: Deletion = field(default_factory=Deletion)
    own_measures: Mapping[str, Callable[..., Any]] = field(default_factory=dict)
    predict: bool = False
    leave_site_out: bool = False
    horizon: float | None = None
    retrainings: int = RETRAININGS

    def dealt_cohort(self) -> Cohort:
        """The cohort at the sites that the trial runs on."""
        if self.split is None:
            return self.cohort
        return self.split.apply(self.cohort, self.settings.seed)


def play_trial(
    trial: Trial, runtime: Runtime | None = None, *, detailed: bool = False, compared: bool = False
) -> TrialResult:
    """Train, play the trial's requests or scenario, and compare with retraining.

    The first model is scored if `scores` is among the trial's measures, and `forgetting` and `harm` are
    measured if they are.

    Args:
        runtime: where the clients run; by default in this process, on one core. It is closed at the end.
        detailed: also measure what a report shows: the checkpoints, and each site's results.
        compared: also measure what a comparison shows: each request's model, and the fair costs.
    """
    cohort = trial.dealt_cohort()
    if trial.predict and not trial.settings.test_share:
        raise InputError("--predict scores held-out patients; give a --test-share above 0.")
    if trial.leave_site_out and len(set(cohort.sites)) < 2:
        raise InputError(
            "--leave-site-out needs two sites or more; name them with --site or --sites."
        )
    if trial.horizon and cohort.times is not None:
        first_event = cohort.times[cohort.labels == 1].min(initial=cohort.times.max())
        if not first_event <= trial.horizon <= cohort.times.max():
            raise InputError(
                "--horizon must lie between the first event and the end of the longest follow-up, in the "
                f"unit of {cohort.schema.time}."
            )
    timeline: Timeline
    if trial.scenario is None:
        timeline = RequestTimeline(
            cohort, trial.settings, trial.requests, trial.batch, trial.deletion
        )
    else:
        check_scenario(trial.scenario, cohort, trial.settings)
        timeline = ScenarioTimeline(trial.scenario, cohort, trial.settings)
    at_first = timeline.present
    with closing(runtime or InProcessRuntime(workers=1)) as clients:
        evaluator = _TrialEvaluator(trial, _federation(timeline, clients), timeline, cohort)
        evaluator.follows_requests = compared
        result = play(
            evaluator,
            detailed=detailed,
            score_before=scores in trial.measures,
            harm=harm in trial.measures,
        )
    if forgetting in trial.measures:
        probe = Probe(timeline, at_first, trial.max_queries)
        with progress("Measuring what was forgotten", 1):
            result.forgetting = measure_forgetting(
                probe,
                _models(result),
                _last_rounds(result),
                evaluator.sequence,
                trial.retrainings,
                trial.own_measures,
            )
        if compared and costs in trial.measures and trial.retrainings:
            result.fair_costs = fair_costs(
                probe.scored_cohort(),
                result.settings,
                result.ledger.removals,
                result.model,
                result.retraining.round,
            )
    return result


class _TrialEvaluator(Evaluator):
    """Adds the checks that need one table of all rows.

    Attributes:
        sequence: if it `follows_requests`, the model after a removal by that removal's number.
    """

    follows_requests = False

    def __init__(
        self, trial: Trial, federation: Federation, timeline: Timeline, cohort: Cohort
    ) -> None:
        super().__init__(federation, timeline, cohort, trial.max_queries, trial.horizon)
        self.trial = trial
        self.sequence: dict[int, Model] = {}

    def after_round(self) -> None:
        if not self.follows_requests or self.federation.model is None:
            return
        last = len(self.timeline.ledger.removals)
        if last:
            self.sequence.setdefault(last, self.federation.model)
            spacing = 2 ** ((last - 1) // _FOLLOWED).bit_length()
            self.sequence = {
                number: model
                for number, model in self.sequence.items()
                if number % spacing == 0 or number == last
            }

    def check(self, *, detailed: bool) -> Checks:
        checks = super().check(detailed=detailed)
        checks.schema_changes = schema_changes(
            self.trial.cohort, self.timeline.remaining, self.settings
        )
        if self.trial.predict and self.federation.model:
            checks.prediction = score_predictions(self.federation, self.max_queries, self.horizon)
        if self.trial.leave_site_out and self.federation.model:
            checks.left_out = leave_sites_out(
                self.federation, self.present(), self.max_queries, self.horizon
            )
        return checks


def _federation(timeline: Timeline, runtime: Runtime) -> Federation:
    """Untrained, with the patients who are present at the start."""
    return Federation.create(present_cohort(timeline), timeline.settings, runtime=runtime)


def _models(result: TrialResult) -> Models:
    return Models(result.training.model, result.model, result.retraining.model)


def _last_rounds(result: TrialResult) -> Sequence[Model]:
    """The model after each round of the last removal, unless a scenario went on to change it."""
    if not result.ledger.removals or result.model is None:
        return []
    last = result.ledger.removals[-1]
    if last.models:
        return last.models if same_model(last.models[-1], result.model) else []
    return [result.model] if last.exchanges <= 1 else []


def run_trial(trial: Trial) -> Record:
    """Take the trial's measures. All runs in this process on one core, so that times compare."""
    running = RunningTrial(trial)
    measures: Measures = {}
    for measure in trial.measures:
        measures |= measure(running)
    result = running.played
    forgotten = result.forgetting if result else Forgetting()
    keys = {*measures, *trial.labels, "status", "error", "notes"}
    taken = sorted(keys.intersection(forgotten.own))
    if taken:
        raise InputError(
            f"The results already have a key {taken[0]!r}; name your measure as NAME=FUNCTION."
        )
    return Record(
        trial.labels,
        measures | forgotten.own,
        notes=list(dict.fromkeys(running.notes)),
        models=_models(result) if result else None,
        curves=forgotten.curves,
        own=list(forgotten.own),
        by_request=forgotten.by_request,
    )


class RunningTrial:
    """What a measure is given. Each method does its work at the first call, so a trial pays for no other.

    Attributes:
        notes: remarks for the record, to which a measure may add.
        played: the `result`, once a measure has asked for it.
    """

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        self.notes: list[str] = []
        self.played: TrialResult | None = None
        self._federation: Federation | None = None
        self._rounds: list[Round] = []

    def result(self) -> TrialResult:
        """The requests or the scenario in full: scored, and compared with retraining."""
        if self.played is None:
            self.played = play_trial(self.trial, compared=True)
            model = self.played.model
            self.notes += self.played.training.model.notes
            self.notes += model.notes if model else ["The erasures left no model."]
        return self.played

    def federation(self) -> Federation:
        """The federation after training and after the listed requests. Nothing is scored or retrained."""
        if self._federation is None:
            trial = self.trial
            timeline = RequestTimeline(
                trial.dealt_cohort(), trial.settings, trial.requests, trial.batch
            )
            self._federation = _federation(timeline, InProcessRuntime(workers=1))
            self._federation.train()
            Scheduler(self._federation, timeline).run_until(timeline.ledger.days)
            self._rounds = [logged.round for logged in timeline.ledger.rounds]
        return self._federation

    def rounds(self) -> list[Round]:
        """The erasure rounds of `federation`."""
        self.federation()
        return self._rounds


def scores(running: RunningTrial) -> Measures:
    """The scores before and after erasure, each beside that of Euclidean distance."""
    result = running.result()
    return {
        **paired_scores(result.training.scores, "before_"),
        **paired_scores(result.scores, "after_"),
        "queries": result.scores.learned.queries if result.scores else 0,
    }


def paired_scores(paired: PairedScores | None, prefix: str = "") -> Measures:
    """Each score, that of Euclidean distance and their difference, under names with that prefix."""
    measures: Measures = {}
    for name in HEADLINE:
        learned = getattr(paired.learned, name) if paired else None
        euclidean = getattr(paired.euclidean, name) if paired else None
        measures[f"{prefix}{name}"] = learned
        measures[f"{prefix}{name}_euclidean"] = euclidean
        measures[f"{prefix}{name}_gain"] = difference(learned, euclidean)
    return measures


def costs(running: RunningTrial) -> Measures:
    """The time and traffic of training, erasure and retraining. A withdrawal counts as an erasure."""
    result = running.result()
    removals = result.ledger.removals
    withdrawals = len(result.ledger.withdrawals)
    erasure = cost_of(removals)
    retraining = result.retraining.round
    at_server, at_clients = result.training.stored
    return {
        "clients": result.shards,
        "train_seconds": result.training.round.seconds,
        "train_bytes": result.training.round.bytes_moved,
        "erasure_rounds": len(removals) - withdrawals,
        "withdrawals": withdrawals,
        "erasure_seconds": erasure.seconds,
        "erasure_seconds_median": cost_of(removals, median).seconds,
        "erasure_seconds_total": cost_of(removals, sum).seconds or 0,
        "clients_contacted": erasure.clients,
        "erasure_bytes": erasure.bytes,
        "communication_rounds": erasure.exchanges,
        "client_rounds": erasure.messages,
        "retrain_seconds": retraining.seconds,
        "retrain_bytes": retraining.bytes_moved,
        "retrain_communication_rounds": retraining.exchanges,
        "retrain_client_rounds": retraining.messages,
        "stored_bytes": at_server + at_clients,
        "stored_bytes_server": at_server,
        "stored_bytes_clients": at_clients,
        **result.fair_costs,
    }


def forgetting(running: RunningTrial) -> Measures:
    """The original, the unlearned and the retrained model side by side; and the effect of any bad data."""
    result = running.result()
    return result.forgetting.measures | {
        f"event{log.event.number}_{name}_{stage}": getattr(log.scores.get(stage), name, None)
        for name in HEADLINE
        for stage in BAD_DATA_STAGES
        for log in result.ledger.of_kind("bad-data")
    }


def harm(running: RunningTrial) -> Measures:
    """The held-out events, those expected before and after, and whether the risks clearly shifted."""
    found = running.result().harm
    if found is None:
        return {}
    overall = found.overall[0]
    return {
        "harm_left": found.left,
        "harm_observed": overall.observed,
        "harm_expected_before": overall.expected_before,
        "harm_expected_after": overall.expected_after,
        "harm_clear": bool(found.clear_shifts),
        "harm_subgroups": len(found.subgroups),
        "harm_worst_subgroup": found.subgroups[0].group if found.subgroups else None,
    }


def exactness(running: RunningTrial) -> Measures:
    """Whether erasure equalled retraining. Requests that erased no training patient give no verdict."""
    result = running.result()
    ledger = result.ledger
    verdicts: Measures = dict(result.exactness())
    untested = not ledger.events or (result.equals_retrain and not ledger.removals)
    if untested and ledger.scenario is None:
        verdicts = dict.fromkeys(verdicts)
    return verdicts | {"model_sha256": result.model.sha256 if result.model else None}


def requests(running: RunningTrial) -> Measures:
    """How many were filed and, in a scenario, how they fared against the deadline."""
    ledger = running.result().ledger
    if ledger.scenario is None:
        return {"requests": sum(logged.requests for logged in ledger.rounds)}
    tally = ledger.tally
    return {
        "requests": tally.filed,
        "requests_on_time": tally.on_time,
        "requests_late": tally.late,
        "requests_pending": tally.pending,
        "median_days": tally.median_days,
        "longest_days": tally.longest_days,
    }


def privacy(running: RunningTrial) -> Measures:
    """The privacy audit's headline figures, at the trial's batch size."""
    trial = running.trial
    batch = trial.scenario.policy.batch if trial.scenario else trial.batch
    figures = audit_headline(trial.dealt_cohort(), trial.settings, batch=batch or 1)
    return {f"audit_{name}": value for name, value in figures.items()}
