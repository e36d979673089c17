"""Child processes that never outlive the command that started them."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from pateraser_fl.children import descendants, kill, wait_while
from pateraser_fl.errors import PatEraserError

_PR_SET_PDEATHSIG = 1


class ProcessError(PatEraserError):
    """A program of the deployment did not start, or stopped."""


class Process:
    """A program whose output goes to a file. It has its own session, so Ctrl-C reaches only its parent.

    As a context manager, it is stopped when the block ends.
    """

    def __init__(
        self,
        name: str,
        command: Sequence[str],
        environment: Mapping[str, str],
        log: Path,
    ) -> None:
        self.name = name
        self.log = log
        log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with log.open("ab") as output:
            self._read_up_to = output.tell()
            self._child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                umask=0o077,
                preexec_fn=_ending_with_parent(),
            )

    @property
    def running(self) -> bool:
        return self._child.poll() is None

    def new_lines(self) -> list[str]:
        """The whole lines that it has written since the last call."""
        with self.log.open("a+b") as log:  # which also serves if the file was deleted
            log.seek(self._read_up_to)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        return [line.decode("utf-8", "replace") for line in lines]

    def require_running(self) -> None:
        """Raise `ProcessError` if it has stopped."""
        if not self.running:
            raise ProcessError(f"{self.name} has stopped; {self.log} says why.")

    def wait_until(self, ready: Callable[[], bool], seconds: float) -> None:
        """Wait until it is `ready`, for at most that long."""
        if wait_while(lambda: self.running and not ready(), seconds):
            raise ProcessError(f"{self.name} was not ready after {seconds:g} s; see {self.log}.")
        self.require_running()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        stop(
            [self], grace=3
        )  # the SuperLink has nothing to save, but would wait for open connections


def guarded(program: str, file: Path) -> list[str]:
    """The start of the command for Flower's `superlink` or `supernode`; see `runtimes.guarded`."""
    if sys.platform != "linux":
        raise ProcessError("A deployment needs Linux, where it can keep other users out.")
    module = "pateraser_fl.federation.runtimes.guarded"
    return [sys.executable, "-P", "-m", module, program, str(file)]


def stop(processes: Iterable[Process], grace: float) -> None:
    """Ask them to end; after at most `grace` seconds, kill what is left of them and their descendants."""
    children = [process._child for process in processes if process.running]
    helpers = descendants(child.pid for child in children)
    try:
        for child in children:
            child.terminate()
        wait_while(lambda: any(child.poll() is None for child in children), grace)
    finally:
        for child in children:
            child.kill()
            child.wait()
        kill(helpers)


@contextmanager
def interrupted_by_signals() -> Iterator[None]:
    """Treat SIGTERM and a closed terminal like Ctrl-C, and let no second signal cut the clean-up short."""
    signals = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    before = {number: signal.getsignal(number) for number in signals}
    received: list[int] = []
    others = set(descendants([os.getpid()]))

    def interrupt(number: int, frame: object) -> None:
        received.append(number)
        if len(received) == 1:
            raise KeyboardInterrupt

    for number in signals:
        if number != signal.SIGHUP or before[number] is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, interrupt)
    try:
        yield
    finally:
        # It may have come while a process was being started, before anyone knew of that.
        if received:
            kill([process for process in descendants([os.getpid()]) if process not in others])
        for number, handler in before.items():
            signal.signal(number, handler)


def _ending_with_parent() -> Callable[[], object]:
    """The kernel tells a child to stop even if its parent is killed outright."""
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))
