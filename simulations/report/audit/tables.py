"""The tables of an audit."""

from collections.abc import Sequence
from math import isclose

from simulations.attacks.defences import TinyShard
from simulations.attacks.erasure_attacks import Exposure
from simulations.attacks.membership import STAGES, Membership
from simulations.attacks.one_shard import GAINS, OWN_REQUESTS, Answer, MaskAudit, Score
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.roc import Roc
from simulations.attacks.suite import Audit
from simulations.report.document import Table
from simulations.report.formats import percent, plus_minus

NOT_ATTACKED = "not attacked"
NAMES = {
    "typical": "typical patients",
    "anchors": "anchors",
    "outliers": "outliers",
    "staying": "patients who stay",
    "withdrawn": "a withdrawn site",
    "server": "server",
    "history": "server's memory",
    "outsider": "outsider",
    "rare_category": "a rare category",
    "lone_patient": "a lone patient",
    "adds_and_erases": "server that adds and erases",
    "values": "values",
    "outcome": "outcome",
    "who": "who (AUC)",
    "who_from_every_model": "who, all models (AUC)",
    "category": "who has it (AUC)",
}
"""What a report calls each group of targets, party, case and secret."""
_RECOVERY_TITLES = ("Values (%)", "Over guess", "Label (guess)")


def auc_text(roc: Roc | None) -> str:
    """An AUC with its 95% interval."""
    return f"{roc.auc:.2f} ({roc.low:.2f} to {roc.high:.2f})" if roc else NOT_ATTACKED


def gain_text(recovery: Recovery | None) -> str:
    """The points of values rebuilt over guessing."""
    return plus_minus(recovery.gain, signed=True, digits=1) if recovery else NOT_ATTACKED


def score_text(answer: Answer, score: Score | None) -> str:
    """One of an answer's scores, in points over guessing or as an AUC."""
    if score is None:
        return NOT_ATTACKED
    if answer.secret in GAINS:
        return plus_minus(score.figure, signed=True, digits=1)
    figure = score.figure
    if figure.low is None or isclose(figure.mean - figure.low, figure.margin or 0):
        return plus_minus(figure, scale=1)
    return f"{figure.mean:.2f} ({figure.low:.2f} to {figure.high:.2f})"


def membership_table(event: str, measured: Membership) -> Table:
    """A row for each group of targets and each model, or memory, that was attacked around the `event`."""
    rows = []
    for attacked, groups in (("model", measured.groups), ("memory", measured.history)):
        for group in groups.values():
            lead = (f"{NAMES[group.name]} ({group.targets})", group.verdict)
            rocs = {f"{stage} {attacked}": getattr(group, stage) for stage in STAGES}
            if group.both_models:
                rocs["both models"] = group.both_models
            for name, roc in rocs.items():
                rates = map(percent, (roc.tpr_at_1_percent, roc.tpr_at_0_1_percent))
                rows.append((*lead, name, auc_text(roc), *rates))
                lead = ("", "")
    return Table(
        ("Targets", "Verdict", "Attacked", "AUC (95% interval)", "TPR at 1%", "TPR at 0.1%"),
        rows,
        f"Membership before and after {event}, in federations of about {measured.patients:,} patients",
        text_columns=3,
    )


def attempts_table(single: Exposure) -> Table:
    """Every reconstruction attack on single erasures."""
    reported = (single.server, single.history, single.outsider_rebuilds)
    rows = []
    if single.server is None:
        rows.append(("server", "", *_recovery_cells(None)))
    for party, attempts in single.attempts.items():
        for recovery in attempts:
            attack = " on ".join([recovery.attack, *recovery.arrays[:1]])
            if any(recovery is best for best in reported):
                attack += " *"
            rows.append((NAMES[party], attack, *_recovery_cells(recovery)))
    return Table(
        ("Party", "Attack", *_RECOVERY_TITLES),
        rows,
        "Rebuilding one erased patient (* did best on the shadow erasures, and is the one reported)",
        text_columns=2,
    )


def defences_table(audit: Audit) -> Table:
    """What each size of batch, the smallest sites and method `private` reveal."""
    rows = [_exposure_row(f"batch {exposure.batch}", exposure, audit.auroc) for exposure in audit.revealed]
    small = audit.small_sites
    if small:
        rows.insert(1, _exposure_row(f"  sites of up to {small.patients:,}", small.revealed, audit.auroc))
    private = audit.private
    if private and private.revealed:
        name = f"private, ε = {private.method_settings['epsilon']:g}"
        rows.append(_exposure_row(name, private.revealed, private.auroc))
    return Table(
        ("Defence", "Outsider's AUC", *_RECOVERY_TITLES, "Clients", "AUROC"),
        rows,
        "What a round of erasures reveals, and what each defence costs",
    )


def mask_tables(audit: MaskAudit) -> list[Table]:
    """The attacks of a party that only watches, and apart from them those of one that files requests."""
    watching = []
    acting = []
    for answer in audit.answers:
        scores = (score_text(answer, answer.masked), score_text(answer, answer.unmasked))
        row = (NAMES[answer.case], NAMES[answer.secret], *scores)
        if answer.case == "adds_and_erases":
            acting.append(row)
        else:
            watching.append(row)
    titles = ("Case", "Secret", f"mask={audit.mask:g}", "Control: mask=0")
    requests = f"{OWN_REQUESTS} requests for rows that it knows on each side of a victim's"
    return [
        Table(titles, watching, "The mask against a party that only watches", 2),
        Table(titles, acting, f"The mask against a party that files {requests}", 2),
    ]


def tiny_table(shards: Sequence[TinyShard]) -> Table:
    """A row for each size of shard."""
    rows = [
        (
            str(shard.patients),
            auc_text(shard.presence),
            *_recovery_cells(shard.recovery),
            percent(shard.silenced_share),
            percent(shard.auroc),
        )
        for shard in shards
    ]
    return Table(
        ("Patients", "Membership AUC", *_RECOVERY_TITLES, "Silenced (%)", "AUROC"),
        rows,
        "What one update of a tiny shard reveals, and the cost of setting min_patients to its size",
    )


def _exposure_row(
    name: str,
    exposure: Exposure,
    auroc: float | None,
) -> tuple[str, ...]:
    return (
        name,
        auc_text(exposure.outsider),
        *_recovery_cells(exposure.server),
        f"{exposure.clients_per_request:.2f}",
        percent(auroc),
    )


def _recovery_cells(recovery: Recovery | None) -> tuple[str, ...]:
    if recovery is None:
        return NOT_ATTACKED, "", ""
    return (
        f"{100 * recovery.values.mean:.1f}",
        gain_text(recovery),
        f"{100 * recovery.label.mean:.0f} ({100 * recovery.guessed_label.mean:.0f})",
    )
