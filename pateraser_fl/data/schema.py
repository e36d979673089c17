"""The schema: a table's columns, classes and coarse scale. It is public, and fixed at set-up."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Gt, Lt

from pateraser_fl.arrays import Bools, Floats
from pateraser_fl.data.file_format import FileFormat
from pateraser_fl.data.numbers import is_blank, is_number
from pateraser_fl.data.spelling import fold, value_key
from pateraser_fl.errors import InputError, suggest
from pateraser_fl.learning.scaling import BINARY_SPREAD, Scale
from pateraser_fl.learning.survival import BASELINE_POINTS
from pateraser_fl.validation import Name, key_error, validate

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
        centre: in the scale; for a column of categories, the share of each.
        spread: of a number in the scale.
        mark: of a binary column that is either ticked or blank, the text that is 1. A blank is then 0.
    """

    name: Name
    kind: Literal["number", "binary", "category"] = "number"
    categories: tuple[Name, ...] = ()
    range: tuple[float, float] | None = None
    centre: float | dict[str, float] | None = field(default=None, hash=False)
    spread: Annotated[float, Gt(0)] | None = None
    mark: Name | None = None

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Its encoded columns."""
        return tuple(f"{self.name}={category}" for category in self.categories) or (self.name,)

    @property
    def scale(self) -> list[tuple[float, float]]:
        """The centre and spread of each of its features; NaN where unknown."""
        spread = (self.spread or math.nan) if self.kind == "number" else BINARY_SPREAD
        if isinstance(self.centre, dict):
            return [(share, spread) for share in _in_order(self.centre, self.categories)]
        centre = math.nan if self.centre is None else self.centre
        return [(centre, spread)] * len(self.feature_names)


@dataclass(frozen=True)
class SiteRules:
    """How one site's table differs from the schema. All but `rename` are keyed by the schema's names.

    Attributes:
        rename: the site's name for a column -> the schema's.
        missing: column -> further values that mean "missing" at this site.
        recode: column -> {the site's value: the schema's}.
        units: column -> {times, plus}; the schema's value is the site's × times + plus.
    """

    rename: dict[str, Name] = field(default_factory=dict)
    missing: dict[str, tuple[Name, ...]] = field(default_factory=dict)
    recode: dict[str, dict[str, Name]] = field(default_factory=dict)
    units: dict[str, dict[Literal["times", "plus"], float]] = field(default_factory=dict)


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

    label: Name
    classes: tuple[Name, ...]
    columns: tuple[Column, ...]
    id_column: Name | None = None
    site_column: Name | None = None
    positive: tuple[Name, ...] = ()
    missing: tuple[Name, ...] = ()
    sites: dict[str, SiteRules] = field(default_factory=dict, hash=False)
    file: FileFormat = field(default_factory=FileFormat)
    not_missing: tuple[Name, ...] = ()
    inferred: bool = field(default=False, compare=False)
    shares: dict[str, Annotated[float, Gt(0), Lt(1)]] = field(default_factory=dict, hash=False)
    event: Name | None = None
    negative: tuple[Name, ...] = ()
    as_is: tuple[Name, ...] = ()
    row_numbers: bool = field(default=False, compare=False)
    time: Name | None = None
    baseline: tuple[tuple[float, float], ...] = ()
    carried: tuple[Name, ...] = ()
    shape: tuple[Annotated[int, Gt(0)], ...] = ()

    def __post_init__(self) -> None:
        if len(self.classes) > MAX_CLASSES:
            raise InputError(
                f"The label {self.label!r} has {len(self.classes)} classes and the limit is {MAX_CLASSES}; "
                "group them, or make two with --positive."
            )
        if len(self.feature_names) > MAX_FEATURES and not self.shape:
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
        if not flags.issubset(names):
            name = min(flags.difference(names))
            raise InputError(
                f"There is no column {name!r} to declare as 0/1; {suggest(name, names)}"
            )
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
        ends = accumulate((len(column.feature_names) for column in self.columns), initial=0)
        return [
            (column, slice(*span))
            for column, span in zip(self.columns, pairwise(ends), strict=True)
        ]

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
        shares = _in_order(self.shares, self.classes)
        unknown = np.full((BASELINE_POINTS if self.time else 0, 2), math.nan)
        times, hazard = np.array(self.baseline or unknown, np.float64).T.copy()
        return Scale(centre, spread, np.array(shares), times, hazard)

    def with_scale(self, scale: Scale, *, overwrite: bool = False) -> "Schema":
        """A copy that takes from `scale` what it lacks itself, or with `overwrite` all that `scale` knows.

        Without `overwrite`, a number with a range takes the range's middle and a quarter of its width
        instead, unless `scale` has a spread under a third of that: so wide a range would drown the column.
        """
        ranked = [scale, self.scale]
        if not overwrite:
            low, high = self.ranges
            quarter = high / 4 - low / 4
            by_range = ~(self.binary | np.isnan(quarter) | (scale.spread < quarter / 3))
            centre = np.where(by_range, low / 2 + high / 2, scale.centre)
            ranked = [
                self.scale,
                scale._replace(centre=centre, spread=np.where(by_range, quarter, scale.spread)),
            ]
        merged = Scale(
            *(np.where(np.isnan(own), other, own) for own, other in zip(*ranked, strict=True))
        )
        columns = []
        for column, span in self.spans:
            centres = merged.centre[span].tolist()
            spread = float(merged.spread[span.start])
            if not np.isnan([*centres, spread]).any():
                column = replace(
                    column,
                    centre=dict(zip(column.categories, centres, strict=False)) or centres[0],
                    spread=spread if column.kind == "number" else None,
                )
            columns.append(column)
        shares = dict(zip(self.classes, merged.shares.tolist(), strict=True))
        baseline = tuple(zip(merged.times.tolist(), merged.hazard.tolist(), strict=True))
        return replace(
            self,
            columns=tuple(columns),
            shares={} if np.isnan(merged.shares).any() else shares,
            baseline=() if np.isnan(baseline).any() else baseline,
        )

    def with_ranges(self, ranges: Mapping[str, Sequence[float]]) -> "Schema":
        """A copy in which the named columns have these public (low, high) bounds.

        A column whose bounds change loses its scale, which set-up then fills in by `with_scale`.
        """
        columns = {column.name: column for column in self.columns}
        by_key = {fold(name): column for name, column in columns.items()}
        for name, (low, high) in ranges.items():
            column = by_key.get(fold(name))
            if column is None:
                raise InputError(
                    f"There is no feature {name!r} to give a range; {suggest(name, columns)}"
                )
            if not -math.inf < low < high < math.inf:
                raise InputError(
                    f"The range of {name!r} is {low:g}:{high:g}; give a finite LOW below HIGH."
                )
            bounds = (float(low), float(high))
            if column.kind == "number":
                if column.range != bounds:
                    columns[column.name] = Column(column.name, range=bounds)
            elif column.categories or bounds != (0, 1):
                raise InputError(
                    f"Column {name!r} is of kind {column.kind!r}; leave its range out."
                )
        return replace(self, columns=tuple(columns.values()))

    def to_dict(self) -> dict[str, Any]:
        """Plain values for TOML or JSON, without the keys that are empty or off."""

        def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {
                key.removesuffix("_column"): value
                for key, value in pairs
                if value not in (None, (), {}) and value is not False
            }

        return dict(json.loads(json.dumps(asdict(self, dict_factory=table))))

    @classmethod
    def from_dict(cls, table: Mapping[str, Any], trusted: bool = False) -> "Schema":
        """The inverse of `to_dict`. A wrong entry raises an `InputError` that names its key.

        Args:
            trusted: skip the check, for a table that no person can have edited.
        """
        keys = {
            f"{key}_column" if key in ("id", "site") else key: value
            for key, value in _with_tuples(table).items()
        }
        if not trusted:
            return _checked(validate(cls, keys, "schema"))
        keys["columns"] = tuple(Column(**column) for column in keys["columns"])
        keys["sites"] = {site: SiteRules(**rules) for site, rules in keys.get("sites", {}).items()}
        keys["file"] = FileFormat(**keys.get("file", {}))
        return cls(**keys)


def _in_order(shares: Mapping[str, float], names: Sequence[str]) -> list[float]:
    """The shares in the order of the names. If someone has added a name, set-up takes them all anew."""
    is_whole = shares.keys() >= set(names)
    return [shares[name] if is_whole else math.nan for name in names]


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _with_tuples(part) for key, part in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _checked(schema: Schema) -> Schema:
    """Check a table that a person may have edited, by the rules between keys that types cannot state."""
    classes = schema.classes
    _require(
        len(set(classes)) == len(classes) >= 2, "classes", "needs two classes or more, each once."
    )
    _require(schema.columns, "columns", "needs one [[schema.columns]] table for each feature.")
    _require(schema.event in (None, *classes), "event", "must be one of schema.classes.")
    _require(
        not schema.positive or len(classes) == 2,
        "positive",
        "needs exactly two names in schema.classes, the negative one first.",
    )
    _require(
        not schema.time or schema.events == (1,),
        "time",
        "needs exactly two names in schema.classes: censoring, and then the event.",
    )
    rising = (np.diff([(0, 0), *schema.baseline], axis=0) >= 0).all()
    _require(
        rising and len(schema.baseline) in (0, BASELINE_POINTS if schema.time else 0),
        "baseline",
        f"needs schema.time, and {BASELINE_POINTS} pairs [time, cumulative hazard] that rise from 0.",
    )
    width = len(schema.feature_names)
    _require(
        not schema.shape or (len(schema.shape) == 3 and math.prod(schema.shape) == width),
        "shape",
        f"must be [channels, height, width], whose product is the {width} columns.",
    )

    _require_distinct((column.name for column in schema.columns), "columns")
    roles: dict[str, str] = {fold(column.name): column.kind for column in schema.columns}
    named: dict[str, Sequence[str | None]] = {
        "label": [schema.label],
        "id": [schema.id_column],
        "site": [schema.site_column],
        "time": [schema.time],
        "carried": schema.carried,
    }
    for role, names in named.items():
        for name in filter(None, names):
            problem = f"names {name!r}, which is also a feature or has another role; keep one."
            _require(fold(name) not in roles, role, problem)
            roles[fold(name)] = role
    for column in schema.columns:
        _check_column(column, f"columns[{column.name}]")
    _require_distinct(schema.sites, "sites")
    for site, rules in schema.sites.items():
        _check_site(rules, f"sites.{site}", roles, schema)
    return schema


def _check_column(column: Column, key: str) -> None:
    is_category = column.kind == "category"
    _require(column.categories or not is_category, f"{key}.categories", "must list the categories.")
    _require_distinct(column.categories, f"{key}.categories")
    kinds = {"categories": "category", "mark": "binary", "range": "number", "spread": "number"}
    for name, kind in kinds.items():
        problem = f'is only for kind "{kind}"; remove it.'
        _require(column.kind == kind or not getattr(column, name), f"{key}.{name}", problem)
    low, high = column.range or (0, 1)
    _require(low < high, f"{key}.range", "must have LOW below HIGH.")
    _require(
        column.centre is None or isinstance(column.centre, dict) == is_category,
        f"{key}.centre",
        "must be one number, or a table with one for each category.",
    )
    outside = any(share < 0 or share > 1 for share, _ in column.scale)
    _require(
        column.kind == "number" or not outside, f"{key}.centre", "must be a share from 0 to 1."
    )


def _check_site(rules: SiteRules, key: str, roles: Mapping[str, str], schema: Schema) -> None:
    """`roles` gives each column's kind or role, by its folded name."""

    def role_of(name: str, place: str) -> str:
        _require(
            fold(name) in roles,
            place,
            f"names {name!r}, which is no column; {suggest(name, schema.names)}",
        )
        return roles[fold(name)]

    for old, new in rules.rename.items():
        role_of(new, f"{key}.rename.{old}")
    _require_distinct(rules.rename, f"{key}.rename")
    _require_distinct(rules.rename.values(), f"{key}.rename")
    for name in rules.missing:
        role_of(name, f"{key}.missing.{name}")
    for name, unit in rules.units.items():
        place = f"{key}.units.{name}"
        problem = 'is only for the time and for columns of kind "number"; use recode for others.'
        _require(role_of(name, place) in ("number", "time"), place, problem)
        _require(unit.get("times") != 0, f"{place}.times", "must not be 0.")

    # A misspelt target of a recode would turn into "other" or a missing cell.
    targets = {fold(column.name): (*column.categories, "other") for column in schema.columns}
    for name, codes in rules.recode.items():
        place = f"{key}.recode.{name}"
        role = role_of(name, place)
        _require(
            role not in ("id", "site"),
            place,
            "cannot recode ids or sites; change them in the file.",
        )
        _require_distinct(codes, place)
        known = targets.get(fold(name), schema.classes)
        for old, new in codes.items():
            if is_blank(new) or role == "carried" or (role == "label" and schema.positive):
                continue
            if role in ("category", "label"):
                problem = f"cannot be {new!r}; {suggest(new, known)}"
                _require(value_key(new) in map(value_key, known), f"{place}.{old}", problem)
            else:
                _require(is_number(new), f"{place}.{old}", f"must be a number, got {new!r}.")


def _require(holds: object, key: str, problem: str) -> None:
    if not holds:
        raise key_error(f"schema.{key}", problem)


def _require_distinct(names: Iterable[str], key: str) -> None:
    seen = set()
    for name in names:
        _require(
            fold(name) not in seen,
            key,
            f"has {name!r} twice (letter case does not count); remove one.",
        )
        seen.add(fold(name))
