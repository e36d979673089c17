"""What a retraining really needs, and what it gives for the cost of a method's erasure.

Both are read from the models that a network traces in its training, since a training that is stopped
early gives those very models. Seconds and bytes are shared evenly among its rounds.
"""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from pateraser_fl import Cohort, InputError, Model, Round, Settings, TrainingError
from pateraser_fl.arrays import Floats
from pateraser_fl.scoring import auroc
from simulations.experiment.measures import retrain
from simulations.experiment.records import Measures
from simulations.unlearning.learner import ProxyEncoder

TOLERANCE = 0.005
"""A training has what it needs once AUROC and accuracy are both that near to their last values."""


def fair_costs(
    present: Cohort,
    settings: Settings,
    removals: Sequence[Round],
    unlearned: Model | None,
    retraining: Round,
) -> Measures:
    """The costs of a retraining that stops in time, and the scores of one at the erasure's cost.

    Args:
        present: the patients who remain, held-out ones included.
        removals: the rounds that erased patients or withdrew a site.
    """
    if not removals or unlearned is None:
        return {}
    whole_bytes = retraining.bytes_moved or 0
    rounds = len(retraining.models) - 1
    if rounds < 1 or not isinstance(retraining.models[-1].encoder, ProxyEncoder):
        return {"needed_seconds": retraining.seconds, "needed_bytes": whole_bytes}

    measures: Measures = {}
    needed = needed_rounds(present, settings)
    if needed is not None:
        measures["needed_rounds"] = needed
        measures["needed_seconds"] = retraining.seconds * needed / rounds
        measures["needed_bytes"] = whole_bytes * needed / rounds

    spent = fmean(removal.bytes_moved or 0 for removal in removals)
    afforded = min(round(rounds * spent / max(whole_bytes, 1)), rounds)
    scores = _held_out_scores([retraining.models[afforded], unlearned], present, settings)
    measures["same_cost_rounds"] = afforded
    if scores is not None:
        same_cost, own = scores.tolist()
        measures["same_cost_auroc"], measures["same_cost_accuracy"] = same_cost
        measures["same_cost_lead"] = own[0] - same_cost[0]
    return measures


def needed_rounds(cohort: Cohort, settings: Settings) -> int | None:
    """The first round that scores within `TOLERANCE` of the last, in a training that validates.

    That training sets a share of the training patients aside, and never sees the test patients. None if
    there are too few of them to tell, or the method trains no network.
    """
    try:
        validating = replace(settings, validation=True)
        models = retrain(cohort, validating).round.models[1:]
    except (InputError, TrainingError):
        return None
    scores = _held_out_scores(models, cohort, validating) if models else None
    if scores is None:
        return None
    enough = (scores >= scores[-1] - TOLERANCE).all(axis=1)
    return 1 + int(enough.argmax())


def _held_out_scores(models: Sequence[Model], cohort: Cohort, settings: Settings) -> Floats | None:
    """(models, 2): the AUROC and accuracy of each network's own predictions. None without two classes."""
    keys = settings.row_keys(cohort)
    scored = settings.held_out(keys)
    if settings.validation:
        scored &= replace(settings, validation=False).trains_on(keys)
    features = cohort.features[scored]
    labels = cohort.labels[scored]
    classes = np.unique(labels)

    scores = []
    for model in models:
        if len(classes) < 2 or not isinstance(model.encoder, ProxyEncoder):
            return None
        chances = model.encoder.probabilities(model.standardise(features))
        ranks = [np.unique(column, return_inverse=True)[1] for column in chances.T]
        mean_auroc = fmean(auroc(ranks[label], labels == label) or 0 for label in classes)
        scores.append([mean_auroc, np.mean(chances.argmax(axis=1) == labels)])
    return np.array(scores)
