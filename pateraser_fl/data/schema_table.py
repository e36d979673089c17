"""The keys of the `[schema]` table in a settings file, and the check of a table that a person has edited."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, TypeAlias

from annotated_types import Gt, Lt

from pateraser_fl.data.file_format import FileFormat
from pateraser_fl.data.numbers import is_blank, is_number
from pateraser_fl.data.spelling import fold, value_key
from pateraser_fl.errors import suggest
from pateraser_fl.learning.survival import BASELINE_POINTS
from pateraser_fl.validation import Name, key_error, validate

ColumnKind: TypeAlias = Literal["number", "binary", "category"]


@dataclass
class _ColumnKeys:
    name: Name
    kind: ColumnKind
    categories: tuple[Name, ...] = ()
    range: tuple[float, float] | None = None
    centre: float | dict[str, float] | None = None
    spread: Annotated[float, Gt(0)] | None = None
    mark: Name | None = None


@dataclass
class _UnitKeys:
    times: float = 1.0
    plus: float = 0.0


@dataclass
class _SiteKeys:
    rename: dict[str, Name] = field(default_factory=dict)
    missing: dict[str, tuple[Name, ...]] = field(default_factory=dict)
    recode: dict[str, dict[str, Name]] = field(default_factory=dict)
    units: dict[str, _UnitKeys] = field(default_factory=dict)


@dataclass
class _SchemaKeys:
    label: Name
    classes: tuple[Name, ...]
    columns: tuple[_ColumnKeys, ...]
    positive: tuple[Name, ...] = ()
    id: Name | None = None
    site: Name | None = None
    missing: tuple[Name, ...] = ()
    not_missing: tuple[Name, ...] = ()
    inferred: bool = False
    event: Name | None = None
    negative: tuple[Name, ...] = ()
    as_is: tuple[Name, ...] = ()
    row_numbers: bool = False
    time: Name | None = None
    baseline: tuple[tuple[float, float], ...] = ()
    carried: tuple[Name, ...] = ()
    shape: tuple[Annotated[int, Gt(0)], ...] = ()
    shares: dict[str, Annotated[float, Gt(0), Lt(1)]] = field(default_factory=dict)
    file: FileFormat = field(default_factory=FileFormat)
    sites: dict[str, _SiteKeys] = field(default_factory=dict)


def checked_table(table: Any) -> dict[str, Any]:
    """The table with its defaults filled in. A wrong entry raises an `InputError` that names its key."""
    schema: _SchemaKeys = validate(_SchemaKeys, table, "schema")

    # What follows are the rules between keys, which their types cannot state.
    _require(len(schema.classes) >= 2, "classes", "needs two classes or more.")
    _require(schema.columns, "columns", "needs one [[schema.columns]] table for each feature.")
    _require(len(set(schema.classes)) == len(schema.classes), "classes", "has a name twice.")
    _require(schema.event in (None, *schema.classes), "event", "must be one of schema.classes.")
    _require(
        not schema.positive or len(schema.classes) == 2,
        "positive",
        "needs exactly two names in schema.classes, the negative one first.",
    )
    if schema.time:
        _require(
            len(schema.classes) == 2 and schema.event != schema.classes[0],
            "time",
            "needs exactly two names in schema.classes: censoring, and then the event.",
        )
    if schema.baseline:
        rising = all(list(part) == sorted(part) for part in zip((0, 0), *schema.baseline, strict=True))
        _require(
            schema.time and rising and len(schema.baseline) == BASELINE_POINTS,
            "baseline",
            f"needs schema.time, and {BASELINE_POINTS} pairs [time, cumulative hazard] that rise from 0.",
        )
    if schema.shape:
        width = sum(len(column.categories) or 1 for column in schema.columns)
        _require(
            len(schema.shape) == 3 and math.prod(schema.shape) == width,
            "shape",
            f"must be [channels, height, width], whose product is the {width} columns.",
        )
    _require_distinct((column.name for column in schema.columns), "columns")
    roles: dict[str, str] = {fold(column.name): column.kind for column in schema.columns}
    named = [(role, getattr(schema, role)) for role in ("label", "id", "site", "time")]
    for role, name in named + [("carried", name) for name in schema.carried]:
        if name is not None:
            problem = f"names {name!r}, which is also a feature or has another role; keep one."
            _require(fold(name) not in roles, role, problem)
            roles[fold(name)] = role
    for column in schema.columns:
        _check_column(column, f"columns[{column.name}]")
    _require_distinct(schema.sites, "sites")
    for site, rules in schema.sites.items():
        _check_site(rules, f"sites.{site}", roles, schema)
    return asdict(schema)


def _check_column(column: _ColumnKeys, key: str) -> None:
    is_category = column.kind == "category"
    _require(
        is_category == bool(column.categories),
        f"{key}.categories",
        'must list the categories of kind "category", and of no other.',
    )
    _require_distinct(column.categories, f"{key}.categories")
    _require(not column.mark or column.kind == "binary", f"{key}.mark", 'is only for "binary".')
    for name in ("range", "spread"):
        if getattr(column, name):
            _require(
                column.kind == "number",
                f"{key}.{name}",
                'is only for kind "number"; remove it.',
            )
    if column.range:
        low, high = column.range
        _require(low < high, f"{key}.range", "must have LOW below HIGH.")
    centre = column.centre
    if centre is not None:
        _require(
            isinstance(centre, dict) == is_category,
            f"{key}.centre",
            "must be one number, or a table with one for each category.",
        )
        shares = centre.values() if isinstance(centre, dict) else [centre]
        _require(
            column.kind == "number" or all(0 <= share <= 1 for share in shares),
            f"{key}.centre",
            "must be a share from 0 to 1.",
        )


def _check_site(rules: _SiteKeys, key: str, roles: Mapping[str, str], schema: _SchemaKeys) -> None:
    """`roles` gives each column's kind or role, by its folded name."""

    def role_of(name: str, place: str) -> str:
        if fold(name) not in roles:
            known = [schema.label, *(column.name for column in schema.columns)]
            raise key_error(
                f"schema.{place}",
                f"names {name!r}, which is no column; {suggest(name, known)}",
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
        _require(
            role_of(name, place) in ("number", "time"),
            place,
            'is only for columns of kind "number"; use recode for others.',
        )
        _require(unit.times, f"{place}.times", "must not be 0.")

    # A misspelt target of a recode would turn into "other" or a missing cell.
    targets = {fold(column.name): (*column.categories, "other") for column in schema.columns}
    targets[fold(schema.label)] = schema.classes
    for name, codes in rules.recode.items():
        place = f"{key}.recode.{name}"
        role = role_of(name, place)
        _require(
            role not in ("id", "site"),
            place,
            "cannot recode ids or sites; change them in the file.",
        )
        _require_distinct(codes, place)
        known = targets.get(fold(name), ())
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
