"""An audit's tables and the sentences that explain them, the same for the terminal and the page."""

from pateraser_fl.methods.registry import method_name
from simulations.attacks.erasure_attacks import Exposure
from simulations.attacks.forgetting import STAGES, STAYING, WITHDRAWN, Forgetting, Group
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.roc import FEWEST_FALSE_POSITIVES, Roc
from simulations.attacks.suite import Audit
from simulations.options.inputs import Inputs
from simulations.report.formats import UNDEFINED, counted, percent, plus_minus
from simulations.report.tables import TextTable

NOT_ATTACKED = "not attacked"
_GROUPS = {
    "typical": "typical patients",
    STAYING: "patients who stay",
    WITHDRAWN: "a withdrawn site's patients",
}
_ATTACKS = {
    "count_times_centre": "column sums",
    "whole_history": "column sums over the whole history",
    "smoothing": "smoothing over the whole history",
    "rank_one": "the rank-one change in R_k",
}
_PARTIES = {"server": "server", "history": "server's memory", "outsider": "outsider"}
_RECOVERY_TITLES = ("Values (%)", "Over guess", "Label (guess)")


def group_title(name: str) -> str:
    return _GROUPS.get(name, name)


def title(inputs: Inputs) -> str:
    return f"Privacy audit of method {method_name(inputs.settings.method)}"


def attack_title(recovery: Recovery) -> str:
    if recovery.arrays:
        return f"regression on {recovery.arrays[0]}" + " and others" * (len(recovery.arrays) > 1)
    return _ATTACKS.get(recovery.attack, recovery.attack)


def notes(audit: Audit) -> list[str]:
    if audit.why_reduced is None:
        return list(audit.notes)
    effort = audit.effort
    batches = ",".join(map(str, effort.batches))
    flags = f"--shadows {effort.shadows} --erasures {effort.erasures} --batches {batches}"
    reduced = (
        f"The method is slow ({audit.why_reduced}), so the audit lowered its defaults and ran with {flags}. "
        "Its attacks are weaker for that; larger values make them stronger."
    )
    return [*audit.notes, reduced]


def forgetting_setup(forgetting: Forgetting) -> str:
    names, worlds = {group.name for group in forgetting.groups}, forgetting.shadows + forgetting.trials
    counts = (
        f"{forgetting.shadows:,} taught the attack and {forgetting.trials:,} scored it; in "
        f"{forgetting.equal_worlds:,} of the {worlds:,}, the erased model had the retrained one's bits."
    )
    sites = f" at {forgetting.sites} unequal sites" * (forgetting.sites > 1)
    if WITHDRAWN in names:
        return (
            f"The smallest site leaves federations of about {forgetting.patients:,} patients{sites}. {counts}"
        )
    return (
        f"Measured on small federations, where one patient shows most: about {forgetting.patients:,} "
        f"patients in {counted(forgetting.shards, 'shard')}{sites} (--patients). {counts} "
        "A true-positive rate (TPR) is shown only where its false-positive rate stands for at least "
        f"{FEWEST_FALSE_POSITIVES} errors."
        + ("" if "anchors" in names else " Anchors are not among the targets, since the method chose none.")
    )


def revealed_setup(audit: Audit) -> str:
    skipped = ", ".join(map(str, audit.skipped_batches))
    return (
        f"Measured on the whole federation: {audit.patients:,} training patients in "
        f"{counted(audit.shards, 'shard')}. The attackers know {audit.known_patients:,} other patients, and "
        f"learn from {audit.shadow_erasures:,} shadow erasures, whose rows they are given. "
        "Values and label are what the server rebuilds of an erased patient; clients are those contacted "
        "per request. "
        "AUROC is before any erasure. A batch's cost is that a request waits until it is full."
        + (f" Batches of {skipped} need more patients." if skipped else "")
    )


def patients_line(inputs: Inputs) -> str:
    return "; ".join(f"{name}: {value}" for name, value in inputs.described())


def private_notes(audit: Audit) -> list[str]:
    if (defence := audit.private) is None:
        return []
    return [f"{'Note (private)' if defence.exposure else 'Not measured'}: {note}" for note in defence.notes]


def forgetting_table(forgetting: Forgetting) -> TextTable:
    rows = [row for group in forgetting.groups for row in _group_rows(group, "model")]
    rows += [
        row for group in forgetting.history if group.name != STAYING for row in _group_rows(group, "memory")
    ]
    titles = ("Targets", "Attacked", "Verdict", "AUC (95% interval)", "TPR at 1% (%)", "TPR at 0.1% (%)")
    caption = "Membership attack on the published model" + " and the server's memory" * bool(
        forgetting.history
    )
    after = ", after a withdrawal" * (forgetting.groups[0].name == WITHDRAWN)
    width = len(titles) - sum(all(row[at] == UNDEFINED for row in rows) for at in (-2, -1))
    return TextTable(titles[:width], [row[:width] for row in rows], caption + after, text_columns=3)


def _group_rows(group: Group, attacked: str) -> list[tuple[str, ...]]:
    rocs = {f"{stage} {attacked}": getattr(group, stage) for stage in STAGES} | {
        "both models": group.both_models
    }
    return [
        (
            f"{group_title(group.name)} ({group.targets})" * (roc is group.original),
            name,
            group.verdict * (roc is group.erased),
            auc_text(roc),
            *map(percent, roc.true_positive_rates),
        )
        for name, roc in rocs.items()
        if roc is not None
    ]


def attempts_table(exposure: Exposure) -> TextTable:
    chosen = (exposure.server, exposure.history, exposure.outsider_rebuilds)
    rows = [
        (
            _PARTIES[party],
            attack_title(one) + " *" * any(one is best for best in chosen),
            *_recovery_cells(one),
        )
        for party, attempts in exposure.attempts.items()
        for one in attempts
    ]
    if exposure.server is None:
        rows.insert(0, (_PARTIES["server"], "", *_recovery_cells(None)))
    caption = "Rebuilding one erased patient (* did best on the shadow erasures, and is the one reported)"
    return TextTable(("Party", "Attack", *_RECOVERY_TITLES), rows, caption, text_columns=2)


def revealed_table(audit: Audit) -> TextTable:
    name = method_name(audit.settings.method)
    rows = [_exposure_row(f"{name}, batch {one.batch}", one, audit.auroc) for one in audit.exposures]
    if (small := audit.small_sites) is not None:
        rows.insert(1, _exposure_row(f"  sites of up to {small.patients:,}", small.exposure, audit.auroc))
    if (defence := audit.private) and defence.exposure:
        name = f"private, ε = {defence.method.epsilon:g}"
        rows.append(_exposure_row(name, defence.exposure, defence.auroc))
    titles = ("Method", "Outsider's AUC", *_RECOVERY_TITLES, "Clients", "AUROC")
    return TextTable(titles, rows, "What a round of erasures reveals, and what each defence costs")


def tiny_table(audit: Audit) -> TextTable:
    rows = []
    for one in audit.tiny_shards:
        cost = percent(one.silenced_share), percent(one.auroc)
        rows.append((str(one.patients), auc_text(one.presence), *_recovery_cells(one.recovery), *cost))
    titles = ("Patients", "Membership AUC", *_RECOVERY_TITLES, "Silenced (%)", "AUROC")
    caption = "What one update of a tiny shard reveals, and the cost of setting min_patients to its size"
    return TextTable(titles, rows, caption)


def _exposure_row(name: str, one: Exposure, auroc: float | None) -> tuple[str, ...]:
    clients = f"{one.clients_per_request:.2f}"
    return name, auc_text(one.outsider), *_recovery_cells(one.server), clients, percent(auroc)


def _recovery_cells(recovery: Recovery | None) -> tuple[str, ...]:
    if recovery is None:
        return NOT_ATTACKED, "", ""
    label = f"{100 * recovery.label.mean:.0f} ({100 * recovery.guessed_label.mean:.0f})"
    return f"{100 * recovery.values.mean:.1f}", plus_minus(recovery.gain, signed=True, digits=1), label


def auc_text(roc: Roc | None) -> str:
    return NOT_ATTACKED if roc is None else f"{roc.auc:.2f} ({roc.low:.2f} to {roc.high:.2f})"
