"""What the subcommands of `pateraser` share: a folder, `--json` and `--wait`."""

import argparse
import sys
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from rich.table import Table

from pateraser_fl.cli.shell import add_json_flag, at_least, console, json_text, printable
from pateraser_fl.storage.files import WAIT

if TYPE_CHECKING:
    from pateraser_fl.federation.stored import StoredFederation

Commands: TypeAlias = "argparse._SubParsersAction[Any]"
Handler: TypeAlias = Callable[[argparse.Namespace], int]


def add_command(commands: Commands, name: str, handler: Handler, summary: str) -> argparse.ArgumentParser:
    parser: argparse.ArgumentParser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
    )
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder that holds the stored state")
    add_json_flag(parser)
    parser.add_argument(
        "--wait",
        type=at_least(0),
        default=WAIT,
        metavar="SECONDS",
        help=f"how long to queue behind another command ({WAIT:g}); 0 refuses at once",
    )
    parser.set_defaults(run=handler)
    return parser


def stored() -> "type[StoredFederation]":
    """Imported late, so that `--help` and a wrong option do not wait for Flower."""
    from pateraser_fl.federation.stored import StoredFederation

    return StoredFederation


def open_folder(args: argparse.Namespace) -> "StoredFederation":
    return stored().open(args.folder, wait=args.wait)


def report(args: argparse.Namespace, facts: dict[str, Any], parts: Iterable[str | Table]) -> None:
    """Print the facts as JSON, or else the lines and tables that say them."""
    if args.json:
        sys.stdout.write(json_text(facts))
        return
    out = console()
    for part in parts:
        out.print(part, soft_wrap=isinstance(part, str))


def table(titles: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    """A plain table; the columns named in `right` are aligned that way."""
    made = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        made.add_column(title, justify="right" if title in right else "left", overflow="fold")
    for row in rows:
        made.add_row(*map(printable, row))
    return made
