"""What every command does alike: parsing, errors, exit status and output."""

import argparse
import csv
import io
import json
import os
import shlex
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from functools import partial
from typing import Any, NoReturn

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress
from rich.table import Table

from pateraser_fl.errors import InputError, PatEraserError
from pateraser_fl.findings import Answer, Finding, StopError

BAD_INPUT = 2
_CONTROL = {code: f"\\x{code:02x}" for code in (*range(10), *range(11, 32), *range(127, 160))}


class Parser(argparse.ArgumentParser):
    """A wrong option is one sentence, like any other bad input."""

    _intermixing = False

    def __init__(self, *args: Any, **options: Any) -> None:
        options.setdefault("allow_abbrev", False)
        super().__init__(*args, **options)

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        """Options may stand between a command's folder and its ids, which argparse alone refuses."""
        if (
            self._subparsers
            or self._intermixing
            or "--" in (args or ())
            or not self._get_positional_actions()
        ):
            return super().parse_known_args(args, namespace)
        self._intermixing = True  # older Pythons call this method again
        try:
            return self.parse_known_intermixed_args(args, namespace)
        finally:
            self._intermixing = False

    def error(self, message: str) -> NoReturn:
        """Raise an `InputError` instead of exiting."""
        raise InputError(f"{message[0].upper()}{message[1:]}; see `{self.prog} --help`.")


def run_command(
    parser: Parser,
    command: Callable[[argparse.Namespace], int],
    argv: Sequence[str] | None,
) -> int:
    """Parse, call and return the exit status. An error that the user can correct gives no traceback."""
    # Windows redirects in a code page that lacks "−" and most names.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and stream.encoding.lower() != "utf-8":
            stream.reconfigure(
                encoding=None if stream.isatty() else "utf-8", errors="backslashreplace"
            )
    try:
        return command(parser.parse_args(argv))
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except StopError as error:
        message = _with_command(error, parser.prog, sys.argv[1:] if argv is None else argv)
    except (PatEraserError, OSError) as error:
        message = str(error)
    except MemoryError:
        message = "Out of memory; use fewer shards, columns or rows."
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        return 130
    print(f"error: {printable(message)}", file=sys.stderr)
    return BAD_INPUT


def flag_name(name: str) -> str:
    """The flag of an option: `--erase-random` for `erase_random`."""
    return f"--{name.replace('_', '-')}"


def as_flag(answer: Answer) -> str:
    """An answer as it is typed in a shell."""
    flag = flag_name(answer.option)
    value = answer.value
    if isinstance(value, bool):
        return flag
    if isinstance(value, tuple):
        line = io.StringIO()
        csv.writer(line, lineterminator="").writerow(value)
        value = line.getvalue()
    text = str(value)
    return f"{flag}{'=' if text.startswith('-') else ' '}{shlex.quote(text)}"


def _with_command(error: StopError, prog: str, words: Sequence[str]) -> str:
    """The stops, and the command that takes the first answer to each, if each has one."""
    text = error.explained(as_flag)
    if not all(finding.answers for finding in error.stops):
        return text
    flags = dict.fromkeys(as_flag(finding.answers[0]) for finding in error.stops)
    typed = [shlex.quote(str(word)) for word in words]
    end = typed.index("--") if "--" in typed else len(typed)
    command = " ".join([prog, *typed[:end], *flags, *typed[end:]])
    return f"{text}\nNothing was changed. If the first answer to each is right, run:\n  {command}"


def at_least(lowest: int) -> Callable[[str], int]:
    """An option type: a whole number from `lowest` up."""

    def convert(text: str) -> int:
        with suppress(ValueError):
            if int(text) >= lowest:
                return int(text)
        raise argparse.ArgumentTypeError(f"must be a whole number from {lowest} up, got {text!r}")

    return convert


def comma_list(text: str) -> list[str]:
    """An option type: `A,B`."""
    items = [item.strip() for item in text.split(",") if item.strip()]
    if not items:
        raise argparse.ArgumentTypeError("the list is empty")
    return items


def printable(value: object) -> str:
    """Text with its control characters spelt out, so that a name from a file cannot steer the terminal."""
    return str(value).translate(_CONTROL)


class _PlainConsole(Console):
    def render_str(self, text: str, **options: Any) -> Any:
        return super().render_str(printable(text), **options)


def console(*, stderr: bool = False) -> Console:
    """A console that prints strings as they are: no markup, emoji codes or control characters."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else 110
    return _PlainConsole(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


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


def say(line: str) -> None:
    """Print at once, since the output of a command that keeps running often goes to a log."""
    print(printable(line), flush=True)


def warn(messages: Iterable[str | Finding]) -> None:
    """Print each on standard error: a finding under its kind, and a text as a warning."""
    for message in messages:
        kind = message.kind if isinstance(message, Finding) else "warning"
        print(f"{kind}: {printable(message)}", file=sys.stderr)


def json_text(value: Any) -> str:
    """Indented JSON with a last line end. NaN is refused, since it is no JSON."""
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def stdout_kept_clean() -> redirect_stdout[Any]:
    """Send what a method prints to standard error, so that standard output holds only the result."""
    return redirect_stdout(sys.stderr)


@contextmanager
def progress(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """A bar on standard error, if that is a terminal. Yields a function that advances it by a count."""
    with Progress(
        console=console(stderr=True), transient=True, disable=not sys.stderr.isatty()
    ) as bar:
        yield partial(bar.advance, bar.add_task(escape(printable(description)), total=total))
