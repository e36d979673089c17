"""The report of `simulations.leakage`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from simulations.attacks.leakage import Leakage
from simulations.experiment.schema_changes import schema_remark
from simulations.report import plots
from simulations.report.audit.sections import NOT_ATTACKED, auc_text, gain_text
from simulations.report.document import Plot, Report, Section, Table
from simulations.report.formats import percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CAPTION = "The most useful method first, with 95% intervals. Where a point is missing, nothing was attacked."


def leakage_report(results: Sequence[Leakage], score: str, warnings: Sequence[str]) -> Report:
    """One table and one figure of the methods' `results` in that `score`, under the `warnings`."""
    rows = []
    notes = []
    for result in results:
        cells = [NOT_ATTACKED] * 3
        seen = result.revealed
        if seen:
            cells = [
                gain_text(seen.server),
                gain_text(seen.outsider_rebuilds),
                auc_text(seen.outsider),
            ]
        rows.append((result.name, percent(result.auroc), *cells))
        notes.append(
            schema_remark(result.schema_changes)
            if seen
            else f"{result.name}: {result.not_attacked}"
        )
    titles = ("Method", score, "Server's values over guess", "Outsider's", "Outsider's AUC")
    section = Section(
        "Utility after single erasures, and what each erasure revealed",
        [
            Table(titles, rows),
            Plot(partial(_figure, results, score), _CAPTION, "leakage"),
            *dict.fromkeys(notes),
        ],
    )
    return Report("Utility against leakage", [section], warnings=warnings)


def _figure(results: Sequence[Leakage], score: str) -> "Figure":
    """A row for each method, since names would collide in a scatter plot."""
    results = sorted(results, key=lambda result: result.auroc or 0)
    figure, panels = plots.new_figure(1.4 + 0.24 * len(results), columns=3, sharey=True)
    utility, server, outsider = panels
    for height, result in enumerate(results):
        seen = result.revealed
        if seen is None:
            continue
        colour, kind = (
            (plots.BLUE, "PatEraser-FL") if result.ours else (plots.ORANGE, "other methods")
        )
        if result.auroc:
            utility.plot(result.auroc, height, "o", color=colour, label=kind)
        leaks = {outsider: seen.outsider.estimate}
        if seen.server:
            leaks[server] = seen.server.gain
        for axes, leak in leaks.items():
            axes.plot(leak.mean, height, "o", color=colour)
            axes.plot(np.array([leak.low, leak.high], float), [height, height], color=colour)

    utility.set_yticks(range(len(results)), [plots.label(result.name) for result in results])
    utility.set(xlabel=f"Utility: {score}\nafter the erasures", ylim=(-0.6, len(results) - 0.4))
    server.set_xlabel("Leak to the server: share of\nvalues rebuilt, over guessing")
    server.axvline(0, linestyle=":", color=plots.GREY, label="guessing or chance")
    outsider.set_xlabel("Leak to an outsider:\nAUC for who was erased")
    outsider.axvline(0.5, linestyle=":", color=plots.GREY)
    return plots.add_legend(figure)
