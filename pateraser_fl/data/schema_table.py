"""A `Schema` to and from the `[schema]` table of a settings file, a model file or a store."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from pateraser_fl.data.numbers import is_blank, is_number
from pateraser_fl.data.schema import Column, FileFormat, Kind, Schema, SiteRules
from pateraser_fl.data.spelling import fold, value_key
from pateraser_fl.errors import suggest
from pateraser_fl.validation import Name, key_error, validate


@dataclass
class _ColumnKeys:
    name: Name
    kind: Kind
    categories: tuple[Name, ...] = ()
    range: tuple[float, float] | None = None
    centre: float | dict[str, float] | None = None
    spread: float | None = None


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
    shares: dict[str, float] = field(default_factory=dict)
    file: FileFormat = field(default_factory=FileFormat)
    sites: dict[str, _SiteKeys] = field(default_factory=dict)


def to_table(schema: Schema) -> dict[str, Any]:
    keys = {
        "label": schema.label,
        "classes": schema.classes,
        "shares": dict(zip(schema.classes, schema.shares, strict=False)),
        "positive": schema.positive,
        "id": schema.id_column,
        "site": schema.site_column,
        "missing": schema.missing,
        "not_missing": schema.not_missing,
        "inferred": schema.inferred or None,
        "file": _filled(asdict(schema.file)),
        "columns": list(map(_column_table, schema.columns)),
        "sites": {site: _site_table(rules) for site, rules in schema.sites.items()},
    }
    return _filled(keys)


def _column_table(column: Column) -> dict[str, Any]:
    table = asdict(column)
    if isinstance(column.centre, tuple):
        table["centre"] = dict(zip(column.categories, column.centre, strict=True))
    return _filled(table)


def _site_table(rules: SiteRules) -> dict[str, Any]:
    missing = {name: list(values) for name, values in rules.missing.items()}
    recode = {name: dict(codes) for name, codes in rules.recode.items()}
    units = {name: {"times": times, "plus": plus} for name, (times, plus) in rules.units.items()}
    return _filled({"rename": dict(rules.rename), "missing": missing, "recode": recode, "units": units})


def _filled(table: Mapping[str, Any]) -> dict[str, Any]:
    return {k: list(v) if isinstance(v, tuple) else v for k, v in table.items() if v not in (None, (), {})}


def from_table(table: Any) -> Schema:
    """The schema in a table that a person may have edited. A wrong entry is refused by its key."""
    schema = from_trusted_table(asdict(validate(_SchemaKeys, table, "schema")))
    _check_schema(schema)
    return schema


def from_trusted_table(table: Mapping[str, Any]) -> Schema:
    """The inverse of `to_table`, without any check."""
    columns = tuple(map(_column, table["columns"]))
    names = [table["label"], table.get("id"), table.get("site"), *(column.name for column in columns)]
    spelling = {fold(name): name for name in names if name is not None}

    def spelt(name: str) -> str:
        return spelling.get(fold(name), name)

    sites = {
        site: SiteRules(
            {old: spelt(new) for old, new in rules.get("rename", {}).items()},
            {spelt(name): tuple(values) for name, values in rules.get("missing", {}).items()},
            {spelt(name): codes for name, codes in rules.get("recode", {}).items()},
            {spelt(name): (unit["times"], unit["plus"]) for name, unit in rules.get("units", {}).items()},
        )
        for site, rules in table.get("sites", {}).items()
    }
    return Schema(
        label=table["label"],
        classes=tuple(table["classes"]),
        columns=columns,
        id_column=table.get("id"),
        site_column=table.get("site"),
        positive=tuple(table.get("positive", ())),
        missing=tuple(table.get("missing", ())),
        not_missing=tuple(table.get("not_missing", ())),
        inferred=table.get("inferred", False),
        shares=_by_name(table.get("shares", {}), table["classes"]),
        sites=sites,
        file=FileFormat(**_with_tuples(table.get("file", {}))),
    )


def _column(table: Mapping[str, Any]) -> Column:
    keys = _with_tuples(table)
    if isinstance(keys.get("centre"), dict):
        keys["centre"] = _by_name(keys["centre"], keys.get("categories", ())) or None
    return Column(**keys)


def _by_name(shares: Mapping[str, float], names: Sequence[str]) -> tuple[float, ...]:
    """The shares in the order of the names. If someone has added a name, set-up takes them all anew."""
    return tuple(shares[name] for name in names) if shares.keys() >= set(names) else ()


def _with_tuples(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key: tuple(value) if isinstance(value, list) else value for key, value in table.items()}


def _check_schema(schema: Schema) -> None:
    """The rules between keys, which their types cannot state."""
    _require(len(schema.classes) >= 2, "classes", "needs two classes or more.")
    _require_distinct(schema.classes, "classes")
    two = not schema.positive or len(schema.classes) == 2
    _require(two, "positive", "needs exactly two names in schema.classes, the negative one first.")
    shares_fit = all(0 < share < 1 for share in schema.shares)
    _require(shares_fit, "shares", "needs a share above 0 and below 1 for each class.")
    _require(schema.columns, "columns", "needs one [[schema.columns]] table for each feature.")
    _require_distinct((column.name for column in schema.columns), "columns")
    kinds: dict[str, str] = {column.name: column.kind for column in schema.columns}
    for role, name in (("label", schema.label), ("id", schema.id_column), ("site", schema.site_column)):
        if name is not None:
            free = fold(name) not in map(fold, kinds)
            _require(free, role, f"names {name!r}, which is also a feature or has another role; keep one.")
            kinds[name] = role
    for column in schema.columns:
        key = f"columns[{column.name}]"
        fits = (column.kind == "category") == bool(column.categories)
        _require(fits, f"{key}.categories", 'must list the categories of kind "category", and of no other.')
        _require_distinct(column.categories, f"{key}.categories")
        if column.range:
            _require(column.kind == "number", f"{key}.range", 'is only for kind "number"; remove it.')
            _require(column.range[0] < column.range[1], f"{key}.range", "must have LOW below HIGH.")
        _check_scale(column, key)
    _require_distinct(schema.sites, "sites")
    for site, rules in schema.sites.items():
        _check_site(rules, f"sites.{site}", kinds, schema)


def _check_scale(column: Column, key: str) -> None:
    if column.spread is not None:
        _require(column.kind == "number", f"{key}.spread", 'is only for kind "number"; remove it.')
        _require(column.spread > 0, f"{key}.spread", "must be above 0.")
    if column.centre is not None:
        centres = [centre for centre, _ in column.scale]
        fits = isinstance(column.centre, tuple) == (column.kind == "category")
        _require(fits, f"{key}.centre", "must be one number, or a table with one for each category.")
        is_share = column.kind == "number" or all(0 <= centre <= 1 for centre in centres)
        _require(is_share, f"{key}.centre", "must be a share from 0 to 1.")


def _check_site(rules: SiteRules, key: str, kinds: Mapping[str, str], schema: Schema) -> None:
    """`kinds` gives each column's kind or role."""
    named = {f"rename.{old}": new for old, new in rules.rename.items()}
    named |= {
        f"{part}.{name}": name for part in ("missing", "recode", "units") for name in getattr(rules, part)
    }
    for at, name in named.items():
        if name not in kinds:
            raise key_error(
                f"schema.{key}.{at}", f"names {name!r}, which is no column; {suggest(name, kinds)}"
            )
    _require_distinct(rules.rename, f"{key}.rename")
    _require_distinct(rules.rename.values(), f"{key}.rename")
    for name, (times, _) in rules.units.items():
        at = f"{key}.units.{name}"
        _require(kinds[name] == "number", at, 'is only for columns of kind "number"; use recode for others.')
        _require(times != 0, f"{at}.times", "must not be 0.")

    # A misspelt target of a recode would turn into "other" or a missing cell.
    targets = {column.name: (*column.categories, "other") for column in schema.columns if column.categories}
    if not schema.positive:
        targets[schema.label] = schema.classes
    for name, codes in rules.recode.items():
        at = f"{key}.recode.{name}"
        _require(
            kinds[name] not in ("id", "site"), at, "cannot recode ids or sites; change them in the file."
        )
        _require_distinct(codes, at)
        for old, new in codes.items():
            if name in targets:
                known = is_blank(new) or value_key(new) in map(value_key, targets[name])
                _require(known, f"{at}.{old}", f"cannot be {new!r}; {suggest(new, targets[name])}")
            elif name != schema.label:
                _require(is_blank(new) or is_number(new), f"{at}.{old}", f"must be a number, got {new!r}.")


def _require(holds: object, key: str, problem: str) -> None:
    if not holds:
        raise key_error(f"schema.{key}", problem)


def _require_distinct(names: Iterable[str], key: str) -> None:
    seen = set()
    for name in names:
        _require(fold(name) not in seen, key, f"has {name!r} twice (letter case does not count); remove one.")
        seen.add(fold(name))
