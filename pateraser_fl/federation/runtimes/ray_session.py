"""Starting and ending Ray, so that it calls nobody, lets nobody else in, and leaves nothing behind."""

import logging
import os
import secrets
import signal
import socket
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from pathlib import Path
from typing import Any

import psutil
import ray

from pateraser_fl.children import descendants, kill, scratch_home
from pateraser_fl.errors import InputError, StorageError, TrainingError
from pateraser_fl.offline import SWITCHES

_ATTEMPTS = 3
"""Ray gives its own helpers a fixed time to start, which a busy machine can miss."""
_LONGEST_TEMP_FOLDER = 24
"""Ray's sockets lie below it, and a socket's path may have about 100 bytes."""
_DRIVER = {"include_dashboard": False, "logging_level": logging.ERROR}
_NO_NICENESS = {"RAY_worker_niceness": "0"}
_NO_WARNING_OF_GPUS = {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}
_in_use = threading.Lock()


class WorkerLostError(StorageError):
    """A Ray worker or actor has died, or has not answered in time."""


@contextmanager
def ray_session(before_shutdown: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Use the Ray that this process has, and leave it running; or join `RAY_ADDRESS`; or else start one."""
    if not _in_use.acquire(blocking=False):
        raise InputError("Another federation is running on Ray in this process; close it first.")
    with ExitStack() as stack:
        stack.callback(_in_use.release)
        if ray.is_initialized():
            stack.callback(before_shutdown)
            yield
            return
        scratch = stack.enter_context(_scratch_folder())
        if threading.current_thread() is threading.main_thread():  # Ray replaces the handler
            stack.callback(signal.signal, signal.SIGTERM, signal.getsignal(signal.SIGTERM))
        stack.enter_context(_variables(_NO_WARNING_OF_GPUS))
        address = os.environ.get("RAY_ADDRESS") or "local"
        if address == "local":
            stack.enter_context(_token_required())
        stack.callback(_end, scratch, before_shutdown)
        with _variables(scratch_home(Path(scratch))):
            if address == "local":
                _start(scratch)
            else:
                _join(address)
        yield


@contextmanager
def loopback_cluster(nodes: int) -> Iterator[None]:
    """A cluster of one-core nodes on this machine, which `RAY_ADDRESS` names inside."""
    from ray.cluster_utils import Cluster

    with _scratch_folder() as scratch, _token_required():
        try:
            with _variables(scratch_home(Path(scratch)) | _NO_NICENESS | {"RAY_TMPDIR": scratch}):
                cluster = Cluster(shutdown_at_exit=False)
                for _ in range(nodes):
                    cluster.add_node(num_cpus=1, include_dashboard=False)
            with _variables({"RAY_ADDRESS": cluster.address}):
                yield
        finally:
            _end(scratch)


def fetched(reference: Any, timeout: float | None = None) -> Any:
    """A call's result, or its own exception. A copy, since Ray's arrays point into memory that it frees."""
    try:
        return deepcopy(ray.get(reference, timeout=timeout))
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except ray.exceptions.RayError:
        raise WorkerLostError("A Ray worker is lost, perhaps out of memory.") from None


@contextmanager
def _token_required() -> Iterator[None]:
    """A Ray that is started inside refuses whoever lacks the token, which only its processes are told."""
    token = os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32)
    try:
        with _variables({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}):
            _reread_variables()
            yield
    finally:
        _reread_variables()


def _reread_variables() -> None:
    """Ray reads them when it is imported, and has no public way to do so again."""
    ray._raylet.Config.initialize("")
    ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def _scratch_folder() -> tempfile.TemporaryDirectory[str]:
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_FOLDER else "/tmp"
    return tempfile.TemporaryDirectory(None, "ray", parent, True)


def _start(scratch: str) -> None:
    with _variables(_for_workers() | _NO_NICENESS):
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                ray.init("local", _temp_dir=scratch, **_DRIVER)
                return
            except Exception as error:  # Ray raises the base class
                if not attempts_left:
                    raise TrainingError(
                        f"Ray did not start; try again, or run in process. {error}"
                    ) from None
                _end(scratch)


def _join(address: str) -> None:
    host, _, port = address.rpartition("/")[2].rpartition(":")
    try:
        if port.isdigit():  # Ray itself would try for many minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=30).close()
        ray.init(address, runtime_env={"env_vars": _for_workers()}, **_DRIVER)
    except (OSError, OverflowError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"Cannot reach Ray at {address} ({error}); check RAY_ADDRESS.") from None


def _for_workers() -> dict[str, str]:
    """They must find a researcher's own method wherever this process found it."""
    paths = os.pathsep.join(str(Path(path).absolute()) for path in sys.path)
    switches = {name: value for name, value in SWITCHES.items() if name.startswith("FLWR")}
    return {"PYTHONPATH": paths, "FLWR_LOG_LEVEL": "ERROR", **switches}


def _end(scratch: str, before_shutdown: Callable[[], None] = lambda: None) -> None:
    """Workers would outlive Ray by seconds. Ours descend from the children that were given `scratch`."""
    servers = []
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if any(scratch in word for word in child.cmdline()):
                servers.append(child)
    workers = descendants(server.pid for server in servers)
    try:
        before_shutdown()
        ray.shutdown()
    finally:
        kill([*servers, *workers])


@contextmanager
def _variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set variables for the processes that are started inside."""
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
