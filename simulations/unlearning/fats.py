"""Method `fats` (Tao et al. 2024): sample clients and rows, and retrain from a target's first use.

Each draw takes the lowest hashes among the clients or patients present. That is uniform sampling which needs
no record: without a target that was never drawn all draws are the same, and one that was drawn is replaced.
"""

import math
from dataclasses import dataclass

import numpy as np

from pateraser_fl import Change, Model, Rows, Server, Shard, Task, TrainingError
from pateraser_fl.arrays import Arrays, Floats, Ints, Keys
from pateraser_fl.learning.determinism import draw
from pateraser_fl.methods.method import PositiveCount, require_setting
from simulations.unlearning.clients import TRAIN, Client, Clients, client_code, client_codes
from simulations.unlearning.fedavg import FedAvg

FIRST_USE = "first_use"


@dataclass(frozen=True, kw_only=True)
class Fats(FedAvg):
    """The server keeps the `codes` of the clients that can train, and each round's starting `models`.

    If the target was never drawn nothing is trained; otherwise training resumes at its first use, and gives
    the very model that the remaining rows give. For a patient that is the row's first use, where the authors'
    code takes the client's. Added rows and sites roll back too. With few hospitals, and enough draws to learn
    well, most requests are nearly a retraining.

    Args:
        sampled: how many clients a round draws, with replacement. Their models are averaged unweighted;
            the authors' code drops duplicate draws, and weighs by rows.
        steps: the batches that each of them takes, in place of `epochs`.
    """

    sampled: PositiveCount = 10
    steps: PositiveCount = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        require_setting(
            self, "epochs", self.epochs == FedAvg.epochs, "left alone, since fats counts steps"
        )

    def drawn_clients(self, codes: Ints, seed: int) -> Ints:
        """(rounds, sampled): the code of the client in each turn."""
        keys = codes.astype(np.uint64)
        turns = range(self.rounds * self.sampled)
        chosen = [draw(keys, f"client {seed} {self.draw} {turn}").argmin() for turn in turns]
        return codes[chosen].reshape(self.rounds, self.sampled)

    def drawn_rows(self, keys: Keys, turn: int) -> Ints:
        """(steps, batch): positions of rows, without replacement until too few are left for a batch."""
        size = min(self.batch_size, len(keys))
        a_pass = min(len(keys) // size, self.steps)
        wanted = a_pass * size
        orders = []
        for number in range(math.ceil(self.steps / a_pass)):
            lots = draw(keys, f"rows {self.draw} {turn} {number}")
            last = np.partition(lots, wanted - 1)[wanted - 1]
            lowest = np.flatnonzero(lots <= last)
            orders.append(lowest[lots[lowest].argsort(kind="stable")][:wanted])
        return np.concatenate(orders).reshape(-1, size)[: self.steps]

    def train(self, server: Server) -> Model:
        # Asked about no turn, the shards only show which of them have enough patients to be drawn.
        active = server.ask(FIRST_USE, {shard: {"turns": np.empty(0)} for shard in server.shards})
        if not active:
            raise TrainingError(f"No shard can train: {self.why_silent}.")
        clients = Clients(server, self.learner_for(server.task))
        server.memory |= {"codes": client_codes(active), "models": self.start(clients)[None]}
        return self._train_from(
            clients, self.drawn_clients(server.memory["codes"], server.task.seed), 0
        )

    def update(self, server: Server, change: Change) -> Model:
        clients, weights = self.resume(server)
        memory = server.memory
        seed = server.task.seed

        # Ask the changed shards at which of their turns their batches would now differ.
        before = self.drawn_clients(memory["codes"], seed)
        changed = sorted({*change.erased, *change.added})
        turns = {
            shard: {"turns": np.flatnonzero(before == client_code(shard))} for shard in changed
        }
        answers = server.ask(FIRST_USE, turns)  # a shard that is now too small is absent
        untouched = np.setdiff1d(memory["codes"], client_codes([*changed, *change.withdrawn]))
        memory["codes"] = np.union1d(untouched, client_codes(answers))
        if not len(memory["codes"]):
            raise TrainingError(f"No shard can train: {self.why_silent}.")

        # Train again from the first turn whose client or batches differ.
        after = self.drawn_clients(memory["codes"], seed)
        differ = np.flatnonzero((before != after) | np.isin(after, client_codes(change.added)))
        used = np.concatenate([differ, *(answer["turn"] for answer in answers.values())])
        if len(used):
            return self._train_from(clients, after, int(used.min()) // self.sampled)
        clients.trace(weights)
        return clients.model(weights)

    def _train_from(self, clients: Clients, drawn: Ints, first: int) -> Model:
        server = clients.server
        models = list(server.memory["models"][: first + 1])
        shards = {client_code(shard): shard for shard in server.shards}
        clients.trace(models[-1])
        for number, codes in enumerate(drawn[first:], first):
            message = clients.message(models[-1], number)
            offset = number * self.sampled
            asked = {
                shards[code]: message | {"turns": offset + np.flatnonzero(codes == code)}
                for code in codes
            }
            moved = sum(one["vector"] for one in server.ask(TRAIN, asked).values())
            models.append(models[-1] + moved / self.sampled)
            clients.trace(models[-1])
        server.memory["models"] = np.array(models[:-1])
        return clients.model(models[-1])

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if step != FIRST_USE:
            return super().answer(step, arrays, shard, task)
        rows = self.trained_rows(shard.rows)
        removed = self.trained_rows(shard.removed)
        if not rows:
            return None
        if removed is not None:
            before = Rows.join([rows, removed]).keys
            for turn in map(int, arrays["turns"]):
                then, now = (keys[self.drawn_rows(keys, turn)] for keys in (before, rows.keys))
                if not np.array_equal(then, now):
                    return {"turn": np.array([turn])}
        return {"turn": np.empty(0)}

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        """The sum of the updates of its turns in this round."""
        moved = np.zeros_like(arrays["weights"])
        for turn in arrays["turns"]:
            at = self.drawn_rows(client.keys, int(turn))
            batches = zip(client.points[at], client.targets[at], strict=True)
            moved += self.descend(arrays["weights"], client.learner, batches)
        return moved
