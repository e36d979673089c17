"""The user's options for reading a table, and their check against a saved schema."""

from dataclasses import dataclass, fields, replace
from typing import Any

from pateraser_fl.data.file_format import FileFormat
from pateraser_fl.data.schema import Schema
from pateraser_fl.data.spelling import fold, folded
from pateraser_fl.errors import InputError


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Each option is also a flag of the commands. With a saved schema, none is needed.

    Attributes:
        label, id, site: the columns with those roles.
        features: the only columns to use, kept even if they look like ids, dates or the outcome.
        drop: columns not to use.
        columns: the names, for a file without a header.
        missing: further markers of a missing cell, each "VALUE" or "COLUMN=VALUE".
        positive: label values, or comparisons such as ">0", that make the positive class.
        categories: columns whose numbers are codes.
        separator: the character between cells.
        decimal: "." or ",", for numbers such as 1,234 that could be read either way.
        encoding: of text that is neither Unicode nor Windows-1252.
        sheet: of a workbook that has several tables.
        site_name: the site of all the rows, for input without a site column.
        shared_ids: an id is the same patient at every site.
        skip_rows: the lines above the header; with `columns`, above the first patient.
        as_is: columns that are meant as written, which answers the doubts about them.
        row_numbers: patients are known by their row numbers, although a column looks like ids.
        time: the column of times to the event or to censoring. The label then says which it was.
        carry: columns to store with each patient, as text, and to keep out of the distance.

    Example:
        >>> ReadOptions(label="grade", positive=">0", missing=["-999", "chol=0"]).positive
        ('>0',)
    """

    label: str | None = None
    id: str | None = None
    site: str | None = None
    features: tuple[str, ...] = ()
    drop: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    positive: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()
    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    site_name: str | None = None
    shared_ids: bool = False
    skip_rows: int | None = None
    as_is: tuple[str, ...] = ()
    row_numbers: bool = False
    time: str | None = None
    carry: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for option in fields(self):
            if option.default == ():
                object.__setattr__(self, option.name, _as_tuple(getattr(self, option.name)))
        self.file_format(FileFormat())  # checks the separator, decimal mark and encoding
        if self.site_name is not None and not self.site_name.strip():
            raise InputError("The site's name is empty; give a name.")
        if len(folded(self.columns)) < len(self.columns):
            raise InputError("--columns has a name twice; give each column a name of its own.")
        first_role: dict[str, str] = {}
        for role in ("label", "id", "site", "time", "carry", "features", "drop"):
            for name in _as_tuple(getattr(self, role)):
                first = first_role.setdefault(fold(name), role)
                if first != role and not (role == "drop" and first in ("id", "site")):
                    raise InputError(
                        f"Column {name!r} is in both --{first} and --{role}; take it out of one."
                    )

    def file_format(self, saved: FileFormat) -> FileFormat:
        """How this file is written. These options outrank the schema's, since files differ."""
        given = FileFormat(
            self.columns,
            self.separator,
            self.decimal,
            self.encoding,
            self.sheet,
            self.skip_rows,
        )
        changes = {key: value for key, value in vars(given).items() if value or value == 0}
        return replace(saved, **changes)

    def schema_to_read_by(self, saved: Schema | None) -> Schema:
        """The saved schema with these options' answers; or what they declare, before any inference."""
        if saved:
            self._check_against(saved)
        elif not self.label:
            raise InputError("No label column was named; give --label COLUMN, or saved settings.")
        schema = saved or Schema(
            label=str(self.label),
            classes=(),
            columns=(),
            id_column=self.id,
            site_column=self.site,
            positive=self.positive,
            file=self.file_format(FileFormat()),
            time=self.time,
            carried=tuple(dict.fromkeys(self.carry)),
        )
        return replace(
            schema,
            missing=tuple(dict.fromkeys(schema.missing + self.missing)),
            as_is=tuple(dict.fromkeys(schema.as_is + self.as_is)),
            row_numbers=schema.row_numbers or self.row_numbers,
        )

    def _check_against(self, schema: Schema) -> None:
        """Refuse an option that would read the table otherwise than `schema` does."""
        used = folded(column.name for column in schema.columns)
        coded = folded(column.name for column in schema.columns if column.categories)
        agrees = {
            "label": folded([self.label]) <= folded([schema.label]),
            "id": folded([self.id]) <= folded([schema.id_column]),
            "site": folded([self.site]) <= folded([schema.site_column]),
            "time": folded([self.time]) <= folded([schema.time]),
            "carry": folded(self.carry) <= folded(schema.carried),
            # Set-up may have left out a listed column that it could not encode.
            "features": not self.features or folded(self.features) >= used,
            "drop": not folded(self.drop) & (used | folded([schema.time, *schema.carried])),
            "positive": not self.positive or folded(self.positive) == folded(schema.positive),
            "categories": folded(self.categories) & used <= coded,
        }
        for flag, agreed in agrees.items():
            if not agreed:
                raise InputError(
                    f"--{flag} contradicts the saved schema; leave the flag out, or edit the [schema] table."
                )


def _as_tuple(given: Any) -> tuple[str, ...]:
    if given is None:
        return ()
    return (given,) if isinstance(given, str) else tuple(map(str, given))
