"""The processes that Ray and a deployment start: their environment, and their end."""

import math
import os
import site
import sysconfig
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from pateraser_fl.offline import SWITCHES

_SECONDS_TO_DIE = 20


def scratch_home(folder: Path) -> dict[str, str]:
    """Make `folder` a home, and return the variables that move a process there.

    Ray probes the cloud providers' metadata addresses, even with its statistics off, unless the home holds
    a cluster configuration.
    """
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n", encoding="utf-8")
    return {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}


def flower_environment(home: Path) -> dict[str, str]:
    """All variables for one of Flower's programs, which keeps its files in `home` and calls nobody."""
    # Flower starts its helpers by name, and the virtual environment need not be active.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)])
    no_proxy = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    return {
        **os.environ,
        **SWITCHES,
        **scratch_home(home),
        "FLWR_HOME": str(home),
        "PATH": path,
        "no_proxy": f"{no_proxy},127.0.0.1" if no_proxy else "127.0.0.1",
        "PYTHONUNBUFFERED": "1",
    }


def descendants(parents: Iterable[int]) -> list[psutil.Process]:
    """All processes below those process ids. Ask before they stop: an orphan cannot be traced to them."""
    found = []
    for parent in parents:
        with suppress(psutil.NoSuchProcess):
            found += psutil.Process(parent).children(recursive=True)
    return found


def kill(processes: list[psutil.Process]) -> None:
    """Kill those that are left, and wait until they have gone. A reused process id is not mistaken."""
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    wait_while(lambda: any(map(is_alive, processes)), _SECONDS_TO_DIE)


def is_alive(process: psutil.Process) -> bool:
    """Whether it runs, and is no zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_while(busy: Callable[[], bool], seconds: float = math.inf) -> bool:
    """Wait until `busy()` is false, for at most that long. Returns whether the time ran out."""
    deadline = time.monotonic() + seconds
    while busy():
        if time.monotonic() > deadline:
            return True
        time.sleep(0.1)
    return False
