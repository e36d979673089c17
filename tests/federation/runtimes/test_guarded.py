"""The gate before Flower's servers, on connections over loopback. `test_supernodes` has the real ones."""

import asyncio
import os
import socket
import sys

import pytest
from starlette.responses import Response

from pateraser_fl.federation.runtimes.guarded import Gate

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="a deployment needs Linux")

CONTROL, HELPERS = "/v1/control/start-run", "/v1/runtime/acquire-task"


def status(path, headers=(), token="secret", hang_up=False):
    sent = []

    async def send(message):
        sent.append(message)

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        socket.create_connection(server.getsockname()) as client,
    ):
        ends = {"client": client.getsockname(), "server": server.getsockname()}
        if hang_up:
            client.close()
        scope = {"type": "http", "path": path, "headers": headers, **ends}
        asyncio.run(Gate(Response(), token)(scope, None, send))
    return sent[0]["status"]


def test_only_the_token_opens_the_control_api():
    given = (b"Bearer secret", b"Bearer secre", b"", b"Bearer \xff")
    assert [status(CONTROL, [(b"authorization", one)]) for one in given] == [200, 403, 403, 403]
    assert status(CONTROL) == status("/docs") == 403
    assert status(CONTROL, [(b"authorization", b"Bearer None")], token=None) == 403


def test_only_the_owners_open_connections_reach_the_helpers_api(monkeypatch):
    assert status(HELPERS) == 200
    assert status(HELPERS, hang_up=True) == 403
    assert status(HELPERS, [(b"x-forwarded-for", b"127.0.0.1")]) == 403
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert status(HELPERS) == 403
    assert status("/v1/fleet/pull-messages") == 200
