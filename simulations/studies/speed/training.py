"""FedAvg with the built-in CNN, against the loop that a researcher would write for the same work."""

import time
from collections.abc import Iterator
from importlib.util import find_spec

import numpy as np

from pateraser_fl import Federation, Settings
from pateraser_fl.cli.shell import warn
from pateraser_fl.data.images import array_cohort
from simulations.studies.speed.timing import Ratio, Workload, medians
from simulations.unlearning.fedavg import FedAvg

_METHOD = FedAvg(learner="cnn", head="softmax", rounds=2, epochs=1, rate=0.01, momentum=0.9)
_CLIENTS = 5
_SHAPE = (1, 28, 28)
_CLASSES = 10


def fedavg_against_loop(work: Workload) -> Iterator[Ratio]:
    """In processor time, on synthetic images. The loop takes as many batches, and averages nothing."""
    if find_spec("torch") is None:
        warn(['The CNN is not timed, since PyTorch is not installed; pip install ".[torch]".'])
        return
    import torch

    from simulations.unlearning.torch_network import cnn, repeatable

    random = np.random.default_rng(0)
    cohort = array_cohort(random.random((work.images, *_SHAPE)), np.arange(work.images) % _CLASSES)
    federation = Federation.create(
        cohort, Settings(cohort.schema, _METHOD, shards_per_site=_CLIENTS)
    )
    site = federation.open_site(federation.sites[0])
    clients = []
    for number in range(_CLIENTS):
        rows = site.shard(number).rows
        images = torch.tensor(federation.settings.task().standardise(rows.features)).float()
        clients.append((images.view(-1, *_SHAPE), torch.tensor(rows.labels).long()))

    def loop() -> None:
        encoder = cnn(_SHAPE, _METHOD.filters, _METHOD.hidden)
        network = torch.nn.Sequential(encoder, torch.nn.Linear(_METHOD.hidden, _CLASSES))
        optimiser = torch.optim.SGD(
            network.parameters(), _METHOD.rate, _METHOD.momentum, weight_decay=_METHOD.decay
        )
        with repeatable(0, "cpu"):
            for images, labels in clients * _METHOD.rounds:
                for batch in torch.randperm(len(labels)).split(_METHOD.batch_size):
                    optimiser.zero_grad()
                    torch.nn.functional.cross_entropy(
                        network(images[batch]), labels[batch]
                    ).backward()
                    optimiser.step()

    times = medians(federation.train, loop, work.repeats, clock=time.process_time)
    yield Ratio(
        "cnn", f"fedavg with the CNN / a plain PyTorch loop, {work.images:,} images", *times
    )
