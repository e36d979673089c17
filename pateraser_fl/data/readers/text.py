"""From a path to bytes, and from bytes to text."""

import io
import math
import zipfile
from pathlib import Path
from typing import IO, NamedTuple

from pateraser_fl.data.file_format import codec_name
from pateraser_fl.errors import InputError

MAX_BYTES = 2 << 30
"""The size of one file, unpacked. A file is read whole, and its table takes several times as much memory."""
ZIP = b"PK\x03\x04"
OLD_OFFICE = b"\xd0\xcf\x11\xe0"
"""The first bytes of an .xls file, and of an .xlsx file that has a password."""

_WESTERN = "Windows-1252"
_UNICODE = {"utf_8": "UTF-8", "utf_16": "UTF-16", "utf_32": "UTF-32"}
_ADVICE = "save it as CSV in UTF-8, or give --encoding (such as cp1250, cp1251, mac-roman, gbk or shift-jis)"


class Decoded(NamedTuple):
    """Text, the name of its encoding, and whether neither the bytes nor the user vouch for that."""

    text: str
    encoding: str
    assumed: bool


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is compressed. The file is opened once, so a pipe works."""
    from xopen import xopen

    try:
        with path.open("rb") as file:
            content = _read_within_limit(file, path)
    except OSError as error:
        raise InputError(
            f"{path} cannot be read ({error.strerror}); give the path of each file."
        ) from None
    try:
        with xopen(_only_member(content, path), "rb", threads=0) as file:
            return _read_within_limit(file, path)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # each compression library has errors of its own
        raise InputError(
            f"{path} is a damaged, cut-off or locked archive; copy it again."
        ) from error


def decode(
    content: bytes, source: str, encoding: str | None = None, advice: str = _ADVICE
) -> Decoded:
    """The text in Unicode, or else in `encoding`, or else in Windows-1252.

    Unicode comes first because `encoding` may have been saved for an earlier file.

    Args:
        source, advice: what a refusal calls the content, and what it tells the user to do.
    """
    from charset_normalizer import from_bytes

    other = encoding or _WESTERN
    codec = codec_name(other)
    # UTF-16 without a byte-order mark would pass for UTF-8.
    candidates = [codec] if codec.endswith(("-le", "-be")) else [*_UNICODE, codec]
    # With a sample of one byte, the first candidate that decodes everything wins. From a larger sample, the
    # library takes UTF-8 with symbols such as ≥ and µ for Windows-1252.
    match = from_bytes(
        content,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
        cp_isolation=candidates,
        preemptive_behaviour=False,
    ).best()
    if match is None:
        raise InputError(f"{source} is not text in Unicode or {other}; {advice}.")
    text = str(match)
    name = _UNICODE.get(match.encoding, other)
    assumed = "\0" in text or (name == _WESTERN and not encoding)
    # Files that were joined have byte-order marks inside, and DOS ends a file with a mark of its own.
    text = text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a")
    return Decoded(text, name, assumed)


def require_within_limit(size: int, source: Path | str) -> None:
    """Refuse a file that unpacks to that many bytes, if they are too many."""
    if size > MAX_BYTES:
        raise InputError(
            f"{source} holds more than {MAX_BYTES >> 30} GiB unpacked; export fewer columns or rows."
        )


def _only_member(content: bytes, path: Path) -> IO[bytes]:
    """The one file in a ZIP archive. Any other content, such as a workbook, stays as it is."""
    if content.startswith(ZIP):
        archive = zipfile.ZipFile(io.BytesIO(content))
        names = [
            name
            for name in archive.namelist()
            if not name.startswith("__MACOSX") and name[-1:] != "/"
        ]
        require_within_limit(sum(member.file_size for member in archive.infolist()), path)
        if len(names) == 1:
            return archive.open(names[0])
    return io.BytesIO(content)


def _read_within_limit(file: IO[bytes], path: Path) -> bytes:
    content = io.BytesIO()
    while block := file.read(1 << 22):
        content.write(block)
        require_within_limit(content.tell(), path)
    return content.getvalue()
