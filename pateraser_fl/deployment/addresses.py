"""Hosts and ports."""

import os
import re
import socket
from contextlib import ExitStack
from typing import NamedTuple

from pateraser_fl.errors import InputError

LOOPBACK = "127.0.0.1"


class Address(NamedTuple):
    """A host and a port; as text, `HOST:PORT`."""

    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        found = re.fullmatch(r"([A-Za-z0-9][A-Za-z0-9.-]*):([0-9]{1,5})", text)
        if not found or not 0 < int(found[2]) < 2**16:
            raise InputError(
                f"The address {text!r} is not HOST:PORT; write a name or an IPv4 address, and a port from 1 "
                "to 65535, as in coordinator.example.org:8443."
            )
        return cls(found[1], int(found[2]))

    @property
    def is_loopback(self) -> bool:
        return self.host in (LOOPBACK, "localhost")

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"


def free_ports(count: int) -> list[int]:
    """Distinct loopback ports that nothing uses just now."""
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [one.getsockname()[1] for one in held]


def require_free(port: int) -> None:
    """Refuse a loopback port that is in use."""
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        raise InputError(
            f"Cannot use port {port} ({os.strerror(error.errno or 0)}); "
            "stop what holds it, perhaps this very coordinator."
        ) from None


def accepts_connections(port: int) -> bool:
    """Whether something listens on that loopback port."""
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
