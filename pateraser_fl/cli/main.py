"""Keep a federation in a folder: train it, erase patients from it, and search it for similar patients."""

import csv
import pkgutil
import sys
from argparse import ArgumentParser
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

from pateraser_fl.cli.data_flags import DataOptions, FormatOptions
from pateraser_fl.cli.settings_flags import MethodOptions
from pateraser_fl.cli.shell import Parser, at_least, run_command
from pateraser_fl.storage.files import WAIT

_Flags: TypeAlias = Mapping[str, str]
"""The help of each argument, by its name and the placeholder of its value. See `_add_flags`."""
_AddCommand: TypeAlias = Callable[..., ArgumentParser]

_TYPES: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(("FILE", "DIR", "PATH"), Path),
    **dict.fromkeys(("K", "PORT"), at_least(1)),
    **dict.fromkeys(("T", "TIME"), float),
    "SECONDS": at_least(0),
}
_COUNTS = {"[]": "?", "[...]": "*", "...": "+"}

_NO_FLAGS: _Flags = {}
_ACCEPT = {"--accept SITE,SITE": "their rows are right, though the site checks flag them"}
_NEW_ROWS = {"--data FILE...": "the new rows"}
_OUT = {"--out PATH": "a folder, or FILE.npz for the model alone"}
_OUTSIDE_SCALE = {
    "--outside-scale": "store a joining site's rows even if they lie far outside the federation's scale"
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run `pateraser` with those arguments, by default the process's. Returns the exit status."""
    # A command's module is imported late, so that `--help` is quick.
    return run_command(build_parser(), lambda args: pkgutil.resolve_name(args.run)(args) or 0, argv)


def build_parser() -> Parser:
    """Every command of `pateraser`, with its flags."""
    parser = Parser(prog="pateraser", description=__doc__)
    parser.add_argument(
        "--version", action="version", version=f"PatEraser-FL {version('pateraser-fl')}"
    )
    commands = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, dest="command"
    )
    _folder(partial(_add_command, commands, "folder", wait=True))
    _search(partial(_add_command, commands, "search", wait=True))
    for group, purpose, add_members in (
        ("coordinator", "coordinate hospitals on other machines", _coordinator),
        ("hospital", "take part in a federation with your own rows", _hospital),
    ):
        own = commands.add_parser(group, help=purpose, description=purpose)
        members = own.add_subparsers(required=True, metavar="COMMAND", dest="command")
        add_members(partial(_add_command, members, group))
    return parser


def _add_command(
    commands: Any,
    group: str,
    name: str,
    summary: str,
    flags: _Flags = _NO_FLAGS,
    required: _Flags = _NO_FLAGS,
    run: str = "",
    json: bool = True,
    wait: bool = False,
) -> Any:
    """A command on a folder, with or without the flags `--json` and `--wait`.

    It calls the function of its name in GROUP_commands, or the one that `run` names there or as MODULE:NAME.
    """
    parser = commands.add_parser(
        name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
    )
    if ":" not in run:
        run = f"{group}_commands:{run or name}"
    parser.set_defaults(run=f"pateraser_fl.cli.{run}")
    _add_flags(parser, {"folder DIR": "the folder that holds the stored state"})
    if json:
        _add_flags(parser, {"--json": "print one JSON object, and nothing else"})
    if wait:
        meaning = f"how long to queue behind another command ({WAIT:g}); 0 refuses at once"
        _add_flags(parser, {"--wait SECONDS": meaning}, default=WAIT)
    _add_flags(parser, required, required=True)
    _add_flags(parser, flags)
    return parser


def _add_flags(parser: Any, flags: _Flags, **more: Any) -> None:
    """Add arguments that are written much as `--help` shows them: "--json", "--out FILE", "ids [ID...]".

    The placeholder gives the value's type. Of choices, as in "--how a|b", the first is the default.
    """
    for usage, meaning in flags.items():
        names, _, value = usage.partition(" ")
        placeholder = value.strip("[.]")
        options: dict[str, Any] = {
            "metavar": placeholder,
            "type": _TYPES.get(placeholder),
            "nargs": _COUNTS.get(value.replace(placeholder, "")),
        }
        if not value:
            options = {"action": "store_true"}
        elif "|" in value:
            options = {"choices": value.split("|"), "default": value.split("|")[0]}
        elif value == "SITE,SITE":
            options.update(type=lambda text: next(csv.reader([text])), action="extend", default=[])
        elif options["nargs"] == "+":
            options.update(action="extend")
        parser.add_argument(*names.split("/"), help=meaning, **options, **more)


def _patient_commands(
    command: _AddCommand, ways: _Flags = _NO_FLAGS, answers: _Flags = _NO_FLAGS
) -> None:
    """The four that a folder and a hospital share, with further `ways` to erase and `answers` to `add`."""
    named = {
        "--ids-file FILE": "further ids, one a line",
        "--encoding NAME": "of that file, if it is not Unicode",
        "--row-numbers": "where set-up had no --id: numbers mean the table's rows",
    }
    erase = command(
        "erase",
        "erase patients, retraining only their shards",
        {
            "ids [ID...]": "SITE:ID where a bare id is ambiguous; if one is wrong, nothing is filed",
            **named,
            "--respelled stop|same|different": "if an earlier release stored another id that is the "
            "same but for case or zeros: stop (default), same, or different",
        },
        run="PATIENTS.change",
    )
    _add_flags(
        erase.add_mutually_exclusive_group(),
        {
            "--dry-run": "show the shards, and change nothing",
            "--absent": "they have no stored rows, perhaps for lack of a label: keep later ones out",
            **ways,
        },
    )
    command(
        "remove",
        "take out bad rows, which may be added again",
        {
            "ids [ID...]": "a patient whose rows are bad",
            **named,
            "--ticket TICKET": "or the rows that the `add` with this ticket brought",
        },
        run="PATIENTS.change",
    )
    add = command(
        "add",
        "add rows; it stops if one could be lost or come back",
        {
            **_ACCEPT,
            "--new-patients": "patients who look like stored ones under other ids are new",
            "--readmit": "take back erased patients: all, or those named",
            "ids [ID...]": "after --readmit: only this patient",
            "--ids-file FILE": "further ids to readmit, one a line",
            "--respelled stop|same|different": "if an id is a known one but for case or zeros: stop "
            "(default), same, or different",
            "--dry-run": "say what would change, and change nothing",
            **answers,
        },
        _NEW_ROWS,
        run="PATIENTS.change",
    )
    _add_flags(
        add.add_mutually_exclusive_group(),
        {
            "--append": "a known patient's new rows join their stored ones",
            "--replace": "a known patient's new rows take the place of their stored ones",
        },
    )
    FormatOptions.add_flags(add)
    command(
        "status",
        "show what is stored and what is pending",
        {
            "patient [ID]": "say only whether they are stored or erased, with the ticket and the date"
        },
        run="PATIENTS.status",
    )


def _folder(command: _AddCommand) -> None:
    init = command(
        "init",
        "set up a federation in a new folder and train on all rows",
        {"--opt-in": "opt every site in to `similar` and `predict`", **_ACCEPT},
    )
    DataOptions.add_flags(init, data={"required": True})
    MethodOptions.add_flags(init)
    _patient_commands(
        command,
        {"--defer": "only file the request; `resume` completes it"},
        {
            "--site-name NAME": "the site of all these rows",
            "--new-site": "let sites join that the federation lacks",
            "--rejoin SITE,SITE": "enrol these sites again, which have withdrawn",
            "--skip-site SITE,SITE": "leave out, from now on, the rows of these, which have withdrawn",
            "--erased-elsewhere stop|skip|store": "if a new id was erased at another site: stop "
            "(default), skip, or store",
            **_OUTSIDE_SCALE,
            "--settings FILE": "read the rows under this file's site rules",
        },
    )
    command(
        "withdraw",
        "remove a site with its rows and updates",
        {"site SITE": "its name", "--damaged": "give up a site whose records are damaged"},
    )
    command("resume", "complete every pending request in one round")
    command("upgrade", "retrain the stored rows under this release's method")
    command(
        "verify",
        "check the ledger, and retrain every shard to compare",
        {"--tolerance T": "the relative difference allowed across machines (1e-6)"},
    )
    command(
        "export",
        "write the model, the settings and the ledger, unless a removal is pending",
        required=_OUT,
    )
    command(
        "history",
        "list the requests and the exports, in order",
        {"patient [ID]": "only theirs, and which exports may hold them"},
    )
    command(
        "certificate",
        "check the folder, and write one page on a request",
        {
            "ticket TICKET": "as `erase`, `remove` or `withdraw` printed it",
            "--reference TEXT": "your own case number: printed, and not stored",
            "--out FILE": "write the page there; as HTML if it ends in .html",
        },
    )


def _search(command: _AddCommand) -> None:
    query = {
        "--site-name NAME": "the site whose reading rules apply to the rows",
        "--horizon TIME": "with a time: give the risk up to then",
        "--out FILE": "also write the result as CSV",
    }
    similar = command(
        "similar",
        "find the nearest patients under the learned metric",
        {
            "patient [ID]": "a stored patient, as ID or SITE:ID",
            "--data FILE": "or new rows, which need no label",
            "-k/--k K": "how many patients to find (10; with --by, 200)",
            "--by COLUMN": "compare their outcomes by a carried column, as a treatment",
            **query,
        },
    )
    predict = command(
        "predict",
        "give new patients' risks, from similar patients' outcomes",
        query,
        {"--data FILE": "rows, which need no label"},
        run="predict_command:predict",
    )
    FormatOptions.add_flags(similar)
    FormatOptions.add_flags(predict)
    sites = {"sites [SITE...]": "by name", "--all": "every site of the federation"}
    command(
        "opt-in",
        "let sites answer `predict`, and `similar`, which discloses their matches",
        sites,
        run="opt",
    )
    command("opt-out", "stop sites from answering `similar` and `predict`", sites, run="opt")


def _coordinator(command: _AddCommand) -> None:
    def add_limits(parser: ArgumentParser, wait: int, timeout: int) -> None:
        limits = {
            "--wait SECONDS": f"the limit for nodes to come online ({wait})",
            "--timeout SECONDS": f"the limit for their replies ({timeout}; at least 20)",
        }
        _add_flags(parser, limits)
        parser.set_defaults(wait=wait, timeout=timeout)

    def round_command(name: str, summary: str, flags: _Flags = _NO_FLAGS) -> None:
        leave_out = "drop a shard that fails to erase from the model, until it answers"
        parser = command(name, summary, {"--leave-out": leave_out, **flags}, run="hold_round")
        add_limits(parser, wait=30, timeout=600)

    init = command(
        "init",
        "fix the settings, and write the hospitals' invitation",
        {
            "--address HOST:PORT": "where hospitals connect (default: only locally)",
            "--port PORT": "the SuperLink's, on loopback (8000)",
        },
        json=False,
    )
    init.set_defaults(port=8000)
    DataOptions.add_flags(init)
    MethodOptions.add_flags(init, shards={"help": "shards, and so nodes, per hospital (1)"})
    command(
        "admit",
        "let hospitals' nodes connect, also while the SuperLink runs",
        {
            "keys FILE...": "a hospital's public-keys.toml",
            "--without-erased": "a returning hospital has left its erased patients out itself",
        },
        json=False,
    )
    command(
        "start",
        "run the SuperLink and its proxy, until Ctrl-C",
        {"--no-proxy": "do not start nginx: you run your own proxy"},
        json=False,
    )

    requests = {"requests SITE/SHARD:TICKET...": "as the hospital printed it"}
    round_command("train", "train the hospitals that were admitted since the last training")
    round_command("erase", "carry out erasures", requests)
    round_command("remove", "train without the bad rows that hospitals removed", requests)
    round_command("add", "train on rows that hospitals added", requests)
    round_command(
        "withdraw",
        "remove a hospital's keys and updates",
        {
            "site SITE": "its name",
            "--damaged": "its nodes cannot join the method's rounds, so train from scratch",
        },
    )
    round_command("resume", "check the hospitals' stores, and try all pending requests again")
    round_command("upgrade", "train all shards again under this release's method")

    command("history", "list the requests and the exports, in order")
    command(
        "cancel",
        "drop a mistyped ticket, once its node has disowned it",
        {"ticket TICKET": "as `status` lists it"},
        json=False,
    )
    status = command(
        "status",
        "check the stores; show the model, nodes, requests and receipts",
        {"--no-check": "ask no node, and so answer at once"},
    )
    export = command(
        "export",
        "check the stores; write the model, the settings and the ledger",
        {"--unchecked": "export even if a hospital's store could not be asked"},
        _OUT,
    )
    for parser in (status, export):
        # This outlasts the SuperLink's minute for a frozen node.
        add_limits(parser, wait=0, timeout=120)


def _hospital(command: _AddCommand) -> None:
    init = command(
        "init",
        "store your rows, and make your nodes' keys",
        {
            "--shards K": "and so nodes (as invited, or 1)",
            **_OUTSIDE_SCALE,
            "--previous DIR": "your earlier folder, whose erased patients stay out",
        },
        {
            "--invitation FILE": "from the coordinator",
            "--name SITE": "your name in the federation",
            **_NEW_ROWS,
        },
        json=False,
    )
    FormatOptions.add_flags(init)
    command(
        "start",
        "run a SuperNode for each shard, and restart one that stops, until Ctrl-C",
        json=False,
    )
    _patient_commands(command)
    command("upgrade", "move the store to this release's method", json=False)


if __name__ == "__main__":
    sys.exit(main())
