"""The measures of the unlearning literature, for the original, the unlearned and the retrained model.

Further retrainings on the same patients show what each measure does by chance. `verdicts` judges by them.
"""

import inspect
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import stdev
from typing import Any

import numpy as np

from pateraser_fl import InputError, Model, Schema
from simulations.experiment.intervals import difference, mean_of
from simulations.experiment.measures import equal_up_to_rounding, trained_model
from simulations.experiment.probe import FEW_ROWS, Figures, Probe
from simulations.experiment.records import Curves, Measures, Models, Record, Records

SIDE_BY_SIDE = {
    "plant": "",
    "forget_accuracy": "Accuracy on the forgotten",
    "forget_auroc": "AUROC on the forgotten",
    "relearning": "Accuracy on the forgotten while relearning",
    "probe": "Probe: votes for a forgotten row's own class",
    "membership_auc": "Membership AUC",
    "membership": "Membership by loss",
    "matching_accuracy": "Accuracy on matching held-out patients",
    "matching_auroc": "AUROC on matching held-out patients",
    "retain_accuracy": "Accuracy on the retained",
    "retain_auroc": "AUROC on the retained",
    "test_accuracy": "Accuracy on the held-out",
    "test_auroc": "AUROC on the held-out",
    "staying_accuracy": "Accuracy on held-out patients like those who stay",
    "staying_auroc": "AUROC on held-out patients like those who stay",
    "neighbours": "Neighbours shared with retraining",
    "distance": "Distance to retraining, × 100",
}
"""The measures that are taken on all three models, the most telling first. A plant has its own title."""
CURVES = ("test_auroc", "test_accuracy", "forget_accuracy", "plant")
"""The measures that are followed through a method's rounds."""
RETRAININGS = 5
"""Besides the method's own. With fewer, their spread is too uncertain to tell any two models apart."""
_OTHER_SEED = 1_000_003
"""Far from the seeds of any comparison."""
_OTHER_START = 1000


def field_measures(schema: Schema) -> dict[str, str]:
    """Those of the table that papers print, by its titles. `mean_gap` is the mean size of their gaps."""
    score = "auroc" if schema.time else "accuracy"
    on_sets = {name.title(): f"{name}_{score}" for name in ("forget", "retain", "test")}
    return on_sets | {"MIA": "membership_auc", "Plant": "plant"}


@dataclass(frozen=True)
class Forgetting:
    """A trial's measures by their keys in the results, and a researcher's `own`.

    Attributes:
        curves: each of `CURVES` in each round of the last request.
        by_request: the measures after the requests of a sequence, whose numbers are under `request`.
    """

    measures: Measures = field(default_factory=dict)
    curves: Curves = field(default_factory=dict)
    own: Measures = field(default_factory=dict)
    by_request: Curves = field(default_factory=dict)

    @property
    def records(self) -> Records:
        """The measures as those of a single seed."""
        return Records([Record({}, self.measures)])


def measure_forgetting(
    probe: Probe,
    models: Models,
    stages: Sequence[Model],
    sequence: Mapping[int, Model],
    retrainings: int,
    own: Mapping[str, Callable[..., Any]],
) -> Forgetting:
    """All the measures.

    Args:
        stages: the models of the last request's rounds.
        sequence: the model after a request, by the request's number.
        retrainings: how many further ones to train, unless the model matches its own.
        own: a researcher's functions of the three models, by name.
    """
    original, unlearned, retrained = models
    found = Forgetting()
    measures = found.measures
    matches = equal_up_to_rounding(unlearned, retrained)
    if sequence or len(probe.forget):
        measures["matches_retraining"] = matches
    if unlearned is None or retrained is None:
        return found

    if len(probe.forget) and len(probe.retain) and len(probe.test):
        others = list(_further_retrainings(probe, 0 if matches else retrainings))
        measures |= _side_by_side(probe, original, unlearned, retrained, others)
        if stages:
            steps = [probe.predictions(model, None, None, "forget", "test") for model in stages]
            found.curves.update(_curves(steps, CURVES))
            measures |= _recovery(found.curves.get("test_auroc", []), measures)
        if len(sequence) > 1:
            steps = [probe.figures(model, FEW_ROWS) for model in sequence.values()]
            found.by_request.update(_curves(steps, SIDE_BY_SIDE), request=list(sequence))
    start = original.distance_to(retrained)
    if len(probe.forget) and start:
        measures["distance_closed"] = 1 - unlearned.distance_to(retrained) / start
    for name, function in own.items():
        found.own.update(_own_measures(name, function, models, probe))
    return found


def _further_retrainings(probe: Probe, count: int) -> Iterator[Model]:
    """From other starting weights and batches or, if the method has no such settings, another seed."""
    settings = replace(probe.settings, test_share=0, validation=False)
    method: Any = settings.method
    is_network = all(isinstance(getattr(method, name, None), int) for name in ("init", "draw"))
    for number in range(count):
        other = replace(settings, seed=settings.seed + _OTHER_SEED + number)
        if is_network:
            step = _OTHER_START + number
            moved = replace(method, init=method.init + step, draw=method.draw + step)
            other = replace(settings, method=moved)
        model = trained_model(probe.remaining, other)
        if model is not None:
            yield model


def _side_by_side(
    probe: Probe,
    original: Model,
    unlearned: Model,
    retrained: Model,
    others: Sequence[Model],
) -> Measures:
    def figures(model: Model) -> Figures:
        return probe.figures(model) | {
            "neighbours": probe.shared_neighbours(model, retrained),
            "distance": model.distance_to(retrained),
        }

    untouched = figures(original)
    start = untouched | probe.original_figures(original)
    end = figures(unlearned)
    retrainings = [figures(model) for model in (retrained, *others)]
    measures: dict[str, Any] = {
        "forgotten_rows": len(probe.forget),
        "retrainings": len(retrainings),
    }
    for name, goal in retrainings[0].items():
        values = [value for one in retrainings if (value := one.get(name)) is not None]
        measures |= {
            f"{name}_original": start.get(name),
            f"{name}_untouched": untouched.get(name),
            f"{name}_unlearned": end.get(name),
            f"{name}_retrained": goal,
            f"{name}_gap": difference(end.get(name), goal),
            f"{name}_reference": mean_of(values),
            f"{name}_noise": stdev(values) if len(values) > 1 else None,
        }
    gaps = [measures.get(f"{name}_gap") for name in field_measures(probe.settings.schema).values()]
    measures["mean_gap"] = mean_of(gap and abs(gap) for gap in gaps)
    return measures


def _curves(steps: Sequence[Figures], names: Iterable[str]) -> Curves:
    return {name: [step.get(name) for step in steps] for name in names if name in steps[-1]}


def _recovery(aurocs: Sequence[float | None], measures: Mapping[str, Any]) -> Measures:
    """The first round whose held-out AUROC is at most one standard deviation below retraining's."""
    if not aurocs or measures.get("test_auroc_retrained") is None:
        return {}
    enough = measures["test_auroc_retrained"] - (measures["test_auroc_noise"] or 0)
    reached = [(score or 0) >= enough for score in aurocs]
    return {
        "recovered": any(reached),
        "recovery_rounds": reached.index(True) if any(reached) else len(reached) - 1,
    }


def _own_measures(
    name: str,
    function: Callable[..., Any],
    models: Models,
    probe: Probe,
) -> Measures:
    """A researcher's function of the three models, and of those sets of rows that its signature names."""
    wanted = list(inspect.signature(function).parameters)[len(models) :]
    rows = {key: getattr(probe, key) for key in wanted if key in ("forget", "retain", "test")}
    found = function(*models, **rows)
    if isinstance(found, Mapping):
        return {f"{name}_{key}": _number(f"{name}_{key}", value) for key, value in found.items()}
    return {name: _number(name, found)}


def _number(name: str, value: Any) -> float | None:
    if value is None:
        return None
    if not isinstance(value, Real | np.bool_):
        raise InputError(
            f"Measure {name} must give a number or a dict of them, got {type(value).__name__}."
        )
    return float(value) if math.isfinite(value) else None
