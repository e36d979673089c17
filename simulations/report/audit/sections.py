"""The sections of an audit's report: each is its tables and how to read them, or empty if not measured."""

from functools import partial
from math import isclose
from typing import TYPE_CHECKING

import numpy as np

from simulations.attacks.membership import STAGES, Membership
from simulations.attacks.one_shard import GAINS, LONE_SHARD, OWN_REQUESTS, Answer, Score
from simulations.attacks.reconstruction import Recovery
from simulations.attacks.roc import Roc
from simulations.attacks.suite import Audit
from simulations.report import plots
from simulations.report.document import Block, Plot, Table
from simulations.report.formats import counted, percent, plus_minus

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
_LINES = ((plots.ORANGE, "-", 1.8), (plots.BLUE, "-", 3.0), (plots.SKY, "--", 1.3))  # for `STAGES`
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


def membership_blocks(audit: Audit) -> list[Block]:
    """The membership attack around an erasure and around a withdrawal."""
    blocks: list[Block] = []
    if audit.forgetting:
        caption = "The attack's ROC on log scales. Where erasure equals retraining, their curves coincide."
        blocks.append(Plot(partial(_roc_figure, audit.forgetting), caption))
        if "anchors" not in audit.forgetting.groups:
            blocks.append("Anchors are not among the targets, since the method chose none.")
    for event, measured in audit.memberships.items():
        blocks += [
            _membership_table(event, measured),
            f"One patient shows most in a small federation (--patients); each has "
            f"{counted(measured.shards, 'shard')} at {counted(measured.sites, 'site')}. "
            f"{measured.shadows:,} taught the attack and {measured.trials:,} scored it. In "
            f"{measured.equal_worlds:,} of those federations, the erased model had the retrained one's bits.",
        ]
    return blocks


def attempts_blocks(audit: Audit) -> list[Block]:
    """Every reconstruction attack on single erasures."""
    if not audit.revealed:
        return []
    single = audit.revealed[0]
    reported = (single.server, single.history, single.outsider_rebuilds)
    rows = []
    for party, attempts in single.attempts.items():
        for recovery in attempts:
            attack = " on ".join([recovery.attack, *recovery.arrays[:1]])
            if any(recovery is best for best in reported):
                attack += " *"
            rows.append((NAMES[party], attack, *_recovery_cells(recovery)))
    return [
        Table(
            ("Party", "Attack", *_RECOVERY_TITLES),
            rows,
            "Rebuilding one erased patient (* did best on the shadow erasures, and is the one reported)",
            text_columns=2,
        ),
        f"The federation has {audit.patients:,} training patients in {counted(audit.shards, 'shard')}. The "
        f"attackers know {audit.known_patients:,} other patients, and learn from {audit.shadow_erasures:,} "
        "shadow erasures, whose rows they are given.",
    ]


def defences_blocks(audit: Audit, score: str) -> list[Block]:
    """What each size of batch, the smallest sites and method `private` reveal."""
    if not audit.revealed:
        return []
    measured = [(f"batch {exposure.batch}", exposure, audit.auroc) for exposure in audit.revealed]
    notes = [f"A batch of {size:,} needs more patients." for size in audit.skipped_batches]
    small = audit.small_sites
    if small:
        measured.insert(1, (f"  sites of up to {small.patients:,}", small.revealed, audit.auroc))
    private = audit.private
    if private:
        lead = "Not measured"
        if private.revealed:
            lead = "Note (private)"
            name = f"private, ε = {private.method_settings['epsilon']:g}"
            measured.append((name, private.revealed, private.auroc))
        notes += [f"{lead}: {note}" for note in private.notes]
    rows = [
        (
            name,
            auc_text(exposure.outsider),
            *_recovery_cells(exposure.server),
            f"{exposure.clients_per_request:.2f}",
            percent(auroc),
        )
        for name, exposure, auroc in measured
    ]
    return [
        Table(
            ("Defence", "Outsider's AUC", *_RECOVERY_TITLES, "Clients", score),
            rows,
            "What a round of erasures reveals, and what each defence costs",
        ),
        "Values and label are what the server rebuilds, clients are those contacted per request, and the "
        "score is before any erasure. A batch has no guarantee, and a request waits until it is full.",
        *notes,
    ]


def mask_blocks(audit: Audit) -> list[Block]:
    """The attacks of a party that only watches, and apart from them those of one that files requests."""
    mask = audit.mask
    if mask is None:
        return []
    watching: list[tuple[str, ...]] = []
    acting: list[tuple[str, ...]] = []
    for answer in mask.answers:
        rows = acting if answer.case == "adds_and_erases" else watching
        scores = (score_text(answer, answer.masked), score_text(answer, answer.unmasked))
        rows.append((NAMES[answer.case], NAMES[answer.secret], *scores))
    titles = ("Case", "Secret", f"mask={mask.mask:g}", "Control: mask=0")
    requests = f"{OWN_REQUESTS} requests for rows that it knows on each side of a victim's"
    return [
        Table(titles, watching, "The mask against a party that only watches", 2),
        Table(titles, acting, f"The mask against a party that files {requests}", 2),
        f"One shard of {mask.patients:,} patients at mask level {mask.level:.2g}; {mask.erasures:,} single "
        f"erasures; {counted(mask.seeds, 'seed')}. The attackers know {mask.known_patients:,} other "
        "patients. Each figure is the best attack's, and the server's unless it says outsider. Values and "
        "outcome are in points over guessing. Who was erased is told from a candidate's whole row. A lone "
        f"patient is the only one of their class among {LONE_SHARD}.",
    ]


def tiny_blocks(audit: Audit, score: str) -> list[Block]:
    """A row for each size of tiny shard."""
    if not audit.tiny_shards:
        return []
    rows = [
        (
            str(shard.patients),
            auc_text(shard.presence),
            *_recovery_cells(shard.recovery),
            percent(shard.silenced_share),
            percent(shard.auroc),
        )
        for shard in audit.tiny_shards
    ]
    return [
        Table(
            ("Patients", "Membership AUC", *_RECOVERY_TITLES, "Silenced (%)", score),
            rows,
            "What one update of a tiny shard reveals, and the cost of setting min_patients to its size",
        ),
        "Membership is whether the server can tell that a patient whose row it knows is in the shard. The "
        "values come from the column sums alone, so they are a floor: the rest of the update tells more.",
    ]


def _membership_table(event: str, measured: Membership) -> Table:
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


def _recovery_cells(recovery: Recovery | None) -> tuple[str, ...]:
    if recovery is None:
        return NOT_ATTACKED, "", ""
    return (
        f"{100 * recovery.values.mean:.1f}",
        gain_text(recovery),
        f"{100 * recovery.label.mean:.0f} ({100 * recovery.guessed_label.mean:.0f})",
    )


def _roc_figure(measured: Membership) -> "Figure":
    figure, panels = plots.new_figure(3.0, columns=len(measured.groups), sharey=True)
    limits = (1e-3, 1)
    for axes, group in zip(panels, measured.groups.values(), strict=True):
        rates = np.geomspace(max(1 / group.original.non_members, limits[0]), 1, 120)
        for stage, (colour, style, width) in zip(STAGES, _LINES, strict=True):
            true_rates = np.interp(rates, *getattr(group, stage).curve)
            axes.loglog(
                rates,
                true_rates,
                style,
                color=colour,
                linewidth=width,
                label=stage,
            )
        axes.plot(limits, limits, ":", color=plots.GREY, label="chance")
        axes.set(
            xlim=limits,
            ylim=limits,
            xlabel="False-positive rate",
            title=NAMES[group.name],
        )
    panels[0].set_ylabel("True-positive rate")
    return plots.add_legend(figure)
