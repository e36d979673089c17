"""What a board asks of a run: its problems, and whether it gained, erased, harmed and disclosed."""

from collections import Counter
from dataclasses import replace

from pateraser_fl.methods.registry import is_researchers, method_name
from simulations.experiment.measures import Side, side_of
from simulations.experiment.result import TrialResult
from simulations.experiment.schema_changes import schema_remark
from simulations.report.document import Tone, Verdict
from simulations.report.formats import counted, percent, plus_minus
from simulations.report.run.harm import harm_answer, harm_problems
from simulations.scenarios.ledger import Ledger

_MOST_FLAGS = 3
"""More would push the rest off the screen; the section on the sites lists all."""
_GAINS: dict[Side, tuple[str, Tone]] = {
    Side.ABOVE: ("Yes", "good"),
    Side.BELOW: ("No", "warn"),
    Side.UNCLEAR: ("Not clearly", "plain"),
}


def summary(trial: TrialResult) -> tuple[Verdict, dict[str, Verdict]]:
    """The verdict, and the answers by question. No sentence stands twice.

    It is green only without a problem, if erasures were shown to be harmless, or else a gain confirmed.
    """
    gain = _gain_answer(trial)
    harm = harm_answer(trial)
    answers = {
        "Do we gain?": gain,
        "Did the erasures hold?": _erasure_answer(trial),
        "Whom did they harm?": harm,
        "What was disclosed?": _disclosure_answer(trial),
    }
    wrong = problems(trial)
    erased = trial.ledger.removals
    verdict = Verdict("No problem was found, but some answers are open.")
    if wrong:
        verdict = Verdict(wrong[0], tone="bad" if trial.broke_guarantee else "warn")
    elif erased and harm.tone == "good":
        verdict = Verdict("The erasures were exact, and did no measurable harm.", tone="good")
    elif not erased and gain.tone == "good":
        verdict = Verdict("A gain was confirmed, and no problem was found.", tone="good")

    said = {line for answer in answers.values() for line in answer.details}
    details = [line for line in wrong[1:] if line not in said] + notes(trial)
    for question, answer in answers.items():
        lines = [line for line in answer.details if line != verdict.headline]
        answers[question] = replace(answer, details=lines)
    return replace(verdict, details=details), answers


def problems(trial: TrialResult) -> list[str]:
    """A sentence for each of the trial's problems, the gravest first."""
    ledger = trial.ledger
    lines = harm_problems(trial)
    if trial.model is None or not trial.always_equal:
        lines.insert(0 if trial.broke_guarantee else len(lines), equality(trial))
    prediction = trial.checks.prediction
    if prediction:
        lines.append(prediction.vote.miscalibration(trial.settings.schema) or "")
    flags = trial.checks.sites.warnings
    lines += flags[:_MOST_FLAGS]
    if len(flags) > _MOST_FLAGS:
        lines.append(f"Further flags on the sites: {len(flags) - _MOST_FLAGS:,}.")
    if ledger.tally.on_time < ledger.tally.filed:
        lines.append(_deadline(ledger))
    if _against_euclidean(trial) is Side.BELOW:
        lines.append(_learning(trial))
    deliveries = ledger.of_kind("bad-data")
    missed = sum(not log.detected_by() for log in deliveries)
    if missed:
        lines.append(f"Bad deliveries that no check detected: {missed:,} of {len(deliveries):,}.")
    return list(filter(None, lines))


def notes(trial: TrialResult) -> list[str]:
    """The final model's remarks."""
    remarks = trial.model.notes if trial.model else ()
    return [f"Note on {method_name(trial.settings.method)}: {note}" for note in remarks]


def _gain_answer(trial: TrialResult) -> Verdict:
    learning = _learning(trial)
    gains = trial.site_gains
    if not gains:
        word, tone = _GAINS[_against_euclidean(trial)]
        needs = "The gain from joining is unchecked: it needs --out, two sites and held-out events."
        headline = f"Over Euclidean distance: {word.lower()}." if learning else "Unchecked."
        return Verdict(headline, [learning, needs], tone)

    events, federated, alone = (
        sum(getattr(gain, name) for gain in gains.values())
        for name in ("events", "found_federated", "found_alone")
    )
    mean = trial.mean_gain
    verdicts = Counter(map(trial.joining_verdict, gains.values()))
    lines = [
        f"Watching the fifth of each site's patients at highest risk finds {federated:,} of {events:,} "
        f"held-out events{trial.by_horizon} with the federation, and {alone:,} if each site works alone.",
        f"Joining changes the {trial.score_name} of the risks by "
        f"{plus_minus(mean, signed=True, digits=1)} points. The gain is clear at {verdicts['gains']:,} of "
        f"{counted(len(gains), 'scored site')}, and a loss at {verdicts['loses'] or 'none'}.",
        learning,
    ]
    word, tone = _GAINS[side_of(mean)]
    if tone == "good" and federated <= alone:
        word = "Slightly"
    return Verdict(f"{word}.", lines, tone)


def _against_euclidean(trial: TrialResult) -> Side:
    if trial.why_nothing_learned:
        return Side.BELOW
    return side_of(trial.scores.gain if trial.scores else None)


def _learning(trial: TrialResult) -> str:
    if trial.why_nothing_learned:
        return f"Nothing was shown to be learned: {trial.why_nothing_learned}."
    if trial.scores is None or trial.scores.gain is None:
        return ""
    gain = trial.scores.gain
    text = f"The metric's {trial.score_name} is {percent(trial.scores.learned.auroc)}%"
    if gain.margin is None:
        return f"{text}, on too few held-out events to tell it from that of Euclidean distance."
    points = plus_minus(gain, signed=True)
    return f"{text}, {side_of(gain)} that of Euclidean distance: {points} points (95% interval)."


def _erasure_answer(trial: TrialResult) -> Verdict:
    ledger = trial.ledger
    lines = [equality(trial), _deadline(ledger)]
    if ledger.removals:
        patients = sum(log.patients for log in ledger.of_kind("erase", "withdraw", "bad-data"))
        rounds = counted(len(ledger.removals), "round")
        lines.insert(0, f"Removing {counted(patients, 'patient')} took {rounds}.")
    if not trial.always_equal:
        return Verdict("Not exactly.", lines, "bad" if trial.broke_guarantee else "warn")
    if ledger.tally.on_time < ledger.tally.filed:
        return Verdict("Not all in time.", lines, "warn")
    if ledger.removals and trial.model:
        return Verdict("Yes.", lines, "good")
    return Verdict("Untested.", lines)


def equality(trial: TrialResult) -> str:
    """How the final model compares with a retraining."""
    model = f"With method {method_name(trial.settings.method)}, the model"
    retraining = "retraining from scratch on the patients who remain"
    exactness = trial.exactness()
    if trial.model is None:
        other = "one" if trial.retraining.model else "none either"
        return f"{model} is gone, and {retraining} gives {other}."
    if trial.equals_retrain:
        if not trial.always_equal:
            return f"{model} equals {retraining}, but differed at a checkpoint where no request was waiting."
        if trial.ledger.removals:
            return f"{model} equals {retraining}, bit for bit."
        return (
            f"No training patient was erased, so erasure is untested. {model} equals {retraining}."
        )
    if exactness["equals_retrain_up_to_rounding"]:
        return f"{model} equals {retraining} up to rounding."
    distance = exactness["distance_to_retrain"]
    how = ", which gives none" if distance is None else f" (distance {distance:.2g})"
    text = f"{model} differs from {retraining}{how}."
    replayed = trial.checks.equals_replay
    if replayed is None:
        return text
    if replayed and trial.settings.method.has_budget:
        return f"{text} That retraining drew other noise; given the same noise, it is equal."
    return f"{text} Given the same partition and scaler, it {'is equal' if replayed else 'still differs'}."


def _deadline(ledger: Ledger) -> str:
    tally = ledger.tally
    if not (ledger.scenario and tally.filed):
        return ""
    text = (
        f"Of {counted(tally.filed, 'erasure request')}, {tally.late or 'none'} missed the "
        f"{ledger.policy.deadline_days:g}-day deadline"
    )
    if tally.pending:
        text += f" and {tally.pending:,} are still pending"
    if tally.longest_days:
        text += f"; the slowest took {tally.longest_days:.1f} days"
    return f"{text}."


def _disclosure_answer(trial: TrialResult) -> Verdict:
    """Never green, since a run attacks nothing."""
    method = trial.settings.method
    if method.pools_sites:
        return Verdict("Every row.", ["This method pools all patients in one place."], "warn")
    ledger = trial.ledger
    # A researcher's subclass may send more than what is masked.
    masked = method.is_masked and not is_researchers(method)
    kind = "Masked updates" if masked else "Updates"
    lines = [
        f"The server holds the schema and the updates of {counted(trial.shards, 'client')}. This run "
        "attacked none of them; simulations.audit does."
    ]
    if ledger.removals:
        alone = sum(
            logged.requests == 1 and bool(logged.round.contacted) for logged in ledger.erasures
        )
        lines.append(
            "It saw which client each erasure came from, and can compare that client's old and new updates. "
            f"Easiest to single out, having had a round to themselves: {counted(alone, 'patient')}."
        )
        if masked:
            lines.append("The mask blurs that comparison, but is no lifetime guarantee.")
    if ledger.erasures or ledger.withdrawals:
        lines.append(schema_remark(trial.checks.schema_changes))
    return Verdict(f"{kind}; not audited.", lines)
