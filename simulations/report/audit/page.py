"""An audit as one HTML page."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pateraser_fl.methods.registry import method_name
from simulations.attacks.forgetting import STAGES, Forgetting
from simulations.attacks.one_shard import MaskAudit
from simulations.attacks.suite import Audit
from simulations.options.inputs import Inputs
from simulations.report.audit import sentences
from simulations.report.audit.findings import GRAVE, advice, findings, unchecked
from simulations.report.audit.mask import mask_blocks
from simulations.report.page import Block, Bullets, Plot, Section, Tile, Verdict, render_page
from simulations.report.plots import BLUE, GREEN, GREY, INK, ORANGE, add_legend, new_figure
from simulations.report.reproduce import reproduce_section, settings_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINES = {"original": (ORANGE, "-", 1.8), "erased": (BLUE, "-", 3.0), "retrained": ("#8fd3ff", "--", 1.3)}
_TINY = (
    "Membership is whether the server can tell that a patient whose row it knows is in the shard. The values "
    "come from the column sums alone, so they are a floor: the rest of the update tells more."
)
_LIMITS = (
    "An attack shows a leak when it succeeds. When it fails, a better one may still succeed.",
    "The regression is linear in what it reads, so a method that scrambles a row otherwise can escape it.",
    "The intervals of the membership attack hold for these targets; another --seed chooses others.",
    "A number counts as rebuilt within a tenth of the population's spread; other values must be exact.",
)


def audit_page(inputs: Inputs, audit: Audit | MaskAudit, command: str) -> str:
    gravest, *others = findings(audit)
    doubts = unchecked(audit)
    if isinstance(audit, Audit):
        doubts += sentences.notes(audit)
        sections = _sections(audit)
    else:
        sections = [_mask_section(audit)]
    verdict = Verdict(
        gravest.sentence,
        [*(one.sentence for one in others), *doubts],
        "bad" if gravest.gravity >= GRAVE else "warn" if gravest.gravity or doubts else "good",
    )
    settings = audit.settings if isinstance(audit, Audit) else inputs.settings
    sections.append(Section("Limits", [Bullets(_LIMITS)]))
    sections.append(reproduce_section(command, [*inputs.described(), *settings_rows(settings)]))
    return render_page(
        sentences.title(inputs),
        verdict,
        sections,
        subtitle=sentences.patients_line(inputs),
        tiles=_tiles(audit) if isinstance(audit, Audit) else (),
        warnings=inputs.reading.warnings,
    )


def _mask_section(audit: MaskAudit | None) -> Section:
    return Section("What does the mask stop?", mask_blocks(audit) if audit else [])


def _sections(audit: Audit) -> list[Section]:
    forgot = "The attack's ROC on log scales. Where erasure equals retraining, those two curves coincide."
    membership: list[Block] = []
    for measured in audit.memberships:
        plots = [Plot(roc_figure(measured), forgot)] if measured is audit.forgetting else []
        membership += [sentences.forgetting_setup(measured), *plots, sentences.forgetting_table(measured)]
    revealed: list[Block] = []
    if audit.exposures:
        revealed = [
            sentences.revealed_setup(audit),
            sentences.attempts_table(audit.exposures[0]),
            Plot(batch_figure(audit), "Both attacks against the size of a batch, with 95% intervals."),
            sentences.revealed_table(audit),
            *sentences.private_notes(audit),
        ]
    defences = advice(audit)
    return [
        Section("What would help?", [Bullets(defences)] if defences else []),
        Section("Did it forget?", membership),
        Section("What did erasing reveal?", revealed),
        _mask_section(audit.mask),
        Section("Tiny shards", [_TINY, sentences.tiny_table(audit)]),
    ]


def _tiles(audit: Audit) -> list[Tile]:
    tiles = []
    for first in audit.exposures[:1]:
        for party, one in (("the server", first.server), ("an outsider", first.outsider_rebuilds)):
            title = f"Values rebuilt by {party}"
            tiles.append(
                Tile(sentences.NOT_ATTACKED, title)
                if one is None
                else Tile(f"{one.values.mean:.1%}", title, f"{one.guessed_values.mean:.1%} by guessing")
            )
        tiles.append(Tile(f"{first.outsider.auc:.2f}", "Outsider's AUC, with both models", "0.50 is chance"))
    group, event = audit.memberships[0].decisive, "erasure" if audit.forgetting else "withdrawal"
    return [
        *tiles,
        Tile(f"{group.erased.auc:.2f}", f"Attack AUC after {event}", f"{group.original.auc:.2f} before it"),
    ]


def roc_figure(forgetting: Forgetting) -> "Figure":
    figure, panels = new_figure(3.0, columns=len(forgetting.groups), sharex=True, sharey=True)
    for axes, group in zip(panels, forgetting.groups, strict=True):
        rates = np.geomspace(max(1 / group.original.non_members, 1e-3), 1, 120)
        for stage in STAGES:
            false, true = getattr(group, stage).curve
            colour, style, width = _LINES[stage]
            axes.plot(rates, np.interp(rates, false, true), style, color=colour, linewidth=width, label=stage)
        axes.plot([1e-3, 1], [1e-3, 1], ":", color=GREY, label="chance")
        axes.set(xscale="log", yscale="log", xlim=(1e-3, 1), ylim=(1e-3, 1), xlabel="False-positive rate")
        axes.set_title(sentences.group_title(group.name), fontsize=10, color=INK)
    panels[0].set_ylabel("True-positive rate")
    return add_legend(figure)


def batch_figure(audit: Audit) -> "Figure":
    figure, (left, right) = new_figure(3.0, columns=2, sharex=True)
    series = [(method_name(audit.settings.method), BLUE, audit.exposures)]
    if audit.private and audit.private.exposure:
        series.append((f"private, ε = {audit.private.method.epsilon:g}", GREEN, (audit.private.exposure,)))
    for name, colour, exposures in series:
        sizes = [one.batch for one in exposures]
        aucs = np.array([(one.outsider.auc, one.outsider.low, one.outsider.high) for one in exposures]).T
        style: dict[str, Any] = {"fmt": "o-", "color": colour, "capsize": 3, "label": name}
        left.errorbar(sizes, aucs[0], np.abs(aucs[1:] - aucs[0]), **style)
        if values := [one.server.values for one in exposures if one.server]:
            right.errorbar(sizes, *100 * np.array([(one.mean, one.margin or 0) for one in values]).T, **style)
    sizes = [one.batch for one in audit.exposures]
    left.axhline(0.5, linestyle=":", color=GREY, label="chance or guessing")
    if guessed := [100 * one.server.guessed_values.mean for one in audit.exposures if one.server]:
        right.plot(sizes, guessed, ":_", color=GREY)
    else:
        right.text(
            0.5, 0.5, f"{series[0][0]}: {sentences.NOT_ATTACKED}", transform=right.transAxes, ha="center"
        )
    left.set(ylabel="Outsider's AUC", ylim=(0.4, 1.02))
    right.set(ylabel="Values rebuilt by the server (%)", ylim=(0, 103))
    for axes in (left, right):
        axes.set(xscale="log", xlabel="Requests a round")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
    return add_legend(figure)
