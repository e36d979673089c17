"""What a user says about how a file is written."""

import codecs
from dataclasses import dataclass

from pateraser_fl.errors import InputError
from pateraser_fl.validation import Name


@dataclass(frozen=True)
class FileFormat:
    """How a file is written, where its content may not show it. None or () leaves it to detection.

    Attributes:
        header: the column names of a file that has no header line.
        separator: the character between cells.
        decimal: "." or ",", for numbers such as 1,234 that could be read either way.
        encoding: of text files that are not UTF-8 and have no byte-order mark.
        sheet: of a workbook that has several.
        skip_rows: the lines or rows above the header, or above the data if `header` is given.
    """

    header: tuple[Name, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    skip_rows: int | None = None

    def __post_init__(self) -> None:
        skipped = self.skip_rows or 0
        if not isinstance(skipped, int) or skipped < 0:
            raise InputError(f"The number of rows to skip is {skipped!r}; give 0 or more.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'The decimal mark is {self.decimal!r}; give "." or ",".')
        separator = self.separator
        if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
            raise InputError(
                f"The separator is {separator!r}; give one character, or the word tab."
            )
        if self.encoding:
            codec_name(self.encoding)


def codec_name(encoding: str) -> str:
    """Python's name for an encoding. An unknown one raises an `InputError`."""
    try:
        return codecs.lookup(encoding).name
    except LookupError:
        raise InputError(f"{encoding!r} is no known encoding; use a name such as cp1250.") from None
