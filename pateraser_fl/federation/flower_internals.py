"""Every use of Flower's private modules, which may change with its minor version."""

from flwr.app import Message
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import message_from_proto, message_to_proto
from flwr.proto import control_pb2
from flwr.proto.message_pb2 import Message as ProtoMessage
from flwr.supercore.constant import NodeStatus
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = [
    "PROTOBUF_MEDIA_TYPE",
    "NodeStatus",
    "Run",
    "act_as_server",
    "control_pb2",
    "from_bytes",
    "give_id",
    "to_bytes",
]


def act_as_server() -> Run:
    """Outside a Flower runtime, `Message(...)` raises until the process has an identity."""
    for name, value in (("run_id", 1), ("task_id", 1), ("node_id", SUPERLINK_NODE_ID)):
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, value)
    return Run.create_empty(TaskIdentity.run_id)


def give_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id


def to_bytes(message: Message) -> bytes:
    return bytes(message_to_proto(message).SerializeToString())


def from_bytes(data: bytes) -> Message:
    return message_from_proto(ProtoMessage.FromString(data))
