"""Reading a scenario file, with every check that needs no patient data."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args

from annotated_types import Ge, Le

from pateraser_fl.errors import InputError, suggest
from pateraser_fl.settings_file import read_toml
from pateraser_fl.validation import OneOrMore, key_error, validate
from simulations.scenarios.scenario import (
    MOST_CHECKPOINTS,
    Day,
    Event,
    EventKind,
    Fault,
    Policy,
    Scenario,
)

BUILT_IN = ("year-of-requests", "site-withdraws", "outage", "bad-data", "selective-withdrawal")
BUILT_IN_FOLDER = Path(__file__).parent / "builtin"

_COMMON_KEYS = ("kind", "day", "site", "site_rank")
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
    "bad-data": [("site", "site_rank"), ("count", "share"), ("found",), ("fault",)],
}
_AT_MOST_ONE_OF = (
    ("site", "site_rank"),
    ("count", "share", "ids"),
    ("ids", "where"),
    ("ids", "aim"),
)


@dataclass(frozen=True)
class _TopLevel:
    """The keys of a file. `options` checks the three tables that stand for flags."""

    title: str | None = None
    description: str = ""
    days: Annotated[float, Ge(1), Le(36_500)] | None = None
    checkpoints: Annotated[int, Ge(2), Le(MOST_CHECKPOINTS)] = MOST_CHECKPOINTS
    data: Any = None
    cohort: Any = None
    settings: Any = None
    policy: Policy = field(default_factory=Policy)
    event: OneOrMore[dict[str, Any]] = ()


def load_scenario(
    file_or_name: str | Path,
    policy: Mapping[str, Any] | None = None,
) -> Scenario:
    """A built-in scenario or a TOML file, with the keys of `policy` in the place of its own."""
    given = str(file_or_name)
    path = BUILT_IN_FOLDER / f"{given}.toml" if given in BUILT_IN else Path(given)
    if not path.exists():
        advice = suggest(given, BUILT_IN)
        raise InputError(f"There is no scenario file or built-in scenario {given!r}; {advice}")
    table = read_toml(path)
    name = given if given in BUILT_IN else path.name
    if policy and isinstance(table.setdefault("policy", {}), dict):
        if policy.get("batch") == 1:  # at once, whatever the file says about waiting
            table["policy"].pop("batch_days", None)
        table["policy"] |= policy
    with blaming(name):
        return scenario_from_table(table, name, path.parent)


def scenario_from_table(
    table: Mapping[str, Any],
    name: str = "scenario",
    folder: Path = Path(),
) -> Scenario:
    """A scenario from the tables and keys of a file of that name, whose paths start in that folder."""
    top: _TopLevel = validate(_TopLevel, table)
    policy = top.policy
    if policy.batch_days is not None and "batch" not in table["policy"]:
        policy = replace(policy, batch=None)
    events = tuple(_event(number, keys) for number, keys in enumerate(top.event, 1))
    last_event = max((event.until for event in events), default=0)
    days = top.days or max(1.0, last_event + (policy.batch_days or 0))
    for event in events:
        if event.until > days:
            key = "day" if event.day > days else _end_key(event.kind)
            event.refuse(key, f"is after the last day, {days:g}; move it, or raise 'days'.")
    description = " ".join(top.description.split())
    return Scenario(
        name,
        top.title or name,
        description,
        days,
        events,
        policy,
        top.checkpoints,
        table,
        folder,
    )


@contextmanager
def blaming(name: str) -> Iterator[None]:
    """Put the scenario's name before a refusal."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Scenario {name}: {error}") from None


def _event(number: int, given: dict[str, Any]) -> Event:
    place = f"event[{number}]"
    kind = _checked_kind(given, place)
    end = _end_key(kind)
    day: float = validate(Day, given["day"], f"{place}.day")
    until: float = validate(Day, given.pop(end, day), f"{place}.{end}")
    # Site names and ids are text, but people write the numeric ones without quotes.
    given |= {key: _as_text(given[key]) for key in ("site", "ids") if key in given}
    if isinstance(given.get("where"), str):  # in a list each stands whole, so a name may hold "and"
        given["where"] = given["where"].split(" and ")
    event: Event = validate(
        Event,
        given | {"number": number, "until": until},
        place,
    )
    if until < day or (until == day and kind in ("offline", "bad-data")):
        event.refuse(
            end, f"is day {until:g}, but the event starts on day {day:g}; give a later day."
        )
    # These keys would silently do nothing.
    if "aim" in given and event.count is None and event.share is None:
        event.refuse("aim", "chooses among patients, so it needs 'count' or 'share'; add one.")
    if "every" in given and until == day:
        event.refuse("every", "spaces deliveries over a period; add a later 'until'.")
    for key in ("columns", "factor"):
        if key in given and event.fault == "flipped-labels":
            event.refuse(key, "is not for flipped labels; leave it out.")
    return event


def _end_key(kind: EventKind) -> str:
    return "found" if kind == "bad-data" else "until"


def _checked_kind(given: Mapping[str, Any], place: str) -> EventKind:
    """The event's kind, if it has the keys that this kind needs and no others."""

    def refuse(key: str, problem: str) -> NoReturn:
        raise key_error(f"{place}.{key}", problem)

    if "kind" not in given:
        refuse("kind", f"is missing; choose from {', '.join(_EVENT_KEYS)}.")
    kind: EventKind = validate(EventKind, given["kind"], f"{place}.kind")
    known = (*_COMMON_KEYS, *_EVENT_KEYS[kind])
    for key in given:
        if key not in known:
            refuse(key, f"is not for an event of kind {kind!r}; {suggest(key, known)}")
    for keys in (("day",), *_NEEDS_ONE_OF[kind]):
        if not given.keys() & keys:
            advice = f"choose from {', '.join(get_args(Fault))}" if "fault" in keys else "give it"
            refuse(keys[0], f"is missing; {' or '.join([advice, *map(repr, keys[1:])])}.")
    for keys in _AT_MOST_ONE_OF:
        both = [key for key in keys if key in given]
        if len(both) > 1:
            refuse(both[1], f"cannot stand beside {both[0]!r}; keep one of them.")
    return kind


def _as_text(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_text, value))
    return str(value) if type(value) is int else value
