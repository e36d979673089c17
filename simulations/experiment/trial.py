"""One trial: its description, the function that runs it, and the usual measures."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from statistics import fmean, median
from typing import Any, TypeAlias

from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError
from pateraser_fl.federation.coordinator import Round
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.patients import PatientRef
from pateraser_fl.federation.runtimes.in_process import InProcessRuntime
from pateraser_fl.scoring import HEADLINE
from pateraser_fl.settings import Settings
from simulations.attacks.suite import audit_headline
from simulations.cohorts.splits import Split
from simulations.experiment.deletion import Deletion
from simulations.experiment.erasure import TrialResult, batched, erase_in_one_round, train_and_erase
from simulations.experiment.forgetting import Forgetting
from simulations.experiment.intervals import difference
from simulations.experiment.measures import PairedScores
from simulations.experiment.records import Measures, Models, Record
from simulations.scenarios.engine import run_scenario
from simulations.scenarios.ledger import BAD_DATA_STAGES, ScenarioRun
from simulations.scenarios.scenario import Scenario

Measure: TypeAlias = Callable[["RunningTrial"], Measures]


@dataclass(frozen=True, eq=False)
class Trial:
    """All that one training, its erasures and their measurement need. It can be pickled.

    Attributes:
        labels: what names the trial in its record, such as its method and seed.
        measures: each adds its figures to the record, in this order.
        split: deals the cohort to simulated sites; None keeps its own.
        requests: the patients to erase, in order and `batch` a round.
        scenario: a timeline, which takes the place of those requests.
        max_queries: score at most that many held-out rows.
        deletion: what is forgotten after the requests.
        own_measures: a researcher's functions of the three models, for the measure `forgetting`.
    """

    labels: Mapping[str, Any]
    cohort: Cohort
    settings: Settings
    measures: Sequence[Measure]
    split: Split | None = None
    requests: Sequence[PatientRef] = ()
    batch: int = 1
    scenario: Scenario | None = None
    max_queries: int | None = None
    deletion: Deletion = field(default_factory=Deletion)
    own_measures: Mapping[str, Callable[..., Any]] = field(default_factory=dict)

    def dealt_cohort(self) -> Cohort:
        return self.cohort if self.split is None else self.split.apply(self.cohort, self.settings.seed)


def run_trial(trial: Trial) -> Record:
    """Take the trial's measures. All runs in this process on one core, so that times compare."""
    running = RunningTrial(trial, trial.dealt_cohort())
    measures = {name: value for measure in trial.measures for name, value in measure(running).items()}
    notes, own = list(dict.fromkeys(running.notes)), running.forgetting.own
    if taken := sorted(own.keys() & {*measures, *trial.labels, "status", "error", "notes"}):
        raise InputError(f"The results already have a key {taken[0]!r}; name your measure as NAME=FUNCTION.")
    curves = running.forgetting.curves
    return Record(trial.labels, measures | own, notes, models=running.models, curves=curves, own=list(own))


@dataclass(eq=False)
class RunningTrial:
    """What a measure is given. Each stage is run when it is first asked for, so a trial pays for no other."""

    trial: Trial
    cohort: Cohort
    notes: list[str] = field(default_factory=list)
    models: Models | None = None
    forgetting: Forgetting = field(default_factory=Forgetting)

    @cached_property
    def erased(self) -> tuple[Federation, list[Round]]:
        """The federation after training and after the requests, and their rounds. Nothing is scored."""
        trial = self.trial
        federation = Federation.create(self.cohort, trial.settings, runtime=InProcessRuntime(workers=1))
        federation.train()
        batches = batched(trial.requests, trial.batch)
        return federation, [erase_in_one_round(federation, one) for one in batches]

    @property
    def federation(self) -> Federation:
        return self.erased[0]

    @cached_property
    def played(self) -> ScenarioRun | None:
        """The scenario's run; None without a scenario."""
        if (scenario := self.trial.scenario) is None:
            return None
        return run_scenario(scenario, self.cohort, self.trial.settings, detailed=False, **self._how)

    @property
    def _how(self) -> dict[str, Any]:
        own = self.trial.own_measures if forgetting in self.trial.measures else None
        trial = self.trial
        return {"max_queries": trial.max_queries, "workers": 1, "own_measures": own, "as_read": trial.cohort}

    @cached_property
    def result(self) -> TrialResult:
        """The requests or the scenario in full: scored before and after, and compared with retraining."""
        trial = self.trial
        how: dict[str, Any] = self._how | {"batch": trial.batch, "deletion": trial.deletion}
        if self.played is None:
            result = train_and_erase(self.cohort, trial.settings, trial.requests, score_before=True, **how)
        else:
            result = self.played.trial
        self.models, self.forgetting = result.models, result.forgetting
        last = ("The erasures left no model.",) if result.model is None else result.model.notes
        self.notes += [*result.original.notes, *last]
        return result


def scores(running: RunningTrial) -> Measures:
    """The scores before and after erasure, each beside that of Euclidean distance."""
    before, after = running.result.before, running.result.after
    queries = 0 if after is None else after.learned.queries
    return paired_scores(before, "before_") | paired_scores(after, "after_") | {"queries": queries}


def paired_scores(paired: PairedScores | None, prefix: str = "") -> Measures:
    measures: Measures = {}
    for name in HEADLINE:
        learned, euclidean = (
            getattr(paired and getattr(paired, side), name, None) for side in ("learned", "euclidean")
        )
        figures = {"": learned, "_euclidean": euclidean, "_gain": difference(learned, euclidean)}
        measures |= {f"{prefix}{name}{suffix}": value for suffix, value in figures.items()}
    return measures


def costs(running: RunningTrial) -> Measures:
    """The time and traffic of training, erasure and retraining. A withdrawal counts as an erasure."""
    result, rounds = running.result, running.result.removals
    seconds = [one.seconds for one in rounds]
    return {
        "clients": result.shards,
        "train_seconds": result.training.seconds,
        "train_bytes": result.training.bytes_moved,
        "erasure_rounds": len(rounds) - len(result.withdrawals),
        "withdrawals": len(result.withdrawals),
        "erasure_seconds": fmean(seconds) if rounds else None,
        "erasure_seconds_median": median(seconds) if rounds else None,
        "erasure_seconds_total": sum(seconds),
        "clients_contacted": fmean(len(one.contacted) for one in rounds) if rounds else None,
        "erasure_bytes": fmean(one.bytes_moved or 0 for one in rounds) if rounds else None,
        "communication_rounds": fmean(one.exchanges for one in rounds) if rounds else None,
        "client_rounds": fmean(one.messages for one in rounds) if rounds else None,
        "retrain_seconds": result.retraining.seconds,
        "retrain_bytes": result.retraining.bytes_moved,
        "retrain_communication_rounds": result.retraining.exchanges,
        "retrain_client_rounds": result.retraining.messages,
        "stored_bytes": sum(result.stored),
        "stored_bytes_server": result.stored[0],
        "stored_bytes_clients": result.stored[1],
    }


def forgetting(running: RunningTrial) -> Measures:
    """The original, the unlearned and the retrained model side by side; and the effect of any bad data."""
    found = dict(running.result.forgetting.measures)
    deliveries = running.played.bad_data if running.played else ()
    for name in HEADLINE:
        for stage in BAD_DATA_STAGES if deliveries else ():
            each = {one.event.number: getattr(one.scores.get(stage), name, None) for one in deliveries}
            found |= {f"event{number}_{name}_{stage}": value for number, value in each.items()}
    return found


def exactness(running: RunningTrial) -> Measures:
    """Whether erasure equalled retraining. Requests that erased no training patient give no verdict."""
    trial, result = running.trial, running.result
    verdicts: Measures = {
        "distance_to_retrain": result.distance_to_retrain,
        "equals_retrain": result.equals_retrain,
        "equals_retrain_up_to_rounding": result.equals_up_to_rounding,
        "equals_retrain_given_partition": result.equals_replay,
        "same_schema": result.same_schema,
    }
    untested = result.equals_retrain and not result.removals
    if trial.scenario is None and (untested or not (trial.requests or trial.deletion)):
        verdicts = dict.fromkeys(verdicts)
    return verdicts | {"model_sha256": None if result.model is None else result.model.sha256}


def requests(running: RunningTrial) -> Measures:
    """How many were filed and, in a scenario, how they fared against the deadline."""
    if running.played is None:
        return {"requests": sum(running.result.requests)}
    names = {"filed": "requests"} | {name: f"requests_{name}" for name in ("on_time", "late", "pending")}
    return {names.get(name, name): value for name, value in asdict(running.played.tally).items()}


def privacy(running: RunningTrial) -> Measures:
    """The privacy audit's headline figures, at the trial's batch size."""
    trial = running.trial
    batch = trial.batch if trial.scenario is None else trial.scenario.policy.batch or 1
    figures = audit_headline(running.cohort, trial.settings, batch=batch)
    return {f"audit_{name}": value for name, value in figures.items()}
