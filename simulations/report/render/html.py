"""A report as one HTML page that needs no other file, script or network, and as a notebook's output."""

from importlib.resources import files
from itertools import count
from typing import TYPE_CHECKING, Any

from pateraser_fl.cli.shell import printable
from simulations.report.document import Report
from simulations.report.plots import add_legend, inline_svg

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NARROW_INCHES = 4.2
"""About a phone's width."""


def html_page(report: Report) -> str:
    """The text of the page. A section without any block is left out."""
    numbers = count()
    return _rendered(
        "page.html.jinja",
        report,
        drawings=lambda plot: _drawings(plot.draw(), f"plot{next(numbers)}"),
    )


def notebook_html(report: Report) -> str:
    """What the terminal shows, for `_repr_html_`."""
    return _rendered("notebook.html.jinja", report, drawings=None)


def _rendered(template: str, report: Report, **names: Any) -> str:
    from jinja2 import Environment, FunctionLoader, StrictUndefined
    from markupsafe import Markup

    environment = Environment(
        loader=FunctionLoader(lambda name: (files(__package__) / name).read_text(encoding="utf-8")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
    )
    return environment.get_template(template).render(
        vars(report) | names,
        sections=[section for section in report.sections if any(section.blocks)],
        kind=lambda block: type(block).__name__,
    )


def _drawings(figure: "Figure", salt: str) -> dict[str, str]:
    """The figure's SVG by CSS class.

    Shrinking it to a phone would make its text unreadable. So one column of panels is drawn a second time
    for narrow screens, and a wider figure scrolls there.
    """
    wide = inline_svg(figure, salt)
    grids = [axes.get_gridspec() for axes in figure.axes]
    if any(grid is not None and grid.ncols > 1 for grid in grids):
        return {"scrolls": wide}
    entries = max((len(legend.get_texts()) for legend in figure.legends), default=0)
    figure.set_size_inches(_NARROW_INCHES, figure.get_figheight() + 0.1 * entries)
    if entries:
        add_legend(figure, columns=2)
    return {"wide": wide, "narrow": inline_svg(figure, f"{salt}-narrow")}
