"""What a reader of a run must see first: its problems, or else its main result."""

from collections import Counter
from collections.abc import Sequence

from pateraser_fl.methods.registry import is_researchers, method_name
from simulations.experiment.measures import Side, side_of
from simulations.experiment.result import TrialResult
from simulations.experiment.schema_changes import schema_remark
from simulations.experiment.site_results import mean_gain
from simulations.report.document import Verdict
from simulations.report.formats import counted, percent, plus_minus
from simulations.scenarios.ledger import Ledger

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
_WHY_EXACT = (
    "Method exact is the default because a shard's update depends on its own patients alone, so erasing one "
    "gives the model that never saw them. Method paper is PatEraser as published: its partition and scaler "
    "remember erased patients."
)


def verdict(trial: TrialResult, papers: Sequence[TrialResult] = ()) -> Verdict:
    """Green only where there is no problem, and an erasure or a gain was confirmed.

    Args:
        papers: trials of method `paper` on the same requests.
    """
    ledger = trial.ledger
    method = trial.settings.method
    wrong = problems(trial)
    quality = [_learning(trial), _joining(trial)]
    erasure = [_equality(trial), _deadline(ledger)]
    if ledger.erasures or ledger.withdrawals:
        erasure.append(schema_remark(trial.checks.schema_changes))
    lines = wrong + (erasure + quality if ledger.removals else quality + erasure)
    if ledger.removals and trial.equals_retrain:
        # A researcher's subclass may send more than what is masked.
        lines.append(_MASKED if method.is_masked and not is_researchers(method) else _UNMASKED)
    lines += _notes(trial)
    for paper in papers:
        lines += [_equality(paper), *_notes(paper), _WHY_EXACT]

    headline, *details = dict.fromkeys(filter(None, lines))
    if wrong:
        return Verdict(headline, details, "bad" if trial.broke_guarantee else "warn")
    confirmed = ledger.removals or _against_euclidean(trial) is Side.ABOVE
    return Verdict(headline, details, "good" if confirmed else "plain")


def problems(trial: TrialResult) -> list[str]:
    """A sentence for each of the trial's problems, the gravest first."""
    ledger = trial.ledger
    lines = []
    if trial.model is None or not trial.always_equal:
        lines.append(_equality(trial))
    flags = trial.checks.sites.warnings
    lines += flags[:_MOST_FLAGS]
    if len(flags) > _MOST_FLAGS:
        lines.append(f"Further flags on the sites: {len(flags) - _MOST_FLAGS:,}.")
    if ledger.tally.on_time < ledger.tally.filed:
        lines.append(_deadline(ledger))
    if trial.why_nothing_learned or _against_euclidean(trial) is Side.BELOW:
        lines.append(_learning(trial))
    prediction = trial.checks.prediction
    if prediction and (fault := prediction.vote.miscalibration(trial.settings.schema)):
        lines.append(fault)
    deliveries = ledger.of_kind("bad-data")
    missed = sum(not log.detected_by() for log in deliveries)
    if missed:
        lines.append(f"Bad deliveries that no check detected: {missed:,} of {len(deliveries):,}.")
    return lines


def _equality(trial: TrialResult) -> str:
    model = f"With method {method_name(trial.settings.method)}, the model"
    retraining = f"retraining from scratch {_patients_retrained(trial.ledger)}"
    if trial.equals_retrain:
        if not trial.always_equal:
            return f"{model} equals {retraining}, but differed at a checkpoint where no request was waiting."
        if trial.model is None:
            return f"{model} is gone, and {retraining} gives none either."
        if trial.ledger.removals:
            return f"{model} equals {retraining}, bit for bit."
        return (
            f"No training patient was erased, so erasure is untested. {model} equals {retraining}."
        )
    exactness = trial.exactness()
    if exactness["equals_retrain_up_to_rounding"]:
        return f"{model} equals {retraining} up to rounding."
    if trial.model is None:
        text = f"{model} is gone, though {retraining} gives one."
    elif trial.retraining.model is None:
        text = f"{model} differs from {retraining}, which gives none."
    else:
        text = (
            f"{model} differs from {retraining} (distance {exactness['distance_to_retrain']:.2g})."
        )
    replayed = trial.checks.equals_replay
    if replayed is None:
        return text
    if replayed and trial.settings.method.has_budget:
        return f"{text} That retraining drew other noise; given the same noise, it is equal."
    return f"{text} Given the same partition and scaler, it {'is equal' if replayed else 'still differs'}."


def _patients_retrained(ledger: Ledger) -> str:
    if ledger.scenario:
        return "on the patients present at the end"
    gone = []
    if ledger.erasures:
        gone.append("erased patients")
    if ledger.withdrawals:
        gone.append("withdrawn sites")
    return f"without the {' and the '.join(gone)}" if gone else "on the same patients"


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


def _against_euclidean(trial: TrialResult) -> Side:
    return side_of(trial.scores.gain if trial.scores else None)


def _learning(trial: TrialResult) -> str:
    if trial.why_nothing_learned:
        return f"Nothing was shown to be learned: {trial.why_nothing_learned}."
    if trial.scores is None or trial.scores.gain is None:
        return ""
    gain = trial.scores.gain
    text = f"The metric's AUROC is {percent(trial.scores.learned.auroc)}%"
    if gain.margin is None:
        return f"{text}, on too few held-out events to tell it from that of Euclidean distance."
    points = plus_minus(gain, signed=True)
    return f"{text}, {side_of(gain)} that of Euclidean distance: {points} points (95% interval)."


def _joining(trial: TrialResult) -> str:
    results = trial.checks.site_results
    mean = mean_gain(results)
    if mean is None:
        return ""
    if trial.why_nothing_learned:
        return "No gain from joining is claimed, since no learning was confirmed."
    verdicts = Counter(trial.joining_verdict(site) for site in results if site.gain)
    return (
        "Against training alone, the federated metric's AUROC is clearly higher at "
        f"{counted(verdicts['gains'], 'site')}, clearly lower at {verdicts['loses']:,} and unclear at "
        f"{verdicts['unclear']:,}. The mean gain is {'unclear: ' if side_of(mean) is Side.UNCLEAR else ''}"
        f"{plus_minus(mean, signed=True)} points "
        f"(weighted by held-out rows{'; 95% interval over sites' if mean.n > 1 else ''})."
    )


def _notes(trial: TrialResult) -> list[str]:
    notes = trial.model.notes if trial.model else ()
    return [f"Note on {method_name(trial.settings.method)}: {note}" for note in notes]
