"""Rewrite the generated part of docs/reference/flags.md from the commands' parsers: python .ci/flags.py."""

import argparse
import importlib
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "reference" / "flags.md"
START = "<!-- From here, written by `python .ci/flags.py`: change the flags' help texts. -->\n"
END = "<!-- End of the generated part. -->\n"
STUDIES = ("ablation", "benchmark", "deployment", "paper", "quality")
"""They regenerate the published figures. The page only names their flags."""


class Flag(NamedTuple):
    """A flag as the page shows it. Two commands share it if all of this is the same."""

    group: str
    name: str
    usage: str
    help: str

    def __str__(self) -> str:
        return f"`{self.usage}` {self.help}"


def parser_of(module: str) -> argparse.ArgumentParser:
    """The parser that a command builds, caught when it is about to parse."""
    with patch.object(
        argparse.ArgumentParser, "parse_args", autospec=True, side_effect=SystemExit
    ) as parse:
        try:
            importlib.import_module(module).main([])
        except SystemExit:
            return parse.call_args.args[0]
    raise ValueError(f"{module} parses no flags.")


def verbs_of(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    """The parsers of its subcommands."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            return action.choices
    return {}


def family(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """The parser and all below it."""
    yield parser
    for verb in verbs_of(parser).values():
        yield from family(verb)


def arguments_of(parser: argparse.ArgumentParser, action: argparse.Action) -> str:
    """Such as "FILE..." or "{a,b}"."""
    text = parser._get_formatter()._format_args(action, action.dest.upper())
    return re.sub(r"\S+ \[(\S+) \.\.\.\]", r"\1...", text).replace(" ...", "...")


def flags_of(parser: argparse.ArgumentParser) -> list[Flag]:
    """Its flags but `--help`."""
    flags = []
    for group in parser._action_groups:
        title = "" if group is parser._optionals else str(group.title)
        for action in group._group_actions:
            names = action.option_strings
            if names and "--help" not in names:
                usage = f"{'/'.join(names)} {arguments_of(parser, action)}".strip()
                flags.append(Flag(title, names[0], usage, (action.help or "").replace("%%", "%")))
    return flags


def as_code(names: list[str]) -> str:
    """The names between backticks, with commas."""
    return ", ".join(f"`{name}`" for name in names)


def flag_lines(
    flags: list[Flag], groups: dict[str, list[Flag]], described: dict[str, Flag], indent: str = ""
) -> tuple[str, list[str]]:
    """The names of the flags that stand above, whole groups as one; and a line for each other flag.

    Args:
        groups: the flags that have sections of their own, by title.
        described: the last description of each other name, which the new lines join.
    """
    names = []
    for title, members in groups.items():
        taken = [f"`{flag.name}`" for flag in members if flag in flags]
        names += [f"*{title}*"] if len(taken) == len(members) else taken
    lines = []
    for flag in flags:
        if described.get(flag.name) == flag:
            names.append(f"`{flag.name}`")
        elif flag not in groups.get(flag.group, ()):
            described[flag.name] = flag
            lines.append(f"{indent}- {flag}")
    return ", ".join(names), lines


def as_namesake(verb: argparse.ArgumentParser, folder: argparse.ArgumentParser) -> str:
    """How a deployment's verb differs from that of `pateraser`, if it only has fewer flags. Otherwise ""."""
    namesake = verbs_of(folder).get(verb.prog.split()[-1], verb)
    own = set(flags_of(verb))
    if namesake is verb or namesake.description != verb.description:
        return ""
    if not own < set(flags_of(namesake)):
        return ""
    lacking = [flag.name for flag in flags_of(namesake) if flag not in own]
    return f"As `{namesake.prog}`, without {as_code(lacking)}."


def command_lines(
    parser: argparse.ArgumentParser,
    groups: dict[str, list[Flag]],
    described: dict[str, Flag],
    folder: argparse.ArgumentParser,
) -> Iterator[str]:
    """A command's section: its own flags and those of all its verbs, and then each verb."""
    verbs = {name: verb for name, verb in verbs_of(parser).items() if not verbs_of(verb)}
    by_verb = list(map(flags_of, verbs.values())) or [[]]
    common = [flag for flag in by_verb[0] if all(flag in flags for flags in by_verb)]
    names, lines = flag_lines(flags_of(parser) + common, groups, described)
    yield f"\n## `{parser.prog.removeprefix('python -m ')}`\n"
    if names:
        yield f"Takes {names}.\n"
    yield from lines

    first_with: dict[tuple[Flag, ...], str] = {}
    for name, verb in verbs.items():
        arguments = [arguments_of(verb, action) for action in verb._get_positional_actions()]
        usage = f"- `{' '.join([name, *arguments])}`"
        if difference := as_namesake(verb, folder):
            yield f"{usage} {difference}"
            continue
        flags = [flag for flag in flags_of(verb) if flag not in common]
        twin = first_with.setdefault(tuple(flags), name)
        if flags and twin != name:
            yield f"{usage} {verb.description} Flags as `{twin}`."
            continue
        names, lines = flag_lines(flags, groups, described, "  ")
        yield f"{usage} {verb.description} {names}".rstrip()
        yield from lines


def generated() -> Iterator[str]:
    """The lines of the generated part: the groups of flags that several commands take, then each command."""
    scripts = [
        path
        for path in (ROOT / "simulations").glob("*.py")
        if "__main__" in path.read_text("utf-8")
    ]
    names = sorted(path.stem for path in scripts if path.stem not in STUDIES)
    commands = [parser_of(f"simulations.{name}") for name in names]
    pateraser = list(family(parser_of("pateraser_fl.cli.main")))
    uses = Counter(flag for parser in pateraser + commands for flag in flags_of(parser))
    groups: dict[str, list[Flag]] = {}
    for flag, count in uses.items():
        if flag.group and count > 1:
            groups.setdefault(flag.group, []).append(flag)

    for title, members in groups.items():
        yield f"\n## {title.capitalize()}\n"
        yield from (f"- {flag}" for flag in members)
    described: dict[str, Flag] = {}
    for parser in [*commands, *filter(verbs_of, pateraser)]:
        yield from command_lines(parser, groups, described, folder=pateraser[0])

    studies = [f"simulations.{name}" for name in STUDIES]
    further = {flag.name for study in studies for flag in flags_of(parser_of(study))}
    further -= {flag.name for flag in uses}
    yield "\n## The studies\n"
    yield f"{as_code(studies)} give [our figures](../results.md)."
    yield f"`--help` explains their flags, which include {as_code(sorted(further))}."


def current_page() -> str:
    """The page as it should be."""
    above, rest = PAGE.read_text("utf-8").split(START)
    _, below = rest.split(END)
    body = re.sub(r"\n{3,}", "\n\n", "\n".join(generated()))
    return f"{above}{START}{body.rstrip()}\n\n{END}{below}"


if __name__ == "__main__":
    PAGE.write_text(current_page(), "utf-8")
