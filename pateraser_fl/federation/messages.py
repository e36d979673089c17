"""What travels between the coordinator and a node, and how a round of it is sent and checked."""

import io
import json
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from typing import Any, TypeAlias, TypeVar

import numpy as np
from flwr.app import Array, ArrayRecord, ConfigRecord, Error, Message, RecordDict

from pateraser_fl.arrays import Arrays, Floats, Shapes
from pateraser_fl.errors import PatEraserError
from pateraser_fl.federation.link import Link
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage.records import Progress
from pateraser_fl.validation import validate

# The types of message
TRAIN = "train.shard"
ERASE = "train.erase"
STEP = "train.step"
SCORE = "evaluate.site"
CHECK = "query.progress"
IDENTIFY = "query.identify"

# The names of a message's records
HEADER = "header"
UPDATE = "update"
ARRAYS = "arrays"
ASKED = "asked"
PROGRESS = "progress"
MODEL = "model"
SCORES = "scores"

UNDELIVERED = {
    3: "the SuperLink has lost the message or its reply, as when the node is cut off while it sends",
    4: "its reply had expired; check both machines' clocks",
    5: "the node stopped sending heartbeats: it is frozen, cut off or has ended",
}
"""What the SuperLink means by Flower's error codes for an unavailable message, reply and node."""
NOT_CONNECTED = "no node is connected for it"

Records: TypeAlias = dict[str, Any]
"""Flower's records by name: the content of a message."""
_Answer = TypeVar("_Answer")


class Cause(IntEnum):
    """Why a node did not answer. It travels as the code of Flower's `Error`."""

    FAILED = 2
    """Any other cause: Flower's own code for a `ClientApp` that raised."""
    NOT_FILED = 100
    """The shard knows no such ticket."""
    BEHIND = 101
    """Its store was restored from an older backup."""


class RefusalError(PatEraserError):
    """A client will not answer.

    Args:
        reason: is sent to the server, so it must hold no patient's data.
        cause: the same for a program to act on.
    """

    def __init__(self, reason: str, cause: Cause = Cause.FAILED) -> None:
        super().__init__(reason)
        self.cause = cause


class BadReplyError(Exception):
    """A reply that must not be used. The text says why."""


@dataclass(frozen=True)
class Header:
    """Whom a message is for and what it is about. A reply repeats it.

    Attributes:
        settings: the sender's `Settings.fingerprint` for that site.
        tickets: those that the shard must carry out.
        completed: the shard's tickets that the coordinator has receipts for, by which a store that was
            restored from a backup is noticed. None where no store can be behind, and in a reply.
    """

    shard: ShardId
    settings: str
    round: int = 0
    tickets: tuple[str, ...] = ()
    completed: tuple[str, ...] | None = None

    def record(self) -> ConfigRecord:
        """The header as a reply carries it."""
        values: Records = {
            "site": self.shard.site,
            "shard": self.shard.number,
            "settings": self.settings,
            "round": self.round,
            "tickets": ",".join(self.tickets),
        }
        return ConfigRecord(values)

    @classmethod
    def of(cls, message: Message) -> "Header":
        """The header of a message or a reply, or `BadReplyError`."""
        try:
            record: Any = message.content[HEADER]
            return cls(
                shard=ShardId(str(record["site"]), int(record["shard"])),
                settings=str(record["settings"]),
                round=int(record["round"]),
                tickets=_split(record["tickets"]),
                completed=_split(record["completed"]) if "completed" in record else None,
            )
        except (KeyError, TypeError, ValueError, AttributeError):
            raise BadReplyError("it has no valid header") from None

    def message(self, node: int, message_type: str, **records: Any) -> Message:
        """A message to that node, with this header and those records."""
        header = self.record()
        if self.completed is not None:
            header["completed"] = ",".join(self.completed)
        content = RecordDict({HEADER: header, **records})
        return Message(content, node, message_type, group_id=str(self.round))

    def reply(self, to: Message, **records: Any) -> Message:
        """The reply to a message, with this header and those records."""
        content = RecordDict({HEADER: self.record(), **records})
        return Message(content, reply_to=to)

    def check(self, reply: Message) -> None:
        """Raise `BadReplyError` unless the reply answers the message that carried this header."""
        if reply.has_error():
            if reply.error.code in UNDELIVERED:
                raise BadReplyError(reply.error.reason)
            raise BadReplyError(f"the node reported an error: {reply.error.reason}")
        theirs = Header.of(reply)
        if theirs.shard != self.shard:
            raise BadReplyError(f"the reply is from shard {theirs.shard}")
        if theirs.settings != self.settings:
            raise BadReplyError("the node has other settings than the coordinator")
        if theirs.round != self.round:
            raise BadReplyError(f"the reply is for round {theirs.round}, not {self.round}")
        if theirs.tickets != self.tickets:
            raise BadReplyError("the reply is for other tickets")


def _split(text: str) -> tuple[str, ...]:
    return tuple(text.split(",")) if text else ()


class Traffic:
    """Sends messages over a link, and counts them.

    Attributes:
        exchanges, messages: the communication rounds so far, and the messages sent in them.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        self.exchanges = 0
        self.messages = 0
        self._contacted: set[int] = set()
        self._bytes_before = link.bytes_moved() if link.bytes_moved else 0

    def exchange(self, outgoing: list[Message]) -> list[Message]:
        """One round: send the messages, and return the replies that come in time, unchecked."""
        if not outgoing:
            return []
        self.exchanges += 1
        self.messages += len(outgoing)
        for message in outgoing:
            self._contacted.add(message.metadata.dst_node_id)
            # A researcher's own rounds have none, and follow one that has.
            if HEADER in message.content:
                message.content.update(self.link.attached)
        replies = list(self.link.grid.send_and_receive(outgoing, timeout=self.link.timeout))
        # Sending gives the ids.
        sent = {message.metadata.message_id: message for message in outgoing}
        for position, reply in enumerate(replies):
            # The SuperLink reports a lost node under its own id. Make that the node's own reply.
            asked = sent.get(reply.metadata.reply_to_message_id)
            if asked is not None and reply.has_error() and reply.error.code in UNDELIVERED:
                error = Error(reply.error.code, UNDELIVERED[reply.error.code])
                replies[position] = Message(error, reply_to=asked)
        return replies

    def ask(
        self,
        headers: Iterable[Header],
        message_type: str,
        read: Callable[[Message], _Answer],
        failed: dict[ShardId, str],
        **records: Any,
    ) -> dict[ShardId, _Answer]:
        """One round with the same records for each header's shard. See `read_replies` for the rest."""
        sent = {}
        for header in headers:
            if header.shard in self.link.nodes:
                sent[self.link.nodes[header.shard]] = header
            else:
                failed[header.shard] = NOT_CONNECTED
        outgoing = [header.message(node, message_type, **records) for node, header in sent.items()]
        return read_replies(sent, self.exchange(outgoing), read, failed)

    def contacted(self, likely: Collection[ShardId]) -> tuple[ShardId, ...]:
        """The shards that got a message. All are searched only if `likely` does not account for them."""
        nodes = self.link.nodes
        shards = [shard for shard in likely if nodes.get(shard) in self._contacted]
        if len(shards) < len(self._contacted):
            shards = [shard for shard in nodes if nodes[shard] in self._contacted]
        return tuple(sorted(shards))

    def bytes(self) -> int | None:
        """The bytes moved so far in both directions; None where the runtime does not count them."""
        if self.link.bytes_moved is None:
            return None
        return self.link.bytes_moved() - self._bytes_before


def read_replies(
    sent: Mapping[int, Header],
    replies: Iterable[Message],
    read: Callable[[Message], _Answer],
    failed: dict[ShardId, str],
) -> dict[ShardId, _Answer]:
    """The answer of each shard that gave exactly one valid reply.

    Args:
        sent: the header that went to each node. A reply from any other node is passed over.
        replies: what came back, in any order.
        read: turns a reply into its answer, or raises `BadReplyError`.
        failed: gets the reason for each of the other shards.
    """
    by_node = defaultdict(list)
    for reply in replies:
        by_node[reply.metadata.src_node_id].append(reply)
    answers = {}
    for node, header in sent.items():
        own = by_node[node]
        try:
            if len(own) != 1:
                raise BadReplyError("it replied more than once" if own else "no reply came in time")
            header.check(own[0])
            answers[header.shard] = read(own[0])
        except BadReplyError as error:
            failed[header.shard] = str(error)
    return answers


def progress_record(progress: Progress) -> ConfigRecord:
    """What a node says of its store's tickets, as a record."""
    return ConfigRecord({"json": json.dumps(progress)})


def read_progress(reply: Message) -> Progress:
    """What a reply says of its store; nothing amiss if it was not asked."""
    record: Any = reply.content.get(PROGRESS)
    if record is None:
        return Progress((), {})
    try:
        progress: Progress = validate(Progress, json.loads(record["json"]))
    except (KeyError, TypeError, ValueError):
        raise BadReplyError("its list of tickets is malformed") from None
    return progress


def pack(arrays: Mapping[str, Any]) -> ArrayRecord:
    """Arrays by name as a record: float64, in Flower's own NumPy format."""
    record = ArrayRecord()
    for name, value in arrays.items():
        array = np.asarray(value, "<f8")
        data = _npy_header(array.shape) + array.tobytes()
        record[name] = Array("float64", array.shape, "numpy.ndarray", data)
    return record


def unpack(record: Any, shapes: Shapes | None = None) -> Arrays:
    """The arrays of a record. With `shapes`, exactly those, with finite values, or else `BadReplyError`."""
    if not isinstance(record, ArrayRecord):
        raise BadReplyError("it carries no arrays")
    arrays = {name: _floats(name, array) for name, array in record.items()}
    if shapes is None:
        return arrays
    if arrays.keys() != shapes.keys():
        raise BadReplyError(f"it lacks or adds the arrays {sorted(arrays.keys() ^ shapes.keys())}")
    for name, array in arrays.items():
        if array.shape != shapes[name]:
            raise BadReplyError(f"{name} has shape {array.shape}, not {shapes[name]}")
        if not np.isfinite(array).all():
            raise BadReplyError(f"{name} holds values that are not finite")
    return arrays


def _floats(name: str, array: Array) -> Floats:
    try:
        shape = tuple(array.shape)
        header = _npy_header(shape)
        if not array.data.startswith(header):
            return array.numpy().astype(np.float64, casting="same_kind", order="C")
        values = np.frombuffer(array.data, "<f8", offset=len(header))
        return values.reshape(shape).astype(np.float64)
    except (TypeError, ValueError, EOFError):
        raise BadReplyError(f"{name} is not an array of numbers") from None


@lru_cache(maxsize=256)
def _npy_header(shape: tuple[int, ...]) -> bytes:
    """Kept, because `np.save` and `np.load` make packing and unpacking an update five times as slow."""
    buffer = io.BytesIO()
    fields = {"descr": "<f8", "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer, fields)
    return buffer.getvalue()
