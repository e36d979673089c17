"""What a trial leaves behind, and the means over several. No record holds a patient's id."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from pateraser_fl import Model
from simulations.experiment.intervals import Estimate, estimate, mean_of, paired_difference

Measures: TypeAlias = dict[str, float | bool | str | None]
"""Figures by name. None marks one that the trial does not define."""
Curves: TypeAlias = dict[str, list[float | None]]
"""Figures by name, one for each round of unlearning or each request."""

_RANGES = {
    r".*(seconds|bytes|rounds).*|.*_contacted|distance_(?!closed).*|harm_(?!clear).*": (
        0.0,
        math.inf,
    ),
    r".*_(gain|lead)|(?!mean_).*_gap": (-1.0, 1.0),
    r"(before|after|audit|same_cost|event\d+)_.*|mean_gap|recovered|(equals|matches)_retrain.*"
    r"|same_schema|harm_clear|.*_(original|untouched|unlearned|retrained|reference|noise)": (
        0.0,
        1.0,
    ),
}
"""The values that a measure can have, by the first pattern that its name matches."""


class Models(NamedTuple):
    """A trial's model before erasure, after it, and trained from scratch. None if too few patients remain."""

    original: Model
    unlearned: Model | None
    retrained: Model | None


@dataclass(frozen=True)
class Record:
    """One trial's labels with its measures and its models' notes, or with the reason why it has none.

    Attributes:
        status: "refused" is no failure: the method declines this kind of request.
        by_request: see `Forgetting`.
        own: the keys that a researcher's functions gave.
    """

    labels: Mapping[str, Any]
    measures: Measures = field(default_factory=dict)
    notes: Sequence[str] = ()
    error: str | None = None
    models: Models | None = None
    curves: Curves = field(default_factory=dict)
    status: Literal["ok", "failed", "refused"] = "ok"
    own: Sequence[str] = ()
    by_request: Curves = field(default_factory=dict)

    def __getitem__(self, name: str) -> Any:
        """A label or a measure; None if there is no such."""
        return self.labels.get(name, self.measures.get(name))


@dataclass(frozen=True, eq=False)
class Records:
    """Records in the order of their trials, to be selected and averaged by name."""

    records: Sequence[Record]

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def where(self, **wanted: Any) -> "Records":
        """The records that have those values."""
        return Records(
            [record for record in self if all(record[name] == wanted[name] for name in wanted)]
        )

    def values(self, name: str) -> list[Any]:
        """That label or measure of each record."""
        return [record[name] for record in self]

    def distinct(self, name: str) -> list[Any]:
        """The values that are defined, each once."""
        return [value for value in dict.fromkeys(self.values(name)) if value is not None]

    def groups(self, *names: str) -> dict[tuple[Any, ...], "Records"]:
        """The records for each combination of those labels' values."""
        found: dict[tuple[Any, ...], list[Record]] = {}
        for record in self:
            found.setdefault(tuple(record[name] for name in names), []).append(record)
        return {values: Records(records) for values, records in found.items()}

    def estimate(self, name: str) -> Estimate | None:
        """That measure's mean with its interval, within its range; None if no record defines it."""
        if not any(name in record.own for record in self):
            for pattern, bounds in _RANGES.items():
                if re.fullmatch(pattern, name):
                    return estimate(self.values(name), bounds)
        return estimate(self.values(name))

    def mean(self, name: str) -> float | None:
        """The mean of `estimate`."""
        return mean_of(self.values(name))

    def minus(self, other: "Records", name: str) -> Estimate | None:
        """The paired difference from records of the same seeds, in the same order."""
        return paired_difference(self.values(name), other.values(name))

    def always(self, name: str) -> bool | None:
        """Whether a verdict held in every record that gives one; None if none does."""
        verdicts = self.distinct(name)
        return all(verdicts) if verdicts else None
