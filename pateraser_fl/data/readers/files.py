"""Reading a file of any supported format, which is recognised by its first bytes.

A format is one function. If its library gives a DataFrame, it ends in `frame_table`; if it gives rows
of cells, among which the header has to be found, it ends in `build_table`.
"""

import io
import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from pateraser_fl.data.options import ReadOptions
from pateraser_fl.data.readers.delimited import read_delimited
from pateraser_fl.data.readers.layout import Expected
from pateraser_fl.data.readers.statistical import program_of, read_statistical
from pateraser_fl.data.readers.text import OLD_OFFICE, ZIP, read_bytes, require_within_limit
from pateraser_fl.data.readers.workbook import read_workbook
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import folded, tidy
from pateraser_fl.data.table import RawTable, frame_table
from pateraser_fl.errors import InputError


def read_table(path: Path, schema: Schema, options: ReadOptions) -> RawTable:
    """The table in a file, which may be compressed.

    Its header, separator, sheet and value labels are recognised by what the schema and the options name.
    """
    form = options.file_format(schema.file)
    names = [*schema.names, *options.features, *options.drop, *form.header]
    for rules in schema.sites.values():
        names += rules.rename
    expected = Expected(folded(names), form)

    content = read_bytes(path)
    source = str(path)
    program = program_of(content)
    if content.startswith((ZIP, OLD_OFFICE)):
        _require_extra(f"{source} is a workbook", "excel", "python_calamine", "openpyxl")
        return read_workbook(content, source, expected)
    if re.match(rb"PAR1(\x15|(?s:.*)PAR1\Z)", content):
        table = _read_parquet(content, source)
    elif program:
        _require_extra(f"{source} is a {program} file", "stats", "pyreadstat")
        table = read_statistical(content, source, program, schema, form.encoding)
    else:
        return read_delimited(content, source, expected)
    if not len(table):
        raise InputError(f"{source} has no rows; export it again.")
    return table


def _require_extra(what: str, extra: str, *modules: str) -> None:
    if not all(map(find_spec, modules)):
        raise InputError(
            f'{what}; run pip install ".[{extra}]" in the project\'s folder, or save it as CSV.'
        )


def _read_parquet(content: bytes, source: str) -> RawTable:
    _require_extra(f"{source} is a Parquet file", "parquet", "pyarrow")
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(content))
        about = file.metadata
        groups = map(about.row_group, range(about.num_row_groups))
        stored = sum(group.total_byte_size for group in groups)
        require_within_limit(max(stored, 8 * about.num_rows * about.num_columns), source)
        table = file.read()
        # pandas' own notes in the file may name types of packages that are not installed.
        frame = table.to_pandas(ignore_metadata=True, integer_object_nulls=True)
    except (InputError, MemoryError):
        raise
    except (pyarrow.ArrowException, OSError, ValueError):
        raise InputError(f"{source} is a damaged or cut-off Parquet file; copy it again.") from None
    for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
        if (
            isinstance(index, dict)
            and index["name"] is not None
            and index["name"] not in frame.columns
        ):
            # Kept only there.
            frame[index["name"]] = range(index["start"], index["stop"], index["step"])
    return replace(frame_table(frame, source), form="Parquet")


def stem(path: Path) -> str:
    """A file's name without its extension: "bern" for bern.csv.gz."""
    if path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip"):
        path = Path(path.stem)
    return tidy(path.stem)


def site_names(paths: Sequence[Path]) -> list[str]:
    """A site for each file: its stem, or its folder where the stems are alike."""
    stems = list(map(stem, paths))
    folders = [tidy(path.absolute().parent.name) for path in paths]
    for names in (stems, folders):
        if len(folded(names) - {""}) == len(paths):
            return names
    raise InputError(
        "Each file is a site named after it, but two files have the same name; rename one."
    )
