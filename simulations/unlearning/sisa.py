"""Method `sisa` (Bourtoule et al. 2021, federated as in KNOT): one FedAvg for each cluster of clients."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from pateraser_fl import Encoder, Model, Server, ShardId
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.learning.determinism import draw_below
from pateraser_fl.learning.encoder import encoder_class
from pateraser_fl.methods.method import PositiveCount
from simulations.unlearning.clients import Clients, client_codes
from simulations.unlearning.rollback import Rollback

_MEMBERS = "members:"
"""Among an ensemble's stacked arrays, an empty one is named after its members' kind."""


@dataclass(frozen=True, eq=False)
class Ensemble(Encoder):
    """Networks of one learner, with their encodings side by side and their predictions averaged."""

    descriptive = ("shape", "sizes", "witness")  # those of a PyTorch member

    members: list[Any]

    def transform(self, points: Floats) -> Floats:
        return np.hstack([member.transform(points) for member in self.members])

    def probabilities(self, points: Floats) -> Floats:
        """(n, classes) for standardised rows."""
        return np.mean([member.probabilities(points) for member in self.members], axis=0)

    def to_arrays(self) -> Arrays:
        each = [member.to_arrays() for member in self.members]
        stacked = {name: np.array([one[name] for one in each]) for name in each[0]}
        return stacked | {_MEMBERS + self.members[0].kind: np.empty(0)}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        stacked = dict(arrays)
        marker = next(name for name in arrays if name.startswith(_MEMBERS))
        del stacked[marker]
        member = encoder_class(marker.removeprefix(_MEMBERS))
        each = zip(*stacked.values(), strict=True)
        return cls([member.from_arrays(dict(zip(stacked, one, strict=True))) for one in each])


@dataclass(frozen=True, kw_only=True)
class Sisa(Rollback):
    """A request retrains only the clusters that it touches, each from its target's first round.

    A client's cluster is a hash of its name and the seed: KNOT's optimised clusters would remember those who
    have left. KNOT ends on the cluster that scores best on test data, and we use the `Ensemble` of all that
    have trained. There are no slices, since every round reads all of a client's rows.

    Args:
        clusters: how many there can be. With few clients some are empty.
    """

    clusters: PositiveCount = 5

    def groups(self, server: Server) -> dict[int, list[ShardId]]:
        keys = client_codes(server.shards).astype(np.uint64)
        numbers = draw_below(keys, f"cluster {server.task.seed}", self.clusters)
        groups = defaultdict(list)
        for number, shard in zip(numbers, server.shards, strict=True):
            groups[number].append(shard)
        return groups

    def joined(self, clients: Clients, networks: list[Floats]) -> Model:
        models = [clients.model(weights) for weights in networks]
        matrix = np.eye(len(models) * clients.learner.n_outputs)
        ensemble = Ensemble([model.encoder for model in models])
        return replace(models[0], matrix=matrix, encoder=ensemble)
