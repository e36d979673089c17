"""Imports from Flower's private modules, which may change with its minor version. See also `guarded`."""

from collections.abc import Iterator
from contextlib import contextmanager

from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.common.serde import array_from_proto, message_from_proto, message_to_proto
from flwr.proto import control_pb2, message_pb2
from flwr.supercore.constant import NodeStatus
from flwr.supercore.protobuf.constants import PROTOBUF_MEDIA_TYPE
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = [  # passed on to other modules
    "PROTOBUF_MEDIA_TYPE",
    "NodeStatus",
    "Run",
    "array_from_proto",
    "control_pb2",
    "message_from_proto",
    "message_pb2",
    "message_to_proto",
]

MESSAGE_ID = "_message_id"
"""Where a message's metadata keeps the id that a grid must give it. There is no public way to set it."""


def act_as_server() -> Run:
    """Give the process an identity: outside a Flower runtime, `Message(...)` raises without one."""
    identity = {"run_id": 1, "task_id": 1, "node_id": SUPERLINK_NODE_ID}
    for name, value in identity.items():
        try:
            getattr(TaskIdentity, name)
        except RuntimeError:
            setattr(TaskIdentity, name, value)
    return Run.create_empty(TaskIdentity.run_id)


@contextmanager
def run_id_restored() -> Iterator[None]:
    """Flower's engine leaves its long random run id behind, which would add bytes to every later message."""
    run_id = act_as_server().run_id
    try:
        yield
    finally:
        TaskIdentity.run_id = run_id
