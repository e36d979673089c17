"""A `Report` on the terminal, as an HTML page, in a notebook, and its tables as Markdown and LaTeX."""

from simulations.report.render.files import write_report
from simulations.report.render.html import html_page, notebook_html
from simulations.report.render.markup import latex_tables, markdown_tables
from simulations.report.render.terminal import plain_text, print_report

__all__ = [
    "html_page",
    "latex_tables",
    "markdown_tables",
    "notebook_html",
    "plain_text",
    "print_report",
    "write_report",
]
