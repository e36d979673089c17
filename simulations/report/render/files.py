"""A report's files in the folder of `--out`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from pateraser_fl.storage.files import staged
from simulations.report.document import Plot, Report
from simulations.report.plots import save_figure
from simulations.report.render.html import html_page
from simulations.report.render.markup import latex_tables, markdown_tables


def write_report(
    folder: Path,
    report: Report,
    others: Mapping[str, str | Callable[[Path], None]],
    optional: Iterable[str] = (),
) -> None:
    """Write all or none of report.html, tables.md, tables.tex, the named plots and the other files.

    Args:
        others: by its name, each file's text or the function that writes it.
        optional: the files that only some results have. An earlier result's are removed.
    """
    contents = {
        "report.html": html_page(report),
        "tables.md": markdown_tables(report),
        "tables.tex": latex_tables(report),
        **others,
    }
    with staged(folder) as scratch:
        for name, content in contents.items():
            if isinstance(content, str):
                (scratch / name).write_bytes(content.encode(errors="backslashreplace"))
            else:
                content(scratch / name)
        for block in report.blocks():
            if isinstance(block, Plot) and block.name:
                figure = block.draw()
                save_figure(figure, scratch / f"{block.name}.png")
                save_figure(figure, scratch / f"{block.name}.pdf")
        stale = [name for name in optional if not (scratch / name).exists()]
    for name in stale:
        (folder / name).unlink(missing_ok=True)
