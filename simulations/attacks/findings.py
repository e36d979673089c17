"""An audit in sentences and tables, the same for the terminal and the page."""

from pateraser_fl.methods import method_name
from simulations.attacks.forgetting import STAGES, STAYING, Forgetting
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.revelation import Exposure
from simulations.attacks.roc import FEWEST_FALSE_POSITIVES, Roc
from simulations.attacks.suite import Audit
from simulations.comparison.formats import counted, percent, plus_minus
from simulations.comparison.tables import TextTable

_VERDICTS = {
    "forgotten": "the attack finds {group} in the original model, and after erasure does no better than "
    "after retraining",
    "not forgotten": "after erasure the attack still finds {group} better than after retraining",
    "suspect": "the attack on {group} scores far below chance, which reveals as much as a score above it",
    "inconclusive": "the attack is too weak on these models to show whether {group} were forgotten; try more "
    "--shadows or fewer --patients",
}
_GROUPS = {"typical": "typical patients", STAYING: "patients who stay"}
_ATTACKS = {"count_times_centre": "count × centre", "rank_one": "the rank-one change in R_k"}
_RECOVERY_TITLES = ("Values rebuilt (%)", "Over guess", "Label (%)", "Label guessed")


def group_title(name: str) -> str:
    return _GROUPS.get(name, name)


def forgetting_sentence(audit: Audit) -> str:
    group = audit.forgetting.decisive
    reason = _VERDICTS[group.verdict].format(group=group_title(group.name))
    figures = ", ".join(f"{stage} {getattr(group, stage).auc:.2f}" for stage in STAGES)
    return f"{group.verdict.capitalize()}: {reason} (AUC {figures})."


def revealed_sentences(audit: Audit) -> list[str]:
    server, outsider = audit.exposures[0].server, audit.exposures[0].outsider
    shares = f"{server.values.mean:.0%} of an erased patient's values, where guessing gets "
    shares += f"{server.guessed_values.mean:.0%}"
    return [
        f"A server that keeps the old update rebuilds {shares} (by {_ATTACKS[server.attack]})."
        if (server.gain.low or 0) > 0
        else f"A server that keeps the old update did no better than guessing: it got {shares}.",
        f"An outsider with the models from before and after tells who was erased with AUC {_auc(outsider)}."
        if outsider.low > 0.5
        else f"An outsider with the models from before and after did not beat chance: AUC {_auc(outsider)}.",
    ]


def forgetting_setup(forgetting: Forgetting) -> str:
    worlds = forgetting.shadows + forgetting.trials
    return (
        f"Measured on small federations, where one patient shows most: about {forgetting.patients:,} patients "
        f"in {counted(forgetting.shards, 'shard')} (--patients), {forgetting.shadows:,} to teach the attack "
        f"and {forgetting.trials:,} to score it. In {forgetting.equal_worlds:,} of the {worlds:,}, the erased "
        "model had the retrained one's bits. A true-positive rate (TPR) is shown only where its "
        f"false-positive rate stands for at least {FEWEST_FALSE_POSITIVES} errors."
    )


def revealed_setup(audit: Audit) -> str:
    skipped = ", ".join(map(str, audit.skipped_batches))
    return (
        f"Measured on the whole federation: {audit.patients:,} training patients in "
        f"{counted(audit.shards, 'shard')}. The attackers know {audit.known_patients:,} other patients. "
        "A batch of B hides a patient only among those of the same shard, and makes a request wait for up to "
        "B − 1 later ones." + (f" Batches of {skipped} need more patients." if skipped else "")
    )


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
    titles = ("Method", "Outsider's AUC", *_RECOVERY_TITLES, "Clients a request", "AUROC")
    return TextTable(titles, rows, "What a round of erasures reveals, and what each defence costs")


def tiny_table(audit: Audit) -> TextTable:
    rows = [
        (str(one.patients), *_recovery_cells(one.recovery), percent(one.silenced_share), percent(one.auroc))
        for one in audit.tiny_shards
    ]
    titles = ("Patients", *_RECOVERY_TITLES, "Patients silenced (%)", "AUROC")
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
    values, *labels = (
        f"{100 * one.mean:.1f}" for one in (recovery.values, recovery.label, recovery.guessed_label)
    )
    return values, plus_minus(recovery.gain, signed=True, digits=1), *labels


def _auc(roc: Roc) -> str:
    return f"{roc.auc:.2f} ({roc.low:.2f} to {roc.high:.2f})"
