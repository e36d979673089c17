import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Literal

import pytest
from annotated_types import Ge, Le

from pateraser_fl.errors import InputError
from pateraser_fl.validation import OneOrMore, validate


@dataclass(frozen=True)
class Step:
    kind: Literal["erase", "join"]
    count: Annotated[int, Ge(1)] = 1
    at: OneOrMore[Annotated[float, Le(1)]] = ()
    who: int | str | None = None

    def __post_init__(self):
        if self.count == 13:
            raise InputError("Not 13.")


@dataclass(frozen=True)
class Script:
    steps: tuple[Step, ...] = ()
    named: dict[str, Step] = field(default_factory=dict)
    last: Step | None = None
    on: bool = False


def test_tables_become_dataclasses():
    table = {"steps": [{"kind": "join", "at": 1}, {"kind": "erase", "at": [0.5, 1], "who": "7"}]}
    assert validate(Script, table) == Script(
        (Step("join", at=(1.0,)), Step("erase", 1, (0.5, 1.0), "7"))
    )


def test_text_from_flags_is_converted():
    table = {"on": "on", "last": {"kind": "join", "count": "3", "at": "0.5"}}
    assert validate(Script, table, from_text=True) == Script(last=Step("join", 3, (0.5,)), on=True)


@pytest.mark.parametrize(
    ("step", "key", "words"),
    [
        ({"knd": "join"}, ".knd", "Unexpected"),
        ({}, ".kind", "required"),
        ({"kind": "jion"}, ".kind", "'erase' or 'join'"),
        ({"kind": "join", "count": "3"}, ".count", "integer"),
        ({"kind": "join", "count": True}, ".count", "integer"),
        ({"kind": "join", "count": 0}, ".count", "or equal to 1"),
        ({"kind": "join", "at": [0, 2]}, ".at[2]", "or equal to 1"),
        ({"kind": "join", "at": []}, ".at", "at least 1 item"),
        ({"kind": "join", "at": -math.inf}, ".at[1]", "finite"),
        ({"kind": "join", "who": 1.5}, ".who.str", "string"),
        (3, "", "object"),
    ],
)
def test_an_error_is_one_line_that_names_the_key(step, key, words):
    with pytest.raises(
        InputError, match=re.escape(f"Key 'x.steps[1]{key}': ") + f"[^.]*{words}"
    ) as caught:
        validate(Script, {"steps": [step]}, "x")
    assert "\n" not in str(caught.value)


def test_a_dataclass_speaks_for_itself():
    with pytest.raises(InputError, match=r"^Not 13\.$"):
        validate(Script, {"last": {"kind": "join", "count": 13}})


def test_keys_are_named_inside_optional_and_named_tables():
    with pytest.raises(InputError, match=r"named\.a\.cont.*last\.cont"):
        validate(Script, {"named": {"a": {"cont": 1}}, "last": {"cont": 1}})
