"""The commands `pateraser coordinator` and `pateraser hospital`, and their flags.

Command NAME of a group is the function of that name in GROUP_commands, which is imported only to run it.
"""

import argparse
from importlib import import_module
from pathlib import Path

from pateraser_fl.cli.data_flags import add_data_flags, add_format_flags
from pateraser_fl.cli.settings_flags import add_settings_flags
from pateraser_fl.cli.shell import at_least, printable
from pateraser_fl.cli.subcommand import Commands


class _Group:
    def __init__(self, commands: Commands, name: str, purpose: str) -> None:
        self._module = f"pateraser_fl.cli.{name}_commands"
        parser = commands.add_parser(name, help=purpose, description=purpose)
        self._commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(self, name: str, purpose: str, *, json: bool = False) -> argparse.ArgumentParser:
        parser = self._commands.add_parser(
            name, help=purpose, description=purpose, conflict_handler="resolve"
        )
        parser.add_argument("folder", type=Path, metavar="DIR")
        if json:
            parser.add_argument("--json", action="store_true", help="print the outcome as JSON")
        parser.set_defaults(run=lambda args: getattr(import_module(self._module), name)(args))
        return parser

    def add_round(self, name: str, purpose: str) -> argparse.ArgumentParser:
        parser = self.add(name, purpose, json=True)
        seconds = {"wait": "for nodes to come online (30)", "timeout": "for their replies (600)"}
        for flag, meaning in seconds.items():
            parser.add_argument(f"--{flag}", type=at_least(0), metavar="SECONDS", help=f"the limit {meaning}")
        parser.add_argument(
            "--leave-out",
            action="store_true",
            help="drop a shard that fails to erase from the model, until it answers",
        )
        return parser


def register(commands: Commands) -> None:
    _coordinator(_Group(commands, "coordinator", "coordinate hospitals on other machines"))
    _hospital(_Group(commands, "hospital", "take part in a federation with your own rows"))


def say(line: str) -> None:
    """Print at once, since the output of a command that keeps running often goes to a log."""
    print(printable(line), flush=True)


def _coordinator(group: _Group) -> None:
    init = group.add("init", "fix the settings, and write the hospitals' invitation")
    init.add_argument(
        "--address", metavar="HOST:PORT", help="where hospitals connect (default: only locally)"
    )
    init.add_argument("--port", type=at_least(1), default=8000, help="the SuperLink's, on loopback (8000)")
    add_data_flags(init)
    add_settings_flags(init)
    init.add_argument(
        "--shards", type=at_least(1), metavar="K", help="shards, and so nodes, per hospital (1)"
    )

    admit = group.add("admit", "let hospitals' nodes connect")
    admit.add_argument("keys", type=Path, nargs="+", metavar="FILE", help="a hospital's public-keys.toml")
    start = group.add("start", "run the SuperLink and its proxy, until Ctrl-C")
    start.add_argument("--no-proxy", action="store_true", help="do not start nginx: you run your own proxy")

    group.add_round("train", "train the hospitals that were admitted since the last training")
    for name, purpose in (("erase", "carry out erasures"), ("add", "train on rows that hospitals added")):
        group.add_round(name, purpose).add_argument(
            "requests", nargs="+", metavar="SITE/SHARD:TICKET", help="as the hospital printed it"
        )
    group.add_round("withdraw", "remove a hospital from the model").add_argument("site", metavar="SITE")
    group.add_round("resume", "try all pending requests again")
    group.add_round("upgrade", "train all shards again under this release's method")
    group.add("cancel", "drop a mistyped ticket").add_argument("ticket", metavar="TICKET")
    group.add("status", "show the model, the nodes, pending requests and receipts", json=True)
    group.add("export", "write the model, the settings and the ledger", json=True).add_argument(
        "--out", type=Path, required=True, metavar="PATH", help="a folder, or FILE.npz for the model alone"
    )


def _hospital(group: _Group) -> None:
    init = group.add("init", "store your rows, and make your nodes' keys")
    init.add_argument("--invitation", type=Path, required=True, metavar="FILE", help="from the coordinator")
    init.add_argument("--name", required=True, metavar="SITE", help="your name in the federation")
    init.add_argument("--shards", type=at_least(1), metavar="K", help="and so nodes (as invited, or 1)")
    group.add("start", "run a SuperNode for each shard, until Ctrl-C")
    erase = group.add("erase", "file an erasure, and print what to tell the coordinator", json=True)
    erase.add_argument("ids", nargs="*", metavar="ID")
    erase.add_argument("--ids-file", type=Path, metavar="FILE", help="further ids, one a line")
    add = group.add("add", "store further rows; a known patient's replace their old ones", json=True)
    add.add_argument("--readmit", action="store_true", help="also take patients back who were erased")
    group.add("status", "show the store and the open requests", json=True)
    group.add("upgrade", "move the store to this release's method")
    for parser in (init, add):
        parser.add_argument(
            "--data",
            type=Path,
            nargs="+",
            action="extend",
            required=True,
            metavar="FILE",
            help="your patients' rows",
        )
        add_format_flags(parser)
