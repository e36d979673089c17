"""The flags that choose the settings."""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from pateraser_fl.cli.shell import at_least
from pateraser_fl.data.schema import Schema
from pateraser_fl.methods import CATALOGUE, load_method, method_name, method_options
from pateraser_fl.settings import Settings
from pateraser_fl.settings_file import load_settings


def add_settings_flags(parser: argparse.ArgumentParser, *, method: bool = True) -> None:
    """Add the flags; a command that takes several methods leaves `--method` and `--set` out."""
    group = parser.add_argument_group("settings")
    group.add_argument("--shared-ids", action="store_true", help="one id at two sites is one patient")
    group.add_argument(
        "--shards",
        type=at_least(1),
        metavar="K",
        help="shards per site (default: 1 to 20, by the site's size)",
    )
    if method:
        group.add_argument(
            "--method", metavar="NAME", help=f"{', '.join(CATALOGUE)}, or module:Class (default: exact)"
        )
        group.add_argument(
            "--set",
            type=key_value,
            action="append",
            default=[],
            metavar="KEY=VALUE",
            help="a setting of the method; repeat it for more",
        )
    for name, meaning in (("epsilon", "E"), ("delta", "D")):
        group.add_argument(f"--{name}", metavar=meaning, help=f"method private: a patient's lifetime {name}")
    group.add_argument("--releases", metavar="R", help="method private: the updates a shard may send (100)")
    group.add_argument("--seed", type=at_least(0), metavar="N", help="the key of every random choice (0)")
    group.add_argument(
        "--settings", type=Path, metavar="FILE", help="a saved settings.toml; other flags override it"
    )


def saved_settings(args: argparse.Namespace) -> Settings | None:
    return None if args.settings is None else load_settings(args.settings)


def privacy_options(args: argparse.Namespace) -> dict[str, Any]:
    """The settings of method `private` that have flags of their own."""
    return {name: value for name in ("epsilon", "delta", "releases") if (value := getattr(args, name))}


def choose_settings(
    args: argparse.Namespace, schema: Schema, saved: Settings | None, **defaults: Any
) -> Settings:
    """The saved settings, or else the defaults, changed by the flags that were given."""
    settings = Settings(schema, **defaults) if saved is None else replace(saved, schema=schema)
    changes: dict[str, Any] = {}
    if hasattr(args, "method"):
        current = method_name(settings.method)
        kept = method_options(settings.method) if args.method in (None, current) else {}
        changes["method"] = load_method(args.method or current, kept | dict(args.set) | privacy_options(args))
    if args.shards is not None:
        changes |= {"shards": {}, "shards_per_site": args.shards}
    if args.seed is not None:
        changes["seed"] = args.seed
    if args.shared_ids:
        changes["shared_ids"] = True
    return replace(settings, **changes)


def key_value(text: str) -> tuple[str, str]:
    """An option type: `KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise argparse.ArgumentTypeError(f"must be KEY=VALUE, got {text!r}")
    return key.strip(), value.strip()
