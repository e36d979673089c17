"""A comparison's plots. Each is drawn only when a page or a file needs it."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from math import ceil
from typing import TYPE_CHECKING, Any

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
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MARKERS = "os^DvP*"
_BAR: dict[str, Any] = {"color": INK, "markersize": 13, "markeredgewidth": 1.5}
_PANELS_A_ROW = 4
_NAME_WIDTH = 24
_POINTS_SHOWN = 4
"""Of AUROC below retraining's. A scale down to chance would hide how the methods end."""


@dataclass(frozen=True)
class _Panel:
    """One measure, multiplied by `factor`. It is drawn beside `reference`, or else beside zero."""

    measure: str
    title: str
    factor: float = 100
    reference: str = ""
    reference_name: str = "Euclidean"
    scale: str = "linear"


_MEASURE_PLOTS: dict[str, Any] = {
    "gain": (
        "The points that each method gains over Euclidean distance on the same split, with 95% intervals.",
        _Panel("after_auroc_gain", "AUROC − Euclidean"),
        _Panel("after_recall_at_1_gain", "Recall@1 − Euclidean"),
    ),
    "scores": (
        "The final scores with 95% intervals, beside Euclidean distance under the same scaling.",
        _Panel("after_auroc", "AUROC (%)", reference="after_auroc_euclidean"),
        _Panel("after_recall_at_1", "Recall@1 (%)", reference="after_recall_at_1_euclidean"),
    ),
    "cost": (
        "An erasure round's cost with 95% intervals, beside the method's retraining in the rounds that "
        "it needs; logarithmic scales.",
        _Panel(
            "erasure_seconds", "Time a round (ms)", 1e3, "needed_seconds", "own retraining", "log"
        ),
        _Panel("erasure_bytes", "Sent a round (kB)", 1e-3, "needed_bytes", "own retraining", "log"),
    ),
    "distance": (
        "The distance from the final model to the method's own retraining, with 95% intervals.",
        _Panel("distance_to_retrain", "Distance to retraining", 1),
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
    """Those of the named plots that have something to show.

    They have lines along the first sweep of numbers, or else a dot for each entry.
    """
    entries = [entry for entry in comparison.entries if entry.finished]
    draw: Any = _dots
    for key in reversed(comparison.keys):
        values = {entry.point[key] for entry in entries if key in entry.point}
        if len(values) > 1 and all(type(value) in (int, float) for value in values):
            draw = partial(_lines, key, sorted(values))
    for name in names:
        caption, *wanted = _MEASURE_PLOTS[name]
        panels = [panel for panel in wanted if any(entry.mean(panel.measure) for entry in entries)]
        if panels:
            yield Plot(partial(draw, entries, panels), caption, name)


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


def _wrapped(name: str) -> str:
    """A name in full, on short lines. Cut off, the points of a sweep would share one."""
    return textwrap.fill(label(name, len(name) + 100), _NAME_WIDTH)


def _rows_height(entries: Sequence[Entry]) -> float:
    """The inches that a row for each entry takes."""
    lines = max(len(_wrapped(entry.name()).splitlines()) for entry in entries)
    return len(entries) * (0.1 + 0.17 * lines)


def _name_rows(axes: "Axes", entries: Sequence[Entry]) -> None:
    axes.set_yticks(range(len(entries)), [_wrapped(entry.name()) for entry in entries])
    axes.set_ylim(len(entries) - 0.5, -0.5)


def _dots(entries: Sequence[Entry], panels: Sequence[_Panel]) -> "Figure":
    figure, grid = new_figure(0.3 + len(panels) * (0.7 + _rows_height(entries)), rows=len(panels))
    rows = range(len(entries))
    for axes, panel in zip(grid, panels, strict=True):
        means, margins = _with_intervals(entries, panel)
        axes.errorbar(means, rows, xerr=margins, fmt="o", color=BLUE, capsize=3)
        if panel.reference:
            references = _means(entries, panel.reference, panel.factor)
            axes.plot(references, rows, "|", label=panel.reference_name, **_BAR)
        else:
            axes.axvline(0, color=GREY, linewidth=1, zorder=1)
        axes.set(xlabel=panel.title, xscale=panel.scale)
        _name_rows(axes, entries)
    return add_legend(figure)


def _lines(
    key: str,
    values: list[float],
    entries: Sequence[Entry],
    panels: Sequence[_Panel],
) -> "Figure":
    """Each method along a sweep's values, evenly spaced. One that it does not apply to is a dashed line."""
    series: dict[str, list[Entry]] = {}
    for entry in entries:
        series.setdefault(entry.name(key), []).append(entry)
    height = 0.5 + 0.05 * len(series) + 2.6 * len(panels)
    figure, grid = new_figure(height, rows=len(panels), sharex=True)
    for axes, panel in zip(grid, panels, strict=True):
        for name, colour, marker in zip(series, cycle(PALETTE), cycle(_MARKERS)):
            line = series[name]
            if key in line[0].point:
                line.sort(key=lambda entry: entry.point[key])
                places = [values.index(entry.point[key]) for entry in line]
                style = f"-{marker}"
            else:
                line = line * 2
                places = [0, len(values) - 1]
                style = "--"
            means, margins = _with_intervals(line, panel)
            axes.errorbar(
                places,
                means,
                margins,
                fmt=style,
                color=colour,
                capsize=3,
                label=_wrapped(name),
            )
            if panel.reference:
                axes.plot(places, _means(line, panel.reference, panel.factor), ":", color=colour)
        if panel.reference:
            axes.plot([], [], ":", color=GREY, label=panel.reference_name)
        else:
            axes.axhline(0, color=GREY, linewidth=1, zorder=1)
        axes.set(ylabel=panel.title, yscale=panel.scale)
    ticks = range(0, len(values), ceil(len(values) / 10))
    grid[-1].set_xticks(ticks, [f"{values[at]:,.10g}" for at in ticks])
    grid[-1].set_xlabel(label(key, 60))
    return add_legend(figure)


def forgetting_plots(
    comparison: Entries,
    titles: Mapping[str, str],
    headline: str,
) -> Iterator[Plot]:
    """The three models side by side, each round of unlearning, and forgetting against cost.

    Args:
        titles: of the measures that were taken.
        headline: the most telling of them.
    """
    entries = sorted(comparison.having(f"{headline}_gap"), key=Entry.rank)
    shown = {name: titles[name] for name in (headline, "test_auroc") if name in titles}
    yield Plot(
        partial(_three_models, entries, shown),
        "Means over the seeds, the smallest mean gap first. Unlearning should move the dot, which has its "
        "95% interval, from the ring to the bar.",
        "forgetting",
    )
    followed = {
        "recovery": "test_auroc",
        "forgetting-by-round": "plant" if headline == "plant" else "forget_accuracy",
    }
    for name, measure in followed.items():
        traced = [entry for entry in entries if len(entry.mean_curve(measure)) > 1]
        if traced:
            yield Plot(
                partial(_by_round, traced, measure, titles[measure]),
                "Means over the seeds. Round 0 follows the unlearning step, or is where a method starts "
                "again. A line may run off the scale.",
                name,
            )
    measure = followed["forgetting-by-round"]
    traced = [entry for entry in entries if len(entry.mean_curve(measure, by_request=True))]
    if traced:
        yield Plot(
            partial(_by_round, traced, measure, titles[measure], by_request=True),
            "Means over the seeds, on the patients who are forgotten by the end. The two levels are those "
            "before the first request and after the last.",
            "forgetting-by-request",
        )
    if len(entries) > 1:
        yield Plot(
            partial(_against_cost, entries),
            "Lower left is better: nearer to retraining, for fewer bytes. With 95% intervals.",
            "forgetting-and-cost",
        )


def _three_models(entries: Sequence[Entry], titles: Mapping[str, str]) -> "Figure":
    figure, grid = new_figure(1.2 + _rows_height(entries), columns=len(titles), sharey=True)
    rows = range(len(entries))
    for axes, measure in zip(grid, titles, strict=True):
        original, retrained, reference, noise = (
            _means(entries, f"{measure}_{part}")
            for part in ("original", "retrained", "reference", "noise")
        )
        band = (2 * noise, 0.6, reference - noise)
        axes.barh(rows, *band, color=GREY, alpha=0.3, label="retrainings, ± 1 SD")
        axes.plot(
            original,
            rows,
            "o",
            color=ORANGE,
            fillstyle="none",
            markersize=8,
            label="original",
        )
        axes.plot(retrained, rows, "|", label="retrained", **_BAR)
        means, margins = _with_intervals(entries, _Panel(f"{measure}_unlearned", ""))
        axes.errorbar(means, rows, xerr=margins, fmt="o", color=BLUE, ms=5, label="unlearned")
        axes.use_sticky_edges = False
        axes.set_xlabel(f"{titles[measure]} (%)")
    _name_rows(grid[0], entries)
    return add_legend(figure)


def _by_round(
    entries: Sequence[Entry], measure: str, title: str, by_request: bool = False
) -> "Figure":
    figure, grid = new_panels(len(entries), _PANELS_A_ROW, 1.8)
    original = _means(entries, f"{measure}_original")
    retrained = _means(entries, f"{measure}_retrained")
    for number, entry in enumerate(entries):
        axes = grid[number]
        curve = 100 * entry.mean_curve(measure, by_request)
        places = entry.mean_curve("request", by_request) if by_request else range(len(curve))
        axes.plot(places, curve, ".-", color=BLUE, label="unlearned")
        axes.axhline(original[number], color=ORANGE, linestyle=":", label="original")
        axes.axhline(retrained[number], color=INK, linestyle="--", label="retrained")
        axes.set_title(_wrapped(entry.name()), fontsize=10)
        axes.locator_params("x", nbins=5, integer=True)
    if measure == "test_auroc":
        grid[0].set_ylim(bottom=np.nanmin(retrained) - _POINTS_SHOWN)
    figure.supxlabel("Request" if by_request else "Round of the last request", fontsize=10)
    figure.supylabel(f"{title} (%)", fontsize=10)
    return add_legend(figure)


def _against_cost(entries: Sequence[Entry]) -> "Figure":
    figure, (axes,) = new_figure(4.2 + _rows_height(entries) / 4)
    sizes = np.nan_to_num(_means(entries, "erasure_bytes", 1e-3))
    gaps, margins = _with_intervals(entries, _Panel("mean_gap", ""))
    for number, entry in enumerate(entries):
        axes.errorbar(
            sizes[number],
            gaps[number],
            margins[:, [number]],
            fmt=_MARKERS[number % len(_MARKERS)],
            color=PALETTE[number % len(PALETTE)],
            markersize=9,
            fillstyle="none",
            elinewidth=0.7,
            label=_wrapped(entry.name()),
        )
    axes.set_xscale("symlog", linthresh=1, linscale=0.5)
    axes.set(
        xlabel="Sent for a request (kB)",
        ylabel="Mean absolute gap to retraining (points)",
        xlim=(-0.3, 2 * max(*sizes, 1)),
    )
    return add_legend(figure)
