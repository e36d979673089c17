"""A hospital's processes: one SuperNode for each shard."""

import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import NoReturn

import httpx
import tomli_w

from pateraser_fl.deployment.addresses import LOOPBACK, Address, free_ports
from pateraser_fl.deployment.flower_app import PROJECT_FILE
from pateraser_fl.deployment.hospital import PUBLIC_KEYS, HospitalFolder, key_file
from pateraser_fl.deployment.processes import Process, guarded, stop
from pateraser_fl.errors import InputError, StorageError
from pateraser_fl.learning.shard import ShardId
from pateraser_fl.storage.files import locked, write_private

_CHECK_SECONDS = 1
_SIGN_OFF_SECONDS = 20
_FIRST_PAUSE = 2
_LONGEST_PAUSE = 60
_STARTING = "is starting"
_CONNECTED = "is connected"
_UNREACHABLE = "cannot reach the coordinator, and keeps trying"
_DISTRUSTFUL = "does not trust the coordinator; check tls/ca.crt and connection.toml"
_REFUSED = (
    f"was refused, and keeps trying: the coordinator must admit {PUBLIC_KEYS} (after a crash, a node is also "
    "refused for a minute)"
)
_WRONG_CLOCK = "was refused, because this machine's clock"
_MOST_AHEAD = 4
_MOST_BEHIND = 304
"""The SuperLink takes a signature from 5 s ahead to 305 s old, and tells its time only to the second."""
_SIGNS = {
    "SuperNode ID:": _CONNECTED,
    "Connection successful": _CONNECTED,
    "Connection attempt failed": _UNREACHABLE,
    "CERTIFICATE_VERIFY_FAILED": _DISTRUSTFUL,
    "[code:": _REFUSED,
}
"""What Flower writes to a node's log, and what that means."""


class Node:
    """A shard's SuperNode. It stops when it is refused, and also when the SuperLink restarts."""

    def __init__(self, folder: HospitalFolder, shard: ShardId) -> None:
        self.shard = shard
        self.state = _STARTING
        self._folder = folder
        self._pause = _FIRST_PAUSE
        self._restart_at: float | None = None
        self.process = self._start()

    def refresh(self) -> None:
        """Bring `state` up to date, and start the node again if it has stopped, after ever longer pauses."""
        if self._restart_at is not None:
            if time.monotonic() >= self._restart_at:
                self.process = self._start()
                self._restart_at = None
            return
        stopped = not self.process.running
        lines = self.process.new_lines()
        for news in (meaning for line in lines for sign, meaning in _SIGNS.items() if sign in line):
            # The helper of a node that has just been turned away logs failed attempts too, to reach the node.
            if news != _UNREACHABLE or not self.state.startswith(
                (_REFUSED, _DISTRUSTFUL, _WRONG_CLOCK)
            ):
                self.state = news
        if self.state == _CONNECTED:
            self._pause = _FIRST_PAUSE
        if stopped:
            if self.state in (_CONNECTED, _STARTING):
                self.state = f"has stopped and will be started again; see {self.process.log}"
            if self.state != _DISTRUSTFUL:
                self._check_clock()
            self._restart_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)

    def _check_clock(self) -> None:
        """A node whose signature is out of date ends as if it had been asked to, and logs no cause."""
        lead = clock_lead(self._folder.address, self._folder.authority)
        if lead is not None and not -_MOST_BEHIND < lead < _MOST_AHEAD:
            self.state = (
                f"{_WRONG_CLOCK} is about {abs(lead):,.0f} s {'ahead of' if lead > 0 else 'behind'} the "
                "coordinator's; set both right (timedatectl set-ntp true), and it connects by itself"
            )
        elif lead is not None and self.state.startswith(_WRONG_CLOCK):
            self.state = _STARTING

    def _start(self) -> Process:
        folder = self._folder
        number = self.shard.number
        config = folder.flower_home / f"node-{number}.toml"
        write_private(config, tomli_w.dumps({"folder": str(folder.path), "shard": number}))
        project = folder.flower_home / "pyproject.toml"
        write_private(project, PROJECT_FILE)
        command = [
            *guarded("supernode", project),
            *("--superlink", str(folder.address)),
            *("--root-certificates", str(folder.authority)),
            *("--auth-supernode-private-key", str(key_file(folder.path, number))),
            *("--node-config", str(config), "--host", LOOPBACK, "--port", str(free_ports(1)[0])),
        ]
        return Process(
            f"Node {self.shard}", command, folder.environment(), folder.log(f"node-{number}")
        )


def clock_lead(coordinator: Address, authority: Path) -> float | None:
    """The seconds by which this clock is ahead of the coordinator's; None if it does not answer."""
    try:
        trust = ssl.create_default_context(cafile=authority)
        reply = httpx.head(f"https://{coordinator}/", verify=trust, timeout=5, trust_env=False)
        return time.time() - parsedate_to_datetime(reply.headers["date"]).timestamp() - 0.5
    except (httpx.HTTPError, OSError, KeyError, ValueError):
        return None


@contextmanager
def running_supernodes(folder: HospitalFolder) -> Iterator[list[Node]]:
    """The hospital's nodes, which are stopped when the block ends."""
    nodes: list[Node] = []
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder.path, wait=0))
        except StorageError:
            raise InputError(
                f"The nodes of {folder.path} are running already; stop them first."
            ) from None
        stack.callback(lambda: stop((node.process for node in nodes), _SIGN_OFF_SECONDS))
        for shard in folder.site().shard_ids:
            nodes.append(Node(folder, shard))
        yield nodes


def supervise(nodes: list[Node], report: Callable[[str], None]) -> NoReturn:
    """Keep the nodes running, and report each change of their state."""
    reported: dict[ShardId, str] = {}
    while True:
        for node in nodes:
            node.refresh()
            if reported.get(node.shard) != node.state:
                reported[node.shard] = node.state
                report(f"Node {node.shard} {node.state}.")
        time.sleep(_CHECK_SECONDS)
