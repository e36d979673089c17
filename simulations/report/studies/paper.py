"""The reports of `paper` and `ablation`, with the published figures beside the measured ones."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from simulations.experiment.records import Records
from simulations.report.document import Block, Plot, Report, Section, Table
from simulations.report.formats import (
    SCORE_TITLES,
    UNDEFINED,
    counted,
    duration,
    percent,
    plus_minus,
)
from simulations.report.plots import BLUE, GREEN, GREY, ORANGE, add_legend, new_figure
from simulations.studies import published
from simulations.studies.paper import SCORED, distance_from_published, speed_ups

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_COLOURS = {"retrain": GREY, "average": GREEN, "paper": ORANGE, "exact": BLUE}
_FIGURES = {
    "figure1a": ("shards", "Figure 1 (a). Time to erase one patient"),
    "figure1b": ("shards", "Figure 1 (b). Recall@1"),
    "figure2a": ("erased", "Figure 2 (a). Time to erase them in one request"),
    "figure2b": ("erased", "Figure 2 (b). Recall@1 afterwards"),
}
"""The label that each figure runs along, and its caption."""
_ANSWERS = {True: "yes", False: "no", None: UNDEFINED}
_SCORES = ("recall_at_1", "recall_at_2", "auroc")


def paper_report(records: Records, notes: Sequence[str]) -> Report:
    """The tables and figures of the experiments that were run. `notes` are about the data."""
    parts = {
        "Time": (_times, "table2"),
        "Scores": (_scores, "table3"),
        "Erasure against retraining": (_verdicts, "retraining"),
        "Time by shards": (_curves, "figure1a"),
        "Recall by shards": (_curves, "figure1b"),
        "Time by patients erased": (_curves, "figure2a"),
        "Recall by patients erased": (_curves, "figure2b"),
    }
    sections = [
        Section(title, list(blocks(records.where(experiment=experiment))))
        for title, (blocks, experiment) in parts.items()
        if experiment in records.values("experiment")
    ]
    return Report("The paper, reproduced", sections, warnings=notes)


def _scope(records: Records) -> str:
    """How many splits and queries stand behind some scores."""
    seeds = len(records.distinct("seed"))
    spread = f"mean ± 95% interval over {seeds} splits" if seeds > 1 else "one split"
    return (
        f"{spread}, at most {counted(max(records.values('queries')), 'held-out patient')} a split"
    )


def _times(records: Records) -> Iterator[Block]:
    rows = []
    for (dataset, share), own in records.groups("dataset", "share").items():
        printed = " / ".join(f"{seconds:g} s" for seconds in published.seconds(dataset, share))
        rows.append([dataset, f"{share:.0%}", printed, *map(duration, own.values("seconds"))])
    yield Table(
        ("Data set", "Training", "Published", *SCORED),
        rows,
        f"Table II. Time to erase one patient, {published.SHARDS} shards; published: Retrain / PatEraser",
    )
    share = max(records.values("share"))
    rows = []
    for dataset in records.distinct("dataset"):
        ratios = speed_ups(records, dataset, share)
        rows.append([dataset, *(f"{ratio:.1f}×" for ratio in ratios.values())])
    yield Table(
        ("Data set", *ratios),
        rows,
        f"Speed-up at {share:.0%}, over retrain and over training all of the method's own shards again",
    )


def _scores(records: Records) -> Iterator[Block]:
    rows = []
    for (dataset, method), own in records.groups("dataset", "method").items():
        measured = [plus_minus(own.estimate(score)) for score in _SCORES]
        rows.append([dataset, method, _published(dataset, method), *measured])
    yield Table(
        ("Data set", "Method", "Published recalls", "Recall@1", "Recall@2", "AUROC"),
        rows,
        f"Table III. Scores in percent: {_scope(records)}",
        text_columns=2,
    )
    for score in _SCORES:
        yield _changes(records, score, "paper")


def _published(dataset: str, method: str) -> str:
    return " / ".join(
        f"{recall:.2f}" for recall in published.RECALL.get(dataset, {}).get(method, ())
    )


def _verdicts(records: Records) -> Iterator[Block]:
    checks = {
        "equals_retrain_given_partition": "Equal given partition and scaler",
        "equals_retrain": "Equal to a rerun",
        "same_schema": "Same schema",
    }
    rows = [
        [
            record["dataset"],
            record["method"],
            f"{record['erased']:,}",
            *(_ANSWERS[record[check]] for check in checks),
            f"{record['distance_to_retrain']:.2g}",
        ]
        for record in records
    ]
    titles = ("Data set", "Method", "Erased", *checks.values(), "Distance")
    yield Table(titles, rows, "Erasure against retraining, seed 0", text_columns=2)


def _curves(records: Records) -> Iterator[Block]:
    name = records.distinct("experiment")[0]
    along, caption = _FIGURES[name]
    timed = name.endswith("a")
    if not timed:
        caption += f": {_scope(records)}"
    points = records.distinct(along)
    rows = []
    for (dataset, method), own in records.groups("dataset", "method").items():
        row = [dataset, method]
        for point in points:
            some = own.where(**{along: point})
            row.append(
                duration(some.mean("seconds"))
                if timed
                else plus_minus(some.estimate("recall_at_1"))
            )
        rows.append(row)
    yield Table(
        ("Data set", "Method", *(f"{point:,} {along}" for point in points)), rows, caption, 2
    )
    yield Plot(partial(_figure, records, along, timed), caption, name)


def _figure(records: Records, along: str, timed: bool) -> "Figure":
    """A panel for each data set, and a line for each method."""
    measure, factor = ("seconds", 1000) if timed else ("recall_at_1", 100)
    datasets = records.distinct("dataset")
    figure, grid = new_figure(3.1, columns=len(datasets), sharey=timed)
    for axes, dataset in zip(grid, datasets, strict=True):
        for (method,), line in records.where(dataset=dataset).groups("method").items():
            points = line.distinct(along)
            estimates = filter(None, (own.estimate(measure) for own in line.groups(along).values()))
            means, margins = (
                factor * np.array([(found.mean, found.margin or 0) for found in estimates]).T
            )
            axes.errorbar(points, means, margins, fmt=".-", color=_COLOURS[method], label=method)
        if not timed and dataset in published.RECALL:
            recall = published.RECALL[dataset]["paper"][0]
            axes.axhline(
                recall, color=ORANGE, linestyle=":", label="published PatEraser (Table III)"
            )
        axes.set(
            title=dataset,
            xlabel=along.title(),
            xscale="log",
            yscale="log" if timed else "linear",
        )
    grid[0].set_ylabel("Erasure time (ms)" if timed else "Recall@1 (%)")
    return add_legend(figure, columns=5)


def ablation_report(records: Records, notes: Sequence[str], readings: bool) -> Report:
    """Each variant's change from the first. With `readings`, also its recalls beside the published ones."""
    first = records.distinct("method")[0]
    tables = [_changes(records, score, first) for score in ("auroc", "recall_at_1")]
    if readings:
        tables.insert(0, _recalls(records))
    title = "Readings of the paper" if readings else "Ablation"
    return Report(title, [Section(title, tables)], warnings=notes)


def _recalls(records: Records) -> Table:
    datasets = records.distinct("dataset")
    rows = [["published", *(_published(dataset, "paper") for dataset in datasets), ""]]
    for (method,), own in records.groups("method").items():
        cells = [
            " / ".join(percent(own.where(dataset=dataset).mean(score)) for score in _SCORES[:2])
            for dataset in datasets
        ]
        gap = distance_from_published(own)
        rows.append([method, *cells, UNDEFINED if gap is None else f"{gap:.2f}"])
    caption = "Mean Recall@1 / Recall@2, and their mean absolute gap to PatEraser in Table III"
    return Table(("Reading", *datasets, "Gap"), rows, caption)


def _changes(records: Records, score: str, reference: str) -> Table:
    """One method's score, and the others' paired differences from it."""
    datasets = records.distinct("dataset")
    rows = []
    for method in records.distinct("method"):
        row = [method]
        for dataset in datasets:
            own = records.where(dataset=dataset, method=method)
            if method == reference:
                row.append(plus_minus(own.estimate(score)))
            else:
                change = own.minus(records.where(dataset=dataset, method=reference), score)
                row.append(plus_minus(change, signed=True))
        rows.append(row)
    caption = (
        f"{SCORE_TITLES[score]} of {reference}, and each difference from it: {_scope(records)}"
    )
    return Table(("Method", *datasets), rows, caption)
