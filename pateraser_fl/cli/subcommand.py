"""What the subcommands of `pateraser` share: their flags, and how they print."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from rich.table import Table

from pateraser_fl.cli.data_flags import FormatOptions
from pateraser_fl.cli.shell import (
    at_least,
    console,
    json_text,
    printable,
)
from pateraser_fl.data.ids import read_ids
from pateraser_fl.data.spelling import tidy
from pateraser_fl.storage.files import WAIT

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Handler: TypeAlias = Callable[[argparse.Namespace], int | None]
"""Runs a command and returns its exit status; None stands for 0."""


def add_command(
    commands: Commands,
    name: str,
    handler: Handler,
    summary: str,
    *,
    json: bool = True,
    wait: bool = True,
) -> argparse.ArgumentParser:
    """A command on a folder, with or without the flags `--json` and `--wait`."""
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
    )
    parser.add_argument(
        "folder",
        type=Path,
        metavar="DIR",
        help="the folder that holds the stored state",
    )
    if json:
        parser.add_argument(
            "--json",
            action="store_true",
            help="print one JSON object, and nothing else",
        )
    if wait:
        meaning = f"how long to queue behind another command ({WAIT:g}); 0 refuses at once"
        parser.add_argument(
            "--wait", type=at_least(0), default=WAIT, metavar="SECONDS", help=meaning
        )
    parser.set_defaults(run=handler)
    return parser


def add_rows_flags(parser: argparse.ArgumentParser) -> None:
    """`--data` for new rows, and the flags of their files' format."""
    parser.add_argument(
        "--data",
        type=Path,
        nargs="+",
        action="extend",
        required=True,
        metavar="FILE",
        help="the new rows",
    )
    FormatOptions.add_flags(parser)


def add_out_flag(parser: argparse.ArgumentParser) -> None:
    """`--out` for an export."""
    meaning = "a folder, or FILE.npz for the model alone"
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help=meaning)


def add_id_flags(parser: argparse.ArgumentParser, meaning: str) -> None:
    """Patient ids as arguments, whose help is `meaning`, or in a file."""
    parser.add_argument("ids", nargs="*", metavar="ID", help=meaning)
    parser.add_argument("--ids-file", type=Path, metavar="FILE", help="further ids, one a line")
    parser.add_argument("--encoding", metavar="NAME", help="of that file, if it is not Unicode")


def given_ids(args: argparse.Namespace, id_column: str | None) -> list[str]:
    """The ids that `add_id_flags` took. A file's first line is passed over if it is `id_column`."""
    in_file = [] if args.ids_file is None else read_ids(args.ids_file, id_column, args.encoding)
    return [*map(tidy, args.ids), *in_file]


def report(args: argparse.Namespace, facts: dict[str, Any], parts: Iterable[str | Table]) -> None:
    """Print the facts as JSON, or else the lines and tables that say them."""
    if args.json:
        sys.stdout.write(json_text(facts))
        return
    out = console()
    for part in parts:
        out.print(part, soft_wrap=isinstance(part, str))


def table(
    titles: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()
) -> Table:
    """A plain table; the columns named in `right` are aligned that way."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        made.add_column(title, justify="right" if title in right else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(printable, row))
    return made
