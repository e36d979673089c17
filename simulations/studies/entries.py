"""A comparison's records, gathered over the seeds into entries: the lines of its tables and of its JSON."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from pateraser_fl import Settings
from pateraser_fl.arrays import Floats
from pateraser_fl.methods.registry import method_name, method_options
from pateraser_fl.scoring import HEADLINE
from simulations.experiment.forgetting import field_measures
from simulations.experiment.intervals import Estimate, holm, p_value
from simulations.experiment.records import Record, Records
from simulations.experiment.trial import Trial
from simulations.experiment.verdicts import (
    EVIDENCE,
    Judgement,
    inconclusive_measures,
    judge,
    verdict_of,
)
from simulations.studies.comparison import plain_value

_CHECKS = (
    "equals_retrain",
    "equals_retrain_up_to_rounding",
    "equals_retrain_given_partition",
    "same_schema",
)
_EXPERIMENT_KEYS = ("erased", "batch", "train_share", "test_share", "sites", "split")
"""The sweeps that change the patients or the requests, so that their values are separate experiments."""


@dataclass(frozen=True, eq=False)
class Entry(Records):
    """One method at one point of the sweeps, with a record for each seed.

    Attributes:
        method: the name that tables show.
        point: the swept values that apply to the method.
        settings: those of the first seed.
        baseline: the first method's entry at the same point; None for that one, or if it has several.
        p_values: of the gaps to retraining, by measure, corrected for all the tests of its experiment.
    """

    method: str
    point: Mapping[str, Any]
    settings: Settings
    baseline: "Entry | None" = None
    p_values: dict[str, float] = field(default_factory=dict)

    def name(self, *without: str) -> str:
        """The method with its swept values, leaving out those keys."""
        values = _spelt(self.point, self.point.keys() - without)
        return f"{self.method} ({values})" if values else self.method

    def named(self, text: str) -> str:
        """A title or a key as the user reads it: with a time to event, the AUROC is a concordance."""
        if not self.settings.schema.time:
            return text
        return text.replace("AUROC", "Concordance").replace("auroc", "concordance")

    @property
    def line_name(self) -> str:
        """Its name within its experiment, with how many seeds gave a result if only some did."""
        return self.name(*_EXPERIMENT_KEYS) + self.shortfall

    @property
    def shortfall(self) -> str:
        """What follows its name in a table if only some seeds gave a result."""
        return f" ({self.finished} of {len(self)} seeds)" if 0 < self.finished < len(self) else ""

    @property
    def verdict(self) -> Judgement | None:
        """None if it had nothing to forget, or gave no result."""
        return verdict_of(self)

    def rank(self) -> tuple[bool, float]:
        """Its place in tables and plots: by the size of its gaps to retraining, and last if it did harm."""
        return self.verdict is Judgement.HARMED, self.mean("mean_gap") or 0

    @property
    def finished(self) -> int:
        """How many seeds gave a result."""
        return sum(record.status == "ok" for record in self)

    @property
    def status(self) -> str:
        """`ok`, `partly failed`, `failed`, or `refused` if the method declines this kind of request."""
        statuses = {record.status for record in self}
        if len(statuses) == 1:
            return statuses.pop()
        return "partly failed" if self.finished else "failed"

    @property
    def exactness(self) -> str | None:
        """The strongest sense in which erasure always equalled retraining. None if nobody was erased."""
        if self.always("equals_retrain") is None:
            return None
        given = "given noise" if self.settings.method.has_budget else "given partition"
        senses = zip(_CHECKS, ("yes", "up to rounding", given), strict=False)
        return next((sense for check, sense in senses if self.always(check)), "no")

    @property
    def speed_up(self) -> float | None:
        """The mean time of its own retraining, in the rounds that it needs, over that of an erasure round."""
        erasure = self.mean("erasure_seconds")
        retraining = self.mean("needed_seconds")
        return retraining / erasure if erasure and retraining else None

    def against_baseline(self, measure: str) -> Estimate | None:
        """The paired difference from the first method."""
        return self.minus(self.baseline, measure) if self.baseline else None

    def mean_curve(self, measure: str, step: str = "round") -> Floats:
        """The measure after each "round" of the last request, or after each "request".

        A seed with fewer of them keeps its last value.
        """
        curves = [(run.curves if step == "round" else run.by_request).get(measure) for run in self]
        whole = [np.array(curve) for curve in curves if curve and None not in curve]
        rounds = max(map(len, whole), default=0)
        padded = [np.pad(curve, (0, rounds - len(curve)), "edge") for curve in whole]
        return np.mean(padded, axis=0) if padded else np.empty(0)

    def summary(self) -> dict[str, dict[str, Any]]:
        """Each number's mean and interval, and each score's paired difference from the first method."""
        found = {}
        for name in dict.fromkeys(name for record in self for name in record.measures):
            if not any(isinstance(value, str) for value in self.values(name)):
                found[name] = self.estimate(name)
        for score in HEADLINE:
            found[f"after_{score}_minus_first"] = self.against_baseline(f"after_{score}")
        return {self.named(name): asdict(one) for name, one in found.items() if one}

    def json(self) -> dict[str, Any]:
        """Its item of the `results` in the JSON."""
        method = self.settings.method
        return {
            "method": self.method,
            "implementation": method_name(method),
            "sweep": dict(self.point),
            "method_settings": {
                key: plain_value(value) for key, value in method_options(method).items()
            },
            "status": self.status,
            "verdict": self.verdict,
            "evidence": {name: judge(self, name) for name in EVIDENCE},
            "p_values": self._renamed(self.p_values),
            **{name: self.always(name) for name in _CHECKS},
            "inconclusive": list(map(self.named, inconclusive_measures(self))),
            "privacy": method.guarantee(self.settings.schema, simulated=self.settings.simulated),
            "speed_up": self.speed_up,
            "summary": self.summary(),
            "notes": list(dict.fromkeys(note for record in self for note in record.notes)),
            "runs": [
                self.run_json(record)
                | {"by_round": self._renamed(record.curves)}
                | {"by_request": self._renamed(record.by_request)}
                for record in self
            ],
        }

    def run_json(self, record: Record) -> dict[str, Any]:
        """One seed's measures."""
        outcome = {"seed": record["seed"], "status": record.status, "error": record.error}
        return outcome | self._renamed(record.measures)

    def _renamed(self, values: Mapping[str, Any]) -> dict[str, Any]:
        return {self.named(name): value for name, value in values.items()}


class Entries:
    """All the entries of a comparison.

    Args:
        trials, records: in the same order, with the seeds of each entry side by side. All have one
            scenario and one deletion.

    Attributes:
        keys: the settings that are swept.
        experiments: the entries that share their patients and requests, by the swept values of those.
    """

    def __init__(self, trials: Sequence[Trial], records: Records) -> None:
        self.records = records
        self.trials = trials
        self.methods = records.distinct("method")
        self.seeds = records.distinct("seed")
        points = sorted(records.values("sweep"), key=len, reverse=True)
        self.keys = list(dict.fromkeys(key for point in points for key in point))
        self.entries: list[Entry] = []
        self.experiments: dict[str, list[Entry]] = {}
        for trial in trials[:: len(self.seeds)]:
            method = trial.labels["method"]
            point = trial.labels["sweep"]
            own = records.where(method=method, sweep=point).records
            entry = Entry(own, method, point, trial.settings, self._baseline(point))
            self.entries.append(entry)
            self.experiments.setdefault(_spelt(point, _EXPERIMENT_KEYS), []).append(entry)
        for entries in self.experiments.values():
            _test_gaps(entries)

    def _baseline(self, point: Mapping[str, Any]) -> Entry | None:
        matches = [
            entry
            for entry in self.entries
            if entry.method == self.methods[0]
            and all(point.get(key, value) == value for key, value in entry.point.items())
        ]
        return matches[0] if len(matches) == 1 else None

    def having(self, measure: str) -> list[Entry]:
        """The entries in which some run defines the measure."""
        return [entry for entry in self.entries if entry.distinct(measure)]

    def run_rows(self) -> list[dict[str, Any]]:
        """The lines of results.csv."""
        return [
            self._labels(entry) | entry.run_json(record)
            for entry in self.entries
            for record in entry
        ]

    def summary_rows(self) -> list[dict[str, Any]]:
        """The lines of summary.csv."""
        return [
            self._labels(entry) | {"measure": name} | estimate
            for entry in self.entries
            for name, estimate in entry.summary().items()
        ]

    def _labels(self, entry: Entry) -> dict[str, Any]:
        """The prefix keeps a researcher's setting from taking the column of a measure."""
        swept = {f"sweep_{key}": entry.point.get(key) for key in self.keys}
        return {"method": entry.method} | swept


def _test_gaps(entries: Sequence[Entry]) -> None:
    """Fill in the `p_values` of one experiment's entries."""
    tests = {}
    for entry in entries:
        for name in field_measures(entry.settings.schema).values():
            value = p_value(entry.values(f"{name}_gap"))
            if value is not None:
                tests[entry, name] = value
    for (entry, name), corrected in zip(tests, holm(list(tests.values())), strict=True):
        entry.p_values[name] = corrected


def _spelt(point: Mapping[str, Any], keys: Collection[str]) -> str:
    return ", ".join(f"{key}={value}" for key, value in point.items() if key in keys)
