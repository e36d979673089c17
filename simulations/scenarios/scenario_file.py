"""Reading a scenario: all that can be checked without the patients."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from pateraser_fl.errors import InputError, suggest
from pateraser_fl.settings_file import read_toml
from simulations.checkpoints import MOST_CHECKPOINTS
from simulations.scenarios.scenario import Aim, Event, EventKind, Fault, Policy, Scenario
from simulations.toml_table import TomlTable

BUILT_IN = ("year-of-requests", "site-withdraws", "outage", "bad-data")
BUILT_IN_FOLDER = Path(__file__).parent / "builtin"
POLICY_KEYS = tuple(item.name for item in fields(Policy))

_LAST_DAY = 36_500
_TOP_KEYS = ("title", "description", "days", "checkpoints", "data", "cohort", "settings", "policy", "event")
_EVENT_KEYS: dict[EventKind, tuple[str, ...]] = {
    "erase": ("until", "count", "share", "ids", "where", "aim"),
    "new-patients": ("until", "count", "share", "every"),
    "join": (),
    "withdraw": (),
    "offline": ("until",),
    "bad-data": ("found", "count", "share", "fault", "columns", "factor"),
}
_NEEDS_ONE_OF: dict[EventKind, list[tuple[str, ...]]] = {
    "erase": [("count", "share", "ids", "where")],
    "new-patients": [("count", "share")],
    "join": [("site", "site_rank")],
    "withdraw": [("site", "site_rank")],
    "offline": [("site", "site_rank"), ("until",)],
    "bad-data": [("site", "site_rank"), ("count", "share"), ("found",)],
}


def load_scenario(file_or_name: str | Path, policy: Mapping[str, Any] | None = None) -> Scenario:
    """A built-in scenario or a TOML file, with the keys of `policy` in the place of its own."""
    given = str(file_or_name)
    path = BUILT_IN_FOLDER / f"{given}.toml" if given in BUILT_IN else Path(given)
    if not path.exists():
        raise InputError(
            f"There is no scenario file or built-in scenario {given!r}; {suggest(given, BUILT_IN)}"
        )
    table, name = read_toml(path), given if given in BUILT_IN else path.name
    if policy and isinstance(table.setdefault("policy", {}), dict):
        if policy.get("batch") == 1:  # at once, whatever the file says about waiting
            table["policy"].pop("batch_days", None)
        table["policy"] |= policy
    with blaming(name):
        return scenario_from_table(table, name, path.parent)


def scenario_from_table(table: Mapping[str, Any], name: str = "scenario", folder: Path = Path()) -> Scenario:
    """A scenario from the tables and keys of a file."""
    top = TomlTable(table, _TOP_KEYS)
    policy = _policy(TomlTable(table.get("policy", {}), POLICY_KEYS, "policy."))
    events = tuple(_event(number, one) for number, one in enumerate(top.items("event", dict), 1))
    latest = max((event.until for event in events), default=0.0)
    days = top.number("days", float, 1, _LAST_DAY, max(1.0, latest + (policy.batch_days or 0)))
    for event in events:
        if event.until > days:
            key = "day" if event.day > days else "found" if event.kind == "bad-data" else "until"
            event.refuse(key, f"is after the last day, {days:g}; move it, or raise 'days'.")
    return Scenario(
        name=name,
        title=top.get("title", str, name),
        description=" ".join(top.get("description", str, "").split()),
        days=days,
        events=events,
        policy=policy,
        checkpoints=top.number("checkpoints", int, 2, MOST_CHECKPOINTS, MOST_CHECKPOINTS),
        table=table,
        folder=folder,
    )


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the scenario's name before a refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Scenario {name}: {error}") from None


def _policy(table: TomlTable) -> Policy:
    batch_days = table.number("batch_days", float, 0, _LAST_DAY)
    return Policy(
        batch=table.number("batch", int, 1, default=1 if batch_days is None else None),
        batch_days=batch_days,
        unreachable=table.choice("unreachable", ("wait", "leave-out"), "wait"),
        deadline_days=table.number("deadline_days", float, 0, _LAST_DAY, Policy.deadline_days),
    )


def _event(number: int, given: Mapping[str, Any]) -> Event:
    prefix, common = f"event[{number}].", ("kind", "day", "site", "site_rank")
    any_kind = TomlTable(given, [*common, *(key for keys in _EVENT_KEYS.values() for key in keys)], prefix)
    kind = any_kind.choice("kind", get_args(EventKind))
    for key in given:
        if key not in (own := (*common, *_EVENT_KEYS[kind])):
            any_kind.refuse(key, f"is not for an event of kind {kind!r}; {suggest(key, own)}")
    # Site names and ids are text, but people write the numeric ones without quotes.
    table = TomlTable(
        {**given, **{key: _as_text(given[key]) for key in ("site", "ids") if key in given}}, own, prefix
    )
    for keys in (("day",), *_NEEDS_ONE_OF[kind]):
        if not any(key in table for key in keys):
            others = f" or {' or '.join(map(repr, keys[1:]))}" if keys[1:] else ""
            table.refuse(keys[0], f"is missing; give it{others}.")
    for keys in (("site", "site_rank"), ("count", "share", "ids"), ("ids", "where"), ("ids", "aim")):
        table.at_most_one(*keys)
    day, end = table.number("day", float, 0, _LAST_DAY), "found" if kind == "bad-data" else "until"
    until = table.number(end, float, 0, _LAST_DAY, day)
    if until < day or (until == day and kind in ("offline", "bad-data")):
        table.refuse(end, f"is day {until:g}, but the event starts on day {day:g}; give a later day.")
    event = Event(
        number=number,
        kind=kind,
        day=day,
        until=until,
        site=table.get("site", str),
        site_rank=table.get("site_rank", int),
        count=table.number("count", int, 1),
        share=table.number("share", float, 0, 1),
        aim=table.choice("aim", get_args(Aim), "uniform"),
        ids=tuple(table.items("ids", str)),
        where=_conditions(table),
        every=table.number("every", float, 0.01, _LAST_DAY, Event.every),
        fault=table.choice("fault", get_args(Fault)) if kind == "bad-data" else None,
        columns=tuple(table.items("columns", str)),
        factor=table.number("factor", float, 1e-9, 1e9, Event.factor),
    )
    _check_effect(event, table)
    return event


def _check_effect(event: Event, table: TomlTable) -> None:
    """Refuse a key that would silently do nothing."""
    if event.share == 0:
        table.refuse("share", "is 0; give a share above 0, or leave the event out.")
    if "aim" in table and event.count is None and event.share is None:
        table.refuse("aim", "chooses among patients, so it needs 'count' or 'share'; add one.")
    if "every" in table and event.until == event.day:
        table.refuse("every", "spaces deliveries over a period; add a later 'until'.")
    for key in ("columns", "factor"):
        if key in table and event.fault == "flipped-labels":
            table.refuse(key, "is not for flipped labels; leave it out.")


def _conditions(table: TomlTable) -> tuple[str, ...]:
    """One text may join several with `and`. In a list each stands whole, so a name may hold that word."""
    where = table.table.get("where")
    return tuple(where.split(" and ") if isinstance(where, str) else table.items("where", str))


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return [_as_text(one) for one in value]
    return str(value) if type(value) is int else value
