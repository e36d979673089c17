"""Options declared once, as the fields of a frozen dataclass.

A field such as `erase_random` gives the flag `--erase-random`, the Python keyword `erase_random=`, and, if
it names a `table`, that key of a scenario file. All three are converted and checked by the same function.

An option that a scenario or saved settings can also set is None unless it is given; a list is then empty.
"""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import Field, dataclass, field, fields
from typing import Any, Self, TypeVar, dataclass_transform

from pateraser_fl.cli import shell
from pateraser_fl.cli.shell import flag_name as flag_name
from pateraser_fl.errors import InputError, suggest

_Class = TypeVar("_Class", bound=type)


@dataclass_transform(frozen_default=True, kw_only_default=True, eq_default=False)
def options_class(cls: _Class) -> _Class:
    """Make a subclass of `Options` a frozen dataclass."""
    return dataclass(cls, frozen=True, kw_only=True, eq=False)  # type: ignore[return-value]


def option(
    help: str,
    metavar: str | None = None,
    parse: Callable[[str], Any] = str,
    default: Any = None,
    **more: Any,
) -> Any:
    """A field of one value.

    Args:
        help, metavar: for `--help` and the flag reference.
        parse: reads the value from its text.
        default: only for an option that nothing else can set.
        more: `group`, its heading in `--help`; `table`, the scenario file's table that may set it;
            `aliases`, other flags; `convert`, to take a Python value otherwise than by its text;
            and arguments of argparse's `add_argument`.
    """

    def convert(value: Any) -> Any:
        if _is_list(value):
            raise TypeError
        choices = more.get("choices")
        if choices and value not in choices:
            raise ArgumentTypeError(f"must be one of {', '.join(choices)}, got {value!r}")
        return parse(str(value))

    flag = {"help": help, "metavar": metavar, "type": parse, "convert": convert}
    return field(default=default, metadata=flag | more)


def switch(help: str, **more: Any) -> Any:
    """A field that is False unless its flag is given. The arguments are those of `option`."""

    def convert(value: Any) -> bool:
        if value not in (True, False):
            raise ArgumentTypeError(f"must be true or false, got {value!r}")
        return bool(value)

    flag = {"help": help, "action": "store_true", "convert": convert}
    return field(default=False, metadata=flag | more)


def list_option(
    help: str,
    metavar: str,
    parse: Callable[[str], list[Any]] = shell.comma_list,
    default: Any = (),
    *,
    item: Callable[[Any], Any] = str,
    gather: Callable[[list[Any]], Any] = tuple,
    may_be_empty: bool = False,
    **more: Any,
) -> Any:
    """A field of several items, whose flag may be repeated. The other arguments are those of `option`.

    Args:
        parse: the items of one flag's text.
        item: converts an element of a Python list, or a (key, value) pair of a dict.
        gather: makes the field's value from all the items.
        may_be_empty: whether Python may give an empty list.
    """

    def convert(value: Any) -> Any:
        if isinstance(value, str):
            return gather(parse(value))
        if isinstance(value, Mapping):
            value = value.items()
        items = [item(element) for element in as_list(value)]
        if not (items or may_be_empty):
            raise ArgumentTypeError("is empty; fill it or leave it out")
        return gather(items)

    flag = {
        "help": help,
        "metavar": metavar,
        "type": parse,
        "action": "extend",
        "convert": convert,
        "gather": gather,
    }
    return field(default_factory=lambda: default, metadata=flag | more)


def dict_option(help: str, metavar: str = "KEY=VALUE", **more: Any) -> Any:
    """A `list_option` of keys and values, which Python gives as a dict."""
    usual: dict[str, Any] = {"parse": key_value, "item": pair, "gather": dict}
    return list_option(help, metavar, default={}, may_be_empty=True, **usual | more)


def key_value(text: str) -> list[tuple[str, str]]:
    """The one pair of `KEY=VALUE`."""
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise ArgumentTypeError(f"must be KEY=VALUE, got {text!r}")
    return [(key.strip(), value.strip())]


def pair(given: Any) -> tuple[str, Any]:
    """An item of a Python dict, with its key as text."""
    if not isinstance(given, tuple):
        raise TypeError
    key, value = given
    return str(key), value


def as_list(value: Any) -> list[Any]:
    """The elements of a list, or else the single value."""
    return list(value) if _is_list(value) else [value]


def _is_list(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str)


@options_class
class Options:
    """The base of every group of options. Groups are combined by inheriting from several."""

    def __post_init__(self) -> None:
        """Subclasses refuse here what no single option shows to be wrong, and call this."""

    @classmethod
    def add_flags(cls, parser: ArgumentParser, **changes: Mapping[str, Any]) -> None:
        """Add a flag for each field. `changes` holds, by field, other arguments for `add_argument`."""
        groups: dict[str | None, Any] = {None: parser}
        for declared in fields(cls):
            arguments = {**declared.metadata, **changes.get(declared.name, {})}
            title = arguments.pop("group", None)
            aliases = arguments.pop("aliases", ())
            for own_key in ("convert", "gather", "table"):
                arguments.pop(own_key, None)
            if title not in groups:
                groups[title] = parser.add_argument_group(title)
            groups[title].add_argument(flag_name(declared.name), *aliases, **arguments)

    @classmethod
    def from_flags(cls, args: Namespace) -> Self:
        """The options among parsed flags. A field without a flag there keeps its default."""
        given = {}
        for declared in fields(cls):
            value = getattr(args, declared.name, None)
            if value is not None:
                gather = declared.metadata.get("gather")
                given[declared.name] = gather(value) if gather else value
        return cls(**given)

    @classmethod
    def from_keywords(cls, **keywords: Any) -> Self:
        """The options that the flags of the same names would give. None stands for one that is not given."""
        known = {declared.name: declared for declared in fields(cls)}
        known.pop("json", None)  # Python gets objects instead
        return cls(**converted(keywords, known, "keyword"))

    @classmethod
    def run_command(
        cls,
        prog: str,
        description: str | None,
        command: Callable[[Self], int],
        argv: Sequence[str] | None,
        **helps: str,
    ) -> int:
        """Parse `argv`, call the command and return its exit status. `helps` replaces flags' help."""
        parser = shell.Parser(prog=prog, description=description)
        changes = {name: {"help": text} for name, text in helps.items()}
        cls.add_flags(parser, **changes)
        return shell.run_command(parser, lambda args: command(cls.from_flags(args)), argv)

    def given(self) -> dict[str, Any]:
        """The options that have a value: all but None, an empty list and a switch that is off."""
        values = {declared.name: getattr(self, declared.name) for declared in fields(self)}
        return {name: value for name, value in values.items() if _has_value(value)}


def converted(
    values: Mapping[str, Any],
    known: Mapping[str, Field[Any]],
    noun: str,
    prefix: str = "",
) -> dict[str, Any]:
    """Python values as their fields hold them.

    Args:
        values, known: the values and the fields, by the name that the user writes.
        noun, prefix: what a refusal calls a name, and what it puts before it.
    """
    result = {}
    for name, value in values.items():
        if name not in known:
            raise InputError(f"Unknown {noun} {prefix + name!r}; {suggest(name, known)}")
        if value is None:
            continue
        declared = known[name]
        subject = f"{noun.capitalize()} {prefix + name!r}"
        try:
            result[declared.name] = declared.metadata["convert"](value)
        except ArgumentTypeError as error:
            raise InputError(f"{subject} {error}.") from None
        except InputError:
            raise
        except (TypeError, ValueError):
            # Only a scalar is quoted: a list or a table that was given by mistake may hold patients.
            got = (
                repr(value)
                if isinstance(value, str | float | int)
                else f"this {type(value).__name__}"
            )
            usage = f"{flag_name(declared.name)} {declared.metadata.get('metavar') or ''}".strip()
            raise InputError(f"{subject} cannot be {got}; give what {usage} takes.") from None
    return result


def _has_value(value: Any) -> bool:
    if isinstance(value, bool | tuple | Mapping):
        return bool(value)
    return value is not None
