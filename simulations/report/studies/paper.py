"""The tables and figures of `paper` and `ablation`, with the published figures beside the measured ones."""

from typing import TYPE_CHECKING

from simulations.experiment.records import Records
from simulations.report.formats import SCORE_TITLES, UNDEFINED, counted, duration, plus_minus
from simulations.report.plots import BLUE, GREEN, GREY, ORANGE, add_legend, new_figure
from simulations.report.tables import TextTable
from simulations.studies import published
from simulations.studies.paper import SCORED

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = {"retrain": GREY, "average": GREEN, "paper": ORANGE, "exact": BLUE}
_AXES = {"shards": "Shards", "erased": "Patients erased"}
_FIGURES = {
    "figure1a": ("shards", "Figure 1 (a). Time to erase one patient"),
    "figure1b": ("shards", "Figure 1 (b). Recall@1"),
    "figure2a": ("erased", "Figure 2 (a). Time to erase them in one request"),
    "figure2b": ("erased", "Figure 2 (b). Recall@1 afterwards"),
}
_RECALLS = ("recall_at_1", "recall_at_2")
_KEYS = (*_RECALLS, "auroc")


def paper_tables(records: Records) -> list[TextTable]:
    """The tables of the experiments that were run."""
    makers = {"table2": (_times, _speed_ups), "table3": (_scores, _margins), "retraining": (_verdicts,)}
    parts = [(records.where(experiment=name), make) for name in makers for make in makers[name]]
    parts += [(records.where(experiment=name), _curves) for name in _FIGURES]
    return [make(some) for some, make in parts if some]


def _scope(records: Records) -> str:
    """How many splits and queries stand behind some scores."""
    seeds = len(records.distinct("seed"))
    spread = f"mean ± 95% interval over {seeds} splits" if seeds > 1 else "one split"
    return f"{spread}, at most {counted(max(records.values('queries')), 'held-out patient')} a split"


def _times(records: Records) -> TextTable:
    rows = []
    for dataset, share in records.combinations("dataset", "share"):
        printed = " / ".join(f"{seconds:g} s" for seconds in _published_seconds(dataset, share))
        times = map(duration, records.where(dataset=dataset, share=share).values("seconds"))
        rows.append([dataset, f"{share:.0%}", printed, *times])
    titles = ("Data set", "Training", "Published", *SCORED)
    caption = f"Table II. Time to erase one patient, {published.SHARDS} shards"
    return TextTable(titles, rows, f"{caption}; published: Retrain / PatEraser")


def _speed_ups(records: Records) -> TextTable:
    share, rows = max(records.values("share")), []
    for dataset in records.distinct("dataset"):
        cells = {one["method"]: one for one in records.where(dataset=dataset, share=share)}
        slow, fast = _published_seconds(dataset, share)
        ratios = [cells["retrain"]["seconds"] / cells[name]["seconds"] for name in ("paper", "exact")]
        ratios += [cells[name]["training_seconds"] / cells[name]["seconds"] for name in ("paper", "exact")]
        rows.append([dataset, f"{int(slow / fast)}×", *(f"{ratio:.1f}×" for ratio in ratios)])
    ratio_titles = ("paper : retrain", "exact : retrain", "paper : itself", "exact : itself")
    caption = f"Speed-up at {share:.0%}, over retrain and over training all of the method's own shards again"
    return TextTable(("Data set", "Published", *ratio_titles), rows, caption)


def _published_seconds(dataset: str, share: float) -> list[float]:
    at = published.TRAINING_SHARES.index(share)
    return [published.SECONDS[dataset][method][at] for method in ("retrain", "paper")]


def _scores(records: Records) -> TextTable:
    rows = []
    for dataset, method in records.combinations("dataset", "method"):
        printed = [f"{one:.2f}" for one in published.RECALL.get(dataset, {}).get(method, ())] or ["", ""]
        measured = [plus_minus(records.where(dataset=dataset, method=method).estimate(key)) for key in _KEYS]
        rows.append([dataset, method, printed[0], measured[0], printed[1], *measured[1:]])
    titles = ("Data set", "Method", "Published", "Recall@1", "Published", "Recall@2", "AUROC")
    return TextTable(titles, rows, f"Table III. Scores in percent: {_scope(records)}", text_columns=2)


def _margins(records: Records) -> TextTable:
    rows = []
    for dataset in records.distinct("dataset"):
        some, printed = records.where(dataset=dataset), published.RECALL.get(dataset, {})
        for other in ("retrain", "average", "random", "exact", "euclidean"):
            claimed = f"{printed['paper'][0] - printed[other][0]:+.2f}" if other in printed else ""
            margins = [some.where(method="paper").minus(some.where(method=other), key) for key in _KEYS]
            rows.append([dataset, other, claimed, *(plus_minus(one, signed=True) for one in margins)])
    titles = ("Data set", "paper minus", "Published Recall@1", *(SCORE_TITLES[key] for key in _KEYS))
    return TextTable(titles, rows, "The paper's ranking: differences on the same splits", text_columns=2)


def _verdicts(records: Records) -> TextTable:
    checks = {
        "equals_replay": "Equal given partition and scaler",
        "equals_retrain": "Equal to a rerun",
        "same_schema": "Same schema",
    }
    rows = []
    for one in records:
        answers, distance = ("yes" if one[key] else "no" for key in checks), one["distance_to_retrain"]
        rows.append([one["dataset"], one["method"], f"{one['erased']:,}", *answers, f"{distance:.2g}"])
    titles = ("Data set", "Method", "Erased", *checks.values(), "Distance")
    return TextTable(titles, rows, "Erasure against retraining, seed 0", text_columns=2)


def _curves(records: Records) -> TextTable:
    along, caption = _FIGURES[records.distinct("experiment")[0]]
    points, timed, rows = records.distinct(along), bool(records.distinct("seconds")), []

    def cell(some: Records) -> str:
        return duration(some.mean("seconds")) if timed else plus_minus(some.estimate("recall_at_1"), digits=1)

    for dataset, method in records.combinations("dataset", "method"):
        line = [records.where(dataset=dataset, method=method, **{along: point}) for point in points]
        rows.append([dataset, method, *(cell(some) if some else "" for some in line)])
    titles = ("Data set", "Method", *(f"{point:,} {along}" for point in points))
    return TextTable(titles, rows, caption if timed else f"{caption}: {_scope(records)}", text_columns=2)


def paper_figures(records: Records) -> dict[str, "Figure"]:
    """The figures of the experiments that were run, by name: a panel for a data set, a line for a method."""
    parts = {name: records.where(experiment=name) for name in _FIGURES}
    return {name: _figure(some, _FIGURES[name][0]) for name, some in parts.items() if some}


def _figure(records: Records, along: str) -> "Figure":
    datasets, timed = records.distinct("dataset"), bool(records.distinct("seconds"))
    figure, panels = new_figure(3.1, columns=len(datasets), sharey=timed)
    for axes, dataset in zip(panels, datasets, strict=True):
        for method in records.distinct("method"):
            some = records.where(dataset=dataset, method=method)
            (_draw_times if timed else _draw_recall)(axes, some, along, method)
        if not timed and dataset in published.RECALL:
            _mark_published(axes, published.RECALL[dataset]["paper"][0], along)
        axes.set(title=dataset, xlabel=_AXES[along], xscale="log")
        axes.set_xticks([2, 20, 200] if along == "shards" else [1, 100, 10_000])
    panels[0].set_ylabel("Erasure time (ms)" if timed else "Recall@1 (%)")
    return add_legend(figure, columns=5)


def _draw_times(axes: "Axes", records: Records, along: str, method: str) -> None:
    points, colour = records.values(along), _COLOURS[method]
    axes.plot(points, [1000 * s for s in records.values("seconds")], "o-", color=colour, ms=3.5, label=method)
    if records.distinct("round_seconds"):
        label = "dotted: without finding the ids" if method == "exact" else None
        axes.plot(points, [1000 * s for s in records.values("round_seconds")], ":", color=colour, label=label)
    axes.set_yscale("log")


def _draw_recall(axes: "Axes", records: Records, along: str, method: str) -> None:
    """The mean over the splits, in a band from the lowest to the highest."""
    points, colour = records.distinct(along), _COLOURS[method]
    recalls = [[100 * value for value in records.where(**{along: x}).values("recall_at_1")] for x in points]
    axes.plot(points, [sum(one) / len(one) for one in recalls], "o-", color=colour, ms=3.5, label=method)
    axes.fill_between(points, [*map(min, recalls)], [*map(max, recalls)], color=colour, alpha=0.12, lw=0)


def _mark_published(axes: "Axes", recall: float, along: str) -> None:
    place = published.SHARDS if along == "shards" else 1
    axes.plot([place], [recall], "*", color="black", ms=9, label="published PatEraser (Table III)")


def ablation_tables(records: Records, readings: bool) -> list[TextTable]:
    changes = [_changes(records, key) for key in ("auroc", "recall_at_1")]
    return [_recalls(records), *changes] if readings else changes


def distance_from_published(records: Records) -> float | None:
    """The mean absolute gap, in points, between one method's mean recalls and PatEraser's in Table III."""
    gaps = [
        abs(100 * measured.mean - printed)
        for dataset, methods in published.RECALL.items()
        for key, printed in zip(_RECALLS, methods["paper"], strict=True)
        if (measured := records.where(dataset=dataset).estimate(key))
    ]
    return sum(gaps) / len(gaps) if gaps else None


def _recalls(records: Records) -> TextTable:
    datasets = records.distinct("dataset")
    printed = [published.RECALL.get(dataset, {}).get("paper", ()) for dataset in datasets]
    rows = [["published", *(" / ".join(f"{value:.2f}" for value in pair) for pair in printed), ""]]
    for method in records.distinct("method"):
        some = records.where(method=method)
        means = [[some.where(dataset=dataset).estimate(key) for key in _RECALLS] for dataset in datasets]
        cells = [" / ".join(f"{100 * one.mean:.2f}" for one in pair if one) for pair in means]
        gap = distance_from_published(some)
        rows.append([method, *cells, UNDEFINED if gap is None else f"{gap:.2f}"])
    caption = "Mean Recall@1 / Recall@2, and their mean absolute gap to PatEraser in Table III"
    return TextTable(("Reading", *datasets, "Gap"), rows, caption)


def _changes(records: Records, key: str) -> TextTable:
    """The first method's score, and the others' paired differences from it."""
    first, *others = records.distinct("method")
    parts = [records.where(dataset=dataset) for dataset in records.distinct("dataset")]
    rows = [[first, *(plus_minus(part.where(method=first).estimate(key)) for part in parts)]]
    for method in others:
        changes = [part.where(method=method).minus(part.where(method=first), key) for part in parts]
        rows.append([method, *(plus_minus(change, signed=True) for change in changes)])
    caption = f"{SCORE_TITLES[key]} of {first}, and each change from it: {_scope(records)}"
    return TextTable(("Variant", *records.distinct("dataset")), rows, caption)
