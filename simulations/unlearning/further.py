"""Training a finished network further, in one place, for measures such as the speed of relearning."""

from dataclasses import replace

import numpy as np

from pateraser_fl import Model, Rows, UnsupportedError
from simulations.unlearning.clients import Client, bounded
from simulations.unlearning.fedavg import FedAvg
from simulations.unlearning.learner import ProxyEncoder


def train_further(
    model: Model, rows: Rows, epochs: float = 1, method: FedAvg | None = None, seed: int = 0
) -> Model:
    """A copy of the network after that many epochs on the rows. Part of an epoch is at least one batch.

    Args:
        method: gives the optimiser and the `batch_size`; by default `fedavg`'s.
        seed: of the batches, which are the same for every model.

    Raises:
        UnsupportedError: the model is no network: its encoder is not a `ProxyEncoder`.
        TrainingError: the weights have diverged.
    """
    encoder = model.encoder
    if not isinstance(encoder, ProxyEncoder):
        raise UnsupportedError("Only the model of a method with a learner can be trained further.")
    if not len(rows):
        return model
    learner = encoder.learner(rows.features.shape[1])
    client = Client(
        learner=learner,
        points=model.standardise(rows.features),
        targets=np.eye(learner.n_classes)[rows.labels],
        random=np.random.default_rng(seed),
    )
    with np.errstate(over="ignore", invalid="ignore"):
        moved = (method or FedAvg()).train_locally(encoder.weights, client, epochs)
    return replace(model, encoder=learner.encoder(bounded(encoder.weights + moved)))
