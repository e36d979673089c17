"""The default runtime: it runs the `ClientApp` in this process, behind real serialisation."""

import os
import secrets
import time
from abc import abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import Grid

from pateraser_fl.federation.client import client_app
from pateraser_fl.federation.link import Link
from pateraser_fl.federation.runtimes import flower_internals
from pateraser_fl.federation.runtimes.flower_internals import Run
from pateraser_fl.federation.site import Site, SiteOpener
from pateraser_fl.learning.determinism import one_blas_thread
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.methods.registry import is_researchers

_FIRST_NODE = 1 << 32
_WORTH_A_THREAD = 0.010
"""Seconds a message. Quicker ones are mostly Python, which threads only slow down."""


def to_bytes(message: Message) -> bytes:
    """A message as Flower puts it on the wire."""
    return flower_internals.message_to_proto(message).SerializeToString()


def from_bytes(data: bytes) -> Message:
    """The inverse of `to_bytes`."""
    proto = flower_internals.message_pb2.Message.FromString(data)

    # Flower's decoder builds each array twice, which is 3% of an erasure. So the arrays go in afterwards.
    records = {}
    for item in proto.content.items:
        entries = item.array_record.items
        if entries:
            records[item.key] = {
                entry.key: flower_internals.array_from_proto(entry.value) for entry in entries
            }
            del entries[:]
    message = flower_internals.message_from_proto(proto)
    for name, arrays in records.items():
        record: Any = message.content[name]
        record.update(arrays)
    return message


@dataclass(frozen=True)
class Exchange:
    """One message and its reply, as the bytes that crossed. `received` is None if no reply came."""

    shard: ShardId
    sent: bytes
    received: bytes | None

    @property
    def message(self) -> Message:
        """The message, decoded."""
        return from_bytes(self.sent)

    @property
    def reply(self) -> Message | None:
        """The reply, decoded."""
        return None if self.received is None else from_bytes(self.received)


@dataclass(eq=False)
class InProcessRuntime:
    """Runs the clients in this process. Change the attributes between rounds to stage a fault.

    Args:
        workers: how many shards may train side by side; None for one a core.
        record: keep every exchange in `log`. Old updates stay there, as they would at a curious server.
        offline: the shards, or whole sites by name, that get no message.
        intercept: sees each reply on its way back, and returns it, another, or None to lose it.

    Example:
        runtime = InProcessRuntime(record=True, offline={"bern"})
        federation = Federation.create(cohort, settings, runtime=runtime)
    """

    workers: int | None = None
    record: bool = False
    offline: set[ShardId | str] = field(default_factory=set)
    intercept: Callable[[ShardId, Message], Message | None] | None = None
    log: list[Exchange] = field(default_factory=list)

    def connect(self, open_site: SiteOpener, shards: Sequence[ShardId]) -> Link:
        """See `Runtime.connect`."""
        by_node = numbered_nodes(shards)

        def open_node(context: Context) -> tuple[Site, int]:
            shard = by_node[context.node_id]
            return open_site(shard.site), shard.number

        app = client_app(open_node, tracebacks=is_researchers(open_site.settings.method))
        return InProcessGrid(app, by_node, self).link()

    def close(self) -> None:
        """There is nothing to stop."""


def numbered_nodes(shards: Sequence[ShardId]) -> dict[int, ShardId]:
    """A Flower node id for each shard."""
    return dict(enumerate(shards, _FIRST_NODE))


class ExchangeGrid(Grid):
    """Each message and reply passes through protobuf bytes, so client and server share no memory."""

    def __init__(self, shards: dict[int, ShardId]) -> None:
        self.bytes_moved = 0
        self._shards = shards
        self._run = flower_internals.act_as_server()
        self._replies: dict[str, Message] = {}

    def link(self) -> Link:
        """This grid with its nodes, and its count of bytes."""
        nodes = {shard: node for node, shard in self._shards.items()}
        return Link(self, nodes, bytes_moved=lambda: self.bytes_moved)

    @abstractmethod
    def _exchanged(self, messages: list[Message]) -> list[Exchange]:
        """Take each message to its node, and wait for the replies."""

    def set_run(self, run: Run) -> None:
        self._run = run

    @property
    def run(self) -> Run:
        return self._run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> Iterable[int]:
        return list(self._shards)

    def push_messages(self, messages: Iterable[Message]) -> Iterable[str]:
        outgoing = list(messages)
        for message in outgoing:
            vars(message.metadata)[flower_internals.MESSAGE_ID] = secrets.token_hex(16)
        for message, exchange in zip(outgoing, self._exchanged(outgoing), strict=True):
            self.bytes_moved += len(exchange.sent) + len(exchange.received or b"")
            reply = exchange.reply
            if reply is not None:
                self._replies[message.metadata.message_id] = reply
        return [message.metadata.message_id for message in outgoing]

    def pull_messages(self, message_ids: Iterable[str]) -> Iterable[Message]:
        return [self._replies.pop(name) for name in message_ids if name in self._replies]

    def send_and_receive(
        self,
        messages: Iterable[Message],
        *,
        timeout: float | None = None,
    ) -> Iterable[Message]:
        return self.pull_messages(self.push_messages(messages))


class InProcessGrid(ExchangeGrid):
    """The nodes are calls of the `ClientApp`, in threads where that pays."""

    def __init__(
        self, app: ClientApp, shards: dict[int, ShardId], runtime: InProcessRuntime
    ) -> None:
        super().__init__(shards)
        self._app = app
        self._runtime = runtime
        self._states: dict[int, RecordDict] = defaultdict(RecordDict)

    def _exchanged(self, messages: list[Message]) -> list[Exchange]:
        exchanges = self._deliver_all(messages)
        if self._runtime.record:
            self._runtime.log += exchanges
        return exchanges

    def _deliver_all(self, messages: list[Message]) -> list[Exchange]:
        if len(messages) < 3:
            return [self._deliver(message) for message in messages]
        with one_blas_thread():
            started = time.thread_time()
            first = self._deliver(messages[0])
            seconds = time.thread_time() - started
            workers = self._runtime.workers or os.cpu_count() or 1
            distinct = len({message.metadata.dst_node_id for message in messages}) == len(messages)
            if workers == 1 or not distinct or seconds < _WORTH_A_THREAD:
                return [first, *map(self._deliver, messages[1:])]
            with ThreadPoolExecutor(workers) as pool:
                return [first, *pool.map(self._deliver, messages[1:])]

    def _deliver(self, message: Message) -> Exchange:
        node = message.metadata.dst_node_id
        runtime = self._runtime
        shard = self._shards[node]
        sent = to_bytes(message)
        if shard in runtime.offline or shard.site in runtime.offline:
            return Exchange(shard, sent, None)
        context = Context(self._run.run_id, node, {}, self._states[node], {})
        reply: Any = self._app(from_bytes(sent), context)
        if runtime.intercept is not None:
            reply = runtime.intercept(shard, reply)
        return Exchange(shard, sent, None if reply is None else to_bytes(reply))
