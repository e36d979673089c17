"""A comparison's records, gathered over the seeds into the lines of its tables."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, TypeAlias

from pateraser_fl.methods.registry import method_name, method_options
from pateraser_fl.scoring import HEADLINE
from pateraser_fl.settings import Settings
from simulations.experiment.intervals import Estimate
from simulations.experiment.records import Records
from simulations.experiment.trial import Trial
from simulations.report.formats import counted
from simulations.report.tables import TextTable

_NOT_SWEPT = "any"


@dataclass(frozen=True, eq=False)
class Entry(Records):
    """One method at one point of the sweeps, with a record for each seed.

    Attributes:
        method: the name that tables show.
        point: the swept values that apply to the method.
        implementation, options: the method's own name or `module:Class`, and its settings.
        settings: those of the first seed.
    """

    method: str
    point: Mapping[str, Any]
    implementation: str
    options: Mapping[str, Any]
    settings: Settings

    @property
    def failed(self) -> bool:
        """Whether no seed gave a result."""
        return len(self.errors) == len(self)

    @property
    def refused(self) -> bool:
        """Whether the method declines this kind of request."""
        return all(one.refused for one in self)

    @property
    def status(self) -> str:
        return (
            "refused"
            if self.refused
            else "failed"
            if self.failed
            else "partly failed"
            if self.errors
            else "ok"
        )

    @property
    def speed_up(self) -> float | None:
        """The mean time of its own retraining over that of an erasure round."""
        erasure, retraining = self.mean("erasure_seconds"), self.mean("retrain_seconds")
        return retraining / erasure if erasure and retraining else None


Cell: TypeAlias = Callable[[Entry], str]


def entry_name(entry: Entry, leave_out: str = "") -> str:
    """The method with its swept values."""
    values = ", ".join(f"{key}={value}" for key, value in entry.point.items() if key != leave_out)
    return f"{entry.method} ({values})" if values else entry.method


class Entries:
    """All the entries of a comparison.

    Attributes:
        keys: the settings that are swept.
        measures: the names of all that any trial measured.
        plant: the kind of signal that was planted, if any.
        bad_data: a description of each such event of the scenario, by its number.
    """

    def __init__(self, trials: Sequence[Trial], records: Records) -> None:
        self.records, self.entries = records, list[Entry]()
        pairs = zip(trials, records, strict=True)
        for (name, point), group in groupby(pairs, lambda pair: (pair[1]["method"], pair[1]["sweep"])):
            own_trials, own = zip(*group, strict=True)
            settings = own_trials[0].settings
            method = settings.method
            self.entries.append(
                Entry(own, name, point, method_name(method), method_options(method), settings)
            )
        self.methods, self.seeds = records.distinct("method"), records.distinct("seed")
        points = sorted(records.values("sweep"), key=len, reverse=True)
        self.keys = list(dict.fromkeys(key for point in points for key in point))
        self.measures = list(dict.fromkeys(name for one in records for name in one.measures))
        self.plant, scenario = trials[0].deletion.plant, trials[0].scenario
        self.bad_data = {
            event.number: f"the {event.fault.replace('-', ' ')} of days {event.day:g} to {event.until:g}"
            for event in (scenario.events if scenario else ())
            if event.fault
        }

    def table(self, caption: str, columns: Mapping[str, Cell]) -> TextTable:
        """A line for each entry. One without results says why, once."""
        rows = []
        for entry in self.entries:
            name, done = entry.method, len(entry) - len(entry.errors)
            if entry.errors and done:
                name += f" ({done} of {counted(len(entry), 'seed')})"
            cells = (
                [cell(entry) for cell in columns.values()]
                if done
                else [entry.status, *"–" * (len(columns) - 1)]
            )
            rows.append([name, *(str(entry.point.get(key, _NOT_SWEPT)) for key in self.keys), *cells])
        return TextTable(["Method", *self.keys, *columns], rows, caption, text_columns=1 + len(self.keys))

    def has(self, measure: str) -> bool:
        """Whether any trial defines the measure."""
        return bool(self.records.distinct(measure))

    def against_first(self, entry: Entry, measure: str) -> Estimate | None:
        """The paired difference from the first method, if that has exactly one entry at the same point."""
        matches = [
            other
            for other in self.entries
            if other.method == self.methods[0]
            and all(entry.point.get(key, value) == value for key, value in other.point.items())
        ]
        return entry.minus(matches[0], measure) if len(matches) == 1 and matches[0] is not entry else None

    def estimates(self, entry: Entry) -> dict[str, Estimate]:
        """Each number's mean over the seeds, and each score's paired difference from the first method."""
        numbers = [name for name in self.measures if not any(isinstance(v, str) for v in entry.values(name))]
        found = {name: entry.estimate(name) for name in numbers}
        found |= {f"after_{one}_minus_first": self.against_first(entry, f"after_{one}") for one in HEADLINE}
        return {name: value for name, value in found.items() if value is not None}
