"""The coordinator's side of a `RoundsMethod`: each `ask` is one round of Flower messages."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import cast

from flwr.app import ConfigRecord, Message

from pateraser_fl.arrays import Arrays
from pateraser_fl.errors import TrainingError
from pateraser_fl.federation import messages
from pateraser_fl.federation.messages import BadReplyError, Header, Traffic
from pateraser_fl.federation.strategy import finite_model
from pateraser_fl.learning.determinism import one_blas_thread
from pateraser_fl.learning.model import Model
from pateraser_fl.learning.shard import ShardId, Task
from pateraser_fl.methods.rounds import Change, RoundsMethod
from pateraser_fl.settings import Settings


@dataclass(eq=False)
class RoundServer:
    """A `Server` for one training or one change.

    Attributes:
        erasing: by shard, the tickets whose rows it must offer as `removed`.
        leaving: the shards that must offer all their rows so.
        completed: see `Header.completed`.
        base: for rounds that follow the shards' updates, the model of those.
        models: what the method traced, in a simulation.
    """

    settings: Settings
    task: Task
    traffic: Traffic
    shards: list[ShardId]
    memory: Arrays = field(default_factory=dict)
    previous: Model | None = None
    erasing: Mapping[ShardId, tuple[str, ...]] = field(default_factory=dict)
    leaving: tuple[ShardId, ...] = ()
    completed: Mapping[ShardId, tuple[str, ...]] = field(default_factory=dict)
    base: Model | None = None
    models: list[Model] = field(default_factory=list)

    def run(self, change: Change | None) -> Model:
        """The model after the change, or from scratch. `BadReplyError` means that the rounds do not count."""
        if not self.shards:
            raise TrainingError("No site is left.")
        method = cast(RoundsMethod, self.settings.method)
        with one_blas_thread():
            model = method.train(self) if change is None else method.update(self, change)
            return finite_model(method, model)

    def node(self, shard: ShardId) -> int:
        """The shard's Flower node, or `BadReplyError`."""
        if shard not in self.traffic.link.nodes:
            raise BadReplyError(f"{shard}: no node is connected for the method's rounds")
        return self.traffic.link.nodes[shard]

    def ask(self, step: str, arrays: Mapping[ShardId, Arrays]) -> dict[ShardId, Arrays]:
        """See `Server.ask`."""
        # The same arrays mostly go to every shard.
        distinct = {id(own): own for own in arrays.values()}
        packed = {key: messages.pack(own) for key, own in distinct.items()}
        sent = {}
        outgoing = []
        for shard in sorted(arrays):
            header = Header(
                shard,
                self.settings.fingerprint(shard.site),
                self.traffic.exchanges,
                self.erasing.get(shard, ()),
                self.completed.get(shard),
            )
            records = {
                messages.ASKED: ConfigRecord({"step": step, "leaving": shard in self.leaving}),
                messages.ARRAYS: packed[id(arrays[shard])],
            }
            node = self.node(shard)
            sent[node] = header
            outgoing.append(header.message(node, messages.STEP, **records))

        failed: dict[ShardId, str] = {}
        replies = self.traffic.exchange(outgoing)
        answers = messages.read_replies(sent, replies, _read_answer, failed)
        if failed:
            shard = min(failed)
            raise BadReplyError(f"{shard} failed in the method's rounds: {failed[shard]}")
        return {shard: answer for shard, answer in answers.items() if answer is not None}

    def trace(self, model: Model) -> None:
        """See `Server.trace`."""
        if self.task.simulated:
            self.models.append(model)


def _read_answer(reply: Message) -> Arrays | None:
    record = reply.content.get(messages.ARRAYS)
    return None if record is None else messages.unpack(record)
