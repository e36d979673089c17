"""The schema: a table's columns, classes and coarse scale. It is public, and fixed at set-up."""

import codecs
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.learning.scaling import BINARY_SPREAD, Scale
from pateraser_fl.validation import Name

MAX_FEATURES = 2000
"""Encoded columns. Every shard sends matrices of this number squared."""
MAX_CLASSES = 100
"""A label with more values is most likely a measurement or an id."""

Kind: TypeAlias = Literal["number", "binary", "category"]


@dataclass(frozen=True)
class Column:
    """One column of the input.

    Attributes:
        kind: a "number", a "binary" 0 or 1, or a "category".
        categories: each becomes a 0/1 feature. Any other value is "other": 0 in all of them.
        range: public low and high bounds of a number. Never inferred.
        centre: in the scale; a tuple for a category, with the share of each. By default a range's middle.
        spread: of a number in the scale. By default a quarter of its range's width.
    """

    name: str
    kind: Kind = "number"
    categories: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    centre: float | tuple[float, ...] | None = None
    spread: float | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        if self.kind == "category":
            return tuple(f"{self.name}={category}" for category in self.categories)
        return (self.name,)

    @property
    def scale(self) -> list[tuple[float, float]]:
        """The centre and spread of each of its features; NaN where unknown."""
        low, high = self.range or (math.nan, math.nan)
        spread = (self.spread or high / 4 - low / 4) if self.kind == "number" else BINARY_SPREAD
        if isinstance(self.centre, tuple):
            return [(centre, spread) for centre in self.centre]
        centre = low / 2 + high / 2 if self.centre is None else self.centre
        return [(centre, spread)] * len(self.feature_names)


@dataclass(frozen=True)
class SiteRules:
    """How one site's table differs from the schema. All but `rename` are keyed by the schema's names.

    Attributes:
        rename: the site's name for a column -> the schema's.
        missing: column -> further values that mean "missing" at this site.
        recode: column -> {the site's value: the schema's}.
        units: column -> (times, plus); the schema's value is the site's × times + plus.
    """

    rename: Mapping[str, str] = field(default_factory=dict)
    missing: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    recode: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    units: Mapping[str, tuple[float, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class FileFormat:
    """How a file is written, where its content may not show it. None or () leaves it to detection.

    Attributes:
        header: the column names of a file that has no header line.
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
        if self.skip_rows is not None and not (isinstance(self.skip_rows, int) and self.skip_rows >= 0):
            raise InputError(f"The number of rows to skip is {self.skip_rows!r}; give 0 or more.")
        if self.decimal not in (None, ".", ","):
            raise InputError(f'The decimal mark is {self.decimal!r}; give "." or ",".')
        if self.separator is not None and (len(self.separator) != 1 or self.separator in '"\r\n'):
            raise InputError(f"The separator is {self.separator!r}; give one character, or the word tab.")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise InputError(f"{self.encoding!r} is no known encoding; use a name such as cp1250.") from None


@dataclass(frozen=True)
class Schema:
    """The columns, the classes, and the rules that turn a table into them.

    Attributes:
        positive: label values, or comparisons such as ">0", that make the second of two classes.
        missing: further markers of a missing cell: "VALUE" for every feature, or "COLUMN=VALUE".
        sites: rules for the sites whose tables differ.
        not_missing: label values that count although they look like a missing cell, such as "-".
        inferred: whether columns, categories or classes were read off the patients, and so are not public.
        shares: of each class, in the scale.
    """

    label: str
    classes: tuple[str, ...]
    columns: tuple[Column, ...]
    id_column: str | None = None
    site_column: str | None = None
    positive: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    sites: Mapping[str, SiteRules] = field(default_factory=dict, hash=False)
    file: FileFormat = FileFormat()
    not_missing: tuple[str, ...] = ()
    inferred: bool = field(default=False, compare=False)
    shares: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"The label {self.label!r} has {len(self.classes)} classes and the limit is {MAX_CLASSES}; "
                "group them, or make two with --positive."
            )
        if len(self.feature_names) > MAX_FEATURES:
            raise InputError(
                f"The table has {len(self.feature_names)} encoded columns and the limit is {MAX_FEATURES}; "
                "choose fewer with --features or --drop."
            )

    @classmethod
    def of_numbers(
        cls,
        names: Iterable[str],
        classes: Iterable[object],
        binary: Iterable[str] = (),
        ranges: Mapping[str, Sequence[float]] | None = None,
        label: str = "label",
    ) -> "Schema":
        """The schema of rows that are numbers already. `binary` names the 0/1 columns."""
        names, flags = [str(name) for name in names], set(binary)
        for name in sorted(flags.difference(names)):
            raise InputError(f"There is no column {name!r} to declare as 0/1; {suggest(name, names)}")
        columns = tuple(Column(name, "binary" if name in flags else "number") for name in names)
        return cls(label, tuple(map(str, classes)), columns).with_ranges(ranges or {})

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The encoded columns, such as "age" and "sex=F"."""
        return tuple(name for column in self.columns for name in column.feature_names)

    @property
    def binary(self) -> Bools:
        """(d,) True for a declared 0/1 column or a category's indicator."""
        return np.array([c.kind != "number" for c in self.columns for _ in c.feature_names], dtype=bool)

    @property
    def ranges(self) -> Floats:
        """(2, d) public lows and highs: 0 and 1 where `binary`, NaN where none is declared."""
        bounds = [
            (column.range or (math.nan, math.nan)) if column.kind == "number" else (0.0, 1.0)
            for column in self.columns
            for _ in column.feature_names
        ]
        return np.ascontiguousarray(np.array(bounds, dtype=np.float64).reshape(-1, 2).T)

    @cached_property
    def scale(self) -> Scale:
        """The columns' centres and spreads and the classes' shares; NaN where set-up has yet to infer one."""
        pairs = np.array([pair for column in self.columns for pair in column.scale], np.float64)
        centre, spread = np.ascontiguousarray(pairs.reshape(-1, 2).T)
        return Scale(centre, spread, np.array(self.shares or [math.nan] * len(self.classes), np.float64))

    def with_scale(self, scale: Scale, *, overwrite: bool = False) -> "Schema":
        """A copy that takes from `scale` what it lacks itself, or with `overwrite` all that `scale` knows."""
        first, second = (scale, self.scale) if overwrite else (self.scale, scale)
        merged = Scale(*(np.where(np.isnan(a), b, a) for a, b in zip(first, second, strict=True)))
        columns = []
        start = 0
        for column in self.columns:
            stop = start + len(column.feature_names)
            centres = merged.centre[start:stop].tolist()
            spread = float(merged.spread[start])
            if not np.isnan([*centres, spread]).any():
                column = replace(
                    column,
                    centre=tuple(centres) if column.kind == "category" else centres[0],
                    spread=spread if column.kind == "number" else None,
                )
            columns.append(column)
            start = stop
        shares = () if np.isnan(merged.shares).any() else tuple(merged.shares.tolist())
        return replace(self, columns=tuple(columns), shares=shares)

    def with_ranges(self, ranges: Mapping[str, Sequence[float]]) -> "Schema":
        """A copy in which the named columns have these public (low, high) bounds, and the scale of those.

        A column that has those bounds already keeps its scale.
        """
        columns = list(self.columns)
        position = {fold(column.name): at for at, column in enumerate(columns)}
        for name, (low, high) in ranges.items():
            if (at := position.get(fold(name))) is None:
                hint = suggest(name, (column.name for column in columns))
                raise InputError(f"There is no feature {name!r} to give a range; {hint}")
            if not (math.isfinite(low) and math.isfinite(high) and low < high):
                raise InputError(f"The range of {name!r} is {low:g}:{high:g}; give a finite LOW below HIGH.")
            if columns[at].kind == "number":
                if columns[at].range != (low, high):
                    columns[at] = Column(columns[at].name, range=(float(low), float(high)))
            elif columns[at].kind == "category" or (low, high) != (0, 1):
                raise InputError(f"Column {name!r} is of kind {columns[at].kind!r}; leave its range out.")
        return replace(self, columns=tuple(columns))

    def to_dict(self) -> dict[str, Any]:
        """Plain values for TOML or JSON, without the keys that are at their defaults."""
        from pateraser_fl.data.schema_table import to_table

        return to_table(self)

    @classmethod
    def from_dict(cls, table: Mapping[str, Any]) -> "Schema":
        """The inverse of `to_dict`. A wrong entry raises an `InputError` that names its key."""
        from pateraser_fl.data.schema_table import from_table

        return from_table(table)
