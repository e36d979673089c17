"""The report of `simulations.leakage`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from simulations.attacks.leakage import Leakage
from simulations.experiment.intervals import Estimate
from simulations.experiment.schema_changes import schema_remark
from simulations.report import plots
from simulations.report.audit.tables import NOT_ATTACKED, auc_text, gain_text
from simulations.report.document import Plot, Report, Section, Table
from simulations.report.formats import percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def leakage_report(results: Sequence[Leakage], warnings: Sequence[str]) -> Report:
    """One table and one figure of the methods' `results`, under the `warnings` about the data."""
    rows = []
    for result in results:
        cells = [NOT_ATTACKED] * 3
        seen = result.revealed
        if seen:
            cells = [gain_text(seen.server), gain_text(seen.outsider_rebuilds), auc_text(seen.outsider)]
        rows.append((result.name, percent(result.auroc), *cells))
    titles = ("Method", "AUROC", "Server's values over guess", "Outsider's", "Outsider's AUC")
    section = Section(
        "Utility after single erasures, and what each erasure revealed",
        [
            Table(titles, rows),
            Plot(partial(_figure, results), "The most useful method first, with 95% intervals.", "leakage"),
            *(f"{result.name}: {result.not_attacked}" for result in results if result.not_attacked),
            schema_remark(None),
        ],
    )
    return Report("Utility against leakage", [section], warnings=warnings)


def _figure(results: Sequence[Leakage]) -> "Figure":
    """A row for each method, since names would collide in a scatter plot."""
    results = sorted(results, key=lambda result: result.auroc or 0)
    figure, panels = plots.new_figure(1.4 + 0.24 * len(results), columns=3, sharey=True)
    for height, result in enumerate(results):
        colour, kind = (plots.BLUE, "PatEraser-FL") if result.ours else (plots.ORANGE, "other methods")
        seen = result.revealed
        figures = (
            Estimate(result.auroc, None, None, 1) if result.auroc else None,
            seen.server.gain if seen and seen.server else None,
            seen.outsider.estimate if seen else None,
        )
        for axes, found in zip(panels, figures, strict=True):
            if found is None:
                place = axes.get_yaxis_transform()
                axes.text(
                    0.5,
                    height,
                    NOT_ATTACKED,
                    color=plots.GREY,
                    transform=place,
                    ha="center",
                    va="center",
                )
                continue
            axes.plot(found.mean, height, "o", color=colour, label=kind)
            if found.low is not None and found.high is not None:
                axes.hlines(height, found.low, found.high, colour)

    utility, server, outsider = panels
    utility.set_yticks(range(len(results)), [plots.label(result.name) for result in results])
    utility.set(xlabel="Utility: AUROC\nafter the erasures", ylim=(-0.6, len(results) - 0.4))
    server.set_xlabel("Leak to the server: share of\nvalues rebuilt, over guessing")
    server.axvline(0, linestyle=":", color=plots.GREY, label="guessing or chance")
    outsider.set_xlabel("Leak to an outsider:\nAUC for who was erased")
    outsider.axvline(0.5, linestyle=":", color=plots.GREY)
    return plots.add_legend(figure)
