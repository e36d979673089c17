"""The commands `pateraser coordinator` and `pateraser hospital`, and their flags.

Command NAME of a group is the function of that name in GROUP_commands, which is imported only to run it.
The coordinator's commands that hold a round share one function.
"""

import argparse
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from pateraser_fl.cli.additions import add_intake_flags, add_removal_flags
from pateraser_fl.cli.data_flags import DataOptions
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.cli.shell import at_least
from pateraser_fl.cli.subcommand import Commands, add_command, add_id_flags, add_out_flag, add_rows_flags

_AddCommand: TypeAlias = Callable[..., argparse.ArgumentParser]


def register(commands: Commands) -> None:
    _coordinator(_group(commands, "coordinator", "coordinate hospitals on other machines"))
    _hospital(_group(commands, "hospital", "take part in a federation with your own rows"))


def _group(commands: Commands, group: str, purpose: str) -> _AddCommand:
    parser = commands.add_parser(group, help=purpose, description=purpose)
    members = parser.add_subparsers(required=True, metavar="COMMAND", dest="command")

    def add(name: str, summary: str, *, json: bool = False, function: str = "") -> argparse.ArgumentParser:
        def run(args: argparse.Namespace) -> Any:
            return getattr(import_module(f"pateraser_fl.cli.{group}_commands"), function or name)(args)

        return add_command(members, name, run, summary, json=json, wait=False)

    return add


def _add_limits(parser: argparse.ArgumentParser, *, wait: int, timeout: int) -> None:
    """The defaults are only shown here; `RoundLimits` applies them."""
    meanings = {
        "wait": f"nodes to come online ({wait})",
        "timeout": f"their replies ({timeout}; at least 20)",
    }
    for flag, meaning in meanings.items():
        parser.add_argument(f"--{flag}", type=at_least(0), metavar="SECONDS", help=f"the limit for {meaning}")


def _round(command: _AddCommand, name: str, summary: str) -> argparse.ArgumentParser:
    parser = command(name, summary, json=True, function="hold_round")
    _add_limits(parser, wait=30, timeout=600)
    meaning = "drop a shard that fails to erase from the model, until it answers"
    parser.add_argument("--leave-out", action="store_true", help=meaning)
    return parser


def _coordinator(command: _AddCommand) -> None:
    init = command("init", "fix the settings, and write the hospitals' invitation")
    init.add_argument(
        "--address", metavar="HOST:PORT", help="where hospitals connect (default: only locally)"
    )
    init.add_argument("--port", type=at_least(1), default=8000, help="the SuperLink's, on loopback (8000)")
    DataOptions.add_flags(init)
    MethodOptions.add_flags(init, shards={"help": "shards, and so nodes, per hospital (1)"})

    admit = command("admit", "let hospitals' nodes connect")
    admit.add_argument("keys", type=Path, nargs="+", metavar="FILE", help="a hospital's public-keys.toml")
    start = command("start", "run the SuperLink and its proxy, until Ctrl-C")
    start.add_argument("--no-proxy", action="store_true", help="do not start nginx: you run your own proxy")

    _round(command, "train", "train the hospitals that were admitted since the last training")
    for name, purpose in (
        ("erase", "carry out erasures"),
        ("remove", "train without the bad rows that hospitals removed"),
        ("add", "train on rows that hospitals added"),
    ):
        _round(command, name, purpose).add_argument(
            "requests", nargs="+", metavar="SITE/SHARD:TICKET", help="as the hospital printed it"
        )
    withdraw = _round(command, "withdraw", "remove a hospital from the model")
    withdraw.add_argument("site", metavar="SITE")
    withdraw.add_argument("--damaged", action="store_true", help="its nodes cannot join the method's rounds")
    _round(command, "resume", "check the hospitals' stores, and try all pending requests again")
    _round(command, "upgrade", "train all shards again under this release's method")
    command("cancel", "drop a mistyped ticket").add_argument("ticket", metavar="TICKET")
    status = command("status", "check the stores; show the model, nodes, requests and receipts", json=True)
    status.add_argument("--no-check", action="store_true", help="ask no node, and so answer at once")
    export = command("export", "check the stores; write the model, the settings and the ledger", json=True)
    add_out_flag(export)
    for parser in (status, export):
        _add_limits(parser, wait=0, timeout=120)


def _hospital(command: _AddCommand) -> None:
    init = command("init", "store your rows, and make your nodes' keys")
    init.add_argument("--invitation", type=Path, required=True, metavar="FILE", help="from the coordinator")
    init.add_argument("--name", required=True, metavar="SITE", help="your name in the federation")
    init.add_argument("--shards", type=at_least(1), metavar="K", help="and so nodes (as invited, or 1)")
    meaning = "store the rows even if they lie far outside the invitation's scale"
    init.add_argument("--outside-scale", action="store_true", help=meaning)
    command("start", "run a SuperNode for each shard, until Ctrl-C")
    erase = command("erase", "file an erasure, and print what to tell the coordinator", json=True)
    add_id_flags(erase, "a patient of this hospital")
    how = erase.add_mutually_exclusive_group()
    how.add_argument("--dry-run", action="store_true", help="show the shards, and change nothing")
    how.add_argument("--absent", action="store_true", help="they have no stored rows: keep later ones out")
    add_removal_flags(command("remove", "take out bad rows, which may be added again", json=True))
    add = command("add", "store further rows; a known patient's replace their old ones", json=True)
    add_intake_flags(add)
    command("status", "show the store and the open requests", json=True).add_argument(
        "patient", nargs="?", metavar="ID", help="say only whether this patient is stored or erased"
    )
    command("upgrade", "move the store to this release's method")
    add_rows_flags(init)
    add_rows_flags(add)
