"""An audit as one report."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from pateraser_fl.methods.registry import method_name
from simulations.attacks.membership import STAGES, Membership
from simulations.attacks.one_shard import LONE_SHARD
from simulations.attacks.roc import FEWEST_FALSE_POSITIVES
from simulations.attacks.suite import Audit
from simulations.options.inputs import Inputs
from simulations.report import plots
from simulations.report.audit import tables
from simulations.report.audit.findings import GRAVE, advice, findings, unchecked
from simulations.report.document import Block, Bullets, Plot, Report, Section, Table, Verdict
from simulations.report.formats import counted
from simulations.report.reproduce import reproduce_section, settings_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINES = ((plots.ORANGE, "-", 1.8), (plots.BLUE, "-", 3.0), (plots.SKY, "--", 1.3))  # for `STAGES`
_LIMITS = (
    "An attack shows a leak when it succeeds. When it fails, a better one may still succeed.",
    "The regression is linear in what it reads, so a method that scrambles a row otherwise can escape it.",
    "The intervals of the membership attack hold for these targets; another --seed chooses others.",
    "A true-positive rate (TPR, in %) is shown only where its false-positive rate stands for at least "
    f"{FEWEST_FALSE_POSITIVES} errors.",
    "A number counts as rebuilt within a tenth of the population's spread; other values must be exact.",
)


def audit_report(inputs: Inputs, audit: Audit, command: str) -> Report:
    """The report on an `audit` of those `inputs`. `command` is what it gives for repeating it.

    It is never green, since a failed attack proves nothing.
    """
    found = findings(audit)
    gravest = found[0]
    tone: Literal["bad", "warn", "plain"] = "plain"
    if gravest.gravity:
        tone = "bad" if gravest.gravity >= GRAVE else "warn"
    settings = replace(inputs.settings, test_share=audit.test_share)
    rows = [(finding.attack, finding.result, finding.evidence) for finding in found]
    summary: list[Block] = [Table(("Attack", "Result", "Evidence"), rows, text_columns=3)]
    if advice(audit):
        summary.append(Bullets(advice(audit)))
    return Report(
        f"Privacy audit of method {method_name(settings.method)}",
        [
            Section("Findings, and what would help", summary),
            Section("Did it forget?", _membership_blocks(audit)),
            Section("What did erasing reveal?", _revealed_blocks(audit)),
            Section("What does the mask stop?", _mask_blocks(audit)),
            Section("Tiny shards", _tiny_blocks(audit)),
            Section("Limits", [Bullets(_LIMITS)], detail=True),
            reproduce_section(command, inputs.described() + settings_rows(settings)),
        ],
        Verdict(str(gravest), [*unchecked(audit, settings.method), *audit.notes], tone),
        subtitle="; ".join(map(": ".join, inputs.described())),
        warnings=inputs.reading.warnings,
    )


def _membership_blocks(audit: Audit) -> list[Block]:
    blocks: list[Block] = []
    for event, measured in audit.memberships.items():
        blocks += [
            tables.membership_table(event, measured),
            f"One patient shows most in a small federation (--patients); each has "
            f"{counted(measured.shards, 'shard')} at {counted(measured.sites, 'site')}. "
            f"{measured.shadows:,} taught the attack and {measured.trials:,} scored it. In "
            f"{measured.equal_worlds:,} of those federations, the erased model had the retrained one's bits.",
        ]
    if audit.forgetting:
        caption = (
            "The attack's ROC on log scales. Where erasure equals retraining, those two curves coincide."
        )
        blocks.insert(0, Plot(partial(_roc_figure, audit.forgetting), caption))
        if "anchors" not in audit.forgetting.groups:
            blocks.append("Anchors are not among the targets, since the method chose none.")
    return blocks


def _revealed_blocks(audit: Audit) -> list[Block]:
    if not audit.revealed:
        return []
    blocks: list[Block] = [
        tables.attempts_table(audit.revealed[0]),
        tables.defences_table(audit),
        f"The federation has {audit.patients:,} training patients in {counted(audit.shards, 'shard')}. The "
        f"attackers know {audit.known_patients:,} other patients, and learn from {audit.shadow_erasures:,} "
        "shadow erasures, whose rows they are given. For a defence, values and label are what the server "
        "rebuilds, clients are those contacted per request, and AUROC is before any erasure. A batch's cost "
        "is that a request waits until it is full.",
    ]
    blocks += [f"A batch of {size:,} needs more patients." for size in audit.skipped_batches]
    if audit.private:
        lead = "Note (private)" if audit.private.revealed else "Not measured"
        blocks += [f"{lead}: {note}" for note in audit.private.notes]
    return blocks


def _mask_blocks(audit: Audit) -> list[Block]:
    mask = audit.mask
    if mask is None:
        return []
    return [
        *tables.mask_tables(mask),
        f"One shard of {mask.patients:,} patients at mask level {mask.level:.2g}; {mask.erasures:,} single "
        f"erasures; {counted(mask.seeds, 'seed')}. The attackers know {mask.known_patients:,} other "
        "patients. Each figure is the best attack's, and the server's unless it says outsider. Values and "
        "outcome are in points over guessing. Who was erased is told from a candidate's whole row. A lone "
        f"patient is the only one of their class among {LONE_SHARD}.",
    ]


def _tiny_blocks(audit: Audit) -> list[Block]:
    if not audit.tiny_shards:
        return []
    return [
        tables.tiny_table(audit.tiny_shards),
        "Membership is whether the server can tell that a patient whose row it knows is in the shard. The "
        "values come from the column sums alone, so they are a floor: the rest of the update tells more.",
    ]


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
            title=tables.NAMES[group.name],
        )
    panels[0].set_ylabel("True-positive rate")
    return plots.add_legend(figure)
