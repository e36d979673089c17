"""One round in which clients answer both for the rows that stay and for those to forget."""

from dataclasses import dataclass
from typing import Any

from pateraser_fl import Change, Shard, Task
from pateraser_fl.arrays import Arrays, Floats
from simulations.unlearning.clients import FORGET, Clients, Replies
from simulations.unlearning.recovery import Continue

STAY = "stay"
_BOTH = "both"
_PARTS = ("vector", "rows")


@dataclass(frozen=True, kw_only=True)
class TwoSided(Continue):
    """In that round, `local_step` gets the step `STAY` and the step `FORGET`, each with its rows."""

    def ask_both(
        self, clients: Clients, change: Change, weights: Floats, number: int, **more: Any
    ) -> list[Replies]:
        """The replies to those two steps, from that round's clients and the targets, who also get `more`."""
        server = clients.server
        message = clients.message(weights, number)
        sent = dict.fromkeys(self.drawn(server.shards, server.task.seed, number), message)
        sent |= dict.fromkeys(change.erased + change.withdrawn, message | more)
        answers = server.ask(_BOTH, sent)
        sides = []
        for side in (STAY, FORGET):
            own = {
                shard: {part: answer[side + part] for part in _PARTS}
                for shard, answer in answers.items()
                if side + "rows" in answer
            }
            sides.append(clients.replies(own, weights))
        return sides

    def answer(self, step: str, arrays: Arrays, shard: Shard, task: Task) -> Arrays | None:
        if step != _BOTH:
            return super().answer(step, arrays, shard, task)
        both: Arrays = {}
        for side in (STAY, FORGET):
            answer = super().answer(side, arrays, shard, task) or {}
            both |= {side + part: array for part, array in answer.items()}
        return both
