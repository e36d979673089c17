"""A run's plots along its timeline."""

from collections import defaultdict
from typing import TYPE_CHECKING

import numpy as np

from pateraser_fl.methods.registry import method_name
from simulations.experiment.result import TrialResult
from simulations.report.plots import (
    BLUE,
    GOLD,
    GREEN,
    GREY,
    ORANGE,
    PINK,
    add_legend,
    label,
    new_figure,
)
from simulations.scenarios.ledger import Ledger

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_VECTOR_MARKS = 600
"""Each adds an element to the page, so more become one picture."""
_MOST_NAMED_ROWS = 36
"""More names would overlap."""
_CONTACT_TITLES = {"join": "Training", "add": "New patients"}
_CONTACT_MARKS = {
    "Training": (GREY, "s"),
    "New patients": (GREEN, "D"),
    "Erasure": (BLUE, "o"),
    "No reply": (ORANGE, "X"),
}
_EVENT_BANDS = {
    "erase": ("Wave of erasures", PINK),
    "join": ("A site joins", GREEN),
    "withdraw": ("A site withdraws", ORANGE),
    "offline": ("A site is offline", GREY),
    "bad-data": ("Bad data", GOLD),
}


def scores_plot(trial: TrialResult) -> "Figure":
    """The AUROC or concordance at the checkpoints, beside that of Euclidean distance."""
    figure, (axes,) = new_figure()
    days = [stop.at for stop in trial.checkpoints]
    lines = {
        "learned": (label(method_name(trial.settings.method)), BLUE, "o-"),
        "euclidean": ("Euclidean", GREY, "s--"),
    }
    for side, (name, colour, style) in lines.items():
        values = [stop.scores and getattr(stop.scores, side).auroc for stop in trial.checkpoints]
        axes.step(
            days, 100 * np.array(values, float), style, where="post", color=colour, label=name
        )
    low, high = axes.get_ylim()
    slack = max(0, 2 - (high - low)) / 2  # on a tighter axis, noise would look like a trend
    axes.set(ylabel=f"{trial.score_name} (%)", ylim=(low - slack, high + slack))
    _draw_timeline(axes, trial.ledger)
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
    rank = {site.name: place for place, site in enumerate(trial.largest_first)}
    shards = sorted({shard for sent in contacts.values() for _, shard in sent})
    shards.sort(key=lambda shard: rank.get(shard.site, 0))
    row_of = {shard: row for row, shard in enumerate(shards)}

    figure, (axes,) = new_figure(min(1.9 + 0.16 * len(shards), 5.6))
    for title, (colour, marker) in _CONTACT_MARKS.items():
        marks = [(day, row_of[shard]) for day, shard in contacts[title]]
        many = len(marks) > _MOST_VECTOR_MARKS
        if marks:
            size = 3 if many else 5
            axes.plot(
                *np.array(marks).T, marker, color=colour, label=title, ms=size, rasterized=many
            )
    axes.invert_yaxis()
    if len(shards) <= _MOST_NAMED_ROWS:
        names = [label(shard.site, 16) if shard.number == 0 else "" for shard in shards]
        axes.set_yticks(range(len(shards)), names)
    else:
        axes.set_ylabel("Client, by the size of its site")
    _draw_timeline(axes, trial.ledger)
    return add_legend(figure)


def _draw_timeline(axes: "Axes", ledger: Ledger) -> None:
    """The time axis, with a band for each wave of erasures and for what befalls a site."""
    for log in ledger.waves + ledger.of_kind("join", "withdraw", "offline", "bad-data"):
        name, colour = _EVENT_BANDS[log.event.kind]
        axes.axvspan(log.event.day, log.event.until, color=colour, alpha=0.25, lw=3, label=name)
    axes.set(
        xlim=(-0.02 * ledger.days, 1.02 * ledger.days), xlabel="Day" if ledger.scenario else "Step"
    )
    axes.locator_params(axis="x", integer=True, steps=(1, 2, 5, 10))
