"""A comparison's plots. Each is drawn only when a page or a file needs it."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pateraser_fl.arrays import Floats
from simulations.report.document import Plot
from simulations.report.plots import (
    BLUE,
    GREY,
    INK,
    ORANGE,
    PALETTE,
    add_legend,
    label,
    new_figure,
    new_panels,
)
from simulations.studies.entries import Entries, Entry

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POINTS_SHOWN = 4
"""Of AUROC below retraining's. A scale down to chance would hide how the methods end."""


class _Panel(NamedTuple):
    """One measure, times `factor`. It stands `beside` one or two others, by their labels, or beside zero."""

    measure: str
    title: str
    beside: Mapping[str, str] = {}
    factor: float = 100
    scale: str = "linear"


_MEASURE_PLOTS: dict[str, Any] = {
    "gain": (
        "The points that each method gains over Euclidean distance on the same split, with 95% intervals.",
        _Panel("after_auroc_gain", "AUROC − Euclidean"),
        _Panel("after_recall_at_1_gain", "Recall@1 − Euclidean"),
    ),
    "scores": (
        "The final scores with 95% intervals, beside Euclidean distance under the same scaling.",
        _Panel("after_auroc", "AUROC (%)", {"Euclidean": "after_auroc_euclidean"}),
        _Panel("after_recall_at_1", "Recall@1 (%)", {"Euclidean": "after_recall_at_1_euclidean"}),
    ),
    "cost": (
        "An erasure round's cost with 95% intervals, beside the method's retraining in the rounds that "
        "it needs; logarithmic scales.",
        _Panel(
            "erasure_seconds", "Time a round (ms)", {"retraining": "needed_seconds"}, 1e3, "log"
        ),
        _Panel("erasure_bytes", "Sent a round (kB)", {"retraining": "needed_bytes"}, 1e-3, "log"),
    ),
    "distance": (
        "The distance from the final model to the method's own retraining, with 95% intervals.",
        _Panel("distance_to_retrain", "Distance to retraining", factor=1),
    ),
}
_NAMES = (
    *_MEASURE_PLOTS,
    "forgetting",
    "recovery",
    "forgetting-by-round",
    "forgetting-by-request",
    "forgetting-and-cost",
)
PLOT_FILES = [f"{name}.{ending}" for name in _NAMES for ending in ("png", "pdf")]


def measure_plots(comparison: Entries, *names: str) -> Iterator[Plot]:
    """Those of the named plots that have something to show."""
    entries = [entry for entry in comparison.entries if entry.finished]
    for name in names:
        caption, *wanted = _MEASURE_PLOTS[name]
        panels = [panel for panel in wanted if any(entry.mean(panel.measure) for entry in entries)]
        if panels:
            yield Plot(partial(_dots, entries, panels), caption, name)


def forgetting_plots(
    comparison: Entries, titles: Mapping[str, str], headline: str
) -> Iterator[Plot]:
    """The three models side by side, each round and request, and forgetting against cost.

    Args:
        titles: of the measures that were taken.
        headline: the most telling of them.
    """
    entries = sorted(comparison.having(f"{headline}_gap"), key=Entry.rank)
    panels = {
        name: _Panel(
            f"{name}_unlearned",
            f"{title} (%)",
            {"retrained": f"{name}_retrained", "original": f"{name}_original"},
        )
        for name, title in titles.items()
    }
    yield Plot(
        partial(
            _dots, entries, [panels[name] for name in panels if name in (headline, "test_auroc")]
        ),
        "Means over the seeds, the smallest mean gap first. Unlearning should move the dot, which has its "
        "95% interval, from the ring to the bar.",
        "forgetting",
    )
    followed = next(name for name in titles if name in ("plant", "forget_accuracy", headline))
    for name, measure, step in (
        ("recovery", "test_auroc", "round"),
        ("forgetting-by-round", followed, "round"),
        ("forgetting-by-request", followed, "request"),
    ):
        traced = [entry for entry in entries if len(entry.mean_curve(measure, step)) > 1]
        if traced:
            yield Plot(
                partial(_course, traced, measure, panels[measure], step),
                "Means over the seeds; a line may run off the scale. Rounds are those of the last request: "
                "round 0 follows the unlearning step, or is where a method starts again. The forgotten are "
                "those who have left by the end.",
                name,
            )
    if len(entries) > 1:
        yield Plot(
            partial(_against_cost, entries),
            "Lower left is better: nearer to retraining, for fewer bytes. With 95% intervals.",
            "forgetting-and-cost",
        )


def _means(entries: Sequence[Entry], measure: str, factor: float = 100) -> Floats:
    """NaN where an entry has none."""
    return factor * np.array([entry.mean(measure) for entry in entries], float)


def _with_intervals(entries: Sequence[Entry], panel: _Panel) -> tuple[Floats, Floats]:
    """The means, and how far their intervals reach down and up."""
    estimates = [entry.estimate(panel.measure) for entry in entries]
    means, lows, highs = (
        panel.factor * np.array([getattr(estimate, part, None) for estimate in estimates], float)
        for part in ("mean", "low", "high")
    )
    if panel.scale == "log":  # it has no zero
        means[means == 0] = np.nan
        lows = np.where(lows > 0, lows, means)
    return means, np.nan_to_num([means - lows, highs - means])


def _name(entry: Entry) -> str:
    """In full, on short lines. Cut off, the points of a sweep would share one name."""
    return textwrap.fill(label(entry.name(), 1000), 24)


def _dots(entries: Sequence[Entry], panels: Sequence[_Panel]) -> "Figure":
    """A row for each entry."""
    names = list(map(_name, entries))
    rows = range(len(names))
    lines = max(name.count("\n") for name in names)
    height = 1.2 + len(names) * (0.27 + 0.17 * lines)
    figure, grid = new_figure(height, columns=len(panels), sharey=True)
    for axes, panel in zip(grid, panels, strict=True):
        means, margins = _with_intervals(entries, panel)
        axes.errorbar(means, rows, xerr=margins, fmt="o", color=BLUE, capsize=3)
        for name, marker, colour in zip(panel.beside, "|o", (INK, ORANGE), strict=False):
            others = _means(entries, panel.beside[name], panel.factor)
            axes.plot(others, rows, marker, color=colour, ms=11, fillstyle="none", label=name)
        if not panel.beside:
            axes.axvline(0, color=GREY, zorder=1)
        axes.locator_params("x", nbins=5)
        axes.set(xlabel=entries[0].named(panel.title), xscale=panel.scale)
    grid[0].set(yticks=rows, yticklabels=names, ylim=(len(names) - 0.5, -0.5))
    return add_legend(figure)


def _course(entries: Sequence[Entry], measure: str, panel: _Panel, step: str) -> "Figure":
    """A panel for each entry, with the measure after each `step`: a round or a request."""
    figure, grid = new_panels(len(entries), 4, 1.8)
    retrained, original = (_means(entries, name) for name in panel.beside.values())
    for entry, axes, start, goal in zip(entries, grid, original, retrained, strict=True):
        curve = 100 * entry.mean_curve(measure, step)
        places = range(len(curve)) if step == "round" else entry.mean_curve(step, step)
        axes.plot(places, curve, ".-", color=BLUE, label="unlearned")
        axes.axhline(start, color=ORANGE, linestyle=":", label="original")
        axes.axhline(goal, color=INK, linestyle="--", label="retrained")
        axes.set_title(_name(entry), fontsize=10)
        axes.locator_params("x", nbins=5, integer=True)
    if measure == "test_auroc":
        grid[0].set_ylim(bottom=np.nanmin(retrained) - _POINTS_SHOWN)
    figure.supxlabel(step.title(), fontsize=10)
    figure.supylabel(entries[0].named(panel.title), fontsize=10)
    return add_legend(figure)


def _against_cost(entries: Sequence[Entry]) -> "Figure":
    figure, (axes,) = new_figure(4.2 + len(entries) / 10)
    sizes = np.nan_to_num(_means(entries, "erasure_bytes", 1e-3))
    gaps, margins = _with_intervals(entries, _Panel("mean_gap", ""))
    for at, marker, colour in zip(range(len(entries)), cycle("os^DvP*"), cycle(PALETTE)):
        axes.errorbar(
            sizes[at],
            gaps[at],
            margins[:, [at]],
            fmt=marker,
            color=colour,
            markersize=9,
            fillstyle="none",
            elinewidth=0.7,
            label=_name(entries[at]),
        )
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    axes.set(
        xlabel="Sent for a request (kB)",
        ylabel="Mean absolute gap to retraining (points)",
        xlim=(-0.3, 2 * max(*sizes, 1)),
    )
    return add_legend(figure)
