"""What a reader of a run must see first: its problems, or else its main result."""

from collections.abc import Sequence
from typing import Literal

from simulations.experiment.erasure import TrialResult
from simulations.report.page import Verdict
from simulations.report.run import clinical, gains, sentences
from simulations.scenarios.ledger import ScenarioRun

_MOST_FLAGS = 5
"""More would push the rest off the screen; the section on the sites lists all."""
_MASKED = (
    "The updates are masked against a party that compares old and new ones. That is no lifetime guarantee; "
    "simulations.audit measures it."
)
_UNMASKED = (
    "Equal to retraining is not secrecy: a server that kept a client's old update could compare it with the "
    "new one."
)


def problems(trial: TrialResult, run: ScenarioRun | None) -> list[str]:
    """The gravest first."""
    flags, late = trial.clinical.site_checks.warnings, run is not None and run.tally.on_time < run.tally.filed
    found = [
        sentences.equality(trial, run) * (trial.model is None or not trial.always_equal),
        *flags[:_MOST_FLAGS],
        f"Further flags on the sites: {len(flags) - _MOST_FLAGS:,}." * (len(flags) > _MOST_FLAGS),
        sentences.deadline(run) if run and late else "",
        gains.nothing_learned(trial),
        gains.learned(trial) * (gains.side(gains.over_euclidean(trial)) < 0),
        clinical.miscalibration(trial),
        clinical.undetected(run),
    ]
    return list(filter(None, found))


def verdict(trial: TrialResult, run: ScenarioRun | None, beside: Sequence[TrialResult]) -> Verdict:
    """Green only where there is no problem, and an erasure or a gain was confirmed."""
    wrong, equality = problems(trial, run), sentences.equality(trial, run)
    quality = [gains.learned(trial), clinical.prediction_sentence(trial), gains.gain(trial)]
    erasure = [
        equality,
        sentences.schema(trial),
        sentences.deadline(run) if run else "",
        sentences.cost(trial),
    ]
    lines = [*wrong, *(erasure + quality if trial.removals else quality + erasure), *sentences.notes(trial)]
    for paper in beside:
        lines += [sentences.equality(paper), sentences.why_exact(trial, paper)]
    if trial.removals and trial.equals_retrain:
        lines.append(_MASKED if sentences.is_masked(trial) else _UNMASKED)
    confirmed = bool(trial.removals) or gains.side(gains.over_euclidean(trial)) > 0
    tone: Literal["good", "warn", "bad", "plain"] = "warn" if wrong else "good" if confirmed else "plain"
    if trial.broke_guarantee:
        tone = "bad"
    headline, *details = dict.fromkeys(filter(None, lines))
    return Verdict(headline, details, tone)
