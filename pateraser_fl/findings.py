"""One rule for doubtful input: settle it, stop, or remark."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from pateraser_fl.errors import InputError


class Answer(NamedTuple):
    """One reading of a doubt, and the option that chooses it.

    Attributes:
        meaning: such as "if it means no value".
        option: the Python argument. Its flag has the same name: `row_numbers` is `--row-numbers`.
        value: a text, a number, the items of a list, or True for a switch.
    """

    meaning: str
    option: str
    value: str | int | tuple[str, ...] = True

    def as_argument(self) -> str:
        """As it is written in a Python call."""
        value = list(self.value) if isinstance(self.value, tuple) else self.value
        return f"{self.option}={value!r}"


@dataclass(frozen=True)
class Finding:
    """A doubt about the input.

    Attributes:
        kind: "settled" where one reading is clearly right or safe, and was taken; "stop" where readings
            give different results, or a row could be lost or come back; "remark" where the result is the
            same either way.
        text: whole sentences that name no flag. Only a stop's may quote a cell, as no report holds one.
        answers: for a stop, the likeliest first. Without any, the text says how to mend the input.
        quote: the cells in question, for the terminal alone.
    """

    kind: Literal["settled", "stop", "remark"]
    text: str
    answers: tuple[Answer, ...] = ()
    quote: str = ""

    def __str__(self) -> str:
        return f"{self.text} Found: {self.quote}" if self.quote else self.text


def settled(text: str, quote: str = "") -> Finding:
    """Say which reading was taken."""
    return Finding("settled", text, quote=quote)


def stop(text: str, *answers: Answer) -> Finding:
    """Ask the user, before anything changes."""
    return Finding("stop", text, answers)


def remark(text: str) -> Finding:
    """Say something that changes no result."""
    return Finding("remark", text)


class StopError(InputError):
    """The input can be read in several ways, and nothing was changed.

    Attributes:
        stops: every `Finding` that needs an answer, with the argument for each reading.
    """

    def __init__(self, stops: Iterable[Finding]) -> None:
        self.stops = tuple(stops)
        super().__init__(self.stops)

    def __str__(self) -> str:
        return self.explained(Answer.as_argument)

    def explained(self, spell: Callable[[Answer], str]) -> str:
        """A line for each stop and each answer, which `spell` writes as an argument or a flag."""
        several = len(self.stops) > 1
        lines = [f"{len(self.stops)} doubts need an answer."] if several else []
        for finding in self.stops:
            lines.append(f"- {finding}" if several else str(finding))
            lines += [f"    {spell(answer)}  {answer.meaning}" for answer in finding.answers]
        return "\n".join(lines)


def raise_stops(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Raise one `StopError` with all the stops, if there is any. Otherwise return each finding once."""
    distinct = tuple(dict.fromkeys(findings))
    stops = [finding for finding in distinct if finding.kind == "stop"]
    if stops:
        raise StopError(stops)
    return distinct
