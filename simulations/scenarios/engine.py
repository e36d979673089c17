"""Running a scenario: train, play the timeline, measure at checkpoints, and compare with retraining."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pateraser_fl.cli.shell import progress
from pateraser_fl.data.cohort import Cohort
from pateraser_fl.errors import InputError
from pateraser_fl.learning.method import Event as MethodEvent
from pateraser_fl.methods import require
from pateraser_fl.settings import Settings
from simulations.checkpoints import take_checkpoint
from simulations.measures import retrain
from simulations.runtimes import open_federation
from simulations.scenarios.anchors import Anchors
from simulations.scenarios.desk import Desk
from simulations.scenarios.ledger import ScenarioRun
from simulations.scenarios.scenario import Event, EventKind, Scenario
from simulations.scenarios.scenario_file import blaming
from simulations.scenarios.timeline import Timeline
from simulations.site_results import compare_sites
from simulations.trial import Trial, check_replay, first_training, full_scores, summarise_sites

_ASKS_OF_THE_METHOD: dict[EventKind, tuple[MethodEvent, ...]] = {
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
) -> ScenarioRun:
    """Play the scenario on the cohort, which holds everyone who ever takes part.

    Args:
        detailed: measure the checkpoints and each site's results, not only the start and the end.
        workers: as in `run_trial`.
    """
    for event in scenario.events:
        for asked in _ASKS_OF_THE_METHOD[event.kind]:
            require(settings.method, asked)
        if event.kind == "offline" and runtime != "in-process":
            raise InputError("Only the in-process runtime can take a site offline; leave --runtime out.")
    check_scenario(scenario, cohort, settings)
    settings = settings.with_sites(cohort)
    timeline = Timeline(scenario, cohort, settings)
    present = timeline.roster.present_cohort
    with open_federation(present(), settings, runtime, workers=workers) as federation:
        desk, anchors = Desk(federation, timeline.roster, scenario.policy), Anchors(federation)
        timeline.find_anchors = anchors.beside
        training, original = first_training(federation), federation.require_model()
        first = take_checkpoint(0, federation, present(), max_queries) if detailed else None
        before, checkpoints = full_scores(federation, first, max_queries), [first] if first else []
        for day in _play(timeline, desk, checkpoint_days(scenario)[1:] if detailed else [], scenario.days):
            checkpoints.append(take_checkpoint(day, federation, present(), max_queries))
        last = checkpoints[-1] if detailed else None
        erasures = [one.round for one in desk.log if one.kind == "erase" and one.round.receipts]
        trial = Trial(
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
        )
    costs = [desk.cost(event) for event in timeline.events]
    for number, hit in timeline.anchors_hit.items():
        costs[number - 1] = replace(costs[number - 1], anchors_hit=hit, stand_ins=anchors.are_stand_ins)
    return ScenarioRun(scenario, trial, tuple(costs), tuple(desk.log), tuple(desk.requests.values()))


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


def _play(timeline: Timeline, desk: Desk, stops: Sequence[float], last_day: float) -> Iterator[float]:
    """Play to the end, pausing on each of the `stops` once all that is due by then is done."""
    with progress("Days", math.ceil(last_day)) as advance:
        for stop in sorted({*stops, last_day}):
            while (day := min(timeline.next_day, desk.next_batch_day)) <= stop:
                advance(int(day) - int(desk.today))
                desk.today = day
                if timeline.next_day > day:
                    desk.run_batch()
                elif (step := timeline.advance()) is not None:
                    desk.take(step)
            advance(int(stop) - int(desk.today))
            desk.today = stop
            if stop == last_day:
                desk.retry()
                desk.run_batch()
            if stop in stops:
                yield stop
