"""A run's plots along its timeline, and of its calibration."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from pateraser_fl.methods.registry import method_name
from simulations.experiment.result import TrialResult
from simulations.report.formats import SCORE_TITLES
from simulations.report.plots import (
    BLUE,
    GOLD,
    GREEN,
    GREY,
    INK,
    ORANGE,
    add_legend,
    label,
    new_figure,
)
from simulations.report.run.sites import largest_first
from simulations.scenarios.ledger import Ledger

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_VECTOR_MARKS = 600
"""Each adds an element to the page, so more become one picture."""
_MOST_NAMED_EVENTS = 4
_MOST_NAMED_ROWS = 24
"""More names would overlap."""
_CONTACT_TITLES = {"join": "Training", "add": "New patients"}
_CONTACT_MARKS = {
    "Training": (GREY, "s"),
    "New patients": (GREEN, "D"),
    "Erasure": (BLUE, "o"),
    "No reply": (ORANGE, "X"),
}


def scores_plot(trial: TrialResult) -> "Figure":
    """AUROC and Recall@1 at the checkpoints, beside those of Euclidean distance."""
    figure, panels = new_figure(4.6, rows=2, sharex=True, height_ratios=(3, 2))
    days = [stop.at for stop in trial.checkpoints]
    lines = {
        "learned": (label(method_name(trial.settings.method)), BLUE, "o-"),
        "euclidean": ("Euclidean", GREY, "s--"),
    }
    for axes, score in zip(panels, ("auroc", "recall_at_1"), strict=True):
        for side, (name, colour, style) in lines.items():
            values = [
                stop.scores and getattr(getattr(stop.scores, side), score)
                for stop in trial.checkpoints
            ]
            axes.step(
                days,
                100 * np.array(values, float),
                style,
                where="post",
                color=colour,
                label=name,
            )
        low, high = axes.get_ylim()
        slack = max(0, 2 - (high - low)) / 2  # on a tighter axis, noise would look like a trend
        axes.set(ylabel=f"{SCORE_TITLES[score]} (%)", ylim=(low - slack, high + slack))
        _mark_events(axes, trial.ledger, named=axes is panels[0])
    _time_axis(panels[-1], trial.ledger)
    return add_legend(figure)


def contact_plot(trial: TrialResult) -> "Figure":
    """Each client's messages over time, with a site's clients together and the largest site on top."""
    contacts = defaultdict(list)
    contacts["Training"] = [(0.0, shard) for shard in trial.training.round.contacted]
    for logged in trial.ledger.rounds:
        for shard in logged.round.contacted:
            title = _CONTACT_TITLES.get(logged.kind, "Erasure")
            if shard in logged.round.failed:
                title = "No reply"
            contacts[title].append((logged.day, shard))
    rank = {site.name: place for place, site in enumerate(largest_first(trial))}
    shards = sorted({shard for sent in contacts.values() for _, shard in sent})
    shards.sort(key=lambda shard: rank.get(shard.site, 0))
    row_of = {shard: row for row, shard in enumerate(shards, 1)}
    site_rows = defaultdict[str, list[int]](list)
    for shard, row in row_of.items():
        site_rows[shard.site].append(row)

    figure, (axes,) = new_figure(min(1.9 + 0.16 * len(shards), 5.6))
    for title, (colour, marker) in _CONTACT_MARKS.items():
        marks = [(day, row_of[shard]) for day, shard in contacts[title]]
        many = len(marks) > _MOST_VECTOR_MARKS
        if marks:
            axes.plot(
                *np.array(marks).T,
                marker,
                color=colour,
                label=title,
                ms=3 if many else 6,
                mew=0,
                alpha=0.8,
                rasterized=many,
            )
    for log in trial.ledger.of_kind("offline"):
        rows = site_rows.get(str(log.event.site))
        if rows:
            days = (log.event.day, log.event.until)
            axes.fill_between(
                days,
                rows[0] - 0.5,
                rows[-1] + 0.5,
                color=GREY,
                alpha=0.2,
                lw=0,
                label="Offline",
            )
    axes.invert_yaxis()
    axes.grid(False, axis="y")
    if len(site_rows) <= _MOST_NAMED_ROWS and len(shards) <= 2 * _MOST_NAMED_ROWS:
        middles = [np.mean(rows) for rows in site_rows.values()]
        axes.set_yticks(middles, [label(site, 16) for site in site_rows])
        for rows in site_rows.values():
            axes.axhline(rows[-1] + 0.5, color="#c9cfd5", linewidth=0.7)
    else:
        axes.set_ylabel("Client, by the size of its site")
    _time_axis(axes, trial.ledger)
    return add_legend(figure, columns=5)


def _time_axis(axes: "Axes", ledger: Ledger) -> None:
    axes.set(
        xlim=(-0.02 * ledger.days, 1.02 * ledger.days),
        xlabel="Day" if ledger.scenario else "Erasure round",
    )
    axes.locator_params(axis="x", integer=True, steps=(1, 2, 5, 10))


def _mark_events(axes: "Axes", ledger: Ledger, *, named: bool) -> None:
    """Shade the outages and the bad data, and draw a line where a site joins or withdraws."""
    events = [log.event for log in ledger.of_kind("join", "withdraw", "offline", "bad-data")]
    for event in events:
        if event.until > event.day:
            axes.axvspan(
                event.day,
                event.until,
                color=GOLD if event.fault else GREY,
                alpha=0.16,
                linewidth=0,
            )
        else:
            axes.axvline(event.day, color=INK, linestyle=":", linewidth=1)
        if named and len(events) <= _MOST_NAMED_EVENTS:
            name = (
                event.fault.replace("-", "\n")
                if event.fault
                else f"{event.kind}\n{label(str(event.site), 14)}"
            )
            middle = (event.day + event.until) / 2
            axes.text(
                middle,
                1.02,
                name,
                transform=axes.get_xaxis_transform(),
                ha="center",
                va="bottom",
                size=9,
            )
