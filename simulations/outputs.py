"""The flags that choose a command's output."""

import argparse
import os
from pathlib import Path

from pateraser_fl.cli.shell import add_json_flag
from pateraser_fl.errors import InputError


def add_output_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--out", type=Path, metavar="DIR", help="write the results to this folder")
    add_json_flag(group)


def check_folder(folder: Path | None) -> None:
    """Refuse, before any work, an `--out` that could not be written."""
    if folder is None:
        return
    existing = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not existing.is_dir():
        raise InputError(f"--out needs a folder, but {existing} is a file; name another.")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise InputError(f"--out cannot write in {existing}; name another folder.")
