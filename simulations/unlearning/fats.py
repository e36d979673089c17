"""Method `fats` (Tao et al. 2024): sample clients, and retrain from a target's first round."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from pateraser_fl import Change, Model, Server, Shard, ShardId, Task
from pateraser_fl.arrays import Arrays, Floats
from pateraser_fl.learning.determinism import draw
from pateraser_fl.methods.method import PositiveCount
from simulations.unlearning.clients import Client, client_code, client_codes
from simulations.unlearning.rollback import Rollback

_ROLL_CALL = "roll call"


@dataclass(frozen=True, kw_only=True)
class Fats(Rollback):
    """If the target's client was never drawn, nothing is trained.

    As in the authors' code, a client that is drawn twice trains once, and updates are weighted by rows. An
    erased patient changes that weight, so training resumes at the client's first round, not the row's. With
    few hospitals, and enough draws to learn well, most requests are nearly a retraining.

    Args:
        sampled: how many clients a round draws, with replacement, in place of `fraction_train`.
        steps: the batches that each of them takes, in place of `epochs`.
    """

    version = 3
    cannot_take = ("epochs", "fraction_train")

    sampled: PositiveCount = 10
    steps: PositiveCount = 10

    def update(self, server: Server, change: Change) -> Model:
        """Draw only among the shards that can train, or one whose patients are erased would take draws."""
        known = server.memory.get("able", ())
        asked = change.erased + change.added if len(known) else server.shards
        answers = server.ask(_ROLL_CALL, {shard: {} for shard in asked})
        able = [
            shard
            for shard in server.shards
            if (shard in answers if shard in asked else client_code(shard) in known)
        ]
        server.shards = able or server.shards
        model = super().update(server, change)
        server.memory["able"] = client_codes(able)
        return model

    def drawn(self, shards: list[ShardId], seed: int, number: int) -> list[ShardId]:
        """Each draw takes the lowest hash, so it is the same without a shard that it did not take."""
        keys = client_codes(shards).astype(np.uint64)
        turns = range(number * self.sampled, (number + 1) * self.sampled)
        lots = [draw(keys, f"client {seed} {self.draw} {turn}") for turn in turns]
        return sorted({shards[one.argmin()] for one in lots})

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if step != _ROLL_CALL:
            return super().answer(step, arrays, shard, task)
        return {} if self.trained_rows(shard.rows) else None

    def local_step(self, step: str, arrays: Arrays, client: Client) -> Floats:
        batches = islice(client.batches(self.steps, self.batch_size), self.steps)
        return self.descend(arrays["weights"], client.learner, batches)
