"""Whom a run's erasures harmed, in patients and events."""

from pateraser_fl.scoring import FEWEST_EVENTS
from simulations.experiment.harm import Harm, Shift
from simulations.experiment.held_out import FEWEST_DESCRIBED
from simulations.experiment.result import TrialResult
from simulations.report.document import Block, Table, Verdict
from simulations.report.formats import counted, percent

_MOST_NAMED = 2
"""Groups in the answer. The tables have more."""


def harm_problems(trial: TrialResult) -> list[str]:
    """A sentence on the clearest shift, and one on the patients who no longer get a risk."""
    harm = trial.harm
    if harm is None:
        return []
    lines = [
        f"The erasures left the predicted risks {shift.direction}. {_events(shift, trial)}"
        for shift in harm.clear_shifts[:1]
    ]
    if harm.unlike:
        lines.append(
            f"The erasures left nobody like {harm.unlike:,} of the {harm.overall[0].patients:,} held-out "
            "patients, who would now get no risk."
        )
    return lines


def harm_answer(trial: TrialResult) -> Verdict:
    """Green only if those who left are like those who stayed, and enough events show steady risks."""
    harm = trial.harm
    if not trial.ledger.removals:
        return Verdict("Nobody was erased from the model.")
    if harm is None:
        needs = (
            "That needs a model before and after, held-out patients, and leavers whose rows are neither "
            "planted nor bad data."
        )
        return Verdict("Unchecked.", [needs])
    overall = harm.overall[0]
    lines = [_who_left(harm)]
    if not overall.clear:
        lines.append(_events(overall, trial))
    for shift in harm.subgroups[:_MOST_NAMED]:
        lines.append(
            f"Where {shift.group} ({shift.patients:,} patients), {shift.observed / shift.rows:.0%} had "
            f"{shift.outcome}{trial.by_horizon}, and their risk went from "
            f"{shift.expected_before / shift.rows:.0%} to {shift.expected_after / shift.rows:.0%}."
        )
    if harm_problems(trial):
        most = f", most where {harm.subgroups[0].group}" if harm.subgroups else ""
        return Verdict(f"Future patients{most}.", lines, "warn")
    if any(shift.large for shift in harm.overall):
        return Verdict("Unclear: the risks moved, perhaps by chance.", lines)
    if harm.selective or overall.observed < FEWEST_EVENTS:
        return Verdict("No clear harm.", lines)
    return Verdict("Nobody measurably.", lines, "good")


def _events(shift: Shift, trial: TrialResult) -> str:
    group = "" if shift.group == "all" else f" whose {shift.group}"
    if shift.rows > shift.patients:
        group += f" ({shift.rows:,} rows)"
    how = f"{trial.by_horizon} (Kaplan-Meier)" if trial.horizon else ""
    return (
        f"Among {counted(shift.patients, 'held-out patient')}{group}, {_count(shift.observed)} events "
        f"({shift.outcome}) were observed{how}; {_count(shift.expected_before)} were expected "
        f"before the erasures, and {_count(shift.expected_after)} after."
    )


def _count(events: float) -> str:
    return f"{events:g}" if events < 100 else f"{events:,.0f}"


def _who_left(harm: Harm) -> str:
    text = f"{counted(harm.left, 'training patient')} left and {harm.stayed:,} stayed"
    if not harm.outcomes:
        return f"{text}; under {FEWEST_DESCRIBED} are not described."
    if not harm.selective:
        return f"{text}, with no clear difference between them."
    groups = harm.outcomes | harm.differences
    ranked = sorted(groups.items(), key=lambda item: -abs(item[1].left - item[1].stayed))
    shares = [
        f"{name} for {share.left:.0%} of the leavers and {share.stayed:.0%} of the others"
        for name, share in ranked[:_MOST_NAMED]
    ]
    return f"{text}. The largest differences: {'; '.join(shares)}."


def harm_blocks(trial: TrialResult) -> list[Block]:
    """Who left against who stayed, and the events observed against those expected."""
    harm = trial.harm
    if harm is None:
        return []
    shifts = [
        (
            f"{shift.group}; {shift.outcome}" if len(harm.overall) > 1 else shift.group,
            f"{shift.patients:,}",
            _count(shift.observed),
            _count(shift.expected_before),
            _count(shift.expected_after),
            shift.direction if shift.clear else "no",
        )
        for shift in harm.overall + harm.subgroups
    ]
    note = (
        "The same held-out patients, who stand for future ones, are scored with everyone who ever took part, "
        "and with those who remain. Listed are the groups that clearly lost most, corrected for how many "
        f"were tried. The {trial.score_name} of the risks went from "
        f"{percent(harm.auroc_before)}% to {percent(harm.auroc_after)}%."
    )
    titles = ("Group", "Patients", "Observed", "Expected before", "After", "Clear shift")
    blocks: list[Block] = [Table(titles, shifts, f"Held-out events{trial.by_horizon}", note=note)]
    shares = [
        (name, f"{share.left:.0%}", f"{share.stayed:.0%}")
        for name, share in (harm.outcomes | harm.differences).items()
    ]
    if shares:
        sides = ("Group", f"Of {harm.left:,} who left", f"Of {harm.stayed:,} who stayed")
        blocks.append(Table(sides, shares, "The outcome, and the groups that differ most"))
    return blocks
