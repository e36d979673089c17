"""The paper's Figures 1 and 2: a panel for each data set, a line for each method."""

from typing import TYPE_CHECKING

from simulations import paper_published as published
from simulations.paper_runs import Results
from simulations.report.plots import BLUE, GREEN, GREY, ORANGE, add_legend, new_figure

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = {"retrain": GREY, "average": GREEN, "paper": ORANGE, "exact": BLUE}
_AXES = {"shards": "Shards", "erased": "Patients erased"}
_FIGURES = {"figure1a": "shards", "figure1b": "shards", "figure2a": "erased", "figure2b": "erased"}


def paper_figures(results: Results) -> dict[str, "Figure"]:
    """The figures of the experiments that were run, by name."""
    return {
        name: _figure(some, along)
        for name, along in _FIGURES.items()
        if (some := results.where(experiment=name)).records
    }


def _figure(results: Results, along: str) -> "Figure":
    datasets, timed = results.distinct("dataset"), "seconds" in results.records[0]
    figure, panels = new_figure(3.1, columns=len(datasets), sharey=timed)
    for axes, dataset in zip(panels, datasets, strict=True):
        for method in results.distinct("method"):
            some = results.where(dataset=dataset, method=method)
            (_draw_times if timed else _draw_recall)(axes, some, along, method)
        if not timed and dataset in published.RECALL:
            _mark_published(axes, published.RECALL[dataset]["paper"][0], along)
        axes.set(title=dataset, xlabel=_AXES[along], xscale="log")
        axes.set_xticks([2, 20, 200] if along == "shards" else [1, 100, 10_000])
    panels[0].set_ylabel("Erasure time (ms)" if timed else "Recall@1 (%)")
    add_legend(figure, columns=5)
    return figure


def _draw_times(axes: "Axes", results: Results, along: str, method: str) -> None:
    points, colour = results.values(along), _COLOURS[method]
    axes.plot(points, [1000 * s for s in results.values("seconds")], "o-", color=colour, ms=3.5, label=method)
    if "round_seconds" in results.records[0]:
        label = "dotted: without finding the ids" if method == "exact" else None
        axes.plot(points, [1000 * s for s in results.values("round_seconds")], ":", color=colour, label=label)
    axes.set_yscale("log")


def _draw_recall(axes: "Axes", results: Results, along: str, method: str) -> None:
    """The mean over the splits, in a band from the lowest to the highest."""
    points, colour = results.distinct(along), _COLOURS[method]
    recalls = [[100 * value for value in results.where(**{along: x}).values("recall_at_1")] for x in points]
    axes.plot(points, [sum(one) / len(one) for one in recalls], "o-", color=colour, ms=3.5, label=method)
    axes.fill_between(
        points, list(map(min, recalls)), list(map(max, recalls)), color=colour, alpha=0.12, lw=0
    )


def _mark_published(axes: "Axes", recall: float, along: str) -> None:
    place = published.SHARDS if along == "shards" else 1
    axes.plot([place], [recall], "*", color="black", ms=9, label="published PatEraser (Table III)")
