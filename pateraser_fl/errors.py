"""The errors that a user can act on. A command prints one as a sentence and exits with status 2."""

import traceback
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path


class PatEraserError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(PatEraserError, ValueError):
    """A file, option or patient id is wrong. The message names the cause and what to do."""


class UnsupportedError(InputError):
    """The method cannot handle the event that the message names."""


class TrainingError(PatEraserError, ValueError):
    """The rows or replies at hand give no model."""


class StorageError(PatEraserError):
    """A store is damaged, locked, full or from a newer release."""


def place_of(error: BaseException) -> str:
    """An exception's type, file and line, without its text, which may quote a row."""
    place = traceback.extract_tb(error.__traceback__)[-1]
    return f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A hint for a misspelt name: the closest choice, or else the first few choices."""
    known = {choice.casefold(): choice for choice in choices}
    close = get_close_matches(word.casefold(), known, n=1)
    if close:
        return f"did you mean {known[close[0]]!r}?"
    if not known:
        return "there are none to choose from."
    names = list(known.values())
    more = f" and {len(names) - 15} more" if len(names) > 15 else ""
    return f"choose from {', '.join(names[:15])}{more}."
