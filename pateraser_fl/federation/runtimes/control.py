"""The SuperLink's Control API, as far as it concerns which nodes may connect."""

import base64
import json
import ssl
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx

from pateraser_fl.errors import PatEraserError
from pateraser_fl.federation.runtimes.flower_internals import (
    PROTOBUF_MEDIA_TYPE,
    NodeStatus,
    control_pb2,
)


class ControlError(PatEraserError):
    """The SuperLink did not answer, or refused."""


@dataclass(frozen=True)
class RegisteredNode:
    """A SuperNode whose key the SuperLink accepts."""

    id: int
    name: str
    public_key: bytes
    online: bool


@dataclass(frozen=True)
class ControlApi:
    """What `flwr supernode list`, `register` and `unregister` do, without a new process for each node."""

    address: str
    authority: Path
    token: str

    def credentials(self) -> str:
        """The credentials.yaml with which `flwr` sends the token, as it would after `flwr login`."""
        entries = {"authn-type": "oidc", "oidc-access-token": self.token, "oidc-refresh-token": "-"}
        return json.dumps(
            {
                f"flower.account-auth.{self.address}.{name}": base64.b64encode(
                    value.encode()
                ).decode()
                for name, value in entries.items()
            }
        )

    def nodes(self) -> list[RegisteredNode]:
        """The nodes that are registered."""
        data = self._post("list-nodes", control_pb2.ListNodesRequest())
        reply = control_pb2.ListNodesResponse.FromString(data)
        return [
            RegisteredNode(
                node.node_id, node.name, node.public_key, node.status == NodeStatus.ONLINE
            )
            for node in reply.nodes_info
            if node.status != NodeStatus.UNREGISTERED
        ]

    def answers(self) -> bool:
        """Whether the SuperLink is up."""
        try:
            self.nodes()
        except ControlError:
            return False
        return True

    def register(self, name: str, public_key: bytes) -> None:
        """Let the node with that key connect, under that name."""
        self._post(
            "register-node", control_pb2.RegisterNodeRequest(name=name, public_key=public_key)
        )

    def unregister(self, node: RegisteredNode) -> None:
        """Refuse that node from now on."""
        self._post("unregister-node", control_pb2.UnregisterNodeRequest(node_id=node.id))

    def _post(self, call: str, request: Any) -> bytes:
        try:
            reply = httpx.post(
                f"https://{self.address}/v1/control/{call}",
                content=request.SerializeToString(),
                headers={
                    "content-type": PROTOBUF_MEDIA_TYPE,
                    "authorization": f"Bearer {self.token}",
                },
                verify=ssl.create_default_context(cafile=self.authority),
                timeout=60,
                trust_env=False,
            )
        except httpx.HTTPError as error:
            raise ControlError(
                f"The SuperLink at {self.address} does not answer ({error})."
            ) from None
        if not reply.is_success:
            raise ControlError(
                f"The SuperLink refused {call} with status {reply.status_code}; start the coordinator anew."
            )
        return reply.content
