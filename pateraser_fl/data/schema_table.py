"""The schema as the `[schema]` table that people edit, with each wrong edit refused by its key."""

import codecs
import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from typing import Any, NoReturn, get_args

from pateraser_fl.data.numbers import is_blank, is_number
from pateraser_fl.data.schema import Column, FileFormat, Kind, Schema, SiteRules
from pateraser_fl.data.spelling import fold, value_key
from pateraser_fl.errors import InputError, suggest


def to_table(schema: Schema) -> dict[str, Any]:
    columns = [_filled(asdict(column)) for column in schema.columns]
    sites = {
        site: _filled(
            {
                "rename": dict(rules.rename),
                "missing": {name: list(values) for name, values in rules.missing.items()},
                "recode": {name: dict(codes) for name, codes in rules.recode.items()},
                "units": {name: {"times": a, "plus": b} for name, (a, b) in rules.units.items()},
            }
        )
        for site, rules in schema.sites.items()
    }
    return _filled(
        {
            "label": schema.label,
            "classes": schema.classes,
            "positive": schema.positive,
            "id": schema.id_column,
            "site": schema.site_column,
            "missing": schema.missing,
            "file": _filled(asdict(schema.file)),
            "columns": columns,
            "sites": sites,
        }
    )


def from_table(table: Any) -> Schema:
    known = ("label", "classes", "positive", "id", "site", "missing", "file", "columns", "sites")
    _table(table, "schema", known, required=("label", "classes", "columns"))
    roles = {key: _text(table[key], f"schema.{key}") for key in ("label", "id", "site") if key in table}
    classes = _texts(table["classes"], "schema.classes")
    if len(classes) < 2:
        _refuse("schema.classes", "needs two classes or more")
    _distinct(classes, "schema.classes")
    positive = _texts(table.get("positive", []), "schema.positive")
    if positive and len(classes) != 2:
        _refuse("schema.positive", "needs exactly two names in schema.classes, the negative one first")

    if not isinstance(table["columns"], list | tuple) or not table["columns"]:
        _refuse("schema.columns", "must be one [[schema.columns]] table for each feature")
    columns = tuple(_column(entry, number) for number, entry in enumerate(table["columns"], 1))
    _distinct([column.name for column in columns], "schema.columns")
    for role, name in roles.items():
        if any(fold(name) == fold(column.name) for column in columns):
            _refuse(f"schema.columns[{name}]", f"is also schema.{role}, so it is no feature; remove it")
    _distinct(roles.values(), "schema.label, schema.id or schema.site")

    kinds = {column.name: str(column.kind) for column in columns} | {n: role for role, n in roles.items()}
    sites = _table(table.get("sites", {}), "schema.sites")
    _distinct(sites, "schema.sites")
    schema = Schema(
        label=roles["label"],
        classes=classes,
        columns=columns,
        id_column=roles.get("id"),
        site_column=roles.get("site"),
        positive=positive,
        missing=_texts(table.get("missing", []), "schema.missing"),
        sites={site: _site(rules, f"schema.sites.{site}", kinds) for site, rules in sites.items()},
        file=_file(table.get("file", {})),
    )
    _check_recodes(schema)
    return schema


def _check_recodes(schema: Schema) -> None:
    """A misspelt target would turn into "other" or a missing cell."""
    named = {column.name: (*column.categories, "other") for column in schema.columns if column.categories}
    if not schema.positive:
        named[schema.label] = schema.classes
    for site, rules in schema.sites.items():
        for name, codes in rules.recode.items():
            for old, new in codes.items():
                key = f"schema.sites.{site}.recode.{name}.{old}"
                if name in named and not is_blank(new) and value_key(new) not in map(value_key, named[name]):
                    raise InputError(f"{key} is {new!r}, which {name!r} lacks; {suggest(new, named[name])}")
                if name not in named and name != schema.label and not (is_blank(new) or is_number(new)):
                    _refuse(key, f"must be a number, as column {name!r} is")


def _column(entry: Any, number: int) -> Column:
    named = entry.get("name") if isinstance(entry, Mapping) else None
    key = f"schema.columns[{named if isinstance(named, str) else number}]"
    _table(entry, key, ("name", "kind", "categories", "range"), required=("name", "kind"))
    kind = entry["kind"]
    if kind not in get_args(Kind):
        raise InputError(f"{key}.kind is {kind!r}; {suggest(str(kind), get_args(Kind))}")
    categories = _texts(entry.get("categories", []), f"{key}.categories")
    if (kind == "category") != bool(categories):
        _refuse(f"{key}.categories", 'must list the categories if kind is "category", and be absent if not')
    _distinct(categories, f"{key}.categories")
    bounds = None
    if (given := entry.get("range")) is not None:
        if kind != "number":
            _refuse(f"{key}.range", 'is only for kind "number"; remove it')
        if not isinstance(given, list | tuple) or len(given) != 2:
            _refuse(f"{key}.range", "must be two numbers, [LOW, HIGH]")
        bounds = _number(given[0], f"{key}.range"), _number(given[1], f"{key}.range")
        if bounds[0] >= bounds[1]:
            _refuse(f"{key}.range", "must have LOW below HIGH")
    return Column(_text(entry["name"], f"{key}.name"), kind, categories, bounds)


def _site(table: Any, key: str, kinds: Mapping[str, str]) -> SiteRules:
    _table(table, key, ("rename", "missing", "recode", "units"))
    spelt = {fold(name): name for name in kinds}

    def known(name: str, at: str) -> str:
        if fold(name) not in spelt:
            raise InputError(f"{at} names {name!r}, which is not in the schema; {suggest(name, kinds)}")
        return spelt[fold(name)]

    def entries(part: str) -> Iterable[tuple[str, Any, str]]:
        for name, value in _table(table.get(part, {}), f"{key}.{part}").items():
            yield name, value, f"{key}.{part}.{name}"

    rename = {name: known(_text(value, at), at) for name, value, at in entries("rename")}
    _distinct(rename, f"{key}.rename")
    _distinct(rename.values(), f"{key}.rename")
    missing = {known(name, at): _texts(value, at) for name, value, at in entries("missing")}
    recode, units = {}, {}
    for name, value, at in entries("recode"):
        if kinds[known(name, at)] in ("id", "site"):
            _refuse(at, "cannot recode ids or site names; change them in the file")
        _distinct(_table(value, at), at)
        recode[known(name, at)] = {old: _text(new, f"{at}.{old}") for old, new in value.items()}
    for name, value, at in entries("units"):
        if kinds[known(name, at)] != "number":
            _refuse(at, 'is only for columns of kind "number"; use recode for others')
        _table(value, at, ("times", "plus"))
        times = _number(value.get("times", 1), f"{at}.times")
        if times == 0:
            _refuse(f"{at}.times", "must not be 0")
        units[known(name, at)] = (times, _number(value.get("plus", 0), f"{at}.plus"))
    return SiteRules(rename, missing, recode, units)


def _file(table: Any) -> FileFormat:
    _table(table, "schema.file", ("header", "separator", "decimal", "encoding", "sheet"))
    for name, value in table.items():
        if name != "header" and not (isinstance(value, str) and value):
            _refuse(f"schema.file.{name}", "must be text in quotes")
    if table.get("decimal", ".") not in (".", ","):
        _refuse("schema.file.decimal", 'must be "." or ","')
    if len(table.get("separator", ",")) != 1:
        _refuse("schema.file.separator", "must be one character")
    try:
        codecs.lookup(table.get("encoding", "utf-8"))
    except LookupError:
        _refuse("schema.file.encoding", 'is no known encoding; use a name such as "cp1250"')
    return FileFormat(**{**table, "header": _texts(table.get("header", []), "schema.file.header")})


def _filled(table: Mapping[str, Any]) -> dict[str, Any]:
    return {k: list(v) if isinstance(v, tuple) else v for k, v in table.items() if v not in (None, (), {})}


def _refuse(key: str, problem: str) -> NoReturn:
    raise InputError(f"{key} {problem}.")


def _table(
    value: Any, key: str, known: Collection[str] | None = None, required: Iterable[str] = ()
) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        _refuse(key, "must be a table of keys and values")
    for name in value:
        if known is not None and name not in known:
            raise InputError(f"{key}.{name} is not a known key; {suggest(name, known)}")
    for name in required:
        if name not in value:
            _refuse(f"{key}.{name}", "is missing; add it")
    return value


def _text(value: Any, key: str) -> str:
    """A name or a cell's value. People write `[0, 1]` for `["0", "1"]`, so numbers count."""
    if not isinstance(value, str | int | float) or not str(value).strip():
        _refuse(key, "must be text in quotes, and not empty")
    return str(value)


def _texts(value: Any, key: str) -> tuple[str, ...]:
    if not isinstance(value, list | tuple):
        _refuse(key, 'must be a list, such as ["a", "b"]')
    return tuple(_text(item, f"Each entry of {key}") for item in value)


def _number(value: Any, key: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not math.isfinite(value):
        _refuse(key, "takes finite numbers, without quotes")
    return float(value)


def _distinct(names: Iterable[str], key: str) -> None:
    seen = set()
    for name in names:
        if fold(name) in seen:
            _refuse(key, f"has {name!r} twice (letter case does not count); remove one")
        seen.add(fold(name))
