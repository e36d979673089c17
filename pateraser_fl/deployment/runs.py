"""Starting the `ServerApp` with `flwr run`, for a round or for a check of the hospitals' stores."""

import math

import tomli_w

from pateraser_fl.children import wait_while
from pateraser_fl.deployment.coordinator import CoordinatorFolder
from pateraser_fl.deployment.flower_app import RoundLimits
from pateraser_fl.deployment.processes import Process, ProcessError
from pateraser_fl.deployment.superlink import (
    CONNECTION_NAME,
    START_SECONDS,
    online_nodes,
    register_nodes,
)
from pateraser_fl.errors import StorageError
from pateraser_fl.federation.messages import NOT_CONNECTED
from pateraser_fl.storage.files import locked

_NOT_RUNNING = "the SuperLink is not running"


def run_pending(
    folder: CoordinatorFolder,
    limits: RoundLimits,
    *,
    check: bool = False,
) -> dict[str, str]:
    """One run for all that is pending. The folder's store then shows what is done.

    With `check`, it first compares every store with the coordinator's, and returns as `check_stores` does.
    """
    before = folder.store.load()
    count = folder.checks().count
    if online_nodes(folder) is None:
        if before.tickets:
            raise ProcessError(
                "The SuperLink is not running, so the request is filed but pending; run `pateraser "
                "coordinator start`, and then `pateraser coordinator resume`."
            )
        return all_unchecked(folder, _NOT_RUNNING) if check else {}
    register_nodes(folder)
    if before.tickets or (check and before.shards):
        flwr_run(folder, "resume" if check else "run", limits)
        register_nodes(folder)  # a method's rounds may have ended a withdrawal
    after = folder.store.load()
    if (
        before.tickets
        and after.round == before.round
        and after.tickets.keys() >= before.tickets.keys()
    ):
        raise ProcessError(
            f"The run failed, so the request is filed but pending; {folder.log('runs')} says why."
        )
    return _unchecked_since(folder, count) if check else {}


def check_stores(
    folder: CoordinatorFolder,
    limits: RoundLimits,
    queue: float = 0,
) -> dict[str, str]:
    """Compare every store with the coordinator's, after at most `queue` seconds behind another command.

    Returns why, for each shard that could not be asked. `folder.checks()` then has what the others said.
    """
    online = online_nodes(folder)
    if online is None:
        return all_unchecked(folder, _NOT_RUNNING)
    unchecked = all_unchecked(folder, NOT_CONNECTED)
    if not unchecked or not (online or limits.wait):
        return unchecked
    try:
        with locked(folder.path, queue):
            count = folder.checks().count
        flwr_run(folder, "check", limits)
    except (StorageError, ProcessError) as error:
        return all_unchecked(folder, str(error).rstrip("."))
    return _unchecked_since(folder, count)


def all_unchecked(folder: CoordinatorFolder, why: str) -> dict[str, str]:
    """Every shard, by name, with that reason."""
    return {str(shard): why for shard in sorted(folder.store.load().shards)}


def flwr_run(folder: CoordinatorFolder, action: str, limits: RoundLimits) -> None:
    """Run the `ServerApp` with that action, and wait for its end."""
    config = (
        tomli_w.dumps({"action": action, **limits.config()}).replace(" = ", "=").replace("\n", " ")
    )
    command = [
        "flwr",
        "run",
        str(folder.path / "app"),
        CONNECTION_NAME,
        "--stream",
        "--run-config",
        config,
    ]
    # It may queue behind another run, and then ask twice for a scale, check and train. Nobody knows how many
    # rounds a method holds.
    seconds: float = 5 * (limits.wait + limits.timeout) + START_SECONDS
    if action != "check" and folder.settings().method.has_rounds:
        seconds = math.inf
    with Process("The run", command, folder.environment(), folder.log("runs")) as run:
        if wait_while(lambda: run.running, seconds):
            raise ProcessError(f"The run did not end within {seconds:g} s; see {run.log}.")


def _unchecked_since(folder: CoordinatorFolder, count: int) -> dict[str, str]:
    checks = folder.checks()
    if checks.count > count:
        return dict(checks.unchecked)
    return all_unchecked(folder, f"the check failed, and {folder.log('runs')} says why")
