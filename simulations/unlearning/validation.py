"""A network's AUROC on the patients that the clients set aside, from counts of their scores."""

from statistics import fmean

import numpy as np
from scipy.special import expit

from pateraser_fl import TrainingError
from pateraser_fl.arrays import Arrays, Floats, Ints
from pateraser_fl.scoring import auroc
from simulations.unlearning.clients import Clients
from simulations.unlearning.learner import softmax

VALIDATE = "validate"

_EDGES = expit(np.sinh(np.linspace(-3, 3, 1023)))
"""Of the bins of probability: fine near even odds, and in log-odds, so that a rare class is resolved too."""
_BINS = np.arange(len(_EDGES) + 1)


def score_counts(logits: Floats, labels: Ints) -> Arrays:
    """The filled `cells` of a (classes, 2, bins) histogram, and their `counts`.

    For each class, it counts the probabilities of the other classes' rows, and then of its own.
    """
    classes = np.arange(logits.shape[1])
    places = (classes, labels[:, None] == classes, np.digitize(softmax(logits), _EDGES))
    cells = np.ravel_multi_index(places, (len(classes), 2, len(_BINS)))
    cells, counts = np.unique(cells, return_counts=True)
    return {"cells": cells, "counts": counts}


def validation_auroc(clients: Clients, weights: Floats) -> float:
    """The mean AUROC of each class against the rest, at the cost of one round."""
    server = clients.server
    answers = server.ask(VALIDATE, dict.fromkeys(server.shards, clients.message(weights, 0)))
    histogram = np.zeros((server.task.n_classes, 2, len(_BINS)), int)
    for answer in answers.values():
        histogram.flat[answer["cells"].astype(int)] += answer["counts"].astype(int)
    found = []
    for of_class in histogram:
        bins = np.repeat(np.tile(_BINS, 2), of_class.ravel())
        found.append(auroc(bins, np.repeat([False, True], of_class.sum(axis=1))))
    defined = [value for value in found if value is not None]
    if not defined:
        raise TrainingError("The validation patients lack two classes; raise validation_share.")
    return fmean(defined)
