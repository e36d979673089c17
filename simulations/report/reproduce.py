"""The section that says how to get the same result again, without naming a patient."""

import platform
import shlex
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from importlib.metadata import PackageNotFoundError, version
from os import PathLike
from typing import Any

import pandas as pd

from pateraser_fl import Method, Settings
from pateraser_fl.methods.registry import method_name, method_options
from simulations.report.document import Block, Code, Section, Table, Verdict

_ID_FILE = "erased-ids.txt"
# The name of a file of ids, or of the folder for one request, may itself be a patient's id.
# A narrow condition gives an erased patient's values away.
_STAND_INS = {
    "--erase": ("--erase-file", _ID_FILE),
    "--erase-file": ("--erase-file", _ID_FILE),
    "--erase-where": ("--erase-where", "CONDITION"),
    "--out": ("--out", "rerun"),
}


def reproducing_command(prog: str, argv: Sequence[str] | None) -> str:
    """The command line (None for this process's), with stand-ins for whatever may identify a patient."""
    words: list[str] = []
    given = iter(sys.argv[1:] if argv is None else argv)
    for word in given:
        flag, equals, _ = word.partition("=")
        if flag not in _STAND_INS:
            words.append(word)
            continue
        if not equals:
            next(given, None)
        if _STAND_INS[flag][0] not in words:
            words += _STAND_INS[flag]
    return f"{prog} {shlex.join(words)}".rstrip()


def reproducing_call(function: str, keywords: Mapping[str, Any]) -> str:
    """The call as text, with stand-ins for a DataFrame and for whatever may name a patient."""
    shown = {}
    for name, value in keywords.items():
        if value is None or name == "out":
            continue
        if name in ("erase", "erase_file"):
            shown["erase_file"] = repr("erased-ids.txt")
        elif name == "erase_where":
            shown[name] = repr("CONDITION")
        elif isinstance(value, pd.DataFrame):
            shown[name] = "frame"
        else:
            shown[name] = repr(str(value) if isinstance(value, PathLike) else value)
    return f"simulations.experiment.{function}({', '.join(map('='.join, shown.items()))})"


def settings_rows(settings: Settings) -> list[tuple[str, str]]:
    """The settings as names and values."""
    counts = sorted(set(settings.shards.values())) or [0]
    schema = settings.schema
    columns = ", ".join(column.name for column in schema.columns)
    among = "training patients" if settings.validation else "patients"
    return [
        ("Method", method_text(settings.method)),
        ("Label", f"{schema.label} ({', '.join(schema.classes)})"),
        ("Columns", f"images of shape {schema.shape}" if schema.shape else columns),
        ("Seed", str(settings.seed)),
        ("Shards per site", f"{counts[0]}" if len(counts) == 1 else f"{counts[0]} to {counts[-1]}"),
        ("Held out", f"{settings.test_share:.0%} of the {among}"),
        ("One id at two sites", "one patient" if settings.shared_ids else "two patients"),
    ]


def method_text(method: Method) -> str:
    """The method's name, and its settings."""
    options = [f"{key}={value}" for key, value in method_options(method).items()]
    return ", ".join([method_name(method), *options])


def reproduce_section(command: str, rows: Sequence[tuple[str, str]]) -> Section:
    """The command from `reproducing_command`, and a table of settings with the versions."""
    blocks: list[Block] = [Code(command)]
    if _ID_FILE in command:
        blocks.append(
            f"This page names no patient: put the erased ids in {_ID_FILE}, one a line, in order."
        )
    table = Table(("Setting", "Value"), [*rows, ("Versions", versions())], text_columns=2)
    return Section("Reproduce this", [*blocks, table], detail=True)


def repeated_verdict(
    verdict: Verdict, differences: Sequence[str], earlier_versions: str
) -> Verdict:
    """The verdict, with whether a repeated experiment gave the models of its file."""
    if not differences:
        same = "Every model has the digest that the experiment file holds."
        return replace(verdict, details=[*verdict.details, same])
    other = (
        f"The models of {', '.join(differences)} differ from the experiment file's. The requests, the code "
        f"or the machine is another: it ran with {earlier_versions}, and this with {versions()}."
    )
    return replace(verdict, details=[*verdict.details, other], tone="bad")


def versions() -> str:
    """Those of the packages that decide a model's bits, and of Python."""
    found = []
    for package in ("pateraser-fl", "flwr", "numpy"):
        with suppress(PackageNotFoundError):  # a checkout that is run without being installed
            found.append(f"{package} {version(package)}")
    return ", ".join([*found, f"Python {platform.python_version()} on {platform.machine()}"])
