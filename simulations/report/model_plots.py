"""The plots of a run's final model: what it does at each site, and what it weighs."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pateraser_fl.learning.model import Model
from simulations.findings import auroc_gain
from simulations.report.plots import BLUE, GREEN, GREY, INK, ORANGE, add_legend, label, new_figure
from simulations.site_results import METRIC_TITLES, SiteResult

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_METRICS: dict[str, dict[str, Any]] = {
    "federated": {"color": BLUE, "marker": "o", "markersize": 9, "zorder": 3},
    "alone": {"color": ORANGE, "marker": "^", "markersize": 7, "zorder": 4},
    "pooled": {"color": GREEN, "marker": "|", "markersize": 17, "markeredgewidth": 2, "zorder": 2},
    "euclidean": {"color": GREY, "marker": "s", "markersize": 6, "zorder": 2},
}


def site_plot(results: Sequence[SiteResult]) -> "Figure":
    """A row for each of a few sites."""
    figure, (axes,) = new_figure(1.2 + 0.36 * len(results))
    for metric, style in _METRICS.items():
        scores = [one and one.auroc for result in results for one in [result.scores()[metric]]]
        axes.plot(
            100 * np.array(scores, float),
            range(len(results)),
            linestyle="",
            label=METRIC_TITLES[metric],
            **style,
        )
    axes.set_yticks(range(len(results)), [label(result.name, 18) for result in results])
    axes.set(ylim=(len(results) - 0.4, -0.6), xlabel="AUROC (%) on the site's own patients")
    add_legend(figure)
    return figure


def gain_plot(results: Sequence[SiteResult]) -> "Figure":
    """A dot for each of many sites."""
    figure, (axes,) = new_figure(3.4)
    dots = np.array([(one.queries, 100 * gain) for one in results if (gain := auroc_gain(one)) is not None])
    for side, text, colour in ((1, "Gains", BLUE), (0, "No change", GREY), (-1, "Loses", ORANGE)):
        if len(chosen := dots[np.sign(dots[:, 1]) == side]):
            axes.plot(
                *chosen.T,
                "o",
                color=colour,
                alpha=0.6,
                markersize=5,
                markeredgewidth=0,
                label=f"{text} ({len(chosen):,})",
            )
    axes.axhline(0, color=INK, linewidth=0.8, zorder=1)
    axes.set(xscale="log", xlabel="Held-out rows at the site (log scale)", ylabel="AUROC gain (points)")
    add_legend(figure)
    return figure


def feature_weights(model: Model, names: Sequence[str]) -> list[tuple[str, float]]:
    """How far one standard deviation of each used column moves a patient, the heaviest first.

    The squares average 1, so that Euclidean distance gives every column 1.
    """
    used = np.flatnonzero(model.spread > 0)
    lengths = np.linalg.norm(model.matrix[used], axis=1)
    lengths /= np.sqrt(np.square(lengths).mean()) or 1.0
    return [(names[used[at]], float(lengths[at])) for at in np.argsort(-lengths, kind="stable")]


def weights_plot(weights: Sequence[tuple[str, float]]) -> "Figure":
    figure, (axes,) = new_figure(1.0 + 0.24 * len(weights))
    values = np.array([value for _, value in weights])
    axes.barh(range(len(weights)), values, height=0.68, color=np.where(values > 1 + 1e-9, BLUE, "#a9c6dc"))
    axes.axvline(1, color=INK, linestyle="--", linewidth=1, label="Euclidean distance")
    axes.set_yticks(range(len(weights)), [label(name) for name, _ in weights])
    axes.set(ylim=(len(weights) - 0.4, -0.6), xlabel="Weight")
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    add_legend(figure)
    return figure
