"""Method `fats` (Tao et al. 2024): sample clients and rows, and retrain from a target's first use.

Each draw takes the lowest hashes among the clients or patients present. That is uniform sampling which needs
no record: without a target that was never drawn all draws are the same, and one that was drawn is replaced.
"""

import math
from dataclasses import dataclass

import numpy as np

from pateraser_fl.arrays import Arrays, Floats, Ints, Keys
from pateraser_fl.errors import TrainingError
from pateraser_fl.learning.hashing import draw
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.rows import Rows
from pateraser_fl.learning.shard import Shard, Task
from pateraser_fl.methods.method import require_setting
from pateraser_fl.methods.rounds import Change, Server
from simulations.unlearning.clients import TRAIN, Client, Clients, client_codes
from simulations.unlearning.fedavg import FedAvg

FIRST_USE = "first_use"


@dataclass(frozen=True, kw_only=True)
class Fats(FedAvg):
    """The server keeps the `codes` of the clients that can train, and each round's starting `models`.

    Attributes:
        sampled: how many clients a round draws, with replacement. Their models are averaged unweighted.
        steps: the batches that each of them takes, in place of `epochs`.
    """

    sampled: int = 10
    steps: int = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("sampled", "steps")
        require_setting(self, "epochs", self.epochs == FedAvg.epochs, "left alone, since fats counts steps")

    def drawn_clients(self, codes: Ints, seed: int) -> Ints:
        """(rounds, sampled): the code of the client in each turn."""
        keys, turns = codes.astype(np.uint64), range(self.rounds * self.sampled)
        chosen = [draw(keys, f"client {seed} {self.draw} {turn}").argmin() for turn in turns]
        return codes[chosen].reshape(self.rounds, self.sampled)

    def drawn_rows(self, keys: Keys, turn: int) -> Ints:
        """(steps, batch): positions of rows, without replacement until too few are left for a batch."""
        size = min(self.batch_size, len(keys))
        a_pass = min(len(keys) // size, self.steps)
        orders = []
        for number in range(math.ceil(self.steps / a_pass)):
            lots = draw(keys, f"rows {self.draw} {turn} {number}")
            lowest = np.flatnonzero(lots <= np.partition(lots, a_pass * size - 1)[a_pass * size - 1])
            orders.append(lowest[lots[lowest].argsort(kind="stable")][: a_pass * size])
        return np.concatenate(orders).reshape(-1, size)[: self.steps]

    def train(self, server: Server) -> Model:
        # Asked about no turn, the shards only show which of them have enough patients to be drawn.
        active = server.ask(FIRST_USE, {shard: {"turns": np.empty(0)} for shard in server.shards})
        if not active:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        clients = Clients(server, self.learner_for(server.task))
        server.memory |= {"codes": client_codes(active), "models": self.start(clients)[None]}
        return self._train_from(clients, self.drawn_clients(server.memory["codes"], server.task.seed), 0)

    def update(self, server: Server, change: Change) -> Model:
        (clients, weights), memory, seed = self.resume(server), server.memory, server.task.seed
        before = self.drawn_clients(memory["codes"], seed)
        changed = sorted({*change.erased, *change.added})
        turns = {
            shard: {"turns": np.flatnonzero(before == code)}
            for shard, code in zip(changed, client_codes(changed), strict=True)
        }
        answers = server.ask(FIRST_USE, turns)  # a shard that is now too small is absent
        untouched = np.setdiff1d(memory["codes"], client_codes([*changed, *change.withdrawn]))
        memory["codes"] = np.union1d(untouched, client_codes(answers))
        if not len(memory["codes"]):
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        after = self.drawn_clients(memory["codes"], seed)
        differ = np.flatnonzero((before != after) | np.isin(after, client_codes(change.added)))
        if len(used := np.concatenate([differ, *(one["turn"] for one in answers.values())])):
            return self._train_from(clients, after, int(used.min()) // self.sampled)
        clients.trace(weights)
        return clients.model(weights)

    def _train_from(self, clients: Clients, drawn: Ints, first: int) -> Model:
        server = clients.server
        models = list(server.memory["models"][: first + 1])
        shards = dict(zip(client_codes(server.shards), server.shards, strict=True))
        clients.trace(models[-1])
        for number, codes in enumerate(drawn[first:], first):
            message, offset = clients.message(models[-1], number), number * self.sampled
            asked = {
                shards[code]: message | {"turns": offset + np.flatnonzero(codes == code)} for code in codes
            }
            moved = sum(one["vector"] for one in server.ask(TRAIN, asked).values())
            models.append(models[-1] + moved / self.sampled)
            clients.trace(models[-1])
        server.memory["models"] = np.array(models[:-1])
        return clients.model(models[-1])

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if step != FIRST_USE:
            return super().answer(step, arrays, shard, task)
        if not shard.rows:
            return None
        if shard.removed is not None:
            before = Rows.join([shard.rows, shard.removed]).keys
            for turn in map(int, arrays["turns"]):
                then, now = (keys[self.drawn_rows(keys, turn)] for keys in (before, shard.rows.keys))
                if not np.array_equal(then, now):
                    return {"turn": np.array([turn])}
        return {"turn": np.empty(0)}

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        """The sum of the updates of its turns in this round."""
        moved = np.zeros_like(arrays["weights"])
        for turn in arrays["turns"]:
            at = self.drawn_rows(client.keys, int(turn))
            moved += self.descend(
                arrays["weights"], client.learner, zip(client.points[at], client.targets[at], strict=True)
            )
        return moved
