"""Normalising names and values so that different spellings compare equal, and quoting them in messages."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

_INVISIBLE = dict.fromkeys(map(ord, "\ufeff\u200b\u200e\u200f\u2060"))
# Not 1.000 or 1,000, which may be a thousand.
_WHOLE = re.compile(r"(-?[0-9]+)[.,](?:00?|0{4,})")
_GUARDED = re.compile(r'="([^"]*)"')
_SAS_ZERO = re.compile(r"5[.,](39[0-9]*|40*)[eE]-0?79")
"""What pandas makes of a zero in a SAS transport file: 5.397605e-79."""


def tidy(text: str) -> str:
    """`text` with composed accents, single inner spaces, and no outer or invisible ones."""
    if not text.isascii():
        text = unicodedata.normalize("NFC", text.translate(_INVISIBLE))
    return " ".join(text.split())


def unguarded(text: str) -> str:
    """007 for ="007", which exports write so that a spreadsheet keeps the zeros."""
    guarded = _GUARDED.fullmatch(text)
    return guarded[1] if guarded else text


def plain(text: str) -> str:
    """`tidy`, and a whole number without its decimals: "1.0" is "1"."""
    text = tidy(text)
    if _SAS_ZERO.fullmatch(text):
        return "0"
    whole = _WHOLE.fullmatch(text)
    return whole[1] if whole else text


def lower(text: str) -> str:
    """`plain`, without letter case."""
    return plain(text).casefold()


def fold(text: str) -> str:
    """What names are compared by: `lower`, with full-width letters as ordinary ones and "_" as a space."""
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text)
    return lower(text).replace("_", " ")


def folded(names: Iterable[str | None]) -> set[str]:
    """The `fold` of each name that is not None."""
    return {fold(name) for name in names if name is not None}


def value_key(text: str) -> str:
    """What categories and classes are compared by: `fold`, without a full stop after a word."""
    key = fold(text)
    if key[-2:-1].isalpha():
        return key.removesuffix(".")
    return key


def by_name(text: str) -> tuple[int, str]:
    """The order of categories and classes: whole numbers by size, then words by the alphabet."""
    key = value_key(text)
    if key.isascii() and key.isdigit():
        return len(key), key
    return 1 << 30, key


def shown(text: str, width: int = 40) -> str:
    """`text` in quotes for a message, cut to `width` characters."""
    return repr(text if len(text) <= width else text[: width - 1] + "…")


def listed(names: Sequence[str], most: int = 6) -> str:
    """The first few `names` for a message."""
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(shown, names[:most])) + more
