"""Checkpoints, so that a change is trained again only from the first round that it touches."""

from dataclasses import dataclass

import numpy as np

from pateraser_fl import Change, Model, Server, ShardId, TrainingError
from pateraser_fl.arrays import Arrays, Floats
from simulations.unlearning.clients import TRAIN, Clients, client_codes
from simulations.unlearning.fedavg import FedAvg


@dataclass(frozen=True, kw_only=True)
class Rollback(FedAvg):
    """FedAvg in each of some `groups` of clients. It gives the very model that the remaining rows give.

    For each group, the server keeps the `models` at the start and after each round, and a digest of each
    round's `draws`. The groups that have to train share their rounds of messages.
    """

    def groups(self, server: Server) -> dict[int, list[ShardId]]:
        """The shards that train one model together, by a number that does not depend on the others."""
        return {0: server.shards}

    def joined(self, clients: Clients, networks: list[Floats]) -> Model:
        """One model from the groups' weights."""
        return clients.model(networks[0])

    def train(self, server: Server) -> Model:
        return self.update(server, Change())

    def update(self, server: Server, change: Change) -> Model:
        clients = Clients(server, self.learner_for(server.task))
        start = self.start(clients)
        changed = {*change.erased, *change.added}
        before = server.memory
        server.memory = {}

        # Keep each group's models up to the first round that draws other shards, or a changed one.
        drawn = {}
        models = {}
        for group, shards in sorted(self.groups(server).items()):
            rounds = [self.drawn(shards, server.task.seed, number) for number in range(self.rounds)]
            draws = np.array([np.bitwise_xor.reduce(client_codes(one)) for one in rounds])
            unchanged = [changed.isdisjoint(one) for one in rounds]
            valid = np.cumprod((draws == before.get(f"{group}.draws")) & unchanged).sum()
            drawn[group] = rounds
            models[group] = list(before.get(f"{group}.models", [start])[: valid + 1])
            server.memory[f"{group}.draws"] = draws

        def trained() -> list[Floats]:
            return [own[-1] for own in models.values() if (own[-1] != start).any()]

        server.trace(self.joined(clients, trained() or [start]))
        for number in range(min(map(len, models.values())) - 1, self.rounds):
            due = {group: own for group, own in models.items() if len(own) == number + 1}
            sent: dict[ShardId, Arrays] = {}
            for group, own in due.items():
                sent |= dict.fromkeys(drawn[group][number], clients.message(own[-1], number))
            answers = server.ask(TRAIN, sent)
            for group, own in due.items():
                theirs = {one: answers[one] for one in drawn[group][number] if one in answers}
                own.append(clients.replies(theirs, own[-1]).applied_to(own[-1]))
            server.trace(self.joined(clients, trained() or [start]))

        if not trained():
            raise TrainingError(f"No round drew a shard that can train: {self.why_silent}.")
        server.memory |= {f"{group}.models": np.array(own) for group, own in models.items()}
        return self.joined(clients, trained())
