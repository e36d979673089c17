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

    def online(self) -> set[str] | None:
        """The names of the nodes that are connected; None if the SuperLink does not answer."""
        try:
            return {node.name for node in self._nodes() if node.status == NodeStatus.ONLINE}
        except ControlError:
            return None

    def accept_only(self, wanted: set[tuple[str, bytes]]) -> None:
        """Let exactly the nodes with those names and public keys connect."""
        known = {(node.name, node.public_key): node.node_id for node in self._nodes()}
        for stale in known.keys() - wanted:
            self._post("unregister-node", control_pb2.UnregisterNodeRequest(node_id=known[stale]))
        for name, key in sorted(wanted - known.keys()):
            self._post("register-node", control_pb2.RegisterNodeRequest(name=name, public_key=key))

    def _nodes(self) -> list[Any]:
        data = self._post("list-nodes", control_pb2.ListNodesRequest())
        nodes = control_pb2.ListNodesResponse.FromString(data).nodes_info
        return [node for node in nodes if node.status != NodeStatus.UNREGISTERED]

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
