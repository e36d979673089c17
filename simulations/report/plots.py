"""Figures in one style, saved as files or as SVG for a page. No text in them is read as mathematics."""

import io
import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pateraser_fl.cli.shell import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

BLUE, ORANGE, GREEN, PINK, SKY, GOLD = (
    "#0b66a8",
    "#d55e00",
    "#00875f",
    "#b85c94",
    "#56b4e9",
    "#d99a00",
)
GREY, INK = "#7b8590", "#1d2731"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, GOLD, INK, GREY, "#7a4fc0", "#8c5a32")
"""The first six stay apart under the common kinds of colour blindness."""
WIDTH = 9.0
"""Inches: the width of a report's column."""

_STYLE: dict[Any, Any] = {
    "text.parse_math": False,
    "text.usetex": False,
    "axes.formatter.use_mathtext": False,
    "axes.formatter.useoffset": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#aab2ba",
    "axes.labelcolor": INK,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e6e9ec",
    "xtick.color": "#aab2ba",
    "ytick.color": "#aab2ba",
    "xtick.labelcolor": INK,
    "ytick.labelcolor": INK,
    "legend.frameon": False,
    "legend.columnspacing": 1.4,
    "legend.handletextpad": 0.5,
    "font.sans-serif": ["DejaVu Sans"],
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
}


def new_figure(
    height: float = 3.4, *, rows: int = 1, columns: int = 1, width: float = WIDTH, **sharing: Any
) -> tuple["Figure", list["Axes"]]:
    """A figure, sized in inches, and its axes row by row. `sharing` goes to `Figure.subplots`."""
    from matplotlib.figure import Figure

    with _styled():
        figure = Figure(figsize=(width, height), layout="constrained")
        panels = list(figure.subplots(rows, columns, squeeze=False, **sharing).flat)
    for axes in panels:
        axes.set_prop_cycle(color=PALETTE)
    return figure, panels


def new_panels(count: int, across: int, height: float) -> tuple["Figure", list["Axes"]]:
    """A figure of `count` panels with one vertical scale, at most `across` in each row of that height."""
    rows = math.ceil(count / across)
    figure, panels = new_figure(
        1 + height * rows, rows=rows, columns=min(count, across), sharey=True
    )
    for axes in panels[count:]:
        axes.remove()
    return figure, panels[:count]


def label(name: str, width: int = 24) -> str:
    """A user's name for a tick or a legend: one line of at most `width` characters."""
    text = printable(name).replace("\n", " ")
    text = text if len(text) <= width else text[: width - 1] + "…"
    return f" {text}" if text.startswith("_") else text  # a legend passes over a leading underscore


def add_legend(figure: "Figure", columns: int = 4) -> "Figure":
    """The figure, given one legend above it that has each label of its axes once."""
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        for handle, text in zip(*axes.get_legend_handles_labels(), strict=True):
            entries.setdefault(text, handle)
    figure.legends.clear()
    if entries:
        with _styled():
            figure.legend(entries.values(), entries.keys(), loc="outside upper left", ncols=columns)
    return figure


def save_figure(figure: "Figure", path: Path, dpi: int = 130) -> None:
    """Write a PNG, PDF or SVG file, by the path's ending."""
    with _drawing(figure):
        figure.savefig(path, dpi=dpi)


def inline_svg(figure: "Figure", salt: str) -> str:
    """The figure as an `<svg>` element. `salt` keeps its ids apart from those of the page's others."""
    text = io.StringIO()
    no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with _drawing(figure, **{"svg.hashsalt": salt}):
        figure.savefig(text, format="svg", dpi=160, metadata=no_metadata)
    svg = text.getvalue()
    svg = re.sub(
        r"^.*?<svg [^>]*?(viewBox=\"[^\"]*\")[^>]*>", r"<svg \1>", svg, count=1, flags=re.DOTALL
    )
    return re.sub(r">\s*\n\s*<", "><", re.sub(r"<g id=\"[^\"]*\"", "<g", svg))


@contextmanager
def _styled(**more: Any) -> Iterator[None]:
    import matplotlib

    style: dict[Any, Any] = _STYLE | more
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")  # a browser has its own fonts
        warnings.filterwarnings("ignore", "Matplotlib currently does not support")
        yield


@contextmanager
def _drawing(figure: "Figure", **more: Any) -> Iterator[None]:
    from matplotlib.text import Text

    with _styled(**more):
        for axes in figure.axes:
            _plain_log_ticks(axes.xaxis)
            _plain_log_ticks(axes.yaxis)
        for text in figure.findobj(Text):
            text.set_parse_math(False)
            text.set_text(printable(text.get_text()))
        yield


def _plain_log_ticks(axis: "Axis") -> None:
    """Matplotlib writes powers of ten as mathematics, which is switched off."""
    from matplotlib.ticker import LogFormatter, LogLocator, NullFormatter

    if isinstance(axis.get_major_formatter(), LogFormatter):
        low, high = sorted(axis.get_view_interval())
        if (
            axis.get_scale() == "log"
            and high < 100 * low
            and type(axis.get_major_locator()) is LogLocator
        ):
            axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high > 5 * low else range(1, 10)))
        axis.set_major_formatter(lambda value, _: f"{value:,.10g}")
    if isinstance(axis.get_minor_formatter(), LogFormatter):
        axis.set_minor_formatter(NullFormatter())
