"""The one trial loop: train, play a timeline, measure at its checkpoints, and compare with retraining."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from pateraser_fl import Model, check_delivery, check_sites
from pateraser_fl.cli.shell import progress
from simulations.experiment.evaluator import Evaluator
from simulations.experiment.harm import Harm, measure_harm
from simulations.experiment.measures import MOST_QUERIES, PairedScores, query_limit
from simulations.experiment.result import Checkpoint, Training, TrialResult
from simulations.experiment.scheduler import Scheduler
from simulations.scenarios.timeline import Step


def play(
    evaluator: Evaluator, *, detailed: bool = False, score_before: bool = False, harm: bool = True
) -> TrialResult:
    """Play the evaluator's timeline on its untrained federation.

    Args:
        detailed: also measure what a report shows: the checkpoints, and each site's results.
        score_before: also score the first model.
        harm: also measure what the erasures did to the risks of future patients.
    """
    timeline = evaluator.timeline
    stops = timeline.checkpoint_days[1:] if detailed else [timeline.ledger.days]
    watch = partial(_watch_bad_data, evaluator)
    scheduler = Scheduler(evaluator.federation, timeline, watch, evaluator.after_round)
    timeline.start(evaluator.federation, stops)

    training = Training(
        round=evaluator.train(),
        model=evaluator.federation.require_model(),
        stored=evaluator.stored_bytes(),
        scores=evaluator.score(evaluator.max_queries) if score_before else None,
    )
    checkpoints = [evaluator.checkpoint(0)] if detailed else []
    for day in stops:
        scheduler.run_until(day)
        if detailed:
            checkpoints.append(evaluator.checkpoint(day))
    del scheduler  # it holds the federation, whose rows are freed before the last retraining

    return TrialResult(
        settings=evaluator.settings,
        sites=evaluator.summarise_sites(),
        training=training,
        ledger=timeline.ledger,
        checkpoints=checkpoints,
        model=evaluator.federation.model,
        scores=_final_scores(evaluator, checkpoints),
        checks=evaluator.check(detailed=detailed),
        horizon=evaluator.horizon,
        harm=_harm(evaluator, training.model) if harm else None,
        retraining=checkpoints[-1].retraining if detailed else evaluator.retrain_at_end(),
    )


def _harm(evaluator: Evaluator, first: Model) -> Harm | None:
    """A planted signal makes the leavers unlike any patient, so their loss is then not judged."""
    timeline = evaluator.timeline
    model = evaluator.federation.model
    if model is None or timeline.plant or not timeline.ledger.removals:
        return None
    measure = partial(
        measure_harm,
        settings=evaluator.settings,
        before=None if timeline.ledger.of_kind("new-patients", "join") else first,
        after=model,
        limit=query_limit(evaluator.max_queries),
        horizon=evaluator.horizon,
    )
    with progress("Measuring the harm", 1):
        return evaluator.on_all_rows(measure)


def _final_scores(evaluator: Evaluator, checkpoints: list[Checkpoint]) -> PairedScores | None:
    """Those of the last checkpoint, unless its limit on queries cut them short."""
    if checkpoints:
        scores = checkpoints[-1].scores
        if scores is None or scores.learned.queries < MOST_QUERIES:
            return scores
    return evaluator.score(evaluator.max_queries)


@contextmanager
def _watch_bad_data(evaluator: Evaluator, step: Step) -> Iterator[None]:
    """Score and check the federation around a step that adds or erases bad data."""
    log = evaluator.timeline.ledger.events[step.event.number]

    def score(stage: str) -> None:
        scores = evaluator.score(query_limit(evaluator.max_queries))
        if scores:
            log.scores[stage] = scores.learned

    if step.event.kind != "bad-data":
        yield
    elif step.rows is not None:
        score("clean")
        log.checks["delivery"] = check_delivery(evaluator.federation, step.rows)
        yield
    else:
        score("poisoned")
        log.checks["updates"] = check_sites(evaluator.federation)
        yield
        score("unlearned")
