"""Running a scenario: train, play the timeline, measure at checkpoints, and compare with retraining."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError
from pateraser_fl.federation.federation import Federation
from pateraser_fl.federation.site_checks import check_delivery, check_sites
from pateraser_fl.methods.method import Event as MethodEvent
from pateraser_fl.methods.registry import require
from pateraser_fl.settings import Settings
from simulations.experiment.clinical import Validation, assess
from simulations.experiment.erasure import (
    TrialResult,
    check_replay,
    first_training,
    full_scores,
    open_federation,
    summarise_sites,
    with_forgetting,
)
from simulations.experiment.forgetting import Probe
from simulations.experiment.measures import (
    query_limit,
    retrain,
    score_federation,
    stored_bytes,
    take_checkpoint,
)
from simulations.experiment.schema_changes import schema_changes
from simulations.experiment.site_results import compare_sites
from simulations.scenarios.ledger import BadDelivery, ScenarioRun
from simulations.scenarios.scenario import Event, EventKind, Scenario
from simulations.scenarios.scenario_file import blaming
from simulations.scenarios.scheduler import RequestScheduler
from simulations.scenarios.targets import Anchors
from simulations.scenarios.timeline import Step, Timeline

_METHOD_MUST_HANDLE: dict[EventKind, tuple[MethodEvent, ...]] = {
    "erase": ("erase",),
    "new-patients": ("add",),
    "join": ("join",),
    "withdraw": ("withdraw",),
    "offline": (),
    "bad-data": ("add", "erase"),
}


def check_scenario(scenario: Scenario, cohort: Cohort, settings: Settings) -> None:
    """Refuse, without training, a timeline that these patients and sites cannot play."""
    with blaming(scenario.name):
        Timeline(scenario, cohort, settings.with_sites(cohort)).rehearse()


def run_scenario(
    scenario: Scenario,
    cohort: Cohort,
    settings: Settings,
    *,
    max_queries: int | None = None,
    detailed: bool = True,
    runtime: str = "in-process",
    workers: int | None = None,
    own_measures: Mapping[str, Callable[..., Any]] | None = None,
    validation: Validation | None = None,
    as_read: Cohort | None = None,
) -> ScenarioRun:
    """Play the scenario on the cohort, which holds everyone who ever takes part.

    Args:
        detailed: measure the checkpoints and each site's results, not only the start and the end.
        workers, own_measures, as_read: as in `train_and_erase`.
    """
    as_read = cohort if as_read is None else as_read
    for event in scenario.events:
        for asked in _METHOD_MUST_HANDLE[event.kind]:
            require(settings.method, asked)
        if event.kind == "offline" and runtime != "in-process":
            raise InputError("Only the in-process runtime can take a site offline; leave --runtime out.")
    check_scenario(scenario, cohort, settings)
    settings = settings.with_sites(cohort)  # before any fault, which therefore cannot set the scale
    timeline = Timeline(scenario, cohort, settings)
    present = timeline.presence.present_cohort
    with open_federation(present(), settings, runtime, workers=workers) as federation:
        scheduler = RequestScheduler(federation, timeline.presence, scenario.policy)
        anchors = timeline.anchors = Anchors(federation)
        training, original = first_training(federation), federation.require_model()
        at_first, stored = timeline.presence.present, stored_bytes(federation)
        watch = _BadDataWatch(federation, scheduler, timeline.presence.cohort, query_limit(max_queries))
        first = take_checkpoint(0, federation, present(), max_queries) if detailed else None
        before, checkpoints = full_scores(federation, first, max_queries), [first] if first else []
        stops = checkpoint_days(scenario)[1:] if detailed else []
        for day in _play(timeline, scheduler, watch.take, stops, scenario.days):
            checkpoints.append(take_checkpoint(day, federation, present(), max_queries))
        last = checkpoints[-1] if detailed else None
        erasures = [one.round for one in scheduler.log if one.kind == "erase" and one.round.receipts]
        trial = TrialResult(
            settings=settings,
            sites=summarise_sites(cohort, federation),
            shards=len(federation.shards),
            training=training,
            original=original,
            before=before,
            erasures=tuple(erasures),
            model=federation.model,
            after=full_scores(federation, last, max_queries),
            retraining=retrain(present(), settings) if last is None else last.retraining,
            equals_replay=check_replay(federation),
            requests=tuple(sum(receipt.kind == "erase" for receipt in one.receipts) for one in erasures),
            checkpoints=tuple(checkpoints),
            site_results=compare_sites(federation, present(), max_queries) if detailed else (),
            withdrawals=tuple(one.round for one in scheduler.log if one.kind == "withdraw"),
            stored=stored,
            clinical=assess(federation, present(), validation, max_queries),
            schema_changes=schema_changes(as_read, timeline.remaining, settings),
        )
    if own_measures is not None:
        probe = Probe.of(timeline.presence.cohort, settings, at_first, timeline.presence.present, max_queries)
        trial = with_forgetting(trial, probe, own_measures)
    costs = [scheduler.cost(event) for event in timeline.events]
    for number, hit in timeline.anchors_hit.items():
        costs[number - 1] = replace(costs[number - 1], anchors_hit=hit, stand_ins=anchors.are_stand_ins)
    requests = tuple(scheduler.requests.values())
    return ScenarioRun(
        scenario, trial, tuple(costs), tuple(scheduler.log), requests, tuple(watch.deliveries.values())
    )


@dataclass
class _BadDataWatch:
    """Passes each step to the scheduler, and scores and checks the federation around those of bad data."""

    federation: Federation
    scheduler: RequestScheduler
    cohort: Cohort
    queries: int
    deliveries: dict[int, BadDelivery] = field(default_factory=dict)

    def take(self, step: Step) -> None:
        if step.event.kind != "bad-data":
            self.scheduler.take(step)
            return
        delivery = self.deliveries.setdefault(step.event.number, BadDelivery(step.event))
        if step.action == "add":
            self._score(delivery, "clean")
            delivery.checks["delivery"] = check_delivery(self.federation, self.cohort.take(step.rows))
            self.scheduler.take(step)
        else:
            self._score(delivery, "poisoned")
            delivery.checks["updates"] = check_sites(self.federation)
            self.scheduler.take(step)
            self._score(delivery, "unlearned")

    def _score(self, delivery: BadDelivery, stage: str) -> None:
        if found := score_federation(self.federation, self.queries):
            delivery.scores[stage] = found.learned


def checkpoint_days(scenario: Scenario) -> list[float]:
    """The first and last day; the days of the large changes and the days before; then the widest gaps."""
    changes = sorted({day for event in scenario.events for day in _changes(event)})
    days = [0.0, scenario.days]
    for wanted in (changes, [day - 1 for day in changes if day > 1]):
        new = [day for day in wanted if day not in days]
        room = min(len(new), scenario.checkpoints - len(days))
        days = sorted(days + [new[(2 * step + 1) * len(new) // (2 * room)] for step in range(room)])
    parts = [1] * (len(days) - 1)
    for _ in range(scenario.checkpoints - len(days)):
        widest = max(range(len(parts)), key=lambda at: (days[at + 1] - days[at]) / parts[at])
        parts[widest] += 1
    between = (
        float(round(start + (end - start) * step / count))
        for start, end, count in zip(days, days[1:], parts, strict=False)
        for step in range(1, count)
    )
    return sorted({*days, *(day for day in between if day < scenario.days)})


def _changes(event: Event) -> tuple[float, ...]:
    if event.kind in ("offline", "bad-data"):
        return event.day, event.until
    return (event.day,) if event.until == event.day and not event.ids else ()


def _play(
    timeline: Timeline,
    scheduler: RequestScheduler,
    take: Callable[[Step], None],
    stops: Sequence[float],
    last_day: float,
) -> Iterator[float]:
    """Play to the end, pausing on each of the `stops` once all that is due by then is done."""
    with progress("Days", math.ceil(last_day)) as advance:
        for stop in sorted({*stops, last_day}):
            while (day := min(timeline.next_day, scheduler.next_batch_day)) <= stop:
                advance(int(day) - int(scheduler.today))
                scheduler.today = day
                if timeline.next_day > day:
                    scheduler.run_batch()
                elif (step := timeline.advance()) is not None:
                    take(step)
            advance(int(stop) - int(scheduler.today))
            scheduler.today = stop
            if stop == last_day:
                scheduler.retry()
                scheduler.run_batch()
            if stop in stops:
                yield stop
