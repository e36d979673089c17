"""Keep a federation in a folder: train it, erase patients from it, and search it for similar patients."""

import argparse
import csv
import pkgutil
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

from pateraser_fl.cli.data_flags import DataOptions, FormatOptions
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.cli.shell import Parser, at_least, run_command
from pateraser_fl.cli.subcommand import (
    Commands,
    add_command,
    add_id_flags,
    add_out_flag,
    add_rows_flags,
)

_AddCommand: TypeAlias = Callable[..., argparse.ArgumentParser]
_OUTSIDE_SCALE = "store a joining site's rows even if they lie far outside the federation's scale"
_ACCEPT = "their rows are right, though the site checks flag them"


def main(argv: Sequence[str] | None = None) -> int:
    """Run `pateraser` with those arguments, by default the process's. Returns the exit status."""
    return run_command(build_parser(), lambda args: args.run(args) or 0, argv)


def build_parser() -> Parser:
    """Every command of `pateraser`, with its flags."""
    parser = Parser(prog="pateraser", description=__doc__)
    parser.add_argument(
        "--version", action="version", version=f"PatEraser-FL {version('pateraser-fl')}"
    )
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, dest="command"
    )
    _folder(_adder(commands, "folder", wait=True))
    _search(_adder(commands, "search", wait=True))
    for group, purpose, add_members in (
        ("coordinator", "coordinate hospitals on other machines", _coordinator),
        ("hospital", "take part in a federation with your own rows", _hospital),
    ):
        members = commands.add_parser(group, help=purpose, description=purpose)
        add_members(
            _adder(members.add_subparsers(required=True, metavar="COMMAND", dest="command"), group)
        )
    return parser


def _adder(commands: Commands, group: str, wait: bool = False) -> _AddCommand:
    """Command NAME runs the function NAME in GROUP_commands. That is imported late, so `--help` is quick."""

    def add(
        name: str,
        summary: str,
        function: str = "",
        json: bool = True,
    ) -> argparse.ArgumentParser:
        def run(args: argparse.Namespace) -> Any:
            target = function if ":" in function else f"{group}_commands:{function or name}"
            return pkgutil.resolve_name(f"pateraser_fl.cli.{target}")(args)

        return add_command(commands, name, run, summary, json=json, wait=wait)

    return add


def _switch(parser: Any, flag: str, meaning: str) -> None:
    parser.add_argument(flag, action="store_true", help=meaning)


def _sites(parser: Any, flag: str, meaning: str) -> None:
    parser.add_argument(
        flag,
        type=lambda text: next(csv.reader([text])),
        action="extend",
        default=[],
        metavar="SITE,SITE",
        help=meaning,
    )


def _respelled(parser: Any, when: str) -> None:
    parser.add_argument(
        "--respelled",
        choices=("stop", "same", "different"),
        default="stop",
        help=f"if {when} but for case or zeros: stop (default), same, or different",
    )


def _patient_commands(command: _AddCommand, in_folder: bool) -> None:
    """The four that a folder and a hospital share."""
    erase = command("erase", "erase patients, retraining only their shards", "PATIENTS.erase")
    add_id_flags(erase, "SITE:ID where a bare id is ambiguous; if one is wrong, nothing is filed")
    how = erase.add_mutually_exclusive_group()
    _switch(how, "--dry-run", "show the shards, and change nothing")
    _switch(
        how,
        "--absent",
        "they have no stored rows, perhaps for lack of a label: keep later ones out",
    )

    remove = command("remove", "take out bad rows, which may be added again", "PATIENTS.remove")
    add_id_flags(remove, "a patient whose rows are bad")
    remove.add_argument(
        "--ticket", metavar="TICKET", help="or the rows that the `add` with this ticket brought"
    )

    _respelled(erase, "an earlier release stored another id that is the same")
    for parser in (erase, remove):
        _switch(parser, "--row-numbers", "where set-up had no --id: numbers mean the table's rows")

    add = command("add", "add rows; it stops if one could be lost or come back", "PATIENTS.add")
    add_rows_flags(add)
    known = add.add_mutually_exclusive_group()
    _switch(known, "--append", "a known patient's new rows join their stored ones")
    _switch(known, "--replace", "a known patient's new rows take the place of their stored ones")
    _sites(add, "--accept", _ACCEPT)
    _switch(add, "--new-patients", "patients who look like stored ones under other ids are new")
    _switch(add, "--readmit", "take back erased patients: all, or those named")
    add.add_argument("ids", nargs="*", metavar="ID", help="after --readmit: only this patient")
    add.add_argument(
        "--ids-file", type=Path, metavar="FILE", help="further ids to readmit, one a line"
    )
    _respelled(add, "an id is a known one")
    _switch(add, "--dry-run", "say what would change, and change nothing")

    status = command("status", "show what is stored and what is pending", "PATIENTS.status")
    status.add_argument(
        "patient",
        nargs="?",
        metavar="ID",
        help="say only whether they are stored or erased, with the ticket and the date",
    )
    if in_folder:
        _switch(how, "--defer", "only file the request; `resume` completes it")
        add.add_argument("--site-name", metavar="NAME", help="the site of all these rows")
        _switch(add, "--new-site", "let sites join that the federation lacks")
        _sites(add, "--rejoin", "enrol these sites again, which have withdrawn")
        _sites(
            add, "--skip-site", "leave out, from now on, the rows of these, which have withdrawn"
        )
        add.add_argument(
            "--erased-elsewhere",
            choices=("stop", "skip", "store"),
            default="stop",
            help="if a new id was erased at another site: stop (default), skip, or store",
        )
        _switch(add, "--outside-scale", _OUTSIDE_SCALE)
        add.add_argument(
            "--settings",
            type=Path,
            metavar="FILE",
            help="read the rows under this file's site rules",
        )


def _folder(command: _AddCommand) -> None:
    init = command("init", "set up a federation in a new folder and train on all rows")
    _switch(init, "--opt-in", "opt every site in to `similar` and `predict`")
    _sites(init, "--accept", _ACCEPT)
    DataOptions.add_flags(init, data={"required": True})
    MethodOptions.add_flags(init)
    _patient_commands(command, in_folder=True)
    withdraw = command("withdraw", "remove a site with its rows and updates")
    withdraw.add_argument("site", metavar="SITE")
    _switch(withdraw, "--damaged", "give up a site whose records are damaged")
    command("resume", "complete every pending request in one round")
    command("upgrade", "retrain the stored rows under this release's method")
    command("verify", "check the ledger, and retrain every shard to compare").add_argument(
        "--tolerance",
        type=float,
        metavar="T",
        help="the relative difference allowed across machines (1e-6)",
    )
    add_out_flag(
        command(
            "export", "write the model, the settings and the ledger, unless a removal is pending"
        )
    )
    command("history", "list the requests and the exports, in order").add_argument(
        "patient", nargs="?", metavar="ID", help="only theirs, and which exports may hold them"
    )
    certificate = command("certificate", "check the folder, and write one page on a request")
    certificate.add_argument(
        "ticket", metavar="TICKET", help="as `erase`, `remove` or `withdraw` printed it"
    )
    certificate.add_argument(
        "--reference", metavar="TEXT", help="your own case number: printed, and not stored"
    )
    certificate.add_argument(
        "--out", type=Path, metavar="FILE", help="write the page there; as HTML if it ends in .html"
    )


def _search(command: _AddCommand) -> None:
    similar = command("similar", "find the nearest patients under the learned metric")
    similar.add_argument(
        "patient", nargs="?", metavar="ID", help="a stored patient, as ID or SITE:ID"
    )
    similar.add_argument(
        "--data", type=Path, metavar="FILE", help="or new rows, which need no label"
    )
    similar.add_argument(
        "-k", "--k", type=at_least(1), help="how many patients to find (10; with --by, 200)"
    )
    similar.add_argument(
        "--by", metavar="COLUMN", help="compare their outcomes by a carried column, as a treatment"
    )
    predict = command(
        "predict",
        "give new patients' risks, from similar patients' outcomes",
        "predict_command:predict",
    )
    predict.add_argument(
        "--data", type=Path, required=True, metavar="FILE", help="rows, which need no label"
    )
    for parser in (similar, predict):
        parser.add_argument(
            "--site-name", metavar="NAME", help="the site whose reading rules apply to the rows"
        )
        parser.add_argument(
            "--horizon", type=float, metavar="TIME", help="with a time: give the risk up to then"
        )
        parser.add_argument("--out", type=Path, metavar="FILE", help="also write the result as CSV")
        FormatOptions.add_flags(parser)
    for parser in (
        command(
            "opt-in",
            "let sites answer `predict`, and `similar`, which discloses their matches",
            "opt",
        ),
        command("opt-out", "stop sites from answering `similar` and `predict`", "opt"),
    ):
        parser.add_argument("sites", nargs="*", metavar="SITE")
        _switch(parser, "--all", "every site of the federation")


def _add_limits(parser: argparse.ArgumentParser, wait: int, timeout: int) -> None:
    for flag, default, meaning in (
        ("--wait", wait, f"nodes to come online ({wait})"),
        ("--timeout", timeout, f"their replies ({timeout}; at least 20)"),
    ):
        parser.add_argument(
            flag,
            type=at_least(0),
            default=default,
            metavar="SECONDS",
            help=f"the limit for {meaning}",
        )


def _coordinator(command: _AddCommand) -> None:
    def round_command(name: str, summary: str) -> argparse.ArgumentParser:
        parser = command(name, summary, "hold_round")
        _add_limits(parser, wait=30, timeout=600)
        _switch(
            parser,
            "--leave-out",
            "drop a shard that fails to erase from the model, until it answers",
        )
        return parser

    init = command("init", "fix the settings, and write the hospitals' invitation", json=False)
    init.add_argument(
        "--address", metavar="HOST:PORT", help="where hospitals connect (default: only locally)"
    )
    init.add_argument(
        "--port", type=at_least(1), default=8000, help="the SuperLink's, on loopback (8000)"
    )
    DataOptions.add_flags(init)
    MethodOptions.add_flags(init, shards={"help": "shards, and so nodes, per hospital (1)"})
    admit = command(
        "admit", "let hospitals' nodes connect, also while the SuperLink runs", json=False
    )
    admit.add_argument(
        "keys", type=Path, nargs="+", metavar="FILE", help="a hospital's public-keys.toml"
    )
    _switch(
        admit, "--without-erased", "a returning hospital has left its erased patients out itself"
    )
    start = command("start", "run the SuperLink and its proxy, until Ctrl-C", json=False)
    _switch(start, "--no-proxy", "do not start nginx: you run your own proxy")

    round_command("train", "train the hospitals that were admitted since the last training")
    for parser in (
        round_command("erase", "carry out erasures"),
        round_command("remove", "train without the bad rows that hospitals removed"),
        round_command("add", "train on rows that hospitals added"),
    ):
        parser.add_argument(
            "requests", nargs="+", metavar="SITE/SHARD:TICKET", help="as the hospital printed it"
        )
    withdraw = round_command("withdraw", "remove a hospital's keys and updates")
    withdraw.add_argument("site", metavar="SITE")
    _switch(
        withdraw, "--damaged", "its nodes cannot join the method's rounds, so train from scratch"
    )
    round_command("resume", "check the hospitals' stores, and try all pending requests again")
    round_command("upgrade", "train all shards again under this release's method")

    command("history", "list the requests and the exports, in order")
    cancel = command("cancel", "drop a mistyped ticket, once its node has disowned it", json=False)
    cancel.add_argument("ticket", metavar="TICKET")
    status = command("status", "check the stores; show the model, nodes, requests and receipts")
    _switch(status, "--no-check", "ask no node, and so answer at once")
    export = command("export", "check the stores; write the model, the settings and the ledger")
    add_out_flag(export)
    _switch(export, "--unchecked", "export even if a hospital's store could not be asked")
    for parser in (status, export):
        # This outlasts the SuperLink's minute for a frozen node.
        _add_limits(parser, wait=0, timeout=120)


def _hospital(command: _AddCommand) -> None:
    init = command("init", "store your rows, and make your nodes' keys", json=False)
    init.add_argument(
        "--invitation", type=Path, required=True, metavar="FILE", help="from the coordinator"
    )
    init.add_argument("--name", required=True, metavar="SITE", help="your name in the federation")
    init.add_argument(
        "--shards", type=at_least(1), metavar="K", help="and so nodes (as invited, or 1)"
    )
    _switch(init, "--outside-scale", _OUTSIDE_SCALE)
    init.add_argument(
        "--previous",
        type=Path,
        metavar="DIR",
        help="your earlier folder, whose erased patients stay out",
    )
    add_rows_flags(init)
    command(
        "start",
        "run a SuperNode for each shard, and restart one that stops, until Ctrl-C",
        json=False,
    )
    _patient_commands(command, in_folder=False)
    command("upgrade", "move the store to this release's method", json=False)


if __name__ == "__main__":
    sys.exit(main())
