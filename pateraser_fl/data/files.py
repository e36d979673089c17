"""A file of any supported kind, told by its content, as a table."""

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from pateraser_fl.data.decoding import OLD_OFFICE, ZIP, read_bytes
from pateraser_fl.data.delimited import read_delimited
from pateraser_fl.data.layout import Expected
from pateraser_fl.data.schema import FileFormat
from pateraser_fl.data.spelling import fold, tidy
from pateraser_fl.data.table import Table, frame_table
from pateraser_fl.data.workbook import read_workbook
from pateraser_fl.errors import InputError


def read_table(path: Path, expected: Expected, form: FileFormat) -> Table:
    content, source = read_bytes(path), str(path)
    if content.startswith(ZIP):
        return read_workbook(content, source, expected, form.sheet)
    if content.startswith(b"PAR1\x15") or (content.startswith(b"PAR1") and content.endswith(b"PAR1")):
        return _read_parquet(content, source)
    if content.startswith(OLD_OFFICE):
        raise InputError(
            f"{source} is an old (.xls) or password-protected workbook; save it as plain .xlsx or CSV."
        )
    return read_delimited(content, source, expected, form)


def _read_parquet(content: bytes, source: str) -> Table:
    try:
        import pyarrow
    except ImportError:
        raise InputError(
            f'{source} is a Parquet file; run pip install ".[parquet]" in the project\'s folder, '
            "or save it as CSV."
        ) from None
    try:
        frame = pd.read_parquet(io.BytesIO(content), dtype_backend="numpy_nullable")
    except (pyarrow.ArrowException, OSError, ValueError):
        raise InputError(f"{source} is a damaged or cut-off Parquet file; copy it again.") from None
    if frame.empty:
        raise InputError(f"{source} has no rows; export it again.")
    return replace(frame_table(frame, source), form="Parquet")


def stem(path: Path) -> str:
    """A file's name without its extension: "bern" for bern.csv.gz."""
    return tidy((Path(path.stem) if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip") else path).stem)


def site_names(paths: Sequence[Path]) -> list[str]:
    """A site for each file: its stem, or its folder where the stems are alike."""
    for names in ([stem(path) for path in paths], [tidy(path.absolute().parent.name) for path in paths]):
        if len(set(map(fold, names)) - {""}) == len(paths):
            return names
    raise InputError("Each file is a site named after it, but two files have the same name; rename one.")
