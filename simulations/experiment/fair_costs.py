"""What a retraining really needs, and what it gives for the cost of a method's erasure.

Both are read from the models that a network traces in its training, since a training that is stopped
early gives those very models. Seconds and bytes are shared evenly among its rounds.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pateraser_fl import Cohort, InputError, Model, Round, Settings, TrainingError
from simulations.experiment.measures import cost_of, retrain
from simulations.experiment.probe import Figures, class_scores
from simulations.experiment.records import Measures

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
    if rounds < 1 or not hasattr(retraining.models[-1].encoder, "probabilities"):
        return {"needed_seconds": retraining.seconds, "needed_bytes": whole_bytes}

    spent = cost_of(removals).bytes or 0
    afforded = min(round(rounds * spent / max(whole_bytes, 1)), rounds)
    scores = {"rounds": afforded} | _scores(retraining.models[afforded], present, settings)
    measures: Measures = {f"same_cost_{name}": value for name, value in scores.items()}
    needed = needed_rounds(present, settings)
    if needed:
        measures["needed_rounds"] = needed
        measures["needed_seconds"] = retraining.seconds * needed / rounds
        measures["needed_bytes"] = whole_bytes * needed / rounds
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
    scores = np.array([[*_scores(model, cohort, validating).values()] for model in models], float)
    if not scores.size or np.isnan(scores).any():
        return None
    return 1 + int((scores >= scores[-1] - TOLERANCE).all(axis=1).argmax())


def _scores(model: Model, cohort: Cohort, settings: Settings) -> Figures:
    """Those of a network's own predictions for the held-out rows; empty without either."""
    scored = cohort.take(settings.scores_on(settings.row_keys(cohort)))
    probabilities = getattr(model.encoder, "probabilities", None)
    if not (len(scored) and probabilities):
        return {}
    return class_scores(probabilities(model.standardise(scored.features)), scored.labels)
