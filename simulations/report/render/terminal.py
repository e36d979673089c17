"""A report on the terminal, without its plots and its detail."""

from io import StringIO

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console

from pateraser_fl import Reading
from pateraser_fl.cli.shell import console, printable
from pateraser_fl.cli.understood import print_understood
from simulations.report.document import Bullets, Code, Report, Table, Verdict

_TONES = {"good": "bold green", "warn": "bold yellow", "bad": "bold red", "plain": "bold"}
_GAP = 3
"""The characters that rich puts between two columns."""


def print_report(
    report: Report, terminal: Console | None = None, table: Reading | None = None
) -> None:
    """Print the report, with how a user's own `table` was read. `terminal` must read no markup."""
    terminal = terminal or console()
    terminal.soft_wrap = not terminal.is_terminal  # a pipe gets a paragraph as one line
    if report.verdict and report.answers:
        _print_verdict(report.verdict, terminal)
        for question, answer in report.answers.items():
            _print_verdict(answer, terminal, f"\n{question} ")
        terminal.print()
    if table is not None:
        print_understood(table, terminal)
    if report.subtitle:
        terminal.print(report.subtitle, end="\n\n")
    for section in report.sections:
        blocks = [
            block
            for block in section.blocks
            if block and isinstance(block, str | Table | Code | Bullets)
        ]
        if section.detail or not blocks:
            continue
        terminal.print(section.title, style="bold underline")
        for block in blocks:
            _print_block(block, terminal)
        if not isinstance(blocks[-1], Table):
            terminal.print()
    if report.verdict:
        _print_verdict(report.verdict, terminal)


def plain_text(report: Report) -> str:
    """What `print_report` prints, as text."""
    text = StringIO()
    plain = Console(
        file=text, width=110, markup=False, emoji=False, color_system=None, force_jupyter=False
    )
    print_report(report, plain)
    return printable(text.getvalue().rstrip())


def _print_verdict(verdict: Verdict, terminal: Console, question: str = "") -> None:
    terminal.print(question + verdict.headline, style=_TONES[verdict.tone])
    for detail in filter(None, verdict.details):
        terminal.print(detail)


def _print_block(block: str | Table | Code | Bullets, terminal: Console) -> None:
    match block:
        case Table():
            _print_table(block, terminal)
        case Code():
            terminal.print(block.text, soft_wrap=True)
        case Bullets():
            for item in block.items:
                terminal.print(f"- {item}")
        case _:
            terminal.print(block)


def _print_table(table: Table, terminal: Console) -> None:
    if table.caption:
        terminal.print(table.caption, style="bold")
    for columns in _column_groups(table, terminal.width):
        part = rich.table.Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
        for at in columns:
            is_text = at < table.text_columns
            part.add_column(
                table.titles[at], justify="left" if is_text else "right", overflow="fold"
            )
        for row in table.rows:
            part.add_row(*(row[at] for at in columns))
        terminal.print(part, soft_wrap=False)
        terminal.print()
    if table.note:
        terminal.print(table.note, end="\n\n")


def _column_groups(table: Table, width: int) -> list[list[int]]:
    """A table too wide for the terminal is printed in parts, each with the text columns."""
    needs = [
        _GAP + max(map(cell_len, cells)) for cells in zip(table.titles, *table.rows, strict=True)
    ]
    leading = list(range(table.text_columns))
    if 3 * sum(needs[: table.text_columns]) > 2 * width:
        return [list(range(len(needs)))]  # the text has to fold anyway
    groups = [list(leading)]
    for at in range(table.text_columns, len(needs)):
        needed = sum(needs[column] for column in (*groups[-1], at)) - _GAP
        if groups[-1] != leading and needed > width:
            groups.append(list(leading))
        groups[-1].append(at)
    return groups
