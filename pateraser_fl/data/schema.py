"""The schema: a table's columns, classes and coarse scale. It is public, and fixed at set-up."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.data.file_format import FileFormat
from pateraser_fl.data.schema_table import ColumnKind, checked_table
from pateraser_fl.data.spelling import fold
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.learning.scaling import BINARY_SPREAD, Scale
from pateraser_fl.learning.survival import BASELINE_POINTS

MAX_FEATURES = 20_000
"""Encoded columns. Most methods have a lower limit of their own, `max_columns`."""
MAX_CLASSES = 100
"""A label with more values is most likely a measurement or an id."""


@dataclass(frozen=True)
class Column:
    """One column of the input.

    Attributes:
        kind: a "number", a "binary" 0 or 1, or a "category".
        categories: each becomes a 0/1 feature. Any other value is "other": 0 in all of them.
        range: public low and high bounds of a number. Never inferred.
        centre: in the scale; a tuple for a category, with the share of each.
        spread: of a number in the scale.
        mark: of a binary column that is either ticked or blank, the text that is 1. A blank is then 0.
    """

    name: str
    kind: ColumnKind = "number"
    categories: tuple[str, ...] = ()
    range: tuple[float, float] | None = None
    centre: float | tuple[float, ...] | None = None
    spread: float | None = None
    mark: str | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Its encoded columns."""
        if self.kind == "category":
            return tuple(f"{self.name}={category}" for category in self.categories)
        return (self.name,)

    @property
    def scale(self) -> list[tuple[float, float]]:
        """The centre and spread of each of its features; NaN where unknown."""
        spread = (self.spread or math.nan) if self.kind == "number" else BINARY_SPREAD
        if isinstance(self.centre, tuple):
            return [(centre, spread) for centre in self.centre]
        centre = math.nan if self.centre is None else self.centre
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
class Schema:
    """The columns, the classes, and the rules that turn a table into them.

    The `[schema]` table of a settings file has these attributes as keys, with `id` for `id_column` and
    `site` for `site_column`. Its table `file` has `header` (the flag `--columns`), `separator`, `decimal`,
    `encoding`, `sheet` and `skip_rows`.

    Attributes:
        label, id_column, site_column: the names of the columns with those roles.
        classes: the label's values, which a cohort's `labels` index.
        columns: the features, before encoding.
        positive: label values, or comparisons such as ">0", that make the second of two classes.
        missing: further markers of a missing cell: "VALUE" for every feature, or "COLUMN=VALUE".
        sites: rules for the sites whose tables differ.
        file: how the files are written.
        not_missing: label values that count although they look like a missing cell, such as "-".
        inferred: whether columns, categories or classes were read off the patients, and so are not public.
        shares: of each class, in the scale.
        event: of two classes, the one whose risk is reported. By default it is the second.
        negative: beside `positive`, the words that make the first class. Without any, all others do.
        as_is: the columns that the user has confirmed to be meant as written.
        time: the column of times to event. The second of two classes is then the event, the first censoring.
        baseline: in the scale, six (time, cumulative hazard) pairs.
        carried: the columns that are stored with each patient, as text, and kept out of the distance.
        shape: (channels, height, width) where the columns are an image's pixels, in that order.
        row_numbers: row numbers serve as ids, since the user said so or no column could be ids.
    """

    label: str
    classes: tuple[str, ...]
    columns: tuple[Column, ...]
    id_column: str | None = None
    site_column: str | None = None
    positive: tuple[str, ...] = ()
    missing: tuple[str, ...] = ()
    sites: Mapping[str, SiteRules] = field(default_factory=dict, hash=False)
    file: FileFormat = field(default_factory=FileFormat)
    not_missing: tuple[str, ...] = ()
    inferred: bool = field(default=False, compare=False)
    shares: tuple[float, ...] = ()
    event: str | None = None
    negative: tuple[str, ...] = ()
    as_is: tuple[str, ...] = ()
    row_numbers: bool = field(default=False, compare=False)
    time: str | None = None
    baseline: tuple[tuple[float, float], ...] = ()
    carried: tuple[str, ...] = ()
    shape: tuple[int, ...] = ()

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
        """The schema of rows that are numbers already.

        Args:
            names, classes, label: the columns, the label's values, and its name.
            binary: the 0/1 columns.
            ranges: column -> its public (low, high).

        Example:
            >>> Schema.of_numbers(["age", "smoker"], ["no", "yes"], binary=["smoker"]).binary.tolist()
            [False, True]
        """
        names = list(map(str, names))
        flags = set(binary)
        unknown = sorted(flags.difference(names))
        if unknown:
            hint = suggest(unknown[0], names)
            raise InputError(f"There is no column {unknown[0]!r} to declare as 0/1; {hint}")
        columns = tuple(Column(name, "binary" if name in flags else "number") for name in names)
        return cls(label, tuple(map(str, classes)), columns).with_ranges(ranges or {})

    @cached_property
    def feature_names(self) -> tuple[str, ...]:
        """The encoded columns, such as "age" and "sex=F"."""
        return tuple(name for column in self.columns for name in column.feature_names)

    @property
    def names(self) -> list[str]:
        """The input's columns that it uses: those with a role, the carried ones and the features."""
        roles = filter(None, (self.label, self.time, self.id_column, self.site_column))
        return [*roles, *self.carried, *(column.name for column in self.columns)]

    @property
    def events(self) -> tuple[int, ...]:
        """The numbers of the classes to report: of two, the event, which says all; or else each."""
        if len(self.classes) != 2:
            return tuple(range(len(self.classes)))
        return (1 if self.event is None else self.classes.index(self.event),)

    def have_values(self, features: Floats) -> Bools:
        """(n,) which of the (n, d) rows hold any value. A blank where a mark could be is none."""
        known: Bools = ~np.isnan(features)
        for column, span in self.spans:
            if column.mark:
                known[:, span] = features[:, span] == 1
        return np.asarray(known.any(axis=1))

    @property
    def spans(self) -> list[tuple[Column, slice]]:
        """Each column, with the positions of its encoded columns."""
        spans = []
        start = 0
        for column in self.columns:
            stop = start + len(column.feature_names)
            spans.append((column, slice(start, stop)))
            start = stop
        return spans

    @property
    def binary(self) -> Bools:
        """(d,) True for a declared 0/1 column or a category's indicator."""
        return np.array(
            [c.kind != "number" for c in self.columns for _ in c.feature_names],
            dtype=bool,
        )

    @property
    def ranges(self) -> Floats:
        """(2, d) public lows and highs: 0 and 1 where `binary`, NaN where none is declared."""
        bounds = np.full((2, len(self.feature_names)), np.nan)
        for column, span in self.spans:
            known = column.range if column.kind == "number" else (0, 1)
            if known:
                bounds.T[span] = known
        return bounds

    @cached_property
    def scale(self) -> Scale:
        """The columns' centres and spreads and the classes' shares; NaN where set-up has yet to infer one."""
        pairs = np.array([pair for column in self.columns for pair in column.scale], np.float64)
        centre, spread = np.ascontiguousarray(pairs.reshape(-1, 2).T)
        shares = self.shares or [math.nan] * len(self.classes)
        unknown = np.full((BASELINE_POINTS if self.time else 0, 2), math.nan)
        times, hazard = np.array(self.baseline or unknown, np.float64).T.copy()
        return Scale(centre, spread, np.array(shares, np.float64), times, hazard)

    def with_scale(self, scale: Scale, *, overwrite: bool = False) -> "Schema":
        """A copy that takes from `scale` what it lacks itself, or with `overwrite` all that `scale` knows.

        Without `overwrite`, a number with a range takes the range's middle and a quarter of its width
        instead, unless `scale` has a spread under a third of that: so wide a range would drown the column.
        """
        if overwrite:
            first = scale
            second = self.scale
        else:
            low, high = self.ranges
            quarter = high / 4 - low / 4
            by_range = ~(self.binary | np.isnan(quarter) | (scale.spread < quarter / 3))
            first = self.scale
            second = scale._replace(
                centre=np.where(by_range, low / 2 + high / 2, scale.centre),
                spread=np.where(by_range, quarter, scale.spread),
            )
        merged = Scale(*map(_filled_from, first, second))
        columns = []
        for column, span in self.spans:
            centres = merged.centre[span].tolist()
            spread = float(merged.spread[span.start])
            if not np.isnan([*centres, spread]).any():
                column = replace(
                    column,
                    centre=tuple(centres) if column.kind == "category" else centres[0],
                    spread=spread if column.kind == "number" else None,
                )
            columns.append(column)
        shares = () if np.isnan(merged.shares).any() else tuple(merged.shares.tolist())
        baseline = tuple(zip(merged.times.tolist(), merged.hazard.tolist(), strict=True))
        if np.isnan(baseline).any():
            baseline = ()
        return replace(self, columns=tuple(columns), shares=shares, baseline=baseline)

    def with_ranges(self, ranges: Mapping[str, Sequence[float]]) -> "Schema":
        """A copy in which the named columns have these public (low, high) bounds.

        A column whose bounds change loses its scale, which set-up then fills in by `with_scale`.
        """
        columns = list(self.columns)
        position = {fold(column.name): at for at, column in enumerate(columns)}
        for name, (low, high) in ranges.items():
            at = position.get(fold(name))
            if at is None:
                hint = suggest(name, (column.name for column in columns))
                raise InputError(f"There is no feature {name!r} to give a range; {hint}")
            if not (math.isfinite(low) and math.isfinite(high) and low < high):
                raise InputError(
                    f"The range of {name!r} is {low:g}:{high:g}; give a finite LOW below HIGH."
                )
            column = columns[at]
            bounds = (float(low), float(high))
            if column.kind == "number":
                if column.range != bounds:
                    columns[at] = Column(column.name, range=bounds)
            elif column.kind == "category" or bounds != (0, 1):
                raise InputError(
                    f"Column {name!r} is of kind {column.kind!r}; leave its range out."
                )
        return replace(self, columns=tuple(columns))

    def to_dict(self) -> dict[str, Any]:
        """Plain values for TOML or JSON, without the keys that are at their defaults."""
        table = {
            "label": self.label,
            "classes": self.classes,
            "shares": dict(zip(self.classes, self.shares, strict=False)),
            "event": self.event,
            "time": self.time,
            "baseline": tuple(map(list, self.baseline)),
            "carried": self.carried,
            "shape": self.shape,
            "positive": self.positive,
            "negative": self.negative,
            "id": self.id_column,
            "site": self.site_column,
            "missing": self.missing,
            "not_missing": self.not_missing,
            "as_is": self.as_is,
            "row_numbers": self.row_numbers or None,
            "inferred": self.inferred or None,
            "file": _without_empty(asdict(self.file)),
            "columns": list(map(_column_table, self.columns)),
            "sites": {site: _site_table(rules) for site, rules in self.sites.items()},
        }
        return _without_empty(table)

    @classmethod
    def from_dict(cls, table: Mapping[str, Any], trusted: bool = False) -> "Schema":
        """The inverse of `to_dict`. A wrong entry raises an `InputError` that names its key.

        Args:
            trusted: skip the check, for a table that no person can have edited.
        """
        if not trusted:
            table = checked_table(table)
        keys = _with_tuples(table)
        schema = cls(
            id_column=keys.pop("id", None),
            site_column=keys.pop("site", None),
            columns=tuple(map(_column, keys.pop("columns"))),
            shares=_in_order(keys.pop("shares", {}), keys["classes"]),
            baseline=tuple(map(tuple, keys.pop("baseline", ()))),
            file=FileFormat(**_with_tuples(keys.pop("file", {}))),
            **keys,
        )
        sites = {site: _site_rules(rules, schema) for site, rules in keys.get("sites", {}).items()}
        return replace(schema, sites=sites)


def _filled_from(values: Floats, fallback: Floats) -> Floats:
    return np.where(np.isnan(values), fallback, values)


def _column_table(column: Column) -> dict[str, Any]:
    table = asdict(column)
    if isinstance(column.centre, tuple):
        table["centre"] = dict(zip(column.categories, column.centre, strict=True))
    return _without_empty(table)


def _column(table: Mapping[str, Any]) -> Column:
    keys = _with_tuples(table)
    if isinstance(keys.get("centre"), dict):
        keys["centre"] = _in_order(keys["centre"], keys["categories"]) or None
    return Column(**keys)


def _site_table(rules: SiteRules) -> dict[str, Any]:
    table = {
        "rename": dict(rules.rename),
        "missing": {name: list(values) for name, values in rules.missing.items()},
        "recode": {name: dict(codes) for name, codes in rules.recode.items()},
        "units": {
            name: {"times": times, "plus": plus} for name, (times, plus) in rules.units.items()
        },
    }
    return _without_empty(table)


def _site_rules(table: Mapping[str, Any], schema: Schema) -> SiteRules:
    """The rules, with the columns' names spelt as the schema spells them."""
    spelling = {fold(name): name for name in schema.names}

    def spelt(name: str) -> str:
        return spelling.get(fold(name), name)

    return SiteRules(
        {old: spelt(new) for old, new in table.get("rename", {}).items()},
        {spelt(name): tuple(values) for name, values in table.get("missing", {}).items()},
        {spelt(name): codes for name, codes in table.get("recode", {}).items()},
        {
            spelt(name): (unit["times"], unit["plus"])
            for name, unit in table.get("units", {}).items()
        },
    )


def _in_order(shares: Mapping[str, float], names: Sequence[str]) -> tuple[float, ...]:
    """The shares in the order of the names. If someone has added a name, set-up takes them all anew."""
    if not shares.keys() >= set(names):
        return ()
    return tuple(shares[name] for name in names)


def _without_empty(table: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: list(value) if isinstance(value, tuple) else value
        for key, value in table.items()
        if value not in (None, (), {})
    }


def _with_tuples(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}
