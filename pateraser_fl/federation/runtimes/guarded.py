"""Flower's SuperLink and SuperNode, closed to other users and to other apps.

    python -m pateraser_fl.federation.runtimes.guarded superlink TOKEN_FILE [Flower's flags]
    python -m pateraser_fl.federation.runtimes.guarded supernode PROJECT_FILE [Flower's flags]

Flower's own means do not serve: it checks accounts only in its enterprise edition, and signatures only of
apps from its public hub. So this module wraps three of its private functions.
"""

import hashlib
import hmac
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

_ESTABLISHED = "01"


@dataclass(frozen=True)
class Gate:
    """Stands before one of Flower's HTTP servers, and answers 403 to whoever has no business there.

    Attributes:
        token: what the Control API asks for; None at a node, which has no such API.
    """

    app: ASGIApp
    token: str | None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or self._admits(HTTPConnection(scope)):
            await self.app(scope, receive, send)
        else:
            await Response(status_code=403)(scope, receive, send)

    def _admits(self, call: HTTPConnection) -> bool:
        path = call.scope["path"]
        if path.startswith("/v1/fleet/"):  # Flower checks the node's signature
            return True
        if path.startswith("/v1/runtime/"):
            # Flower's helpers show their tokens on their command lines, so those prove nothing. Uvicorn
            # takes the caller's address from this header, if there is one.
            if "x-forwarded-for" in call.headers:
                return False
            return _owner(call.scope["client"], call.scope["server"]) == os.geteuid()
        given = call.headers.get("authorization", "").encode()
        return bool(self.token) and hmac.compare_digest(given, f"Bearer {self.token}".encode())


def _owner(client: tuple[str, int], server: tuple[str, int]) -> int | None:
    """The user whose socket on this machine has that connection open. A closed one is listed as root's."""
    ends = [
        f"{int.from_bytes(socket.inet_aton(host), sys.byteorder):08X}:{port:04X}"
        for host, port in (client, server)
    ]
    for line in Path("/proc/net/tcp").read_text(encoding="ascii").splitlines():
        fields = line.split()
        if fields[1:4] == [*ends, _ESTABLISHED]:
            return int(fields[7])
    return None


def _gated(create_app: Callable[..., Any], token: str | None, *given: Any, **named: Any) -> Gate:
    return Gate(create_app(*given, **named), token)


def _run_superlink(token: str) -> None:
    from flwr.superlink import main
    from flwr.superlink.cli import flower_superlink

    os.environ.pop("FLWR_INTERNAL_GRPC_CONTROL_API", None)  # a second port, without the gate
    main.create_app = partial(_gated, main.create_app, token)  # type: ignore[assignment]
    flower_superlink()


def _run_supernode(project: str) -> None:
    """Whatever a run names, the node fetches no bundle, and runs the app of its own project file."""
    from flwr.cli.build import build_fab_from_files
    from flwr.cli.config_utils import get_fab_metadata
    from flwr.supercore.constant import TaskType
    from flwr.supercore.fab import Fab
    from flwr.supernode import main
    from flwr.supernode import start_client_internal as loop
    from flwr.supernode.cli import flower_supernode

    content, _ = build_fab_from_files({"pyproject.toml": project.encode()})
    bundle = Fab(hashlib.sha256(content).hexdigest(), content, {})
    name, version = get_fab_metadata(content)
    pull = loop._pull_and_store_message

    def pull_for_own_app(*, get_run: Any, get_fab: Any, **others: Any) -> int | None:
        def own_run(run_id: int) -> Any:
            return replace(
                get_run(run_id),
                fab_id=name,
                fab_version=version,
                fab_hash=bundle.hash_str,
                override_config={},
                primary_task_type=TaskType.SERVER_APP,
            )

        return pull(get_run=own_run, get_fab=lambda *_: bundle, **others)

    loop._pull_and_store_message = pull_for_own_app  # type: ignore[assignment]
    main.create_app = partial(_gated, main.create_app, None)  # type: ignore[assignment]
    flower_supernode()


if __name__ == "__main__":
    program = {"superlink": _run_superlink, "supernode": _run_supernode}[sys.argv.pop(1)]
    program(Path(sys.argv.pop(1)).read_text(encoding="utf-8"))
