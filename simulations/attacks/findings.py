"""An audit in sentences and tables, the same for the terminal and the page."""

from pateraser_fl.methods import method_name
from simulations.attacks.forgetting import STAGES, STAYING, Forgetting
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.revelation import Exposure
from simulations.attacks.roc import FEWEST_FALSE_POSITIVES, Roc
from simulations.attacks.suite import Audit
from simulations.comparison.formats import counted, percent, plus_minus
from simulations.comparison.tables import TextTable
from simulations.inputs import Inputs

_VERDICTS = {
    "forgotten": "the attack finds {group} in the original model, and after erasure does no better than "
    "after retraining",
    "not forgotten": "after erasure the attack still finds {group} better than after retraining",
    "suspect": "the attack on {group} scores far below chance, which reveals as much as a score above it",
    "inconclusive": "the attack is too weak or the sample too small to show whether {group} were forgotten; "
    "try more --shadows or fewer --patients",
}
_GROUPS = {"typical": "typical patients", STAYING: "patients who stay"}
_ATTACKS = {"count_times_centre": "count × centre", "rank_one": "the rank-one change in R_k"}
_RECOVERY_TITLES = ("Values (%)", "Over guess", "Label (guess)")


def group_title(name: str) -> str:
    return _GROUPS.get(name, name)


def forgetting_sentence(audit: Audit) -> str:
    group = audit.forgetting.decisive
    reason = _VERDICTS[group.verdict].format(group=group_title(group.name))
    figures = ", ".join(f"{stage} {getattr(group, stage).auc:.2f}" for stage in STAGES)
    size = f"{audit.forgetting.patients:,} patients"
    return f"{group.verdict.capitalize()}: {reason} (AUC among {size}: {figures})."


def leaks(exposure: Exposure) -> tuple[bool, bool]:
    """Whether the server beat guessing at values or labels, and whether the outsider beat chance."""
    server = exposure.server
    labels = (server.label.low or 0) > (server.guessed_label.high or 1)
    return (server.gain.low or 0) > 0 or labels, exposure.outsider.low > 0.5


def revealed_sentences(audit: Audit) -> list[str]:
    server, outsider = audit.exposures[0].server, audit.exposures[0].outsider
    rebuilt, singled_out = leaks(audit.exposures[0])
    at = "" if (server.gain.low or 0) > 0 else " at the label alone"
    outcome = (
        f"beats guessing{at}, by {_ATTACKS[server.attack]}" if rebuilt else "did no better than guessing"
    )
    return [
        f"A server that keeps the old update {outcome}: it gets {server.values.mean:.1%} of an erased "
        f"patient's values and {server.label.mean:.0%} of the labels, where guessing gets "
        f"{server.guessed_values.mean:.1%} and {server.guessed_label.mean:.0%}.",
        f"An outsider with the models from before and after tells who was erased with AUC {_auc(outsider)}."
        if singled_out
        else f"An outsider with the models from before and after did not beat chance: AUC {_auc(outsider)}.",
    ]


def forgetting_setup(forgetting: Forgetting) -> str:
    anchors = any(group.name == "anchors" for group in forgetting.groups)
    return (
        f"Measured on small federations, where one patient shows most: about {forgetting.patients:,} "
        f"patients in {counted(forgetting.shards, 'shard')} (--patients). {forgetting.shadows:,} of them "
        f"taught the attack and {forgetting.trials:,} scored it; in {forgetting.equal_worlds:,}, the erased "
        "model had the retrained one's bits. A true-positive rate (TPR) is shown only where its "
        f"false-positive rate stands for at least {FEWEST_FALSE_POSITIVES} errors."
        + ("" if anchors else " Anchors are not among the targets, since the method chose none.")
    )


def revealed_setup(audit: Audit) -> str:
    skipped = ", ".join(map(str, audit.skipped_batches))
    return (
        f"Measured on the whole federation: {audit.patients:,} training patients in "
        f"{counted(audit.shards, 'shard')}. The attackers know {audit.known_patients:,} other patients. "
        "Values and label are what the server rebuilds of an erased patient; clients are those contacted "
        "per request. "
        "AUROC is before any erasure. A batch's cost is that a request waits until it is full."
        + (f" Batches of {skipped} need more patients." if skipped else "")
    )


def patients_line(inputs: Inputs) -> str:
    return "; ".join(f"{name}: {value}" for name, value in inputs.described())


def private_notes(audit: Audit) -> list[str]:
    defence = audit.private
    if defence is None:
        return []
    return [f"{'Note (private)' if defence.exposure else 'Not measured'}: {note}" for note in defence.notes]


def forgetting_table(forgetting: Forgetting) -> TextTable:
    rows = []
    for group in forgetting.groups:
        for stage in STAGES:
            roc, name = getattr(group, stage), f"{group_title(group.name)} ({group.targets})"
            rates = map(percent, roc.true_positive_rates)
            verdict = group.verdict if stage == "erased" else ""
            rows.append((name if stage == STAGES[0] else "", stage, verdict, _auc(roc), *rates))
    titles = ("Targets", "Model", "Verdict", "AUC (95% interval)", "TPR at 1% (%)", "TPR at 0.1% (%)")
    return TextTable(titles, rows, "Membership attack on the published model", text_columns=3)


def revealed_table(audit: Audit) -> TextTable:
    name = method_name(audit.settings.method)
    rows = [_exposure_row(f"{name}, batch {one.batch}", one, audit.auroc) for one in audit.exposures]
    if (defence := audit.private) and defence.exposure:
        rows.append(
            _exposure_row(f"private, ε = {defence.method.epsilon:g}", defence.exposure, defence.auroc)
        )
    titles = ("Method", "Outsider's AUC", *_RECOVERY_TITLES, "Clients", "AUROC")
    return TextTable(titles, rows, "What a round of erasures reveals, and what each defence costs")


def tiny_table(audit: Audit) -> TextTable:
    rows = [
        (
            str(one.patients),
            _auc(one.presence),
            *_recovery_cells(one.recovery),
            *map(percent, (one.silenced_share, one.auroc)),
        )
        for one in audit.tiny_shards
    ]
    titles = ("Patients", "Membership AUC", *_RECOVERY_TITLES, "Silenced (%)", "AUROC")
    caption = "What one update of a tiny shard reveals, and the cost of setting min_patients to its size"
    return TextTable(titles, rows, caption)


def _exposure_row(name: str, one: Exposure, auroc: float | None) -> tuple[str, ...]:
    return (
        name,
        _auc(one.outsider),
        *_recovery_cells(one.server),
        f"{one.clients_a_request:.2f}",
        percent(auroc),
    )


def _recovery_cells(recovery: Recovery) -> tuple[str, ...]:
    label = f"{100 * recovery.label.mean:.0f} ({100 * recovery.guessed_label.mean:.0f})"
    return f"{100 * recovery.values.mean:.1f}", plus_minus(recovery.gain, signed=True, digits=1), label


def _auc(roc: Roc) -> str:
    return f"{roc.auc:.2f} ({roc.low:.2f} to {roc.high:.2f})"
