"""A comparison's outcomes, gathered over the seeds, as JSON and as tidy records."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, Self

from pateraser_fl.methods import method_options
from pateraser_fl.scoring import HEADLINE
from simulations.comparison.intervals import Estimate, estimate, paired_difference
from simulations.comparison.outcome import Outcome
from simulations.comparison.plan import Point, Run, plain_value


@dataclass(frozen=True, eq=False)
class Entry:
    """One method at one point of the sweeps: a line of the tables.

    Attributes:
        options: the method's settings.
        outcomes: by seed.
    """

    method: str
    point: Point
    options: Mapping[str, Any]
    outcomes: Mapping[int, Outcome]

    @property
    def errors(self) -> list[str]:
        """The reason for each seed that failed."""
        return [one.error for one in self.outcomes.values() if one.error is not None]

    @property
    def failed(self) -> bool:
        """Whether no seed gave a result."""
        return len(self.errors) == len(self.outcomes)

    @property
    def notes(self) -> list[str]:
        return list(dict.fromkeys(note for one in self.outcomes.values() for note in one.notes))

    def values(self, measure: str) -> list[Any]:
        """A measure for each seed; None where the run failed or does not define it."""
        return [one.measures.get(measure) for one in self.outcomes.values()]

    def estimate(self, measure: str) -> Estimate | None:
        return estimate(self.values(measure))

    def mean(self, measure: str) -> float | None:
        found = self.estimate(measure)
        return None if found is None else found.mean

    def always(self, measure: str) -> bool | None:
        """Whether a verdict held with every seed that gave one; None if none did."""
        verdicts = [value for value in self.values(measure) if value is not None]
        return all(verdicts) if verdicts else None

    @property
    def speed_up(self) -> float | None:
        """The mean time of its own retraining over that of an erasure round."""
        erasure, retraining = self.mean("erasure_seconds"), self.mean("retrain_seconds")
        return retraining / erasure if erasure and retraining else None


@dataclass(frozen=True, eq=False)
class Comparison:
    """The outcome of `compare`.

    Attributes:
        resumed: how many runs were taken from an earlier call.
    """

    entries: Sequence[Entry]
    resumed: int = 0

    @classmethod
    def of(cls, outcomes: Mapping[Run, Outcome], resumed: int = 0) -> Self:
        """Gather runs that are in the order of `plan_runs`."""
        entries = []
        for (method, point), group in groupby(outcomes, lambda run: (run.method, run.point)):
            runs = list(group)
            by_seed = {run.settings.seed: outcomes[run] for run in runs}
            entries.append(Entry(method, point, method_options(runs[0].settings.method), by_seed))
        return cls(entries, resumed)

    @property
    def methods(self) -> list[str]:
        return list(dict.fromkeys(entry.method for entry in self.entries))

    @property
    def seeds(self) -> list[int]:
        return list(self.entries[0].outcomes)

    @property
    def keys(self) -> list[str]:
        """The settings that are swept."""
        points = sorted((entry.point for entry in self.entries), key=len, reverse=True)
        return list(dict.fromkeys(key for point in points for key in point))

    @property
    def measures(self) -> list[str]:
        outcomes = (one for entry in self.entries for one in entry.outcomes.values())
        return list(dict.fromkeys(name for one in outcomes for name in one.measures))

    @property
    def has_failures(self) -> bool:
        return any(entry.errors for entry in self.entries)

    def has(self, measure: str) -> bool:
        """Whether any run defines the measure."""
        return any(value is not None for entry in self.entries for value in entry.values(measure))

    def against_first(self, entry: Entry, measure: str) -> Estimate | None:
        """The paired difference from the first method, if that has exactly one entry at the same point."""
        matches = [
            other
            for other in self.entries
            if other.method == self.entries[0].method
            and all(entry.point.get(key, value) == value for key, value in other.point.items())
        ]
        if len(matches) != 1 or matches[0] is entry:
            return None
        return paired_difference(entry.values(measure), matches[0].values(measure))

    def estimates(self, entry: Entry) -> dict[str, Estimate]:
        """Each number's mean over the seeds, and each score's paired difference from the first method."""
        numbers = [name for name in self.measures if not any(isinstance(v, str) for v in entry.values(name))]
        own = {name: entry.estimate(name) for name in numbers}
        paired = {
            f"after_{name}_minus_first": self.against_first(entry, f"after_{name}") for name in HEADLINE
        }
        return {name: value for name, value in (own | paired).items() if value is not None}

    def entries_json(self) -> list[dict[str, Any]]:
        return [
            {
                "method": entry.method,
                "sweep": dict(entry.point),
                "method_settings": {key: plain_value(value) for key, value in entry.options.items()},
                "status": "failed" if entry.failed else "partly failed" if entry.errors else "ok",
                "equals_retrain": entry.always("equals_retrain"),
                "equals_retrain_given_partition": entry.always("equals_retrain_given_partition"),
                "speed_up": entry.speed_up,
                "summary": {name: asdict(value) for name, value in self.estimates(entry).items()},
                "notes": entry.notes,
                "runs": [_run_fields(seed, one) for seed, one in entry.outcomes.items()],
            }
            for entry in self.entries
        ]

    def run_records(self) -> list[dict[str, Any]]:
        """One record a run."""
        keys = self.keys
        return [
            _identity(entry, keys) | _run_fields(seed, one)
            for entry in self.entries
            for seed, one in entry.outcomes.items()
        ]

    def summary_records(self) -> list[dict[str, Any]]:
        """One record for each measure of each entry."""
        keys = self.keys
        return [
            _identity(entry, keys) | {"measure": name} | asdict(value)
            for entry in self.entries
            for name, value in self.estimates(entry).items()
        ]


def _identity(entry: Entry, keys: Sequence[str]) -> dict[str, Any]:
    """The prefix keeps a researcher's setting from taking the column of a measure."""
    return {"method": entry.method} | {f"sweep_{key}": entry.point.get(key) for key in keys}


def _run_fields(seed: int, outcome: Outcome) -> dict[str, Any]:
    status = "ok" if outcome.error is None else "failed"
    return {"seed": seed, "status": status, "error": outcome.error, **outcome.measures}
