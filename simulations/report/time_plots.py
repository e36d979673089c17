"""The plots of a run along its time axis."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pateraser_fl.learning.method import ShardId
from pateraser_fl.methods import method_name
from simulations.report.history import History
from simulations.report.plots import BLUE, GOLD, GREEN, GREY, INK, ORANGE, add_legend, label, new_figure
from simulations.scenarios.ledger import LoggedRound, ScenarioRun
from simulations.scenarios.scenario import Event
from simulations.trial_tables import largest_first

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_VECTOR_MARKS = 600
_MOST_NAMED_EVENTS = 4
_MOST_NAMED_ROWS = 24
_CONTACTS: dict[str, dict[str, Any]] = {
    "Training": {"marker": "s", "color": GREY},
    "New patients": {"marker": "D", "color": GREEN},
    "Erasure": {"marker": "o", "color": BLUE},
    "No reply": {"marker": "X", "color": ORANGE},
}


def scores_plot(history: History) -> "Figure":
    figure, panels = new_figure(4.6, rows=2, sharex=True, height_ratios=(3, 2))
    checkpoints, name = history.trial.checkpoints, label(method_name(history.trial.settings.method))
    days = [one.at for one in checkpoints]
    for axes, field, title in zip(
        panels, ("auroc", "recall_at_1"), ("AUROC (%)", "Recall@1 (%)"), strict=True
    ):
        for side, text, style in (
            ("learned", name, {"color": BLUE, "marker": "o", "linewidth": 2}),
            ("euclidean", "Euclidean", {"color": GREY, "marker": "s", "linestyle": "--"}),
        ):
            scores = [one.scores and getattr(getattr(one.scores, side), field) for one in checkpoints]
            axes.plot(
                days,
                100 * np.array(scores, float),
                label=text,
                markersize=4.5,
                drawstyle="steps-post",
                **style,
            )
        low, high = axes.get_ylim()
        slack = max(0, 2 - (high - low)) / 2  # on a tighter axis, noise would look like a trend
        axes.set(ylabel=title, ylim=(low - slack, high + slack))
        _time_axis(axes, history, named=axes is panels[0], titled=axes is panels[-1])
    add_legend(figure)
    return figure


def cost_plot(history: History) -> "Figure":
    figure, (axes,) = new_figure(3.2)
    rounds, checkpoints = [one for one in history.erasures if not one.round.failed], history.trial.checkpoints
    axes.plot(
        [one.at for one in checkpoints],
        [1000 * one.retraining.seconds for one in checkpoints],
        color=ORANGE,
        marker="s",
        markersize=4.5,
        label="Retraining everything",
    )
    _marks(
        axes, [(one.day, 1000 * one.round.seconds) for one in rounds], label="One erasure round", color=BLUE
    )
    axes.set(yscale="log", ylabel="Milliseconds (log scale)")
    axes.margins(y=0.15)
    _time_axis(axes, history)
    add_legend(figure)
    return figure


def waiting_plot(run: ScenarioRun) -> "Figure":
    figure, (axes,) = new_figure(3.0)
    limit = run.scenario.policy.deadline_days
    waits = [(one.is_late(limit), (one.filed, one.days)) for one in run.requests if one.days is not None]
    _marks(axes, [mark for late, mark in waits if not late], label="On time", color=BLUE)
    _marks(axes, [mark for late, mark in waits if late], label="Late", color=ORANGE, marker="X")
    axes.axhline(limit, color=INK, linestyle="--", linewidth=1, label="Deadline")
    _time_axis(axes, History.of(run))
    axes.set(xlabel="Day of filing", ylabel="Days to completion")
    add_legend(figure)
    return figure


def contact_plot(history: History) -> "Figure":
    """A row for each client, with a site's clients together and the largest site on top."""
    titles = {"train": "Training", "join": "Training", "add": "New patients"}
    sent = [
        ("No reply" if shard in one.round.failed else titles.get(one.kind, "Erasure"), one.day, shard)
        for one in (LoggedRound(0, "train", history.trial.training, {}), *history.rounds)
        for shard in one.round.contacted
    ]
    rank = {site.name: place for place, site in enumerate(largest_first(history.trial))}
    shards = sorted(
        {shard for _, _, shard in sent}, key=lambda shard: (rank.get(shard.site, 0), shard.number)
    )
    row = {shard: place for place, shard in enumerate(shards, 1)}
    figure, (axes,) = new_figure(float(np.clip(1.3 + 0.16 * len(shards), 2.2, 5.6)))
    for title, style in _CONTACTS.items():
        chosen = [(day, row[shard]) for kind, day, shard in sent if kind == title]
        _marks(axes, chosen, label=title, small=len(shards) > 60, **style)
    axes.set_ylim(len(shards) + 0.5 + len(shards) // 60, 0.5 - len(shards) // 60)
    if len({shard.site for shard in shards}) <= _MOST_NAMED_ROWS:
        _name_rows(axes, shards)
        for event in history.events:
            if event.kind == "offline" and (
                own := [row[shard] for shard in shards if shard.site == event.site]
            ):
                span = (event.day, event.until)
                axes.fill_between(
                    span, min(own) - 0.5, max(own) + 0.5, color=GREY, alpha=0.2, linewidth=0, label="Offline"
                )
    else:
        axes.set_ylabel("Client (those of the largest sites first)")
    _time_axis(axes, history, events=False)
    add_legend(figure, columns=5)
    return figure


def _name_rows(axes: "Axes", shards: list[ShardId]) -> None:
    counts = Counter(shard.site for shard in shards)
    ends = np.cumsum(list(counts.values())) + 0.5
    middles = ends - np.array(list(counts.values())) / 2
    shown, last = {}, -np.inf
    for middle, site in zip(middles, counts, strict=True):
        if middle - last >= len(shards) / 30:  # closer names would overlap
            shown[middle], last = label(site, 16), middle
    axes.set_yticks(list(shown), list(shown.values()))
    axes.tick_params(axis="y", length=0)
    axes.grid(False, axis="y")
    for end in ends[:-1]:
        axes.axhline(end, color="#c9cfd5", linewidth=0.7, zorder=0.5)


def _marks(axes: "Axes", marks: Sequence[tuple[float, float]], *, small: bool = False, **style: Any) -> None:
    """Many marks become one picture, so that the page stays small."""
    if marks:
        many = len(marks) > _MOST_VECTOR_MARKS
        axes.plot(
            *zip(*marks, strict=True),
            linestyle="",
            markersize=7 if style.get("marker") == "X" else 3 if small or many else 5,
            markeredgewidth=0,
            alpha=0.8,
            rasterized=many,
            **{"marker": "o", **style},
        )


def _time_axis(
    axes: "Axes", history: History, *, events: bool = True, named: bool = False, titled: bool = True
) -> None:
    from matplotlib.ticker import MaxNLocator

    axes.set(xlim=(-0.02 * history.end, 1.02 * history.end), xlabel=history.axis if titled else "")
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=(1, 2, 5, 10)))
    changes = [event for event in history.events if events and event.kind not in ("erase", "new-patients")]
    for event in changes:
        if event.until > event.day:
            axes.axvspan(
                event.day,
                event.until,
                color=GREY if event.kind == "offline" else GOLD,
                alpha=0.16,
                linewidth=0,
            )
        else:
            axes.axvline(event.day, color=INK, linestyle=":", linewidth=1)
        if named and len(changes) <= _MOST_NAMED_EVENTS:
            place = ((event.day + event.until) / 2, 1.02)
            axes.text(
                *place,
                _short(event),
                transform=axes.get_xaxis_transform(),
                ha="center",
                va="bottom",
                fontsize=9,
            )


def _short(event: Event) -> str:
    site = label(f"site {event.site}" if str(event.site).isdigit() else str(event.site), 14)
    if event.kind == "bad-data":
        return str(event.fault).replace("-", "\n")
    return f"{site}\n{'offline' if event.kind == 'offline' else event.kind + 's'}"
