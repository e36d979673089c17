"""The measures of the unlearning literature, for the original, the unlearned and the retrained model.

A second retraining, on the same patients with other random draws, gives each measure's noise floor.
`judge` is the one place that turns the measures into a statement about forgetting.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from numbers import Real
from typing import Any

import numpy as np

from pateraser_fl import InputError, Model, Rows
from pateraser_fl.arrays import Bools, Floats, Ints, Keys
from pateraser_fl.neighbours import nearest
from pateraser_fl.scoring import auroc, voters_for
from simulations.cohorts.planted import Classifier
from simulations.experiment.intervals import difference, mean_of, paired_difference
from simulations.experiment.measures import ROUNDING, query_limit, sample, trained_model
from simulations.experiment.records import Curves, Measures, Models, Record, Records
from simulations.experiment.scheduler import Timeline

SIDE_BY_SIDE = (
    "plant",
    "forget_accuracy",
    "forget_auroc",
    "matching_accuracy",
    "matching_auroc",
    "retain_accuracy",
    "retain_auroc",
    "test_accuracy",
    "test_auroc",
    "membership",
    "neighbours",
    "distance",
)
"""The measures that are taken on all three models, the most telling first."""
CURVES = ("test_auroc", "forget_accuracy", "plant")
"""The measures that are followed through a method's rounds."""
_PATIENT_SETS = ("forget", "retain", "test", "matching")
_OTHER_SEED = 1_000_003
"""Added to the seed for the second retraining: far from the seeds of any comparison."""
_NEIGHBOURS = 10
_NEIGHBOUR_QUERIES = 500
"""The overlap of 5,000 neighbours has a standard error of about one point."""
_PRIOR_VOTES = 0.5
"""For each class, so that a class without a vote has a finite loss."""


@dataclass(frozen=True)
class Forgetting:
    """A trial's measures by their keys in the results, each of `CURVES` by round, and a researcher's own."""

    measures: Measures = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    own: Measures = field(default_factory=dict)

    @property
    def records(self) -> Records:
        """The measures as those of a single seed."""
        return Records([Record({}, self.measures)])


class Probe:
    """The patients on whom models are compared.

    Args:
        timeline: played to its end.
        at_first: the rows of its cohort that were present for the original model.
        max_queries: the user's limit on the rows of each set that are scored.

    Attributes:
        forget, retain: the training rows that left, and those that stayed.
        test: the held-out rows that stayed.
        matching: those of them that meet the conditions by which patients were erased.
    """

    def __init__(self, timeline: Timeline, at_first: Bools, max_queries: int | None) -> None:
        cohort = timeline.cohort
        stays = timeline.present
        self.settings = timeline.settings
        self.plant = timeline.plant
        self.queries = query_limit(max_queries)

        keys = self.settings.row_keys(cohort)
        training = self.settings.trains_on(keys)
        test = ~training & stays
        if self.settings.validation:  # the test patients are then neither trained on nor scored
            test &= replace(self.settings, validation=False).trains_on(keys)

        def rows(chosen: Bools) -> Rows:
            columns = (cohort.features, cohort.labels, cohort.ids, cohort.sites, keys)
            return Rows.ordered(*columns, among=np.flatnonzero(chosen))

        self.remaining = cohort.take(training & stays)
        self.forget = rows(training & at_first & ~stays)
        self.retain = rows(training & stays)
        self.test = rows(test)
        self.matching = rows(test & (False if timeline.matching is None else timeline.matching))

    def measure(
        self,
        models: Models,
        stages: Sequence[Model],
        own: Mapping[str, Callable[..., Any]],
    ) -> Forgetting:
        """All the measures.

        Args:
            stages: the models of the last request's rounds.
            own: a researcher's functions of the three models, by name.
        """
        original, unlearned, retrained = models
        found = Forgetting()
        if unlearned is None or retrained is None:
            return found
        if len(self.forget) and len(self.retain) and len(self.test):
            found = self._side_by_side(original, unlearned, retrained, stages)
        start = original.distance_to(retrained)
        if len(self.forget) and start:
            found.measures["distance_closed"] = 1 - unlearned.distance_to(retrained) / start
        for name, function in own.items():
            found.own.update(self._own_measures(name, function, models))
        return found

    def _side_by_side(
        self,
        original: Model,
        unlearned: Model,
        retrained: Model,
        stages: Sequence[Model],
    ) -> Forgetting:
        wanted = self._neighbours(retrained)
        known: dict[str, dict[str, Any]] = {}

        def figures(model: Model) -> dict[str, Any]:
            if model.sha256 not in known:
                found = wanted if model is retrained else self._neighbours(model)
                shared = (found[:, :, None] == wanted[:, None, :]).any(axis=2)
                known[model.sha256] = self._figures(model) | {
                    "neighbours": float(shared[found >= 0].mean()),
                    "distance": model.distance_to(retrained),
                }
            return known[model.sha256]

        goal = figures(retrained)
        start = figures(original)
        end = figures(unlearned)
        second = self._second_retraining()
        other = figures(second) if second else {}
        measures: dict[str, Any] = {}
        for name, value in goal.items():
            noise = difference(other.get(name), value)
            measures |= {
                f"{name}_original": start[name],
                f"{name}_unlearned": end[name],
                f"{name}_retrained": value,
                f"{name}_gap": difference(end[name], value),
                f"{name}_noise": None if noise is None else abs(noise),
            }
        if not stages:
            return Forgetting(measures)

        steps = [known.get(model.sha256) or self._figures(model) for model in stages]
        curves = {name: [step[name] for step in steps] for name in CURVES if name in goal}
        if goal["test_auroc"] is not None:
            enough = goal["test_auroc"] - (measures["test_auroc_noise"] or 0)
            reached = [(score or 0) >= enough for score in curves["test_auroc"]]
            measures["recovered"] = any(reached)
            measures["recovery_rounds"] = reached.index(True) if any(reached) else len(steps) - 1
        return Forgetting(measures, curves)

    def _figures(self, model: Model) -> dict[str, float | None]:
        """Accuracy and AUROC on each set of patients, membership by loss, and the planted signal."""
        classify = self._classifier(model)
        sets = {name: sample(getattr(self, name), self.queries) for name in _PATIENT_SETS}
        # All sets in one search, so that one index is built.
        together = classify(
            np.vstack([rows.features for rows in sets.values()]),
            np.concatenate([rows.keys for rows in sets.values()]),
        )
        figures: dict[str, float | None] = {}
        losses = {}
        for name, rows in sets.items():
            chances, together = np.split(together, [len(rows)])
            if len(rows):
                of_own_class = chances[np.arange(len(rows)), rows.labels]
                losses[name] = -np.log(of_own_class.clip(np.finfo(float).tiny))
                figures[f"{name}_accuracy"] = float((chances.argmax(axis=1) == rows.labels).mean())
                figures[f"{name}_auroc"] = _mean_auroc(chances, rows.labels)
        figures["membership"] = float((losses["forget"] < losses["retain"].mean()).mean())
        if self.plant is not None:
            figures["plant"] = self.plant.strength(model, sets["test"], classify)
        return figures

    def _classifier(self, model: Model) -> Classifier:
        """The encoder's class probabilities or, if it has none, the vote of the nearest retained rows."""
        probabilities = getattr(model.encoder, "probabilities", None)
        if probabilities is not None:
            return lambda features, _: probabilities(model.standardise(features))
        gallery = model.transform(self.retain.features)
        classes = np.arange(len(self.settings.schema.classes))

        def vote(features: Floats, keys: Keys) -> Floats:
            points = model.transform(features)
            found, _ = nearest(
                gallery,
                points,
                voters_for(len(gallery)),
                patients=(self.retain.keys, keys),
            )
            labels = np.where(found < 0, -1, self.retain.labels[found])
            votes = (labels[:, :, None] == classes).sum(axis=1) + _PRIOR_VOTES
            return votes / votes.sum(axis=1, keepdims=True)

        return vote

    def _neighbours(self, model: Model) -> Ints:
        queries = self.test.features[: min(self.queries, _NEIGHBOUR_QUERIES)]
        return nearest(
            model.transform(self.retain.features), model.transform(queries), _NEIGHBOURS
        )[0]

    def _second_retraining(self) -> Model | None:
        """A method's own `draw` keeps the starting weights, which the three models share too."""
        settings = replace(self.settings, test_share=0, validation=False)
        method: Any = settings.method
        if isinstance(getattr(method, "draw", None), int):
            settings = replace(settings, method=replace(method, draw=method.draw + 1))
        else:
            settings = replace(settings, seed=settings.seed + _OTHER_SEED)
        return trained_model(self.remaining, settings)

    def _own_measures(
        self,
        name: str,
        function: Callable[..., Any],
        models: Models,
    ) -> Measures:
        """A researcher's function of the three models, and of those sets of rows that its signature names."""
        wanted = list(inspect.signature(function).parameters)[len(models) :]
        rows = {key: getattr(self, key) for key in wanted if key in ("forget", "retain", "test")}
        found = function(*models, **rows)
        if isinstance(found, Mapping):
            return {
                f"{name}_{key}": _number(f"{name}_{key}", value) for key, value in found.items()
            }
        return {name: _number(name, found)}


def _number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real | np.bool_):
        raise InputError(
            f"Measure {name} must give a number or a dict of them, got {type(value).__name__}."
        )
    return float(value) if math.isfinite(value) else None


def _mean_auroc(chances: Floats, labels: Ints) -> float | None:
    ranks = (np.unique(column, return_inverse=True)[1] for column in chances.T)
    each = [auroc(rank, labels == label) for label, rank in enumerate(ranks)]
    defined = [value for value in each if value is not None]
    return sum(defined) / len(defined) if defined else None


class Judgement(StrEnum):
    """What one measure says about forgetting, over the seeds."""

    INCONCLUSIVE = "inconclusive"
    WITHIN_NOISE = "within noise"
    ABOVE_NOISE = "above noise"


def judge(records: Records, measure: str) -> Judgement | None:
    """Set a measure's gaps to retraining against its noise floor. None if it was not taken.

    Nothing can be concluded if original and retrained differ by no more than two retrainings do, if there
    is no noise floor, or if a planted signal is weaker in the original than after retraining.
    """
    signal = paired_difference(
        records.values(f"{measure}_original"), records.values(f"{measure}_retrained")
    )
    noise = records.mean(f"{measure}_noise")
    if signal is None:
        return None
    size = signal.mean if measure == "plant" else abs(signal.mean)
    if noise is None or size <= noise + ROUNDING:
        return Judgement.INCONCLUSIVE
    gap = gap_size(records, measure)
    if gap is None:
        return None
    return Judgement.WITHIN_NOISE if gap <= noise + ROUNDING else Judgement.ABOVE_NOISE


def gap_size(records: Records, measure: str) -> float | None:
    """The mean size of a measure's gaps to retraining, in which opposite gaps do not cancel."""
    return mean_of(gap and abs(gap) for gap in records.values(f"{measure}_gap"))


def inconclusive_measures(records: Records) -> list[str]:
    """Those of `SIDE_BY_SIDE` that cannot show forgetting in these records."""
    return [name for name in SIDE_BY_SIDE if judge(records, name) is Judgement.INCONCLUSIVE]
