"""From a path to bytes, and from bytes to text."""

import bz2
import codecs
import gzip
import io
import lzma
import re
import struct
import zipfile
import zlib
from pathlib import Path
from typing import IO

from pateraser_fl.errors import InputError

MAX_BYTES = 2 << 30
"""The size of one file, unpacked."""

_PACKED = {b"\x1f\x8b": gzip.open, b"BZh91AY&SY": bz2.open, b"\xfd7zXZ\0": lzma.open}
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_STRAY_BYTES = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
# Western text has accents one or two at a time, and no symbols inside words. Other code pages have both.
_NOT_WESTERN = re.compile(r"[^\x00-\x7f]{4}|\ufffd|[A-Za-z][†‡ˆ‰‹›˜¢£¤¥¦§¨¬¯³¸¹¼½¾¿ƒ‚„Ÿ][a-z]")
WESTERN = "Windows-1252"
ZIP = b"PK\x03\x04"
OLD_OFFICE = b"\xd0\xcf\x11\xe0"


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is compressed. The file is opened once, so a pipe works."""
    try:
        with path.open("rb") as file:
            content = _bounded(file, path)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}; check the path.") from None
    except OSError as error:
        if path.is_dir():
            raise InputError(f"{path} is a folder; name the files in it, as in {path / '*.csv'}.") from None
        raise InputError(f"{path} cannot be read ({error.strerror}); check the file.") from None
    if content.startswith(ZIP):
        content = _lone_member(content, path)
    for magic, unpack in _PACKED.items():
        if content.startswith(magic):
            try:
                with unpack(io.BytesIO(content)) as packed:  # type: ignore[operator]
                    return _bounded(packed, path)
            except (OSError, EOFError, zlib.error, lzma.LZMAError):
                raise InputError(f"{path} is a damaged or cut-off archive; copy it again.") from None
    return content


def _lone_member(content: bytes, path: Path) -> bytes:
    """The one file in a ZIP archive. Any other archive, such as a workbook, is returned as it is."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            names = [
                name for name in archive.namelist() if not name.startswith("__MACOSX") and name[-1:] != "/"
            ]
            if len(names) != 1:
                return content
            with archive.open(names[0]) as member:
                return _bounded(member, path)
    except (zipfile.BadZipFile, OSError, EOFError, RuntimeError, zlib.error, struct.error):
        raise InputError(f"{path} is a damaged, cut-off or locked archive; copy it again.") from None


def _bounded(file: IO[bytes], path: Path) -> bytes:
    content = io.BytesIO()
    while block := file.read(1 << 22):
        content.write(block)
        if content.tell() > MAX_BYTES:
            raise InputError(f"{path} holds more than {MAX_BYTES >> 30} GiB; export fewer columns or rows.")
    return content.getvalue()


def decode(content: bytes, source: str, encoding: str | None = None) -> tuple[str, str]:
    """The text, and the name of its encoding. `encoding` is for what is not Unicode."""
    text, name = _decode(content, source, encoding)
    if len(re.findall(r"[\x01-\x08\x0e-\x19]", text[:4096])) > 8:
        raise InputError(f"{source} is not a table in text; save it as CSV, Excel (.xlsx) or Parquet.")
    return text.replace("\0", "").replace("\ufeff", "").rstrip("\x1a"), name


def _decode(content: bytes, source: str, encoding: str | None) -> tuple[str, str]:
    wide = next((name for mark, name in _MARKS if content.startswith(mark)), None)
    even, odd = content[:2000:2].count(0), content[1:2000:2].count(0)
    if wide is None and max(even, odd) > 4 * min(even, odd) + min(len(content), 2000) // 8:
        wide = "utf-16-be" if even > odd else "utf-16-le"
    for name in (wide,) if wide else ("utf-8", encoding):
        try:
            if name:
                return content.decode(name), name.upper()
        except LookupError:
            raise InputError(f"{name!r} is no known encoding; use a name such as cp1250.") from None
        except UnicodeError:
            if name != "utf-8":
                raise InputError(
                    f"{source} is not valid {name}; save it again as UTF-8, or name another --encoding."
                ) from None
    # Byte by byte, so that a UTF-8 file with a few lines pasted from Windows keeps both kinds of accent.
    text = content.decode("utf-8", "surrogateescape").translate(_STRAY_BYTES).removeprefix("\ufeff")
    if (odd_text := _NOT_WESTERN.search(text)) and not re.search(r"[\x01-\x08]", text[:4096]):
        line = len(text[: odd_text.end()].splitlines())
        raise InputError(
            f"{source}, line {line}, is neither UTF-8 nor {WESTERN}; name its encoding with --encoding "
            "(such as cp1250, cp1251, mac-roman, gbk or shift-jis), or save it as UTF-8."
        )
    return text, WESTERN
