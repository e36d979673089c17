"""An audit as one HTML page."""

from typing import TYPE_CHECKING

import numpy as np

from pateraser_fl.methods import method_name
from simulations.attacks import findings
from simulations.attacks.forgetting import STAGES, Forgetting
from simulations.attacks.suite import Audit
from simulations.inputs import Inputs
from simulations.report.page import Bullets, Plot, Section, Tile, Verdict, render_page
from simulations.report.plots import BLUE, GREEN, GREY, INK, ORANGE, add_legend, new_figure
from simulations.report.reproduce import reproduce_section, settings_rows

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LINES = {"original": (ORANGE, "-", 1.8), "erased": (BLUE, "-", 3.0), "retrained": ("#8fd3ff", "--", 1.3)}
_TINY = (
    "Membership is whether the server can tell that a patient whose row it knows is in the shard. The values "
    "come from counts and centres alone, so they are a floor: the spreads and scatters tell more."
)
_LIMITS = (
    "An attack shows a leak when it succeeds. When it fails, a better one may still succeed.",
    "The intervals of the membership attack hold for these targets; another --seed chooses others.",
    "A number counts as rebuilt within a tenth of the population's spread; other values must be exact.",
)


def audit_page(inputs: Inputs, audit: Audit, command: str) -> str:
    forgetting, first = audit.forgetting, audit.exposures[0]
    group = forgetting.decisive
    clean = group.verdict == "forgotten" and not any(findings.leaks(first))
    verdict = Verdict(
        findings.forgetting_sentence(audit),
        [*findings.revealed_sentences(audit), *audit.notes],
        "bad" if group.verdict == "not forgotten" else "good" if clean else "warn",
    )
    tiles = [
        Tile(f"{group.erased.auc:.2f}", "Attack AUC after erasure", f"{group.original.auc:.2f} before it"),
        Tile(f"{first.outsider.auc:.2f}", "Outsider's AUC, with both models", "0.50 is chance"),
        Tile(
            f"{first.server.values.mean:.1%}",
            "Values rebuilt by the server",
            f"{first.server.guessed_values.mean:.1%} by guessing",
        ),
    ]
    roc_caption = (
        "The attack's ROC on log scales. Where erasure equals retraining, those two curves coincide."
    )
    sections = [
        Section(
            "Did it forget?",
            [
                findings.forgetting_setup(forgetting),
                Plot(roc_figure(forgetting), roc_caption),
                findings.forgetting_table(forgetting),
            ],
        ),
        Section(
            "What did erasing reveal?",
            [
                findings.revealed_setup(audit),
                Plot(batch_figure(audit), "Both attacks against the size of a batch, with 95% intervals."),
                findings.revealed_table(audit),
                *findings.private_notes(audit),
            ],
        ),
        Section("Tiny shards", [_TINY, findings.tiny_table(audit)]),
        Section("Limits", [Bullets(_LIMITS)]),
        reproduce_section(command, [*inputs.described(), *settings_rows(audit.settings)]),
    ]
    title = f"Privacy audit of method {method_name(audit.settings.method)}"
    return render_page(title, verdict, sections, subtitle=findings.patients_line(inputs), tiles=tiles)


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
        axes.set_title(findings.group_title(group.name), fontsize=10, color=INK)
    panels[0].set_ylabel("True-positive rate")
    add_legend(figure)
    return figure


def batch_figure(audit: Audit) -> "Figure":
    figure, (left, right) = new_figure(3.0, columns=2, sharex=True)
    series = [(method_name(audit.settings.method), BLUE, audit.exposures)]
    if audit.private and audit.private.exposure:
        series.append((f"private, ε = {audit.private.method.epsilon:g}", GREEN, (audit.private.exposure,)))
    for name, colour, exposures in series:
        sizes = [one.batch for one in exposures]
        aucs = np.array([(one.outsider.auc, one.outsider.low, one.outsider.high) for one in exposures]).T
        shares = (
            100 * np.array([(one.server.values.mean, one.server.values.margin or 0) for one in exposures]).T
        )
        for axes, values, errors in (
            (left, aucs[0], np.abs(aucs[1:] - aucs[0])),
            (right, shares[0], shares[1]),
        ):
            axes.errorbar(sizes, values, errors, fmt="o-", color=colour, capsize=3, label=name)
    sizes = [one.batch for one in audit.exposures]
    left.axhline(0.5, linestyle=":", color=GREY, label="chance or guessing")
    right.plot(sizes, [100 * one.server.guessed_values.mean for one in audit.exposures], ":_", color=GREY)
    left.set(ylabel="Outsider's AUC", ylim=(0.4, 1.02))
    right.set(ylabel="Values rebuilt by the server (%)", ylim=(0, 103))
    for axes in (left, right):
        axes.set(xscale="log", xlabel="Requests a round")
        axes.set_xticks(sizes, map(str, sizes))
        axes.minorticks_off()
    add_legend(figure)
    return figure
