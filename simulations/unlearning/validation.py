"""A network's AUROC on the patients that the clients set aside, from counts of their scores."""

from statistics import fmean

import numpy as np
from scipy.special import expit

from pateraser_fl import TrainingError
from pateraser_fl.arrays import Floats, Ints
from pateraser_fl.scoring import auroc
from simulations.unlearning.clients import Clients
from simulations.unlearning.learner import softmax

VALIDATE = "validate"

_EDGES = expit(np.linspace(-8, 8, 63))
"""Of 64 bins of probability, even in log-odds, so that a rare class is resolved too."""
_BINS = np.arange(len(_EDGES) + 1)


def score_counts(logits: Floats, labels: Ints) -> Floats:
    """(classes, 2, bins): for each class, how the rows of the others and its own fall into the bins."""
    counts = np.zeros((logits.shape[1], 2, len(_BINS)))
    for label, bins in enumerate(np.digitize(softmax(logits), _EDGES).T):
        np.add.at(counts[label], ((labels == label).astype(int), bins), 1)
    return counts


def validation_auroc(clients: Clients, weights: Floats) -> float:
    """The mean AUROC of each class against the rest, at the cost of one round."""
    server = clients.server
    answers = server.ask(VALIDATE, dict.fromkeys(server.shards, clients.message(weights, 0)))
    counts = [answer["counts"] for answer in answers.values()]
    found = []
    for of_class in np.sum(counts, axis=0).astype(int) if counts else ():
        bins = np.repeat(np.tile(_BINS, 2), of_class.ravel())
        found.append(auroc(bins, np.repeat([False, True], of_class.sum(axis=1))))
    defined = [value for value in found if value is not None]
    if not defined:
        raise TrainingError("The validation patients lack two classes; raise validation_share.")
    return fmean(defined)
